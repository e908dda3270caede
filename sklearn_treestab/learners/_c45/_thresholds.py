"""The splits of a C4.5 tree, and where their thresholds lie."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sklearn_treestab.learners._c45._node_rows import EACH_CATEGORY
from sklearn_treestab.utils import Array

#: Two numbers that are closer than this are equal.
TOLERANCE = 1e-6
#: A threshold needs its two neighbouring values to be further apart than this.
MIN_GAP = 1e-5
#: How far down a run of equal values is followed. Any of them divides the same rows.
_MAX_NEAR_TIES = 256


@dataclass(slots=True, eq=False)
class Split:
    """What an inner node asks, and the positions of its children among the nodes."""

    feature: int
    rank: int = EACH_CATEGORY
    threshold: float = math.nan
    bound: float = math.nan
    children: range = range(0)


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
        rows = np.full(len(self.numbers) + 1, len(self.ranks))
        np.minimum.at(rows, self.ranks, np.arange(len(self.ranks)))
        return rows[:-1]

    def is_too_fine(self) -> bool:
        """Say whether the values vary, beyond rounding, yet are too close to split."""
        numbers = self.numbers
        if len(numbers) < 2 or (numbers[:-1] + MIN_GAP < numbers[1:]).any():
            return False
        return bool(numbers[-1] - numbers[0] > 1e-12 * max(1.0, abs(numbers[0])))

    def last_at_most(self, value: float) -> tuple[float, int]:
        """Return the last float, and the last rank, that count as ``<= value``."""
        bound = value + TOLERANCE
        if bound - value >= TOLERANCE:
            bound = math.nextafter(bound, -math.inf)
        return bound, int(self.numbers.searchsorted(bound, "right")) - 1

    def split(self, feature: int, low: int, high: int) -> Split:
        """Split between two ranks, at the last value that is not above their middle."""
        below, above = self.numbers.item(low), self.numbers.item(high)
        middle = below / 2 + above / 2
        first = last = self.last_at_most(middle if middle < above else below)[1]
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
        bound, rank = self.last_at_most(threshold)
        return Split(feature, max(rank, low), threshold, max(bound, below))


def allow_interrupt() -> None:
    """Let Ctrl-C through. Python handles signals only while it runs plain code."""
