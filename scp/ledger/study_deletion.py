"""Delete studies from every table, by following the foreign keys, and clear what the database keeps of them."""

import re
from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, Table, delete, select, update

from mmga.common.errors import MmgaError
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.erased_studies import note_erased
from mmga.scp.ledger.tables import BackfillClaimRow, EventRow, Row, StudyRow

_STUDIES = Row.metadata.tables[StudyRow.__tablename__]


def delete_studies(tx: Transaction, studies: Sequence[StudyRow]) -> None:
    """Delete ``studies``, and each row that cannot exist without one. A foreign key that may be null becomes null.

    Their events stay in the audit trail, but keep only the time, the actor and the action.
    """
    numbers = [study.id for study in studies]
    uids = {study.uid for study in studies}
    for study in studies:
        note_erased(tx, study.uid, study.id)
    tx.flush()
    tx.expunge_all()
    tx.execute(update(EventRow).where(EventRow.study_id.in_(numbers)).values(detail="", alert=False))
    _delete(tx, _STUDIES, _STUDIES.c.id.in_(numbers))
    still_held = set(tx.scalars(select(StudyRow.uid).where(StudyRow.uid.in_(uids))))
    tx.execute(delete(BackfillClaimRow).where(BackfillClaimRow.uid.in_(uids - still_held)))


def _delete(tx: Transaction, table: Table, condition: ColumnElement[bool]) -> None:
    for child in Row.metadata.tables.values():
        for key in child.foreign_keys:
            if key.references(table):
                refers = key.parent.in_(select(key.column).where(condition).correlate(None))
                if key.parent.nullable:
                    tx.execute(update(child).where(refers).values({key.parent: None}))
                else:
                    _delete(tx, child, refers)
    tx.execute(delete(table).where(condition))


def strike_from_audit_trail(tx: Transaction, uids: Collection[str]) -> None:
    """Take these UIDs out of the events that belong to no study, or to another. It reads the whole trail."""
    for uid in uids:
        whole = re.compile(rf"(?<![\d.]){re.escape(uid)}(?!\.?\d)")
        for event in tx.scalars(select(EventRow).where(EventRow.detail.contains(uid, autoescape=True))).all():
            event.detail = whole.sub("(erased)", event.detail)


def clear_deleted_rows(ledger: Ledger) -> None:
    """Write the database anew, so that no free page holds a deleted row, and empty SQLite's write-ahead log.

    Raises :class:`MmgaError` if a reader keeps the log in use. PostgreSQL's log is out of a client's reach.
    """
    if ledger.engine.dialect.name == "postgresql":
        with ledger.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            for name in Row.metadata.tables:
                connection.exec_driver_sql(f'VACUUM (FULL, ANALYZE) "{name}"')
            connection.exec_driver_sql("VACUUM FULL pg_statistic")  # Its old rows quote samples of every column.
        return
    with ledger.engine.connect() as connection:
        cursor = connection.connection.cursor()  # The driver's own, since neither may run in a transaction.
        try:
            cursor.execute("VACUUM")
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            [(is_blocked, _, _)] = cursor.fetchall()
        except ledger.engine.dialect.loaded_dbapi.Error as error:
            raise MmgaError(f"the ledger cannot be written anew: {error}") from None
    if is_blocked:
        raise MmgaError("another program is reading the ledger, so its write-ahead log cannot be emptied")
