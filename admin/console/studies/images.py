"""A side's images, drawn from the source slices for as long as those are kept.

A flagged side shows its key slice and the neighbours. Any other shows the slice at each height that the
detectors looked at, so that a reader can judge it too.
"""

from collections.abc import Sequence
from functools import lru_cache
from io import BytesIO
from pathlib import Path

from fastapi import HTTPException
from PIL import Image

from mmga.admin.console.web.dependencies import get_study
from mmga.inference.data.findings import BoxedSlice, Lesion, SideFinding
from mmga.inference.data.geometry import Box
from mmga.inference.data.study import Slice, Stack, Study, UnreadableImageError
from mmga.inference.dicom.reader import read_studies
from mmga.inference.stacks.reformats import ReformatError, reslice
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.held_files import side_files
from mmga.scp.ledger.tables import StudyRow, StudyState
from mmga.scp.policy.revision import SliceReference, StoredLesion, StoredSideFinding
from mmga.sr_writer.key_images import INSET_PX, WHOLE_PX, draw_calipers, draw_panel, views_of
from mmga.sr_writer.view import View, blur_needed_mm, blurred

_GAP_PX = 8
_GONE = "the image is no longer kept"


def study_to_show(tx: Transaction, study_id: int) -> StudyRow:
    """Return the study whose images are wanted. Raises a 404 if there is none, and a 410 if it was corrected."""
    study = get_study(tx, study_id)
    if study.state is StudyState.CORRECTED:
        raise HTTPException(410, "these images are filed under other patient details")
    return study


def _references(place: StoredLesion) -> Sequence[SliceReference]:
    return place.slices or [SliceReference(place.sop_instance_uid, place.frame, place.box_px)]


def _heights_mm(finding: SideFinding) -> list[float]:
    """From the head down."""
    return sorted(finding.evidence.z_mm if finding.evidence else (), reverse=True)


def image_count(tx: Transaction, study: StudyRow, stored: StoredSideFinding) -> tuple[int, int]:
    """Return how many images a side has, and the index of the one to show first. Both are 0 once they are deleted."""
    if not tx.scalar(side_files(study.id, stored).limit(1)):
        return 0, 0
    place = stored.place
    if place:
        names = [(kept.sop_instance_uid, kept.frame) for kept in _references(place)]
        return len(names), names.index((place.sop_instance_uid, place.frame))
    count = len(_heights_mm(stored.finding))
    return count, count // 2


def source_files(tx: Transaction, study: StudyRow, stored: StoredSideFinding, folder: Path) -> tuple[Path, ...]:
    """Return the DICOM files, in the study's ``folder``, from which a side's images are drawn."""
    return tuple(folder / name for name in sorted(tx.scalars(side_files(study.id, stored))))


def draw(files: tuple[Path, ...], stored: StoredSideFinding, index: int, *, boxes: bool) -> bytes:
    """Return image ``index`` of a side as PNG, drawn from its ``files``. Each panel names its sides.

    Raises a 404 if there is no such index, and a 410 if the file is deleted or cannot be read.
    """
    place = stored.place
    try:
        if place:
            picture = _lesion(stacks_in(files) + _reformats_in(files), place, index, boxes=boxes)
        else:
            picture = _gland(stacks_in(files) or _resliced(files), stored.finding, index)
    except IndexError:
        raise HTTPException(404, f"the side has no image {index}") from None
    except (UnreadableImageError, ReformatError):
        raise HTTPException(410, f"{_GONE}, or cannot be read") from None
    buffer = BytesIO()
    picture.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def stacks_in(files: tuple[Path, ...]) -> list[Stack]:
    """Return the axial stacks in these files, from their headers."""
    return [stack for study in _studies_in(files) for stack in study.stacks]


def _reformats_in(files: tuple[Path, ...]) -> list[Stack]:
    return [stack for study in _studies_in(files) for stack in study.reformats]


@lru_cache(maxsize=1)
def _resliced(files: tuple[Path, ...]) -> list[Stack]:
    return [reslice(reformat)[0] for reformat in _reformats_in(files) if not reformat.flaw]


@lru_cache(maxsize=4)
def _studies_in(files: tuple[Path, ...]) -> list[Study]:
    """A file's name is never used for other content."""
    return read_studies(files)[0]


def _lesion(stacks: Sequence[Stack], place: StoredLesion, index: int, *, boxes: bool) -> Image.Image:
    held = {(each.image.sop_instance_uid, each.image.frame): each for stack in stacks for each in stack.slices}
    kept = _references(place)[index]
    key = held.get((place.sop_instance_uid, place.frame))
    shown = held.get((kept.sop_instance_uid, kept.frame))
    if not (key and shown):
        raise HTTPException(410, _GONE)
    x, y, z = place.centre_mm
    lesion = Lesion(key, Box(*place.box_px), (), (), (x, y, z), place.long_axis_mm)
    boxed = BoxedSlice(shown, Box(*kept.box_px) if boxes and kept.box_px else None)
    views = [view for view, _ in views_of(boxed, lesion)]
    whole, inset = _panels(shown, views, boxed.box_px)
    if boxes and shown is key and place.measurement:
        draw_calipers(inset, views[1], place.measurement)
    picture = Image.new("RGB", (WHOLE_PX + _GAP_PX + INSET_PX, WHOLE_PX))
    picture.paste(whole)
    picture.paste(inset, (WHOLE_PX + _GAP_PX, (WHOLE_PX - INSET_PX) // 2))
    return picture


def _gland(stacks: Sequence[Stack], finding: SideFinding, index: int) -> Image.Image:
    z_mm = _heights_mm(finding)[index]
    slices = [each for stack in stacks if stack.kernel is finding.kernel for each in stack.slices]
    if not slices:
        raise HTTPException(410, _GONE)
    shown = min(slices, key=lambda each: abs(each.plane.centre_mm[2] - z_mm))
    return _panels(shown, [View.of_whole(shown.plane, size_px=WHOLE_PX)], None)[0]


def _panels(shown: Slice, views: Sequence[View], box_px: Box | None) -> list[Image.Image]:
    hu = shown.hu()
    hu = blurred(hu, shown.plane, sigma_mm=blur_needed_mm(hu, shown.plane))
    return [draw_panel(view, Image.fromarray(view.show(hu)), box_px) for view in views]
