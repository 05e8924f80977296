"""What the SR says of each gland without coordinates. It stands in no measurement group: OHIF fails on such a one."""

from collections.abc import Iterator

from highdicom import sr
from pydicom.sr.codedict import codes

from mmga.inference.data.findings import Lesion, Side, SideFinding
from mmga.inference.data.measurements import Change
from mmga.sr_writer import concepts, wording
from mmga.sr_writer.measurement_groups import finding_site

_CONTAINS = sr.RelationshipTypeValues.CONTAINS
_PROPERTY = sr.RelationshipTypeValues.HAS_PROPERTIES


def side_items(side: Side, finding: SideFinding) -> list[sr.ContentItem]:
    """A sentence, then the coded items, each with its site."""
    items = list(_coded(side, finding))
    for item in items:
        item.ContentSequence = sr.ContentSequence([finding_site(side), *item.get("ContentSequence", [])])
    return [sr.TextContentItem(codes.DCM.Finding, wording.side_summary(side, finding), _CONTAINS), *items]


def _coded(side: Side, finding: SideFinding) -> Iterator[sr.ContentItem]:
    yield sr.CodeContentItem(concepts.FLAG[side], concepts.PRESENCE[finding.verdict], _CONTAINS)
    if finding.gland_ml is not None:
        volume_ml = round(float(finding.gland_ml), 1)
        yield sr.NumContentItem(codes.SCT.Volume, volume_ml, concepts.MILLILITRE, relationship_type=_CONTAINS)
    for scorer, score in finding.opinions.items():
        name = concepts.second_opinion(scorer)
        yield sr.NumContentItem(name, round(float(score), 3), codes.UCUM.NoUnits, relationship_type=_CONTAINS)
    if finding.lesion:
        yield from _of_lesion(finding.lesion)


def _of_lesion(lesion: Lesion) -> Iterator[sr.ContentItem]:
    if lesion.contrast:
        yield sr.CodeContentItem(concepts.CONTRAST, concepts.CONTRAST_STATES[lesion.contrast], _CONTAINS)
    if lesion.change and lesion.measurement:
        yield _difference(lesion.measurement.long_axis_mm, lesion.change)
    suggestion = lesion.suggestion
    if suggestion:
        yield sr.CodeContentItem(concepts.CATEGORY, concepts.category(suggestion), _CONTAINS)
        yield sr.TextContentItem(codes.DCM.Recommendation, wording.suggestion(suggestion), _CONTAINS)


def _difference(long_axis_mm: float, change: Change) -> sr.NumContentItem:
    mm = codes.UCUM.Millimeter
    prior_mm = round(float(change.earlier_long_axis_mm), 1)
    grown_mm = round(round(float(long_axis_mm), 1) - prior_mm, 1)
    item = sr.NumContentItem(codes.SCT.DifferenceInSize, grown_mm, mm, relationship_type=_CONTAINS)
    properties: list[sr.ContentItem] = [
        sr.NumContentItem(concepts.EARLIER_LONG_AXIS, prior_mm, mm, relationship_type=_PROPERTY),
        sr.UIDRefContentItem(codes.DCM.StudyInstanceUID, change.study_uid, _PROPERTY),
    ]
    day = wording.day_of(change)
    if day:
        properties.append(sr.DateContentItem(codes.DCM.StudyDate, day, _PROPERTY))
    item.ContentSequence = sr.ContentSequence(properties)
    return item
