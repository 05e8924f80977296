"""Running the node from the console: the operating point, health and monitoring."""
