"""A ledger on PostgreSQL belongs to one data folder, since its numbers name that folder's studies.

Both hold the same random key. It goes to a pending file, then into the database along with any history from SQLite, and
then the file gets its real name. So a crash at any point leaves a state that the next start can finish.
"""

import secrets
from contextlib import suppress
from pathlib import Path

from sqlalchemy import JSON, Connection, Integer, MetaData, Table, func, select
from sqlalchemy.schema import AddConstraint, DropConstraint

from mmga.common.errors import MmgaError
from mmga.common.files import sync
from mmga.scp.ledger.data_dir_key_table import PairingRow
from mmga.scp.ledger.database import Ledger, Transaction, open_ledger, refuse_if_behind
from mmga.scp.ledger.erased_studies import last_study_number
from mmga.scp.storage.data_dir import DataFolder

_ROWS_A_PAGE = 2000


def verify(ledger: Ledger, folder: DataFolder, name: str) -> None:
    """Raise :class:`MmgaError` unless ``ledger`` holds the key of ``folder``. ``name`` is the ledger's, for the
    message.
    """
    with ledger.begin() as tx:
        key = tx.scalar(select(PairingRow.key))
    if key != folder.read_key():
        found = "another data folder's" if key else "empty"
        raise MmgaError(f"the ledger {name} is {found}: name or restore the database of data_dir {folder.root}")


def pair(ledger: Ledger, folder: DataFolder, name: str) -> None:
    """Give ``ledger`` and ``folder`` the same key, and copy any history from SQLite. For that, hold the folder's lock.

    Raises :class:`MmgaError` if the ledger belongs to another folder, or lacks studies that this one has.
    """
    folder.prepare()
    with ledger.begin() as tx:
        key = tx.scalar(select(PairingRow.key))
        if key:
            if key not in (folder.read_key(pending=True), folder.read_key()):
                raise MmgaError(f"the ledger {name} is another data folder's: give each node an empty database")
        else:
            if folder.ledger.exists():
                _take_history(tx, folder.ledger)
            refuse_if_behind(tx, folder)
            key = secrets.token_hex(16)
            tx.add(PairingRow(key=key))
            folder.pending_key.write_text(key)
            sync(folder.pending_key)
            sync(folder.root)
    with suppress(FileNotFoundError):
        folder.pending_key.rename(folder.key)
    for suffix in ("", "-wal", "-shm"):
        with suppress(FileNotFoundError):
            Path(f"{folder.ledger}{suffix}").rename(f"{folder.ledger}.moved{suffix}")
    sync(folder.root)


def _take_history(tx: Transaction, path: Path) -> None:
    with open_ledger(path) as old, old.engine.begin() as source:
        count = copy_tables(source, tx.connection())
    after_erased = func.setval(func.pg_get_serial_sequence("studies", "id"), last_study_number() + 1, False)
    tx.execute(select(after_erased))  # The newest study may be erased, and its number is never given again.
    tx.record("ledger moved", None, f"{count} rows, from SQLite to PostgreSQL")


def copy_tables(source: Connection, target: Connection) -> int:
    """Every table that the source has, into the empty ones of a target at the same version. Returns the rows' count."""
    old = MetaData()
    new = MetaData()
    old.reflect(source, only=lambda name, _: name != "alembic_version")
    new.reflect(target, only=list(old.tables))
    foreign_keys = [foreign_key for table in new.tables.values() for foreign_key in table.foreign_key_constraints]
    for foreign_key in foreign_keys:  # A row may point to a later one. Adding them again checks every row.
        target.execute(DropConstraint(foreign_key))
    count = sum(_copy(source, table, target, new.tables[name]) for name, table in old.tables.items())
    for foreign_key in foreign_keys:
        target.execute(AddConstraint(foreign_key))
    return count


def _copy(source: Connection, old: Table, target: Connection, new: Table) -> int:
    for column in new.columns:
        if isinstance(column.type, JSON):
            column.type.none_as_null = bool(column.nullable)
    count = 0
    target.exec_driver_sql(f'ALTER TABLE "{new.name}" DISABLE TRIGGER USER')  # The state counts are copied too.
    for page in source.execute(select(old)).mappings().partitions(_ROWS_A_PAGE):
        target.execute(new.insert(), [dict(row) for row in page])
        count += len(page)
    target.exec_driver_sql(f'ALTER TABLE "{new.name}" ENABLE TRIGGER USER')
    for column in new.primary_key:
        if count and isinstance(column.type, Integer):
            target.execute(select(func.setval(func.pg_get_serial_sequence(new.name, column.name), func.max(column))))
    return count
