"""The operating point in force.

The latest decision holds. A point that is set here overrides the config file's, until it is undone or the node starts
or reloads with another value in the file. A number holds only for the weights that it was set on.
"""

import time
from dataclasses import dataclass

from sqlalchemy import select

from mmga.common.errors import MmgaError
from mmga.common.os_user import local_user
from mmga.conf.settings import Settings
from mmga.conf.values import OperatingPoint, parse_operating_point
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.node_state import Clock, last_start
from mmga.scp.ledger.tables import OperatingPointRow, StudyRow
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workflow.served_bundle import last_served_hash, with_served_bundle
from mmga.weights.manifest import Bundle

_NOT_ENDED = select(OperatingPointRow).filter_by(ended_at=None).order_by(OperatingPointRow.id.desc())


@dataclass(frozen=True)
class InForce:
    """The operating point that new analyses use, and where it came from."""

    point: OperatingPoint
    threshold: float
    configured: OperatingPoint
    """What the config file said when the node last read it, or says now if none is running."""
    set_by: str | None = None
    """None when the point is the config file's."""
    set_at: float | None = None

    def __str__(self) -> str:
        source = f"set by {self.set_by} over the config's {self.configured}" if self.set_by else "from the config"
        return f"{self.point} (threshold {self.threshold:.3f}), {source}"


class OperatingPoints:
    """Of one config and its weights, within a transaction of the caller's. A ``bundle`` stands in for the config's."""

    def __init__(self, settings: Settings, bundle: Bundle | None = None) -> None:
        self._in_file = settings.inference.operating_point
        self._configured = self._in_file
        self._folder = DataFolder(settings.node.data_dir)
        self._not_ended = _NOT_ENDED
        self.bundle = bundle or Bundle.open(settings.inference.bundle, settings.inference.scorer)
        self._hash = self.bundle.hash

    def follow_node(self, tx: Transaction) -> None:
        """Take the configured point from the running node. For a command, whose config file may have been edited."""
        if not self._folder.is_locked():
            self._not_ended = _NOT_ENDED.filter_by(configured=str(self._in_file))  # The next start ends the others.
            return
        start = last_start(tx)
        if start and start.configured_point:
            self._configured = parse_operating_point(start.configured_point)

    def in_force(self, tx: Transaction | None) -> InForce:
        """The latest point set for these weights, or else the config file's. Pass None if there is no ledger."""
        row = self._latest(tx) if tx else None
        point = parse_operating_point(row.point) if row else self._configured
        threshold = getattr(self.bundle.manifest.thresholds, point) if isinstance(point, str) else point
        if row is None:
            return InForce(point, threshold, self._configured)
        return InForce(point, threshold, self._configured, set_by=row.actor, set_at=row.set_at)

    def for_study(self, tx: Transaction, study: StudyRow) -> OperatingPoint:
        """A study whose report has left keeps that report's point, or a mere resend of its images could change it."""
        published = study.published
        if published and not study.rerun:
            analysis = (study.issued or published).analysis
            point = parse_operating_point(analysis.operating_point)
            if isinstance(point, str) or analysis.bundle_hash == self._hash:
                return point
        return self.in_force(tx).point

    def set(self, tx: Transaction, point: OperatingPoint, *, actor: str) -> None:
        """Set ``point``. Choosing the one in force changes nothing, unless the next start would have ended it."""
        before = self.in_force(tx).point
        row = self._latest(tx)
        configured = row.configured if row else str(self._configured)
        if point != before or configured != str(self._in_file):
            self._add(tx, point, f"from {before} to {point}", actor=actor)

    def _add(self, tx: Transaction, point: OperatingPoint, change: str, *, actor: str) -> None:
        in_file = str(self._in_file)
        tx.add(
            OperatingPointRow(set_at=tx.now, actor=actor, point=str(point), configured=in_file, bundle_hash=self._hash)
        )
        tx.record("operating point set", None, f"{change}, on {self._hash[:12]}", actor=actor)

    def carry_over(self, tx: Transaction, point: OperatingPoint, *, actor: str) -> None:
        """As these weights replace those that were at ``point``: A, B or C goes on. A number was for those alone."""
        if isinstance(point, str) and point != self.in_force(tx).point:
            self._add(tx, point, f"{point} stays in force", actor=actor)

    def follow_new_weights(self, tx: Transaction) -> None:
        """At a start or a reload, before the bundle is recorded: carry the point over if the weights have changed."""
        former_hash = last_served_hash(tx)
        if former_hash in (None, self._hash):
            return
        row = tx.scalar(_NOT_ENDED.filter_by(bundle_hash=former_hash).limit(1))
        self.carry_over(tx, parse_operating_point(row.point) if row else self._configured, actor="node")

    def undo(self, tx: Transaction, *, actor: str) -> None:
        """End the latest point that was set. Raises :class:`MmgaError` if there is none."""
        row = self._latest(tx)
        if not row:
            raise MmgaError(f"there is nothing to undo: operating point {self._configured} is the config file's")
        row.ended_at = tx.now
        row.ended_by = actor
        tx.record("operating point undone", None, f"from {row.point} to {self.in_force(tx).point}", actor=actor)

    def yield_to_config(self, tx: Transaction) -> None:
        """At a start or a reload: a value that has changed in the file since a point was set is the later decision."""
        for row in tx.scalars(_NOT_ENDED.where(OperatingPointRow.configured != str(self._configured))).all():
            row.ended_at = tx.now
            row.ended_by = "config file"
            detail = f"{row.point}, as the config file went from {row.configured} to {self._configured}"
            tx.record("operating point ended", None, detail)

    def _latest(self, tx: Transaction) -> OperatingPointRow | None:
        return tx.scalar(self._not_ended.filter_by(bundle_hash=self._hash).limit(1))


def current(settings: Settings) -> InForce:
    """The point in force. Raises :class:`MmgaError` if the bundle or the ledger cannot be used."""
    points = OperatingPoints(with_served_bundle(settings))
    if not DataFolder(settings.node.data_dir).has_ledger():
        return points.in_force(None)
    with open_transaction(settings) as tx:
        points.follow_node(tx)
        return points.in_force(tx)


def apply(settings: Settings, point: str | float, *, actor: str | None = None, clock: Clock = time.time) -> InForce:
    """Set ``point``, and return what is then in force. Raises :class:`MmgaError` if it is no operating point.

    A running node uses it from its next analysis on, and analyses its drafts again.
    """
    try:
        parsed = parse_operating_point(point)
    except ValueError as error:
        raise MmgaError(f"operating point {point!r} {error}") from None
    points = OperatingPoints(with_served_bundle(settings))
    with open_transaction(settings, clock=clock, writing=True) as tx:
        points.follow_node(tx)
        points.set(tx, parsed, actor=actor or local_user())
        return points.in_force(tx)


def undo(settings: Settings, *, actor: str | None = None, clock: Clock = time.time) -> InForce:
    """Go back one step, and at last to the config file's. Returns what is then in force.

    Raises :class:`MmgaError` if there is nothing to undo.
    """
    points = OperatingPoints(with_served_bundle(settings))
    with open_transaction(settings, clock=clock, writing=True) as tx:
        points.follow_node(tx)
        points.undo(tx, actor=actor or local_user())
        return points.in_force(tx)


def history(settings: Settings) -> list[OperatingPointRow]:
    """Every point that was ever set, the newest first."""
    with open_transaction(settings) as tx:
        return list(tx.scalars(select(OperatingPointRow).order_by(OperatingPointRow.id.desc())))
