"""Builders of odd but real-life scans. Each takes CT instances and returns new ones, which show the same patient."""

import copy
import functools
import random
import subprocess

import numpy as np
from pydicom import Dataset, uid
from scipy.ndimage import map_coordinates

from mmga.inference.data.findings import Side
from mmga.inference.dicom.reader import find_files, read_studies
from mmga.training.data.body import Body
from mmga.training.data.dicom_export import export_series
from mmga.training.phantom import make_phantom
from support.peers import dcmtk

DCMTK_RECODINGS = {
    "implicit": ["dcmconv", "+ti"],
    "big-endian": ["dcmconv", "+tb"],
    "deflated": ["dcmconv", "+td"],
    "jpeg-lossless": ["dcmcjpeg", "+e1"],
    "jpeg-lossless-predictor-6": ["dcmcjpeg", "+el"],
    "jpeg-in-fragments": ["dcmcjpeg", "+e1", "+fs", "1", "-ot"],
    "jpeg-ls": ["dcmcjpls"],
    "rle": ["dcmcrle"],
}


@functools.cache
def phantom(**nodules_mm):
    """The phantom, such as ``phantom(left=25)``. Tests share it: only read it."""
    return make_phantom(nodules={Side(side): diameter for side, diameter in nodules_mm.items()})


def block(count=6, *, seed=0):
    """A small body of noise with oblong pixels, in which every voxel can be told from its neighbours."""
    hu = np.random.default_rng(seed).integers(-1000, 1500, (count, 36, 40)).astype(np.float32)
    return Body(hu, np.zeros(hu.shape, np.uint8), (0.8, 1.25, 2.5), (-20.0, 30.0, -100.0))


def save(images, folder, *, names=None):
    """Write the instances into a folder, and return their paths."""
    folder.mkdir(parents=True, exist_ok=True)
    first = len(list(folder.iterdir()))
    paths = [folder / name for name in names or (f"{first + index:04}.dcm" for index in range(len(images)))]
    for image, path in zip(images, paths, strict=True):
        image.save_as(path, enforce_file_format=True)
    return paths


def read_study(folder):
    """The one study in a folder."""
    (study,), _ = read_studies(find_files([folder]))
    return study


def recode(paths, name):
    """Rewrite files with DCMTK, in one of ``DCMTK_RECODINGS``."""
    tool, *options = DCMTK_RECODINGS[name]
    for path in paths:
        subprocess.run([dcmtk(tool), *options, path, path], check=True, capture_output=True)


def truncate(path, *, keep=0.8):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * keep)])


def changed(images, **values):
    """Copies with these attributes set, or removed where the value is None."""
    images = copy.deepcopy(list(images))
    for image in images:
        for keyword, value in values.items():
            if value is None:
                image.pop(keyword, None)
            else:
                setattr(image, keyword, value)
    return images


def renewed(images, **values):
    """Copies that are new instances."""
    images = changed(images, **values)
    for image in images:
        image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = uid.generate_uid()
    return images


def numbered(images, numbers):
    return [changed([image], InstanceNumber=number)[0] for image, number in zip(images, numbers, strict=False)]


def hu_of(image):
    return image.pixel_array * float(image.RescaleSlope) + float(image.RescaleIntercept)


def z_of(image):
    return float(image.ImagePositionPatient[2])


def set_pixels(image, stored, *, bits_stored=16):
    image.set_pixel_data(np.ascontiguousarray(stored), "MONOCHROME2", bits_stored, generate_instance_uid=False)


def _decimals(values):
    return [f"{value:.6f}" for value in np.ravel(values)]


def _geometry(image):
    """The first pixel's position, and the steps to the next column and the next row."""
    steps = np.reshape(image.ImageOrientationPatient, (2, 3)) * np.array(image.PixelSpacing)[::-1, None]
    return np.array(image.ImagePositionPatient, float), steps


def _place(image, origin, steps):
    spacing = np.linalg.norm(steps, axis=1)
    image.ImagePositionPatient = _decimals(origin)
    image.ImageOrientationPatient = _decimals(steps / spacing[:, None])
    image.PixelSpacing = _decimals(spacing[::-1])


def shuffled(images, *, seed=0):
    """In any order, with instance numbers in another."""
    rng = random.Random(seed)
    return numbered(rng.sample(images, len(images)), rng.sample(range(1, 1000), len(images)))


def flipped(images, *, rows=False, columns=False, transpose=False):
    images = changed(images)
    for image in images:
        stored = image.pixel_array
        origin, steps = _geometry(image)
        for axis, flip in ((1, columns), (0, rows)):
            if flip:
                origin += steps[1 - axis] * (stored.shape[axis] - 1)
                steps[1 - axis] *= -1
                stored = np.flip(stored, axis)
        set_pixels(image, stored.T if transpose else stored)
        _place(image, origin, steps[::-1] if transpose else steps)
    return images


def prone(images):
    return changed(flipped(images, rows=True, columns=True), PatientPosition="HFP")


def feet_first(images):
    """Seen from the head end, and numbered from the head down."""
    return numbered(changed(flipped(images, columns=True), PatientPosition="FFS")[::-1], range(1, 10_000))


def jittered(images, *, seed=0):
    """With the rounding errors of a scanner that writes few decimals."""
    images = changed(images)
    rng = np.random.default_rng(seed)
    for image in images:
        image.ImagePositionPatient = _decimals(image.ImagePositionPatient + rng.uniform(-0.02, 0.02, 3))
        image.ImageOrientationPatient = _decimals(image.ImageOrientationPatient + rng.uniform(-1e-4, 1e-4, 6))
    return images


def cropped(images, *, x_mm, y_mm):
    """A narrow field: only the pixels between these patient positions."""
    images = changed(images)
    for image in images:
        origin, steps = _geometry(image)
        limits = (np.array([x_mm, y_mm]) - origin[:2, None]) / steps.diagonal()[:, None]
        (left, right), (top, bottom) = limits.round().astype(int).clip(0)
        set_pixels(image, image.pixel_array[top:bottom, left:right])
        _place(image, origin + (left, top) @ steps, steps)
    return images


def rescaled(images, *, slopes=(0.5, 0.25, 1), intercepts=(0, -2000), dtype=np.int16):
    """The same HU, with a rescale that changes from slice to slice."""
    images = changed(images)
    for index, image in enumerate(images):
        slope = slopes[index % len(slopes)]
        intercept = intercepts[index % len(intercepts)]
        set_pixels(image, ((hu_of(image) - intercept) / slope).round().astype(dtype))
        image.RescaleSlope = slope
        image.RescaleIntercept = intercept
    return images


def outside_the_field(shape):
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    return np.hypot(x, y) > 1


def padded(images, *, value, intercept=-1024):
    """Signed, with ``value`` stored outside the circular field."""
    images = rescaled(images, slopes=[1], intercepts=[intercept])
    for image in images:
        set_pixels(image, np.where(outside_the_field(image.pixel_array.shape), np.int16(value), image.pixel_array))
    return images


def compressed(images, syntax):
    """Encoded by pydicom: JPEG-LS, JPEG 2000 or RLE."""
    images = changed(images)
    for image in images:
        image.compress(syntax, generate_instance_uid=False)
    return images


def tilted(body, *, degrees, gantry=True, turn_degrees=0):
    """The body cut at an angle about its left-right axis, and turned in the plane.

    A tilted gantry moves along the table, which shears the stack. An angled reformat moves along its normal.
    """
    tilt, turn = np.radians([degrees, turn_degrees])
    flat = np.array([[1, 0, 0], [0, np.cos(tilt), np.sin(tilt)]])
    axes = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]) @ flat
    spacing = np.array(body.spacing_mm)
    origin = np.array(body.origin_mm)
    size = np.array(body.hu.shape[::-1])
    steps = axes * spacing[:2, None]
    advance = (np.array([0, 0, 1]) if gantry else np.cross(*axes)) * spacing[2]
    first = origin + (size - 1) / 2 * spacing - (size - 1) / 2 @ np.vstack([steps, advance])
    offsets = np.stack(np.meshgrid(np.arange(size[0]), np.arange(size[1])), axis=-1) @ steps
    images = export_series(body)
    for index, image in enumerate(images):
        corner = first + index * advance
        voxels = np.moveaxis((corner + offsets - origin) / spacing, -1, 0)[::-1]
        hu = map_coordinates(body.hu, voxels, order=1, mode="nearest")
        set_pixels(image, (hu.round() - image.RescaleIntercept).astype(np.uint16))
        _place(image, corner, steps)
    return images


def enhanced(images):
    """One Enhanced CT instance with a frame for each image, in a list."""
    macros = {
        "PlanePositionSequence": ["ImagePositionPatient"],
        "PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept"],
    }
    shared_macros = {
        "PlaneOrientationSequence": ["ImageOrientationPatient"],
        "PixelMeasuresSequence": ["PixelSpacing", "SliceThickness"],
        "CTReconstructionSequence": ["ConvolutionKernel"],
    }
    moved = dict.fromkeys(keyword for keywords in (macros | shared_macros).values() for keyword in keywords)
    (whole,) = renewed(images[:1], SOPClassUID=uid.EnhancedCTImageStorage, **moved)
    whole.file_meta.MediaStorageSOPClassUID = whole.SOPClassUID
    whole.SharedFunctionalGroupsSequence = [_functional_groups(images[0], shared_macros)]
    whole.PerFrameFunctionalGroupsSequence = [_functional_groups(image, macros) for image in images]
    set_pixels(whole, np.stack([image.pixel_array for image in images]))
    return [whole]


def _functional_groups(image, macros):
    groups = Dataset()
    for sequence, keywords in macros.items():
        setattr(groups, sequence, [Dataset({image[keyword].tag: image[keyword] for keyword in keywords})])
    return groups


def localizer(images):
    """A frontal scout view under the same series UID, in a list."""
    image_type = ["ORIGINAL", "PRIMARY", "LOCALIZER"]
    return renewed(images[:1], ImageType=image_type, ImageOrientationPatient=[1, 0, 0, 0, 0, -1])


def blanked(images):
    """What a failed decode upstream leaves: zeros."""
    images = changed(images)
    for image in images:
        set_pixels(image, np.zeros_like(image.pixel_array))
    return images


def volume(study):
    """The HU of a study's one stack, from the feet up."""
    (stack,) = study.stacks
    return np.stack([each.hu() for each in stack.slices])


def uids_in(stack):
    return [each.image.sop_instance_uid for each in stack.slices]


def uids_of(images):
    return [image.SOPInstanceUID for image in images]


def shortened(images):
    """Well-formed instances whose pixel data stops halfway, so that they can still be sent."""
    return [changed([image], PixelData=image.PixelData[: len(image.PixelData) // 4 * 2])[0] for image in images]


def analyze(pipeline, images, folder):
    """The findings on these instances at operating point A, by way of files."""
    save(images, folder)
    return pipeline.analyze(read_study(folder), "A")


def verdicts(findings):
    """Left, then right."""
    return findings.left.verdict.value, findings.right.verdict.value
