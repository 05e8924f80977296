"""What an admin does with bundles: start and stop a shadow, promote, and roll back. None of it needs a restart."""

import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from sqlalchemy import func, select

from mmga.common.errors import BundleError, MmgaError
from mmga.common.os_user import local_user
from mmga.conf.settings import Settings
from mmga.scp.ledger.bundle_tables import BundleChoiceRow, BundleRole
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.node_state import Clock
from mmga.scp.ledger.reload_tables import ReloadRow
from mmga.scp.operations.reload import UNCHANGED, await_answer
from mmga.scp.storage.bundle_copies import keep_copy
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workflow.operating_point import OperatingPoints
from mmga.scp.workflow.served_bundle import (
    BundleChoices,
    BundleLabel,
    Serving,
    Swap,
    chosen,
    label_of_copy,
    name_choice,
    served_label,
)
from mmga.scp.workflow.shadow import awaiting_shadow
from mmga.weights.manifest import Bundle


@dataclass(frozen=True)
class ShadowState:
    bundle: BundleLabel
    digest: str
    started_at: float
    started_by: str
    waiting: int
    """How many studies it has yet to analyse."""
    error: str | None
    """Why its worker cannot run."""


@dataclass(frozen=True)
class Bundles:
    served: BundleLabel | None
    """None until the node has started."""
    promoted_at: float | None
    """None while the served bundle is the config file's."""
    promoted_by: str | None
    shadow: ShadowState | None
    revision: str
    """It changes with each of these actions, and with the served bundle."""


def read_bundles(tx: Transaction, settings: Settings) -> Bundles:
    """The served bundle and any shadow. Raises :class:`BundleError` if the shadow's copy is damaged."""
    served = served_label(tx)
    promotion = next(iter(chosen(tx, BundleRole.PROMOTED)), None)
    choice = next(iter(chosen(tx, BundleRole.SHADOW)), None)
    shadow = None
    if choice:
        awaiting = awaiting_shadow(choice.digest, served_hash=served.hash if served else "")
        waiting = tx.execute(select(func.count()).select_from(awaiting.subquery())).scalar_one()
        label = label_of_copy(settings, choice.digest, choice.source)
        shadow = ShadowState(label, choice.digest, choice.chosen_at, choice.actor, waiting, choice.error)
    if not promotion:
        return Bundles(served, None, None, shadow, _revision(tx))
    return Bundles(served, promotion.chosen_at, promotion.actor, shadow, _revision(tx))


def _revision(tx: Transaction) -> str:
    made, ended = tx.execute(select(func.count(BundleChoiceRow.id), func.count(BundleChoiceRow.ended_at))).one()
    served = served_label(tx)
    return f"{made + ended}-{served.hash[:12] if served else ''}"


def _copy_in(settings: Settings, source: Path) -> str:
    data = DataFolder(settings.node.data_dir)
    if not data.has_ledger():
        raise MmgaError(f"no node has run in data_dir {data.root}")
    Bundle.open(source, settings.inference.scorer)
    return keep_copy(source, data)


def start_shadow(settings: Settings, source: Path, *, actor: str | None = None, clock: Clock = time.time) -> Bundles:
    """Put the bundle in ``source`` in the shadow, in place of any other. A running node begins within a second.

    Raises :class:`MmgaError` if the bundle is damaged, or is the served one.
    """
    actor = actor or local_user()
    source = source.absolute()
    digest = _copy_in(settings, source)
    label = label_of_copy(settings, digest, str(source))
    with open_transaction(settings, clock=clock, writing=True) as tx:
        served = served_label(tx)
        if served and served.is_same(label):
            raise MmgaError(f"the bundle in {source} is the one that is served: name another")
        _end_shadow(tx, settings, actor=actor)
        tx.add(
            BundleChoiceRow(role=BundleRole.SHADOW, digest=digest, source=str(source), chosen_at=tx.now, actor=actor)
        )
        tx.record("shadow started", None, f"{label} beside {served or 'no bundle'}", actor=actor)
        return read_bundles(tx, settings)


def stop_shadow(settings: Settings, *, actor: str | None = None, clock: Clock = time.time) -> Bundles:
    """End the shadow. Its results are kept. Raises :class:`MmgaError` if there is none."""
    with open_transaction(settings, clock=clock, writing=True) as tx:
        _the_shadow(tx)
        _end_shadow(tx, settings, actor=actor or local_user())
        return read_bundles(tx, settings)


def _the_shadow(tx: Transaction) -> BundleChoiceRow:
    shadows = chosen(tx, BundleRole.SHADOW)
    if not shadows:
        raise MmgaError("no bundle is in the shadow. `mmga shadow FOLDER` puts one there")
    return shadows[0]


def _end_shadow(tx: Transaction, settings: Settings, *, actor: str) -> None:
    for choice in chosen(tx, BundleRole.SHADOW):
        choice.ended_at = tx.now
        tx.record("shadow stopped", None, name_choice(settings, choice), actor=actor)


def promote(
    settings: Settings, source: Path | None = None, *, actor: str | None = None, seen: str | None = None
) -> Bundles:
    """Serve the bundle in ``source``, or else the shadow, and wait until a running node does.

    Raises :class:`MmgaError`, and changes nothing, if the bundle cannot be served or ``seen`` is not the revision.
    """
    if source:
        swap = Swap("promote", _copy_in(settings, source), str(source.absolute()))
        return _make(settings, swap, actor=actor, seen=seen)
    with open_transaction(settings) as tx:
        shadow = _the_shadow(tx)
    return _make(settings, Swap("promote", shadow.digest, shadow.source), actor=actor, seen=seen)


def roll_back(settings: Settings, *, actor: str | None = None, seen: str | None = None) -> Bundles:
    """Serve again what was served before the latest promotion. It waits and raises as :func:`promote` does."""
    return _make(settings, Swap("roll back"), actor=actor, seen=seen)


def _make(settings: Settings, swap: Swap, *, actor: str | None, seen: str | None) -> Bundles:
    request = ReloadRow(actor=actor or local_user(), swap=asdict(swap))
    with open_transaction(settings, writing=True) as tx:
        if seen is not None and seen != _revision(tx):
            raise MmgaError(f"the bundles have changed since you looked. {UNCHANGED}. Look at them again")
        if tx.scalar(select(ReloadRow.id).where(~ReloadRow.is_answered, ReloadRow.swap.is_not(None))):
            raise MmgaError("another change of the bundle waits for the node. Try again when the node has made it")
        if not DataFolder(settings.node.data_dir).is_locked():
            _make_for_next_start(tx, settings, swap, actor=request.actor)
            return read_bundles(tx, settings)
        tx.add(request)
    await_answer(settings, request)
    with open_transaction(settings) as tx:
        return read_bundles(tx, settings)


def _make_for_next_start(tx: Transaction, settings: Settings, swap: Swap, *, actor: str) -> None:
    choices = BundleChoices(settings)
    serving = choices.serving(tx, swap)
    points = points_for(tx, serving, swap)
    points.bundle.verify()
    with suppress(BundleError):  # A damaged bundle is a reason to roll back.
        former = OperatingPoints(choices.serving(tx).settings)
        points.carry_over(tx, former.in_force(tx).point, actor=actor)
    choices.record(tx, BundleLabel.of(points.bundle, serving.source), swap, actor=actor)


def points_for(tx: Transaction, serving: Serving, swap: Swap | None = None) -> OperatingPoints:
    """The operating points of a bundle that is about to be served. Raises :class:`MmgaError` if it must not be."""
    inference = serving.settings.inference
    points = OperatingPoints(serving.settings)
    points.bundle.require_fit_scorer()
    points.bundle.require_scorers(inference.second_opinions)
    served = served_label(tx)
    if served and swap and swap.action == "promote":
        if served.is_same(BundleLabel.of(points.bundle, serving.source)):
            raise MmgaError("that bundle is served already")
        if served.hash != points.bundle.hash and not isinstance(inference.operating_point, str):
            raise MmgaError(
                f"operating_point = {inference.operating_point} was chosen for other weights: "
                'set it to "A", "B" or "C" in the config file, and run `mmga reload`'
            )
    return points
