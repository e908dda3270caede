# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Kernel: a radix sort, which orders a node's rows by rank in linear time."""

from __future__ import annotations

import numpy as np

from sklearn_treestab.learners._rows import buffer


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
