"""The web console and its API. They run in a process of their own, beside the node."""
