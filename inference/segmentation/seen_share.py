"""A small network that estimates how much of a gland lies in the scan, from what the U-Net saw of it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmga.inference.segmentation.unet import CONTEXT_WIDTH

SEEN_SHARE_NAME = "seen-share"
_PARTS = 4


class SeenShareNetwork(nn.Module):
    """Judges by the size of the part that is seen, and by the anatomy where the scan cuts it."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(2 * CONTEXT_WIDTH + _PARTS, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1)
        )

    def forward(self, context: Tensor, gland: Tensor, in_scan: Tensor) -> Tensor:
        """Return the logit of each block's share.

        ``context`` is the U-Net's. ``gland`` is its probability of the gland with its lesion, and ``in_scan`` is true
        at the voxels that the scan shows. Both are (n, levels, rows, columns).
        """
        seen = gland * in_scan
        outside = functional.pad(~in_scan, (1, 1, 1, 1, 1, 1))
        above = outside[:, 2:, 1:-1, 1:-1]
        below = outside[:, :-2, 1:-1, 1:-1]
        level = outside[:, 1:-1]
        beside = level[..., 2:, 1:-1] | level[..., :-2, 1:-1] | level[..., 1:-1, 2:] | level[..., 1:-1, :-2]
        parts = torch.stack([seen, seen * above, seen * below, seen * beside], dim=1)
        sizes = torch.log1p(parts.sum(dim=(2, 3, 4))) / 2

        weights = functional.avg_pool3d(torch.stack([seen, seen * (above | below | beside)], dim=1), (2, 4, 4))
        weights = weights.flatten(2) / (weights.sum(dim=(2, 3, 4))[..., None] + 0.1)
        anatomy = weights @ context.permute(0, 2, 3, 4, 1).flatten(1, 3).float()
        logits: Tensor = self.layers(torch.cat([anatomy.flatten(1), sizes], dim=1))
        return logits[:, 0]
