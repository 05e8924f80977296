"""What the uncertainty graph does to Dice, and why: ``python benchmarks/methods/refinement.py DATA WORK``."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from unittest.mock import patch

import numpy as np
from figures import arguments, mean_of, with_interval
from scans import KeptScan, tuning_scans

from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.geometry import Image, Mask
from mmga.inference.measuring import refinement
from mmga.inference.measuring.measure import SAMPLES
from mmga.inference.measuring.outlines import LesionMask
from mmga.inference.segmentation.roi import largest_piece, segment
from mmga.inference.segmentation.unet import UNet
from mmga.training.data.dataset import Source, Split, find_sources
from mmga.training.learning.fitting import Schedule
from mmga.training.learning.stages import Recipe, Stage, run_stage, trained
from mmga.training.learning.unet_task import UNetTask, UNetTrainee
from mmga.training.learning.workspace import Workspace

WEAK = Stage("weak-unet", UNetTask, Schedule(600, 3e-3, cool_down=0.4))
_WEAK_PATIENTS = 9


@dataclass(frozen=True)
class Outlined:
    """A lesion that the U-Net found."""

    patient: str
    outline: LesionMask
    samples: Image
    truth: Mask

    @property
    def wrong(self) -> Mask:
        return self.outline.mask ^ self.truth

    def dice(self, mask: Mask) -> float:
        return float(2 * (mask & self.truth).sum() / (mask.sum() + self.truth.sum()))


def _with_constants(**constants: float) -> Callable[[Outlined], Mask]:
    def refine(lesion: Outlined) -> Mask:
        with patch.multiple(refinement, **constants):
            return refinement.refine(lesion.outline).mask

    return refine


def _with_perfect_doubt(lesion: Outlined) -> Mask:
    """The expectation is one half on every wrong voxel, and is sure of every other."""
    expectation = np.where(lesion.wrong, 0.5, lesion.outline.mask).astype(np.float32)
    return refinement.refine(replace(lesion.outline, expectation=expectation)).mask


VARIANTS: dict[str, Callable[[Outlined], Mask]] = {
    "refined": lambda lesion: refinement.refine(lesion.outline).mask,
    "no graph, but a cut at 0.3": lambda lesion: largest_piece(lesion.outline.expectation > 0.3),
    "unsure from 0.3 bits": _with_constants(UNSURE_BITS=0.3),
    "perfect doubt": _with_perfect_doubt,
    "the usual weight of a voxel's own edge": _with_constants(_OWN_WEIGHT=1.0),
}


def outline_lesions(scans: Iterable[KeptScan], unet: UNet, runtime: Runtime, *, every: int) -> list[Outlined]:
    """The settings were chosen on each third lesion, so those are left out. Of the rest, it takes one in ``every``."""
    sides = [(scan.patient, side) for scan in scans for side in scan.sides.values()]
    lesions = [(patient, side) for patient, side in sides if side.abnormal and side.whole and side.roi_truth.sum() > 50]
    del lesions[::3]
    found = []
    for patient, side in lesions[::every]:
        samples = segment(side.roi, unet, runtime, samples=SAMPLES).lesion
        expectation = samples.mean(axis=0)
        piece = largest_piece(expectation > 0.5)
        if (piece & side.roi_truth).any():
            outline = LesionMask.of(side.roi, expectation, expectation, piece)
            found.append(Outlined(patient, outline, samples, side.roi_truth))
    return found


def report(lesions: Sequence[Outlined], variants: Iterable[str]) -> None:
    before = np.array([lesion.dice(lesion.outline.mask) for lesion in lesions])
    split = np.mean([np.ptp((it.samples[:, it.wrong] > 0.5).astype(int), axis=0).mean() for it in lesions])
    print(f"{len(lesions)} lesions, Dice {before.mean():.3f}. The samples disagree on {split:.2f} of the wrong voxels")
    for name in variants:
        gains = np.array([lesion.dice(VARIANTS[name](lesion)) for lesion in lesions]) - before
        print(f"  {name}: {with_interval(mean_of(gains), [lesion.patient for lesion in lesions])}", flush=True)


def weak_unet(sources: Sequence[Source], workspace: Workspace) -> UNet:
    """From scratch, briefly, on as few patients as the paper's weak one."""
    few = [source for source in sources if source.role is Split.DETECTORS and source.labelled][:_WEAK_PATIENTS]
    run_stage(WEAK, few, [], workspace, Recipe())
    return workspace.runtime().place(trained(WEAK, workspace, UNetTrainee()).unet)


if __name__ == "__main__":
    data, workspace = arguments()
    kept = list(tuning_scans(data, workspace))
    strong = workspace.runtime().place(trained(Recipe().labelling_unet, workspace, UNetTrainee()).unet)
    outlined = outline_lesions(kept, strong, workspace.runtime(), every=2)
    names = list(VARIANTS)
    print("The labelling U-Net")
    report(outlined, names[:2])
    report(outlined[::3], names[2:])
    print("A weak U-Net")
    weak = weak_unet(find_sources(data), workspace)
    report(outline_lesions(kept, weak, workspace.runtime(), every=4), names[:3])
