"""The MMGA pipeline: one study in, its findings out. The node, ``mmga analyze`` and evaluation all run this."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from mmga.conf.schema import InferenceSettings
from mmga.conf.values import OperatingPoint
from mmga.inference.backend.runtime import CORES, Runtime
from mmga.inference.coverage.orientation import find_conflict
from mmga.inference.data.findings import Algorithm, Lesion, Side, SideFinding, StudyFindings
from mmga.inference.data.grid import GLAND_GRID
from mmga.inference.data.measurements import Contrast, OutlinedSlice
from mmga.inference.data.study import ImageRef, Stack, Study
from mmga.inference.data.volume import Volume
from mmga.inference.default_method import DefaultMethod
from mmga.inference.measuring.gland_outline import outline_gland
from mmga.inference.measuring.measure import Measurer
from mmga.inference.measuring.same_lesion import is_other_lesion, is_same_lesion
from mmga.inference.method import Method, MethodResult
from mmga.inference.networks import Networks
from mmga.inference.paper.method import PaperMethod
from mmga.inference.scoring.ensemble import Ensemble
from mmga.inference.series_selection import SeriesSelection
from mmga.inference.stacks.source_images import on_source_images
from mmga.inference.steps.detectors import best_boxes
from mmga.inference.verdict import judge, with_conflict
from mmga.weights.manifest import Bundle


@dataclass(frozen=True, kw_only=True)
class Examination(MethodResult):
    """The findings on one stack, with the steps' outputs that led to them."""

    stack: Stack
    volume: Volume
    sides: dict[Side, SideFinding]

    @property
    def surely_abdomen(self) -> bool:
        """It shows a whole normal gland, or both glands whole with their lesions."""
        sides = self.coverage.values()
        return any(side.reason is None for side in sides) or all(side.whole_with_lesion for side in sides)


class Pipeline:
    """Holds a bundle's networks, ready to run. Analyse one study at a time with it.

    Raises :class:`BundleError` if the bundle is damaged or lacks a scorer that the settings name, and
    :class:`MmgaError` if their device is not on this machine.
    """

    def __init__(self, bundle: Bundle, settings: InferenceSettings | None = None) -> None:
        # Whole batches go to each thread. Torch's own threads spin on one another when the cores are shared.
        torch.set_num_threads(1)
        self.bundle = bundle
        self._settings = settings or InferenceSettings()
        self._runtime = Runtime.choose(self._settings.device, threads=self._settings.threads or CORES)
        self.networks = Networks.load(bundle, self._runtime)
        self.method = self._load_method()
        self.measurer = Measurer(self.networks.unet, self._runtime, self._settings)
        self._warm_up()

    def analyze(self, study: Study, operating_point: OperatingPoint, *, outline_glands: bool = False) -> StudyFindings:
        """Give the study's findings. Each side comes from the stack that shows it best, with its lesion measured."""
        algorithm = Algorithm.of(self.bundle, operating_point)
        selection = SeriesSelection(study, partial(self.examine, threshold=algorithm.threshold))
        best = selection.best
        if not best:
            return replace(_without_abdomen(study, algorithm, selection.causes), series=selection.notes)
        left, right = (self._reported(selection, side) for side in Side)
        notes = selection.notes
        reference = _reference(study, left, right)
        assumptions = [text for examination in best.values() for text in examination.stack.assumptions]
        distinct = tuple(dict.fromkeys(assumptions))
        findings = StudyFindings(study.uid, reference, algorithm, left, right, assumptions=distinct, series=notes)
        return replace(findings, gland_outlines=_gland_outlines(study, best)) if outline_glands else findings

    @torch.inference_mode()
    def examine(self, stack: Stack, threshold: float) -> Examination:
        """Run the bundle's method on one stack, and judge each side at ``threshold``. Lesions are not yet measured."""
        volume = Volume(stack, threads=self._runtime.threads)
        result = self.method.run(stack, volume, threshold)
        conflict = self.check_orientation(volume)
        sides = {}
        for side in Side:
            finding = judge(side, result, stack, threshold=threshold, second_opinions=self._settings.second_opinions)
            sides[side] = with_conflict(finding, conflict)
        return Examination(**vars(result), stack=stack, volume=volume, sides=sides)

    def check_orientation(self, volume: Volume) -> str | None:
        """Give a phrase that says how the anatomy contradicts the header, or None."""
        return find_conflict(volume, self.networks.orientation, self._runtime)

    def measured(self, examination: Examination, side: Side) -> SideFinding:
        """Give that side's finding, with any lesion outlined and measured."""
        finding = examination.sides[side]
        if finding.lesion is None:
            return finding
        lesion = self.measurer.measure(
            finding.lesion, examination.glands[side], examination.stack, examination.volume, whole=finding.seen_whole
        )
        # The gland's volume includes its lesion. One that is smaller than the lesion is wrong.
        holds_lesion = lesion.measurement and (finding.gland_ml or 0) >= lesion.measurement.volume_ml
        return replace(finding, lesion=lesion, gland_ml=finding.gland_ml if holds_lesion else None)

    def _reported(self, selection: SeriesSelection[Examination], side: Side) -> SideFinding:
        finding = on_source_images(self._best_measured(selection, side))
        finding = with_conflict(finding, selection.orientation_conflict(side))
        return selection.with_cause(finding)

    def _best_measured(self, selection: SeriesSelection[Examination], side: Side) -> SideFinding:
        """Only a density without contrast decides on an adenoma, so a plain stack that shows the lesion measures it."""
        best = self.measured(selection.best[side], side)
        if best.lesion is None or best.lesion.contrast is Contrast.UNENHANCED:
            return best
        for examination in selection.maybe_plain(side):
            plain = self.measured(examination, side)
            lesion = plain.lesion or self._find_unflagged(best.lesion, examination, side)
            if lesion is None or is_other_lesion(lesion, best.lesion):
                continue
            if lesion.has_plain_density and not plain.orientation_conflict:
                selection.note_measured(examination.stack)
                is_as_good = plain.lesion and plain.view_quality >= best.view_quality
                return plain if is_as_good else replace(best, lesion=lesion)
        return best

    def _find_unflagged(self, flagged: Lesion, examination: Examination, side: Side) -> Lesion | None:
        """The same lesion, measured on a stack that scores below the threshold. None if it is not surely the same."""
        if not (flagged.measurement and side in examination.scores):
            return None
        lesion = self.measured(self.examine(examination.stack, threshold=0), side).lesion
        # A second lesion that only this stack outlines was never flagged.
        return replace(lesion, second=flagged.second) if lesion and is_same_lesion(lesion, flagged) else None

    def _load_method(self) -> Method:
        self.bundle.require_scorers(self._settings.second_opinions)
        if self.bundle.manifest.recipe == "paper":
            return PaperMethod.load(self.bundle, self.networks, self._runtime)
        ensemble = Ensemble(self.bundle, self.networks.graph, self._settings.second_opinions)
        return DefaultMethod(self.networks, ensemble, self._runtime)

    def _warm_up(self) -> None:
        blank = np.zeros((1, GLAND_GRID.rows, GLAND_GRID.columns), np.float32)
        best_boxes(blank, self.networks.detectors, self._runtime)


def _gland_outlines(study: Study, best: dict[Side, Examination]) -> dict[Side, tuple[OutlinedSlice, ...]]:
    """Of the sides that were assessed on one of the study's own stacks: a joined or resliced one has no source grid."""
    return {
        side: outline_gland(examination.scores[side].segmentation, examination.volume)
        for side, examination in best.items()
        if examination.sides[side].score is not None and any(examination.stack is stack for stack in study.stacks)
    }


def _reference(study: Study, *findings: SideFinding) -> ImageRef:
    """An image of the series that the report is made from, so that the report bears its accession number."""
    deciding = max(findings, key=lambda finding: (finding.lesion is not None, finding.seen_whole))
    images = (stack.slices[0].image for stack in study.stacks + study.reformats)
    return next((image for image in images if image.series_uid == deciding.series_uid), study.reference)


def _without_abdomen(study: Study, algorithm: Algorithm, causes: list[str]) -> StudyFindings:
    """Skipped, unless images that might have shown the glands could not be used."""
    if causes:
        return StudyFindings.unassessed(study, algorithm, reason=causes[0])
    stacks = study.stacks + study.reformats
    if stacks:
        reason = f"the scan is of another body part: {stacks[0].other_body_part}"
    else:
        reason = f"there is no axial CT stack, only {', '.join(study.declined) or 'other objects'}"
    return StudyFindings.unassessed(study, algorithm, reason=reason, skipped=True)
