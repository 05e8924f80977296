"""``mmga analyze`` of one study, in a new process."""

import sys
from collections.abc import Iterator

from bench import Bench, check_phantom, take_turns
from table import Comparison, Target

_IMPORTS = "import torch, ultralytics, torch_geometric"


def measure(bench: Bench) -> Iterator[Comparison]:
    study = bench.study()
    offline = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(bench.new_folder())}
    ours, theirs = take_turns(
        bench.count(5),
        lambda: check_phantom(*bench.analyze([study])),
        lambda: bench.run(sys.executable, "-c", _IMPORTS, env=offline | {"PYTHONWARNINGS": "ignore"}),
    )
    yield Comparison("`mmga analyze` of one study, from cold", ours, f"`{_IMPORTS}`", theirs, Target.at_most(1.5))
