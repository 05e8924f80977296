"""More than one machine: the ledger on PostgreSQL, and workers behind a broker. One machine imports none of it."""
