"""Show that the paper's networks learn, in minutes on one core: ``python benchmarks/paper_trial.py DATA WORK``.

It runs the stages of ``mmga train --recipe paper`` for VGG-16, one YOLOv3 and the DGCNN, on cases that are easy enough
for so short a run, and measures each before and after on the tuning patients. It never reads a test patient. Run it
again to resume.
"""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from mmga.inference.backend.loading import for_inference
from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import overlap
from mmga.inference.paper.detectors import best_boxes
from mmga.inference.paper.graph import Dgcnn
from mmga.inference.paper.images import to_input
from mmga.inference.paper.method import DGCNN_NAME, VGG_NAME, YOLO_NAMES
from mmga.training.data.dataset import Source, Split
from mmga.training.learning.preparation import claim, usable_sources
from mmga.training.learning.workspace import Workspace
from mmga.training.paper.graph_stage import held_out_scores, keep_examples, read_examples
from mmga.training.paper.initial_weights import starting_network
from mmga.training.paper.recipe import PaperRecipe
from mmga.training.paper.slices import Slices, keep_slices, slices_path
from mmga.training.paper.stages import run_stage, trained
from mmga.training.paper.train import prepare
from mmga.training.simulation.cases import Case, truth_of
from mmga.training.simulation.lesions import Kind
from mmga.training.simulation.patients import LesionPlan, simulate
from mmga.training.simulation.scanner import Protocol, Scan

RECIPE = PaperRecipe(effort=0.02, image_px=64)
YOLO_RECIPE = PaperRecipe(effort=0.008, image_px=64)
CASES = {Split.DETECTORS: 45, Split.TUNING: 24}
GRAPH_CASES = 18
KINDS = (Kind.ADENOMA, Kind.DENSE, Kind.NECROTIC)
SIZES_MM = (35, 60)
FIELDS_MM = (140, 170)
YOLO_NAME = YOLO_NAMES[0]
RUNTIME = Runtime.choose()


def main(data: Path, workspace: Workspace) -> None:
    sources = [source for source in usable_sources(data) if source.role is not Split.TEST]
    claim(workspace, {"recipe": "trial", **asdict(RECIPE)}, sources)
    for source in sources:
        prepare(source, workspace=workspace)
    sources = [source for source in sources if workspace.subject_path(source).exists()]
    for source in sources:
        if not slices_path(source, workspace).exists():
            keep_slices(_cases(source, CASES[source.role], workspace), source, workspace, RECIPE)
    learning, tuning = ([it for it in sources if it.role is role] for role in (Split.DETECTORS, Split.TUNING))
    seen = Slices(learning, workspace)
    unseen = Slices(tuning, workspace)
    for title, each in (("training", seen), ("tuning", unseen)):
        print(f"{title} slices: {len(each.positives)} lesion, {len(each.negatives)} normal, {len(each.elsewhere)} far")

    mean_boxes = np.nanmean(seen.batch(seen.positives).boxes, axis=0)
    print("each side's mean training box:", _hits(mean_boxes, unseen.batch(unseen.positives).boxes))
    for name, recipe, measure in ((VGG_NAME, RECIPE, _measure_vgg), (YOLO_NAME, YOLO_RECIPE, _measure_yolo)):
        print(f"{name} before:", measure(starting_network(name, recipe), unseen), flush=True)
        run_stage(name, learning, workspace, recipe)
        print(f"{name} after:", measure(trained(starting_network(name, recipe), name, workspace), unseen))
        print(f"{name} steps and loss:", *workspace.log(name).read_text().split(), flush=True)
    _try_graph(tuning, workspace)


def _cases(source: Source, count: int, workspace: Workspace) -> Iterator[Case]:
    """In turn normal, with a left mass and with a right one. The field is so narrow that a pixel is about 2.4 mm."""
    subject = workspace.subject(source)
    assert subject is not None
    for number in range(count):
        rng = RECIPE.rng(source.name, number + 1)
        sides = [[], [Side.LEFT], [Side.RIGHT]][number % 3]
        lesions = {side: LesionPlan(KINDS[rng.integers(len(KINDS))], rng.uniform(*SIZES_MM)) for side in sides}
        protocol = Protocol((rng.normal(0, 8), rng.normal(10, 8)), rng.uniform(*FIELDS_MM), noise_hu=rng.uniform(0, 12))
        near = subject.crop(np.add(subject.midpoint_mm, (*protocol.field_centre_mm, 0)), (90, 90, 75))
        body = simulate(near, lesions, plain=False, rng=rng)
        z_mm = body.origin_mm[2] + np.arange(len(body.hu)) * body.spacing_mm[2]
        scan = Scan(body, protocol, subject.midpoint_mm, z_mm, seed=int(rng.integers(2**31)))
        yield Case(False, scan, truth_of(scan, subject, lesions))


def _try_graph(tuning: list[Source], workspace: Workspace) -> None:
    for source in tuning:
        if not workspace.examples_path(source).exists():
            keep_examples(_cases(source, GRAPH_CASES, workspace), source, workspace, (YOLO_NAME,))
    examples = read_examples(tuning, workspace)
    abnormal = [example.abnormal for example in examples]
    torch.manual_seed(RECIPE.seed)
    blank = Dgcnn().eval()
    scores = {
        "slices with a box": [int((example.features >= 0).any(dim=2).sum()) for example in examples],
        f"{DGCNN_NAME} before": [blank([example.features]).item() for example in examples],
        f"{DGCNN_NAME} after": held_out_scores(examples, workspace, RECIPE),
    }
    for title, each in scores.items():
        print(f"{title}: scan AUC {roc_auc_score(abnormal, each):.3f}, {sum(abnormal)} abnormal of {len(abnormal)}")


@torch.inference_mode()
def _run(network, images: np.ndarray) -> np.ndarray:
    parts = np.array_split(images, len(images) // 64)
    return torch.cat([network(to_input(part, RUNTIME)) for part in parts]).cpu().numpy()


def _measure_vgg(network: torch.nn.Module, slices: Slices) -> str:
    batch = slices.batch(np.concatenate([slices.positives, slices.negatives, slices.elsewhere]))
    return f"slice AUC {roc_auc_score(batch.of_interest, _run(RUNTIME.place(network), batch.images)):.3f}"


def _measure_yolo(network: torch.nn.Module, slices: Slices) -> str:
    """Slices with a lesion lie at other heights than those without, which can flatter the AUC but not the side."""
    detector = for_inference(network, RUNTIME)
    batch = slices.batch(np.append(slices.positives, slices.negatives))
    best = _run(lambda images: best_boxes([detector], images)[:, 0], batch.images)
    confidence = best[..., 0]
    boxed = ~np.isnan(batch.boxes[..., 0])
    auc = roc_auc_score(boxed.any(axis=1), confidence.max(axis=1))
    right = (confidence.argmax(axis=1) == boxed.argmax(axis=1))[boxed.any(axis=1)].mean()
    hits = _hits(best[..., 1:] / RECIPE.image_px, batch.boxes)
    return f"slice AUC {auc:.3f}, surer of the true side {right:.3f}, {hits}"


def _hits(boxes: np.ndarray, truth: np.ndarray) -> str:
    """Of the box on the lesion's side."""
    boxed = ~np.isnan(truth[..., 0])
    iou = overlap(np.broadcast_to(boxes, truth.shape)[boxed], truth[boxed])
    return f"mean IoU {iou.mean():.3f}, at least 0.5 for {(iou >= 0.5).mean():.3f} of {len(iou)}"


if __name__ == "__main__":
    main(Path(sys.argv[1]), Workspace(Path(sys.argv[2])))
