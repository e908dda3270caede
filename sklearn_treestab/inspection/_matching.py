"""Find the tests of one tree in another, by the rows that they separate.

Two tests are compared on the rows that reach both, wherever they stand in their
trees. They match if

* they divide those rows alike: Cohen's kappa, over pairs of rows, of "the test
  separates this pair" is at least ``min_similarity``;
* those rows are at least ``MIN_COVERAGE`` of the first test's. Otherwise one of a
  deep tree's many small tests would match any large test by luck;
* each test sends at least ``min_rows`` of them outside its largest branch. Otherwise
  anything that happens to part two or three rows would match a tiny test;
* the second is among the first ``MAX_TRIES`` tests on its path that divide the first
  one's rows. Otherwise a tree that keeps cutting would hit any place in the end. A
  test of a much larger node that only shaves off a ``SLIVER`` of them is no try.

Tests that get the very same rows and divide them identically always match.

A subtree is a stretch of preorder, so the rows that two nodes share are counted by
binary search. Only the few paths that hold enough of a test's rows are followed, so
the work grows as rows times depth, as routing does.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sklearn_treestab._data import Array
from sklearn_treestab.tree._nodes import LEAF, Nodes

MIN_COVERAGE = 0.3
MAX_TRIES = 3
SLIVER = 0.1
_ENTRIES_AT_ONCE = 2**21
#: Keeps a value that is right on a limit inside it, whatever the rounding.
_SLACK = 1e-9


def subtree_ends(nodes: Nodes) -> Array:
    """Return the position in preorder just past each node's subtree."""
    ends, parents = list(range(1, len(nodes) + 1)), nodes.parent.tolist()
    for node in range(len(nodes) - 1, 0, -1):
        ends[parents[node]] = max(ends[parents[node]], ends[node])
    return np.array(ends)


class Routed:
    """A tree, with the leaf and the weight of each row."""

    def __init__(self, nodes: Nodes, reached: Array, weights: Array) -> None:
        self.nodes, self.reached, self.weights = nodes, reached, weights
        self.ends = subtree_ends(nodes)
        #: Rows in order of their leaves. A node's are ``rows[first : first + count]``.
        self.rows = np.argsort(reached, kind="stable")
        self.first = np.searchsorted(reached[self.rows], np.arange(len(nodes)))
        self.count = np.searchsorted(reached[self.rows], self.ends) - self.first
        mass, parents = np.bincount(reached, weights, len(nodes)), nodes.parent.tolist()
        for node in range(len(nodes) - 1, 0, -1):
            mass[parents[node]] += mass[node]
        self.mass = mass

    def children(self, tests: Array) -> tuple[Array, Array]:
        """List all children of ``tests``, each with its parent's place in ``tests``."""
        start = self.nodes.child_start
        owner, places = _stretches(start[tests], start[tests + 1] - start[tests])
        return owner, self.nodes.child_list[places]


def _stretches(starts: Array, lengths: Array) -> tuple[Array, Array]:
    """Join ranges, and say which range each entry is from."""
    owner = np.repeat(np.arange(len(starts)), lengths)
    return owner, np.arange(len(owner)) + (starts - lengths.cumsum() + lengths)[owner]


class _SharedRows:
    """Counts the rows that some nodes of one tree share with any node of another."""

    def __init__(self, own: Routed, chosen: Array, other: Routed) -> None:
        owner, places = _stretches(own.first[chosen], own.count[chosen])
        rows, self.other = own.rows[places], other
        keys = chosen[owner] * len(other.nodes) + other.reached[rows]
        self.running = None
        if own.weights.min() == own.weights.max() == 1:
            keys.sort()
        else:
            order = keys.argsort()
            keys, weights = keys[order], own.weights[rows[order]]
            self.running = np.cumsum(np.append(0, weights), dtype=np.longdouble)
        self.keys = keys

    def __call__(self, mine: Array, theirs: Array) -> tuple[Array, Array]:
        """Return the number and the weight of the rows that reach both nodes."""
        base = mine * len(self.other.nodes)
        low = np.searchsorted(self.keys, base + theirs)
        high = np.searchsorted(self.keys, base + self.other.ends[theirs])
        mass = high - low
        if self.running is not None:
            mass = self.running[high] - self.running[low]
        return high - low, mass.astype(np.float64)


class _Division(NamedTuple):
    """How one test of each pair divides the rows that the pair shares."""

    #: Per branch.
    rows: Array
    mass: Array
    #: Per pair: the rows outside the largest branch, and the branches with rows.
    minority: Array
    used: Array
    #: Per pair: the weight of the ordered pairs of rows that stay together.
    together: Array


def _divide(pair: Array, branch: Array, count: Array, mass: Array) -> _Division:
    """Sum cells by ``branch``, given the ``pair`` that each branch belongs to."""
    count, mass = np.bincount(branch, count), np.bincount(branch, mass)
    largest = np.maximum.reduceat(count, np.flatnonzero(np.diff(pair, prepend=-1)))
    return _Division(
        count,
        mass,
        minority=np.bincount(pair, count) - largest,
        used=np.bincount(pair, count > 0),
        together=np.bincount(pair, mass**2),
    )


def match_tests(
    own: Routed, other: Routed, min_similarity: float, min_rows: int
) -> Array:
    """Return, for each node of ``own``, the test of ``other`` that matches, or -1.

    Of several matches, one on the same feature wins, and then the one with the
    greatest product of similarity and shared weight.
    """
    best = np.full(len(own.nodes), -1)
    tests = own.nodes.tests[own.count[own.nodes.tests] > 1]
    if not len(tests) or len(other.nodes) == 1:
        return best
    block = own.count[tests].cumsum() // _ENTRIES_AT_ONCE
    found = [
        level
        for part in np.split(tests, np.flatnonzero(np.diff(block)) + 1)
        for level in _descend(own, part, other, min_similarity, min_rows)
    ]
    mine, theirs, score = map(np.concatenate, zip(*found, strict=True))
    differs = own.nodes.feature[mine] != other.nodes.feature[theirs]
    order = np.lexsort((theirs, -score, differs, mine))
    winners = order[np.unique(mine[order], return_index=True)[1]]
    best[mine[winners]] = theirs[winners]
    return best


def _descend(
    own: Routed, mine: Array, other: Routed, min_similarity: float, min_rows: int
) -> list[tuple[Array, Array, Array]]:
    """Walk down ``other`` with all of the tests ``mine``, and list the matches."""
    shared = _SharedRows(own, own.children(mine)[1], other)
    theirs, tries, found = np.zeros_like(mine), np.zeros_like(mine), []
    while len(mine):
        # One cell for each child of mine with each child of theirs.
        my_pair, my_children = own.children(mine)
        their_pair, their_children = other.children(theirs)
        widths = np.bincount(their_pair)
        row, col = _stretches((widths.cumsum() - widths)[my_pair], widths[my_pair])
        count, mass = shared(my_children[row], their_children[col])
        pair = my_pair[row]
        a, b = _divide(my_pair, row, count, mass), _divide(their_pair, col, count, mass)

        total, rows = np.bincount(pair, mass), np.bincount(pair, count)
        similarity = _kappa(a.together, b.together, np.bincount(pair, mass**2), total)
        identical = (rows == own.count[mine]) & (rows == other.count[theirs])
        identical &= (np.bincount(pair, count > 0) == a.used) & (a.used == b.used)
        alike = similarity >= min_similarity - _SLACK
        alike &= np.minimum(a.minority, b.minority) >= min_rows
        hit = alike | (identical & (a.used > 1))
        found.append((mine[hit], theirs[hit], (similarity * total)[hit]))

        is_sliver = b.minority < SLIVER * rows
        is_sliver &= rows < MIN_COVERAGE * other.count[theirs]
        tries = tries + ((b.used > 1) & ~is_sliver)
        mine, theirs, tries = mine[their_pair], their_children, tries[their_pair]
        enough = b.mass >= (MIN_COVERAGE - _SLACK) * own.mass[mine]
        enough &= (a.minority[their_pair] >= min_rows) & (tries < MAX_TRIES)
        onward = enough | (b.rows == own.count[mine])
        onward &= other.nodes.feature[theirs] != LEAF
        mine, theirs, tries = mine[onward], theirs[onward], tries[onward]
    return found


def _kappa(first: Array, second: Array, both: Array, total: Array) -> Array:
    """Return the agreement beyond chance on which pairs of rows stay together."""
    pairs = np.where(total > 0, total**2, 1.0)
    first, second, both = first / pairs, second / pairs, both / pairs
    expected = first + second - 2 * first * second
    observed = first + second - 2 * both
    ratio = np.divide(observed, expected, out=np.ones(len(total)), where=expected > 0)
    return 1 - ratio
