"""What a worker is asked, and what it answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from mmga.conf.settings import Settings
from mmga.inference.findings import Algorithm, Side, StudyFindings, Verdict
from mmga.inference.study import Study
from mmga.scp.revision import Reported, Standing
from mmga.sr_writer.earlier import EarlierReport


class Analyser(Protocol):
    @property
    def algorithm(self) -> Algorithm: ...

    def analyze(self, study: Study) -> StudyFindings: ...


AnalyserFactory = Callable[[Settings], Analyser]
"""Called once in each worker process, so it must be importable."""


@dataclass(frozen=True)
class Job:
    files: tuple[Path, ...]
    reference: Path
    """An instance that bears the patient and the accession number that the report must bear."""
    set_aside: str | None
    """Why some of the study's images are not among ``files``."""
    reported: Reported | None
    replaces: EarlierReport | None
    folder: Path | None
    """Where a report goes. None for a trial, which only shows whether a series can be analysed."""


@dataclass(frozen=True)
class Draft:
    files: tuple[str, ...]
    citation: EarlierReport


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    algorithm: Algorithm
    sides: Mapping[Side, Standing]
    draft: Draft | None
    seconds: float


@dataclass(frozen=True)
class Failure:
    reason: str
    by_study: bool = True
    """False when the node is at fault, as with a full disk: then the study is tried for as long as it takes."""
