"""A DICOM node that looks at the adrenal glands on spine CT. Research software, not a medical device.

``mmga.analyze(path)`` gives the result for each study in files. Each name is imported when it is first used, so
``import mmga`` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mmga.admin.analyze.python_api import UnreadableFileWarning, analyze
    from mmga.admin.analyze.results import SideResult, StudyResult
    from mmga.common.errors import MmgaError
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'mmga' has no attribute {name!r}")
        return getattr(import_module("mmga.admin.analyze.python_api"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = ["MmgaError", "SideResult", "StudyResult", "UnreadableFileWarning", "analyze"]
