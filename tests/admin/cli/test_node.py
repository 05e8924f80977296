import json
import re
import shutil
import socket
import subprocess
import sys
from importlib.metadata import version

import pytest

from mmga.conf.settings import Settings, load_settings
from mmga.scp.ledger.connect import ledger_of
from mmga.scp.storage.data_dir import DataFolder
from mmga.weights.manifest import SHIPPED_BUNDLE
from support.commands import MMGA, serving_node, write_config
from support.node import Rig
from support.peers import LOOPBACK, free_port
from support.servers import run_postgres, run_redis


def only_line(run):
    """A refusal is one line, with nothing on standard output."""
    assert (run.returncode, run.stdout, len(run.stderr.splitlines())) == (1, "", 1), run
    return run.stderr.strip()


@pytest.fixture
def damaged_bundle(tmp_path):
    """A config, in the current folder, that names a bundle with one network cut short."""
    shutil.copytree(SHIPPED_BUNDLE, tmp_path / "bundle")
    network = min((tmp_path / "bundle").glob("*.safetensors"))
    network.write_bytes(network.read_bytes()[:-1])
    config = write_config(tmp_path, port=0)
    config.write_text(config.read_text() + '[inference]\nbundle = "bundle"\n')
    return network


def test_version_names_the_release(mmga):
    run = mmga("--version")

    assert (run.returncode, run.stdout) == (0, f"mmga {version('mmga')}\n")


def test_status_says_when_it_looked_where_no_node_has_run(mmga, tmp_path):
    run = mmga("status", "--json")

    assert (run.returncode, json.loads(run.stdout)["running"]) == (0, False)
    assert run.stderr.startswith(f"mmga: no node has run in data_dir {tmp_path}/state/mmga: ")


def test_check_gives_the_mode_of_the_running_node_and_not_of_its_file(mmga, tmp_path):
    config = tmp_path / "mmga.toml"
    with serving_node(tmp_path):
        config.write_text(config.read_text().replace("[node]\n", "[node]\nsilent = true\n"))
        live = mmga("check")
        reloaded = mmga("reload")
        silent = mmga("check")
        config.write_text(config.read_text().replace("silent = true", "silent = false"))
        edited = mmga("check")
        config.write_text(config.read_text().replace("silent = false", "silent = true"))
    stopped = mmga("check")

    assert (live.returncode, stopped.returncode) == (1, 0)
    assert "the running node is live" in live.stdout
    assert "differs from what runs in node.silent: run `mmga reload`" in live.stdout
    assert reloaded.stdout == f"Reloaded {config}. Changed: node.silent\nSilent mode is on.\n"
    assert (silent.returncode, "differs" in silent.stdout, "nothing is sent" in silent.stdout) == (0, False, True)
    assert "To go live, set node.silent = false" in silent.stdout
    assert "To go live, run `mmga reload`" in edited.stdout
    assert "nothing is sent" not in live.stdout
    assert "nothing is sent" in stopped.stdout


def test_init_writes_the_defaults_and_never_overwrites(mmga, tmp_path):
    assert mmga("init").returncode == 0
    assert load_settings(tmp_path / "mmga.toml") == Settings(node={"silent": True})
    assert "silent mode is on" in mmga("status").stdout

    (tmp_path / "mmga.toml").write_text("# mine")
    assert only_line(mmga("init")) == "mmga: mmga.toml exists already, and is left as it is"
    assert (tmp_path / "mmga.toml").read_text() == "# mine"
    assert only_line(mmga("init", "--config", "no/such.toml")) == "mmga: no/such.toml: No such file or directory"


@pytest.mark.parametrize("command", ["serve", "check", "status", "resend", "acknowledge", "audit", "analyze ."])
def test_a_wrong_config_gets_one_line(mmga, tmp_path, command):
    (tmp_path / "wrong.toml").write_text("[node]\nprot = 104\n")

    assert only_line(mmga(*command.split(), "--config", "wrong.toml")) == "mmga: wrong.toml: unknown key 'node.prot'"


def test_a_port_in_use_gets_one_line(tmp_path):
    with socket.create_server((LOOPBACK, 0)) as taken:
        port = taken.getsockname()[1]
        run = subprocess.run(
            [MMGA, "serve", "--config", write_config(tmp_path, port=port)], capture_output=True, text=True
        )

    assert str(port) in only_line(run)
    assert "in use" in run.stderr


def test_a_damaged_bundle_gets_one_line(mmga, damaged_bundle, phantom_folder):
    cause = f"{damaged_bundle} is damaged: its hash is not the one in manifest.json"

    assert only_line(mmga("analyze", phantom_folder)) == f"mmga: {cause}"
    assert only_line(subprocess.run([MMGA, "serve"], capture_output=True, text=True)) == f"mmga: {cause}"
    checked = mmga("check")
    assert (checked.returncode, f"FAIL  weights: {cause}" in checked.stdout.splitlines()) == (1, True)


def test_check_passes_with_a_pacs_and_fails_without(mmga, tmp_path, orthanc):
    config = write_config(tmp_path, port=free_port(), pacs=orthanc)
    passed = mmga("check")
    config.write_text(config.read_text().replace(f"port = {orthanc.port}", f"port = {free_port()}"))
    failed = mmga("check")

    assert (passed.returncode, [line[:4] for line in passed.stdout.splitlines()]) == (0, ["ok  "] * 5)
    assert (failed.returncode, failed.stdout.splitlines()[-1].split(":")[0]) == (1, "FAIL  destination pacs")


def test_check_tries_the_cluster_and_lets_a_ledger_move(mmga, tmp_path):
    config = write_config(tmp_path, port=0)
    DataFolder(tmp_path / "data").prepare()
    with ledger_of(load_settings(config)), run_postgres() as postgres, run_redis() as redis:
        cluster = f'[cluster]\ndatabase_url = "{postgres.new_database()}"\nbroker_url = "{redis.url}"\n'
        config.write_text(config.read_text() + cluster)
        passed = mmga("check")
    failed = [line.split(":")[0] for line in mmga("check").stdout.splitlines() if line.startswith("FAIL")]

    assert (passed.returncode, "on PostgreSQL" in passed.stdout, "workers: none yet" in passed.stdout) == (
        0,
        True,
        True,
    )
    assert failed == ["FAIL  database", "FAIL  broker"]


def test_the_operating_point_is_told_and_set_rightly_after_the_file_is_edited(mmga, tmp_path):
    def said(in_file, *arguments):
        (tmp_path / "mmga.toml").write_text(f'[node]\ndata_dir = "data"\n[inference]\noperating_point = "{in_file}"')
        return mmga("operating-point", *arguments).stdout

    rig = Rig(tmp_path, []).start()
    try:
        assert re.match(r"Operating point A .*\n.* say B, which the running node has not read", said("B"))
        assert re.match(r"Operating point B .* set by", said("B", "B"))
        assert re.match(r"Operating point B .* set by .* config's A", said("A"))
        rig.start(inference={"operating_point": "B"})
        assert re.match(r"Operating point B .* set by .* config's B", said("C"))
        rig.close()
        assert re.match(r"Operating point C .* from the config", said("C"))
        said("C", "B")
        rig.start(inference={"operating_point": "C"})
        assert re.match(r"Operating point B .* set by .* config's C", said("C"))
    finally:
        rig.close()


def test_status_before_any_node_has_run(mmga):
    assert mmga("status").stdout == "Node: not running\nStudies: none\n"
    assert json.loads(mmga("status", "--json").stdout)["problems"] == []
    assert only_line(mmga("resend")).startswith("mmga: no node has run in data_dir")


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("--help", "numpy pydantic pydicom rich sqlalchemy torch"),
        ("init --config new.toml", "mmga.conf.schema numpy pydicom rich sqlalchemy torch"),
        ("status", "alembic numpy pydicom rich torch"),
        ("check", "alembic celery dicomweb_client fastapi highdicom rich scipy torch"),
    ],
)
def test_quick_commands_load_no_heavy_library(tmp_path, command, unwanted):
    write_config(tmp_path, port=0)

    run = subprocess.run(
        [sys.executable, "-X", "importtime", MMGA, *command.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )

    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "typer" in imported
    assert imported & set(unwanted.split()) == set()
