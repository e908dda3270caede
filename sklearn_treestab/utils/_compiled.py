"""Whether the kernels were compiled when the package was installed."""

from __future__ import annotations

import warnings
from functools import cache
from types import ModuleType


def is_compiled(module: ModuleType) -> bool:
    """Say whether a kernel module was loaded from its compiled form."""
    return not str(module.__file__).endswith((".py", ".pyc"))


def warn_if_uncompiled(module: ModuleType) -> None:
    """Warn, once per process, when a kernel is about to run as plain Python."""
    if not is_compiled(module):
        _warn_once()


@cache
def _warn_once() -> None:
    warnings.warn(
        "sklearn-treestab was installed without its compiled kernels, so this runs "
        "as plain Python: the numbers are the same, but it is much slower. Install "
        "a C compiler and reinstall the package.",
        RuntimeWarning,
        stacklevel=4,
    )
