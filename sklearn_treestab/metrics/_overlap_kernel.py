# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Kernel: sums over the cells of a contingency table, one of its rows at a time.

The table is never stored. ``Partitions`` gives codes from 0 and arrays of the right
lengths, so no index is checked here. The ``.pxd`` file holds the types.
"""

from typing import Any

import numpy as np


def group_rows(codes: Any, starts: Any) -> Any:
    """Return the rows in stable order of their regions, which begin at ``starts``."""
    places, order = np.array(starts), np.empty(len(codes), np.intp)
    for row in range(len(codes)):
        order[places[codes[row]]] = row
        places[codes[row]] += 1
    return np.asarray(order)


def overlap_sums(
    starts: Any,
    codes: Any,
    weights: Any,
    masses: Any,
    other_masses: Any,
    other_counts: Any,
    labels: Any,
    other_labels: Any,
) -> tuple[float, float, float, float]:
    """Return Wang's two squares, the mass in unmatched regions, and all the mass.

    The rows stand in order of their regions in one partition, which begin at
    ``starts``. ``codes`` are their regions in the other. ``weights`` and the regions'
    labels may be None.

    Take a cell of mass c, in regions of masses a and b. Each a² is the sum of c·a over
    the region's cells, so Wang's Σa² + Σb² − 2 Σ a b J becomes a sum over cells of
    c (a (a − c) + b (b − c)) / (a + b − c). No term is negative, so nothing cancels,
    and identical regions add exactly 0.
    """
    width = len(other_masses)
    cell_rows, cell_mass = np.zeros(width, np.intp), np.zeros(width)
    met = np.empty(width + 1, np.intp)
    jaccard = identity = unmatched = total = 0.0
    for region in range(len(masses)):
        n_met = 0
        for row in range(starts[region], starts[region + 1]):
            other = codes[row]
            met[n_met] = other
            n_met += cell_rows[other] == 0
            cell_rows[other] += 1
            if weights is not None:
                cell_mass[other] += weights[row]
        a = masses[region]
        for place in range(n_met):
            other = met[place]
            b = other_masses[other]
            if weights is None:
                c = cell_rows[other]
                only_a, only_b = a - c, b - c
                differ = only_a + only_b > 0
            else:  # sums of weights round, so let the counts say what is identical
                c, cell_mass[other] = cell_mass[other], 0.0
                is_part = cell_rows[other] < other_counts[other]
                only_a, only_b = abs(a - c) * (n_met > 1), abs(b - c) * is_part
                differ = is_part or n_met > 1
            cell_rows[other] = 0
            total += c
            unmatched += c * differ
            identity += c * differ * (a + b)
            if labels is not None and labels[region] != other_labels[other]:
                jaccard += c * (a + b)
            else:
                jaccard += c * (a * only_a + b * only_b) / (a + only_b)
    return jaccard, identity, unmatched, total
