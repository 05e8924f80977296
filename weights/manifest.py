"""A bundle's manifest: what its files are, and the thresholds that were measured on them. Imports no torch."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from mmga.common.errors import BundleError

SHIPPED_BUNDLE = Path(__file__).parent
MANIFEST_NAME = "manifest.json"

Probability = Annotated[float, Field(ge=0, le=1)]
Scorer = Literal["mmga", "fusion", "forest"]
"""The graph network, the 3D embedding fused with the gland's volume, and the forest with the histogram test."""
NetworkName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9-]+$")]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Thresholds(_Record):
    """The score at or above which a side is flagged, at each operating point."""

    A: Probability
    B: Probability
    C: Probability


class Curve(_Record):
    """The ROC curve that thresholds were derived from."""

    source: Literal["simulated lesions", "site data"]
    abnormal: int
    normal: int
    """The counts of studies."""
    points: tuple[tuple[Probability, Probability, Probability], ...]
    """A threshold with its sensitivity and specificity, by rising threshold."""


class ScorerCalibration(_Record):
    """Of one scorer on its own."""

    thresholds: Thresholds
    curve: Curve
    scan_auc: float


class Manifest(_Record):
    """The content of ``manifest.json``. Version 1 has none of the keys that have defaults."""

    format_version: Literal[1, 2]
    recipe: Literal["default", "paper"]
    simulated_lesions: bool
    sha256: dict[NetworkName, str]
    """The hash of each network's file, ``<name>.safetensors``."""
    thresholds: Thresholds
    validation: dict[str, float]
    """Scores on the tuning patients."""
    curve: Curve | None = None
    blend: Annotated[dict[Scorer, Annotated[float, Field(gt=0)]], Field(min_length=1)] = {"mmga": 1}
    """Each scorer's weight in the mean of logits that is the score."""
    scorers: dict[Scorer, ScorerCalibration] = {}
    most_doubt: float | None = None
    """With more doubt than this, a side is never called clear."""


@dataclass(frozen=True)
class Bundle:
    """A folder of networks with its manifest.

    >>> Bundle.open().manifest.thresholds.A  # doctest: +SKIP
    0.41
    """

    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path | None = None, scorer: Scorer | Literal["default"] = "default") -> Self:
        """Read the manifest in ``folder``, or that of the shipped bundle. A scorer brings its own thresholds."""
        folder = folder or SHIPPED_BUNDLE
        path = folder / MANIFEST_NAME
        try:
            bundle = cls(folder, Manifest.model_validate_json(_read(path)))
        except ValidationError as error:
            first = error.errors()[0]
            where = "".join(f"{part}: " for part in first["loc"])
            raise BundleError(f"{path} is damaged or from a newer release: {where}{first['msg']}") from None
        return bundle if scorer == "default" else bundle._scored_by(scorer)

    def _scored_by(self, scorer: Scorer) -> Self:
        if list(self.manifest.blend) == [scorer]:
            return self
        if not (tuning := self.manifest.scorers.get(scorer)):
            raise BundleError(f"the bundle in {self.folder} has no scorer {scorer!r}")
        changes = {"blend": {scorer: 1}, "thresholds": tuning.thresholds, "curve": tuning.curve}
        return replace(self, manifest=self.manifest.model_copy(update=changes))

    @property
    def hash(self) -> str:
        """Names what gives the scores: it changes with any network and with the scorer, but not with the thresholds."""
        blend = [] if list(self.manifest.blend) == ["mmga"] else [(k, float(v)) for k, v in self.manifest.blend.items()]
        return hashlib.sha256(repr(sorted(self.manifest.sha256.items()) + sorted(blend)).encode()).hexdigest()

    def read(self, network: str) -> bytes:
        """The safetensors bytes of one network, checked against the manifest."""
        if network not in self.manifest.sha256:
            raise BundleError(f"{self.folder / MANIFEST_NAME} is damaged: it lists no {network!r}")
        path = network_path(self.folder, network)
        content = _read(path)
        if hashlib.sha256(content).hexdigest() != self.manifest.sha256[network]:
            raise BundleError(f"{path} is damaged: its hash is not the one in {MANIFEST_NAME}")
        return content

    def verify(self) -> None:
        """Raise :class:`BundleError` unless every network's file is intact."""
        for network in self.manifest.sha256:
            self.read(network)


def network_path(folder: Path, network: str) -> Path:
    return folder / f"{network}.safetensors"


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BundleError(f"cannot read the bundle's {path}: {error.strerror}") from None
