"""The sides that radiologists judged, and which of them are held out. Imports no torch."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mmga.common.errors import MmgaError

_MOST_LEARNING = 400
_MOST_HELD_OUT = 400
"""These bound the time and the memory of a run."""
_FEWEST_LEARNING = 3
_FEWEST_HELD_OUT = 2


@dataclass(frozen=True)
class ReadSide:
    """One teaching case, with what the reads now say of it."""

    path: Path
    study: int
    patient: str
    """The same for all of a patient's studies. It is written nowhere."""
    lesion: bool

    @property
    def key(self) -> str:
        """It changes with the case and with its truth."""
        return f"{self.study}/{self.path.stem}/{'lesion' if self.lesion else 'normal'}"


@dataclass(frozen=True)
class SiteSplit:
    learning: list[ReadSide]
    held_out: list[ReadSide]


def is_held_out(patient: str) -> bool:
    """A third of all patients are, in every run. So a bundle is never tested on one whom an earlier run learnt from."""
    return int.from_bytes(hashlib.sha256(patient.encode()).digest()) % 3 == 0


def split(sides: Sequence[ReadSide]) -> SiteSplit:
    """Split by patient. Of too many, the newest are taken, with an equal share for lesions and for normal glands.

    Raises :class:`MmgaError` if either part has too few patients with a lesion, or too few with a normal study.
    """
    learning = [side for side in sides if not is_held_out(side.patient)]
    held_out = [side for side in sides if is_held_out(side.patient)]
    if min(_patients(learning)) < _FEWEST_LEARNING or min(_patients(held_out)) < _FEWEST_HELD_OUT:
        raise MmgaError(
            "too few teaching cases. About a third of the patients are held out, to test the new bundle on. "
            f"Patients to learn from: {_tally(learning, _FEWEST_LEARNING)}. "
            f"Patients held out: {_tally(held_out, _FEWEST_HELD_OUT)}. "
            "Read or sign the studies of more patients in the console, and run this again"
        )
    return SiteSplit(_newest(learning, _MOST_LEARNING), _newest(held_out, _MOST_HELD_OUT))


def _tally(sides: Sequence[ReadSide], fewest: int) -> str:
    with_lesion, normal = _patients(sides)
    return f"{with_lesion} with a lesion and {normal} with a normal study (it takes {fewest} of each)"


def _patients(sides: Sequence[ReadSide]) -> tuple[int, int]:
    abnormal = _abnormal_studies(sides)
    with_lesion = {side.patient for side in sides if side.lesion}
    return len(with_lesion), len({side.patient for side in sides if side.study not in abnormal})


def _abnormal_studies(sides: Sequence[ReadSide]) -> set[int]:
    return {side.study for side in sides if side.lesion}


def _newest(sides: Sequence[ReadSide], most: int) -> list[ReadSide]:
    abnormal = _abnormal_studies(sides)
    by_age = sorted(sides, key=lambda side: side.study, reverse=True)
    lesions = [side for side in by_age if side.study in abnormal]
    normal = [side for side in by_age if side.study not in abnormal]
    lesions = lesions[: max(most // 2, most - len(normal))]
    chosen = {side.study for side in lesions + normal[: most - len(lesions)]}
    return sorted((side for side in sides if side.study in chosen), key=lambda side: side.key)
