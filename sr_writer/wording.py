"""Every sentence of a report. The SR and the images say the same thing because both take it from here."""

from mmga.inference.findings import Algorithm, Lesion, Side, SideFinding, StudyFindings, Verdict
from mmga.sr_writer.earlier import EarlierReport

_URGENCY = (Verdict.FLAGGED, Verdict.NOT_ASSESSED, Verdict.NOT_FLAGGED)
_NO_EXCLUSION = "which does not exclude a lesion"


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


def size(lesion: Lesion) -> str:
    if lesion.long_axis_mm is None:
        return "size not estimated, as it is cut off"
    return f"about {lesion.long_axis_mm:.0f} mm (estimated from its box)"


def operating_point(algorithm: Algorithm) -> str:
    name = algorithm.operating_point if isinstance(algorithm.operating_point, str) else "custom"
    return f"Operating point {name}, threshold {algorithm.threshold:.3f}"


def assumptions(findings: StudyFindings) -> list[str]:
    return [_sentence(assumption) for assumption in findings.assumptions]


def replacement(findings: StudyFindings, earlier: EarlierReport) -> list[str]:
    """That the earlier results no longer hold, and what changed."""
    sentences = ["This report replaces all earlier MMGA reports and images of this study."]
    if earlier.identity_corrected:
        sentences.append(
            "The patient or order details were corrected: earlier results may be filed under the old ones."
        )
    for side, before in earlier.verdicts.items():
        now = findings.sides[side].verdict
        if before is Verdict.FLAGGED and now is Verdict.NOT_FLAGGED:
            sentences.append(f"The earlier flag on the {side} adrenal gland is withdrawn.")
        elif before is Verdict.FLAGGED and now is Verdict.NOT_ASSESSED:
            sentences.append(f"The earlier flag on the {side} adrenal gland STANDS: it could not be assessed again.")
        elif before is not now:
            sentences.append(f"The {side} adrenal gland was {before} and is now {now}.".replace("_", " "))
    return sentences


def _clause(side: Side, finding: SideFinding) -> str:
    if finding.lesion:
        return f"possible {side} adrenal lesion flagged for review, {size(finding.lesion)}"
    if finding.verdict is Verdict.NOT_FLAGGED:
        return f"{side} adrenal gland not flagged, {_NO_EXCLUSION}"
    return f"{side} adrenal gland not assessed: {finding.reason}"


def _sentence(text: str) -> str:
    """In ASCII, the only characters that every source's character set holds."""
    return f"{text[0].upper()}{text[1:].rstrip('.')}.".encode("ascii", "replace").decode()
