"""What result objects take from the source images: whose they are, and how to cite them."""

from contextlib import suppress
from pathlib import Path

from pydicom import Dataset, dcmread
from pydicom.charset import convert_encodings
from pydicom.config import IGNORE
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR, PersonName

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
_NARROWER_THAN_THEIR_CODECS = ("IR 6", "IR 13", "IR 87", "IR 159")
"""ASCII and the Japanese sets. Python encodes more with their codecs than DICOM allows."""


def read_identity(path: Path) -> Dataset:
    """The patient and study attributes of an instance, as they stand and in its own character set.

    They go into a result after highdicom has built it, since highdicom refuses some values that scanners send, such
    as a sex of U, and prints names in its warnings.
    """
    return read_sound(path, _COPIED)


def fit_name(result: Dataset, name: str) -> None:
    """Change a result to UTF-8 if its character set, which is its source's, cannot hold ``name``."""
    declared = result.get("SpecificCharacterSet")
    if name.isascii():
        return
    with suppress(UnicodeError):
        if declared and isinstance(declared, str) and not declared.endswith(_NARROWER_THAN_THEIR_CODECS):
            name.encode(convert_encodings(declared)[0])
            return
    result.SpecificCharacterSet = "ISO_IR 192"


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
    for raw in header.elements():
        with suppress(Exception):  # pydicom has no one class for damage.
            if isinstance(raw, RawDataElement) and raw.VR != "UN":
                header[raw.tag] = raw._replace(VR=None)  # The dictionary's, where the file's may be garbled.
            element = _with_its_bytes(header, raw)
            _encoded(element, sound)
            if not element.is_empty:
                sound.add(element)
    return sound


def read_result(path: Path) -> Dataset:
    """Read a result object so that its patient and study keep their bytes in any transfer syntax."""
    result = dcmread(path)
    for raw in filter(None, map(result.get_item, _COPIED)):
        result.add(_with_its_bytes(result, raw))
    return result


def _with_its_bytes(dataset: Dataset, raw: DataElement | RawDataElement) -> DataElement:
    """pydicom replaces what does not fit the declared character set, and a PACS would then see another patient."""
    element = dataset[raw.tag]
    if not (isinstance(raw.value, bytes) and element.VR in CUSTOMIZABLE_CHARSET_VR):
        return element
    text = raw.value.rstrip(b" \0")
    with suppress(UnicodeError):
        if _encoded(element, dataset).rstrip(b" \0").endswith(text):
            return element
    encodings = convert_encodings(dataset.get("SpecificCharacterSet"))
    value = PersonName(text, encodings, validation_mode=IGNORE) if element.VR == "PN" else text
    return DataElement(raw.tag, element.VR, value, already_converted=True)


def _encoded(element: DataElement, dataset: Dataset) -> bytes:
    buffer = DicomBytesIO()
    buffer.is_little_endian = True
    buffer.is_implicit_VR = False
    write_data_element(buffer, element, dataset.get("SpecificCharacterSet"))
    return bytes(buffer.getvalue())
