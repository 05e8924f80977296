"""Limits on input, set above real CT. docs/input.md states them."""

MIB = 2**20

MAX_MATRIX = 2048
"""Rows or columns."""
MAX_FRAMES = 10_000
MAX_SERIES_IMAGES = 10_000
"""Instances or frames in one series."""
MAX_SERIES_STACKS = 256
MAX_HEADER_BYTES = 64 * MIB
MAX_INFLATED_BYTES = 512 * MIB
PIXEL_SPACING_RANGE_MM = (0.01, 10.0)
MAX_POSITION_MM = 100_000
MAX_TILT_DEG = 35
MAX_THICKNESS_MM = 100
"""A Slice Thickness above this is taken as absent."""
