"""A report as an HL7 v2.5.1 ORU^R01, which can flag a worklist and can never pass for the radiologist's report."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from pydicom import Dataset

from mmga.conf.destinations import Hl7Destination
from mmga.scp.net.errors import PeerError
from mmga.scp.policy.report_variant import ReportVariant
from mmga.scp.send.hl7_from_sr import UNCERTAIN, CodedContent

_SYSTEM = "99MMGA"
"""A local coding system (HL7 table 0396)."""
_PRELIMINARY = "P"
"""Of a correction too: F and C are what a RIS takes for the signed report and its amendment."""
_WRONG = "W"
"""Table 0085: the original was sent for the wrong patient. Table 0123, of OBR-25, has no such value."""
_MM = "mm^mm^UCUM"
_NUMBERS = {
    "103339001": ("LONG", "long axis", _MM),
    "AT-LEAST": ("AT-LEAST", "long axis at least", _MM),
    "103340004": ("SHORT", "short axis", _MM),
    "CRANIOCAUDAL": ("CC", "craniocaudal extent", _MM),
    "112031": ("HU", "mean attenuation", "[hnsf'U]^HU^UCUM"),
}
"""By its code in the SR: the end of a number's code, its meaning and its unit."""
_SERVICE = f"MMGA-ADRENAL^Adrenal AI screening^{_SYSTEM}"
_ORDER = (
    "PatientID",
    "IssuerOfPatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyDate",
    "StudyInstanceUID",
)
_RETRACTED = (
    "RETRACTION of an earlier AI result. Its images were filed under this patient or order in error, and have since"
    " been corrected. Disregard that result: it says nothing of this order."
)
_UNSIGNED = "This is an AI result, and not the radiologist's report."
_SIGNED = "This concerns only the adrenal glands, and is not the report of the examination."
_ESCAPES = str.maketrans({"\\": "\\E\\", "|": "\\F\\", "^": "\\S\\", "&": "\\T\\", "~": "\\R\\"})


def control_id(sr_uid: str) -> str:
    """The control ID of an SR's message. It is the same on every try, so that the receiver can tell a repeat."""
    return hashlib.sha256(sr_uid.encode()).hexdigest()[:20]


def control_id_of(text: str) -> str:
    """MSH-10 of a message that this module made."""
    return text.split("|", 10)[9]


def message(sr: Dataset, variant: ReportVariant, *, sender: str, to: Hl7Destination, issued_at: float) -> str:
    """The message for a report, with the SR's own patient and order. ``sender`` is the node's AE title.

    Raises :class:`PeerError` if the SR has no accession number or no patient ID.
    """
    order = {keyword: _text(sr, keyword) for keyword in _ORDER}
    correction = "CORRECTION of an earlier AI result." if variant.replaces_id else ""
    earlier = [
        study.ReferencedSeriesSequence[0].ReferencedSOPSequence[0].ReferencedSOPInstanceUID
        for study in sr.get("PredecessorDocumentsSequence") or ()
    ]
    content = CodedContent.of(sr)
    sides = variant.citation | dict.fromkeys(content.uncertain_sides, "not_assessed")
    verdicts = variant.verdict, sides["left"], sides["right"]
    sentences = [correction, *variant.sentences, _SIGNED if content.signer else _UNSIGNED]
    observations = _observations(order, verdicts, sentences, replaces=earlier)
    observations += _details(content)
    return _compose(order, observations, control_id(sr.SOPInstanceUID), sender=sender, to=to, issued_at=issued_at)


def retraction(
    order: Mapping[str, str], variant: ReportVariant, *, sender: str, to: Hl7Destination, issued_at: float
) -> str:
    """The message that takes ``variant`` back from the old patient and order, which ``order`` gives by DICOM keyword.

    Its status is W. For a receiver that ignores that, it says "not assessed", which lifts a flag and cannot be read as
    clear. Raises as :func:`message` does.
    """
    sr_uid = variant.citation["sop_instance_uid"]
    observations = _observations(order, ["not_assessed"] * 3, [_RETRACTED, _UNSIGNED], replaces=[sr_uid])
    observations = [fields | {11: _WRONG} for fields in observations]
    return _compose(order, observations, control_id(f"{sr_uid} retracted"), sender=sender, to=to, issued_at=issued_at)


def _compose(
    order: Mapping[str, str],
    observations: list[dict[int, str]],
    control: str,
    *,
    sender: str,
    to: Hl7Destination,
    issued_at: float,
) -> str:
    accession = _value(order, "AccessionNumber")
    patient_id = _value(order, "PatientID")
    if not (accession and patient_id):
        raise PeerError("the study has no accession number or no patient ID")
    now = datetime.fromtimestamp(issued_at, UTC).strftime("%Y%m%d%H%M%S%z")
    sex = _value(order, "PatientSex")
    issuer = _value(order, "IssuerOfPatientID")
    patient = {
        1: "1",
        3: f"{patient_id}^^^{issuer}".rstrip("^"),
        5: _name(order["PatientName"]),
        7: _date(order, "PatientBirthDate"),
        8: sex if sex in ("F", "M", "O") else "",
    }
    request = {
        1: "1",
        3: accession,
        4: _SERVICE,
        7: _date(order, "StudyDate"),
        18: accession,
        22: now,
        25: _PRELIMINARY,
    }
    body = [_segment("PID", patient), _segment("OBR", request)]
    for number, fields in enumerate(observations, start=1):
        body.append(_segment("OBX", {1: str(number), 11: _PRELIMINARY, 14: now} | fields))
    parties = map(_escape, (sender, to.sending_facility, to.receiving_application, to.receiving_facility))
    head = "|".join(["MSH", "^~\\&", *parties, now, "", "ORU^R01^ORU_R01", control, "P", "2.5.1"])
    if not "".join([head, *body]).isascii():
        head += "||||||UNICODE UTF-8"
    return "\r".join([head, *body, ""])


def _observations(
    order: Mapping[str, str], verdicts: Sequence[str], sentences: Sequence[str], *, replaces: Sequence[str]
) -> list[dict[int, str]]:
    """``verdicts`` are the study's, the left and the right. ``replaces`` are the UIDs of SRs."""
    both, left, right = verdicts
    text = " ".join(sentences)
    return [
        _verdict("ADRENAL", "Adrenal AI screening", both),
        _verdict("LEFT", "Left adrenal gland", left),
        _verdict("RIGHT", "Right adrenal gland", right),
        _observation("TX", "IMPRESSION", "AI impression", _escape(text)),
        _observation("ST", "STUDY", "Study Instance UID", _value(order, "StudyInstanceUID")),
        *(_observation("ST", "REPLACES", "Corrects the message", control_id(earlier)) for earlier in replaces),
    ]


def _details(content: CodedContent) -> Iterator[dict[int, str]]:
    """OBX-4 numbers the observations that share a code, such as those of two lesions on one side."""
    if content.uncertain_sides:
        yield _verdict("UNCERTAIN", "Adrenal gland of uncertain side", "flagged")
    if content.signer:
        yield _observation("XPN", "SIGNED-BY", "Signed by", _name(content.signer))
    for side, decision in content.decisions:
        yield _of_side(side, "CE", "DECISION", "decision of the radiologist", _coded(*decision))
    for side, percent in content.seen_percent:
        if side != UNCERTAIN:
            yield _of_side(side, "NM", "SEEN", "share in the scan", f"{percent:g}") | {6: "%^%^UCUM"}
    for number, (side, sentence) in enumerate(content.sentences, start=1):
        observation = _of_side(side, "TX", "SENTENCE", "sentence for the report", _escape(sentence))
        yield observation | {4: str(number) if side == UNCERTAIN else "1"}
    counts = Counter[str]()
    for lesion in content.lesions:
        counts[lesion.side] += 1
        sub_id = str(counts[lesion.side])
        for name, (code, meaning, unit) in _NUMBERS.items():
            if name in lesion.numbers:
                yield _of_side(lesion.side, "NM", code, meaning, f"{lesion.numbers[name]:g}") | {4: sub_id, 6: unit}
        if lesion.contrast:
            yield _of_side(lesion.side, "CE", "CONTRAST", "contrast", _coded(*lesion.contrast)) | {4: sub_id}
        if lesion.category:
            yield _of_side(lesion.side, "CE", "CATEGORY", "guideline category", _coded(*lesion.category)) | {4: sub_id}


def _observation(kind: str, code: str, meaning: str, value: str) -> dict[int, str]:
    return {2: kind, 3: _coded(f"MMGA-{code}", meaning), 5: value}


def _of_side(side: str, kind: str, code: str, meaning: str, value: str) -> dict[int, str]:
    gland = "Adrenal of uncertain side" if side == UNCERTAIN else f"{side.capitalize()} adrenal"
    return _observation(kind, f"{side.upper()}-{code}", f"{gland}: {meaning}", value)


def _verdict(code: str, meaning: str, value: str) -> dict[int, str]:
    """Never N for normal: a gland that is not flagged may still hold a lesion."""
    coded = _coded(value, value.replace("_", " ").capitalize())
    return _observation("CE", code, meaning, coded) | {8: "A" if value == "flagged" else ""}


def _coded(code: str, meaning: str) -> str:
    return f"{_escape(code)}^{_escape(meaning)}^{_SYSTEM}"


def _segment(name: str, fields: dict[int, str]) -> str:
    return "|".join([name, *(fields.get(number, "") for number in range(1, max(fields) + 1))]).rstrip("|")


def _escape(text: str) -> str:
    """Section 2.7. Control characters would end a segment or the frame, and ``""`` would erase the receiver's value."""
    escaped = re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text).strip().translate(_ESCAPES)
    return "\\X22\\\\X22\\" if escaped == '""' else escaped


def _text(sr: Dataset, keyword: str) -> str:
    """A backslash in a value splits it in DICOM."""
    if keyword not in sr or sr[keyword].is_empty:
        return ""
    return "\\".join(map(str, sr[keyword].value if sr[keyword].VM > 1 else [sr[keyword].value]))


def _value(order: Mapping[str, str], keyword: str) -> str:
    return _escape(order.get(keyword, ""))


def _date(order: Mapping[str, str], keyword: str) -> str:
    date = order[keyword]
    return date if re.fullmatch(r"[0-9]{8}", date) else ""


def _name(dicom_name: str) -> str:
    """Its first spelling. DICOM has the prefix before the suffix, and HL7 after it."""
    spelling = next((group for group in dicom_name.split("=") if group.strip("^ ")), "")
    family, given, middle, prefix, suffix = [*spelling.split("^"), "", "", "", ""][:5]
    return "^".join(map(_escape, (family, given, middle, suffix, prefix))).rstrip("^")
