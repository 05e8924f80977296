"""The data folder, and the spool of received instances."""
