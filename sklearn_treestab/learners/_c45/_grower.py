"""Kernel: grow a C4.5 tree, and prune it on pessimistic estimates of its errors."""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np

from sklearn_treestab.learners._c45._node_rows import Part, Rows
from sklearn_treestab.learners._c45._splitter import GainSearch
from sklearn_treestab.learners._c45._thresholds import (
    TOLERANCE,
    Scale,
    Split,
    allow_interrupt,
)
from sklearn_treestab.learners._growing import Draft
from sklearn_treestab.learners._training import Training

#: The simpler form wins unless it is worse by more than this many errors.
MARGIN = 0.1 + TOLERANCE


class Grower:
    """Holds the encoded data, and the tree as one split or None per node."""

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
        self.splits: list[Split | None] = [None]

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
            self.splits[node] = split = self.choose(part)
            if split is not None:
                first = len(errors)
                for branch in self.rows.split(part, split.feature, split.rank):
                    stack.append((len(errors), branch, depth + 1))
                    self.splits.append(None)
                    errors.append(0.0)
                split.children = range(first, len(errors))
        for node in range(len(errors) - 1, -1, -1):
            split = self.splits[node]
            if split is not None:
                as_leaf = errors[node]
                errors[node] = 0.0
                for child in split.children:
                    errors[node] += errors[child]
                if errors[node] >= as_leaf - 1e-3:
                    self.splits[node] = None

    def choose(self, part: Part) -> Split | None:
        """Take the best gain ratio among the splits with at least the average gain."""
        allow_interrupt()
        search = self.search
        search.enter(part)
        rated = []
        total = count = 0.0
        for feature in range(len(self.scales)):
            if self.scales[feature] is None:
                admissible = search.rate_categories(part, feature)
            else:
                admissible = search.rate_thresholds(part, feature)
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
        return Split(best[0]) if scale is None else scale.split(*best)

    def drafts(self) -> list[Draft]:
        """List the nodes in preorder, with the weights that reach them."""
        drafts: list[Draft] = []
        stack = [(0, self.rows.everything(), -1)]
        while stack:
            node, part, parent = stack.pop()
            part = self.rows.gather(part)
            self.rows.count(part)
            counts, split = self.rows.class_weights(), self.splits[node]
            if split is None:
                drafts.append(Draft(parent, counts))
                continue
            parts = self.rows.split(part, split.feature, split.rank)
            for child in reversed(split.children):
                stack.append((child, parts.pop(), len(drafts)))
            drafts.append(
                Draft(parent, counts, split.feature, split.threshold, split.bound)
            )
        return drafts


class Pruner:
    """Replaces subtrees, from the bottom up, by a leaf or by their heaviest branch."""

    def __init__(
        self, rows: Rows, splits: list[Split | None], confidence: float, raising: bool
    ) -> None:
        self.rows = rows
        self.splits = splits
        self.confidence = confidence
        self.z = -NormalDist().inv_cdf(confidence)
        self.raising = raising

    def upper_bound(self, total: float, errors: float) -> float:
        """Return the upper confidence bound on a leaf's number of errors."""
        if total < TOLERANCE:
            return 0.0
        if errors < 1:
            flawless = total * (1 - math.pow(self.confidence, 1 / total))
            if errors == 0:
                return flawless
            # What the bound adds to the errors is interpolated between 0 and 1.
            added = max(self.upper_bound(total, 1.0) - 1, 0.0)
            return errors + flawless + errors * (added - flawless)
        if errors + 0.5 >= total:
            return total
        rate, z = (errors + 0.5) / total, self.z
        spread = math.sqrt(rate * (1 - rate) / total + z * z / (4 * total * total))
        return total * (rate + z * z / (2 * total) + z * spread) / (1 + z * z / total)

    def leaf_errors(self, part: Part) -> float:
        """Estimate the errors of one leaf for these rows."""
        self.rows.count(part)
        return self.upper_bound(self.rows.total, self.rows.errors)

    def subtree_errors(self, node: int, part: Part, limit: float) -> float:
        """Estimate a subtree's errors on other rows. Give up once past ``limit``."""
        errors = 0.0
        stack = [(node, part)]
        while stack and errors <= limit:
            node, part = stack.pop()
            part = self.rows.gather(part)
            split = self.splits[node]
            if split is None:
                errors += self.leaf_errors(part)
                continue
            allow_interrupt()
            parts = self.rows.split(part, split.feature, split.rank)
            for child in reversed(split.children):
                stack.append((child, parts.pop()))
        return errors

    def prune(self) -> None:
        """Prune ``splits`` in place."""
        estimates = [0.0] * len(self.splits)
        # A node comes up twice: the second time, with its heaviest child named.
        stack: list[tuple[int, Part, int | None]] = [(0, self.rows.everything(), None)]
        while stack:
            node, part, heaviest = stack.pop()
            part = self.rows.gather(part)
            split = self.splits[node]
            if split is None:
                estimates[node] = self.leaf_errors(part)
            elif heaviest is None:
                allow_interrupt()
                parts = self.rows.split(part, split.feature, split.rank)
                stack.append((node, part, split.children[heaviest_branch(parts)]))
                for child in reversed(split.children):
                    stack.append((child, parts.pop(), None))
            else:
                as_leaf, as_tree, raised = self.leaf_errors(part), 0.0, float("inf")
                for child in split.children:
                    as_tree += estimates[child]
                if self.raising:
                    raised = self.subtree_errors(heaviest, part, as_tree + MARGIN)
                if as_leaf < min(as_tree, raised) + MARGIN:
                    self.splits[node], estimates[node] = None, as_leaf
                elif raised < as_tree + MARGIN:
                    self.splits[node] = self.splits[heaviest]
                    stack.append((node, part, None))
                else:
                    estimates[node] = as_tree


def heaviest_branch(parts: list[Part]) -> int:
    """Return the heaviest branch. The last one wins a tie."""
    best, most = 0, 0.0
    for branch, part in enumerate(parts):
        if most - part.weight < TOLERANCE:
            best, most = branch, part.weight
    return best
