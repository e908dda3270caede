"""Grow an unpruned C4.5 tree."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sklearn_treestab._data import Array
from sklearn_treestab.learners._fitted import Draft
from sklearn_treestab.learners._gain import GainSearch
from sklearn_treestab.learners._rows import EACH_CATEGORY, Part, Rows
from sklearn_treestab.learners._training import Training

#: Two numbers that are closer than this are equal.
TOLERANCE = 1e-6
#: A cut needs its two neighbouring values to be further apart than this.
MIN_GAP = 1e-5
_MAX_NEAR_TIES = 256


@dataclass(slots=True, eq=False)
class Test:
    """What an inner node asks, and the positions of its children among the nodes."""

    feature: int
    cut: int = EACH_CATEGORY
    threshold: float = math.nan
    bound: float = math.nan
    children: range = field(default=range(0))


class Scale:
    """The distinct values of a numeric feature, and each row's rank among them."""

    def __init__(self, column: Array) -> None:
        numbers, self.ranks = np.unique(column, return_inverse=True)
        if math.isnan(numbers[-1]):
            numbers = numbers[:-1]
            self.ranks[self.ranks >= len(numbers)] = -1
        self.numbers = numbers

    @cached_property
    def first_rows(self) -> Array:
        """Where each value first occurs."""
        ranks, rows = np.unique(self.ranks, return_index=True)
        return rows[ranks >= 0]

    def is_too_fine(self) -> bool:
        """Say whether the values vary, beyond rounding, yet leave no room for a cut."""
        numbers = self.numbers
        if len(numbers) < 2 or (numbers[:-1] + MIN_GAP < numbers[1:]).any():
            return False
        return bool(numbers[-1] - numbers[0] > 1e-12 * max(1.0, abs(numbers[0])))

    def reach(self, value: float) -> tuple[float, int]:
        """Return the last float, and the last rank, that count as ``<= value``."""
        bound = value + TOLERANCE
        if bound - value >= TOLERANCE:
            bound = math.nextafter(bound, -math.inf)
        return bound, int(self.numbers.searchsorted(bound, "right")) - 1

    def test(self, feature: int, low: int, high: int) -> Test:
        """Cut between two ranks, at the last value that is not above their middle."""
        below, above = self.numbers.item(low), self.numbers.item(high)
        middle = below / 2 + above / 2
        first = last = self.reach(middle if middle < above else below)[1]
        stop = max(0, last - _MAX_NEAR_TIES)
        number = self.numbers.item
        while first > stop and number(first) - number(first - 1) <= TOLERANCE:
            first -= 1
        threshold = number(last)
        if first < last:  # of values that count as equal, the earlier row's is kept
            threshold = -math.inf
            for offset in np.argsort(self.first_rows[first : last + 1]).tolist():
                if number(first + offset) - threshold > TOLERANCE:
                    threshold = number(first + offset)
        bound, cut = self.reach(threshold)
        return Test(feature, max(cut, low), threshold, max(bound, below))


class Grower:
    """Holds the encoded data, and the tree as one test or None per node."""

    def __init__(self, data: Training, min_leaf: float) -> None:
        codes = np.empty(data.values.shape, np.intc)
        n_codes = np.empty(len(codes), np.intc)
        self.scales: list[Scale | None] = []
        for feature, categories in enumerate(data.categories):
            column = data.values[feature]
            if categories is None:
                scale = Scale(column)
                codes[feature], n_codes[feature] = scale.ranks, len(scale.numbers)
                scale.ranks = codes[feature]
                self.scales.append(scale)
            else:
                codes[feature], n_codes[feature] = np.fmax(column, -1), len(categories)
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
        rows, tests = self.rows, self.tests
        errors = {}
        stack = [(0, rows.everything(), 0)]
        while stack:
            node, part, depth = stack.pop()
            part = rows.gather(part)
            rows.count(part)
            errors[node] = rows.errors
            if (
                depth >= max_depth
                or rows.errors < TOLERANCE
                or 2 * self.min_leaf - rows.total > TOLERANCE
                or (test := self.choose(part)) is None
            ):
                continue
            parts = rows.split(part, test.feature, test.cut)
            test.children = range(len(tests), len(tests) + len(parts))
            tests[node] = test
            tests += [None] * len(parts)
            stack += zip(test.children, parts, [depth + 1] * len(parts), strict=True)
        for node in range(len(tests) - 1, -1, -1):
            if (test := tests[node]) is not None:
                as_leaf = errors[node]
                errors[node] = sum([errors[child] for child in test.children])
                if errors[node] >= as_leaf - 1e-3:
                    tests[node] = None

    def choose(self, part: Part) -> Test | None:
        """Take the best gain ratio among the tests with at least the average gain."""
        search = self.search
        search.enter(part)
        rated, gains = [], []
        for feature, scale in enumerate(self.scales):
            if (
                search.rate_categories(part, feature)
                if scale is None
                else search.rate_cuts(part, feature)
            ):
                gain = search.gain
                rated.append((gain, search.ratio, feature, search.low, search.high))
                if self.averaged[feature]:
                    gains.append(gain)
        if not gains:
            return None
        enough = math.fsum(gains) / len(gains) - 1e-3
        best, best_ratio = None, 0.0
        for gain, ratio, feature, low, high in rated:
            if gain >= enough and ratio - best_ratio > TOLERANCE:
                best, best_ratio = (feature, low, high), ratio
        if best is None:
            return None
        scale = self.scales[best[0]]
        return Test(best[0]) if scale is None else scale.test(*best)

    def drafts(self) -> Iterator[Draft]:
        """Yield the nodes in preorder, with the weights that reach them."""
        rows = self.rows
        stack = [(0, rows.everything(), -1)]
        position = 0
        while stack:
            node, part, parent = stack.pop()
            part = rows.gather(part)
            rows.count(part)
            counts = rows.class_weights()
            if (test := self.tests[node]) is None:
                yield Draft(parent, counts)
            else:
                yield Draft(parent, counts, test.feature, test.threshold, test.bound)
                parts = rows.split(part, test.feature, test.cut)
                parents = [position] * len(parts)
                stack += zip(test.children[::-1], parts[::-1], parents, strict=True)
            position += 1
