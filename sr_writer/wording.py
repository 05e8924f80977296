"""Every sentence of a report. The SR and the images say the same thing because both take it from here."""

from collections.abc import Iterator
from datetime import date, datetime

from mmga.inference.data.findings import Algorithm, Lesion, Side, SideFinding, StudyFindings, Verdict
from mmga.inference.data.measurements import Change, Contrast, Suggestion
from mmga.sr_writer.predecessor import PredecessorDocument

_URGENCY = (Verdict.FLAGGED, Verdict.NOT_ASSESSED, Verdict.NOT_FLAGGED)
_NO_EXCLUSION = "which does not exclude a lesion"
_CONTRAST = {
    Contrast.UNENHANCED: "unenhanced",
    Contrast.ENHANCED: "with contrast",
    Contrast.VIRTUAL: "virtual non-contrast",
    Contrast.DOUBTFUL: "contrast uncertain",
    None: "contrast not judged",
}
_SPELT_OUT = str.maketrans({"\u2264": "<=", "\u2265": ">=", "\u2013": "-", "\u2212": "-", "\u2019": "'"})


def impression(findings: StudyFindings) -> str:
    """One sentence on both glands, the more urgent first."""
    if findings.verdict is Verdict.NOT_FLAGGED:
        return f"Neither adrenal gland is flagged, {_NO_EXCLUSION}."
    if findings.score is None and findings.left.reason == findings.right.reason:
        return _sentence(f"the adrenal glands were not assessed: {findings.reason}")
    sides = sorted(findings.sides.items(), key=lambda item: _URGENCY.index(item[1].verdict))
    return _sentence("; ".join(_clause(side, finding) for side, finding in sides))


def side_summary(side: Side, finding: SideFinding) -> str:
    """One gland's verdict and score."""
    score = "" if finding.score is None else f" Score {finding.score:.3f}."
    return _sentence(_clause(side, finding)) + score


def lesion_name(side: Side) -> str:
    """Give the name under which viewers list that side's lesion."""
    return f"Possible {side} adrenal lesion"


def label(side: Side, lesion: Lesion) -> str:
    """What stands with a box or an outline."""
    return _sentence(f"{lesion_name(side)}, {_size(lesion)}")


def measurement_lines(lesion: Lesion) -> Iterator[str]:
    """Short lines, for the space beside an image."""
    measured = lesion.measurement
    yield _phrase(_size(lesion) + (f", {_millilitres(measured.volume_ml)}" if measured else ""))
    density = measured.density if measured else None
    if density:
        yield f"Mean {round(density.mean_hu)} HU, SD {density.deviation_hu:.0f} HU, {density.fat_share:.0%} fat"
    elif measured:
        yield "Too small to give a density"
    if lesion.contrast or density:
        yield f"Scan: {_CONTRAST[lesion.contrast]}"


def basis(finding: SideFinding, algorithm: Algorithm) -> str:
    """What a flag rests on."""
    parts = [f"Score {finding.score:.3f}", operating_point(algorithm)]
    if finding.opinions:
        scores = ", ".join(f"{scorer} {score:.3f}" for scorer, score in finding.opinions.items())
        parts.append(f"Second opinions, on their own scales: {scores}")
    if finding.gland_ml is not None:
        parts.append(f"Gland with lesion {_millilitres(finding.gland_ml)}")
    return " ".join(map(_sentence, parts))


def comparison(lesion: Lesion) -> str | None:
    """Give the sentence on the change since a prior study, or None if there is no such study.

    It compares the whole millimetres that are shown, so that the sum holds. An estimate is compared with nothing.
    """
    if not lesion.change:
        return None
    if not lesion.measurement:
        return _sentence(f"the long axis {_prior_size(lesion.change)}")
    grown_mm = round(lesion.measurement.long_axis_mm) - round(lesion.change.earlier_long_axis_mm)
    direction = "longer" if grown_mm > 0 else "shorter"
    now = f"{abs(grown_mm)} mm {direction}" if grown_mm else "the same"
    return _sentence(f"the long axis {_prior_size(lesion.change)}, and is now {now}, if it is the same lesion")


def suggestion(suggested: Suggestion) -> str:
    """Give a guideline's suggestion, with the guideline's name."""
    return _sentence(f"suggestion ({suggested.guideline}): {suggested.text}")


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
    return [_sentence(assumption) for assumption in findings.assumptions]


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
        elif before is not now:
            sentences.append(f"The {side} adrenal gland was {before} and is now {now}.".replace("_", " "))
    return sentences


def fate_of_flag(side: Side, now: Verdict) -> str:
    """Of a gland that was flagged and is not now."""
    fate = "is withdrawn" if now is Verdict.NOT_FLAGGED else "STANDS: it could not be assessed again"
    return f"The earlier flag on the {side} adrenal gland {fate}."


def ascii_only(text: str) -> str:
    """Give the text in ASCII: these are the only characters that every source's character set holds."""
    return text.translate(_SPELT_OUT).encode("ascii", "replace").decode()


def _clause(side: Side, finding: SideFinding) -> str:
    if finding.lesion:
        return f"possible {side} adrenal lesion flagged for review, {', '.join(_in_brief(finding.lesion))}"
    if finding.verdict is Verdict.NOT_FLAGGED:
        return f"{side} adrenal gland not flagged, {_NO_EXCLUSION}"
    return f"{side} adrenal gland not assessed: {finding.reason}"


def _in_brief(lesion: Lesion) -> Iterator[str]:
    yield _size(lesion)
    density = lesion.measurement.density if lesion.measurement else None
    if density:
        yield f"{round(density.mean_hu)} HU ({_CONTRAST[lesion.contrast]})"  # HU alone would be read as unenhanced.
    if lesion.change:
        yield _prior_size(lesion.change)


def _size(lesion: Lesion) -> str:
    measured = lesion.measurement
    if measured:
        return f"{measured.long_axis_mm:.0f} x {measured.short_axis_mm:.0f} mm"
    if lesion.unmeasured:
        return f"not measured, as {lesion.unmeasured}"
    if lesion.long_axis_mm is None:
        return "size not estimated, as it is cut off"
    return f"about {lesion.long_axis_mm:.0f} mm (estimated from its box)"


def _prior_size(change: Change) -> str:
    day = day_of(change)
    when = f"on {day}" if day else "in an earlier study"
    return f"was {change.earlier_long_axis_mm:.0f} mm {when}"


def _millilitres(volume_ml: float) -> str:
    decimals = 1 if volume_ml >= 1 else 2
    return f"{volume_ml:.{decimals}f} ml"


def _phrase(text: str) -> str:
    return ascii_only(text[0].upper() + text[1:])


def _sentence(text: str) -> str:
    return f"{_phrase(text).rstrip('.')}."
