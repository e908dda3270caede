"""Holmes and Trigg's edit distance between decision trees."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from numpy.typing import ArrayLike

from sklearn_treestab._data import Array, require_length, require_rows
from sklearn_treestab.metrics._alignment import align_two, distances
from sklearn_treestab.metrics._comparison import Comparison, comparison_of
from sklearn_treestab.metrics._options import MAX_WORK, Options
from sklearn_treestab.metrics._sample import Sample
from sklearn_treestab.metrics._shapes import top_of
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._views import ModelView

RangeLike: TypeAlias = float | tuple[float, float]


def tree_edit_distance(
    a: Any,
    b: Any,
    X: Any = None,
    y: ArrayLike | None = None,
    *,
    feature_ranges: Mapping[str, RangeLike] | None = None,
    target_range: RangeLike | None = None,
    cost: Literal["decision", "unit"] = "decision",
    ignore_empty: bool = False,
    max_depth: int | None = None,
    max_work: float = MAX_WORK,
) -> float:
    """Return the cost of the cheapest edits that turn one tree into another.

    This is the exact ordered tree edit distance of Zhang and Shasha, with the
    costs of Holmes and Trigg [1]_:

    ================================  ==========================================
    Insert or delete a node           1
    Leaf to a leaf of another class   2
    Leaf to test; another feature     1
    Move a cut                        min(1, distance moved / feature's range)
    Regroup a feature's categories    the share of them that change child
    Change a regression leaf          2 · min(1, change / target's range)
    ================================  ==========================================

    Features match by name. Behind a pipeline, tests are compared in the columns
    and units that enter it.

    Parameters
    ----------
    a, b : estimator or Tree
        Two fitted trees, both for classification or both for regression.
    X : {array-like, sparse matrix, dataframe}, default=None
        Data that gives the features' ranges. Tests with one branch per category
        compare in the order of its categorical columns, or else in sorted order.
    y : array-like of shape (n_rows,), default=None
        Values that give the range of a regression target.
    feature_ranges : dict, default=None
        From feature names to ``(low, high)`` or to the width ``high - low``. It
        overrides ``X`` for the features that it names.
    target_range : (float, float) or float, default=None
        The range of a regression target; it overrides ``y``. Without either, the
        range is the span of both trees' leaf values.
    cost : {"decision", "unit"}, default="decision"
        With ``"unit"``, every change costs 1 and no ranges are needed.
    ignore_empty : bool, default=False
        Whether to drop the leaves that received no training rows first.
    max_depth : int, default=None
        Compare only the tops: nodes at this depth become leaves.
    max_work : float, default=2e10
        Refuse at once a pair that takes more steps than this. The default admits
        fitted trees of more than 5,000 nodes.

    Returns
    -------
    distance : float
        0 for equal trees, and at most the sum of their node counts.

    See Also
    --------
    sklearn_treestab.inspection.tree_diff : The edits themselves.

    References
    ----------
    .. [1] G. Holmes and L. Trigg, "A diagnostic tool for tree based supervised
       classification learning algorithms", Working Paper 99/3, Waikato, 1999.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.metrics import tree_edit_distance
    >>> X = [[0], [2], [4], [8]]
    >>> a = DecisionTreeClassifier().fit(X, ["no", "yes", "yes", "yes"])
    >>> b = DecisionTreeClassifier().fit(X, ["no", "no", "yes", "yes"])
    >>> tree_edit_distance(a, b, X)  # the cut moves from 1 to 3, in a range of 8
    0.25
    """
    options = Options(
        feature_ranges, target_range, cost, ignore_empty, max_depth, max_work
    )
    return align_two(compare_two(a, b, X, y, options))[1].distance()


def compare_two(a: Any, b: Any, X: Any, y: Any, options: Options) -> Comparison:
    """Check and read the arguments of a function of two trees."""
    if X is not None:
        count = require_rows(X)
        if y is not None:
            require_length(y, count, "y")
    return Comparison([nodes_of(a, "a"), nodes_of(b, "b")], X, y, options)


def nodes_of(model: Any, name: str) -> Nodes:
    """Read the tree of the model that the user knows as ``name``."""
    if isinstance(model, Tree):
        return model._nodes
    return ModelView(model, name=name).nodes()


def edit_distance(sample: Sample, pairs: Array) -> Array:
    """Return the edit distance of each pair."""
    return sample.cached(
        ("edit_distance", pairs.tobytes()),
        lambda: distances(comparison_of(sample), pairs, sample.n_jobs),
    ).copy()


def relative_edit_distance(sample: Sample, pairs: Array) -> Array:
    """Return the edit distance per node of the reference, cut at ``max_depth``."""
    if sample.reference is None:
        raise ValueError(
            "'relative_edit_distance' divides by the size of one tree. Pass that "
            "tree, usually the one fitted on all rows, as reference."
        )
    max_depth = comparison_of(sample).options.max_depth
    return edit_distance(sample, pairs) / len(
        top_of(sample.reference._nodes, max_depth)
    )
