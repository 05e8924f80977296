"""Unpack a zip file, within limits. No name in it decides where a file is written."""

import re
import shutil
import zipfile
from pathlib import Path, PurePosixPath

from mmga.inference.dicom.limits import MIB
from mmga.inference.dicom.tags import InputError

MAX_MEMBERS = 200_000
MAX_UNPACKED_BYTES = 32 * 1024 * MIB
MAX_RATIO = 200
"""CT inflates to about three times its size, and a label map to a hundred times. Below ``_SMALL`` any ratio passes."""
_SMALL = 512 * MIB
_KEPT_FREE = 512 * MIB
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
"""With the others, zipfile inflates a whole block in memory, whatever size was declared."""
_ENCRYPTED = 1


def unpack(archive: Path, folder: Path) -> tuple[dict[Path, Path], dict[Path, str]]:
    """Unpack ``archive`` into the new ``folder``. A member's name is the archive's path followed by its own.

    Gives the name of each file that was written, and by name why each other member was not. Members of one folder
    stay together. Raises ``OSError``, and :class:`InputError` if it is no zip file or is past a limit.
    """
    try:
        opened = zipfile.ZipFile(archive)
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise InputError("is damaged, or is no zip file") from None
    names = {}
    damaged = {}
    subfolders: dict[Path, Path] = {}
    with opened:
        members = sorted(filter(_is_content, opened.infolist()), key=lambda member: member.filename)
        _check(members, packed=archive.stat().st_size, room=shutil.disk_usage(folder.parent).free - _KEPT_FREE)
        for number, member in enumerate(members):
            name = archive.joinpath(*(part for part in _parts(member) if part.strip("/.")))
            subfolder = subfolders.setdefault(name.parent, folder / str(len(subfolders)))
            subfolder.mkdir(parents=True, exist_ok=True)
            suffix = re.search(r"(\.nii)?\.\w{1,5}$|$", name.name, re.ASCII | re.IGNORECASE)
            target = subfolder / f"{number}{suffix[0] if suffix else ''}"
            try:
                # zipfile gives no more than the size that was declared, and checked.
                with opened.open(member) as source, target.open("xb") as copy:
                    shutil.copyfileobj(source, copy)
            except OSError:
                raise
            except Exception:  # zipfile and zlib have no one class for damage
                damaged[name] = "is damaged in its zip file"
            else:
                names[target] = name
    return names, damaged


def _parts(member: zipfile.ZipInfo) -> tuple[str, ...]:
    return PurePosixPath(member.filename.replace("\\", "/")).parts


def _is_content(member: zipfile.ZipInfo) -> bool:
    """Neither a folder nor one of macOS's sidecars."""
    return not (member.filename.endswith(("/", "\\")) or any(part.startswith("._") for part in _parts(member)))


def _check(members: list[zipfile.ZipInfo], *, packed: int, room: int) -> None:
    size = sum(member.file_size for member in members)
    if len(members) > MAX_MEMBERS:
        cause = f"has {len(members)} files, and the limit is {MAX_MEMBERS}"
    elif size > MAX_UNPACKED_BYTES:
        cause = f"unpacks to {size // MIB} MiB, and the limit is {MAX_UNPACKED_BYTES // MIB} MiB"
    elif size > max(_SMALL, MAX_RATIO * packed):
        cause = f"unpacks to {size // packed} times its size, and the limit is {MAX_RATIO}"
    elif any(member.flag_bits & _ENCRYPTED for member in members):
        cause = "has a password"
    elif any(member.compress_type not in _METHODS for member in members):
        cause = "is compressed with another method than Deflate"
    elif size > room:
        raise InputError(f"unpacks to {size // MIB} MiB, more than the temporary folder has room for: set TMPDIR")
    else:
        return
    raise InputError(f"{cause}: unpack it first")
