"""What an admin asks of a node: status, checks and actions."""
