"""An evaluation for people: JSON, one HTML page with plots, and a bundle's model card."""

import base64
import io
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape
from matplotlib.figure import Figure as Plot
from sklearn.metrics import roc_curve

from mmga.inference.data.findings import Algorithm, Verdict
from mmga.training.data.dataset import Source, Split
from mmga.training.evaluation.bootstrap import Figure
from mmga.training.evaluation.detection_metrics import SERVED
from mmga.training.evaluation.evaluate import Evaluation
from mmga.training.evaluation.outcomes import CaseResult, SideOutcome

CARD_NAME = "MODEL_CARD.md"
_TEMPLATES = Path(__file__).with_name("templates")
_GALLERY = 12


def write_evaluation(evaluation: Evaluation, folder: Path) -> Path:
    """Write ``evaluation.json`` and ``evaluation.html``, and return the page. It holds images of the patients."""
    folder.mkdir(parents=True, exist_ok=True)
    counts = evaluation.measures.counts()
    summary = {
        "bundle_hash": evaluation.bundle.hash,
        "lesions": "simulated, but for the real scans" if evaluation.real_scans else "simulated",
        "set": evaluation.role,
        "patients": evaluation.patients,
        "left_out": evaluation.left_out,
        "cases": len(evaluation.outcomes),
        "thresholds": dict(evaluation.bundle.manifest.thresholds),
        "figures": {
            title: {name: asdict(figure) for name, figure in each.items()} for title, each in evaluation.figures.items()
        },
        "counts_tp_fp_fn_tn": counts,
        "real_slices": evaluation.real_slices and asdict(evaluation.real_slices),
        "real_volumes": [asdict(volume) for volume in evaluation.real_volumes],
    }
    (folder / "evaluation.json").write_text(json.dumps(summary, indent=2) + "\n")
    plots = [_roc_plot(evaluation), _sensitivity_plot(evaluation), _risk_plot(evaluation)]
    page = folder / "evaluation.html"
    _render(
        _TEMPLATES / "evaluation.html", page, evaluation, counts=counts, plots=plots, gallery=_worst_errors(evaluation)
    )
    return page


def write_model_card(
    evaluation: Evaluation, sources: Sequence[Source], templates: Path = _TEMPLATES, **values: object
) -> None:
    """Write the card into the bundle's folder. ``values`` are those that the template needs of the recipe."""

    def count(role: Split, *, labelled: bool) -> int:
        return len({each.patient for each in sources if each.role is role and each.labelled == labelled})

    patients = {role: (count(role, labelled=True), count(role, labelled=False)) for role in Split}
    public = any(source.listed for source in sources)
    path = evaluation.bundle.folder / CARD_NAME
    _render(templates / "model_card.md", path, evaluation, patients=patients, public=public, **values)


def _render(template: Path, path: Path, evaluation: Evaluation, **values: object) -> None:
    environment = Environment(
        loader=FileSystemLoader(template.parent),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(estimate=_estimate, base64=lambda content: base64.b64encode(content).decode())
    notice = Algorithm.of(evaluation.bundle, "A").notice
    text = environment.get_template(template.name).render(evaluation=evaluation, notice=notice, **values)
    path.write_text(text, encoding="utf-8")


def _estimate(figure: Figure) -> str:
    return "no cases" if figure.value is None else f"{figure.value:.3f} ({figure.low:.3f} to {figure.high:.3f})"


def _worst_errors(evaluation: Evaluation) -> dict[str, list[tuple[CaseResult, SideOutcome]]]:
    threshold = evaluation.bundle.manifest.thresholds.A
    sides = [(outcome, side) for outcome in evaluation.outcomes for side in outcome.sides]
    sides.sort(key=lambda pair: pair[1].score or 0)
    clear, flagged, unassessed = (
        [(outcome, side) for outcome, side in sides if side.verdict(threshold) is verdict]
        for verdict in (Verdict.NOT_FLAGGED, Verdict.FLAGGED, Verdict.NOT_ASSESSED)
    )
    gallery = {
        "Lesions called clear": [pair for pair in clear if pair[1].truth.lesion],
        "Cut-off glands called clear": [pair for pair in clear if pair[1].truth.share < 1],
        "Normal glands flagged": [pair for pair in flagged[::-1] if not pair[1].truth.lesion],
        "Whole glands not assessed": [pair for pair in unassessed if pair[1].truth.share == 1],
    }
    return {title: pairs[:_GALLERY] for title, pairs in gallery.items()}


def _roc_plot(evaluation: Evaluation) -> bytes:
    plot = Plot(figsize=(5, 4.5), layout="constrained")
    axes = plot.add_subplot(xlabel="Share of normal scans flagged", ylabel="Share of abnormal scans flagged")
    truth, scores = evaluation.measures.roc_scores()
    if len(set(truth)) == 2:
        for name, each in scores.items():
            axes.plot(*roc_curve(truth, each)[:2], label=name)
        false_rate, true_rate, thresholds = roc_curve(truth, scores[SERVED], drop_intermediate=False)
        for name, threshold in evaluation.bundle.manifest.thresholds:
            at = (thresholds >= threshold).sum() - 1
            axes.plot(false_rate[at], true_rate[at], "ko")
            axes.annotate(name, (false_rate[at], true_rate[at]), (5, -12), textcoords="offset points")
        axes.legend(loc="lower right")
    axes.set_title("ROC, on simulated lesions")
    return _png(plot)


def _sensitivity_plot(evaluation: Evaluation) -> bytes:
    plot = Plot(figsize=(5, 4.5), layout="constrained")
    axes = plot.add_subplot(xlim=(0, 1.02), title="Sensitivity at A, on simulated lesions")
    for name, figure in reversed(evaluation.figures["Sensitivity at point A"].items()):
        if figure.value is not None and figure.low is not None and figure.high is not None:
            axes.plot([figure.low, figure.high], [name, name], "C0-", [figure.value], [name], "C0o")
    return _png(plot)


def _risk_plot(evaluation: Evaluation) -> bytes:
    plot = Plot(figsize=(5, 4.5), layout="constrained")
    axes = plot.add_subplot(xlabel="Coverage: share of whole glands below A called clear", xlim=(0, 1.02))
    axes.set(ylabel="Risk: share of those with a lesion", title="Risk against coverage, on simulated lesions")
    axes.plot(*evaluation.measures.risk_against_coverage())
    coverage, risk, _ = evaluation.figures["Abstention, on whole glands below point A"].values()
    if coverage.value and risk.value is not None:
        axes.plot(coverage.value, risk.value, "ko")
    return _png(plot)


def _png(plot: Plot) -> bytes:
    content = io.BytesIO()
    plot.savefig(content, format="png", dpi=110)
    return content.getvalue()
