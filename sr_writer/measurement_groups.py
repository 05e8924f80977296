"""The measurement groups of a flagged lesion (PS3.16 TID 1410 and TID 1501)."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from highdicom import sr
from numpy.typing import ArrayLike, NDArray
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from mmga.inference.data.findings import Decision, Lesion, Side, SideFinding
from mmga.inference.data.geometry import Box
from mmga.sr_writer import concepts, wording

TrackingUids = dict[Side, list[str]]
"""One for each of a side's lesions, in their order."""


def finding_site(side: Side, finding: SideFinding) -> sr.FindingSite:
    """Give that side's gland as a finding site, with no laterality if the side is uncertain."""
    laterality = None if finding.side_uncertain else concepts.LATERALITY[side]
    return sr.FindingSite(concepts.gland(side, finding), laterality=laterality)


def corners(box: Box) -> NDArray[np.float64]:
    """Give a box as a closed polyline of five (x, y)."""
    x0, y0, x1, y1 = box
    return np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)], np.float64)


def lesion_groups(side: Side, finding: SideFinding, lesion: Lesion, *, tracking_uid: str) -> list[sr.ContentItem]:
    """The box in one group and the numbers in another, under one Tracking UID.

    OHIF needs coordinates on every number, and highdicom allows none on a number in the box's own group.
    """
    tracking = sr.TrackingIdentifier(uid=tracking_uid, identifier=wording.lesion_name(side, finding, lesion))
    sites = [finding_site(side, finding)]
    kind = concepts.finding_type(lesion)
    is_scored = lesion is finding.lesion and finding.decision is not Decision.ADDED
    score = finding.score if is_scored else None  # The score is the side's, and ranks the main lesion that it flagged.
    box = sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        tracking,
        referenced_region=sr.ImageRegion("POLYLINE", corners(lesion.box_px), _key_image(lesion)),
        geometric_purpose=codes.SCT.BoundedBy,
        finding_type=kind,
        finding_sites=sites,
    )
    measurements = list(_measurements(lesion, score))
    if not measurements:  # OHIF fails on a group without coordinates.
        return [*box]
    numbers = sr.MeasurementsAndQualitativeEvaluations(
        tracking, finding_type=kind, finding_sites=sites, measurements=measurements
    )
    return [*box, *numbers]


def _key_image(lesion: Lesion) -> sr.SourceImageForRegion:
    image = lesion.key_slice.image
    frames = None if image.frame is None else [image.frame]
    return sr.SourceImageForRegion(image.sop_class_uid, image.sop_instance_uid, frames)


def _measurements(lesion: Lesion, score: float | None) -> Iterator[sr.Measurement]:
    """What matters most comes first, since OHIF shows five."""

    def number(name: Code, value: float, unit: Code, line_px: ArrayLike | None = None, **more: Any) -> sr.Measurement:
        points_px = corners(lesion.box_px) if line_px is None else np.array(line_px, np.float64)
        where = sr.CoordinatesForMeasurement("POLYLINE", points_px, _key_image(lesion))
        return sr.Measurement(name, value, unit, referenced_coordinates=[where], **more)

    mm = codes.UCUM.Millimeter
    hu = codes.UCUM.HounsfieldUnit
    if score is not None:
        yield number(codes.DCM.CertaintyOfFinding, _tenths(100 * score), concepts.PERCENT)
    measured = lesion.measurement
    if not measured:
        if lesion.at_least_mm:
            yield number(concepts.AT_LEAST, round(lesion.at_least_mm), mm)
        elif lesion.long_axis_mm is not None and not lesion.unmeasured:
            yield number(codes.SCT.LongAxis, round(lesion.long_axis_mm), mm, derivation=codes.SCT.Estimated)
        return
    yield number(codes.SCT.LongAxis, _tenths(measured.long_axis_mm), mm, measured.long_axis_px)
    yield number(codes.SCT.ShortAxis, _tenths(measured.short_axis_mm), mm, measured.short_axis_px)
    yield number(codes.SCT.Volume, round(float(measured.volume_ml), 2), concepts.MILLILITRE)
    density = measured.density
    if density:
        yield number(codes.DCM.AttenuationCoefficient, _tenths(density.mean_hu), hu, derivation=codes.SCT.Mean)
        # A name of its own, since viewers show no derivation.
        yield number(codes.DCM.StandardDeviationOfAttenuationCoefficient, _tenths(density.deviation_hu), hu)
        yield number(codes.DCM.FatFraction, _tenths(100 * density.fat_share), concepts.PERCENT, method=concepts.BY_HU)
    if measured.craniocaudal_mm:
        yield number(concepts.CRANIOCAUDAL, _tenths(measured.craniocaudal_mm), mm)


def _tenths(value: float) -> float:
    return round(float(value), 1) + 0.0  # The sum has no negative zero.
