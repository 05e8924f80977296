"""A bundle's manifest: what its files are, and the thresholds that were measured on them. Imports no torch."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from mmga.common.errors import BundleError

SHIPPED_BUNDLE = Path(__file__).parent
MANIFEST_NAME = "manifest.json"

LEAST_SCORER_AUC = 0.8
"""A scorer with a lower AUC may be a second opinion, but gives no verdicts."""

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


class Estimate(_Record):
    """A figure with its 95% interval."""

    value: Probability
    low: Probability
    high: Probability


class HeldOutPoint(_Record):
    threshold: Probability
    sensitivity: Estimate
    specificity: Estimate
    """The share of normal scans that are not flagged."""


class HeldOut(_Record):
    """The ROC curve on test patients, who had no part in the weights or the thresholds. It is by scan."""

    source: Literal["simulated lesions", "site data"]
    patients: int
    abnormal: int
    normal: int
    """The counts of scans."""
    auc: Estimate
    points: tuple[HeldOutPoint, ...]
    """At every hundredth and at A, B and C, by rising threshold."""


class ScorerCalibration(_Record):
    """Of one scorer on its own."""

    thresholds: Thresholds
    curve: Curve
    scan_auc: float
    """On the tuning patients."""
    held_out: HeldOut | None = None


class SiteLearning(_Record):
    """What the U-Net learnt from in ``mmga train --from-reads``. The counts are of glands that radiologists judged."""

    start: str
    """The hash of the bundle that it went on from, whose other networks, scorers and thresholds it keeps."""
    patients: int
    lesions: int
    outlined: int
    """Those of the lesions that had an outline."""
    normal: int
    objections: tuple[str, ...]
    """Why it is not recommended in place of that bundle. With none, it is."""


class Manifest(_Record):
    """The content of ``manifest.json``."""

    format_version: Literal[2, 3]
    """Format 3 adds ``held_out``, ``site_learning``, and the networks for orientation and the seen share."""
    recipe: Literal["default", "paper"]
    simulated_lesions: bool
    sha256: dict[NetworkName, str]
    """The hash of each network's file, ``<name>.safetensors``."""
    thresholds: Thresholds
    validation: dict[str, float]
    """Scores on the tuning patients."""
    curve: Curve | None = None
    held_out: HeldOut | None = None
    blend: Annotated[dict[Scorer, Annotated[float, Field(gt=0)]], Field(min_length=1)] = {"mmga": 1}
    """Each scorer's weight in the mean of logits that is the score."""
    scorers: dict[Scorer, ScorerCalibration] = {}
    most_doubt: float | None = None
    """A side whose lesion map has a higher ``entropy_ml`` than this is never called clear."""
    site_learning: SiteLearning | None = None


@dataclass(frozen=True)
class Bundle:
    """A folder of networks with its manifest.

    >>> bundle = Bundle.open()
    >>> bundle.manifest.recipe
    'default'
    >>> bundle.manifest.thresholds.C <= bundle.manifest.thresholds.B
    True
    """

    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path | None = None, scorer: Scorer | Literal["default"] = "default") -> Self:
        """Read the manifest in ``folder``, or that of the shipped bundle.

        With a ``scorer``, that one alone gives the score, and its own thresholds hold. Raises :class:`BundleError` if
        the manifest is missing, damaged or of another format, or has no such scorer.
        """
        folder = folder or SHIPPED_BUNDLE
        bundle = cls(folder, _read_manifest(folder))
        return bundle if scorer == "default" else bundle._scored_by(scorer)

    def _scored_by(self, scorer: Scorer) -> Self:
        if list(self.manifest.blend) == [scorer]:
            return self
        calibration = self.manifest.scorers.get(scorer)
        if calibration is None:
            raise self._no_scorer_error(scorer)
        changes = {
            "blend": {scorer: 1},
            "thresholds": calibration.thresholds,
            "curve": calibration.curve,
            "held_out": calibration.held_out,
            "validation": self.manifest.validation | {"scan_auc": calibration.scan_auc},
        }
        return replace(self, manifest=self.manifest.model_copy(update=changes))

    @property
    def auc(self) -> float | None:
        """Of the score, by scan: on test patients if that was measured, else on the tuning ones. None if neither."""
        manifest = self.manifest
        return manifest.held_out.auc.value if manifest.held_out else manifest.validation.get("scan_auc")

    def require_fit_scorer(self) -> None:
        """Raise :class:`BundleError` if the score is known to be too poor to give verdicts."""
        if self.auc is None or self.auc >= LEAST_SCORER_AUC:
            return
        name = " with ".join(f'"{scorer}"' for scorer in self.manifest.blend)
        patients = "test" if self.manifest.held_out else "tuning"
        is_own_score = self.manifest.blend == _read_manifest(self.folder).blend
        advice = (
            "Use the shipped weights, or train on more cases"
            if is_own_score
            else f'Set scorer = "default". To still see its score, add {name} to second_opinions'
        )
        raise BundleError(
            f"the scorer {name} of the bundle in {self.folder} has an AUC of {self.auc:.3f} on {patients} patients, "
            f"and verdicts need at least {LEAST_SCORER_AUC:.2f}. {advice}"
        )

    def require_scorers(self, scorers: Iterable[Scorer]) -> None:
        """Raise :class:`BundleError` unless the bundle has all of these. Every bundle has "mmga"."""
        for scorer in sorted(scorers):
            if scorer != "mmga" and scorer not in self.manifest.scorers:
                raise self._no_scorer_error(scorer)

    def _no_scorer_error(self, scorer: Scorer) -> BundleError:
        return BundleError(f"the bundle in {self.folder} has no scorer {scorer!r}")

    @property
    def hash(self) -> str:
        """Names what gives the scores: it changes with any network and with the scorer, but not with the thresholds."""
        parts: list[tuple[str, str | float]] = [*sorted(self.manifest.sha256.items())]
        if list(self.manifest.blend) != ["mmga"]:
            parts += sorted((scorer, float(weight)) for scorer, weight in self.manifest.blend.items())
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def read(self, network: str) -> bytes:
        """Give one network's safetensors bytes. Raises :class:`BundleError` unless they match the manifest's hash."""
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
    """Give the path of a network's file in a bundle's folder."""
    return folder / f"{network}.safetensors"


def too_old_error(folder: Path) -> BundleError:
    """Give the error for a bundle of format 1, which has no U-Net."""
    return BundleError(
        f"the bundle in {folder} is too old (format 1): use the shipped weights, or make a new one with `mmga train`"
    )


def _read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_NAME
    try:
        return Manifest.model_validate_json(_read(path))
    except ValidationError as error:
        faults = error.errors()
    if any(fault["loc"] == ("format_version",) and fault["input"] == 1 for fault in faults):
        raise too_old_error(folder)
    where = "".join(f"{part}: " for part in faults[0]["loc"])
    raise BundleError(f"{path} is damaged or from a newer release: {where}{faults[0]['msg']}")


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BundleError(f"cannot read the bundle's {path}: {error.strerror}") from None
