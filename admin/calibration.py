"""``mmga calibrate``: a truth table and the ledger's scores in, a bundle with the site's own thresholds out."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from mmga.admin.calibrated_bundle import write_calibrated
from mmga.admin.terminal import say
from mmga.admin.truth_matching import match_rows
from mmga.admin.truth_table import TruthTable, read_truth
from mmga.conf.errors import MmgaError
from mmga.conf.settings import Settings
from mmga.scp.scores import NoScoreError, current_score, list_studies
from mmga.scp.status import visit
from mmga.training.calibration import Cases
from mmga.weights.manifest import Bundle, Thresholds


def calibrate(truth: Path, settings: Settings, *, out: Path) -> None:
    """The rows that were left out are printed before a refusal too, since they are often its cause."""
    table, bundle = read_truth(truth), Bundle.open(settings.inference.bundle, settings.inference.scorer)
    cases, left_out = _gather(table, settings, bundle)
    for line in _left_out_lines(left_out):
        say(line)
    if objection := cases.objection():
        raise MmgaError(objection)
    thresholds = cases.thresholds()
    figures = list(_figure_lines(cases, old=bundle.manifest.thresholds, new=thresholds))
    write_calibrated(bundle, thresholds, figures=figures, out=out)
    for line in (*figures, *_advice_lines(settings, out)):
        say(line)


def _gather(table: TruthTable, settings: Settings, bundle: Bundle) -> tuple[Cases, dict[int, str]]:
    scores: dict[bool, list[float]] = {False: [], True: []}
    with visit(settings) as ledger:
        matched, left_out = match_rows(table, list_studies(ledger))
        for study, row in matched.items():
            try:
                scores[row.abnormal].append(current_score(ledger, study, bundle_hash=bundle.hash))
            except NoScoreError as error:
                left_out[row.number] = str(error)
    return Cases(normal=scores[False], abnormal=scores[True]), left_out


def _left_out_lines(left_out: Mapping[int, str]) -> Iterator[str]:
    yield f"Rows left out: {len(left_out)}"
    numbers: dict[str, list[int]] = defaultdict(list)
    for number, reason in sorted(left_out.items()):
        numbers[reason].append(number)
    for reason, rows in numbers.items():
        yield f"  {'rows' if len(rows) > 1 else 'row'} {_ranges(rows)}: {reason}"


def _ranges(numbers: Sequence[int]) -> str:
    """As in "2-4, 9"."""
    runs = ([n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _figure_lines(cases: Cases, *, old: Thresholds, new: Thresholds) -> Iterator[str]:
    yield f"Studies used: {len(cases.abnormal)} abnormal, {len(cases.normal)} normal. AUC {cases.auc():.3f}"
    yield f"Point  Threshold  {'Sensitivity':<21}Specificity"
    for point, _ in new:
        for age, at in (("old", getattr(old, point)), ("new", getattr(new, point))):
            yield f"{point} {age}  {at:<11.4f}{cases.sensitivity(at)!s:<21}{cases.specificity(at)}"
    yield from cases.missed_targets(new)
    yield "The new thresholds were fitted to these studies, so expect them to do less well on others."


def _advice_lines(settings: Settings, out: Path) -> Iterator[str]:
    yield f"Wrote {out}. To use it, set this under [inference] in the config file, and restart the node:"
    yield f"  bundle = {json.dumps(str(out.absolute()), ensure_ascii=False)}"
    if not isinstance(point := settings.inference.operating_point, str):
        yield f'Set operating_point to "A", "B" or "C" too: its present value, {point}, overrides any bundle.'
