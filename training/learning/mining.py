"""Hard negatives: places without a lesion that a network took for one. They are shown again, imaged anew."""

from collections import deque
from typing import Generic, TypeVar

from numpy.random import Generator

Negative = TypeVar("Negative")
_KEPT = 128
_FEWEST = 16


class HardNegatives(Generic[Negative]):
    """The latest places that misled the network. They come from its own batches, so they cost no further pass."""

    def __init__(self, rng: Generator, *, share: float) -> None:
        """``share`` is that of the training images that are hard negatives, once there are enough."""
        self._rng = rng
        self._share = share
        self._found: deque[Negative] = deque(maxlen=_KEPT)

    def add(self, negative: Negative) -> None:
        self._found.append(negative)

    def draw(self) -> Negative | None:
        """Return one, or None when it is an ordinary image's turn."""
        if self._rng.random() >= self._share * min(len(self._found) / _FEWEST, 1):
            return None
        return self._found[self._rng.integers(len(self._found))]
