"""Every sentence of a report. The SR and the images say the same thing because both take it from here."""

from collections.abc import Iterator
from datetime import date, datetime

from mmga.inference.data.findings import (
    Algorithm,
    Decision,
    Lesion,
    Measured,
    Side,
    SideFinding,
    StudyFindings,
    Verdict,
)
from mmga.inference.data.measurements import Change, Contrast, Suggestion
from mmga.sr_writer.predecessor import PredecessorDocument

_URGENCY = (Verdict.FLAGGED, Verdict.NOT_ASSESSED, Verdict.NOT_FLAGGED)
_FATES = {
    Verdict.FLAGGED: "STANDS: it could not be assessed again",
    Verdict.NOT_FLAGGED: "is withdrawn",
    Verdict.NOT_ASSESSED: "is withdrawn, but the gland is not assessed",
}
_NO_EXCLUSION = "which does not exclude a lesion"
_CONTRAST = {
    Contrast.UNENHANCED: "unenhanced",
    Contrast.ENHANCED: "with contrast",
    Contrast.VIRTUAL: "virtual non-contrast",
    Contrast.MATERIAL: "material map, so no density",
    Contrast.DOUBTFUL: "contrast uncertain",
    None: "contrast not judged",
}
_SPELT_OUT = str.maketrans({"\u2264": "<=", "\u2265": ">=", "\u2013": "-", "\u2212": "-", "\u2019": "'"})


def impression(findings: StudyFindings) -> str:
    """One sentence on both glands, the more urgent first."""
    is_decided = any(finding.decision for finding in findings.sides.values())
    if findings.verdict is Verdict.NOT_FLAGGED and not is_decided:
        return f"Neither adrenal gland is flagged, {_NO_EXCLUSION}."
    threshold = findings.algorithm.threshold
    seen_in_part = any(unflagged_part(finding, threshold) for finding in findings.sides.values())
    if findings.score is None and findings.left.reason == findings.right.reason and not (seen_in_part or is_decided):
        return as_sentence(f"the adrenal glands were not assessed: {findings.reason}")
    sides = sorted(findings.sides.items(), key=lambda item: _URGENCY.index(item[1].verdict))
    return as_sentence("; ".join(_clause(side, finding, threshold) for side, finding in sides))


def signature(findings: StudyFindings) -> list[str]:
    """Give the sentence on the report's signature, if the study has one. The name is in the SR's header."""
    if not findings.signer:
        return []
    if findings.is_verified:
        return ["A radiologist has signed this report."]
    return ["This report is not signed: it has a flag that came after the radiologist's signature."]


def side_summary(side: Side, finding: SideFinding, algorithm: Algorithm) -> str:
    """One gland's verdict and score."""
    score = "" if finding.score is None or finding.decision else f" Score {finding.score:.3f}."
    return as_sentence(_clause(side, finding, algorithm.threshold)) + score


def unflagged_part(finding: SideFinding, threshold: float) -> str | None:
    """Give the phrase on a gland of which only a part was seen and scored below ``threshold``, or else None.

    A gland that was seen whole and is still not assessed gets none, nor does one whose side is in doubt: there the
    phrase would read as clear.
    """
    share = finding.seen_share
    if finding.verdict is not Verdict.NOT_ASSESSED or finding.seen_whole or finding.orientation_conflict:
        return None
    if not (share and share < 1 and finding.evidence and finding.evidence.score < threshold):
        return None
    return f"about {share:.0%} of it was seen and nothing was flagged in that part, {_NO_EXCLUSION}"


def lesion_name(side: Side, finding: SideFinding, lesion: Lesion) -> str:
    """Give the name under which viewers list one of a finding's lesions."""
    return _phrase(subject(side, finding, lesion))


def subject(side: Side, finding: SideFinding, lesion: Lesion) -> str:
    """Give what one of a finding's lesions is called within a sentence: "possible left adrenal lesion"."""
    opening = ("" if finding.decision else "possible ") + ("" if lesion is finding.lesion else "second ")
    kind = "thickening" if lesion.thickening else "lesion"
    if finding.orientation_conflict:
        return f"{opening}adrenal {kind} of UNCERTAIN SIDE"
    return f"{opening}{side} adrenal {kind}"


def title(side: Side, finding: SideFinding, lesion: Lesion) -> str:
    """Give the heading of a lesion's images."""
    return f"{_phrase(subject(side, finding, lesion).replace(side, side.upper()))}: {_status(finding)}"


def _status(finding: SideFinding) -> str:
    return f"{finding.decision} by a radiologist" if finding.decision else "flagged for review"


def label(side: Side, finding: SideFinding, lesion: Lesion) -> str:
    """What stands with a box or an outline."""
    named = as_sentence(f"{subject(side, finding, lesion)}, {size(lesion)}")
    return " ".join(filter(None, [named, side_warning(side, finding)]))


def side_warning(side: Side, finding: SideFinding) -> str | None:
    """Give the sentence that says why a flag's side is uncertain, or None if it is not."""
    if not finding.orientation_conflict:
        return None
    return as_sentence(f"the side is uncertain: {side_doubt(side, finding)}")


def side_doubt(side: Side, finding: SideFinding) -> str:
    """Give the reason for an uncertain side, as a phrase."""
    return f"{side} by the header, but {finding.orientation_conflict}"


def measurement_lines(lesion: Lesion) -> Iterator[str]:
    """Short lines, for the space beside an image."""
    measured = lesion.measurement
    yield _phrase(size(lesion) + (f", {_millilitres(measured.volume_ml)}" if measured else ""))
    if measured and measured.craniocaudal_mm:
        yield f"Craniocaudal {measured.craniocaudal_mm:.0f} mm"
    density = measured.density if measured else None
    if density:
        yield f"Mean {round(density.mean_hu)} HU, SD {density.deviation_hu:.0f} HU, {density.fat_share:.0%} fat"
    elif measured and lesion.contrast is not Contrast.MATERIAL:
        yield "Too small to give a density"
    if lesion.contrast or density:
        yield f"Scan: {_CONTRAST[lesion.contrast]}"


def basis(finding: SideFinding, algorithm: Algorithm) -> str:
    """What a flag rests on."""
    if finding.decision is Decision.ADDED:
        return "A radiologist marked this place. Any outline and measurement are the software's."
    parts = [f"Score {finding.score:.3f}", operating_point(algorithm)]
    if finding.opinions:
        parts.append(f"Second opinions, on their own scales: {algorithm.opinions_in_words(finding.opinions)}")
    if finding.gland_ml is not None:
        parts.append(f"Gland with lesion {_millilitres(finding.gland_ml)}")
    return " ".join(map(as_sentence, parts))


def comparison(lesion: Lesion) -> str | None:
    """Give the sentence on the change since a prior study, or None if there is no such study.

    It compares the whole millimetres that are shown, so that the sum holds. An estimate is compared with nothing.
    """
    if not lesion.change:
        return None
    if not lesion.measurement:
        return as_sentence(f"the long axis {prior_size(lesion.change)}")
    grown_mm = round(lesion.measurement.long_axis_mm) - round(lesion.change.earlier_long_axis_mm)
    direction = "longer" if grown_mm > 0 else "shorter"
    now = f"{abs(grown_mm)} mm {direction}" if grown_mm else "the same"
    return as_sentence(f"the long axis {prior_size(lesion.change)}, and is now {now}, if it is the same lesion")


def suggestion(suggested: Suggestion) -> str:
    """Give a guideline's suggestion, with the guideline's name."""
    return as_sentence(f"suggestion ({suggested.guideline}): {suggested.text}")


def day_of(change: Change) -> date | None:
    """Give the date of the prior study, or None if it is no valid date."""
    try:
        return datetime.strptime(change.study_date, "%Y%m%d").date()
    except ValueError:
        return None


def operating_point(algorithm: Algorithm) -> str:
    """Give the point's name and its threshold."""
    name = algorithm.operating_point if isinstance(algorithm.operating_point, str) else "custom"
    return f"Operating point {name}, threshold {algorithm.threshold:.3f}"


def assumptions(findings: StudyFindings) -> list[str]:
    """Give a sentence for each thing that had to be assumed to read the images."""
    return [as_sentence(assumption) for assumption in findings.assumptions]


def replacement(findings: StudyFindings, predecessor: PredecessorDocument) -> list[str]:
    """That the earlier results no longer hold, and what changed."""
    sentences = ["This report replaces all earlier MMGA reports and images of this study."]
    if predecessor.identity_corrected:
        sentences.append(
            "The patient or order details were corrected: earlier results may be filed under the old ones."
        )
    for side, before in predecessor.verdicts.items():
        now = findings.sides[side].verdict
        if before is Verdict.FLAGGED and now is not Verdict.FLAGGED:
            sentences.append(fate_of_flag(side, now))
        elif before is not now and findings.sides[side].side_uncertain:
            sentences.append("There is now a flag of uncertain side.")
        elif before is not now:
            sentences.append(f"The {side} adrenal gland was {before} and is now {now}.".replace("_", " "))
    return sentences


def fate_of_flag(side: Side, now: Verdict) -> str:
    """Of a gland that was flagged, and has no lesion drawn now."""
    fate = _FATES[now]
    return f"The earlier flag on the {side} adrenal gland {fate}."


def ascii_only(text: str) -> str:
    """Give the text in ASCII: these are the only characters that every source's character set holds."""
    return text.translate(_SPELT_OUT).encode("ascii", "replace").decode()


def _clause(side: Side, finding: SideFinding, threshold: float) -> str:
    if finding.lesion:
        doubt = f" ({side_doubt(side, finding)})" if finding.orientation_conflict else ""
        main, *others = finding.lesions
        clauses = [f"{subject(side, finding, main)}{doubt} {_status(finding)}, {_in_brief(main)}"]
        clauses += [f"{subject(side, finding, other)}, {_in_brief(other)}" for other in others]
        return "; ".join(clauses)
    if finding.verdict is Verdict.FLAGGED:
        where = "of UNCERTAIN SIDE" if finding.side_uncertain else f"on the {side} adrenal gland"
        decided = f", {_status(finding)}," if finding.decision else ""
        return f"the earlier flag {where}{decided} STANDS: {finding.reason}"
    if finding.decision is Decision.DISMISSED:
        unassessed = f", and the gland is not assessed: {finding.reason}" if finding.reason else ""
        return f"flag on the {side} adrenal gland {_status(finding)}{unassessed}"
    if finding.verdict is Verdict.NOT_FLAGGED:
        return f"{side} adrenal gland not flagged, {_NO_EXCLUSION}"
    part = unflagged_part(finding, threshold)
    return f"{side} adrenal gland not assessed: {finding.reason}" + (f" ({part})" if part else "")


def _in_brief(lesion: Lesion) -> str:
    earlier = prior_size(lesion.change) if lesion.change else None
    return ", ".join(filter(None, [size(lesion), density_of(lesion), earlier]))


def density_of(lesion: Measured) -> str | None:
    """Give the mean HU as a phrase, or None. It names the contrast: HU alone would be read as unenhanced."""
    density = lesion.measurement.density if lesion.measurement else None
    return f"{round(density.mean_hu)} HU ({_CONTRAST[lesion.contrast]})" if density else None


def size(lesion: Lesion) -> str:
    """Give the axial size as a phrase, or why there is none."""
    measured = lesion.measurement
    if measured:
        return f"{measured.long_axis_mm:.0f} x {measured.short_axis_mm:.0f} mm"
    if lesion.thickening:
        return "with thick limbs and no nodule to measure"
    if lesion.at_least_mm:
        return f"at least {lesion.at_least_mm:.0f} mm ({lesion.unmeasured})"
    if lesion.unmeasured:
        return f"not measured, as {lesion.unmeasured}"
    if lesion.long_axis_mm is None:
        return "size not estimated, as it is cut off"
    return f"about {lesion.long_axis_mm:.0f} mm (estimated from its box)"


def prior_size(change: Change) -> str:
    """Give the long axis in the earlier study, as a phrase."""
    day = day_of(change)
    when = f"on {day}" if day else "in an earlier study"
    return f"was {change.earlier_long_axis_mm:.0f} mm {when}"


def _millilitres(volume_ml: float) -> str:
    decimals = 1 if volume_ml >= 1 else 2
    return f"{volume_ml:.{decimals}f} ml"


def _phrase(text: str) -> str:
    return ascii_only(text[0].upper() + text[1:])


def as_sentence(text: str) -> str:
    """Give a phrase in ASCII, with a capital and a full stop."""
    return f"{_phrase(text).rstrip('.')}."
