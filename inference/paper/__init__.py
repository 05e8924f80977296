"""The four steps as the MMGA paper published them, for a bundle whose recipe is "paper"."""
