"""Whose image a file holds, and where it belongs. Anonymisers blank even the UIDs, so those may have to be made up."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self
from uuid import NAMESPACE_OID, uuid5

from mmga.inference.dicom.tags import Tags
from mmga.inference.study import ImageRef

UIDS_ASSUMED = "The images lack a study or series UID, so they were grouped by folder and given new ones."


class StudyKey(NamedTuple):
    """Images are in one study only when all of these agree."""

    uid: str
    patient_id: str
    issuer: str
    patient_name: str


@dataclass(frozen=True)
class Identity:
    study: StudyKey
    image: ImageRef
    assumptions: tuple[str, ...]

    @classmethod
    def of(cls, tags: Tags, path: Path) -> Self:
        spellings = (spelling.rstrip("^ ").casefold() for spelling in tags.text("PatientName").split("="))
        name = next(filter(None, spellings), "")
        patient = tags.text("PatientID"), tags.text("IssuerOfPatientID"), name
        study_uid, series_uid = tags.text("StudyInstanceUID"), tags.text("SeriesInstanceUID")
        assumptions = () if study_uid and series_uid else (UIDS_ASSUMED,)
        if assumptions:
            folder = str(path.absolute().parent)
            when = tags.text("StudyDate"), tags.text("StudyTime")
            study_uid = study_uid or derived_uid(folder, *patient, *when, tags.text("FrameOfReferenceUID"))
            series = tags.text("SeriesNumber"), tags.text("SeriesDescription")
            series_uid = series_uid or derived_uid(folder, study_uid, *series)
        instance_uid = tags.text("SOPInstanceUID") or tags.text("MediaStorageSOPInstanceUID")
        image = ImageRef(
            path=path,
            series_uid=sys.intern(series_uid),
            sop_class_uid=sys.intern(tags.text("SOPClassUID") or tags.text("MediaStorageSOPClassUID")),
            sop_instance_uid=instance_uid or derived_uid(series_uid, path.name),
        )
        return cls(StudyKey(study_uid, *patient), image, assumptions)


def derived_uid(*parts: str) -> str:
    """The same UID for the same parts, under the root for UUIDs (PS3.5 B.2)."""
    return f"2.25.{uuid5(NAMESPACE_OID, ascii(parts)).int}"
