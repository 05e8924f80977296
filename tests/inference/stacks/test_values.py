"""The check that values are HU, on real CT and on the phantom."""

from dataclasses import replace

import numpy as np
import pytest

from mmga.inference.data.volume import Volume
from mmga.inference.stacks.values import why_not_hu
from support import scans
from support.odd_inputs import window
from support.shared import dicom_archive
from support.volumes import THREADS, MemorySlice, stack_of

SOUND = {
    "as it is": lambda hu: hu,
    "clipped to -160..240": lambda hu: hu.clip(-160, 240),
    "clipped to -125..275": lambda hu: hu.clip(-125, 275),
    "clipped to -100..200": lambda hu: hu.clip(-100, 200),
    "as noisy as a bone kernel": lambda hu: hu + np.random.default_rng(0).normal(0, 120, hu.shape),
}
NOT_HU = {
    "soft-tissue window": window(40, 400),
    "bone window": window(400, 1800),
    "lung window": window(-600, 1500),
    "window in 12 bits": window(50, 350, top=4095),
    "window in 12 bits, less 1024": lambda hu: window(50, 350, top=4095)(hu) - 1024,
    "window, less 1024": lambda hu: window(40, 400)(hu) - 1024,
    "intercept of -1024 lost": lambda hu: hu + 1024,
    "intercept of -1000 lost": lambda hu: hu + 1000,
    "intercept of -8192 lost": lambda hu: hu + 8192,
    "intercept doubled": lambda hu: (hu - 1024).clip(-1024),
    "slope of 10 lost": lambda hu: (hu + 1024) / 10 - 1024,
}


@pytest.fixture(scope="module", params=["phantom", "kits-00000-plain", "crlm-1004-contrast", "adrenal-slab-j2k"])
def stack(request):
    whole = stack_of(scans.phantom()) if request.param == "phantom" else None
    whole = whole or scans.read_study(dicom_archive(request.param)).stacks[0]
    return replace(whole, slices=tuple(MemorySlice(each.hu(), each.plane, each.image) for each in whole.slices[::5]))


def judged(stack, change, *, narrow):
    """A narrow field is the middle quarter of each side, which holds no air."""
    rows = stack.slices[0].plane.rows
    part = np.s_[rows * 3 // 8 : rows * 5 // 8] if narrow else np.s_[::2]
    slices = tuple(replace(each, pixels=change(each.pixels[part, part]).astype(np.float32)) for each in stack.slices)
    return why_not_hu(Volume(replace(stack, slices=slices), threads=THREADS))


@pytest.mark.parametrize("narrow", [False, True])
def test_sound_scans_pass(stack, narrow):
    assert [name for name, change in SOUND.items() if judged(stack, change, narrow=narrow)] == []


@pytest.mark.parametrize("narrow", [False, True])
def test_other_values_are_refused(stack, narrow):
    assert [name for name, change in NOT_HU.items() if not judged(stack, change, narrow=narrow)] == []
