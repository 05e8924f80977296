"""What a detector learns from: boxes, and organ masks that make its features learn faster and can label new volumes."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from mmga.inference.backend.box_decoding import in_float32
from mmga.inference.backend.loading import load_network
from mmga.inference.backend.runtime import Runtime
from mmga.inference.backend.ultralytics_import import v8DetectionLoss
from mmga.inference.data.findings import Side
from mmga.inference.data.grid import GLAND_GRID, Grid
from mmga.inference.steps.detectors import (
    BOX_MARGIN_PX,
    CLASSES,
    FINE_LAYER,
    NECK_LAYER,
    build_detector,
    with_positions,
)
from mmga.training.data.body import GLAND, LESION, Organ
from mmga.training.data.subject import Subject
from mmga.training.learning.background import Background, BackgroundBoxes, BoxRow
from mmga.training.learning.mining import HardNegatives
from mmga.training.learning.samples import SpecimenPool, TrainingImage, take_view
from mmga.training.simulation.imaging import box_around
from mmga.weights.manifest import Bundle

BATCH = 32
ADRENAL_LABELS = [(GLAND if kind == "gland" else LESION)[side] for side, kind in CLASSES]
_SMALL_GRID = replace(GLAND_GRID, rows=96, columns=128)
_TINY_GRID = replace(GLAND_GRID, rows=64, columns=96)
_UNKNOWN = -100
_SMALLEST_LESION_PX = 18
_SMALLEST_GLAND_PX = 6
_MINE_EVERY, _MINED_SHARE = 12, 0.12


class DetectorTrainee(nn.Module):
    """A detector with heads for masks, and perhaps for a background class. Only the detector ships."""

    def __init__(self, *, background: bool = False) -> None:
        super().__init__()
        self.detector = build_detector()
        self.background = nn.Conv2d(64, 1, 1) if background else None
        if background:
            nn.init.constant_(self.get_parameter("background.bias"), -5)
        self.context = nn.Sequential(nn.Conv2d(64, 32, 1), nn.Upsample(scale_factor=2))
        self.mix = nn.Sequential(nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1), nn.ReLU())
        self.organs = nn.Conv2d(32, len(Organ), 1)
        self.adrenals = nn.Sequential(nn.Conv2d(32, 4 * len(CLASSES), 1), nn.PixelShuffle(2))
        nn.init.constant_(self.get_parameter("adrenals.0.bias"), -4)
        self._features: dict[int, Tensor] = {}
        for index in (FINE_LAYER, NECK_LAYER):
            layer = self.detector.get_submodule(f"model.{index}")
            layer.register_forward_hook(lambda _, __, output, index=index: self._features.update({index: output}))

    def forward(self, images: Tensor) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """The detector's raw output, organ logits at stride 4, and logits for ``ADRENAL_LABELS`` at stride 2."""
        raw = self.detector(with_positions(images))
        if self.background:
            raw["scores"] = torch.cat([raw["scores"], self.background(self._features[NECK_LAYER]).flatten(2)], dim=1)
        mixed = self.mix(self._features[FINE_LAYER] + self.context(self._features[NECK_LAYER]))
        return raw, self.organs(mixed).float(), self.adrenals(mixed).float()


class DetectorTask:
    grids: tuple[Grid, ...] = (GLAND_GRID, _SMALL_GRID, _SMALL_GRID)
    """Batches take turns among these. Most leave out the grid's rim, which holds little and costs much."""

    def __init__(
        self,
        pool: SpecimenPool,
        runtime: Runtime,
        rng: Generator,
        background: Background = Background.NONE,
        mine: bool = False,
    ) -> None:
        self._pool, self._runtime, self._rng = pool, runtime, rng
        self._hard = HardNegatives(pool, runtime, rng) if mine else None
        self._background = None if background is Background.NONE else BackgroundBoxes(background, rng)
        self.network = runtime.place(DetectorTrainee(background=bool(self._background)), training=True)
        self.network.detector.args = SimpleNamespace(box=4.0, cls=2.5, dfl=1.0)  # type: ignore[assignment]
        self._box_loss = v8DetectionLoss(self.network.detector, tal_topk=5)
        self._box_loss.nc = self._box_loss.assigner.num_classes = len(CLASSES) + bool(self._background)
        self._box_loss.assigner.register_forward_hook(_raise_targets)
        self._ahead = ThreadPoolExecutor(1)
        self._next: Future[list[tuple[TrainingImage, bool]]] | None = None

    @staticmethod
    def reduce(subject: Subject) -> Subject:
        """What this task needs to keep of a patient: a column around the glands, the whole length of the scan."""
        return subject.crop(subject.midpoint_mm, (125, 100, 2000)).packed()

    def start_from(self, bundle: Bundle, name: str) -> None:
        load_network(self.network.detector, bundle, name)

    def loss_at(self, step: int) -> Tensor:
        views, known = zip(*(self._next or self._ahead.submit(self._draw_batch, step)).result(), strict=True)
        if self._hard and step % _MINE_EVERY == 0:
            self._hard.mine(self.network.detector)
        rows = [(i, kind, *row) for i, view in enumerate(views) for kind, row in self._with_background(_boxes(view))]
        self._next = self._ahead.submit(self._draw_batch, step + 1)
        device = self._runtime.device
        with self._runtime.autocast():
            raw, organs, adrenals = self.network(self._runtime.images(np.stack([view.image for view in views])))
        raw = in_float32(raw)
        truth = torch.tensor(rows, device=device).reshape(-1, 6).float()
        box_loss, _ = self._box_loss(raw, {"batch_idx": truth[:, 0], "cls": truth[:, 1], "bboxes": truth[:, 2:]})

        labels = torch.from_numpy(np.stack([view.labels * view.in_field for view in views])).to(device)
        coarse = labels[:, 2::4, 2::4].long()
        coarse[~torch.tensor(known, device=device)] = _UNKNOWN
        organ_loss = functional.cross_entropy(organs, coarse, reduction="sum") / coarse.numel()
        total: Tensor = box_loss.sum() / BATCH + 2 * organ_loss + 2 * _mask_loss(adrenals, labels)
        return total

    def _with_background(self, boxes: list[tuple[int, BoxRow]]) -> list[tuple[int, BoxRow]]:
        if not self._background:
            return boxes
        lesions = [row for kind, row in boxes if CLASSES[kind][1] == "lesion"]
        for row in lesions:
            self._background.note_lesion(row)
        extra = None if lesions else self._background.draw()
        return [*boxes, (len(CLASSES), extra)] if extra else boxes

    def _draw_batch(self, step: int) -> list[tuple[TrainingImage, bool]]:
        if step % 2 == 0 or self._pool.is_empty:
            self._pool.refresh(lesion_rate=0.5, reach_mm=(125, 100, 75))
        return [self._draw(self.grids[step % len(self.grids)]) for _ in range(BATCH)]

    def _draw(self, grid: Grid) -> tuple[TrainingImage, bool]:
        """Slices through lesions, through glands, just past them, from anywhere in the scan, and mined ones."""
        rng, specimen = self._rng, self._pool.draw()
        if self._hard and (mined := self._hard.found) and rng.random() < _MINED_SHARE * min(len(mined) / 16, 1):
            specimen, z_mm = mined[rng.integers(len(mined))]
            at_mm = np.append(specimen.subject.midpoint_mm[:2], z_mm + rng.normal(0, 2))
            return take_view(specimen.body, at_mm, grid, jitter_mm=6, rng=rng), specimen.subject.organs_known
        subject, body, draw = specimen.subject, specimen.body, rng.random()
        midpoint_mm = subject.midpoint_mm
        if draw < 0.08:
            body = subject.body if rng.random() < 0.5 else replace(subject.body, hu=subject.plain_hu)
            midpoint_mm[2] = rng.uniform(0, len(body.hu) * body.spacing_mm[2])
        elif draw < 0.45 and (lesions := list(specimen.lesion_mm.values())):
            heights_mm = lesions[rng.integers(len(lesions))][:, 2]
            midpoint_mm[2] = rng.uniform(heights_mm[0] - 1, heights_mm[-1] + 1)
        else:
            gland_mm = subject.gland_mm[Side.LEFT if rng.random() < 0.5 else Side.RIGHT]
            midpoint_mm[2] = gland_mm[rng.integers(len(gland_mm)), 2] + rng.normal(0, 5 if draw < 0.7 else 28)
        return take_view(body, midpoint_mm, grid, jitter_mm=6, rng=rng), subject.organs_known


class TrunkTask(DetectorTask):
    """Mostly close views of the glands, where the hard choices are, at two thirds of the cost."""

    grids = (GLAND_GRID, _TINY_GRID, _TINY_GRID, _SMALL_GRID, _TINY_GRID, _TINY_GRID, _SMALL_GRID, _TINY_GRID)


def _raise_targets(_: nn.Module, __: object, assigned: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """YOLO aims a confidence at its box's IoU, which is low for a thin gland however plain it is. Aim higher."""
    labels, boxes, scores, *rest = assigned
    return labels, boxes, scores.sqrt(), *rest


def _boxes(view: TrainingImage) -> list[tuple[int, BoxRow]]:
    """For each side, its lesion if the slice shows one, or else its gland, with its class."""
    visible, found = view.labels * view.in_field, []
    rows, columns = visible.shape
    for side in Side:
        kind, mask = "lesion", visible == LESION[side].value
        if np.count_nonzero(mask) < _SMALLEST_LESION_PX:
            kind, mask = "gland", mask | (visible == GLAND[side].value)
        if np.count_nonzero(mask) >= _SMALLEST_GLAND_PX and (box := box_around(mask)):
            x, y = box.centre
            width, height = box.width + 2 * BOX_MARGIN_PX, box.height + 2 * BOX_MARGIN_PX
            found.append((CLASSES.index((side, kind)), (x / columns, y / rows, width / columns, height / rows)))
    return found


def _mask_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy and Dice. Dice weighs each image's lesion by less than its area, or large masses would rule."""
    masks = torch.stack([labels == label.value for label in ADRENAL_LABELS], dim=1).view(torch.uint8)
    target = (masks[..., ::2, ::2] + masks[..., 1::2, ::2] + masks[..., ::2, 1::2] + masks[..., 1::2, 1::2]) / 4
    probability = logits.sigmoid()
    area = target.sum(dim=(2, 3))
    weight = (area + 30) ** -0.7
    overlap = ((probability * target).sum(dim=(2, 3)) * weight).sum(dim=0)
    total = ((probability.sum(dim=(2, 3)) + area) * weight).sum(dim=0)
    return 10 * functional.binary_cross_entropy_with_logits(logits, target) + (1 - 2 * overlap / (total + 1e-3)).mean()
