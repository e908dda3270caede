"""Keep the rare classes that a few splits mark out.

A forest blurs a small region, so that its class wins nowhere. And growth passes it by,
since it holds little of the variance and may be narrower than a bin.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.tree import DecisionTreeClassifier

from sklearn_treestab.learners._distilled._growth import Lesson
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.utils import Array

#: A class is rare if it has less than this share of the rows of the commonest one.
RARE = 0.1
#: It is plain if a tree of its own explains this share of its variance.
PLAIN = 0.7
#: That tree's most leaves, the fewest rows in one, and the bits that a split must save.
#: The best of thousands of splits on noise seldom saves as many.
LEAVES, LEAF_ROWS, BITS = 6, 5, 12
#: A tree keeps the class if it finds this share of the rows that the class's own does.
KEPT = 0.8
#: To keep such classes, it may mislabel this share of all rows more.
COST = 0.03


def plain_classes(X: Array, codes: Array, weights: Array, seed: int) -> dict[int, Any]:
    """Return, for the code of each rare and plain class, the tree that marks it out."""
    sizes, total, trees = np.bincount(codes, weights), weights.sum(), {}
    for code in np.flatnonzero((sizes >= LEAF_ROWS) & (sizes < RARE * sizes.max())):
        tree = DecisionTreeClassifier(
            criterion="entropy",
            max_leaf_nodes=LEAVES,
            min_weight_fraction_leaf=(LEAF_ROWS - 0.5) / total,
            ccp_alpha=BITS / total,
            random_state=seed,
        ).fit(X, is_own := codes == code, sample_weight=weights)
        error = weights @ (tree.predict_proba(X)[:, 1] - is_own) ** 2
        if error <= (1 - PLAIN) * sizes[code] * (1 - sizes[code] / total):
            trees[int(code)] = tree
    return trees


def grow_keeping(
    grow: Callable[[Lesson], tuple[Nodes, Array]],
    lesson: Lesson,
    trees: dict[int, Any],
    X: Array,
    codes: Array,
) -> tuple[Nodes, Array]:
    """Grow a tree. While it loses a plain class, grow it anew with that one first.

    ``grow`` returns a tree and its leaves for the real rows, whose classes are
    ``codes``. ``X`` holds the real and the synthetic rows, as the ``trees`` take them.
    """
    won = {code: tree.predict(X) for code, tree in trees.items()}
    regions = {}
    for code, tree in trees.items():
        leaves = tree.apply(X)
        found = np.unique(leaves[won[code]])
        regions[code] = tuple(np.flatnonzero(leaves == leaf) for leaf in found)
    lesson = replace(lesson, regions=sum(regions.values(), ()))
    nodes, reached = grow(lesson)
    least = np.average(nodes.value[reached] == codes, weights=lesson.weights) - COST

    def keeps(labels: Array, code: int) -> bool:
        weights = lesson.weights * won[code][: len(labels)]
        return bool(weights @ (labels == code) >= KEPT * weights.sum())

    for code in sorted(trees, key=lambda code: -lesson.weights @ (codes == code)):
        if keeps(nodes.value[reached], code):
            continue
        lesson = replace(lesson, first=lesson.first + regions[code])
        other, ends = grow(lesson)
        accuracy = np.average(other.value[ends] == codes, weights=lesson.weights)
        if accuracy < least or not keeps(other.value[ends], code):
            break
        nodes, reached = other, ends
    return nodes, reached


class MendedForest(ClassifierMixin, BaseEstimator):
    """A forest that leaves the plain classes that it blurs to their own trees."""

    def __init__(self, forest: Any) -> None:
        self.forest = forest

    def fit(self, X: Array, y: Array, sample_weight: Any = None) -> MendedForest:
        """Fit the forest, and keep those trees of plain classes that beat it."""
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        self.forest_ = clone(self.forest).fit(X, y, sample_weight=weights)
        self.classes_, codes = np.unique(y, return_inverse=True)
        self.plain_ = plain_classes(X, codes, weights, self.forest.random_state)
        self.trees_ = {}
        blurred = self.forest_.predict_proba(X) if self.plain_ else X[:0]
        for code, tree in self.plain_.items():
            both = np.array([tree.predict_proba(X)[:, 1], blurred[:, code]])
            own, other = (both - (codes == code)) ** 2 @ weights
            if own < other:
                self.trees_[code] = tree
        return self

    def predict_proba(self, X: Array) -> Array:
        """Take those classes' rates from their trees, and the rest from the forest."""
        shares = self.forest_.predict_proba(X)
        own = np.zeros_like(shares)
        for code, tree in self.trees_.items():
            own[:, code], shares[:, code] = tree.predict_proba(X)[:, 1], 0
        unsure = shares.sum(axis=1) == 0  # the forest gives the other classes nothing
        shares[unsure] = [code not in self.trees_ for code in range(shares.shape[1])]
        rest = np.maximum(1 - own.sum(axis=1), 0) / shares.sum(axis=1)
        mended = own + rest[:, np.newaxis] * shares
        return mended / mended.sum(axis=1, keepdims=True)

    def predict(self, X: Array) -> Array:
        """Return the most probable class."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
