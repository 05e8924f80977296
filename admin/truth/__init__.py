"""The truth about studies, for ``calibrate`` and ``validate``: from a table, or from reads."""
