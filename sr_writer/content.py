"""The content tree of the SR (PS3.16 TID 1500).

The root is put together here because highdicom's ``MeasurementReport`` refuses a report without measurements, and its
image library can cite neither a frame nor an image without a slice thickness.
"""

from highdicom import sr
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from mmga.inference.data.findings import Algorithm, StudyFindings
from mmga.inference.data.study import ImageRef
from mmga.sr_writer import concepts, wording
from mmga.sr_writer.equipment import MANUFACTURER, MODEL_NAME
from mmga.sr_writer.evaluations import side_items
from mmga.sr_writer.measurement_groups import TrackingUids, lesion_groups
from mmga.sr_writer.predecessor import PredecessorDocument

_OBSERVER_UID = "2.25.172457679722337863210844094113124616044"
_CONTAINS = sr.RelationshipTypeValues.CONTAINS


def boxed_images(findings: StudyFindings) -> list[ImageRef]:
    """The source images that carry a box, each once."""
    return list(dict.fromkeys(lesion.key_slice.image for side in findings.sides.values() for lesion in side.lesions))


def root_item(findings: StudyFindings) -> sr.ContainerContentItem:
    """The title, as yet without the items under it."""
    title = codes.DCM.ImagingMeasurementReport if boxed_images(findings) else concepts.TITLE_WITHOUT_BOX
    root = sr.ContainerContentItem(title, is_content_continuous=False, template_id="1500")
    root.ContentSequence = sr.ContentSequence()
    return root


def content_items(
    findings: StudyFindings, *, replaces: PredecessorDocument | None, tracking_uids: TrackingUids
) -> list[sr.ContentItem]:
    """Give the items under the root, in the order in which a viewer shows them."""
    items: list[sr.ContentItem] = [_text(codes.DCM.Impression, wording.impression(findings))]
    items += [_text(codes.DCM.Comment, sentence) for sentence in wording.signature(findings)]
    if replaces:
        items.append(_text(codes.DCM.Comment, " ".join(wording.replacement(findings, replaces))))
    items += [_text(codes.DCM.Comment, assumption) for assumption in wording.assumptions(findings)]
    items.append(_text(codes.DCM.Comment, findings.algorithm.notice))
    items += _context()

    groups = []
    for side, finding in findings.sides.items():
        for lesion, tracking_uid in zip(finding.lesions, tracking_uids[side], strict=True):
            groups += lesion_groups(side, finding, lesion, tracking_uid=tracking_uid)
    if groups:
        items.append(_image_library(boxed_images(findings)))
        items.append(_container(codes.DCM.ImagingMeasurements, groups))
    items.append(_evaluations(findings, tracking_uids))
    return items


def observer() -> sr.ObserverContext:
    """Give the observer context that names mmga as a device (TID 1002)."""
    device = sr.DeviceObserverIdentifyingAttributes(_OBSERVER_UID, name=MODEL_NAME, manufacturer_name=MANUFACTURER)
    return sr.ObserverContext(codes.DCM.Device, device)


def _context() -> list[sr.ContentItem]:
    return [
        *sr.LanguageOfContentItemAndDescendants(sr.CodedConcept("en", "RFC5646", "English")),
        *observer(),
        sr.CodeContentItem(codes.DCM.ProcedureReported, codes.LN.CTUnspecifiedBodyRegion, "HAS CONCEPT MOD"),
    ]


def _image_library(images: list[ImageRef]) -> sr.ContainerContentItem:
    modality = sr.CodeContentItem(codes.DCM.Modality, codes.DCM.ComputedTomography, "HAS ACQ CONTEXT")
    entries = [
        sr.ImageContentItem(
            concepts.SOURCE, image.sop_class_uid, image.sop_instance_uid, image.frame, relationship_type=_CONTAINS
        )
        for image in images
    ]
    return _container(codes.DCM.ImageLibrary, [_container(codes.DCM.ImageLibraryGroup, [modality, *entries])])


def _evaluations(findings: StudyFindings, tracking_uids: TrackingUids) -> sr.ContainerContentItem:
    verdicts = []
    for side, finding in findings.sides.items():
        verdicts += side_items(side, finding, findings.algorithm, tracking_uids=tracking_uids[side])
    return _container(concepts.QUALITATIVE_EVALUATIONS, [*verdicts, *_algorithm(findings.algorithm), *_aucs(findings)])


def _aucs(findings: StudyFindings) -> list[sr.ContentItem]:
    """How good each second opinion is."""
    shown = {scorer for finding in findings.sides.values() for scorer in finding.opinions}
    aucs = findings.algorithm.scorer_aucs.items()
    return [_text(codes.DCM.Comment, f"Second opinion {scorer}: {auc}.") for scorer, auc in aucs if scorer in shown]


def _algorithm(algorithm: Algorithm) -> sr.AlgorithmIdentification:
    parameters = [wording.operating_point(algorithm), f"Weights {algorithm.bundle_hash}"]
    return sr.AlgorithmIdentification(MODEL_NAME, algorithm.version, parameters)


def _text(name: Code, value: str) -> sr.TextContentItem:
    return sr.TextContentItem(name, value, _CONTAINS)


def _container(name: Code, items: list[sr.ContentItem]) -> sr.ContainerContentItem:
    container = sr.ContainerContentItem(name, is_content_continuous=False, relationship_type=_CONTAINS)
    container.ContentSequence = sr.ContentSequence(items)
    return container
