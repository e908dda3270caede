"""Resampling schemes that scikit-learn lacks, and the splits of one run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_random_state

from sklearn_treestab.metrics._contingency import majority
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._labels import check_ids, encode
from sklearn_treestab.utils._validation import check_count, require_length, require_rows


def can_stratify(estimator: Any, y: Any) -> bool:
    """Say whether the target is one column of class labels."""
    return y is not None and is_classifier(estimator) and np.shape(y)[1:] in ((), (1,))


def stratified_draws(
    strata: Array, generator: np.random.RandomState
) -> Iterator[Array]:
    """Yield bootstraps, as positions, that keep the size of every stratum."""
    by_stratum, counts = np.argsort(strata, kind="stable"), np.bincount(strata)
    sizes = np.repeat(counts, counts)
    starts = np.repeat(np.cumsum(counts) - counts, counts)
    while True:
        yield by_stratum[starts + generator.randint(sizes)]


class _UnitSplitter(BaseCrossValidator):
    """Draws *units*: groups where there are any, and otherwise single rows."""

    __metadata_request__split: ClassVar = {"groups": True}
    stratify: bool

    def _units(self, X: Any, y: Any, groups: Any) -> tuple[Array, Array]:
        """Return each row's unit, and each unit's stratum: its commonest class."""
        count = require_rows(X)
        units = np.arange(count)
        if groups is not None:
            require_length(groups, count, "groups")
            units = encode(check_ids(groups, "groups"))[1]
        n_units = int(units.max()) + 1
        if n_units < 2:
            what = "X has n_samples=1" if groups is None else "groups has one group"
            raise ValueError(f"{what}, which cannot be split. Pass two or more.")
        if not self.stratify:
            return units, np.zeros(n_units, dtype=np.uint8)
        if y is None:
            raise ValueError("stratify=True needs y. Pass the class labels.")
        require_length(y, count, "y")
        labels = encode(check_ids(y, "y"))[1]
        return units, labels if groups is None else majority(units, labels, None)


class Bootstrap(_UnitSplitter):
    """Train on rows drawn with replacement, and test on those left out.

    Where ``groups`` is given, whole groups are drawn.

    Parameters
    ----------
    n_splits : int, default=30
        The number of resamples.
    stratify : bool, default=False
        Draw within each class, so that none is lost. A group counts as its
        commonest class.
    random_state : int, RandomState or None, default=None
        Pass an int for the same resamples in every call.

    Examples
    --------
    >>> from sklearn_treestab.model_selection import Bootstrap
    >>> next(Bootstrap(10, random_state=0).split([[0]] * 6))
    (array([0, 3, 3, 3, 4, 5]), array([1, 2]))
    """

    def __init__(
        self, n_splits: int = 30, *, stratify: bool = False, random_state: Any = None
    ) -> None:
        self.n_splits = check_count(n_splits, "n_splits", 1)
        self.stratify = stratify
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of resamples.

        Parameters
        ----------
        X, y, groups : object, default=None
            Ignored.

        Returns
        -------
        n_splits : int
            The number of resamples.
        """
        return self.n_splits

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[Array, Array]]:
        """Yield the positions of training and test rows.

        A draw that leaves no row out is made again.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows.
        y : array-like of shape (n_rows,), default=None
            The class labels, for ``stratify=True``.
        groups : array-like of shape (n_rows,), default=None
            The group of each row.

        Yields
        ------
        train, test : ndarray
            Sorted positions. ``train`` repeats some.
        """
        units, strata = self._units(X, y, groups)
        if np.bincount(strata).max() < 2:
            raise ValueError(
                "Each class has a single row or group, so a stratified bootstrap "
                "leaves nothing out. Use stratify=False."
            )
        draws = stratified_draws(strata, check_random_state(self.random_state))
        for _ in range(self.n_splits):
            times = np.ones(len(strata), dtype=np.intp)
            while times.all():
                times = np.bincount(next(draws), minlength=len(strata))
            rows = np.arange(len(units))
            yield np.repeat(rows, times[units]), rows[times[units] == 0]


class RepeatedHalves(_UnitSplitter):
    """Two disjoint halves, again and again; each half trains once and tests once.

    Unlike scikit-learn's splitters it takes classes of one row, and it deals out
    groups at random, where ``StratifiedGroupKFold`` repeats nearly the same split.
    """

    def __init__(self, n_repeats: int, *, stratify: bool, random_state: Any) -> None:
        self.n_repeats = n_repeats
        self.stratify = stratify
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return 2 * self.n_repeats

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[Array, Array]]:
        units, strata = self._units(X, y, groups)
        generator = check_random_state(self.random_state)
        for _ in range(self.n_repeats):
            order = generator.permutation(len(strata))
            # The strata are shuffled too, or those of one unit would never mix.
            ranks = generator.permutation(int(strata.max()) + 1).astype(strata.dtype)
            order = order[np.argsort(ranks[strata[order]], kind="stable")]
            in_first = np.zeros(len(strata), dtype=bool)
            in_first[order[::2]] = True
            first, second = (
                np.flatnonzero(in_first[units]),
                np.flatnonzero(~in_first[units]),
            )
            yield first, second
            yield second, first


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
