"""The folder in which a training run keeps what it has done, so that it resumes after a kill."""

from dataclasses import dataclass
from pathlib import Path

from mmga.conf.errors import MmgaError
from mmga.inference.runtime import Runtime
from mmga.training.body import GLAND, Organ
from mmga.training.dataset import Source
from mmga.training.labelling import Labeller, draw_labels, label
from mmga.training.subject import Subject


@dataclass(frozen=True)
class Workspace:
    folder: Path

    def path(self, kind: str, name: str) -> Path:
        (self.folder / kind).mkdir(parents=True, exist_ok=True)
        return self.folder / kind / name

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

    def subject_path(self, source: Source) -> Path:
        return self.path("subject", f"{source.name}.safetensors")

    def subject(self, source: Source) -> Subject | None:
        """None until it has been prepared or labelled."""
        path = self.subject_path(source)
        return Subject.load(path) if path.exists() else None

    def prepare(self, source: Source) -> None:
        """Make a volume that has masks ready for simulation."""
        if source.organs and not self.subject_path(source).exists():
            body = source.load()
            if missing := [str(organ.value) for organ in GLAND.values() if not (body.labels == organ.value).any()]:
                raise MmgaError(f"{source.organs} lacks the adrenal label {' and '.join(missing)}")
            organs_known = bool((body.labels == Organ.LIVER.value).any())
            Subject.prepare(body, organs_known=organs_known).save(self.subject_path(source))

    def label(self, source: Source, labeller: Labeller) -> None:
        """Give a volume without masks the model's, and keep a picture of them. Nothing, if it finds no glands."""
        if source.organs or self.subject_path(source).exists():
            return
        runtime = Runtime.choose()
        if body := label(source.load(), runtime.place(labeller), runtime):
            draw_labels(body, self.path("labels", f"{source.name}.png"))
            Subject.prepare(body, organs_known=False).save(self.subject_path(source))
