"""Where the networks run, and in what precision."""

from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self, TypeVar

import torch
from torch import Tensor, nn

from mmga.common.errors import MmgaError
from mmga.inference.data.geometry import Image

AnyNetwork = TypeVar("AnyNetwork", bound=nn.Module)
CORES = torch.get_num_threads()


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
        """Give the runtime for ``device``. "auto" takes CUDA where there is one.

        bfloat16 is used only where the hardware has it, since emulating it is slower. Raises :class:`MmgaError` if the
        device is not on this machine.
        """
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        if device == "cpu":
            native = torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        elif torch.cuda.is_available() and (torch.device(device).index or 0) < torch.cuda.device_count():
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
