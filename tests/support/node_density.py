"""The toy analyser, with a left lesion of 15 HU in series 1, which is plain, and of 60 HU in any other."""

from dataclasses import replace

from mmga.inference.data.measurements import Contrast, Density, Measurement
from support.node_toy import ToyAnalyser


class DensityAnalyser(ToyAnalyser):
    def analyze(self, study):
        findings = super().analyze(study)
        left = findings.left
        contrast, mean_hu = (Contrast.UNENHANCED, 15) if left.series_uid.endswith(".1") else (Contrast.ENHANCED, 60)
        size = Measurement(20, 9, 2, ((4, 6), (9, 6)), ((6, 4), (6, 9)), Density(mean_hu, 3, 0))
        return replace(findings, left=replace(left, lesion=replace(left.lesion, measurement=size, contrast=contrast)))
