"""``mmga analyze``: files in, reports out, with no node."""
