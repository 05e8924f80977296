"""Which destinations a report goes to, which of its objects, and which earlier report it replaces at each.

A destination that may hold a report of a study gets every later one, whatever its verdicts. One that holds none gets
a variant that speaks of no earlier report.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from mmga.conf.destinations import Destination, Extra, Hl7Destination
from mmga.inference.data.findings import Side, Verdict
from mmga.scp.ledger.tables import DeliveryRow, DeliveryState, ReportRow, ReportState, StudyRow
from mmga.scp.policy.report_variant import ReportVariant
from mmga.sr_writer.predecessor import PredecessorDocument

_EXTRAS: tuple[Extra, ...] = ("gsps", "kos", "seg")


def extras_wanted(destinations: Sequence[Destination]) -> tuple[Extra, ...]:
    """The optional kinds of object that at least one destination takes."""
    wanted = {kind for destination in destinations for kind in _kinds(destination)}
    return tuple(kind for kind in _EXTRAS if kind in wanted)


def files_for(report: ReportRow, destination: Destination) -> list[str]:
    """The names of the report's files that ``destination`` takes, in the order of sending."""
    return [name for name in report.variant(destination.name).files if report.kinds[name] in _kinds(destination)]


def _kinds(destination: Destination) -> Sequence[str]:
    """An HL7 message is made from the SR."""
    return ("sr",) if isinstance(destination, Hl7Destination) else destination.objects


def takes(destination: Destination, report: ReportRow) -> bool:
    """Whether ``report`` is to be sent to ``destination``."""
    return wants(destination, report) and is_open_to(destination, report.study)


def wants(destination: Destination, report: ReportRow) -> bool:
    """Whether the destination's own ``after``, ``verdicts`` and ``objects`` ask for ``report``."""
    if awaits_signature(destination, report):
        return False
    variant = report.variant(destination.name)
    is_wanted = wants_verdict(destination, variant.verdict) or variant.replaces_id
    return bool(is_wanted and files_for(report, destination))


def wants_verdict(destination: Destination, verdict: str) -> bool:
    """Whether a first report with this verdict goes there. One that waits for a signature takes only a lesion."""
    return (destination.after != "signature" or verdict == Verdict.FLAGGED) and verdict in destination.verdicts


def awaits_signature(destination: Destination, report: ReportRow) -> bool:
    """Whether ``report`` is kept from the destination because it is not verified."""
    variant = report.variant(destination.name)
    return destination.after == "signature" and not (report.verified or _withdraws_unsigned(report, variant))


def misses_signed(destination: Destination, report: ReportRow, destinations: Sequence[Destination]) -> bool:
    """Whether a new flag in ``report`` keeps a signed lesion, or a withdrawal, from a destination that is owed it."""
    if not (report.signature_id and awaits_signature(destination, report) and is_open_to(destination, report.study)):
        return False
    held = held_by(report.study, destination, destinations)
    if held:
        return held[0].report.signature_id != report.signature_id or held[0].state is not DeliveryState.DELIVERED
    return any(side.decision and side.verdict == Verdict.FLAGGED for side in report.analysis.sides)


def _withdraws_unsigned(report: ReportRow, variant: ReportVariant) -> bool:
    """It has no flag, and replaces a report that went there before the destination waited for signatures."""
    replaced = (each for each in report.study.all_reports if each.id == variant.replaces_id)
    return variant.verdict != Verdict.FLAGGED and any(not each.verified for each in replaced)


def is_open_to(destination: Destination, study: StudyRow) -> bool:
    """A backfill's report goes only where that named, and where an earlier report of the study may be."""
    if not (study.backfill or study.reissue) or (study.claim and destination.name in study.claim.send_to):
        return True
    return any(delivery.destination == destination.name for delivery in _sent_deliveries(study))


def obstacle(destination: Destination, study: StudyRow) -> str | None:
    """Why no report of ``study`` could ever be delivered to ``destination``, or None."""
    if isinstance(destination, Hl7Destination) and not (study.accession and study.patient.id):
        return f"HL7 needs {'a patient ID' if study.accession else 'an accession number'}, and the study has none"
    return None


def held_by(study: StudyRow, destination: Destination, destinations: Sequence[Destination]) -> list[DeliveryRow]:
    """What may have reached it, under this identity or an earlier, the newest first.

    A name that has left the config may be its former one.
    """
    others = {other.name for other in destinations} - {destination.name}
    return [delivery for delivery in _sent_deliveries(study) if delivery.destination not in others]


def _sent_deliveries(study: StudyRow) -> Iterator[DeliveryRow]:
    for report in study.all_reports:
        sent = (delivery for delivery in report.deliveries if delivery.sends and not delivery.retracts)
        yield from sorted(sent, key=lambda delivery: delivery.state is not DeliveryState.DELIVERED)


def predecessor(held: Sequence[DeliveryRow]) -> PredecessorDocument | None:
    """The report that a new one replaces at a destination, from what :func:`held_by` gave. None if there is none.

    If the newest did not arrive for sure, the one before it may still show, so its flags are withdrawn again.
    """
    if not held:
        return None
    newest = held[0]
    cited = PredecessorDocument(**newest.report.variant(newest.destination).citation)
    cited = replace(cited, identity_corrected=newest.report.state is ReportState.MISFILED)
    if newest.state is DeliveryState.DELIVERED:
        return cited
    older = predecessor(held[1:])
    if older is None:
        return cited
    verdicts = cited.verdicts
    for side, verdict in older.verdicts.items():
        if verdict is Verdict.FLAGGED:
            verdicts[side] = verdict
    return replace(
        cited,
        left=verdicts[Side.LEFT],
        right=verdicts[Side.RIGHT],
        identity_corrected=cited.identity_corrected or older.identity_corrected,
        key_slices=older.key_slices | cited.key_slices,
    )
