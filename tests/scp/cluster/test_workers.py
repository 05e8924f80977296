"""Which worker gets which study, and what passes through the broker."""

import base64
import json
import shutil
import subprocess
import sys

import pytest

from mmga.common.errors import MmgaError
from mmga.conf.settings import Settings
from mmga.scp.cluster.broker import TASK, Broker
from mmga.scp.cluster.build import build_of, difference
from mmga.scp.cluster.probe import probe_broker
from mmga.scp.operations.status import read_audit
from mmga.weights.manifest import Bundle
from support.commands import MMGA
from support.node_peers import cited_by, text_of
from support.node_toy import ROOT, Trick, scan
from support.peers import program
from support.servers import PASSWORD, run_redis


def problems(rig):
    return " | ".join(rig.status().problems)


def test_studies_wait_for_a_fit_worker_and_status_says_why(cluster, machine, pacs):
    cluster.store(scan(left=20))
    unfit = machine(inference={"guideline": "acr-2017"})
    cluster.step_until(lambda: "no worker is at hand" in problems(cluster) and "differs" in problems(cluster))
    assert "inference.guideline: acr-2017, and not none" in problems(cluster)
    assert cluster.status().studies == {"waiting": 1}
    unfit.kill()
    machine(clock_error_s=-86400)
    cluster.step_until(lambda: pacs.reports and not problems(cluster))
    assert unfit.events("answered") == []
    assert "(1 at once)" in probe_broker(cluster.settings)


def test_other_weights_thresholds_and_scorers_make_another_build(tmp_path):
    manifest = Bundle.open().manifest.model_dump(mode="json")
    ours = build_of(Settings())

    def differs(**changes):
        (tmp_path / "manifest.json").write_text(json.dumps(manifest | changes))
        return difference(build_of(Settings.model_validate({"inference": {"bundle": tmp_path}})), ours)

    assert differs() is None
    assert "in thresholds" in differs(
        thresholds={point: value * 0.99 for point, value in manifest["thresholds"].items()}
    )
    assert "in weights and scorer" in differs(sha256=dict.fromkeys(manifest["sha256"], "0" * 64))
    assert "in release" in difference(ours | {"release": "0"}, ours)


def test_the_broker_sees_only_random_names_and_no_backlog(cluster, machine, broker, pacs):
    with broker.client() as client, client.monitor() as monitor:
        worker = machine(gated=True)
        cluster.store(scan(1, left=20, trick=Trick.PAUSE))
        with worker.hold(cluster):
            for number in (2, 3, 4):
                cluster.store(scan(number))
            cluster.step_until(lambda: cluster.status().studies == {"waiting": 4})
            (job,) = cluster.data_dir.glob("jobs/*/job.json")
            assert str(cluster.data_dir.parent) not in job.read_text()
        cluster.step_until(lambda: len(pacs.reports) == 4)
        client.echo("the end")
        commands = [each["command"] for each in iter_until(monitor.listen(), "ECHO the end")]
    assert not [command for command in commands if "secret" in command.lower() or ROOT in command]
    sent = [command for command in commands if command.startswith("LPUSH")]
    bodies = [json.loads(base64.b64decode(each.partition('"body": "')[2].partition('"')[0])) for each in sent]
    assert all('"content-type": "application/json"' in each for each in sent)
    assert [bodies[0][:2], len({body[0][0] for body in bodies})] == [[[job.parent.name], {}], 4]


def test_the_documented_acl_is_enough_and_nothing_stays_in_the_broker(cluster, machine, broker, pacs):
    with broker.client() as client:
        client.execute_command(f"ACL SETUSER mmga on >{PASSWORD} ~* resetchannels &mmga.* +@all")
        cluster.cluster["broker_url"] = broker.url.replace("//:", "//mmga:")
        cluster.start(timing={"quiet_s": 0, "wait_s": 0})
        worker = machine()
        cluster.store(scan(left=20))
        cluster.step_until(lambda: pacs.reports)
        worker.kill()
        assert client.acl_log() == []
        assert client.keys() == []


def test_a_purged_queue_leaves_no_key(idle_rig, broker):
    ours = Broker(idle_rig.configure(cluster={"broker_url": broker.url}))
    with ours.celery, broker.client() as client:
        ours.celery.send_task(TASK, ["a" * 32], queue=ours.queue("dead"))
        assert len(client.keys()) == 1
        ours.purge("dead")
        assert client.keys() == []


def iter_until(commands, last):
    for each in commands:
        if each["command"] == last:
            return
        yield each


def test_a_report_is_replaced_under_rules_as_on_one_machine(cluster, machine, pacs):
    rules = [{"name": "odd", "action": "skip", "header": {"SeriesDescription": "odd"}}]
    cluster.start(timing={"quiet_s": 0, "wait_s": 60}, rules=rules)
    machine()
    cluster.store(scan(left=20) + scan(series=3, right=30, SeriesDescription="odd"))
    cluster.step_until(lambda: pacs.reports)
    cluster.store(scan(left=40))
    cluster.step_until(lambda: len(pacs.reports) == 2)
    first, second = pacs.reports
    assert cited_by(second) == first.SOPInstanceUID
    assert "about 40 mm" in text_of(second) and "right adrenal gland not flagged" in text_of(second)
    skips = {event["detail"] for event in read_audit(cluster.settings) if event["action"] == "skipped by rule"}
    assert skips == {f"'odd': 8 instances of series {ROOT}.1.3"}


def test_a_worker_that_cannot_see_the_images_is_blamed_and_not_the_study(cluster, machine, pacs):
    blind = machine()
    blind.mount.unlink()
    cluster.step_until(lambda: "no longer sees the node's folder" in problems(cluster))
    partial = blind.mount.with_name("partial")
    partial.mkdir()
    shutil.copy(cluster.data_dir / "ledger.key", partial)
    (partial / "jobs").symlink_to(cluster.data_dir / "jobs")
    blind.mount.symlink_to(partial)
    cluster.store(scan(left=20))
    cluster.step_until(lambda: "cannot read images that the node can" in problems(cluster))
    machine()
    cluster.step_until(lambda: pacs.reports)
    assert "Possible left" in text_of(*pacs.reports)


@pytest.mark.parametrize(
    ("folder", "complaint"),
    [("elsewhere", "is no cluster's: mount the node's there"), ("data", "/0: invalid username-password")],
)
def test_a_worker_says_in_one_line_why_it_cannot_start(cluster, broker, tmp_path, folder, complaint):
    url = broker.url.replace(PASSWORD, "hush-wrong")
    config = tmp_path / "worker.toml"
    config.write_text(f'[node]\ndata_dir = "{folder}"\n[cluster]\nbroker_url = "{url}"\n')
    ended = subprocess.run([MMGA, "worker", "--config", config], capture_output=True, text=True, timeout=120)
    (line,) = ended.stderr.splitlines()
    assert ended.returncode == 1 and complaint in line and "hush" not in line


def test_a_broker_with_tls_must_show_a_trusted_certificate(idle_rig, postgres, machine, pacs, tmp_path):
    request = (
        "req -x509 -newkey ed25519 -nodes -subj /CN=redis -keyout key -out crt -addext subjectAltName=IP:127.0.0.1"
    )
    command = [program("openssl", package="openssl"), *request.split()]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    with run_redis(keys=(tmp_path / "crt", tmp_path / "key")) as broker:
        urls = {"database_url": postgres.new_database(), "broker_url": broker.url}
        idle_rig.cluster = urls | {"trusted_certificates": tmp_path / "crt"}
        idle_rig.start(timing={"quiet_s": 0}).store(scan())
        machine()
        idle_rig.step_until(lambda: pacs.reports)
        wary = idle_rig.configure(cluster=urls)
        with pytest.raises(MmgaError, match="certificate verify failed"):
            probe_broker(wary)
        with Broker(wary).celery as app, pytest.raises(Exception, match="certificate verify failed"):
            app.connection_for_read().connect()


WITHOUT_THE_EXTRA = """
import sys
sys.modules.update(dict.fromkeys(["celery", "kombu", "redis", "psycopg"]))
from mmga.admin.cli.worker import worker
from mmga.common.errors import MmgaError
from mmga.conf.settings import Settings
from mmga.scp.ledger.connect import ledger_of
import mmga.scp.node

tables = {"node": {"data_dir": "."}}
with ledger_of(Settings.model_validate(tables)):
    print([name for name in sys.modules if name.startswith("mmga.scp.cluster")])
tables["cluster"] = {"database_url": "postgresql:///none"}
for use in (worker, ledger_of(Settings.model_validate(tables)).__enter__):
    try:
        use()
    except MmgaError as error:
        print(error)
"""


def test_one_machine_needs_no_extra_and_more_say_what_to_install(tmp_path):
    command = [sys.executable, "-c", WITHOUT_THE_EXTRA]
    loaded, *lines = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert loaded == "[]"
    assert [line.partition(" needs ")[0] for line in lines] == ["`mmga worker`", "cluster.database_url"]
    assert all("pip install '.[cluster]'" in line for line in lines)
