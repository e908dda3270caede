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
from sklearn_treestab.learners._anchored._grower import Grown
from sklearn_treestab.learners._anchored._losses import Routed
from sklearn_treestab.learners._anchored._memory import Memory
from sklearn_treestab.learners._anchored._thresholds import Scan
from sklearn_treestab.tree._nodes import LEAF, SPLIT_ARRAYS, make_nodes
from sklearn_treestab.tree._routes import AS_MISSING
from sklearn_treestab.utils import Array

#: One update moves at most this many thresholds on a path. Each doubles the work below.
MOVES_PER_PATH = 2
#: A subtree is grown on a sample of its node's rows, of at least this many. The sample
#: is large enough to show any gain that could pay the price; all rows then judge it.
_LEAST_SAMPLE = 1000
#: All subtrees together take about this share of the time of a plain fit. On fewer rows
#: than the second number, where time matters less, they may take more.
_EFFORT, _MANY_ROWS = 0.7, 20_000
#: A call of the learner takes as long as one level of a tree on this many cells.
_CALL = 20_000
#: How many periods of gains a tree remembers.
_MOST_GAINS = 3 * _prices.PATIENCE


@dataclass
class Candidate:
    """A subtree with its rows. The arrays have one entry for each of its nodes."""

    routed: Routed
    #: The position in the previous tree of the node that its root stands for.
    origin: int
    #: The place, among all candidates' nodes, of the one that it would replace.
    host: int
    is_regrown: bool
    #: The node's loss as a leaf. It includes what the remembered rows lose by that.
    loss: Array
    #: The price of making the node a leaf, and of having its split.
    stop_price: Array
    split_price: Array
    #: The number of changed splits that either means.
    stop_changes: Array
    split_changes: Array
    may_stop: Array
    may_split: Array
    #: What its split costs whatever the cost of change: rent, if it is idle, or what
    #: the remembered rows lose, if it replaces their subtree.
    rent: Array
    #: The record of each old split, with this period's gain.
    gains: dict[int, tuple[float, ...]] = field(default_factory=dict)


class Candidates:
    """The previous tree, followed by what could replace parts of it.

    Their nodes are numbered in one run, in which a candidate comes after its host.
    ``cost`` is the least that will be asked for.
    """

    def __init__(self, memory: Memory, locked: Array, cost: float) -> None:
        self.memory, self.grower, self.cost = memory, memory.grower, cost
        self.old = old = memory.old
        self.kept, self.target = memory.kept, memory.target
        self.data, self.limits = memory.data, self.grower.limits
        self._refit = self._judged_on(self.grower.refit, self.kept.rows)
        self.prices = _prices.Prices(self._refit, memory)
        self._forfeits = memory.forfeits(self.prices.row_noise)
        #: The splits on columns that X has lost.
        self.lost = old.feature >= len(self.data.names)
        #: The locked splits, and those above them.
        self.fixed = old.subtree_sums(locked * 1) > 0
        self._drop_price = self.prices.of_drop(self.kept)
        self._n_splits = old.subtree_sums((old.feature != LEAF) * 1)
        self._move_price = self.prices.of_move(self.kept)
        self._history, self._judged = self._review()
        self._grown: dict[int, Grown | None] = {}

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
            loss=routed.loss + self._forfeits[span],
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
        room = as_it_is - self.cost * self._drop_price[span] - self._forfeits[span]
        least = max(self.cost * _prices.PRICE, 1e-6) * self.prices.unit
        pays = np.minimum(room, routed.loss) > least
        for node in np.flatnonzero(self._plan[span] & pays & ~is_moved).tolist():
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
            if self._is_open[origin + node]
            and as_it_is[node] > self.cost * self._move_price[origin + node]
        ]

    def _survey(
        self, routed: Routed, origin: int, may_move: Array
    ) -> tuple[dict[int, tuple[float, ...]], dict[int, float]]:
        """Return each split's record of gains, and the thresholds worth a move."""
        nodes, limits = routed.nodes, self.limits
        span = slice(origin, origin + len(nodes))
        noise = self.prices.noise_below(routed) * self.prices.design_effects(routed)
        gain = (routed.loss - routed.over_children(routed.loss)) / routed.ways / noise
        # Each move doubles the work below it, and one that gains less than its usual
        # price is mostly luck. At lower costs, regrowing takes such gains.
        enough = self._move_price[span]
        may_move = may_move & np.isfinite(nodes.threshold) & ~self.lost[span]
        may_move &= routed.loss > enough
        fills: Any = {
            node: self.grower.fill(nodes.feature[node])
            for node in np.flatnonzero(may_move).tolist()
        }
        # Without one imputed value, only a regrown split routes as the steps do.
        may_move[[node for node in fills if fills[node] is None]] = False
        looks_idle = (gain < 2 * _prices.USEFUL_GAIN) & (self._n_splits[span] > 1)
        scans = (
            looks_idle
            & self._judged[span]
            & (routed.loss > _prices.PRICE * self.prices.unit)
        )
        floors = [(self.grower.sizes, limits.leaf_size)] if limits.leaf_size > 1 else []
        if limits.leaf_weight > 0:
            floors.append((self.target.weight, limits.leaf_weight))
        moves = {}
        is_binary = np.diff(nodes.child_start) == 2
        for node in np.flatnonzero(is_binary & (may_move | scans)).tolist():
            if may_move[node]:
                numbers = self.data.numbers(nodes.feature[node])
                scan = Scan(routed, node, numbers, fills[node])
            else:
                scan = Scan(routed, node)
            if scans[node]:
                gain[node] = max(gain[node], scan.worth() / noise[node])
            if may_move[node]:
                threshold, saved = scan.best_move(floors)
                if saved > enough[node]:
                    moves[node] = threshold
        # Nothing shows whether a split of many branches is needed by those below it.
        for node in np.flatnonzero(~is_binary & looks_idle).tolist():
            gain[node] = gain[node : nodes.ends[node]].max()
        latest = np.round(np.maximum(gain, 0), 2).tolist()
        gains = {}
        for node in nodes.splits.tolist():
            new = (latest[node],) if self._judged[origin + node] else ()
            gains[node] = (*self._history[origin + node], *new)[-_MOST_GAINS:]
        return {node: own for node, own in gains.items() if own}, moves

    def _review(self) -> tuple[dict[int, tuple[float, ...]], Array]:
        """Return each split's gains so far, and whether this batch can judge it.

        It can if its new rows would have shown the best of those gains. Any other
        split is judged once a window, by the batch or else by the remembered rows.
        """
        memory, old, useful = self.memory, self.old, _prices.USEFUL_GAIN
        judged = np.full(len(old), bool(memory.turned) and memory.top_up < 0.5)
        history = {}
        for node in old.splits.tolist():
            gains = old.gains.get(node, ())
            if memory.fresh < 1:
                own = round(float(memory.recorded_gains[node]), 2)
                gains = gains or (own,) * (own > useful)
                # A great gain on a few rows does not show in a batch that lacks them.
                rows = old.weight if old.n_rows is None else old.n_rows
                shown = min(
                    max((own, *gains)) / 2, np.sort(rows[old.children(node)])[-2]
                )
                judged[node] |= memory.fresh * shown >= useful
            if memory.turned and not judged[node] and old.observed is not None:
                below = memory.recorded_gains[node : old.ends[node]]
                gains = (*gains, round(float(below.max()), 2))
            history[node] = gains
        return history, judged

    def _moved(self, routed: Routed, node: int, threshold: float) -> Routed:
        """Copy a subtree with another threshold at its root."""
        nodes = routed.nodes
        end = int(nodes.ends[node])

        def within(by_node: Mapping[int, Any]) -> dict[int, Any]:
            return {at - node: by_node[at] for at in range(node, end) if at in by_node}

        arrays = {name: getattr(nodes, name)[node:end].copy() for name in SPLIT_ARRAYS}
        arrays["threshold"][0] = arrays["bound"][0] = threshold
        arrays["resolution"][0] = 0.0
        fill = self.grower.fill(nodes.feature[node])
        if fill is not None and not math.isnan(fill):
            arrays["missing"][0], arrays["marked"][0] = fill > threshold, AS_MISSING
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
        if origin not in self._grown:
            self._grown[origin] = self._grow(self.kept.inside(origin), origin)
        rows, grown = routed.rows[routed.inside(node)], self._grown[origin]
        if grown is None:
            return None
        # The same subtree serves below a moved threshold, unless its first split did
        # what the move has now done.
        regrown, left = (
            self._judged_on(grown, rows),
            self.kept.count[origin] - len(rows),
        )
        if regrown.count[regrown.nodes.children(0)].min() < left / 4:
            grown = self._grow(rows, origin)
            return None if grown is None else self._judged_on(grown, rows)
        return regrown

    def _grow(self, rows: Array, origin: int) -> Grown | None:
        share, depth = self._shares[origin], int(self.old.depths[origin])
        sample = rows if share >= 1 else rows[self._draws[rows] < share]
        if not self.target.weight[sample].any():
            return None
        return self.grower.grow(rows, depth, self._most_leaves[origin], sample)

    def _judged_on(self, grown: Grown, rows: Array) -> Routed:
        leaves = self.grower.held_out_leaves(grown, rows)
        return Routed(grown.nodes, self.data, self.target, rows, leaves)

    @cached_property
    def _is_open(self) -> Array:
        """The old nodes in whose place a split can stand."""
        is_open = (self.old.depths < self.limits.depth) & ~self.fixed
        for node in np.flatnonzero(self.lost).tolist():
            is_open[node + 1 : self.old.ends[node]] = False
        return is_open

    @cached_property
    def _shares(self) -> Array:
        """The share of each old node's rows on which a subtree is grown."""
        # Gains grow as the rows do, and prices as their root. A sample of this share
        # sees a gain that just pays as twice what the best split of noise gains.
        enough = min(4 / 3 / self.prices.scale, 1)
        return np.clip(_LEAST_SAMPLE / np.maximum(self.kept.count, 1), enough, 1)

    @cached_property
    def _most_leaves(self) -> Array:
        """How many leaves each is grown to: twice the old ones, and all spare ones."""
        old, limit = self.old, self.limits.leaves
        wanted = 2 * self._n_splits + 4 + max(limit - len(old.leaves), 0)
        return np.minimum(wanted, limit - old.depths)

    @cached_property
    def _plan(self) -> Array:
        """The old nodes that are regrown, if that can pay. No cost has a say in it.

        Where time is short, those come first on whose rows the refit does best.
        """
        old, kept, refit, target = self.old, self.kept, self._refit, self.target
        width, depth = len(self.data.names), self.limits.depth

        def effort(count: Any, levels: Any, leaves: Any) -> Any:
            reach = 1.5 * np.log2(
                np.clip(count / self.limits.leaf_size, 2, np.maximum(leaves, 2))
            )
            return count * width * np.minimum(levels, reach) + _CALL

        efforts = effort(
            kept.count * self._shares, depth - old.depths, self._most_leaves
        )
        allowed = _EFFORT * effort(len(self.data), depth, self.limits.leaves)
        allowed *= max(1, _MANY_ROWS / len(self.data)) ** 3
        stops = np.flatnonzero(self.prices.pruned)
        ends = stops[np.searchsorted(stops, refit.leaf, "right") - 1]
        promise = kept.over_leaves(kept.loss) - kept.total(
            target.row_losses(refit.outputs, ends)
        )
        promise[self.lost] = math.inf
        wanted = np.flatnonzero(self._is_open & (kept.loss > 0))
        efforts[0] = 0  # the refit is there already
        wanted = wanted[np.argsort(-(promise / (efforts + 1))[wanted], kind="stable")]
        plan = self._is_open & self.lost
        plan[wanted[np.cumsum(efforts[wanted]) <= allowed]] = True
        plan[0] = self._is_open[0]
        return plan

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
            loss=routed.loss,
            stop_price=np.zeros(len(nodes)),
            split_price=new_price + is_root * self._drop_price[origin],
            stop_changes=np.zeros(len(nodes), dtype=np.intp),
            split_changes=1 + is_root * self._n_splits[origin],
            may_stop=~is_root,
            may_split=(routed.over_children(filled) >= 2) & (size >= limits.split_size),
            rent=is_root * self._forfeits[origin],
        )
        self._append(candidate)
