"""Say which extra to install when an optional library is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from mmga.common.errors import MmgaError


@contextmanager
def extra_needed(by: str) -> Iterator[None]:
    """Around the import of a module of this package."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (name := str(error.name).partition(".")[0]) not in ("celery", "kombu", "redis", "psycopg"):
            raise
        raise MmgaError(f"{by} needs {name}: in mmga's checkout, run `pip install '.[cluster]'`") from None
