"""First weights for a YOLOv3 that has no pretrained ones. From ultralytics' own, it hardly sees soft tissue."""

import math

import torch
from torch import nn

from mmga.inference.backend.ultralytics_import import Conv
from mmga.inference.paper.detectors import STRIDES

_GAIN = 8.0
_KNEE = 2.0
"""An edge counts in full from a quarter of the batch's deviation, which is about that between fat and an organ."""
_FROM_COARSER = ("model.16", "model.23")


@torch.no_grad()
def initialise(yolo: nn.Module, image_px: int) -> None:
    """Set the first weights of a YOLOv3, in place, for images of this size."""
    first, second, *others = (module for module in yolo.modules() if isinstance(module, Conv))
    _see_faint_edges(first, second)
    for layer in others:
        _pass_on(layer.conv)
    # It starts shallow: the residual branches, and what the coarser levels hand down, grow from nothing.
    branches = [f"{name}.cv2" for name, module in yolo.named_modules() if getattr(module, "add", False)]
    for name in (*branches, *_FROM_COARSER):
        yolo.get_parameter(f"{name}.bn.weight").zero_()
    for level in range(len(STRIDES)):
        # A new head draws boxes 15 cells wide. They would hardly overlap a nodule, and the loss weighs by overlap.
        yolo.get_parameter(f"model.28.cv2.{level}.2.bias").copy_(-0.7 * torch.arange(16.0).repeat(4))
        yolo.get_parameter(f"model.28.cv3.{level}.2.bias").fill_(-math.log(4 * (image_px / STRIDES[0]) ** 2))


def _see_faint_edges(first: Conv, second: Conv) -> None:
    """Scaled by the slice's maximum, a lesion's edge is a tenth of the skin's, on a grey that changes with each slice.

    So the first layer takes slopes, each twice, with a knee below and above zero. The second takes the difference of
    each pair, which follows a faint edge and caps a strong one.
    """
    pairs = first.conv.out_channels // 2
    angles = torch.arange(pairs)[:, None, None, None] * math.pi / pairs
    steps = torch.tensor([-1.0, 0.0, 1.0])
    first.conv.weight.copy_((angles.cos() * steps + angles.sin() * steps[:, None]).repeat(2, 1, 1, 1))
    first.bn.weight.fill_(_GAIN)
    first.bn.bias.copy_(torch.tensor([_KNEE, -_KNEE]).repeat_interleave(pairs))
    mixed = torch.randn_like(second.conv.weight[:, :pairs]) / 6
    second.conv.weight.copy_(torch.cat([mixed, -mixed], dim=1))


def _pass_on(conv: nn.Conv2d) -> None:
    """He's scale, with most of a kernel in its centre, or in a blur where it strides, so that shapes get through."""
    nn.init.kaiming_normal_(conv.weight)
    if conv.kernel_size == (3, 3):
        taps = torch.tensor([1.0, 2.0, 1.0] if conv.stride == (2, 2) else [0.0, 1.0, 0.0])
        shape = taps.outer(taps) / taps.square().sum()
        conv.weight.mul_(0.4).add_(torch.randn_like(conv.weight[..., :1, :1]) * shape / conv.in_channels**0.5)
