"""The stages that train the convolutional networks. Each runs in a process of its own, on one core."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

from mmga.common.files import write_then_rename
from mmga.inference.backend.runtime import AnyNetwork
from mmga.inference.coverage.orientation import ORIENTATION_NAME
from mmga.inference.networks import CLASSIFIER_NAME, DETECTOR_NAMES, UNET_NAME
from mmga.training.data.dataset import Source, Split
from mmga.training.data.subject import Subject
from mmga.training.learning.background import Background
from mmga.training.learning.classifier_task import ClassifierTask
from mmga.training.learning.detector_task import DetectorTask, TrunkTask
from mmga.training.learning.fitting import Schedule, fit, read_checkpoint, steps_done
from mmga.training.learning.histogram_stage import fit_histogram_test
from mmga.training.learning.orientation_task import OrientationTask
from mmga.training.learning.specimens import SpecimenPool
from mmga.training.learning.unet_task import UNetTask
from mmga.training.learning.workspace import Workspace
from mmga.training.phantom import make_phantom
from mmga.training.simulation.gland_shapes import GlandShape, read_shapes
from mmga.weights.manifest import Bundle

_PHANTOMS = 4
_TRUNK_RATE = 2.2e-3
_BRANCH_RATE = 8e-4


@dataclass(frozen=True)
class Stage:
    name: str
    task: type[ClassifierTask] | type[DetectorTask] | type[UNetTask] | type[OrientationTask]
    schedule: Schedule
    after: "Stage | None" = None
    """The stage whose weights this one starts from. With none, it starts from the recipe's bundle or from scratch."""
    crowded_share: float = 0
    """Of its simulated patients. Crowded glands give most of the false flags."""


@dataclass(frozen=True)
class Recipe:
    """The stages, in the order in which they run."""

    seed: int = 0
    effort: float = 1.0
    """Scales every count of steps and cases."""
    start: Path | None = None
    """A bundle to go on from. Its networks stand in for the three first stages."""
    background: Background = Background.NONE
    """For the five detectors."""
    age_and_sex: bool = False
    """The fusion scorer uses them."""

    @property
    def first_classifier(self) -> Stage:
        """The three first stages learn from the labelled volumes alone, and then label the rest."""
        return Stage("first-classifier", ClassifierTask, Schedule(self._scaled(6000), 4e-3, cool_down=0.3))

    @property
    def first_detector(self) -> Stage:
        return Stage("first-detector", TrunkTask, Schedule(self._scaled(20000), 3e-3, cool_down=0.35))

    @property
    def first_unet(self) -> Stage:
        return Stage("first-unet", UNetTask, Schedule(self._scaled(20000), 3e-3, cool_down=0.5))

    @property
    def labelling_unet(self) -> Stage:
        """It learns from the first labels too, and then draws the second ones."""
        schedule = Schedule(self._scaled(2400), 2e-3, cool_down=0.6, final_rate=2e-4)
        return Stage("labelling-unet", UNetTask, schedule, after=self._first(self.first_unet))

    @property
    def early_trunk(self) -> Stage:
        """It learns from the first labels, on the core that the labelling U-Net leaves free. Its rate does not fall."""
        schedule = Schedule(self._scaled(4500), _TRUNK_RATE, cool_down=1, final_rate=_TRUNK_RATE)
        return Stage("early-trunk", TrunkTask, schedule, after=self._first(self.first_detector))

    @property
    def orientation(self) -> Stage:
        return Stage(ORIENTATION_NAME, OrientationTask, Schedule(self._scaled(4000), 4e-3, cool_down=0.6))

    @property
    def classifier(self) -> Stage:
        schedule = Schedule(self._scaled(2200), 2e-3, cool_down=0.7)
        return Stage(CLASSIFIER_NAME, ClassifierTask, schedule, after=self._first(self.first_classifier))

    @property
    def trunk(self) -> Stage:
        schedule = Schedule(self._scaled(4500), _TRUNK_RATE, cool_down=1, final_rate=_BRANCH_RATE / 2)
        return Stage("trunk", TrunkTask, schedule, after=self.early_trunk)

    @property
    def branches(self) -> list[Stage]:
        """As in the paper, the five detectors start from the same weights, and then see different images."""
        schedule = Schedule(self._scaled(300), _BRANCH_RATE, cool_down=0.9)
        return [Stage(name, DetectorTask, schedule, after=self.trunk) for name in DETECTOR_NAMES]

    @property
    def unet(self) -> Stage:
        return Stage(
            UNET_NAME, UNetTask, Schedule(self._scaled(5600), 1.6e-3, cool_down=0.8), after=self.labelling_unet
        )

    @property
    def last_unet(self) -> Stage:
        schedule = Schedule(self._scaled(1400), 6e-4, cool_down=0.9)
        return Stage("last-unet", UNetTask, schedule, after=self.unet, crowded_share=0.5)

    def cases(self, volumes: int) -> int:
        """For each of that many tuning volumes."""
        return max(self._scaled(min(120, 1200 // volumes)), 4)

    @property
    def graph_steps(self) -> int:
        return max(self._scaled(400), 20)

    def _first(self, stage: Stage) -> Stage | None:
        return None if self.start else stage

    def _scaled(self, count: int) -> int:
        return math.ceil(count * self.effort)


def run_stage(
    stage: Stage, sources: Sequence[Source], masks: Sequence[Path], workspace: Workspace, recipe: Recipe
) -> None:
    """Train on the detectors' patients that have labels by now, on a few phantoms, and on the shapes in ``masks``."""
    checkpoint = workspace.checkpoint(stage.name)
    done = steps_done(checkpoint)
    if done >= stage.schedule.steps:
        return
    rng = np.random.default_rng([recipe.seed, zlib.crc32(stage.name.encode()), done])
    torch.manual_seed(rng.integers(2**31))
    patients = [partial(_reduced, path, stage) for path in workspace.subject_paths(sources, Split.DETECTORS)]
    phantoms = [stage.task.reduce(each) for each in _phantoms()]
    pool = SpecimenPool(patients, phantoms, rng, _shapes(*masks), crowded_share=stage.crowded_share)
    parts = pool, workspace.runtime(), rng
    task = DetectorTask(*parts, recipe.background) if stage.task is DetectorTask else stage.task(*parts)
    if stage.after:
        trained(stage.after, workspace, task.network)
    elif recipe.start:
        task.start_from(Bundle.open(recipe.start))
    fit(task.network, task.loss_at, stage.schedule, checkpoint=checkpoint, log=workspace.log(stage.name))


def run_in_turn(
    stages: Sequence[Stage], sources: Sequence[Source], masks: Sequence[Path], workspace: Workspace, recipe: Recipe
) -> None:
    """Run stages of which the later ones start from an earlier one."""
    for stage in stages:
        run_stage(stage, sources, masks, workspace, recipe)


def run_forest_stage(sources: Sequence[Source], workspace: Workspace, recipe: Recipe) -> None:
    """Fit the forest and histogram test, on as many of the detectors' patients as it can use."""
    if not workspace.forest_path.exists():
        rng = np.random.default_rng(recipe.seed)
        subjects = map(Subject.load, workspace.subject_paths(sources, Split.DETECTORS))
        normal = [DetectorTask.reduce(each) for each in islice((it for it in subjects if not it.real_lesions), 32)]
        arrays = fit_histogram_test(normal or _phantoms(), effort=recipe.effort, rng=rng).arrays()
        with write_then_rename(workspace.forest_path) as temporary:
            save_file(arrays, temporary)


def _reduced(path: Path, stage: Stage) -> Subject:
    return stage.task.reduce(Subject.load(path))


@cache
def _shapes(*masks: Path) -> list[GlandShape]:
    return read_shapes(masks)


@cache
def _phantoms() -> list[Subject]:
    """The demo's phantom has the seed 0, and is not among these."""
    return [Subject.prepare(make_phantom(seed=i + 1), organs_known=True) for i in range(_PHANTOMS)]


def trained(stage: Stage, workspace: Workspace, network: AnyNetwork) -> AnyNetwork:
    """The head for a background class, which only some stages have, is left as it is."""
    _, saved = read_checkpoint(workspace.checkpoint(stage.name))
    own = network.state_dict()
    network.load_state_dict({key: value if key.startswith("background.") else saved[key] for key, value in own.items()})
    return network.eval()
