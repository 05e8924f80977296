"""Soft or bone, from the vendors' names for their reconstruction kernels."""

import re
from functools import lru_cache

from mmga.inference.data.study import Kernel
from mmga.inference.dicom.image_type import words
from mmga.inference.dicom.tags import Tags

_SIEMENS = "[BCDHIJQSTU][A-Z]?"
"""A family, then the sharpness from 10 to 99: B30f, I70h, Br40d."""

_NAMES = (
    (Kernel.BONE, r"BONE.*|LUNG|EDGE|ULTRA|INNER EAR"),
    (Kernel.SOFT, r"V?SOFT.*|STANDARD|STD|STND|DETAIL|SMOOTH|ROUTINE|BRAIN|BODY(?! SHARP ?PLUS)"),
    (Kernel.BONE, rf"[VY]?SHARP.*|{_SIEMENS}[5-9]\d[A-Z]?|FC(3\d|5\d|8\d)\w?"),
    (Kernel.SOFT, rf"{_SIEMENS}[1-4]\d[A-Z]?|FC([0-2]\d|4\d|6\d)\w?"),
)
"""The first match decides: Canon's BODY_SHARP is a soft-tissue kernel, and so is GE's DETAIL.

FC numbers are Canon's and Toshiba's. VSOFT and VSHARP are United Imaging's, as in B_VSHARP_C.
"""

_PHILIPS = ((Kernel.SOFT, r"[ABC]|[EU][ABC]"), (Kernel.BONE, r"[DEL]|Y[A-F]"))
_DESCRIPTIONS = ((Kernel.BONE, "BONE"), (Kernel.SOFT, "SOFT"))


def read_kernel(tags: Tags) -> Kernel:
    """Give the kind of kernel that one image's header names."""
    return classify_kernel(
        tags.text("ConvolutionKernelGroup") + " " + tags.text("ConvolutionKernel"),
        manufacturer=tags.text("Manufacturer"),
        description=tags.text("SeriesDescription"),
    )


@lru_cache(maxsize=256)
def classify_kernel(name: str, *, manufacturer: str = "", description: str = "") -> Kernel:
    """The series description counts only where the kernel's name says nothing.

    >>> classify_kernel("Br64s").name
    'BONE'
    """
    own = _PHILIPS if "PHILIPS" in manufacturer.upper() else ()
    if own and re.search(r"\bY ?DETAIL\b", words(name)):  # Philips's name for YD, and not GE's DETAIL.
        return Kernel.BONE
    for text, table in ((name, (*_NAMES, *own)), (description, _DESCRIPTIONS)):
        for kernel, pattern in table:
            if re.search(rf"\b({pattern})\b", words(text)):
                return kernel
    return Kernel.UNKNOWN
