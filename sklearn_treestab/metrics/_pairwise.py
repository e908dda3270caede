"""Any measure, over many partitions or many fitted models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.parallel import Parallel, delayed

from sklearn_treestab._data import (
    Array,
    check_weights,
    require_length,
    require_rows,
)
from sklearn_treestab.metrics._applicability import check_applies, check_options
from sklearn_treestab.metrics._codes import check_ids, encode
from sklearn_treestab.metrics._measures import MEASURES, Measure, get_measure
from sklearn_treestab.metrics._sample import Reading, Sample, read
from sklearn_treestab.tree._views import ModelView


def pairwise_regions(
    regions: ArrayLike,
    *,
    measure: str = "adjusted_region",
    y: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Array:
    """Compare every pair of partitions.

    Parameters
    ----------
    regions : array-like of shape (n_rows, n_trees)
        One column of region ids per tree, as :func:`leaf_ids` gives for a forest.
    measure : str, default="adjusted_region"
        A measure that needs only regions, or ``"region_agreement"``.
    y : array-like of shape (n_rows,), default=None
        The true labels, for ``"region_agreement"``.
    sample_weight : array-like of shape (n_rows,), default=None
        Sums of weights replace counts of rows.

    Returns
    -------
    matrix : ndarray of shape (n_trees, n_trees)
        Symmetric, with each partition against itself on the diagonal.

    Examples
    --------
    >>> from sklearn_treestab.metrics import pairwise_regions
    >>> regions = [[0, 0], [1, 1], [1, 2], [2, 2]]
    >>> pairwise_regions(regions, measure="region_stability")
    array([[1.  , 0.25],
           [0.25, 1.  ]])
    """
    chosen = get_measure(measure)
    usable = [m.name for m in MEASURES.values() if set(m.needs) <= {"regions", "y"}]
    if measure not in usable:
        raise ValueError(
            f"The measure {measure!r} needs more than region ids. Pass the models to "
            f"pairwise_stability, or choose from: {', '.join(usable)}."
        )
    table = np.asarray(regions)
    count = require_rows(table, "regions")
    if table.ndim != 2 or table.shape[1] == 0:
        raise ValueError(
            f"regions must have shape (n_rows, n_trees); got shape {table.shape}. "
            "Stack the ids with numpy.column_stack."
        )
    if y is not None:
        require_length(y, count, "y", like="regions")
    elif "y" in chosen.needs:
        raise ValueError(f"The measure {measure!r} needs y. Pass the true labels.")
    weights = check_weights(sample_weight, count, like="regions")
    readings = [Reading(encode(check_ids(ids, "regions"))[1]) for ids in table.T]
    return square_matrix(chosen, Sample(readings, y, weights))


def pairwise_stability(
    models: Any,
    X: Any,
    y: ArrayLike | None = None,
    *,
    measure: str = "adjusted_region",
    sample_weight: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> Array:
    """Compare every pair of fitted models on the same rows.

    Parameters
    ----------
    models : list of estimators, or one ensemble
        Fitted models or :class:`Tree` objects. One fitted forest, bagging or
        boosting model stands for the list of its members.
    X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
        The rows to compare the models on.
    y : array-like of shape (n_rows,), default=None
        The true labels, for the measures that need them.
    measure : str, default="adjusted_region"
        Any measure of pairs; see :func:`get_measure_names`.
    sample_weight : array-like of shape (n_rows,), default=None
        Sums of weights replace counts of rows.
    n_jobs : int, default=None
        The number of threads.

    Returns
    -------
    matrix : ndarray of shape (n_models, n_models)
        Symmetric, with each model against itself on the diagonal.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from sklearn_treestab import pairwise_stability
    >>> X, y = load_iris(return_X_y=True)
    >>> forest = RandomForestClassifier(10, random_state=0).fit(X, y)
    >>> pairwise_stability(forest, X, measure="agreement").shape
    (10, 10)
    """
    chosen = get_measure(measure)
    sample = sample_models(models, X, y, chosen, sample_weight, {}, n_jobs)
    return square_matrix(chosen, sample)


def square_matrix(measure: Measure, sample: Sample) -> Array:
    """Compute a measure for all pairs of a sample, and for each model with itself."""
    size = len(sample.readings)
    first, second = np.triu_indices(size)
    matrix = np.empty((size, size))
    values = measure.compute(sample, np.column_stack([first, second]))
    matrix[first, second] = matrix[second, first] = values
    return matrix


def sample_models(
    models: Any,
    X: Any,
    y: Any,
    measure: Measure,
    sample_weight: Any,
    options: dict[str, Any],
    n_jobs: int | None,
) -> Sample:
    """Check the user's models and data against a measure, and read the models."""
    options = check_options(options, [measure])
    views = views_of(models, X)
    count = require_rows(X)
    if y is not None:
        require_length(y, count, "y")
    weights = check_weights(sample_weight, count)
    check_views(views, measure, y is not None)
    readings = Parallel(n_jobs=n_jobs, require="sharedmem")(
        delayed(read)(view, measure.needs) for view in views
    )
    return Sample(readings, y, weights, X, y, options=options, n_jobs=n_jobs)


def views_of(models: Any, X: Any) -> list[ModelView]:
    """View a list of models, or the members of one ensemble."""
    if hasattr(models, "fit") or not hasattr(models, "__iter__"):
        view = ModelView(models, X, "models")
        if view.traits().kind != "ensemble":
            raise TypeError(
                f"models is one {view.traits().name}, so there is nothing to compare "
                "it with. Pass a list of fitted models, or one fitted ensemble."
            )
        return view.members()
    views = [ModelView(model, X, f"models[{i}]") for i, model in enumerate(models)]
    if not views:
        raise ValueError("models is empty. Pass a list of fitted models.")
    return views


def check_views(views: Sequence[ModelView], measure: Measure, has_y: bool) -> None:
    """Refuse models that the measure cannot compare."""
    traits = list(dict.fromkeys(view.traits() for view in views))
    for one in traits:
        check_applies([measure], one, has_y)
    if set(measure.needs) != {"regions"} and len({one.task for one in traits}) > 1:
        raise ValueError(
            f"models mixes classifiers and regressors, which {measure.name!r} cannot "
            "compare. Pass models of one kind, or use a region measure."
        )
