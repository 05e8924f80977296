"""Seeded damage: whatever the bytes, reading ends in sound slices or in a named cause."""

import random
from contextlib import suppress

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_array_equal
from pydicom import uid
from pydicom.dataelem import RawDataElement

from mmga.inference.data.study import UnreadableImageError
from mmga.inference.dicom.reader import read_studies
from support import scans

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")

ROUNDS = 60
ODD_VALUES = [
    *b"0 -1 nan inf 1e308 1e-320 0,5 abc \\ 1\\2 0\\0\\0 0\\0\\0\\0\\0\\0 1\\0\\0\\1\\0\\0 1e30\\1e30\\1e30".split(),
    *(b"", b"\0\0", b"\xff\xff", b"\x01\0", b"\x08\0", b"\x20\0", b"a\nb", b"\x1b$B\xff", b"9" * 400),
]


def assert_sound(paths, body):
    """The first file is damaged, and the others must not suffer from it."""
    studies, problems = read_studies(paths)
    for text in [problem.reason for problem in problems] + [text for study in studies for text in study.unreadable]:
        assert text.isprintable() and len(text) < 700 and "PHANTOM^" not in text
    decoded = {}
    for stack in (stack for study in studies for stack in study.stacks):
        for each in stack.slices:
            assert np.isfinite(each.plane.to_pixels((0, 0))).all()
            with suppress(UnreadableImageError):
                hu = decoded[each.image.path] = each.hu()
                assert hu.shape == (each.plane.rows, each.plane.columns)
                assert hu.dtype == np.float32 and np.isfinite(hu).all() and hu.min() >= -1024
    assert_array_equal(decoded[paths[1]], body.hu[-1])
    return paths[0] in decoded


def saved(images, folder, encoding):
    first = scans.enhanced(images[:3]) if encoding == "enhanced" else images[:1]
    paths = scans.save(
        (scans.compressed(first, encoding) if isinstance(encoding, uid.UID) else first) + images[-1:], folder
    )
    if encoding in scans.DCMTK_RECODINGS:
        scans.recode(paths[:1], encoding)
    return paths


@pytest.mark.parametrize("encoding", ["plain", "enhanced", uid.JPEG2000Lossless, *scans.DCMTK_RECODINGS])
def test_damaged_bytes(tmp_path, body, images, encoding, capfd):
    paths = saved(images, tmp_path, encoding)
    rng = random.Random(encoding)
    whole = paths[0].read_bytes()
    outcomes = set()
    for _ in range(ROUNDS):
        content = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(128, rng.choice([1500, len(whole)]))
            content[at : at + rng.choice([1, 1, 1, 4, len(whole)])] = rng.randbytes(rng.choice([1, 1, 1, 0, 4]))
        paths[0].write_bytes(content)
        outcomes.add(assert_sound(paths, body))

    assert False in outcomes
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("encoding", ["plain", "enhanced", uid.RLELossless])
def test_odd_header_values(tmp_path, body, images, encoding):
    paths = saved(images, tmp_path, encoding)
    rng = random.Random(encoding)
    whole = paths[0].read_bytes()
    outcomes = set()
    for _ in range(ROUNDS):
        paths[0].write_bytes(whole)
        image = pydicom.dcmread(paths[0])
        places = []
        image.walk(lambda dataset, element, places=places: places.append((dataset, element)))
        for dataset, element in rng.sample([place for place in places if place[1].VR not in ("SQ", "OW", "OB")][1:], 3):
            value = rng.choice(ODD_VALUES)
            value += b" " * (len(value) % 2)
            dataset[element.tag] = RawDataElement(element.tag, element.VR, len(value), value, 0, False, True)
        image.save_as(paths[0])
        outcomes.add(assert_sound(paths, body))

    assert outcomes == {True, False}
