"""The models of a fitted ``StabilityCV``, read for inspection."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

from sklearn_treestab.metrics._registry import needs_of
from sklearn_treestab.model_selection import StabilityCV
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._read._wrappers import require_fitted
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    as_table,
    columns_with_missing,
    numeric_column,
)
from sklearn_treestab.utils._statistics import MIN_UNITS, mean_of_pairs, wilson_interval
from sklearn_treestab.utils._validation import n_rows


class NotInspectableError(ValueError):
    """The models lack what an inspection needs. A report leaves that part out."""


class Resamples:
    """The models whose fit succeeded, and the rows that they are compared on."""

    def __init__(self, evaluation: Any) -> None:
        if not isinstance(evaluation, StabilityCV):
            raise TypeError(
                f"evaluation must be a fitted StabilityCV; got "
                f"{type(evaluation).__name__}. Pass StabilityCV(estimator).fit(X, y)."
            )
        require_fitted(evaluation, "evaluation")
        self.run = run = evaluation._run
        self.data = run.data
        #: The splits whose fit succeeded.
        self.alive = run.alive
        self.has_full = run.full is not None
        self.views = [run.view(run.models[split]) for split in run.alive]
        self.traits = self.views[0].traits()
        self.units = run.data.units(run.alive)
        self.n_units = len(np.unique(self.units))
        given = self.data.weights_eval
        count = n_rows(self.data.X_eval)
        weights = np.ones(count) if given is None else given / given.max()
        #: The evaluation rows that count. Below this share, squares would vanish.
        self.rows = np.flatnonzero(weights > 1e-60)
        self.weights = weights[self.rows]

    @cached_property
    def full(self) -> ModelView:
        """The model of all rows."""
        if not self.has_full:
            raise NotInspectableError(
                "In evaluation, the fit on all rows failed, so there is no tree to "
                "describe. Set error_score='raise' to see why."
            )
        return self.run.view(self.run.full)

    def require_single_trees(self) -> None:
        """Refuse models that are not one tree each."""
        if self.traits.kind != "tree":
            raise NotInspectableError(
                f"The estimator of evaluation is {self.traits.name}, which is not a "
                "single tree, so it has no splits or rules of its own. Check its "
                "drivers with importance_stability, or evaluate a tree that imitates "
                "it: learners.DistilledTreeClassifier(model) or DistilledTreeRegressor."
            )

    def require_predictions(self) -> None:
        """Refuse models that do not predict one target."""
        if self.traits.task is None or self.traits.multi_output:
            what = "several targets" if self.traits.task else "no target"
            raise NotInspectableError(
                f"The estimator of evaluation, {self.traits.name}, predicts {what}. "
                "Evaluate a classifier or a regressor of one target."
            )

    def _read(self, view: ModelView) -> Nodes:
        self.require_single_trees()
        return view.nodes(splits_only=self.traits.multi_output)

    @cached_property
    def trees(self) -> list[Nodes]:
        """The resampled trees, in the user's columns and units."""
        self.require_single_trees()
        if "trees" in needs_of(self.run.measures):  # they have been read already
            known = self.run.model_set.gather("tree")[: len(self.views)]
            return [tree._nodes for tree in known]
        return [self._read(view) for view in self.views]

    @cached_property
    def full_tree(self) -> Nodes:
        """The tree of all rows, in the user's columns and units."""
        return self._read(self.full)

    @cached_property
    def features_with_missing(self) -> frozenset[int]:
        """The columns that have missing values in the user's data."""
        features_with_missing = columns_with_missing(self.data.X)
        return (
            features_with_missing | columns_with_missing(self.data.X_eval)
            if self.data.fresh
            else features_with_missing
        )

    def columns(
        self, features: Array, nodes: Nodes | None = None
    ) -> Iterator[tuple[int, Array]]:
        """Yield each numeric feature with its finite training values, if any."""
        table, nodes = as_table(self.data.X), nodes or self.full_tree
        positions = nodes.schema.locate(table, features.tolist())
        for feature, position in zip(features.tolist(), positions, strict=True):
            values = numeric_column(table, position, nodes.feature_names[feature])
            if (finite := np.isfinite(values)).any():
                yield feature, values[finite]

    def reached(self, view: ModelView, nodes: Nodes) -> Array:
        """Return the place in ``nodes`` of the leaf of each row that counts."""
        return nodes.positions(view.leaves()[self.rows])

    def share_interval(self, shares: Array) -> tuple[Array, Array]:
        """Return Wilson's 95% interval for shares of the models.

        Each independent unit counts once, which is safe however alike the models of
        one repetition are. Unlike the jackknife, it keeps a width at 0 and at 1.
        """
        if self.n_units < MIN_UNITS:
            return np.full(len(shares), np.nan), np.full(len(shares), np.nan)
        return wilson_interval(shares, self.n_units)

    def mean_interval(self, scores: Array) -> tuple[Array, Array]:
        """Return the jackknife's 95% interval for means of scores from 0 to 1.

        ``scores`` has one row per model.
        """
        units = np.column_stack([self.units, self.units])
        errors = np.array([mean_of_pairs(column, units).se for column in scores.T])
        half_width = errors * stats.t.ppf(0.975, max(self.n_units - 1, 1))
        means = scores.mean(axis=0)
        return np.maximum(means - half_width, 0), np.minimum(means + half_width, 1)
