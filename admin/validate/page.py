"""A validation as one HTML file, which needs nothing else and is made to be printed."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from mmga.admin.truth.row_numbers import name_rows
from mmga.admin.validate.cases import CONTRAST_MEANINGS, CaseSample, count_studies
from mmga.admin.validate.performance import by_study
from mmga.admin.validate.validation import Validation, scored_columns, wrong_sides, wrong_verdicts
from mmga.common.plural import counted
from mmga.training.thresholds.roc_plot import roc_svg

PAGE_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; form-action 'none'; base-uri 'none'"
"""The page's Content Security Policy: it runs no script, and loads nothing."""


def render_page(validation: Validation, sample: CaseSample) -> str:
    """Return the page for a validation of ``sample``, with a picture of each error whose images can be read."""
    trials = by_study(sample.cases, validation.threshold)
    pictures = []
    for case, error in wrong_verdicts(trials, validation.threshold) + wrong_sides(trials, validation.threshold):
        drawn = {side: sample.draw(case, side) for side in error.sides}
        pictures.append({side: _data_url("image/jpeg", jpeg) for side, jpeg in drawn.items() if jpeg})
    curve = None
    if validation.auc.value is not None:
        scores, abnormal, weights, _ = scored_columns(trials, validation.threshold)
        points = {name: (each.sensitivity, each.specificity) for name, each in validation.points.items()}
        curve = _data_url("image/svg+xml", roc_svg(scores, abnormal, weights, points).encode())
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"counted": counted, "percent": _percent, "rows": name_rows, "studies": count_studies}
    errors = list(zip(validation.errors + validation.side_errors, pictures, strict=True))
    return templates.get_template("validation.html").render(
        v=validation, errors=errors, curve=curve, policy=PAGE_POLICY, contrast_meanings=CONTRAST_MEANINGS
    )


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def _percent(share: float) -> str:
    """Never rounded to all or to none.

    >>> _percent(0.951), _percent(0.9996), _percent(1)
    ('95.1', '99.9', '100')
    """
    return f"{100 * share:.0f}" if share in (0, 1) else f"{min(max(100 * share, 0.1), 99.9):.1f}"
