"""Signing a study, and marking a lesion that was missed."""
