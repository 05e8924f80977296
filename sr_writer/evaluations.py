"""What the SR says of each gland without coordinates. It stands in no measurement group: OHIF fails on such a one."""

from collections.abc import Iterator, Sequence

from highdicom import sr
from pydicom.sr.codedict import codes

from mmga.inference.data.findings import Algorithm, Lesion, Side, SideFinding, Verdict
from mmga.inference.data.measurements import Change
from mmga.sr_writer import concepts, wording
from mmga.sr_writer.measurement_groups import finding_site
from mmga.sr_writer.report_sentence import report_sentence

_CONTAINS = sr.RelationshipTypeValues.CONTAINS
_PROPERTY = sr.RelationshipTypeValues.HAS_PROPERTIES


def side_items(
    side: Side, finding: SideFinding, algorithm: Algorithm, *, tracking_uids: Sequence[str]
) -> list[sr.ContentItem]:
    """A sentence, then the coded items, each with its site. ``tracking_uids`` are those of the side's lesions."""
    items = [*_flags(side, finding), *_of_gland(side, finding)]
    for lesion, tracking_uid in zip(finding.lesions, tracking_uids, strict=True):
        for item in _of_lesion(lesion):
            tracking = sr.UIDRefContentItem(codes.DCM.TrackingUniqueIdentifier, tracking_uid, "HAS OBS CONTEXT")
            item.ContentSequence = sr.ContentSequence([*item.get("ContentSequence", []), tracking])
            items.append(item)
    for item in items:
        item.ContentSequence = sr.ContentSequence([finding_site(side, finding), *item.get("ContentSequence", [])])
    return [sr.TextContentItem(codes.DCM.Finding, wording.side_summary(side, finding, algorithm), _CONTAINS), *items]


def _flags(side: Side, finding: SideFinding) -> Iterator[sr.ContentItem]:
    """A flag of uncertain side has a code of its own, so that no program files it under the header's side."""
    verdict = Verdict.NOT_ASSESSED if finding.side_uncertain else finding.verdict
    yield sr.CodeContentItem(concepts.FLAG[side], concepts.PRESENCE[verdict], _CONTAINS)
    if finding.side_uncertain:
        yield sr.CodeContentItem(concepts.FLAG_OF_UNCERTAIN_SIDE, concepts.PRESENCE[Verdict.FLAGGED], _CONTAINS)
        yield sr.CodeContentItem(concepts.SIDE_BY_HEADER, concepts.LATERALITY[side], _CONTAINS)


def _of_gland(side: Side, finding: SideFinding) -> Iterator[sr.ContentItem]:
    if finding.decision:
        yield sr.CodeContentItem(concepts.DECISION, concepts.DECISIONS[finding.decision], _CONTAINS)
    if finding.seen_share is not None:
        percent = round(100 * float(finding.seen_share))
        yield sr.NumContentItem(concepts.SEEN_SHARE, percent, concepts.PERCENT, relationship_type=_CONTAINS)
    if finding.gland_ml is not None:
        volume_ml = round(float(finding.gland_ml), 1)
        yield sr.NumContentItem(codes.SCT.Volume, volume_ml, concepts.MILLILITRE, relationship_type=_CONTAINS)
    for scorer, score in finding.opinions.items():
        name = concepts.second_opinion(scorer)
        yield sr.NumContentItem(name, round(float(score), 3), codes.UCUM.NoUnits, relationship_type=_CONTAINS)
    sentence = report_sentence(side, finding)
    if sentence:
        yield sr.TextContentItem(concepts.REPORT_SENTENCE, sentence, _CONTAINS)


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
