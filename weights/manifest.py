"""A bundle's manifest: what its files are, and the thresholds that were measured on them. Imports no torch."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

SHIPPED_BUNDLE = Path(__file__).parent
MANIFEST_NAME = "manifest.json"

Probability = Annotated[float, Field(ge=0, le=1)]
NetworkName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9-]+$")]


class BundleError(Exception):
    """A bundle is missing, damaged or of an unknown format. The message is one line."""


class Thresholds(BaseModel):
    """The score at or above which a side is flagged, at each operating point."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    A: Probability
    B: Probability
    C: Probability


class Manifest(BaseModel):
    """The content of ``manifest.json``."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[1]
    recipe: Literal["default"]
    simulated_lesions: bool
    sha256: dict[NetworkName, str]
    """The hash of each network's file, ``<name>.safetensors``."""
    thresholds: Thresholds
    validation: dict[str, float]
    """Scores on the tuning patients."""


@dataclass(frozen=True)
class Bundle:
    """A folder of networks with its manifest.

    >>> Bundle.open().manifest.thresholds.A  # doctest: +SKIP
    0.41
    """

    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path | None = None) -> Self:
        """Read the manifest in ``folder``, or that of the shipped bundle."""
        folder = folder or SHIPPED_BUNDLE
        path = folder / MANIFEST_NAME
        try:
            return cls(folder, Manifest.model_validate_json(_read(path)))
        except ValidationError as error:
            first = error.errors()[0]
            where = "".join(f"{part}: " for part in first["loc"])
            raise BundleError(f"{path} is damaged or from a newer release: {where}{first['msg']}") from None

    @property
    def hash(self) -> str:
        """Names the weights: it changes with any network, and not with the thresholds."""
        return hashlib.sha256(repr(sorted(self.manifest.sha256.items())).encode()).hexdigest()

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
