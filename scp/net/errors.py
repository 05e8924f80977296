"""What can go wrong with a peer."""

import enum

LONGEST_RETRY_AFTER_S = 3600
"""A peer that asks for a longer pause is tried again after this."""


class FailureCause(enum.StrEnum):
    """Why a destination does not take a report, in the words that an admin is shown."""

    NO_ANSWER = "no answer"
    REFUSED = "refused"
    FULL = "full"
    BUSY = "busy"
    CLASS_NOT_ACCEPTED = "class not accepted"
    LOGIN_FAILED = "login failed"
    NOT_COMMITTED = "not committed"
    NOT_WRITABLE = "not writable"

    def describe(self, detail: str) -> str:
        """A delivery's error as the ledger keeps it: the cause, and then the detail."""
        return f"{self}: {detail}"

    @classmethod
    def of(cls, error: str | None) -> "FailureCause | None":
        """The cause in what :meth:`describe` gave. None for any other text."""
        return next((cause for cause in cls if (error or "").startswith(cause.describe(""))), None)


class PeerError(Exception):
    """The message says why, and names no patient and no credential."""

    def __init__(self, message: str, cause: FailureCause = FailureCause.REFUSED) -> None:
        super().__init__(message)
        self.cause = cause


class PeerUnreachableError(PeerError):
    """The peer is down or busy, whatever it was to be asked. ``retry_after_s`` is the pause that it asked for."""

    def __init__(self, message: str, cause: FailureCause = FailureCause.NO_ANSWER, *, retry_after_s: float = 0) -> None:
        super().__init__(message, cause)
        self.retry_after_s = min(retry_after_s, LONGEST_RETRY_AFTER_S)
