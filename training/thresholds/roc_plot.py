"""An ROC curve with its operating points, as SVG."""

import io
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from mmga.training.thresholds.rates import Rate

_INK = "#1b4f8a"
_MARK = "#b4410e"


def roc_svg(scores: ArrayLike, abnormal: ArrayLike, weights: ArrayLike, points: Mapping[str, tuple[Rate, Rate]]) -> str:
    """Return the curve of these cases, which must have both classes.

    ``points`` has a sensitivity and a specificity for each label. They are marked with their intervals.
    """
    from matplotlib.figure import Figure

    levels, level_of_case = np.unique(np.negative(scores), return_inverse=True)
    is_abnormal = np.asarray(abnormal, np.bool_)
    flagged = [
        np.bincount(level_of_case, np.where(members, weights, 0), len(levels))
        for members in (~is_abnormal, is_abnormal)
    ]
    false_flags, hits = (np.concatenate([[0], each.cumsum() / each.sum()]) for each in flagged)

    figure = Figure(figsize=(3.6, 3.5), layout="constrained")
    axes = figure.add_subplot(xlim=(-0.03, 1.03), ylim=(-0.03, 1.08), aspect="equal")
    axes.set(xlabel="1 \u2212 specificity", ylabel="Sensitivity")
    axes.spines[["top", "right"]].set_visible(False)
    axes.plot([0, 1], [0, 1], color="0.8", linestyle=":")
    axes.plot(false_flags, hits, color=_INK)
    labels: dict[tuple[Rate, Rate], list[str]] = {}
    for label, rates in points.items():
        labels.setdefault(rates, []).append(label)
    for ((sensitivity, specificity), names), marker in zip(labels.items(), "os^Dv<>P", strict=False):
        if sensitivity.value is not None and specificity.value is not None:
            x = 1 - specificity.value
            y = sensitivity.value
            axes.plot([x, x], np.array([sensitivity.low, sensitivity.high]), color=_MARK, alpha=0.35)
            axes.plot(1 - np.array([specificity.low, specificity.high]), [y, y], color=_MARK, alpha=0.35)
            axes.plot(x, y, marker, color=_MARK, markerfacecolor="white", label=", ".join(names))
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower right", frameon=False)
    content = io.StringIO()
    figure.savefig(content, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return content.getvalue()
