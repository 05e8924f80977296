"""All that a validation found. Its fields are the keys of ``validation.json``."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self, get_args

from mmga.admin.truth.row_numbers import by_reason
from mmga.admin.validate.cases import CaseSample, ValidationCase
from mmga.admin.validate.performance import Performance, Trial, by_side, by_study, by_trait
from mmga.common.logs import timestamp
from mmga.conf.values import OperatingPoint
from mmga.inference.data.findings import Algorithm, Side, Verdict
from mmga.training.thresholds.intervals import numbered
from mmga.training.thresholds.rates import Rate, auc_rate, cases_for_width
from mmga.weights.manifest import Bundle

ErrorKind = Literal["miss", "wrong side", "false flag", "missed side", "falsely flagged side"]
"""In the order of the page."""

_WIDTHS = (0.2, 0.1, 0.05, 0.02)
_CITED_IMAGE = re.compile(r"(?:frame \d+ of )?(instance|series) (?:'.*?'|\".*?\"|[\d.]+)(?= |$|,)|slice \d+")


@dataclass(frozen=True)
class WrongVerdict:
    kind: ErrorKind
    """A flag on the wrong side counts as right for the study, and as wrong for both sides."""
    row: int | None
    """In the table."""
    study: int | None
    """Its number in the console, if the truth is a read."""
    sides: list[Side]
    """The flagged ones, or those with a missed lesion: both, if the truth does not say which."""
    lesion_sides: list[Side]
    """Where the truth puts a lesion. Empty if there is none, or if it does not say."""
    scores: dict[Side, float | None]
    size_mm: float | None
    identifiers: Mapping[str, str] | None

    @classmethod
    def of(cls, case: ValidationCase, kind: ErrorKind, sides: list[Side], threshold: float, *, identify: bool) -> Self:
        """Describe an error in ``case``. It names the patient only with ``identify``."""
        truth = case.truth
        return cls(
            kind=kind,
            row=truth.number or None,
            study=None if truth.number else case.study_id,
            sides=sides,
            lesion_sides=sorted(truth.sides) if truth.abnormal else [],
            scores={side: case.sides[side].score_at(threshold) for side in Side},
            size_mm=truth.size_mm if truth.abnormal else None,
            identifiers=case.identifiers if identify else None,
        )


@dataclass(frozen=True)
class UnassessedGroup:
    reason: str
    count: int
    abnormal: int
    rows: list[int]


@dataclass(frozen=True)
class MoreCases:
    figure: Literal["sensitivity", "specificity"]
    width: float
    """Of the interval."""
    more: int
    """Abnormal studies for the sensitivity, and normal ones for the specificity."""
    more_studies: int | None
    """In all, if they come as in this sample."""


@dataclass(frozen=True)
class ReadsBeside:
    """What the reads in the console say, when the truth is a table."""

    notes: list[str]
    performance: Performance | None = None
    rows_read: int = 0
    rows_disputed: list[int] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Validation:
    """The figures at the top level, the groups and the errors are at the operating point in use."""

    made_at: str
    version: str
    bundle: dict[str, object]
    notice: str
    scores_from: Literal["ledger", "files"]
    truth_from: Literal["table", "reads"]
    operating_point: OperatingPoint
    threshold: float
    studies: int
    patients: int
    abnormal: int
    sensitivity: Rate
    specificity: Rate
    auc: Rate
    thresholds: dict[str, float]
    points: dict[str, Performance]
    sides: dict[str, Performance]
    groups: dict[str, dict[str, Performance]]
    not_assessed: list[UnassessedGroup]
    errors: list[WrongVerdict]
    side_errors: list[WrongVerdict]
    """Of one gland, in a study that is rightly flagged or is not assessed."""
    more_cases: list[MoreCases]
    left_out: dict[str, list[int]]
    reads_left_out: dict[str, int]
    """If the truth is the reads: how many studies with a read do not count, for each reason."""
    notes: list[str]
    reads: ReadsBeside | None

    def count(self, kind: ErrorKind) -> int:
        """Return how many errors are of this kind."""
        return sum(error.kind == kind for error in self.errors + self.side_errors)


def evaluate_sample(
    sample: CaseSample,
    bundle: Bundle,
    point: OperatingPoint,
    *,
    scores_from: Literal["ledger", "files"],
    now: float,
    identify: bool = False,
    reads: ReadsBeside | None = None,
) -> Validation:
    """Compare the verdicts on a sample that has at least one case with its truth."""
    cases = sample.cases
    algorithm = Algorithm.of(bundle, point)
    thresholds = dict(bundle.manifest.thresholds) | {str(point): algorithm.threshold}
    heaviest = max(case.weight for case in cases)

    def performances(groups: Mapping[str, Sequence[Trial]]) -> dict[str, Performance]:
        return {name: Performance.of(trials, heaviest=heaviest) for name, trials in groups.items()}

    trials_at = {name: by_study(cases, threshold) for name, threshold in thresholds.items()}
    trials = trials_at[str(point)]
    points = performances(trials_at)
    in_use = points[str(point)]
    manifest = bundle.manifest
    return Validation(
        made_at=timestamp(now),
        version=algorithm.version,
        bundle={
            "hash": bundle.hash,
            "recipe": manifest.recipe,
            "scorers": list(manifest.blend),
            "simulated_lesions": manifest.simulated_lesions,
            "thresholds_from": manifest.curve and manifest.curve.source,
            "site_learning": manifest.site_learning and manifest.site_learning.model_dump(),
        },
        notice=algorithm.notice,
        scores_from=scores_from,
        truth_from="table" if cases[0].truth.number else "reads",
        operating_point=point,
        threshold=algorithm.threshold,
        studies=len(cases),
        patients=len({case.patient for case in cases}),
        abnormal=sum(case.truth.abnormal for case in cases),
        sensitivity=in_use.sensitivity,
        specificity=in_use.specificity,
        auc=auc_rate(*scored_columns(trials, algorithm.threshold)),
        thresholds=thresholds,
        points=points,
        sides=performances(by_side(cases, algorithm.threshold)),
        groups={trait: performances(groups) for trait, groups in by_trait(trials).items()},
        not_assessed=unassessed_groups(trials, algorithm.threshold),
        errors=[error for _, error in wrong_verdicts(trials, algorithm.threshold, identify=identify)],
        side_errors=[error for _, error in wrong_sides(trials, algorithm.threshold, identify=identify)],
        more_cases=list(_more_cases(in_use, studies=len(cases))) if heaviest == 1 else [],
        left_out=by_reason(sample.left_out),
        reads_left_out=sample.reads_left_out,
        notes=sample.notes,
        reads=reads,
    )


def scored_columns(trials: Sequence[Trial], threshold: float) -> tuple[list[float], list[bool], list[float], list[int]]:
    """Return the scores, truths, weights and patients of the studies that were assessed."""
    cases = [trial.case for trial in trials if trial.verdict != Verdict.NOT_ASSESSED]
    return (
        [max(side.score_at(threshold) or 0 for side in case.sides.values()) for case in cases],
        [case.truth.abnormal for case in cases],
        [case.weight for case in cases],
        numbered(case.patient for case in cases),
    )


def wrong_verdicts(
    trials: Sequence[Trial], threshold: float, *, identify: bool = False
) -> list[tuple[ValidationCase, WrongVerdict]]:
    """Return the misses, then the flags on the wrong side, then the false flags."""
    found = []
    for case, verdict, abnormal in trials:
        truth = case.truth
        sides = [side for side in Side if case.sides[side].verdict_at(threshold) is Verdict.FLAGGED]
        kind: ErrorKind
        if abnormal and verdict == Verdict.NOT_FLAGGED:
            kind = "miss"
            sides = sorted(truth.sides or Side)
        elif sides and not abnormal:
            kind = "false flag"
        elif sides and truth.sides and truth.sides.isdisjoint(sides):
            kind = "wrong side"
        else:
            continue
        found.append((case, WrongVerdict.of(case, kind, sides, threshold, identify=identify)))
    return sorted(found, key=lambda pair: get_args(ErrorKind).index(pair[1].kind))


def wrong_sides(
    trials: Sequence[Trial], threshold: float, *, identify: bool = False
) -> list[tuple[ValidationCase, WrongVerdict]]:
    """Return the missed glands, then the falsely flagged ones, of the studies that :func:`wrong_verdicts` passes."""
    listed = {case.study_id for case, _ in wrong_verdicts(trials, threshold)}
    cases = [case for case, _, abnormal in trials if abnormal and case.truth.sides and case.study_id not in listed]
    found = []
    for case, side in itertools.product(cases, Side):
        has_lesion = side in case.truth.sides
        if case.sides[side].verdict_at(threshold) is (Verdict.NOT_FLAGGED if has_lesion else Verdict.FLAGGED):
            kind: ErrorKind = "missed side" if has_lesion else "falsely flagged side"
            found.append((case, WrongVerdict.of(case, kind, [side], threshold, identify=identify)))
    return sorted(found, key=lambda pair: get_args(ErrorKind).index(pair[1].kind))


def unassessed_groups(trials: Sequence[Trial], threshold: float) -> list[UnassessedGroup]:
    """Return the studies that were not assessed, by reason. The commonest comes first."""
    groups: dict[str, list[ValidationCase]] = defaultdict(list)
    for case, verdict, _ in trials:
        if verdict == Verdict.NOT_ASSESSED:
            sides = [side for side in case.sides.values() if side.verdict_at(threshold) is Verdict.NOT_ASSESSED]
            reasons = {_in_general(side.reason or "too little of the gland was seen to clear it") for side in sides}
            groups["; ".join(sorted(reasons))].append(case)
    return [
        UnassessedGroup(
            reason, len(cases), sum(case.truth.abnormal for case in cases), sorted(case.truth.number for case in cases)
        )
        for reason, cases in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]


def _in_general(reason: str) -> str:
    """Without a UID, which would name the study, and without the numbers that keep like reasons apart.

    >>> _in_general("there is a gap of 12.5 mm between slices, and frame 2 of instance 1.2.3 (and 4 more) is truncated")
    'there is a gap between slices, and an image is truncated'
    """
    reason = _CITED_IMAGE.sub(lambda cited: "a series" if cited[1] == "series" else "an image", reason)
    reason = re.sub(r"\d+(\.\d+){3,}|: '.*", "", reason)
    reason = re.sub(r" \(and \d+ more\)| of [\d.]+ mm", "", reason)
    return re.sub(r"(about )?\d+%", "part", reason)


def _more_cases(performance: Performance, *, studies: int) -> Iterator[MoreCases]:
    """For each figure, the next two widths that its interval has not reached."""
    figure: Literal["sensitivity", "specificity"]
    for figure in ("sensitivity", "specificity"):
        rate: Rate = getattr(performance, figure)
        present = 1 if rate.low is None or rate.high is None else rate.high - rate.low
        needs = [(width, cases_for_width(rate, width) - rate.count) for width in _WIDTHS if width < present]
        for width, more in [(width, more) for width, more in needs if more > 0][:2]:
            yield MoreCases(figure, width, more, math.ceil(more * studies / rate.count) if rate.count else None)
