"""The coronal panel of a lesion, which shows whether a mass arises from the gland, the kidney or the liver."""

import cv2
import numpy as np
from PIL import Image, ImageDraw

from mmga.inference.data.measurements import CoronalSection
from mmga.sr_writer.canvas import write
from mmga.sr_writer.panel import BOX_MARGIN_MM, draw_box, draw_marks
from mmga.sr_writer.view import grey_of


def draw_coronal_panel(section: CoronalSection, *, size_px: int, blur_mm: float) -> Image.Image:
    """Give the section true to scale, with the lesion's box, the letters R, L and H, and a scale bar."""
    hu = cv2.GaussianBlur(section.hu, (0, 0), blur_mm / section.pixel_mm) if blur_mm else section.hu
    zoom = size_px / len(hu)
    shown = cv2.resize(hu, (size_px, size_px), interpolation=cv2.INTER_CUBIC)
    panel = Image.fromarray(grey_of(shown)).convert("RGB")
    if section.box_px:
        margin_px = BOX_MARGIN_MM / section.pixel_mm
        x0, y0, x1, y1 = (section.box_px + margin_px * np.array([-1, -1, 1, 1])) * zoom
        draw_box(panel, np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)]))
    middle = size_px // 2
    ImageDraw.Draw(panel).rectangle((middle - 12, 0, middle + 12, 27), fill="black")
    write(panel, "H", (middle - 7, 0), size_px=22)
    draw_marks(panel, px_per_mm=zoom / section.pixel_mm)
    return panel
