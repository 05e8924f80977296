"""Whatever an admin or a fault does to the node, no study that reaches the PACS goes without its report."""

import io
import json
import random
import signal
from collections import defaultdict
from datetime import date

from pydicom import dcmread
from sqlalchemy import select

from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.tables import ReportRow, ReportState, StudyRow
from mmga.scp.operations.reload import reload_node
from mmga.scp.operations.status import read_audit, read_status
from support.backfill import dimse, write_config
from support.node_peers import cited_by, text_of
from support.node_service import NodeService
from support.node_toy import ROOT, scan
from support.peers import LOOPBACK, free_port, run_orthanc, wait_until
from support.shared import CHECKOUT

STUDIES = 100


def study(number):
    """Every third has a nodule. Every tenth has a description that the PACS's rule misses."""
    description = "CT Lumbar spine" if number % 10 else "CT LWS"
    when = {"StudyDate": f"{date.today():%Y%m%d}", "StudyTime": f"{number // 5:02}{number % 5}0"}
    return scan(number, left=0 if number % 3 else 20, StudyDescription=description, **when)


def reports_in(orthanc):
    query = json.dumps({"Level": "Instance", "Query": {"Modality": "SR"}})
    by_study = defaultdict(list)
    for key in json.loads(orthanc.fetch("/tools/find", query)):
        report = dcmread(io.BytesIO(orthanc.fetch(f"/instances/{key}/file")))
        by_study[report.StudyInstanceUID].append(report)
    return by_study


def test_100_studies_each_get_one_current_report_while_the_node_is_stopped_reloaded_and_killed(tmp_path):
    rng = random.Random(20)
    port = free_port()
    pauses = tmp_path / "short-pauses.lua"
    pauses.write_text("MMGA_RETRY_S = 1")
    routing = {
        "LuaScripts": [str(CHECKOUT / "deploy/route-to-mmga.lua"), str(pauses)],
        "DicomModalities": {"mmga": ["MMGA", LOOPBACK, port]},
    }
    node = NodeService(tmp_path / "mmga.toml")
    with run_orthanc(tmp_path / "orthanc", SyncStorageArea=False, SaveJobs=False, **routing) as orthanc:

        def configure(revision):
            reconcile = {"source": "archive", "every_minutes": 0.1, "descriptions": ["spine", "lws"]}
            tables = {"timing": {"quiet_s": 0.5, "wait_s": 3}, "health": {"backlog_minutes": 30 + revision}}
            return write_config(tmp_path, [dimse(orthanc)], port=port, reconcile=reconcile, **tables)

        def current_reports():
            with open_transaction(settings) as tx:
                query = select(StudyRow.uid, ReportRow.citation).join(StudyRow.reports)
                return tx.execute(query.where(ReportRow.state == ReportState.CURRENT)).all()

        def is_done():
            if len(current_reports()) < STUDIES:
                return False
            status = read_status(settings)
            is_whole = all("not_assessed" not in (cited["left"], cited["right"]) for _, cited in current_reports())
            return (
                is_whole and status.studies == {"reported": STUDIES} and "pending" not in status.deliveries["archive"]
            )

        settings = configure(0)
        mishaps = ["kill"] * 6 + ["stop"] * 3 + ["reload"] * 3 + ["hang up"] * 3
        mishap_at = dict(zip(rng.sample(range(1, STUDIES + 1, 4), len(mishaps)), mishaps, strict=True))
        try:
            node.start()
            for number in range(1, STUDIES + 1):
                images = study(number)
                cut = rng.randrange(1, len(images))
                orthanc.store(images[:cut])
                mishap = mishap_at.get(number)
                if mishap and not node.is_running:
                    node.start()
                if mishap in ("kill", "stop"):
                    node.end(signal.SIGKILL if mishap == "kill" else signal.SIGTERM)
                elif mishap == "reload":
                    configure(number)
                    assert reload_node(settings).changed == ["health.backlog_minutes"]
                elif mishap == "hang up":
                    node.hang_up()
                orthanc.store(images[cut:])
                if not node.is_running and rng.random() < 0.4:
                    node.start()
            if not node.is_running:
                node.start()
            wait_until(is_done, timeout_s=600, every_s=1)
        finally:
            node.end()
        in_pacs = reports_in(orthanc)

    in_ledger = current_reports()
    assert sorted(uid for uid, _ in in_ledger) == sorted(f"{ROOT}.{number}" for number in range(1, STUDIES + 1))
    for uid, cited in in_ledger:
        replaced = {cited_by(report) for report in in_pacs[uid]}
        (standing,) = [report for report in in_pacs[uid] if report.SOPInstanceUID not in replaced]
        has_nodule = int(uid.rpartition(".")[2]) % 3 == 0
        assert standing.SOPInstanceUID == cited["sop_instance_uid"]
        assert ("Possible left" if has_nodule else "Neither adrenal gland is flagged") in text_of(standing)
    actions = [(event["action"], event["actor"]) for event in read_audit(settings)]
    assert {("fetched", "reconcile"), ("reloaded", "SIGHUP")} <= set(actions)
    assert "step failed" not in (tmp_path / "node.log").read_text()
