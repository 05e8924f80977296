"""A stand-in for a CPU without bf16 or AVX-512: this one, with each library told to use nothing beyond AVX2."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence

from bench import Bench, Record, check_phantom, results_of, verdicts
from studies import REAL_ARCHIVES, Study, real_images
from table import Comparison

from mmga.inference.data.findings import Side
from mmga.training.data.dicom_export import export_series
from mmga.training.phantom import make_phantom
from support.shared import SHARED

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
_NODULES_MM = ({}, {Side.RIGHT: 14}, {Side.LEFT: 18, Side.RIGHT: 40})


def measure(bench: Bench) -> Iterator[Comparison | str]:
    bench.run(sys.executable, "-c", _PROOF, env=_AVX2)
    others = [export_series(make_phantom(seed=seed, nodules=each)) for seed, each in enumerate(_NODULES_MM, start=11)]
    others = others[: bench.count(len(others))]
    real = [real_images(name) for name in REAL_ARCHIVES] if SHARED.exists() else []
    studies = [*bench.studies(bench.count(4)), *(bench.study(bench.save(images)) for images in others + real)]
    tries = [[_analyze(bench, studies, env) for env in (_AVX2, {})] for _ in range(bench.count(2))]
    ours, theirs = ([seconds for seconds, _ in side] for side in zip(*tries, strict=True))
    yield Comparison("`mmga analyze` held to AVX2 and fp32, each further study", ours, "this CPU as it is", theirs)

    pairs = list(zip(*(records for _, records in tries[-1]), strict=True))
    for narrow, native in pairs:
        assert verdicts(narrow) == verdicts(native), (narrow, native)
    scores = ([record["sides"][side]["score"] or 0 for record in pair] for pair in pairs for side in Side)
    yield (
        f"The AVX2 line is a stand-in for an older CPU: it is this one, with the newer instructions turned off. Both "
        f"sides of its {len(studies)} studies ({len(real)} of them real) got the same verdicts, and a score moved by "
        f"at most {max(abs(narrow - native) for narrow, native in scores):.3f}."
    )


def _analyze(bench: Bench, studies: Sequence[Study], env: Mapping[str, str]) -> tuple[float, list[Record]]:
    """The seconds for each study from the first result to the last, and the results."""
    environment = {**os.environ, **env, "PYTHONUNBUFFERED": "1"}
    command = bench.analyze_command(studies)
    with subprocess.Popen(command, cwd=bench.root, env=environment, stdout=subprocess.PIPE, text=True) as process:
        lines = [(time.perf_counter(), line) for line in process.stdout]
    assert process.returncode == 0
    records = results_of(studies, "".join(line for _, line in lines))
    check_phantom(records[0])
    return (lines[-1][0] - lines[0][0]) / (len(lines) - 1), records
