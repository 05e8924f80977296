"""The options of the paper's recipe, and the length of each stage."""

import math
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

from mmga.common.errors import MmgaError
from mmga.inference.paper.detectors import STRIDES
from mmga.inference.paper.images import PUBLISHED_PX
from mmga.inference.paper.method import VGG_NAME
from mmga.training.learning.fitting import Schedule

_SMALL_PX = 128
_LARGEST_PX = 1024
_FEWEST_CASES = 4
"""Four in a row hold each protocol with and without a lesion."""


@dataclass(frozen=True)
class PaperRecipe:
    """Raises :class:`MmgaError` for options that do not fit together."""

    seed: int = 0
    effort: float = 1.0
    """Scales every count of steps and cases."""
    image_px: int = PUBLISHED_PX
    start: Path | None = None
    """A bundle of this recipe to go on from."""
    vgg: Path | None = None
    """ImageNet weights. Without them or a bundle, they are downloaded."""
    yolo: Path | None = None
    """The weights that every detector starts from. Without them or a bundle, it starts from scratch."""

    def __post_init__(self) -> None:
        step = STRIDES[-1]
        if self.image_px not in range(step, _LARGEST_PX + 1, step):
            raise MmgaError(f"--image-px must be a multiple of {step} up to {_LARGEST_PX}, not {self.image_px}")
        if self.start and (self.vgg or self.yolo):
            raise MmgaError("--start names all of the starting weights: leave out --vgg and --yolo")

    def schedule(self, network: str) -> Schedule:
        """Give the steps and the learning rate of VGG-16 or of a detector."""
        if network == VGG_NAME:
            return Schedule(self._scaled(6000), 2e-4, cool_down=0.5, muon=False)
        return Schedule(self._scaled(20000), 1e-3, cool_down=0.6, muon=False)

    def batch(self, network: str) -> int:
        """A YOLOv3 takes more of the smallest images, which cost less than the step on its weights does."""
        if network == VGG_NAME:
            return 16
        return 32 if self.image_px <= _SMALL_PX else 8

    @property
    def graph_schedule(self) -> Schedule:
        return Schedule(self._scaled(2000), 1e-2, cool_down=0.7)

    def cases(self, total: int, volumes: int) -> int:
        """For each volume, so that at the effort 1 they come to about this total."""
        return max(self._scaled(total / volumes), _FEWEST_CASES)

    def rng(self, purpose: str, *more: int) -> Generator:
        """Give a generator that depends only on the seed and the arguments."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode()), *more])

    def _scaled(self, count: float) -> int:
        return math.ceil(count * self.effort)
