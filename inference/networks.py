"""A bundle's networks, built from their definitions and filled from safetensors. Nothing is unpickled."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Self

from torch import nn

from mmga.inference.backend.loading import for_inference, load_network
from mmga.inference.backend.runtime import Runtime
from mmga.inference.coverage.orientation import ORIENTATION_NAME, OrientationNetwork
from mmga.inference.segmentation.seen_share import SEEN_SHARE_NAME, SeenShareNetwork
from mmga.inference.segmentation.unet import UNet
from mmga.inference.steps.detectors import DETECTORS, build_detector
from mmga.inference.steps.graph import GraphNetwork
from mmga.inference.steps.slices_of_interest import SliceClassifier
from mmga.weights.manifest import Bundle, too_old_error

CLASSIFIER_NAME = "slice-classifier"
DETECTOR_NAMES = [f"detector-{number + 1}" for number in range(DETECTORS)]
GRAPH_NAME = "graph"
UNET_NAME = "unet"


@dataclass(frozen=True)
class Networks:
    """The networks of the default recipe. A bundle of the paper's recipe holds them too, to check coverage."""

    classifier: SliceClassifier
    detectors: tuple[nn.Module, ...]
    graph: GraphNetwork
    """Always on the CPU in float32: it is tiny."""
    unet: UNet
    seen_share: SeenShareNetwork | None
    """None in a bundle of format 2. It is tiny too."""
    orientation: OrientationNetwork
    """It needs no other network, so a bundle without one borrows the shipped one."""

    @classmethod
    def load(cls, bundle: Bundle, runtime: Runtime) -> Self:
        """Load them, ready to run. Raises :class:`BundleError` if one is missing or damaged."""
        if UNET_NAME not in bundle.manifest.sha256:  # Release 0.3.0 marked its calibrated copies of format 1 as 2.
            raise too_old_error(bundle.folder)
        blank = build_detector()  # Building one runs it, to find its stride. A copy is quicker.
        detectors = [load_network(deepcopy(blank), bundle, name) for name in DETECTOR_NAMES]
        has_seen_share = SEEN_SHARE_NAME in bundle.manifest.sha256
        with_orientation = bundle if ORIENTATION_NAME in bundle.manifest.sha256 else Bundle.open()
        return cls(
            classifier=runtime.place(load_network(SliceClassifier(), bundle, CLASSIFIER_NAME)),
            detectors=tuple(for_inference(detector, runtime) for detector in detectors),
            graph=load_network(GraphNetwork(), bundle, GRAPH_NAME).eval(),
            unet=runtime.place(load_network(UNet(), bundle, UNET_NAME)),
            seen_share=load_network(SeenShareNetwork(), bundle, SEEN_SHARE_NAME).eval() if has_seen_share else None,
            orientation=runtime.place(load_network(OrientationNetwork(), with_orientation, ORIENTATION_NAME)),
        )
