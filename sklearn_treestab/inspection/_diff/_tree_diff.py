"""What changed between two trees."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sklearn_treestab.inspection._diff._listing import write_rows, write_script
from sklearn_treestab.inspection._diff._replay import replay
from sklearn_treestab.inspection._diff._script import RESTATED, Script, Side
from sklearn_treestab.metrics._structure._edit_distance import (
    RangeLike,
    nodes_of,
    read_two_trees,
)
from sklearn_treestab.metrics._structure._options import MAX_WORK, Options
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._nodes import NO_ROUTE, Nodes, top_of
from sklearn_treestab.tree._predict import route
from sklearn_treestab.tree._views import ModelView
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import column_names
from sklearn_treestab.utils._labels import encode
from sklearn_treestab.utils._text import plural


class TreeDiff:
    """The cheapest edits from one tree to another, as :func:`tree_diff` finds them.

    The constructor is not public. ``print(diff)`` shows one line per node: ``-`` for
    the first tree, ``+`` for the second, and ``~`` for a node that is kept but now
    hangs from another branch.

    Attributes
    ----------
    distance : float
        The edit distance, which the edits' costs add up to.
    edits : dict of ndarray
        A table with one row per edit, from the top of the printed diff down:
        its ``kind``, its ``cost``, the node ``before`` and ``after`` it (the top
        node of a subtree; empty where there is none), and the conditions
        ``where`` it happens, in the first tree unless the node is added.
    changed_rows : ndarray or None
        The positions of the rows of ``X`` whose prediction changes; None without
        ``X``.
    rule_changes : dict of ndarray, or None
        A table of those rows by the pair of rules that they move between, the
        largest first: ``n_rows``, ``prediction_a``, ``prediction_b``, ``rule_a``
        and ``rule_b``. None without ``X``.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import as_tree
    >>> from sklearn_treestab.inspection import tree_diff
    >>> a = DecisionTreeClassifier().fit([[0], [2]], ["no", "yes"])
    >>> b = DecisionTreeClassifier().fit([[0], [2]], ["no", "maybe"])
    >>> diff = tree_diff(a, b)
    >>> diff.distance, diff.edits["kind"].tolist(), diff.edits["where"].tolist()
    (2.0, ['class changed'], ['x0 > 1'])
    >>> diff.apply(a) == as_tree(b)
    True
    """

    def __init__(
        self, script: Script, max_depth: int | None, outcomes: list[Outcome] | None
    ) -> None:
        self._script, self._max_depth = script, max_depth
        self.distance: float = script.distance
        self.edits: dict[str, Array] = edit_table(script)
        self.changed_rows: Array | None = None
        self.rule_changes: dict[str, Array] | None = None
        if outcomes is not None:
            self._n_rows = len(outcomes[0].leaves)
            self.changed_rows, self.rule_changes = row_changes(script, *outcomes)

    def __repr__(self) -> str:
        edits = plural(len(self.edits["kind"]), "edit")
        return f"<TreeDiff: distance {self.distance:.4g}, {edits}>"

    def __str__(self) -> str:
        text = write_script(self._script)
        if self._max_depth is not None:
            text = f"Both trees are truncated at depth {self._max_depth}.\n{text}"
        if self.rule_changes is not None:
            text += f"\n\n{write_rows(self._n_rows, self.rule_changes)}"
        return text

    def apply(self, tree: Any) -> Tree:
        """Carry out the edits on the first tree, which gives the second.

        Parameters
        ----------
        tree : estimator or Tree
            The first tree, or one with the same splits and leaves. It is not changed.

        Returns
        -------
        edited : Tree
            The second tree, truncated at ``max_depth`` if that was given. Training
            weights and ids are not edits, and are those of the second tree.
        """
        nodes = top_of(nodes_of(tree, "tree"), self._max_depth)
        return Tree(replay(self._script, nodes))


def tree_diff(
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
) -> TreeDiff:
    """Find the cheapest edits that turn one tree into another.

    The costs and the options are those of :func:`tree_edit_distance`. Where several
    scripts are equally cheap, one of them is returned, always the same.

    Parameters
    ----------
    a, b : estimator or Tree
        The old tree and the new one: fitted models, also behind pipelines, or
        trees from :meth:`Tree.from_json`.
    X : {array-like, sparse matrix, dataframe}, default=None
        Rows that give the features' ranges. With them, the diff also says which
        rows change prediction, and between which rules. A model that was fitted on
        exactly these columns makes its own predictions; otherwise its tree does.
    y : array-like of shape (n_rows,), default=None
        Values that give the range of a regression target.
    feature_ranges : dict, default=None
        From feature names to ``(low, high)`` or to a width; it overrides ``X``.
    target_range : (float, float) or float, default=None
        The range of a regression target; it overrides ``y``.
    cost : {"decision", "unit"}, default="decision"
        With ``"unit"``, every change costs 1 and no ranges are needed.
    ignore_empty : bool, default=False
        Whether to leave out the leaves that received no training rows.
    max_depth : int, default=None
        Compare only the tops: nodes at this depth become leaves, also for the
        predictions on ``X``.
    max_work : float, default=2e10
        Refuse at once a pair that takes more steps than this.

    Returns
    -------
    diff : TreeDiff
        Print it to read it.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.inspection import tree_diff
    >>> X = [[0], [2], [4], [8]]
    >>> a = DecisionTreeClassifier().fit(X, ["low", "high", "high", "high"])
    >>> b = DecisionTreeClassifier().fit(X, ["low", "low", "high", "high"])
    >>> print(tree_diff(a, b, X))
    --- a: 3 nodes
    +++ b: 3 nodes
    @@ edit distance 0.25 in 1 edit @@
    - x0 <= 1?
    + x0 <= 3?  # threshold moved (0.25)
      |   yes: predict low
      |   no: predict high
    <BLANKLINE>
    Predictions change for 1 of 4 rows (25%):
      1 row
      - if x0 > 1 then high
      + if x0 <= 3 then low
    """
    options = Options(
        feature_ranges, target_range, cost, ignore_empty, max_depth, max_work
    )
    tree_set = read_two_trees(a, b, X, y, options)
    outcomes = None
    if X is not None:
        trees = zip((a, b), tree_set.ranges.trees, tree_set.trees, strict=True)
        outcomes = [outcome_of(model, whole, top, X) for model, whole, top in trees]
    return TreeDiff(Script(tree_set), options.max_depth, outcomes)


def edit_table(script: Script) -> dict[str, Array]:
    """Put each edit in words."""
    a, b = script.a, script.b
    edits = [edit for edit in script.edits if edit.kind != RESTATED]
    in_a = a.conditions({edit.old[0] for edit in edits if edit.old})
    in_b = b.conditions({edit.new[0] for edit in edits if not edit.old})
    return {
        "kind": _texts([edit.kind for edit in edits]),
        "cost": np.array([edit.cost for edit in edits], dtype=np.float64),
        "before": _texts([a.describe(e.old[0]) if e.old else "" for e in edits]),
        "after": _texts([b.describe(e.new[0]) if e.new else "" for e in edits]),
        "where": _texts([in_a[e.old[0]] if e.old else in_b[e.new[0]] for e in edits]),
    }


class Outcome(NamedTuple):
    """Each row's leaf in the compared part of a tree, and its prediction."""

    leaves: Array
    predictions: Array


def outcome_of(model: Any, whole: Nodes, top: Nodes, X: Any) -> Outcome:
    """Send rows down ``top``, the compared part of a model's tree."""
    routes = np.append(top.missing[top.splits], top.unseen[list(top.branches)])
    names = tuple(whole.feature_names) if whole.named else ()
    takes_rows = not isinstance(model, Tree) and tuple(column_names(X) or ()) == names
    if takes_rows and NO_ROUTE in routes:
        # Only the model knows where, say, a nearest-neighbour imputer sends a row.
        leaves = whole.positions(ModelView(model, X).leaves())
        leaves = (np.cumsum(whole.depths <= top.depths.max()) - 1)[leaves]
    else:
        leaves = route(top, X)
    if takes_rows and top is whole:
        # A model may not follow one leaf: C4.5 blends branches for missing values.
        # Rows that its pipeline refuses, such as new categories, follow the tree.
        with suppress(ValueError):
            return Outcome(leaves, ModelView(model, X).predict().ravel())
    return Outcome(leaves, top.predictions(leaves))


def row_changes(
    script: Script, old: Outcome, new: Outcome
) -> tuple[Array, dict[str, Array]]:
    """Return the rows whose prediction changes, and a table of their two rules."""
    rows = np.flatnonzero(_differ(script.a, old.predictions, new.predictions))
    keys = np.column_stack([encode(one)[1][rows] for one in (*old, *new)])
    _, first, sizes = np.unique(keys, axis=0, return_index=True, return_counts=True)
    order = np.argsort(-sizes, kind="stable")
    examples = rows[first[order]]
    return rows, {
        "n_rows": sizes[order],
        "prediction_a": old.predictions[examples],
        "prediction_b": new.predictions[examples],
        "rule_a": _rules(script.a, old.leaves[examples], old.predictions[examples]),
        "rule_b": _rules(script.b, new.leaves[examples], new.predictions[examples]),
    }


def _differ(side: Side, before: Array, after: Array) -> Array:
    if side.nodes.classes is None:  # a mean summed in another order is no change
        return ~np.isclose(before, after, rtol=1e-12, atol=0)
    return before.astype(object) != after.astype(object)


def _rules(side: Side, leaves: Array, predictions: Array) -> Array:
    conditions, rules = side.conditions(set(leaves.tolist())), []
    departs = _differ(side, side.nodes.predictions(leaves), predictions)
    for place, leaf in enumerate(leaves.tolist()):
        start = f"if {conditions[leaf]} then" if leaf else "always"
        end = f", but the model predicts {predictions[place]}" if departs[place] else ""
        rules.append(f"{start} {side.text[leaf]}{end}")
    return _texts(rules)


def _texts(texts: list[str]) -> Array:
    return np.array(texts, dtype=object)
