"""What a worker is asked, and what it answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Protocol

from pydantic import BeforeValidator, PlainSerializer

from mmga.conf.destinations import Extra
from mmga.conf.settings import Settings
from mmga.conf.values import OperatingPoint
from mmga.inference.data.findings import Algorithm, SeriesNote, Side, SideFinding, StudyFindings, Verdict
from mmga.inference.data.measurements import Change
from mmga.inference.data.study import Stack, Study
from mmga.scp.policy.identity import Accessions
from mmga.scp.policy.revision import Reported, StoredSideFinding
from mmga.scp.policy.routing_rules import Routing
from mmga.scp.policy.signature import Signature
from mmga.sr_writer.predecessor import PredecessorDocument


class WrongSideError(Exception):
    """A marked point lies on the patient's other side."""


class Analyser(Protocol):
    """What a worker analyses studies with."""

    @property
    def algorithm(self) -> Algorithm:
        """The weights and the operating point in use."""

    def use(self, operating_point: OperatingPoint) -> None:
        """Use this operating point from now on."""

    def analyze(self, study: Study) -> StudyFindings:
        """The findings of both sides."""

    def measure_at(self, stack: Stack, side: Side, *, index: int, xy_px: tuple[float, float]) -> SideFinding:
        """That side, flagged with the lesion at a pixel of a slice. Raises :class:`WrongSideError`."""


AnalyserFactory = Callable[[Settings], Analyser]
"""Called once in each worker process, so it must be importable."""


@dataclass(frozen=True)
class MarkedPoint:
    """Where a radiologist sees a lesion."""

    side: Side
    sop_instance_uid: str
    frame: int | None
    xy_px: tuple[float, float]


@dataclass(frozen=True)
class Job:
    """One study to analyse, with all that its report needs from the ledger."""

    files: tuple[Path, ...]
    reference: Path
    """A readable instance of the study. The report copies its attributes if none of ``files`` fits better."""
    set_aside: str | None
    """Why some of the study's images are not among ``files``."""
    reported: Reported | None
    replaces: PredecessorDocument | None
    folder: Path | None
    """Where a report goes. None for a trial, which only shows whether a series can be analysed."""
    operating_point: OperatingPoint
    other_variants: Mapping[str, PredecessorDocument | None] = field(default_factory=dict)
    """What the report replaces at each destination where that is not ``replaces``."""
    extras: tuple[Extra, ...] = ()
    routing: Routing | None = None
    earlier_sizes: Mapping[Side, Change] = field(default_factory=dict)
    patient: Mapping[str, str] = field(default_factory=dict)
    """By DICOM keyword, the patient's details that only some of the images may bear."""
    accessions: Accessions = field(default_factory=Accessions)
    signature: Signature | None = None
    point: MarkedPoint | None = None
    """The job only measures the lesion at this point of its files."""


@dataclass(frozen=True)
class Draft:
    """A report's files in the job's folder. It is not sent until the node finalises it."""

    files: Mapping[str, str]
    """The kind of each, in the order of sending."""
    citation: PredecessorDocument
    sentences: tuple[str, ...]


def _from_items(value: Any) -> Any:
    return {tuple(key): count for key, count in value} if isinstance(value, list) else value


_CountsByPair = Annotated[
    Mapping[tuple[str, str], int], PlainSerializer(lambda counts: list(counts.items())), BeforeValidator(_from_items)
]
"""In JSON it is a list of items, since a key there can only be text."""


@dataclass(frozen=True)
class JobResult:
    """What a job found. ``draft`` is None if no new report is needed."""

    verdict: Verdict
    algorithm: Algorithm
    sides: Mapping[Side, StoredSideFinding]
    draft: Draft | None
    seconds: float
    other_variants: Mapping[str, Draft] = field(default_factory=dict)
    reason: str | None = None
    series: tuple[SeriesNote, ...] = ()
    assumptions: tuple[str, ...] = ()
    ruled_out: _CountsByPair = field(default_factory=dict)
    """How many instances were left out, by series UID and rule."""
    details: Mapping[str, str] = field(default_factory=dict)
    """By DICOM keyword, the patient's details and the accession number that ``draft`` bears."""
    verified: bool = False
    """``draft`` says just what was signed."""
    model_sides: Mapping[Side, StoredSideFinding] | None = None
    """What the model found, if ``sides`` are those that were signed."""


@dataclass(frozen=True)
class Failure:
    """Why a job gave no result. The reason names no patient."""

    reason: str
    by_study: bool = True
    """False when the node is at fault, as with a full disk: then the study is tried for as long as it takes."""
