"""A figure beside its peer's and its target, as a line of a Markdown table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal, Self

HEADING = "| Path | mmga | Beside | Its figure | Ratio | Target |\n|---|---|---|---|---|---|"


@dataclass(frozen=True)
class Target:
    words: str
    most_ratio: float = math.inf
    """Of mmga's figure to the peer's."""
    below: float = math.inf
    """mmga's figure itself."""

    @classmethod
    def faster(cls, times: float) -> Self:
        return cls(f"{times} times faster", 1 / times)

    @classmethod
    def at_most(cls, times: float) -> Self:
        return cls("no longer" if times == 1 else f"at most {times} times as long", times)

    @classmethod
    def under_mb(cls, limit: int) -> Self:
        return cls(f"under {limit:,} MB", below=limit)


@dataclass(frozen=True)
class Comparison:
    """Each side has a figure for each try, in seconds or MB. Less is better."""

    path: str
    ours: Sequence[float]
    peer: str
    theirs: Sequence[float]
    target: Target | None = None
    unit: Literal["s", "MB"] = "s"

    @property
    def ratio(self) -> float:
        return median(self.ours) / median(self.theirs)

    @property
    def is_missed(self) -> bool:
        return self.target is not None and (
            self.ratio > self.target.most_ratio or median(self.ours) >= self.target.below
        )

    def __str__(self) -> str:
        verdict = f"{self.target.words}: {'MISSED' if self.is_missed else 'met'}" if self.target else ""
        if self.ratio <= 0:  # A difference of two times can be.
            ratio = "lost in the noise"
            verdict = ""
        elif self.unit == "MB":
            ratio = f"{_digits(self.ratio)} times as much"
        elif self.ratio >= 1:
            ratio = f"{_digits(self.ratio)} times as long"
        else:
            ratio = f"{_digits(1 / self.ratio)} times faster"
        return _line(self.path, self._spread(self.ours), self.peer, self._spread(self.theirs), ratio, verdict)

    def _spread(self, tries: Sequence[float]) -> str:
        is_brief = self.unit == "s" and min(median(self.ours), median(self.theirs)) < 0.1
        scale, unit = (1000, "ms") if is_brief else (1, self.unit)
        middle, low, high = (_digits(figure * scale) for figure in (median(tries), min(tries), max(tries)))
        spread = f" ({low} to {high})" if len(tries) > 1 else ""
        return f"{middle} {unit}{spread}"


def tenfold(path: str, things: str, tries: Mapping[int, Sequence[float]], target: Target | None = None) -> Comparison:
    """The larger of two jobs beside the smaller. ``tries`` are by the count of ``things``."""
    few, many = sorted(tries)
    return Comparison(f"{path}: {many:,} {things}", tries[many], f"{few:,} {things}", tries[few], target)


def no_figure(row: str, why: str) -> str:
    return _line(f"`{row}`", why, "", "", "", "")


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _digits(figure: float) -> str:
    if abs(figure) < 10:
        return f"{figure:,.2f}"
    if abs(figure) < 100:
        return f"{figure:,.1f}"
    return f"{figure:,.0f}"
