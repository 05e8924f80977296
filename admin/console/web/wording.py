"""How stored values are written for people, in pages and in exports."""

import re
from datetime import datetime

from markupsafe import Markup, escape


def when(seconds: float, form: str = "%Y-%m-%d %H:%M") -> str:
    """Return a time in the node's time zone."""
    return datetime.fromtimestamp(seconds).astimezone().strftime(form)


def day(value: str) -> str:
    """Return a DICOM date with hyphens. Anything else stays as it is."""
    return f"{value[:4]}-{value[4:6]}-{value[6:]}" if len(value) == 8 and value.isdecimal() else value


def person(name: str) -> str:
    """Return a DICOM person name with the family name first, and its other spellings in brackets.

    >>> person("Yamada^Tarou=山田^太郎")
    'Yamada, Tarou (山田 太郎)'
    """
    alphabetic, *others = (spelling.split("^") for spelling in name.split("="))
    family, *given = alphabetic
    spellings = [", ".join(filter(None, (family.strip(), _joined(given)))), *map(_joined, others)]
    first, *rest = [*filter(None, spellings)] or [""]
    return f"{first} ({', '.join(rest)})" if rest else first


def _joined(parts: list[str]) -> str:
    return " ".join(" ".join(parts).split())


def duration(seconds: float) -> str:
    """Return a length of time in its largest unit that gives at least 2."""
    for unit, length_s in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length_s:
            return f"{seconds / length_s:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def prose(text: str) -> Markup:
    """Return a message as HTML: escaped, with what stands between backticks set as code.

    >>> str(prose("run `mmga check` <now>"))
    'run <code>mmga check</code> &lt;now&gt;'
    """
    pieces = re.split(r"`([^`]+)`", text)
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if index % 2 else escape(piece) for index, piece in enumerate(pieces)
    )


def sentence(phrase: str) -> Markup:
    """Return a phrase as :func:`prose` does, with a capital and a full stop."""
    return prose(f"{phrase[:1].upper()}{phrase[1:].rstrip('.')}.")
