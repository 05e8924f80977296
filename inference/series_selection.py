"""Which of a study's stacks each side is taken from, and why."""

from collections.abc import Callable, Mapping
from typing import Protocol, TypeVar

from mmga.inference.data.findings import SeriesNote, Side, SideFinding
from mmga.inference.data.study import Stack, Study


class Examined(Protocol):
    """What the choice needs to know of an examined stack."""

    @property
    def stack(self) -> Stack: ...

    @property
    def sides(self) -> Mapping[Side, SideFinding]: ...

    @property
    def surely_abdomen(self) -> bool: ...


AnyExamined = TypeVar("AnyExamined", bound=Examined)


def choose(
    study: Study, examine: Callable[[Stack], AnyExamined]
) -> tuple[dict[Side, AnyExamined], tuple[SeriesNote, ...]]:
    """Take each side from the stack that shows it best: coverage first, then the softest kernel.

    Gives the chosen examination of each side, or of neither if no stack is of the abdomen, and a note on every stack.
    ``examine`` is called on the softest stack first, and only until both glands were seen whole.
    """
    stacks = sorted(study.stacks, key=lambda stack: (stack.kernel, -len(stack.slices), stack.series_uid))
    best: dict[Side, AnyExamined] = {}
    notes = ["not analysed: a stack with as soft a kernel shows each gland whole"] * len(stacks)
    for index, stack in enumerate(stacks):
        examination = examine(stack)
        if stack.other_body_part and not examination.surely_abdomen:  # Body parts in headers are often wrong.
            notes[index] = f"not used: it is of another body part, {stack.other_body_part}"
            continue
        notes[index] = "not used: another stack shows the glands as well or better"
        for side in Side:
            if side not in best or examination.sides[side].view_quality > best[side].sides[side].view_quality:
                best[side] = examination
        if all(best[side].sides[side].seen_whole for side in Side):
            break

    series_notes = []
    for stack, note in zip(stacks, notes, strict=True):
        uses = [_use(side, chosen.sides[side]) for side, chosen in best.items() if chosen.stack is stack]
        text = f"used for {', and for '.join(uses)}" if uses else note
        series_notes.append(SeriesNote(stack.series_uid, len(stack.slices), stack.kernel.name.lower(), text))
    return best, tuple(series_notes)


def _use(side: Side, finding: SideFinding) -> str:
    return f"the {side} gland, which {'it shows whole' if finding.seen_whole else 'no stack shows better'}"
