"""Fill a network from a bundle. Nothing is unpickled."""

import safetensors.torch
from torch import nn

from mmga.common.errors import BundleError
from mmga.inference.backend.runtime import AnyNetwork, Runtime
from mmga.weights.manifest import Bundle


def for_inference(detector: nn.Module, runtime: Runtime) -> nn.Module:
    """Give a YOLO detector on the runtime's device, which returns its head's raw output.

    The batch norms are folded into the convolutions first, while they are still in float32.
    """
    fused: nn.Module = detector.eval().fuse(verbose=False)  # type: ignore[operator]
    runtime.place(fused).get_submodule("model")[-1].training = True  # type: ignore[index]  # the head's raw output
    return fused


def load_network(network: AnyNetwork, bundle: Bundle, name: str) -> AnyNetwork:
    """Fill ``network`` from the bundle's file ``name``, and give it back.

    Raises :class:`BundleError` if the file is missing, damaged or of another network.
    """
    try:
        network.load_state_dict(safetensors.torch.load(bundle.read(name)))
    except (RuntimeError, safetensors.SafetensorError):
        raise BundleError(f"{name} in {bundle.folder} does not fit this release's network") from None
    return network
