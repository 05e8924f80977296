"""The real pipeline, as a worker runs it."""

from mmga.conf.settings import Settings
from mmga.conf.values import OperatingPoint
from mmga.inference.data.findings import Algorithm, Side, SideFinding, StudyFindings, Verdict
from mmga.inference.data.study import Stack, Study
from mmga.scp.workers.job import WrongSideError
from mmga.weights.manifest import Bundle


class PipelineAnalyser:
    """An :class:`~mmga.scp.workers.job.Analyser` with the configured bundle. Raises :class:`BundleError` if it is
    unusable.
    """

    def __init__(self, settings: Settings) -> None:
        inference = settings.inference
        self._bundle = Bundle.open(inference.bundle, inference.scorer)
        self.use(inference.operating_point)

        from mmga.inference.backend.runtime import CORES
        from mmga.inference.pipeline import Pipeline

        threads = inference.threads or max(1, CORES // settings.node.workers)
        self._pipeline = Pipeline(self._bundle, inference.model_copy(update={"threads": threads}))

    def use(self, operating_point: OperatingPoint) -> None:
        self.algorithm = Algorithm.of(self._bundle, operating_point)

    def analyze(self, study: Study) -> StudyFindings:
        return self._pipeline.analyze(study, self.algorithm.operating_point)

    def measure_at(self, stack: Stack, side: Side, *, index: int, xy_px: tuple[float, float]) -> SideFinding:
        from mmga.inference.measuring.at_point import measure_at
        from mmga.inference.measuring.contrast import judge_contrast

        examination = self._pipeline.examine(stack, self.algorithm.threshold)
        x_mm = stack.slices[index].plane.to_patient(xy_px)[0]
        lies_on = Side.LEFT if x_mm > examination.slices.midpoint_mm[0] else Side.RIGHT
        if lies_on is not side:
            raise WrongSideError(f"the point lies on the patient's {lies_on}, and not on the {side}")
        gland = examination.glands.get(side)
        coverage = examination.coverage[side]
        whole = coverage.reason is None or coverage.whole_with_lesion
        contrast = judge_contrast(stack.contrast, gland.hu) if gland else None
        measurer = self._pipeline.measurer
        volume = examination.volume
        return SideFinding(
            Verdict.FLAGGED,
            series_uid=stack.series_uid,
            kernel=stack.kernel,
            seen_whole=whole,
            lesion=measure_at(measurer, stack, volume, side, index=index, xy_px=xy_px, contrast=contrast, whole=whole),
            orientation_conflict=examination.sides[side].orientation_conflict,
        )
