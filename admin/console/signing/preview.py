"""What a signature would send, and where. It uses the words and the rules of the report itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from mmga.admin.console.web.dependencies import Site
from mmga.conf.destinations import Destination, Hl7Destination
from mmga.inference.data.findings import Algorithm, Decision, Side, SideFinding, StudyFindings, Verdict
from mmga.inference.data.study import ImageRef
from mmga.inference.dicom.reader import read_studies
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.held_files import series_files
from mmga.scp.ledger.node_state import is_silent
from mmga.scp.ledger.tables import StudyRow
from mmga.scp.policy.follow_up_plan import Plan, suggested_plan
from mmga.scp.policy.revision import StoredSideFinding
from mmga.scp.policy.routing_rules import parse_date
from mmga.scp.policy.signature import shown_on
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workflow import follow_ups, report_routing
from mmga.sr_writer import wording

_OBJECTS = {
    "sr": "a verified SR",
    "sc": "images",
    "gsps": "a presentation state",
    "kos": "key objects",
    "seg": "any segmentation",
}


@dataclass(frozen=True)
class PlannedDelivery:
    destination: str
    is_sent: bool
    what: str
    """What goes there, or why nothing does."""


@dataclass(frozen=True)
class SidePreview:
    verdict: Verdict
    decision: Decision | None
    summary: str
    needs_plan: bool
    suggested_plan: Plan | None
    """From the guideline, where that is on."""


@dataclass(frozen=True)
class SignaturePreview:
    name: str
    """Under which the report is verified."""
    impression: str
    sides: dict[Side, SidePreview]
    deliveries: list[PlannedDelivery]


def preview(
    tx: Transaction, site: Site, study: StudyRow, sides: Mapping[Side, StoredSideFinding], *, name: str
) -> SignaturePreview:
    """Return what signing these ``sides`` would report, to which destinations, and which plans it needs."""
    assert study.issued, "only a study with a report can be signed"
    folder = DataFolder(site.settings.node.data_dir).study(study.id)
    shown = {side: _shown(tx, study, stored, folder) for side, stored in sides.items()}
    algorithm = Algorithm.of(site.points.bundle, study.issued.analysis.threshold)
    unused = ImageRef(folder, "", "", "")
    findings = StudyFindings(study.uid, unused, algorithm, shown[Side.LEFT], shown[Side.RIGHT])
    planned = follow_ups.standing(tx, study)
    scanned_on = parse_date(study.study_date) or date.fromtimestamp(study.first_arrival_at)
    previews = {
        side: SidePreview(
            verdict=stored.finding.verdict,
            decision=stored.finding.decision,
            summary=wording.side_summary(side, shown[side], algorithm),
            needs_plan=stored.is_flagged and side not in planned,
            suggested_plan=suggested_plan(stored.place, scanned_on) if stored.place else None,
        )
        for side, stored in sides.items()
    }
    silent = is_silent(tx, site.settings)
    destinations = site.settings.effective_destinations
    deliveries = [_delivery(study, findings, each, destinations, silent=silent) for each in destinations]
    return SignaturePreview(name, wording.impression(findings), previews, deliveries)


def _shown(tx: Transaction, study: StudyRow, stored: StoredSideFinding, folder: Path) -> SideFinding:
    if not stored.place:
        return stored.finding
    names = series_files(tx, study.id, stored.finding.series_uid).values()
    studies, _ = read_studies([folder / name for name in names])
    stacks = [stack for each in studies for stack in each.stacks + each.reformats]
    return shown_on(stored, [each for stack in stacks for each in stack.slices])


def _delivery(
    study: StudyRow,
    findings: StudyFindings,
    destination: Destination,
    destinations: tuple[Destination, ...],
    *,
    silent: bool,
) -> PlannedDelivery:
    def nothing(why: str) -> PlannedDelivery:
        return PlannedDelivery(destination.name, False, f"nothing, as {why}")

    earlier = report_routing.predecessor(report_routing.held_by(study, destination, destinations))
    obstacle = report_routing.obstacle(destination, study)
    if silent:
        return nothing("silent mode is on")
    if not report_routing.is_open_to(destination, study):
        return nothing("this is an old study, which the backfill did not send there")
    if not (earlier or report_routing.wants_verdict(destination, findings.verdict)):
        return nothing("it has no earlier report of this study, and does not take one with this result")
    if obstacle:
        return nothing(obstacle)
    has_lesion = findings.verdict is Verdict.FLAGGED
    if isinstance(destination, Hl7Destination):
        objects = ["an HL7 message with your name"]
    else:
        made = _OBJECTS if has_lesion else ("sr", "sc") if earlier else ("sr",)
        objects = [_OBJECTS[kind] for kind in destination.objects if kind in made]
    what = " and ".join(filter(None, (", ".join(objects[:-1]), *objects[-1:])))
    if earlier:
        withdrawn = [
            side
            for side, verdict in earlier.verdicts.items()
            if verdict is Verdict.FLAGGED and findings.sides[side].verdict is not Verdict.FLAGGED
        ]
        what += ". This replaces the report that was sent there"
        what += f", and withdraws the flag on the {' and the '.join(withdrawn)}" if withdrawn else ""
    return PlannedDelivery(destination.name, True, what) if objects else nothing("it takes only images of a lesion")
