"""Hard negatives: the levels of whole scans without a lesion at which the detector most believes in one."""

from collections import deque
from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import nn

from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.grid import GLAND_GRID, window
from mmga.inference.steps.detectors import CLASSES, with_positions
from mmga.training.data.body import Body
from mmga.training.learning.samples import Specimen, SpecimenPool
from mmga.training.simulation.patients import simulate

_KEPT = 96
_WORST_LEVELS = 2
_HARD = 0.08
_LESION_CLASSES = [i for i, (_, kind) in enumerate(CLASSES) if kind == "lesion"]


class HardNegatives:
    def __init__(self, pool: SpecimenPool, runtime: Runtime, rng: Generator) -> None:
        self._pool, self._runtime, self._rng = pool, runtime, rng
        self.found: deque[tuple[Specimen, float]] = deque(maxlen=_KEPT)
        """Each with its height."""

    def mine(self, detector: nn.Module) -> None:
        """Sweep one newly simulated scan."""
        rng, subject = self._rng, self._pool.draw_subject()
        donors = [self._pool.draw_subject() for _ in range(4)]
        body = simulate(subject, {}, plain=rng.random() < 0.6, rng=rng, donors=donors)
        confidence = self._sweep(body, subject.midpoint_mm, detector)
        for _ in range(_WORST_LEVELS):
            if confidence[worst := int(confidence.argmax())] >= _HARD:
                z_mm = body.origin_mm[2] + 2 * worst * body.spacing_mm[2]
                near = body.crop(body.window((*subject.midpoint_mm[:2], z_mm), (200, 200, 40)))
                self.found.append(
                    (Specimen(subject, replace(near, hu=near.hu.copy(), labels=near.labels.copy()), {}), z_mm)
                )
                confidence[max(worst - 3, 0) : worst + 4] = 0

    @torch.no_grad()
    def _sweep(self, body: Body, midpoint_mm: NDArray[np.float64], detector: nn.Module) -> NDArray[np.float32]:
        """The highest confidence in a lesion, at every second level."""
        grid = GLAND_GRID.centred_on(*midpoint_mm[:2])
        levels = np.stack([grid.project(hu, body.plane) for hu in body.hu])
        with self._runtime.autocast():
            _, raw = detector.eval()(with_positions(self._runtime.images(grid.with_neighbours(window(levels))[::2])))
        detector.train()
        return np.asarray(raw["scores"][:, _LESION_CLASSES].float().amax(dim=(1, 2)).sigmoid().cpu())
