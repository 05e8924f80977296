"""Between an analysis and its rows."""

from mmga.inference.findings import Side, SideFinding, Verdict
from mmga.inference.study import Kernel
from mmga.scp.job import Outcome
from mmga.scp.ledger.tables import AnalysisRow, SideRow
from mmga.scp.revision import Place, Standing


def analysis_row(outcome: Outcome, *, study_id: int, now: float) -> AnalysisRow:
    algorithm = outcome.algorithm
    return AnalysisRow(
        study_id=study_id,
        finished_at=now,
        seconds=outcome.seconds,
        verdict=str(outcome.verdict),
        version=algorithm.version,
        bundle_hash=algorithm.bundle_hash,
        operating_point=str(algorithm.operating_point),
        threshold=algorithm.threshold,
        sides=[_side_row(side, standing) for side, standing in outcome.sides.items()],
    )


def standings(analysis: AnalysisRow) -> dict[Side, Standing]:
    return {Side(row.side): _standing(row) for row in analysis.sides}


def _side_row(side: Side, standing: Standing) -> SideRow:
    finding = standing.finding
    return SideRow(
        side=str(side),
        verdict=str(finding.verdict),
        reason=finding.reason,
        score=finding.score,
        series_uid=finding.series_uid,
        kernel=finding.kernel.name.lower(),
        seen_whole=finding.seen_whole,
        **(vars(standing.place) if standing.place else {}),
    )


def _standing(row: SideRow) -> Standing:
    kernel = Kernel[row.kernel.upper()]
    finding = SideFinding(Verdict(row.verdict), row.reason, row.score, row.series_uid, kernel, row.seen_whole)
    if row.sop_instance_uid is None or row.box_px is None or row.centre_mm is None:
        return Standing(finding)
    place = Place(row.sop_instance_uid, row.frame, tuple(row.box_px), tuple(row.centre_mm), row.long_axis_mm)
    return Standing(finding, place)
