"""What each kind of change costs, in units of the noise that the rows show.

The constants were set with ``benchmarks/retraining``.
"""

from __future__ import annotations

import math

import numpy as np

from sklearn_treestab.learners._anchored._losses import Routed, ratio
from sklearn_treestab.learners._anchored._memory import Memory
from sklearn_treestab.tree._nodes import LEAF
from sklearn_treestab.utils import Array

#: The price of adding a split, of dropping one, and of moving its threshold. The
#: best of all splits of pure noise gains about 12.
PRICE = 18.0
#: A split of fewer rows than this is cheaper to drop, in proportion. The twigs of a
#: deep tree would otherwise outweigh any change.
FULL_PRICE_ROWS = 300
#: Splits that are dropped together cost their number to this power. One large change
#: is less to review than as many scattered ones, and drift calls for large ones.
BULK = 0.7
#: A new split costs at least this many times the loss of a row that it parts from the
#: rest. Where noise is rare and large, one outlier would pay for it otherwise.
OUTLIERS = 3.0
#: From this many rows on, prices grow as the root of their number. Large samples would
#: otherwise rebuild the tree for gains that nobody notices.
LARGE_SAMPLE = 1500
#: If both trees are fitted on the same rows, prices fall by this share: the old splits
#: then look as much too good as new ones do. Luck does not grow with the sample, so the
#: discount fades beyond this many rows.
SEEN_DISCOUNT, FULL_DISCOUNT_ROWS = 0.85, 6000
#: Noise is at least this share of the target's variance, so changes are never free.
LEAST_NOISE = 0.005
#: A split that gains at most half of this many units is idle for the period. One that
#: gains more than all of it makes up for idle periods.
USEFUL_GAIN = 4.0
#: A split may be idle for this many periods before it pays to be rid of it.
PATIENCE = 8


class Prices:
    """The prices of one update, at a ``change_cost`` of 1.

    ``refit`` holds the rows in a plain refit.
    """

    def __init__(self, refit: Routed, memory: Memory) -> None:
        self.memory, kept = memory, memory.kept
        weight, squares = kept.weight[0], kept.moments[2][0]
        effect = memory.design_effects(kept)[0]
        count = weight**2 / squares / effect
        #: What a split of noise gains, and the refit's leaves once it is rid of such.
        self.noise, self.pruned = self._measure_noise(refit, count)
        self.row_noise = self.noise * weight / squares
        # Where a tree explains little, as of a rare class, a small gain is noticed.
        explained = (refit.loss[0] - refit.loss[self.pruned].sum()) / self.noise
        size = min(count, 2 * explained / effect)
        self.scale = math.sqrt(max(1.0, size / LARGE_SAMPLE))
        if not memory.old.learner.get("distilled"):  # it followed no row's noise
            fading = min(1.0, FULL_DISCOUNT_ROWS / count)
            self.scale *= 1 - SEEN_DISCOUNT * fading * memory.overlap
        # A small batch has to outweigh the rows of the window that it cannot consult.
        self.scale *= math.sqrt(memory.size / len(kept.rows))
        self.unit = self.noise * self.scale

    def _measure_noise(self, refit: Routed, count: float) -> tuple[float, Array]:
        """Return the noise around a refit, and the leaves that it is measured in.

        The refit's own loss will not do: that of a fully grown tree is 0. So it is
        pruned to the splits that pay, the noise is measured again, and so on.
        What luck still gave those splits is then added back.
        """
        nodes, target, memory = refit.nodes, refit.target, self.memory
        errors = target.errors(refit, np.arange(len(nodes))) / refit.weight[0]
        noise = whole = errors[0]
        if np.ptp((target.value + target.column)[target.weight > 0]) == 0 or not whole:
            return refit.moments[2][0] / refit.weight[0], np.arange(len(nodes)) == 0
        effects, local = self.design_effects(refit), _local_noise(refit)
        for _ in range(6):  # it has all but settled by then
            least = np.maximum(PRICE * noise * refit.ways, OUTLIERS * local)
            leaves = _leaves_after_pruning(refit, least * effects)
            noise = max(errors[leaves].sum(), LEAST_NOISE * whole)
        noise *= 1 + PRICE * (leaves.sum() - 1) / count
        if memory.mass[0]:  # a few rows can be fitted well by chance
            kept = memory.kept
            off = target.divergence(kept.outputs, memory.means, whole)
            off = kept.over_leaves(kept.loss + kept.weight * off)[0] / kept.loss[0]
            share = memory.mass[0] / (memory.mass[0] + kept.weight[0])
            noise = max(noise, share * whole * min(off, 1))
        return min(whole, noise), leaves

    def design_effects(self, routed: Routed) -> Array:
        """Say how many times the groups raise what each split gains by chance.

        A split that parts whole groups has few of them to go by. One that runs
        through the groups has all their rows.
        """
        if not self.memory.likeness:
            return np.ones(len(routed.nodes))
        alike, apart = (
            routed.over_children(luck) - luck
            for luck in (
                ratio(squares, routed.weight)
                for squares in (routed.together, routed.moments[2])
            )
        )
        return 1 + self.memory.likeness * np.maximum(ratio(alike, apart) - 1, 0)

    def noise_below(self, routed: Routed) -> Array:
        """Return the noise within the children of each split.

        Rates of 0.1% and 1% differ by little of the whole tree's noise, and by much of
        their own. A node of a few rows leans on the whole tree's.
        """
        errors = routed.target.errors(routed, np.arange(len(routed.nodes)))
        errors = ratio(routed.over_children(errors) * routed.count, routed.weight)
        return (errors + self.noise) / np.maximum(routed.count - routed.ways, 1)

    def _noise_at(self, routed: Routed) -> Array:
        """Return the noise of the whole tree, or of a split's rows if that is more.

        Luck is greater in a leaf with even odds than in the average one. But errors
        of more than twice the usual are mostly signal that is not yet split off.
        """
        return np.clip(self.noise_below(routed), self.noise, 2 * self.noise)

    def of_new(self, routed: Routed, old_depth: int) -> Array:
        """Return the price of each split of a tree that replaces one of this depth."""
        depths = routed.nodes.depths
        # Below a replaced split, most new ones only restore what was there.
        restores = (depths > 0) & (depths < old_depth)
        usual = PRICE * np.where(restores, self.noise, self._noise_at(routed))
        least = np.maximum(usual * routed.ways, OUTLIERS * _local_noise(routed))
        return self.scale * least * self.design_effects(routed)

    def of_drop(self, routed: Routed) -> Array:
        """Return the price of dropping each node's split, and all those below it."""
        nodes, memory = routed.nodes, self.memory
        count = routed.count + nodes.subtree_sums(memory.keep * memory.rows)
        count = count / memory.design_effects(routed)
        effects = self.design_effects(routed)
        size = effects * np.clip(count, 2, FULL_PRICE_ROWS) / FULL_PRICE_ROWS
        total = nodes.subtree_sums(size * routed.ways * (nodes.feature != LEAF))
        in_bulk = effects[0] * (total / effects[0]) ** BULK
        return PRICE * self.unit * np.minimum(total, in_bulk)

    def of_move(self, routed: Routed) -> Array:
        """Return the price of moving each split's threshold."""
        nodes = routed.nodes
        n_leaves = routed.over_leaves(np.ones(len(nodes)))
        # The more leaves the moved rows can fall into, the luckier the best threshold
        # is. It stays cheaper than cutting a sliver off each leaf of the smaller side.
        factor = np.sqrt(n_leaves - 1)
        np.minimum.at(factor, nodes.parent[1:], n_leaves[1:])
        # Above other splits, the children's errors hold signal too.
        noise = np.where(n_leaves == 2, self._noise_at(routed), self.noise)
        return PRICE * self.scale * noise * factor * self.design_effects(routed)

    def rent(self, idle: Array, routed: Routed, drop_price: Array) -> Array:
        """Return what it costs to keep splits that have been idle for so long.

        It does not follow ``change_cost``, so a higher cost means more patience. The
        splits below add to it, since they have to go too.
        """
        own = PRICE * self.unit * routed.ways
        return np.maximum(idle - PATIENCE, 0) * (own + drop_price / 4)


def _local_noise(routed: Routed) -> Array:
    """Return what each split would gain by chance, given the errors of its own rows."""
    above = np.maximum(routed.nodes.parent, 0)
    reciprocal = ratio(np.ones(len(above)), routed.weight)
    leverage = np.maximum(reciprocal - reciprocal[above], 0)
    return routed.over_children(routed.target.errors(routed, above) * leverage)


def _leaves_after_pruning(routed: Routed, prices: Array) -> Array:
    nodes, best = routed.nodes, routed.loss.copy()
    below, stops = prices.copy(), nodes.feature == LEAF
    for level in [*reversed(nodes.levels), np.zeros(1, dtype=np.intp)]:
        stops[level] |= routed.loss[level] <= below[level]
        best[level] = np.where(stops[level], routed.loss[level], below[level])
        np.add.at(below, nodes.parent[level], best[level])
    reached = np.ones(len(nodes), dtype=bool)
    for level in nodes.levels:
        reached[level] = reached[nodes.parent[level]] & ~stops[nodes.parent[level]]
    return stops & reached


def idle_periods(gains: tuple[float, ...]) -> float:
    """Count a split's idle periods, less what its useful ones have made up for."""
    idle = 0.0
    for gain in gains:
        idle = max(0.0, idle + min(1.0, 2 - 2 * gain / USEFUL_GAIN))
    return idle
