"""An engine on PostgreSQL that gives the ledger what SQLite does."""

from typing import Any

from psycopg.abc import Buffer
from psycopg.types.string import StrDumperUnknown
from pydantic import SecretStr
from pydantic_core import to_json
from sqlalchemy import Connection, Engine, create_engine, event, make_url

from mmga.common.errors import MmgaError

_WRITERS_LOCK = int.from_bytes(b"mmga")
_CONNECTION_OPTIONS = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
_SESSION = "SET lock_timeout = '30s'; SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 2"
"""The server drops the lock of a writer whose machine has died, once its probes go unanswered."""


def make_engine(url: SecretStr, *, writing: bool) -> Engine:
    """Writers go one at a time, and each sees all that came before it. A reader sees one moment, and waits for none."""
    parsed = make_url(url.get_secret_value())
    engine = create_engine(
        parsed.set(
            drivername="postgresql+psycopg", query={**_CONNECTION_OPTIONS, **parsed.query, "client_encoding": "utf8"}
        ),
        isolation_level="READ COMMITTED" if writing else "REPEATABLE READ",
        pool_pre_ping=True,
        hide_parameters=True,
        json_serializer=lambda value: to_json(value, inf_nan_mode="strings").decode(),
    )
    event.listen(engine, "connect", _configure)
    if writing:
        event.listen(engine, "begin", _take_lock)
    return engine


def _take_lock(connection: Connection) -> None:
    connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})")


class _WithoutNul(StrDumperUnknown):
    """A NUL in a peer's complaint would otherwise fail its transaction, at every try."""

    def dump(self, obj: str) -> Buffer | None:
        return super().dump(obj.replace("\0", "\N{REPLACEMENT CHARACTER}"))


def _configure(connection: Any, record: object) -> None:
    encoding = connection.info.parameter_status("server_encoding")
    if encoding != "UTF8":
        connection.close()
        raise MmgaError(f"the ledger's database is in {encoding}, which cannot hold every name: create it as UTF8")
    connection.adapters.register_dumper(str, _WithoutNul)
    connection.execute(_SESSION)
    connection.commit()
