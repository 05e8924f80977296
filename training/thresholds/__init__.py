"""Operating points, derived from scores and their truth."""
