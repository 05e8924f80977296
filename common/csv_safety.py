"""Text for a spreadsheet's cell, in the backfill's CSV and the console's."""

import re

_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")
"""After a semicolon too, where many locales start a new cell."""


def as_text(cell: str) -> str:
    """One line, which no spreadsheet takes for a formula.

    >>> as_text("=1+1")
    "'=1+1"
    """
    line = cell if cell.isprintable() else "".join(char if char.isprintable() else " " for char in cell)
    return _FORMULA.sub(r"\1'", line)
