"""The folder in which a training run keeps what it has done, so that it resumes after a kill."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mmga.common.errors import MmgaError
from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.findings import Side
from mmga.training.data.body import GLAND, LESION, Body, Organ
from mmga.training.data.boxed_studies import read_boxed_study
from mmga.training.data.boxes_to_masks import paint_boxes
from mmga.training.data.dataset import Source, Split
from mmga.training.data.subject import GroundTruth, Subject
from mmga.training.learning.label_pictures import draw_labels
from mmga.training.learning.pseudo_labels import LabellingNetworks, label
from mmga.weights.manifest import Bundle


@dataclass(frozen=True)
class Workspace:
    folder: Path
    device: str = "auto"
    """Where this run's networks run. A resumed run may use another."""

    def runtime(self) -> Runtime:
        """Raises :class:`MmgaError` if the device cannot be used."""
        return Runtime.choose(self.device)

    def path(self, kind: str, name: str) -> Path:
        (self.folder / kind).mkdir(parents=True, exist_ok=True)
        return self.folder / kind / name

    @property
    def has_learnt(self) -> bool:
        """It holds more than the volumes as they were read."""
        return any(path.parent.name not in ("subject", "labels", "labelled-1") for path in self.folder.glob("*/*"))

    def checkpoint(self, stage: str) -> Path:
        return self.path("checkpoints", f"{stage}.ckpt")

    def log(self, stage: str) -> Path:
        """A line for each checkpoint: the steps done and the mean loss."""
        return self.path("logs", f"{stage}.csv")

    def steps_logged(self, stage: str) -> int:
        lines = self.log(stage).read_text().split() if self.log(stage).exists() else []
        return int(lines[-1].split(",")[0]) if lines else 0

    def examples_path(self, source: Source) -> Path:
        return self.path("examples", f"{source.name}.ckpt")

    @property
    def forest_path(self) -> Path:
        return self.path("checkpoints", "forest.safetensors")

    def subject_path(self, source: Source) -> Path:
        return self.path("subject", f"{source.name}.safetensors")

    def subject_paths(self, sources: Sequence[Source], role: Split) -> list[Path]:
        """Of those in this role that have labels by now."""
        paths = [self.subject_path(source) for source in sources if source.role is role]
        return [path for path in paths if path.exists()]

    def subject(self, source: Source) -> Subject | None:
        """None until it has been prepared or labelled."""
        path = self.subject_path(source)
        return Subject.load(path) if path.exists() else None

    def prepare(self, source: Source) -> None:
        """Make a volume that has masks or boxes ready for simulation. The shipped labeller helps with boxes."""
        if self.subject_path(source).exists():
            return
        if source.boxes:
            study = read_boxed_study(source.ct, source.boxes)
            outlined, midline_mm = label(study.body, LabellingNetworks.load(Bundle.open()), self.runtime())
            self._keep(source, paint_boxes(study, outlined, midline_mm, source.boxes), study.reading)
        elif source.organs:
            body = source.load()
            missing = [str(GLAND[side].value) for side in _missing(body)]
            if missing:
                raise MmgaError(f"{source.organs} lacks the adrenal label {' and '.join(missing)}")
            organs_known = bool((body.labels == Organ.LIVER.value).any())
            reading = GroundTruth() if source.lesions else None
            subject = Subject.prepare(body, organs_known=organs_known, reading=reading, unenhanced=source.unenhanced)
            subject.save(self.subject_path(source))

    def label(self, source: Source, networks: LabellingNetworks, *, round_number: int = 1) -> None:
        """Give a volume without masks the model's labels, once in each round.

        The labels of an earlier round stay if this one does not find both glands.
        """
        done = self.path(f"labelled-{round_number}", source.name)
        if source.labelled or done.exists():
            return
        body, _ = label(source.load(), networks, self.runtime())
        self._keep(source, body, None)
        done.touch()

    def _keep(self, source: Source, body: Body, reading: GroundTruth | None) -> None:
        """With a picture of its labels, to check them by. Nothing, unless it has both glands."""
        if not _missing(body):
            draw_labels(body, self.path("labels", f"{source.name}.png"))
            subject = Subject.prepare(body, organs_known=False, reading=reading, unenhanced=source.unenhanced)
            subject.save(self.subject_path(source))


def _missing(body: Body) -> list[Side]:
    return [side for side in Side if not len(body.points_mm(GLAND[side], LESION[side]))]
