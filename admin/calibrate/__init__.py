"""``mmga calibrate``: thresholds from a site's own studies."""
