"""Say which extra to install when an optional library is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from mmga.common.errors import MmgaError


@contextmanager
def extra_needed(by: str) -> Iterator[None]:
    """Wrap an import that needs the ``cluster`` extra. ``by`` is the setting or command that asked for it.

    Raises :class:`MmgaError` if one of the extra's libraries is missing.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        name = str(error.name).partition(".")[0]
        if name not in ("celery", "kombu", "redis", "psycopg"):
            raise
        raise MmgaError(f"{by} needs {name}: in mmga's checkout, run `pip install '.[cluster]'`") from None
