"""What the pipeline takes in: a study's axial stacks, whose pixels are decoded only when they are asked for."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from mmga.inference.data.geometry import Image, Plane, Point


class UnreadableImageError(Exception):
    """A slice's pixels cannot be trusted. The message names the instance and the cause, and no patient."""


@dataclass(frozen=True)
class ImageRef:
    """One source image, as result objects cite it."""

    path: Path
    series_uid: str
    sop_class_uid: str
    sop_instance_uid: str
    frame: int | None = None
    """From 1, in a multi-frame instance."""


class Slice(Protocol):
    """One cross-section, from a DICOM file or from memory."""

    @property
    def image(self) -> ImageRef: ...

    @property
    def plane(self) -> Plane: ...

    def hu(self) -> Image:
        """Decode to (rows, columns) in HU, with padding at -1024, or raise :class:`UnreadableImageError`."""


class Kernel(IntEnum):
    """How a stack was reconstructed, from the best for soft tissue to the worst."""

    SOFT = 0
    UNKNOWN = 1
    BONE = 2


class ContrastTags(IntEnum):
    """What the headers say about contrast in the blood. Where a stack's images differ, the highest stands."""

    PLAIN = 0
    SILENT = 1
    """Nothing, or only of contrast by another route."""
    UNCLEAR = 2
    """They contradict each other, or only hint at contrast."""
    NAMED = 3
    """An agent is named, with no dose. A protocol can name one on its plain series too."""
    ENHANCED = 4
    SPECTRAL = 5
    """The image is computed from several energies, so its HU are not those of a plain scan."""
    VIRTUAL = 6
    """The iodine was taken out by computation."""
    MATERIAL = 7
    """Calcium or another material was taken out or picked out by computation."""


class Hole(NamedTuple):
    """An upright slab of the patient for which a reformat has no images."""

    normal: Point
    low_mm: float
    high_mm: float
    """Both along the normal."""


@dataclass(frozen=True)
class Stack:
    """Parallel slices of one series, one at each position. Axial ones run from the feet to the head."""

    series_uid: str
    slices: tuple[Slice, ...]
    kernel: Kernel = Kernel.UNKNOWN
    other_body_part: str | None = None
    """The body part, when the headers name only the head, the neck or a limb."""
    assumptions: tuple[str, ...] = ()
    """What had to be assumed to read it, in words for the report."""
    age_years: float | None = None
    """The patient's, at the study."""
    sex: Literal["F", "M"] | None = None
    contrast: ContrastTags = ContrastTags.SILENT
    thickness_mm: float | None = None
    """Of its thickest slice, by the headers."""
    derived: bool = False
    """The headers say that it was made from other images."""
    frame_of_reference: str = ""
    flaw: str | None = None
    """Why it cannot be analysed, as words that complete "series 1.2.3 ..."."""
    joined_at_mm: tuple[float, float] | None = None
    """Only if it joins blocks at different angles: the patient's (x, y) above which its slices are in order."""
    resliced: bool = False
    """Its slices were computed from a reformat."""
    holes: tuple[Hole, ...] = ()
    series_number: float | None = None
    """By which a radiologist finds the series."""

    @property
    def spectral_rank(self) -> int:
        """0 for a conventional series. The more its values were changed by computation, the higher."""
        return max(self.contrast - ContrastTags.ENHANCED, 0)


@dataclass(frozen=True)
class Study:
    """The images of one patient under one Study Instance UID."""

    uid: str
    reference: ImageRef
    """An instance whose patient and study attributes the results copy."""
    stacks: tuple[Stack, ...]
    """The axial ones."""
    declined: tuple[str, ...] = ()
    """Why sound images are in no stack: a localizer, a MIP, another modality. Each reason stands once."""
    unreadable: tuple[str, ...] = ()
    """Why CT images that may have belonged to a stack could not be placed in one."""
    reformats: tuple[Stack, ...] = ()
    """The stacks that are not axial, each in order along its normal."""
