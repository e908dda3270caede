"""Holmes and Trigg's edit distance between decision trees."""

from __future__ import annotations

from collections.abc import Mapping
from threading import Event
from typing import Any, Literal, TypeAlias

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.utils.parallel import Parallel, delayed

from sklearn_treestab.metrics._outputs import ModelSet
from sklearn_treestab.metrics._structure import _edit_kernel
from sklearn_treestab.metrics._structure._options import MAX_WORK, Options
from sklearn_treestab.metrics._structure._shapes import Shape
from sklearn_treestab.metrics._structure._tree_set import TreeSet, tree_set_of
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._nodes import Nodes, top_of
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._compiled import warn_if_uncompiled
from sklearn_treestab.utils._validation import require_length, require_rows

#: The kernel returns to the interpreter, which sees Ctrl-C, after this many steps.
_STEPS_AT_ONCE = 2**24
#: A pair of nodes counts as this many steps, so that the limit bounds memory too.
_STEPS_PER_PAIR = 100
#: Below this many steps in all, starting threads takes longer than the work.
_STEPS_FOR_THREADS = 1e8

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
    Leaf to split; another feature    1
    Move a threshold                  min(1, distance moved / feature's range)
    Threshold to +inf, or to subsets  1
    Regroup a feature's categories    the share of them that change child
    Two splits by single categories   0
    Send missing values another way   0
    Change a regression leaf          2 · min(1, change / target's range)
    ================================  ==========================================

    The costs of subsets and of regression leaves are our additions. Features match by
    name. Behind a pipeline, splits are compared in the columns and units that enter it.
    A range that is needed and unknown is an error, and one of 0 costs 0.

    The order of children matters: the ``<=`` child comes first, and subsets keep their
    order. One-category branches follow the order that a column of ``X`` declares, or
    else that of the trees; they are sorted where the trees contradict each other or
    an encoder stands before one. A category that a split does not list takes the branch
    of unseen ones, and is not counted if either split cannot route it.

    Parameters
    ----------
    a, b : estimator or Tree
        Two fitted trees, both for classification or both for regression.
    X : {array-like, sparse matrix, dataframe}, default=None
        Data that gives the features' ranges, and the order of their categories.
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
        fitted trees of more than 5,000 nodes, in under 1.6 GB.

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
    >>> tree_edit_distance(a, b, X)  # the threshold moves from 1 to 3, in a range of 8
    0.25
    """
    options = Options(
        feature_ranges, target_range, cost, ignore_empty, max_depth, max_work
    )
    return align_two(read_two_trees(a, b, X, y, options))[1].distance()


def read_two_trees(a: Any, b: Any, X: Any, y: Any, options: Options) -> TreeSet:
    """Check and read the arguments of a function of two trees."""
    if X is not None:
        count = require_rows(X)
        if y is not None:
            require_length(y, count, "y")
    return TreeSet([nodes_of(a, "a"), nodes_of(b, "b")], X, y, options)


def nodes_of(model: Any, name: str) -> Nodes:
    """Read the tree of the model that the user knows as ``name``."""
    if isinstance(model, Tree):
        return model._nodes
    return ModelView(model, name=name).nodes()


def edit_distance(model_set: ModelSet, pairs: Array) -> Array:
    """Return the edit distance of each pair."""
    return model_set.cached(
        ("edit_distance", pairs.tobytes()),
        lambda: distances(tree_set_of(model_set), pairs, model_set.n_jobs),
    ).copy()


def relative_edit_distance(model_set: ModelSet, pairs: Array) -> Array:
    """Return the edit distance per node of the reference, down to ``max_depth``."""
    if model_set.reference is None:
        raise ValueError(
            "'relative_edit_distance' divides by the size of one tree. Pass that "
            "tree, usually the one fitted on all rows, as reference."
        )
    max_depth = tree_set_of(model_set).options.max_depth
    return edit_distance(model_set, pairs) / len(
        top_of(model_set.reference._nodes, max_depth)
    )


def plan(tree_set: TreeSet, a: Shape, b: Shape) -> tuple[int, int]:
    """Return the cheaper layout and its steps, and refuse too many of those."""
    left = a.layouts[0].work * b.layouts[0].work
    mirrored = a.layouts[1].work * b.layouts[1].work
    sizes = len(a.order), len(b.order)
    work = min(left, mirrored) + _STEPS_PER_PAIR * sizes[0] * sizes[1]
    tree_set.options.check_work(work, "edit distance", sizes)
    return int(mirrored < left), work


def search(costs: Any, stop: Event | None = None) -> Any:
    """Run the kernel to its end, or until another thread sets ``stop``."""
    alignment = _edit_kernel.Alignment(costs)
    while not alignment.advance(_STEPS_AT_ONCE):
        if stop is not None and stop.is_set():
            break
    return alignment


def align_two(tree_set: TreeSet) -> tuple[Any, Any]:
    """Return the first two trees' costs, and their finished alignment."""
    a, b = tree_set.pair(0, 1)
    costs = tree_set.costs(a, b, plan(tree_set, a, b)[0])
    warn_if_uncompiled(_edit_kernel)
    return costs, search(costs)


def distances(tree_set: TreeSet, pairs: Array, n_jobs: int | None) -> Array:
    """Return the distance of each pair. Every pair is checked before any is run."""
    jobs, total = [], 0
    for place, (first, second) in enumerate(pairs.tolist()):
        if first != second:
            a, b = tree_set.pair(first, second)
            side, work = plan(tree_set, a, b)
            jobs.append((place, a, b, side))
            total += work
    tree_set.spans()  # an unknown range is refused here, and not in a thread
    warn_if_uncompiled(_edit_kernel)
    values, stop, waiting = np.zeros(len(pairs)), Event(), iter(jobs)

    def work_off() -> None:
        for place, a, b, side in waiting:
            values[place] = search(tree_set.costs(a, b, side), stop).distance()
            if stop.is_set():
                return

    threads = min(effective_n_jobs(n_jobs), len(jobs))
    if threads < 2 or total < _STEPS_FOR_THREADS:
        work_off()
        return values
    try:
        Parallel(threads, require="sharedmem")(
            delayed(work_off)() for _ in range(threads)
        )
    finally:
        stop.set()  # only the main thread sees Ctrl-C
    return values
