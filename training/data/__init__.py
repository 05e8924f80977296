"""Find, read and split the training volumes."""
