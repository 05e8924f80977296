"""Lines and progress bars for a person. Only results go to standard output."""

import sys
from typing import TYPE_CHECKING

from mmga.common.errors import MmgaError

if TYPE_CHECKING:
    from rich.progress import Progress


def say(line: str) -> None:
    """Print a result. Control characters, which a file name or a header may hold, are shown and not obeyed."""
    sys.stdout.write(f"{printable(line)}\n")
    sys.stdout.flush()


def warn(line: str) -> None:
    """Print a line on standard error."""
    sys.stderr.write(f"mmga: {printable(line)}\n")


def explain(error: Exception) -> str | None:
    """The cause of ``error`` in one line, or None if it is not one that a user can put right."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) if isinstance(error, MmgaError) else None


def progress() -> "Progress":
    """Bars on standard error while it is a terminal, gone when the work is done."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn

    console = Console(stderr=True, soft_wrap=True)
    return Progress(
        SpinnerColumn(),
        *Progress.get_default_columns(),
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not console.is_terminal,
    )


def printable(text: str) -> str:
    """``text`` with each control character written as an escape, such as ``\\n``."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
