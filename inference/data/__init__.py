"""The types that pass between the steps: studies, volumes, grids and findings. Imports no torch."""
