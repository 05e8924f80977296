"""Analysis jobs, and the processes that run them. No database."""
