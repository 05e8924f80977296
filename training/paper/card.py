"""The model card of a bundle of the paper's recipe."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from mmga.training.data.dataset import Source
from mmga.training.evaluation.evaluate import Evaluation
from mmga.training.evaluation.pages import CARD_NAME, write_model_card
from mmga.training.paper.recipe import PaperRecipe
from mmga.weights.manifest import Bundle


def write_card(evaluation: Evaluation, sources: Sequence[Source], recipe: PaperRecipe, borrowed: Bundle) -> None:
    """The borrowed networks keep their own card beside it, which also credits the public data."""
    write_model_card(evaluation, sources, Path(__file__).with_name("templates"), recipe=recipe, borrowed=borrowed)
    shutil.copyfile(borrowed.folder / CARD_NAME, evaluation.bundle.folder / f"BORROWED_{CARD_NAME}")
