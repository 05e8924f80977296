"""Where the networks run, and in what precision."""

import re
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Self, TypeVar

import torch
from torch import Tensor, nn

from mmga.common import logs
from mmga.common.errors import MmgaError
from mmga.inference.data.geometry import Image

AnyNetwork = TypeVar("AnyNetwork", bound=nn.Module)
CORES = torch.get_num_threads()
_ARCHITECTURE = re.compile(r"(?P<kind>sm|compute)_(?P<major>\d+)(?P<minor>\d)(?P<suffix>[af]?)")
_NO_KERNELS = "the installed torch has no kernels for this GPU"


def has_kernels(capability: tuple[int, int], architectures: Sequence[str]) -> bool:
    """Give whether a torch that was built for ``architectures`` runs on a GPU of this compute capability.

    Machine code (``sm_86``) also runs on later GPUs of its major version, and PTX (``compute_86``) on all later ones.
    The suffix ``a`` limits either to one GPU, and ``f`` to its major version. A build that names no CUDA architecture,
    as for ROCm, is trusted.

    >>> has_kernels((7, 0), ["sm_75", "sm_80", "compute_120"])
    False
    """
    builds = [build for build in map(_ARCHITECTURE.fullmatch, architectures) if build]
    return not builds or any(_runs_on(capability, build) for build in builds)


def _runs_on(capability: tuple[int, int], build: re.Match[str]) -> bool:
    built_for = (int(build["major"]), int(build["minor"]))
    if build["suffix"] == "a":
        return capability == built_for
    is_portable = build["kind"] == "compute" and not build["suffix"]
    return capability >= built_for and (is_portable or capability[0] == built_for[0])


def _is_usable(device: str) -> bool:
    return has_kernels(torch.cuda.get_device_capability(device), torch.cuda.get_arch_list())


@cache
def _automatic_device() -> str:
    """Cached, so that a process warns once."""
    if not torch.cuda.is_available():
        return "cpu"
    if _is_usable("cuda"):
        return "cuda"
    logs.announce("using the CPU", reason=_NO_KERNELS, gpu=torch.cuda.get_device_name("cuda"))
    return "cpu"


@dataclass(frozen=True)
class Runtime:
    """A device, the precision to use on it, and a pool of threads."""

    device: torch.device
    dtype: torch.dtype
    """For convolutions. Boxes and scores are always decoded in float32."""
    threads: Executor
    """For decoding slices and running batches side by side."""

    @classmethod
    def choose(cls, device: str = "auto", *, threads: int = 1) -> Self:
        """Give the runtime for ``device``. "auto" takes a CUDA GPU if torch has kernels for it.

        bfloat16 is used only where the hardware has it, since emulating it is slower. Raises :class:`MmgaError` if the
        device is not on this machine, or torch has no kernels for it.
        """
        if device == "auto":
            device = _automatic_device()
        if device == "cpu":
            native = torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        elif torch.cuda.is_available() and (torch.device(device).index or 0) < torch.cuda.device_count():
            if not _is_usable(device):
                raise MmgaError(f'device {device!r}: {_NO_KERNELS}. Install a torch that has, or use "cpu"')
            native = torch.cuda.get_device_capability(device) >= (8, 0)
        else:
            raise MmgaError(f'the device {device!r} is not on this machine: use "auto" or "cpu"')
        return cls(torch.device(device), torch.bfloat16 if native else torch.float32, ThreadPoolExecutor(threads))

    def place(self, network: AnyNetwork, *, training: bool = False) -> AnyNetwork:
        """Move a convolutional network here. One that is to be trained keeps float32 weights."""
        dtype = torch.float32 if training else self.dtype
        layout = torch.channels_last_3d if next(network.parameters()).ndim == 5 else torch.channels_last
        network.to(device=self.device, dtype=dtype, memory_format=layout)  # type: ignore[call-overload]
        return network.train(training)

    def images(self, batch: Image) -> Tensor:
        """Move (n, channels, rows, columns) here."""
        return torch.from_numpy(batch).to(self.device, self.dtype, memory_format=torch.channels_last)

    def autocast(self) -> torch.autocast:
        """Give the context in which training runs in this precision."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)
