"""Whose a study is."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Patient:
    """Images under one Study Instance UID are merged only when these agree, as in ``mmga analyze``."""

    id: str
    issuer: str
    name_key: str
    """The name, without the differences of case, separators and accents. With a blank ID, birth date and sex too."""
