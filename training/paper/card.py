"""The model card of a bundle of the paper's recipe."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from mmga.inference.findings import Algorithm
from mmga.training.dataset import Role, Source
from mmga.training.evaluation.evaluate import Evaluation
from mmga.training.evaluation.pages import estimate
from mmga.training.paper.recipe import PaperRecipe
from mmga.weights.manifest import Bundle

_NAME = "MODEL_CARD.md"


def write_card(evaluation: Evaluation, sources: Sequence[Source], recipe: PaperRecipe, borrowed: Bundle) -> None:
    """The borrowed networks keep their own card beside it, which also credits the public data."""
    templates = FileSystemLoader(Path(__file__).with_name("templates"))
    environment = Environment(loader=templates, undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters.update(estimate=estimate)
    patients = {
        role: [len({it.patient for it in sources if it.role is role and it.labelled is by}) for by in (True, False)]
        for role in Role
    }
    text = environment.get_template("model_card.md").render(
        evaluation=evaluation,
        notice=Algorithm.of(evaluation.bundle, "A").notice,
        recipe=recipe,
        patients=patients,
        borrowed=borrowed,
        public=any(source.listed for source in sources),
    )
    (evaluation.bundle.folder / _NAME).write_text(text, encoding="utf-8")
    shutil.copyfile(borrowed.folder / _NAME, evaluation.bundle.folder / f"BORROWED_{_NAME}")
