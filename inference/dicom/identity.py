"""Whose image a file holds, and where it belongs. Anonymisers blank even the UIDs, so those may have to be made up."""

import re
import sys
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self
from uuid import NAMESPACE_OID, uuid5

from mmga.inference.data.study import ImageRef
from mmga.inference.dicom.tags import Tags

UIDS_ASSUMED = "The images lack a study or series UID, so they were grouped by folder and given new ones."
_SEPARATORS_AND_ACCENTS = re.compile(r"[\s^,.'\-\u0300-\u036f]")


class StudyKey(NamedTuple):
    """Images are in one study only when all of these agree."""

    uid: str
    patient_id: str
    issuer: str
    person: str
    """See :func:`_person_key`."""


@dataclass(frozen=True)
class Identity:
    """The study that an image belongs to, how to cite it, and what had to be assumed for that."""

    study: StudyKey
    image: ImageRef
    assumptions: tuple[str, ...]

    @classmethod
    def of(cls, tags: Tags, path: Path) -> Self:
        """Read it from the header of the file at ``path``. Missing UIDs are derived from the path and the header."""
        patient = tags.text("PatientID"), tags.text("IssuerOfPatientID"), _person_key(tags)
        study_uid = tags.text("StudyInstanceUID")
        series_uid = tags.text("SeriesInstanceUID")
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


def _person_key(tags: Tags) -> str:
    """The name and, where the ID is blank and so tells nobody apart, the birth date and the sex.

    The node's ledger stores this, so a change here needs a migration.
    """
    others = () if tags.text("PatientID") else (tags.text("PatientBirthDate"), tags.text("PatientSex"))
    return "^".join([name_key_of(tags.text("PatientName")), *others]).rstrip("^")


def name_key_of(name: str) -> str:
    """Its first spelling, without what systems change in passing: case, separators, accents and letter widths."""
    plain = _SEPARATORS_AND_ACCENTS.sub("", unicodedata.normalize("NFKD", name).casefold())
    return next(filter(None, plain.split("=")), "")


def derived_uid(*parts: str) -> str:
    """The same UID for the same parts, under the root for UUIDs (PS3.5 B.2)."""
    return f"2.25.{uuid5(NAMESPACE_OID, ascii(parts)).int}"
