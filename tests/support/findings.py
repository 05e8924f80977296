"""Findings made by hand, on slices whose every pixel is known, for the tests of what is written from them."""

from dataclasses import dataclass, replace

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian

from mmga.inference.data.findings import Algorithm, BoxedSlice, Lesion, SideFinding, StudyFindings, Verdict
from mmga.inference.data.geometry import Box, Plane
from mmga.inference.data.measurements import Change, Contrast, Density, Measurement, OutlinedSlice, Suggestion
from mmga.inference.data.study import ImageRef
from mmga.training.data.body import Body
from mmga.training.data.dicom_export import export_series

ALGORITHM = Algorithm("1.2.3", "ab" * 32, simulated_lesions=True, operating_point="A", threshold=0.41)
STUDY_UID = "1.2.826.0.1.3680043.8.498.1"
SERIES_UID = "1.2.826.0.1.3680043.8.498.2"
CLEAR = SideFinding(Verdict.NOT_FLAGGED, score=0.02, series_uid=SERIES_UID, seen_whole=True)
CUT_OFF = SideFinding(Verdict.NOT_ASSESSED, "the gland is cut off by the top of the scan")
AXIAL = Plane((-127.5, -127.5, 0), (1, 0, 0), (0, 1, 0), 256, 256)
FAT_HU = -100
NODULE_HU = 200
SUGGESTION = Suggestion(
    "ACR 2017",
    "indeterminate-2-to-4-cm",
    "If there is no history of cancer and no earlier imaging, consider an adrenal CT. "
    "If it has been stable for \u2265 1 year, it is probably benign.",
)
CHANGE = Change(f"{STUDY_UID}.9", "20240105", 19.6)


@dataclass(frozen=True)
class NoduleSlice:
    """Fat, with one ball in it."""

    image: ImageRef
    plane: Plane
    nodule_mm: tuple
    diameter_mm: float
    noise_hu: float = 0
    thickness_mm: float | None = None

    def hu(self):
        pixels = np.stack(np.meshgrid(np.arange(self.plane.columns), np.arange(self.plane.rows)), axis=-1) + 0.5
        inside = np.linalg.norm(self.plane.to_patient(pixels) - self.nodule_mm, axis=-1) < self.diameter_mm / 2
        noise = self.noise_hu * np.random.default_rng(0).standard_normal(inside.shape)
        return (np.where(inside, NODULE_HU, FAT_HU) + noise).astype(np.float32)


def write_source(path, **attributes):
    """A header with only these attributes beside its UIDs and numbers."""
    header = Dataset()
    header.update({"SOPClassUID": CTImageStorage, "SOPInstanceUID": f"{SERIES_UID}.1", "StudyInstanceUID": STUDY_UID})
    header.update({"SeriesNumber": 2, "InstanceNumber": 34, **attributes})
    header.file_meta = FileMetaDataset()
    header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    header.save_as(path, enforce_file_format=True)
    return path


def flagged(path, *, x_mm=40, plane=AXIAL, diameter_mm=24, noise_hu=0, neighbours_mm=(15, 5, -5)):
    """A flag on a ball at the patient's x. A neighbour that misses the ball has no box."""
    centre_mm = (x_mm, 20, plane.z_at((x_mm, 20)))
    box_px = plane.box_to_pixels(Box.around(x_mm, 20, width=diameter_mm, height=diameter_mm))

    def cut(rise_mm):
        image = ImageRef(path, SERIES_UID, CTImageStorage, f"{SERIES_UID}.{100 + rise_mm}")
        origin_mm = (*plane.origin_mm[:2], plane.origin_mm[2] + rise_mm)
        raised = Plane(origin_mm, plane.column_step_mm, plane.row_step_mm, plane.rows, plane.columns)
        ball = NoduleSlice(image, raised, centre_mm, diameter_mm, noise_hu)
        return BoxedSlice(ball, box_px if abs(rise_mm) < diameter_mm / 2 else None)

    above, below = (tuple(cut(rise) for rise in neighbours_mm if rise * sign > 0) for sign in (1, -1))
    lesion = Lesion(cut(0).slice, box_px, above, below, centre_mm, diameter_mm)
    return SideFinding(Verdict.FLAGGED, score=0.93, series_uid=SERIES_UID, seen_whole=True, lesion=lesion)


def study_findings(path, left=CLEAR, right=CLEAR, **fields):
    reference = ImageRef(path, SERIES_UID, CTImageStorage, f"{SERIES_UID}.1")
    return StudyFindings(STUDY_UID, reference, ALGORITHM, left, right, **fields)


def with_lesion(finding, **fields):
    return replace(finding, lesion=replace(finding.lesion, **fields))


def measured(finding, **fields):
    """A flag with every number that measuring can add. The calipers span its box."""
    box = finding.lesion.box_px
    x, y = box.centre
    x0, y0, x1, y1 = box
    measurement = Measurement(24.3, 17.8, 5.27, ((x0, y), (x1, y)), ((x, y0), (x, y1)), Density(31.6, 14.2, 0.03))
    lesion = {"measurement": measurement, "long_axis_mm": 24.3, "contrast": Contrast.UNENHANCED}
    finding = with_lesion(finding, **lesion | {"suggestion": SUGGESTION, "change": CHANGE} | fields)
    return replace(finding, gland_ml=9.14, opinions={"forest": 0.81, "fusion": 0.774})


def ball_scan(*, count=9, pixel_mm=(1.25, 1.5), **options):
    """Small CT instances: a body of fat with a 24 mm ball at x = 40 and at x = -40."""
    spacing_mm = (*pixel_mm, 5.0)
    origin_mm = (-80.0, -60.0, -5.0 * (count // 2))
    x, y, z = (origin_mm[axis] + spacing_mm[axis] * np.arange(size) for axis, size in enumerate((128, 100, count)))
    z, y, x = np.meshgrid(z, y, x, indexing="ij")
    hu = np.where(np.hypot(x / 76, (y - 14) / 66) < 1, FAT_HU, -1000).astype(np.float32)
    hu[np.sqrt((np.abs(x) - 40) ** 2 + (y - 20) ** 2 + z**2) < 12] = NODULE_HU
    return export_series(Body(hu, np.zeros(hu.shape, np.uint8), spacing_mm, origin_mm), **options)


def flagged_on(stack, *, x_mm=40, offset=0):
    """A flag, with its outline, on a ball of ``ball_scan`` as it was read. ``offset`` slices from the middle one."""
    index = len(stack.slices) // 2 + offset
    below, key, above = stack.slices[index - 1 : index + 2]
    box_px = key.plane.box_to_pixels(Box.around(x_mm, 20, width=24, height=24))
    outline = []
    for each in stack.slices:
        pixels = np.stack(np.meshgrid(np.arange(each.plane.columns), np.arange(each.plane.rows)), axis=-1) + 0.5
        outline.append(OutlinedSlice(each, (each.hu() > 50) & (each.plane.to_patient(pixels)[..., 0] * x_mm > 0)))
    centre_mm = (x_mm, 20, key.plane.z_at((x_mm, 20)))
    lesion = Lesion(
        key, box_px, (BoxedSlice(above, box_px),), (BoxedSlice(below, None),), centre_mm, 24, tuple(outline)
    )
    return SideFinding(Verdict.FLAGGED, score=0.93, series_uid=stack.series_uid, seen_whole=True, lesion=lesion)


def findings_on(study, left=CLEAR, right=CLEAR):
    return StudyFindings(study.uid, study.reference, ALGORITHM, left, right)
