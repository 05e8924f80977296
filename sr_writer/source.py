"""What result objects take from the source images: whose they are, and how to cite them."""

from contextlib import suppress
from pathlib import Path

from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element

from mmga.inference.data.study import ImageRef
from mmga.inference.dicom.header import read_attributes

_ALWAYS_PRESENT = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
)
_COPIED = (
    *_ALWAYS_PRESENT,
    "IssuerOfPatientID",
    "IssuerOfPatientIDQualifiersSequence",
    "TypeOfPatientID",
    "OtherPatientIDsSequence",
    "PatientBirthTime",
    "PatientAge",
    "QualityControlSubject",
    "IssuerOfAccessionNumberSequence",
    "StudyDescription",
)


def read_identity(path: Path) -> Dataset:
    """The patient and study attributes of an instance, as they stand and in its own character set.

    They go into a result after highdicom has built it, since highdicom refuses some values that scanners send, such
    as a sex of U, and prints names in its warnings.
    """
    return read_sound(path, _COPIED)


def locate(image: ImageRef) -> str:
    """How a reader finds a slice in a viewer: "series 2, image 34". Empty when the source has no numbers."""
    header = read_sound(image.path, ("SeriesNumber", "InstanceNumber"))
    numbers = {"series": header.get("SeriesNumber"), "image": header.get("InstanceNumber"), "frame": image.frame}
    return ", ".join(f"{name} {number:d}" for name, number in numbers.items() if isinstance(number, int))


def evidence(*, study_uid: str, series_uid: str, sop_class_uid: str, sop_instance_uid: str) -> Dataset:
    """An instance as highdicom needs it in order to cite it, with the type 2 attributes empty."""
    cited = Dataset()
    for keyword in _ALWAYS_PRESENT:
        setattr(cited, keyword, None)
    cited.StudyInstanceUID = study_uid
    cited.SeriesInstanceUID = series_uid
    cited.SOPClassUID = sop_class_uid
    cited.SOPInstanceUID = sop_instance_uid
    return cited


def read_sound(path: Path, keywords: tuple[str, ...]) -> Dataset:
    """The attributes that have a value and can be written again: a damaged one must not cost the report."""
    header = read_attributes(path, keywords)
    sound = Dataset()
    trial = DicomBytesIO()
    trial.is_little_endian = True
    trial.is_implicit_VR = False
    for raw in header.elements():
        with suppress(Exception):  # pydicom has no one class for damage.
            if isinstance(raw, RawDataElement) and raw.VR != "UN":
                header[raw.tag] = raw._replace(VR=None)  # The dictionary's, where the file's may be garbled.
            element = header[raw.tag]
            write_data_element(trial, element, sound.get("SpecificCharacterSet"))
            if not element.is_empty:
                sound.add(element)
    return sound
