"""The geometry of the charts, which the templates draw as SVG."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Frame:
    """A plot's area within its picture, and the values at its edges."""

    left: float
    top: float
    width: float
    height: float
    x_range: tuple[float, float] = (0, 1)
    y_range: tuple[float, float] = (0, 1)

    def x(self, value: float) -> float:
        """Return the horizontal position of a value in the picture."""
        return round(self.left + self.width * _share(value, self.x_range), 1)

    def y(self, value: float) -> float:
        """Return the vertical position of a value in the picture."""
        return round(self.top + self.height * (1 - _share(value, self.y_range)), 1)

    def line(self, xs: Iterable[float], ys: Iterable[float | None]) -> str:
        """An SVG path, broken wherever a value is missing."""
        steps = []
        move = "M"
        for x, y in zip(xs, ys, strict=True):
            if y is not None:
                steps.append(f"{move}{self.x(x)} {self.y(y)}")
            move = "M" if y is None else "L"
        return "".join(steps)


def _share(value: float, ends: tuple[float, float]) -> float:
    first, last = ends
    if first == last:
        return 0.5
    return (value - first) / (last - first)


def rates(counts: Iterable[int], totals: Iterable[int]) -> list[float | None]:
    """Return each count as a share of its total, or None where the total is 0."""
    return [count / total if total else None for count, total in zip(counts, totals, strict=True)]


def band(frame: Frame, low: Sequence[tuple[float, float, float]], high: Sequence[tuple[float, float, float]]) -> str:
    """Return the closed SVG path between two curves of :func:`roc`, for the even-odd fill rule."""
    return f"{roc(frame, low)}Z{roc(frame, high)}Z"


def roc(frame: Frame, points: Sequence[tuple[float, float, float]]) -> str:
    """Return the SVG path through (threshold, sensitivity, specificity) points, from top right to bottom left."""
    false_positive_rates = [1 - specificity for _, _, specificity in points]
    sensitivities = [sensitivity for _, sensitivity, _ in points]
    return frame.line([1, *false_positive_rates, 0], [1, *sensitivities, 0])
