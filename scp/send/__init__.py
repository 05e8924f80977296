"""One try at sending a report: a module for each kind of destination. No database."""
