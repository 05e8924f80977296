"""The bundles that an admin chose, and what a shadow found. A change here needs a migration in ``versions/``."""

import enum
from typing import Any

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from mmga.scp.ledger.tables import Row


class BundleRole(enum.StrEnum):
    SHADOW = "shadow"
    PROMOTED = "promoted"


class BundleChoiceRow(Row):
    """A bundle that was put in the shadow, or promoted: see :mod:`mmga.scp.workflow.served_bundle`."""

    __tablename__ = "bundle_choices"

    role: Mapped[BundleRole]
    digest: Mapped[str]
    """Of its manifest. It names the copy in the data folder."""
    source: Mapped[str]
    """The folder that it was copied from."""
    configured: Mapped[str] = mapped_column(default="")
    """Of a promotion: which bundle the config file had at the time."""
    chosen_at: Mapped[float]
    actor: Mapped[str]
    ended_at: Mapped[float | None]
    error: Mapped[str | None]
    """Of a shadow: why its worker cannot run."""


class ShadowResultRow(Row):
    """What a shadow made of the images of one analysis. It goes when its study's row does."""

    __tablename__ = "shadow_results"
    __table_args__ = (UniqueConstraint("study_id", "digest"),)

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id", ondelete="CASCADE"))
    digest: Mapped[str] = mapped_column(index=True)
    analysis_id: Mapped[int] = mapped_column(ForeignKey("analyses.id", ondelete="CASCADE"), index=True)
    """The served bundle's."""
    finished_at: Mapped[float]
    threshold: Mapped[float | None]
    sides: Mapped[dict[str, Any]]
    """By side, the verdict, the score and the reason. Empty if the analysis failed."""
    error: Mapped[str | None]
