"""A stand-in for a CPU without bf16 or AVX-512: this one, with each library told to use nothing beyond AVX2."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

_AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENCV_CPU_DISABLE": "AVX512-SKX,AVX512-CLX,AVX_VNNI",
    "OPENCV_IPP": "avx2",
}
_PROOF = """
import cv2, numpy, torch
assert torch.backends.cpu.get_cpu_capability() == "AVX2" and not torch.ops.mkldnn._is_mkldnn_bf16_supported()
assert not any("V4" in name or "512" in name for name in numpy.show_config("dicts")["SIMD Extensions"]["found"])
assert not any("512" in name and not name.endswith("?") for name in cv2.getCPUFeaturesLine().split())
"""


def is_held_to_avx2() -> bool:
    return _AVX2.items() <= os.environ.items()


@contextmanager
def held_to_avx2() -> Iterator[None]:
    """For the processes that start inside the block."""
    with patch.dict(os.environ, _AVX2):
        subprocess.run([sys.executable, "-c", _PROOF], check=True)
        yield
