"""Blocks of slices, each angled to its disc, as one stack.

No pixel is resampled. Blocks at different angles cross on one side and part on the other, so they can be put in order
only above one point of the patient. The stack holds the slices that follow each other there.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from mmga.inference.data.geometry import are_parallel
from mmga.inference.data.study import ContrastTags, Slice, Stack
from mmga.inference.data.volume import MAX_STEP_MM

_LEAST_STEP_MM = 0.3


class _AtHeight(NamedTuple):
    z_mm: float
    slice: Slice


def joinable(stacks: Iterable[Stack]) -> list[list[Stack]]:
    """Give the sets of axial stacks that differ in their angle, and not in how they were scanned or reconstructed."""
    alike = defaultdict(list)
    for stack in stacks:
        space = stack.frame_of_reference or stack.series_uid
        contrast = ContrastTags.UNCLEAR if stack.contrast is ContrastTags.NAMED else stack.contrast  # Both are unsure.
        alike[space, stack.kernel, contrast, stack.other_body_part].append(stack)
    return [group for group in alike.values() if len(group) > 1 and _differ_in_angle(each.slices[0] for each in group)]


def join(stacks: Sequence[Stack], *, at_mm: tuple[float, float]) -> Stack | None:
    """Join the stacks above the patient's (x, y). Gives None if no block at another angle adds anything there.

    Where two blocks overlap, each gives half. A gap between two stays a gap.
    """
    blocks = [block for stack in stacks for block in _blocks(stack, at_mm)]
    first, *others = sorted(blocks, key=lambda block: (block[0].z_mm, -block[-1].z_mm))
    joined = list(first)
    for block in others:
        if block[-1].z_mm <= joined[-1].z_mm + _LEAST_STEP_MM:
            continue
        seam_mm = (block[0].z_mm + joined[-1].z_mm) / 2
        while len(joined) > 1 and joined[-1].z_mm > seam_mm:
            joined.pop()
        top_mm = joined[-1].z_mm
        joined += [each for each in block if each.z_mm > top_mm + _LEAST_STEP_MM]
    slices = tuple(each.slice for each in joined)
    if not _differ_in_angle(slices):
        return None
    return replace(
        stacks[0],
        slices=slices,
        assumptions=tuple(dict.fromkeys(text for stack in stacks for text in stack.assumptions)),
        thickness_mm=max((stack.thickness_mm for stack in stacks if stack.thickness_mm), default=None),
        joined_at_mm=at_mm,
    )


def _blocks(stack: Stack, at_mm: tuple[float, float]) -> Iterator[list[_AtHeight]]:
    """Two discs may have the same angle. Their blocks are then one stack, with room for another block between them."""
    block: list[_AtHeight] = []
    for each in stack.slices:
        z_mm = each.plane.z_at(at_mm)
        if block and z_mm - block[-1].z_mm > MAX_STEP_MM:
            yield block
            block = []
        block.append(_AtHeight(z_mm, each))
    yield block


def _differ_in_angle(slices: Iterable[Slice]) -> bool:
    first, *others = (each.plane.normal for each in slices)
    return not all(are_parallel(first, other) for other in others)
