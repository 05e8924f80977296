"""The networks of the MMGA paper, as published: VGG-16 on every slice, then five YOLOv3 on the slices that it keeps."""

import time

import torch

from mmga.inference.detectors import DETECTORS
from mmga.inference.paper.detectors import build_yolov3
from mmga.inference.paper.slices_of_interest import Vgg16


@torch.inference_mode()
def time_networks(*, slices: int, kept: int, size_px: int) -> float:
    """Seconds of forward passes alone, in fp32 on all cores. The weights are untrained, which costs the same."""
    torch.set_flush_denormal(True)  # Untrained activations may fade into denormals, which would slow these unfairly.
    images = torch.rand(slices, 1, 3, size_px, size_px)
    detector = build_yolov3().fuse(verbose=False)
    return _time_passes(Vgg16(), images) + sum(_time_passes(detector, images[:kept]) for _ in range(DETECTORS))


def _time_passes(network: torch.nn.Module, images: torch.Tensor) -> float:
    network.eval()(images[0])
    started = time.perf_counter()
    for image in images:
        network(image)
    return time.perf_counter() - started
