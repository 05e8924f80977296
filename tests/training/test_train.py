"""``mmga train`` and ``mmga evaluate`` as users run them."""

import json
import re
import shutil
import subprocess
import sys

import psutil
import pytest

from mmga.inference.pipeline import Pipeline
from mmga.training.data.dataset import Source, Split
from mmga.training.phantom import make_phantom
from mmga.weights.manifest import Bundle
from support.commands import MMGA
from support.peers import wait_until
from support.scans import phantom
from support.shared import CHECKOUT, shared_path
from support.volumes import save_boxed, save_nifti, stack_of, study_of


@pytest.fixture(scope="module")
def phantoms(tmp_path_factory):
    """The fewest patients that training takes, one without labels, and a DICOM study with a boxed lesion."""
    folder = tmp_path_factory.mktemp("phantoms")
    wanted = [(Split.DETECTORS, True), (Split.DETECTORS, False), *[(Split.TUNING, True)] * 2, (Split.TEST, True)]
    names = (f"phantom-{number}" for number in range(1000))
    for seed, (role, labelled) in enumerate(wanted, 10):
        name = next(name for name in names if Source(name, folder, None).role is role)
        save_nifti(make_phantom(seed=seed, spacing_mm=(2, 2, 2.5)), folder, name, labelled=labelled)
    name = next(name for name in names if Source(name, folder, None).role is Split.TEST)
    save_boxed(phantom(right=25), folder, name)
    return folder


@pytest.fixture
def network_log(tmp_path, monkeypatch):
    """Every new Python process writes down here each host that it asks for."""
    guard, log = tmp_path / "guard", tmp_path / "network.log"
    guard.mkdir()
    shutil.copy(CHECKOUT / "tests/support/network_guard.py", guard / "sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", str(guard))
    monkeypatch.setenv("NETWORK_LOG", str(log))
    subprocess.run([sys.executable, "-c", "import socket; socket.gethostbyname('127.0.0.1')"], check=True)
    assert log.read_text() == "socket.gethostbyname 127.0.0.1\n"
    log.write_text("")
    return log


def test_training_survives_a_kill_and_writes_a_bundle_with_no_network(phantoms, tmp_path, mmga, network_log):
    arguments = ["train", phantoms, "--start", "shipped", "--effort", "0.001", "--background", "M3"]
    first = tmp_path / "mmga-training" / "checkpoints" / "detector-1.ckpt"
    with subprocess.Popen([MMGA, *arguments], cwd=tmp_path) as process:
        try:
            wait_until(lambda: first.exists() or process.poll() is not None, what="the first detector")
            children = psutil.Process(process.pid).children()
        finally:
            process.kill()
    wait_until(lambda: not any(map(is_at_work, children)), what="its processes to end")
    trained_at = first.stat().st_mtime_ns

    result = subprocess.run([MMGA, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr, network_log.read_text()) == (0, "", "")
    assert first.stat().st_mtime_ns == trained_at
    bundle = Bundle.open(tmp_path / "mmga-bundle")
    assert all(
        digest != Bundle.open().manifest.sha256.get(name)
        for name, digest in bundle.manifest.sha256.items()
        if name not in ("labeller", "orientation")
    )
    assert bundle.read("orientation") == Bundle.open().read("orientation")
    card = (bundle.folder / "MODEL_CARD.md").read_text()
    assert "with four generated phantoms | 1 | 1 |" in card
    assert re.search(r"\| Sensitivity at point A, on the correct side \| [\d.]+ \(.*\) \| 1 \|", card)
    # Ten cases give no steady threshold, so only the order of the scores is known.
    findings = Pipeline(bundle).analyze(study_of(stack_of(phantom(left=25))), "A")
    assert findings.left.evidence.score > findings.right.evidence.score

    other = mmga(*arguments, "--seed", "1")
    assert other.returncode == 1
    assert "holds a run with other volumes or options" in other.stderr


def is_at_work(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_too_few_patients_are_refused(tmp_path, mmga):
    save_nifti(make_phantom(spacing_mm=(6, 6, 5)), tmp_path / "data", "btcv-0005")
    result = mmga("train", "data")
    assert result.returncode == 1
    assert result.stderr == "mmga: too few patients: 0 with labels fell in the tuning set, which needs 2\n"


def test_evaluation_agrees_with_the_model_card(tmp_path, mmga):
    """On the first eight of the card's cases for each patient, whose lesions are simulated."""
    card = (Bundle.open().folder / "MODEL_CARD.md").read_text()
    stated = float(re.search(r"\| Served score \| ([\d.]+) ", card)[1])
    assert stated >= 0.869  # the paper's
    result = mmga("evaluate", shared_path("ct"), "--cases", 8)
    assert (result.returncode, result.stderr) == (0, "")
    folder = tmp_path / "mmga-evaluation"
    summary = json.loads((folder / "evaluation.json").read_text())
    assert (len(summary["patients"]), summary["cases"]) == (14, 14 * (1 + 8))
    assert summary["figures"]["Scan AUC"]["Served score"]["value"] == pytest.approx(stated, abs=0.06)
    assert summary["figures"]["Coverage, at point A"]["Glands outside the scan called not_flagged"]["value"] == 0
    assert [volume["verdict"] for volume in summary["real_volumes"]] == ["flagged"] * 3
    assert summary["real_slices"]["count"] == 9
    assert f"centred on the\nlesion in {summary['real_slices']['boxed']}," in card
    assert "Every lesion on this page is simulated" in (folder / "evaluation.html").read_text()
    assert len(list(folder.iterdir())) == 2
