"""Name rows of the truth table by their numbers, since a cell may be a patient's name."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence


def by_reason(reasons: Mapping[int, str]) -> dict[str, list[int]]:
    """Return the ascending row numbers for each reason."""
    numbers = defaultdict(list)
    for number, reason in sorted(reasons.items()):
        numbers[reason].append(number)
    return dict(numbers)


def left_out_lines(left_out: Mapping[int, str]) -> Iterator[str]:
    """Yield the lines that tell a person which rows are left out, given why for each row's number."""
    yield f"Rows left out: {len(left_out)}"
    for reason, rows in by_reason(left_out).items():
        yield f"  {name_rows(rows)}: {reason}"


def name_rows(numbers: Sequence[int]) -> str:
    """Return ascending row numbers as text, with consecutive ones joined.

    >>> name_rows([2, 3, 4, 9])
    'rows 2-4, 9'
    """
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][-1] + 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    ranges = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"{'rows' if len(numbers) > 1 else 'row'} {ranges}"
