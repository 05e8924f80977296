import hashlib
import json
import shutil

import pytest
import safetensors.numpy

from mmga.common.errors import BundleError
from mmga.conf.schema import InferenceSettings
from mmga.inference.data.findings import Algorithm
from mmga.inference.pipeline import Pipeline
from mmga.inference.scoring.fusion import FROM_THE_IMAGE
from mmga.weights.manifest import SHIPPED_BUNDLE, Bundle
from support.scans import phantom
from support.volumes import stack_of, study_of


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(SHIPPED_BUNDLE, tmp_path / "bundle")


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_the_shipped_bundle_is_whole_small_and_has_five_different_detectors():
    bundle = Bundle.open()
    bundle.verify()
    thresholds = bundle.manifest.thresholds
    assert 0 < thresholds.C <= thresholds.A <= thresholds.B < 1
    assert sum(path.stat().st_size for path in bundle.folder.glob("*.safetensors")) < 60e6
    assert len({digest for name, digest in bundle.manifest.sha256.items() if name.startswith("detector")}) == 5


def test_the_model_card_is_of_these_weights_and_says_what_they_are():
    bundle = Bundle.open()
    card = (SHIPPED_BUNDLE / "MODEL_CARD.md").read_text()
    notice = "Research software, not a medical device. These weights learnt from simulated lesions."
    assert Algorithm.of(bundle, "A").notice == notice
    assert notice in card
    assert bundle.hash[:12] in card


@pytest.mark.parametrize("format_version", [1, 2], ids=["as trained", "as 0.3.0 calibrated it"])
def test_a_bundle_of_format_1_is_refused_as_too_old(copy, format_version):
    def make_old(manifest):
        manifest["format_version"] = format_version
        del manifest["sha256"]["unet"]

    edit_manifest(copy, make_old)
    with pytest.raises(BundleError, match=r"^the bundle in .* is too old \(format 1\): .*mmga train`$"):
        Pipeline(Bundle.open(copy))


def test_a_scorer_that_the_bundle_lacks_is_named(copy):
    edit_manifest(copy, lambda manifest: manifest["scorers"].pop("forest"))
    with pytest.raises(BundleError, match="has no scorer 'forest'"):
        Bundle.open(copy, "forest")
    with pytest.raises(BundleError, match="has no scorer 'forest'"):
        Pipeline(Bundle.open(copy), InferenceSettings(second_opinions=("forest",)))


def test_each_scorer_has_its_own_hash_and_thresholds_and_can_be_shown_beside_another():
    bundles = {name: Bundle.open(None, name) for name in ("mmga", "fusion", "forest")}
    assert len({it.hash for it in bundles.values()}) == len({it.manifest.thresholds for it in bundles.values()}) == 3
    pipeline = Pipeline(bundles["fusion"], InferenceSettings(second_opinions=("mmga", "fusion", "forest")))
    findings = pipeline.analyze(study_of(stack_of(phantom(left=25))), "A")
    assert findings.algorithm.threshold == Bundle.open().manifest.scorers["fusion"].thresholds.A
    assert findings.left.score == findings.left.opinions["fusion"] > findings.right.score
    assert len(set(findings.left.opinions.values())) == 3


def test_the_shipped_fusion_forest_reads_neither_age_nor_sex():
    assert safetensors.numpy.load(Bundle.open().read("fusion"))["feature"].max() < FROM_THE_IMAGE


def test_one_changed_bit_is_refused(copy):
    path = copy / "detector-3.safetensors"
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)
    with pytest.raises(BundleError, match=r"detector-3\.safetensors is damaged"):
        Pipeline(Bundle.open(copy))


@pytest.mark.parametrize("content", [b"not safetensors", None])
def test_a_file_that_is_not_the_network_is_refused_though_its_hash_is_right(copy, content):
    content = content or (copy / "slice-classifier.safetensors").read_bytes()
    (copy / "graph.safetensors").write_bytes(content)
    edit_manifest(copy, lambda manifest: manifest["sha256"].update(graph=hashlib.sha256(content).hexdigest()))
    with pytest.raises(BundleError, match=r"graph in .* does not fit"):
        Pipeline(Bundle.open(copy))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda manifest: manifest.update(format_version=4), "format_version"),
        (lambda manifest: manifest["thresholds"].update(A=1.5), "thresholds: A"),
        (lambda manifest: manifest["sha256"].update({"../other": "0"}), "sha256"),
    ],
)
def test_a_wrong_manifest_names_the_key(copy, change, cause):
    edit_manifest(copy, change)
    with pytest.raises(BundleError, match=cause):
        Bundle.open(copy)
