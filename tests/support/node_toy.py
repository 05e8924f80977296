"""Tiny scans, and an analyser that reads their verdicts off their pixels, so that the node is tested without torch.

A scan has slices 0 to 7. The left gland lies in slices 1 to 3, the right in 4 to 6. In each, the first two pixels
give the size of a left and a right nodule, and the third tells the analyser how to misbehave.
"""

import os
import signal
import threading
from dataclasses import replace
from enum import IntEnum

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian

from mmga.inference.data.findings import Algorithm, Lesion, Side, SideFinding, StudyFindings, Verdict
from mmga.inference.data.geometry import Box
from mmga.sr_writer.report import warm_up

SLICES = 8
MATRIX = 16
SPACING_MM = 5
GLANDS = {Side.LEFT: (1, 2, 3), Side.RIGHT: (4, 5, 6)}
ROOT = "1.2.826.0.1.3680043.8.498"

warm_up()  # Here, so that workers forked from a process that has imported this are warm at once.


class Trick(IntEnum):
    NONE, CRASH, HANG, SWELL, RAISE, PAUSE = range(6)


def scan(study=1, series=1, *, left=0, right=0, trick=Trick.NONE, matrix=MATRIX, **attributes):
    """``left`` and ``right`` are nodule sizes in mm. The same numbers give the same UIDs."""
    pixels = np.tri(matrix, dtype=np.int16) * 40
    pixels[0, :3] = left, right, trick
    shared = {
        "SOPClassUID": CTImageStorage,
        "Modality": "CT",
        "PatientName": "Secret^Name",
        "PatientID": f"SECRET-{study}",
        "PatientBirthDate": "19470203",
        "AccessionNumber": "A1",
        "StudyInstanceUID": f"{ROOT}.{study}",
        "SeriesInstanceUID": f"{ROOT}.{study}.{series}",
        "ConvolutionKernel": "STANDARD",
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [4, 4],
        "RescaleIntercept": 0,
        "RescaleSlope": 1,
    }
    images = [Dataset() for _ in range(SLICES)]
    for index, image in enumerate(images):
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        image.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
        image.SOPInstanceUID = f"{ROOT}.{study}.{series}.{index}"
        image.ImagePositionPatient = [0, 0, index * SPACING_MM]
        image.update(shared | attributes)
    return images


class ToyAnalyser:
    algorithm = Algorithm("0", "ab" * 32, simulated_lesions=True, operating_point="A", threshold=0.5)

    def __init__(self, settings):
        self.gate = settings.node.data_dir.parent / "gate"

    def use(self, operating_point):
        threshold = 0.5 if isinstance(operating_point, str) else operating_point
        self.algorithm = replace(self.algorithm, operating_point=operating_point, threshold=threshold)

    def analyze(self, study):
        if not study.stacks:
            return StudyFindings.unassessed(study, self.algorithm, reason="it has no axial stack", skipped=True)
        for stack in study.stacks:
            self.misbehave(stack.slices[0].hu()[0, 2])
        sides = [
            max(
                (assess(stack, side, self.algorithm.threshold) for stack in study.stacks),
                key=lambda found: found.view_quality,
            )
            for side in Side
        ]
        return StudyFindings(study.uid, study.reference, self.algorithm, *sides)

    def measure_at(self, stack, side, *, index, xy_px):
        """The bare point."""
        key = stack.slices[index]
        x, y = xy_px
        lesion = Lesion(
            key, Box(x - 1, y - 1, x + 1, y + 1), (), (), key.plane.centre_mm, None, unmeasured="it is a toy"
        )
        return SideFinding(Verdict.FLAGGED, lesion=lesion, series_uid=stack.series_uid, kernel=stack.kernel)

    def misbehave(self, trick):
        if trick == Trick.CRASH:
            os.kill(os.getpid(), signal.SIGKILL)
        if trick == Trick.RAISE:
            raise ValueError("Secret^Name")
        if trick == Trick.PAUSE and self.gate.exists():
            self.gate.read_bytes()  # A named pipe, which holds the worker until the test has opened and closed it.
        if trick in (Trick.HANG, Trick.SWELL):
            self.ballast = b"x" * (400 << 20 if trick == Trick.SWELL else 0)
            threading.Event().wait()


def assess(stack, side, threshold=0.5):
    seen = [each for each in stack.slices if round(each.plane.origin_mm[2] / SPACING_MM) in GLANDS[side]]
    view = {"series_uid": stack.series_uid, "kernel": stack.kernel, "seen_whole": len(seen) == len(GLANDS[side])}
    sizes = [float(each.hu()[0, list(Side).index(side)]) for each in seen]
    if any(sizes) and threshold <= 0.9:
        key = seen[sizes.index(max(sizes))]
        lesion = Lesion(key, Box(4, 4, 9, 9), (), (), key.plane.centre_mm, max(sizes))
        return SideFinding(Verdict.FLAGGED, score=0.9, lesion=lesion, **view)
    if view["seen_whole"]:
        return SideFinding(Verdict.NOT_FLAGGED, score=0.1, **view)
    return SideFinding(Verdict.NOT_ASSESSED, "the gland is cut off", **view)
