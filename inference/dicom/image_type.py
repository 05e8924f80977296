"""Which sound CT images are no cross-sections in HU, by their own account."""

import re
from functools import lru_cache

from mmga.inference.dicom.tags import Tags

NOT_CT = "objects that are not CT images"
NOT_AXIAL = "images that are not axial"
NO_GEOMETRY = "images with no position or orientation"
COLOUR = "colour images"
NOT_HU = "images whose values are not HU"
PROJECTION = "projections or renderings, such as MIPs"

_PROJECTIONS = "MIP|MINIP|MAX IP|MIN IP|VRT|RENDER(ED|ING)?"
_IMAGE_TYPES = {
    "localizers": "LOCALIZER|SCOUT|TOPOGRAM|SURVIEW",
    "screen captures": "SCREEN ?(SAVE|SHOT|CAPTURE)?|DOSE (INFO|REPORT)|PROT",
    PROJECTION: f"{_PROJECTIONS}|PROJECTION|CPR|CURVED",
    NOT_HU: "R?CB[FV]|MTT|TTP|SUBTRACTION|IODINE|EFF ATOMIC NUM|ELECTRON DENSITY"
    "|MAT (SPECIFIC|FRACTIONAL|MODIFIED|VALUE BASED)",
}
_HU_OR_UNSPECIFIED = re.compile(r"|US|H ?U|HNSF U|HOUND?SFIELD.*")


def words(text: str) -> str:
    """In capitals, with single spaces for every separator."""
    return " ".join(re.findall(r"[^\W_]+", text.upper()))


def why_declined(tags: Tags) -> str | None:
    """What kind of image this is, as a plural phrase, when it has no place in a stack."""
    return _why_declined(
        image_type=tags.text("FrameType") or tags.text("ImageType"),
        description=tags.text("SeriesDescription"),
        photometric=tags.text("PhotometricInterpretation"),
        samples=tags.optional_number("SamplesPerPixel"),
        rescale_type=tags.text("RescaleType"),
    )


@lru_cache(maxsize=256)
def _why_declined(
    *, image_type: str, description: str, photometric: str, samples: float | None, rescale_type: str
) -> str | None:
    for reason, pattern in _IMAGE_TYPES.items():
        if re.search(rf"\b({pattern})\b", words(image_type)):
            return reason
    if words(image_type).startswith("DERIVED") and re.search(rf"\b({_PROJECTIONS})\b", words(description)):
        return PROJECTION
    if samples not in (None, 1) or photometric.upper() not in ("", "MONOCHROME1", "MONOCHROME2"):
        return COLOUR
    return None if _HU_OR_UNSPECIFIED.fullmatch(words(rescale_type)) else NOT_HU
