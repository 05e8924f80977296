"""An analyser that finds one bright voxel, so that a report shows where and as what the node read it."""

import numpy as np

from mmga.inference.data.findings import Lesion, SideFinding, StudyFindings, Verdict
from mmga.inference.data.geometry import Box
from support.node_toy import ToyAnalyser


class MarkerAnalyser(ToyAnalyser):
    """Flags the brightest voxel of the longest stack. Its HU stands in for the size of the lesion."""

    def analyze(self, study):
        if not study.stacks:
            return StudyFindings.unassessed(study, self.algorithm, reason=study.unreadable[0])
        stack = max(study.stacks, key=lambda stack: len(stack.slices))
        key = max(stack.slices, key=lambda each: each.hu().max())
        hu = key.hu()
        row, column = map(int, np.unravel_index(hu.argmax(), hu.shape))
        box_px = Box(column, row, column + 1, row + 1)
        centre_mm = tuple(key.plane.to_patient(box_px.centre))
        view = {"series_uid": stack.series_uid, "seen_whole": True}
        found = SideFinding(
            Verdict.FLAGGED, score=0.9, lesion=Lesion(key, box_px, (), (), centre_mm, float(hu.max())), **view
        )
        clear = SideFinding(Verdict.NOT_FLAGGED, score=0.1, **view)
        sides = (found, clear) if centre_mm[0] > 0 else (clear, found)
        assumptions = (f"it has {len(stack.slices)} slices", *stack.assumptions)
        return StudyFindings(study.uid, study.reference, self.algorithm, *sides, assumptions=assumptions)
