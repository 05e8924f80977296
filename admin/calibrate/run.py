"""``mmga calibrate``: reads or a truth table in, and a bundle with the site's own thresholds out."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from mmga.admin.calibrate.bundle import write_calibrated
from mmga.admin.console.studies.reads import ReadTruths, read_truths
from mmga.admin.truth.matching import match_rows
from mmga.admin.truth.row_numbers import left_out_lines
from mmga.admin.truth.table import TruthTable, read_truth
from mmga.admin.truth.weighting import weigh_reads
from mmga.common.errors import MmgaError
from mmga.common.terminal import say
from mmga.conf.settings import Settings
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.scores import Entry, list_studies
from mmga.scp.ledger.study_scores import StudyScores, current_scores
from mmga.scp.workflow import operating_point
from mmga.scp.workflow.served_bundle import with_served_bundle
from mmga.training.thresholds.calibration import Cases
from mmga.training.thresholds.intervals import numbered
from mmga.weights.manifest import Bundle, Thresholds

_Known = dict[int, tuple[StudyScores, bool]]
"""By study: its scores, and whether it is abnormal."""


def calibrate(truth: Path | None, settings: Settings, *, out: Path, with_reads: bool = True) -> None:
    """Derive thresholds from the table at ``truth`` and the console's reads, and write a calibrated bundle into
    ``out``.

    Raises :class:`MmgaError` if the cases cannot give thresholds. What was left out is printed before that too,
    since it is often the cause.
    """
    table = read_truth(truth) if truth else None
    bundle = Bundle.open(with_served_bundle(settings).inference.bundle, settings.inference.scorer)
    with open_transaction(settings) as tx:
        studies = list_studies(tx)
        known = _from_table(tx, table, studies, bundle) if table else {}
        reads = read_truths(tx) if with_reads else ReadTruths()
        from_reads = _from_reads(tx, reads, [study for study in studies if study.id not in known], bundle)
        if not (table or from_reads):
            raise MmgaError("no study has a read that can be used: give reads in the console, or name a truth table")
        known |= from_reads
        weights: dict[int, float] = {}
        notes: list[str] = []
        if from_reads:
            weights, notes = weigh_reads(tx, known, studies, seen_flagged=reads.seen_flagged, bundle_hash=bundle.hash)
            known = {number: known[number] for number in weights}
    cases = _cases(known, weights)
    for line in notes:
        say(line)
    objection = cases.objection()
    if objection:
        raise MmgaError(objection)
    thresholds = cases.thresholds(bundle.manifest.thresholds)
    figures = list(_figure_lines(cases, old=bundle.manifest.thresholds, new=thresholds))
    plot = cases.plot(thresholds)
    write_calibrated(bundle, thresholds, cases.curve(thresholds), figures=[*notes, *figures], plot=plot, out=out)
    for line in (*figures, *_advice_lines(settings, out)):
        say(line)


def _from_table(tx: Transaction, table: TruthTable, studies: Sequence[Entry], bundle: Bundle) -> _Known:
    matched, left_out = match_rows(table, studies)
    scores, unusable = _assessed(tx, list(matched), bundle)
    left_out |= {row.number: unusable[study.id] for study, row in matched.items() if study.id in unusable}
    for line in (*left_out_lines(left_out), *table.notes):
        say(line)
    return {study.id: (scores[study.id], row.abnormal) for study, row in matched.items() if study.id in scores}


def _from_reads(tx: Transaction, reads: ReadTruths, studies: Sequence[Entry], bundle: Bundle) -> _Known:
    scores, unusable = _assessed(tx, [study for study in studies if study.id in reads.abnormal], bundle)
    left_out = reads.left_out + Counter(unusable.values())
    if scores or left_out:
        say(f"Studies read in the console: {len(scores)} used, {left_out.total()} left out")
    for reason, count in left_out.most_common():
        say(f"  {count}: {reason}")
    return {number: (each, reads.abnormal[number]) for number, each in scores.items()}


def _assessed(
    tx: Transaction, studies: Sequence[Entry], bundle: Bundle
) -> tuple[dict[int, StudyScores], dict[int, str]]:
    """By ledger number, the scores of the studies that were flagged or not flagged, and why for each of the others."""
    scores, unusable = current_scores(tx, studies, bundle_hash=bundle.hash)
    unusable |= {number: each.why_unassessed for number, each in scores.items() if each.why_unassessed}
    return {number: each for number, each in scores.items() if number not in unusable}, unusable


def _cases(known: _Known, weights: Mapping[int, float]) -> Cases:
    normal = {number: scores for number, (scores, is_abnormal) in known.items() if not is_abnormal}
    abnormal = {number: scores for number, (scores, is_abnormal) in known.items() if is_abnormal}
    return Cases(
        normal=[each.score for each in normal.values()],
        abnormal=[each.score for each in abnormal.values()],
        normal_weights=[weights[number] for number in normal] if weights else (),
        abnormal_weights=[weights[number] for number in abnormal] if weights else (),
        patients=numbered(each.patient for each in (normal | abnormal).values()),
    )


def _figure_lines(cases: Cases, *, old: Thresholds, new: Thresholds) -> Iterator[str]:
    yield f"Studies used: {len(cases.abnormal)} abnormal, {len(cases.normal)} normal. AUC {cases.auc():.3f}"
    if cases.normal_weights:
        worth = "{} abnormal and {} normal".format(*cases.effective_counts())
        yield f"Weighted, they are worth {worth}, and the prevalence is {cases.prevalence():.3f}."
        yield "The rates are weighted, and the counts beside them are not."
    yield f"Point  Threshold  {'Sensitivity':<21}Specificity"
    for point, _ in new:
        for age, at in (("old", getattr(old, point)), ("new", getattr(new, point))):
            yield f"{point} {age}  {at:<11.3f}{cases.sensitivity(at)!s:<21}{cases.specificity(at)}"
    for point, at in new:
        yield "95% intervals at the new {}: sensitivity {}, specificity {}".format(point, *cases.rates(at))
    yield from cases.missed_targets(new)
    yield from cases.unsupported_targets()
    yield "The new thresholds were fitted to these studies, so expect them to do less well on others."


def _advice_lines(settings: Settings, out: Path) -> Iterator[str]:
    yield f"Wrote {out}. To use it, run `mmga promote` on it, or set this under [inference] and run `mmga reload`:"
    yield f"  bundle = {json.dumps(str(out.absolute()), ensure_ascii=False)}"
    in_force = operating_point.current(settings)
    point = settings.inference.operating_point
    if in_force.set_by and not isinstance(in_force.point, str):
        yield f"Run `mmga operating-point A`, B or C too: {in_force.point}, set by {in_force.set_by}, would still hold."
    elif not isinstance(point, str):
        yield f'Set operating_point to "A", "B" or "C" too: its present value, {point}, overrides any bundle.'
