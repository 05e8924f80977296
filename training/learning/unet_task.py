"""What the U-Net learns from: blocks around one gland, with its masks and whether it has a lesion."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor, nn
from torch.nn import functional

from mmga.inference.backend.loading import load_network
from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import AIR_HU, Image
from mmga.inference.data.grid import Grid, window
from mmga.inference.segmentation.roi import LEVELS, PIXELS, roi_grid
from mmga.inference.segmentation.unet import CONTEXT_WIDTH, UNet, peak
from mmga.training.data.body import LESION, Labels, Organ
from mmga.training.data.subject import Subject
from mmga.training.learning.samples import MIRRORED, SpecimenPool, degrade
from mmga.training.simulation import imaging
from mmga.weights.manifest import Bundle

BATCH = 8
_UNKNOWN = -100
_DOUBTED = 0.3
"""The weight of a gland's outline that a model drew."""
_SMALLEST_LESION_ML = 0.1


class UNetTrainee(nn.Module):
    """The U-Net with a head for the neighbouring organs, which does not ship."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet()
        self.organs = nn.Conv3d(CONTEXT_WIDTH, len(Organ), 1)


@dataclass(frozen=True)
class _Sample:
    """As a left side."""

    image: Image
    labels: Labels
    abnormal: bool
    organs_known: bool


class UNetTask:
    def __init__(self, pool: SpecimenPool, runtime: Runtime, rng: Generator) -> None:
        self._pool, self._runtime, self._rng = pool, runtime, rng
        self.network = runtime.place(UNetTrainee(), training=True)

    @staticmethod
    def reduce(subject: Subject) -> Subject:
        return subject.crop(subject.midpoint_mm, (150, 120, 110)).packed()

    def start_from(self, bundle: Bundle, name: str) -> None:
        if name in bundle.manifest.sha256:
            load_network(self.network.unet, bundle, name)

    def loss_at(self, step: int) -> Tensor:
        # Some are as wide as those with a large mass, or the edge of the body would give such a mass away.
        self._pool.refresh(lesion_rate=0.55, reach_mm=(140, 100, 85) if step % 6 == 0 else (92, 58, 55))
        samples = [self._draw() for _ in range(BATCH)]
        unet, device = self.network.unet, self._runtime.device
        with self._runtime.autocast():
            fine, context = unet(
                torch.from_numpy(np.stack([it.image for it in samples])).to(device, self._runtime.dtype)
            )
            masks, organs = unet.masks(fine, torch.default_generator), self.network.organs(context).float()
            logits = unet.classify(unet.embedding(context)).float()[:, 0]
        labels = torch.from_numpy(np.stack([it.labels for it in samples])).to(device)
        known = torch.tensor([it.organs_known for it in samples], device=device)
        coarse = labels[:, ::2, 1::4, 1::4].long()
        coarse[~known] = _UNKNOWN
        lesion = labels == Organ.LEFT_LESION
        abnormal = logits.new_tensor([it.abnormal for it in samples])
        return (
            _mask_loss(masks[:, 0], lesion | (labels == Organ.LEFT_GLAND), torch.where(known, 1, _DOUBTED))
            + _mask_loss(masks[:, 1], lesion, torch.ones_like(logits))
            + _peak_loss(masks[:, 1], lesion, abnormal)
            + 0.5 * functional.cross_entropy(organs, coarse, reduction="sum") / coarse.numel()
            + 0.5 * functional.binary_cross_entropy_with_logits(logits, abnormal * 0.98 + 0.01)
        )

    def _draw(self) -> _Sample:
        """Centred on the gland with its lesion as the pipeline centres it, or on the lesion alone."""
        rng, specimen = self._rng, self._pool.draw()
        side = Side.LEFT if rng.random() < 0.5 else Side.RIGHT
        centre_mm = specimen.subject.gland_mm[side].mean(axis=0) + rng.normal(0, (3.5, 3.5, 6))
        size_mm, lesion_mm = 0.0, specimen.lesion_mm.get(side)
        wide = specimen.body.hu.shape[1] * specimen.body.spacing_mm[1] > 150
        if lesion_mm is None and wide and rng.random() < 0.55:  # as when the detectors take a neighbour for a mass
            size_mm = rng.uniform(40, 95)
            centre_mm += rng.normal((0.25 if side is Side.LEFT else -0.25, 0, 0.1), 0.15) * size_mm
        elif lesion_mm is not None and rng.random() < 0.8:
            size_mm = float(np.ptp(lesion_mm[:, :2], axis=0).max() * rng.uniform(0.7, 1.25))
            pull = max(rng.random(), size_mm / 45)
            centre_mm += (lesion_mm.mean(axis=0) + rng.normal(0, 3, 3) - centre_mm) * min(pull, 1)
        grid = roi_grid(size_mm)
        offsets_mm = _offsets_mm(grid, rng)
        offsets_mm[0] *= 1 if side is Side.LEFT else -1
        cut = imaging.Cut(
            specimen.body, *(offsets_mm.reshape(3, -1, PIXELS) + centre_mm.astype(np.float32)[:, None, None])
        )
        hu, labels = cut.hu().reshape(offsets_mm.shape[1:]), cut.labels().reshape(offsets_mm.shape[1:])
        labels = labels if side is Side.LEFT else MIRRORED[labels]
        hu, labels = _scan(hu, labels, grid, rng)
        lesion_ml = np.count_nonzero(labels == LESION[Side.LEFT].value) * grid.pixel_mm**2 * grid.step_mm / 1000
        return _Sample(window(hu), labels, bool(lesion_ml >= _SMALLEST_LESION_ML), specimen.subject.organs_known)


def _offsets_mm(grid: Grid, rng: Generator) -> Image:
    """(3, levels, rows, columns): x, y and z from the centre, in another patient who lies otherwise."""
    reach_mm = grid.pixel_mm * PIXELS / 2
    knots = np.stack(np.meshgrid(*[np.linspace(-reach_mm, reach_mm, 5)] * 3, indexing="ij")[::-1], axis=-1)
    turn = Rotation.from_rotvec(rng.normal(0, (0.18, 0.1, 0.2))).as_matrix()
    knots = knots @ (turn + rng.normal(0, 0.05, (3, 3))) * np.exp(rng.normal(0, 0.06))
    knots += rng.normal(0, rng.uniform(0.3, 2), knots.shape)
    field = torch.from_numpy(knots).float().permute(3, 0, 1, 2).contiguous()[None]
    return functional.interpolate(field, (LEVELS, PIXELS, PIXELS), mode="trilinear", align_corners=True)[0].numpy()


def _scan(hu: Image, labels: Labels, grid: Grid, rng: Generator) -> tuple[Image, Labels]:
    """Image the block with some slice thickness, noise, field of view and ends."""
    shown = np.arange(LEVELS)
    if rng.random() < 0.15:
        low, high = (
            (0, rng.integers(LEVELS // 2, LEVELS)) if rng.random() < 0.6 else (rng.integers(LEVELS // 2), LEVELS)
        )
        shown = shown.clip(low, high)
    hu = hu.clip(-350)
    if thick := rng.random() < 0.3 and grid.step_mm < 3.5:
        hu[1:-1] = (hu[:-2] + 2 * hu[1:-1] + hu[2:]) / 4
    # From the point midway between the glands, which lies some way medially.
    across_mm = ((np.arange(PIXELS) - PIXELS / 2) * grid.pixel_mm).astype(np.float32)
    x_mm, y_mm = np.meshgrid(across_mm + 32, across_mm)
    hu = degrade(hu, x_mm, y_mm, grid, rng)
    if thick:  # every second level lies between two slices
        between = np.arange(1 + rng.integers(2), LEVELS - 1, 2)
        hu[between] = (hu[between - 1] + hu[between + 1]) / 2
    if rng.random() < 0.4:
        outside = imaging.outside_field(x_mm, y_mm, *imaging.draw_spine_field(rng))
        hu[:, outside], labels[:, outside] = AIR_HU, Organ.OTHER
    return hu[shown], labels[shown]


def _peak_loss(logits: Tensor, lesion: Tensor, abnormal: Tensor) -> Tensor:
    """Dice alone teaches it to give up on a faint nodule. So each lesion must hold a peak, and a normal block none."""
    counted = lesion | (abnormal == 0)[:, None, None, None]
    return functional.binary_cross_entropy_with_logits(peak(logits.masked_fill(~counted, -20)), abnormal * 0.98 + 0.01)


def _mask_loss(logits: Tensor, mask: Tensor, weight: Tensor) -> Tensor:
    """Cross-entropy and Dice. Dice weighs each block by much less than its volume, or large masses would rule."""
    target, probability = mask.float(), logits.sigmoid()
    volume = target.sum(dim=(1, 2, 3))
    share = weight * torch.where(volume > 0, volume + 100, 400) ** -0.8
    overlap = ((probability * target).sum(dim=(1, 2, 3)) * share).sum()
    total = ((probability.sum(dim=(1, 2, 3)) + volume) * share).sum()
    entropy = functional.binary_cross_entropy_with_logits(logits, target, reduction="none").mean(dim=(1, 2, 3))
    return 10 * (entropy * weight).mean() + 1 - (2 * overlap + 1) / (total + 1)
