"""The rules for timing, routing and revising reports, as pure functions."""
