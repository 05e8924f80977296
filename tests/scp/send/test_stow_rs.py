"""STOW-RS to Orthanc, and to a server that answers as it is told."""

import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mmga.scp.operations.check import check_destination
from support.node_peers import text_of
from support.node_toy import scan
from support.peers import LOOPBACK, dicomweb_plugin, program, run_orthanc


def tried(rig, destination):
    settings = rig.configure(destinations=[destination])
    return check_destination(settings.effective_destinations[0], settings)


def test_orthanc_stores_the_report(idle_rig, tmp_path):
    with run_orthanc(tmp_path / "orthanc", **dicomweb_plugin()) as orthanc:
        web = {"kind": "dicomweb", "url": f"http://{LOOPBACK}:{orthanc.http_port}/dicom-web/"}
        assert tried(idle_rig, web).ok
        assert "404" in tried(idle_rig, web | {"url": web["url"] + "wrong"}).detail
        idle_rig.start(destinations=[web]).send(scan(left=20), then_s=1)
        (report,) = [result for result in orthanc.datasets() if result.Modality == "SR"]
        assert ("Possible left" in text_of(report), orthanc.count()) == (True, 2)
    assert idle_rig.status().deliveries == {"dicomweb": {"delivered": 1}}


def test_orthanc_with_a_password(idle_rig, tmp_path):
    guarded = {"AuthenticationEnabled": True, "RegisteredUsers": {"mmga": "secret-1"}}
    with run_orthanc(tmp_path / "orthanc", **guarded, **dicomweb_plugin()) as orthanc:
        web = {"kind": "dicomweb", "url": f"http://{LOOPBACK}:{orthanc.http_port}/dicom-web", "username": "mmga"}
        rig = idle_rig.start(destinations=[web | {"password": "secret-2"}])
        rig.send(scan(), then_s=1)
        rig.advance(3600)
        assert rig.status().problems[0].count("it answered with HTTP status 401)")
        rig.start(destinations=[web | {"password": "secret-1"}]).advance(300)
    assert rig.status().deliveries == {"dicomweb": {"delivered": 1}}


@pytest.mark.parametrize("named", [LOOPBACK, "127.0.0.2"])
def test_a_certificate_must_be_trusted_and_name_the_server(idle_rig, tmp_path, named):
    """Python's server, since Debian's Orthanc 1.10 stops at its first HTTPS request in this rig."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = f"req -x509 -newkey ed25519 -nodes -subj /CN=pacs -addext subjectAltName=IP:{named}".split()
    command = [program("openssl", package="openssl"), *request, "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    with ThreadingHTTPServer((LOOPBACK, 0), BaseHTTPRequestHandler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        web = {"kind": "dicomweb", "url": f"https://{LOOPBACK}:{server.server_port}"}
        untrusted, trusted = tried(idle_rig, web), tried(idle_rig, web | {"trusted_certificates": certificate})
        server.shutdown()
    assert ("certificate must be trusted" in untrusted.detail, trusted.ok) == (True, named == LOOPBACK)


@pytest.mark.parametrize("duplicate", [0x0111, 45070])
def test_only_what_the_answer_lists_as_stored_or_as_a_duplicate_counts(idle_rig, duplicate):
    def listing(tag, uid, **more):
        return json.dumps({tag: {"vr": "SQ", "Value": [{"00081155": {"vr": "UI", "Value": [uid]}, **more}]}})

    def failure(status, reason):
        return lambda uid: (status, listing("00081198", uid, **{"00081197": {"vr": "US", "Value": [reason]}}))

    def success(uid):
        return 200, listing("00081199", uid)

    offered, tokens, answers, release = [], set(), {}, threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            (path,) = [path for path in kept if path.read_bytes() in body]
            offered.append(kind := "sr" if path == sr else "sc")
            tokens.add(self.headers["Authorization"])
            if answer := answers[kind](path.stem):
                self.send_response(answer[0])
                self.send_header("Content-Type", "application/dicom+json; charset=utf-8")
                self.send_header("Location", self.path)
                self.end_headers()
                self.wfile.write(answer[1].encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        web = {"kind": "dicomweb", "url": f"http://{LOOPBACK}:{server.server_port}", "token": "secret"}
        rig = idle_rig.start(destinations=[web], timing={"idle_timeout_s": 2}, health={"backlog_minutes": 1})
        rig.send(scan(left=20))
        kept = list(rig.data_dir.glob("studies/1/report-*/*"))
        sr, answers["sr"] = min(kept, key=lambda path: path.stat().st_size), success
        answers["sc"] = failure(202, 0xA700)
        rig.advance(1)
        for answers["sc"], cause in (
            (failure(202, 0xA700), "status 0xA700"),
            (failure(409, 0x0122), "refuses Secondary Capture"),
            (failure(409, 45071), "status 0xB00F"),
            (failure(202, 0xB000), "status 0xB000"),
            (failure(409, 0x0107), "status 0x0107"),
            (lambda uid: (200, "{}"), "does not list"),
            (lambda uid: (200, "<html>secret"), "not DICOMweb"),
            (lambda uid: (302, ""), "redirects"),
            (lambda uid: release.wait() and None, "in time"),
        ):
            rig.advance(300)
            assert cause in rig.status().problems[0]
        release.set()
        answers["sc"] = failure(409, duplicate)
        rig.advance(300)
        server.shutdown()
    assert (offered.count("sr"), tokens) == (1, {"Bearer secret"})
    assert rig.status().deliveries == {"dicomweb": {"delivered": 1}}
