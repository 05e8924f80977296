"""``mmga validate``: the truth in, and a page and its JSON out. Nothing else is changed."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from mmga.admin.analyze.batch import found_studies
from mmga.admin.truth.row_numbers import left_out_lines
from mmga.admin.truth.table import TruthTable
from mmga.admin.validate.cases import CaseSample, count_studies
from mmga.admin.validate.from_files import cases_from_files
from mmga.admin.validate.from_ledger import LedgerCases, TruthOfReads
from mmga.admin.validate.page import render_page
from mmga.admin.validate.performance import Performance, by_study
from mmga.admin.validate.refusal import NoCaseError, require_assessed
from mmga.admin.validate.validation import ReadsBeside, Validation, evaluate_sample
from mmga.common.errors import MmgaError
from mmga.common.files import write_then_rename
from mmga.common.terminal import say
from mmga.conf.schema import InferenceSettings
from mmga.conf.settings import Settings
from mmga.conf.values import OperatingPoint
from mmga.inference.data.findings import Algorithm
from mmga.scp.ledger.connect import existing_ledger
from mmga.scp.ledger.database import Transaction
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workflow import operating_point
from mmga.scp.workflow.served_bundle import with_served_bundle
from mmga.weights.manifest import Bundle


@dataclass(frozen=True)
class ValidationReport:
    validation: Validation
    html: str

    @property
    def json(self) -> str:
        return json.dumps(asdict(self.validation), indent=1) + "\n"

    def save(self, folder: Path) -> None:
        """Write both files, for their owner alone, in place of any earlier ones. Raises ``OSError``."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in (("validation.html", self.html), ("validation.json", self.json)):
            with write_then_rename(folder / name) as temporary:
                temporary.touch(mode=0o600)
                temporary.write_text(text, encoding="utf-8")

    def lines(self) -> Iterator[str]:
        """Yield the main figures, for a terminal."""
        found = self.validation
        used = found.points[str(found.operating_point)]
        if found.truth_from == "table":
            yield from left_out_lines({row: reason for reason, rows in found.left_out.items() for row in rows})
        else:
            yield f"Studies with a read that are left out: {sum(found.reads_left_out.values())}"
            yield from (f"  {cause}" for cause in count_studies(found.reads_left_out))
        yield from found.notes
        yield f"Studies: {found.studies}, of which {found.abnormal} abnormal. AUC {found.auc}"
        yield f"Point  Threshold  {'Sensitivity':<24}{'Specificity':<24}Not assessed"
        for name, each in found.points.items():
            rates = f"{each.sensitivity!s:<24}{each.specificity!s:<24}"
            yield f"{name:<7}{found.thresholds[name]:<11.3f}{rates}{each.not_assessed}"
        crossed = f", {found.count('wrong side')} flagged on the wrong side" if found.sides else ""
        yield f"At {found.operating_point}: {used.misses} missed, {used.false_flags} falsely flagged{crossed}."
        if found.count("wrong side"):
            yield "A flag on the wrong side counts as right for the study, and as wrong for both sides."
        if found.side_errors:
            missed, flagged = found.count("missed side"), found.count("falsely flagged side")
            yield f"Glands in the other studies: {missed} missed, {flagged} falsely flagged."


def validate(
    table: TruthTable | None,
    paths: Sequence[Path],
    settings: Settings,
    *,
    read_truths: Callable[[Transaction], TruthOfReads],
    out: Path,
    identify: bool = False,
) -> None:
    """Validate the studies in ``paths``, or else the ledger's. Write the report into ``out``, and print its figures.

    Raises :class:`MmgaError`, and writes nothing, if no study was assessed.
    """
    if out.exists() and not out.is_dir():  # Now, and not after hours of analysis.
        raise MmgaError(f"{out} is no folder: name another with --out")
    bundle = Bundle.open(with_served_bundle(settings).inference.bundle, settings.inference.scorer)
    point = operating_point.current(settings).point
    try:
        if table and paths:
            inference = settings.inference.model_copy(update={"operating_point": point})
            report = validate_files(table, paths, bundle, inference, identify=identify)
        else:
            with existing_ledger(settings) as ledger:
                with ledger.begin() as tx:
                    reads = read_truths(tx)
                cases = LedgerCases(ledger, DataFolder(settings.node.data_dir), bundle.hash)
                report = validate_ledger(table, reads, cases, bundle, point, identify=identify)
    except NoCaseError as error:
        for cause in error.causes:
            say(cause)
        raise
    report.save(out)
    for line in (*report.lines(), f"Wrote {out / 'validation.html'} and validation.json.", report.validation.notice):
        say(line)


def validate_files(
    table: TruthTable, paths: Sequence[Path], bundle: Bundle, settings: InferenceSettings, *, identify: bool = False
) -> ValidationReport:
    """Analyse the table's studies in ``paths``, and validate them. Raises :class:`MmgaError` if none is assessed."""
    with found_studies(paths) as found:
        sample = _with_notes(cases_from_files(table, found, bundle, settings), table)
        point = settings.operating_point
        require_assessed(sample, Algorithm.of(bundle, point).threshold, source="files")
        validation = evaluate_sample(sample, bundle, point, scores_from="files", now=time.time(), identify=identify)
        return ValidationReport(validation, render_page(validation, sample))


def validate_ledger(
    table: TruthTable | None,
    reads: TruthOfReads,
    ledger: LedgerCases,
    bundle: Bundle,
    point: OperatingPoint,
    *,
    identify: bool = False,
) -> ValidationReport:
    """Validate the ledger's studies against the table, or with none against the reads.

    The two are never mixed: who chose a study to read knew its verdict. Raises :class:`MmgaError` if no study was
    assessed.
    """
    threshold = Algorithm.of(bundle, point).threshold
    if table:
        sample = _with_notes(ledger.of_table(table), table)
        require_assessed(sample, threshold, source="ledger")
        beside = _reads_beside(sample, reads, ledger, threshold) if reads.abnormal else None
    else:
        sample = ledger.of_reads(reads)
        require_assessed(sample, threshold, source="reads")
        beside = None
    validation = evaluate_sample(
        sample, bundle, point, scores_from="ledger", now=time.time(), identify=identify, reads=beside
    )
    return ValidationReport(validation, render_page(validation, sample))


def _with_notes(sample: CaseSample, table: TruthTable) -> CaseSample:
    return replace(sample, notes=[*table.notes, *sample.notes])


def _reads_beside(sample: CaseSample, reads: TruthOfReads, ledger: LedgerCases, threshold: float) -> ReadsBeside:
    both = [case for case in sample.cases if case.study_id in reads.abnormal]
    disputed = sorted(case.truth.number for case in both if case.truth.abnormal != reads.abnormal[case.study_id])
    try:
        read = ledger.of_reads(reads)
    except MmgaError as error:
        return ReadsBeside([f"The reads give no figures: {error}."], None, len(both), disputed)
    notes = [*read.notes, *(f"Left out of the reads, {cause}." for cause in count_studies(read.reads_left_out))]
    if not read.cases:
        return ReadsBeside(["The reads give no figures.", *notes], None, len(both), disputed)
    performance = Performance.of(by_study(read.cases, threshold), heaviest=max(case.weight for case in read.cases))
    return ReadsBeside(notes, performance, len(both), disputed)
