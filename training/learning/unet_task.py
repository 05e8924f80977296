"""What the U-Net learns from: blocks around one gland, with its masks and whether it has a lesion."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from mmga.inference.backend.loading import load_network
from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.findings import Side
from mmga.inference.networks import UNET_NAME
from mmga.inference.segmentation.roi import LEVELS, PIXELS
from mmga.inference.segmentation.seen_share import SEEN_SHARE_NAME, SeenShareNetwork
from mmga.inference.segmentation.unet import CONTEXT_WIDTH, UNet, peak
from mmga.training.data.body import Organ
from mmga.training.data.subject import Subject
from mmga.training.learning.mining import HardNegatives
from mmga.training.learning.specimens import SpecimenPool
from mmga.training.learning.unet_samples import Placement, UNetSample, cut_block, place_on_gland, place_on_neighbour
from mmga.weights.manifest import Bundle

BATCH = 8
_UNKNOWN = -100
_MODEL_LABELLED_WEIGHT = 0.5
_WHOLE_BLOCK = (LEVELS, PIXELS, PIXELS)
_SMALL_BLOCK = (24, 48, 48)
"""Two batches in three leave out the block's rim, which holds little and costs a third."""
_MISLED_LOGIT = -1.5
_MISSED_VOXEL_WEIGHT = 0.62
"""Tversky's weight of a missed voxel, where a false one has the rest. At a half, which is Dice, outlines run small."""


class UNetTrainee(nn.Module):
    """The U-Net and the seen-share network, with a head for the neighbouring organs that does not ship."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet()
        self.seen_share = SeenShareNetwork()
        self.organs = nn.Conv3d(CONTEXT_WIDTH, len(Organ), 1)


class UNetTask:
    def __init__(self, pool: SpecimenPool, runtime: Runtime, rng: Generator) -> None:
        self._pool = pool
        self._runtime = runtime
        self._rng = rng
        self._hard_negatives = HardNegatives[Placement](rng, share=0.14)
        self.network = runtime.place(UNetTrainee(), training=True)

    @staticmethod
    def reduce(subject: Subject) -> Subject:
        """What this task needs to keep of a patient."""
        return subject.crop(subject.midpoint_mm, (150, 120, 120)).packed()

    def start_from(self, bundle: Bundle) -> None:
        load_network(self.network.unet, bundle, UNET_NAME)
        if SEEN_SHARE_NAME in bundle.manifest.sha256:
            load_network(self.network.seen_share, bundle, SEEN_SHARE_NAME)

    def loss_at(self, step: int) -> Tensor:
        # Some are as wide as those with a large mass, or the edge of the body would give such a mass away.
        reach_mm = (140, 100, 85) if step % 16 == 0 else (92, 58, 54)
        self._pool.refresh(lesion_rate=0.6, reach_mm=reach_mm, every=2, step=step)
        shape = _WHOLE_BLOCK if step % 3 == 0 else _SMALL_BLOCK
        samples = [cut_block(self._place(), shape, self._rng) for _ in range(BATCH)]
        unet = self.network.unet
        with self._runtime.autocast():
            fine, context = unet(self._tensor([it.image for it in samples]).to(self._runtime.dtype))
            masks = unet.masks(fine, torch.default_generator)
            organs = self.network.organs(context).float()
            logits = unet.classify(unet.embedding(context)).float()[:, 0]
        self._mine(samples, peak(masks[:, 1].detach()))

        labels = self._tensor([it.labels for it in samples])
        lesion = labels == Organ.LEFT_LESION
        abnormal = self._tensor([it.abnormal for it in samples]).float()
        exact = self._tensor([it.placement.specimen.exact for it in samples])
        coarse = labels[:, ::2, 1::4, 1::4].long()
        coarse[~self._tensor([it.placement.specimen.subject.organs_known for it in samples])] = _UNKNOWN
        return (
            _mask_loss(
                masks[:, 0], lesion | (labels == Organ.LEFT_GLAND), torch.where(exact, 1, _MODEL_LABELLED_WEIGHT)
            )
            + _mask_loss(masks[:, 1], lesion, torch.ones_like(logits))
            + _peak_loss(masks[:, 1], lesion, abnormal)
            + 0.5 * functional.cross_entropy(organs, coarse, reduction="sum") / coarse.numel()
            + 0.5 * functional.binary_cross_entropy_with_logits(logits, abnormal * 0.98 + 0.01)
            + self._seen_share_loss(samples, context, masks[:, 0].detach().sigmoid())
        )

    def _tensor(self, values: ArrayLike) -> Tensor:
        return torch.from_numpy(np.array(values)).to(self._runtime.device)

    def _place(self) -> Placement:
        """A hard negative, an untouched gland or its neighbour, or most often a simulated patient's gland."""
        rng = self._rng
        mined = self._hard_negatives.draw()
        if mined:
            return replace(mined, centre_mm=mined.centre_mm + rng.normal(0, (3, 3, 0)))
        side = Side.LEFT if rng.random() < 0.6 else Side.RIGHT
        if rng.random() < 0.17:
            place = place_on_gland if rng.random() < 0.45 else place_on_neighbour
            return place(self._pool.draw_untouched(), side, rng)
        specimen = self._pool.draw()
        is_wide = specimen.body.hu.shape[1] * specimen.body.spacing_mm[1] > 150
        if side not in specimen.lesion_mm and is_wide and rng.random() < 0.5:
            return place_on_neighbour(specimen, side, rng)
        return place_on_gland(specimen, side, rng)

    def _mine(self, samples: Sequence[UNetSample], peaks: Tensor) -> None:
        for sample, logit in zip(samples, peaks.tolist(), strict=True):
            if logit > _MISLED_LOGIT and sample.placement.side not in sample.placement.specimen.lesion_mm:
                self._hard_negatives.add(sample.placement)

    def _seen_share_loss(self, samples: Sequence[UNetSample], context: Tensor, gland: Tensor) -> Tensor:
        logits = self.network.seen_share(context, gland, self._tensor([it.in_scan for it in samples]))
        shares = self._tensor([it.seen_share for it in samples]).float()
        return functional.binary_cross_entropy_with_logits(logits, shares.nan_to_num(), shares.isfinite().float())


def _peak_loss(logits: Tensor, lesion: Tensor, abnormal: Tensor) -> Tensor:
    """Dice alone teaches it to give up on a faint nodule. So each lesion must hold a peak, and a normal block none."""
    counted = lesion | (abnormal == 0)[:, None, None, None]
    peaks = peak(logits.masked_fill(~counted, -20))
    return functional.binary_cross_entropy_with_logits(peaks, abnormal * 0.98 + 0.01)


def _mask_loss(logits: Tensor, mask: Tensor, weight: Tensor) -> Tensor:
    """Cross-entropy and Tversky's overlap. A block counts for much less than its volume, or large masses would rule."""
    target = mask.float()
    probability = logits.sigmoid()
    volume = target.sum(dim=(1, 2, 3))
    share = weight * torch.where(volume > 0, volume + 100, 400) ** -0.8
    overlap = ((probability * target).sum(dim=(1, 2, 3)) * share).sum()
    total = 2 * (torch.lerp(probability.sum(dim=(1, 2, 3)), volume, _MISSED_VOXEL_WEIGHT) * share).sum()
    entropy = functional.binary_cross_entropy_with_logits(logits, target, reduction="none").mean(dim=(1, 2, 3))
    return 10 * (entropy * weight).mean() + 1 - (2 * overlap + 1) / (total + 1)
