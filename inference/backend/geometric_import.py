"""The one place that imports torch-geometric, kept from loading torch's compiler and from leaving files behind."""

import sys
import warnings
from importlib import import_module
from types import ModuleType

import torch  # noqa: F401  (whole, before anything stands in for a part of it)

__all__ = ["EdgeConv", "GCNConv", "SGConv", "global_max_pool"]

_COMPILER = "torch._dynamo"


class _UnusedCompiler(ModuleType):
    """torch-geometric imports the compiler and does not use it. That costs a third of the start-up, and much memory."""

    def __getattr__(self, name: str) -> object:
        """A release that does use it gets the real one."""
        if name.startswith("__"):
            raise AttributeError(name)
        self.step_aside()
        return getattr(import_module(_COMPILER), name)

    def step_aside(self) -> None:
        if sys.modules.get(_COMPILER) is self:
            del sys.modules[_COMPILER]


_stand_in = _UnusedCompiler(_COMPILER)
sys.modules.setdefault(_COMPILER, _stand_in)
try:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # about its own use of torch.jit
        from torch_geometric import nn as _layers
finally:
    _stand_in.step_aside()

global_max_pool = _layers.global_max_pool


class _NoCodegen:
    """A first base for a layer, which would write generated code to the temp folder and leave it."""

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """The library has no setting for this. Its layers do the same without that code."""


class EdgeConv(_NoCodegen, _layers.EdgeConv):  # type: ignore[misc]
    """torch-geometric's layer of that name."""


class GCNConv(_NoCodegen, _layers.GCNConv):  # type: ignore[misc]
    """torch-geometric's layer of that name."""


class SGConv(_NoCodegen, _layers.SGConv):  # type: ignore[misc]
    """torch-geometric's layer of that name."""
