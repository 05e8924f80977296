"""A long scan in which the slice classifier sees a gland at every height, in one warm process."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from bench import Bench
from studies import GLANDS_MM, LENGTH_MM, Study, real_anatomy
from table import Comparison, Target

from mmga.inference.pipeline import Pipeline
from mmga.training.data.dicom_export import export_series
from mmga.weights.manifest import Bundle
from support.scans import read_study

_SLICE_MM = 2.5
_LONG_MM = 800


def measure(bench: Bench) -> Iterator[Comparison]:
    def cpu_s(study: Study, *, searched_mm: float) -> float:
        started = time.process_time()
        examination = pipeline.examine(read_study(study.folder).stacks[0], threshold=0.5)
        assert max(np.ptp(each.z_mm) for each in examination.detections.values()) > searched_mm
        return time.process_time() - started

    body = real_anatomy(round(LENGTH_MM / _SLICE_MM), bench.sizes.size_px, nodule=False)
    glands = body.hu[(body.z_mm > GLANDS_MM[0]) & (body.z_mm < GLANDS_MM[1])]
    there_and_back = np.concatenate([glands, glands[::-1]])
    repeated = replace(body, hu=np.resize(there_and_back, (round(_LONG_MM / _SLICE_MM), *glands.shape[1:])))
    long, usual = (bench.save(export_series(each)) for each in (repeated, body))
    pipeline = Pipeline(Bundle.open())
    tries = [(cpu_s(long, searched_mm=0.9 * _LONG_MM), cpu_s(usual, searched_mm=0)) for _ in range(1 + bench.count(3))]
    ours, theirs = zip(*tries[1:], strict=True)
    path = f"CPU time for {_LONG_MM} mm that show the glands all along"
    yield Comparison(path, ours, f"a usual scan of {LENGTH_MM} mm", theirs, Target.at_most(3))
