# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Kernel: running sums of residuals over all the candidate splits of a node.

A *scan* is a sequence of rows, and each candidate's one side is a beginning of a
scan. ``rows`` holds all scans end to end, and ``starts`` where each begins. ``sizes``
is the number of rows on that side where a candidate ends, and 0 elsewhere.
``shares`` is that side's share of the node's weight.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

#: Smaller terms than exp(-this) underflow.
MAX_EXPONENT = 700.0


def mark_candidates(
    rows: Any,
    starts: Any,
    blocks: Any,
    weights: Any,
    sides: Any,
    n_first: int,
    sizes: Any,
    shares: Any,
) -> bool:
    """Fill ``sizes`` and ``shares``: a candidate ends where a block of ties does.

    ``weights`` add up to 1. Return whether some candidate parts the ``n_first`` rows
    whose ``sides`` are 1 from all others.
    """
    found = False
    for scan in range(starts.shape[0] - 1):
        end = starts[scan + 1]
        size = first = 0
        share = 0.0
        for at in range(starts[scan], end):
            size += 1
            share += weights[rows[at]]
            first += sides[rows[at]]
            shares[at] = share
            if at + 1 < end and blocks[at + 1] == blocks[at]:
                sizes[at] = 0
                continue
            sizes[at] = size
            if size == first == n_first or (
                first == 0 and size + n_first == weights.shape[0]
            ):
                found = True
    return found


def peaks_of_four(
    rows: Any, starts: Any, sizes: Any, shares: Any, scales: Any, draws: Any, total: Any
) -> list[float]:
    """Return the largest squared, centred sum of a side, times the scale for its size.

    That is for four ``draws`` of one residual per row, whose sums are ``total``. They
    are written out, so that they share each look-up and stay in registers.
    """
    peak0 = peak1 = peak2 = peak3 = 0.0
    total0, total1, total2, total3 = total[0], total[1], total[2], total[3]
    for scan in range(starts.shape[0] - 1):
        sum0 = sum1 = sum2 = sum3 = 0.0
        for at in range(starts[scan], starts[scan + 1]):
            row, share, scale = rows[at], shares[at], scales[sizes[at]]
            sum0 += draws[row, 0]
            sum1 += draws[row, 1]
            sum2 += draws[row, 2]
            sum3 += draws[row, 3]
            peak0 = max(peak0, _square(sum0 - share * total0) * scale)
            peak1 = max(peak1, _square(sum1 - share * total1) * scale)
            peak2 = max(peak2, _square(sum2 - share * total2) * scale)
            peak3 = max(peak3, _square(sum3 - share * total3) * scale)
    return [peak0, peak1, peak2, peak3]


def _square(value: float) -> float:
    return value * value


def shuffle(draws: Any, uniform: Any) -> None:
    """Permute the rows of each draw in place, as Fisher and Yates do."""
    for draw in range(draws.shape[0]):
        for row in range(1, draws.shape[1]):
            other = int(uniform[draw, row] * (row + 1))
            for axis in range(draws.shape[2]):
                held = draws[draw, row, axis]
                draws[draw, row, axis] = draws[draw, other, axis]
                draws[draw, other, axis] = held


def reaches_limit(
    rows: Any, starts: Any, sizes: Any, shares: Any, limits: Any, draw: Any, total: Any
) -> bool:
    """Say whether any side's squared, centred sum reaches the limit for its size.

    ``draw`` has one vector of residuals per row, and ``total`` is their sum.
    """
    width = draw.shape[1]
    sums = np.empty(width)
    for scan in range(starts.shape[0] - 1):
        for axis in range(width):
            sums[axis] = 0.0
        for at in range(starts[scan], starts[scan + 1]):
            row, share, square = rows[at], shares[at], 0.0
            for axis in range(width):
                running = sums[axis] + draw[row, axis]
                sums[axis] = running
                gap = running - share * total[axis]
                square += gap * gap
            if square >= limits[sizes[at]]:
                return True
    return False


def flip_bound(
    rows: Any,
    starts: Any,
    sizes: Any,
    shares: Any,
    limits: Any,
    residuals: Any,
    units: Any,
    totals: Any,
) -> float:
    """Bound the chance that flipping the signs of ``units`` reaches some limit.

    ``totals`` sums the residuals of each unit. A side's centred sum is a sum of
    independent signs times fixed vectors, whose squares add up to ``variance``, so
    Hoeffding's inequality bounds each candidate.
    """
    width = residuals.shape[1]
    sums = np.zeros((totals.shape[0], width))
    whole = float(np.square(totals).sum())
    bound = 0.0
    for scan in range(starts.shape[0] - 1):
        squares = products = 0.0
        for at in range(starts[scan], starts[scan + 1]):
            row = rows[at]
            unit = units[row]
            for axis in range(width):
                step = residuals[row, axis]
                squares += step * (2 * sums[unit, axis] + step)
                products += step * totals[unit, axis]
                sums[unit, axis] += step
            share = shares[at]
            variance = squares - 2 * share * products + share * share * whole
            if limits[sizes[at]] < 2 * variance * MAX_EXPONENT:
                bound += 2 * math.exp(-limits[sizes[at]] / (2 * variance))
        if bound >= 1:
            return 1.0
        for at in range(starts[scan], starts[scan + 1]):
            for axis in range(width):
                sums[units[rows[at]], axis] = 0.0
    return bound
