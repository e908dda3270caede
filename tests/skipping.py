import os

import pytest


def require(condition, reason):
    """Skip a test that lacks something, or fail it under TREESTAB_REQUIRE_ALL."""
    if not condition:
        (pytest.fail if os.getenv("TREESTAB_REQUIRE_ALL") else pytest.skip)(reason)
