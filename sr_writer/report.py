"""A study's findings in, its result objects out."""

from collections.abc import Collection
from typing import Literal

from highdicom import SOPClass
from pydicom import Dataset
from pydicom.uid import UID, SecondaryCaptureImageStorage, generate_uid

from mmga.common.implementation import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME
from mmga.common.process import frozen_gc
from mmga.inference.data.findings import Side, StudyFindings
from mmga.sr_writer.key_images import Picture, lesion_pictures, of_one_size, replacement_picture
from mmga.sr_writer.key_objects import key_object_selections
from mmga.sr_writer.objects import secondary_capture, structured_report
from mmga.sr_writer.predecessor import PredecessorDocument
from mmga.sr_writer.presentation_state import presentation_states
from mmga.sr_writer.segmentation import segmentations
from mmga.sr_writer.source import read_identity

Extra = Literal["gsps", "kos", "seg"]
"""A presentation state, a Key Object Selection, a Segmentation."""

_FIRST_SERIES_NUMBER = 9001


def build_report(
    findings: StudyFindings, *, replaces: PredecessorDocument | None = None, extras: Collection[Extra] = ()
) -> list[Dataset]:
    """The SR, its images, then the extras that apply, with file meta and new UIDs. A skipped study has none.

    The files of ``findings.reference`` and of each lesion's slices must still exist.

    >>> for result in build_report(findings):  # doctest: +SKIP
    ...     result.save_as(f"{result.SOPInstanceUID}.dcm", enforce_file_format=True)
    """
    if findings.skipped:
        return []
    number = replaces.series_number + 2 if replaces else _FIRST_SERIES_NUMBER
    series_uid = generate_uid(None)
    tracking_uids: dict[Side, str] = {side: generate_uid(None) for side in Side}
    objects = [structured_report(findings, series_number=number, replaces=replaces, tracking_uids=tracking_uids)]
    objects += [
        secondary_capture(findings, picture, series_uid=series_uid, series_number=number + 1, instance_number=index)
        for index, picture in enumerate(_pictures(findings, replaces), start=1)
    ]
    if "gsps" in extras:
        objects += presentation_states(findings, series_number=number + 100, replaces=replaces)
    if "kos" in extras:
        objects += key_object_selections(findings, series_number=number + 200, replaces=replaces)
    if "seg" in extras:
        objects += segmentations(findings, series_number=number + 300, tracking_uids=tracking_uids)
    identity = read_identity(findings.reference.path)
    for result in objects:
        result.update(identity)
        result.file_meta.ImplementationClassUID = UID(IMPLEMENTATION_CLASS_UID)
        result.file_meta.ImplementationVersionName = IMPLEMENTATION_VERSION_NAME
    return objects


@frozen_gc()
def warm_up() -> None:
    """Have highdicom load its 22 MB of tables of the standard now, so that the first report does not wait for them."""
    uid = generate_uid(None)
    SOPClass(uid, uid, 1, uid, SecondaryCaptureImageStorage, 1, "OT")


def _pictures(findings: StudyFindings, replaces: PredecessorDocument | None) -> list[Picture]:
    """What matters most comes first, since a viewer opens a series at its first image."""
    notices = [replacement_picture(findings, replaces)] if replaces else []
    runs = [
        list(lesion_pictures(findings, side, found.lesion)) for side, found in findings.sides.items() if found.lesion
    ]
    return of_one_size([*notices, *(run[0] for run in runs), *(picture for run in runs for picture in run[1:])])
