"""What the Secondary Captures show. Most viewers draw no SR, so each picture has to stand alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from textwrap import shorten

import numpy as np
from PIL import Image, ImageDraw

from mmga.inference.findings import BoxedSlice, Lesion, Side, StudyFindings
from mmga.inference.geometry import Box
from mmga.inference.study import ImageRef, UnreadableImageError
from mmga.sr_writer import wording
from mmga.sr_writer.canvas import GREY, MARGIN_PX, WHITE, YELLOW, new_page, write
from mmga.sr_writer.earlier import EarlierReport
from mmga.sr_writer.source import locate
from mmga.sr_writer.view import LEVEL_HU, WIDTH_HU, View, blur_needed_mm, blurred

WHOLE_PX, WHOLE_AT = 512, (MARGIN_PX, 44)
INSET_PX, INSET_AT = 384, (532, 44)
_INSET_FIELD_MM = 100
_BOX_MARGIN_MM = 2.5
_FRAME = (70, 70, 70)


@dataclass(frozen=True)
class Picture:
    page: Image.Image
    caption: str
    source: ImageRef | None = None


def lesion_pictures(findings: StudyFindings, side: Side, lesion: Lesion) -> Iterator[Picture]:
    """The key slice, then its neighbours from the head down."""
    key = lesion.key_slice
    key_hu = key.hu()
    blur_mm = blur_needed_mm(key_hu, key.plane)
    template = _template(findings, side, lesion, smoothed=blur_mm > 0)
    key_caption = ", ".join(filter(None, ["Key image", locate(key.image)]))
    for boxed in (BoxedSlice(key, lesion.box_px), *lesion.above, *lesion.below):
        is_key = boxed.slice is key
        try:
            hu = blurred(key_hu if is_key else boxed.slice.hu(), boxed.slice.plane, sigma_mm=blur_mm)
        except UnreadableImageError:
            continue  # A damaged neighbour must not cost the report.
        page = template.copy()
        for view, corner_px in _views(boxed, lesion):
            page.paste(_panel(view, Image.fromarray(view.show(hu)), boxed.box_px), corner_px)
        caption = key_caption if is_key else _neighbour_caption(boxed, lesion)
        write(page, caption, (INSET_AT[0], 436), size_px=18, colour=YELLOW if is_key else WHITE)
        yield Picture(page, f"{caption} ({side} adrenal gland)", boxed.slice.image)


def replacement_picture(findings: StudyFindings, earlier: EarlierReport) -> Picture:
    page = new_page("EARLIER MMGA RESULTS ARE REPLACED", findings.algorithm)
    y = 80
    for sentence in wording.replacement(findings, earlier):
        y = write(page, sentence, (MARGIN_PX, y), size_px=24) + 12
    y = write(page, "Current result", (MARGIN_PX, y + 24), size_px=24, colour=YELLOW) + 12
    write(page, wording.impression(findings), (MARGIN_PX, y), size_px=22)
    return Picture(page, "Earlier MMGA results are replaced")


def _template(findings: StudyFindings, side: Side, lesion: Lesion, *, smoothed: bool) -> Image.Image:
    """All that is the same on each slice of one lesion."""
    page = new_page(f"Possible {side.upper()} adrenal lesion: flagged for review", findings.algorithm)
    lines = [
        wording.size(lesion).capitalize(),
        f"Score {findings.sides[side].score:.3f}",
        wording.operating_point(findings.algorithm),
    ]
    y = 466
    for line in lines:
        y = write(page, line, (INSET_AT[0], y), size_px=18)
    display = f"Window {WIDTH_HU}, level {LEVEL_HU}{', smoothed for noise' if smoothed else ''}"
    write(page, display, (INSET_AT[0], y + 2), colour=GREY)
    (other,) = set(Side) - {side}
    write(page, shorten(wording.side_summary(other, findings.sides[other]), 180), (MARGIN_PX, 566))
    return page


def _views(boxed: BoxedSlice, lesion: Lesion) -> list[tuple[View, tuple[int, int]]]:
    """The whole slice, and beside it the inset: twice the scale or more, unless the lesion would not fit."""
    plane, key_plane = boxed.slice.plane, lesion.key_slice.plane
    whole = View.of_whole(plane, size_px=WHOLE_PX)
    corners_mm = key_plane.to_patient([lesion.box_px[:2], lesion.box_px[2:]])
    twice_mm = INSET_PX / whole.px_per_mm / 2
    field_mm = max(min(_INSET_FIELD_MM, twice_mm), float(np.linalg.norm(corners_mm[1] - corners_mm[0])) + 15)
    centre_mm = plane.to_patient(plane.to_pixels(corners_mm.mean(axis=0)[:2]))
    return [(whole, WHOLE_AT), (View(plane, centre_mm, field_mm, INSET_PX), INSET_AT)]


def _panel(view: View, grey: Image.Image, box_px: Box | None) -> Image.Image:
    panel = grey.convert("RGB")
    pen = ImageDraw.Draw(panel)
    if box_px:
        corners = np.round(view.outline(box_px, margin_mm=_BOX_MARGIN_MM) - 0.5).tolist()
        pen.line([*corners, *corners[:2]], fill=YELLOW, width=2, joint="curve")
    edge, bar_px = view.size_px - 1, round(20 * view.px_per_mm)
    for mark, x in (("R", 0), ("L", edge - 24)):
        pen.rectangle((x, edge - 27, x + 24, edge), fill="black")
        write(panel, mark, (x + 6, edge - 27), size_px=22)
    pen.rectangle((0, 0, bar_px + 62, 20), fill="black")
    pen.rectangle((6, 10, 5 + bar_px, 11), fill=WHITE)
    write(panel, "20 mm", (bar_px + 13, 2), size_px=14)
    pen.rectangle((0, 0, edge, edge), outline=_FRAME)
    return panel


def _neighbour_caption(boxed: BoxedSlice, lesion: Lesion) -> str:
    xy_mm = lesion.centre_mm[:2]
    rise_mm = boxed.slice.plane.z_at(xy_mm) - lesion.key_slice.plane.z_at(xy_mm)
    return f"{round(abs(rise_mm), 1):g} mm {'above' if rise_mm > 0 else 'below'} the key image"
