"""Two versions of a tree, walked together from the root, and what each change gains.

The cheapest edits of :func:`tree_diff` overlap in the rows that they touch. Here each
row belongs to the one change at which its two paths part, so the gains add up to the
whole difference in loss.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from sklearn_treestab.metrics._structure._walk import (
    KEPT,
    REFRESHED,
    RELABELLED,
    REROUTED,
    Pair,
    walk_together,
)
from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.tree._rates import encode_target, with_observed
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._labels import align, check_ids, encode
from sklearn_treestab.utils._statistics import DECIMALS
from sklearn_treestab.utils._text import in_order
from sklearn_treestab.utils._validation import (
    check_weights,
    require_length,
    require_rows,
)

#: A leaf has moved notably if a probability has by this much, or its value by this
#: share of the standard deviation of the old tree's predictions.
_NOTABLE_PROBABILITY, _NOTABLE_SPREAD = 0.02, 0.1


@dataclass(frozen=True)
class Version:
    """One tree, in the classes of both, and what it makes of the rows given."""

    nodes: Nodes
    #: The position of each row's leaf, and the model's own prediction.
    leaves: Array
    predictions: Array
    #: Each row's probabilities, or its value as one column. None if there are none.
    outputs: Array | None


class Versions:
    """The changes from one fitted tree to another. Without ``X`` there are no rows."""

    def __init__(self, before: Any, after: Any, X: Any, y: Any, weights: Any) -> None:
        if X is None and not (y is None and weights is None):
            raise ValueError("y and sample_weight need X. Pass the rows too.")
        count = 0 if X is None else require_rows(X)
        if y is not None:
            require_length(y, count, "y")
        given = check_weights(weights, count)
        self.weights = np.ones(count) if given is None else given / given.mean()
        views = ModelView(before, X, "before"), ModelView(after, X, "after")
        old, new = (view.nodes(every_row=True) for view in views)
        trees = _in_common_terms(old, new, y)
        self.before, self.after = map(_read_version, views, trees)
        self.classes = trees[0].classes
        #: Positions among the classes, or values. None without ``y``.
        self.target = None if y is None else encode_target(trees[0], y)
        pairs = walk_together(*trees)
        #: For each row, the position of the last pair on both of its paths.
        self.owners = _partings(pairs, self.before, self.after)
        self.pairs = pairs
        # Rows can show a change that the nodes do not: in where an unlisted category
        # or a value right on a threshold goes, or in a blend of several leaves.
        departs = self.before.predictions != self.after.predictions
        if self.has_outputs:
            departs |= self._shift().round(DECIMALS) > 0
        departs |= trees[0].feature[[pair.old for pair in pairs]][self.owners] != LEAF
        for place in np.unique(self.owners[departs]):
            if (pair := pairs[place]).kind == KEPT:
                is_leaf = trees[0].feature[pair.old] == LEAF
                pairs[place] = pair._replace(kind=REFRESHED if is_leaf else REROUTED)

    @property
    def y(self) -> Array:
        """The target, in the labels of the trees."""
        assert self.target is not None
        return self.target if self.classes is None else self.classes[self.target]

    @property
    def has_outputs(self) -> bool:
        """Whether both trees give probabilities or values, and not labels alone."""
        return self.before.outputs is not None and self.after.outputs is not None

    def observed(self, version: Version) -> Nodes:
        """Return a version's tree with what the rows given show in each node."""
        return with_observed(version.nodes, version.leaves, self.y, self.weights)

    def rows_at(self, version: Version) -> Array:
        """Count the rows given that reach each node of a version."""
        nodes = version.nodes
        counts = np.bincount(version.leaves, self.weights > 0, len(nodes))
        return nodes.subtree_sums(counts)

    def was_fitted_on_rows(self, version: Version) -> bool:
        """Say whether a tree records just as many rows in each leaf as it gets here."""
        nodes, counts = version.nodes, self.rows_at(version)
        recorded = nodes.weight if nodes.n_rows is None else nodes.n_rows
        return np.array_equal(counts[nodes.leaves], recorded[nodes.leaves])

    @property
    def loss_name(self) -> str:
        """The name of the mean of :attr:`losses`."""
        if self.classes is None:
            return "mean squared error"
        return "Brier score" if self.has_outputs else "error rate"

    @cached_property
    def losses(self) -> tuple[Array, Array]:
        """Each row's loss under the old tree and under the new."""
        return self._loss(self.before), self._loss(self.after)

    def _loss(self, version: Version) -> Array:
        if not self.has_outputs:
            return (version.predictions != self.y).astype(np.float64)
        assert version.outputs is not None
        if self.classes is None:
            return (version.outputs[:, 0] - self.y) ** 2
        errors = version.outputs.copy()
        errors[np.arange(len(errors)), self.target] -= 1
        # Of two classes, scikit-learn's Brier score counts only one.
        return (errors**2).sum(axis=1) / (2 if len(self.classes) == 2 else 1)

    def mean_losses(self) -> list[float]:
        """Return the mean loss of the old tree and of the new."""
        return [float(np.average(loss, weights=self.weights)) for loss in self.losses]

    def gain(self) -> list[float]:
        """Return how far the new tree lowers the mean loss, with a 95% interval."""
        return [float(end[0]) for end in self._gains(np.zeros_like(self.owners), 1)]

    def _gains(self, parts: Array, size: int) -> tuple[Array, Array, Array]:
        """Divide the fall in the mean loss among parts of the rows, with intervals."""
        saved, shares = np.subtract(*self.losses), self.weights / len(self.weights)
        mean = np.bincount(parts, shares * saved, size)
        count = int(np.count_nonzero(shares))
        # To each part, the rows outside it save nothing.
        inside = np.bincount(parts, (shares * (saved - mean[parts])) ** 2, size)
        outside = np.maximum(shares @ shares - np.bincount(parts, shares**2, size), 0)
        variance = (inside + outside * mean**2) * count / max(count - 1, 1)
        half_width = stats.t.ppf(0.975, count - 1) * np.sqrt(variance)
        return mean, mean - half_width, mean + half_width

    def score(self, version: Version, scorer: Any) -> float:
        """Score a version. NaN if the scorer needs probabilities that it lacks."""
        stored = _StoredRegressor if self.classes is None else _StoredClassifier
        model, rows = stored(version), np.arange(len(self.weights))
        weighted = {} if (self.weights == 1).all() else {"sample_weight": self.weights}
        try:
            # With routing on, a scorer would refuse weights that it has not requested.
            with config_context(enable_metadata_routing=False):
                return float(get_scorer(scorer)(model, rows, self.y, **weighted))
        except _NoProbabilitiesError:
            return np.nan

    @cached_property
    def tolerance(self) -> float:
        """How far a probability or a value must move to be worth a mention."""
        nodes = self.before.nodes
        if nodes.classes is not None:
            return _NOTABLE_PROBABILITY
        values, weights = nodes.value[nodes.leaves], nodes.weight[nodes.leaves]
        spread = np.cov(values, aweights=weights if weights.any() else None, ddof=0)
        return float(f"{_NOTABLE_SPREAD * np.sqrt(spread):.2g}")

    @property
    def shifted(self) -> Array:
        """Mark the rows whose probability or value moves beyond the tolerance."""
        return self._shift() > self.tolerance

    def _shift(self) -> Array:
        assert self.before.outputs is not None
        return np.abs(self.after.outputs - self.before.outputs).max(axis=1)

    @property
    def changes_rule(self) -> Array:
        """Mark the rows whose two leaves are not the same leaf with the same label."""
        same_rule = np.array([pair.kind in (KEPT, REFRESHED) for pair in self.pairs])
        return ~same_rule[self.owners]

    def changes(self) -> dict[str, Array]:
        """List the pairs that differ: splits in preorder, then leaves by shift."""
        old, new, kinds, _ = map(np.array, zip(*self.pairs, strict=True))
        size, shift = len(kinds), np.zeros(len(kinds))
        first, second = leaf_outputs(self.before.nodes), leaf_outputs(self.after.nodes)
        if first is not None and second is not None:
            shift = np.abs(first[old] - second[new]).max(axis=1)
        table = {
            "kind": kinds,
            "old": old,
            "new": new,
            "notable": (kinds != REFRESHED) | (shift > self.tolerance),
            "n_rows": np.bincount(self.owners[self.weights > 0], minlength=size),
            "share": np.bincount(self.owners, self.weights, size)
            / max(len(self.weights), 1),
        }
        gains: Any = np.full((3, size), np.nan)
        if self.target is not None:
            gains = self._gains(self.owners, size)
        table["gain"], table["gain_low"], table["gain_high"] = gains
        at_leaf = np.isin(kinds, (RELABELLED, REFRESHED))
        order = np.lexsort((-shift * at_leaf, kinds == REFRESHED, at_leaf))
        return in_order(table, order[kinds[order] != KEPT])

    def moves(self) -> dict[str, Array]:
        """Count the rows that change rule or label, by their two leaves."""
        moved, size = self.changes_rule & (self.weights > 0), len(self.after.nodes)
        keys = self.before.leaves[moved] * size + self.after.leaves[moved]
        keys, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
        shares = np.bincount(codes, self.weights[moved]) / len(self.weights)
        old, new = np.divmod(keys, size)
        table = {"old": old, "new": new, "n_rows": counts, "share": shares}
        return in_order(table, np.argsort(-shares, kind="stable"))


class _NoProbabilitiesError(ValueError):
    """A tree from JSON format 1, or from nested dicts, holds labels alone."""


class _StoredRegressor(RegressorMixin, BaseEstimator):
    """Hands a scorer the predictions of numbered rows, since a Tree is no estimator."""

    def __init__(self, version: Version) -> None:
        self.version = version

    def predict(self, rows: Array) -> Array:
        return self.version.predictions[rows]


class _StoredClassifier(ClassifierMixin, _StoredRegressor):
    @property
    def classes_(self) -> Array | None:
        return self.version.nodes.classes

    def predict_proba(self, rows: Array) -> Array:
        if self.version.outputs is None:
            raise _NoProbabilitiesError
        return self.version.outputs[rows]


def _in_common_terms(old: Nodes, new: Nodes, y: Any) -> list[Nodes]:
    """Give two trees the same classes, and names to the features of an unnamed one."""
    if (old.classes is None) != (new.classes is None):
        raise ValueError(
            "One of before and after is a regression tree, and the other classifies. "
            "Pass two versions of one model."
        )
    trees, named = [old, new], old if old.named else new
    if named.complete and len(old.feature_names) == len(new.feature_names):
        names = named.feature_names
        trees = [t if t.named else replace(t, feature_names=names) for t in trees]
    if old.classes is None or new.classes is None:
        return trees
    labels = {"before": old.classes, "after": new.classes}
    if y is not None:
        labels["y"] = encode(check_ids(y, "y"))[0]
    for name, own in labels.items():
        if not set(own.tolist()) & set(old.classes.tolist()):
            raise ValueError(
                f"{name} has labels such as {own[:3].tolist()}, and none of them is "
                f"among the classes of before, {old.classes[:10].tolist()}. Code the "
                "target in one way."
            )
    union, places = align(list(labels.values()))
    classes = np.array(union.tolist())
    if "y" in labels and classes.dtype.kind == "f" and (classes % 1).any():
        raise ValueError("y holds continuous values, but the trees classify.")
    return [_with_classes(t, classes, at) for t, at in zip(trees, places, strict=False)]


def _spread(columns: Array | None, places: Array, width: int) -> Array | None:
    """Put columns at their places among columns of zeros."""
    return None if columns is None else columns @ np.eye(width)[places]


def _with_classes(nodes: Nodes, classes: Array, places: Array) -> Nodes:
    return replace(
        nodes,
        classes=classes,
        value=places[nodes.value].astype(np.intp),
        probabilities=_spread(nodes.probabilities, places, len(classes)),
        observed=_spread(nodes.observed, places, len(classes)),
    )


def leaf_outputs(nodes: Nodes) -> Array | None:
    """Return each node's probabilities, or its value as one column."""
    return nodes.value[:, np.newaxis] if nodes.classes is None else nodes.probabilities


def _read_version(view: ModelView, nodes: Nodes) -> Version:
    if view.X is None:
        none, outputs = np.empty(0, dtype=np.intp), leaf_outputs(nodes)
        return Version(nodes, none, none, None if outputs is None else outputs[none])
    # A model need not follow one leaf: C4.5 blends branches for missing values.
    predictions, outputs = view.predict().ravel(), None
    if nodes.classes is None:
        outputs = predictions[:, np.newaxis].astype(np.float64)
    elif nodes.probabilities is not None:
        labels, probabilities = view.probabilities()
        places = align([nodes.classes, labels])[1][1]
        outputs = _spread(probabilities, places, len(nodes.classes))
    return Version(nodes, view.leaf_positions().astype(np.intp), predictions, outputs)


def _partings(pairs: list[Pair], before: Version, after: Version) -> Array:
    """Find the last pair that lies on both paths of each row."""
    olds, news, _, parents = map(np.array, zip(*pairs, strict=True))
    ends = []
    for version, paired in ((before, olds), (after, news)):
        nodes = version.nodes
        nearest = np.full(len(nodes), -1)
        nearest[paired] = np.arange(len(pairs))
        for level in nodes.levels:
            unpaired = level[nearest[level] < 0]
            nearest[unpaired] = nearest[nodes.parent[unpaired]]
        ends.append(nearest[version.leaves])
    first, second = ends
    # In preorder, the later of two pairs is never above the other.
    while (apart := first != second).any():
        later = np.maximum(first, second)
        first, second = (
            np.minimum(first, second),
            np.where(apart, parents[later], later),
        )
    return first
