"""A follow-up's key images. They are the images of its signed report, which a purge leaves."""

from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from PIL import Image
from pydicom import dcmread

from mmga.scp.ledger.signing_tables import FollowUpRow, FollowUpState
from mmga.scp.storage.data_dir import DataFolder


@dataclass(frozen=True)
class KeptImage:
    caption: str
    path: Path


def kept_images(row: FollowUpRow, data: DataFolder) -> list[KeptImage]:
    """Return the side's images from the newest report that has any and was made with a signature, the key image first.

    That report is not verified if the other side got a flag meanwhile.
    """
    if row.state is FollowUpState.CANCELLED:
        return []
    for report in reversed(row.study.reports):
        if report.signature_id and report.folder:
            folder = data.study(row.study_id) / report.folder
            paths = (folder / name for name in report.files if report.kinds[name] == "sc")
            images = [KeptImage(_caption(path), path) for path in paths if path.exists()]
            of_side = [each for each in images if f"({row.side} adrenal" in each.caption or "uncertain" in each.caption]
            if of_side:
                return of_side
    return []


def _caption(path: Path) -> str:
    return str(dcmread(path, specific_tags=["DerivationDescription"]).DerivationDescription)


def as_png(image: KeptImage) -> bytes:
    """Return the image's pixels as PNG."""
    buffer = BytesIO()
    Image.fromarray(dcmread(image.path).pixel_array).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
