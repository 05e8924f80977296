"""A side's coverage, conflict, least size, second lesion and sentence, from the node to the ledger and back."""

from sqlalchemy import select

from mmga.inference.data.findings import Side
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.mapping import stored_sides
from mmga.scp.ledger.tables import AnalysisRow
from support.node_measurer import CutOffAnalyser
from support.node_toy import scan
from support.results import texts


def test_the_ledger_keeps_them_as_they_were_reported(idle_rig, pacs):
    rig = idle_rig.start(CutOffAnalyser)
    rig.send(scan(left=20), then_s=60)

    with open_transaction(rig.settings) as tx:
        left = stored_sides(tx.scalars(select(AnalysisRow)).first())[Side.LEFT]

    assert (left.finding.seen_share, left.finding.orientation_conflict) == (0.5, "it looks mirrored")
    assert (left.place.at_least_mm, left.place.second.measurement.long_axis_mm) == (62, 20)
    assert [left.finding.report_sentence] == texts(pacs.reports[-1], "Sentence for the report")
