"""``mmga calibrate``: reads or a truth table in, and a bundle with the site's own thresholds out."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from mmga.admin.calibrate.bundle import write_calibrated
from mmga.admin.calibrate.truth_matching import match_rows
from mmga.admin.calibrate.truth_table import TruthTable, read_truth
from mmga.admin.console.studies.reads import ReadTruths, read_truths
from mmga.common.errors import MmgaError
from mmga.common.terminal import say
from mmga.conf.settings import Settings
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.scores import Entry, NoScoreError, current_score, list_studies, scored_studies
from mmga.scp.workflow import operating_point
from mmga.training.thresholds.calibration import Cases
from mmga.weights.manifest import Bundle, Thresholds

_Known = dict[int, tuple[float, bool]]
"""By study: its score, and whether it is abnormal."""
_Groups = dict[int, bool]
"""By study: whether it counts as flagged."""


def calibrate(truth: Path | None, settings: Settings, *, out: Path, with_reads: bool = True) -> None:
    """Derive thresholds from the table at ``truth`` and the console's reads, and write a calibrated bundle into
    ``out``.

    Raises :class:`MmgaError` if the cases cannot give thresholds. What was left out is printed before that too,
    since it is often the cause.
    """
    table = read_truth(truth) if truth else None
    bundle = Bundle.open(settings.inference.bundle, settings.inference.scorer)
    with open_transaction(settings) as tx:
        studies = list_studies(tx)
        known = _from_table(tx, table, studies, bundle) if table else {}
        reads = read_truths(tx) if with_reads else ReadTruths()
        from_reads = _from_reads(tx, reads, [study for study in studies if study.id not in known], bundle)
        if not (table or from_reads):
            raise MmgaError("no study has a read that can be used: give reads in the console, or name a truth table")
        known |= from_reads
        scored = scored_studies(tx, bundle.hash) if from_reads else {}
    groups = {number: reads.seen_flagged.get(number, is_flagged) for number, is_flagged in scored.items()}
    if from_reads:
        groups, known = _of_one_origin(groups, known, studies)
    weights, notes = _weights(groups, known)
    cases = _cases(known, weights)
    for line in notes:
        say(line)
    objection = cases.objection()
    if objection:
        raise MmgaError(objection)
    thresholds = cases.thresholds(bundle.manifest.thresholds)
    figures = list(_figure_lines(cases, old=bundle.manifest.thresholds, new=thresholds))
    write_calibrated(bundle, thresholds, cases.curve(thresholds), figures=[*notes, *figures], out=out)
    for line in (*figures, *_advice_lines(settings, out)):
        say(line)


def _from_table(tx: Transaction, table: TruthTable, studies: Sequence[Entry], bundle: Bundle) -> _Known:
    known = {}
    matched, left_out = match_rows(table, studies)
    for study, row in matched.items():
        try:
            known[study.id] = current_score(tx, study, bundle_hash=bundle.hash), row.abnormal
        except NoScoreError as error:
            left_out[row.number] = str(error)
    for line in _left_out_lines(left_out):
        say(line)
    return known


def _from_reads(tx: Transaction, reads: ReadTruths, studies: Sequence[Entry], bundle: Bundle) -> _Known:
    known = {}
    left_out = reads.left_out.copy()
    for study in studies:
        if study.id in reads.abnormal:
            try:
                known[study.id] = current_score(tx, study, bundle_hash=bundle.hash), reads.abnormal[study.id]
            except NoScoreError as error:
                left_out[str(error)] += 1
    if known or left_out:
        say(f"Studies read in the console: {len(known)} used, {left_out.total()} left out")
    for reason, count in left_out.most_common():
        say(f"  {count}: {reason}")
    return known


def _of_one_origin(groups: _Groups, known: _Known, studies: Sequence[Entry]) -> tuple[_Groups, _Known]:
    """Live studies and backfill are read at different rates, so neither can stand for the other.

    Truths of unflagged studies are the scarce ones, so those decide.
    """
    backfill = {study.id for study in studies if study.backfill}
    unflagged = [number in backfill for number in known if not groups.get(number)]
    use_backfill = sum(unflagged) > len(unflagged) / 2 or known.keys() <= backfill
    kept = {number: case for number, case in known.items() if (number in backfill) is use_backfill}
    left_out = len(known) - len(kept)
    if left_out:
        used, other = ("backfill", "live") if use_backfill else ("live", "backfill")
        say(f"Only {used} studies count, as the {other} ones are read at another rate: {left_out} left out")
    return {number: group for number, group in groups.items() if (number in backfill) is use_backfill}, kept


def _weights(groups: _Groups, known: _Known) -> tuple[dict[int, float], list[str]]:
    """Each study with a truth stands for all that were as likely to be read: the flagged, or the others."""
    weights: dict[int, float] = {}
    notes = []
    for is_flagged, name in ((True, "flagged"), (False, "not flagged")):
        members = [number for number, group in groups.items() if group is is_flagged]
        if not members:
            continue
        read = [number for number in members if number in known]
        if not read:
            raise MmgaError(f"none of the {len(members)} studies that were {name} is read, so its errors are unknown")
        weights |= dict.fromkeys(read, len(members) / len(read))
        notes.append(
            f"Of {len(members)} studies {name}, {len(read)} are read: each counts {len(members) / len(read):.1f} times."
        )
    return weights, notes


def _cases(known: _Known, weights: Mapping[int, float]) -> Cases:
    normal = {number: score for number, (score, is_abnormal) in known.items() if not is_abnormal}
    abnormal = {number: score for number, (score, is_abnormal) in known.items() if is_abnormal}
    return Cases(
        normal=list(normal.values()),
        abnormal=list(abnormal.values()),
        normal_weights=[weights.get(number, 1) for number in normal] if weights else (),
        abnormal_weights=[weights.get(number, 1) for number in abnormal] if weights else (),
    )


def _left_out_lines(left_out: Mapping[int, str]) -> Iterator[str]:
    yield f"Rows left out: {len(left_out)}"
    numbers: dict[str, list[int]] = defaultdict(list)
    for number, reason in sorted(left_out.items()):
        numbers[reason].append(number)
    for reason, rows in numbers.items():
        yield f"  {'rows' if len(rows) > 1 else 'row'} {_ranges(rows)}: {reason}"


def _ranges(numbers: Sequence[int]) -> str:
    """Return ascending numbers as text, with consecutive ones joined.

    >>> _ranges([2, 3, 4, 9])
    '2-4, 9'
    """
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][-1] + 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _figure_lines(cases: Cases, *, old: Thresholds, new: Thresholds) -> Iterator[str]:
    yield f"Studies used: {len(cases.abnormal)} abnormal, {len(cases.normal)} normal. AUC {cases.auc():.3f}"
    if cases.normal_weights:
        worth = "{} abnormal and {} normal".format(*cases.effective_counts())
        yield f"Weighted, they are worth {worth}, and the prevalence is {cases.prevalence():.3f}."
        yield "The rates are weighted, and the counts beside them are not."
    yield f"Point  Threshold  {'Sensitivity':<21}Specificity"
    for point, _ in new:
        for age, at in (("old", getattr(old, point)), ("new", getattr(new, point))):
            yield f"{point} {age}  {at:<11.4f}{cases.sensitivity(at)!s:<21}{cases.specificity(at)}"
    yield from cases.missed_targets(new)
    yield from cases.unsupported_targets()
    yield "The new thresholds were fitted to these studies, so expect them to do less well on others."


def _advice_lines(settings: Settings, out: Path) -> Iterator[str]:
    yield f"Wrote {out}. To use it, set this under [inference] in the config file, and restart the node:"
    yield f"  bundle = {json.dumps(str(out.absolute()), ensure_ascii=False)}"
    in_force = operating_point.current(settings)
    point = settings.inference.operating_point
    if in_force.set_by and not isinstance(in_force.point, str):
        yield f"Run `mmga operating-point A`, B or C too: {in_force.point}, set by {in_force.set_by}, would still hold."
    elif not isinstance(point, str):
        yield f'Set operating_point to "A", "B" or "C" too: its present value, {point}, overrides any bundle.'
