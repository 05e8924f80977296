"""Read an export in the format "CVAT for images 1.1", zipped or not."""

import re
import zipfile
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import numpy as np

from mmga.common.errors import MmgaError
from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import Box

XML_NAME = "annotations.xml"
_LESION_WORDS = {"abnormal", "lesion", "nodule", "mass", "anomaly", "adenoma", "tumor", "tumour"}
_GLAND_WORDS = {"gland", "adrenal"}
_SIDES = {"left": Side.LEFT, "l": Side.LEFT, "right": Side.RIGHT, "r": Side.RIGHT}
_KNOWN = {"normal", *_LESION_WORDS, *_GLAND_WORDS, *_SIDES}


@dataclass(frozen=True)
class Mark:
    """One box."""

    image: PureWindowsPath
    """As CVAT names it. That class takes either kind of slash."""
    lesion: bool
    side: Side | None
    """If the label gives one."""
    shares: Box
    """Of the image's width and height."""


def find_export(folder: Path) -> Path:
    """The one export at the top of a study's folder."""
    found = [path for path in sorted(folder.iterdir()) if path.suffix.lower() in (".xml", ".zip")]
    found = [path for path in found if not path.name.startswith("._")]
    found = [path for path in found if path.name.lower() == XML_NAME] or found
    if len(found) != 1:
        raise MmgaError(f"{folder} needs one CVAT export, {XML_NAME} or a zip file, and has {len(found)}")
    return found[0]


def read_marks(path: Path) -> list[Mark]:
    try:
        zipped = path.suffix.lower() == ".zip"
        root = ElementTree.fromstring(zipfile.Path(path, XML_NAME).read_bytes() if zipped else path.read_bytes())
        if root.find("track") is not None or root.find("image") is None:
            raise ValueError('it names no images: export it as "CVAT for images 1.1"')
        return [_mark(image, shape) for image in root.iter("image") for shape in image if shape.tag != "tag"]
    except KeyError as error:
        raise MmgaError(f"cannot read {path} as a CVAT export: it lacks {error}") from None
    except (OSError, ValueError, ElementTree.ParseError, zipfile.BadZipFile) as error:
        raise MmgaError(f"cannot read {path} as a CVAT export: {error}") from None


def _mark(image: ElementTree.Element, shape: ElementTree.Element) -> Mark:
    name = image.attrib["name"]
    label = shape.attrib["label"]
    if shape.tag != "box" or float(shape.get("rotation", 0)) % 180:
        raise ValueError(f"image {name!r} has a {shape.tag} that is no upright box")
    words = set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", label).lower()))
    sides = {_SIDES[word] for word in words & _SIDES.keys()}
    lesion = bool(words & _LESION_WORDS)
    if words - _KNOWN or not words - _SIDES.keys() or len(sides) > 1 or (lesion and "normal" in words):
        raise ValueError(f'the label {label!r} is not "normal" or "abnormal", with or without "left" or "right"')
    size = np.array([float(image.attrib[key]) for key in ("width", "height")] * 2)
    corners = np.array([float(shape.attrib[key]) for key in ("xtl", "ytl", "xbr", "ybr")])
    if not ((size > 0).all() and np.isfinite([size, corners]).all() and (corners[2:] > corners[:2]).all()):
        raise ValueError(f"image {name!r} or one of its boxes has no size")
    return Mark(PureWindowsPath(name), lesion, sides.pop() if sides else None, Box(*(corners / size).tolist()))
