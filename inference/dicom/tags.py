"""Header values, converted by pydicom only when they are asked for, and once for all the slices that share them."""

import logging
import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Self

from pydicom.charset import convert_encodings
from pydicom.datadict import dictionary_description, dictionary_VR
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.tag import BaseTag, Tag
from pydicom.values import convert_value

Element = RawDataElement | DataElement


class InputError(Exception):
    """An instance is damaged or past a limit. The message completes "instance 1.2.3 ...", and names no patient."""


def silence_pydicom() -> None:
    """Keep the warnings of pydicom and its codecs, which quote header values, out of stderr and the logs."""
    warnings.filterwarnings("ignore", module=r"(pydicom|pylibjpeg|libjpeg|openjpeg)\b")
    for name in ("pydicom", "pylibjpeg", "openjpeg"):
        logger = logging.getLogger(name)
        logger.propagate = False
        logger.handlers = logger.handlers or [logging.NullHandler()]


def quoted(value: str) -> str:
    """A header value as one short line of ASCII, safe in a message."""
    is_uid_or_number = len(value) <= 64 and value.isascii() and value.replace(".", "").isdigit()
    return value if is_uid_or_number else ascii(value[:64])


@cache
def tag_of(keyword: str) -> int:
    """Give the tag of a DICOM keyword, as a number."""
    return int(Tag(keyword))


@dataclass(frozen=True, slots=True)
class Tags:
    """The elements of a data set or of a sequence item. An absent element reads as an empty one."""

    elements: dict[int, Element]
    character_set: tuple[str, ...] = ()

    @classmethod
    def of(cls, elements: Iterable[Element]) -> Self:
        """Give the tags of these elements, in the character set that they name."""
        by_tag = {int(element.tag): element for element in elements}
        return cls(by_tag, cls(by_tag).texts("SpecificCharacterSet"))

    def overridden_by(self, others: Iterable["Tags"]) -> "Tags":
        """Give a copy in which the elements of ``others`` replace these."""
        elements = self.elements.copy()
        for other in others:
            elements |= other.elements
        return Tags(elements, self.character_set)

    def texts(self, keyword: str) -> tuple[str, ...]:
        """Give an element's values as stripped text. An absent or blank element has none."""
        tag = tag_of(keyword)
        element = self.elements.get(tag)
        if element is None or not element.value:
            return ()
        if not isinstance(element, RawDataElement):
            return _as_texts(element.value)
        return _converted(tag, element.VR, element.value, element.is_little_endian, self.character_set)

    def text(self, keyword: str) -> str:
        """Give an element's values, joined by backslashes."""
        return "\\".join(self.texts(keyword))

    def numbers(self, keyword: str, count: int) -> tuple[float, ...]:
        """Give exactly ``count`` finite numbers. Raises :class:`InputError` otherwise."""
        texts = self.texts(keyword)
        if not texts:
            raise InputError(f"has no {dictionary_description(keyword)}")
        numbers = _as_numbers(texts)
        if len(numbers) != count:
            raise self.invalid(keyword)
        return numbers

    def number(self, keyword: str) -> float:
        """Give one finite number. Raises :class:`InputError` otherwise."""
        return self.numbers(keyword, 1)[0]

    def optional_number(self, keyword: str) -> float | None:
        """None when it is absent or no number: for values that do not place or scale the pixels."""
        return next(iter(_as_numbers(self.texts(keyword))), None)

    def items(self, keyword: str) -> list["Tags"]:
        """Give the items of a sequence."""
        element = self.elements.get(tag_of(keyword))
        if element is None or not element.value:
            return []
        if isinstance(element, RawDataElement) and element.VR == "UN":
            element = element._replace(is_little_endian=True)
        items: Any = convert_value("SQ", element) if isinstance(element, RawDataElement) else element.value
        return [Tags.of(item.values()) for item in items]

    def invalid(self, keyword: str) -> InputError:
        """Give the error to raise for this element's value."""
        return InputError(f"has an invalid {dictionary_description(keyword)}: {quoted(self.text(keyword))}")


@lru_cache(maxsize=1024)
def _converted(tag: int, vr: str | None, value: bytes, little: bool, character_set: tuple[str, ...]) -> tuple[str, ...]:
    if vr in (None, "UN"):
        little = True  # whatever the transfer syntax (PS3.5 6.2.2)
        vr = dictionary_VR(tag)[:2]  # "US or SS" is read as US
    if vr in ("DS", "IS", "UI"):
        vr = "CS"  # plain text, which pydicom does not validate
    raw = RawDataElement(BaseTag(tag), vr, len(value), value, 0, False, little)
    return _as_texts(convert_value(str(vr), raw, convert_encodings(list(character_set))))


def _as_texts(value: Any) -> tuple[str, ...]:
    several = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    texts = tuple(str(part).strip(" \0") for part in (value if several else [value]))
    return texts if any(texts) else ()


@lru_cache(maxsize=1024)
def _as_numbers(texts: tuple[str, ...]) -> tuple[float, ...]:
    try:
        numbers = tuple(float(text.replace(",", ".")) for text in texts)  # A comma has no other meaning here.
    except ValueError:
        return ()
    return numbers if all(map(math.isfinite, numbers)) else ()
