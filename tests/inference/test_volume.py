import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmga.inference.grid import BODY_GRID
from mmga.inference.signals import moving_average, strongest_run
from support.volumes import ramp_volume


@given(st.sampled_from([0.5, 0.625, 1, 2, 2.5, 3, 5]), st.floats(15, 45))
def test_a_slab_is_centred_on_its_height(step_mm, z_mm):
    slab = ramp_volume(np.arange(0, 60, step_mm)).slabs(BODY_GRID, np.array([z_mm]))
    assert slab[0, 48, 48] == pytest.approx(z_mm, abs=0.2)


def test_only_the_slices_that_are_needed_are_decoded():
    volume = ramp_volume(range(100), unreadable={10, 50})
    volume.slabs(BODY_GRID, np.array([50.0]))
    assert [gap.reason for gap in volume.gaps()] == ["instance 50 is damaged"]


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
