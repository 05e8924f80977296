"""The Muon optimiser (Jordan et al., 2024) for convolution kernels. It needs far fewer images than AdamW alone."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mmga.inference.backend.runtime import Runtime

_MOMENTUM = 0.95
_WEIGHT_DECAY = 0.1
_ADAM_RMS = 0.2


class Muon(torch.optim.Optimizer):
    """Torch's own takes only matrices, and always works in bfloat16, which most CPUs must emulate at great cost."""

    def __init__(self, kernels: Sequence[Tensor], runtime: Runtime) -> None:
        super().__init__(kernels, {"lr": 0.0})
        self._runtime = runtime

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in group["params"]:
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            momentum.lerp_(kernel.grad, 1 - _MOMENTUM)
            with self._runtime.autocast():
                update = _orthogonal(kernel.grad.lerp(momentum, _MOMENTUM).flatten(1))
            kernel.mul_(1 - group["lr"] * _WEIGHT_DECAY)
            kernel.sub_(update.view(kernel.shape), alpha=group["lr"] * _ADAM_RMS * max(update.shape) ** 0.5)


def _orthogonal(matrix: Tensor) -> Tensor:
    """Bring every singular value near one, by Newton-Schulz steps."""
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix
