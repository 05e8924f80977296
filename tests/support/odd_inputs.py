"""Builders of scans that contradict their headers or the standard, and of what spine protocols send."""

import struct

import numpy as np
from pydicom import dcmwrite, uid
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from scipy.ndimage import map_coordinates

from mmga.training.data.dicom_export import export_series
from support import scans
from support.scans import changed, renewed

PHILIPS = "1.3.46.670589.33.1.4.1"
GE = "1.2.840.113619.5.2"
SAGITTAL = ((0, 1, 0), (0, 0, -1))
CORONAL = ((1, 0, 0), (0, 0, -1))


def revalued(images, change, *, dtype=np.int16, bits_stored=16):
    """With ``change(hu)`` stored as it is, under an intercept of 0."""
    copies = changed(images, RescaleSlope=1, RescaleIntercept=0, PixelPaddingValue=None)
    for copy, image in zip(copies, images, strict=True):
        scans.set_pixels(copy, np.round(change(scans.hu_of(image))).astype(dtype), bits_stored=bits_stored)
    return copies


def window(level, width, *, top=255):
    return lambda hu: np.interp(hu, (level - width / 2, level + width / 2), (0, top))


def wrapped(images, *, bits=12, bits_stored=12):
    """Two's complement, labelled unsigned."""
    return revalued(images, lambda hu: hu.clip(-2048, 2047) % 2**bits, dtype=np.uint16, bits_stored=bits_stored)


def with_commas(images):
    images = changed(images)
    for image in images:
        for element in [each for each in image if each.VR == "DS" and each.VM]:
            text = "\\".join(f"{float(number):.4f}" for number in np.ravel(element.value)).replace(".", ",")
            value = text.encode().ljust(len(text) + len(text) % 2)
            image[element.tag] = RawDataElement(element.tag, "DS", len(value), value, 0, False, True)
    return images


def with_padding(images, padding):
    return [changed([image], PixelData=image.PixelData + padding)[0] for image in images]


def write(images, folder, *, syntax=uid.ExplicitVRLittleEndian):
    """Files with plain pixels, under any label. Returns their paths."""
    paths = scans.save(changed(images, PixelData=None), folder)
    little = syntax != uid.ExplicitVRBigEndian
    for path, image in zip(paths, changed(images), strict=True):
        if syntax == GE or not little:
            image.PixelData = image.pixel_array.byteswap().tobytes()
        del image.file_meta
        image.preamble = None
        dcmwrite(path, image, implicit_vr=syntax == GE, little_endian=little, force_encoding=True)
        meta = b"".join(map(_meta_element, (0x02, 0x03, 0x10), (image.SOPClassUID, image.SOPInstanceUID, syntax)))
        length = struct.pack("<HH2sHI", 2, 0, b"UL", 4, len(meta))
        path.write_bytes(bytes(128) + b"DICM" + length + meta + path.read_bytes())
    return paths


def _meta_element(number, text):
    value = text.encode() + bytes(len(text) % 2)
    return struct.pack("<HH2sH", 2, number, b"UI", len(value)) + value


def write_with_unknown_sequences(images, folder):
    """Big endian, with a little-endian UN sequence before the patient, and an empty one before the pixels."""

    def implicit(group, element, length, value=b""):
        return struct.pack("<HHI", group, element, length) + value

    end = implicit(0xFFFE, 0xE0DD, 0)
    item = implicit(0xFFFE, 0xE000, 0xFFFFFFFF, implicit(0x0008, 0x0100, 2, b"AB")) + implicit(0xFFFE, 0xE00D, 0)
    paths = write(images, folder, syntax=uid.ExplicitVRBigEndian)
    for path in paths:
        content = path.read_bytes()
        for group, following, items in ((0x0009, "PatientName", item), (0x0029, "PixelData", b"")):
            at = content.index(struct.pack(">I", Tag(following)) + (b"PN" if items else b"OW"))
            sequence = struct.pack(">HH2sxxI", group, 0x1001, b"UN", 0xFFFFFFFF) + items + end
            content = content[:at] + sequence + content[at:]
        path.write_bytes(content)
    return paths


def series_for_each(images):
    return [changed([image], SeriesInstanceUID=uid.generate_uid())[0] for image in images]


def cut(body, axes, centres_mm, *, shape, pixel_mm=1.5, like=None, **values):
    """Images of the body around these points, whose columns and rows run along ``axes``. Blank beyond the body."""
    like = like or export_series(body)[0]
    steps_mm = np.array(axes, float) * pixel_mm
    from_first_mm = np.indices(shape).T.swapaxes(0, 1)[..., ::-1] @ steps_mm
    images = []
    for number, centre_mm in enumerate(centres_mm, start=1):
        first_mm = centre_mm - from_first_mm[-1, -1] / 2
        voxels = ((first_mm + from_first_mm - body.origin_mm) / body.spacing_mm).transpose(2, 0, 1)[::-1]
        hu = map_coordinates(body.hu, voxels, order=1, cval=-1024).clip(-1024)
        (image,) = renewed([like], InstanceNumber=number, RescaleIntercept=-1024, PixelSpacing=[pixel_mm] * 2, **values)
        image.ImagePositionPatient = first_mm.round(4).tolist()
        image.ImageOrientationPatient = np.ravel(axes).round(6).tolist()
        scans.set_pixels(image, (hu.round() + 1024).astype(np.uint16))
        images.append(image)
    return images


def reformat(body, axes, *, step_mm=3.0, reach_mm=90, centre_mm=(0, 30, 0), **options):
    offsets_mm = np.arange(-reach_mm, reach_mm + 1, step_mm)[:, None] * np.cross(*axes)
    options = {"shape": (130, 170), "ImageType": ["DERIVED", "SECONDARY", "MPR"], "SliceThickness": step_mm} | options
    return cut(body, axes, offsets_mm + centre_mm, **options)


def tipped(axes, degrees):
    """Turned about the patient's left-right axis."""
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))
    return np.array(axes) @ np.array([[1, 0, 0], [0, cos, sin], [0, -sin, cos]])


def disc_blocks(body, degrees, *, hinge_mm, count=10, step_mm=2.5, apart_mm=0, shape=(160, 160), like=None):
    """A list of images for each angle. The blocks follow each other above ``hinge_mm``, and are centred on it."""
    like = like or export_series(body)[0]
    heights_mm = np.arange(len(degrees) * count).reshape(-1, count) * step_mm
    heights_mm = heights_mm + np.arange(len(degrees))[:, None] * apart_mm
    heights_mm = heights_mm - heights_mm.mean()
    return [
        cut(body, tipped(np.eye(3)[:2], angle), hinge_mm + np.outer(block_mm, (0, 0, 1)), shape=shape, like=like)
        for angle, block_mm in zip(degrees, heights_mm, strict=True)
    ]
