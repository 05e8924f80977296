"""Which bundle the node serves, and the audit trail of each change.

The latest decision holds. A promoted bundle overrides the config file's until it is rolled back, or until the node
starts or reloads with another bundle in the file.
"""

from dataclasses import asdict, dataclass
from typing import Literal, Self

from sqlalchemy import select

from mmga.common.errors import BundleError, MmgaError
from mmga.conf.settings import Settings
from mmga.scp.ledger.bundle_tables import BundleChoiceRow, BundleRole
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.reload_tables import RunningConfigRow
from mmga.scp.ledger.tables import AnalysisRow
from mmga.scp.storage.bundle_copies import digest_of, keep_copy
from mmga.scp.storage.data_dir import DataFolder
from mmga.weights.manifest import Bundle

SHIPPED = "the shipped weights"
_ACTIONS = {"promote": "bundle promoted", "roll back": "bundle rolled back"}


@dataclass(frozen=True)
class BundleLabel:
    """What tells a bundle from another. A calibrated copy has the same hash, and other thresholds."""

    hash: str
    source: str
    thresholds: dict[str, float]
    objections: str = ""
    """Why learning from reads did not recommend it."""

    @classmethod
    def of(cls, bundle: Bundle, source: str) -> Self:
        learning = bundle.manifest.site_learning
        objections = "; ".join(learning.objections) if learning else ""
        return cls(bundle.hash, source, dict(bundle.manifest.thresholds), objections)

    def is_same(self, other: "BundleLabel") -> bool:
        """Whether the two give the same verdicts, wherever they came from."""
        return (self.hash, self.thresholds) == (other.hash, other.thresholds)

    def __str__(self) -> str:
        points = ", ".join(f"{name} {threshold:.3f}" for name, threshold in self.thresholds.items())
        warning = f"; not recommended, since {self.objections}" if self.objections else ""
        return f"{self.hash[:12]} ({self.source}; {points}{warning})"


@dataclass(frozen=True)
class Swap:
    """What an admin asks for. A promotion names the copy and its source."""

    action: Literal["promote", "roll back"]
    digest: str = ""
    source: str = ""


@dataclass(frozen=True)
class Serving:
    """Settings whose ``inference.bundle`` is the served bundle, and where that came from."""

    settings: Settings
    source: str


class BundleChoices:
    """The promotions over one config, within a transaction of the caller's. A cluster has none."""

    def __init__(self, configured: Settings) -> None:
        self.configured = configured
        folder = configured.inference.bundle
        self._key = f"{folder.absolute()} {digest_of(Bundle.open(folder))}" if folder else SHIPPED

    def _standing(self, tx: Transaction) -> list[BundleChoiceRow]:
        is_cluster = bool(self.configured.cluster.broker_url)
        return [row for row in chosen(tx, BundleRole.PROMOTED) if row.configured == self._key and not is_cluster]

    def serving(self, tx: Transaction, swap: Swap | None = None) -> Serving:
        """What is served, or would be after ``swap``. Raises :class:`MmgaError` if that swap cannot be made."""
        stack = [(row.digest, row.source) for row in self._standing(tx)]
        if swap and self.configured.cluster.broker_url:
            raise MmgaError("in a cluster, set inference.bundle on the node and on every worker, and restart them")
        if swap and swap.action == "promote":
            stack.insert(0, (swap.digest, swap.source))
        elif swap and not stack:
            raise MmgaError("no promotion is in force. To change the config file's bundle, edit it and reload")
        elif swap:
            del stack[0]
        if not stack:
            return Serving(self.configured, str(self.configured.inference.bundle or SHIPPED))
        digest, source = stack[0]
        return Serving(with_copy(self.configured, digest), source)

    def record(self, tx: Transaction, label: BundleLabel, swap: Swap | None = None, *, actor: str = "node") -> None:
        """Note that ``label`` is served from now on: after ``swap`` or, with none, after a start or a reload."""
        standing = self._standing(tx)
        overtaken = [row for row in chosen(tx, BundleRole.PROMOTED) if row not in standing]
        for row in overtaken:
            row.ended_at = tx.now
        if swap and swap.action == "promote":
            copy = {"digest": swap.digest, "source": swap.source, "configured": self._key}
            tx.add(BundleChoiceRow(role=BundleRole.PROMOTED, chosen_at=tx.now, actor=actor, **copy))
            for shadow in chosen(tx, BundleRole.SHADOW):
                if shadow.digest == swap.digest:
                    shadow.ended_at = tx.now
        elif swap:
            standing[0].ended_at = tx.now
        former = served_label(tx) or _last_used_hash(tx, other_than=label.hash)
        if swap or former not in (None, label):
            note = ". The config file's bundle has changed, so the promotion has ended" if overtaken else ""
            action = _ACTIONS[swap.action] if swap else "bundle changed"
            tx.record(action, None, f"from {former or 'no bundle'} to {label}{note}", actor=actor)
        running = tx.scalar(select(RunningConfigRow)) or RunningConfigRow(digests={})
        running.bundle = asdict(label)
        tx.add(running)


def chosen(tx: Transaction, role: BundleRole) -> list[BundleChoiceRow]:
    """The choices that have not ended, the newest first. There is at most one shadow."""
    query = select(BundleChoiceRow).filter_by(role=role, ended_at=None)
    return list(tx.scalars(query.order_by(BundleChoiceRow.id.desc())))


def served_label(tx: Transaction) -> BundleLabel | None:
    """The bundle that the node serves, or last served. None if no node of this release has started."""
    stored = tx.scalar(select(RunningConfigRow.bundle))
    return BundleLabel(**stored) if stored else None


def last_served_hash(tx: Transaction) -> str | None:
    """Of the weights that the node serves, or last served. An older release names them only in its analyses."""
    label = served_label(tx)
    return label.hash if label else tx.scalar(select(AnalysisRow.bundle_hash).order_by(AnalysisRow.id.desc()).limit(1))


def _last_used_hash(tx: Transaction, *, other_than: str) -> str | None:
    used = last_served_hash(tx)
    return used[:12] if used and used != other_than else None


def with_copy(settings: Settings, digest: str) -> Settings:
    """``settings``, with one of the data folder's copies as the bundle."""
    folder = DataFolder(settings.node.data_dir).bundles / digest
    return settings.model_copy(update={"inference": settings.inference.model_copy(update={"bundle": folder})})


def label_of_copy(settings: Settings, digest: str, source: str) -> BundleLabel:
    """The label of one of the data folder's copies. Raises :class:`BundleError` if the copy is damaged."""
    inference = with_copy(settings, digest).inference
    return BundleLabel.of(Bundle.open(inference.bundle, inference.scorer), source)


def name_choice(settings: Settings, choice: BundleChoiceRow) -> str:
    """A chosen bundle's label for the audit trail, or only its source if the copy is damaged."""
    try:
        return str(label_of_copy(settings, choice.digest, choice.source))
    except BundleError:
        return choice.source


def with_fixed_bundle(settings: Settings) -> Settings:
    """``settings`` for the node's workers, with a copy of the config file's bundle.

    A worker that starts again after a crash would otherwise serve whatever has been written into that folder since.
    Raises :class:`MmgaError` if the bundle is damaged, or cannot be copied.
    """
    folder = settings.inference.bundle
    data = DataFolder(settings.node.data_dir)
    if not folder or folder.parent == data.bundles:
        return settings
    return with_copy(settings, keep_copy(folder, data))


def with_served_bundle(settings: Settings) -> Settings:
    """``settings``, with the promoted bundle if there is one. It is for a command that must agree with the node.

    Raises :class:`MmgaError` if the ledger or the config file's bundle cannot be used.
    """
    if not DataFolder(settings.node.data_dir).bundles.is_dir():
        return settings
    with open_transaction(settings) as tx:
        return BundleChoices(settings).serving(tx).settings
