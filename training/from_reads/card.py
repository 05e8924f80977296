"""The model card of a bundle that learnt from a site's reads."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from mmga.inference.data.findings import Algorithm, Verdict
from mmga.training.evaluation.pages import CARD_NAME
from mmga.training.from_reads.comparison import HeldOutComparison, PairedCount
from mmga.weights.manifest import Bundle


def figures_of(comparison: HeldOutComparison) -> dict[str, PairedCount]:
    """Give the counts by which the two bundles are compared, each under its name."""
    return {
        "Errors on real glands": comparison.real_errors,
        "Lesions called clear": comparison.of_real(lesion=True, verdict=Verdict.NOT_FLAGGED),
        "Lesions not assessed": comparison.of_real(lesion=True, verdict=Verdict.NOT_ASSESSED),
        "Normal glands flagged": comparison.of_real(lesion=False, verdict=Verdict.FLAGGED),
        "Normal glands not assessed": comparison.of_real(lesion=False, verdict=Verdict.NOT_ASSESSED),
        "Errors on simulated cases": comparison.simulated_errors,
        "Glands cut in half and called clear": comparison.cut_called_clear,
    }


def write_card(bundle: Bundle, served: Bundle, comparison: HeldOutComparison, *, seed: int, effort: float) -> None:
    """Write the card into ``bundle``. That of ``served`` follows it, for the earlier data and their credits."""
    earlier = served.folder / CARD_NAME
    templates = FileSystemLoader(Path(__file__).with_name("templates"))
    environment = Environment(loader=templates, undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    card = environment.get_template("model_card.md").render(
        bundle=bundle,
        manifest=bundle.manifest,
        learning=bundle.manifest.site_learning,
        notice=Algorithm.of(bundle, "A").notice,
        comparison=comparison,
        figures=figures_of(comparison),
        seed=seed,
        effort=effort,
        earlier=earlier.read_text(encoding="utf-8", errors="replace") if earlier.exists() else None,
    )
    (bundle.folder / CARD_NAME).write_text(card, encoding="utf-8")
