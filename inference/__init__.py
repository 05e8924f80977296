"""CT instances in, findings out. No sockets and no database."""
