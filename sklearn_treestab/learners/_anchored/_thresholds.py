"""Try a split's threshold everywhere, with the subtrees on both sides kept."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from sklearn_treestab.learners._anchored._losses import Routed, Target
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._decimals import short_number_between
from sklearn_treestab.utils._labels import compact


@dataclass(frozen=True)
class Side:
    """Rows sent one after another down one child, with its leaves refreshed."""

    #: Entry ``k`` is the part of the sum of squares that the first ``k`` rows' means
    #: account for, and the number of leaves that they reach.
    fitted: Array
    reached: Array
    #: Each row's leaf, counted from the child.
    leaf: Array


def _running(values: Array, groups: Array) -> Array:
    """Return for each row the sum of the values of its group's earlier rows."""
    order = np.argsort(compact(groups, int(groups.max()) + 1), kind="stable")
    sizes = np.bincount(groups)
    before = np.cumsum(values[order]) - values[order]
    firsts = np.minimum(np.cumsum(sizes) - sizes, len(values) - 1)
    running = np.empty(len(values))
    running[order] = before - np.repeat(before[firsts], sizes)
    return running


def fill_side(routed: Routed, child: int, places: Array) -> Side:
    """Send rows down a child in the given order, and follow the fit as they arrive."""
    leaf = routed.descend(places, child) - child
    target: Target = routed.target.take(places)
    if type(target) is not Target:  # other losses are taken with the leaves as they are
        losses = target.row_losses(routed.outputs[child:], leaf)
        opens = _running(np.ones(len(leaf)), leaf) == 0
        return Side(
            np.append(0.0, -np.cumsum(losses)), np.append(0, np.cumsum(opens)), leaf
        )
    amount = target.weight * target.centred
    # A row changes one entry of its leaf's sums, and so their square by this much.
    step = amount * (2 * _running(amount, leaf * target.width + target.column) + amount)
    squares, weight = _running(step, leaf), _running(target.weight, leaf)
    after = weight + target.weight
    # Sums that should be 0 carry the rounding of all the sums before them.
    empty = 1e-12 * target.weight.sum()
    gain = (squares + step) / np.where(after > empty, after, math.inf)
    gain -= squares / np.where(weight > empty, weight, math.inf)
    opens = (weight <= empty) & (after > empty)
    return Side(np.append(0.0, np.cumsum(gain)), np.append(0, np.cumsum(opens)), leaf)


class Scan:
    """The fit of a binary split's two subtrees, for every way to part its rows.

    The rows stand in the order of the split's ``numbers``. Those without one stand at
    ``fill``, the imputed value, or else keep their side, at either end. A *cut* is how
    many of them go left.
    """

    def __init__(
        self,
        routed: Routed,
        node: int,
        numbers: Array | None = None,
        fill: float = math.nan,
    ) -> None:
        self.routed, self.node, self.fill = routed, node, fill
        nodes = routed.nodes
        left, right = self.children = nodes.children(node)
        places = routed.inside(node)
        goes_left = routed.leaf[places] < right
        values = np.where(goes_left, -np.inf, np.inf)
        #: The scan of the split as it is, if the imputed value has since crossed it.
        self._unmoved: Scan | None = None
        if numbers is not None:
            given = numbers[routed.rows[places]]
            least, most = nodes.sentinel_range[node]
            known = ~np.isnan(given) & ~((least <= given) & (given <= most))
            values = np.where(known, given, values if math.isnan(fill) else fill)
            was_left, goes_left = goes_left, values <= nodes.bound[node]
            if (was_left != goes_left).any():
                self._unmoved = Scan(routed, node)
        order = np.argsort(values)
        self.values, self.places = values[order], places[order]
        self.cut = int(goes_left.sum())
        self.left = fill_side(routed, left, self.places)
        self.right = fill_side(routed, right, self.places[::-1])
        self.fitted = self.left.fitted + self.right.fitted[::-1]

    def worth(self) -> float:
        """Return what is lost, per leaf given up, if one child takes all the rows.

        A split can gain nothing by itself, and still be needed by those below it.
        """
        if self._unmoved is not None:
            return self._unmoved.worth()
        reached = self.left.reached + self.right.reached[::-1]
        end = 0 if self.fitted[0] > self.fitted[-1] else -1
        lost = self.fitted[self.cut] - self.fitted[end]
        return float(lost / max(reached[self.cut] - reached[end], 1))

    def best_move(self, floors: list[tuple[Array, float]]) -> tuple[float, float]:
        """Return the best other threshold, and the loss that it saves.

        Each of ``floors`` is a size for every row, and a least size of a leaf. No leaf
        is made smaller than that, and no split below is left without a way in.
        """
        count, low, high = len(self.places), 1, len(self.places) - 1
        for per_row, least in floors:
            sizes = per_row[self.routed.rows[self.places]]
            low = max(low, _needed(self.left.leaf[: self.cut], sizes, least))
            others = self.right.leaf[: count - self.cut]
            high = min(high, count - _needed(others, sizes[::-1], least))
        cuts = np.arange(low, high + 1)
        below, above = self.values[cuts - 1], self.values[cuts]
        floor, ceiling = self._room()
        cuts = cuts[(below < above) & (floor < below) & (above <= ceiling)]
        cuts = cuts[np.isfinite(self.values[cuts])]
        if self._unmoved is not None:  # there the missing values alone would move
            cuts = cuts[cuts != self.cut]
        if not len(cuts):
            return math.nan, 0.0
        # Where a stretch of rows makes no difference, the nearest cut is the best.
        fitted = self.fitted[cuts]
        cuts = cuts[fitted >= fitted.max() - 1e-10 * self.routed.loss[self.node]]
        best = cuts[np.argmin(abs(cuts - self.cut))]
        threshold = short_number_between(*self.values[best - 1 : best + 1].tolist())
        now = self._unmoved or self
        return threshold, float(self.fitted[best] - now.fitted[now.cut])

    def _room(self) -> tuple[float, float]:
        """Return the nearest thresholds on the same feature in the two subtrees."""
        nodes, (left, right) = self.routed.nodes, self.children
        inside = slice(left, nodes.ends[self.node])
        bounds = nodes.bound[inside]
        on_left = np.arange(len(bounds)) < right - left
        # A split that parts off the missing values needs the imputed value to reach it.
        fills = np.where(on_left, np.nextafter(self.fill, -np.inf), self.fill)
        bounds = np.where(np.isfinite(bounds), bounds, fills)
        same = (nodes.feature[inside] == nodes.feature[self.node]) & np.isfinite(bounds)
        return (
            bounds[same & on_left].max(initial=-np.inf),
            bounds[same & ~on_left].min(initial=np.inf),
        )


def _needed(leaf: Array, sizes: Array, least: float) -> int:
    """Say how many of the first rows it takes to fill each leaf as far as it was."""
    if not len(leaf):
        return 0
    return int(np.flatnonzero(_running(sizes[: len(leaf)], leaf) < least)[-1]) + 1
