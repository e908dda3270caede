import os

import pytest

# Idle OpenMP threads spin, which is very slow when tests share the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")


def require(condition, reason):
    """Skip a test that lacks something, or fail it under TREESTAB_REQUIRE_ALL."""
    if not condition:
        (pytest.fail if os.getenv("TREESTAB_REQUIRE_ALL") else pytest.skip)(reason)
