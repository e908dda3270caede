import os
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, settings
from scipy import sparse

from tests import datasets
from tests.skipping import require

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("TREESTAB_EXAMPLES", 60)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def uci():
    """The loader of the reference data; the test is skipped without that data."""
    require(datasets.available(), datasets.ABSENT)
    return datasets


@pytest.fixture(params=["numpy", "pandas", "polars", "sparse"])
def container(request):
    """Convert a numeric array to each supported container in turn."""

    def convert(X):
        X = np.asarray(X)
        names = [f"c{position}" for position in range(X.shape[1])]
        if request.param == "pandas":
            # A shuffled, repeated index exposes any look-up by label.
            return pd.DataFrame(X, columns=names, index=np.arange(len(X))[::-1] // 2)
        if request.param == "polars":
            return pl.DataFrame(X, schema=names, orient="row")
        return sparse.csr_matrix(X) if request.param == "sparse" else X

    return convert


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
