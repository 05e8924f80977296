"""The scorers beside the graph network, and how their scores are blended."""
