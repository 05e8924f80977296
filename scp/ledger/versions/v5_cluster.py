"""The tables of the cluster."""

revision = "5"
down_revision = "4"


def upgrade() -> None:
    pass
