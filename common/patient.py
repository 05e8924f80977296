"""Whose a study is."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Patient:
    """Images under one Study Instance UID are merged only when these agree, as in ``mmga analyze``."""

    id: str
    issuer: str
    name_key: str
    """The name, without the differences of case, separators and accents. With a blank ID, birth date and sex too."""

    def agrees_with(self, other: "Patient") -> bool:
        """Whether, within one study, the two are one patient. Beside an ID, an absent value contradicts nothing."""
        if not self.id or self.id != other.id:
            return self == other
        return self.completed_by(other) == other.completed_by(self)

    def completed_by(self, other: "Patient") -> "Patient":
        """This patient, with the values that only ``other`` has."""
        return Patient(self.id, self.issuer or other.issuer, self.name_key or other.name_key)
