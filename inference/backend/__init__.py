"""Where and how the networks run: device, precision and loading."""
