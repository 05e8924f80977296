"""``mmga backfill``."""


def backfill() -> None:
    raise NotImplementedError
