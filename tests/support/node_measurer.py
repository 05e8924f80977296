"""The toy analyser, with all that a finding can carry. A lesion of 13 mm is too uncertain to measure."""

from dataclasses import replace

import numpy as np

from mmga.inference.data.findings import BoxedSlice, Evidence, SeriesNote
from mmga.inference.data.measurements import Contrast, Density, Measurement, Suggestion
from support.node_toy import ToyAnalyser

EVIDENCE = Evidence(0.9, True, (0.0, 5.0), ((np.float32(0.5), 0.25),))


class MeasuringAnalyser(ToyAnalyser):
    def analyze(self, study):
        findings = super().analyze(study)
        (stack,) = study.stacks
        left = replace(findings.left, gland_ml=4.5, opinions={"forest": 0.75}, evidence=EVIDENCE)
        lesion = left.lesion
        if lesion and lesion.long_axis_mm != 13:
            size = Measurement(lesion.long_axis_mm, 9, 2, ((4, 6), (9, 6)), ((6, 4), (6, 9)), Density(8, 3, 0.25))
            more = {"contrast": Contrast.UNENHANCED, "suggestion": Suggestion("ACR 2017", "key", "Words.")}
            above = (BoxedSlice(stack.slices[2], None),)
            left = replace(left, lesion=replace(lesion, measurement=size, above=above, **more))
        return replace(findings, left=left, series=(SeriesNote(stack.series_uid, 8, "soft", "used"),))


class CutOffAnalyser(MeasuringAnalyser):
    def analyze(self, study):
        findings = super().analyze(study)
        whole = findings.left.lesion
        cut = replace(whole, measurement=None, long_axis_mm=None, at_least_mm=62.0, unmeasured="cut off", second=whole)
        left = replace(findings.left, lesion=cut, seen_share=0.5, orientation_conflict="it looks mirrored")
        return replace(findings, left=left)
