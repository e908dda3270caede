"""Resampling schemes that scikit-learn lacks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import (
    BaseCrossValidator,
    GroupKFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)
from sklearn.utils import check_random_state

from sklearn_treestab.metrics._contingency import majority
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import take_rows
from sklearn_treestab.utils._labels import check_ids, encode
from sklearn_treestab.utils._validation import (
    check_count,
    require_length,
    require_rows,
)

HALVES = "disjoint random halves"
#: Units are dealt in this order to the two halves, 0 and 1, and to the held-out fifth.
_DEAL = (0, 1, 2, 0, 1)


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


def units_of(X: Any, y: Any, groups: Any, stratify: bool) -> tuple[Array, Array]:
    """Return each row's unit, and each unit's stratum: its commonest class.

    The *units* that are drawn are groups where there are any, and otherwise rows.
    """
    count = require_rows(X)
    units = np.arange(count)
    if groups is not None:
        require_length(groups, count, "groups")
        units = encode(check_ids(groups, "groups"))[1]
    if not stratify:
        return units, np.zeros(int(units.max()) + 1, dtype=np.uint8)
    if y is None:
        raise ValueError("stratify=True needs y. Pass the class labels.")
    require_length(y, count, "y")
    labels = encode(check_ids(y, "y"))[1]
    return units, labels if groups is None else majority(units, labels, None)


class _UnitSplitter(BaseCrossValidator):
    __metadata_request__split: ClassVar = {"groups": True}
    stratify: bool

    def _units(self, X: Any, y: Any, groups: Any) -> tuple[Array, Array]:
        units, strata = units_of(X, y, groups, self.stratify)
        if len(strata) < 2:
            what = "X has n_samples=1" if groups is None else "groups has one group"
            raise ValueError(f"{what}, which cannot be split. Pass two or more.")
        return units, strata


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
    """Hold out a fifth and halve the rest, again and again.

    Each half trains a model, and all other rows test it. The fifth is new to both.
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
            parts = np.empty(len(strata), np.uint8)
            parts[order] = np.resize(_DEAL, len(order))
            for half in (parts[units] == 0, parts[units] == 1):
                yield np.flatnonzero(half), np.flatnonzero(~half)


class Folds(_UnitSplitter):
    """The default folds of a search, or folds of whole groups where there are any."""

    def __init__(self, n_splits: int, *, classifier: bool) -> None:
        self.n_splits = n_splits
        self.classifier = classifier

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[Array, Array]]:
        folds = check_cv(self.n_splits, y, classifier=self.classifier)
        if groups is not None:
            stratify = isinstance(folds, StratifiedKFold)
            folds = (StratifiedGroupKFold if stratify else GroupKFold)(self.n_splits)
        return folds.split(X, y, groups)


def split_counted(
    cv: Any, X: Any, y: Any, groups: Any, weights: Array | None
) -> Iterator[tuple[Array, Array]]:
    """Split with one of our splitters, as if the rows of weight 0 were not there."""
    if weights is None or weights.all():
        return cv.split(X, y, groups)
    if groups is not None:
        require_length(groups, len(weights), "groups")
    rows = np.flatnonzero(weights)
    splits = cv.split(rows, take_rows(y, rows), take_rows(groups, rows))
    return ((rows[train], rows[test]) for train, test in splits)


def count_repeats(cv: Any, n_repeats: int | None) -> int:
    """Return the number of repetitions that a splitter has, or the user declares."""
    own = getattr(cv, "n_repeats", None)
    if None not in (own, n_repeats) and own != n_repeats:
        raise ValueError(
            f"n_repeats={n_repeats} contradicts cv, which repeats {own} times. "
            "Leave n_repeats out; it is for a list of splits."
        )
    repeats = next(count for count in (own, n_repeats, 1) if count is not None)
    return check_count(repeats, "n_repeats", 1)


def describe_splitter(cv: Any) -> str:
    """Name a splitter, with its settings."""
    if isinstance(cv, RepeatedHalves):
        strata = ", stratified by class" if cv.stratify else ""
        return f"{HALVES} of four fifths of the rows{strata}, seed {cv.random_state}"
    return " ".join(repr(cv).split())
