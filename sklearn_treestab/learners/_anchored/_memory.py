"""What the previous tree remembers of its rows, and how much of it a batch displaces.

A tree's *window* is the most rows that it has been fitted on at once. A batch that
fills the window replaces all that was remembered. A smaller one is topped up with it.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_treestab.learners._anchored._grower import Grower
from sklearn_treestab.learners._anchored._losses import (
    LOSSES,
    Absolute,
    Routed,
    Target,
    ratio,
)
from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.tree._rates import _likeness_in_cells, with_encoded_target
from sklearn_treestab.utils import Array

#: A batch plainly contradicts an output from this squared normal score on. Chance gets
#: there once in 100,000 tries.
PLAIN = 20.0
#: A leaf with fewer rows than this cannot stand on them alone.
ENOUGH_ROWS = 30


class Memory:
    """The rows of an update in the previous tree, ``kept``, and those it remembers.

    With ``forget``, no remembered row counts. Arrays have an entry for each old node.
    """

    def __init__(self, old: Nodes, grower: Grower, forget: bool) -> None:
        self.old, self.grower, self.data = old, grower, grower.rows
        data, count = self.data, len(self.data)
        self.factors = self._class_factors()
        self.kept = Routed(old, data, self._target(), np.arange(count))
        self.target = self.kept.target
        #: The old outputs in the learner's units. Format 1 has no probabilities.
        self.outputs = old.probabilities
        if old.classes is None:
            self.outputs = grower.transform_target(old.value.copy())[:, None]
        self.seen = self._proven_seen() if data.seen is None else data.seen

        size, self.counted, waiting = old.window or self._first_window()
        n_seen = int(self.seen.sum())
        self.size = max(size, count)
        #: The share of the window that is new.
        self.fresh = (count - n_seen) / self.size
        #: How nearly both trees are fitted on the same rows. A window that slides far
        #: needs no allowance for it, so this falls fast as old rows leave.
        self.overlap = n_seen / self.size * min(n_seen / max(self.counted, 1), 1) ** 4
        #: Whether a window of new rows is complete, and how many have come since.
        self.turned, self.waiting = divmod(waiting + count - n_seen, self.size)
        #: The share of the remembered rows that tops the batch up.
        self.top_up = min((self.size - count) / max(self.counted - n_seen, 1), 1.0)
        #: The share of each leaf's remembered rows that still counts.
        self.keep = np.zeros(len(old))
        #: Each leaf's remembered rows by sample weight, and by that times class weight.
        self.rows = self.weight = np.zeros(len(old))
        if self.top_up and self.counted and self.outputs is not None and not forget:
            weight = old.weight * (old.feature == LEAF)
            self.rows = weight
            if self.factors is not None:
                self.rows = weight * ratio(self.outputs, self.factors).sum(axis=1)
            scale = self.counted / (self.rows.sum() or math.inf)
            self.rows, self.weight = self.rows * scale, weight * scale * self._unit
            most = ratio(self._most_rows(self.outputs), self.rows)
            self.keep = np.minimum(self.top_up, most)
            self._require_round_trip()
        #: How far each row counts beside them. A seen one is among them already.
        self.counts = 1 - self.seen * self.keep[self.kept.leaf]
        #: The weight that still counts, in each node.
        self.mass = old.subtree_sums(self.keep * self.weight)

    def _require_round_trip(self) -> None:
        """Refuse a transform of the target that has no place for the old outputs."""
        if (parts := self.grower.parts).target_steps and self.outputs is not None:
            values = parts.restore_target(self.outputs[:, 0].copy())
            if abs(values - self.old.value).max() > 0.01 * abs(self.old.value).max():
                raise ValueError(
                    f"{type(parts.target_steps[0]).__name__}, fitted on these "
                    f"{len(self.data)} targets, cannot express the values of previous. "
                    "Pass more rows, or a transform that learns nothing, such as log."
                )

    def _first_window(self) -> tuple[int, float, int]:
        """Return the window of a tree that no update made: the rows of its fit."""
        old, enough = self.old, ENOUGH_ROWS * len(self.old.leaves)
        if old.n_rows is not None:
            rows = old.n_rows[0]
        else:  # its weight need not be rows, so it serves only if the batch cannot
            rows = min(old.weight[0], ENOUGH_ROWS * enough) * (len(self.data) < enough)
        return round(rows), float(rows), 0

    @property
    def _unit(self) -> float:
        """The mean sample weight. Its scale need not be that of earlier batches."""
        own = self.grower.weights if self.factors is None else self.data.weights
        return float(own.mean())

    def _class_factors(self) -> Array | None:
        """Return the class weights. Balanced ones balance the window, not the batch."""
        data, old = self.data, self.old
        given = self.grower.root.learner.get("class_weight")
        if given is None or data.classes is None:
            return None
        if given != "balanced":
            return np.array(given, dtype=np.float64)
        counts = 1.0 * np.bincount(data.y, minlength=len(data.classes))
        if old.observed is not None and old.n_rows is not None:
            heavy = ratio(np.bincount(data.y, data.weights, len(counts)), counts)
            shares = old.observed[0] / np.where(counts > 0, heavy, data.weights.mean())
            room = (old.window or self._first_window())[0] - len(data)
            counts += np.clip(room, 0, old.n_rows[0]) * shares / shares.sum()
        return counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))

    def _target(self) -> Target:
        data, weights = self.data, self.grower.weights
        if data.classes is not None:
            if self.factors is not None:
                weights = data.weights * self.factors[data.y]
            return Target(data.y, np.ones(len(data)), weights, len(data.classes))
        kind = LOSSES.get(self.grower.root.learner.get("criterion", ""), Target)
        y = self.grower.y
        centre = float(np.average(y, weights=weights))
        return kind(np.zeros(len(y), np.intp), y, weights, 1, centre)

    def _proven_seen(self) -> Array:
        """Mark the first rows, or the last, if they give every leaf its very record."""
        old, data, leaves = self.old, self.data, self.old.leaves
        marked = np.zeros(len(data), dtype=bool)
        if old.n_rows is None or len(leaves) < 2 or old.n_rows[0] > len(data):
            return marked
        size = round(old.n_rows[0])
        for run in (slice(size), slice(len(data) - size, None)):
            leaf = self.kept.leaf[run]
            counts = np.bincount(leaf, minlength=len(old))
            if not size or not np.array_equal(counts[leaves], old.n_rows[leaves]):
                continue
            found = with_encoded_target(old, leaf, data.y[run], data.weights[run])
            if old.observed is None:  # then only many counts are beyond chance
                marked[run] = size < len(data) and np.count_nonzero(counts) > 3
            else:
                ours, theirs = (
                    np.asarray(one.observed)[leaves] for one in (found, old)
                )
                marked[run] = np.allclose(ours, theirs, 1e-9, 0, equal_nan=True)
            if marked.any():
                break
        return marked

    @cached_property
    def likeness(self) -> float:
        """The correlation of two rows of one group in one old leaf."""
        kept, target, groups = self.kept, self.target, self.data.groups
        if groups is None:
            return 0.0
        used, count = target.weight > 0, groups.max() + 1
        keys, cells = np.unique((kept.leaf * count + groups)[used], return_inverse=True)
        outputs = kept.outputs * isinstance(target, Absolute)
        axes = (
            target.residuals(outputs, kept.leaf, k)[used] for k in range(target.width)
        )
        return _likeness_in_cells(axes, target.weight[used], cells, keys // count)

    def design_effects(self, routed: Routed) -> Array:
        """Say how many times the groups raise the variance of each node's output."""
        sizes = np.maximum(ratio(routed.together, routed.moments[2]), 1)
        return 1 + self.likeness * (sizes - 1)

    def _most_rows(self, outputs: Array) -> Array:
        """Return how many rows each old output is worth, by how far it is off.

        There is no limit unless the new rows plainly contradict it: in its own leaf,
        or together with the other leaves below some split.
        """
        kept, old = self.kept, self.old
        most, rows = np.full(len(old), math.inf), ~self.seen
        for level in (old.feature == LEAF, old.feature != LEAF):
            excess = self._scores(outputs, rows) - PLAIN
            count = kept.total(rows) / self.design_effects(kept)
            most = np.where(level & (excess > 0), ratio(count, excess), most)
            rows = rows & np.isinf(most[kept.leaf])
        for level in old.levels:
            most[level] = np.minimum(most[level], most[old.parent[level]])
        return np.minimum(most, self.size)

    def _scores(self, outputs: Array, rows: Array) -> Array:
        """Return how far the marked rows are off in each node, as a squared score.

        A batch may lack the rare rows that would even it out, or hold one too many.
        So no residual counts for more than one row, and no sum for more than the
        number of large residuals that it amounts to.
        """
        kept, old, target = self.kept, self.old, self.target
        weights, scores = target.weight * rows, np.zeros(len(old))
        is_mean = old.classes is None and not isinstance(target, Absolute)
        recorded = np.zeros(len(old))
        if is_mean and old.variance is not None and not self.grower.parts.target_steps:
            recorded = kept.total(weights**2 * np.nan_to_num(old.variance)[kept.leaf])
        for column in range(target.width):
            pulls = weights * target.residuals(outputs, kept.leaf, column)
            net, squares = abs(kept.total(pulls)), kept.total(pulls**2)
            large: Any = ratio((abs(pulls) ** 3).sum(), squares[0])
            if not is_mean:
                large = self._unit * (1 if self.factors is None else self.factors.max())
            spread = np.maximum.reduce([squares, recorded, net * large])
            scores = np.maximum(scores, ratio(net**2, spread))
        if is_mean:  # zeros say nothing of how large the other values are
            scores = np.minimum(scores, np.count_nonzero(self.data.y[rows]))
        remembered = old.subtree_sums(self.rows)
        effects = self.design_effects(kept) + ratio(kept.total(rows), remembered)
        return scores / effects

    @cached_property
    def means(self) -> Array:
        """Each node's output for the remembered rows alone."""
        if self.outputs is None or not self.mass[0]:
            return np.zeros((len(self.old), self.target.width))
        is_leaf = (self.old.feature == LEAF)[:, None]
        sums = self.old.subtree_sums(is_leaf * self.mass[:, None] * self.outputs)
        return np.where(is_leaf, self.outputs, ratio(sums, self.mass[:, None]))

    def forfeits(self, noise: float) -> Array:
        """Return what the remembered rows gain from each subtree, and lose with it.

        ``noise`` is what a split of noise gains, for a weight of 1 a row.
        """
        old, means = self.old, self.means
        steps = self.target.divergence(means, means[old.parent], noise)
        return old.subtree_sums(self.kept.over_children(self.mass * steps))

    def pooled(self, routed: Routed, origin: int) -> tuple[Array, Array]:
        """Return the outputs and weights of a part of the old tree, over all rows.

        ``routed`` holds the batch in that part, whose root is the node ``origin``.
        """
        if not self.mass[0]:
            return routed.outputs, routed.weight
        span, target = slice(origin, origin + len(routed.nodes)), routed.target
        mass, means = self.mass[span], self.means[span]
        weights = target.weight * self.counts[routed.rows]
        total = routed.total(weights) + mass
        sums = routed.total_by_column(weights * target.value) + mass[:, None] * means
        outputs = np.where((total > mass)[:, None], ratio(sums, total[:, None]), means)
        if isinstance(target, Absolute):
            errors = abs(self.target.value - self.means[self.kept.leaf, 0])
            reach = 2 * float(np.median(errors))
            for node in np.flatnonzero(total > mass).tolist():
                rows = routed.inside(node)
                outputs[node] = _pooled_median(
                    target.value[rows], weights[rows], means[node, 0], mass[node], reach
                )
        return outputs, total

    def record(self, routed: Routed, nodes: Nodes, origin: Array) -> Nodes:
        """Give a new tree its window, and the rates of all the rows that count.

        ``routed`` holds the batch in it. ``origin`` is the old node whose rows each
        node inherits, or -1.
        """
        data, old, leaf = self.data, self.old, routed.leaf
        batch = with_encoded_target(nodes, leaf, data.y, data.weights, data.groups)
        counts = np.where(origin[leaf] < 0, 1.0, self.counts)
        heirs = (origin >= 0) & (nodes.feature == LEAF)

        def inherited(per_leaf: Array) -> Array:
            shares = self.keep * (old.feature == LEAF)
            sums = old.subtree_sums(np.nan_to_num(per_leaf.T * shares).T)
            return nodes.subtree_sums((sums[origin].T * heirs).T)

        counted = min(inherited(self.rows)[0] + counts.sum(), self.size)
        window = self.size, round(float(counted), 6), self.waiting
        if not self.mass[0] or old.observed is None:
            return replace(batch, window=window)
        assert old.n_rows is not None
        assert old.n_effective is not None
        assert batch.n_effective is not None
        new_rows, old_rows = routed.total(counts), inherited(old.n_rows)
        worth = ratio(old.n_effective, old.n_rows)[origin]
        effective = new_rows * ratio(batch.n_effective, routed.count) + old_rows * worth
        if data.groups is not None:  # they may be the groups that are remembered
            most = np.where(old_rows > 0, (new_rows + old_rows) * worth, math.inf)
            effective = np.minimum(effective, most)

        before = old.n_rows
        if data.weighted:
            before = self.rows * (old.n_rows > 0) * old.n_rows[0] / self.counted
        weights = counts * data.weights / data.weights.mean()
        mass = routed.total(weights) + inherited(before)
        mass[mass == 0] = np.nan
        sums = routed.total_by_column(
            weights * (1 if data.classes is not None else data.y)
        )
        observed = (sums + inherited(before[:, None] * old.observed)) / mass[:, None]
        variance = None
        if data.classes is None and old.variance is not None:
            centre = observed[0, 0]
            squares = routed.total(weights * (data.y - centre) ** 2)
            off = (old.observed[:, 0] - centre) ** 2
            squares += inherited(before * (old.variance + off))
            variance = np.maximum(squares / mass - (observed[:, 0] - centre) ** 2, 0)
        shares = routed.total(data.weights) / data.weights.sum()
        return replace(
            batch,
            n_rows=(n_rows := np.round(new_rows + old_rows, 9)),
            n_effective=np.where(np.isclose(effective, n_rows), n_rows, effective),
            observed=observed if data.classes is None else np.minimum(observed, 1.0),
            variance=variance,
            batch_rows=np.round(shares * batch.n_effective[0], 6),
            window=window,
        )

    @cached_property
    def recorded_gains(self) -> Array:
        """What each split gained on the remembered rows, in units of their noise."""
        old, kept = self.old, self.kept
        if old.observed is None or old.n_effective is None:
            return np.zeros(len(old))
        observed, count = np.nan_to_num(old.observed), old.n_effective
        spread = 1 - (observed**2).sum(axis=1) if old.variance is None else old.variance
        steps = ((observed - observed[old.parent]) ** 2).sum(axis=1)
        gains = ratio(kept.over_children(count * steps), np.nan_to_num(spread))
        return gains / np.maximum(kept.over_children(count > 0) - 1, 1)


def _pooled_median(
    y: Array, weights: Array, old: float, mass: float, reach: float
) -> float:
    """Return the median of some rows, and of a ``mass`` within ``reach`` of ``old``.

    A mean of medians would drift to the mean as the batches get smaller.
    """
    values = np.append(y, [old - reach, old + reach])
    jumps = np.append(weights, [0.0, 0.0 if reach else mass])[
        order := np.argsort(values)
    ]
    values = values[order]
    after = np.cumsum(jumps)
    if reach:
        after += mass * np.clip((values - old + reach) / (2 * reach), 0, 1)
    below = np.column_stack([after - jumps, after]).ravel()
    return float(np.interp(after[-1] / 2, below, np.repeat(values, 2)))
