"""A number with its noun, for messages."""


def counted(count: int, singular: str, plural: str | None = None) -> str:
    """Such as "1 instance" or "3 studies". Give ``plural`` where it is more than an added s."""
    return f"{count} {singular if count == 1 else plural or singular + 's'}"
