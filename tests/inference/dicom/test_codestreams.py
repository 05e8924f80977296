"""Frames of the JPEG families: the values that pydicom and DCMTK give, or an error."""

import io
import random
import struct
import subprocess
import sys
from contextlib import suppress

import imagecodecs
import jpeg_ls as pyjpegls
import libjpeg
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from mmga.inference.dicom.codestreams import decode_jpeg, decode_jpeg_2000
from mmga.inference.dicom.tags import InputError
from support import scans
from support.peers import dcmtk

SHAPE = (40, 48)
END = b"\xff\xd9"


def noise(bits, *, signed=False, shape=SHAPE):
    values = np.random.default_rng(bits).integers(0, 2**bits, shape) - signed * 2 ** (bits - 1)
    return values.astype(f"{'i' if signed else 'u'}{1 if bits <= 8 else 2}")


def lossless(samples, bits=12):
    return bytes(imagecodecs.jpeg8_encode(samples, lossless=True, predictor=1, bitspersample=bits))


def jpeg_ls(samples, bits=12):
    return bytes(pyjpegls.encode_buffer(samples.tobytes(), *samples.shape, 1, bits))


def jpeg_2000(samples, bits=12, codecformat="j2k"):
    return bytes(imagecodecs.jpeg2k_encode(samples, bitspersample=bits, codecformat=codecformat, reversible=True))


def by_pillow(kind, **options):
    file = io.BytesIO()
    Image.fromarray(noise(8)).save(file, kind, **options)
    return file.getvalue()


def split(codestream):
    """A JPEG's header and its scan."""
    start = codestream.index(b"\xff\xda") + 10
    return codestream[:start], codestream[start : codestream.rindex(END)]


def with_rows(codestream, rows):
    at = codestream.index(b"\xff\xc3") + 5
    return codestream[:at] + rows.to_bytes(2) + codestream[at + 2 :]


def with_restarts(fill=b""):
    """The same 8 rows five times, each a restart interval."""
    header, scan = split(lossless(noise(12)[:8]))
    header = header[:2] + struct.pack(">3H", 0xFFDD, 4, 8 * SHAPE[1]) + with_rows(header, SHAPE[0])[2:]
    return header + b"".join(scan + fill + bytes([0xFF, 0xD0 + index]) for index in range(4)) + scan + fill + END


FRAMES = {
    "lossless": (decode_jpeg, lambda: lossless(noise(12))),
    "lossless with restarts": (decode_jpeg, with_restarts),
    "baseline": (decode_jpeg, lambda: by_pillow("JPEG")),
    "baseline with restarts": (decode_jpeg, lambda: by_pillow("JPEG", restart_marker_blocks=4)),
    "extended": (decode_jpeg, lambda: bytes(imagecodecs.jpeg8_encode(noise(12), bitspersample=12))),
    "jpeg-ls": (decode_jpeg, lambda: jpeg_ls(noise(12))),
    "jpeg 2000": (decode_jpeg_2000, lambda: jpeg_2000(noise(12))),
    "jpeg 2000 in tiles": (decode_jpeg_2000, lambda: by_pillow("JPEG2000", no_jp2=True, tile_size=(32, 32))),
    "high-throughput": (decode_jpeg_2000, lambda: bytes(imagecodecs.htj2k_encode(noise(12), reversible=True))),
}


def saved(folder, image, syntax, codestream, *, bits_stored=12, signed=False):
    image.Rows, image.Columns = SHAPE
    image.BitsStored = bits_stored
    image.HighBit = bits_stored - 1
    image.PixelRepresentation = int(signed)
    image.file_meta.TransferSyntaxUID = syntax
    image.PixelData = encapsulate([codestream], fragments_per_frame=3)
    image["PixelData"].VR = "OB"
    image["PixelData"].is_undefined_length = True
    return scans.save([image], folder)[0]


def stored_in(path):
    (only,) = scans.read_study(path).stacks[0].slices
    return only.form.decode(only.source, only.span)


@pytest.mark.parametrize(
    ("syntax", "encode", "signed_codestream"),
    [
        (uid.JPEGLosslessSV1, lossless, False),
        (uid.JPEGLSLossless, jpeg_ls, False),
        (uid.JPEG2000Lossless, jpeg_2000, False),
        (uid.JPEG2000Lossless, jpeg_2000, True),
        (uid.JPEG2000Lossless, lambda samples, bits: jpeg_2000(samples, bits, "jp2"), True),
    ],
)
@pytest.mark.parametrize("signed", [False, True])
def test_bits_and_signs_are_read_as_pydicom_reads_them(tmp_path, images, syntax, encode, signed_codestream, signed):
    for precision in (12, 13, 16):
        codestream = encode(noise(precision, signed=signed_codestream), precision)
        for bits_stored in (12, 13, 16):
            path = saved(tmp_path, images[0], syntax, codestream, bits_stored=bits_stored, signed=signed)

            assert_array_equal(stored_in(path), pydicom.dcmread(path).pixel_array, strict=True)


def test_a_jpeg_of_other_bits_than_are_allocated_is_not_guessed(tmp_path, images):
    path = saved(tmp_path, images[0], uid.JPEGLosslessSV1, lossless(noise(8), 8))

    with pytest.raises(InputError, match="of 8 bits, and 16 bits allocated"):
        stored_in(path)


@pytest.mark.parametrize("predictor", range(1, 8))
@pytest.mark.parametrize("point_transform", [0, 3])
def test_every_predictor_and_point_transform(tmp_path, images, predictor, point_transform):
    samples = noise(16, signed=True)
    scans.set_pixels(images[0], samples)
    (path,) = scans.save(images[:1], tmp_path)
    options = ["+el", "+sv", str(predictor), "+pt", str(point_transform)]
    subprocess.run([dcmtk("dcmcjpeg"), *options, path, path], check=True)

    assert_array_equal(stored_in(path), samples >> point_transform << point_transform)


@pytest.mark.parametrize("fill", [b"", b"\xff\xff"])
def test_restart_intervals(fill):
    assert_array_equal(decode_jpeg(with_restarts(fill), SHAPE)[0], np.tile(noise(12)[:8], (5, 1)))


def test_the_last_restart_interval_that_is_given_counts():
    codestream = with_restarts()
    codestream = codestream[:2] + struct.pack(">3H", 0xFFDD, 4, 0) + codestream[2:]

    assert_array_equal(decode_jpeg(codestream, SHAPE)[0], np.tile(noise(12)[:8], (5, 1)))


def test_rows_that_are_counted_after_the_scan():
    header, scan = split(lossless(noise(12)))
    codestream = with_rows(header, 0) + scan + struct.pack(">3H", 0xFFDC, 4, SHAPE[0]) + END

    assert_array_equal(decode_jpeg(codestream, SHAPE)[0], noise(12))


def test_a_huffman_table_that_leaves_no_code_free():
    codestream = lossless(noise(12))
    start = codestream.index(b"\xff\xc4") + 2
    end = start + int.from_bytes(codestream[start : start + 2])
    table = bytearray(codestream[start + 2 : end] + b"\x0f")
    table[len(table[1:17].rstrip(b"\0"))] += 1
    codestream = codestream[:start] + (2 + len(table)).to_bytes(2) + table + codestream[end:]

    assert_array_equal(decode_jpeg(codestream, SHAPE)[0], noise(12))


@pytest.mark.parametrize("value", [0, 2048])
def test_flat_last_rows_and_a_few_idle_bytes_are_no_damage(value):
    """Flat rows are coded as zeros, and 2048 is what the codec fills in."""
    samples = noise(12, shape=(200, 48))
    samples[20:] = value
    header, scan = split(lossless(samples))

    assert bytes(256) in scan
    for idle in (b"", b"\0\0\0", b"\xff", b"idle"):
        assert_array_equal(decode_jpeg(header + scan + idle + END, samples.shape)[0], samples)


@pytest.mark.parametrize("name", FRAMES)
def test_a_frame_that_is_cut_short_and_closed_is_not_filled_in(name):
    decode, encode = FRAMES[name]
    whole = encode()
    markers = [at for at in range(200, len(whole) - 8) if whole[at] == 0xFF and whole[at + 1] >= 0x90]
    decode(whole, SHAPE)

    for cut in (*range(len(whole) - 8, 50, -53), *markers):
        with pytest.raises((InputError, RuntimeError)):
            decode(whole[:cut] + END, SHAPE)


@pytest.mark.parametrize("lost", [b"", bytes(1024)], ids=["missing", "zeros"])
@pytest.mark.parametrize("name", ["lossless", "lossless with restarts", "jpeg-ls"])
def test_a_lost_block_is_not_filled_in(name, lost):
    decode, encode = FRAMES[name]
    whole = encode()

    for at in range(200, len(whole) - 1030, 211):
        with pytest.raises((InputError, RuntimeError)):
            decode(whole[:at] + lost + whole[at + 1024 :], SHAPE)


def test_zeros_do_not_make_part_of_a_slice_flat():
    samples = noise(12)
    samples[:20] = 0
    header, scan = split(lossless(samples))

    with pytest.raises(InputError, match="damaged"):
        decode_jpeg(header + scan[:-900] + bytes(512) + scan[-388:] + END, SHAPE)


def test_damage_that_pydicoms_codec_notices_in_jpeg_lossless_is_noticed():
    header, scan = split(lossless(noise(4).astype(np.uint16) + noise(9) // 100 * 9))
    rng = random.Random(0)
    noticed = 0
    for _ in range(300):
        at = rng.randrange(len(scan) - 8)
        length = rng.randint(1, 8)
        damaged = header + scan[:at] + rng.randbytes(length) + scan[at + length :] + END
        with suppress(RuntimeError):
            libjpeg.decode(damaged)
            continue
        noticed += 1
        with pytest.raises(InputError):
            decode_jpeg(damaged, SHAPE)

    assert noticed > 20


@pytest.mark.parametrize("name", FRAMES)
def test_a_huge_size_is_refused_before_a_codec_sees_it(name, monkeypatch):
    decode, encode = FRAMES[name]
    size = struct.Struct(">2H" if decode is decode_jpeg else ">2I")
    huge = encode().replace(size.pack(*(SHAPE if decode is decode_jpeg else SHAPE[::-1])), size.pack(60000, 60000), 1)
    for codec in ("imagecodecs.jpeg8_decode", "imagecodecs.jpegls_decode", "imagecodecs.jpeg2k_decode"):
        monkeypatch.setattr(codec, None)
    monkeypatch.setattr("libjpeg.utils.decode", None)

    with pytest.raises(InputError, match="another size than its header's 40 x 48"):
        decode(huge, SHAPE)


def test_only_a_compressed_frame_loads_imagecodecs_and_none_needs_pydicoms_plugins(tmp_path, images):
    paths = scans.save(images[:1] + scans.compressed(images[1:2], uid.RLELossless), tmp_path)
    for syntax, name in (
        (uid.JPEGLosslessSV1, "lossless"),
        (uid.JPEGExtended12Bit, "extended"),
        (uid.JPEGLSLossless, "jpeg-ls"),
        (uid.JPEG2000Lossless, "jpeg 2000"),
        (uid.HTJ2KLossless, "high-throughput"),
    ):
        paths.append(saved(tmp_path, images[2], syntax, FRAMES[name][1]()))
    code = """import sys, pathlib
sys.modules.update(dict.fromkeys(["pylibjpeg", "openjpeg", "jpeg_ls"]))
import mmga.scp.receive.listener
from mmga.inference.dicom.reader import read_studies
for path in sys.argv[1:]:
    read_studies([pathlib.Path(path)])[0][0].stacks[0].slices[0].hu()
    print("imagecodecs" in sys.modules)"""

    loaded = subprocess.run([sys.executable, "-c", code, *paths], check=True, stdout=subprocess.PIPE, text=True).stdout

    assert loaded.split() == ["False"] * 2 + ["True"] * 5
