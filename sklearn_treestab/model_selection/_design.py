"""The splits of one run: which models are paired, and how much data they share."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_treestab._data import Array
from sklearn_treestab._params import check_count


@dataclass(frozen=True)
class Design:
    """Splits that were made once, in repetitions of equal length."""

    splits: list[tuple[Array, Array]]
    n_rows: int
    n_repeats: int

    @property
    def repetition(self) -> Array:
        """The repetition of each split."""
        return np.arange(len(self.splits)) // (len(self.splits) // self.n_repeats)

    def pairs(self, chosen: Array) -> Array:
        """Pair the chosen splits within repetitions, as positions in ``chosen``."""
        repetition = self.repetition[chosen]
        return np.argwhere(np.triu(repetition[:, np.newaxis] == repetition, k=1))

    def units(self, chosen: Array) -> Array:
        """Return the chosen splits' independent units: repetitions, or themselves."""
        return self.repetition[chosen] if self.n_repeats > 1 else chosen

    def trained_on(self, split: int) -> Array:
        """Mark the rows that a split's model was fitted on."""
        marks = np.zeros(self.n_rows, dtype=bool)
        marks[self.splits[split][0]] = True
        return marks

    def overlap(self, chosen: Array) -> float:
        """Return the mean share of distinct training rows that a pair has in common."""
        marks = np.array([self.trained_on(split) for split in chosen])
        common = np.zeros((len(chosen), len(chosen)))
        step = max(1, 2**21 // len(chosen))
        for start in range(0, self.n_rows, step):
            part = marks[:, start : start + step].astype(np.float32)
            common += part @ part.T
        first, second = self.pairs(chosen).T
        sizes = np.diag(common)
        return float(
            np.mean(2 * common[first, second] / (sizes[first] + sizes[second]))
        )


def make_design(
    splits: Iterable[tuple[Any, Any]], n_rows: int, n_repeats: Any
) -> Design:
    """Check splits and keep them, since a generator or a shuffle cannot be replayed."""
    n_repeats = check_count(n_repeats, "n_repeats", 1)
    kept = [
        (_positions(train, n_rows), _positions(test, n_rows)) for train, test in splits
    ]
    if len(kept) % n_repeats:
        raise ValueError(
            f"cv gives {len(kept)} splits, which do not make n_repeats={n_repeats} "
            "repetitions of equal length. Correct n_repeats."
        )
    if len(kept) < 2 * n_repeats:
        each = " in each repetition" if n_repeats > 1 else ""
        raise ValueError(
            f"cv gives {len(kept) // n_repeats} split(s){each}, but stability needs "
            "at least two models to compare. Use two or more splits, and if cv is "
            "a generator, one that has not been used up."
        )
    if not all(len(train) for train, _ in kept):
        raise ValueError("cv gives a split with no training rows. Leave it out.")
    return Design(kept, n_rows, n_repeats)


def _positions(rows: Any, n_rows: int) -> Array:
    rows = np.asarray(rows)
    if rows.dtype == bool and rows.shape == (n_rows,):
        rows = np.flatnonzero(rows)
    if rows.ndim != 1 or (
        len(rows)
        and (
            rows.dtype.kind not in "iu" or rows.min() < -n_rows or rows.max() >= n_rows
        )
    ):
        raise ValueError(
            f"cv must give (train, test) arrays of row positions below {n_rows}. "
            "Use positions, not the labels of a dataframe's index."
        )
    # Half the memory of the default, which counts with many splits of many rows.
    kind = np.int32 if n_rows < 2**31 else np.intp
    return np.where(rows < 0, rows + np.intp(n_rows), rows).astype(kind)
