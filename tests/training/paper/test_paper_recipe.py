"""``mmga train --recipe paper``, in this process and with narrow detectors, so that it takes seconds."""

import numpy as np
import pytest
import safetensors.torch
import torch

from mmga.common.errors import MmgaError
from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.findings import Side, Verdict
from mmga.inference.paper.detectors import build_yolov3
from mmga.inference.paper.images import to_input
from mmga.inference.paper.method import VGG_NAME, YOLO_NAMES
from mmga.inference.paper.slices_of_interest import Vgg16
from mmga.inference.pipeline import Pipeline
from mmga.training.data.dataset import Source, Split
from mmga.training.learning.workspace import Workspace
from mmga.training.paper import initial_weights, stages
from mmga.training.paper.initial_weights import starting_network
from mmga.training.paper.recipe import PaperRecipe
from mmga.training.paper.slices import SliceBatch, Slices
from mmga.training.phantom import make_phantom
from mmga.weights.manifest import Bundle
from support.jobs import jobs_in_this_process
from support.narrow_yolo import narrow_yolo
from support.scans import phantom
from support.volumes import save_nifti, stack_of, study_of


@pytest.fixture(autouse=True)
def _quick_and_offline(monkeypatch):
    def refuse(*_):
        raise OSError

    narrow_yolo(monkeypatch)
    jobs_in_this_process(monkeypatch)
    monkeypatch.setattr(initial_weights, "hf_hub_download", refuse)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """One short phantom, under the names of the fewest patients that training takes."""
    folder = tmp_path_factory.mktemp("data")
    body = make_phantom(seed=10, spacing_mm=(2.5, 2.5, 2.5))
    body = body.crop(body.window((0, 30, 0), (100, 90, 55)))
    names = (f"phantom-{number}" for number in range(1000))
    for role in (Split.DETECTORS, Split.TUNING, Split.TUNING, Split.TEST):
        save_nifti(body, folder, next(name for name in names if Source(name, folder, None).role is role))
    return folder


def test_training_resumes_and_writes_a_whole_bundle_that_is_served(data, tmp_path, mmga, monkeypatch):
    safetensors.torch.save_file(Vgg16().state_dict(), tmp_path / "vgg.safetensors")
    arguments = ["train", data, "--recipe", "paper", "--image-px", 32, "--effort", 0.001, "--vgg", "vgg.safetensors"]
    monkeypatch.setattr(PaperRecipe, "_scaled", lambda *_: 1)
    workspace = Workspace(tmp_path / "mmga-training")
    fit = stages.fit

    def stop_at_a_checkpoint(*given, checkpoint, log):
        fit(*given, checkpoint=checkpoint, log=log)
        if checkpoint.stem == YOLO_NAMES[0]:
            raise MmgaError("stopped")

    monkeypatch.setattr(stages, "fit", stop_at_a_checkpoint)
    assert "stopped" in mmga(*arguments).stderr
    monkeypatch.setattr(stages, "fit", fit)
    result = mmga(*arguments)
    assert (result.returncode, result.stderr) == (0, "")
    assert [len(workspace.log(name).read_text().split()) for name in (VGG_NAME, YOLO_NAMES[0])] == [1, 1]

    bundle = Bundle.open(tmp_path / "mmga-bundle")
    shipped = Bundle.open()
    hashes = bundle.manifest.sha256
    assert len({hashes[name] for name in YOLO_NAMES}) == 5
    assert all(hashes.get(name) == shipped.manifest.sha256.get(name) for name in ("detector-1", "labeller", "unet"))
    card = (bundle.folder / "MODEL_CARD.md").read_text()
    assert "at 32 pixels" in card
    assert "| detectors | VGG-16 and the five YOLOv3 | 1 | 0 |" in card

    examined = Pipeline(bundle).analyze(study_of(stack_of(phantom(left=25))), 1e-9)
    assert examined.algorithm.bundle_hash == bundle.hash
    assert examined.left.verdict is Verdict.FLAGGED
    assert len(examined.left.evidence.z_mm) == len(phantom().hu)  # This VGG-16 has not learnt to leave any out.

    slices = Slices([Source(path.stem, path, None) for path in (workspace.folder / "slices").iterdir()], workspace)
    boxes = slices.batch(slices.positives).boxes
    assert not (boxes[:, list(Side).index(Side.LEFT), 2] < 0.5).any()
    assert not (boxes[:, list(Side).index(Side.RIGHT), 0] > 0.5).any()
    first, second = (stages.kinds_for(name, slices, PaperRecipe()) for name in YOLO_NAMES[:2])
    assert np.array_equal(first[0], second[0])
    assert set(first[1]) != set(second[1])
    assert "holds a run with other volumes or options" in mmga(*arguments, "--seed", 1).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--image-px 64", "need --recipe paper"),
        ("--recipe paper --image-px 100", "a multiple of 32 up to 1024, not 100"),
        ("--recipe paper --start shipped", "holds no VGG-16 or YOLOv3"),
        ("--recipe paper --vgg missing", "cannot read missing"),
        ("--recipe paper --yolo weights.pt", "weights.pt is not a safetensors file"),
        ("--recipe paper --vgg other.safetensors", "is not a VGG-16: it has no features.0.weight"),
        ("--recipe paper", "name a copy of it with --vgg"),
    ],
)
def test_bad_options_are_refused_before_any_work(data, tmp_path, mmga, options, message):
    torch.save({"features.0.weight": torch.zeros(1)}, tmp_path / "weights.pt")
    safetensors.torch.save_file({"features.0.weight": torch.zeros(1)}, tmp_path / "other.safetensors")
    result = mmga("train", data, *options.split())
    assert (result.returncode, message in result.stderr) == (1, True)
    assert not list(tmp_path.glob("mmga-training/*.json"))


def test_a_detector_starts_from_a_checkpoint_with_other_classes(tmp_path):
    saved = {key: value.clone() for key, value in build_yolov3().state_dict().items()}
    saved["model.28.cv3.0.2.bias"] = torch.zeros(80)
    path = tmp_path / "coco.safetensors"
    safetensors.torch.save_file(saved, path)
    started = starting_network(YOLO_NAMES[0], PaperRecipe(seed=1, yolo=path)).state_dict()
    assert torch.equal(started["model.0.conv.weight"], saved["model.0.conv.weight"])
    assert started["model.28.cv3.0.2.bias"].shape == (2,)


@pytest.mark.parametrize("grey", [70, 130, 200])
def test_a_new_detector_sees_a_faint_edge_beside_that_of_the_field(grey):
    """Whatever the slice's maximum has made of soft tissue. The step is about that from fat to a mass."""
    images = np.zeros((1, 64, 64), np.uint8)
    images[:, 6:58, 6:58] = grey
    images[:, 24:40, 24:40] += grey // 10
    with torch.no_grad():
        network = starting_network(YOLO_NAMES[0], PaperRecipe(image_px=64))
        features = network.model[:2](to_input(images, Runtime.choose("cpu")).float())[0]
    change = (features - features[:, 8:9, 8:9]).norm(dim=0)
    assert change[16, 11:14].max() > 0.4 * change[16, 2:5].max()


def test_the_cells_on_a_small_lesion_learn_that_it_is_there():
    """It is narrower than a cell, and lies between the centres of four."""
    runtime = Runtime.choose("cpu")
    scores = []
    network = starting_network(YOLO_NAMES[0], PaperRecipe(image_px=64))
    network.register_forward_hook(lambda _, __, raw: scores.append(raw["scores"]))
    boxes = np.tile(np.float32([[37, 21, 43, 27], [np.nan] * 4]) / 64, (2, 1, 1))
    images = np.random.default_rng(0).integers(256, size=(2, 64, 64), dtype=np.uint8)
    loss = stages.yolo_loss(network, runtime)(SliceBatch(images, boxes, np.ones(2, bool)))
    (slopes,) = torch.autograd.grad(loss, scores)
    assert (slopes[:, 0, :64].unflatten(1, (8, 8))[:, 2:4, 4:6] < 0).all()
    assert (slopes[:, 1] > 0).all()


def test_boxes_move_with_their_images():
    images = np.zeros((20, 128, 128), np.uint8)
    images[:, 32:64, 80:96] = 255
    boxes = np.tile([[80, 32, 96, 64], [np.nan] * 4], (20, 1, 1)) / 128
    batch = SliceBatch(images, boxes, np.ones(20, bool)).varied(np.random.default_rng(0))
    assert np.isnan(batch.boxes[:, 1]).all()
    for image, box in zip(batch.images, batch.boxes[:, 0], strict=True):
        y, x = np.nonzero(image > 127)
        assert box * 128 == pytest.approx([x.min(), y.min(), x.max() + 1, y.max() + 1], abs=0.6)
