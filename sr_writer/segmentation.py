"""The outline of a lesion or a gland as a binary Segmentation (PS3.3 A.51), on the pixels of its source slices."""

from collections.abc import Sequence

import numpy as np
from highdicom import AlgorithmIdentificationSequence, seg
from highdicom.color import CIELabColor
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid

from mmga.inference.data.findings import Algorithm, Lesion, Side, SideFinding, StudyFindings
from mmga.inference.data.measurements import OutlinedSlice
from mmga.inference.data.study import Slice
from mmga.inference.dicom.identity import derived_uid
from mmga.inference.dicom.slices import DicomSlice
from mmga.sr_writer import concepts, wording
from mmga.sr_writer.canvas import YELLOW
from mmga.sr_writer.equipment import MODEL_NAME, SERIAL_NUMBER
from mmga.sr_writer.measurement_groups import TrackingUids
from mmga.sr_writer.objects import common_arguments
from mmga.sr_writer.source import read_sound
from mmga.sr_writer.source_datasets import SourceDatasets, decimals
from mmga.sr_writer.source_slice import describe_slice

_SECOND_SERIES_OFFSET = 100
_GLAND_SERIES_OFFSET = 200
_INHERITED = (
    "FrameOfReferenceUID",
    "LossyImageCompression",
    "LossyImageCompressionRatio",
    "LossyImageCompressionMethod",
)


def segmentations(findings: StudyFindings, *, series_number: int, tracking_uids: TrackingUids) -> list[Dataset]:
    """A series for each outlined lesion, then gland, since the two sides may come from different series."""
    objects = []
    for main_number, (side, finding) in enumerate(findings.sides.items(), start=series_number):
        for rank, lesion in enumerate(finding.lesions):
            if _drawn(lesion):
                number = main_number + rank * _SECOND_SERIES_OFFSET
                segment = _segment(side, finding, lesion, findings.algorithm, tracking_uids[side][rank])
                nearby = [each.slice for each in lesion.outline] + [each.slice for each in lesion.above + lesion.below]
                header = _shared_header(lesion.key_slice, nearby)
                objects.append(_segmentation(findings, side, segment, _drawn(lesion), header, series_number=number))
    for number, side in enumerate(Side, start=series_number + _GLAND_SERIES_OFFSET):
        outline = findings.gland_outlines.get(side)
        if outline:
            segment = _gland_segment(side, findings.sides[side], findings.algorithm)
            header = _shared_header(outline[0].slice, [each.slice for each in outline])
            objects.append(_segmentation(findings, side, segment, outline, header, series_number=number))
    return objects


def _drawn(lesion: Lesion) -> list[OutlinedSlice]:
    return [outlined for outlined in lesion.outline if outlined.part.any()]


def _segmentation(
    findings: StudyFindings,
    side: Side,
    segment: seg.SegmentDescription,
    outline: Sequence[OutlinedSlice],
    shared: Dataset,
    *,
    series_number: int,
) -> Dataset:
    finding = findings.sides[side]
    sources = SourceDatasets([describe_slice(each.slice) for each in outline], study_uid=findings.study_uid)
    for image, outlined in zip(sources.images, outline, strict=True):
        image.update(shared)
        image.ImagePositionPatient = decimals(*outlined.slice.plane.origin_mm)
    segmentation = seg.Segmentation(
        sources.images,
        np.stack([outlined.mask for outlined in outline]),
        "BINARY",
        [segment],
        series_instance_uid=generate_uid(None),
        series_number=series_number,
        instance_number=1,
        device_serial_number=SERIAL_NUMBER,
        content_label="MMGA_UNCERTAIN" if finding.side_uncertain else f"MMGA_{side.name}",
        content_description=segment.SegmentLabel,
        **common_arguments(findings),
    )
    segmentation.ImageComments = f"{wording.impression(findings)} {findings.algorithm.notice}"
    sources.cite_sources(segmentation)
    return segmentation


def _shared_header(key: Slice, nearby: Sequence[Slice]) -> Dataset:
    """The key slice's values are used for all slices, whose orientations may differ by rounding."""
    header = read_sound(key.image.path, _INHERITED)
    header.pop("SpecificCharacterSet", None)
    header.setdefault("FrameOfReferenceUID", derived_uid(key.image.series_uid, "frame of reference"))
    steps_mm = np.array([key.plane.column_step_mm, key.plane.row_step_mm])
    axes = steps_mm / np.linalg.norm(steps_mm, axis=1, keepdims=True)
    header.ImageOrientationPatient = decimals(*axes.round(8).ravel())
    known_mm = key.thickness_mm if isinstance(key, DicomSlice) else None
    header.SliceThickness = decimals(known_mm or _step_mm(nearby, normal=np.cross(*axes).tolist()))
    return header


def _step_mm(slices: Sequence[Slice], *, normal: list[float]) -> float:
    """The least distance between the slices, for the thickness that a segmentation must have and a CT need not."""
    heights_mm = np.unique(np.round([np.dot(each.plane.origin_mm, normal) for each in slices], 3))
    return float(min(np.diff(heights_mm).round(3), default=1))


def _segment(
    side: Side, finding: SideFinding, lesion: Lesion, algorithm: Algorithm, tracking_uid: str
) -> seg.SegmentDescription:
    segment = seg.SegmentDescription(
        1,
        wording.lesion_name(side, finding, lesion),
        codes.SCT.MorphologicallyAbnormalStructure,
        concepts.finding_type(lesion),
        "AUTOMATIC",
        _identified(algorithm),
        tracking_uid=tracking_uid,
        tracking_id=wording.lesion_name(side, finding, lesion),
        anatomic_regions=[concepts.gland(side, finding)],
        display_color=CIELabColor.from_rgb(*YELLOW),
    )
    segment.SegmentDescription = f"{wording.label(side, finding, lesion)} {algorithm.notice}"
    return segment


def _gland_segment(side: Side, finding: SideFinding, algorithm: Algorithm) -> seg.SegmentDescription:
    gland = concepts.gland(side, finding)
    category = codes.SCT.AnatomicalStructure
    return seg.SegmentDescription(1, gland.meaning, category, gland, "AUTOMATIC", _identified(algorithm))


def _identified(algorithm: Algorithm) -> AlgorithmIdentificationSequence:
    return AlgorithmIdentificationSequence(MODEL_NAME, codes.DCM.ArtificialIntelligence, algorithm.version)
