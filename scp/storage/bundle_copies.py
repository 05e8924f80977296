"""The node's own copies of the bundles that an admin names. The folder that was named may change or go."""

import hashlib
from pathlib import Path

from mmga.common.errors import MmgaError
from mmga.common.files import make_folder, write_then_rename
from mmga.scp.storage.data_dir import DataFolder
from mmga.weights.manifest import MANIFEST_NAME, Bundle, network_path

_CARD_NAME = "MODEL_CARD.md"


def digest_of(bundle: Bundle) -> str:
    """A name for all of a bundle. Unlike its hash, it changes with the thresholds."""
    return hashlib.sha256(bundle.manifest.model_dump_json().encode()).hexdigest()[:16]


def keep_copy(source: Path, data: DataFolder) -> str:
    """Copy the bundle in ``source`` into the data folder, and return its digest.

    Raises :class:`MmgaError` if the bundle is damaged, or the copy cannot be written.
    """
    bundle = Bundle.open(source)
    digest = digest_of(bundle)
    copy = data.bundles / digest
    files = {network_path(copy, network): bundle.read(network) for network in bundle.manifest.sha256}
    try:
        if (source / _CARD_NAME).exists():
            files[copy / _CARD_NAME] = (source / _CARD_NAME).read_bytes()
        files[copy / MANIFEST_NAME] = bundle.manifest.model_dump_json().encode()  # Last, so that a part does not open.
        make_folder(copy)
        for path, content in files.items():
            if path.exists() and path.read_bytes() == content:  # So a start needs no room on the disk.
                continue
            with write_then_rename(path, durable=True) as temporary:
                temporary.write_bytes(content)
    except OSError as error:
        raise MmgaError(f"cannot copy the bundle to {copy}: {error.strerror}") from None
    return digest
