"""Stacks and NIfTI folders made from bodies in memory."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np

from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import Plane
from mmga.inference.data.study import ImageRef, Stack, Study, UnreadableImageError
from mmga.inference.data.volume import Volume
from mmga.training.data.body import GLAND, LESION
from mmga.training.data.dicom_export import export_series
from mmga.training.simulation.imaging import box_around

THREADS = ThreadPoolExecutor(1)


@dataclass(frozen=True, eq=False)
class MemorySlice:
    pixels: np.ndarray | None
    plane: Plane
    image: ImageRef

    def hu(self):
        if self.pixels is None:
            raise UnreadableImageError(f"instance {self.image.sop_instance_uid} is damaged")
        return self.pixels


def stack_of(body, indices=None, *, uid="1", **fields):
    x, y, z = body.origin_mm
    dx, dy, dz = body.spacing_mm
    slices = [
        MemorySlice(
            body.hu[i],
            Plane((x, y, z + i * dz), (dx, 0, 0), (0, dy, 0), *body.hu.shape[1:]),
            ImageRef(Path(), uid, "", str(i)),
        )
        for i in (range(len(body.hu)) if indices is None else indices)
    ]
    return Stack(uid, tuple(slices), **fields)


def study_of(*stacks, **fields):
    return Study("1.2", ImageRef(Path(), "", "", ""), stacks, **fields)


def ramp_volume(heights_mm, *, unreadable=()):
    """Flat slices whose HU are their height."""
    slices = [
        MemorySlice(
            None if i in unreadable else np.full((40, 40), z, np.float32),
            Plane((-195, -195, z), (10, 0, 0), (0, 10, 0), 40, 40),
            ImageRef(Path(), "1", "", str(i)),
        )
        for i, z in enumerate(heights_mm)
    ]
    return Volume(Stack("1", tuple(slices)), threads=THREADS)


def save_nifti(body, folder, name, *, labelled=True):
    """In the layout that ``mmga train`` reads, and stored RAS, as most tools write it."""
    affine = np.diag([*body.spacing_mm, 1])
    files = {f"labelled/{name}/ct": body.hu, f"labelled/{name}/organs": body.labels}
    for stem, array in (files if labelled else {f"unlabelled/{name}": body.hu}).items():
        path = folder / f"{stem}.nii.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        nibabel.Nifti1Image(array.T[::-1, ::-1].astype(np.int16), affine).to_filename(path)


def cvat_export(body):
    """As in the paper: a box on every slice of a lesion, and on one slice of a normal gland."""
    boxes = [[] for _ in body.hu]
    for side in Side:
        lesion = body.labels == LESION[side]
        gland = body.labels == GLAND[side]
        label, mask = ("abnormal", lesion) if lesion.any() else ("normal", gland)
        for index in np.flatnonzero(mask.any(axis=(1, 2))) if lesion.any() else [gland.sum(axis=(1, 2)).argmax()]:
            boxes[index].append(
                '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(label, *box_around(mask[index]))
            )
    size = 'height="{}" width="{}"'.format(*body.hu.shape[1:])
    images = (f'<image name="{index}.png" {size}>{"".join(each)}</image>' for index, each in enumerate(boxes))
    return f"<annotations><version>1.1</version>{''.join(images)}</annotations>"


def save_boxed(body, folder, name):
    """With a blank patient ID, so that the name gives the role."""
    study = folder / "boxed" / name
    study.mkdir(parents=True)
    for index, image in enumerate(export_series(body, patient_id="")):
        image.save_as(study / f"{index}.dcm", enforce_file_format=True)
    (study / "annotations.xml").write_text(cvat_export(body))
    return study
