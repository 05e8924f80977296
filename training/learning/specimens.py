"""An endless supply of simulated patients, for the networks to learn from."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import Point
from mmga.training.data.body import LESION, Body
from mmga.training.data.subject import Subject
from mmga.training.simulation.gland_shapes import GlandShape, paint_glands
from mmga.training.simulation.patients import LesionPlan, simulate

_POOL = 64
_RESIDENT = 48
_TURNOVER = 0.25
"""The share of new specimens before which one patient makes way for another."""
_PHANTOM_SHARE = 0.03
_PAINTED_SHARE = 0.15
_GRAFTED_SHARE = 0.9
_TWO_NODULES_SHARE = 0.12
_UNENHANCED_WEIGHT = 2
"""Unenhanced patients are drawn this much more often: they are what a spine CT shows."""


@dataclass(frozen=True)
class Specimen:
    """One simulated body."""

    subject: Subject
    body: Body
    lesion_mm: dict[Side, NDArray[np.float64]]
    """The (n, 3) voxels of each lesion."""
    exact: bool
    """People outlined its glands, or the shapes that were painted in their place."""


class SpecimenPool:
    """The latest specimens. Simulating one costs as much as dozens of images, so each serves for a while."""

    def __init__(
        self,
        patients: Sequence[Callable[[], Subject]],
        phantoms: Sequence[Subject],
        rng: Generator,
        shapes: Sequence[GlandShape] = (),
        *,
        crowded_share: float = 0,
    ) -> None:
        """``patients`` load one each. Of a great many, only some are in memory at a time."""
        self._phantoms = phantoms
        self._rng = rng
        self._shapes = shapes
        self._crowded_share = crowded_share
        self._waiting = deque(patients[index] for index in rng.permutation(len(patients)))
        first = [self._waiting.pop() for _ in patients[:_RESIDENT]]
        self._resident: deque[tuple[Callable[[], Subject], Subject]] = deque((load, load()) for load in first)
        self._specimens: deque[Specimen] = deque(maxlen=_POOL)

    def refresh(self, *, lesion_rate: float, reach_mm: Point, every: int, step: int, grafts: bool = True) -> None:
        """Simulate one more specimen at every so many steps. It holds what is within reach of the glands' midpoint."""
        if self._specimens and step % every:
            return
        if self._waiting and self._rng.random() < _TURNOVER:
            self._waiting.append(self._resident.popleft()[0])
            load = self._waiting.popleft()
            self._resident.append((load, load()))
        for _ in range(max(1, _POOL // 4 - len(self._specimens))):
            self._specimens.append(self._simulate(lesion_rate, reach_mm, grafts))

    def draw(self) -> Specimen:
        return self._specimens[self._rng.integers(len(self._specimens))]

    def draw_untouched(self) -> Specimen:
        """A patient as scanned, or with only the contrast taken out."""
        subject = self._draw_subject()
        body = subject.body if self._rng.random() < 0.5 else replace(subject.body, hu=subject.plain_hu)
        lesion_mm = {side: body.points_mm(LESION[side]) for side in subject.real_lesions}
        return Specimen(subject, body, lesion_mm, subject.organs_known)

    def _draw_subject(self) -> Subject:
        if self._rng.random() < _PHANTOM_SHARE:
            return self._phantoms[int(self._rng.integers(len(self._phantoms)))]
        weights = np.array([_UNENHANCED_WEIGHT if subject.unenhanced else 1 for _, subject in self._resident])
        return self._resident[int(self._rng.choice(len(weights), p=weights / weights.sum()))][1]

    def _simulate(self, lesion_rate: float, reach_mm: Point, grafts: bool) -> Specimen:
        rng = self._rng
        subject = self._draw_subject()
        lesions = {side: LesionPlan.draw(rng, smallest_mm=9) for side in Side if rng.random() < lesion_rate}
        for side, plan in lesions.items():
            if plan.diameter_mm < 28 and rng.random() < _TWO_NODULES_SHARE:
                lesions[side] = replace(plan, second_mm=rng.uniform(10, 17))
        room_mm = 0.7 * max([0, *(plan.diameter_mm - 30 for plan in lesions.values())])
        near = subject.crop(subject.midpoint_mm, tuple(np.add(reach_mm, room_mm)))
        painted = bool(grafts and self._shapes and not subject.real_lesions and rng.random() < _PAINTED_SHARE)
        donors = []
        if painted:
            near = paint_glands(near, self._shapes, rng)
        elif grafts and rng.random() < _GRAFTED_SHARE:
            donors = [self._draw_subject() for _ in range(4)]
        crowded = self._crowded_share > 0 and rng.random() < self._crowded_share
        body = simulate(near, lesions, plain=rng.random() < 0.6, rng=rng, donors=donors, crowded=crowded)
        points = {side: body.points_mm(LESION[side]) for side in Side if side in {*lesions, *subject.real_lesions}}
        lesion_mm = {side: its_points for side, its_points in points.items() if len(its_points)}
        return Specimen(near, body, lesion_mm, painted or subject.organs_known)
