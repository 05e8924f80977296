"""Old studies from an archive, through a running node. The node itself needs only :mod:`~.marks`."""
