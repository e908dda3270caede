"""Data and evaluations that the tests of inspection and display share."""

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from sklearn_treestab import StabilityCV


def tree(**params):
    return DecisionTreeClassifier(random_state=0, **params)


def evaluate(model, X, y, *, fit=None, measures="adjusted_region", **options):
    return StabilityCV(model, measures=measures, **options).fit(X, y, **(fit or {}))


def planted(seed, n_rows=1000):
    """A strong cut at 40, a weaker one above it on two near-duplicates, and noise."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.random((n_rows, 5)), columns=[f"noise{k}" for k in range(5)])
    X["strong"] = rng.uniform(0, 100, n_rows)
    hidden = rng.random(n_rows)
    for name in ("twin_a", "twin_b"):
        X[name] = hidden + rng.normal(0, 0.01, n_rows)
    y = np.where(X.strong <= 40, 0, np.where(hidden <= 0.5, 1, 2))
    return X, np.where(rng.random(n_rows) < 0.1, rng.integers(3, size=n_rows), y)


class Fragile(DecisionTreeClassifier):
    """Fails on exactly 100 rows."""

    def fit(self, X, y, sample_weight=None, check_input=True):
        if len(y) == 100:
            raise RuntimeError("unlucky size")
        return super().fit(X, y, sample_weight, check_input)

    def __sklearn_is_fitted__(self):
        return hasattr(self, "tree_")
