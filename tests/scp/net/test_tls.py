"""TLS in and out, against DCMTK."""

import socket
import subprocess

import pytest
from pydicom import dcmread

from mmga.common.errors import MmgaError
from mmga.scp.operations.check import check
from support.node_toy import scan
from support.peers import dcmtk, free_port, program, serving, storescu


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Self-signed certificates. The node trusts ``peer`` and ``elsewhere``, whose certificate names another host."""
    folder = tmp_path_factory.mktemp("keys")
    for name in ("node", "peer", "stranger", "elsewhere"):
        request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.crt -addext"
        address = f"subjectAltName=IP:127.0.0.{2 if name == 'elsewhere' else 1}"
        command = [program("openssl", package="openssl"), *request.split(), address]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    (folder / "trusted.crt").write_text((folder / "peer.crt").read_text() + (folder / "elsewhere.crt").read_text())
    return folder


def files(keys, key="node.key"):
    return {"certificate": keys / "node.crt", "private_key": keys / key, "trusted_certificates": keys / "trusted.crt"}


def as_(name, keys):
    return ["+tls", keys / f"{name}.key", keys / f"{name}.crt", "+cf", keys / "node.crt"]


def test_only_a_trusted_client_can_send(idle_rig, keys, tmp_path):
    rig = idle_rig.start(node={"tls": True}, tls=files(keys))
    scan(matrix=512)[0].save_as(image := tmp_path / "ct.dcm", enforce_file_format=True)
    for options in ([], ["+tla", "+cf", keys / "node.crt"], as_("stranger", keys)):
        assert storescu(image, port=rig.node.port, options=options, check=False).returncode
    assert rig.images() == []
    with socket.create_connection(("127.0.0.1", rig.node.port)):  # A silent client must hold up nobody.
        storescu(image, port=rig.node.port, options=["--acse-timeout", "8", *as_("peer", keys)])
    assert dcmread(*rig.images()).PixelData == dcmread(image).PixelData


@pytest.mark.parametrize(("server", "modalities"), [("peer", ["OT", "SR"]), ("stranger", []), ("elsewhere", [])])
def test_only_a_trusted_pacs_at_its_own_address_gets_reports(idle_rig, keys, tmp_path, server, modalities):
    port, out = free_port(), tmp_path / "out"
    out.mkdir()
    destination = {"ae_title": "PACS", "host": "127.0.0.1", "port": port, "tls": True}
    command = [dcmtk("storescp"), *as_(server, keys), "--require-peer-cert", "-od", out, str(port)]
    with serving(command, folder=tmp_path, ports=[port]):
        rig = idle_rig.start(destinations=[destination], tls=files(keys))
        rig.send(scan(left=20), then_s=1)
        assert [*check(rig.settings)][-1].ok == bool(modalities)
    assert sorted(dcmread(file).Modality for file in out.iterdir()) == modalities


@pytest.mark.parametrize(("key", "cause"), [("peer.key", "a matching key"), ("absent.key", "No such file")])
def test_a_wrong_key_is_named(idle_rig, keys, key, cause):
    with pytest.raises(MmgaError, match=f"{key}.*{cause}"):
        idle_rig.start(node={"tls": True}, tls=files(keys, key))
