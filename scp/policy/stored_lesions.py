"""A stored lesion, put back on its images, so that a report can show just what was signed."""

from collections.abc import Iterable, Mapping
from dataclasses import fields

import numpy as np

from mmga.inference.data.findings import BoxedSlice, Lesion, Measured
from mmga.inference.data.geometry import Box
from mmga.inference.data.measurements import OutlinedSlice
from mmga.inference.data.study import Slice
from mmga.scp.policy.revision import SliceReference, StoredLesion, StoredOutline

_Held = Mapping[tuple[str, int | None], Slice]


def on_slices(stored: StoredLesion, slices: Iterable[Slice]) -> Lesion | None:
    """Give the lesion on ``slices``, without a coronal section. None if its key slice is not among them."""
    return _lesion(stored, {(each.image.sop_instance_uid, each.image.frame): each for each in slices})


def _lesion(stored: StoredLesion, held: _Held) -> Lesion | None:
    key = held.get(_name(stored))
    if key is None:
        return None
    run = [each for each in stored.slices if _name(each) in held]
    at_key = next((index for index, each in enumerate(run) if _name(each) == _name(stored)), 0)
    boxed = [BoxedSlice(held[_name(each)], Box(*each.box_px) if each.box_px else None) for each in run]
    is_whole = all(_name(each) in held for each in stored.outline)  # A part of an outline would mislead.
    x, y, z = stored.centre_mm
    return Lesion(
        key_slice=key,
        box_px=Box(*stored.box_px),
        above=tuple(boxed[:at_key]),
        below=tuple(boxed[at_key + 1 :]),
        centre_mm=(x, y, z),
        long_axis_mm=stored.long_axis_mm,
        outline=tuple(_outlined(each, held[_name(each)]) for each in stored.outline) if is_whole else (),
        second=_lesion(stored.second, held) if stored.second else None,
        **{each.name: getattr(stored, each.name) for each in fields(Measured)},
    )


def _name(stored: StoredLesion | SliceReference | StoredOutline) -> tuple[str, int | None]:
    return stored.sop_instance_uid, stored.frame


def _outlined(stored: StoredOutline, source: Slice) -> OutlinedSlice:
    mask = np.zeros((source.plane.rows, source.plane.columns), np.bool_)
    for row, start, stop in stored.runs:
        mask[row, start:stop] = True
    return OutlinedSlice(source, mask)
