"""From the images to the report in the PACS, beside the paper's networks."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from bench import Bench
from table import Comparison, Target

_VGG_PASSES = 255
_YOLO_PASSES = 5 * 49


def measure(bench: Bench) -> Iterator[Comparison | str]:
    all_timings = [bench.node.send_and_wait(bench.study()) for _ in range(bench.count(7))]
    sample = bench.count(20)
    whole = bench.sizes.whole_paper
    passes = (_VGG_PASSES, _YOLO_PASSES) if whole else (sample, sample)
    script = Path(__file__).parents[1] / "paper.py"
    vgg, yolo = json.loads(bench.run(sys.executable, script, bench.count(512, smoke=32), *passes))
    if whole:
        paper = "the paper's networks", [sum(vgg) + sum(yolo)]
    else:
        paper = "the paper's networks, scaled from a sample", [median(vgg) * _VGG_PASSES + median(yolo) * _YOLO_PASSES]
        yield (
            f"The paper's networks were not run in full. The median of {sample} passes was {median(vgg):.3f} s for "
            f"VGG-16 and {median(yolo):.3f} s for YOLOv3, and those are multiplied by {_VGG_PASSES} and {_YOLO_PASSES}."
        )
    after_sending = [each.stored_s - each.sent_s for each in all_timings]
    yield Comparison("Last slice sent to report stored", after_sending, *paper, Target.faster(150))
    yield Comparison("First slice sent to report stored", [each.stored_s for each in all_timings], *paper)
