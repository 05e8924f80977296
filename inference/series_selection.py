"""Which of a study's stacks each side is taken from, and why."""

from collections.abc import Callable, Mapping
from typing import Protocol, TypeVar

from mmga.inference.data.findings import SeriesNote, Side, SideFinding
from mmga.inference.data.study import Stack, Study


class Examined(Protocol):
    @property
    def stack(self) -> Stack: ...

    @property
    def sides(self) -> Mapping[Side, SideFinding]: ...

    @property
    def surely_abdomen(self) -> bool: ...


T = TypeVar("T", bound=Examined)


def choose(study: Study, examine: Callable[[Stack], T]) -> tuple[dict[Side, T], tuple[SeriesNote, ...]]:
    """Take each side from the stack that shows it best: coverage first, then the softest kernel."""
    stacks = sorted(study.stacks, key=lambda stack: (stack.kernel, -len(stack.slices), stack.series_uid))
    best: dict[Side, T] = {}
    notes = ["not analysed: a stack with as soft a kernel shows each gland whole"] * len(stacks)
    for index, stack in enumerate(stacks):
        examination = examine(stack)
        if stack.other_body_part and not examination.surely_abdomen:  # Body parts in headers are often wrong.
            notes[index] = f"not used: it is of another body part, {stack.other_body_part}"
            continue
        notes[index] = "not used: another stack shows the glands as well or better"
        for side in Side:
            best[side] = max(best.get(side, examination), examination, key=lambda it: it.sides[side].view_quality)
        if all(each.sides[side].seen_whole for side, each in best.items()):
            break
    for index, stack in enumerate(stacks):
        if used := [_use(side, each.sides[side]) for side, each in best.items() if each.stack is stack]:
            notes[index] = f"used for {', and for '.join(used)}"
    pairs = zip(stacks, notes, strict=True)
    return best, tuple(SeriesNote(it.series_uid, len(it.slices), it.kernel.name.lower(), note) for it, note in pairs)


def _use(side: Side, finding: SideFinding) -> str:
    return f"the {side} gland, which {'it shows whole' if finding.seen_whole else 'no stack shows better'}"
