"""The whole loop, with a real node, console and networks. It is too small to prove fewer errors."""

import importlib
from statistics import mean

from mmga.admin.learn.cases import gather_cases
from mmga.conf.settings import load_settings
from mmga.inference.backend.loading import load_network
from mmga.inference.backend.runtime import Runtime
from mmga.inference.segmentation.roi import Roi, segment
from mmga.inference.segmentation.unet import UNet
from mmga.training.data.body import Body
from mmga.training.data.teaching_case import SPACING_MM, TeachingCase
from mmga.training.from_reads.case_bodies import CaseVolume
from mmga.weights.manifest import Bundle
from support.shared import CHECKOUT, shared_path


def separation(bundle, sides):
    """How far the U-Net's mean peak on the lesions lies above that on the normal glands, in logits."""
    runtime = Runtime.choose("cpu")
    unet = runtime.place(load_network(UNet(), bundle, "unet"))
    peaks = {True: [], False: []}
    for side in sides:
        case = TeachingCase.load(side.path)
        volume = CaseVolume(Body(case.hu, case.marked, SPACING_MM), threads=runtime.threads)
        peaks[side.lesion].append(segment(Roi.around(volume, case.side, case.gland_mm, 0), unet, runtime).peak)
    return mean(peaks[True]) - mean(peaks[False])


def test_a_site_validates_signs_trains_shadows_promotes_and_validates_again(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "benchmarks")
    loop = importlib.import_module("learning_loop")

    outcome = loop.run(shared_path("ct"), loop.SIZES["small"], tmp_path, patients=tmp_path / "patients")

    new = Bundle.open(tmp_path / "bundle")
    assert outcome.bundles == (Bundle.open().hash, new.hash)
    assert new.hash != Bundle.open().hash
    assert (new.manifest.site_learning.patients, new.manifest.site_learning.lesions) == (3, 3)
    assert outcome.teaching_cases > outcome.signed_studies
    assert outcome.public_errors.total
    sides, _ = gather_cases(load_settings(tmp_path / "mmga.toml"))
    assert separation(new, sides) > separation(Bundle.open(), sides) + 0.25
    assert "failed" not in (tmp_path / "node.log").read_text()
