"""Train VGG-16 and each YOLOv3 on the simulated slices."""

from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from mmga.common.errors import MmgaError
from mmga.common.files import write_then_rename
from mmga.inference.backend.box_decoding import in_float32
from mmga.inference.backend.runtime import AnyNetwork, Runtime
from mmga.inference.backend.ultralytics_import import v8DetectionLoss
from mmga.inference.paper.images import to_input
from mmga.inference.paper.method import VGG_NAME
from mmga.inference.scoring.random_forest import Indices
from mmga.training.data.dataset import Source
from mmga.training.learning.bundling import encode
from mmga.training.learning.fitting import fit
from mmga.training.learning.workspace import Workspace
from mmga.training.paper.initial_weights import starting_network
from mmga.training.paper.recipe import PaperRecipe
from mmga.training.paper.slices import SliceBatch, Slices

SliceLoss = Callable[[SliceBatch], Tensor]
_FROZEN_LAYERS = 10
"""VGG-16's first two blocks stay as ImageNet left them. Their gradients would take most of the memory."""
_SHARE_OF_NEGATIVES = 0.6


def weights_path(name: str, workspace: Workspace) -> Path:
    """There once that network is trained, as the bundle will hold it."""
    return workspace.path("networks", f"{name}.safetensors")


def trained(network: AnyNetwork, name: str, workspace: Workspace) -> AnyNetwork:
    """Fill ``network`` with the workspace's trained weights of this name, and give it back."""
    network.load_state_dict(safetensors.torch.load_file(weights_path(name, workspace)))
    return network.eval()


def run_stage(name: str, sources: Sequence[Source], workspace: Workspace, recipe: PaperRecipe) -> None:
    """Train one network into the workspace, unless it is there. Raises :class:`MmgaError` if slices are too few.

    Each step's images follow from the seed and its number alone, so a resumed run sees what an unbroken one does.
    """
    path = weights_path(name, workspace)
    if path.exists():
        return
    slices = Slices(sources, workspace)
    runtime = workspace.runtime()
    kinds = kinds_for(name, slices, recipe)
    if not all(map(len, kinds)):
        raise MmgaError(f"the detectors' patients gave too few slices for {name}: train with more data")
    network = runtime.place(starting_network(name, recipe), training=True)
    if name == VGG_NAME:
        network.get_submodule("features")[:_FROZEN_LAYERS].requires_grad_(False)  # type: ignore[index]
    loss_of = vgg_loss(network, runtime) if name == VGG_NAME else yolo_loss(network, runtime)
    size = recipe.batch(name)

    def loss_at(step: int) -> Tensor:
        rng = recipe.rng(name, step + 1)
        drawn = np.concatenate([rng.choice(kind, size // 2) for kind in kinds])
        return loss_of(slices.batch(drawn).varied(rng))

    fit(network, loss_at, recipe.schedule(name), checkpoint=workspace.checkpoint(name), log=workspace.log(name))
    with write_then_rename(path) as temporary:
        temporary.write_bytes(encode(network))
    workspace.checkpoint(name).unlink()  # A detector's takes 1.2 GB.


def kinds_for(name: str, slices: Slices, recipe: PaperRecipe) -> tuple[Indices, Indices]:
    """Half of a batch comes from each. The detectors share their positives, and each has its own negatives."""
    if name == VGG_NAME:
        return np.concatenate([slices.positives, slices.negatives]), slices.elsewhere
    shuffled = recipe.rng(name).permutation(slices.negatives)
    return slices.positives, shuffled[: round(len(shuffled) * _SHARE_OF_NEGATIVES)]


def vgg_loss(network: nn.Module, runtime: Runtime) -> SliceLoss:
    """Give the function from a batch to the cross-entropy of whether each slice is of interest."""

    def loss(batch: SliceBatch) -> Tensor:
        with runtime.autocast():
            logits = network(to_input(batch.images, runtime))
        return functional.binary_cross_entropy_with_logits(logits, logits.new_tensor(batch.of_interest))

    return loss


def yolo_loss(network: nn.Module, runtime: Runtime) -> SliceLoss:
    """Ultralytics' own, for each image, with more weight on whether there is a lesion than on its box.

    Its defaults pick cells by the sixth power of their box's IoU. For a small lesion that leaves one cell, or none, to
    learn that it is there. Here every cell on it aims at the root of its IoU.
    """
    network.args = SimpleNamespace(box=2.0, cls=4.0, dfl=0.5)  # type: ignore[assignment]
    criterion = v8DetectionLoss(network)
    criterion.assigner.alpha = 0.0
    criterion.assigner.beta = 1.0
    criterion.assigner.register_forward_hook(_root_of_target_scores)

    def loss(batch: SliceBatch) -> Tensor:
        with runtime.autocast():
            output = network(to_input(batch.images, runtime))
        boxes = torch.from_numpy(batch.boxes).to(runtime.device)
        image, side = torch.nonzero(~boxes[..., 0].isnan(), as_tuple=True)
        low, high = boxes[image, side].chunk(2, dim=1)
        truth = {"batch_idx": image, "cls": side, "bboxes": torch.cat([(low + high) / 2, high - low], dim=1)}
        total: Tensor = criterion(in_float32(output), truth)[0].sum() / len(boxes)
        return total

    return loss


def _root_of_target_scores(_assigner: nn.Module, _inputs: object, targets: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    labels, boxes, scores, *others = targets
    return labels, boxes, scores.sqrt(), *others
