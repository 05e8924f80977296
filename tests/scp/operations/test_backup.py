import json
import stat

import pytest
from typer.testing import CliRunner

from mmga.admin.cli.app import app
from mmga.common.errors import MmgaError
from mmga.conf.settings import Settings
from mmga.scp.operations import backup as backups
from mmga.scp.operations.backup import back_up, restore
from support.commands import write_config
from support.erasure import beside_steps
from support.node_toy import scan


def patients(pacs):
    return [report.PatientID for report in pacs.reports]


def move_to(rig, folder):
    rig.close()
    rig.data_dir = folder
    return rig.configure()


def test_a_restored_node_sends_what_was_owed_and_nothing_else(rig, pacs, tmp_path):
    rig.send(scan(1, left=20), then_s=61)
    pacs.stop()
    rig.send(scan(2), then_s=61)
    rig.send(scan(3)[:5])
    rig.store(scan(4))
    back_up(rig.settings, tmp_path / "backup", clock=rig.clock)
    pacs.start()
    rig.advance(600)
    [sent_by_old_node] = [report for report in pacs.reports if report.PatientID == "SECRET-2"]
    pacs.stored.clear()

    restored = restore(move_to(rig, tmp_path / "elsewhere"), tmp_path / "backup", clock=rig.clock)

    assert (restored.studies, restored.unreported, restored.unsent) == (3, 1, 1)
    assert stat.S_IMODE((tmp_path / "backup").stat().st_mode) == stat.S_IMODE(rig.data_dir.stat().st_mode) == 0o700
    rig.start().advance(0)
    rig.advance(61)
    assert sorted(patients(pacs)) == ["SECRET-2", "SECRET-3", "SECRET-4"]
    assert sent_by_old_node in pacs.reports
    rig.send(scan(1, left=20), then_s=61)
    assert (len(pacs.reports), rig.status().problems) == (3, ())


def test_what_the_node_does_during_the_long_copy_is_in_the_backup(rig, pacs, tmp_path, monkeypatch):
    rig.send(scan(1), then_s=61)
    rig.store(scan(2))
    paused = backups.paused
    rewritten = rig.data_dir / "results/rewritten"
    rewritten.parent.mkdir()
    rewritten.write_text("old")

    def work_and_then_pause(settings):
        rig.advance(4 * 86400)
        rig.advance(61)
        rewritten.write_text("new")
        return paused(settings)

    monkeypatch.setattr(backups, "paused", work_and_then_pause)
    manifest = back_up(rig.settings, tmp_path / "backup")

    held = {path.relative_to(rig.data_dir) for path in rig.data_dir.rglob("*.dcm")}
    assert {name for name in manifest.checksums if name.suffix == ".dcm"} == held
    assert {name.parts[:2] for name in held} == {("studies", "2")}
    assert (tmp_path / "backup/results/rewritten").read_text() == "new"


def test_a_damaged_backup_or_a_used_folder_changes_nothing(rig, tmp_path):
    rig.send(scan(1), then_s=61)
    backup = tmp_path / "backup"
    beside_steps(rig, lambda: back_up(rig.settings, backup))
    for target, why in ((backup, "not empty"), (rig.data_dir / "copy", "inside data_dir")):
        with pytest.raises(MmgaError, match=why):
            back_up(rig.settings, target)
    with pytest.raises(MmgaError, match="already has data"):
        restore(rig.settings, backup)
    settings = move_to(rig, tmp_path / "elsewhere")
    next(backup.glob("studies/1/*.dcm")).write_bytes(b"rot")
    with pytest.raises(MmgaError, match="has changed"):
        restore(settings, backup)
    assert [path.name for path in rig.data_dir.iterdir()] == ["lock"]

    manifest = json.loads((backup / "backup.json").read_text())
    manifest["checksums"]["studies/../../outside"] = ""
    (backup / "backup.json").write_text(json.dumps(manifest))
    with pytest.raises(MmgaError, match="is damaged"):
        restore(settings, backup)
    (backup / "backup.json").unlink()
    with pytest.raises(MmgaError, match="no finished backup"):
        restore(settings, backup)


def test_the_commands(rig, tmp_path):
    rig.send(scan(1), then_s=61)
    (tmp_path / "new").mkdir()
    for command, folder in (("backup", tmp_path), ("restore", tmp_path / "new")):
        config = write_config(folder, port=0)
        result = CliRunner().invoke(app, [command, str(tmp_path / "backup"), "--config", str(config)])
        assert result.exit_code == 0, result.exception
    assert "Studies: 1." in result.output


def test_on_postgresql_it_says_what_to_run(tmp_path):
    settings = Settings(node={"data_dir": tmp_path}, cluster={"database_url": "postgresql://mmga:hush@127.0.0.1:1/db"})
    with pytest.raises(MmgaError, match=r"pg_dump.*pg_restore") as refusal:
        back_up(settings, tmp_path / "backup")
    assert "hush" not in str(refusal.value)
