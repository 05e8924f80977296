"""From the slices of one series to stacks: parallel, one slice at each position, and one acquisition wherever two
cover the same heights.

Acquisition Number alone cannot tell: a step-and-shoot scan has a new one at every table position, and some series
repeat positions under one. So slices are first cut into runs that surely belong together, and runs that do not
overlap are then joined.
"""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from mmga.inference.data.geometry import Point, are_parallel
from mmga.inference.data.study import Kernel, Stack
from mmga.inference.dicom.limits import MAX_SERIES_IMAGES, MAX_SERIES_STACKS
from mmga.inference.dicom.slices import DicomSlice
from mmga.inference.dicom.tags import InputError

SAME_POSITION_MM = 0.05
_MOST_PHASES = 4
"""More images than this at a single position are a bolus monitor's, or have lost their positions."""


class _Placed(NamedTuple):
    height_mm: float
    """Along the stack's normal."""
    slice: DicomSlice


_SliceRun = list[_Placed]


def build_stacks(series_uid: str, slices: Iterable[DicomSlice], *, assumptions: tuple[str, ...]) -> list[Stack]:
    """The stacks of a series, whatever the order of ``slices``, or :class:`InputError` past a limit."""
    ordered = sorted(_each_once(slices), key=_order)
    if len(ordered) > MAX_SERIES_IMAGES:
        raise InputError(f"has {len(ordered)} images, and the limit is {MAX_SERIES_IMAGES}")
    stacks: list[Stack] = []
    for group in _parallel_groups(ordered):
        heights_mm = [placed.height_mm for placed in group]
        if len(group) > _MOST_PHASES and max(heights_mm) - min(heights_mm) <= SAME_POSITION_MM:
            unplaced = _stack(series_uid, (group[0].slice,), assumptions)
            stacks.append(replace(unplaced, flaw=f"has {len(group)} images that all have the same position"))
            continue
        runs = (run for acquisition in _acquisitions(group) for run in _runs(acquisition))
        for joined in _join(runs):
            stacks.append(_stack(series_uid, tuple(placed.slice for placed in joined), assumptions))
            _check_count(len(stacks))
    return stacks


def _each_once(slices: Iterable[DicomSlice]) -> Iterable[DicomSlice]:
    """Of the copies of a resent instance, the last that is whole."""
    whole_last = sorted(slices, key=lambda each: each.span is not None)
    return {(each.image.sop_instance_uid, each.image.frame, each.plane.origin_mm): each for each in whole_last}.values()


def _order(each: DicomSlice) -> tuple[float, int, float, str]:
    return each.instance_number, each.image.frame or 0, each.plane.origin_mm[2], each.image.sop_instance_uid


def _parallel_groups(slices: list[DicomSlice]) -> Iterable[_SliceRun]:
    groups: dict[tuple[Kernel, Point], _SliceRun] = {}
    for each in slices:
        kernel = each.reconstruction.kernel
        normal = each.reconstruction.normal
        alike = (key for key in groups if key[0] == kernel and are_parallel(key[1], normal))
        key = next(alike, (kernel, normal))
        groups.setdefault(key, []).append(_Placed(_height_mm(each, key[1]), each))
        _check_count(len(groups))
    return groups.values()


def _height_mm(each: DicomSlice, normal: Point) -> float:
    return sum(a * b for a, b in zip(each.plane.centre_mm, normal, strict=True))


def _acquisitions(group: _SliceRun) -> Iterable[_SliceRun]:
    acquisitions = defaultdict(list)
    for placed in group:
        acquisitions[placed.slice.reconstruction.acquisition].append(placed)
    return acquisitions.values()


def _runs(acquisition: _SliceRun) -> list[_SliceRun]:
    """Runs from the feet up. Repeated positions are told apart by the order of the instances."""
    places: list[list[int]] = []
    heights_mm = [placed.height_mm for placed in acquisition]
    for index in sorted(range(len(acquisition)), key=heights_mm.__getitem__):
        if not places or heights_mm[index] - heights_mm[places[-1][0]] > SAME_POSITION_MM:
            places.append([])
        insort(places[-1], index)
    repeats = max(map(len, places))
    _check_count(repeats)
    runs = list(_sweeps(acquisition))
    if len(runs) != repeats:
        runs = [[acquisition[place[turn]] for place in places if turn < len(place)] for turn in range(repeats)]
    return [sorted(run, key=_height) for run in runs]


def _sweeps(acquisition: _SliceRun) -> Iterator[_SliceRun]:
    """Stretches of instances in which the table moves one way."""
    sweep = acquisition[:1]
    for last, placed in pairwise(acquisition):
        step_mm = placed.height_mm - last.height_mm
        if abs(step_mm) <= SAME_POSITION_MM or step_mm * (last.height_mm - sweep[0].height_mm) < 0:
            yield sweep
            sweep = []
        sweep.append(placed)
    yield sweep


def _join(runs: Iterable[_SliceRun]) -> list[_SliceRun]:
    """Add each run to the latest stack that has room for it."""
    stacks: list[_SliceRun] = []
    for run in runs:
        if not any(_insert(run, stack) for stack in reversed(stacks)):
            stacks.append(run)
            _check_count(len(stacks))
    return stacks


def _insert(run: _SliceRun, stack: _SliceRun) -> bool:
    """Fit a run into a stack, if it lies beyond the stack or in its holes. A slab may repeat the stack's end slice."""
    if len(run) > 1 and abs(run[0].height_mm - stack[-1].height_mm) <= SAME_POSITION_MM:
        run = run[1:]
    elif len(run) > 1 and abs(run[-1].height_mm - stack[0].height_mm) <= SAME_POSITION_MM:
        run = run[:-1]
    start = bisect_left(stack, run[0].height_mm - SAME_POSITION_MM, key=_height)
    stop = bisect_left(stack, run[-1].height_mm + SAME_POSITION_MM, key=_height)
    merged = sorted(stack[start:stop] + run, key=_height)
    if start < stop:
        pitch_mm = min(_closest_mm(run), _closest_mm(stack[start:stop]), run[0].slice.thickness_mm or math.inf)
        if _closest_mm(merged) <= max(SAME_POSITION_MM, 0.9 * pitch_mm):
            return False
    stack[start:stop] = merged
    return True


def _closest_mm(run: _SliceRun) -> float:
    return min((upper.height_mm - lower.height_mm for lower, upper in pairwise(run)), default=math.inf)


def _height(placed: _Placed) -> float:
    return placed.height_mm


def _check_count(stacks: int) -> None:
    if stacks > MAX_SERIES_STACKS:
        raise InputError(f"has more stacks than the limit of {MAX_SERIES_STACKS}")


def _stack(series_uid: str, slices: tuple[DicomSlice, ...], assumptions: tuple[str, ...]) -> Stack:
    reconstructions = dict.fromkeys(each.reconstruction for each in slices)
    parts = [reconstruction.other_body_part for reconstruction in reconstructions]
    assumed = dict.fromkeys([*assumptions, *(text for each in reconstructions for text in each.assumptions)])
    sexes = {each.sex for each in reconstructions if each.sex}
    return Stack(
        series_uid,
        slices,
        slices[0].reconstruction.kernel,
        parts[0] if all(parts) else None,
        tuple(assumed),
        age_years=min((each.age_years for each in reconstructions if each.age_years), default=None),
        sex=sexes.pop() if len(sexes) == 1 else None,
        contrast=max(each.contrast for each in reconstructions),
        thickness_mm=max((each.thickness_mm for each in slices if each.thickness_mm), default=None),
        derived=all(each.derived for each in reconstructions),
        frame_of_reference=slices[0].reconstruction.frame_of_reference,
        series_number=slices[0].series_number,
    )
