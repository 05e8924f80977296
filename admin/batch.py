"""``mmga analyze``: the node's pipeline on files, one study after another."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path

from rich.progress import Progress

from mmga.admin.results import ResultFolder
from mmga.admin.summary import as_lines, as_record
from mmga.admin.terminal import explain, progress, say, warn
from mmga.conf.destinations import Extra
from mmga.conf.errors import MmgaError
from mmga.conf.settings import Settings
from mmga.inference.dicom.reader import find_files, read_studies
from mmga.inference.findings import StudyFindings
from mmga.inference.study import Study
from mmga.scp.analyser import PipelineAnalyser
from mmga.scp.job import Analyser
from mmga.scp.logs import describe


def analyze_paths(
    paths: Sequence[Path], settings: Settings, *, out: Path | None, as_json: bool, extras: Collection[Extra] = ()
) -> bool:
    """Print every study's result. False when a file could not be read or a study failed."""
    with progress() as bars:
        studies, damaged = find_studies(paths, bars)
        sound = not damaged
        folder = ResultFolder(out) if out else None
        loading = bars.add_task("Loading the networks", total=None)
        analyser = PipelineAnalyser(Settings(inference=settings.inference))  # One process, with all the cores.
        bars.remove_task(loading)
        for study in bars.track(studies, description="Analysing"):
            findings, files, succeeded = _process(study, analyser, folder, extras)
            sound &= succeeded
            for line in [json.dumps(as_record(findings, files))] if as_json else as_lines(findings, files):
                say(line)
    if not as_json:
        say(analyser.algorithm.notice)
    return sound


def find_studies(paths: Sequence[Path], bars: Progress) -> tuple[list[Study], set[Path]]:
    """The studies, and the files that could not be read whole. Each of those gets a line."""
    studies, problems = read_studies(bars.track(list(find_files(paths)), description="Reading"))
    causes = [f"{problem.path} {problem.reason}" for problem in problems]
    if not studies and not causes:
        causes = [f"no DICOM study in {', '.join(map(str, paths))}"]
    last = None if studies else causes.pop()
    for cause in causes:
        warn(cause)
    if last:
        raise MmgaError(last)
    return studies, {problem.path for problem in problems}


def _process(
    study: Study, analyser: Analyser, folder: ResultFolder | None, extras: Collection[Extra]
) -> tuple[StudyFindings, list[Path], bool]:
    """Whatever goes wrong with one study, it has a result and the next one has its turn."""
    succeeded, files = True, []
    try:
        findings = analyser.analyze(study)
    except Exception as error:
        reason = f"the analysis failed ({describe(error)})"
        findings, succeeded = StudyFindings.unassessed(study, analyser.algorithm, reason=reason), False
        warn(f"study {study.uid}: {reason}")
    try:
        if folder and not findings.skipped:
            from mmga.sr_writer.report import build_report

            files = folder.save(build_report(findings, extras=extras))
    except Exception as error:
        succeeded = False
        warn(f"study {study.uid}: cannot write the report: {explain(error) or describe(error)}")
    return findings, files, succeeded
