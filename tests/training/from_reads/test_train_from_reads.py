"""A few steps on a phantom. ``tests/benchmarks/test_learning_loop.py`` shows that it learns."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from mmga.common.errors import MmgaError
from mmga.inference.data.findings import Side
from mmga.inference.data.volume import Volume
from mmga.training.data.body import GLAND
from mmga.training.data.teaching_case import TeachingCase
from mmga.training.from_reads.case_bodies import CaseVolume
from mmga.training.from_reads.read_sides import ReadSide, is_held_out
from mmga.training.from_reads.train import train_from_reads
from mmga.training.learning import fitting
from mmga.training.learning.workspace import Workspace
from mmga.training.phantom import make_phantom
from mmga.weights.manifest import Bundle


class KilledError(Exception):
    pass


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    """Five patients, who all have the phantom's nodule in one study and its normal gland in another."""
    folder = tmp_path_factory.mktemp("cases")
    body = make_phantom(nodules={Side.LEFT: 25})
    with ThreadPoolExecutor(1) as threads:
        volume = Volume(CaseVolume(body, threads=threads).stack, threads=threads)
        for side in Side:
            case = TeachingCase.cut(volume, side, tuple(body.points_mm(GLAND[side]).mean(axis=0)), None)
            (folder / f"{side}.npz").write_bytes(case.encode())
    names = sorted((f"SECRET{n}" for n in range(20)), key=is_held_out)
    cases = [(name, side) for name in names[:3] + names[-2:] for side in Side]
    return [ReadSide(folder / f"{side}.npz", n, name, side is Side.LEFT) for n, (name, side) in enumerate(cases)]


def train(sides, folder, served=None, *, steps=None, killed_at=None):
    def report(title, done, total):
        if title.startswith("Training"):
            if done == killed_at:
                raise KilledError
            steps.append(done)

    served = served or Bundle.open()
    options = {"out": folder / "out", "workspace": Workspace(folder / "work"), "effort": 0.012, "report": report}
    return train_from_reads(sides, served, threshold=served.manifest.thresholds.A, **options)


def test_a_killed_run_resumes_unless_a_read_changed_and_its_bundle_says_what_it_is(sides, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "_CHECKPOINT_EVERY_S", -1)
    withdrawn = replace(sides[0], study=98)
    newer = replace(sides[0], study=99)
    steps = []
    for cases, killed_at in (([*sides, withdrawn], 2), (sides, 3)):
        with pytest.raises(KilledError):
            train(cases, tmp_path, steps=steps, killed_at=killed_at)
    learnt = train([*sides, newer], tmp_path, steps=steps)
    assert steps == [1, 1, 2, 3]

    shipped = Bundle.open()
    bundle = Bundle.open(tmp_path / "out")
    bundle.verify()
    manifest = bundle.manifest
    assert {name for name, digest in shipped.manifest.sha256.items() if manifest.sha256[name] != digest} == {"unet"}
    assert manifest.thresholds == shipped.manifest.thresholds
    learning = manifest.site_learning
    assert (learning.start, learning.patients, learning.lesions, learning.outlined) == (shipped.hash, 3, 3, 0)
    for held_out in (manifest.held_out, manifest.scorers["fusion"].held_out):
        assert (held_out.source, held_out.patients, held_out.abnormal, held_out.normal) == ("site data", 2, 2, 2)
    assert learnt.comparison.simulated
    assert learning.objections

    card = (bundle.folder / "MODEL_CARD.md").read_text()
    own, _, earlier = card.partition("Its figures are not this bundle's.")
    assert f"**It is not recommended** in place of bundle {shipped.hash[:12]}: {learning.objections[0]}" in own
    assert earlier.strip() == (shipped.folder / "MODEL_CARD.md").read_text().strip()
    left = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {path.parent for path in left} == {bundle.folder}
    assert not [path for path in left if b"SECRET" in path.read_bytes()]

    with pytest.raises(MmgaError, match="holds a bundle already"):
        train(sides, tmp_path)


def test_a_score_that_the_unet_has_no_part_in_is_refused(sides, tmp_path):
    with pytest.raises(MmgaError, match="no part in the served score"):
        train(sides, tmp_path, Bundle.open(scorer="mmga"))
