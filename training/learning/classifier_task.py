"""What the slice classifier learns from: whole cross-sections at any height of the body."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from mmga.inference.backend.loading import load_network
from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.findings import Side
from mmga.inference.data.grid import BODY_GRID
from mmga.inference.networks import CLASSIFIER_NAME
from mmga.inference.steps.slices_of_interest import SliceClassifier
from mmga.training.data.body import GLAND, LESION
from mmga.training.data.subject import Subject
from mmga.training.learning.samples import TrainingImage, take_view
from mmga.training.learning.specimens import SpecimenPool
from mmga.weights.manifest import Bundle

BATCH = 48
_FAR_MM = 150


class ClassifierTask:
    def __init__(self, pool: SpecimenPool, runtime: Runtime, rng: Generator) -> None:
        self._pool = pool
        self._runtime = runtime
        self._rng = rng
        self.network = runtime.place(SliceClassifier(), training=True)

    @staticmethod
    def reduce(subject: Subject) -> Subject:
        """What this task needs to keep of a patient."""
        return subject.coarse()

    def start_from(self, bundle: Bundle) -> None:
        load_network(self.network, bundle, CLASSIFIER_NAME)

    def loss_at(self, step: int) -> Tensor:
        self._pool.refresh(lesion_rate=0.35, reach_mm=(300, 300, 600), every=2, step=step, grafts=False)
        views, heights_mm = zip(*(self._draw() for _ in range(BATCH)), strict=True)
        with self._runtime.autocast():
            logits, midpoint_px, height = self.network(self._runtime.images(np.stack([view.image for view in views])))
        present = [
            [((view.labels == GLAND[side].value) | (view.labels == LESION[side].value)).any() for side in Side]
            for view in views
        ]
        true_mm = height.new_tensor(heights_mm)
        miss_px = functional.smooth_l1_loss(
            midpoint_px, height.new_tensor([view.midpoint_px for view in views]), reduction="none"
        )
        loss: Tensor = (
            2 * functional.binary_cross_entropy_with_logits(logits, logits.new_tensor(np.array(present)))
            + 0.3 * (miss_px.sum(dim=1) * (true_mm.abs() < 60)).mean()
            + functional.smooth_l1_loss(height, torch.tanh(true_mm / _FAR_MM) * 4, beta=0.5)
        )
        return loss

    def _draw(self) -> tuple[TrainingImage, float]:
        """An image, and its height above the glands."""
        rng = self._rng
        specimen = self._pool.draw()
        body = specimen.body
        midpoint_mm = specimen.subject.midpoint_mm
        glands_z_mm = midpoint_mm[2]
        top_mm = len(body.hu) * body.spacing_mm[2]
        if rng.random() < 0.65:
            midpoint_mm[2] = np.clip(rng.normal(glands_z_mm, 30), 0, top_mm)
        else:
            midpoint_mm[2] = rng.uniform(0, top_mm)
        return take_view(body, midpoint_mm, BODY_GRID, jitter_mm=28, rng=rng), float(midpoint_mm[2] - glands_z_mm)
