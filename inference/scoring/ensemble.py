"""Ask the scorers about each side, and blend their scores."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import safetensors.numpy
import torch
from scipy.special import expit, logit

from mmga.common.errors import BundleError
from mmga.inference.coverage.glands import DetectedGland
from mmga.inference.data.study import Stack
from mmga.inference.scoring.fusion import FUSION_NAME, fusion_features, fusion_score
from mmga.inference.scoring.histogram import FOREST_NAME, HistogramTest
from mmga.inference.scoring.random_forest import Arrays, Forest
from mmga.inference.segmentation.roi import RoiSegmentation
from mmga.inference.steps import graph
from mmga.weights.manifest import Bundle, Scorer

T = TypeVar("T")
DOUBTFUL = "the networks cannot tell whether there is a mass at the gland"
_SUREST = 0.005


@dataclass(frozen=True)
class SideScores:
    scores: dict[Scorer, float]
    score: float
    segmentation: RoiSegmentation | None
    doubtful: bool = False
    """Never to be called clear: too much tissue may be a lesion, or one scorer of a blend is sure that there is one."""


class Ensemble:
    def __init__(self, bundle: Bundle, graph_network: graph.GraphNetwork, also: Collection[Scorer]) -> None:
        self._graph, self._weights = graph_network, bundle.manifest.blend
        self._most_doubt = bundle.manifest.most_doubt
        blended = self._weights if len(self._weights) > 1 else ()
        self._sure = {name: it.thresholds.B for name, it in bundle.manifest.scorers.items() if name in blended}
        asked = {*self._weights, *also}
        if missing := sorted(asked - {"mmga", *bundle.manifest.scorers}):
            raise BundleError(f"the bundle in {bundle.folder} has no scorer {missing[0]!r}")
        self._fusion = _load(Forest.from_arrays, bundle, FUSION_NAME) if "fusion" in asked else None
        self._forest = _load(HistogramTest.from_arrays, bundle, FOREST_NAME) if "forest" in asked else None

    @torch.inference_mode()
    def ask(self, detected_gland: DetectedGland, stack: Stack) -> SideScores:
        seen, segmentation = detected_gland.seen, detected_gland.segmentation
        scores: dict[Scorer, float] = {"mmga": graph.score(seen, self._graph)}
        if self._fusion and segmentation:
            scores["fusion"] = fusion_score(self._fusion, fusion_features(segmentation, stack))
        if self._forest:
            scores["forest"] = self._forest.score(seen)
        unsure = bool(segmentation and self._most_doubt is not None and segmentation.doubt > self._most_doubt)
        doubtful = unsure or any(scores[name] >= sure for name, sure in self._sure.items())
        return SideScores(scores, blend(scores, self._weights), segmentation, doubtful)


def blend(scores: Mapping[Scorer, float], weights: Mapping[Scorer, float]) -> float:
    """The weighted mean of their logits. A forest can say 0 or 1, which must not outvote the rest."""
    if len(weights) == 1:
        return scores[next(iter(weights))]
    logits = logit(np.clip([scores[name] for name in weights], _SUREST, 1 - _SUREST))
    return float(expit(np.average(logits, weights=list(weights.values()))))


def _load(build: Callable[[Arrays], T], bundle: Bundle, name: str) -> T:
    try:
        return build(safetensors.numpy.load(bundle.read(name)))
    except (KeyError, ValueError, safetensors.SafetensorError):
        raise BundleError(f"{name} in {bundle.folder} does not fit this release's scorer") from None
