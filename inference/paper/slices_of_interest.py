"""Step 1: VGG-16 gives each slice a probability, and all from the first to the last likely one are kept."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit
from torch import Tensor, nn

from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.findings import Side
from mmga.inference.data.grid import Grid
from mmga.inference.data.smoothing import moving_average
from mmga.inference.data.volume import Heights, Volume
from mmga.inference.paper.images import PUBLISHED_PX, run_on_slices, whole_field
from mmga.inference.steps.slices_of_interest import SlicesOfInterest

WINDOW = 5
_THRESHOLD = 0.4
_BLOCKS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


class Vgg16(nn.Module):
    """Its 13 convolutions, under the names that timm and torchvision give them, with a small head for one logit."""

    image_px: Tensor
    """The size at which the bundle's networks learnt. Kept with the weights, it is under the bundle's hash."""

    def __init__(self, image_px: int = PUBLISHED_PX) -> None:
        super().__init__()
        self.register_buffer("image_px", torch.tensor(image_px))
        self.features = nn.Sequential()
        before = 3
        for width, count in _BLOCKS:
            for _ in range(count):
                self.features += nn.Sequential(nn.Conv2d(before, width, 3, padding=1), nn.ReLU(inplace=True))
                before = width
            self.features.append(nn.MaxPool2d(2))
        self.classify = nn.Sequential(nn.Linear(before, 256), nn.ReLU(), nn.Linear(256, 1))

    def forward(self, images: Tensor) -> Tensor:
        """Give a logit for each of the images (n, 3, rows, columns)."""
        mean = images.new_tensor(_IMAGENET_MEAN)[:, None, None]
        deviation = images.new_tensor(_IMAGENET_DEVIATION)[:, None, None]
        logits: Tensor = self.classify(self.features((images - mean) / deviation).mean(dim=(2, 3)))
        return logits[:, 0].float()


@dataclass(frozen=True)
class SliceSelection:
    """What VGG-16 made of a volume."""

    grid: Grid
    z_mm: Heights
    """Of every slice."""
    probability: NDArray[np.float64]
    """For every slice: that it is of interest."""
    kept: slice

    @property
    def kept_mm(self) -> Heights:
        """The heights of the kept slices."""
        return self.z_mm[self.kept]

    def as_slices_of_interest(self) -> SlicesOfInterest:
        """Give it in the default recipe's form, with the same values for both sides."""
        range_mm = dict.fromkeys(Side, (self.kept_mm[0], self.kept_mm[-1])) if len(self.kept_mm) else {}
        return SlicesOfInterest(self.z_mm, dict.fromkeys(Side, self.probability), range_mm, self.grid.centre_mm)


def select_slices(volume: Volume, classifier: Vgg16, runtime: Runtime) -> SliceSelection:
    """Classify every slice of the volume, and choose those that the detectors get."""
    grid = whole_field(volume, int(classifier.image_px))
    probability = expit(run_on_slices(classifier, volume, grid, volume.z_mm, runtime))
    return SliceSelection(grid, volume.z_mm, probability, keep(probability))


def keep(probability: NDArray[np.float64]) -> slice:
    """Give the range from the first to the last likely slice, after smoothing. It is empty if none is likely."""
    likely = np.flatnonzero(moving_average(probability, WINDOW) > _THRESHOLD)
    if not len(likely):
        return slice(0, 0)
    return slice(int(likely[0]), int(likely[-1]) + 1)
