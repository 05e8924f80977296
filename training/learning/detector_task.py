"""What a detector learns from: boxes, and organ masks that make its features learn faster and can label new volumes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from mmga.inference.networks import DETECTOR_NAMES
from mmga.inference.steps.detectors import (
    BOX_MARGIN_PX,
    CLASSES,
    FINE_LAYER,
    NECK_LAYER,
    build_detector,
    with_positions,
)
from mmga.inference.steps.slices_of_interest import SliceClassifier
from mmga.training.data.body import GLAND, LESION, Organ
from mmga.training.data.subject import Subject
from mmga.training.learning.background import Background, BackgroundBoxes, BoxRow
from mmga.training.learning.mining import HardNegatives
from mmga.training.learning.samples import TrainingImage, draw_ends, take_view
from mmga.training.learning.specimens import Specimen, SpecimenPool
from mmga.training.simulation.imaging import box_around
from mmga.weights.manifest import Bundle

BATCH = 32
LABELLER_NAME = "labeller"
ADRENAL_LABELS = [(GLAND if kind == "gland" else LESION)[side] for side, kind in CLASSES]
_SMALL_GRID = replace(GLAND_GRID, rows=96, columns=128)
_TINY_GRID = replace(GLAND_GRID, rows=64, columns=96)
_UNKNOWN = -100
_SMALLEST_LESION_PX = 18
_SMALLEST_GLAND_PX = 6
_IMAGES_A_SPECIMEN = 2
_UNTOUCHED_SHARE = 0.2
_MISLED = 0.15
"""With this confidence in a lesion that is not there, an image is a hard negative."""
_LESION_CLASSES = [i for i, (_, kind) in enumerate(CLASSES) if kind == "lesion"]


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


class Labeller(nn.Module):
    """A slice classifier, and a detector with its mask heads. A bundle keeps them, to label with and to train on."""

    def __init__(self) -> None:
        super().__init__()
        self.classifier = SliceClassifier()
        self.trainee = DetectorTrainee()


@dataclass(frozen=True)
class _Level:
    """Where an image is taken."""

    specimen: Specimen
    z_mm: float
    ends: tuple[int, int]


class DetectorTask:
    grids: tuple[Grid, ...] = (GLAND_GRID, _SMALL_GRID, _SMALL_GRID)
    """Batches take turns among these. Most leave out the grid's rim, which holds little and costs much."""

    def __init__(
        self, pool: SpecimenPool, runtime: Runtime, rng: Generator, background: Background = Background.NONE
    ) -> None:
        self._pool = pool
        self._runtime = runtime
        self._rng = rng
        self._hard_negatives = HardNegatives[_Level](rng, share=0.1)
        self._background = None if background is Background.NONE else BackgroundBoxes(background, rng)
        self.network = runtime.place(DetectorTrainee(background=bool(self._background)), training=True)
        self.network.detector.args = SimpleNamespace(box=4.0, cls=2.5, dfl=1.0)  # type: ignore[assignment]
        self._box_loss = v8DetectionLoss(self.network.detector, tal_topk=5)
        self._box_loss.nc = self._box_loss.assigner.num_classes = len(CLASSES) + bool(self._background)
        self._box_loss.assigner.register_forward_hook(_raise_targets)

    @staticmethod
    def reduce(subject: Subject) -> Subject:
        """What this task needs to keep of a patient: a column around the glands, the whole length of the scan."""
        return subject.crop(subject.midpoint_mm, (125, 100, 2000)).packed()

    def start_from(self, bundle: Bundle) -> None:
        """From the bundle's first detector, with the mask heads of its labeller."""
        self.network.load_state_dict(load_network(Labeller(), bundle, LABELLER_NAME).trainee.state_dict())
        load_network(self.network.detector, bundle, DETECTOR_NAMES[0])

    def loss_at(self, step: int) -> Tensor:
        self._pool.refresh(lesion_rate=0.55, reach_mm=(110, 88, 58), every=3, step=step)
        grid = self.grids[step % len(self.grids)]
        levels = [level for _ in range(BATCH // _IMAGES_A_SPECIMEN) for level in self._draw_levels()]
        views = [self._take(level, grid) for level in levels]
        rows = [(i, kind, *row) for i, view in enumerate(views) for kind, row in self._with_background(_boxes(view))]
        device = self._runtime.device
        with self._runtime.autocast():
            raw, organs, adrenals = self.network(self._runtime.images(np.stack([view.image for view in views])))
        raw = in_float32(raw)
        self._mine(levels, raw["scores"].detach()[:, _LESION_CLASSES].amax(dim=(1, 2)).sigmoid())
        truth = torch.tensor(rows, device=device).reshape(-1, 6).float()
        box_loss, _ = self._box_loss(raw, {"batch_idx": truth[:, 0], "cls": truth[:, 1], "bboxes": truth[:, 2:]})

        labels = torch.from_numpy(np.stack([view.labels * view.in_field for view in views])).to(device)
        coarse = labels[:, 2::4, 2::4].long()
        coarse[~torch.tensor([level.specimen.subject.organs_known for level in levels], device=device)] = _UNKNOWN
        organ_loss = functional.cross_entropy(organs, coarse, reduction="sum") / coarse.numel()
        total: Tensor = box_loss.sum() / BATCH + 2 * organ_loss + 2 * _mask_loss(adrenals, labels)
        return total

    def _mine(self, levels: Sequence[_Level], confidences: Tensor) -> None:
        for level, confidence in zip(levels, confidences.tolist(), strict=True):
            if confidence >= _MISLED and not level.specimen.lesion_mm:
                self._hard_negatives.add(level)

    def _with_background(self, boxes: list[tuple[int, BoxRow]]) -> list[tuple[int, BoxRow]]:
        if not self._background:
            return boxes
        lesions = [row for kind, row in boxes if CLASSES[kind][1] == "lesion"]
        for row in lesions:
            self._background.note_lesion(row)
        extra = None if lesions else self._background.draw()
        return [*boxes, (len(CLASSES), extra)] if extra else boxes

    def _draw_levels(self) -> list[_Level]:
        """A few of one specimen, which then stays in the processor's cache. Some give way to hard negatives."""
        untouched = self._rng.random() < _UNTOUCHED_SHARE
        specimen = self._pool.draw_untouched() if untouched else self._pool.draw()
        return [
            self._hard_negatives.draw()
            or _Level(specimen, self._draw_height(specimen, untouched), draw_ends(GLAND_GRID, self._rng))
            for _ in range(_IMAGES_A_SPECIMEN)
        ]

    def _draw_height(self, specimen: Specimen, untouched: bool) -> float:
        """Through a lesion, through a gland or just past it. In an untouched patient, also far from the glands."""
        rng = self._rng
        draw = rng.random()
        lesions = list(specimen.lesion_mm.values())
        if lesions and draw < 0.5:
            heights_mm = lesions[rng.integers(len(lesions))][:, 2]
            return float(rng.uniform(heights_mm[0] - 1, heights_mm[-1] + 1))
        if untouched and draw < 0.2:
            return rng.uniform(0, len(specimen.body.hu) * specimen.body.spacing_mm[2])
        gland_mm = specimen.subject.gland_mm[Side.LEFT if rng.random() < 0.5 else Side.RIGHT]
        z_mm = float(gland_mm[rng.integers(len(gland_mm)), 2])
        if untouched and draw < 0.7:
            return z_mm + rng.normal(-20, 35)
        return z_mm + rng.normal(0, 5 if rng.random() < 0.6 else 22)

    def _take(self, level: _Level, grid: Grid) -> TrainingImage:
        midpoint_mm = np.array([*level.specimen.subject.midpoint_mm[:2], level.z_mm])
        return take_view(level.specimen.body, midpoint_mm, grid, jitter_mm=6, rng=self._rng, ends=level.ends)


class TrunkTask(DetectorTask):
    """Mostly close views of the glands, where the hard choices are, at two thirds of the cost."""

    grids = (GLAND_GRID, _TINY_GRID, _TINY_GRID, _SMALL_GRID, _TINY_GRID, _TINY_GRID, _SMALL_GRID, _TINY_GRID)


def _raise_targets(_: nn.Module, __: object, assigned: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """YOLO aims a confidence at its box's IoU, which is low for a thin gland however plain it is. Aim higher."""
    labels, boxes, scores, *rest = assigned
    return labels, boxes, scores.sqrt(), *rest


def _boxes(view: TrainingImage) -> list[tuple[int, BoxRow]]:
    """For each side, its lesion if the slice shows one, or else its gland, with its class."""
    visible = view.labels * view.in_field
    found = []
    rows, columns = visible.shape
    for side in Side:
        kind = "lesion"
        mask = visible == LESION[side].value
        if np.count_nonzero(mask) < _SMALLEST_LESION_PX:
            kind = "gland"
            mask |= visible == GLAND[side].value
        box = box_around(mask)
        if box and np.count_nonzero(mask) >= _SMALLEST_GLAND_PX:
            x, y = box.centre
            width = box.width + 2 * BOX_MARGIN_PX
            height = box.height + 2 * BOX_MARGIN_PX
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
