"""Who may use the console, and what radiologists said there. A change here needs a migration in ``versions/``."""

import enum

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from mmga.common.roles import Role
from mmga.scp.ledger.tables import Row


class PassKind(enum.StrEnum):
    SESSION = "session"
    LINK = "link"
    """Sets the user's password, once."""


class UserRow(Row):
    __tablename__ = "users"

    name: Mapped[str] = mapped_column(unique=True)
    role: Mapped[Role]
    full_name: Mapped[str] = mapped_column(default="")
    """Under which a radiologist signs, as it was typed."""
    password_hash: Mapped[str | None]
    """None until the first link is used."""
    subject: Mapped[str | None] = mapped_column(index=True, unique=True)
    """Who the user is at the provider of single sign-on. None for a local user."""
    created_at: Mapped[float]


class CredentialRow(Row):
    """A secret that stands for a user for a while. Only its SHA-256 is kept."""

    __tablename__ = "passes"

    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    kind: Mapped[PassKind]
    digest: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[float]
    expires_at: Mapped[float]

    user: Mapped[UserRow] = relationship(lazy="joined")


class TokenRow(Row):
    """A program's key to the API. Only its SHA-256 is kept."""

    __tablename__ = "tokens"

    name: Mapped[str] = mapped_column(unique=True)
    role: Mapped[Role]
    digest: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[float]
    created_by: Mapped[str]


class ReadRow(Row):
    """One reader's latest word on one side: see :mod:`mmga.admin.console.studies.reads`."""

    __tablename__ = "reads"
    __table_args__ = (UniqueConstraint("study_id", "side", "reader"),)

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"))
    side: Mapped[str]
    reader: Mapped[str]
    analysis_id: Mapped[int] = mapped_column(ForeignKey("analyses.id"), index=True)
    verdict: Mapped[str]
    """The side's in that analysis, which is the one that the reader saw."""
    agrees: Mapped[bool]
    at: Mapped[float]

    @property
    def lesion(self) -> bool | None:
        """None where the side was not assessed: to dispute that is to say nothing of a lesion."""
        return None if self.verdict == "not_assessed" else self.agrees == (self.verdict == "flagged")
