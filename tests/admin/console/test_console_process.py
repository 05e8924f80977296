"""The console's process, beside a stand-in for the node that only logs as it does."""

import json
import socket
import subprocess
import sys

import psutil
import requests
from dicomweb_client import DICOMwebClient
from pydicom import dcmread

from mmga.conf.settings import Settings
from mmga.scp.operations.check import check_console
from support.commands import save_series
from support.node_toy import scan
from support.peers import LOOPBACK, is_listening, program, wait_until

NODE = """
import sys
from mmga.admin.console.process import ConsoleProcess
from mmga.conf.settings import Settings
from mmga.common import logs

logs.log_to_stderr()
console = ConsoleProcess(Settings.model_validate_json(sys.argv[1]))
console.start()
assert not {"fastapi", "uvicorn", "torch"} & set(sys.modules)
for line in sys.stdin:
    console.update(Settings.model_validate_json(line))
"""


def test_it_waits_for_its_port_serves_tls_comes_back_and_ends_with_the_node(console, tmp_path):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=c -keyout key -out crt -addext"
    command = [program("openssl", package="openssl"), *request.split(), f"subjectAltName=IP:{LOOPBACK}"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    taken, log = socket.create_server((LOOPBACK, 0)), tmp_path / "log"
    port = taken.getsockname()[1]
    table = {"port": port, "certificate": str(tmp_path / "crt"), "private_key": str(tmp_path / "key")}
    tables = {"node": {"data_dir": str(tmp_path / "data")}, "limits": {"min_free_mb": 1}, "console": table}

    files = save_series(scan(InstanceNumber=0)[:1], tmp_path / "scan")

    def logged(event):
        return [line for line in map(json.loads, log.read_text().split("\n")[:-1]) if line["event"] == event]

    session = requests.Session()
    session.trust_env, session.verify = False, table["certificate"]
    session.headers["Authorization"] = console.program("sender").headers["authorization"]
    command, pipe = [sys.executable, "-c", NODE, json.dumps(tables)], subprocess.PIPE
    with log.open("w") as errors, subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, text=True) as node:
        try:
            with taken:
                assert "Address already in use" in wait_until(lambda: logged("console down"))[0]["reason"]
                assert f"port {port} (Address already in use)" in check_console(Settings(**tables)).detail
            link = node.stdout.readline().split()[-1]
            psutil.Process(logged("console started")[0]["pid"]).kill()
            wait_until(lambda: len(logged("console started")) == 2)

            client = DICOMwebClient(f"https://{LOOPBACK}:{port}/dicom-web", session, chunk_size=999)
            stored = client.store_instances([*map(dcmread, files.iterdir())])

            assert len(stored.ReferencedSOPSequence) == 1
            assert "is running at https" in check_console(Settings(**tables)).detail

            added = {"destinations": [{"name": "added", "kind": "folder", "path": str(tmp_path / "added")}]}
            print(json.dumps(tables | added), file=node.stdin, flush=True)
            wait_until(lambda: 'destination="added"' in session.get(f"https://{LOOPBACK}:{port}/metrics").text)
            assert len(logged("console started")) == 2
        finally:
            node.kill()
        wait_until(lambda: not is_listening(port))
    assert link.startswith(f"https://{LOOPBACK}:{port}/welcome")
    assert link.partition("#")[2] not in log.read_text()
