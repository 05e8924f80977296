"""Write trained networks and forests as a bundle."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from torch import nn

from mmga.common.files import write_then_rename
from mmga.weights.manifest import MANIFEST_NAME, Bundle, Manifest, network_path


def write_bundle(folder: Path, parts: Mapping[str, nn.Module | bytes], **fields: object) -> Bundle:
    """``parts`` are networks, or safetensors files. ``fields`` are those of :class:`Manifest`, but for its hashes."""
    files = {name: part if isinstance(part, bytes) else encode(part) for name, part in parts.items()}
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    manifest = Manifest.model_validate({"format_version": 3, "sha256": hashes, **fields})
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        network_path(folder, name).write_bytes(content)
    return write_manifest(folder, manifest)


def write_manifest(folder: Path, manifest: Manifest) -> Bundle:
    with write_then_rename(folder / MANIFEST_NAME) as temporary:
        temporary.write_text(manifest.model_dump_json(indent=2) + "\n")
    return Bundle(folder, manifest)


def encode(network: nn.Module) -> bytes:
    """Kernels are stored in float16, which halves the size and is finer than the bfloat16 that they learnt in."""
    state = {key: value.half() if value.ndim >= 4 else value for key, value in network.state_dict().items()}
    return safetensors.torch.save({key: value.cpu().contiguous() for key, value in state.items()})
