"""A 3D U-Net that outlines one gland and its lesion, and whose features give the fusion scorer its embedding."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

EMBEDDING = 16
CONTEXT_WIDTH = 64
_FINE_WIDTH = 32
_DROPOUT = 0.2
_PEAK_VOXELS = 24
_HALF_ROI = 13.5
"""The cubic voxels from the middle of a whole ROI to its last one."""


class UNetFeatures(NamedTuple):
    fine: Tensor
    """At every level and every second pixel."""
    context: Tensor
    """At half that."""


class UNet(nn.Module):
    """Takes windowed ROIs (n, levels, rows, columns), each turned to look like a left side."""

    def __init__(self) -> None:
        super().__init__()
        widths = (_FINE_WIDTH, CONTEXT_WIDTH, 96, 128)
        self.down = nn.ModuleList(
            [
                nn.Sequential(_conv(8, widths[0]), _conv(widths[0], widths[0], depth=1)),
                *(nn.Sequential(_conv(widths[i], widths[i + 1], stride=2), _Residual(widths[i + 1])) for i in range(3)),
            ]
        )
        self.narrow = nn.ModuleList(nn.Conv3d(widths[i + 1], widths[i], 1, bias=False) for i in range(3))
        self.up = nn.ModuleList([nn.Identity(), _Residual(widths[1]), _Residual(widths[2])])
        self.last = nn.Sequential(_conv(widths[0], widths[0]), nn.Conv3d(widths[0], 8, 1))
        nn.init.constant_(self.get_parameter("last.1.bias"), -4)
        self.embed = nn.Sequential(nn.Linear(2 * CONTEXT_WIDTH, 64), nn.ReLU(), nn.Linear(64, EMBEDDING), nn.Tanh())
        self.classify = nn.Linear(EMBEDDING, 1)

    def forward(self, rois: Tensor) -> UNetFeatures:
        skips = [_fold(rois)]
        for stage in self.down:
            skips.append(stage(skips[-1]))
        rising = [skips.pop()]
        for i in (2, 1, 0):
            skip = skips.pop()
            rising.append(self.up[i](skip + functional.interpolate(self.narrow[i](rising[-1]), skip.shape[2:])))
        return UNetFeatures(rising[-1], rising[-2])

    def masks(self, fine: Tensor, dropout: torch.Generator | None = None) -> Tensor:
        """Logits (n, 2, levels, rows, columns) of the gland with its lesion, and of the lesion alone.

        With a generator, this is one Monte Carlo sample: only the last block runs again for each.
        """
        if dropout is not None:
            kept = torch.rand(*fine.shape[:2], 1, 1, 1, generator=dropout) >= _DROPOUT
            fine = fine * (kept / (1 - _DROPOUT)).to(fine)
        return functional.pixel_shuffle(self.last(fine).transpose(1, 2), 2).transpose(1, 2).float()

    def embedding(self, context: Tensor) -> Tensor:
        voxels = context.flatten(2)
        embedding: Tensor = self.embed(torch.cat([voxels.amax(dim=2), voxels.mean(dim=2)], dim=1))
        return embedding


def peak(logits: Tensor) -> Tensor:
    """For each ROI, the mean of its highest logits: about as many as the core of the smallest nodule has voxels."""
    return logits.flatten(1).topk(_PEAK_VOXELS).values.mean(dim=1)


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = _conv(width, width)

    def forward(self, features: Tensor) -> Tensor:
        added: Tensor = features + self.conv(features)
        return added


class _Convolution(nn.Conv3d):
    """For one small ROI in float32, torch passes oneDNN over. Its own kernel then doubles the U-Net's time."""

    def forward(self, features: Tensor) -> Tensor:
        if self.training or not (features.is_cpu and torch.backends.mkldnn.is_available()):
            return super().forward(features)
        padding = cast(tuple[int, ...], self.padding)
        return torch.mkldnn_convolution(features, self.weight, None, padding, self.stride, self.dilation, self.groups)


def _conv(before: int, after: int, *, depth: int = 3, stride: int = 1) -> nn.Module:
    convolution = _Convolution(before, after, (depth, 3, 3), stride, (depth // 2, 1, 1), bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(after), nn.ReLU(inplace=True))


def _fold(rois: Tensor) -> Tensor:
    """Each 2 x 2 pixels become four channels of a cubic voxel. Four more give its place in the ROI."""
    folded = functional.pixel_unshuffle(rois[:, :, None], 2).permute(0, 1, 3, 4, 2)
    from_middle = [(torch.arange(size) - (size - 1) / 2) / _HALF_ROI for size in folded.shape[1:4]]
    axes = torch.meshgrid(*(each.to(rois) for each in from_middle), indexing="ij")
    places = torch.stack([*axes, torch.ones_like(axes[0])], dim=3).expand(len(rois), -1, -1, -1, -1)
    return torch.cat([folded, places], dim=4).permute(0, 4, 1, 2, 3)
