"""A service on loopback with the habits that the cloud services document: tokens, throttling and few search keys."""

import base64
import json
import socket
import threading
import time
from datetime import date
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock
from urllib.parse import parse_qsl, urlsplit

import pytest
from pydantic import ValidationError

from mmga.common.errors import MmgaError
from mmga.conf.settings import Settings
from mmga.scp.backfill.source import open_source
from mmga.scp.backfill.study_query import Selection, list_studies
from mmga.scp.operations.check import check_destination
from support.node_toy import scan
from support.peers import LOOPBACK

CLIENT = {"client_id": "mmga", "client_secret": "secret-1", "scope": "dicom"}
DAY = Selection(date(2019, 3, 4), date(2019, 3, 4))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path != "/token":
            return self.do_GET()
        service = self.server
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic "))
        if (login, body) != (b"mmga:secret-1", b"grant_type=client_credentials&scope=dicom"):
            return self.answer(401, {"error": "invalid_client", "error_description": "secret"})
        service.issued += 1
        service.token = f"secret-{service.issued}"
        return self.answer(200, {"access_token": service.token, "token_type": "Bearer", "expires_in": service.lasts_s})

    def do_GET(self):
        service = self.server
        service.hosts.append(self.headers["Host"])
        query = dict(parse_qsl(urlsplit(self.path).query))
        if service.token and self.headers["Authorization"] != f"Bearer {service.token}":
            return self.answer(401)
        if service.throttles:
            return self.answer(429, retry_after=service.throttles.pop(0))
        if "StudyTime" in query and service.refuses_time:
            return self.answer(400)
        first, _, last = query.get("StudyDate", "").partition("-")
        found = [day_and_number for day_and_number in service.studies if first <= day_and_number[0] <= (last or first)]
        if query.keys() & {"PatientID", "AccessionNumber"}:  # It knows no wildcard.
            found = []
        page = found[int(query.get("offset", 0)) :][: int(query.get("limit", 100))]
        return self.answer(200, [as_match(*study) for study in page])

    def answer(self, status, content=(), retry_after=None):
        self.send_response(status)
        self.send_header("Content-Type", "application/dicom+json")
        if retry_after:
            self.send_header("Retry-After", retry_after)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *arguments):
        pass


def as_match(day, number):
    values = {"0020000D": f"1.{number}", "00080020": day, "00080030": f"10{number % 60:02}", "00100020": f"{number}"}
    return {tag: {"Value": [value]} for tag, value in values.items()}


@pytest.fixture
def service():
    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        vars(server).update(token=None, issued=0, lasts_s=3600, hosts=[], throttles=[], studies=[], refuses_time=True)
        server.url = f"http://{LOOPBACK}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def settings_for(url, **keys):
    return Settings(destinations=[{"kind": "dicomweb", "url": url, **keys}])


def tried(service, **keys):
    settings = settings_for(service.url, **keys)
    return check_destination(settings.destinations[0], settings)


def listed(service, pauses):
    watcher = mock.Mock()
    with open_source(settings_for(service.url), waiting=watcher.waiting, sleep=pauses.append) as (_, archive):
        return list_studies(archive, DAY, before_query=watcher.listing)


def test_a_token_is_kept_while_it_is_good_and_renewed_when_it_is_refused_or_nearly_over(service):
    oauth = CLIENT | {"token_url": f"{service.url}/token"}
    assert (tried(service, **oauth).ok, tried(service, **oauth).ok, service.issued) == (True, True, 1)
    service.token = "revoked"
    service.lasts_s = 30
    assert tried(service, **oauth).ok
    asked = len(service.hosts)
    issued = service.issued
    assert (tried(service, **oauth).ok, len(service.hosts) - asked, service.issued > issued) == (True, 1, True)
    wrong = tried(service, **oauth | {"client_secret": "secret-2"})
    assert wrong.detail == "no token from token_url: it answered invalid_client"


def test_a_token_file_is_read_for_each_request(service, tmp_path):
    path = tmp_path / "token"
    assert "cannot read token_file" in tried(service, token_file=path).detail
    for service.token, text in (("one", "one\n"), ("two", "\ufeffBearer two\r\n")):
        assert not tried(service, token_file=path).ok
        path.write_text(text)
        assert tried(service, token_file=path).ok
    path.write_text("two\nX-Other: secret")
    assert tried(service, token_file=path).detail == f"token_file {path} should hold one line of ASCII"


@pytest.mark.parametrize(
    ("url", "keys"),
    [
        ("http://pacs.example", {"token": "secret"}),
        ("HTTP://pacs.example", {"token_file": "token"}),
        ("http://pacs.example", {"username": "mmga", "password": "secret"}),
        ("http://pacs.example", CLIENT | {"token_url": "https://login.example/token"}),
        ("https://pacs.example", CLIENT | {"token_url": "http://login.example/token"}),
    ],
)
def test_a_config_that_would_send_credentials_in_the_clear_is_refused_as_it_loads(monkeypatch, url, keys):
    monkeypatch.delattr(socket, "socket")
    monkeypatch.delattr(socket, "getaddrinfo")
    with pytest.raises(ValidationError, match="credentials_over_http = true"):
        settings_for(url, **keys)
    assert settings_for(url, **keys, credentials_over_http=True).destinations[0].credentials_over_http
    assert settings_for(url).destinations
    assert settings_for("http://localhost:8042", token="secret").destinations


@pytest.mark.parametrize("keys", [{"client_id": "mmga"}, {"scope": "dicom"}, {"token": "a", "token_file": "b"}])
def test_half_a_login_or_two_logins_are_refused(keys):
    with pytest.raises(ValidationError, match=r"go together|only one"):
        settings_for("https://pacs.example", **keys)


def test_a_throttled_destination_gets_no_report_until_its_time_and_the_host_has_its_port(service, idle_rig):
    service.throttles = ["900", "900"]
    rig = idle_rig.start(destinations=[{"kind": "dicomweb", "url": service.url}])
    rig.send(scan(1), then_s=1)
    (problem,) = rig.status().problem_details
    assert (problem.cause, problem.next_try_at) == ("busy", rig.now + 900)
    rig.send(scan(2), then_s=899)
    assert service.hosts == [f"{LOOPBACK}:{service.server_port}"]
    rig.advance(1)
    assert len(service.hosts) == 2


def test_a_listing_waits_as_long_as_it_is_told_but_not_for_ever(service):
    service.studies = [("20190304", 1)]
    service.throttles = ["7", formatdate(time.time() + 3000, usegmt=True), "soon", None, "99999999"]
    pauses = []
    assert len(listed(service, pauses).studies) == 1
    assert pauses == [7, pytest.approx(3000, abs=300), 4, 8, 3600]
    assert set(service.hosts) == {f"{LOOPBACK}:{service.server_port}"}
    service.throttles = ["1"] * 100
    with pytest.raises(MmgaError, match="HTTP status 429"):
        listed(service, pauses)


@pytest.mark.parametrize(("refuses_time", "other_days"), [(True, []), (False, [("20190305", 999)])])
def test_a_service_that_refuses_or_ignores_study_time_is_listed_whole(service, refuses_time, other_days):
    service.refuses_time = refuses_time
    service.studies = [("20190304", number) for number in range(120)] + other_days
    listing = listed(service, [])
    assert (len(listing.studies), [gap for gap in listing.gaps if gap.is_likely]) == (120, [])
