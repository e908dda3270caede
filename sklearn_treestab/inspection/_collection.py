"""Every pair of the trees of a ``StabilityCV``, an ensemble or a list."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_treestab._data import Array
from sklearn_treestab.inspection._resamples import Resamples
from sklearn_treestab.metrics._measures import Measure, get_measure
from sklearn_treestab.metrics._pairwise import sample_models, square_matrix, views_of
from sklearn_treestab.model_selection import StabilityCV
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._views import ModelView


@dataclass(frozen=True)
class Collection:
    """Models, and one measure between all of them."""

    measure: Measure
    views: list[ModelView]
    #: Where each model stands among the user's ``size``, which counts failed fits.
    positions: Array
    size: int
    matrix: Array

    @property
    def distances(self) -> Array:
        """The matrix as distances. Every similarity is at best 1."""
        matrix = 1 - self.matrix if self.measure.greater_is_better else self.matrix
        return np.maximum(matrix, 0) * ~np.eye(len(matrix), dtype=bool)

    def mean_to_others(self, members: Array) -> Array:
        """Return each of two or more members' mean measure against the others."""
        part = self.matrix[np.ix_(members, members)]
        return part.mean(axis=1, where=~np.eye(len(members), dtype=bool))

    def medoid(self, members: Array) -> int:
        """Return the member closest to the others; the first one in a tie."""
        if len(members) == 1:
            return int(members[0])
        means = self.mean_to_others(members)
        cost = -means if self.measure.greater_is_better else means
        return int(members[np.argmax(cost <= cost.min() + 1e-12)])

    def spread_out(self, values: Array, fill: float) -> Array:
        """Give values per model, on every axis, the user's positions."""
        spread = np.full((self.size,) * values.ndim, fill)
        spread[np.ix_(*[self.positions] * values.ndim)] = values
        return spread


def collect(
    models: Any,
    X: Any,
    y: Any,
    name: Any,
    sample_weight: Any,
    options: Any,
    n_jobs: int | None,
) -> Collection:
    """Check the arguments, and compare every model with every other."""
    measure = get_measure(name)
    if measure.of_set:
        raise ValueError(
            f"measure={name!r} describes a whole set of models, not a pair. "
            "Choose a measure of pairs, such as 'adjusted_region'."
        )
    if isinstance(models, StabilityCV):
        if not (X is None and y is None and sample_weight is None):
            raise ValueError(
                "A StabilityCV brings its own rows, so leave out X, y and "
                "sample_weight. To compare on other rows, fit it with X_eval."
            )
        return _of_evaluation(Resamples(models), measure, options, n_jobs)
    if isinstance(models, Iterator):
        models = list(models)
    views = views_of(models, X)
    if X is None:
        raise ValueError("X is missing. Pass the rows to compare the trees on.")
    if len(views) < 2:
        raise ValueError("models holds only one tree. Pass at least two.")
    if "reference" in measure.needs:
        raise ValueError(
            f"measure={name!r} needs the full-data tree of a StabilityCV. "
            "Use 'edit_distance', which ranks the trees in the same order."
        )
    sample = sample_models(models, X, y, measure, sample_weight, options, n_jobs)
    matrix = square_matrix(measure, sample)
    return Collection(measure, views, np.arange(len(views)), len(views), matrix)


def _of_evaluation(
    resamples: Resamples, measure: Measure, options: Any, n_jobs: int | None
) -> Collection:
    run, data = resamples.run, resamples.data
    if options is None:
        options = {k: v for k, v in run.plan.options.items() if k in measure.options}
    models = [view.model for view in resamples.views]
    sample = sample_models(
        models, data.X_eval, data.y_eval, measure, data.weights_eval, options, n_jobs
    )
    sample.range_X, sample.range_y = run.sample.range_X, run.sample.range_y
    if "reference" in measure.needs:
        sample.reference = Tree(resamples.full_tree)
    matrix = square_matrix(measure, sample)
    return Collection(measure, resamples.views, run.alive, len(run.fits), matrix)
