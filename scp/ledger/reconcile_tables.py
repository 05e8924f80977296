"""What reconcile remembers between its rounds."""

import hashlib
from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from mmga.scp.ledger.tables import Row

FETCHED = "fetched"
"""The audit action for a study that gained images by reconcile."""


class ReconcileStateRow(Row):
    """One row, while reconcile is on."""

    __tablename__ = "reconcile_state"

    source: Mapped[str]
    days: Mapped[int]
    listed_at: Mapped[float | None]
    """When the source last listed its studies."""
    error: Mapped[str | None]
    """Why the last round failed, or may have missed studies."""


class ListedStudyRow(Row):
    """A study that the source lists. It holds only digests of UIDs, and goes when the study is no longer recent."""

    __tablename__ = "listed_studies"

    uid_digest: Mapped[str] = mapped_column(unique=True)
    first_listed_at: Mapped[float]
    is_catch_up: Mapped[bool]
    """The source had it before reconcile was turned on, so its absence is no sign of broken routing."""
    contents: Mapped[str] = mapped_column(default="")
    """A digest of the source's CT series and their counts."""
    unchanged_since: Mapped[float]
    settled_as: Mapped[str | None]
    """A digest of what the source listed when nothing was left to fetch. While that stays, it is not asked for more."""
    fetched: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """By the digest of its UID, how many images each series had when the source said that it had sent them."""
    held_before: Mapped[int | None]
    """How many images the node had before a fetch whose gain is not in the audit trail yet."""
    failures: Mapped[int] = mapped_column(default=0)
    failed_at: Mapped[float | None]
    error: Mapped[str | None]


def digest(*parts: object) -> str:
    """A name for these values that does not give them back."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()
