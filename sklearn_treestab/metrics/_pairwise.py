"""Any measure by its name, over all pairs of models or over the whole set."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.parallel import Parallel, delayed

from sklearn_treestab.metrics._outputs import ModelOutputs, ModelSet, read_outputs
from sklearn_treestab.metrics._registry import (
    MEASURES,
    Measure,
    check_applies,
    check_options,
    get_measure,
)
from sklearn_treestab.metrics._structure._edit_distance import RangeLike, nodes_of
from sklearn_treestab.metrics._structure._options import MAX_WORK, changed_options
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._read._libraries import find_reader
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._labels import check_ids, encode, id_array
from sklearn_treestab.utils._validation import (
    check_weights,
    require_length,
    require_rows,
)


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
    table = id_array(regions)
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
    outputs = [ModelOutputs(encode(check_ids(ids, "regions"))[1]) for ids in table.T]
    return square_matrix(chosen, ModelSet(outputs, y, weights))


def pairwise_stability(
    models: Any,
    X: Any,
    y: ArrayLike | None = None,
    *,
    measure: str = "adjusted_region",
    sample_weight: ArrayLike | None = None,
    reference: Any = None,
    feature_ranges: Mapping[str, RangeLike] | None = None,
    target_range: RangeLike | None = None,
    cost: Literal["decision", "unit"] = "decision",
    ignore_empty: bool = False,
    max_depth: int | None = None,
    max_work: float = MAX_WORK,
    n_jobs: int | None = None,
) -> Array:
    """Compare every pair of fitted models on the same rows.

    Parameters
    ----------
    models : list of estimators, or one ensemble
        Fitted models or :class:`Tree` objects. One fitted forest, bagging or
        boosting model stands for the list of its members.
    X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
        The rows to compare the models on. They also give the features' ranges.
    y : array-like of shape (n_rows,), default=None
        The true labels, for the measures that need them, or the values that give
        the range of a regression target.
    measure : str, default="adjusted_region"
        Any measure of pairs; see :func:`get_measure_names`.
    sample_weight : array-like of shape (n_rows,), default=None
        Sums of weights replace counts of rows.
    reference : estimator or Tree, default=None
        The tree by whose node count ``"relative_edit_distance"`` divides, usually
        the one fitted on all rows. That measure requires it.
    feature_ranges : dict, default=None
        From feature names to ``(low, high)``, in place of the ranges in ``X``.
        This and the next five are options of the structural measures, and are
        described under :func:`tree_edit_distance`. Other measures refuse them.
    target_range : (float, float) or float, default=None
        The range of a regression target, in place of that of ``y``.
    cost : {"decision", "unit"}, default="decision"
        The costs of the edit distances.
    ignore_empty : bool, default=False
        Whether to drop the leaves that received no training rows first.
    max_depth : int, default=None
        Compare only the tops: nodes at this depth become leaves.
    max_work : float, default=2e10
        Refuse at once if any one pair takes more steps than this.
    n_jobs : int, default=None
        The number of threads.

    Returns
    -------
    matrix : ndarray of shape (n_models, n_models)
        Symmetric, with each model against itself on the diagonal.

    Notes
    -----
    ``rank_agreement`` gives tied rows their mean rank. With more than two classes, it
    is the mean over the classes whose probability varies in either model.

    ``proximity_agreement`` is 1 − D / E[D], where D is the mean squared difference of
    the proximities of distinct rows, and E is over shuffles of the rows. For two single
    trees that is the adjusted Rand index. ``adjusted_proximity`` is
    ``1 − Σ|s₁ − s₂|² / Σ(|s₁|² + |s₂|²)``, where s(i, j) is the centred proximity of
    rows i and j times the centred score of row i. A pair of rows weighs the product of
    their weights. Above 1,448 rows, a fixed sample of about a million pairs among at
    most 10,000 rows is used, so the order of the rows moves the result slightly.

    ``split_similarity`` takes, at each position where either tree has a split, 1 − the
    edit cost if both split the same feature, and else 0. Positions are weighted by the
    trees' mean share of training rows. It is 0 if neither tree has a split.

    ``path_distance`` takes leaves as boxes within the ranges and categories of ``X``.
    Two cost the mean over the columns of ``(|Δlow| + |Δhigh|) / (2 · range)``, or of
    the share of categories that differ, plus half their edit cost. It sums the cheapest
    matching, in which a leaf may stay unmatched for its mean relative side length.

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
    if chosen.of_set:
        raise ValueError(
            f"The measure {measure!r} describes a whole set of models, not pairs. "
            "Use set_stability."
        )
    if reference is None and "reference" in chosen.needs:
        raise ValueError(
            f"The measure {measure!r} divides by the size of one tree. Pass that "
            "tree, usually the one fitted on all rows, as reference."
        )
    if reference is not None and "reference" not in chosen.needs:
        raise ValueError(f"{measure!r} does not use reference. Leave it out.")
    tree = None if reference is None else Tree(nodes_of(reference, "reference"))
    options = changed_options(
        feature_ranges=feature_ranges,
        target_range=target_range,
        cost=cost,
        ignore_empty=ignore_empty,
        max_depth=max_depth,
        max_work=max_work,
    )
    model_set = read_models(models, X, y, chosen, sample_weight, options, n_jobs)
    model_set.reference = tree
    return square_matrix(chosen, model_set)


def square_matrix(measure: Measure, model_set: ModelSet) -> Array:
    """Compute a measure for all pairs of models, and for each with itself."""
    size = len(model_set.outputs)
    first, second = np.triu_indices(size)
    matrix = np.empty((size, size))
    values = measure.compute(model_set, np.column_stack([first, second]))
    matrix[first, second] = matrix[second, first] = values
    return matrix


def read_models(
    models: Any,
    X: Any,
    y: Any,
    measure: Measure,
    sample_weight: Any,
    options: dict[str, Any],
    n_jobs: int | None,
) -> ModelSet:
    """Check the user's models and data against a measure, and read the models."""
    options = check_options(options, [measure])
    views = views_of(models, X)
    count = require_rows(X)
    if y is not None:
        require_length(y, count, "y")
    weights = check_weights(sample_weight, count)
    check_views(views, measure, y is not None)
    outputs = Parallel(n_jobs=n_jobs, require="sharedmem")(
        delayed(read_outputs)(view, measure.needs) for view in views
    )
    return ModelSet(
        outputs,
        y,
        weights,
        X,
        y,
        options=options,
        n_jobs=n_jobs,
        range_weights=weights,
    )


def views_of(models: Any, X: Any) -> list[ModelView]:
    """View a list of models, or the members of one ensemble."""
    # Some ensembles can be iterated, but their members lack the user's columns.
    if find_reader(models) or hasattr(models, "fit") or not hasattr(models, "__iter__"):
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
    of_outputs = not set(measure.needs) <= {"regions", "leaves"}
    if of_outputs and len({one.task for one in traits}) > 1:
        raise ValueError(
            f"models mixes classifiers and regressors, which {measure.name!r} cannot "
            "compare. Pass models of one kind, or use a region measure."
        )


def set_stability(
    models: Any,
    X: Any,
    y: ArrayLike | None = None,
    *,
    measure: str,
    train_indices: Iterable[ArrayLike] | None = None,
    sample_weight: ArrayLike | None = None,
    max_depth: int | None = None,
    ignore_empty: bool = False,
    n_jobs: int | None = None,
) -> float:
    """Measure how much a whole set of fitted models varies.

    Parameters
    ----------
    models : list of estimators, or one ensemble
        Two or more fitted models or :class:`Tree` objects. One fitted forest,
        bagging or boosting model stands for the list of its members.
    X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
        The rows to compare the models on.
    y : array-like of shape (n_rows,), default=None
        The true labels, for ``"generalization_bound"``.
    measure : str
        One of ``"prediction_stability"``, ``"generalization_bound"``,
        ``"feature_stability"``, ``"size_variation"`` and ``"depth_variation"``.
    train_indices : list of array-like, default=None
        For each model, the positions of the rows of ``X`` that it was fitted on,
        such as a forest's ``estimators_samples_``. ``"generalization_bound"``
        requires it, since training rows would flatter the bound. If all rows are
        fresh, pass an empty list for each model.
    sample_weight : array-like of shape (n_rows,), default=None
        Sums of weights replace counts of rows.
    max_depth : int, default=None
        For the measures of trees: nodes at this depth become leaves.
    ignore_empty : bool, default=False
        For sizes and depths: whether to drop leaves without training rows first.
    n_jobs : int, default=None
        The number of threads.

    Returns
    -------
    value : float
        The measure. ``"generalization_bound"`` is infinite where the mean margin
        of the vote is not positive.

    See Also
    --------
    pairwise_stability : The measures of pairs.

    Notes
    -----
    ``feature_stability`` is 1 − [M/(M−1)] Σ f(1−f) / [k(1 − k/p)] for M trees, where f
    is the share of trees that use a column, and k the mean number used of p columns.
    It is 0 if all trees use all columns, or none.

    ``generalization_bound`` is ρ(1 − s²)/s². Only the models that were not fitted on a
    row vote on it. A row's margin is the vote share of its true class minus that of
    its strongest rival, s is the mean margin, and ρ = var(margin) / mean(sd)². A
    model's sd² is q1 + q2 − (q1 − q2)², with q1 and q2 the shares of its held-out rows
    where it predicts the true class and the rival. Tied rivals count in equal parts.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.metrics import set_stability
    >>> X = [[0], [1], [2], [3]]
    >>> targets = [0, 0, 1, 1], [0, 1, 1, 1]
    >>> models = [DecisionTreeClassifier().fit(X, y) for y in targets]
    >>> set_stability(models, X, measure="prediction_stability")
    0.875
    """
    chosen = get_measure(measure)
    if not chosen.of_set:
        names = ", ".join(name for name, row in MEASURES.items() if row.of_set)
        raise ValueError(
            f"The measure {measure!r} compares two models at a time. Use "
            f"pairwise_stability, or choose from: {names}."
        )
    if train_indices is None and "held_out" in chosen.needs:
        raise ValueError(
            f"The measure {measure!r} needs train_indices: for each model, the rows of "
            "X that it was fitted on. For a forest fitted on X, pass its "
            "estimators_samples_; if X is fresh, an empty list for each model."
        )
    if train_indices is not None and "held_out" not in chosen.needs:
        raise ValueError(f"{measure!r} does not use train_indices. Leave it out.")
    held_out = None if train_indices is None else _held_out(train_indices, X)
    options = changed_options(max_depth=max_depth, ignore_empty=ignore_empty)
    model_set = read_models(models, X, y, chosen, sample_weight, options, n_jobs)
    count = len(model_set.outputs)
    if held_out is not None:
        if len(held_out) != count:
            raise ValueError(
                f"train_indices has {len(held_out)} entries for {count} models. "
                "Pass one array of row positions for each model."
            )
        if count > 1 and model_set.counted(np.sum(held_out, axis=0)).max() < 2:
            raise ValueError(
                f"The measure {measure!r} needs a vote, but by train_indices no row is "
                "held out from two models. Use bootstraps, repetitions or fresh rows."
            )
        model_set.held_out = held_out
    return chosen.compute(model_set, np.arange(count))


def _held_out(train_indices: Any, X: Any) -> list[Array]:
    """Mark, for each model, the rows that it was not fitted on."""
    count = require_rows(X)
    if isinstance(train_indices, str) or not hasattr(train_indices, "__iter__"):
        raise TypeError("train_indices must be a list with one array for each model.")
    masks = []
    for model, given in enumerate(train_indices):
        rows = np.asarray(given)
        if rows.ndim != 1 or (
            len(rows)
            and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= count)
        ):
            raise ValueError(
                f"train_indices[{model}] must list positions of rows of X, from 0 to "
                f"{count - 1}. Turn a boolean mask into those with numpy.flatnonzero."
            )
        masks.append(np.ones(count, dtype=bool))
        masks[-1][rows.astype(np.intp)] = False
    return masks
