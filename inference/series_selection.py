"""Which of a study's stacks each side is taken from, and why."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from mmga.inference.coverage.checks import NOT_IN_SCAN
from mmga.inference.data.findings import SeriesNote, Side, SideFinding, Verdict
from mmga.inference.data.study import ContrastTags, Stack, Study
from mmga.inference.data.volume import Volume
from mmga.inference.dicom.tags import quoted
from mmga.inference.stacks.blocks import join, joinable
from mmga.inference.stacks.reformats import ReformatError, reslice
from mmga.inference.stacks.values import why_not_hu
from mmga.inference.steps.slices_of_interest import SlicesOfInterest

_SINGLE_IMAGE = "has a single image, as when all its images share one SOP Instance UID"
_SAME_GROUND_MM = 10
_CONTRAST_WORDS = {
    ContrastTags.PLAIN: "none stated",
    ContrastTags.SILENT: "none stated",
    ContrastTags.UNCLEAR: "unclear",
    ContrastTags.NAMED: "agent named",
    ContrastTags.ENHANCED: "stated",
}


class Examined(Protocol):
    """What the choice needs to know of an examined stack."""

    @property
    def stack(self) -> Stack: ...

    @property
    def volume(self) -> Volume: ...

    @property
    def slices(self) -> SlicesOfInterest: ...

    @property
    def sides(self) -> Mapping[Side, SideFinding]: ...

    @property
    def surely_abdomen(self) -> bool: ...


class _Conflict(NamedTuple):
    """A stack's anatomy contradicts its header."""

    phrase: str
    frame_of_reference: str
    low_mm: float
    high_mm: float

    def holds_for(self, other: Examined) -> bool:
        """It holds for a stack of the same ground that is no longer, and so may have shown too little to tell."""
        low_mm, high_mm = other.volume.z_mm[[0, -1]].tolist()
        overlaps = low_mm <= self.high_mm and self.low_mm <= high_mm
        is_no_longer = high_mm - low_mm <= self.high_mm - self.low_mm + _SAME_GROUND_MM
        return bool(other.stack.frame_of_reference == self.frame_of_reference and overlaps and is_no_longer)


AnyExamined = TypeVar("AnyExamined", bound=Examined)


class SeriesSelection(Generic[AnyExamined]):
    """Takes each side from the stack that shows it best: coverage, then conventional before spectral, then the kernel.

    ``examine`` is called on the likeliest stack first, and only until both glands were seen whole. Axial stacks come
    first, then angled blocks joined into one, then reformats.
    """

    def __init__(self, study: Study, examine: Callable[[Stack], AnyExamined]) -> None:
        self.best: dict[Side, AnyExamined] = {}
        """The chosen examination of each side, or of neither if no stack of the abdomen could be used."""
        self.causes = list(study.unreadable)
        """What is wrong with images that may have shown the glands."""
        self._study = study
        self._examine = examine
        self._notes: dict[int, str] = {}
        self._sources: dict[Side, list[Stack]] = {}
        self._searched_mm: list[NDArray[np.float64]] = []
        self._conflicts: list[_Conflict] = []
        for rank in sorted({stack.spectral_rank for stack in study.stacks}):
            stacks = sorted((stack for stack in study.stacks if stack.spectral_rank == rank), key=_order)
            for stack in stacks:
                self._try_axial(stack)
            for blocks in joinable(stack for stack in stacks if not stack.flaw):
                self._try_joined(blocks)
        for reformat in sorted(study.reformats, key=_order):
            self._try_reformat(reformat)

    @property
    def notes(self) -> tuple[SeriesNote, ...]:
        """What became of every stack."""
        notes = []
        for stack in (*sorted(self._study.stacks, key=_order), *self._study.reformats):
            sides = [side for side, sources in self._sources.items() if any(each is stack for each in sources)]
            uses = [_use(side, self.best[side].sides[side]) for side in sides]
            unused = self._notes.get(id(stack), "not analysed: a stack that ranks as high shows each gland whole")
            text = f"used for {', and for '.join(uses)}" if uses else unused
            about = _CONTRAST_WORDS.get(stack.contrast, "spectral"), stack.age_years, stack.sex
            notes.append(SeriesNote(stack.series_uid, len(stack.slices), stack.kernel.name.lower(), text, *about))
        return tuple(notes)

    def maybe_plain(self, side: Side) -> Iterator[AnyExamined]:
        """Examine, one at a time, the stacks other than that side's best whose headers name no contrast."""
        for stack in sorted(self._study.stacks, key=_order):
            is_used = any(stack is source for source in self._sources[side])
            if stack.contrast <= ContrastTags.SILENT and len(stack.slices) > 1 and not (is_used or stack.flaw):
                examination = self._examine(stack)
                self._notes.setdefault(id(stack), "not used: another stack shows the glands as well or better")
                if not why_not_hu(examination.volume):
                    yield examination

    def note_measured(self, stack: Stack) -> None:
        """Note that a lesion is measured on ``stack``, though another stack may give its verdict."""
        self._note([stack], "used to measure a lesion, which it shows without contrast")

    def orientation_conflict(self, side: Side) -> str | None:
        """Give the conflict that was found on that side's stack, or else on another that holds for it too."""
        best = self.best[side]
        others = (conflict.phrase for conflict in self._conflicts if conflict.holds_for(best))
        return best.sides[side].orientation_conflict or next(others, None)

    def with_cause(self, finding: SideFinding) -> SideFinding:
        """Add to a reason what is wrong with the images. A gland is not called absent from a scan that is damaged."""
        if not (finding.reason and self.causes):
            return finding
        reason = finding.reason.replace(NOT_IN_SCAN, "the gland is not in the usable part of the scan")
        # A share of 0 would say that the gland lies outside the scan.
        return replace(finding, reason=f"{reason}, and {self.causes[0]}", seen_share=finding.seen_share or None)

    @property
    def _is_done(self) -> bool:
        return bool(self.best) and all(self.best[side].sides[side].seen_whole for side in Side)

    def _try_axial(self, stack: Stack) -> None:
        if self._is_done:
            return
        flaw = stack.flaw or (_SINGLE_IMAGE if _has_only_single_images(self._study) else None)
        if flaw:
            self._reject(stack, flaw)
        else:
            self._weigh(self._examine(stack), [stack])

    def _try_joined(self, blocks: list[Stack]) -> None:
        """Where the blocks touch depends on where the glands lie, so a first look finds those."""
        if self._is_done:
            return
        rough = join(blocks, at_mm=blocks[0].slices[0].plane.centre_mm[:2])
        joined = rough and join(blocks, at_mm=self._examine(rough).slices.midpoint_mm)
        if joined:
            self._weigh(self._examine(joined), blocks)

    def _try_reformat(self, reformat: Stack) -> None:
        if self._is_done:
            return
        if (reformat.other_body_part and self._study.stacks) or self._was_searched(reformat):
            self._notes[id(reformat)] = "not analysed: it is a reformat of what another stack shows"
            return
        if reformat.flaw:
            self._reject(reformat, reformat.flaw)
            return
        try:
            stack, flaw = reslice(reformat)
        except ReformatError as error:
            self._reject(reformat, str(error))
            return
        if flaw:
            self._add_cause(reformat, flaw)
        self._weigh(self._examine(stack), [reformat])

    def _weigh(self, examination: AnyExamined, sources: list[Stack]) -> None:
        stack = examination.stack
        not_hu = why_not_hu(examination.volume)
        if not_hu:
            self._reject(sources[0], not_hu)
            return
        is_flagged = any(finding.verdict is Verdict.FLAGGED for finding in examination.sides.values())
        if stack.other_body_part and not (examination.surely_abdomen or is_flagged):  # Headers are often wrong.
            self._note(sources, f"not used: it is of another body part, {stack.other_body_part}")
            return
        self._note(sources, "not used: another stack shows the glands as well or better")
        conflict = examination.sides[Side.LEFT].orientation_conflict
        if conflict:
            self._conflicts.append(_Conflict(conflict, stack.frame_of_reference, *examination.volume.z_mm[[0, -1]]))
        if self._study.reformats and not (stack.holes or examination.volume.gaps()):
            self._searched_mm.append(_bounds_mm(stack))
        for side in Side:
            if side not in self.best or _quality(examination, side) > _quality(self.best[side], side):
                self.best[side] = examination
                self._sources[side] = sources

    def _was_searched(self, reformat: Stack) -> bool:
        """It lies within a stack that was examined, so it holds nothing new."""
        low_mm, high_mm = _bounds_mm(reformat) + np.array([[_SAME_GROUND_MM], [-_SAME_GROUND_MM]])
        return any((low <= low_mm).all() and (high_mm <= high).all() for low, high in self._searched_mm)

    def _reject(self, stack: Stack, flaw: str) -> None:
        self._note([stack], f"not used: it {flaw}")
        self._add_cause(stack, flaw)

    def _add_cause(self, stack: Stack, flaw: str) -> None:
        if not stack.other_body_part:
            name = quoted(stack.series_uid) if stack.series_number is None else f"{stack.series_number:.0f}"
            self.causes.append(f"series {name} {flaw}")

    def _note(self, stacks: list[Stack], note: str) -> None:
        self._notes |= dict.fromkeys(map(id, stacks), note)


def _has_only_single_images(study: Study) -> bool:
    """A node keeps one image for each SOP Instance UID."""
    series_uids = {stack.series_uid for stack in study.stacks}
    return len(series_uids) == sum(len(stack.slices) for stack in study.stacks)


def _order(stack: Stack) -> tuple[int, int, bool, int, str]:
    return stack.spectral_rank, stack.kernel, stack.derived, -len(stack.slices), stack.series_uid


def _quality(examination: Examined, side: Side) -> tuple[int, ...]:
    finding = examination.sides[side]
    stack = examination.stack
    is_assessed = finding.seen_whole or finding.verdict is not Verdict.NOT_ASSESSED
    is_found = finding.evidence is not None
    return finding.seen_whole, is_assessed, is_found, -stack.spectral_rank, -stack.kernel, bool(stack.joined_at_mm)


def _bounds_mm(stack: Stack) -> NDArray[np.float64]:
    """(2, 3): the lowest and the highest x, y and z."""
    corners_mm = np.concatenate([stack.slices[0].plane.corners_mm, stack.slices[-1].plane.corners_mm])
    return np.array([corners_mm.min(axis=0), corners_mm.max(axis=0)])


def _use(side: Side, finding: SideFinding) -> str:
    return f"the {side} gland, which {'it shows whole' if finding.seen_whole else 'no stack shows better'}"
