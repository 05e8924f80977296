"""Studies in the console: the list, the details, images, reads, exports and STOW-RS."""
