"""From a site's teaching cases to a bundle with its model card."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from mmga.common.errors import MmgaError
from mmga.common.files import write_then_rename
from mmga.inference.backend.loading import load_network
from mmga.inference.backend.runtime import Runtime
from mmga.inference.networks import UNET_NAME, Networks
from mmga.inference.segmentation.unet import UNet
from mmga.training.data.teaching_case import LesionMark, TeachingCase
from mmga.training.from_reads.card import write_card
from mmga.training.from_reads.case_bodies import OutlinedCase
from mmga.training.from_reads.comparison import Answer, HeldOutComparison, TwoUNets, compare
from mmga.training.from_reads.read_sides import ReadSide, split
from mmga.training.from_reads.task import ReadsTask
from mmga.training.learning.bundling import encode, write_bundle
from mmga.training.learning.fitting import Schedule, fit, steps_done
from mmga.training.learning.jobs import Report
from mmga.training.learning.workspace import Workspace
from mmga.training.thresholds.derive import held_out_curve
from mmga.weights.manifest import LEAST_SCORER_AUC, MANIFEST_NAME, Bundle, HeldOut, SiteLearning, Thresholds

_STAGE = "unet-from-reads"
_STEPS_A_CASE = 4
_STEPS = (240, 1200)
_LEARNING_RATE = 6e-4
_SIMULATIONS = 60


@dataclass(frozen=True)
class Learnt:
    """The new bundle, and how it did beside the served one."""

    bundle: Bundle
    learning: SiteLearning
    comparison: HeldOutComparison


def train_from_reads(
    sides: Sequence[ReadSide],
    served: Bundle,
    *,
    threshold: float,
    out: Path,
    workspace: Workspace,
    seed: int = 0,
    effort: float = 1.0,
    report: Report,
) -> Learnt:
    """Write a copy of ``served`` whose U-Net has learnt from ``sides``, and compare the two at ``threshold``.

    A run that was cut short resumes. Raises :class:`MmgaError` if ``out`` holds a bundle, if the served score does not
    use the U-Net, or if the cases are too few or damaged.
    """
    if (out / MANIFEST_NAME).exists():
        raise MmgaError(f"{out} holds a bundle already, which is left as it is: name a new folder with --out")
    if "fusion" not in served.manifest.blend:
        raise MmgaError(
            'learning from reads changes the scorer "fusion", which has no part in the served score. '
            'Serve a bundle of the default recipe, with scorer = "default" or "fusion"'
        )
    split(sides)
    served.verify()
    out.mkdir(parents=True, exist_ok=True)
    options = {"release": version("mmga"), "start": served.hash, "seed": seed, "effort": effort}
    parts = split(_claim(workspace, options, sides))
    runtime = workspace.runtime()

    networks = Networks.load(served, runtime)
    cases = []
    for done, side in enumerate(parts.learning, 1):
        case = OutlinedCase.of(TeachingCase.load(side.path), lesion=side.lesion, unet=networks.unet, runtime=runtime)
        cases.append(case.near_gland())
        report("Reading teaching cases", done, len(parts.learning))
    steps = math.ceil(np.clip(_STEPS_A_CASE * len(cases), *_STEPS) * effort)
    unet_file = _learn(cases, served, networks, runtime, workspace, steps=steps, seed=seed, report=report)

    unet = UNet()
    unet.load_state_dict(safetensors.torch.load(unet_file))
    simulations = math.ceil(_SIMULATIONS * min(effort, 2))
    both = TwoUNets(served, unet, runtime)
    comparison = compare(parts.held_out, both, threshold=threshold, simulations=simulations, seed=seed, report=report)
    held_out = _curve(comparison, lambda answer: answer.score, served.manifest.thresholds)
    objections = comparison.objections()
    if held_out.auc.value < LEAST_SCORER_AUC:
        objections.append(f"its AUC on them is {held_out.auc.value:.3f}, and verdicts need {LEAST_SCORER_AUC:.2f}")
    marks = [case.mark for case, side in zip(cases, parts.learning, strict=True) if side.lesion]
    learning = SiteLearning(
        start=served.hash,
        patients=len({side.patient for side in parts.learning}),
        lesions=len(marks),
        outlined=marks.count(LesionMark.OUTLINE),
        normal=len(cases) - len(marks),
        objections=tuple(objections),
    )
    bundle = _write(out, served, unet_file, comparison, held_out, learning)
    write_card(bundle, served, comparison, seed=seed, effort=effort)
    _forget(workspace)
    return Learnt(bundle, learning, comparison)


def _claim(workspace: Workspace, options: dict[str, object], sides: Sequence[ReadSide]) -> list[ReadSide]:
    """Give the cases of this run. One that resumes leaves newer cases for the next.

    If a case was erased or its read has changed, what was learnt from it is thrown away, and the run starts again.
    """
    path = _run_path(workspace)
    by_key = {side.key: side for side in sides}
    earlier = json.loads(path.read_text()) if path.exists() else None
    if earlier and earlier["options"] == options and by_key.keys() >= set(earlier["cases"]):
        return [by_key[key] for key in earlier["cases"]]
    _forget(workspace)
    with write_then_rename(path) as temporary:
        temporary.write_text(json.dumps({"options": options, "cases": list(by_key)}))
    return list(sides)


def _run_path(workspace: Workspace) -> Path:
    return workspace.path(".", f"{_STAGE}.json")


def _forget(workspace: Workspace) -> None:
    for path in (workspace.checkpoint(_STAGE), workspace.log(_STAGE), _run_path(workspace)):
        path.unlink(missing_ok=True)


def _learn(
    cases: Sequence[OutlinedCase],
    served: Bundle,
    networks: Networks,
    runtime: Runtime,
    workspace: Workspace,
    *,
    steps: int,
    seed: int,
    report: Report,
) -> bytes:
    """Give the file of the U-Net that has learnt."""
    checkpoint = workspace.checkpoint(_STAGE)
    rng = np.random.default_rng([seed, steps_done(checkpoint)])
    task = ReadsTask(cases, load_network(UNet(), served, UNET_NAME), networks, runtime, rng)

    def loss_at(step: int) -> torch.Tensor:
        report("Training the U-Net", step + 1, steps)
        return task.loss_at(step)

    schedule = Schedule(steps, _LEARNING_RATE, cool_down=0.6, muon=False)
    fit(task.network, loss_at, schedule, checkpoint=checkpoint, log=workspace.log(_STAGE))
    return encode(task.network.unet)


def _curve(
    comparison: HeldOutComparison, score_of: Callable[[Answer], float | None], thresholds: Thresholds
) -> HeldOut:
    """The new bundle's, by study. A side whose gland was not found scores 0."""
    by_study = defaultdict(list)
    for side in comparison.real:
        by_study[side.study].append(side)
    studies = list(by_study.values())
    scores = [max(score_of(comparison.real[side].new) or 0 for side in sides) for sides in studies]
    abnormal = [any(side.lesion for side in sides) for sides in studies]
    return held_out_curve(scores, abnormal, [sides[0].patient for sides in studies], thresholds, "site data")


def _write(
    out: Path,
    served: Bundle,
    unet_file: bytes,
    comparison: HeldOutComparison,
    held_out: HeldOut,
    learning: SiteLearning,
) -> Bundle:
    """The figures that the old U-Net had a part in are replaced or dropped."""
    manifest = served.manifest
    scorers = dict(manifest.scorers)
    of_fusion = _curve(comparison, lambda answer: answer.fusion, scorers["fusion"].thresholds)
    scorers["fusion"] = scorers["fusion"].model_copy(update={"held_out": of_fusion})
    changes = {
        "simulated_lesions": True,
        "validation": {},
        "held_out": held_out,
        "scorers": scorers,
        "site_learning": learning,
    }
    files = {name: served.read(name) for name in manifest.sha256} | {UNET_NAME: unet_file}
    return write_bundle(out, files, **manifest.model_dump(exclude={"format_version", "sha256"}) | changes)
