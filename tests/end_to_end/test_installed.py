"""Installed outside the checkout, mmga works with no network and leaves nothing behind."""

import os
import shutil
import site
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pydicom
import pytest
from PIL import Image

from support.commands import records, serving_node, wait_for_deliveries
from support.peers import program, storescu
from support.results import flags
from support.shared import CHECKOUT, PACKAGES

OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
LEFT_FLAGGED = {"left": "Present", "right": "Absent"}


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    """Built from a copy, which keeps the checkout clean."""
    folder = tmp_path_factory.mktemp("sdist")
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "mmga-*")
    shutil.copytree(CHECKOUT, folder / "source", symlinks=True, ignore=unwanted)
    build = "from setuptools.build_meta import build_sdist; build_sdist('..')"
    subprocess.run([sys.executable, "-c", build], cwd=folder / "source", check=True)
    return next(folder.glob("*.tar.gz"))


@pytest.fixture(scope="module")
def wheel(sdist):
    """Built from the sdist, so that what holds for the wheel holds for both."""
    subprocess.run([sys.executable, "-m", "pip", "wheel", *OFFLINE, "-w", sdist.parent, sdist], check=True)
    return next(sdist.parent.glob("*.whl"))


@pytest.fixture(scope="module", params=["wheel", "git"])
def installation(request, tmp_path_factory):
    """The ``bin`` of a new environment. It borrows this one's libraries, but runs none of its ``.pth`` files."""
    if request.param == "git":
        program("git", package="git")
        if not (CHECKOUT / ".git").exists():
            pytest.skip("needs a git checkout")
    source = request.getfixturevalue("wheel") if request.param == "wheel" else f"git+{CHECKOUT.as_uri()}"
    root = tmp_path_factory.mktemp("installed")
    venv.create(root, symlinks=True)
    (libraries,) = root.glob("lib/python*/site-packages")
    (libraries / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    python = root / "bin/python"
    subprocess.run([python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", source], cwd=root, check=True)
    where = f"import {', '.join(f'mmga.{name}' for name in PACKAGES)}; print(*mmga.__path__, mmga.scp.__file__)"
    found = subprocess.run([python, "-I", "-c", where], capture_output=True, text=True, check=True).stdout.split()
    assert found == [str(libraries / "mmga"), str(libraries / "mmga/scp/__init__.py")]
    shutil.copy(CHECKOUT / "tests/support/network_guard.py", libraries)
    (libraries / "guard.pth").write_text("import network_guard")
    return root / "bin"


@pytest.fixture
def user(installation, tmp_path):
    """A user with an empty home, temp folder and current folder."""
    home, temp, work, log = (tmp_path / name for name in ("home", "temp", "work", "network.log"))
    for folder in (home, temp, work):
        folder.mkdir()
    log.touch()
    env = {"PATH": os.defpath, "HOME": str(home), "TMPDIR": str(temp), "NETWORK_LOG": str(log)}
    env |= {name: value for name, value in os.environ.items() if name.startswith(("OMP_", "LD_LIBRARY_PATH"))}

    def mmga(*arguments):
        run = subprocess.run([installation / "mmga", *arguments], cwd=work, env=env, capture_output=True, text=True)
        assert (run.returncode, run.stderr) == (0, "")
        return run.stdout

    return SimpleNamespace(
        mmga=mmga,
        work=work,
        env=env,
        network=lambda: set(log.read_text().splitlines()),
        litter=lambda: [*home.rglob("*"), *temp.rglob("*")],
    )


def assert_only_loopback(network):
    assert "socket.connect 127.0.0.1" in network
    assert {line.split(" ", 1)[1] for line in network} == {"127.0.0.1"}


def test_the_sdist_holds_real_files(sdist):
    with tarfile.open(sdist) as archive:
        members = archive.getmembers()

    assert [member.name for member in members if not (member.isfile() or member.isdir())] == []
    assert any(member.name.endswith("/mmga/scp/node.py") for member in members)


def test_the_wheel_holds_every_file_of_every_package(wheel):
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}

    sources = (path for package in PACKAGES for path in (CHECKOUT / package).rglob("*") if path.is_file())
    expected = {f"mmga/{path.relative_to(CHECKOUT)}" for path in sources if path.suffix != ".pyc"}
    assert held == expected | {"mmga/__init__.py", "mmga/py.typed"}
    assert {"mmga/conf/default.toml", "mmga/weights/manifest.json", "mmga/scp/ledger/env.py"} <= held
    assert {Path(name).parent.name for name in held if name.endswith(".safetensors")} == {"weights"}
    assert wheel.stat().st_size < 60e6


def test_demo(user):
    printed = user.mmga("demo")

    folder = user.work / "mmga-demo/study-1"
    report = pydicom.dcmread(folder / "report.dcm")
    assert "phantom" in printed.splitlines()[0]
    assert f"The PACS got: {report.ContentSequence[0].TextValue}" in printed
    assert (flags(report), report.PatientName) == (LEFT_FLAGGED, "PHANTOM^GENERATED")
    assert Image.open(folder / "key-image.png").tobytes() == pydicom.dcmread(folder / "image-1.dcm").PixelData
    assert list(folder.parent.iterdir()) == [folder]
    assert_only_loopback(user.network())
    assert user.litter() == []


def test_serve(user, installation, orthanc, phantom_folder):
    with serving_node(user.work, pacs=orthanc, executable=installation / "mmga", env=user.env) as port:
        storescu(phantom_folder, port=port)
        wait_for_deliveries(user.work, 1)

    assert [flags(result) for result in orthanc.datasets() if result.Modality == "SR"] == [LEFT_FLAGGED]
    assert_only_loopback(user.network())
    assert user.litter() == []


def test_analyze(user, phantom_folder):
    (study,) = records(user.mmga("analyze", phantom_folder, "--json", "--out", "out"))

    assert flags(pydicom.dcmread(user.work / study["files"][0])) == LEFT_FLAGGED
    assert user.network() == set()
    assert user.litter() == []
