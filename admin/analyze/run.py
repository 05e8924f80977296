"""``mmga analyze``: the node's pipeline on files, with several studies side by side."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path

import psutil
from rich.progress import Progress

from mmga.admin.analyze.output_dir import ResultFolder, as_files
from mmga.admin.analyze.process_pool import map_in_processes
from mmga.admin.analyze.summary import Summary
from mmga.common.errors import MmgaError
from mmga.common.logs import describe
from mmga.common.process import frozen_gc
from mmga.common.terminal import explain, progress, say, warn
from mmga.conf.destinations import Extra
from mmga.conf.schema import InferenceSettings
from mmga.conf.settings import Settings
from mmga.inference.data.findings import Algorithm, StudyFindings
from mmga.inference.data.study import Study
from mmga.inference.dicom.reader import find_files, read_studies
from mmga.scp.workers.analyser import PipelineAnalyser
from mmga.weights.manifest import Bundle

MOST_PROCESSES = 4
"""Each takes memory of its own. Further cores go to their threads."""
_BYTES_EACH = 2**30
_CRASHED = "the analysis crashed, or was killed for its memory"
_ARCHIVES = (".zip", ".7z", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")


def analyze_paths(
    paths: Sequence[Path], settings: Settings, *, out: Path | None, as_json: bool, extras: Collection[Extra] = ()
) -> bool:
    """Analyse the studies at or below ``paths``, print each result, and write the reports into ``out`` if it is
    given.

    Returns False if a file could not be read or a study failed. Raises :class:`MmgaError` if there is no study.
    """
    inference = settings.inference
    with progress() as bars:
        studies, damaged = find_studies(paths, bars)
        folder = ResultFolder(out) if out else None
        algorithm = Algorithm.of(Bundle.open(inference.bundle, inference.scorer), inference.operating_point)
        bars.add_task("Loading the networks", total=None)
        _load_libraries(reporting=bool(folder))
    processes, threads = _share_cores(inference, studies=len(studies))
    work = _Work(inference.model_copy(update={"threads": threads}), reporting=bool(folder), extras=extras)
    succeeded = not damaged
    pool = map_in_processes(work, studies, processes=processes, on_crash=partial(_crashed, algorithm=algorithm))
    with pool as results, progress() as bars:  # In this order: fork before the bars start their thread.
        for result in bars.track(results, total=len(studies), description="Analysing"):
            succeeded &= _show(result, folder, as_json=as_json)
    if not as_json:
        say(algorithm.notice)
    return succeeded


def find_studies(paths: Sequence[Path], bars: Progress) -> tuple[list[Study], set[Path]]:
    """Return the studies, and the files that could not be read whole. Prints a warning for each such file.

    Raises :class:`MmgaError` if there is no study.
    """
    studies, problems = read_studies(bars.track(list(find_files(paths)), description="Reading"))
    causes = [f"{problem.path} {problem.reason}" for problem in problems]
    if not studies and not causes:
        packed = any(path.name.lower().endswith(_ARCHIVES) and path.is_file() for path in paths)
        advice = ": unpack the archive first" if packed else ""
        causes = [f"no DICOM study in {', '.join(map(str, paths))}{advice}"]
    last = None if studies else causes.pop()
    for cause in causes:
        warn(cause)
    if last:
        raise MmgaError(last)
    return studies, {problem.path for problem in problems}


@frozen_gc()
def _load_libraries(*, reporting: bool) -> None:
    """Once, for all the processes."""
    import_module("mmga.inference.pipeline")
    if reporting:
        from mmga.sr_writer.report import warm_up

        warm_up()


def _share_cores(settings: InferenceSettings, *, studies: int) -> tuple[int, int]:
    """The processes, and the threads of each. A fork cannot use its parent's GPU."""
    from mmga.inference.backend.runtime import CORES, Runtime

    cores = settings.threads or CORES
    on_cpu = Runtime.choose(settings.device).device.type == "cpu"
    room = max(psutil.virtual_memory().available // _BYTES_EACH, 1)
    processes = min(studies, cores, room, MOST_PROCESSES) if on_cpu else 1
    return processes, round(cores / processes)


@dataclass
class _Result:
    study_uid: str
    summary: Summary
    errors: list[str]
    files: dict[str, bytes] = field(default_factory=dict)


@dataclass
class _Work:
    """What is done with a study, in any of the processes."""

    settings: InferenceSettings
    reporting: bool
    extras: Collection[Extra]

    @cached_property
    def _analyser(self) -> PipelineAnalyser:
        """One for each process, since its threads would not survive a fork."""
        return PipelineAnalyser(Settings(inference=self.settings))

    def __call__(self, study: Study) -> _Result:
        """Whatever goes wrong with one study, it has a result and the next one has its turn."""
        analyser = self._analyser
        errors = []
        try:
            findings = analyser.analyze(study)
        except Exception as error:
            errors.append(f"the analysis failed ({describe(error)})")
            findings = StudyFindings.unassessed(study, analyser.algorithm, reason=errors[0])
        result = _Result(study.uid, Summary.of(findings), errors)
        if self.reporting:
            from mmga.sr_writer.report import build_report

            try:
                result.files = as_files(build_report(findings, extras=self.extras))
            except Exception as error:
                errors.append(_unwritten(error))
        return result


def _crashed(study: Study, *, algorithm: Algorithm) -> _Result:
    """With no report, since reading its files for one might crash this process too."""
    return _Result(study.uid, Summary.of(StudyFindings.unassessed(study, algorithm, reason=_CRASHED)), [_CRASHED])


def _show(result: _Result, folder: ResultFolder | None, *, as_json: bool) -> bool:
    """Write a study's report and print its result. False if anything went wrong with it."""
    try:
        files = folder.write(result.files) if folder and result.files else []
    except OSError as error:
        files = []
        result.errors.append(_unwritten(error))
    for error_message in result.errors:
        warn(f"study {result.study_uid}: {error_message}")
    for line in result.summary.printed(files, as_json=as_json):
        say(line)
    return not result.errors


def _unwritten(error: Exception) -> str:
    return f"cannot write the report: {explain(error) or describe(error)}"
