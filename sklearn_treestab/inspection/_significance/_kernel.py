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

    That is for four ``draws`` of one residual per row, whose sums are ``total``. The
    compiler turns loops of a fixed length into vector instructions.
    """
    peaks, running, whole = [0.0] * 4, [0.0] * 4, [0.0] * 4
    for lane in range(4):
        whole[lane] = total[lane]
    for scan in range(starts.shape[0] - 1):
        for lane in range(4):
            running[lane] = 0.0
        for at in range(starts[scan], starts[scan + 1]):
            row, share, scale = rows[at], shares[at], scales[sizes[at]]
            for lane in range(4):
                running[lane] += draws[row, lane]
                gap = running[lane] - share * whole[lane]
                peaks[lane] = max(peaks[lane], gap * gap * scale)
    return [peaks[lane] for lane in range(4)]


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
