"""Ask the scorers about each side, and blend their scores."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import safetensors.numpy
import torch
from scipy.special import expit, logit

from mmga.inference import graph
from mmga.inference.close_up import Block, CloseUp, look
from mmga.inference.coverage import extent
from mmga.inference.detectors import SideDetections
from mmga.inference.findings import Side
from mmga.inference.networks import Networks
from mmga.inference.opinions.fusion import FUSION_NAME, fusion_features, fusion_score
from mmga.inference.opinions.histogram import FOREST_NAME, HistogramTest
from mmga.inference.opinions.trees import Arrays, Forest
from mmga.inference.runtime import Runtime
from mmga.inference.study import Stack
from mmga.inference.volume import Volume
from mmga.weights.manifest import Bundle, BundleError, Scorer

T = TypeVar("T")
DOUBTFUL = "the networks cannot tell whether there is a mass at the gland"
_SUREST = 0.005


@dataclass(frozen=True)
class Opinions:
    scores: dict[Scorer, float]
    score: float
    close_up: CloseUp | None
    doubtful: bool = False
    """Never to be called clear: too much tissue may be a lesion, or one scorer of a blend is sure that there is one."""


class Panel:
    def __init__(self, bundle: Bundle, networks: Networks, runtime: Runtime, also: Collection[Scorer]) -> None:
        self._networks, self._runtime, self._weights = networks, runtime, bundle.manifest.blend
        self._most_doubt = bundle.manifest.most_doubt
        blended = self._weights if len(self._weights) > 1 else ()
        self._sure = {name: it.thresholds.B for name, it in bundle.manifest.scorers.items() if name in blended}
        asked = {*self._weights, *also}
        if missing := sorted(asked - {"mmga", *bundle.manifest.scorers}):
            raise BundleError(f"the bundle in {bundle.folder} has no scorer {missing[0]!r}")
        self._fusion = _load(Forest.from_arrays, bundle, FUSION_NAME) if "fusion" in asked else None
        self._forest = _load(HistogramTest.from_arrays, bundle, FOREST_NAME) if "forest" in asked else None

    def ask(self, sides: Sequence[SideDetections], stack: Stack, volume: Volume) -> dict[Side, Opinions]:
        """The sides take a thread each, once their blocks are cut, which itself needs the threads."""
        blocks = [Block.around(volume, it.side, *extent(it)) if self._networks.unet else None for it in sides]
        opinions = self._runtime.threads.map(partial(self._ask, stack=stack), sides, blocks)
        return {seen.side: said for seen, said in zip(sides, opinions, strict=True)}

    @torch.inference_mode()
    def _ask(self, seen: SideDetections, block: Block | None, stack: Stack) -> Opinions:
        unet = self._networks.unet
        close_up = look(block, unet, self._runtime) if block and unet else None
        scores: dict[Scorer, float] = {"mmga": graph.score(seen, self._networks.graph)}
        if self._fusion and close_up:
            scores["fusion"] = fusion_score(self._fusion, fusion_features(close_up, stack))
        if self._forest:
            scores["forest"] = self._forest.score(seen)
        unsure = bool(close_up and self._most_doubt is not None and close_up.doubt > self._most_doubt)
        doubtful = unsure or any(scores[name] >= sure for name, sure in self._sure.items())
        return Opinions(scores, blend(scores, self._weights), close_up, doubtful)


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
