"""Kernel: grow an unpruned C4.5 tree."""

from __future__ import annotations

import numpy as np

from sklearn_treestab.learners._c45_nodes import TOLERANCE, Scale, Test, allow_interrupt
from sklearn_treestab.learners._fitted import Draft
from sklearn_treestab.learners._gain import GainSearch
from sklearn_treestab.learners._rows import Part, Rows
from sklearn_treestab.learners._training import Training


class Grower:
    """Holds the encoded data, and the tree as one test or None per node."""

    def __init__(self, data: Training, min_leaf: float) -> None:
        codes = np.empty((len(data.columns), len(data.labels)), np.intc)
        n_codes = np.empty(len(codes), np.intc)
        self.scales: list[Scale | None] = []
        for feature, categories in enumerate(data.categories):
            column = data.columns[feature]
            if categories is None:
                scale = Scale(column)
                codes[feature], n_codes[feature] = scale.ranks, len(scale.numbers)
                scale.ranks = codes[feature]
                self.scales.append(scale)
            else:
                codes[feature], n_codes[feature] = column, len(categories)
                self.scales.append(None)
        self.rows = Rows(codes, n_codes, data.labels.astype(np.intc), data.weights)
        numbers = [None if scale is None else scale.numbers for scale in self.scales]
        self.search = GainSearch(self.rows, numbers, min_leaf, data.n_declared)
        self.min_leaf = min_leaf
        # The gain of a feature with very many categories would inflate the average.
        limit = 0.3 * data.weights.sum() - TOLERANCE
        averaged = [known is None or len(known) < limit for known in data.categories]
        self.averaged = averaged if any(averaged) else [True] * len(averaged)
        self.tests: list[Test | None] = [None]

    def grow(self, max_depth: float) -> None:
        """Grow the tree, and collapse the subtrees that save no training errors."""
        errors = [0.0]
        stack = [(0, self.rows.everything(), 0)]
        while stack:
            node, part, depth = stack.pop()
            part = self.rows.gather(part)
            self.rows.count(part)
            errors[node] = self.rows.errors
            if (
                depth >= max_depth
                or self.rows.errors < TOLERANCE
                or 2 * self.min_leaf - self.rows.total > TOLERANCE
            ):
                continue
            self.tests[node] = test = self.choose(part)
            if test is not None:
                first = len(errors)
                for branch in self.rows.split(part, test.feature, test.cut):
                    stack.append((len(errors), branch, depth + 1))
                    self.tests.append(None)
                    errors.append(0.0)
                test.children = range(first, len(errors))
        for node in range(len(errors) - 1, -1, -1):
            test = self.tests[node]
            if test is not None:
                as_leaf = errors[node]
                errors[node] = 0.0
                for child in test.children:
                    errors[node] += errors[child]
                if errors[node] >= as_leaf - 1e-3:
                    self.tests[node] = None

    def choose(self, part: Part) -> Test | None:
        """Take the best gain ratio among the tests with at least the average gain."""
        allow_interrupt()
        search = self.search
        search.enter(part)
        rated = []
        total = count = 0.0
        for feature in range(len(self.scales)):
            if self.scales[feature] is None:
                admissible = search.rate_categories(part, feature)
            else:
                admissible = search.rate_cuts(part, feature)
            if admissible:
                rated.append(
                    (search.gain, search.ratio, feature, search.low, search.high)
                )
                if self.averaged[feature]:
                    total += search.gain
                    count += 1.0
        if count == 0.0:
            return None
        best, best_ratio = None, 0.0
        for gain, ratio, feature, low, high in rated:
            if gain >= total / count - 1e-3 and ratio - best_ratio > TOLERANCE:
                best, best_ratio = (feature, low, high), ratio
        if best is None:
            return None
        scale = self.scales[best[0]]
        return Test(best[0]) if scale is None else scale.test(*best)

    def drafts(self) -> list[Draft]:
        """List the nodes in preorder, with the weights that reach them."""
        drafts: list[Draft] = []
        stack = [(0, self.rows.everything(), -1)]
        while stack:
            node, part, parent = stack.pop()
            part = self.rows.gather(part)
            self.rows.count(part)
            counts, test = self.rows.class_weights(), self.tests[node]
            if test is None:
                drafts.append(Draft(parent, counts))
                continue
            parts = self.rows.split(part, test.feature, test.cut)
            for child in reversed(test.children):
                stack.append((child, parts.pop(), len(drafts)))
            drafts.append(
                Draft(parent, counts, test.feature, test.threshold, test.bound)
            )
        return drafts
