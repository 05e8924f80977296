"""A study's way through the ledger: indexing, analysis, report, delivery and purge."""
