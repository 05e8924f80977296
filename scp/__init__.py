"""The node: listen, spool, keep the ledger, run workers and deliver."""
