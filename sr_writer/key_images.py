"""What the Secondary Captures show. Most viewers draw no SR, so each image has to stand alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from textwrap import shorten

import numpy as np
from PIL import Image, ImageDraw

from mmga.inference.data.findings import BoxedSlice, Lesion, Side, StudyFindings
from mmga.inference.data.geometry import Box
from mmga.inference.data.measurements import Measurement
from mmga.inference.data.study import ImageRef, UnreadableImageError
from mmga.sr_writer import wording
from mmga.sr_writer.canvas import CYAN, GREY, MARGIN_PX, WHITE, YELLOW, new_page, text_height_px, write
from mmga.sr_writer.coronal_image import draw_coronal_panel
from mmga.sr_writer.panel import BOX_MARGIN_MM, draw_box, draw_marks
from mmga.sr_writer.predecessor import PredecessorDocument
from mmga.sr_writer.source import locate
from mmga.sr_writer.view import (
    AXIAL,
    CORONAL,
    LEVEL_HU,
    SAGITTAL,
    WIDTH_HU,
    View,
    blur_needed_mm,
    blurred,
    orientation_of,
)

WHOLE_PX = 512
WHOLE_AT = (MARGIN_PX, 44)
INSET_PX = 384
INSET_AT = (532, 44)
_INSET_FIELD_MM = 100
_MEASUREMENTS_AT_Y = 466
_FOOT_AT_Y = 566
_CAPTION_AT = (INSET_AT[0], 436)


@dataclass(frozen=True)
class KeyImage:
    """One finished page, with its caption and the source image that it shows, if any."""

    page: Image.Image
    caption: str
    source: ImageRef | None = None
    orientation: tuple[str, str] = AXIAL
    """Of its larger panel, as in Patient Orientation."""


def lesion_images(findings: StudyFindings, side: Side, lesion: Lesion) -> Iterator[KeyImage]:
    """Draw the key slice, any coronal view, then the readable neighbours from the head down.

    Raises :class:`UnreadableImageError` if the key slice can no longer be read.
    """
    key = lesion.key_slice
    key_hu = key.hu()
    blur_mm = blur_needed_mm(key_hu, key.plane)
    template = _template(findings, side, lesion, smoothed=blur_mm > 0)
    finding = findings.sides[side]
    gland = "adrenal gland of uncertain side" if finding.side_uncertain else f"{side} adrenal gland"
    subject = gland if lesion is finding.lesion else f"{gland}, second lesion"
    key_caption = ", ".join(filter(None, ["Key image", locate(key.image)]))
    for boxed in (BoxedSlice(key, lesion.box_px), *lesion.above, *lesion.below):
        is_key = boxed.slice is key
        try:
            hu = blurred(key_hu if is_key else boxed.slice.hu(), boxed.slice.plane, sigma_mm=blur_mm)
        except UnreadableImageError:
            continue  # A damaged neighbour must not cost the report.
        page = template.copy()
        for view, corner_px in views_of(boxed, lesion):
            panel = draw_panel(view, Image.fromarray(view.show(hu)), boxed.box_px)
            if is_key and corner_px == INSET_AT and lesion.measurement:
                draw_calipers(panel, view, lesion.measurement)
            page.paste(panel, corner_px)
        unlabelled = page.copy() if is_key else page
        caption = key_caption if is_key else _neighbour_caption(boxed, lesion)
        write(page, caption, _CAPTION_AT, size_px=18, colour=YELLOW if is_key else WHITE)
        yield KeyImage(page, f"{caption} ({subject})", boxed.slice.image, orientation_of(key.plane))
        if is_key and lesion.coronal:
            unlabelled.paste(draw_coronal_panel(lesion.coronal, size_px=WHOLE_PX, blur_mm=blur_mm), WHOLE_AT)
            write(unlabelled, "Coronal view, beside the key image", _CAPTION_AT, size_px=18)
            yield KeyImage(unlabelled, f"Coronal view ({subject})", key.image, orientation=CORONAL)


def replacement_image(findings: StudyFindings, predecessor: PredecessorDocument) -> KeyImage:
    """Draw the page that says that earlier results are replaced, and what changed."""
    page = new_page("EARLIER MMGA RESULTS ARE REPLACED", findings.algorithm)
    y = 80
    for sentence in wording.replacement(findings, predecessor):
        y = write(page, sentence, (MARGIN_PX, y), size_px=24) + 12
    y = write(page, "Current result", (MARGIN_PX, y + 24), size_px=24, colour=YELLOW) + 12
    write(page, wording.impression(findings), (MARGIN_PX, y), size_px=22)
    return KeyImage(page, "Earlier MMGA results are replaced")


def of_one_size(key_images: list[KeyImage]) -> list[KeyImage]:
    """Padded with black to the tallest, since some viewers split a series whose images differ in size."""
    height_px = max((key_image.page.height for key_image in key_images), default=0)
    return [replace(each, page=each.page.crop((0, 0, each.page.width, height_px))) for each in key_images]


def _template(findings: StudyFindings, side: Side, lesion: Lesion, *, smoothed: bool) -> Image.Image:
    """All that is the same on each slice of one lesion. The page grows to hold its words."""
    (other,) = set(Side) - {side}
    measurements = list(wording.measurement_lines(lesion))
    finding = findings.sides[side]
    paragraphs = [
        wording.side_warning(side, finding),
        wording.comparison(lesion),
        wording.suggestion(lesion.suggestion) if lesion.suggestion else None,
        wording.basis(finding, findings.algorithm),
        shorten(wording.side_summary(other, findings.sides[other], findings.algorithm), 400),
    ]
    foot = [paragraph for paragraph in paragraphs if paragraph]
    measurements_px = sum(text_height_px(line, x_px=INSET_AT[0], size_px=18) for line in measurements)
    foot_y = max(_FOOT_AT_Y, _MEASUREMENTS_AT_Y + measurements_px + 28)
    filled_px = foot_y + sum(text_height_px(paragraph, x_px=MARGIN_PX) + 4 for paragraph in foot)
    page = new_page(wording.title(side, finding, lesion), findings.algorithm, filled_px=filled_px)
    y = _MEASUREMENTS_AT_Y
    for line in measurements:
        y = write(page, line, (INSET_AT[0], y), size_px=18)
    display = f"Window {WIDTH_HU}, level {LEVEL_HU}{', smoothed for noise' if smoothed else ''}"
    write(page, display, (INSET_AT[0], y + 2), colour=GREY)
    y = foot_y
    for paragraph in foot:
        y = write(page, paragraph, (MARGIN_PX, y)) + 4
    return page


def views_of(boxed: BoxedSlice, lesion: Lesion) -> list[tuple[View, tuple[int, int]]]:
    """The whole slice, and beside it the inset: twice the scale or more, unless the lesion would not fit."""
    plane = boxed.slice.plane
    key_plane = lesion.key_slice.plane
    whole = View.of_whole(plane, size_px=WHOLE_PX)
    corners_mm = key_plane.to_patient([lesion.box_px[:2], lesion.box_px[2:]])
    twice_mm = INSET_PX / whole.px_per_mm / 2
    field_mm = max(min(_INSET_FIELD_MM, twice_mm), float(np.linalg.norm(corners_mm[1] - corners_mm[0])) + 15)
    middle_mm = corners_mm.mean(axis=0)
    is_axial = orientation_of(plane) == AXIAL
    centre_mm = plane.to_patient(plane.to_pixels(middle_mm[:2]) if is_axial else plane.nearest_pixels(middle_mm))
    return [(whole, WHOLE_AT), (View(plane, centre_mm, field_mm, INSET_PX), INSET_AT)]


def draw_panel(view: View, grey: Image.Image, box_px: Box | None) -> Image.Image:
    """Give the grey image of a view in colour, with the box, the letters for its sides, and a scale bar."""
    panel = grey.convert("RGB")
    if box_px:
        draw_box(panel, view.outline(box_px, margin_mm=BOX_MARGIN_MM))
    draw_marks(panel, px_per_mm=view.px_per_mm, sagittal=orientation_of(view.plane) == SAGITTAL)
    return panel


def draw_calipers(panel: Image.Image, view: View, measured: Measurement) -> None:
    """Draw a jaw at each end of each axis, with its stem outwards: no line crosses the lesion."""
    pen = ImageDraw.Draw(panel)
    axes = (measured.long_axis_px, measured.long_axis_mm), (measured.short_axis_px, measured.short_axis_mm)
    for line_px, length_mm in axes:
        if line_px is None:
            continue
        ends = view.from_source(line_px) - 0.5
        ends = ends[ends.sum(axis=1).argsort()]
        along = (ends[1] - ends[0]) / max(np.linalg.norm(ends[1] - ends[0]), 1e-6)
        across = along[::-1] * (1, -1)
        for end, outwards in zip(ends, (-along, along), strict=True):
            jaw = end + outwards
            for stroke in ((jaw - 5 * across, jaw + 5 * across), (jaw, jaw + 20 * outwards)):
                pen.line(np.round(stroke).tolist(), fill=CYAN, width=2)
        text = f"{length_mm:.0f}"
        size_px = np.array([10 * len(text) + 4, 20])
        label_px = ends[1] + 38 * along - size_px / 2
        x, y = np.clip(label_px, 22, view.size_px - size_px - 2).round().astype(int).tolist()
        pen.rectangle((x, y, x + size_px[0], y + size_px[1]), fill="black")
        write(panel, text, (x + 3, y), colour=CYAN)


def _neighbour_caption(boxed: BoxedSlice, lesion: Lesion) -> str:
    key_plane = lesion.key_slice.plane
    orientation = orientation_of(key_plane)
    if orientation != AXIAL:
        away_mm = float(np.subtract(boxed.slice.plane.origin_mm, key_plane.origin_mm) @ key_plane.normal)
        ways = ("left of", "right of") if orientation == SAGITTAL else ("behind", "in front of")
        return f"{round(abs(away_mm), 1):g} mm {ways[0] if away_mm > 0 else ways[1]} the key image"
    xy_mm = lesion.centre_mm[:2]
    rise_mm = boxed.slice.plane.z_at(xy_mm) - lesion.key_slice.plane.z_at(xy_mm)
    return f"{round(abs(rise_mm), 1):g} mm {'above' if rise_mm > 0 else 'below'} the key image"
