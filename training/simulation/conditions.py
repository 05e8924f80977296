"""Common conditions that are no adrenal lesion, but that a detector which has never met them takes for one."""

import cv2
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from mmga.training.data.body import GLAND, Body, Organ
from mmga.training.data.subject import Subject
from mmga.training.data.tissues import FAT_HU, blur
from mmga.training.simulation.imaging import noise
from mmga.training.simulation.lesions import Tissue, clouds


def vary_patient(body: Body, subject: Subject, tissue: Tissue, rng: Generator, *, crowded: bool = False) -> None:
    """In place, on a copy of the subject's body.

    In a ``crowded`` patient, little fat parts the glands from their neighbours, and the liver is often as dark as they.
    """
    if rng.random() < (0.7 if crowded else 0.4):
        _fatten_liver(body, subject, rng, most_hu=100 if crowded else 75)
    for _ in range(rng.integers(1, 3) if crowded else rng.random() < 0.35):
        _lose_fat(body, rng)
    if rng.random() < 0.65:
        _shift_organs(body, tissue.enhancement, rng)
    if rng.random() < 0.15:
        _fill_pleura(body, subject.midpoint_mm, tissue, rng)
    if rng.random() < 0.15:  # oedema, or the dense fat of a wasted patient
        hu = torch.from_numpy(body.hu)
        hu += (-hu).clamp(0, -FAT_HU) * rng.uniform(0.1, 0.45)


def _fatten_liver(body: Body, subject: Subject, rng: Generator, *, most_hu: float) -> None:
    """Patchy fat darkens the liver around its vessels, which then seem to outline a mass."""
    window = body.window(np.add(subject.midpoint_mm, (-110, 0, 0)), (170, 300, 600))
    part = body.crop(window)
    liver = part.labels == Organ.LIVER.value
    if not liver.any():
        return
    enhanced = blur(subject.body.hu[window], 1.0)
    vessels = ((enhanced - np.median(enhanced[liver][::16]) - 10) / 25).clip(0, 1)
    share = torch.from_numpy(blur(liver * (1 - vessels), 1.0)) * (1 + rng.uniform(0, 0.25) * clouds(part, 45, rng))
    hu = torch.from_numpy(part.hu)
    hu.addcmul_(share, (hu / 140 - FAT_HU / 140).clamp_(0, 1), value=rng.uniform(-most_hu, -10))


def _lose_fat(body: Body, rng: Generator) -> None:
    """A lean patient: the organs close in on the fat, and squeeze the glands between them."""
    step = max(round(4 / body.spacing_mm[0]), 1)
    hu = body.hu[:, ::step, ::step]
    labels = body.labels[:, ::step, ::step]
    solid = ((hu > -30) | (hu < -200)) & ~np.isin(labels, list(GLAND.values()))
    sigma_px = rng.uniform(5, 9) / body.spacing_mm[0]
    smooth = ndimage.gaussian_filter(solid.astype(np.float32), (4 / body.spacing_mm[2], *[sigma_px / step] * 2))
    pulls = np.stack(np.gradient(smooth, step, axis=(1, 2))[::-1], axis=-1) * (rng.uniform(1.2, 2.7) * sigma_px**2)
    rows, columns = body.hu.shape[1:]
    pixels = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1).astype(np.float32)
    for index, pull in enumerate(pulls.astype(np.float32)):
        x, y = cv2.split(pixels + cv2.resize(pull, (columns, rows)))
        body.hu[index] = cv2.remap(body.hu[index], x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        body.labels[index] = cv2.remap(body.labels[index], x, y, cv2.INTER_NEAREST)


def _shift_organs(body: Body, enhancement: float, rng: Generator) -> None:
    """A fatty pancreas, a stomach full of water, and other phases of contrast."""
    shifts = np.zeros(256, np.float32)
    shifts[Organ.LIVER] = rng.normal(0, 8)
    shifts[Organ.PANCREAS] = rng.uniform(-45, 10)
    shifts[Organ.STOMACH] = rng.uniform(-30, 20)
    shifts[Organ.AORTA] = rng.normal(0, 4) + enhancement * rng.uniform(0, 120)
    for organs in ([Organ.SPLEEN], [Organ.LEFT_KIDNEY, Organ.RIGHT_KIDNEY], [Organ.VENA_CAVA]):
        shifts[organs] = rng.normal(0, 6 + 20 * enhancement)
    hu = torch.from_numpy(body.hu)
    hu.addcmul_(torch.from_numpy(blur(shifts[body.labels], 1.2)), (hu / 140 - FAT_HU / 140).clamp_(0, 1))


def _fill_pleura(body: Body, midpoint_mm: NDArray[np.float64], tissue: Tissue, rng: Generator) -> None:
    """Fluid in place of the lungs' lowest and rearmost parts."""
    centre_mm = np.add(midpoint_mm, (rng.choice([-70, 0, 70]), rng.uniform(45, 85), 0))
    part = body.crop(body.window(centre_mm, (110, 45, 150)))
    if part.hu.size:
        air = (blur((part.hu < -135).astype(np.float32), 1.5) * 1.6).clip(0, 1)
        fluid = noise(part.hu.shape, rng) * tissue.noise_hu + rng.uniform(0, 25)
        part.hu[...] = np.where(air > 0.3, part.hu.clip(FAT_HU), part.hu) * (1 - air) + fluid * air
