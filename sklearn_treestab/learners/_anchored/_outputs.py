"""What each candidate node would predict, and whose predictions that would change."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sklearn_treestab.learners._anchored._candidates import Candidate, Candidates
from sklearn_treestab.learners._anchored._losses import Poisson, Routed, ratio
from sklearn_treestab.learners._anchored._memory import ENOUGH_ROWS
from sklearn_treestab.learners._anchored._previous import renumbered
from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.tree._predict import decide, may_blend, mix_leaves, router_of
from sklearn_treestab.utils import Array

#: By default a rate has changed if it moves by more than this, and a value if it moves
#: by more than this share of the target's standard deviation.
DEFAULT_TOLERANCE = 0.05


class Before(NamedTuple):
    """The previous predictions: an entry for each node, and each row without a leaf.

    Such a row is one that C4.5 blends, or for which the tree has no route.
    """

    #: Each row's entry.
    entry: Array
    #: Each entry's value, or the position of its label. NaN if it cannot be known, as
    #: below a split on a lost column: such rows count as changed.
    value: Array
    outputs: Array
    #: The number of rows without a leaf, other than for a lost column.
    n_leafless: int


class Outputs:
    """The outputs of all the candidates' nodes: probabilities, or one column of values.

    They are in the learner's units.
    """

    def __init__(
        self,
        candidates: Candidates,
        previous: Nodes,
        blend: Any,
        tolerance: float | None,
    ) -> None:
        self.candidates, self.previous, self.blend = candidates, previous, blend
        self.grower, old, data = candidates.grower, candidates.old, candidates.data
        self.threshold = self.grower.root.decision_threshold or old.decision_threshold
        #: Format 1 trees hold labels, but no probabilities.
        self.memory = memory = candidates.memory
        self.knows_old = memory.outputs is not None
        self.old = (
            self._under_old_labels() if memory.outputs is None else memory.outputs
        )
        spread = 1.0
        if old.classes is None:
            mean = np.average(data.y, weights=data.weights)
            spread = math.sqrt(np.average((data.y - mean) ** 2, weights=data.weights))
        self.tolerance = DEFAULT_TOLERANCE * spread if tolerance is None else tolerance
        pairs = [self._refreshed(one) for one in candidates.all]
        #: Each node's output, and the weight behind it.
        self.new, self.weight = map(np.concatenate, zip(*pairs, strict=True))

    def labels(self, outputs: Array) -> Array:
        """Return the position of the class that each row of probabilities predicts."""
        if self.threshold is None or outputs.shape[1] != 2:
            return outputs.argmax(axis=1)
        positive, threshold = self.threshold
        return np.where(outputs[:, positive] >= threshold, positive, 1 - positive)

    def values(self, outputs: Array) -> Array:
        """Return a regression tree's predictions, in the user's units."""
        return self.grower.parts.restore_target(outputs[:, 0].copy())

    def _under_old_labels(self) -> Array:
        """Return the new rates, moved just far enough for each old label to win."""
        kept, old = self.candidates.kept, self.candidates.old
        wins = np.eye(kept.target.width)[old.value]
        rates = np.where(kept.weight[:, None] > 0, kept.outputs, wins)
        lead = (rates * (1 - wins)).max(axis=1) - (rates * wins).sum(axis=1)
        share = np.where(lead < 0, 0.0, (abs(lead) + 1e-9) / (abs(lead) + 1))[:, None]
        return (1 - share) * rates + share * wins

    def _refreshed(self, candidate: Candidate) -> tuple[Array, Array]:
        routed, origin = candidate.routed, candidate.origin
        nodes, old = routed.nodes, self.old[origin : origin + len(routed.nodes)]
        if candidate.is_regrown:
            new, weight = routed.outputs.copy(), routed.weight
            for level in nodes.levels:  # C4.5 has a branch for a category without rows
                empty = level[weight[level] == 0]
                new[empty] = new[nodes.parent[empty]]
        else:
            new, weight = self.memory.pooled(routed, origin)
            new = np.where(routed.weight[:, None] > 0, new, old)
        if self.knows_old and self.blend != "auto":
            new = self._blended(routed, new)
        elif self.knows_old and not candidate.is_regrown:
            share = ((nodes.feature == LEAF) * self._lean(routed, old))[:, None]
            share *= 1 - self.memory.top_up * bool(self.memory.mass[0])
            new = np.where(share > 0, share * old + (1 - share) * new, new)
        if isinstance(routed.target, Poisson):
            # An output of 0 makes any count impossible. Such a node gets one more row,
            # at the rate of the node above.
            for node in np.flatnonzero(new[:, 0] <= 0).tolist():
                above = new[nodes.parent[node]] if node else self._usual
                new[node] = above / (routed.count[node] + 1)
        return new, weight

    @cached_property
    def _usual(self) -> float:
        """The rate of all the rows, or of the old tree if they are all 0."""
        return max(self.memory.target.centre or self.old[0, 0], 1e-100)

    def _blended(self, routed: Routed, new: Array) -> Array:
        predicted = self.old[self.candidates.kept.leaf[routed.rows]]
        before = np.column_stack(
            [routed.total(routed.target.weight * column) for column in predicted.T]
        )
        filled = routed.weight[:, None] > 0
        before = np.where(
            filled, before / np.where(filled, routed.weight[:, None], 1), new
        )
        return self.blend * before + (1 - self.blend) * new

    def _lean(self, routed: Routed, old: Array) -> Array:
        """Return the weight of the old value: the less, the surer that it has moved."""
        count, error = self._errors(routed)
        drift = np.maximum(self._distances(routed, old) - 2 * error, self._drift)
        most = np.maximum(ENOUGH_ROWS - count, 0) / 2
        share = np.minimum(error / (error + drift), most / (most + count))
        return np.where(routed.weight > 0, share, 0.0)

    def _distances(self, routed: Routed, old: Array) -> Array:
        noise = self.candidates.prices.row_noise
        return routed.target.divergence(routed.outputs, old, noise)

    def _errors(self, routed: Routed) -> tuple[Array, Array]:
        """Return each node's effective number of rows, and its output's error."""
        count = ratio(routed.weight**2, routed.moments[2])
        count = np.maximum(count / self.memory.design_effects(routed), 1)
        return count, self.candidates.prices.row_noise / count

    @cached_property
    def _drift(self) -> float:
        """How far the old leaves' values are off, beyond chance."""
        kept = self.candidates.kept
        leaves = kept.nodes.leaves[kept.weight[kept.nodes.leaves] > 0]
        moved = self._distances(kept, self.old) - self._errors(kept)[1]
        return max(0.0, float(moved[leaves].mean()))

    def differ(self, entries: Array, outputs: Array) -> Array:
        """Say whether rows with these entries of ``before`` would be changed."""
        value = self.before.value[entries]
        if self.candidates.old.classes is None:
            moved = abs(self.values(outputs) - value)
            changed = moved > self.tolerance + 1e-12 * abs(value)
        else:
            changed = self.labels(outputs) != value
            if self.knows_old:
                moved = abs(outputs - self.before.outputs[entries]).max(axis=1)
                changed |= moved > self.tolerance + 1e-12
        return changed | np.isnan(value)

    @cached_property
    def before(self) -> Before:
        """What the previous tree predicts for the rows."""
        old, kept = self.candidates.old, self.candidates.kept
        lost = self.candidates.lost.copy()
        for level in old.levels:
            lost[level] |= lost[old.parent[level]]
        nodes = renumbered(self.previous, self.candidates.data)
        ends = router_of(nodes, stop_at_blends=True).descend(kept.values, kept.layout)
        stops = ends >= len(nodes)
        mixed = np.full((stops.sum(), self.old.shape[1]), np.nan)
        value = mixed[:, 0]
        if may_blend(nodes):
            known = np.where(lost[:, None], np.nan, np.asarray(nodes.probabilities))
            nodes = replace(nodes, probabilities=known)
            labels = np.asarray(old.classes).tolist()
            places = np.array([*map(labels.index, np.asarray(nodes.classes).tolist())])
            with suppress(ValueError):  # the tree alone cannot predict such rows
                own = mix_leaves(nodes, kept.values, kept.layout, ends)
                mixed = own @ np.eye(len(labels))[places]
                value = places[decide(own, nodes.decision_threshold)]
                value = np.where(np.isnan(own).any(axis=1), np.nan, value)
        return Before(
            np.where(stops, len(old) + stops.cumsum() - 1, kept.leaf),
            np.append(np.where(lost, np.nan, old.value), value),
            np.vstack([self.old, mixed]),
            int(np.sum(stops & ~lost[ends % len(nodes)])),
        )

    def churn(self, routed: Routed, outputs: Array) -> Array:
        """Return the share of all rows, and of their weight, that each node changes."""
        data, width = self.candidates.data, len(routed.nodes)
        pairs, inverse = np.unique(
            self.before.entry[routed.rows] * width + routed.leaf,
            return_inverse=True,
        )
        weights = np.bincount(inverse, data.weights[routed.rows]) / data.weights.sum()
        shares = np.column_stack([np.bincount(inverse) / len(data), weights])
        (before, at), churn = np.divmod(pairs, width), np.zeros((width, 2))
        while len(at):
            changed = self.differ(before, outputs[at])
            np.add.at(churn, at[changed], shares[changed])
            rising = at > 0
            before, shares = before[rising], shares[rising]
            at = routed.nodes.parent[at[rising]]
        return churn

    @cached_property
    def held(self) -> Array:
        """The outputs if every old node keeps its value."""
        held, candidates = self.new.copy(), self.candidates
        for start, one in zip(candidates.starts, candidates.all, strict=False):
            if not one.is_regrown:
                size = len(one.routed.nodes)
                held[start : start + size] = self.old[one.origin : one.origin + size]
        return held

    def churn_of_all(self, outputs: Array) -> Array:
        """Do as :meth:`churn` for the nodes of all the candidates."""
        parts = np.split(outputs, self.candidates.starts[1:-1])
        pairs = zip(self.candidates.all, parts, strict=True)
        return np.concatenate([self.churn(one.routed, part) for one, part in pairs])

    def loss_of_holding(self) -> Array:
        """Return what each node of all the candidates loses by its old output."""
        best = self.candidates.gather(lambda one: one.routed.outputs)
        best = self.new if self.memory.mass[0] else best
        noise = self.candidates.prices.row_noise
        return self.weight * self.memory.target.divergence(best, self.held, noise)


def make_monotone(nodes: Nodes, outputs: Array, signs: dict[str, int]) -> Array:
    """Return outputs under which every constrained split has its sides in order.

    As in scikit-learn, every leaf on the low side is at most every leaf on the high
    side. Leaves that cross are pooled, from the bottom up, at the value that moves them
    least. For two classes, the output is the probability of the second.
    """
    values = outputs[:, -1].copy()
    for node in nodes.splits[::-1].tolist():
        sign = signs.get(nodes.feature_names[nodes.feature[node]], 0)
        if not sign or node in nodes.branches:
            continue
        edges = np.searchsorted(nodes.leaves, [*nodes.children(node), nodes.ends[node]])
        low, high = np.split(nodes.leaves[edges[0] : edges[2]], [edges[1] - edges[0]])[
            ::sign
        ]
        if values[low].max() <= values[high].min():
            continue
        both = np.concatenate([low, high])
        weights = nodes.weight[both] + 1e-9 * nodes.weight[0]
        floor, ceiling = values[high].min(), values[low].max()
        for _ in range(60):  # bisection, to the precision of a float
            level = floor / 2 + ceiling / 2
            clipped = np.append(
                np.minimum(values[low], level), np.maximum(values[high], level)
            )
            is_too_low = weights @ (values[both] - clipped) > 0
            floor, ceiling = (level, ceiling) if is_too_low else (floor, level)
        values[both] = clipped
    if outputs.shape[1] == 1:
        return values[:, None]
    moved = (values != outputs[:, -1])[:, None]
    return np.where(moved, np.column_stack([1 - values, values]), outputs)
