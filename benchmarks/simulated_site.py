"""A hospital whose adrenal nodules are mostly small and calcified through, as after tuberculosis or a bleed.

The simulator that trains the shipped weights makes no such mass, so any shipped bundle is new to them. The site's scans
are made from public CT. None of its patients is a test patient.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset

from mmga.inference.data.findings import Side
from mmga.inference.dicom.identity import derived_uid
from mmga.training.data.body import LESION, Body
from mmga.training.data.dataset import Source, Split, find_sources
from mmga.training.data.dicom_export import export_series
from mmga.training.data.subject import Subject
from mmga.training.data.tissues import blur
from mmga.training.learning.pseudo_labels import LabellingNetworks
from mmga.training.learning.workspace import Workspace
from mmga.training.simulation.lesions import Kind, clouds
from mmga.training.simulation.patients import LesionPlan, simulate
from mmga.training.simulation.scanner import Protocol, Scan
from mmga.weights.manifest import Bundle

_PROTOCOL = Protocol(field_centre_mm=(0, 10), field_mm=240, slice_mm=3, noise_hu=10)
_REACH_MM = (125, 135, 66)


@dataclass(frozen=True)
class SiteStudy:
    """One scan, with the truth that a radiologist would see."""

    patient_id: str
    accession: str
    body: Body
    lesions: dict[Side, tuple[int, float, float]]
    """The slice, the column and the row of each one's middle."""

    def images(self) -> list[Dataset]:
        """From the feet up. The same study always has the same UIDs."""
        study_uid = derived_uid("simulated site", self.accession)
        return export_series(
            self.body,
            patient_name=f"SIMULATED^{self.patient_id}",
            patient_id=self.patient_id,
            accession_number=self.accession,
            study_uid=study_uid,
            series_uid=derived_uid(study_uid, "series"),
        )


def public_patients(data: Path, role: Split, count: int, workspace: Workspace) -> Iterator[tuple[Source, Subject]]:
    """Up to so many patients of a role whose volumes hold both glands whole, those with people's masks first."""
    sources = {source.patient: source for source in find_sources(data) if source.role is role}
    networks = LabellingNetworks.load(Bundle.open())
    for source in sorted(sources.values(), key=lambda source: (not source.labelled, zlib.crc32(source.name.encode()))):
        workspace.prepare(source)
        workspace.label(source, networks)
        subject = workspace.subject(source)
        if subject and not subject.cut_off:
            yield source, subject
            count -= 1
            if not count:
                return


def scan_patient(
    subject: Subject, patient_id: str, calcified: Sequence[bool | None], *, seed: int
) -> Iterator[SiteStudy]:
    """A study for each entry: with a calcified mass, with a common one, or for None with no lesion."""
    near = subject.crop(subject.midpoint_mm, _REACH_MM)
    for number, is_calcified in enumerate(calcified):
        rng = np.random.default_rng([seed, zlib.crc32(patient_id.encode()), number])
        side = list(Side)[rng.integers(2)]
        plan = LesionPlan((Kind.ADENOMA, Kind.DENSE)[rng.integers(2)], rng.uniform(10, 18 if is_calcified else 30))
        body = simulate(near, {} if is_calcified is None else {side: plan}, plain=rng.random() < 0.7, rng=rng)
        if is_calcified:
            share = blur((body.labels == LESION[side].value).astype(np.float32), 0.7)
            body.hu[...] += share * (rng.uniform(300, 600) + 60 * clouds(body, 5, rng).numpy() - body.hu)
        z_mm = np.arange(body.z_mm[0], body.z_mm[-1], _PROTOCOL.slice_mm)
        slices = Scan(body, _PROTOCOL, subject.midpoint_mm, z_mm, seed=int(rng.integers(2**31))).stack.slices
        plane = slices[0].plane
        pixel_mm = _PROTOCOL.field_mm / plane.columns
        hu = np.stack([each.hu() for each in slices])
        scanned = Body(hu, np.zeros(hu.shape, np.uint8), (pixel_mm, pixel_mm, _PROTOCOL.slice_mm), plane.origin_mm)
        lesions = {}
        if is_calcified is not None:
            x, y, z = scanned.to_voxels(body.points_mm(LESION[side]).mean(axis=0)).tolist()
            lesions[side] = (round(z), x + 0.5, y + 0.5)
        yield SiteStudy(patient_id, f"{patient_id}-{number + 1}", scanned, lesions)
