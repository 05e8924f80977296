"""A bundle's networks, built from their definitions and filled from safetensors. Nothing is unpickled."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Self

from torch import nn

from mmga.inference.backend.loading import for_inference, load_network
from mmga.inference.backend.runtime import Runtime
from mmga.inference.segmentation.unet import UNet
from mmga.inference.steps.detectors import DETECTORS, build_detector
from mmga.inference.steps.graph import GraphNetwork
from mmga.inference.steps.slices_of_interest import SliceClassifier
from mmga.weights.manifest import Bundle

CLASSIFIER_NAME = "slice-classifier"
DETECTOR_NAMES = [f"detector-{number + 1}" for number in range(DETECTORS)]
GRAPH_NAME = "graph"
UNET_NAME = "unet"


@dataclass(frozen=True)
class Networks:
    classifier: SliceClassifier
    detectors: tuple[nn.Module, ...]
    graph: GraphNetwork
    """Always on the CPU in float32: it is tiny."""
    unet: UNet | None
    """None in a bundle of format 1."""

    @classmethod
    def load(cls, bundle: Bundle, runtime: Runtime) -> Self:
        blank = build_detector()  # Building one runs it, to find its stride. A copy is quicker.
        return cls(
            runtime.place(load_network(SliceClassifier(), bundle, CLASSIFIER_NAME)),
            tuple(for_inference(load_network(deepcopy(blank), bundle, name), runtime) for name in DETECTOR_NAMES),
            load_network(GraphNetwork(), bundle, GRAPH_NAME).eval(),
            runtime.place(load_network(UNet(), bundle, UNET_NAME)) if UNET_NAME in bundle.manifest.sha256 else None,
        )
