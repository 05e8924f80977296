"""The networks of the MMGA paper, as published: VGG-16 on every slice, then five YOLOv3 on the slices that it keeps."""

import time

import torch
from torchvision.models import vgg16

from mmga.inference.yolo import DetectionModel

DETECTORS = 5


@torch.inference_mode()
def time_networks(*, slices: int, kept: int, size_px: int) -> float:
    """Seconds of forward passes alone, in fp32 on all cores. The weights are untrained, which costs the same."""
    torch.set_flush_denormal(True)  # Untrained activations may fade into denormals, which would slow these unfairly.
    images = torch.rand(slices, 1, 3, size_px, size_px)
    seconds = _time_passes(vgg16(num_classes=2), images)
    for _ in range(DETECTORS):
        seconds += _time_passes(DetectionModel("yolov3.yaml", nc=2, verbose=False).fuse(verbose=False), images[:kept])
    return seconds


def _time_passes(network: torch.nn.Module, images: torch.Tensor) -> float:
    network.eval()(images[0])
    started = time.perf_counter()
    for image in images:
        network(image)
    return time.perf_counter() - started
