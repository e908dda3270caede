"""A forest's leaves and outputs from one pass of the rows down its trees.

``apply``, ``predict`` and ``predict_proba`` each make that pass, and together they
would add over a third to the cost of a forest's fits.
"""

from __future__ import annotations

import numpy as np
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import Pipeline

from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.utils import Array


def is_plain_forest(view: ModelView) -> bool:
    """Say whether a model's one output is just the mean of its trees' leaf values."""
    kind = type(view.parts.core)
    # Extra trees share these methods, and a subclass that changes them does not.
    inherits = any(
        all(
            getattr(kind, name, None) is getattr(forest, name, None)
            for name in ("predict", "predict_proba")
        )
        for forest in (RandomForestClassifier, RandomForestRegressor)
    )
    return (
        inherits
        and type(view) is ModelView  # a member's labels are its ensemble's to decode
        and view.parts.core.n_outputs_ == 1
        and all(type(wrapper) is Pipeline for wrapper in view.parts.wrappers)
    )


class ForestOutputs:
    """A plain forest's outputs on all rows, and its leaves on the first few in order.

    The rows are routed ``step`` at a time. Leaf values are summed as the forest sums
    them, so a tied vote stays tied.
    """

    def __init__(self, view: ModelView, order: Array, step: int) -> None:
        self._forest = forest = view.parts.core
        values = [member.tree_.value[:, 0] for member in forest.estimators_]
        self._means = np.empty((len(order), values[0].shape[1]))
        for start in reversed(range(0, len(order), step)):
            rows = order[start : start + step]
            self.leaves = view.leaves_of(rows)
            sums = np.zeros((len(rows), self._means.shape[1]))
            for table, reached in zip(values, self.leaves.T, strict=True):
                sums += table.take(reached, axis=0)
            self._means[rows] = sums / len(values)

    def predict(self) -> Array:
        if hasattr(self._forest, "classes_"):
            return self._forest.classes_[self._means.argmax(axis=1)]
        return self._means[:, 0]

    def probabilities(self) -> tuple[Array, Array]:
        return self._forest.classes_, self._means
