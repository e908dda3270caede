"""The region measures on Python sets, written straight from their definitions."""

import itertools
import math
from collections import defaultdict
from fractions import Fraction

from hypothesis import strategies as st


def regions(ids, weights=None):
    groups = defaultdict(set)
    for row, region in enumerate(ids):
        if weights is None or weights[row] > 0:
            groups[region].add(row)
    return {frozenset(rows) for rows in groups.values()}


def size(rows, weights):
    return Fraction(len(rows) if weights is None else sum(weights[r] for r in rows))


def vote(rows, labels, weights):
    def support(label):
        return size([row for row in rows if labels[row] == label], weights)

    return max(sorted({labels[row] for row in rows}), key=support)


def quadratic_form(first, second, total, kernel, weights=None, labels=(None, None)):
    """Wang's (m1 - m2)' W (m1 - m2), over two families of sets."""
    focal = [
        (rows, sign * size(rows, weights) / total, named and vote(rows, named, weights))
        for family, sign, named in zip((first, second), (1, -1), labels, strict=True)
        for rows in family
    ]
    result = Fraction(0)
    for (p, mass_p, label_p), (q, mass_q, label_q) in itertools.product(focal, focal):
        if label_p == label_q:
            jaccard = size(p & q, weights) / size(p | q, weights)
            result += mass_p * mass_q * (jaccard if kernel == "jaccard" else p == q)
    return result


def square(a, b, kernel="jaccard", weights=None, labels=(None, None)):
    total = size(range(len(a)), weights)
    first, second = regions(a, weights), regions(b, weights)
    return quadratic_form(first, second, total, kernel, weights, labels)


def stability(a, b, weights=None):
    shared = regions(a, weights) & regions(b, weights)
    return sum(size(rows, weights) for rows in shared) / size(range(len(a)), weights)


def agreeing_rows(a, b, y, weights=None):
    return {
        row
        for p, q in itertools.product(regions(a, weights), regions(b, weights))
        if vote(p, y, weights) == vote(q, y, weights)
        for row in p & q
    }


def mean_over_shuffles(a, b, kernel="jaccard", weights=None):
    shuffles = set(itertools.permutations(b))
    return sum(square(a, one, kernel, weights) for one in shuffles) / len(shuffles)


def hypergeometric_square(a, b):
    """E[RC²] by the sum over every overlap, in exact fractions."""
    total = len(a)
    sizes = [[len(rows) for rows in regions(ids)] for ids in (a, b)]
    result = Fraction(sum(n * n for n in sizes[0] + sizes[1]))
    for n, m in itertools.product(*sizes):
        for k in range(1, min(n, m) + 1):
            ways = math.comb(n, k) * math.comb(total - n, m - k)
            result -= 2 * n * m * Fraction(ways * k, math.comb(total, m) * (n + m - k))
    return result / total**2


@st.composite
def cases(draw, max_rows=30, weighted=True):
    """Two partitions that often share regions, with labels and maybe weights."""
    count = draw(st.integers(1, max_rows))

    def column(top):
        return draw(st.lists(st.integers(0, top), min_size=count, max_size=count))

    a, b = column(draw(st.integers(0, 12))), column(draw(st.integers(0, 12)))
    kept = draw(st.sets(st.integers(0, 12)))
    b = [100 + x if x in kept else z for x, z in zip(a, b, strict=True)]
    weights = column(5) if weighted and draw(st.booleans()) else None
    return a, b, column(2), weights if weights and any(weights) else None
