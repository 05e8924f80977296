import tracemalloc
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmga.inference.data import volume as volumes
from mmga.inference.data.geometry import Plane
from mmga.inference.data.grid import BODY_GRID, GLAND_GRID
from mmga.inference.data.smoothing import moving_average, strongest_run
from mmga.inference.data.study import Stack
from support.volumes import THREADS, MemorySlice, ramp_volume


@given(st.sampled_from([0.5, 0.625, 1, 2, 2.5, 3, 5]), st.floats(15, 45))
def test_a_slab_is_centred_on_its_height(step_mm, z_mm):
    slab = ramp_volume(np.arange(0, 60, step_mm)).slabs(BODY_GRID, np.array([z_mm]))
    assert slab[0, 48, 48] == pytest.approx(z_mm, abs=0.2)


def test_only_the_slices_that_are_needed_are_decoded():
    volume = ramp_volume(range(100), unreadable={10, 50})
    volume.slabs(BODY_GRID, np.array([50.0]))
    assert [gap.reason for gap in volume.gaps()] == ["instance 50 is damaged"]


def test_readable_neighbours_stand_in_for_a_slice_that_turns_out_unreadable():
    z_mm = np.array([48.0, 50, 52])
    first_time = ramp_volume(range(100), unreadable={50})
    without = ramp_volume([*range(50), *range(51, 100)])
    assert np.array_equal(first_time.slabs(BODY_GRID, z_mm), without.slabs(BODY_GRID, z_mm))
    assert (ramp_volume(range(3), unreadable={0, 1, 2}).slabs(BODY_GRID, np.array([1.0])) == -1024).all()


@pytest.mark.parametrize("hu", [-1024, 0.5, 40_000, 1e12])
def test_a_kept_slice_has_the_same_values(hu):
    volume = ramp_volume([hu])
    volume.nearest(BODY_GRID, volume.z_mm)
    assert (volume.hu(0).dtype, volume.hu(0)[0, 0]) == (np.float32, np.float32(hu))


def full_size_volume(count, step_mm, monkeypatch):
    """Of 512 by 512 pixels, with a count of how often each slice is decoded."""
    decoded = Counter()
    (model,) = ramp_volume([0]).slices
    monkeypatch.setattr(MemorySlice, "hu", lambda self: decoded.update([self]) or np.zeros((512, 512), np.float32))
    planes = (Plane((-192, -192, i * step_mm), (0.75, 0, 0), (0, 0.75, 0), 512, 512) for i in range(count))
    stack = Stack("1", tuple(replace(model, plane=plane) for plane in planes))
    return volumes.Volume(stack, threads=THREADS), decoded


def test_thin_slices_of_a_long_scan_are_decoded_once(monkeypatch):
    volume, decoded = full_size_volume(1100, 0.6, monkeypatch)

    volume.nearest(BODY_GRID, volume.levels(5))
    for low_mm, high_mm in ((250, 400), (290, 360)):
        volume.slabs(GLAND_GRID, volume.levels(2.5, low_mm, high_mm))

    assert set(decoded.values()) == {1}
    assert len(decoded) < 400


def test_thinner_slices_take_no_more_memory(monkeypatch):
    monkeypatch.setattr(volumes, "_CACHE_BYTES", 2**21)
    volume, _ = full_size_volume(400, 0.05, monkeypatch)

    tracemalloc.start()
    volume.slabs(GLAND_GRID, volume.levels(2.5))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < 20 * 2**20


@pytest.mark.parametrize(
    ("heights_mm", "gaps_mm"),
    [
        (np.arange(20) * 2.5 + np.random.default_rng(0).uniform(-0.05, 0.05, 20), []),
        ([*range(10), *range(10, 60, 5)], []),
        ([*range(10), *range(11, 20)], [(9, 11)]),
        ([*range(10), 11, 13, *range(14, 24)], [(9, 11), (11, 13)]),
        ([0, *range(2, 10)], [(0, 2)]),
        ([0, 10, 20], [(0, 10), (10, 20)]),
        ([4], []),
    ],
    ids=["jitter", "spacing changes", "one missing", "two missing", "second missing", "too coarse", "one slice"],
)
def test_gaps(heights_mm, gaps_mm):
    assert [(gap.low_mm, gap.high_mm) for gap in ramp_volume(heights_mm).gaps()] == gaps_mm


def test_a_slice_far_from_the_rest_costs_no_levels_in_between():
    assert len(ramp_volume([0, 1, 2, 1e7]).levels(5)) < 20


def test_the_moving_average_is_centred():
    assert moving_average(np.array([0.0, 0, 3, 0, 0]), 3).tolist() == [0, 1, 1, 1, 0]


def test_a_stray_peak_does_not_stretch_the_run():
    values = np.array([1, 0, 0, 0, 0.6, 0.6, 0, 0.6, 0])
    assert strongest_run(values, 0.5) == slice(4, 8)
    assert strongest_run(values, 1.1) is None
