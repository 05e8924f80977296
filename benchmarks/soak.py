"""Soak the node: ``kill -9`` it at seeded moments, and send it many studies in a row.

    python benchmarks/soak.py --kills 200 --studies 300

The listener, spool, ledger, worker process, DICOM reader, report writer and outbox are the real ones, over real
sockets. To keep it cheap the networks are replaced by the tests' toy analyser, the studies are tiny, the timers are
short, and each node that is to be killed is forked from a process that has done the imports. The node whose memory is
measured starts afresh, as ``mmga serve`` does. Exits non-zero if anything is amiss.
"""

import argparse
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL

import psutil
from sqlalchemy import select

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from mmga.common import logs
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.tables import InstanceRow, ReportRow, ReportState
from mmga.scp.node import Node
from mmga.scp.operations.status import read_status
from mmga.scp.storage.data_dir import DataFolder
from support.node import Rig, warm_processes
from support.node_peers import Pacs, association, cited_by, text_of
from support.node_program import start_node
from support.node_toy import MATRIX, SLICES, ToyAnalyser, scan
from support.peers import wait_until

TIMING = {"quiet_s": 0.02, "wait_s": 0.2, "idle_timeout_s": 20}
LATEST_KILL_S = {"receiving": 0.005, "analysing": 0.15, "delivering": 0.02}
"""After an instance is acknowledged, the association is released, or the PACS is called."""
MAX_NODE_MB = 200
MAX_GROWTH_MB = 8
MAX_MORE_HANDLES = 8


def run_node(settings, pipe):
    os.setsid()
    sys.stderr = (settings.node.data_dir.parent / "node.log").open("a")
    logs.log_to_stderr()
    node = Node(settings, analyser=ToyAnalyser, processes=multiprocessing.get_context("fork"))
    pipe.send(node.port)
    node.run()


class KillableNode:
    """One node process with its worker, from its start to a SIGKILL."""

    def __init__(self, settings):
        self.folder = DataFolder(settings.node.data_dir)
        context = warm_processes()
        ours, theirs = context.Pipe()
        self.process = context.Process(target=run_node, args=(settings, theirs))
        self.process.start()
        theirs.close()
        self.port = ours.recv()

    def __enter__(self):
        return self

    def kill(self, after_s=0):
        time.sleep(after_s)
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def __exit__(self, *error):
        self.kill()
        self.process.join()
        wait_until(lambda: not self.folder.is_locked())


@contextmanager
def fresh_node(settings):
    """Its process, its worker's and its port."""
    log = settings.node.data_dir.parent / "node.log"
    with log.open("w") as errors, start_node(settings, stdout=DEVNULL, stderr=errors) as process:
        try:
            (line,) = wait_until(lambda: [line for line in log.read_text().splitlines() if '"listening"' in line])
            node = psutil.Process(process.pid)
            yield node, max(node.children(), key=lambda child: child.memory_info().rss), json.loads(line)["port"]
        finally:
            process.terminate()


def study(number):
    """Every fourth is flagged, and so has images beside its SR."""
    return scan(number, left=20 if number % 4 == 0 else 0)


def send(port, unsent, acknowledged=lambda: None):
    """Take from ``unsent`` what the node acknowledges, so that nothing acknowledged is ever sent again."""
    with association(port) as assoc, suppress(RuntimeError):  # pynetdicom's, when the node has just been killed.
        while unsent and assoc.send_c_store(unsent[0]).get("Status") == 0:
            unsent.pop(0)
            acknowledged()


def is_idle(settings):
    status = read_status(settings)
    owed = {"waiting", "analysed"} & set(status.studies) or "pending" in status.deliveries.get("pacs", ())
    return not any(DataFolder(settings.node.data_dir).incoming.iterdir()) and not owed


def run_until_killed(settings, pacs, unsent, *, phase, rng):
    called = threading.Event()
    left_at_kill = len(unsent) - rng.randint(1, len(unsent))
    pacs.greet = lambda event: called.set()
    with KillableNode(settings) as node:
        killer = threading.Thread(target=node.kill, args=[rng.uniform(0, LATEST_KILL_S[phase])])
        send(node.port, unsent, lambda: phase == "receiving" and len(unsent) == left_at_kill and killer.start())
        if phase == "delivering":
            wait_until(lambda: called.wait(0.2) or is_idle(settings))
        if phase != "receiving":
            killer.start()
        killer.join()


def soak_kills(rig, pacs, *, kills, seed):
    settings = rig.configure(timing=TIMING)
    rng = random.Random(seed)
    phases = [list(LATEST_KILL_S)[index % 3] for index in range(kills)]
    rng.shuffle(phases)
    count = 0
    unsent = []
    for phase in phases:
        if not unsent:
            count += 1
            unsent = study(count)
        run_until_killed(settings, pacs, unsent, phase=phase, rng=rng)
    with KillableNode(settings) as node:
        send(node.port, unsent)
        wait_until(lambda: time.sleep(0.1) or is_idle(settings), timeout_s=600)
    with open_transaction(settings) as tx:
        rows = tx.scalars(select(InstanceRow))
        held = sum((DataFolder(rig.data_dir).study(row.series.study_id) / row.file).is_file() for row in rows)
    print(f"{kills} kills, seed {seed}: {dict(Counter(phases))}")
    print(f"  {count * SLICES - len(unsent)} instances acknowledged, {held} held")
    faults = []
    if held != count * SLICES:
        faults.append(f"{held} of {count * SLICES} instances are held")
    return faults + check_reports(rig, pacs, count)


def check_reports(rig, pacs, count):
    """Each study has one current report, whole in the PACS, right, last there, and replacing any other there."""
    in_pacs = defaultdict(list)
    stored = {f"{result.SOPInstanceUID}.dcm" for result in pacs.stored}
    for report in pacs.reports:
        in_pacs[report.PatientID].append(report)
    with open_transaction(rig.settings) as tx:
        rows = tx.scalars(select(ReportRow).filter_by(state=ReportState.CURRENT))
        current = [(row.study.patient.id, row.files) for row in rows]
    right = set()
    for patient, files in current:
        if stored.issuperset(files):
            last = in_pacs[patient][-1]
            flagged = int(patient.rpartition("-")[2]) % 4 == 0
            alone = len({report.SOPInstanceUID for report in in_pacs[patient]}) == 1
            words = "(estimated from its box); right adrenal gland not flagged" if flagged else "Neither adrenal gland"
            if f"{last.SOPInstanceUID}.dcm" == files[0] and words in text_of(last) and (alone or cited_by(last)):
                right.add(patient)
    print(f"  {count} studies, {len(current)} current reports, {len(right)} of them right and last in the PACS")
    log = (rig.data_dir.parent / "node.log").read_text().splitlines()
    errors = [line for line in log if '"level": "error"' in line or "analysis failed" in line]
    faults = []
    if not count == len(current) == len(right):
        faults.append("not every study has one right, current report")
    return faults + errors[:5]


def soak_studies(rig, pacs, *, studies):
    settings = rig.configure(timing=TIMING | {"wait_s": 60, "keep_images_days": 0})
    samples = {}
    marks = {max(studies * fifth // 5, 1) for fifth in range(1, 6)}
    print(f"{studies} studies in a row:")
    with fresh_node(settings) as (node, worker, port):
        for number in range(1, studies + 1):
            send(port, study(number))
            wait_until(lambda: len(pacs.stored) >= number - 4)  # noqa: B023
            if number in marks:
                wait_until(lambda: is_idle(settings) and not any(rig.data_dir.glob("studies/*")))
                samples[number] = [(part.memory_info().rss / 2**20, part.num_fds()) for part in (node, worker)]
                figures = zip(("node", "worker"), samples[number], strict=True)
                print(
                    f"  after {number}:", ", ".join(f"{name} {mb:.0f} MB, {fds} handles" for name, (mb, fds) in figures)
                )
    pairs = zip(samples[min(marks)], samples[studies], strict=True)
    grew = any(last[0] - first[0] > MAX_GROWTH_MB or last[1] - first[1] > MAX_MORE_HANDLES for first, last in pairs)
    faults = []
    if grew:
        faults.append("memory or handles grew after the first fifth")
    if any(mb > MAX_NODE_MB for (mb, _), _ in samples.values()):
        faults.append(f"the node took over {MAX_NODE_MB} MB")
    return faults + check_reports(rig, pacs, studies)


def soak(run, **options):
    pacs = Pacs()
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="mmga-soak-") as folder:
        faults = run(Rig(Path(folder), [pacs.destination]), pacs, **options)
    pacs.stop()
    print(f"  {time.monotonic() - started:.0f} s")
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--studies", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(f"Toy analyser, no networks. Each study is {SLICES} slices of {MATRIX} x {MATRIX}.")
    faults = soak(soak_kills, kills=options.kills, seed=options.seed) if options.kills else []
    faults += soak(soak_studies, studies=options.studies) if options.studies else []
    print(*faults or ["Nothing amiss."], sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
