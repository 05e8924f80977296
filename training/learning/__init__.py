"""Fit the networks."""
