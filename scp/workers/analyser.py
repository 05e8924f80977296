"""The real pipeline, as a worker runs it."""

from mmga.conf.settings import Settings
from mmga.conf.values import OperatingPoint
from mmga.inference.data.findings import Algorithm, StudyFindings
from mmga.inference.data.study import Study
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
