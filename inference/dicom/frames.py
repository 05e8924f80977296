"""The frames of a CT or Enhanced CT instance, each as a slice or as the reason why it is declined."""

from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache
from typing import TypeVar, cast

from mmga.inference.data.study import ImageRef
from mmga.inference.dicom import image_type
from mmga.inference.dicom.body_parts import read_other_body_part
from mmga.inference.dicom.contrast import read_contrast
from mmga.inference.dicom.demographics import read_age, read_sex
from mmga.inference.dicom.header import Header
from mmga.inference.dicom.hounsfield import Rescale
from mmga.inference.dicom.kernels import read_kernel
from mmga.inference.dicom.limits import MAX_FRAMES, MAX_HEADER_BYTES, MAX_THICKNESS_MM, MIB
from mmga.inference.dicom.pixels import PixelFormat, locate_frames
from mmga.inference.dicom.planes import read_normal, read_plane
from mmga.inference.dicom.slices import DicomSlice, Reconstruction
from mmga.inference.dicom.syntaxes import CT_IMAGE
from mmga.inference.dicom.tags import InputError, Tags

_FUNCTIONAL_GROUPS = (
    "UnassignedSharedConvertedAttributesSequence",
    "UnassignedPerFrameConvertedAttributesSequence",
    "ContrastBolusUsageSequence",
    "CTImageFrameTypeSequence",
    "CTReconstructionSequence",
    "FrameAnatomySequence",
    "FrameContentSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "PlaneOrientationSequence",
    "PlanePositionSequence",
)
_ACQUISITION = (
    "AcquisitionNumber",
    "FrameAcquisitionNumber",
    "TemporalPositionIndex",
    "StackID",
    "FrameOfReferenceUID",
    "ConvolutionKernel",
    "ImageType",
    "SliceThickness",
    "PixelSpacing",
)
SLOPE_ASSUMED = "The images have no Rescale Slope, so it was taken as 1."
SIGN_ASSUMED = "The images are labelled unsigned and have an intercept of 0, so their values were read as signed."

_Shareable = TypeVar("_Shareable", bound=Hashable)


def read_frames(header: Header, image: ImageRef) -> tuple[list[DicomSlice], list[str]]:
    """Give an instance's slices, and the reasons for declining its other frames.

    Raises :class:`InputError` if it is damaged or past a limit.
    """
    if header.pixels is None:
        if header.source.size > MAX_HEADER_BYTES:
            raise InputError(f"has no pixel data, or its header is over {MAX_HEADER_BYTES // MIB} MiB")
        raise InputError("has no pixel data")
    enhanced = image.sop_class_uid != CT_IMAGE
    frames = _enhanced_frames(header.tags) if enhanced else [header.tags]
    reasons = [_why_declined(tags) for tags in frames]
    if all(reasons):
        return [], cast(list[str], reasons)
    form = _shared(PixelFormat.of(header, header.pixels))
    spans = locate_frames(header.source, header.pixels, form, count=len(frames))
    slices = []
    for number, (tags, span, reason) in enumerate(zip(frames, spans, reasons, strict=True), start=1):
        if reason:
            continue
        rescale = _shared(Rescale.of(tags, form))
        each = DicomSlice(
            image=replace(image, frame=number) if enhanced else image,
            plane=read_plane(tags, rows=form.rows, columns=form.columns),
            thickness_mm=_thickness_mm(tags),
            reconstruction=_shared(_reconstruction(tags, rescale)),
            series_number=tags.optional_number("SeriesNumber"),
            instance_number=tags.optional_number("InstanceNumber") or 0,
            source=header.source,
            span=span,
            form=form,
            rescale=rescale,
        )
        slices.append(each)
    return slices, [reason for reason in reasons if reason]


def _enhanced_frames(tags: Tags) -> list[Tags]:
    """Each frame's functional groups (PS3.3 C.7.6.16), flattened to look like the header of a single slice."""
    count = tags.number("NumberOfFrames")
    if not 1 <= count <= MAX_FRAMES:
        raise InputError(f"has {count:.0f} frames, and the limits are 1 and {MAX_FRAMES}")
    per_frame = tags.items("PerFrameFunctionalGroupsSequence")
    if len(per_frame) != count:
        raise InputError(f"has {count:.0f} frames, and describes {len(per_frame)}")
    for shared in tags.items("SharedFunctionalGroupsSequence"):
        tags = _flattened(tags, shared)
    return [_flattened(tags, groups) for groups in per_frame]


def _flattened(tags: Tags, groups: Tags) -> Tags:
    return tags.overridden_by(item for keyword in _FUNCTIONAL_GROUPS for item in groups.items(keyword)[:1])


def _why_declined(tags: Tags) -> str | None:
    reason = image_type.why_declined(tags)
    if reason:
        return reason
    placed = tags.texts("ImagePositionPatient") and tags.texts("ImageOrientationPatient")
    if not placed and not tags.text("ImageType").startswith("ORIGINAL"):
        return image_type.NO_GEOMETRY
    return None


def _thickness_mm(tags: Tags) -> float | None:
    thickness_mm = tags.optional_number("SliceThickness")
    return thickness_mm if thickness_mm and 0 < thickness_mm <= MAX_THICKNESS_MM else None


def _reconstruction(tags: Tags, rescale: Rescale) -> Reconstruction:
    assumptions = [] if tags.texts("RescaleSlope") else [SLOPE_ASSUMED]
    if rescale.wrap_bits:
        assumptions.append(SIGN_ASSUMED)
    return Reconstruction(
        kernel=read_kernel(tags),
        normal=read_normal(tags),
        other_body_part=read_other_body_part(tags),
        assumptions=tuple(assumptions),
        acquisition=tuple(map(tags.text, _ACQUISITION)),
        contrast=read_contrast(tags),
        age_years=read_age(tags),
        sex=read_sex(tags),
        derived=tags.text("ImageType").upper().startswith("DERIVED"),
        frame_of_reference=tags.text("FrameOfReferenceUID"),
    )


def _shared(value: _Shareable) -> _Shareable:
    """One object for all the slices that have this value, to keep a large batch small."""
    return cast(_Shareable, _first_seen(value))


@lru_cache(maxsize=256, typed=True)
def _first_seen(value: Hashable) -> Hashable:
    return value
