# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Kernel: the information gain and gain ratio of one feature at one node.

Entropies are in bits and multiplied by the weight of their rows.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sklearn_treestab.learners._c45 import _thresholds
from sklearn_treestab.learners._c45._node_rows import Part, Rows, buffer

# Copies that the compiler can keep in C variables.
TOLERANCE = _thresholds.TOLERANCE
MIN_GAP = _thresholds.MIN_GAP
LN2 = math.log(2.0)


class GainSearch:
    """Rates the splits of a node, and leaves the result in ``gain`` and ``ratio``.

    ``numbers`` holds each feature's distinct values in order, or None for a
    categorical one. ``n_declared`` counts the classes, whether they occur or not.
    """

    def __init__(
        self, rows: Rows, numbers: list[Any], min_leaf: float, n_declared: int
    ) -> None:
        sizes = np.array([0 if known is None else len(known) for known in numbers])
        n_categories = int((np.asarray(rows.n_codes) - sizes).max())
        if len(numbers) != rows.n_features:
            raise ValueError("The encoded training data is inconsistent.")
        self.rows = rows
        self.sorter = Sorter(rows.n_rows)
        self.numbers: Any = np.concatenate(
            [np.empty(0)] + [known for known in numbers if known is not None]
        ).data
        self.first: Any = np.append(0, np.cumsum(sizes)).astype(np.intp).data
        self.near_ties = buffer(len(numbers), np.intp)
        for feature in range(len(numbers)):
            self.near_ties[feature] = self.max_near_tie_ranks(feature)
        self.min_leaf = min_leaf
        self.n_declared = n_declared
        self.table_size = rows.n_rows + 1
        self.table = buffer(int(self.table_size), np.float64)
        self.labels = buffer(rows.n_rows, np.intc)
        self.known = buffer(rows.n_classes, np.float64)
        self.left = buffer(rows.n_classes, np.float64)
        self.stale = buffer(rows.n_classes, np.float64)
        self.term = buffer(rows.n_classes, np.float64)
        self.cells = buffer(n_categories * rows.n_classes, np.float64)
        self.marks = buffer(n_categories, np.longlong)
        self.mark = 0
        self.present = buffer(rows.n_rows, np.intp)
        self.gain = self.ratio = 0.0
        self.low = self.high = 0

    def max_near_tie_ranks(self, feature: int) -> int:
        """Return the greatest difference in rank of two values too close to split."""
        longest = 0
        for high in range(self.first[feature], self.first[feature + 1]):
            while (
                high - longest > self.first[feature]
                and self.numbers[high - longest - 1] + MIN_GAP >= self.numbers[high]
            ):
                longest += 1
        return longest

    def xlogx(self, x: float) -> float:
        """Return x log2(x), and remember it for whole numbers."""
        if x < TOLERANCE:
            return 0.0
        if x < self.table_size:
            whole = int(x)
            if whole == x:
                if self.table[whole] == 0.0 and whole > 1:
                    self.table[whole] = x * math.log(x) / LN2
                return self.table[whole]
        return x * math.log(x) / LN2

    def enter(self, part: Part) -> None:
        """Prepare to rate a node whose rows have just been counted."""
        for at in range(part.start, part.stop):
            self.labels[at - part.start] = self.rows.labels[self.rows.row[at]]

    def entropy_before(self, known: float) -> float:
        """Return the entropy of the classes among the rows with a known value."""
        entropy = self.xlogx(known)
        for label in range(self.rows.n_classes):
            entropy -= self.xlogx(self.known[label])
        return entropy

    def gain_ratio(self, branches: float, known: float) -> float:
        """Divide ``gain`` by the split information, given the branches' x log x."""
        spread = self.xlogx(self.rows.total) - branches
        spread -= self.xlogx(self.rows.total - known)
        return 0.0 if spread < TOLERANCE else self.gain / (spread / self.rows.total)

    def tabulate(self, part: Part, feature: int) -> int:
        """Weigh categories by class in ``cells``; list and count those ``present``.

        Visiting only these keeps small nodes cheap when there are many categories.
        """
        codes, row, weight = self.rows.codes, self.rows.row, self.rows.weight
        cells, labels, marks = self.cells, self.labels, self.marks
        start, n_classes = part.start, self.rows.n_classes
        self.mark = mark = self.mark + 1
        n_present = 0
        for at in range(start, part.stop):
            code = codes[feature, row[at]]
            if code >= 0:
                if marks[code] != mark:
                    marks[code] = mark
                    self.present[n_present] = code
                    n_present += 1
                cells[code * n_classes + labels[at - start]] += weight[at]
        return n_present

    def rate_categories(self, part: Part, feature: int) -> bool:
        """Rate one branch per category, and say whether that split is admissible."""
        rows = self.rows
        if self.first[feature + 1] > self.first[feature]:
            raise ValueError("The feature is not categorical.")
        n_present = self.tabulate(part, feature)
        for label in range(rows.n_classes):
            self.known[label] = 0.0
        known = branches = cells = 0.0
        n_large = 0
        for index in range(n_present):
            code = self.present[index]
            size = 0.0
            for label in range(rows.n_classes):
                cell = code * rows.n_classes + label
                size += self.cells[cell]
                self.known[label] += self.cells[cell]
                cells += self.xlogx(self.cells[cell])
                self.cells[cell] = 0.0
            known += size
            branches += self.xlogx(size)
            n_large += self.min_leaf - size < TOLERANCE
        if n_large < 2:
            return False
        saved = (self.entropy_before(known) - branches + cells) * known / rows.total
        self.gain = saved / known if saved >= TOLERANCE else 0.0
        self.ratio = self.gain_ratio(branches, known)
        return True

    def sort_known(self, part: Part, feature: int) -> int:
        """Sort the rows with a known value, weigh their classes, and count them."""
        rows = self.rows
        for label in range(rows.n_classes):
            self.known[label] = self.left[label] = 0.0
            self.stale[label] = -1.0
        size = largest = 0
        for at in range(part.stop - part.start):
            code = rows.codes[feature, rows.row[part.start + at]]
            if code >= 0:
                self.sorter.keys[size] = (code << 32) | at
                size += 1
                largest = max(largest, code)
                self.known[self.labels[at]] += rows.weight[part.start + at]
        self.sorter.sort(size, largest)
        return size

    def entropy_after(self, below: float, above: float) -> float:
        """Return the entropy on the two sides of a threshold with ``left`` below it."""
        entropy = self.xlogx(below) + self.xlogx(above)
        for label in range(self.rows.n_classes):
            left = self.left[label]
            if left != self.stale[label]:
                self.stale[label] = left
                self.term[label] = self.xlogx(left) + self.xlogx(
                    self.known[label] - left
                )
            entropy -= self.term[label]
        return entropy

    def rate_thresholds(self, part: Part, feature: int) -> bool:
        """Rate the best threshold, between ranks ``low`` and ``high``, if any."""
        first, near_ties = self.first[feature], self.near_ties[feature]
        if self.first[feature + 1] - first < 2:
            return False
        size = self.sort_known(part, feature)
        known = 0.0
        for label in range(self.rows.n_classes):
            known += self.known[label]
        least = 0.1 * known / self.n_declared
        least = self.min_leaf if least - self.min_leaf < TOLERANCE else min(least, 25.0)
        before = self.entropy_before(known)
        n_thresholds = below = best = best_below = 0.0
        for at in range(size - 1):
            position = self.sorter.keys[at] & 0x7FFFFFFF
            weight = self.rows.weight[part.start + position]
            self.left[self.labels[position]] += weight
            below += weight
            low = self.sorter.keys[at] >> 32
            high = self.sorter.keys[at + 1] >> 32
            # Ranks alone mostly tell, which saves fetching the values from memory.
            if (
                high > low
                and (
                    high - low > near_ties
                    or self.numbers[first + low] + MIN_GAP < self.numbers[first + high]
                )
                and least - below < TOLERANCE
                and least - (known - below) < TOLERANCE
            ):
                n_thresholds += 1.0
                gain = before - self.entropy_after(below, known - below)
                gain /= self.rows.total
                if gain - best > TOLERANCE:
                    best = gain
                    best_below = below
                    self.low = low
                    self.high = high
        if best == 0.0:
            return False
        # Choosing one of many thresholds costs bits, which the gain has to pay for.
        self.gain = best - math.log(n_thresholds) / LN2 / self.rows.total
        self.ratio = self.gain_ratio(
            self.xlogx(best_below) + self.xlogx(known - best_below), known
        )
        return self.gain >= TOLERANCE


class Sorter:
    """Sorts ``keys``, each a rank in the high 32 bits and a position in the low."""

    def __init__(self, capacity: int) -> None:
        self.keys = buffer(capacity, np.longlong)
        self.spare = buffer(capacity, np.longlong)
        self.bins = buffer(1 << 11, np.intp)

    def sort(self, size: int, largest: int) -> None:
        """Sort the first ``size`` keys, whose ranks are at most ``largest``."""
        if size <= 24:
            self.insert(size)
            return
        bits = 1
        while largest >> bits:
            bits += 1
        # More bins than keys would cost more than the passes that they save.
        width = 5
        while width < 11 and size >> width:
            width += 1
        passes = (bits + width - 1) // width
        width = (bits + passes - 1) // passes
        for done in range(passes):
            self.deal(size, 32 + done * width, width)
            self.keys, self.spare = self.spare, self.keys

    def insert(self, size: int) -> None:
        """Sort a few keys by insertion."""
        for at in range(1, size):
            key = self.keys[at]
            to = at
            while to > 0 and self.keys[to - 1] > key:
                self.keys[to] = self.keys[to - 1]
                to -= 1
            self.keys[to] = key

    def deal(self, size: int, shift: int, width: int) -> None:
        """Copy the keys to ``spare``, in stable order of one digit."""
        mask = (1 << width) - 1
        for digit in range(mask + 1):
            self.bins[digit] = 0
        for at in range(size):
            self.bins[(self.keys[at] >> shift) & mask] += 1
        to = 0
        for digit in range(mask + 1):
            count = self.bins[digit]
            self.bins[digit] = to
            to += count
        for at in range(size):
            digit = (self.keys[at] >> shift) & mask
            to = self.bins[digit]
            self.bins[digit] = to + 1
            self.spare[to] = self.keys[at]
