"""The most typical of many trees, and the families that they fall into."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.metrics import silhouette_score
from sklearn.utils import Bunch

from sklearn_treestab.inspection._resamples import Resamples
from sklearn_treestab.metrics._pairwise import read_models, square_matrix, views_of
from sklearn_treestab.metrics._registry import Measure, get_measure
from sklearn_treestab.model_selection import StabilityCV
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._read._libraries._protocol import UnreadableTreeError
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._validation import check_count, check_number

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
        silhouette ignores scale, and would part trees whose thresholds barely differ.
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
    check_number(min_distance, "min_distance")
    found = collect(models, X, y, measure, sample_weight, measure_params, n_jobs)
    distances, count = found.distances, len(found.views)
    if n_clusters is not None and n_clusters > count:
        raise ValueError(
            f"n_clusters={n_clusters} is more than the {count} trees. Ask for fewer."
        )
    merges = hierarchy.linkage(squareform(distances, checks=False), "average")
    if n_clusters is None:
        apart = 1 + int(np.count_nonzero(merges[:, 2] > min_distance))
        sizes = range(2, min(apart, _MAX_CLUSTERS) + 1)
        scores = [_silhouette(distances, _families(merges, size)) for size in sizes]
        is_clear = max(scores, default=0) >= _MIN_SILHOUETTE
        n_clusters = sizes[int(np.argmax(scores))] if is_clear else 1
    labels = _families(merges, n_clusters)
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


def _families(merges: Array, n_clusters: int) -> Array:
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
    model_set = read_models(models, X, y, measure, sample_weight, options, n_jobs)
    matrix = square_matrix(measure, model_set)
    return Collection(measure, views, np.arange(len(views)), len(views), matrix)


def _of_evaluation(
    resamples: Resamples, measure: Measure, options: Any, n_jobs: int | None
) -> Collection:
    run, data = resamples.run, resamples.data
    if options is None:
        options = {k: v for k, v in run.options.items() if k in measure.options}
    models = [view.model for view in resamples.views]
    model_set = read_models(
        models, data.X_eval, data.y_eval, measure, data.weights_eval, options, n_jobs
    )
    model_set.range_X, model_set.range_y = data.X, data.y
    model_set.range_weights = data.weights
    if "reference" in measure.needs:
        model_set.reference = Tree(resamples.full_tree)
    matrix = square_matrix(measure, model_set)
    return Collection(measure, resamples.views, run.alive, len(run.models), matrix)
