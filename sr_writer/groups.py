"""The measurement groups of a flagged lesion (PS3.16 TID 1410 and TID 1501)."""

import numpy as np
from highdicom import sr
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid

from mmga.inference.findings import Lesion, Side
from mmga.sr_writer import concepts


def finding_site(side: Side) -> sr.FindingSite:
    return sr.FindingSite(concepts.GLAND[side], laterality=concepts.LATERALITY[side])


def lesion_groups(side: Side, lesion: Lesion, *, score: float) -> list[sr.ContentItem]:
    """The box in one group and the numbers in another, under one Tracking UID.

    OHIF needs coordinates on every number, and highdicom allows none on a number in the box's own group.
    """
    x0, y0, x1, y1 = lesion.box_px
    outline_px = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)])
    image = lesion.key_slice.image
    frames = None if image.frame is None else [image.frame]
    source = sr.SourceImageForRegion(image.sop_class_uid, image.sop_instance_uid, frames)
    tracking = sr.TrackingIdentifier(uid=generate_uid(None), identifier=f"Possible {side} adrenal lesion")
    sites = [finding_site(side)]
    box = sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        tracking,
        referenced_region=sr.ImageRegion("POLYLINE", outline_px, source),
        geometric_purpose=codes.SCT.BoundedBy,
        finding_type=codes.SCT.Lesion,
        finding_sites=sites,
    )
    measurements = _measurements(lesion, score, sr.CoordinatesForMeasurement("POLYLINE", outline_px, source))
    numbers = sr.MeasurementsAndQualitativeEvaluations(
        tracking, finding_type=codes.SCT.Lesion, finding_sites=sites, measurements=measurements
    )
    return [*box, *numbers]


def _measurements(lesion: Lesion, score: float, where: sr.CoordinatesForMeasurement) -> list[sr.Measurement]:
    percent = round(100 * float(score), 1)
    measurements = [
        sr.Measurement(codes.DCM.CertaintyOfFinding, percent, concepts.PERCENT, referenced_coordinates=[where])
    ]
    if lesion.long_axis_mm is not None:
        long_axis = sr.Measurement(
            codes.SCT.LongAxis,
            round(lesion.long_axis_mm),
            codes.UCUM.Millimeter,
            derivation=codes.SCT.Estimated,
            referenced_coordinates=[where],
        )
        measurements.append(long_axis)
    return measurements
