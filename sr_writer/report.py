"""A study's findings in, its result objects out."""

from collections.abc import Collection, Mapping

from highdicom import SOPClass
from pydicom import DataElement, Dataset
from pydicom.config import IGNORE
from pydicom.datadict import dictionary_VR
from pydicom.uid import UID, SecondaryCaptureImageStorage, generate_uid

from mmga.common.implementation import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME
from mmga.common.process import frozen_gc
from mmga.conf.destinations import Extra
from mmga.inference.data.findings import StudyFindings
from mmga.sr_writer.key_images import KeyImage, lesion_images, of_one_size, replacement_image
from mmga.sr_writer.key_objects import key_object_selections
from mmga.sr_writer.measurement_groups import TrackingUids
from mmga.sr_writer.objects import secondary_capture, structured_report
from mmga.sr_writer.predecessor import PredecessorDocument
from mmga.sr_writer.presentation_state import presentation_states
from mmga.sr_writer.segmentation import segmentations
from mmga.sr_writer.source import fit_name, read_identity

_FIRST_SERIES_NUMBER = 9001


def build_report(
    findings: StudyFindings,
    *,
    replaces: PredecessorDocument | None = None,
    extras: Collection[Extra] = (),
    details: Mapping[str, str] | None = None,
) -> list[Dataset]:
    """Give the SR, its images, then the extras that apply, with file meta and new UIDs. A skipped study has none.

    ``replaces`` is the report that this one supersedes. ``extras`` may name a presentation state ("gsps"), a Key Object
    Selection ("kos") and a Segmentation ("seg"). ``details``, by DICOM keyword, take the place of the reference's.

    The files of ``findings.reference`` and of each key slice must still exist. Otherwise this raises ``OSError`` or
    :class:`UnreadableImageError`.
    """
    if findings.skipped:
        return []
    number = replaces.series_number + 2 if replaces else _FIRST_SERIES_NUMBER
    series_uid = generate_uid(None)
    tracking_uids: TrackingUids = {
        side: [generate_uid(None) for _ in finding.lesions] for side, finding in findings.sides.items()
    }
    objects = [structured_report(findings, series_number=number, replaces=replaces, tracking_uids=tracking_uids)]
    objects += [
        secondary_capture(findings, key_image, series_uid=series_uid, series_number=number + 1, instance_number=index)
        for index, key_image in enumerate(_key_images(findings, replaces), start=1)
    ]
    if "gsps" in extras:
        objects += presentation_states(findings, series_number=number + 100, replaces=replaces)
    if "kos" in extras:
        objects += key_object_selections(findings, series_number=number + 200, replaces=replaces)
    if "seg" in extras:
        objects += segmentations(findings, series_number=number + 300, tracking_uids=tracking_uids)
    identity = read_identity(findings.reference.path)
    _replace_details(identity, details or {})
    for result in objects:
        result.update(identity)
        result.file_meta.ImplementationClassUID = UID(IMPLEMENTATION_CLASS_UID)
        result.file_meta.ImplementationVersionName = IMPLEMENTATION_VERSION_NAME
    if findings.signer and findings.is_verified:
        fit_name(objects[0], findings.signer.name)
    return objects


def _replace_details(identity: Dataset, details: Mapping[str, str]) -> None:
    if "AccessionNumber" in details:
        identity.pop("IssuerOfAccessionNumberSequence", None)
    if not "".join(details.values()).isascii():
        identity.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in details.items():
        identity.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=IGNORE))


@frozen_gc()
def warm_up() -> None:
    """Have highdicom load its 22 MB of tables of the standard now, so that the first report does not wait for them."""
    uid = generate_uid(None)
    SOPClass(uid, uid, 1, uid, SecondaryCaptureImageStorage, 1, "OT")


def _key_images(findings: StudyFindings, replaces: PredecessorDocument | None) -> list[KeyImage]:
    """What matters most comes first, since a viewer opens a series at its first image."""
    leading = [replacement_image(findings, replaces)] if replaces else []
    neighbours = []
    for side, finding in findings.sides.items():
        for lesion in finding.lesions:
            key, *others = lesion_images(findings, side, lesion)
            leading.append(key)
            neighbours += others
    return of_one_size(leading + neighbours)
