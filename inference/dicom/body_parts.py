"""Whether the headers place a scan far from the adrenal glands. In doubt they do not."""

import re
from functools import lru_cache

from mmga.inference.dicom.image_type import words
from mmga.inference.dicom.tags import Tags

_CERVICAL_SPINE = r"(C|CERVICAL) ?SPINE"
_ELSEWHERE = {
    "head": r"HEAD|BRAIN|SKULL|FACE|FACIAL|SINUS(ES)?|ORBITS?|JAW|MANDIBLE|MAXILLA|TMJ|IAC|TEMPORAL BONES?",
    "neck": rf"NECK|LARYNX|CAROTIDS?|{_CERVICAL_SPINE}",
    "limb": r"(UP|LOW)?EXTREMITY|ARM|FOREARM|ELBOW|WRIST|HAND|FINGER|THUMB|LEG|THIGH|FEMUR|KNEE|CALF|ANKLE|FOOT|TOE",
}
_TRUNK = re.compile(
    r"ABD|ADREN|AORT|BODY|CHEST|DORS|KIDN|LIVER|LOMB|LUMB|LUNG|PANCR|PELV|RENAL|SPIN|THOR|TORAX|TORSO|TRAUMA|TRUNK|WHOLE"
    r"|\b([CNT]*AP|C A|A P|CH|AB|PEL|[BL]WS|[TL] ?\d+|PET|WB|RUN ?OFF|TO)\b"
)
"""Any of these, anywhere, outweighs the rest. "To" is as in "skull to thigh"."""
_NO_BODY_PART = re.compile(r"\b(HEAD|FEET|FOOT) FIRST\b|\bARMS? (UP|DOWN)\b")


def read_other_body_part(tags: Tags) -> str | None:
    """Give "head", "neck" or "limb" if the header names only such a part, and otherwise None."""
    regions = (item.text("CodeMeaning") for item in tags.items("AnatomicRegionSequence"))
    descriptions = (tags.text(keyword) for keyword in ("StudyDescription", "SeriesDescription", "ProtocolName"))
    return elsewhere(" ".join([tags.text("BodyPartExamined"), *regions]), description=" ".join(descriptions))


@lru_cache(maxsize=256)
def elsewhere(body_part: str, *, description: str = "") -> str | None:
    """The part, "head", "neck" or "limb", that ``body_part`` names. Without one, that which ``description`` names.

    >>> elsewhere("KNEE"), elsewhere("NECK", description="CT neck chest abdomen")
    ('limb', None)
    """
    body_part = words(body_part)
    description = _NO_BODY_PART.sub("", words(description))
    if _TRUNK.search(re.sub(rf"\b{_CERVICAL_SPINE}\b", "", f"{body_part} {description}")):
        return None
    named = (body_part or description).replace("HEADNECK", "HEAD")
    for part, pattern in _ELSEWHERE.items():
        if re.search(rf"\b({pattern})\b", named):
            return part
    return None
