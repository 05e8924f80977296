"""Validate, sign, train, shadow, promote and validate again, on a simulated site. docs/learning.md gives the method.

python benchmarks/learning_loop.py DATA [--size small] [--work DIR]
"""

import argparse
import contextlib
import io
import itertools
import json
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import httpx
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from node_log import events
from simulated_site import SiteStudy, public_patients, scan_patient

from mmga.admin.cli.app import app
from mmga.admin.learn.cases import gather_cases
from mmga.common.errors import MmgaError
from mmga.conf.settings import load_settings
from mmga.inference.backend.loading import load_network
from mmga.inference.data.findings import Side, Verdict
from mmga.inference.data.volume import Volume
from mmga.inference.networks import UNET_NAME
from mmga.inference.segmentation.unet import UNet
from mmga.training.data.dataset import Split
from mmga.training.from_reads.comparison import Pair, PairedCount, TwoUNets, count, errors
from mmga.training.from_reads.read_sides import is_held_out
from mmga.training.learning.workspace import Workspace
from mmga.training.simulation.cases import Shown, make_case
from mmga.weights.manifest import Bundle
from support.commands import save_series, serving_node
from support.node_peers import association, store
from support.peers import wait_until

_CONFIG = (
    "[learning]\nkeep_cases = true\n[timing]\nwait_s = 1\n[limits]\nmin_free_mb = 100\n[backfill]\nreserve_mb = 0\n"
)
_PASSWORD = "a simulated radiologist"
_PATIENCE_S = 1800

Kinds = tuple[bool | None, ...]
"""Of one patient's studies: see :func:`scan_patient`."""


@dataclass(frozen=True)
class Size:
    signed: Sequence[Kinds]
    """The patients whose studies are signed."""
    others: Sequence[Kinds]
    effort: float
    public_role: Split
    public_patients: int
    public_cases: int
    """For each of those."""


SIZES = {
    "full": Size(
        [(True, None, True), (True, None, False)] * 10, [(True, None, True, None, False)] * 10, 1, Split.TEST, 14, 10
    ),
    "small": Size([(True, None)] * 5, [(True, None, True)], 0.2, Split.TUNING, 1, 3),
}


@dataclass(frozen=True)
class Outcome:
    """Each :class:`PairedCount` is from the shipped bundle to the new one."""

    signed_studies: int
    first_errors: int
    """Of the shipped bundle, on the studies that were then signed."""
    teaching_cases: int
    objections: tuple[str, ...]
    shadow_disagreements: int
    bundles: tuple[str, str]
    """The hashes that the two validations on the other patients name."""
    site_errors: PairedCount
    public_errors: PairedCount
    public_unseen_called_clear: PairedCount

    @property
    def is_met(self) -> bool:
        """The bundle was recommended, makes a third fewer errors at the site, and no more on the public patients."""
        public = (self.public_errors, self.public_unseen_called_clear)
        has_gain = 3 * self.site_errors.new <= 2 * self.site_errors.served
        return not self.objections and has_gain and all(change.new <= change.served for change in public)


@dataclass(frozen=True)
class Hospital:
    """A running node, with the commands that its admin types."""

    folder: Path
    port: int

    @property
    def config(self) -> Path:
        return self.folder / "mmga.toml"

    def mmga(self, *arguments: object) -> str:
        """What the command prints. It runs in this process, which has torch loaded already."""
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            app([*map(str, arguments), "--config", str(self.config)], standalone_mode=False)
        return printed.getvalue()

    def send(self, studies: Sequence[SiteStudy]) -> None:
        """Return when each has its report."""
        before = len(events(self.folder / "node.log", "reported"))
        for study in studies:
            with association(self.port) as assoc:
                assert set(store(assoc, study.images())) == {0}
        _wait(lambda: len(events(self.folder / "node.log", "reported")) >= before + len(studies), "the reports")

    def validate(self, name: str, studies: Sequence[SiteStudy], *paths: Path) -> tuple[int, str]:
        """The studies with a wrong verdict, a flag on the wrong side or no verdict, and the bundle's hash."""
        table = self.folder / f"{name}.csv"
        rows = [f"{study.accession},{len(study.lesions)},{''.join(study.lesions)}\n" for study in studies]
        table.write_text("accession,truth,side\n" + "".join(rows))
        self.mmga("validate", table, *paths, "--out", self.folder / name)
        found = json.loads((self.folder / name / "validation.json").read_text())
        assert found["studies"] == len(studies), found["left_out"]
        return len(found["errors"]) + found["points"]["A"]["not_assessed"], found["bundle"]["hash"]

    @contextlib.contextmanager
    def radiologist(self) -> Iterator[httpx.Client]:
        """A new user's session with the console."""
        [started] = _wait(lambda: events(self.folder / "node.log", "console started"), "the console")
        code = self.mmga("user", "add", "radiologist", "--role", "radiologist").strip().partition("#")[2]
        with httpx.Client(base_url=started["url"], timeout=_PATIENCE_S, trust_env=False) as client:
            client.post("/welcome", data={"code": code, "password": _PASSWORD, "again": _PASSWORD})
            client.headers["x-csrf-token"] = re.findall(r'name="csrf" value="(\w+)"', client.get("/account").text)[0]
            yield client


def _wait(condition: Any, what: str) -> Any:
    return wait_until(condition, timeout_s=_PATIENCE_S, every_s=0.5, what=what)


def sign(client: httpx.Client, study: SiteStudy) -> None:
    """As a radiologist who sees the truth: confirm or dismiss each flag, and mark a point in each missed lesion."""
    images = study.images()
    [listed] = client.get("/api/studies", params={"q": images[0].StudyInstanceUID}).json()["studies"]
    url = f"/api/studies/{listed['id']}"
    actions = {}
    point_ids = {}
    for side in Side:
        if listed["sides"][side]["verdict"] == Verdict.FLAGGED:
            actions[side] = "confirm" if side in study.lesions else "dismiss"
        elif side in study.lesions:
            index, x, y = study.lesions[side]
            image = {"series_uid": images[index].SeriesInstanceUID, "sop_instance_uid": images[index].SOPInstanceUID}
            marked = client.put(f"{url}/sides/{side}/point", json={**image, "x": x, "y": y})
            actions[side] = "add"
            point_ids[side] = marked.raise_for_status().json()["id"]

    def measured() -> dict[str, Any] | None:
        state = client.get(url).json()["signing"]
        return None if any(point["state"] == "pending" for point in state["points"].values()) else state

    seen = _wait(measured, "the marked point")
    signature = {"report_id": seen["report_id"], "revision": seen["revision"], "actions": actions}
    plans = {side: {} for side in study.lesions}
    client.post(f"{url}/signature", json=signature | {"point_ids": point_ids, "plans": plans}).raise_for_status()


def site_studies(
    data: Path, role: Split, patients: Sequence[Kinds], workspace: Workspace, seed: int
) -> list[SiteStudy]:
    """Each real patient is one patient of the site. Their IDs are chosen so that every third would be held out."""
    studies: list[SiteStudy] = []
    ids = (f"{role.upper()}{number}" for number in itertools.count(1))
    for index, (_, subject) in enumerate(public_patients(data, role, len(patients), workspace)):
        patient_id = next(each for each in ids if is_held_out(each) == (index % 3 == 0))
        studies += scan_patient(subject, patient_id, patients[index], seed=seed)
    return studies


def on_public_patients(
    data: Path, new: Bundle, size: Size, workspace: Workspace, seed: int
) -> tuple[PairedCount, PairedCount]:
    """On cases as `mmga evaluate` makes them: errors on whole glands, and cut or absent ones called clear."""
    shipped = Bundle.open()
    both = TwoUNets(shipped, load_network(UNet(), new, UNET_NAME), workspace.runtime())
    whole: list[Pair] = []
    unseen: list[Pair] = []
    for source, subject in public_patients(data, size.public_role, size.public_patients, workspace):
        for number in range(size.public_cases):
            case = make_case(subject, source.name, number, seed=seed)
            stack = case.scan.stack
            for side, answers in both.answers(stack, Volume(stack, threads=both.runtime.threads), list(Side)).items():
                truth = case.truth[side]
                (whole if truth.shown is Shown.WHOLE else unseen).append(Pair(bool(truth.lesion), *answers))
    threshold = shipped.manifest.thresholds.A
    return errors(whole, threshold), count(unseen, threshold, Verdict.NOT_FLAGGED)


def run(data: Path, size: Size, folder: Path, *, patients: Path, seed: int = 0) -> Outcome:
    """The node lives in the new ``folder``. ``patients`` keeps the public volumes once they are prepared."""
    torch.set_num_threads(1)
    workspace = Workspace(patients)
    signed = site_studies(data, Split.DETECTORS, size.signed, workspace, seed)
    others = site_studies(data, Split.TUNING, size.others, workspace, seed)
    out = folder / "bundle"
    with serving_node(folder, more=_CONFIG) as port:
        hospital = Hospital(folder, port)
        hospital.send(signed)
        first_errors, _ = hospital.validate("first", signed)
        with hospital.radiologist() as client:
            for study in signed:
                sign(client, study)
        _wait(lambda: not gather_cases(load_settings(hospital.config))[1], "the teaching cases")

        options = ("--out", out, "--work", folder / "work", "--effort", size.effort, "--seed", seed)
        try:
            print(hospital.mmga("train", "--from-reads", *options), file=sys.stderr)
        except MmgaError as error:  # The run goes on without a recommendation, to give its figures.
            print(error, file=sys.stderr)
        new = Bundle.open(out)

        hospital.mmga("shadow", out)
        hospital.send(others)
        before, served_hash = hospital.validate("before", others)

        def compared() -> dict[str, Any] | None:
            group = json.loads(hospital.mmga("shadow", "--json"))["comparison"]["new"]
            return group if group["studies"] == len(others) else None

        shadowed = _wait(compared, "the shadow")
        hospital.mmga("promote")
        for study in others:
            save_series(study.images(), folder / "others" / study.accession)
        after, promoted_hash = hospital.validate("after", others, folder / "others")
    learning = new.manifest.site_learning
    assert learning
    return Outcome(
        len(signed),
        first_errors,
        len(gather_cases(load_settings(hospital.config))[0]),
        learning.objections,
        shadowed["disagreements"],
        (served_hash, promoted_hash),
        PairedCount(before, after, len(others)),
        *on_public_patients(data, new, size, workspace, seed),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the public CT, as for `mmga train`")
    parser.add_argument("--size", choices=SIZES, default="full")
    parser.add_argument("--public", choices=["test", "tuning"], help="whom to check for a loss; by default as the size")
    parser.add_argument(
        "--work", type=Path, help="keep the prepared volumes and each run's node, pages and bundle here"
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    size = SIZES[arguments.size]
    size = replace(size, public_role=Split(arguments.public or size.public_role))
    with tempfile.TemporaryDirectory() as temporary:
        work = (arguments.work or Path(temporary)).absolute()
        work.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="run-", dir=work))
        outcome = run(arguments.data, size, folder, patients=work, seed=arguments.seed)
    print(json.dumps({"public_patients": size.public_role, **asdict(outcome), "is_met": outcome.is_met}, indent=2))
    sys.exit(0 if outcome.is_met else 1)


if __name__ == "__main__":
    main()
