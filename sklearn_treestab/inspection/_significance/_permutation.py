"""The p-value of one split: how often does noise offer as good a candidate?

Everything is a function of the node's *residuals*, one weighted and centred vector per
row. A side's sum of residuals S gives the gain, |S|² / (k (1 - k/n)) for k of n rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from sklearn_treestab.inspection._significance import _kernel
from sklearn_treestab.inspection._significance._candidates import Scans, category_scans
from sklearn_treestab.utils import Array

N_DRAWS = 1999
#: Drawing stops at this many draws that do as well as the split (Besag and Clifford).
MAX_EXCEEDANCES = 10
#: A node gets enough draws for its p-value to fall this many times below its level.
_RESOLUTION = 3
#: A large node stops at that resolution, if no draw has done as well and the draws have
#: passed over this many values.
_AFFORDABLE_VALUES = 4e7
#: The share of the skewness that is held against small sides. It brings the tails of
#: the score at a rare class near those of the likelihood ratio.
_SKEW_SHARE = 1 / 6
#: The best halving of many categories keeps about this share of their separate gain.
_HALVING_SHARE = 2 / math.pi
#: Ties count as doing as well, whatever the order of summation.
_TIE = 1 - 1e-9
#: Residuals are at most 1, so a smaller squared sum is a rounding error.
_NO_GAIN = 1e-18
#: Branches differ in their noise if one has this many times the variance of another.
_UNEVEN_NOISE = 2
#: A unit may hold all the weight of its node.
_LEAST_OTHER_WEIGHT = 1e-6
#: The kernel takes this many draws at once.
_BATCH = 4


@dataclass(frozen=True)
class NodeRows:
    """The rows of one node."""

    #: Of shape (n_rows, n_axes), with a sum of 0.
    residuals: Array
    #: They add up to 1.
    weights: Array
    #: The branch of each row, counting only branches that some row takes.
    branches: Array
    #: Which rows flip their signs together; None where permutation is enough.
    units: Array | None

    @cached_property
    def branch_sums(self) -> Array:
        return sum_by(self.branches, self.residuals)

    def has_even_noise(self) -> bool:
        """Say whether the rows are interchangeable, or vary alike in every branch."""
        if self.units is None:
            return True
        means = self.branch_sums / np.bincount(self.branches, self.weights)[:, None]
        errors = self.residuals - self.weights[:, None] * means[self.branches]
        squares = np.bincount(self.branches, np.square(errors).sum(axis=1))
        variances = squares / np.bincount(self.branches)
        return bool(variances.max() <= _UNEVEN_NOISE * variances.min() + _NO_GAIN)


class Candidates:
    """Splits of one node, each with the size and the weight of one side."""

    def __init__(self, scans: Scans, node: NodeRows) -> None:
        sizes = np.empty(len(scans.rows), dtype=np.intc)
        shares = np.empty(len(scans.rows))
        first = (node.branches == 0).astype(np.uint8)
        found = _kernel.mark_candidates(
            scans.rows,
            scans.starts,
            scans.blocks,
            node.weights,
            first,
            int(np.count_nonzero(first)),
            sizes,
            shares,
        )
        #: Whether the node's own split is one of them.
        self.include_split = found and node.branches.max() == 1
        self.sizes = sizes
        self.arrays = scans.rows, scans.starts, sizes, shares


def threshold_pvalue(
    node: NodeRows, candidates: Candidates, min_rows: int, level: float, seed: list[int]
) -> float:
    """Compare a split in two with the best of the candidates."""
    residuals, count = node.residuals, len(node.residuals)
    sizes, squares = np.arange(count + 1), np.square(residuals).sum(axis=1)
    variance = sizes * (1 - sizes / count) * squares.mean()
    # Under a skewed target a few rows at the end of a column often have a huge gain,
    # which would hide every real split. So the score is |S|² / (variance + skew |S|).
    skew = _SKEW_SHARE * np.linalg.norm(squares @ residuals) / squares.sum()
    skew = skew * np.abs(1 - 2 * sizes / count)
    size, length = np.sum(node.branches == 0), np.linalg.norm(node.branch_sums[0])
    score = length**2 / (variance[size] + skew[size] * length)
    half = score * skew / 2
    limits = _TIE * (half + np.sqrt(half**2 + score * variance)) ** 2
    limits[np.minimum(sizes, count - sizes) < min(min_rows, size, count - size)] = (
        np.inf
    )

    if limits[size] < _NO_GAIN:
        return 1.0
    scales, arrays = 1 / limits, candidates.arrays

    def does_as_well(draws: Array) -> list[bool]:
        totals = draws.sum(axis=1)
        if residuals.shape[1] > 1:
            pairs = zip(draws, totals, strict=True)
            return [_kernel.reaches_limit(*arrays, limits, *pair) for pair in pairs]
        lanes = np.ascontiguousarray(draws[:, :, 0].T)
        peaks = _kernel.peaks_of_four(*arrays, scales, lanes, totals.ravel())
        return [peak >= 1 for peak in peaks]

    return _pvalue(node, candidates, limits, does_as_well, level, seed)


def grouping_pvalue(
    node: NodeRows, codes: Array, level: float, seed: list[int]
) -> float:
    """Compare a grouping of categories with one branch for each of them."""
    codes = np.unique(codes, return_inverse=True)[1]
    counts, shares = np.bincount(codes), np.bincount(codes, node.weights)[:, np.newaxis]

    def separate_gain(draw: Array) -> float:
        sums = sum_by(codes, draw) - shares * draw.sum(axis=0)
        return float((np.square(sums).sum(axis=1) / counts).sum())

    own = (np.square(node.branch_sums).sum(axis=1) / np.bincount(node.branches)).sum()
    # A poor grouping of a good column must not pass on the column's merit.
    gain = _TIE * min(separate_gain(node.residuals), own / _HALVING_SHARE)
    if gain < _NO_GAIN:
        return 1.0
    # To reach that gain, some category must bring an equal part of it.
    limits = np.arange(len(codes) + 1) * gain / len(counts)
    limits[[0, -1]] = np.inf
    singles = Candidates(Scans.join(category_scans(codes)), node)

    def does_as_well(draws: Array) -> list[bool]:
        return [separate_gain(draw) >= gain for draw in draws]

    return _pvalue(node, singles, limits, does_as_well, level, seed)


def sum_by(codes: Array, vectors: Array) -> Array:
    """Add up the vectors that share a code."""
    return np.column_stack([np.bincount(codes, axis) for axis in vectors.T])


def _pvalue(
    node: NodeRows,
    candidates: Candidates,
    limits: Array,
    does_as_well: Callable[[Array], Iterable[bool]],
    level: float,
    seed: list[int],
) -> float:
    """Return the larger of the p-values from permuting and from flipping signs."""
    residuals, units = node.residuals, node.units
    cost = max(len(candidates.sizes), 1) * residuals.shape[1]
    affordable = min(N_DRAWS, int(_AFFORDABLE_VALUES / cost))
    enough = max(math.ceil(_RESOLUTION / level), affordable)
    # By then it is certain whether the p-value is within the level.
    most = max(enough, min(N_DRAWS, math.ceil(MAX_EXCEEDANCES / level)))

    def settle(bound: float, draws: Iterator[Array]) -> float:
        if bound <= 1 / (enough + 1):  # no number of draws within reach could say more
            return bound
        outcomes = chain.from_iterable(map(does_as_well, draws))
        return min(bound, _sequential_pvalue(outcomes, enough, most))

    generator = np.random.default_rng(seed)
    bound = permutation_bound(residuals, candidates.sizes, limits)
    pvalue = settle(bound, _permutations(residuals, generator))
    # A large node that has failed is not worth a second round of draws.
    if units is None or pvalue > (1 if affordable == N_DRAWS else level):
        return pvalue
    # A unit pulls the mean towards itself, and so shrinks its own residuals. Those
    # about the other units' mean are flipped instead, as in the CR3 standard error.
    others = np.maximum(1 - np.bincount(units, node.weights), _LEAST_OTHER_WEIGHT)
    residuals = residuals / others[units, np.newaxis]
    totals = sum_by(units, residuals)
    bound = _kernel.flip_bound(*candidates.arrays, limits, residuals, units, totals)
    if bound <= pvalue:
        return pvalue
    return max(pvalue, settle(bound, _flips(residuals, units, generator)))


def _sequential_pvalue(outcomes: Iterator[bool], enough: int, most: int) -> float:
    exceedances = 0
    for draws in range(1, most + 1):
        exceedances += next(outcomes)
        if exceedances == MAX_EXCEEDANCES:
            return exceedances / draws
        if draws == enough and not exceedances:
            break
        if draws >= N_DRAWS and exceedances >= _RESOLUTION:  # too many to pass
            break
    return (exceedances + 1) / (draws + 1)


def _permutations(residuals: Array, generator: np.random.Generator) -> Iterator[Array]:
    draws = np.tile(residuals, (_BATCH, 1, 1))
    while True:
        _kernel.shuffle(draws, generator.random(draws.shape[:2]))
        yield draws


def _flips(
    residuals: Array, units: Array, generator: np.random.Generator
) -> Iterator[Array]:
    count = units.max() + 1
    while True:
        signs = np.copysign(1.0, generator.random((_BATCH, count)) - 0.5)
        yield residuals * signs.take(units, axis=1)[:, :, np.newaxis]


def permutation_bound(residuals: Array, sizes: Array, limits: Array) -> float:
    """Bound the chance that a permutation brings some candidate to its limit.

    This is Bonferroni's sum, with the best of several inequalities for each candidate.
    Those for sampling with replacement also hold without it (Hoeffding, 1963).
    """
    count, width = residuals.shape
    tally = np.bincount(sizes, minlength=count + 1)
    sizes = np.flatnonzero((tally > 0) & np.isfinite(limits))
    length, smaller = np.sqrt(limits[sizes]), np.minimum(sizes, count - sizes)
    norms = np.sort(np.sqrt(np.square(residuals).sum(axis=1)))[::-1]
    largest, variance = norms[0], smaller * np.square(norms).mean()
    # Bernstein's inequality, which Pinelis extended to vectors.
    exponent = length**2 / (2 * (variance + largest * length / 3))
    if width == 1:  # Serfling's, which gains from a side that holds much of the node
        spread = smaller * (1 - (smaller - 1) / count) * np.ptp(residuals) ** 2
        other = 2 * length**2 / spread
    else:  # Bousquet's, which does not pay for each of many classes
        widest = np.linalg.eigvalsh(residuals.T @ residuals / count)[-1]
        excess = np.maximum(length - np.sqrt(variance), 0)
        spread = smaller * widest + 2 * largest * (np.sqrt(variance) + excess / 6)
        other = excess**2 / (2 * spread)
    # Bernstein's again, for rows that each join the side by a coin's toss. That has the
    # variance of a permutation, and gives the right size by a chance that we divide by.
    kept = 1 - smaller / count
    tossed = length**2 / (2 * kept * (variance + largest * length / 3))
    tossed -= np.log(8 * smaller * kept) / 2
    exponent = np.maximum(exponent, tossed)
    chances = 2 * np.exp(-np.minimum(np.maximum(exponent, other), 700))
    reachable = length <= np.cumsum(norms)[smaller - 1]
    return min(float(tally[sizes] @ (chances * reachable)), 1.0)
