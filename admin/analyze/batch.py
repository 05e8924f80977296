"""Find the studies in files, and run the pipeline on several side by side. ``analyze`` and ``validate`` share this."""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

import psutil

from mmga.admin.analyze.process_pool import map_in_processes
from mmga.common.errors import MmgaError
from mmga.common.logs import describe
from mmga.common.process import frozen_gc
from mmga.common.terminal import progress, warn
from mmga.conf.schema import InferenceSettings
from mmga.conf.values import OperatingPoint
from mmga.inference.data.findings import Algorithm, StudyFindings
from mmga.inference.data.study import Study
from mmga.inference.dicom.reader import Problem
from mmga.inference.dicom.tags import InputError
from mmga.inference.files.search import FoundStudy, SearchResult, search
from mmga.weights.manifest import Bundle

if TYPE_CHECKING:
    from mmga.inference.pipeline import Pipeline

MOST_PROCESSES = 4
"""Each takes memory of its own. Further cores go to their threads."""
_BYTES_EACH = 2**30
_CRASHED = "the analysis crashed, or was killed for its memory"
_ARCHIVES = (".zip", ".7z", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_Output = TypeVar("_Output")


@dataclass(frozen=True)
class AnalysedStudy:
    """What came of one study."""

    found: FoundStudy
    study: Study
    findings: StudyFindings
    error: str | None = None
    """Why the analysis failed. The study is then not assessed."""

    @classmethod
    def of(
        cls, found: FoundStudy, pipeline: "Pipeline", point: OperatingPoint, *, outline_glands: bool = False
    ) -> Self:
        """Analyse a study. Whatever goes wrong with it, it has a result."""
        try:
            study = found.read()
            return cls(found, study, pipeline.analyze(study, point, outline_glands=outline_glands))
        except InputError as error:
            cause = f"the file {error}"
        except Exception as error:
            cause = f"the analysis failed ({describe(error)})"
        return cls.failed(found, Algorithm.of(pipeline.bundle, point), cause)

    @classmethod
    def failed(cls, found: FoundStudy, algorithm: Algorithm, cause: str) -> Self:
        """Give the result of a study that could not be analysed."""
        return cls(found, found.headers, StudyFindings.unassessed(found.headers, algorithm, reason=cause), cause)


@contextmanager
def found_studies(
    paths: Sequence[Path], *, ignore: Callable[[Path], bool] = lambda path: False
) -> Iterator[SearchResult]:
    """Search ``paths`` with a progress bar, and print a warning for each file that cannot be used.

    Raises :class:`MmgaError` if there is no study.
    """
    with ExitStack() as stack:
        # Being stopped must not leave patients' images in the temporary folder.
        earlier_handler = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
        stack.callback(signal.signal, signal.SIGTERM, earlier_handler)
        with progress() as bars:
            found = stack.enter_context(search(paths, track=partial(bars.track, description="Reading"), ignore=ignore))
        report_problems(found.problems, paths, has_study=bool(found.studies), tell=warn)
        if found.passed_over:
            warn(f"zip or NIfTI files beside DICOM studies were not read ({found.passed_over}): name them to read them")
        yield found


def report_problems(
    problems: Sequence[Problem], paths: Sequence[Path], *, has_study: bool, tell: Callable[[str], None]
) -> None:
    """Pass a sentence on each problem to ``tell``. With no study, the last is raised as :class:`MmgaError` instead."""
    causes = [f"{problem.path} {problem.reason}" for problem in problems]
    if not has_study and not causes:
        packed = any(path.name.lower().endswith(_ARCHIVES) and path.is_file() for path in paths)
        advice = ": unpack the archive first" if packed else ""
        causes = [f"no DICOM study in {', '.join(map(str, paths))}{advice}"]
    last = None if has_study else causes.pop()
    for cause in causes:
        tell(cause)
    if last:
        raise MmgaError(last)


@contextmanager
def analyse_each(
    studies: Sequence[FoundStudy],
    bundle: Bundle,
    settings: InferenceSettings,
    *,
    finish: Callable[[AnalysedStudy], _Output],
    on_crash: Callable[[AnalysedStudy], _Output],
    outline_glands: bool = False,
) -> Iterator[Iterator[_Output]]:
    """Give an iterator over what ``finish`` makes of each study, in order. It runs in the study's own process.

    A study that crashes its process goes to ``on_crash`` instead, which must not read its files: they might crash this
    process too. Start any progress bar inside the block, since the processes are forked on entry.
    """
    if not studies:
        yield iter(())
        return
    with progress() as bars, frozen_gc():
        bars.add_task("Loading the networks", total=None)
        library = import_module("mmga.inference.pipeline")  # Once, for all the processes.
    processes, threads = _share_cores(settings, studies=len(studies))
    point = settings.operating_point
    # One for each process, made there, since its threads would not survive a fork.
    pipeline = cache(lambda: library.Pipeline(bundle, settings.model_copy(update={"threads": threads})))

    def work(found: FoundStudy) -> _Output:
        return finish(AnalysedStudy.of(found, pipeline(), point, outline_glands=outline_glands))

    def crashed(found: FoundStudy) -> _Output:
        return on_crash(AnalysedStudy.failed(found, Algorithm.of(bundle, point), _CRASHED))

    with map_in_processes(work, studies, processes=processes, on_crash=crashed) as outputs:
        yield outputs


def _share_cores(settings: InferenceSettings, *, studies: int) -> tuple[int, int]:
    """The processes, and the threads of each. A fork cannot use its parent's GPU."""
    from mmga.inference.backend.runtime import CORES, Runtime

    cores = settings.threads or CORES
    on_cpu = Runtime.choose(settings.device).device.type == "cpu"
    room = max(psutil.virtual_memory().available // _BYTES_EACH, 1)
    processes = min(studies, cores, room, MOST_PROCESSES) if on_cpu else 1
    return processes, round(cores / processes)
