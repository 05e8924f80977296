import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

from support.peers import run_orthanc  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("seeded")

QUICK = (
    "admin/console/test_openapi.py",
    "admin/console/test_pages.py",
    "admin/truth",
    "common",
    "conf",
    "inference/data",
    "scp/policy",
    "scp/workflow/test_reports_over_time.py",
    "sr_writer/test_report.py",
    "test_package.py",
    "training/thresholds",
    "weights",
)
"""The folders and files that ``--quick`` runs: some of every room, in about a minute."""


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would skip for lack of data or a peer")
    parser.addoption("--quick", action="store_true", help="run a subset that takes about a minute")


def pytest_configure(config):
    """A path in QUICK that no longer exists is an error, as on the command line."""
    if config.getoption("--quick") and config.args_source is not config.ArgsSource.ARGS:
        config.args = [str(Path(__file__).parent / name) for name in QUICK]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config)


def _fail_if_skipped(report, config):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"--no-skips: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def pipeline():
    """The real pipeline on the shipped bundle."""
    from mmga.inference.pipeline import Pipeline
    from mmga.weights.manifest import Bundle

    return Pipeline(Bundle.open())


@pytest.fixture
def orthanc(tmp_path):
    """An empty PACS."""
    with run_orthanc(tmp_path / "orthanc") as pacs:
        yield pacs


@pytest.fixture(scope="session")
def phantom_folder(tmp_path_factory):
    """The files of a phantom with a left nodule. Tests share them: only read them."""
    from support.commands import save_phantom

    return save_phantom(tmp_path_factory.mktemp("phantom") / "scan")


@pytest.fixture
def mmga(tmp_path, monkeypatch, capfd):
    """Run the command in this process, which has torch loaded already, from an empty folder and with an empty home."""
    from mmga.admin.cli.app import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["mmga", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return subprocess.CompletedProcess(arguments, stop.value.code, *capfd.readouterr())

    return run
