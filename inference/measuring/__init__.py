"""From a flagged lesion to its outline, size, density and guideline category."""
