"""What is kept of an erased study: its number, which is never given again, and a keyed hash of its UID.

The hash answers "was this study erased?" for someone who has the UID already. It does not give the UID back.
"""

import hmac
import secrets

from sqlalchemy import Connection, ScalarSelect, event, func, select, union_all
from sqlalchemy.orm import Mapped, Session, mapped_column

from mmga.scp.ledger.tables import Row, StudyRow


class ErasedStudyRow(Row):
    __tablename__ = "erased_studies"

    number: Mapped[int | None] = mapped_column(index=True)
    """None if the study had only files, and no row."""
    uid_hash: Mapped[str] = mapped_column(index=True)


class ErasureKeyRow(Row):
    """One row, from the first erasure on. With a key of its own, no ledger's hashes match another's."""

    __tablename__ = "erasure_key"

    key: Mapped[str]


def was_erased(tx: Session, study_uid: str) -> bool:
    """Return whether a study with this Study Instance UID was erased, by an admin or because of its age."""
    key = tx.scalar(select(ErasureKeyRow.key))
    if not key:
        return False
    return tx.scalar(select(ErasedStudyRow.id).filter_by(uid_hash=_hash(key, study_uid)).limit(1)) is not None


def note_erased(tx: Session, study_uid: str, number: int | None) -> None:
    """Remember a study that is being erased, for :func:`was_erased`."""
    key = tx.scalar(select(ErasureKeyRow.key))
    if not key:
        key = secrets.token_hex(32)
        tx.add(ErasureKeyRow(key=key))
    tx.add(ErasedStudyRow(number=number, uid_hash=_hash(key, study_uid)))


def _hash(key: str, study_uid: str) -> str:
    return hmac.new(key.encode(), study_uid.encode(), "sha256").hexdigest()


def last_study_number() -> ScalarSelect[int]:
    """Return the SQL for the highest number that a study has or had, or 0."""
    kept = select(func.max(StudyRow.id).label("number"))
    highest = union_all(kept, select(func.max(ErasedStudyRow.number))).subquery()
    return select(func.coalesce(func.max(highest.c.number), 0)).scalar_subquery()


@event.listens_for(StudyRow, "before_insert")
def _take_new_number(mapper: object, connection: Connection, study: StudyRow) -> None:
    """SQLite would use the number of the newest study again once it is erased, and old links would show a stranger."""
    if connection.dialect.name == "sqlite" and study.id is None:
        study.id = last_study_number() + 1
