"""The follow-ups of signed lesions: their list, plans and key images."""
