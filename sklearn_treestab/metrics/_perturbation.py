"""Wang's yardstick: how far swapping rows moves a partition."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from sklearn_treestab.metrics._contingency import Partitions
from sklearn_treestab.metrics._outputs import ModelOutputs, ModelSet
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._labels import check_ids, encode
from sklearn_treestab.utils._validation import check_choice, check_count, check_weights

_MAX_RATIO = 0.5


@dataclass(frozen=True, eq=False)
class PerturbationCurve:
    """Region compatibility against the ratio of swaps, from :func:`perturbation_curve`.

    Attributes
    ----------
    ratios : ndarray
        Swapped pairs per row, in rising order.
    mean, std : ndarray
        The mean and the standard deviation, over the copies, of the region
        compatibility between the partition and a copy perturbed at each ratio.
    """

    ratios: Array
    mean: Array
    std: Array

    def equivalent_ratio(self, rc: ArrayLike) -> Any:
        """Return the ratio of swaps that gives a region compatibility.

        It is where the curve, made monotone and started at (0, 0), first reaches
        ``rc``. Past the curve's top it is 0.5.

        Parameters
        ----------
        rc : float or array-like
            Values of region compatibility.

        Returns
        -------
        ratio : float or ndarray
            From 0 to 0.5.
        """
        values = np.asarray(rc, dtype=np.float64)
        if not (values >= 0).all():
            raise ValueError(
                f"rc must be a region compatibility, 0 or more; got {rc!r}."
            )
        ratios = np.append(0.0, self.ratios)
        heights = np.maximum.accumulate(np.append(0.0, self.mean))
        after = np.clip(np.searchsorted(heights, values), 1, len(heights) - 1)
        rise = heights[after] - heights[after - 1]
        share = (values - heights[after - 1]) / np.where(rise > 0, rise, np.inf)
        found = ratios[after - 1] + share * (ratios[after] - ratios[after - 1])
        found = np.where(values > heights[-1], _MAX_RATIO, found)
        return found if found.ndim else float(found)


def perturb_regions(a: ArrayLike, ratio: float, *, random_state: Any = None) -> Array:
    """Swap the regions of random pairs of rows, which keeps every region's size.

    Parameters
    ----------
    a : array-like of shape (n_rows,)
        Each row's region id.
    ratio : float
        From 0 to 0.5. ``round(n_rows * ratio)`` pairs are swapped, and no row is in
        two of them.
    random_state : int, RandomState or None, default=None
        Seeds the choice of pairs.

    Returns
    -------
    perturbed : ndarray of shape (n_rows,)
        A changed copy of ``a``.

    References
    ----------
    Wang, Li, Yu and Liu (2018), Algorithm 1.

    Examples
    --------
    >>> from sklearn_treestab.metrics import perturb_regions
    >>> perturb_regions([0, 1, 2, 3], 0.25, random_state=0)
    array([0, 1, 3, 2])
    """
    ids = check_ids(a, "a").copy()
    (count,) = _pair_counts(_check_ratios([ratio], "ratio"), len(ids))
    _swap(ids, _draw_pairs(len(ids), check_random_state(random_state))[:count])
    return ids


def perturbation_curve(
    a: ArrayLike,
    *,
    ratios: ArrayLike | None = None,
    n_copies: int = 30,
    kernel: str = "jaccard",
    sample_weight: ArrayLike | None = None,
    random_state: Any = 0,
) -> PerturbationCurve:
    """Measure the region compatibility of a partition with perturbed copies of it.

    Parameters
    ----------
    a : array-like of shape (n_rows,)
        Each row's region id.
    ratios : array-like, default=None
        Ratios for :func:`perturb_regions`; by default 0.01, 0.02 and so on to 0.49.
    n_copies : int, default=30
        The number of perturbed copies at each ratio.
    kernel : {"jaccard", "identity"}, default="jaccard"
        As in :func:`region_compatibility`.
    sample_weight : array-like of shape (n_rows,), default=None
        Weights stay on their rows, and rows of weight 0 drop out.
    random_state : int, RandomState or None, default=0
        Seeds the swaps.

    Returns
    -------
    curve : PerturbationCurve
        Its ``equivalent_ratio(rc)`` turns a region compatibility into a ratio.

    References
    ----------
    Wang, Li, Yu and Liu (2018), sections 4.2.2 and 4.2.3.

    Examples
    --------
    >>> from sklearn_treestab.metrics import perturbation_curve
    >>> curve = perturbation_curve([0] * 500 + [1] * 500)
    >>> round(curve.equivalent_ratio(0.3), 2)
    0.07
    """
    check_choice(kernel, "kernel", "jaccard", "identity")
    check_count(n_copies, "n_copies", 1)
    levels = (
        np.arange(1, 50) / 100 if ratios is None else _check_ratios(ratios, "ratios")
    )
    ids = check_ids(a, "a")
    weights = check_weights(sample_weight, len(ids), like="a")
    original = ModelSet(
        [ModelOutputs(encode(ids)[1])], sample_weight=weights
    ).partitions
    (codes,), pair = original.codes, np.array([[0, 1]])
    counts = _pair_counts(levels, len(codes))
    generator = check_random_state(random_state)
    squares = np.empty((n_copies, len(levels)))
    for row in squares:
        # Each ratio adds swaps to those of the last, which also smooths the curve.
        pairs, copy = _draw_pairs(len(codes), generator), codes.copy()
        for level, more in enumerate(np.split(pairs, counts)[:-1]):
            _swap(copy, more)
            overlaps = Partitions([codes, copy], original.weights).overlaps(pair)
            row[level] = getattr(overlaps, kernel)[0]
    values = np.sqrt(squares)
    return PerturbationCurve(levels, values.mean(axis=0), values.std(axis=0))


def _check_ratios(ratios: Any, name: str) -> Array:
    values = np.asarray(ratios)
    if (
        values.dtype.kind not in "iuf"
        or values.ndim != 1
        or not len(values)
        or not ((values >= 0) & (values <= _MAX_RATIO)).all()
    ):
        raise ValueError(
            f"{name} must lie from 0 to 0.5, where every row is in a swapped pair; "
            f"got {values.squeeze()}."
        )
    return np.unique(values).astype(np.float64)


def _pair_counts(ratios: Array, n_rows: int) -> Array:
    return np.minimum(np.round(n_rows * ratios), n_rows // 2).astype(np.intp)


def _draw_pairs(n_rows: int, generator: np.random.RandomState) -> Array:
    """Pair rows off. Pairs that shared rows would never reach the level of chance."""
    return generator.permutation(n_rows)[: n_rows // 2 * 2].reshape(-1, 2)


def _swap(ids: Array, pairs: Array) -> None:
    ids[pairs] = ids[pairs[:, ::-1]]
