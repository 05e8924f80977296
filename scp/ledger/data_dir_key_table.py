"""Which data folder a ledger on PostgreSQL belongs to: see :mod:`mmga.scp.ledger.data_dir_key`."""

from sqlalchemy.orm import Mapped

from mmga.scp.ledger.tables import Row


class PairingRow(Row):
    """One row on PostgreSQL, and none on SQLite."""

    __tablename__ = "pairing"

    key: Mapped[str]
