"""The preview of an operating point starts from the report, as every other view does."""

from sqlalchemy import update

from mmga.scp.ledger.tables import AnalysisRow
from support.node_toy import scan


def test_a_flag_that_is_not_reported_yet_does_not_count_as_judged(live):
    console, rig, _ = live
    rig.send(scan()[4:], then_s=60)
    rig.send(scan(left=20)[2:4], then_s=1)
    with console.site.writing.begin() as tx:
        tx.execute(update(AnalysisRow).values(bundle_hash=console.site.points.bundle.hash))
    client = console.program()
    study = client.get("/api/studies/1").json()["study"]
    assert (study["state"], study["verdict"]) == ("analysed", "not_assessed")
    assert client.get("/api/operating-point/preview", params={"point": 0.5}).json()["flagged_now"] == 0
    rig.advance(60)
    assert client.get("/api/operating-point/preview", params={"point": 0.5}).json()["flagged_now"] == 1
