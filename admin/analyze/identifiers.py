"""What a study in files is known by, for joining its result to other tables."""

import re
from dataclasses import dataclass
from typing import Self

from mmga.inference.dicom.header import read_attributes
from mmga.inference.dicom.tags import Tags
from mmga.inference.files.search import FoundStudy

_KEYWORDS = {
    "accession": "AccessionNumber",
    "patient_id": "PatientID",
    "issuer": "IssuerOfPatientID",
    "study_date": "StudyDate",
    "manufacturer": "Manufacturer",
    "model": "ManufacturerModelName",
}


@dataclass(frozen=True)
class StudyIdentifiers:
    """Each is blank where the header lacks it."""

    accession: str = ""
    """For a NIfTI volume, the file's name without its ending."""
    patient_id: str = ""
    issuer: str = ""
    study_date: str = ""
    manufacturer: str = ""
    model: str = ""

    @classmethod
    def of(cls, found: FoundStudy) -> Self:
        """Read them from one of the study's files. If that fails, all are blank."""
        if found.volume and found.source:
            return cls(accession=volume_name(found.source.name))
        try:
            tags = Tags.of(read_attributes(found.headers.reference.path, _KEYWORDS.values()).values())
            return cls(**{name: tags.text(keyword) for name, keyword in _KEYWORDS.items()})
        except Exception:  # pydicom has no one class for damage, and the analysis names the cause
            return cls()


def volume_name(file_name: str) -> str:
    """Return a NIfTI file's name without its ending, and any other name as it is."""
    return re.sub(r"(?i)\.nii(\.gz)?$", "", file_name)
