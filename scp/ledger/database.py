"""Open the ledger, and bring it to this release's version."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, select, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from mmga.common import logs
from mmga.common.errors import MmgaError
from mmga.scp.ledger import (
    bundle_tables,  # noqa: F401
    console_tables,  # noqa: F401
    data_dir_key_table,  # noqa: F401
    reconcile_tables,  # noqa: F401
    reload_tables,  # noqa: F401
    search_keys,  # noqa: F401
    signing_tables,  # noqa: F401
)
from mmga.scp.ledger.erased_studies import last_study_number
from mmga.scp.ledger.tables import EventRow, StudyRow
from mmga.scp.storage.data_dir import DataFolder

VERSION = "15"
"""The newest migration. Naming it here spares every start the import of Alembic."""
_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "temp_store=MEMORY", "secure_delete=ON")


def open_ledger(
    path: Path, *, clock: Callable[[], float] = time.time, writing: bool = True
) -> AbstractContextManager["Ledger"]:
    """Open a ledger on SQLite at ``path``. For a node's, use :func:`mmga.scp.ledger.connect.ledger_of`."""
    return open_engine(partial(_sqlite_engine, path), str(path), clock=clock, writing=writing)


def refuse_if_behind(tx: "Transaction", folder: DataFolder) -> None:
    """Raise :class:`MmgaError` if ``folder`` holds a study that the ledger does not know.

    Such a ledger is new, or older than the folder, and would file new patients under the numbers of others.
    """
    last = folder.last_study()
    if last > tx.execute(select(last_study_number())).scalar_one():
        raise MmgaError(
            f"{folder.study(last)} is of a study that the ledger does not know: "
            "bring back the ledger that belongs to this data_dir, or move the folders that are newer than it away"
        )


@contextmanager
def open_engine(
    make: Callable[..., Engine], name: str, *, clock: Callable[[], float], writing: bool
) -> Iterator["Ledger"]:
    """Open the ledger on the engine that ``make(writing=...)`` gives, and migrate it if it is of an older version.

    Raises :class:`MmgaError`, which quotes ``name``, if the database fails or is from a newer release.
    """
    engine = make(writing=writing)
    try:
        with engine.begin() as connection:
            is_current = _version(connection) == VERSION
        if not is_current:
            _migrate(make(writing=True), name)
        yield Ledger(engine, clock)
    except DBAPIError as error:
        raise MmgaError(f"cannot use the ledger {name}: {logs.database_complaint(error)}") from None
    finally:
        engine.dispose()


def _sqlite_engine(path: Path, *, writing: bool) -> Engine:
    """A writer's transactions take the lock as they begin, so the node and an admin's command never cross."""
    engine = create_engine(URL.create("sqlite", database=str(path)), connect_args={"timeout": 30}, hide_parameters=True)
    event.listen(engine, "connect", _configure)
    event.listen(
        engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
    )
    return engine


def _configure(connection: Any, record: object) -> None:
    connection.isolation_level = None
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _version(connection: Connection) -> object:
    if inspect(connection).has_table("alembic_version"):
        return connection.scalar(text("SELECT version_num FROM alembic_version"))
    return None


def _migrate(engine: Engine, name: str) -> None:
    from alembic import command, config, util

    try:
        with engine.begin() as connection:
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", "mmga.scp:ledger")
            command.upgrade(settings, VERSION)
    except util.CommandError:
        raise MmgaError(f"the ledger {name} is from a newer release of mmga") from None
    finally:
        engine.dispose()


class Transaction(Session):
    """A session that knows the time, and keeps the audit trail."""

    def __init__(self, engine: Engine, *, now: float) -> None:
        super().__init__(engine, expire_on_commit=False)
        self.now = now
        self.error_fields: dict[str, object] = {}
        """What :meth:`Ledger.begin_logging_errors` logs if the transaction fails. No patient data."""
        self._log_lines: list[Callable[[], None]] = []

    def record(
        self, action: str, study: StudyRow | None, detail: str = "", *, actor: str = "node", alert: bool = False
    ) -> None:
        """Add an event to the audit trail, and to the log once it is committed.

        ``detail`` must name no patient. An ``alert`` is a problem in ``mmga status`` until an admin acknowledges it.
        """
        self.add(EventRow(at=self.now, actor=actor, action=action, study=study, detail=detail, alert=alert))
        about = {"study": study.id, "study_uid": study.uid} if study else {}
        log = logs.warning if alert else logs.info
        self._log_lines.append(partial(log, action, **about, actor=actor, detail=detail))

    def commit(self) -> None:
        """Commit, and then log the events that were recorded."""
        super().commit()
        for log_line in self._log_lines:
            log_line()
        self._log_lines.clear()

    def rollback(self) -> None:
        """Roll back. The events that were recorded are never logged."""
        self._log_lines.clear()
        super().rollback()


class Ledger:
    """An open ledger, and the clock that gives its transactions their time."""

    def __init__(self, engine: Engine, clock: Callable[[], float]) -> None:
        self.engine = engine
        self.clock = clock

    @contextmanager
    def begin(self) -> Iterator[Transaction]:
        """A transaction that commits when the block ends, and rolls back if the block raises."""
        with Transaction(self.engine, now=self.clock()) as tx:
            yield tx
            tx.commit()

    @contextmanager
    def begin_logging_errors(self, step: str, **fields: object) -> Iterator[Transaction]:
        """As :meth:`begin`, but an error is logged and not raised. The step's work stays pending, and the rest goes on.

        The "step failed" line holds ``step``, ``fields`` (such as ``study``, its ledger number) and mmga's own frames.
        """
        try:
            with self.begin() as tx:
                tx.error_fields = fields
                yield tx
        except Exception:
            logs.failure("step failed", step=step, **fields)
