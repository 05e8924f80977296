"""What can go wrong with a peer."""


class PeerError(Exception):
    """The message says why, and names no patient and no credential."""


class PeerUnreachableError(PeerError):
    """The peer is down or busy, whatever it was to be asked."""
