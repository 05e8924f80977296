from functools import cache

import numpy as np
import pytest

from mmga.inference.data.findings import Side
from mmga.inference.data.grid import GLAND_GRID
from mmga.inference.data.measurements import Contrast
from mmga.inference.data.study import ContrastTags
from mmga.inference.measuring.contrast import judge_contrast, looks_enhanced
from mmga.training.data.body import GLAND, Organ
from support import scans
from support.shared import dicom_archive

PLAIN = Contrast.UNENHANCED
ENHANCED = Contrast.ENHANCED
VIRTUAL = Contrast.VIRTUAL
DOUBTFUL = Contrast.DOUBTFUL


@cache
def levels(*, blood_hu=0, organs_hu=0, stomach_hu=0):
    """The phantom around its glands, with that many HU added."""
    body = scans.phantom()
    added = np.zeros(256, np.float32)
    added[[Organ.AORTA, Organ.LIVER, Organ.RIGHT_KIDNEY, Organ.STOMACH]] = blood_hu, organs_hu, organs_hu, stomach_hu
    x, y, z = np.mean([body.points_mm(organ).mean(axis=0) for organ in GLAND.values()], axis=0)
    near = body.crop(body.window((x, y, z), (400, 400, 30)))
    return np.stack([GLAND_GRID.centred_on(x, y).project(hu, near.plane) for hu in near.hu + added[near.labels]])


@pytest.mark.parametrize(
    ("added", "expected"),
    [
        ({}, False),
        ({"stomach_hu": 300}, False),
        ({"blood_hu": 250}, True),
        ({"blood_hu": 90, "organs_hu": 60}, True),
        ({"blood_hu": 30}, None),
        ({"organs_hu": 60}, None),
    ],
    ids=["plain", "swallowed", "arterial", "venous", "late", "organs alone"],
)
def test_the_image(added, expected):
    noise = np.random.default_rng(0).normal(0, 25, levels().shape).astype(np.float32)
    assert looks_enhanced(levels(**added) + noise) is expected


def test_no_aorta_no_answer():
    hidden = levels().copy()
    hidden[:, :80] = -1024
    assert looks_enhanced(hidden) is looks_enhanced(levels()[:5]) is looks_enhanced(levels()[:2]) is None


@pytest.mark.parametrize(
    ("tags", "plain", "unknown", "enhanced"),
    [
        (ContrastTags.PLAIN, PLAIN, DOUBTFUL, DOUBTFUL),
        (ContrastTags.SILENT, PLAIN, DOUBTFUL, ENHANCED),
        (ContrastTags.UNCLEAR, DOUBTFUL, DOUBTFUL, ENHANCED),
        (ContrastTags.NAMED, DOUBTFUL, DOUBTFUL, ENHANCED),
        (ContrastTags.ENHANCED, DOUBTFUL, ENHANCED, ENHANCED),
        (ContrastTags.SPECTRAL, DOUBTFUL, DOUBTFUL, ENHANCED),
        (ContrastTags.VIRTUAL, VIRTUAL, VIRTUAL, VIRTUAL),
    ],
)
def test_the_image_with_the_headers(tags, plain, unknown, enhanced):
    assert [judge_contrast(tags, levels(blood_hu=hu)) for hu in (0, 30, 250)] == [plain, unknown, enhanced]


@pytest.mark.parametrize(("name", "expected"), [("kits-00000-plain", PLAIN), ("crlm-1004-contrast", ENHANCED)])
def test_published_scans(pipeline, name, expected):
    (stack,) = scans.read_study(dicom_archive(name)).stacks
    glands = pipeline.examine(stack, 1).glands

    for side in Side:
        assert judge_contrast(stack.contrast, glands[side].hu) is expected
        assert looks_enhanced(glands[side].hu) is (expected is ENHANCED)
