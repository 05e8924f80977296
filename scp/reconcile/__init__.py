"""Recent studies that the PACS has and the node lacks: the node finds them, and fetches them as live studies."""
