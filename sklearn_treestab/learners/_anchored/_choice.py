"""Choose among the candidates: the least loss plus price, within the budgets."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sklearn_treestab.learners._anchored._candidates import Candidates
from sklearn_treestab.learners._anchored._outputs import Outputs
from sklearn_treestab.tree._nodes import LEAF
from sklearn_treestab.utils import Array

#: What becomes of a node: a leaf, a split, or a leaf that holds its old value. Any
#: other decision is the place of the candidate that replaces it.
STOP, SPLIT, HOLD = -1, -2, -3
#: The columns of a usage: changed splits, leaves, and the changed share of the rows
#: and of their weight.
CHANGES, LEAVES, CHURN, WEIGHTED_CHURN = range(4)
#: Even at a cost of 0, rounding errors must not pay for a change.
_LEAST_COST = 1e-6
#: No change pays beyond this cost, and the price of a forced one would drown the loss.
_GREATEST_COST = 1e9
#: Ways to spend the budgets are told apart exactly up to this many levels of each, by
#: how many budgets bind. Beyond that, the cheapest of each band stands for it.
_LEVELS = {1: 256, 2: 48, 3: 24}


@dataclass(frozen=True)
class Frontier:
    """The cheapest ways to settle a subtree, for each use of the budgets."""

    cost: Array
    usage: Array
    #: The frontiers that these ways are made of, and which way of each; -1 for none.
    parts: tuple[Frontier, ...] = ()
    picks: Array | None = None
    #: The node and the decision that a frontier without parts stands for.
    decides: tuple[int, int] | None = None


class Chooser:
    """Settles every node of the candidates, from the leaves up."""

    def __init__(self, candidates: Candidates, outputs: Outputs) -> None:
        self.candidates, self.outputs = candidates, outputs
        gather, firsts = candidates.gather, candidates.starts[:-1]
        #: Each node's candidate, and its parent; -1 at the root of a candidate.
        self.owner = np.repeat(np.arange(len(firsts)), np.diff(candidates.starts))
        parent = gather(lambda one: one.routed.nodes.parent)
        self.parent = np.where(parent < 0, -1, parent + firsts[self.owner])
        self.host = np.array([one.host for one in candidates.all])[self.owner]
        self.is_new = np.array([one.is_regrown for one in candidates.all])[self.owner]
        origins = np.array([one.origin for one in candidates.all])[self.owner]
        #: The position in the previous tree of each node that is not new.
        self.origin = origins + ~self.is_new * (
            np.arange(len(parent)) - firsts[self.owner]
        )
        self.is_old_leaf = ~self.is_new & (candidates.old.feature[self.origin] == LEAF)
        self.loss = gather(lambda one: one.loss)
        self.rent = gather(lambda one: one.rent)
        self.stop_price = gather(lambda one: one.stop_price)
        self.split_price = gather(lambda one: one.split_price)
        self.stop_changes = gather(lambda one: one.stop_changes)
        self.split_changes = gather(lambda one: one.split_changes)

    def children(self, node: int) -> Array:
        """Return the places of a node's children."""
        start = self.candidates.starts[self.owner[node]]
        nodes = self.candidates.all[self.owner[node]].routed.nodes
        return start + nodes.children(node - start)

    def own_costs(self, cost: float) -> tuple[Array, Array]:
        """Return what it costs to stop at each node, and to have its split."""
        candidates = self.candidates
        may_stop = candidates.gather(lambda one: one.may_stop)
        may_split = candidates.gather(lambda one: one.may_split)
        if cost == math.inf:  # only what has lost its column goes
            may_split &= self.owner == 0
            may_stop &= self.is_old_leaf | candidates.lost[self.origin]
        else:
            too_deep = candidates.old.depths[self.origin] >= candidates.limits.depth
            may_split &= self.is_new | ~too_deep
        cost = min(max(cost, _LEAST_COST), _GREATEST_COST)
        return (
            np.where(may_stop, self.loss + cost * self.stop_price, math.inf),
            np.where(may_split, self.rent + cost * self.split_price, math.inf),
        )

    def choose(self, cost: float, budgets: Array) -> Array | None:
        """Return each node's decision, or None if no tree is within the budgets."""
        stop, split = self.own_costs(cost)
        decisions, total = self._cheapest(stop, split)
        if total == math.inf:
            return None
        binding = np.zeros(len(budgets), dtype=bool)
        chosen: Array | None = decisions
        # A budget is planned for only once a choice has broken it.
        while chosen is not None:
            broken = self.usage(chosen, budgets) > budgets * (1 + 1e-12)
            if not (broken & ~binding).any():
                break
            binding |= broken
            binding[CHURN:] = binding[CHURN:].any()
            limits = np.where(binding, budgets, math.inf)
            chosen = _Planner(self, stop, split, decisions, limits).plan()
        return chosen

    def _cheapest(self, stop: Array, split: Array) -> tuple[Array, float]:
        stops, splits = stop.tolist(), split.tolist()
        parents, hosts = self.parent.tolist(), self.host.tolist()
        decisions = [SPLIT] * len(stops)
        rivals: dict[int, tuple[float, int]] = {}
        for node in range(len(stops) - 1, -1, -1):
            best = splits[node]
            if stops[node] < best:
                best, decisions[node] = stops[node], STOP
            if node in rivals and rivals[node][0] < best:
                best, decisions[node] = rivals[node]
            if parents[node] >= 0:
                splits[parents[node]] += best
            elif best < rivals.get(hosts[node], (math.inf,))[0]:
                rivals[hosts[node]] = best, node
        return np.array(decisions), best

    def walk(self, decisions: Array) -> tuple[Array, Array]:
        """List the chosen nodes in preorder, with each one's parent in that order."""
        order: list[int] = []
        parents: list[int] = []
        stack = [(0, -1)]
        while stack:
            node, parent = stack.pop()
            node = node if decisions[node] < 0 else int(decisions[node])
            if decisions[node] == SPLIT:
                stack += [(c, len(order)) for c in self.children(node)[::-1].tolist()]
            order.append(node)
            parents.append(parent)
        return np.array(order), np.array(parents)

    def usage(self, decisions: Array, budgets: Array) -> Array:
        """Return how much of each budget a choice uses."""
        if np.isinf(budgets).all():
            return np.zeros(len(budgets))
        order = self.walk(decisions)[0]
        usages = self.own_usages(bool(budgets[CHURN] < math.inf))
        used = [usages[kind][order[decisions[order] == kind]] for kind in usages]
        return np.concatenate(used).sum(axis=0)

    def own_usages(self, with_churn: bool) -> dict[int, Array]:
        """Return what each decision about each node uses, without those below."""
        ones, nothing = np.ones(len(self.loss)), np.zeros((len(self.loss), 2))
        new, held = self._churn if with_churn else (nothing, nothing)
        return {
            STOP: np.column_stack([self.stop_changes, ones, new]),
            SPLIT: np.column_stack([self.split_changes, 0 * ones, nothing]),
            HOLD: np.column_stack([self.stop_changes, ones, held]),
        }

    @cached_property
    def _churn(self) -> tuple[Array, Array]:
        outputs = self.outputs
        return outputs.churn_of_all(outputs.new), outputs.churn_of_all(outputs.held)


class _Planner:
    """Solves the knapsack that budgets make of the choice.

    Each subtree passes up its frontier in place of its one cheapest way.
    """

    def __init__(
        self, chooser: Chooser, stop: Array, split: Array, free: Array, budgets: Array
    ) -> None:
        self.chooser, self.free, self.budgets = chooser, free, budgets * (1 + 1e-12)
        self.axes = np.flatnonzero(budgets[:WEIGHTED_CHURN] < math.inf)
        with_churn = bool(budgets[CHURN] < math.inf)
        self.usages = chooser.own_usages(with_churn)
        self.costs = {STOP: stop, SPLIT: split, HOLD: np.full(len(stop), math.inf)}
        if with_churn:
            outputs = chooser.outputs
            # A leaf is held only if the budget needs it, so holding is never free.
            extra = (
                outputs.loss_of_holding() + _LEAST_COST * chooser.candidates.prices.unit
            )
            self.costs[HOLD] = np.where(chooser.is_old_leaf, stop + extra, math.inf)
        # A new split that does not pay without budgets cannot pay with them.
        self.costs[SPLIT] = np.where(chooser.is_new & (free == STOP), math.inf, split)
        self.rivals: dict[int, list[int]] = {}
        for start in chooser.candidates.starts[1:-1].tolist():
            self.rivals.setdefault(int(chooser.host[start]), []).append(start)

    def plan(self) -> Array | None:
        """Return each node's decision, or None if nothing is within the budgets."""
        settled, totals = self._settled()
        needed, stack = [], [0]
        while stack:
            needed.append(node := stack.pop())
            if not settled[node]:
                stack += self.rivals.get(node, [])
                if self.costs[SPLIT][node] < math.inf:
                    stack += self.chooser.children(node).tolist()
        frontiers: dict[int, Frontier] = {}
        for node in reversed(needed):
            if settled[node]:
                frontiers[node] = Frontier(np.array([totals[node]]), np.zeros((1, 4)))
            else:
                frontiers[node] = self._frontier(node, frontiers)
        if not len(frontiers[0].cost):
            return None
        decisions = self.free.copy()
        ways = [(frontiers[0], int(frontiers[0].cost.argmin()))]
        while ways:
            frontier, way = ways.pop()
            if frontier.decides is not None:
                decisions[frontier.decides[0]] = frontier.decides[1]
            if frontier.picks is not None:
                pairs = zip(frontier.parts, frontier.picks[way].tolist(), strict=True)
                ways += [(part, pick) for part, pick in pairs if pick >= 0]
        return decisions

    def _settled(self) -> tuple[list[bool], list[float]]:
        """Find the subtrees whose cheapest way uses no budget, and what it costs."""
        free, limited = self.free, self.budgets < math.inf
        own = np.where((free == STOP)[:, None], self.usages[STOP], self.usages[SPLIT])
        settled = ((free < 0) & ~own[:, limited].any(axis=1)).tolist()
        totals = np.where(free == STOP, self.costs[STOP], self.costs[SPLIT]).tolist()
        parents, splits = self.chooser.parent.tolist(), (free == SPLIT).tolist()
        for node in range(len(free) - 1, 0, -1):
            if (parent := parents[node]) >= 0 and splits[parent]:
                settled[parent] = settled[parent] and settled[node]
                totals[parent] += totals[node]
        return settled, totals

    def _frontier(self, node: int, below: dict[int, Frontier]) -> Frontier:
        options = []
        for decision in (SPLIT, STOP, HOLD):
            if self.costs[decision][node] < math.inf:
                at = slice(node, node + 1)
                own = self.costs[decision][at], self.usages[decision][at]
                option = Frontier(*own, decides=(node, decision))
                if decision == SPLIT:
                    for child in self.chooser.children(node).tolist():
                        option = self._both(option, below.pop(child))
                options.append(option)
        for rival in self.rivals.get(node, []):
            nothing = Frontier(np.zeros(1), np.zeros((1, 4)), decides=(node, rival))
            options.append(self._both(nothing, below.pop(rival)))
        return options[0] if node and len(options) == 1 else self._either(options)

    def _both(self, first: Frontier, second: Frontier) -> Frontier:
        a, b = np.indices((len(first.cost), len(second.cost))).reshape(2, -1)
        cost, usage = first.cost[a] + second.cost[b], first.usage[a] + second.usage[b]
        if len(cost) > max(len(first.cost), len(second.cost)):
            best = self._undominated(cost, usage)
        else:  # one has a single way, which leaves the other's in their order
            best = np.flatnonzero((usage <= self.budgets).all(axis=1))
        picks = np.column_stack([a[best], b[best]])
        return Frontier(cost[best], usage[best], (first, second), picks)

    def _either(self, options: list[Frontier]) -> Frontier:
        cost = np.concatenate([np.zeros(0), *(one.cost for one in options)])
        usage = np.concatenate([np.zeros((0, 4)), *(one.usage for one in options)])
        picks, start = np.full((len(cost), len(options)), -1), 0
        for place, one in enumerate(options):
            picks[start : start + len(one.cost), place] = np.arange(len(one.cost))
            start += len(one.cost)
        best = self._undominated(cost, usage)
        return Frontier(cost[best], usage[best], tuple(options), picks[best])

    def _undominated(self, cost: Array, usage: Array) -> Array:
        """List the ways within the budgets that no other beats in cost and in usage."""
        ways = np.flatnonzero((usage <= self.budgets).all(axis=1) & (cost < math.inf))
        if len(ways) < 2:
            return ways
        ways = ways[np.argsort(cost[ways], kind="stable")]
        levels, ranks = _LEVELS[len(self.axes)], []
        for used in usage[ways][:, self.axes].T:
            distinct, rank = np.unique(used, return_inverse=True)
            if len(distinct) > levels:  # the least use keeps a band to itself
                share = (used - distinct[0]) / (distinct[-1] - distinct[0])
                rank = np.ceil(share * levels).astype(np.intp)
            ranks.append(rank)
        # Each cell comes to hold the first way, by cost, that uses no more than it.
        first = np.full([rank.max() + 1 for rank in ranks], len(ways))
        np.minimum.at(first, tuple(ranks), np.arange(len(ways)))
        for axis in range(first.ndim):
            first = np.minimum.accumulate(first, axis=axis)
        return ways[first[tuple(ranks)] == np.arange(len(ways))]
