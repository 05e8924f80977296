"""The black page, colours and type that all result images share."""

import functools

from PIL import Image, ImageDraw, ImageFont

from mmga.inference.data.findings import Algorithm

WIDTH_PX = 928
LEAST_HEIGHT_PX = 640
MARGIN_PX = 12
YELLOW = (255, 214, 0)
WHITE = (240, 240, 240)
GREY = (175, 175, 175)
CYAN = (0, 230, 255)

Colour = tuple[int, int, int]


def new_page(title: str, algorithm: Algorithm, *, filled_px: int = 0) -> Image.Image:
    """A page with a title at the top and the notice at the bottom, below the height that the caller fills."""
    page = Image.new("RGB", (WIDTH_PX, max(LEAST_HEIGHT_PX, filled_px + 24)))
    write(page, title, (MARGIN_PX, 8), size_px=24, colour=YELLOW)
    write(page, f"mmga {algorithm.version}. {algorithm.notice}", (MARGIN_PX, page.height - 24), colour=GREY)
    return page


def text_height_px(text: str, *, x_px: int, size_px: int = 16) -> int:
    """Give the height that :func:`write` needs for this text from ``x_px``."""
    return len(_wrap(text, size_px=size_px, width_px=WIDTH_PX - MARGIN_PX - x_px)) * round(size_px * 1.3)


def write(page: Image.Image, text: str, xy_px: tuple[int, int], *, size_px: int = 16, colour: Colour = WHITE) -> int:
    """Write from a top left corner, wrapped at the page's right margin, and return the top of the next line."""
    x, y = xy_px
    for line in _wrap(text, size_px=size_px, width_px=WIDTH_PX - MARGIN_PX - x):
        page.paste(colour, (x, y), _stencil(line, size_px))
        y += round(size_px * 1.3)
    return y


@functools.lru_cache(maxsize=256)
def _wrap(text: str, *, size_px: int, width_px: int) -> tuple[str, ...]:
    first, *words = text.split()
    lines = [first]
    for word in words:
        if _font(size_px).getlength(f"{lines[-1]} {word}") <= width_px:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return tuple(lines)


@functools.lru_cache(maxsize=256)
def _stencil(line: str, size_px: int) -> Image.Image:
    """Setting type is the slowest part of drawing, and most lines are the same on every image."""
    font = _font(size_px)
    stencil = Image.new("L", (round(font.getlength(line)) + 2, round(size_px * 1.3)))
    ImageDraw.Draw(stencil).text((0, 0), line, fill=255, font=font)
    return stencil


@functools.cache
def _font(size_px: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size_px)
