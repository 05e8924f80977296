"""The rates to expect at a threshold, and whose they are. The console and ``mmga operating-point`` both show these."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mmga.weights.manifest import Curve, HeldOut, Manifest

Interval = tuple[float, float]


@dataclass(frozen=True)
class Figures:
    sensitivity: float
    specificity: float
    ppv: float | None
    npv: float | None
    flags_per_100: float
    false_flags_per_100: float
    misses_per_100: float
    intervals: dict[str, Interval] | None = None
    """The 95% intervals of held-out figures. That of a derived figure spans those of sensitivity and specificity."""


@dataclass(frozen=True)
class Basis:
    """The cases behind the figures."""

    held_out: bool
    """False if they are the cases that set the thresholds, which makes the figures optimistic."""
    source: str
    statement: str


def shown_curve(manifest: Manifest) -> Curve | HeldOut | None:
    """Return the curve by which an admin chooses: the site's own if it has one, and otherwise the held-out one."""
    curve = manifest.curve
    held_out = manifest.held_out
    if held_out and curve and curve.source == "site data" and held_out.source != "site data":
        return curve
    return held_out or curve


def basis_of(curve: Curve | HeldOut) -> Basis:
    """Return whose figures a curve gives, in words that must stand beside them."""
    is_simulated = curve.source == "simulated lesions"
    lesions = "simulated lesions" if is_simulated else "lesions"
    cases = f"{curve.abnormal:,} scans with {lesions} and {curve.normal:,} normal scans"
    if isinstance(curve, HeldOut):
        statement = (
            f"These figures are held out. They come from {curve.patients:,} test patients, who had no part in the "
            f"weights or the thresholds: {cases}."
        )
    else:
        whose = "the cases" if is_simulated else "your site's own cases"
        statement = (
            f"These figures are optimistic, and are not held out. They come from {whose} that set the thresholds: "
            f"{cases}. Expect more false flags and more misses."
        )
    if is_simulated:
        statement += " Real lesions may give other figures."
    elif isinstance(curve, HeldOut):
        statement += " These are studies that a site's radiologists read, which may not stand for all studies."
    return Basis(isinstance(curve, HeldOut), curve.source, statement)


def rates_of(curve: Curve | HeldOut) -> Sequence[tuple[float, float, float]]:
    """Return each threshold of a curve with its sensitivity and specificity."""
    if isinstance(curve, Curve):
        return curve.points
    return [(point.threshold, point.sensitivity.value, point.specificity.value) for point in curve.points]


def bounds_of(curve: HeldOut) -> tuple[list[tuple[float, float, float]], list[tuple[float, float, float]]]:
    """Return rates as :func:`rates_of` does: those at the low ends of the intervals, and those at the high ends."""
    low = [(point.threshold, point.sensitivity.low, point.specificity.low) for point in curve.points]
    high = [(point.threshold, point.sensitivity.high, point.specificity.high) for point in curve.points]
    return low, high


def figures_at(curve: Curve | HeldOut, threshold: float, prevalence: float) -> Figures:
    """Return the rates to expect at a threshold and a prevalence, interpolated between the curve's points."""
    figures = _derive(*_interpolate(rates_of(curve), threshold), prevalence)
    if isinstance(curve, Curve):
        return figures
    low, high = (_interpolate(rates, threshold) for rates in bounds_of(curve))
    corners = [
        _derive(sensitivity, specificity, prevalence)
        for sensitivity in (low[0], high[0])
        for specificity in (low[1], high[1])
    ]
    intervals = {}
    for name, value in vars(figures).items():
        if value is not None:
            values = [value, *(getattr(corner, name) for corner in corners)]
            defined = [each for each in values if each is not None]
            intervals[name] = (min(defined), max(defined))
    return replace(figures, intervals=intervals)


def summary(manifest: Manifest, threshold: float, prevalence: float) -> list[str]:
    """Return lines for a terminal: the figures at A, B, C and ``threshold``, and whose they are."""
    curve = shown_curve(manifest)
    if not curve:
        return ["These weights come with no figures. `mmga calibrate` makes some from your own reads."]
    thresholds = dict(manifest.thresholds)
    if threshold not in thresholds.values():
        thresholds["In force"] = threshold
    lines = []
    for name, value in thresholds.items():
        figures = figures_at(curve, value, prevalence)
        rates = (_percent(figures, key) for key in ("sensitivity", "specificity", "ppv"))
        lines.append("{} ({:.3f}): sensitivity {}, specificity {}, PPV {}".format(name, value, *rates))
    basis = basis_of(curve)
    brackets = " Brackets hold 95% intervals." if basis.held_out else ""
    return [*lines, f"PPV assumes a prevalence of {prevalence * 100:g}%.{brackets}", basis.statement]


def _percent(figures: Figures, name: str) -> str:
    value = getattr(figures, name)
    if value is None:
        return "not defined"
    if not figures.intervals:
        return f"{value:.0%}"
    low, high = figures.intervals[name]
    return f"{value:.0%} ({low:.0%} to {high:.0%})"


def _interpolate(rates: Sequence[tuple[float, float, float]], threshold: float) -> tuple[float, float]:
    index = bisect_left(rates, threshold, key=lambda point: point[0])
    below = rates[max(index - 1, 0)]
    above = rates[min(index, len(rates) - 1)]
    step = above[0] - below[0]
    share = (threshold - below[0]) / step if step else 0
    return below[1] + share * (above[1] - below[1]), below[2] + share * (above[2] - below[2])


def _derive(sensitivity: float, specificity: float, prevalence: float) -> Figures:
    true_positive = prevalence * sensitivity
    false_negative = prevalence * (1 - sensitivity)
    true_negative = (1 - prevalence) * specificity
    false_positive = (1 - prevalence) * (1 - specificity)
    flagged = true_positive + false_positive
    not_flagged = true_negative + false_negative
    return Figures(
        sensitivity=sensitivity,
        specificity=specificity,
        ppv=true_positive / flagged if flagged else None,
        npv=true_negative / not_flagged if not_flagged else None,
        flags_per_100=100 * flagged,
        false_flags_per_100=100 * false_positive,
        misses_per_100=100 * false_negative,
    )
