"""``mmga analyze`` of one study, in a new process."""

import sys
from collections.abc import Iterator

from bench import Bench, check_nodule, take_turns
from table import Comparison, Target

_IMPORTS = "import torch, ultralytics, torch_geometric"


def measure(bench: Bench) -> Iterator[Comparison]:
    study = bench.study(bench.scan_at(2.5))
    offline = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(bench.new_folder())}
    ours, theirs = take_turns(
        bench.count(3),
        lambda: check_nodule(*bench.analyze([study])),
        lambda: bench.run(sys.executable, "-c", _IMPORTS, env=offline | {"PYTHONWARNINGS": "ignore"}),
    )
    yield Comparison("`mmga analyze` of one study, from cold", ours, f"`{_IMPORTS}`", theirs, Target.faster(2))
