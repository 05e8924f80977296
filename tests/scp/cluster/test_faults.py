"""Whatever dies or restarts, each study is reported once. The servers and the workers are real."""

import signal

from mmga.scp.operations.status import read_audit
from support.node_peers import text_of
from support.node_toy import Trick, scan
from support.peers import wait_until


def count(rig, action):
    return sum(event["action"] == action for event in read_audit(rig.settings))


def reported_once(rig, pacs, studies):
    rig.step_until(lambda: len(pacs.reports) >= studies and not rig.node.is_busy)
    assert sorted(report.PatientID for report in pacs.reports) == [f"SECRET-{n + 1}" for n in range(studies)]
    assert all("Possible left" in text_of(report) for report in pacs.reports)
    assert (count(rig, "analysed"), count(rig, "analysis failed")) == (studies, 0)
    assert len(list(rig.data_dir.glob("studies/*/report-*"))) == studies
    return True


def test_a_worker_killed_mid_study_costs_the_study_no_try(cluster, machine, pacs):
    doomed = machine(gated=True)
    cluster.store(scan(left=20, trick=Trick.PAUSE))
    with doomed.hold(cluster):
        doomed.kill()
    machine()
    assert reported_once(cluster, pacs, 1)


def test_a_late_answer_counts_for_nothing_and_leaves_nothing(cluster, machine, pacs):
    frozen = machine(gated=True)
    cluster.store(scan(left=20, trick=Trick.PAUSE))
    with frozen.hold(cluster):
        frozen.signal(signal.SIGSTOP)
        other = machine()
        assert reported_once(cluster, pacs, 1)
        other.kill()
        frozen.signal(signal.SIGCONT)
    wait_until(lambda: frozen.events("answered") or frozen.events("job not answered"))
    cluster.store(scan(2, left=20))
    assert reported_once(cluster, pacs, 2)
    assert wait_until(lambda: not any(cluster.data_dir.glob("jobs/*")))


def test_a_broker_restart_that_loses_a_job_and_an_answer_loses_no_study(cluster, machine, broker, pacs):
    worker = machine(gated=True, slots=2)
    cluster.store(scan(1, left=20, trick=Trick.PAUSE))
    with worker.hold(cluster), broker.client() as client:
        cluster.store(scan(2, left=20))
        worker.signal(signal.SIGSTOP)
        client.client_kill_filter(_type="normal")  # Or Redis would hand the job straight to the waiting worker.
        cluster.step_until(lambda: client.keys("mmga.*"))
        broker.stop()
        worker.signal(signal.SIGCONT)
    wait_until(lambda: worker.events("answered"))
    cluster.step_until(lambda: cluster.status().problems)
    assert f"cannot use the broker redis://127.0.0.1:{broker.port}/0" in cluster.status().problems[0]
    broker.start()
    assert reported_once(cluster, pacs, 2)
    assert len(worker.events("answered")) == 2
    cluster.step_until(lambda: not cluster.status().problems)


def test_a_node_that_restarts_mid_study_reports_it_once(cluster, machine, pacs):
    worker = machine(gated=True)
    cluster.store(scan(left=20, trick=Trick.PAUSE))
    with worker.hold(cluster):
        cluster.start(timing={"quiet_s": 0, "wait_s": 0})
    assert reported_once(cluster, pacs, 1)


def test_images_and_an_answer_that_come_while_postgresql_is_down_are_not_lost(cluster, machine, postgres, pacs, caplog):
    worker = machine(gated=True)
    cluster.may_fail = True
    cluster.store(scan(1, left=20, trick=Trick.PAUSE))
    try:
        with worker.hold(cluster):
            postgres.stop()
            assert cluster.store(scan(2, left=20)) == [0] * 8
        cluster.advance(0)
    finally:
        postgres.process or postgres.start()
    assert "Connection refused" in str([record.fields for record in caplog.records if record.msg == "step failed"])
    cluster.now += 30
    assert reported_once(cluster, pacs, 2)


def test_a_stopped_worker_finishes_its_study_first(cluster, machine, pacs):
    worker = machine(gated=True)
    cluster.store(scan(left=20, trick=Trick.PAUSE))
    with worker.hold(cluster):
        worker.signal(signal.SIGTERM)
    worker.process.join(60)
    assert worker.process.exitcode == 0
    assert reported_once(cluster, pacs, 1)


def test_a_crash_or_a_hang_counts_as_on_one_machine(cluster, machine, pacs):
    cluster.may_fail = True
    machine(timing={"analysis_timeout_s": 1})
    cluster.store(scan(1, trick=Trick.CRASH) + scan(2, trick=Trick.HANG))
    cluster.step_until(lambda: len(pacs.reports) == 2)
    reports = {report.PatientID: text_of(report) for report in pacs.reports}
    assert "not assessed: the analysis crashed (Killed)" in reports["SECRET-1"]
    assert "not assessed: the analysis took more than 1 s" in reports["SECRET-2"]
    assert count(cluster, "series set aside") == 2
    assert count(cluster, "analysis failed") >= 6


def test_a_study_that_ends_one_worker_after_another_is_at_last_blamed(cluster, machine):
    cluster.may_fail = True
    cluster.store(scan(trick=Trick.PAUSE))
    for _ in range(3):
        doomed = machine(gated=True)
        with doomed.hold(cluster):
            assert count(cluster, "analysis failed") == 0
            doomed.kill()
    cluster.step_until(lambda: count(cluster, "analysis failed"))
