"""The texts by whose start a study is found. They follow a study's name, ID and accession number by themselves."""

import unicodedata

from sqlalchemy import Connection, ForeignKey, Text, delete, event, insert, inspect
from sqlalchemy.orm import Mapped, mapped_column

from mmga.scp.ledger.tables import Row, StudyRow

_PLAIN_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe", "þ": "th", "\u02bc": ""}
)
"""The letters that Unicode does not split into a plain letter and an accent, and the apostrophe that is a letter."""
_LONGEST_KEY = 200


class SearchKeyRow(Row):
    __tablename__ = "search_keys"

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id", ondelete="CASCADE"), index=True)
    key: Mapped[str] = mapped_column(Text().with_variant(Text(collation="C"), "postgresql"), index=True)
    """A search is a range of keys, so they sort by code point, whatever the database's language."""


def fold(text: str) -> str:
    """Return only the letters and digits of a text, without case and accents. A change here needs a migration.

    >>> fold("Sørensen-O'Brien, José")
    'sorensenobrienjose'
    """
    plain = unicodedata.normalize("NFKD", text).casefold().translate(_PLAIN_LETTERS)
    return "".join(filter(str.isalnum, plain))[:_LONGEST_KEY]


def key_rows(study_id: int, name: str, patient_id: str, accession: str) -> list[dict[str, object]]:
    """Return a study's rows: its ID, its accession number, and each spelling of its name in the usual orders."""
    texts = [patient_id, accession]
    for spelling in name.split("="):
        family, given, middle, *_ = [*spelling.split("^"), "", ""]
        first_given = "".join(given.split()[:1])
        texts += [spelling, given + middle + family, given + family, first_given + family]
    return [{"study_id": study_id, "key": key} for key in sorted(set(map(fold, texts))) if key]


@event.listens_for(StudyRow, "after_insert")
def _add_keys(mapper: object, connection: Connection, study: StudyRow) -> None:
    rows = key_rows(study.id, study.patient_name, study.patient.id, study.accession)
    if rows:
        connection.execute(insert(SearchKeyRow), rows)


@event.listens_for(StudyRow, "after_update")
def _renew_keys(mapper: object, connection: Connection, study: StudyRow) -> None:
    attributes = inspect(study).attrs
    if any(attributes[name].history.has_changes() for name in ("patient_name", "patient_id", "accession")):
        connection.execute(delete(SearchKeyRow).filter_by(study_id=study.id))
        _add_keys(mapper, connection, study)
