"""What radiologists have to decide, have signed, and follow up. A change here needs a migration in ``versions/``.

Every row goes when its study's row does.
"""

import enum
from datetime import date
from typing import Any

from sqlalchemy import JSON, ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from mmga.scp.ledger.tables import Row, StudyRow


class QueueReason(enum.StrEnum):
    FLAG = "flag"
    """Its current report has a flag that nobody has decided."""
    CORRECTED = "corrected"
    """A lesion was signed on its images under other patient details."""
    OTHER_PLACE = "other_place"
    """A later analysis flags a gland at another place than the one that was decided."""


class PointState(enum.StrEnum):
    PENDING = "pending"
    READY = "ready"
    """It can be signed, with an outline or without."""
    FAILED = "failed"
    CLOSED = "closed"
    """It was signed, replaced or discarded."""


class FollowUpState(enum.StrEnum):
    OPEN = "open"
    NOT_NEEDED = "not_needed"
    DONE = "done"
    CANCELLED = "cancelled"
    """The lesion was dismissed later, or the images are another patient's."""


def _study_id(**options: Any) -> Mapped[int]:
    return mapped_column(ForeignKey("studies.id", ondelete="CASCADE"), **options)


class QueueRow(Row):
    """A study that waits for a radiologist: see :mod:`mmga.scp.workflow.flag_queue`."""

    __tablename__ = "flag_queue"
    __table_args__ = (
        Index("ix_flag_queue_oldest", "has_images", "arrived_at", "study_id"),
        Index("ix_flag_queue_largest", "has_images", "size_mm", "study_id"),
    )

    study_id: Mapped[int] = _study_id(unique=True)
    reason: Mapped[QueueReason]
    has_images: Mapped[bool]
    arrived_at: Mapped[float]
    size_mm: Mapped[float]
    """Of its largest undecided lesion, or 0 if none has a size."""

    study: Mapped[StudyRow] = relationship()


class SignatureRow(Row):
    """A radiologist's word on a study. The newest holds, unless it is void."""

    __tablename__ = "signatures"

    study_id: Mapped[int] = _study_id(index=True)
    at: Mapped[float]
    actor: Mapped[str]
    name: Mapped[str]
    """As a DICOM person name."""
    sides: Mapped[dict[str, Any]]
    """Both as they were signed, each a :class:`mmga.scp.policy.revision.StoredSideFinding`."""
    flags_seen_mm: Mapped[dict[str, Any]]
    """By side, the centres of the flags that were shown to a signer."""
    is_void: Mapped[bool] = mapped_column(default=False)
    """The images turned out to be another patient's."""


class PointRow(Row):
    """A place at which a radiologist sees a lesion, and what a worker measured there."""

    __tablename__ = "lesion_points"

    study_id: Mapped[int] = _study_id(index=True)
    side: Mapped[str]
    at: Mapped[float]
    actor: Mapped[str]
    series_uid: Mapped[str]
    sop_instance_uid: Mapped[str]
    frame: Mapped[int | None]
    xy_px: Mapped[list[float]]
    state: Mapped[PointState] = mapped_column(index=True)
    finding: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """Once it is ready: a :class:`mmga.scp.policy.revision.StoredSideFinding`."""
    error: Mapped[str | None]


class FollowUpRow(Row):
    """The plan for one side's signed lesion. Its texts are patient data."""

    __tablename__ = "follow_ups"
    __table_args__ = (UniqueConstraint("study_id", "side"), Index(None, "state", "due_on", "id"))

    study_id: Mapped[int] = _study_id()
    side: Mapped[str]
    state: Mapped[FollowUpState]
    what: Mapped[str]
    due_on: Mapped[date | None]
    owner: Mapped[str]
    note: Mapped[str]
    version: Mapped[int]
    """Rises with each change, so that one from a page that is out of date can be refused."""
    changed_at: Mapped[float]
    changed_by: Mapped[str]

    study: Mapped[StudyRow] = relationship()
