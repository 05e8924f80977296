"""Read a lesion's side and size from a table's cells, as people type them."""

import re
import unicodedata

from mmga.inference.data.findings import Side

_SIDE_WORDS = {
    **dict.fromkeys(("left", "l", "lt"), frozenset({Side.LEFT})),
    **dict.fromkeys(("right", "r", "rt"), frozenset({Side.RIGHT})),
    **dict.fromkeys(("both", "b", "bilateral", "bilat", "lr", "rl"), frozenset(Side)),
}
_FILLERS = {"and", "side", "sides", "adrenal", "gland"}
_LENGTH = r"\d{1,3}(?:[.,]\d+)?"
_SIZE = re.compile(rf"~?({_LENGTH}(?:mm|cm)?(?:[x\u00d7*]{_LENGTH}(?:mm|cm)?){{0,2}})")
_LARGEST_MM = 400


def parse_sides(cell: str) -> frozenset[Side]:
    """Return the sides that a cell names, or none if any word in it is unknown.

    >>> sorted(map(str, parse_sides("Left + right"))), parse_sides("left?")
    (['left', 'right'], frozenset())
    """
    words = [word for word in re.split(r"[\s,;/+&.]+", cell.lower()) if word and word not in _FILLERS]
    if not all(word in _SIDE_WORDS for word in words):
        return frozenset()
    return frozenset(side for word in words for side in _SIDE_WORDS[word])


def parse_size_mm(cell: str, *, heading: str) -> float | None:
    """Return the longest length in a cell, or None. The unit is the cell's, or else the heading's, or else mm.

    >>> parse_size_mm("12 x 18 mm", heading="size"), parse_size_mm("1,5", heading="Size (cm)")
    (18.0, 15.0)
    """
    text = re.sub(r"\s", "", unicodedata.normalize("NFKC", cell).lower())
    units = set(re.findall("mm|cm", text))
    if not _SIZE.fullmatch(text) or len(units) > 1:
        return None
    in_cm = "cm" in units if units else "cm" in heading.lower()
    size_mm = max(float(length.replace(",", ".")) for length in re.findall(_LENGTH, text)) * (10 if in_cm else 1)
    # No lesion that is read on CT is under 3 mm. Such a number is likely in cm, which is not ours to guess.
    return size_mm if 3 <= size_mm <= _LARGEST_MM else None
