"""Does the anatomy lie as the header says? If not, a finding's side cannot be trusted."""

import numpy as np
import torch
from torch import Tensor, nn

from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.grid import Grid, window
from mmga.inference.data.volume import Volume

ORIENTATION_NAME = "orientation"
ORIENTATION_GRID = Grid(rows=64, columns=64, pixel_mm=3.5, step_mm=10.0, channels=(-2, -1, 0, 1, 2))
_FEWEST_LEVELS = 1.0
"""With less of the upper abdomen in the scan, nothing is said."""
_SURE_LOGIT = 1.0
_BATCH = 32
_CONFLICT = "the anatomy does not match the orientation in the header"


class OrientationNetwork(nn.Module):
    """Reads one slice with its neighbours, on ``ORIENTATION_GRID``."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        before = len(ORIENTATION_GRID.channels)
        for width, stride in ((32, 2), (32, 1), (64, 2), (64, 1), (96, 2), (96, 1), (128, 2)):
            layers += [nn.Conv2d(before, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
            before = width
        self.features = nn.Sequential(*layers)
        self.logits = nn.Linear(before, 7)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return four logits for each image.

        They are for the number of quarter turns (n, 4), for left and right being swapped, for head and feet being
        swapped, and for lying in the upper abdomen. The second and third hold only for an image that is not turned.
        """
        logits = self.logits(self.features(images).mean(dim=(2, 3))).float()
        return logits[:, :4], logits[:, 4], logits[:, 5], logits[:, 6]


@torch.inference_mode()
def find_conflict(volume: Volume, network: OrientationNetwork, runtime: Runtime) -> str | None:
    """Give a phrase that says how the anatomy contradicts the header, or None. Situs inversus counts as mirrored."""
    grid = ORIENTATION_GRID.centred_on(*volume.centre_mm)
    images = runtime.images(grid.with_neighbours(window(volume.nearest(grid, volume.levels(grid.step_mm)))))
    turns, mirrored, inverted, abdomen = _logits(images, network)
    weights = abdomen.sigmoid() * (abdomen > 0)
    if not weights.sum() >= _FEWEST_LEVELS:
        return None
    weights /= weights.sum()

    upright, *turned = (weights @ turns).tolist()
    if max(turned) - upright > _SURE_LOGIT:
        how = "front and back seem to be swapped" if np.argmax(turned) == 1 else "the patient seems to lie on one side"
        return f"{_CONFLICT}: {how}"

    # What the network says of the flipped images too takes out any leaning that it has.
    _, mirrored_flipped, inverted_flipped, _ = _logits(images.flip(1, 3), network)
    swapped = {"left and right": mirrored - mirrored_flipped, "head and feet": inverted - inverted_flipped}
    pairs = [pair for pair, logits in swapped.items() if weights @ logits / 2 > _SURE_LOGIT]
    return f"{_CONFLICT}: {', and '.join(pairs)} seem to be swapped" if pairs else None


def _logits(images: Tensor, network: OrientationNetwork) -> list[Tensor]:
    return [torch.cat(parts) for parts in zip(*map(network, images.split(_BATCH)), strict=True)]
