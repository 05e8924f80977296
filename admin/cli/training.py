"""The commands that make and measure a bundle."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from mmga.admin.cli.options import Config
from mmga.common.terminal import progress, say

if TYPE_CHECKING:
    from mmga.training.evaluation.evaluate import Evaluation
    from mmga.training.learning.jobs import Report

_DATA_HELP = "A folder with labelled/ volumes or boxed/ studies, and any unlabelled/."


def train(
    data: Annotated[Path | None, typer.Argument(help=_DATA_HELP)] = None,
    from_reads: Annotated[
        bool, typer.Option("--from-reads", help="Learn from the node's reads, with no DATA.")
    ] = False,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the bundle goes.")] = Path("mmga-bundle"),
    work: Annotated[Path, typer.Option(metavar="DIR", help="Checkpoints, to resume from.")] = Path("mmga-training"),
    start: Annotated[str | None, typer.Option(metavar="BUNDLE", help='Go on from this folder, or "shipped".')] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    effort: Annotated[float, typer.Option(min=0.001, help="Scales the steps and cases of every stage.")] = 1.0,
    background: Annotated[Literal["none", "M1", "M2", "M3"], typer.Option(help="Background boxes.")] = "none",
    age_and_sex: Annotated[bool, typer.Option("--age-and-sex", help="Let the fusion scorer use them.")] = False,
    recipe: Annotated[Literal["default", "paper"], typer.Option(help="paper: the method as published.")] = "default",
    image_px: Annotated[int | None, typer.Option(help="For paper: a multiple of 32. By default 512.")] = None,
    vgg: Annotated[Path | None, typer.Option(metavar="FILE", help="For paper: VGG-16, in place of a download.")] = None,
    yolo: Annotated[Path | None, typer.Option(metavar="FILE", help="For paper: YOLOv3 weights to start from.")] = None,
    config: Config = None,
) -> None:
    """Train a bundle on volumes, or from your reads. Run it again to resume."""
    from mmga.common.errors import MmgaError

    if from_reads == bool(data):
        raise typer.BadParameter("give a DATA folder or --from-reads, and not both")
    if from_reads and (start or recipe == "paper" or background != "none" or age_and_sex):
        raise MmgaError("--from-reads goes on from the served bundle: it takes only --out, --work, --seed and --effort")
    if recipe != "paper" and (image_px is not None or vgg or yolo):
        raise MmgaError("--image-px, --vgg and --yolo need --recipe paper")
    if recipe == "paper" and (background != "none" or age_and_sex):
        raise MmgaError("--background and --age-and-sex are not part of --recipe paper")

    from mmga.conf.settings import load_settings
    from mmga.training.learning.workspace import Workspace
    from mmga.weights.manifest import SHIPPED_BUNDLE

    bundle = Path(start) if start else None
    if start == "shipped":
        bundle = SHIPPED_BUNDLE
    settings = load_settings(config)
    workspace = Workspace(work, settings.inference.device)
    workspace.runtime()  # A device that cannot be used is refused before any volume is read.
    if data is None:
        from mmga.admin.learn import run

        with _bars() as report:
            learnt = run.learn(settings, out=out, workspace=workspace, seed=seed, effort=effort, report=report)
        run.summarise(learnt)
        return
    with _bars() as report:
        if recipe == "paper":
            from mmga.inference.paper.images import PUBLISHED_PX
            from mmga.training.paper import train as paper
            from mmga.training.paper.recipe import PaperRecipe

            published = PaperRecipe(seed, effort, PUBLISHED_PX if image_px is None else image_px, bundle, vgg, yolo)
            result = paper.train(data, out=out, workspace=workspace, recipe=published, report=report)
        else:
            from mmga.training import train as training
            from mmga.training.learning.background import Background
            from mmga.training.learning.stages import Recipe

            default = Recipe(seed, effort, bundle, Background(background), age_and_sex)
            result = training.train(data, out=out, workspace=workspace, recipe=default, report=report)
    _summarise(result)
    say(f"The bundle and its model card are in {out}.")


def evaluate(
    data: Annotated[Path, typer.Argument(help=_DATA_HELP)],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the results go.")] = Path("mmga-evaluation"),
    patients: Annotated[Literal["test", "tuning"], typer.Option(help="Look for errors among the tuning set.")] = "test",
    cases: Annotated[int | None, typer.Option(min=4, help="For each volume. By default 50.")] = None,
    config: Config = None,
) -> None:
    """Measure the configured bundle. It uses simulated lesions, and any real ones."""
    from tempfile import TemporaryDirectory

    from mmga.conf.settings import load_settings
    from mmga.training.data.dataset import Split
    from mmga.training.evaluation import evaluate as evaluation
    from mmga.training.evaluation.pages import write_evaluation
    from mmga.training.learning.workspace import Workspace
    from mmga.weights.manifest import Bundle

    inference = load_settings(config).inference
    bundle = Bundle.open(inference.bundle, inference.scorer)
    out.mkdir(parents=True, exist_ok=True)
    with _bars() as report, TemporaryDirectory(dir=out) as work:
        result = evaluation.evaluate(
            data,
            bundle,
            role=Split(patients),
            cases=cases or evaluation.CASES,
            workspace=Workspace(Path(work), inference.device),
            report=report,
            labelling=Bundle.open(),
        )
    _summarise(result)
    say(f"Every figure, with plots and the worst errors, is in {write_evaluation(result, out)}.")


def _summarise(result: "Evaluation") -> None:
    from mmga.training.evaluation.detection_metrics import SERVED

    auc = result.figures["Scan AUC"][SERVED]
    value = "not defined" if auc.value is None else f"{auc.value:.3f}"
    cases = f"{auc.count} cases of {len(result.patients)} {result.role} patients"
    say(f"Scan AUC on simulated lesions: {value}, over {cases}.")


@contextmanager
def _bars() -> Iterator["Report"]:
    """A bar for each title, from when it is first reported."""
    with progress() as bars:

        def report(title: str, done: int, total: int) -> None:
            known = next((task.id for task in bars.tasks if task.description == title), None)
            task_id = bars.add_task(title) if known is None else known
            bars.update(task_id, completed=done, total=total)

        yield report
