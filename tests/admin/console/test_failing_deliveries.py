"""An outage, as an admin and a monitor see it."""

import html
import re

from support.node_toy import scan


def linked_studies(client):
    """For each problem on the Health page, the numbers of the studies that its link lists."""
    links = re.findall(r'<li>.*<a href="(/\?[^"]+)"', client.get("/health").text)
    return [re.findall(r'id="study-(\d+)"', client.get(html.unescape(link)).text) for link in links]


def test_a_failing_destination_shows_everywhere_at_once_and_leads_to_its_studies(live):
    console, rig, pacs = live
    monitor = console.client()
    rig.send(scan(1), then_s=1)
    assert monitor.get("/healthz?strict=true").json() == {"status": "ok"}
    assert 'mmga_deliveries_failing{destination="pacs"} 0.0' in monitor.get("/metrics").text
    pacs.stop()
    rig.send(scan(2), then_s=1)

    answer = monitor.get("/healthz")
    assert answer.json() == {"status": "problems that need an admin: 1", "failing": "pacs (no answer)"}
    assert (answer.status_code, monitor.get("/healthz?strict=true").status_code) == (200, 503)
    metrics = monitor.get("/metrics").text
    assert 'mmga_deliveries_failing{destination="pacs"} 1.0' in metrics
    assert 'mmga_next_try_seconds{cause="no answer",destination="pacs"} 1.0' in metrics
    client = console.person()
    page = client.get("/health").text
    assert ("no answer" in page, "The next try is in 1 s" in page, "Acknowledge" in page) == (True, True, False)
    assert "Nothing was cleared" in client.post("/health/acknowledge", follow_redirects=True).text
    assert linked_studies(client) == [["2"]]
    assert client.get("/").text.count(">delivery failing<") == 1
    top = client.get("/studies/2").text.partition("What arrived")[0]
    assert ("has not reached <strong>pacs</strong>" in top, "Check that it runs" in top) == (True, True)
    assert "has not reached" not in client.get("/studies/1").text

    rig.advance(7 * 86400)
    rig.send(scan(3), then_s=1)
    client = console.person()
    assert linked_studies(client) == [["3"], ["2"]]
    (given_up,) = client.get("/api/studies?delivery=given_up").json()["studies"]
    assert [(each["destination"], each["state"]) for each in given_up["undelivered"]] == [("pacs", "given_up")]
    assert client.get("/api/studies?delivery=given_up&destination=other").json()["studies"] == []
    assert "has given up" in client.get("/studies/2").text.partition("What arrived")[0]

    pacs.start()
    client.post("/health/resend")
    rig.advance(1)
    assert (linked_studies(client), monitor.get("/healthz").json()) == ([], {"status": "ok"})
    assert "has not reached" not in client.get("/studies/2").text


def test_an_alert_and_a_backlog_lead_to_their_studies(live):
    console, rig, _ = live
    rig.send(scan(1), then_s=1)
    rig.send(scan(2)[:4] + scan(1, PatientID="OTHER", series=2)[:1])
    rig.now += 3600
    client = console.person()
    assert linked_studies(client) == [["3", "2"]]
    assert re.search(r'<li>Study \d .*<a href="/studies/\d">', client.get("/health").text)
