# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Kernel: the weighted rows at each node of a depth-first walk.

A row that lacks the split's value goes down every branch, so rows cannot be
partitioned in place. They live on a stack instead: splitting a node writes its rows,
grouped by branch, above everything that the node's ancestors still need. A part is
therefore valid until the walk moves on to a sibling of it or of one of its ancestors.
"""

from __future__ import annotations

from typing import Any

import numpy as np

#: The ``cut`` of a split that has one branch per category.
EACH_CATEGORY = -1


def buffer(size: int, dtype: Any) -> Any:
    """Allocate zeros that uncompiled code, too, reads as Python numbers."""
    return np.zeros(size, dtype).data


class Part:
    """The rows of one node: a stretch of the stack, plus a share of a second one."""

    def __init__(self) -> None:
        self.start = self.stop = self.missing_start = self.missing_stop = self.top = 0
        self.share = self.weight = 0.0


def make_part(start: int, stop: int, top: int, weight: float) -> Part:
    """Describe one stretch, above which the stack is free from ``top`` on."""
    part = Part()
    part.start = start
    part.stop = stop
    part.top = top
    part.weight = weight
    return part


def branch_of(code: int, rank: int, missing: int) -> int:
    """Return the branch of a code, or ``missing`` if it is missing."""
    if code < 0:
        return missing
    if rank < 0:
        return code
    return 1 if code > rank else 0


class Rows:
    """The training data and the stack.

    ``codes`` has one row per feature. It holds each value's rank among the feature's
    ``n_codes`` distinct numbers or categories, and -1 for a missing value.
    """

    def __init__(self, codes: Any, n_codes: Any, labels: Any, weights: Any) -> None:
        self.n_features, self.n_rows = codes.shape
        if (
            not 0 < self.n_rows < 2**31
            or not labels.shape == weights.shape == (self.n_rows,)
            or n_codes.shape != (self.n_features,)
            or min(labels.min(), n_codes.min()) < 0
            or (codes.max(axis=1) >= n_codes).any()
        ):
            raise ValueError("The encoded training data is inconsistent.")
        self.codes = codes.data
        self.n_codes = n_codes.data
        self.labels = labels.data
        self.n_classes = int(labels.max()) + 1
        self.row: Any = np.arange(self.n_rows, dtype=np.intc).data
        self.weight: Any = np.array(weights, dtype=np.float64).data
        self.counts = buffer(self.n_classes, np.float64)
        self.branch_weight = buffer(int(n_codes.max()) + 3, np.float64)
        self.cursor = buffer(int(n_codes.max()) + 3, np.intp)
        self.total = self.errors = 0.0

    def everything(self) -> Part:
        """Return the rows of the root."""
        weight = np.asarray(self.weight)[: self.n_rows].sum()
        return make_part(0, self.n_rows, self.n_rows, float(weight))

    def reserve(self, size: int) -> None:
        """Make room for ``size`` entries on the stack."""
        if size > len(self.row):
            row, weight = np.empty(2 * size, np.intc), np.empty(2 * size)
            row[: len(self.row)] = np.asarray(self.row)
            weight[: len(self.row)] = np.asarray(self.weight)
            self.row = row.data
            self.weight = weight.data

    def gather(self, part: Part) -> Part:
        """Return a child's rows as one stretch, which the other methods need."""
        if part.missing_start == part.missing_stop:
            return part
        stop = (
            part.top + part.stop - part.start + part.missing_stop - part.missing_start
        )
        self.reserve(stop)
        at = part.top
        for source in range(part.start, part.stop):
            self.row[at] = self.row[source]
            self.weight[at] = self.weight[source]
            at += 1
        for source in range(part.missing_start, part.missing_stop):
            self.row[at] = self.row[source]
            self.weight[at] = self.weight[source] * part.share
            at += 1
        return make_part(part.top, stop, stop, part.weight)

    def count(self, part: Part) -> None:
        """Set ``counts``, their ``total``, and the ``errors`` of a leaf here."""
        for label in range(self.n_classes):
            self.counts[label] = 0.0
        for at in range(part.start, part.stop):
            self.counts[self.labels[self.row[at]]] += self.weight[at]
        total = largest = 0.0
        for label in range(self.n_classes):
            total += self.counts[label]
            largest = max(largest, self.counts[label])
        self.total = total
        self.errors = total - largest

    def class_weights(self) -> list[float]:
        """Copy the weights that :meth:`count` last found."""
        return [self.counts[label] for label in range(self.n_classes)]

    def split(self, part: Part, feature: int, rank: int) -> list[Part]:
        """Divide rows among a split's branches. Codes up to ``cut`` take the first."""
        if not 0 <= feature < self.n_features:
            raise IndexError("There is no such feature.")
        n_branches = self.n_codes[feature] if rank < 0 else 2
        top = part.top + part.stop - part.start
        self.reserve(top)
        for branch in range(n_branches + 1):
            self.cursor[branch] = 0
            self.branch_weight[branch] = 0.0
        for at in range(part.start, part.stop):
            branch = branch_of(self.codes[feature, self.row[at]], rank, n_branches)
            self.cursor[branch] += 1
            self.branch_weight[branch] += self.weight[at]
        to = part.top
        for branch in range(n_branches + 1):
            size = self.cursor[branch]
            self.cursor[branch] = to
            to += size
        for at in range(part.start, part.stop):
            branch = branch_of(self.codes[feature, self.row[at]], rank, n_branches)
            to = self.cursor[branch]
            self.cursor[branch] = to + 1
            self.row[to] = self.row[at]
            self.weight[to] = self.weight[at]

        known = 0.0
        for branch in range(n_branches):
            known += self.branch_weight[branch]
        children = []
        at = part.top
        for branch in range(n_branches):
            child = make_part(at, self.cursor[branch], top, self.branch_weight[branch])
            at = child.stop
            child.share = child.weight / known if known >= 1e-6 else 1.0 / n_branches
            if child.share > 1e-6:
                child.missing_start = self.cursor[n_branches - 1]
                child.missing_stop = top
                child.weight += child.share * self.branch_weight[n_branches]
            children.append(child)
        return children
