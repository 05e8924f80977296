"""``mmga train --from-reads``: the served bundle's U-Net goes on learning from a site's teaching cases."""
