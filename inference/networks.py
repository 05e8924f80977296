"""A bundle's networks, built from their definitions and filled from safetensors. Nothing is unpickled."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Self

import safetensors.torch
from torch import nn

from mmga.inference.detectors import DETECTORS, build_detector
from mmga.inference.graph import GraphNetwork
from mmga.inference.runtime import Network, Runtime
from mmga.inference.slices_of_interest import SliceClassifier
from mmga.inference.unet import UNet
from mmga.weights.manifest import Bundle, BundleError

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


def for_inference(detector: nn.Module, runtime: Runtime) -> nn.Module:
    """Fold the batch norms into the convolutions while they are still in float32."""
    fused: nn.Module = detector.eval().fuse(verbose=False)  # type: ignore[operator]
    runtime.place(fused).get_submodule("model")[-1].training = True  # type: ignore[index]  # the head's raw output
    return fused


def load_network(network: Network, bundle: Bundle, name: str) -> Network:
    try:
        network.load_state_dict(safetensors.torch.load(bundle.read(name)))
    except (RuntimeError, safetensors.SafetensorError):
        raise BundleError(f"{name} in {bundle.folder} does not fit this release's network") from None
    return network
