"""Does the pipeline flag and size real lesions? A test on three public volumes. Their findings are model-labelled."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmga.conf.schema import InferenceSettings
from mmga.inference.data.findings import Side, Verdict
from mmga.inference.data.study import Study
from mmga.inference.pipeline import Pipeline
from mmga.training.data.body import Body
from mmga.training.data.dataset import read_nifti
from mmga.training.simulation.scanner import Protocol, Scan
from mmga.weights.manifest import Bundle

_FINDINGS = {
    "lidc-0001-contrast": (Side.LEFT, "a nodule of 15 mm"),
    "lungdx-a0001-plain": (Side.LEFT, "a mass of about 30 mm that the scan cuts"),
    "lits-034-contrast": (Side.RIGHT, "a cystic mass of about 100 mm"),
}


@dataclass(frozen=True)
class RealVolume:
    name: str
    side: Side
    finding: str
    verdict: Verdict
    """Of that side, at point A."""
    long_axis_mm: float | None
    at_least_mm: float | None
    other_side: Verdict


def check_real_volumes(data: Path, bundle: Bundle, device: str) -> list[RealVolume]:
    """Run the pipeline on those of the volumes that ``real-lesions/`` holds."""
    pipeline = Pipeline(bundle, InferenceSettings(device=device))
    results = []
    for name, (side, finding) in _FINDINGS.items():
        path = data / "real-lesions" / f"{name}.nii.gz"
        if path.exists():
            sides = pipeline.analyze(_study(path), "A").sides
            own = sides.pop(side)
            (other,) = sides.values()
            long_axis_mm = own.lesion.long_axis_mm if own.lesion else None
            at_least_mm = own.lesion.at_least_mm if own.lesion else None
            results.append(RealVolume(name, side, finding, own.verdict, long_axis_mm, at_least_mm, other.verdict))
    return results


def _study(path: Path) -> Study:
    hu, spacing_mm = read_nifti(path)
    body = Body(hu, np.zeros(hu.shape, np.uint8), spacing_mm)
    middle_mm = np.array(hu.shape[::-1]) * spacing_mm / 2
    stack = Scan(body, Protocol(field_mm=280), middle_mm, body.z_mm).stack
    return Study(path.name, stack.slices[0].image, (stack,))
