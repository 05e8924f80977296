"""A step of the two stages that take most of training, beside the same network's bare passes on ready batches."""

import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from statistics import median

import numpy as np
import torch
from bench import Bench, timed
from table import Comparison
from torch import Tensor, nn

from mmga.inference.backend.runtime import Runtime
from mmga.training.data.subject import Subject
from mmga.training.learning.detector_task import TrunkTask
from mmga.training.learning.fitting import Schedule, fit, steps_done
from mmga.training.learning.specimens import SpecimenPool
from mmga.training.learning.unet_task import UNetTask
from mmga.training.phantom import make_phantom

Task = TrunkTask | UNetTask
Outputs = Callable[[nn.Module, Tensor], Sequence[Tensor]]


def measure(bench: Bench) -> Iterator[Comparison]:
    subjects = [Subject.prepare(make_phantom(seed=11 + i), organs_known=True) for i in range(bench.count(2))]

    def start(kind: type[Task]) -> Task:
        rng = np.random.default_rng(0)
        reduced = list(map(kind.reduce, subjects))
        return kind(
            SpecimenPool([partial(kind.reduce, each) for each in subjects], reduced, rng), Runtime.choose(), rng
        )

    with _one_core():
        detector = start(TrunkTask)
        yield _compare(bench, "the detector", "images", detector, detector.network, _detector_outputs, cycle=8)
        unet = start(UNetTask)
        yield _compare(bench, "the U-Net", "blocks", unet, unet.network.unet, _unet_outputs, cycle=6)


def _detector_outputs(network: nn.Module, images: Tensor) -> Sequence[Tensor]:
    raw, *masks = network(images)
    return raw["boxes"], raw["scores"], *masks


def _unet_outputs(network: nn.Module, blocks: Tensor) -> Sequence[Tensor]:
    fine, context = network(blocks)
    return network.masks(fine), network.embedding(context)


def _compare(
    bench: Bench, name: str, items: str, task: Task, network: nn.Module, outputs: Outputs, *, cycle: int
) -> Comparison:
    """``cycle`` is the number of steps after which the task's kinds of batch repeat."""
    steps = bench.count(cycle)
    batches = []
    runtime = Runtime.choose()
    train = partial(_train, bench, task, steps, itertools.count())
    with network.register_forward_pre_hook(lambda _, inputs: batches.append(inputs[0])):
        train()  # This also warms it up.

    def bare_passes() -> None:
        for batch in batches[:steps]:
            network.zero_grad()
            with runtime.autocast():
                found = outputs(network, batch)
            sum(each.float().mean() for each in found).backward()

    tries = [(train(), timed(bare_passes)) for _ in range(bench.count(3))]
    ours, theirs = ([seconds / steps for seconds in side] for side in zip(*tries, strict=True))
    path = f"Training {name} on one core, each step ({len(batches[0]) / median(ours):.0f} {items} a second)"
    return Comparison(path, ours, "its forward and backward pass, on a ready batch", theirs)


def _train(bench: Bench, task: Task, steps: int, numbers: Iterator[int]) -> float:
    """The seconds for that many steps. One more is taken, which leaves the checkpoint out of the time.

    The task's ``numbers`` go on from one call to the next.
    """
    folder = bench.new_folder()
    starts = []

    def loss_at(_: int) -> Tensor:
        starts.append(time.perf_counter())
        return task.loss_at(next(numbers))

    before = nn.utils.parameters_to_vector(each.contiguous() for each in task.network.parameters())
    schedule = Schedule(steps + 1, 3e-3, cool_down=0.4)
    fit(task.network, loss_at, schedule, checkpoint=folder / "checkpoint", log=folder / "log")
    after = nn.utils.parameters_to_vector(each.contiguous() for each in task.network.parameters())
    assert steps_done(folder / "checkpoint") == schedule.steps and after.isfinite().all() and not after.equal(before)
    return starts[-1] - starts[0]


@contextmanager
def _one_core() -> Iterator[None]:
    """Training gives each stage one."""
    cores = os.sched_getaffinity(0)
    torch.set_num_threads(1)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
