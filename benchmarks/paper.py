"""Time the networks of the MMGA paper, as published, and print the seconds of each forward pass as JSON.

    python benchmarks/paper.py SIZE_PX VGG_PASSES YOLO_PASSES

It needs a process of its own: the pipeline holds torch to one thread, which would halve the speed of these.
"""

import json
import os
import sys
import time

import torch

from mmga.inference.paper.detectors import build_yolov3
from mmga.inference.paper.slices_of_interest import Vgg16


@torch.inference_mode()
def time_passes(network: torch.nn.Module, count: int, size_px: int) -> list[float]:
    """After one to warm up. The weights are untrained, which costs the same."""
    network.eval()
    seconds = []
    for _ in range(1 + count):
        image = torch.rand(1, 3, size_px, size_px)
        started = time.perf_counter()
        network(image)
        seconds.append(time.perf_counter() - started)
    return seconds[1:]


if __name__ == "__main__":
    size_px, *counts = map(int, sys.argv[1:])
    torch.set_flush_denormal(True)  # Untrained activations may fade into denormals, which would slow these unfairly.
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    networks = Vgg16(), build_yolov3().fuse(verbose=False)
    print(json.dumps([time_passes(*each, size_px) for each in zip(networks, counts, strict=True)]))
