"""The rules for timing, routing and revising reports. They change nothing."""
