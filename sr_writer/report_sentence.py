"""The sentence that a radiologist can paste into a report. The SR, HL7 and the ledger all take it from here."""

from mmga.inference.data.findings import Lesion, Side, SideFinding
from mmga.sr_writer import wording
from mmga.sr_writer.source import locate


def report_sentence(side: Side, finding: SideFinding) -> str | None:
    """Give the sentence on a flagged side, or None for any other. A guideline's suggestion follows it.

    It reads the series and image numbers from the key slices' files, and raises ``OSError`` if they are gone.
    """
    if not finding.lesion:
        return None
    clauses = "; ".join(_clause(side, finding, lesion) for lesion in finding.lesions)
    sentences = [wording.as_sentence(clauses)]
    if finding.lesion.suggestion:
        sentences.append(wording.suggestion(finding.lesion.suggestion))
    second = finding.lesion.second
    if second and second.suggestion and second.suggestion != finding.lesion.suggestion:
        sentences.append(f"For the second lesion: {wording.suggestion(second.suggestion)}")
    return " ".join(sentences)


def _clause(side: Side, finding: SideFinding, lesion: Lesion) -> str:
    name = wording.subject(side, finding, lesion)
    if finding.orientation_conflict and lesion is finding.lesion:
        name += f" ({wording.side_doubt(side, finding)})"
    height_mm = lesion.measurement.craniocaudal_mm if lesion.measurement else None
    parts = [
        name,
        wording.size(lesion),
        f"{height_mm:.0f} mm craniocaudal" if height_mm else None,
        wording.density_of(lesion),
        locate(lesion.key_slice.image),
        f"long axis {wording.prior_size(lesion.change)}" if lesion.change else None,
    ]
    return ", ".join(filter(None, parts))
