"""The MMGA pipeline: one study in, its findings out. The node, ``mmga analyze`` and evaluation all run this."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from mmga.conf.schema import InferenceSettings
from mmga.inference.backend.runtime import CORES, Runtime
from mmga.inference.coverage.checks import Coverage
from mmga.inference.coverage.glands import DetectedGland, find_glands
from mmga.inference.data.findings import Algorithm, Lesion, OperatingPoint, Side, SideFinding, StudyFindings
from mmga.inference.data.grid import GLAND_GRID
from mmga.inference.data.study import Stack, Study
from mmga.inference.data.volume import Volume
from mmga.inference.measuring.measure import Measurer
from mmga.inference.networks import Networks
from mmga.inference.paper import localisation as published
from mmga.inference.paper.method import PaperMethod
from mmga.inference.scoring.ensemble import Ensemble, SideScores
from mmga.inference.series_selection import choose
from mmga.inference.steps.detectors import SideDetections, best_boxes, detect
from mmga.inference.steps.localisation import localise, with_nodule
from mmga.inference.steps.slices_of_interest import SlicesOfInterest, find_slices_of_interest
from mmga.inference.verdict import judge, unseen
from mmga.weights.manifest import Bundle


@dataclass(frozen=True)
class Examination:
    """The findings on one stack, with the steps' outputs that led to them."""

    stack: Stack
    volume: Volume
    slices: SlicesOfInterest
    detections: dict[Side, SideDetections]
    coverage: dict[Side, Coverage]
    opinions: dict[Side, SideScores]
    """Of the sides on which a gland was found."""
    sides: dict[Side, SideFinding]
    glands: dict[Side, SideDetections]
    """What coverage was judged on: the ``detections``, or under the paper's recipe those of the borrowed detectors."""

    @property
    def surely_abdomen(self) -> bool:
        """It shows a whole normal gland, or both glands whole with their lesions."""
        sides = self.coverage.values()
        return any(side.reason is None for side in sides) or all(side.whole_with_lesion for side in sides)


class Pipeline:
    """Holds warm networks. Analyse one study at a time with it.

    >>> findings = Pipeline(Bundle.open()).analyze(study, "A")  # doctest: +SKIP
    """

    def __init__(self, bundle: Bundle, settings: InferenceSettings | None = None) -> None:
        # Whole batches go to each thread. Torch's own threads spin on one another when the cores are shared.
        torch.set_num_threads(1)
        self.bundle = bundle
        self._settings = settings = settings or InferenceSettings()
        self._runtime = runtime = Runtime.choose(settings.device, threads=settings.threads or CORES)
        self._networks = networks = Networks.load(bundle, runtime)
        self._panel = Ensemble(bundle, networks.graph, settings.second_opinions)
        self._paper = PaperMethod.load(bundle, runtime) if bundle.manifest.recipe == "paper" else None
        self.measurer = Measurer(networks.unet, runtime, settings) if networks.unet else None
        best_boxes(np.zeros((1, GLAND_GRID.rows, GLAND_GRID.columns), np.float32), networks.detectors, runtime)

    def analyze(self, study: Study, operating_point: OperatingPoint) -> StudyFindings:
        algorithm = Algorithm.of(self.bundle, operating_point)
        best, notes = choose(study, lambda stack: self.examine(stack, algorithm.threshold))
        if not best:
            return replace(_without_abdomen(study, algorithm), series=notes)
        left, right = (_with_cause(self.measured(best[side], side), study) for side in (Side.LEFT, Side.RIGHT))
        assumptions = tuple(dict.fromkeys(text for each in best.values() for text in each.stack.assumptions))
        return StudyFindings(study.uid, study.reference, algorithm, left, right, assumptions=assumptions, series=notes)

    @torch.inference_mode()
    def examine(self, stack: Stack, threshold: float) -> Examination:
        """The four steps, on one stack."""
        volume, networks = Volume(stack, threads=self._runtime.threads), self._networks
        slices = find_slices_of_interest(volume, networks.classifier, self._runtime)
        glands = detections = detect(volume, slices, networks.detectors, self._runtime)
        paper = self._paper.read(volume) if self._paper else None  # First: it may come on unreadable slices.
        coverage, detected_glands = find_glands(glands, volume, networks.unet, self._runtime)
        opinions = {side: self._panel.ask(detected_gland, stack) for side, detected_gland in detected_glands.items()}
        locate = {
            side: partial(localise_gland, detected_gland, volume) for side, detected_gland in detected_glands.items()
        }
        if paper:  # Its steps stand in for those above, all but the check of coverage and the outline.
            slices, detections = paper.slices, paper.detections
            coverage = {side: paper.limit(coverage[side], glands.get(side)) for side in Side}
            opinions = {side: paper.overrule(said, side) for side, said in opinions.items() if coverage[side].found}
            locate = {side: partial(published.localise, seen, volume) for side, seen in detections.items()}
        rule = partial(judge, stack, threshold=threshold, shown=self._settings.second_opinions)
        sides = {
            side: rule(coverage[side], detections[side], opinions[side], locate=locate[side])
            if side in opinions
            else unseen(stack, coverage[side])
            for side in Side
        }
        return Examination(stack, volume, slices, detections, coverage, opinions, sides, glands)

    def measured(self, examination: Examination, side: Side) -> SideFinding:
        """That side's finding, with any lesion outlined and measured."""
        finding = examination.sides[side]
        if not (finding.lesion and self.measurer):
            return finding
        seen, stack, volume = examination.glands[side], examination.stack, examination.volume
        lesion = self.measurer.measure(finding.lesion, seen, stack, volume, whole=finding.seen_whole)
        holds_it = lesion.measurement and (finding.gland_ml or 0) >= lesion.measurement.volume_ml
        return replace(finding, lesion=lesion, gland_ml=finding.gland_ml if holds_it else None)


def _with_cause(finding: SideFinding, study: Study) -> SideFinding:
    """Images that could not be placed in a stack may be why a gland was not seen."""
    if finding.reason and study.unreadable:
        return replace(finding, reason=f"{finding.reason}, and {study.unreadable[0]}")
    return finding


def _without_abdomen(study: Study, algorithm: Algorithm) -> StudyFindings:
    """Skipped, unless images that might have shown the glands could not be read."""
    if study.unreadable:
        return StudyFindings.unassessed(study, algorithm, reason=study.unreadable[0])
    if study.stacks:
        reason = f"the scan is of another body part: {study.stacks[0].other_body_part}"
    else:
        reason = f"there is no axial CT stack, only {', '.join(study.declined) or 'other objects'}"
    return StudyFindings.unassessed(study, algorithm, reason=reason, skipped=True)


def localise_gland(detected_gland: DetectedGland, volume: Volume) -> Lesion:
    return localise(with_nodule(detected_gland.seen, detected_gland.segmentation), volume)
