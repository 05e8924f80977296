"""What the orientation network learns from: cross-sections that are turned, mirrored or upside down at random."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from mmga.inference.backend.runtime import Runtime
from mmga.inference.coverage.orientation import ORIENTATION_GRID, OrientationNetwork
from mmga.inference.data.geometry import Image
from mmga.training.data.subject import Subject
from mmga.training.learning.samples import take_view
from mmga.training.learning.specimens import SpecimenPool
from mmga.weights.manifest import Bundle

BATCH = 48
_ABDOMEN_MM = (-110, 70)
"""The heights, from the glands, that count as the upper abdomen."""
_TURNED_SHARE = 0.25


class OrientationTask:
    def __init__(self, pool: SpecimenPool, runtime: Runtime, rng: Generator) -> None:
        self._pool = pool
        self._runtime = runtime
        self._rng = rng
        self.network = runtime.place(OrientationNetwork(), training=True)

    @staticmethod
    def reduce(subject: Subject) -> Subject:
        """What this task needs to keep of a patient."""
        return subject.coarse()

    def start_from(self, bundle: Bundle) -> None:
        """Nothing: it is trained only where the bundle has no such network."""

    def loss_at(self, step: int) -> Tensor:
        self._pool.refresh(lesion_rate=0.3, reach_mm=(170, 170, 260), every=3, step=step, grafts=False)
        images, truths = zip(*(self._draw() for _ in range(BATCH)), strict=True)
        with self._runtime.autocast():
            turns, mirrored, inverted, abdomen = self.network(self._runtime.images(np.stack(images)))
        true_turns, *answers = torch.tensor(truths, device=turns.device).T
        is_mirrored, is_inverted, is_abdomen = (each.float() for each in answers)
        weight = (true_turns == 0) * (0.3 + 0.7 * is_abdomen)
        return (
            0.5 * functional.cross_entropy(turns, true_turns, label_smoothing=0.01)
            + 2 * functional.binary_cross_entropy_with_logits(mirrored, is_mirrored * 0.99 + 0.005, weight)
            + functional.binary_cross_entropy_with_logits(inverted, is_inverted * 0.99 + 0.005, weight)
            + 0.5 * functional.binary_cross_entropy_with_logits(abdomen, is_abdomen)
        )

    def _draw(self) -> tuple[Image, tuple[int, int, int, int]]:
        """An image, with the right answers in the order of the network's outputs."""
        rng = self._rng
        specimen = self._pool.draw() if rng.random() < 0.6 else self._pool.draw_untouched()
        body = specimen.body
        glands_mm = specimen.subject.midpoint_mm
        bottom_mm = body.origin_mm[2]
        top_mm = bottom_mm + len(body.hu) * body.spacing_mm[2]
        z_mm = glands_mm[2] + rng.normal(-15, 45)
        if rng.random() < 0.2 or not bottom_mm <= z_mm <= top_mm:
            z_mm = rng.uniform(bottom_mm, top_mm)
        centre_mm = np.array([*glands_mm[:2], z_mm])
        image = take_view(
            body, centre_mm, ORIENTATION_GRID, jitter_mm=20, rng=rng, mirror_share=0, spine_share=0.6
        ).image

        mirrored, inverted = rng.integers(2, size=2).tolist()
        turns = int(rng.integers(1, 4)) if rng.random() < _TURNED_SHARE else 0
        if mirrored:
            image = image[..., ::-1]
        if inverted:
            image = image[::-1]
        abdomen = _ABDOMEN_MM[0] < z_mm - glands_mm[2] < _ABDOMEN_MM[1]
        return np.rot90(image, turns, axes=(1, 2)), (turns, mirrored, inverted, int(abdomen))
