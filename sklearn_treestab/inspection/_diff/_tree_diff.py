"""What changed between two trees."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sklearn_treestab.inspection._diff._listing import write_rows, write_script
from sklearn_treestab.inspection._diff._rate_changes import (
    has_moved,
    largest_first,
    rate_table,
)
from sklearn_treestab.inspection._diff._replay import replay
from sklearn_treestab.inspection._diff._script import RESTATED, Script, Side
from sklearn_treestab.metrics._structure._edit_distance import (
    RangeLike,
    nodes_of,
    read_two_trees,
)
from sklearn_treestab.metrics._structure._options import MAX_WORK, Options
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._export._rules import path_conditions, rule_texts
from sklearn_treestab.tree._nodes import Nodes, top_of
from sklearn_treestab.tree._predict import route
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._routes import NO_ROUTE
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import column_names
from sklearn_treestab.utils._labels import encode
from sklearn_treestab.utils._text import objects, plural
from sklearn_treestab.utils._validation import check_flag, check_number, require_rows


class TreeDiff:
    """The cheapest edits from one tree to another, as :func:`tree_diff` finds them.

    The constructor is not public. ``print(diff)`` shows one line per node: ``-`` for
    the first tree, ``+`` for the second, ``~`` for a node that is kept but now
    hangs from another branch, and ``!`` for a leaf whose rate moved under the same
    label. The largest moves of rates, or of a regression tree's values, come first.

    Attributes
    ----------
    distance : float
        The edit distance, which the edits' costs add up to.
    edits : dict of ndarray
        A table with one row per edit, from the top of the printed diff down:
        its ``kind``, its ``cost``, the node ``before`` and ``after`` it (the top
        node of a subtree; empty where there is none), and the conditions
        ``where`` it happens, in the first tree unless the node is added. In ``kind``,
        "test" is a split and "cut" a threshold. "routing changed" means that missing
        values, unseen categories or a row right on the threshold take another branch.
        "rounding" is a difference that the models cannot resolve, and is not printed.
    changed_rows : ndarray or None
        The positions of the rows of ``X`` whose prediction changes; None without
        ``X``.
    rule_changes : dict of ndarray, or None
        A table of those rows by the pair of rules that they move between, the
        largest first: ``n_rows``, ``prediction_a``, ``prediction_b``, ``rule_a``
        and ``rule_b``. None without ``X``. For regression, the largest is as below.
    rate_changes : dict of ndarray
        A table of the pairs of leaves with one label whose rates differ by more than
        ``tolerance``. Two leaves are a pair if they share ``n_rows`` rows of ``X``.
        Without ``X`` they are if they stand in the same place, and ``n_rows`` is the
        second one's training rows. The table has their conditions ``rule_a`` and
        ``rule_b``, their ids ``node_a`` and ``node_b``, the rates ``rate_a`` and
        ``rate_b`` of class ``rate_of``, and their ``change``. ``basis`` says what the
        rates are: "observed" in the training rows, or the model's "probability" where
        those are unknown or did not move, or a regression tree's "prediction". The
        largest comes first, by ``n_rows`` times the squared ``change``.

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

    #: The number of rates that moved within the tolerance.
    _n_slight = 0

    def __init__(
        self,
        script: Script,
        max_depth: int | None,
        outcomes: list[Outcome] | None,
        tolerance: float,
    ) -> None:
        self._script, self._max_depth, self._tolerance = script, max_depth, tolerance
        self.distance: float = script.distance
        self.edits: dict[str, Array] = edit_table(script)
        self.changed_rows: Array | None = None
        self.rule_changes: dict[str, Array] | None = None
        reached = None
        if outcomes is not None:
            old, new = outcomes
            reached = np.column_stack([old.leaves, new.leaves])
            self._n_rows = len(reached)
            changes = row_changes(script, old, new, tolerance)
            self.changed_rows, self.rule_changes = changes
        self.rate_changes: dict[str, Array] = rate_table(script, reached, tolerance)
        if tolerance:
            moved = len(rate_table(script, reached, 0.0)["change"])
            self._n_slight = max(moved - len(self.rate_changes["change"]), 0)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_script": self._script.state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _script=Script.from_state(state["_script"]))

    def __repr__(self) -> str:
        edits = plural(len(self.edits["kind"]), "edit")
        if "rate_of" in self.rate_changes and (n := len(self.rate_changes["change"])):
            edits += f", {plural(n, 'rate')} moved"
        return f"<TreeDiff: distance {self.distance:.4g}, {edits}>"

    def __str__(self) -> str:
        text = write_script(
            self._script, self.rate_changes, self._tolerance, self._n_slight
        )
        if self._max_depth is not None:
            text = f"Both trees are truncated at depth {self._max_depth}.\n{text}"
        if self.rule_changes is not None:
            # A regression tree's largest changes are at the top already.
            has_labels = "rate_of" in self.rate_changes
            tolerance = 0.0 if has_labels else self._tolerance
            rows = write_rows(self._n_rows, self.rule_changes, has_labels, tolerance)
            text += f"\n\n{rows}"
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
    tolerance: float = 0.0,
    rounded: bool = False,
) -> TreeDiff:
    """Find the cheapest edits that turn one tree into another.

    The costs and the options are those of :func:`tree_edit_distance`. Where several
    scripts are equally cheap, one of them is returned, always the same.

    The cheapest edits are not the trees' history: where the trees differ much, they
    reuse nodes in unrelated places. Then read ``rule_changes``, or set ``max_depth``.

    Parameters
    ----------
    a, b : estimator or Tree
        The old tree and the new one: fitted models, also behind pipelines, or
        trees from :meth:`Tree.from_json`.
    X : {array-like, sparse matrix, dataframe}, default=None
        Rows that give the features' ranges. With them, the diff also says which
        rows change prediction, and between which rules, and each tree is checked
        against its model on them. A model that was fitted on
        these columns makes its own predictions; otherwise its tree does.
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
    tolerance : float, default=0.0
        Take a rate, or a regression tree's prediction, for unchanged if it moves by no
        more than this: 0.01 is one percentage point. ``distance`` and ``edits`` stay
        as they are.
    rounded : bool, default=False
        Write the shortest thresholds that divide the rows of ``X`` as the exact ones
        do, and mark them "(rounded)".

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
    tolerance = check_number(tolerance, "tolerance", 0, math.inf)
    if check_flag(rounded, "rounded") and X is None:
        raise ValueError(
            "rounded=True needs the rows that shorter thresholds must divide alike. "
            "Pass them as X."
        )
    trees = _checked_tree(a, X, "a"), _checked_tree(b, X, "b")
    tree_set = read_two_trees(*trees, X, y, options)
    outcomes = None
    if X is not None:
        sides = zip((a, b), tree_set.ranges.trees, tree_set.trees, strict=True)
        outcomes = [outcome_of(model, whole, top, X) for model, whole, top in sides]
    round_on = [one.leaves for one in outcomes] if outcomes and rounded else None
    script = Script.cheapest(tree_set, X, round_on)
    return TreeDiff(script, options.max_depth, outcomes, tolerance)


def _checked_tree(model: Any, X: Any, name: str) -> Tree:
    """Read a model's tree, and check it on ``X`` if the model can be given that."""
    nodes = nodes_of(model, name)
    if X is not None and _takes_rows(model, nodes, X):
        require_rows(X)
        nodes = ModelView(model, X, name).nodes()
    return Tree(nodes)


def _takes_rows(model: Any, nodes: Nodes, X: Any) -> bool:
    """Say whether ``X`` has a model's columns, named as they were in its fit."""
    names = column_names(X)
    if isinstance(model, Tree) or nodes.named != (names is not None):
        return False
    return names is None or set(nodes.feature_names) <= set(names)


def edit_table(script: Script) -> dict[str, Array]:
    """Put each edit in words."""
    a, b = script.a, script.b
    edits = [edit for edit in script.edits if edit.kind != RESTATED]
    in_a = iter(path_conditions(a.shown, [e.old[0] for e in edits if e.old]))
    in_b = iter(path_conditions(b.shown, [e.new[0] for e in edits if not e.old]))
    return {
        "kind": objects([edit.kind for edit in edits]),
        "cost": np.array([edit.cost for edit in edits], dtype=np.float64),
        "before": objects([a.describe(e.old[0]) if e.old else "" for e in edits]),
        "after": objects([b.describe(e.new[0]) if e.new else "" for e in edits]),
        "where": objects([next(in_a if edit.old else in_b) for edit in edits]),
    }


class Outcome(NamedTuple):
    """Each row's leaf in the compared part of a tree, and its prediction."""

    leaves: Array
    predictions: Array


def outcome_of(model: Any, whole: Nodes, top: Nodes, X: Any) -> Outcome:
    """Send rows down ``top``, the compared part of a model's tree."""
    routes = np.append(top.missing[top.splits], top.unseen[list(top.branches)])
    takes_rows = _takes_rows(model, whole, X)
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
    script: Script, old: Outcome, new: Outcome, tolerance: float
) -> tuple[Array, dict[str, Array]]:
    """Return the rows whose prediction changes, and a table of their two rules."""
    rows = np.flatnonzero(
        _differ(script.a, old.predictions, new.predictions, tolerance)
    )
    keys = np.column_stack([encode(one)[1][rows] for one in (*old, *new)])
    _, first, sizes = np.unique(keys, axis=0, return_index=True, return_counts=True)
    change = np.ones(len(sizes))
    if script.a.nodes.classes is None:
        change = (new.predictions - old.predictions)[rows[first]]
    order = largest_first(change, sizes)
    examples = rows[first[order]]
    return rows, {
        "n_rows": sizes[order],
        "prediction_a": old.predictions[examples],
        "prediction_b": new.predictions[examples],
        "rule_a": _rules(script.a, old.leaves[examples], old.predictions[examples]),
        "rule_b": _rules(script.b, new.leaves[examples], new.predictions[examples]),
    }


def _differ(side: Side, before: Array, after: Array, tolerance: float = 0.0) -> Array:
    if side.nodes.classes is None:
        return has_moved(before, after, tolerance)
    return before.astype(object) != after.astype(object)


def _rules(side: Side, leaves: Array, predictions: Array) -> Array:
    rules = objects(rule_texts(side.shown, leaves))
    departs = _differ(side, side.nodes.predictions(leaves), predictions)
    for place in np.flatnonzero(departs):
        rules[place] += f", but the model predicts {predictions[place]}"
    return rules
