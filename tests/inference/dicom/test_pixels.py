"""The right HU from every encoding, and an error from pixels that cannot be trusted."""

import base64
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_array_equal
from pydicom import uid
from pydicom.encaps import encapsulate, encapsulate_extended, generate_frames
from pydicom.pixels import get_decoder

from mmga.inference.data.study import UnreadableImageError
from mmga.inference.dicom.frames import SLOPE_ASSUMED
from mmga.inference.dicom.reader import read_studies
from mmga.inference.dicom.syntaxes import PRIVATE_SYNTAXES, TRANSFER_SYNTAXES
from mmga.training.data.body import Body
from mmga.training.data.dicom_export import export_series
from support import scans

HTJ2K_RAMP = base64.b64decode("""
/0//UQApQAAAAAAIAAAACAAAAAAAAAAAAAAACAAAAAgAAAAAAAAAAAABDwEB/1AACAACAAAAC/9SAAwAAgABAAEEBEAB/1wAByCQkJCY/2QAFgABT3Bl
bkpQSCBWZXIgMC45LjAu/5AACgAAAAAATAAB/5PAABdOL/j3+xX89fsJ/vw+gh+/v97P7lfvx+6n96/76H3r/gD1l0IAMbgAwAASwAATgPCgC+QA3t3B
yey1AP/Z
""")
"""8 x 8 values, 1000 + 16 * row + column, encoded without loss by OpenJPH 0.9."""
LOSSLESS = [uid.JPEG2000Lossless, uid.JPEGLSLossless, uid.RLELossless]


def with_codestreams(image, syntax, codestreams, **options):
    image.file_meta.TransferSyntaxUID = syntax
    image.PixelData = encapsulate(codestreams, **options)
    image["PixelData"].VR = "OB"
    image["PixelData"].is_undefined_length = True
    return [image]


def codestream_of(path):
    image = pydicom.dcmread(path)
    return image, next(generate_frames(image.PixelData, number_of_frames=1))


def test_the_syntaxes_offered_are_those_that_the_codecs_decode():
    def decodable(syntax):
        try:
            return get_decoder(syntax).is_available
        except NotImplementedError:
            return False

    assert sorted(TRANSFER_SYNTAXES) == sorted([*filter(decodable, uid.AllTransferSyntaxes), *PRIVATE_SYNTAXES])


def test_the_syntaxes_and_limits_load_no_codec_and_the_reader_no_torch():
    code = """import sys, mmga.inference.dicom.syntaxes, mmga.inference.dicom.limits
assert not {"pydicom", "numpy"} & set(sys.modules)
import mmga.inference.dicom.reader, mmga.training.phantom, mmga.training.data.dicom_export
assert "torch" not in sys.modules"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("multi_frame", [False, True])
@pytest.mark.parametrize("recoding", scans.DCMTK_RECODINGS)
def test_dcmtk_encodings(tmp_path, body, images, recoding, multi_frame):
    images = scans.rescaled(images[:3])
    scans.recode(scans.save(scans.enhanced(images) if multi_frame else images, tmp_path), recoding)

    assert_array_equal(scans.volume(scans.read_study(tmp_path)), body.hu[:3])


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("syntax", LOSSLESS)
def test_pydicom_encodings(read, body, images, syntax, signed):
    assert_array_equal(
        scans.volume(read(scans.compressed(scans.rescaled(images) if signed else images, syntax))), body.hu
    )


@pytest.mark.parametrize("syntax", [uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K])
def test_high_throughput_jpeg_2000(read, images, syntax):
    (image,) = scans.changed(images[:1], Rows=8, Columns=8)

    hu = scans.volume(read(with_codestreams(image, syntax, [HTJ2K_RAMP])))

    assert_array_equal(hu[0], 1000 + np.add.outer(16 * np.arange(8), np.arange(8)) - 1024)


def test_enhanced_frames_are_cited_by_number_and_ordered_by_position(read, body, images):
    order = [3, 0, 5, 1, 4, 2]
    (whole,) = scans.compressed(scans.enhanced([images[index] for index in order]), uid.JPEGLSLossless)
    frames = list(generate_frames(whole.PixelData, number_of_frames=6))
    whole.PixelData, whole.ExtendedOffsetTable, whole.ExtendedOffsetTableLengths = encapsulate_extended(frames)

    study = read([whole])

    assert [each.image.frame for each in study.stacks[0].slices] == [order.index(index) + 1 for index in range(6)]
    assert_array_equal(scans.volume(study), body.hu)


@pytest.mark.parametrize("recoding", [None, "deflated", "jpeg-in-fragments"])
def test_one_frame_is_read_without_the_others_from_any_thread(tmp_path, recoding):
    hu = np.random.default_rng(0).integers(-500, 500, (96, 256, 256)).astype(np.float32)
    paths = scans.save(scans.enhanced(export_series(Body(hu, hu, (1, 1, 1)))), tmp_path)
    if recoding:
        scans.recode(paths, recoding)
    slices = scans.read_study(tmp_path).stacks[0].slices

    tracemalloc.start()
    slices[-1].hu()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    with ThreadPoolExecutor(4) as pool:
        decoded = list(pool.map(lambda each: each.hu(), slices[::-7]))

    assert peak_bytes < hu.size * 2 / 3
    assert_array_equal(decoded, hu[::-7])


@pytest.mark.parametrize(
    "rescale",
    [
        {},
        {"slopes": [1], "intercepts": [-32768], "dtype": np.uint16},
        {"slopes": [-1], "intercepts": [3071], "dtype": np.uint16},
    ],
    ids=["each slice its own", "unsigned above 32767", "negative slope"],
)
def test_rescale(read, body, images, rescale):
    hu = scans.volume(read(scans.rescaled(images, **rescale)))

    assert hu.dtype == np.float32
    assert_array_equal(hu, body.hu)


def test_monochrome1_inverts_only_the_display(read, body, images):
    assert_array_equal(scans.volume(read(scans.changed(images, PhotometricInterpretation="MONOCHROME1"))), body.hu)


@pytest.mark.parametrize(("dtype", "intercept"), [(np.uint16, -1024), (np.int16, 0)])
def test_bits_above_those_stored_are_ignored(read, body, images, dtype, intercept):
    images = scans.rescaled(images, slopes=[1], intercepts=[intercept], dtype=dtype)
    for image in images:
        image.PixelData = (image.pixel_array.view(np.uint16) & 0x0FFF | 0x5000).tobytes()
        image.BitsStored = 12
        image.HighBit = 11

    assert_array_equal(scans.volume(read(images)), body.hu)


@pytest.mark.parametrize(
    ("value", "intercept", "declared"),
    [
        (-2000, -1024, ("SS", -2000)),
        (-2000, -1024, None),
        (-3024, 0, None),
        (32767, 0, ("SS", 32767)),
        (0, 0, ("SS", 0)),
        (0, 0, None),
        (0, 0, ("SS", -2000)),
        (2096, -1024, None),
        (-800, 0, ("US", 65536 - 800)),
    ],
)
def test_padding_reads_as_air_and_tissue_of_the_same_value_does_not(read, body, value, intercept, declared):
    body.hu[:, 18, 20] = min(max(value + intercept, -1000), 1000)
    images = scans.padded(export_series(body), value=value, intercept=intercept)
    for image in images if declared else []:
        image.add_new("PixelPaddingValue", *declared)

    hu = scans.volume(read(images))
    outside = scans.outside_the_field(body.hu.shape[1:])

    assert (hu[:, outside] == -1024).all()
    assert_array_equal(hu[:, 8:-8, 8:-8], body.hu[:, 8:-8, 8:-8])


def test_declared_padding_need_not_fill_every_corner(read, body):
    body.hu[:, :, :5] = 0
    images = scans.rescaled(export_series(body), slopes=[1], intercepts=[0])
    for image in images:
        image.add_new("PixelPaddingValue", "SS", 0)

    assert (scans.volume(read(images))[:, :, :5] == -1024).all()


def test_a_missing_slope_is_assumed_and_said(read, body, images):
    study = read(scans.changed(images, RescaleSlope=None))

    assert_array_equal(scans.volume(study), body.hu)
    assert study.stacks[0].assumptions == (SLOPE_ASSUMED,)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"RescaleSlope": None, "RescaleIntercept": None}, "has no Rescale Intercept, so its HU are unknown"),
        ({"RescaleIntercept": 1024}, "has a rescale that cannot give HU: its values run from 1024 to 66559"),
        ({"RescaleSlope": 0}, "has a rescale that cannot give HU: its values run from -1024 to -1024"),
        ({"Columns": 30}, "has 2880 bytes of pixel data where its header describes 2160"),
        ({"BitsStored": 12}, "has an invalid High Bit: 15"),
        ({"PixelData": None}, "has no pixel data"),
    ],
)
def test_pixels_that_the_header_cannot_explain_are_not_guessed(read, images, values, cause):
    study = read(scans.changed(images, **values))

    assert study.stacks == ()
    assert study.unreadable == (f"instance {images[0].SOPInstanceUID} {cause} (and 5 more)",)


@pytest.mark.parametrize("recoding", [None, "deflated", "jpeg-lossless", "jpeg-ls", "rle"])
def test_a_truncated_file_keeps_its_place_and_is_named(tmp_path, body, images, recoding):
    paths = scans.save(images, tmp_path)
    if recoding:
        scans.recode([paths[2]], recoding)
    scans.truncate(paths[2])

    (study,), problems = read_studies(paths)

    assert [(problem.path, problem.reason) for problem in problems] == [(paths[2], "has truncated pixel data")]
    assert_array_equal(study.stacks[0].slices[3].hu(), body.hu[3])
    with pytest.raises(UnreadableImageError, match=f"^instance {images[2].SOPInstanceUID} has truncated pixel data$"):
        study.stacks[0].slices[2].hu()


@pytest.mark.parametrize("recoding", [None, "deflated", "jpeg-lossless", "rle"])
def test_a_truncated_multi_frame_file_loses_only_its_last_frames(tmp_path, body, images, recoding):
    paths = scans.save(scans.enhanced(images), tmp_path)
    if recoding:
        scans.recode(paths, recoding)
    scans.truncate(paths[0], keep=0.95)

    *whole, cut = scans.read_study(tmp_path).stacks[0].slices

    assert_array_equal([each.hu() for each in whole], body.hu[:-1])
    with pytest.raises(UnreadableImageError, match=r"^frame 6 of instance [\d.]+ has "):
        cut.hu()


@pytest.mark.parametrize("encoding", ["jpeg-lossless", *LOSSLESS])
def test_half_a_codestream_in_a_well_formed_file_is_not_filled_in(tmp_path, images, encoding):
    (path,) = scans.save(scans.compressed(images[:1], encoding) if encoding in LOSSLESS else images[:1], tmp_path)
    if encoding not in LOSSLESS:
        scans.recode([path], encoding)
    image, codestream = codestream_of(path)
    with_codestreams(image, image.file_meta.TransferSyntaxUID, [codestream[: len(codestream) * 3 // 4]])
    image.save_as(path)

    with pytest.raises(UnreadableImageError, match=image.SOPInstanceUID):
        scans.volume(scans.read_study(tmp_path))


@pytest.mark.parametrize("syntax", [uid.JPEG2000Lossless, uid.JPEGLSLossless])
def test_a_codestream_of_another_shape_is_not_reshaped(read, images, syntax):
    study = read(scans.changed(scans.compressed(images[:1], syntax), Rows=40, Columns=36))

    with pytest.raises(UnreadableImageError, match="another size than its header's 40 x 36"):
        scans.volume(study)


@pytest.mark.parametrize("before", [b"", b"\xff\xfe\0\x0b\xff\xc3\0\x0b\x10\0\x28\0\x24", b"\xff\xff"])
def test_a_jpegs_size_is_found_behind_a_comment_or_fill_bytes(tmp_path, body, images, before):
    (path,) = scans.save(images[:1], tmp_path)
    scans.recode([path], "jpeg-lossless")
    image, codestream = codestream_of(path)
    with_codestreams(image, image.file_meta.TransferSyntaxUID, [codestream[:2] + before + codestream[2:]])
    image.save_as(path)
    assert_array_equal(scans.volume(scans.read_study(tmp_path)), body.hu[:1])

    scans.changed([image], Rows=40, Columns=36)[0].save_as(path)
    with pytest.raises(UnreadableImageError, match="another size than its header's 40 x 36"):
        scans.volume(scans.read_study(tmp_path))


def test_a_jpeg_that_decodes_to_zeros_is_unreadable(tmp_path, images):
    scans.recode(scans.save(scans.blanked(images[:1]), tmp_path), "jpeg-lossless")

    with pytest.raises(UnreadableImageError, match=f"instance {images[0].SOPInstanceUID} decodes to a blank image"):
        scans.volume(scans.read_study(tmp_path))


def test_a_file_that_is_replaced_or_removed_is_not_read_at_its_old_offsets(tmp_path, images):
    paths = scans.save(images, tmp_path)
    slices = scans.read_study(tmp_path).stacks[0].slices
    scans.changed(images[:1], PatientName="A^much longer name than before")[0].save_as(
        paths[0], enforce_file_format=True
    )
    paths[1].unlink()

    with pytest.raises(UnreadableImageError, match="changed after its header was read"):
        slices[0].hu()
    with pytest.raises(UnreadableImageError, match="cannot be read: No such file"):
        slices[1].hu()
