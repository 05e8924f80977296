"""The one kind of error that users see as a line of text, without a traceback."""


class MmgaError(Exception):
    """Something a user can put right. The message is one line that names the cause, and no patient."""


class BundleError(MmgaError):
    """A bundle is missing, damaged or of an unknown format. The message is one line."""
