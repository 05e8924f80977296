"""``mmga analyze``: the node's pipeline on files, with its results printed and saved."""

import hashlib
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mmga.admin.analyze import csv_rows
from mmga.admin.analyze.batch import AnalysedStudy, analyse_each, found_studies
from mmga.admin.analyze.identifiers import StudyIdentifiers
from mmga.admin.analyze.output_dir import ResultFolder, as_files
from mmga.admin.analyze.summary import Summary
from mmga.common.logs import describe
from mmga.common.terminal import explain, progress, say, warn
from mmga.conf.destinations import Extra
from mmga.conf.settings import Settings
from mmga.inference.data.findings import Algorithm
from mmga.inference.files.search import FoundStudy
from mmga.weights.manifest import Bundle


@dataclass(frozen=True, kw_only=True)
class AnalyzeOutputs:
    """What to print and write."""

    as_json: bool = False
    csv: Path | None = None
    out: Path | None = None
    extras: Collection[Extra] = ()
    masks: Literal["nifti", "seg"] | None = None
    """A NIfTI volume's are always NIfTI, since a Segmentation must cite DICOM images."""


@dataclass
class _Result:
    summary: Summary
    errors: list[str]
    files: dict[str, bytes] = field(default_factory=dict)


def analyze_paths(paths: Sequence[Path], settings: Settings, outputs: AnalyzeOutputs) -> bool:
    """Analyse the studies at or below ``paths``, and print and write each result.

    A study whose result is in ``outputs.out`` already, from the same files and settings, is not analysed again.
    Returns False if a file could not be read or a study failed. Raises :class:`MmgaError` if there is no study.
    """
    inference = settings.inference
    bundle = Bundle.open(inference.bundle, inference.scorer)
    bundle.require_fit_scorer()
    algorithm = Algorithm.of(bundle, inference.operating_point)
    choices = inference.model_dump(exclude={"bundle", "device", "threads"})
    method = repr((algorithm, choices, sorted(outputs.extras), outputs.masks))
    with ExitStack() as stack:
        found = stack.enter_context(found_studies(paths, ignore=lambda path: ResultFolder.holds(outputs.out, path)))
        folder = ResultFolder(outputs.out) if outputs.out else None
        write_row = stack.enter_context(csv_rows.TABLE.open(outputs.csv)) if outputs.csv else None
        keys = [hashlib.sha256(f"{each.stamp} {method}".encode()).hexdigest() for each in found.studies]
        finished = folder.finished(keys) if folder else {}
        owed = [each for each, key in zip(found.studies, keys, strict=True) if key not in finished]
        if folder and not all(each.volume for each in owed):
            from mmga.sr_writer.report import warm_up

            warm_up()  # Once, for all the processes.
        analyses = analyse_each(
            owed,
            bundle,
            inference,
            finish=lambda analysed: _with_files(analysed, outputs),
            on_crash=_summarised,
            outline_glands=bool(outputs.masks),
        )
        results = stack.enter_context(analyses)
        bars = stack.enter_context(progress())
        succeeded = not found.problems
        for each, key in bars.track(list(zip(found.studies, keys, strict=True)), description="Analysing"):
            if key in finished:
                summary, files = finished[key]
            else:
                result = next(results)
                summary = result.summary
                files = _save(result, each, folder, key)
                succeeded &= not result.errors
            summary = summary.placed(each, files)
            for line in summary.printed(as_json=outputs.as_json):
                say(line)
            if write_row:
                write_row(csv_rows.flat_row(summary.record, StudyIdentifiers.of(each), algorithm))
    if not outputs.as_json:
        if finished:
            say(f"{len(finished)} of {len(keys)} results were in {outputs.out} already, and were not made again.")
        say(algorithm.notice)
    return succeeded


def _summarised(analysed: AnalysedStudy) -> _Result:
    return _Result(Summary.of(analysed.findings), [analysed.error] if analysed.error else [])


def _with_files(analysed: AnalysedStudy, outputs: AnalyzeOutputs) -> _Result:
    result = _summarised(analysed)
    if outputs.out:
        try:
            result.files = _files(analysed, outputs)
        except Exception as error:
            result.errors.append(_unwritten(error))
    return result


def _files(analysed: AnalysedStudy, outputs: AnalyzeOutputs) -> dict[str, bytes]:
    """A NIfTI volume names no patient and has no instance to cite, so it gets no DICOM object."""
    volume = analysed.found.volume
    files = {}
    if not volume:
        from mmga.sr_writer.report import build_report

        extras: Collection[Extra] = (*outputs.extras, "seg") if outputs.masks == "seg" else outputs.extras
        files = as_files(build_report(analysed.findings, extras=extras))
    if outputs.masks == "nifti" or (outputs.masks and volume):
        from mmga.inference.files.label_maps import label_maps

        maps = label_maps(analysed.findings, analysed.study, volume)
        files |= {f"masks-{number}.nii.gz": content for number, content in enumerate(maps, start=1)}
    return files


def _save(result: _Result, found: FoundStudy, folder: ResultFolder | None, key: str) -> list[Path]:
    """Write a study's files, and print what went wrong with it."""
    files = []
    if folder:
        may_pass = "cannot be read" in str(result.summary.record["sides"])  # As when a network drive dropped out.
        try:
            files = folder.keep(key, result.summary, result.files, is_final=not (result.errors or may_pass))
        except OSError as error:
            result.errors.append(_unwritten(error))
    for message in result.errors:
        warn(f"{found.source if found.volume else f'study {found.headers.uid}'}: {message}")
    return files


def _unwritten(error: Exception) -> str:
    return f"cannot write the report: {explain(error) or describe(error)}"
