"""The config that the running node has, and the requests to read it again."""

from typing import Any

from sqlalchemy import JSON
from sqlalchemy.orm import Mapped, mapped_column

from mmga.scp.ledger.tables import Row


class RunningConfigRow(Row):
    """One row, which the node writes at each start and reload."""

    __tablename__ = "running_config"

    path: Mapped[str | None]
    """None if the node started with no file."""
    digests: Mapped[dict[str, Any]]
    """By key: see :func:`mmga.scp.operations.config_changes.digests_of`."""
    bundle: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """The served one, as a :class:`mmga.scp.workflow.served_bundle.BundleLabel`."""


class ReloadRow(Row):
    """A request that the node read its config file again, and the node's answer."""

    __tablename__ = "reloads"

    actor: Mapped[str]
    swap: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """In place of reading the file, the node is to make this :class:`mmga.scp.workflow.served_bundle.Swap`."""
    is_answered: Mapped[bool] = mapped_column(default=False, index=True)
    error: Mapped[str | None]
    """Why nothing was changed."""
    changed: Mapped[list[str]] = mapped_column(default=list)
    needs_restart: Mapped[list[str]] = mapped_column(default=list)
