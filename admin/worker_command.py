"""``mmga worker``."""


def worker() -> None:
    raise NotImplementedError
