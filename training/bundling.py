"""Write trained networks as a bundle."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from torch import nn

from mmga.weights.manifest import MANIFEST_NAME, Bundle, Manifest, Thresholds, network_path


def write_bundle(
    folder: Path, networks: Mapping[str, nn.Module], *, thresholds: Thresholds, validation: dict[str, float]
) -> Bundle:
    """Kernels are stored in float16, which halves the size and is finer than the bfloat16 that they learnt in."""
    folder.mkdir(parents=True, exist_ok=True)
    hashes = {}
    for name, network in networks.items():
        state = {key: value.half() if value.ndim >= 4 else value for key, value in network.state_dict().items()}
        content = safetensors.torch.save({key: value.cpu().contiguous() for key, value in state.items()})
        network_path(folder, name).write_bytes(content)
        hashes[name] = hashlib.sha256(content).hexdigest()
    manifest = Manifest(
        format_version=1,
        recipe="default",
        simulated_lesions=True,
        sha256=hashes,
        thresholds=thresholds,
        validation=validation,
    )
    (folder / MANIFEST_NAME).write_text(manifest.model_dump_json(indent=2) + "\n")
    return Bundle(folder, manifest)
