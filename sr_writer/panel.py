"""What is drawn on every panel of CT: the box, the letters R and L, and a scale bar."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from mmga.sr_writer.canvas import WHITE, YELLOW, write

BOX_MARGIN_MM = 2.5
_FRAME = (70, 70, 70)


def draw_box(panel: Image.Image, corners_px: NDArray[np.float64]) -> None:
    """Draw a closed line through (4, 2) corners."""
    corners = np.round(corners_px - 0.5).tolist()
    ImageDraw.Draw(panel).line([*corners, *corners[:2]], fill=YELLOW, width=2, joint="curve")


def draw_marks(panel: Image.Image, *, px_per_mm: float, sagittal: bool = False) -> None:
    """Draw R and L, or A and P, with a 20 mm bar and a frame on a square panel."""
    pen = ImageDraw.Draw(panel)
    edge = panel.width - 1
    bar_px = round(20 * px_per_mm)
    for letter, x in zip("AP" if sagittal else "RL", (0, edge - 24), strict=True):
        pen.rectangle((x, edge - 27, x + 24, edge), fill="black")
        write(panel, letter, (x + 6, edge - 27), size_px=22)
    pen.rectangle((0, 0, bar_px + 62, 20), fill="black")
    pen.rectangle((6, 10, 5 + bar_px, 11), fill=WHITE)
    write(panel, "20 mm", (bar_px + 13, 2), size_px=14)
    pen.rectangle((0, 0, edge, edge), outline=_FRAME)
