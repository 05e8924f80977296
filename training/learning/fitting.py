"""The one training loop, with checkpoints that survive a kill."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from mmga.common.files import write_then_rename
from mmga.inference.backend.runtime import Runtime
from mmga.training.learning.muon import Muon

_CHECKPOINT_EVERY_S = 30
_WARM_UP_STEPS = 60


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    cool_down: float
    """The last share of the steps, over which the rate falls."""
    final_rate: float = 0.0
    """Above zero if training goes on elsewhere."""
    muon: bool = True
    """Otherwise AdamW takes the kernels too. On very wide ones, Muon costs a CPU more than the images do."""

    def rate_at(self, step: int) -> float:
        heat = min(1, (self.steps - step) / (self.steps * self.cool_down))
        return (self.final_rate + (self.learning_rate - self.final_rate) * heat) * min(1, (step + 1) / _WARM_UP_STEPS)


def read_checkpoint(path: Path) -> tuple[int, dict[str, Tensor]]:
    """The steps done and the weights."""
    saved = torch.load(path, map_location="cpu", weights_only=True)
    return saved["step"], saved["network"]


def steps_done(path: Path) -> int:
    return read_checkpoint(path)[0] if path.exists() else 0


def fit(
    network: nn.Module,
    loss_at: Callable[[int], Tensor],
    schedule: Schedule,
    *,
    checkpoint: Path,
    log: Path,
) -> None:
    """Train up to the schedule's last step, from the checkpoint if there is one."""
    learning = [p for p in network.parameters() if p.requires_grad]
    kernels = [p for p in learning if schedule.muon and p.ndim >= 4 and min(p.shape[:2]) >= 32]
    others = [p for p in learning if all(p is not kernel for kernel in kernels)]
    optimisers: list[torch.optim.Optimizer] = [torch.optim.AdamW(others, weight_decay=0.01, fused=True)]
    if kernels:
        optimisers.append(Muon(kernels, Runtime.choose(str(kernels[0].device))))
    first = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
        first = saved["step"]
        network.load_state_dict(saved["network"])
        for optimiser, state in zip(optimisers, saved["optimisers"], strict=True):
            optimiser.load_state_dict(state)

    network.train()
    saved_at = time.monotonic()
    losses = []
    for step in range(first, schedule.steps):
        network.zero_grad()
        loss = loss_at(step)
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 10.0)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = schedule.rate_at(step)
            optimiser.step()
        losses.append(loss.item())
        if step + 1 == schedule.steps or time.monotonic() - saved_at > _CHECKPOINT_EVERY_S:
            states = [optimiser.state_dict() for optimiser in optimisers]
            with write_then_rename(checkpoint) as temporary:
                torch.save({"step": step + 1, "network": network.state_dict(), "optimisers": states}, temporary)
            with log.open("a") as lines:
                lines.write(f"{step + 1},{sum(losses) / len(losses):.4f}\n")
            saved_at = time.monotonic()
            losses.clear()
