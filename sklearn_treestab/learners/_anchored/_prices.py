"""What each kind of change costs, in units of the noise that the rows show.

The constants were set with ``benchmarks/retraining``.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from sklearn_treestab.learners._anchored._rows import Routed
from sklearn_treestab.tree._nodes import LEAF
from sklearn_treestab.utils import Array

#: The best of all splits of pure noise gains about this many units.
LUCK = 12.0
#: The prices of a new split, and of dropping an old one.
NEW, DROP = 18.0, 20.0
#: Below a replaced split, new ones cost this much less, as deep as the old ones went:
#: most of them only restore what was there. It does not grow with the sample.
REBATE = 7.0
#: A split of fewer rows than this is cheaper to drop, in proportion. The twigs of a
#: fully grown tree would otherwise outweigh any change.
FULL_PRICE_ROWS = 300
#: Splits that are dropped together cost their number to this power. One large change
#: is less to review than as many scattered ones, and drift calls for large ones.
BULK = 0.7
#: The price of moving a threshold, times the root of the number of splits from it down:
#: the more leaves the moved rows can fall into, the luckier the best threshold is.
MOVE = 16.0
#: A new split costs at least this many times the squared error of a row that it parts
#: from the rest. Where noise is rare and large, one outlier would pay for it otherwise.
OUTLIERS = 3.0
#: From this many rows on, prices grow as the root of their number. Large samples would
#: otherwise rebuild the tree for gains that nobody notices.
LARGE_SAMPLE = 1500
#: If all the rows are those that the old tree was fitted on, prices fall by this share.
#: Its own splits then look as much too good as new ones do. Luck does not grow with the
#: sample, so the discount fades beyond this many rows.
SEEN_DISCOUNT, FULL_DISCOUNT_ROWS = 0.85, 6000
#: Noise is at least this share of the target's variance, so changes are never free.
LEAST_NOISE = 0.005

#: A period in which a split gains at most the first number of units is idle. One in
#: which it gains more than the second makes up for idle ones.
IDLE_GAIN, USEFUL_GAIN = 2.0, 4.0
#: A split may be idle for this many periods before it pays to be rid of it.
PATIENCE = 8
#: How many periods of gains a tree remembers.
MEMORY = 24


@dataclass(frozen=True)
class Prices:
    """The prices of one update, at a ``change_cost`` of 1."""

    #: What a split of pure noise gains, if it is not chosen for its gain.
    noise: float
    #: The factor for the size of the sample, and for the part of it that is old.
    scale: float

    @property
    def unit(self) -> float:
        return self.noise * self.scale

    def of_new(self, routed: Routed, old_depth: int) -> Array:
        """Return the price of each split of a tree that replaces one of this depth."""
        depths = routed.nodes.depths
        rebate = REBATE / max(self.scale, 1.0) * ((depths > 0) & (depths < old_depth))
        usual = (NEW - rebate) * self._noise_at(routed)
        return self.scale * _least_gains(routed, usual, _local_noise(routed))

    def _noise_at(self, routed: Routed) -> Array:
        """Return the noise of the whole tree, or of a split's rows if that is more.

        Luck is greater in a leaf with even odds than in the average one. But errors
        of more than twice the usual are mostly signal that is not yet split off.
        """
        return np.clip(noise_below(routed, self), self.noise, 2 * self.noise)

    def of_drop(self, routed: Routed) -> Array:
        """Return the price of dropping each node's split, and all those below it."""
        nodes = routed.nodes
        size = np.clip(routed.count, 2, FULL_PRICE_ROWS) / FULL_PRICE_ROWS
        total = nodes.subtree_sums(size * _ways(routed) * (nodes.feature != LEAF))
        return DROP * self.unit * np.minimum(total, total**BULK)

    def of_move(self, routed: Routed) -> Array:
        """Return the price of moving each split's threshold."""
        nodes = routed.nodes
        n_leaves = routed.over_leaves(np.ones(len(nodes)))
        # It stays cheaper than cutting a sliver off each leaf of the smaller side.
        factor = np.sqrt(n_leaves - 1)
        np.minimum.at(factor, nodes.parent[1:], n_leaves[1:])
        # Above other splits, the children's errors hold signal too.
        noise = np.where(n_leaves == 2, self._noise_at(routed), self.noise)
        return MOVE * self.scale * noise * factor

    def rent(self, idle: Array, routed: Routed, drop_price: Array) -> Array:
        """Return what it costs to keep splits that have been idle for so long.

        It does not follow ``change_cost``, so a higher cost means more patience. The
        splits below add to it, since they have to go too.
        """
        own = DROP * self.unit * _ways(routed)
        return np.maximum(idle - PATIENCE, 0) * (own + drop_price / 4)


def set_prices(refit: Routed, old: Routed) -> Prices:
    """Measure the noise around a plain refit, and set the prices by it.

    The refit's own loss will not do: that of a fully grown tree is 0. So it is pruned
    to the splits that beat luck, the noise is measured again, and so on. What luck
    still gave those splits is then added back.
    """
    nodes, target = refit.nodes, refit.target
    total, squares = target.weight.sum(), (target.weight**2).sum()
    count = total**2 / squares
    noise = whole = (
        _squared_errors(refit, np.zeros(len(nodes), dtype=np.intp))[0] / total
    )
    if refit.loss[0] <= 1e-12 * (target.weight * target.value**2).sum():
        return Prices(squares / total, 1.0)  # a constant target: any unit will do
    errors, n_splits = _squared_errors(refit, np.arange(len(nodes))) / total, 0
    local = _local_noise(refit)
    for _ in range(6):  # it has all but settled by then
        leaves = _leaves_after_pruning(refit, _least_gains(refit, LUCK * noise, local))
        noise = max(errors[leaves].sum(), LEAST_NOISE * whole)
        n_splits = int(leaves.sum()) - 1
    noise = min(whole, noise * (1 + 2 * LUCK * n_splits / count))
    scale = math.sqrt(max(1.0, count / LARGE_SAMPLE))
    if old.nodes.learner.get("distilled"):  # its splits did not follow the rows' noise
        return Prices(noise, scale)
    discount = SEEN_DISCOUNT * min(1.0, FULL_DISCOUNT_ROWS / count)
    return Prices(noise, scale * (1 - discount * _share_seen(old)))


def _share_seen(old: Routed) -> float:
    """Guess the share of the rows that the previous tree was fitted on.

    A window that only grows leaves no leaf with fewer rows than it had.
    """
    before = old.nodes.n_rows
    if before is None or len(before) == 1 or (old.count < before).any():
        return 0.0
    return float(before[0] / old.count[0])


def _squared_errors(routed: Routed, around: Array) -> Array:
    """Sum each node's squared errors about another's mean, by squared weights."""
    target = routed.target
    weights = target.weight**2
    mean = (routed.sums / np.where(routed.weight, routed.weight, 1.0)[:, None])[around]
    errors = routed.total(weights * target.value**2)
    errors -= 2 * (mean * routed.total_by_column(weights * target.value)).sum(axis=1)
    return np.maximum(errors + (mean**2).sum(axis=1) * routed.total(weights), 0.0)


def _ways(routed: Routed) -> Array:
    """Count a split with many branches that hold rows as that many binary ones."""
    return np.maximum(routed.over_children(routed.weight > 0) - 1, 1)


def _least_gains(routed: Routed, usual: float | Array, local: Array) -> Array:
    """Return what each split must gain: the usual, or more to part a few outliers."""
    return np.maximum(usual * _ways(routed), OUTLIERS * local)


def _local_noise(routed: Routed) -> Array:
    """Return what each split would gain by chance, given the errors of its own rows."""
    above = np.maximum(routed.nodes.parent, 0)
    weight = np.where(routed.weight > 0, routed.weight, math.inf)
    leverage = np.maximum(1 / weight - 1 / weight[above], 0)
    return routed.over_children(_squared_errors(routed, above) * leverage)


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


def noise_below(routed: Routed, prices: Prices) -> Array:
    """Return the noise within the children of each split.

    Rates of 0.1% and 1% differ by little of the whole tree's noise, and by much of
    their own. A node of a few rows leans on the whole tree's.
    """
    errors = routed.over_children(_squared_errors(routed, np.arange(len(routed.nodes))))
    per_row = routed.weight / np.maximum(routed.count, 1)
    errors /= np.where(per_row > 0, per_row, 1.0)
    return (errors + prices.noise) / np.maximum(routed.count - _ways(routed), 1)


def own_gains(routed: Routed) -> Array:
    """Return the loss that each split saves by itself, per binary split."""
    return (routed.loss - routed.over_children(routed.loss)) / _ways(routed)


def idle_periods(gains: tuple[float, ...]) -> float:
    """Count a split's idle periods, less what its useful ones have made up for."""
    idle = 0.0
    for gain in gains:
        idle = max(
            0.0, idle + min(1.0, (USEFUL_GAIN - gain) / (USEFUL_GAIN - IDLE_GAIN))
        )
    return idle
