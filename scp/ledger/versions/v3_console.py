"""The console's users, sessions, tokens and reads."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"

_WHOLE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_TEXT, _CHOICE = sa.Text(), sa.String(32)
_TIME: sa.Double[float] = sa.Double()


def upgrade() -> None:
    _create("users", [("name",)], {}, name=_TEXT, role=_CHOICE, created_at=_TIME)
    op.add_column("users", sa.Column("password_hash", _TEXT, nullable=True))
    times = {"created_at": _TIME, "expires_at": _TIME}
    _create("passes", [("digest",)], {"user_id": "users"}, kind=_CHOICE, digest=_TEXT, **times)
    made = {"created_at": _TIME, "created_by": _TEXT}
    _create("tokens", [("name",), ("digest",)], {}, name=_TEXT, role=_CHOICE, digest=_TEXT, **made)
    said = {"side": _TEXT, "reader": _TEXT, "verdict": _TEXT, "agrees": sa.Boolean(), "at": _TIME}
    _create("reads", [("study_id", "side", "reader")], {"study_id": "studies", "analysis_id": "analyses"}, **said)
    op.create_index(op.f("ix_events_action"), "events", ["action"])


def _create(table: str, unique: list[tuple[str, ...]], references: dict[str, str], **columns: Any) -> None:
    kinds = {"id": _WHOLE, **dict.fromkeys(references, _WHOLE), **columns}
    op.create_table(
        table,
        *(sa.Column(name, kind, nullable=False) for name, kind in kinds.items()),
        sa.PrimaryKeyConstraint("id", name=op.f(f"pk_{table}")),
        *(sa.UniqueConstraint(*names, name=op.f(f"uq_{table}_{names[0]}")) for names in unique),
        *(
            sa.ForeignKeyConstraint([name], [f"{other}.id"], name=op.f(f"fk_{table}_{name}"))
            for name, other in references.items()
        ),
    )
