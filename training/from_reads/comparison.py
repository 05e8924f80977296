"""The served and the new bundle on the same held-out patients, and whether the new one can be recommended."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy.stats import binom

from mmga.inference.backend.runtime import Runtime
from mmga.inference.coverage.glands import find_glands
from mmga.inference.data.findings import Side, Verdict, decide
from mmga.inference.data.study import Stack
from mmga.inference.data.volume import Volume
from mmga.inference.networks import Networks
from mmga.inference.scoring.ensemble import Ensemble
from mmga.inference.segmentation.unet import UNet
from mmga.inference.steps.detectors import detect
from mmga.inference.steps.slices_of_interest import find_slices_of_interest
from mmga.training.data.body import GLAND, Body
from mmga.training.data.teaching_case import TeachingCase
from mmga.training.from_reads.case_bodies import CaseVolume, OutlinedCase, simulated
from mmga.training.from_reads.read_sides import ReadSide
from mmga.training.learning.jobs import Report
from mmga.training.thresholds.derive import CONFIDENCE
from mmga.weights.manifest import Bundle

_MOST_FORGOTTEN = 0.05
"""The share of the simulated cases by which the errors may rise. A few lie so near the threshold that any change moves
them."""


@dataclass(frozen=True)
class Answer:
    """What one bundle made of one side."""

    score: float | None = None
    """None if no gland was found."""
    fusion: float | None = None
    clearable: bool = False

    def verdict(self, threshold: float) -> Verdict:
        """Give the verdict at this threshold."""
        return decide(self.score, clearable=self.clearable, threshold=threshold)


@dataclass(frozen=True)
class Pair:
    """Both bundles' answers on one side, with its truth."""

    lesion: bool
    served: Answer
    new: Answer


@dataclass(frozen=True)
class PairedCount:
    """A count under the served bundle and under the new one, of so many cases."""

    served: int
    new: int
    total: int


class TwoUNets:
    """Runs a bundle with its own U-Net and with a new one. They share steps 1 and 2, which cost the most."""

    def __init__(self, bundle: Bundle, new_unet: UNet, runtime: Runtime) -> None:
        self.networks = Networks.load(bundle, runtime)
        self.runtime = runtime
        self._ensemble = Ensemble(bundle, self.networks.graph, ())
        self._unets = (self.networks.unet, runtime.place(new_unet))

    @torch.inference_mode()
    def answers(self, stack: Stack, volume: Volume, sides: Collection[Side]) -> dict[Side, list[Answer]]:
        """Give the served and the new answer for each of these sides."""
        networks = self.networks
        slices = find_slices_of_interest(volume, networks.classifier, self.runtime)
        slices = replace(slices, range_mm={side: each for side, each in slices.range_mm.items() if side in sides})
        detections = detect(volume, slices, networks.detectors, self.runtime)
        answers: dict[Side, list[Answer]] = {side: [] for side in sides}
        for unet in self._unets:
            coverage, glands = find_glands(detections, volume, unet, networks.seen_share, self.runtime)
            for side in sides:
                answer = Answer()
                if side in glands:
                    scores = self._ensemble.score(glands[side], stack)
                    clearable = coverage[side].reason is None and not scores.doubtful
                    answer = Answer(scores.score, scores.by_scorer["fusion"], clearable)
                answers[side].append(answer)
        return answers


def count(pairs: Sequence[Pair], threshold: float, *verdicts: Verdict) -> PairedCount:
    """Count the sides that get one of these verdicts."""
    served = sum(pair.served.verdict(threshold) in verdicts for pair in pairs)
    return PairedCount(served, sum(pair.new.verdict(threshold) in verdicts for pair in pairs), len(pairs))


def errors(pairs: Sequence[Pair], threshold: float) -> PairedCount:
    """Count the lesions that are not flagged, and the normal glands that are not called clear."""
    missed = count([pair for pair in pairs if pair.lesion], threshold, Verdict.NOT_FLAGGED, Verdict.NOT_ASSESSED)
    uncleared = count([pair for pair in pairs if not pair.lesion], threshold, Verdict.FLAGGED, Verdict.NOT_ASSESSED)
    return PairedCount(missed.served + uncleared.served, missed.new + uncleared.new, len(pairs))


@dataclass(frozen=True)
class HeldOutComparison:
    """Both bundles at one threshold, on the held-out patients."""

    threshold: float
    real: dict[ReadSide, Pair] = field(default_factory=dict)
    simulated: list[Pair] = field(default_factory=list)
    """Their normal glands, with the simulator's lesions and conditions."""
    cut: list[Pair] = field(default_factory=list)
    """Their normal glands, in a scan that ends half way through."""

    def of_real(self, *, lesion: bool, verdict: Verdict) -> PairedCount:
        """Count the real sides with this truth that get this verdict."""
        return count([pair for pair in self.real.values() if pair.lesion == lesion], self.threshold, verdict)

    @property
    def real_errors(self) -> PairedCount:
        return errors(list(self.real.values()), self.threshold)

    @property
    def simulated_errors(self) -> PairedCount:
        return errors(self.simulated, self.threshold)

    @property
    def cut_called_clear(self) -> PairedCount:
        return count(self.cut, self.threshold, Verdict.NOT_FLAGGED)

    @property
    def patients_better_and_worse(self) -> tuple[int, int]:
        """How many have fewer errors under the new bundle, and how many have more."""
        gains: Counter[str] = Counter()
        for side, pair in self.real.items():
            change = errors([pair], self.threshold)
            gains[side.patient] += change.served - change.new
        return sum(gain > 0 for gain in gains.values()), sum(gain < 0 for gain in gains.values())

    def objections(self) -> list[str]:
        """Give a phrase for each reason not to recommend the new bundle."""
        found = []
        real = self.real_errors
        better, worse = self.patients_better_and_worse
        if real.new >= real.served:
            found.append(f"it makes {real.new} errors on the held-out patients, and the served bundle {real.served}")
        elif binom.sf(better - 1, better + worse, 0.5) > 1 - CONFIDENCE:  # A sign test.
            found.append(f"it is better for {better} held-out patients and worse for {worse}, which may be chance")
        cleared = self.of_real(lesion=True, verdict=Verdict.NOT_FLAGGED)
        if cleared.new > cleared.served:
            found.append(f"it calls {cleared.new} held-out lesions clear, and the served bundle {cleared.served}")
        known = self.simulated_errors
        if known.new - known.served > _MOST_FORGOTTEN * known.total:
            found.append(f"it has forgotten: its errors on simulated cases rose from {known.served} to {known.new}")
        cut = self.cut_called_clear
        if cut.new > cut.served:
            found.append(f"it calls {cut.new} glands clear that are cut in half, and the served bundle {cut.served}")
        return found


def compare(
    held_out: Sequence[ReadSide], both: TwoUNets, *, threshold: float, simulations: int, seed: int, report: Report
) -> HeldOutComparison:
    """Run both bundles on each held-out case, and on so many ``simulations`` of the normal ones."""
    rng = np.random.default_rng(seed)
    normal = [side for side in held_out if not side.lesion]
    numbers_of = {
        normal[index]: range(at, simulations, len(normal)) for at, index in enumerate(rng.permutation(len(normal)))
    }
    comparison = HeldOutComparison(threshold)

    def pair(body: Body, side: Side, *, lesion: bool) -> Pair:
        volume = CaseVolume(body, threads=both.runtime.threads)
        return Pair(lesion, *both.answers(volume.stack, volume, [side])[side])

    for done, read in enumerate(held_out, 1):
        loaded = TeachingCase.load(read.path)
        case = OutlinedCase.of(loaded, lesion=read.lesion, unet=both.networks.unet, runtime=both.runtime)
        comparison.real[read] = pair(case.body, case.side, lesion=read.lesion)
        numbers = numbers_of.get(read)
        if numbers:
            host = case.as_host()
            for number in numbers:
                specimen = simulated(host, lesion=number % 4 != 3, rng=rng)
                comparison.simulated.append(pair(specimen.body, case.side, lesion=bool(specimen.lesion_mm)))
            if numbers[0] % 2 == 0:
                comparison.cut.append(pair(_lower_half(case), case.side, lesion=False))
        report("Testing on held-out patients", done, len(held_out))
    return comparison


def _lower_half(case: OutlinedCase) -> Body:
    levels = np.nonzero(case.body.labels == GLAND[case.side].value)[0]
    return case.body.crop((slice(0, int(np.median(levels)) + 1), slice(0, None), slice(0, None)))
