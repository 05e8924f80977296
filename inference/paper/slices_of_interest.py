"""Step 1: VGG-16 gives each slice a probability, and all from the first to the last likely one are kept."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mmga.inference.data.smoothing import moving_average
from mmga.inference.paper.images import PUBLISHED_PX

WINDOW = 5
_THRESHOLD = 0.4
_BLOCKS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Vgg16(nn.Module):
    """Its 13 convolutions, under the names that timm and torchvision give them, with a small head for one logit."""

    image_px: Tensor
    """The size at which the bundle's networks learnt. Kept with the weights, it is under the bundle's hash."""

    def __init__(self, image_px: int = PUBLISHED_PX) -> None:
        super().__init__()
        self.register_buffer("image_px", torch.tensor(image_px))
        self.features, before = nn.Sequential(), 3
        for width, count in _BLOCKS:
            for _ in range(count):
                self.features += nn.Sequential(nn.Conv2d(before, width, 3, padding=1), nn.ReLU(inplace=True))
                before = width
            self.features.append(nn.MaxPool2d(2))
        self.classify = nn.Sequential(nn.Linear(before, 256), nn.ReLU(), nn.Linear(256, 1))

    def forward(self, images: Tensor) -> Tensor:
        mean, deviation = (images.new_tensor(each)[:, None, None] for each in (_IMAGENET_MEAN, _IMAGENET_DEVIATION))
        logits: Tensor = self.classify(self.features((images - mean) / deviation).mean(dim=(2, 3)))
        return logits[:, 0].float()


def keep(probability: NDArray[np.float64]) -> slice:
    """Empty if no slice is likely."""
    above = np.flatnonzero(moving_average(probability, WINDOW) > _THRESHOLD)
    return slice(int(above[0]), int(above[-1]) + 1) if len(above) else slice(0, 0)
