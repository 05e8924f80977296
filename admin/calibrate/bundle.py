"""Copy a bundle with other thresholds, and a model card that says so."""

import re
from collections.abc import Sequence
from pathlib import Path

from mmga.common.errors import MmgaError
from mmga.inference.data.findings import Algorithm
from mmga.weights.manifest import MANIFEST_NAME, Bundle, Curve, Thresholds, network_path

_CARD_NAME = "MODEL_CARD.md"
_PLOT_NAME = "site-roc.svg"
_FROM_TRAINING = """\
# The card from training

**What follows was written before calibration.** The networks are the same, so their data and AUC still hold. Its
thresholds are no longer in use, and no figure that depends on one holds for this bundle: sensitivity, specificity, PPV,
NPV and any other count of flags. What it says of tests leaves out the studies above.

"""


def write_calibrated(
    bundle: Bundle, thresholds: Thresholds, curve: Curve, *, figures: Sequence[str], plot: str, out: Path
) -> None:
    """Copy ``bundle`` into ``out`` with these thresholds and this curve. The lines in ``figures`` go into its card,
    with the SVG ``plot``.

    Raises :class:`MmgaError` unless ``out`` is new or empty, so no bundle is overwritten. The manifest is written
    last, so a partial copy does not open. The copy's blend is the scorer that was calibrated. The other scorers
    keep the tunings from training.
    """
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise MmgaError(f"{out} exists already, and is left as it is: name a new folder with --out")
    manifest = bundle.manifest.model_copy(update={"thresholds": thresholds, "curve": curve})
    if manifest.held_out and manifest.held_out.source == "site data":
        # The patients whom learning from reads held out may have set these thresholds. Their AUC still holds.
        validation = manifest.validation | {"scan_auc": manifest.held_out.auc.value}
        manifest = manifest.model_copy(update={"held_out": None, "validation": validation})
    files = {network_path(out, network): bundle.read(network) for network in manifest.sha256}
    files[out / _CARD_NAME] = _card(bundle, figures).encode()
    files[out / _PLOT_NAME] = plot.encode()
    files[out / MANIFEST_NAME] = f"{manifest.model_dump_json(indent=2)}\n".encode()
    out.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        with path.open("xb") as file:
            file.write(content)


def _card(bundle: Bundle, figures: Sequence[str]) -> str:
    """The section of an earlier calibration is dropped."""
    lines = [
        f"# Model card: bundle {bundle.hash[:12]}, calibrated",
        "",
        f"**{Algorithm.of(bundle, 'A').notice}**",
        "",
        "`mmga calibrate` derived this bundle's thresholds, the new ones below, from a site's own studies and truth.",
        "",
        *(f"    {line}" for line in figures),
        "",
        f"![The ROC curve of the site's studies]({_PLOT_NAME})",
        "",
    ]
    path = bundle.folder / _CARD_NAME
    if path.exists():
        trained = path.read_text(encoding="utf-8", errors="replace").rpartition(_FROM_TRAINING)[2]
        trained = re.sub(r"(?m)^Thresholds:", "Thresholds from training, no longer in use:", trained)
        lines.append(_FROM_TRAINING + trained)
    return "\n".join(lines)
