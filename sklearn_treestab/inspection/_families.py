"""The most typical of many trees, and the families that they fall into."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.metrics import silhouette_score
from sklearn.utils import Bunch

from sklearn_treestab._data import Array
from sklearn_treestab._params import check_count
from sklearn_treestab.inspection._collection import collect
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._reader import UnreadableTreeError

_MAX_CLUSTERS = 8
_MIN_SILHOUETTE = 0.5


def representative_tree(
    models: Any,
    X: Any = None,
    y: ArrayLike | None = None,
    *,
    measure: str = "adjusted_region",
    sample_weight: ArrayLike | None = None,
    measure_params: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
) -> Bunch:
    """Find the medoid: the tree that is, on average, most like all the others.

    Parameters
    ----------
    models : StabilityCV, ensemble or list of estimators
        Fitted. All models of a ``StabilityCV`` are compared, across repetitions too.
    X : {array-like, sparse matrix, dataframe}, default=None
        The rows to compare on. A ``StabilityCV`` brings its own.
    y : array-like of shape (n_rows,), default=None
        The target of ``X``, for the measures that need it.
    measure : str, default="adjusted_region"
        Any measure of pairs; see :func:`get_measure_names`.
    sample_weight : array-like of shape (n_rows,), default=None
        The weights of ``X``.
    measure_params : dict, default=None
        Options of a structural measure. By default, those of the ``StabilityCV``.
    n_jobs : int, default=None
        The number of threads.

    Returns
    -------
    result : Bunch
        - ``index``: the medoid's position among the splits or the members.
        - ``estimator``: that model. A forest's member predicts class codes.
        - ``tree``: its :class:`Tree`, in the user's columns and labels, or None
          where :func:`as_tree` cannot read one.
        - ``scores``: each model's mean measure against the others; NaN for a failed
          fit. For an ensemble, their mean says how little diversity it has.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from sklearn_treestab.inspection import representative_tree
    >>> X, y = load_iris(return_X_y=True)
    >>> forest = RandomForestClassifier(20, max_depth=2, random_state=0).fit(X, y)
    >>> representative_tree(forest, X).tree.n_leaves
    3
    """
    found = collect(models, X, y, measure, sample_weight, measure_params, n_jobs)
    everyone = np.arange(len(found.views))
    medoid = found.medoid(everyone)
    view, tree = found.views[medoid], None
    if view.traits().kind == "tree":
        with suppress(UnreadableTreeError):
            tree = Tree(view.nodes())
    return Bunch(
        index=int(found.positions[medoid]),
        estimator=view.model,
        tree=tree,
        scores=found.spread_out(found.mean_to_others(everyone), np.nan),
    )


def cluster_trees(
    models: Any,
    X: Any = None,
    y: ArrayLike | None = None,
    *,
    measure: str = "adjusted_region",
    n_clusters: int | None = None,
    min_distance: float = 0.2,
    sample_weight: ArrayLike | None = None,
    measure_params: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
) -> Bunch:
    """Group trees into families, by average linkage.

    The distance is the measure, or 1 minus the measure if greater is better.

    Parameters
    ----------
    models : StabilityCV, ensemble or list of estimators
        Fitted. All models of a ``StabilityCV`` are compared, across repetitions too.
    X : {array-like, sparse matrix, dataframe}, default=None
        The rows to compare on. A ``StabilityCV`` brings its own.
    y : array-like of shape (n_rows,), default=None
        The target of ``X``, for the measures that need it.
    measure : str, default="adjusted_region"
        Any measure of pairs; see :func:`get_measure_names`.
    n_clusters : int, default=None
        The number of families. By default it is the one from 2 to 8 with the best
        silhouette, or 1 if that is below 0.5: the trees have no clear families.
    min_distance : float, default=0.2
        Unless ``n_clusters`` is given, groups closer than this stay one family. The
        silhouette ignores scale, and would part trees whose cuts barely differ.
    sample_weight : array-like of shape (n_rows,), default=None
        The weights of ``X``.
    measure_params : dict, default=None
        Options of a structural measure. By default, those of the ``StabilityCV``.
    n_jobs : int, default=None
        The number of threads.

    Returns
    -------
    result : Bunch
        - ``n_clusters``, ``labels``: the number of families, and each model's; 0 is
          the largest, and -1 marks a failed fit.
        - ``silhouette``: how well apart they are, at most 1; 0 for one family.
        - ``families``: a table of ``label``, ``size``, ``share`` and
          ``representative``, the position of the family's medoid.
        - ``measure``, ``matrix``: the measure's name, and its value for all pairs.
        - ``order``: the models' positions, with similar ones next to each other.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.inspection import cluster_trees
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> targets = 3 * [[0, 0, 1, 1]] + 2 * [[0, 1, 0, 1]]
    >>> trees = [DecisionTreeClassifier().fit(X, y) for y in targets]
    >>> cluster_trees(trees, X).labels
    array([0, 0, 0, 1, 1])
    """
    if n_clusters is not None:
        n_clusters = check_count(n_clusters, "n_clusters", 1)
    if not isinstance(min_distance, Real) or not 0 <= min_distance < np.inf:
        raise ValueError(
            f"min_distance must be a finite number, 0 or more; got {min_distance!r}."
        )
    found = collect(models, X, y, measure, sample_weight, measure_params, n_jobs)
    distances, count = found.distances, len(found.views)
    if n_clusters is not None and n_clusters > count:
        raise ValueError(
            f"n_clusters={n_clusters} is more than the {count} trees. Ask for fewer."
        )
    merges = hierarchy.linkage(squareform(distances, checks=False), "average")
    if n_clusters is None:
        apart = 1 + np.count_nonzero(merges[:, 2] > min_distance)
        sizes = range(2, min(apart, _MAX_CLUSTERS) + 1)
        scores = [_silhouette(distances, _cut(merges, size)) for size in sizes]
        is_clear = max(scores, default=0) >= _MIN_SILHOUETTE
        n_clusters = sizes[int(np.argmax(scores))] if is_clear else 1
    labels = _cut(merges, n_clusters)
    members = [np.flatnonzero(labels == label) for label in range(n_clusters)]
    order = hierarchy.leaves_list(merges)
    return Bunch(
        n_clusters=n_clusters,
        labels=found.spread_out(labels, -1),
        silhouette=_silhouette(distances, labels),
        families={
            "label": np.arange(n_clusters),
            "size": np.bincount(labels),
            "share": np.bincount(labels) / count,
            "representative": found.positions[[found.medoid(one) for one in members]],
        },
        measure=measure,
        matrix=found.spread_out(found.matrix, np.nan),
        order=found.positions[order[np.argsort(labels[order], kind="stable")]],
    )


def _cut(merges: Array, n_clusters: int) -> Array:
    """Undo the last merges, and number the families from the largest."""
    # Heights can tie, and ranks cannot, so this gives exactly n_clusters.
    ranked = merges.copy()
    ranked[:, 2] = np.arange(1, len(merges) + 1)
    labels = hierarchy.fcluster(ranked, len(merges) + 1.5 - n_clusters, "distance")
    _, first, codes, sizes = np.unique(labels, True, True, True)
    return np.argsort(np.lexsort((first, -sizes)))[codes]


def _silhouette(distances: Array, labels: Array) -> float:
    if not 0 < labels.max() < len(labels) - 1:
        return 0.0
    return float(silhouette_score(distances, labels, metric="precomputed"))
