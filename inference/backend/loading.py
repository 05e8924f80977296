"""Fill a network from a bundle. Nothing is unpickled."""

import safetensors.torch
from torch import nn

from mmga.common.errors import BundleError
from mmga.inference.backend.runtime import Network, Runtime
from mmga.weights.manifest import Bundle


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
