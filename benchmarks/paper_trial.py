"""Show that the paper's networks learn, in minutes on one core: ``python benchmarks/paper_trial.py DATA WORK``.

It runs the stages of ``mmga train --recipe paper`` for VGG-16, one YOLOv3 and the DGCNN, and measures each before and
after, on simulated cases of the tuning patients. It never reads a test patient. Run it again to resume.
"""

import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from mmga.inference.detectors import DETECTORS, detect
from mmga.inference.findings import Side
from mmga.inference.geometry import overlap
from mmga.inference.networks import Networks, for_inference
from mmga.inference.paper.detectors import best_boxes
from mmga.inference.paper.graph import Dgcnn, node_features
from mmga.inference.paper.images import PUBLISHED_PX, to_input, whole_field
from mmga.inference.paper.method import DGCNN_NAME, VGG_NAME, YOLO_NAMES
from mmga.inference.runtime import Runtime
from mmga.inference.slices_of_interest import find_slices_of_interest
from mmga.inference.volume import Volume
from mmga.training.dataset import Role, Source
from mmga.training.paper.graph_stage import Example, held_out_scores, label_of, read_examples
from mmga.training.paper.recipe import PaperRecipe
from mmga.training.paper.slices import Slices, simulate_slices
from mmga.training.paper.stages import run_stage, trained
from mmga.training.paper.starting import starting_network
from mmga.training.paper.train import prepare
from mmga.training.preparation import claim, usable_sources
from mmga.training.simulation.cases import make_case
from mmga.training.workspace import Workspace
from mmga.weights.manifest import Bundle

RECIPE = PaperRecipe(effort=0.02, image_px=64)
YOLO_RECIPE = PaperRecipe(effort=0.015, image_px=64)
CASES, GRAPH_CASES = 8, 12
RUNTIME = Runtime.choose()


def main(data: Path, workspace: Workspace) -> None:
    sources = [source for source in usable_sources(data) if source.role is not Role.TEST]
    claim(workspace, {"recipe": "trial", **asdict(RECIPE)}, sources)
    for source in sources:
        prepare(source, workspace=workspace)
        simulate_slices(source, workspace=workspace, recipe=RECIPE, cases=CASES)
    learning, tuning = ([it for it in sources if it.role is role] for role in (Role.DETECTORS, Role.TUNING))
    seen, unseen = Slices(learning, workspace), Slices(tuning, workspace)
    for title, each in (("training", seen), ("tuning", unseen)):
        print(f"{title} slices: {len(each.positives)} lesion, {len(each.negatives)} normal, {len(each.elsewhere)} far")

    mean_boxes = np.nanmean(seen.batch(seen.positives).boxes, axis=0)
    print("each side's mean training box:", _hits(mean_boxes, unseen.batch(unseen.positives).boxes))
    _try_network(VGG_NAME, RECIPE, learning, unseen, workspace)
    _try_network(YOLO_NAMES[0], YOLO_RECIPE, learning, unseen, workspace)
    _try_graph(tuning, workspace)


def _try_network(name: str, recipe: PaperRecipe, sources: list[Source], unseen: Slices, workspace: Workspace) -> None:
    measure = _measure_vgg if name == VGG_NAME else _measure_yolo
    print(f"{name} before:", measure(starting_network(name, recipe), unseen), flush=True)
    run_stage(name, sources, workspace, recipe)
    print(f"{name} after:", measure(trained(starting_network(name, recipe), name, workspace), unseen))
    print(f"{name} steps and loss:", *workspace.log(name).read_text().split(), flush=True)


def _try_graph(tuning: list[Source], workspace: Workspace) -> None:
    shipped = Networks.load(Bundle.open(), RUNTIME)
    for source in tuning:
        _stand_in_examples(source, shipped, workspace)
    examples = read_examples(tuning, workspace)
    abnormal = [example.abnormal for example in examples]
    torch.manual_seed(RECIPE.seed)
    blank = Dgcnn().eval()
    before = [blank([example.features]).item() for example in examples]
    for title, scores in (("before", before), ("after", held_out_scores(examples, workspace, RECIPE))):
        print(f"{DGCNN_NAME} {title}: AUC {roc_auc_score(abnormal, scores):.3f}, {sum(abnormal)} of {len(abnormal)}")


@torch.inference_mode()
def _run(network, images: np.ndarray) -> np.ndarray:
    parts = np.array_split(images, len(images) // 32)
    return torch.cat([network(to_input(part, RUNTIME)) for part in parts]).cpu().numpy()


def _measure_vgg(network: torch.nn.Module, slices: Slices) -> str:
    batch = slices.batch(np.concatenate([slices.positives, slices.negatives, slices.elsewhere]))
    return f"slice AUC {roc_auc_score(batch.of_interest, _run(RUNTIME.place(network), batch.images)):.3f}"


def _measure_yolo(network: torch.nn.Module, slices: Slices) -> str:
    batch, detector = (
        slices.batch(np.concatenate([slices.positives, slices.negatives])),
        for_inference(network, RUNTIME),
    )
    best = _run(lambda images: best_boxes([detector], images)[:, 0], batch.images)
    auc = roc_auc_score(np.arange(len(best)) < len(slices.positives), best[..., 0].max(axis=1))
    return f"slice AUC {auc:.3f}, {_hits(best[..., 1:] / RECIPE.image_px, batch.boxes)}"


def _hits(boxes: np.ndarray, truth: np.ndarray) -> str:
    boxed = ~np.isnan(truth[..., 0])
    boxes, truth = np.broadcast_to(boxes, truth.shape)[boxed], truth[boxed]
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    hit = ((centres >= truth[:, :2]) & (centres <= truth[:, 2:])).all(axis=1)
    return f"centred on {hit.mean():.3f} of {len(hit)} lesion boxes, mean IoU {overlap(boxes, truth).mean():.3f}"


@torch.inference_mode()
def _stand_in_examples(source: Source, shipped: Networks, workspace: Workspace) -> None:
    """Five trained YOLOv3 are out of reach here, so the shipped detectors' lesion boxes fill the 8 features."""
    if workspace.examples_path(source).exists() or (subject := workspace.subject(source)) is None:
        return
    examples = []
    for number in range(GRAPH_CASES):
        case = make_case(subject, source.name, number, seed=RECIPE.seed)
        volume = Volume(case.scan.stack, threads=RUNTIME.threads)
        found = detect(volume, find_slices_of_interest(volume, shipped.classifier, RUNTIME), shipped.detectors, RUNTIME)
        if not found or (abnormal := label_of(case)) is None:
            continue
        grid, z_mm = whole_field(volume, PUBLISHED_PX), np.unique(np.concatenate([it.z_mm for it in found.values()]))
        boxes = np.zeros((len(z_mm), DETECTORS, len(Side), 5))
        for side, seen in found.items():
            box_px = (seen.lesion.box_mm - np.tile(grid.centre_mm, 2)) / grid.pixel_mm + PUBLISHED_PX / 2
            boxes[np.isin(z_mm, seen.z_mm), :, list(Side).index(side)] = np.dstack([seen.lesion.confidence, box_px])
        examples.append(asdict(Example(source.patient, node_features(boxes), abnormal)))
    torch.save(examples, workspace.examples_path(source))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Workspace(Path(sys.argv[2])))
