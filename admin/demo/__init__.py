"""``mmga demo``: a node and a PACS on loopback."""
