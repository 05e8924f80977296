"""Run the scorers on each side, and blend their scores."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import safetensors.numpy
import torch
from scipy.special import expit, logit

from mmga.common.errors import BundleError
from mmga.inference.coverage.glands import DetectedGland
from mmga.inference.coverage.levels import has_wide_mass
from mmga.inference.data.study import Stack
from mmga.inference.scoring.fusion import FUSION_NAME, fusion_features, fusion_score
from mmga.inference.scoring.histogram import FOREST_NAME, HistogramTest
from mmga.inference.scoring.random_forest import Arrays, Forest
from mmga.inference.segmentation.roi import RoiSegmentation
from mmga.inference.steps import graph
from mmga.weights.manifest import Bundle, Scorer

_Loaded = TypeVar("_Loaded")
DOUBTFUL = "the networks cannot tell whether there is a mass at the gland"
_SCORE_LIMITS = (0.005, 0.995)
"""A forest can give 0 or 1, whose logit would outweigh every other scorer."""


@dataclass(frozen=True)
class SideScores:
    """The scores of one gland."""

    by_scorer: dict[Scorer, float]
    score: float
    """Their blend, which is set against the threshold."""
    segmentation: RoiSegmentation
    doubtful: bool = False
    """Never to be called clear: see :func:`is_doubtful`."""


class Ensemble:
    """The scorers of a bundle's blend, and those named in ``second_opinions``.

    Raises :class:`BundleError` if the bundle lacks one of them, or its file is damaged.
    """

    def __init__(self, bundle: Bundle, graph_network: graph.GraphNetwork, second_opinions: Collection[Scorer]) -> None:
        manifest = bundle.manifest
        self._graph = graph_network
        self._weights = manifest.blend
        self._entropy_limit_ml = manifest.most_doubt

        needed = {*manifest.blend, *second_opinions}
        bundle.require_scorers(needed)
        self._fusion = _load(Forest.from_arrays, bundle, FUSION_NAME) if "fusion" in needed else None
        self._forest = _load(HistogramTest.from_arrays, bundle, FOREST_NAME) if "forest" in needed else None

    @torch.inference_mode()
    def score(self, gland: DetectedGland, stack: Stack) -> SideScores:
        """Give each scorer's score for a gland that was found in ``stack``, and their blend."""
        scores: dict[Scorer, float] = {"mmga": graph.score(gland.detections, self._graph)}
        if self._fusion:
            scores["fusion"] = fusion_score(self._fusion, fusion_features(gland.segmentation, stack))
        if self._forest:
            scores["forest"] = self._forest.score(gland.detections)
        doubtful = is_doubtful(gland, self._entropy_limit_ml)
        return SideScores(scores, blend(scores, self._weights), gland.segmentation, doubtful)


def is_doubtful(gland: DetectedGland, entropy_limit_ml: float | None) -> bool:
    """Tell whether a low score may be wrong. The limit is the manifest's ``most_doubt``.

    Either more tissue than the limit may be a lesion, or the detectors box a large mass. Such a mass can push the gland
    aside, and the U-Net then sees a normal gland.
    """
    is_uncertain = entropy_limit_ml is not None and gland.segmentation.entropy_ml > entropy_limit_ml
    return is_uncertain or has_wide_mass(gland.detections)


def blend(scores: Mapping[Scorer, float], weights: Mapping[Scorer, float]) -> float:
    """Give the score whose logit is the weighted mean of the logits of the scorers in ``weights``.

    >>> round(blend({"mmga": 0.8, "fusion": 0.2}, {"mmga": 1, "fusion": 1}), 3)
    0.5
    """
    chosen = [scores[name] for name in weights]
    if len(chosen) == 1:
        return chosen[0]
    logits = logit(np.clip(chosen, *_SCORE_LIMITS))
    return float(expit(np.average(logits, weights=list(weights.values()))))


def _load(build: Callable[[Arrays], _Loaded], bundle: Bundle, name: str) -> _Loaded:
    try:
        return build(safetensors.numpy.load(bundle.read(name)))
    except (KeyError, ValueError, safetensors.SafetensorError):
        raise BundleError(f"{name} in {bundle.folder} does not fit this release's scorer") from None
