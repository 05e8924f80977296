"""Whether a gland was seen, and seen whole."""
