"""Receiving a series in one association."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack

from bench import Bench, timed
from table import Comparison, Target

from support.peers import dcmtk, free_port, run_orthanc, serving, storescu


def measure(bench: Bench) -> Iterator[Comparison]:
    node = bench.node
    sends = 1 + bench.count(9)  # The first warms them up.
    commands = {
        "DCMTK's `storescp`, no sync": [dcmtk("storescp")],
        "pynetdicom's `storescp`, no sync": [sys.executable, "-m", "pynetdicom", "storescp"],
    }
    with ExitStack() as stack:
        orthanc = stack.enter_context(run_orthanc(bench.new_folder()))
        ports = {"Orthanc": orthanc.port}
        folders = []
        for name, command in commands.items():
            ports[name] = port = free_port()
            folder = bench.new_folder()
            folders.append(folder)
            stack.enter_context(serving([*command, "-od", folder, str(port)], folder=bench.new_folder(), ports=[port]))
        ours = []
        theirs = defaultdict(list)
        for _ in range(sends):
            study = bench.study()
            ours.append(node.send_and_wait(study).sent_s)
            for name, port in ports.items():
                bench.sync()
                theirs[name].append(timed(storescu, study.folder, port=port, called=orthanc.ae_title))
        assert {orthanc.count(), *(len(list(folder.iterdir())) for folder in folders)} == {sends * bench.sizes.slices}
    for name, times in theirs.items():
        target = Target.faster(2) if name == "Orthanc" else None
        yield Comparison(f"Receiving {bench.sizes.slices} slices", ours[1:], name, times[1:], target)
