"""``mmga train --from-reads``: from the node's teaching cases to a bundle."""
