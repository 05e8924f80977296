"""What the U-Net learns: the served U-Net's own outputs, corrected where a radiologist said otherwise.

Most of a batch is real cases. The rest is rehearsal: the site's normal glands with simulated lesions and other
contrast, on which the served outputs are the target. So the outputs keep the scale that the scorers and thresholds were
fitted to.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from mmga.inference.backend.runtime import Runtime
from mmga.inference.networks import Networks
from mmga.inference.segmentation.roi import LEVELS, PIXELS
from mmga.inference.segmentation.unet import UNet, peak
from mmga.training.data.body import Organ
from mmga.training.data.subject import Subject
from mmga.training.data.teaching_case import LesionMark
from mmga.training.data.tissues import blur, remove_contrast
from mmga.training.from_reads.case_bodies import OutlinedCase, simulated
from mmga.training.learning.specimens import Specimen
from mmga.training.learning.unet_samples import UNetSample, cut_block, place_on_gland
from mmga.training.simulation.lesions import clouds

_LESIONS = 3
_NORMAL = 2
_REHEARSED = 3
"""The blocks of a batch."""
_WHOLE_BLOCK = (LEVELS, PIXELS, PIXELS)
_SMALL_BLOCK = (20, 40, 40)
_ERROR_WEIGHT = 3
"""A case that the served U-Net gets wrong is drawn this much more often."""
_MOST_HOSTS = 48
_POOL = 24
_LESION_LOGIT = 5.0
_NORMAL_LOGIT = -2.0
"""A real case's logits are taken at least this far. Beyond that, the served ones stand."""
_GLAND_VOXELS = 1000


class Trainee(nn.Module):
    """The U-Net with its batch norms and its last layer fixed: a few patients must not move what the scorers read."""

    def __init__(self, unet: UNet) -> None:
        super().__init__()
        self.unet = unet
        unet.classify.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        """It stays in evaluation mode."""
        return super().train(False)


@dataclass(frozen=True)
class _Real:
    specimen: Specimen
    mark: LesionMark
    served_is_right: bool


class _Outputs(NamedTuple):
    masks: Tensor
    logit: Tensor
    seen_share: Tensor
    """Its logit, or zero without that network."""


class ReadsTask:
    """Gives the loss of each step. ``unet`` starts as a copy of the served one, and learns."""

    def __init__(
        self, cases: Sequence[OutlinedCase], unet: UNet, served: Networks, runtime: Runtime, rng: Generator
    ) -> None:
        self.network = Trainee(runtime.place(unet, training=True))
        self._served = served
        self._runtime = runtime
        self._rng = rng
        real = [_Real(it.as_scanned(), it.mark, it.served_is_right) for it in cases]
        self._lesions = [each for each in real if each.specimen.lesion_mm]
        self._normal = [each for each in real if not each.specimen.lesion_mm]
        normal = [case for case, each in zip(cases, real, strict=True) if not each.specimen.lesion_mm]
        self._hosts = [
            _with_plain_copy(normal[index].as_host()) for index in rng.permutation(len(normal))[:_MOST_HOSTS]
        ]
        self._rehearsed: deque[Specimen] = deque((self._simulate() for _ in range(_POOL // 3)), maxlen=_POOL)

    def loss_at(self, step: int) -> Tensor:
        """See :func:`~mmga.training.learning.fitting.fit`."""
        rng = self._rng
        self._rehearsed.append(self._simulate())
        shape = _WHOLE_BLOCK if step % 3 == 0 else _SMALL_BLOCK
        real = [*self._draw(self._lesions, _LESIONS), *self._draw(self._normal, _NORMAL)]
        rehearsed = [self._rehearsed[index] for index in rng.integers(len(self._rehearsed), size=_REHEARSED)]
        samples = [self._block(each, shape) for each in [*(each.specimen for each in real), *rehearsed]]
        with torch.no_grad():
            served = self._run(self._served.unet, samples)
        own = self._run(self.network.unet, samples)

        lesion = torch.from_numpy(np.stack([each.labels for each in samples])).to(own.logit.device) == Organ.LEFT_LESION
        losses = []
        for index, sample in enumerate(samples):
            its_own, its_served = (_Outputs(*(each[index] for each in outputs)) for outputs in (own, served))
            if index < _LESIONS and sample.abnormal:
                losses.append(_lesion_loss(its_own, its_served, lesion[index], real[index].mark))
            elif _LESIONS <= index < len(real) and not real[index].served_is_right:
                losses.append(_keeping_loss(its_own, _without_lesion(its_served), has_lesion=False))
            else:
                losses.append(_keeping_loss(its_own, its_served, has_lesion=sample.abnormal))
        return torch.stack(losses).mean()

    def _draw(self, cases: Sequence[_Real], count: int) -> list[_Real]:
        weights = np.array([1 if each.served_is_right else _ERROR_WEIGHT for each in cases])
        return [cases[index] for index in self._rng.choice(len(cases), count, p=weights / weights.sum())]

    def _block(self, specimen: Specimen, shape: tuple[int, int, int]) -> UNetSample:
        [side] = specimen.subject.gland_mm
        return cut_block(place_on_gland(specimen, side, self._rng), shape, self._rng)

    def _simulate(self) -> Specimen:
        """A site may scan without contrast only, so some specimens get patches of it."""
        rng = self._rng
        specimen = simulated(self._hosts[rng.integers(len(self._hosts))], lesion=rng.random() < 0.8, rng=rng)
        if rng.random() < 0.35:
            hu = specimen.body.hu
            soft = ((blur(hu, 1.0) + 40) / 70).clip(0, 1)
            hu += soft * (clouds(specimen.body, 25, rng).numpy() * 45 + rng.uniform(20, 90)).clip(0)
        return specimen

    def _run(self, unet: UNet, samples: Sequence[UNetSample]) -> _Outputs:
        runtime = self._runtime
        images = torch.from_numpy(np.stack([each.image for each in samples])).to(runtime.device, runtime.dtype)
        with runtime.autocast():
            fine, context = unet(images)
            masks = unet.masks(fine)
            logit = unet.classify(unet.embedding(context)).float()[:, 0]
        if self._served.seen_share is None:
            return _Outputs(masks, logit, torch.zeros_like(logit))
        in_scan = torch.from_numpy(np.stack([each.in_scan for each in samples]))
        seen_share = self._served.seen_share(context.cpu(), masks[:, 0].sigmoid().cpu(), in_scan)
        return _Outputs(masks, logit, seen_share.to(runtime.device))


def _with_plain_copy(host: Subject) -> Subject:
    body = host.body
    return replace(host, plain_hu=remove_contrast(body.hu, blur(body.hu, 1.0), body.labels))


def _keeping_loss(own: _Outputs, served: _Outputs, *, has_lesion: bool) -> Tensor:
    """Keep to the served outputs. The peak decides the verdict, so it costs more when it moves away from the truth."""
    rise = peak(own.masks[1:]) - peak(served.masks[1:])
    harm = functional.relu(-rise if has_lesion else rise)
    return (
        _voxel_loss(own.masks, served.masks.sigmoid())
        + 0.3 * functional.smooth_l1_loss(rise, torch.zeros_like(rise))
        + harm.sum()
        + 0.3 * functional.smooth_l1_loss(own.logit, served.logit)
        + functional.smooth_l1_loss(own.seen_share, served.seen_share)
    )


def _without_lesion(served: _Outputs) -> _Outputs:
    """Take back whatever the served outputs say of a lesion."""
    gland, lesion = served.masks
    masks = torch.stack([gland, lesion.clamp(max=_NORMAL_LOGIT)])
    return served._replace(masks=masks, logit=served.logit.clamp(max=_NORMAL_LOGIT))


def _lesion_loss(own: _Outputs, served: _Outputs, lesion: Tensor, mark: LesionMark) -> Tensor:
    """The lesion must hold a peak. Without an outline, nothing is taught of where it ends."""
    own_peak, served_peak = (peak(each.masks[1:].masked_fill(~lesion, -20)) for each in (own, served))
    loss = 0.5 * functional.smooth_l1_loss(own_peak, served_peak.clamp(min=_LESION_LOGIT))
    loss = loss + 0.15 * functional.smooth_l1_loss(own.logit, served.logit.clamp(min=_LESION_LOGIT))
    if mark is not LesionMark.NONE:
        loss = loss + functional.softplus(-own.masks[:, lesion]).mean()
    if mark is LesionMark.OUTLINE:
        target = torch.stack([torch.maximum(served.masks[0].sigmoid(), lesion), lesion.float()])
        loss = loss + _voxel_loss(own.masks, target)
    return loss


def _voxel_loss(logits: Tensor, target: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, target, reduction="sum") / _GLAND_VOXELS
