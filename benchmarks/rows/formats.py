"""A study as a zip file and as NIfTI, beside its DICOM folder, in one warm process."""

import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from bench import Bench, analyze_nodule, take_turns
from studies import Study, real_anatomy, resliced
from table import Comparison

from mmga.training.data.dicom_export import export_series
from support.volumes import save_nifti


def measure(bench: Bench) -> Iterator[Comparison]:
    thick = real_anatomy(51, bench.sizes.size_px)
    analyze_nodule(bench.save(export_series(thick)).folder)  # to load the networks
    for count in (51, 510)[: bench.count(2)]:
        body = resliced(thick, count)
        study = bench.save(export_series(body))
        folder = bench.new_folder()
        save_nifti(replace(body, hu=np.stack(body.hu)), folder, "ct", labelled=False)
        paths = study.folder, _zipped(study, folder / "ct.zip"), next(folder.rglob("*.nii.gz"))
        plain, *packed = take_turns(bench.count(2), *(partial(analyze_nodule, path) for path in paths))
        for name, times in zip(("a zip file", "gzipped NIfTI"), packed, strict=True):
            yield Comparison(f"`mmga.analyze` of {name}: {count} slices", times, "its DICOM folder", plain)


def _zipped(study: Study, path: Path) -> Path:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for file in study.files:
            archive.write(file, file.name)
    return path
