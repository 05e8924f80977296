"""Open the ledger, and bring it to this release's version."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from mmga.conf.errors import MmgaError
from mmga.scp import logs
from mmga.scp.ledger.tables import EventRow, StudyRow

VERSION = "5"
"""The newest migration. Naming it here spares every start the import of Alembic."""
_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "temp_store=MEMORY")


@contextmanager
def open_ledger(path: Path, *, clock: Callable[[], float] = time.time, writing: bool = True) -> Iterator["Ledger"]:
    """A writer's transactions take the lock as they begin, so the node and an admin's command never cross."""
    engine = create_engine(URL.create("sqlite", database=str(path)), connect_args={"timeout": 30}, hide_parameters=True)
    event.listen(engine, "connect", _configure)
    event.listen(engine, "begin", lambda link: link.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN"))
    try:
        with engine.begin() as connection:
            if _version(connection) != VERSION:
                _migrate(connection, path)
        yield Ledger(engine, clock)
    except DBAPIError as error:
        raise MmgaError(f"cannot use the ledger {path}: {error.orig}") from None
    finally:
        engine.dispose()


def _configure(connection: Any, record: object) -> None:
    connection.isolation_level = None
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _version(connection: Connection) -> object:
    if inspect(connection).has_table("alembic_version"):
        return connection.scalar(text("SELECT version_num FROM alembic_version"))
    return None


def _migrate(connection: Connection, path: Path) -> None:
    from alembic import command, config, util

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "mmga.scp:ledger")
    try:
        command.upgrade(settings, VERSION)
    except util.CommandError:
        raise MmgaError(f"the ledger {path} is from a newer release of mmga") from None


class Transaction(Session):
    """A session that knows the time, and keeps the audit trail."""

    def __init__(self, engine: Engine, *, now: float) -> None:
        super().__init__(engine, expire_on_commit=False)
        self.now = now

    def record(
        self, action: str, study: StudyRow | None, detail: str = "", *, actor: str = "node", alert: bool = False
    ) -> None:
        """Add to the audit trail and the log. ``detail`` must name no patient."""
        self.add(EventRow(at=self.now, actor=actor, action=action, study=study, detail=detail, alert=alert))
        about = {"study": study.id, "study_uid": study.uid} if study else {}
        (logs.warning if alert else logs.info)(action, **about, actor=actor, detail=detail)


class Ledger:
    def __init__(self, engine: Engine, clock: Callable[[], float]) -> None:
        self.engine, self.clock = engine, clock

    @contextmanager
    def begin(self) -> Iterator[Transaction]:
        with Transaction(self.engine, now=self.clock()) as transaction:
            yield transaction
            transaction.commit()

    @contextmanager
    def attempt(self) -> Iterator[Transaction]:
        """As :meth:`begin`, but an error is only logged: what was owed still is, and the rest goes on."""
        try:
            with self.begin() as transaction:
                yield transaction
        except Exception:
            logs.failure("step failed")
