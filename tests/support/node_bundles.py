"""Bundles that differ as a site's would, and a toy analyser that goes by its bundle."""

import hashlib
from dataclasses import replace

from mmga.inference.data.findings import Algorithm, Side, Verdict
from mmga.weights.manifest import MANIFEST_NAME, Bundle, Thresholds, network_path
from support.node_toy import ToyAnalyser


def toy_bundle(folder, *, least_mm, **changes):
    """Its one "network" is the size from which it flags a nodule."""
    content = str(least_mm).encode()
    ours = {"sha256": {"toy": hashlib.sha256(content).hexdigest()}, "thresholds": Thresholds(A=0.5, B=0.6, C=0.4)}
    folder.mkdir(exist_ok=True)
    network_path(folder, "toy").write_bytes(content)
    (folder / MANIFEST_NAME).write_text(Bundle.open().manifest.model_copy(update=ours | changes).model_dump_json())
    return folder


class BundleAnalyser(ToyAnalyser):
    """With a bundle of :func:`toy_bundle`."""

    def __init__(self, settings):
        super().__init__(settings)
        self.bundle = Bundle.open(settings.inference.bundle)
        self.least_mm = int(self.bundle.read("toy"))
        self.use(settings.inference.operating_point)

    def use(self, operating_point):
        self.algorithm = Algorithm.of(self.bundle, operating_point)

    def analyze(self, study):
        findings = super().analyze(study)
        for side in Side:
            found = findings.sides[side]
            if found.lesion and found.lesion.long_axis_mm < self.least_mm:
                clear = replace(found, verdict=Verdict.NOT_FLAGGED, score=0.2, lesion=None)
                findings = replace(findings, **{str(side): clear})
        return findings
