"""How the verdicts compare with the truth, at one threshold, overall and in groups."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from mmga.admin.validate.cases import GROUP_ORDER, UNKNOWN, ValidationCase, size_group
from mmga.common.verdict import joint_verdict
from mmga.inference.data.findings import Side, Verdict
from mmga.training.thresholds.intervals import numbered
from mmga.training.thresholds.rates import Rate, share_rate


class Trial(NamedTuple):
    """One verdict, on a study or on a side, with its truth."""

    case: ValidationCase
    verdict: str
    abnormal: bool


@dataclass(frozen=True)
class Performance:
    """The rates leave out what was not assessed, unless they say otherwise. The counts are never weighted."""

    sensitivity: Rate
    specificity: Rate
    ppv: Rate
    npv: Rate
    sensitivity_of_all: Rate
    """A lesion that was not assessed counts as missed."""
    true_flags: int
    misses: int
    false_flags: int
    true_clears: int
    not_assessed: int

    @classmethod
    def of(cls, trials: Sequence[Trial], *, heaviest: float = 1) -> Self:
        """Count the trials. ``heaviest`` is the greatest weight in the whole sample."""
        flagged = np.array([trial.verdict == Verdict.FLAGGED for trial in trials], np.bool_)
        cleared = np.array([trial.verdict == Verdict.NOT_FLAGGED for trial in trials], np.bool_)
        abnormal = np.array([trial.abnormal for trial in trials], np.bool_)
        weights = np.array([trial.case.weight for trial in trials])
        patients = np.array(numbered(trial.case.patient for trial in trials))
        assessed = flagged | cleared

        def rate(hits: np.ndarray, among: np.ndarray, heaviest: float = heaviest) -> Rate:
            return share_rate(hits[among], weights[among], patients[among], heaviest=heaviest)

        return cls(
            sensitivity=rate(flagged, abnormal & assessed),
            specificity=rate(cleared, ~abnormal & assessed),
            ppv=rate(abnormal, flagged, 1),
            npv=rate(~abnormal, cleared, 1),
            sensitivity_of_all=rate(flagged, abnormal),
            true_flags=int((flagged & abnormal).sum()),
            misses=int((cleared & abnormal).sum()),
            false_flags=int((flagged & ~abnormal).sum()),
            true_clears=int((cleared & ~abnormal).sum()),
            not_assessed=int((~assessed).sum()),
        )


def by_study(cases: Iterable[ValidationCase], threshold: float) -> list[Trial]:
    """Return each study's verdict, as it would have been reported at ``threshold``."""
    return [
        Trial(case, joint_verdict(side.verdict_at(threshold) for side in case.sides.values()), case.truth.abnormal)
        for case in cases
    ]


def by_side(cases: Sequence[ValidationCase], threshold: float) -> dict[str, list[Trial]]:
    """Return each side's verdicts, in the studies whose truth says which side. Nothing if none names a side."""
    if not any(case.truth.abnormal and case.truth.sides for case in cases):
        return {}
    known = [case for case in cases if case.truth.sides or not case.truth.abnormal]
    return {
        str(side): [
            Trial(case, case.sides[side].verdict_at(threshold), case.truth.abnormal and side in case.truth.sides)
            for case in known
        ]
        for side in Side
    }


def by_trait(trials: Sequence[Trial]) -> dict[str, dict[str, list[Trial]]]:
    """Return the trials of each group in each breakdown. Only abnormal studies have a size."""
    traits: dict[str, dict[str, list[Trial]]] = {"size": defaultdict(list)}
    for trial in trials:
        if trial.abnormal:
            traits["size"][size_group(trial.case.truth.size_mm)].append(trial)
        for trait, group in trial.case.traits.items():
            traits.setdefault(trait, defaultdict(list))[group].append(trial)
    return {trait: {name: groups[name] for name in sorted(groups, key=_rank)} for trait, groups in traits.items()}


def _rank(group: str) -> tuple[bool, int, str]:
    return group == UNKNOWN, GROUP_ORDER.index(group) if group in GROUP_ORDER else 0, group
