import json

import pytest
import torch

from mmga.common.errors import MmgaError
from mmga.inference.backend import runtime
from mmga.inference.backend.runtime import Runtime, has_kernels

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.mark.parametrize(
    ("capability", "architectures", "runs"),
    [
        ((7, 0), CUDA_13, False),  # V100
        ((6, 1), CUDA_13, False),
        ((7, 5), CUDA_13, True),
        ((8, 9), CUDA_13, True),
        ((10, 3), CUDA_13, True),
        ((11, 0), CUDA_13, False),
        ((13, 0), CUDA_13, True),
        ((12, 0), ["sm_70", "sm_90"], False),
        ((9, 0), ["sm_90a"], True),
        ((10, 3), ["sm_100a", "compute_100a"], False),
        ((10, 3), ["sm_100f"], True),
        ((12, 0), ["compute_100f"], False),
        ((9, 4), ["gfx90a", "gfx942"], True),
    ],
)
def test_a_gpu_needs_machine_code_of_its_major_version_or_older_ptx(capability, architectures, runs):
    assert has_kernels(capability, architectures) is runs


def test_auto_falls_back_to_the_cpu_and_says_so_but_a_named_gpu_is_refused(monkeypatch, capsys):
    """No GPU is needed: torch is made to report a V100."""
    answers = {"is_available": True, "device_count": 1, "get_arch_list": CUDA_13}
    answers |= {"get_device_capability": (7, 0), "get_device_name": "V100"}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(runtime, "_automatic_device", runtime._automatic_device.__wrapped__)

    assert Runtime.choose("auto").device.type == "cpu"
    assert json.loads(capsys.readouterr().err)["event"] == "using the CPU"
    with pytest.raises(MmgaError, match="no kernels"):
        Runtime.choose("cuda")
