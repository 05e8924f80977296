"""``mmga validate``: how the model does on a site's own studies, as one printable page."""
