"""Everything that could stand in the place of each node of the previous tree.

No candidate depends on the cost of change. The cost only tells which of them cannot
win, and so need not be made. One list therefore serves a whole path of costs.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_treestab.learners._anchored import _prices
from sklearn_treestab.learners._anchored._grower import Grower
from sklearn_treestab.learners._anchored._prices import set_prices
from sklearn_treestab.learners._anchored._rows import Routed, Target
from sklearn_treestab.learners._anchored._thresholds import Scan
from sklearn_treestab.tree._nodes import LEAF, SPLIT_ARRAYS, Nodes, make_nodes
from sklearn_treestab.utils import Array

#: One update moves at most this many thresholds on a path. Each doubles the work below.
MOVES_PER_PATH = 2
#: Below a moved threshold, a node is regrown anew if its rows differ by this share.
_OTHER_ROWS = 0.1
#: A subtree is grown on a sample of its node's rows, of at least this many. The sample
#: is large enough to show any gain that could pay the price; all rows then judge it.
_LEAST_SAMPLE = 2000


@dataclass
class Candidate:
    """A subtree with its rows. The arrays have one entry for each of its nodes."""

    routed: Routed
    #: The position in the previous tree of the node that its root stands for.
    origin: int
    #: The place, among all candidates' nodes, of the one that it would replace.
    host: int
    is_regrown: bool
    #: The price of making the node a leaf, and of having its split.
    stop_price: Array
    split_price: Array
    #: The number of changed splits that either means.
    stop_changes: Array
    split_changes: Array
    may_stop: Array
    may_split: Array
    #: What an idle split costs to keep, whatever the cost of change.
    rent: Array
    #: The record of each old split, with this period's gain.
    gains: dict[int, tuple[float, ...]] = field(default_factory=dict)


class Candidates:
    """The previous tree, followed by what could replace parts of it.

    Their nodes are numbered in one run, in which a candidate comes after its host.
    ``cost`` is the least that will be asked for.
    """

    def __init__(
        self, old: Nodes, grower: Grower, target: Target, locked: Array, cost: float
    ) -> None:
        self.old, self.grower, self.target, self.cost = old, grower, target, cost
        self.data, self.limits = grower.rows, grower.limits
        everything = np.arange(len(self.data))
        self.kept = Routed(old, self.data, target, everything)
        self._refit = Routed(grower.root, self.data, target, everything)
        self.prices = set_prices(self._refit, self.kept)
        #: The splits on columns that X has lost.
        self.lost = old.feature >= len(self.data.names)
        #: The locked splits, and those above them.
        self.fixed = old.subtree_sums(locked * 1) > 0
        self._drop_price = self.prices.of_drop(self.kept)
        self._n_splits = old.subtree_sums((old.feature != LEAF) * 1)
        self._move_price = self.prices.of_move(self.kept)
        self._grown: dict[int, Nodes | None] = {}

        self.all: list[Candidate] = []
        self._size = 0
        waiting = [(self.kept, 0, -1, 0)]
        while waiting:
            waiting += self._add_old(*waiting.pop())

    def gather(self, read: Any) -> Array:
        """Join an array that each candidate has."""
        return np.concatenate([read(candidate) for candidate in self.all])

    @cached_property
    def starts(self) -> Array:
        """Where each candidate's nodes begin, and one final end."""
        return np.cumsum([0, *(len(one.routed.nodes) for one in self.all)])

    def _append(self, candidate: Candidate) -> int:
        start = self._size
        self.all.append(candidate)
        self._size += len(candidate.routed.nodes)
        return start

    def _add_old(
        self, routed: Routed, origin: int, host: int, n_moves: int
    ) -> list[tuple[Routed, int, int, int]]:
        """Add a part of the old tree and its regrown nodes, and return its moves."""
        nodes, span = routed.nodes, slice(origin, origin + len(routed.nodes))
        is_moved = (np.arange(len(nodes)) == 0) & (host >= 0)
        free = ~self.fixed[span]
        may_move = (
            free & ~is_moved & (n_moves < MOVES_PER_PATH) & (self.cost < math.inf)
        )
        gains, moves = self._survey(routed, origin, may_move)
        idle = np.zeros(len(nodes))
        idle[list(gains)] = [_prices.idle_periods(one) for one in gains.values()]
        candidate = Candidate(
            routed,
            origin,
            host,
            is_regrown=False,
            stop_price=self._drop_price[span],
            split_price=is_moved * self._move_price[span],
            stop_changes=self._n_splits[span],
            split_changes=is_moved * 1,
            may_stop=free & ~is_moved,
            may_split=(nodes.feature != LEAF) & ~self.lost[span],
            rent=self.prices.rent(idle, routed, self._drop_price[span]),
            gains=gains,
        )
        start = self._append(candidate)
        if self.cost == math.inf:
            return []

        # Whatever replaces a subtree has to cost less than leaving it as it is.
        depths = self.old.depths[span]
        breaks = self.lost[span] | (candidate.may_split & (depths >= self.limits.depth))
        as_it_is = routed.over_leaves(routed.loss) + nodes.subtree_sums(candidate.rent)
        must_change = nodes.subtree_sums(breaks * 1) > 0
        as_it_is[must_change | (self.limits.leaves < math.inf)] = math.inf
        is_open = depths < self.limits.depth
        for node in np.flatnonzero(self.lost[span]).tolist():
            is_open[node + 1 : nodes.ends[node]] = False
        room = np.minimum(as_it_is - self.cost * candidate.stop_price, routed.loss)
        pays = room > max(self.cost * _prices.NEW, 1e-6) * self.prices.unit
        for node in np.flatnonzero(is_open & pays & candidate.may_stop).tolist():
            if (regrown := self._regrow(routed, node, origin + node)) is not None:
                self._add_regrown(regrown, origin + node, start + node)
        return [
            (
                self._moved(routed, node, threshold),
                origin + node,
                start + node,
                n_moves + 1,
            )
            for node, threshold in moves.items()
            if is_open[node]
            and as_it_is[node] > self.cost * self._move_price[origin + node]
        ]

    def _survey(
        self, routed: Routed, origin: int, may_move: Array
    ) -> tuple[dict[int, tuple[float, ...]], dict[int, float]]:
        """Return each split's record of gains, and the thresholds worth a move."""
        nodes, limits = routed.nodes, self.limits
        span = slice(origin, origin + len(nodes))
        noise = _prices.noise_below(routed, self.prices)
        gain = _prices.own_gains(routed) / noise
        # Each move doubles the work below it, and one that gains less than its usual
        # price is mostly luck. At lower costs, regrowing takes such gains.
        enough = self._move_price[span]
        may_move = may_move & np.isfinite(nodes.threshold) & ~self.lost[span]
        may_move &= routed.loss > enough
        looks_idle = (gain < 2 * _prices.USEFUL_GAIN) & (self._n_splits[span] > 1)
        looks_idle &= routed.loss > _prices.DROP * self.prices.unit
        floors = [(self.grower.sizes, limits.leaf_size)] if limits.leaf_size > 1 else []
        if limits.leaf_weight > 0:
            floors.append((self.target.weight, limits.leaf_weight))
        moves = {}
        is_binary = np.diff(nodes.child_start) == 2
        for node in np.flatnonzero(is_binary & (may_move | looks_idle)).tolist():
            numbers = self.data.numbers(nodes.feature[node]) if may_move[node] else None
            scan = Scan(routed, node, numbers)
            if looks_idle[node]:
                gain[node] = max(gain[node], scan.worth() / noise[node])
            if may_move[node]:
                threshold, saved = scan.best_move(floors)
                if saved > enough[node]:
                    moves[node] = threshold
        # Nothing shows whether a split of many branches is needed by those below it.
        for node in np.flatnonzero(~is_binary & looks_idle).tolist():
            gain[node] = gain[node : nodes.ends[node]].max()
        latest = np.round(np.maximum(gain, 0), 2).tolist()
        return {
            node: (*self.old.gains.get(origin + node, ()), latest[node])[
                -_prices.MEMORY :
            ]
            for node in nodes.splits.tolist()
        }, moves

    def _moved(self, routed: Routed, node: int, threshold: float) -> Routed:
        """Copy a subtree with another threshold at its root."""
        nodes = routed.nodes
        end = int(nodes.ends[node])

        def within(by_node: Mapping[int, Any]) -> dict[int, Any]:
            return {at - node: by_node[at] for at in range(node, end) if at in by_node}

        arrays = {name: getattr(nodes, name)[node:end].copy() for name in SPLIT_ARRAYS}
        arrays["threshold"][0] = arrays["bound"][0] = threshold
        arrays["resolution"][0] = 0.0
        subtree = make_nodes(
            parent=np.append(-1, nodes.parent[node + 1 : end] - node),
            branches=within(nodes.branches),
            value=None,
            weight=None,
            feature_names=nodes.feature_names,
            **arrays,
        )
        return Routed(subtree, self.data, self.target, routed.rows[routed.inside(node)])

    def _regrow(self, routed: Routed, node: int, origin: int) -> Routed | None:
        if origin == 0:
            return self._refit if len(self._refit.nodes) > 1 else None
        rows, before = routed.rows[routed.inside(node)], self.kept.count[origin]
        if abs(len(rows) - before) > _OTHER_ROWS * before:
            nodes = self._grow(rows, origin)
        else:
            if origin not in self._grown:
                self._grown[origin] = self._grow(self.kept.inside(origin), origin)
            nodes = self._grown[origin]
        return None if nodes is None else Routed(nodes, self.data, self.target, rows)

    def _grow(self, rows: Array, origin: int) -> Nodes | None:
        if not self.target.weight[rows].any():
            return None
        # Gains grow as the rows do, and prices as their root. A sample of this share
        # sees a gain that just pays as twice what the best split of noise gains.
        share = max(
            2 * _prices.LUCK / _prices.NEW / self.prices.scale,
            _LEAST_SAMPLE / len(rows),
        )
        sample = rows if share >= 1 else rows[self._draws[rows] < share]
        return self.grower.grow(rows, int(self.old.depths[origin]), sample)

    @cached_property
    def _draws(self) -> Array:
        """A number from 0 to 1 for each row, whatever order the rows come in."""
        values, target = np.nan_to_num(self._refit.values), self.target
        columns = values[:, np.argsort(self._refit.feature_names, kind="stable")]
        key = (columns * np.sqrt(np.arange(2, 2 + columns.shape[1]))).sum(axis=1)
        order = np.lexsort((target.weight, target.value + target.column, key))
        draws = np.empty(len(order))
        draws[order] = np.random.RandomState(0).random_sample(len(order))
        return draws

    def _add_regrown(self, routed: Routed, origin: int, host: int) -> None:
        nodes, limits = routed.nodes, self.limits
        is_root = np.arange(len(nodes)) == 0
        # The learner may have seen a sample of these rows, or slightly other ones.
        size = routed.total(self.grower.sizes[routed.rows]) * (1 + 1e-9)
        heavy = routed.weight * (1 + 1e-9) >= limits.leaf_weight
        filled = (size >= limits.leaf_size) & heavy & (routed.weight > 0)
        old_depths = self.old.depths[origin : self.old.ends[origin]]
        new_price = self.prices.of_new(routed, int(np.ptp(old_depths)))
        candidate = Candidate(
            routed,
            origin,
            host,
            is_regrown=True,
            stop_price=np.zeros(len(nodes)),
            split_price=new_price + is_root * self._drop_price[origin],
            stop_changes=np.zeros(len(nodes), dtype=np.intp),
            split_changes=1 + is_root * self._n_splits[origin],
            may_stop=~is_root,
            may_split=(routed.over_children(filled) >= 2) & (size >= limits.split_size),
            rent=np.zeros(len(nodes)),
        )
        self._append(candidate)
