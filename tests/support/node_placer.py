"""The toy analyser, which also says where each gland lies, and outlines its nodule as a square of 20 mm."""

from dataclasses import replace

import numpy as np

from mmga.inference.data.findings import Evidence, Side
from mmga.inference.data.measurements import OutlinedSlice
from support.node_toy import ToyAnalyser

CENTRES_MM = {Side.LEFT: (24.0, 24.0, 10.0), Side.RIGHT: (10.0, 24.0, 25.0)}


class PlacingAnalyser(ToyAnalyser):
    def analyze(self, study):
        findings = super().analyze(study)
        sides = {}
        for side, finding in findings.sides.items():
            lesion = finding.lesion
            if lesion:
                square = OutlinedSlice(lesion.key_slice, np.ones((5, 5), np.bool_), np.s_[4:9, 4:9])
                lesion = replace(lesion, outline=(square,))
            evidence = Evidence(finding.score or 0, finding.seen_whole, (0.0,), ((0.5,),), CENTRES_MM[side])
            sides[side] = replace(finding, lesion=lesion, evidence=evidence)
        return replace(findings, **sides)
