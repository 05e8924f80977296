"""Train on the teaching cases, and say whether the new bundle is recommended."""

from pathlib import Path

import torch

from mmga.admin.learn.cases import gather_cases
from mmga.common.errors import MmgaError
from mmga.common.os_user import local_user
from mmga.common.terminal import say
from mmga.conf.settings import Settings
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.workflow import operating_point
from mmga.scp.workflow.served_bundle import with_served_bundle
from mmga.training.from_reads.card import figures_of
from mmga.training.from_reads.train import Learnt, train_from_reads
from mmga.training.learning.jobs import Report
from mmga.training.learning.workspace import Workspace
from mmga.weights.manifest import Bundle


def learn(settings: Settings, *, out: Path, workspace: Workspace, seed: int, effort: float, report: Report) -> Learnt:
    """Write a bundle that goes on from the served one. Raises :class:`MmgaError` if that cannot be done."""
    sides, without_case = gather_cases(settings)
    if not (sides or settings.learning.keep_cases):
        raise MmgaError(
            "the node keeps no teaching cases: set keep_cases = true under [learning], and run `mmga reload`"
        )
    say(f"Teaching cases: {len(sides)}, of which {sum(side.lesion for side in sides)} have a lesion.")
    if without_case:
        say(f"Judged glands with no case: {without_case}. Their images were deleted or unfit, or are not yet cut.")
    served = Bundle.open(with_served_bundle(settings).inference.bundle, settings.inference.scorer)
    threshold = operating_point.current(settings).threshold
    torch.set_num_threads(1)  # The node may be running, and torch's threads spin on one another when cores are shared.
    learnt = train_from_reads(
        sides, served, threshold=threshold, out=out, workspace=workspace, seed=seed, effort=effort, report=report
    )
    verdict = "not recommended" if learnt.learning.objections else "recommended"
    detail = f"from {learnt.learning.start[:12]} to {learnt.bundle.hash[:12]}, which is {verdict}"
    with open_transaction(settings, writing=True) as tx:
        tx.record("trained from reads", None, detail, actor=local_user())
    return learnt


def summarise(learnt: Learnt) -> None:
    """Print both bundles' figures. Raises :class:`MmgaError` if the new one is not recommended."""
    folder = learnt.bundle.folder
    patients = len({side.patient for side in learnt.comparison.real})
    say(f"On {patients} held-out patients, from the served bundle to the new one:")
    for name, change in figures_of(learnt.comparison).items():
        say(f"  {name}: from {change.served} to {change.new}, of {change.total}")
    say(f"The bundle and its model card are in {folder}.")
    if learnt.learning.objections:
        reasons = "; ".join(learnt.learning.objections)
        raise MmgaError(f"it is not recommended: {reasons}. Keep the served bundle, and train again with more reads")
    say(f"It is recommended. Next, try it on new studies: mmga shadow {folder}")
