"""The files that a DICOMDIR lists (PS3.3 F.3)."""

from pathlib import Path

from pydicom import dcmread

from mmga.inference.dicom.limits import MAX_HEADER_BYTES
from mmga.inference.dicom.tags import InputError, Tags, silence_pydicom

_UNUSABLE = "is no usable DICOMDIR: name its folder instead"


def listed_files(dicomdir: Path) -> list[Path]:
    """Give the path of each file in the list, present or not. Raises ``OSError`` and :class:`InputError`."""
    silence_pydicom()
    if dicomdir.stat().st_size > MAX_HEADER_BYTES:
        raise InputError(_UNUSABLE)
    try:
        records = dcmread(dicomdir).DirectoryRecordSequence
        file_ids = [Tags.of(record.values()).texts("ReferencedFileID") for record in records]
    except OSError:
        raise
    except Exception:  # pydicom has no one class for damage
        raise InputError(_UNUSABLE) from None
    names = [Path(*file_id) for file_id in file_ids if file_id]
    if not names or any(name.is_absolute() or ".." in name.parts for name in names):
        raise InputError(_UNUSABLE)
    return [_as_mounted(dicomdir.parent, name) for name in names]


def _as_mounted(folder: Path, name: Path) -> Path:
    """Linux shows the names on a CD in lower case."""
    lower = folder / str(name).lower()
    return lower if lower.exists() and not (folder / name).exists() else folder / name
