"""What a worker must share with its node, for a study to get the same report wherever it is analysed."""

import hashlib
from collections.abc import Mapping
from importlib.metadata import version

from mmga.conf.settings import Settings
from mmga.weights.manifest import Bundle

_REPORT_SETTINGS = {"second_opinions", "refine_outlines", "guideline"}
"""The keys of ``[inference]``, beside the bundle's, that a report depends on. Each job has its operating point."""


def build_of(settings: Settings) -> dict[str, str]:
    """Describe this machine's release, weights and settings. Raises :class:`BundleError` for a bad bundle."""
    inference = settings.inference
    bundle = Bundle.open(inference.bundle, inference.scorer)
    return {
        "release": version("mmga"),
        "weights and scorer": bundle.hash[:12],
        "thresholds": hashlib.sha256(bundle.manifest.thresholds.model_dump_json().encode()).hexdigest()[:12],
        **{f"inference.{key}": str(value) for key, value in inference.model_dump(include=_REPORT_SETTINGS).items()},
    }


def difference(worker: Mapping[str, str], node: Mapping[str, str]) -> str | None:
    """Name the first thing in which a worker's build differs from the node's, or give None."""
    for key, value in node.items():
        if worker.get(key) != value:
            return f"it differs from the node in {key}: {worker.get(key)}, and not {value}"
    return None
