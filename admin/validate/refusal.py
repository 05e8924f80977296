"""Why a sample cannot be validated, and what to do about it."""

from collections.abc import Sequence
from typing import Literal

from mmga.admin.truth.row_numbers import by_reason, name_rows
from mmga.admin.validate.cases import CaseSample, count_studies
from mmga.admin.validate.performance import by_study
from mmga.admin.validate.validation import unassessed_groups
from mmga.common.errors import MmgaError

_REFUSALS = {
    "files": "no study of the table was assessed. Mend the rows, or give the files of studies that show both glands",
    "ledger": "no study of the table was assessed by the served weights. Mend the rows, send the studies to the node "
    "again, or give their files: `mmga validate TRUTH.csv FILES`",
    "reads": "no study that the served weights assessed has a read that can be used. Read some, send the read studies "
    "to the node again, or give a table and their files: `mmga validate TRUTH.csv FILES`",
}


class NoCaseError(MmgaError):
    """No study was assessed. Each of the ``causes`` says of some rows or studies why."""

    def __init__(self, message: str, causes: Sequence[str]) -> None:
        super().__init__(message)
        self.causes = causes


def require_assessed(sample: CaseSample, threshold: float, *, source: Literal["files", "ledger", "reads"]) -> None:
    """Raise :class:`NoCaseError` unless a study is flagged or cleared at ``threshold``."""
    groups = unassessed_groups(by_study(sample.cases, threshold), threshold)
    if sum(group.count for group in groups) < len(sample.cases):
        return
    causes = [f"{name_rows(rows)}: {reason}" for reason, rows in by_reason(sample.left_out).items()]
    causes += count_studies(sample.reads_left_out)
    causes += [f"{name_rows(group.rows)}: not assessed: {group.reason}" for group in groups]
    raise NoCaseError(_REFUSALS[source], causes)
