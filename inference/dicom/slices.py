"""A slice in a DICOM file, with what is needed to sort it into a stack. It holds no pixels and no data set."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from mmga.inference.data.geometry import Image, Plane, Point
from mmga.inference.data.study import ContrastTags, ImageRef, Kernel, UnreadableImageError
from mmga.inference.dicom.byte_ranges import ByteSource
from mmga.inference.dicom.hounsfield import Rescale
from mmga.inference.dicom.pixels import ByteRange, PixelFormat
from mmga.inference.dicom.tags import InputError, quoted


class Reconstruction(NamedTuple):
    """What the slices of one pass of the scanner, reconstructed one way, have in common."""

    kernel: Kernel
    normal: Point
    other_body_part: str | None
    assumptions: tuple[str, ...]
    acquisition: tuple[str, ...]
    """Header values that differ between passes, and may differ within one."""
    contrast: ContrastTags
    age_years: float | None
    sex: Literal["F", "M"] | None
    derived: bool
    frame_of_reference: str


@dataclass(frozen=True, slots=True)
class DicomSlice:
    """A :class:`~mmga.inference.data.study.Slice` that reads its frame from disk at each call, from any thread."""

    image: ImageRef
    plane: Plane
    thickness_mm: float | None
    reconstruction: Reconstruction
    series_number: float | None
    instance_number: float
    source: ByteSource
    span: ByteRange | None
    form: PixelFormat
    rescale: Rescale

    def hu(self) -> Image:
        """Give the (rows, columns) in HU. Raises :class:`UnreadableImageError`."""
        try:
            return self.rescale.to_hu(self.form.decode(self.source, self.span))
        except Exception as error:  # each codec has errors of its own
            cause = describe(error, otherwise="has pixel data that cannot be decoded")
            raise UnreadableImageError(f"{name_of(self.image)} {cause}") from None


def name_of(image: ImageRef) -> str:
    """Give the words for an image in a message: "frame 3 of instance 1.2.3"."""
    frame = "" if image.frame is None else f"frame {image.frame} of "
    return f"{frame}instance {quoted(image.sop_instance_uid)}"


def describe(error: Exception, *, otherwise: str) -> str:
    """The cause in our own words, since a library's may quote the header."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"cannot be read: {error.strerror}"
    return otherwise
