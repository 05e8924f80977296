"""Ask the running node to read its config file again, from another process."""

import time
from dataclasses import dataclass

from sqlalchemy import select

from mmga.common.errors import MmgaError
from mmga.common.os_user import local_user
from mmga.conf.settings import Settings
from mmga.scp.ledger.connect import existing_ledger, open_transaction
from mmga.scp.ledger.reload_tables import ReloadRow, RunningConfigRow
from mmga.scp.operations.config_changes import differing_keys, digests_of, fixed_keys
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workflow.served_bundle import BundleChoices
from mmga.weights.manifest import Bundle

UNCHANGED = "Nothing was changed"
_POLL_S = 0.1
_LONGEST_WAIT_S = 900
"""Longer than the node waits for new workers."""


@dataclass(frozen=True)
class ConfigChanges:
    """The keys in which a config file differs from what the node ran with."""

    path: str | None
    """Of the node's own config file. None if it started with none."""
    changed: list[str]
    """Those that a reload applies."""
    needs_restart: list[str]


def reload_node(settings: Settings, *, actor: str | None = None) -> ConfigChanges:
    """Have the node on ``settings``' data folder apply its config file, and wait until it has.

    Raises :class:`MmgaError` if no node is running, or with the node's reason if it refuses the file.
    """
    folder = DataFolder(settings.node.data_dir)
    if not (folder.has_ledger() and folder.is_locked()):
        raise MmgaError(f"no node is running on data_dir {folder.root}. If you changed data_dir, restart the node")
    request = ReloadRow(actor=actor or local_user())
    with open_transaction(settings, writing=True) as tx:
        tx.add(request)
    return await_answer(settings, request)


def await_answer(settings: Settings, request: ReloadRow) -> ConfigChanges:
    """Wait until the node has answered a request that is in the ledger. Raises as :func:`reload_node` does."""
    folder = DataFolder(settings.node.data_dir)
    deadline = time.monotonic() + _LONGEST_WAIT_S
    with existing_ledger(settings) as ledger:
        while time.monotonic() < deadline:
            is_running = folder.is_locked()
            with ledger.begin() as tx:
                answer = tx.get_one(ReloadRow, request.id)
                if answer.error:
                    raise MmgaError(f"{answer.error}. {UNCHANGED}")
                if answer.is_answered:
                    return ConfigChanges(tx.scalar(select(RunningConfigRow.path)), answer.changed, answer.needs_restart)
            if not is_running:
                raise MmgaError("the node stopped before it answered. It makes the change when it starts")
            time.sleep(_POLL_S)
    raise MmgaError("the node has not answered, and may yet make the change: see its log")


def unapplied(settings: Settings, *, to_reach_ledger: Settings) -> ConfigChanges | None:
    """How ``settings`` differ from the running node's. None if no node is running.

    ``to_reach_ledger`` differs from them only while the ledger has yet to move to PostgreSQL.
    Raises :class:`MmgaError` if the ledger or the bundle cannot be used.
    """
    folder = DataFolder(settings.node.data_dir)
    if not (folder.has_ledger() and folder.is_locked()):
        return None
    with open_transaction(to_reach_ledger) as tx:
        running = tx.scalar(select(RunningConfigRow))
        settings = BundleChoices(settings).serving(tx).settings
    if not running:
        return None
    keys = differing_keys(running.digests, digests_of(settings, Bundle.open(settings.inference.bundle).manifest))
    fixed = fixed_keys(settings)
    changed = [key for key in keys if key not in fixed]
    return ConfigChanges(running.path, changed, [key for key in keys if key in fixed])
