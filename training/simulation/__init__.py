"""Simulated lesions, conditions and scans, made from real patients."""
