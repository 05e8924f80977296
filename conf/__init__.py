"""The settings schema and the commented default file."""
