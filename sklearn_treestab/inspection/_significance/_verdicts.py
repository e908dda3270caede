"""A verdict on every split of a tree, and the tree cut back to the real ones."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import helmert

from sklearn_treestab.inspection._significance import _kernel
from sklearn_treestab.inspection._significance._candidates import Columns
from sklearn_treestab.inspection._significance._permutation import (
    Candidates,
    NodeRows,
    grouping_pvalue,
    threshold_pvalue,
)
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._export._rules import split_text
from sklearn_treestab.tree._export._twins import find_twins
from sklearn_treestab.tree._export._wording import checked_on, worded_for
from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.tree._rates import encode_target, with_encoded_target
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._read._version import schema_of
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._compiled import warn_if_uncompiled
from sklearn_treestab.utils._dataframes import as_table
from sklearn_treestab.utils._labels import check_ids, encode
from sklearn_treestab.utils._text import objects
from sklearn_treestab.utils._validation import (
    check_number,
    check_weights,
    fixed_seed,
    require_length,
    require_rows,
)

ALPHA = 0.05
#: The share of ``alpha`` that is left below a split that is not real.
_BELOW_UNPROVEN = 1 / 5
#: The share of a categorical column's part of the level that its groupings get.
_GROUPING_SHARE = 1 / 4
#: A split that is not real was chosen for the luck of its noisiest rows, and one below
#: it can pass by parting those from the quiet ones. The p-value of such a split is
#: multiplied by this, which ``benchmarks/significance.py`` shows to be enough.
_SECOND_LOOK = 10
#: A tinier ``alpha`` buys no more draws, so there only the bound can pass a split.
_LEAST_DRAWN_ALPHA = 0.001
#: Rows are plainly not the training rows if this share of them is in other leaves,
_MOVED_ROWS = 0.01
#: or if the leaves' rates are off by this share of their spread,
_MOVED_RATES = 0.2
#: or, where the tree holds no rates, if they correlate no more than this with it.
_LEAST_CORRELATION = 0.2
#: The learners whose leaves' weights are plain sums of their rows' weights.
_SUMMING_WEIGHTS = ("DecisionTreeClassifier", "DecisionTreeRegressor")


def split_significance(
    model: Any,
    X: Any,
    y: Any,
    *,
    alpha: float = ALPHA,
    sample_weight: Any = None,
    groups: Any = None,
    random_state: Any = 0,
) -> dict[str, Array]:
    """Say which splits of a fitted tree are real, and which noise could have made.

    On each node's rows the target is permuted, and the split is compared with the best
    one that any column and threshold then offers. So the p-value allows for the search
    that found the split. A split that is not ``real`` is unproven, not disproven.

    Parameters
    ----------
    model : estimator or Tree
        A fitted tree, as :func:`~sklearn_treestab.as_tree` takes it.
    X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
        The rows that it was fitted on, with the columns that it passed over too.
    y : array-like of shape (n_rows,)
        Their target.
    alpha : float, default=0.05
        About the chance that a tree has any split that is wrongly called real.
    sample_weight : array-like of shape (n_rows,), default=None
        The weights of the fit. Only their ratios matter: a row is one observation
        whatever its weight, and 0 drops it.
    groups : array-like of shape (n_rows,), default=None
        A label shared by rows that depend on each other, such as a customer's.
    random_state : int, RandomState instance or None, default=0
        Seeds the permutations.

    Returns
    -------
    table : dict of ndarray
        One row per split, in preorder.

        - ``node``, ``depth``: the node's id in the model, and the splits above it.
        - ``split``, ``feature``: its first branch in words (all of them if there are
          more than two), and its column.
        - ``n_rows``: the rows that reach it.
        - ``gain``: how much it lowers the whole tree's Gini impurity or mean squared
          error, under the sample and class weights.
        - ``pvalue``: the chance of as good a split there, if the node holds only noise.
          For a strong split it is an upper bound.
        - ``level``: ``alpha`` times the node's share of the rows, and a fifth of that
          below a split that is not real.
        - ``real``: whether ``pvalue <= level``.

    Warns
    -----
    UserWarning
        If the model was plainly fitted on other rows, weights or target, or if there
        are too few groups for a verdict.

    See Also
    --------
    prune_to_significant : The tree of the real splits.
    split_stability : How often a split recurs, which is another question.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.inspection import split_significance
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = DecisionTreeClassifier(max_leaf_nodes=5, random_state=0).fit(X, y)
    >>> table = split_significance(model, X, y)
    >>> for split, real in zip(table["split"], table["real"]):
    ...     print(split, real)
    petal width (cm) <= 0.8 True
    petal width (cm) <= 1.75 True
    petal length (cm) <= 4.95 True
    petal width (cm) <= 1.65 False
    """
    return Trial(model, X, y, alpha, sample_weight, groups, random_state).table()


def prune_to_significant(
    model: Any,
    X: Any,
    y: Any,
    *,
    alpha: float = ALPHA,
    sample_weight: Any = None,
    groups: Any = None,
    random_state: Any = 0,
) -> Tree:
    """Cut a tree back to its real splits, and the splits that lead to them.

    Parameters
    ----------
    model : estimator or Tree
        A fitted tree. It is not changed.
    X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
        The rows that it was fitted on.
    y : array-like of shape (n_rows,)
        Their target.
    alpha : float, default=0.05
        As in :func:`split_significance`.
    sample_weight : array-like of shape (n_rows,), default=None
        The weights of the fit.
    groups : array-like of shape (n_rows,), default=None
        A label shared by rows that depend on each other.
    random_state : int, RandomState instance or None, default=0
        Seeds the permutations.

    Returns
    -------
    tree : Tree
        A new leaf predicts what the model holds for that node. Without any real
        split, the tree is a single leaf. The rates' intervals allow for ``groups``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.inspection import prune_to_significant
    >>> X, y = load_iris(return_X_y=True)
    >>> model = DecisionTreeClassifier(random_state=0).fit(X, y)
    >>> int(model.get_n_leaves()), prune_to_significant(model, X, y).n_leaves
    (9, 4)
    """
    trial = Trial(model, X, y, alpha, sample_weight, groups, random_state)
    keeps_its_rates = trial.nodes.observed is not None and groups is None
    nodes = checked_on(trial.nodes if keeps_its_rates else trial.seen, trial.rows)
    twins = find_twins(nodes, as_table(trial.rows), trial.reached)
    nodes, real = replace(nodes, twins=twins), np.zeros(len(nodes), dtype=np.intp)
    real[nodes.splits] = trial.table()["real"]
    return Tree(nodes.pruned(nodes.subtree_sums(real) == 0))


class Trial:
    """A tree, and its checked rows of positive weight."""

    def __init__(
        self,
        model: Any,
        X: Any,
        y: Any,
        alpha: float,
        sample_weight: Any,
        groups: Any,
        random_state: Any,
    ) -> None:
        self.alpha = check_number(alpha, "alpha", 0, 1, "neither")
        self.seed = fixed_seed(random_state)
        count = require_rows(X)
        require_length(y, count, "y")
        weights = check_weights(sample_weight, count)
        weights = np.ones(count) if weights is None else weights / weights.max()
        used = weights > 0
        self.groups = None
        if groups is not None:
            require_length(groups, count, "groups")
            self.groups = encode(check_ids(groups, "groups")[used])[1]
            if not self.groups.any():
                raise ValueError(
                    "groups puts all rows in one group, which is a single observation. "
                    "Give each independent group its own label, or leave groups out."
                )
        view = ModelView(model, X)
        self.nodes = nodes = view.nodes(every_row=True)
        self.target = encode_target(nodes, y)[used]
        self.weights = weights[used]
        self.reached = nodes.positions(view.leaves())
        self.leaves = self.reached[used]
        #: The tree with what these rows show in it.
        self.seen = with_encoded_target(
            nodes, self.leaves, self.target, self.weights, self.groups
        )
        #: What a reader of the verdicts must be told.
        self.doubts = list(self._doubts())
        for doubt in self.doubts:
            warnings.warn(doubt, UserWarning, stacklevel=3)
        # A column that the model ignores is no rival of its splits.
        inputs = replace(nodes, schema=schema_of(model) or nodes.schema)
        self.rows, self.columns = view.own_rows, Columns(inputs, X, used)
        self.worded = worded_for(nodes, self.rows)
        self.min_rows = self._smallest_side()

    def _doubts(self) -> Iterator[str]:
        reason = _sign_of_other_rows(self.nodes, self.seen)
        if reason := reason or self._sign_of_other_weights():
            yield (
                f"The model was not fitted on these rows: {reason}. The verdicts are "
                "about the rows given. Pass the X, y and sample_weight of the fit."
            )
        # Flipping no group, or all of them, always does as well as the split.
        needed = 1 + math.ceil(-math.log2(self.alpha))
        if self.groups is not None and (count := int(self.groups.max()) + 1) < needed:
            yield (
                f"With only {count} groups the verdicts say nothing: it takes at least "
                f"{needed} to show that a split is real at alpha={self.alpha:g}. Use "
                "smaller groups, if those are independent."
            )

    def _sign_of_other_weights(self) -> str | None:
        """Hold the leaves' training weights against those given, in any unit."""
        nodes, learner = self.nodes, self.nodes.learner
        if learner.get("name") not in _SUMMING_WEIGHTS or nodes.n_rows is None:
            return None
        assert self.seen.observed is not None
        given = np.bincount(self.leaves, self.weights, len(nodes))[:, np.newaxis]
        if "class_weight" in learner:  # each class has a unit of its own
            given = given * np.nan_to_num(self.seen.observed)
        given, own = given[nodes.leaves], nodes.weight[nodes.leaves]
        gaps = given @ np.linalg.lstsq(given, own, rcond=None)[0] - own
        if np.abs(gaps).sum() > _MOVED_ROWS * own.sum():
            return "its leaves held other weights than the rows have here"
        return None

    def table(self) -> dict[str, Array]:
        """Test the splits from the root down."""
        warn_if_uncompiled(_kernel)
        nodes, splits, counts = self.nodes, self.nodes.splits, self.seen.n_rows
        assert counts is not None
        pvalues, levels = np.ones(len(nodes)), np.zeros(len(nodes))
        real = np.zeros(len(nodes), dtype=bool)
        # The splits that wait, each with its parent's rows and scans.
        waiting = {0: (np.arange(len(self.leaves)), self.columns.scans)}
        for node in splits.tolist():
            rows, scans = waiting.pop(node)
            inside = (self.leaves[rows] > node) & (self.leaves[rows] < nodes.ends[node])
            if not inside.all():
                rows, scans = rows[inside], scans.subset(inside)
            children = nodes.children(node)
            for child in children[nodes.feature[children] != LEAF].tolist():
                waiting[child] = rows, scans
            trusted = node == 0 or real[nodes.parent[node]]
            alpha = self.alpha * (1 if trusted else _BELOW_UNPROVEN)
            share = len(rows) / len(self.leaves)
            levels[node] = alpha * share
            if node_rows := self._node_rows(rows, children):
                factor = 1 if trusted or node_rows.has_even_noise() else _SECOND_LOOK
                aim = max(alpha / factor, _LEAST_DRAWN_ALPHA) * share
                candidates = Candidates(scans, node_rows)
                pvalue = self._pvalue(node, rows, node_rows, candidates, aim)
                pvalues[node] = min(factor * pvalue, 1.0)
            real[node] = pvalues[node] <= levels[node]
        return {
            "node": nodes.ids[splits],
            "depth": nodes.depths[splits],
            "split": objects([split_text(self.worded, at) for at in splits.tolist()]),
            "feature": objects([nodes.feature_names[f] for f in nodes.feature[splits]]),
            "n_rows": counts[splits].astype(np.intp),
            "gain": self._gains()[splits],
            "pvalue": pvalues[splits],
            "level": levels[splits],
            "real": real[splits],
        }

    def _pvalue(
        self, node: int, rows: Array, held: NodeRows, candidates: Candidates, aim: float
    ) -> float:
        """Test a split within its family, and charge it that family's share.

        The groupings of a column's categories are too many to list, and would drown
        all thresholds. So each such column is a family of its own.
        """
        columns, seed = self.columns, [self.seed, node]
        per_column = _GROUPING_SHARE / len(columns.offered)
        if node in self.nodes.branches and not candidates.include_split:
            codes = columns.codes[columns.places[self.nodes.feature[node]]][rows]
            share = per_column
            pvalue = grouping_pvalue(held, codes, aim * share, seed)
        else:
            share = 1 - per_column * len(columns.codes) * columns.groups_categories
            pvalue = threshold_pvalue(
                held, candidates, self.min_rows, aim * share, seed
            )
        return min(max(pvalue / share, np.finfo(float).tiny), 1.0)

    def _node_rows(self, rows: Array, children: Array) -> NodeRows | None:
        """Gather what a test needs, unless one branch or one value leaves no test."""
        target = self.target[rows]
        if not len(rows) or target.min() == target.max():
            return None
        taken = np.searchsorted(children, self.leaves[rows], side="right")
        branches = encode(taken)[1]
        if not branches.any():
            return None
        weights = self.weights[rows] / self.weights[rows].sum()
        if self.nodes.classes is None:
            vectors, exchangeable = target[:, np.newaxis], False
        else:
            present, labels = encode(target)
            # Indicators of K classes span K - 1 axes, with the same distances.
            vectors = helmert(len(present)).T[labels]
            of_class = np.empty(len(present))
            of_class[labels] = weights
            exchangeable = np.array_equal(of_class[labels], weights)
        residuals = weights[:, np.newaxis] * (vectors - weights @ vectors)
        residuals = np.ascontiguousarray(residuals / np.abs(residuals).max())
        units = None if exchangeable else np.arange(len(rows))
        if self.groups is not None and len(set(self.groups[rows].tolist())) < len(rows):
            units = encode(self.groups[rows])[1].astype(np.intp)
        return NodeRows(residuals, weights, branches, units)

    def _smallest_side(self) -> int:
        """Return the fewest rows that the learner would put on one side."""
        limit = self.nodes.learner.get("min_samples_leaf") or 1
        if limit < 1:
            limit *= len(self.leaves)
        # Some learners count weight, or resampled rows, and so go below their limit.
        counts = np.bincount(self.leaves)
        return min(math.ceil(limit), int(counts[counts > 0].min()))

    def _gains(self) -> Array:
        nodes, weights = self.nodes, self.weights
        factors = nodes.learner.get("class_weight")
        if factors == "balanced":
            weights = weights / np.bincount(self.target)[self.target]
        elif factors is not None:
            weights = weights * np.array(factors)[self.target]
        means = with_encoded_target(nodes, self.leaves, self.target, weights).observed
        assert means is not None
        mass = nodes.subtree_sums(np.bincount(self.leaves, weights, len(nodes)))
        parents = nodes.parent[1:]
        steps = np.nansum(np.square(means[1:] - means[parents]), axis=1)
        return np.bincount(parents, steps * mass[1:] / mass[0], len(nodes))


def _sign_of_other_rows(nodes: Nodes, seen: Nodes) -> str | None:
    """Say what shows that a tree was not fitted on the rows that it has ``seen``."""
    assert seen.n_rows is not None
    assert seen.observed is not None
    if nodes.n_rows is not None:
        fitted, given = nodes.n_rows[0], seen.n_rows[0]
        moved = np.abs(nodes.n_rows - seen.n_rows)[nodes.leaves].sum()
        if abs(fitted - given) > _MOVED_ROWS * fitted:
            return f"it saw {fitted:,.0f} rows, and X has {given:,.0f}"
        if moved > _MOVED_ROWS * fitted:
            return "its leaves held other numbers of rows than X puts in them"
    leaves = nodes.leaves[seen.n_rows[nodes.leaves] > 0]
    shares, shown = seen.n_rows[leaves] / seen.n_rows[0], seen.observed[leaves]

    def product(first: Array, second: Array) -> float:
        return float(shares @ np.nansum(first * second, axis=1))

    if nodes.observed is not None:
        errors = nodes.observed[leaves] - shown
        steps = nodes.observed[leaves] - nodes.observed[0]
        if product(errors, errors) > _MOVED_RATES**2 * product(steps, steps) > 0:
            return "its leaves saw other rates or means than y has in them"
        return None
    outputs = nodes.value[:, np.newaxis]
    if nodes.classes is not None:
        rates = nodes.probabilities
        outputs = np.eye(len(nodes.classes))[nodes.value] if rates is None else rates
    if not np.ptp(outputs[leaves], axis=0).any():
        return None
    said, shown = (one - shares @ one for one in (outputs[leaves], shown))
    scale = math.sqrt(product(said, said) * product(shown, shown))
    if product(said, shown) <= _LEAST_CORRELATION * scale:
        return "its predictions do not follow y"
    return None
