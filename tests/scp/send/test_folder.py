"""Who can read the reports in a folder destination."""

import os
import stat

import pytest

from support.node_toy import scan


@pytest.mark.parametrize(
    ("root_mode", "umask", "modes"),
    [(None, 0o022, {0o700, 0o600}), (0o755, 0o022, {0o750, 0o640}), (0o777, 0, {0o770, 0o660})],
)
def test_others_can_read_no_report_and_the_group_only_if_the_folder_lets_it(
    idle_rig, tmp_path, root_mode, umask, modes
):
    root = tmp_path / "out"
    if root_mode:
        root.mkdir()
        root.chmod(root_mode)
    before = os.umask(umask)
    try:
        idle_rig.start(destinations=[{"kind": "folder", "path": root}]).send(scan(left=20), then_s=1)
    finally:
        os.umask(before)
    assert {stat.S_IMODE(path.stat().st_mode) for path in root.rglob("*")} == modes
    assert stat.S_IMODE(root.stat().st_mode) == (root_mode or 0o700)
