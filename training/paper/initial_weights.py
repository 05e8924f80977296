"""The weights that VGG-16 and the detectors start from. Only safetensors are read: nothing is unpickled."""

import hashlib
from pathlib import Path

import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from torch import nn

from mmga.common.errors import MmgaError
from mmga.inference.backend.loading import load_network
from mmga.inference.paper.detectors import build_yolov3
from mmga.inference.paper.method import VGG_NAME
from mmga.inference.paper.slices_of_interest import Vgg16
from mmga.training.paper.recipe import PaperRecipe
from mmga.training.paper.yolo_init import initialise
from mmga.weights.manifest import Bundle

IMAGENET_VGG = "timm/vgg16.tv_in1k"


def download_vgg() -> Path:
    """Give the path of ImageNet's VGG-16, downloaded once. Raises :class:`MmgaError` if it cannot be had."""
    try:
        return Path(hf_hub_download(IMAGENET_VGG, "model.safetensors"))
    except OSError:
        raise MmgaError(f"cannot download {IMAGENET_VGG} from Hugging Face: name a copy of it with --vgg") from None


def starting_network(name: str, recipe: PaperRecipe) -> nn.Module:
    """Give the named network with its first weights. As in the paper, all five detectors start alike.

    Raises :class:`MmgaError` if the file that the recipe names does not fit.
    """
    torch.manual_seed(recipe.seed)
    network = Vgg16() if name == VGG_NAME else build_yolov3()
    if recipe.start:
        load_network(network, Bundle.open(recipe.start), name)
    elif name == VGG_NAME:
        _fill(network, recipe.vgg or download_vgg(), "VGG-16", fresh=("image_px", "classify."))
    elif recipe.yolo:
        _fill(network, recipe.yolo, "YOLOv3", fresh=tuple(f"model.28.cv3.{level}.2." for level in range(3)))
    else:
        initialise(network, recipe.image_px)
    if isinstance(network, Vgg16):
        network.image_px.fill_(recipe.image_px)
    return network


def describe(recipe: PaperRecipe) -> dict[str, str | None]:
    """A hash for each source of starting weights that the site named."""
    start = Bundle.open(recipe.start) if recipe.start else None
    if start and start.manifest.recipe != "paper":
        raise MmgaError(f"the bundle in {start.folder} holds no VGG-16 or YOLOv3: --start needs one of this recipe")
    return {"start": start.hash if start else None, "vgg": _hash(recipe.vgg), "yolo": _hash(recipe.yolo)}


def _hash(path: Path | None) -> str | None:
    if path is None:
        return None
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise MmgaError(f"cannot read {path}: {error.strerror}") from None


def _fill(network: nn.Module, path: Path, kind: str, *, fresh: tuple[str, ...]) -> None:
    """Take all from the file but the layers that name its own classes."""
    try:
        saved = safetensors.torch.load_file(path)
    except safetensors.SafetensorError:
        raise MmgaError(f"{path} is not a safetensors file. A .pt file is a pickle, and is never opened") from None
    wanted = {key: value for key, value in network.state_dict().items() if not key.startswith(fresh)}
    wrong = [key for key, value in wanted.items() if key not in saved or saved[key].shape != value.shape]
    if wrong:
        raise MmgaError(f"{path} is not a {kind}: it has no {wrong[0]} of the shape {list(wanted[wrong[0]].shape)}")
    network.load_state_dict({key: saved[key] for key in wanted}, strict=False)
