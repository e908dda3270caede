"""The learner's loss, and what the rows add up to in the nodes of a tree."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import kl_div

from sklearn_treestab.learners._anchored._rows import Rows
from sklearn_treestab.tree._nodes import LEAF, Nodes, join_ranges
from sklearn_treestab.tree._predict import category_codes, router_of
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._labels import compact


def ratio(above: Array, below: Array) -> Array:
    """Divide, with 0 where there is nothing to divide by."""
    return above / np.where(below > 0, below, math.inf)


@dataclass(frozen=True)
class Target:
    """Class indicators, or one column of numbers, under squared error.

    Either way a row has one entry that is not 0: its ``value``, in its ``column``.
    *Outputs* are predictions, with one column for each of the target's.
    """

    column: Array
    value: Array
    #: Sample weights times class weights.
    weight: Array
    width: int
    #: Squares are taken about this number, so that they do not cancel.
    centre: float = 0.0

    def take(self, rows: Array) -> Target:
        """Return the target of some rows."""
        arrays = self.column[rows], self.value[rows], self.weight[rows]
        return replace(self, column=arrays[0], value=arrays[1], weight=arrays[2])

    @cached_property
    def centred(self) -> Array:
        """The values less the centre."""
        return self.value - self.centre

    def outputs(self, routed: Routed) -> Array:
        """Return the best output for each node's rows; 0 if it has none."""
        sums = routed.total_by_column(self.weight * self.value)
        return ratio(sums, routed.weight[:, None])

    def losses(self, routed: Routed) -> Array:
        """Return the loss of each node's rows under their best output."""
        fitted = ratio((routed.sums**2).sum(axis=1), routed.weight)
        return np.maximum(routed.total(self.weight * self.centred**2) - fitted, 0.0)

    def row_losses(self, outputs: Array, at: Array) -> Array:
        """Return each row's weighted loss, under the entry ``at`` of ``outputs``."""
        own = outputs[at, self.column]
        others = 0 if self.width == 1 else (outputs**2).sum(axis=1)[at] - own**2
        return self.weight * ((self.value - own) ** 2 + others)

    def divergence(self, best: Array, used: Array, noise: float) -> Array:
        """Return the loss, per unit of weight, of other outputs than the best."""
        return ((best - used) ** 2).sum(axis=1)

    def residuals(self, outputs: Array, at: Array, column: int) -> Array:
        """Return how hard each row pulls on one column of its output."""
        return self.value * (self.column == column) - outputs[at, column]

    def errors(self, routed: Routed, around: Array) -> Array:
        """Sum each node's noise about another's output, by squared weights.

        A split of pure noise gains this sum, over that of the weights.
        """
        mean = ratio(routed.sums, routed.weight[:, None])[around]
        squares, sums, weight = routed.moments
        errors = squares - 2 * (mean * sums).sum(axis=1)
        return np.maximum(errors + (mean**2).sum(axis=1) * weight, 0.0)


class Poisson(Target):
    """Numbers of 0 or more, under Poisson's deviance."""

    def losses(self, routed: Routed) -> Array:
        """Return the loss of each node's rows under their best output."""
        mean = np.array(self.centre or 1.0)
        total = routed.total(self.weight * kl_div(self.value, mean))
        fitted = routed.weight * kl_div(routed.outputs[:, 0], mean)
        return 2 * np.maximum(total - fitted, 0.0)

    def row_losses(self, outputs: Array, at: Array) -> Array:
        """Return each row's weighted loss, under the entry ``at`` of ``outputs``."""
        return self.weight * self.divergence(self.value[:, None], outputs[at], 0)

    def divergence(self, best: Array, used: Array, noise: float) -> Array:
        """Return the loss, per unit of weight, of other outputs than the best."""
        least = 1e-6 * (self.centre or 1.0)
        return 2 * kl_div(np.maximum(best, 0), np.maximum(used, least))[:, 0]

    def errors(self, routed: Routed, around: Array) -> Array:
        """Sum Pearson's squared residuals, by squared weights."""
        return ratio(super().errors(routed, around), routed.outputs[around, 0])


class Absolute(Target):
    """Numbers under absolute error, whose best output is the median."""

    def outputs(self, routed: Routed) -> Array:
        """Return the best output for each node's rows; 0 if it has none."""
        return routed.medians[:, :1]

    def losses(self, routed: Routed) -> Array:
        """Return the loss of each node's rows under their best output."""
        return routed.medians[:, 1]

    def row_losses(self, outputs: Array, at: Array) -> Array:
        """Return each row's weighted loss, under the entry ``at`` of ``outputs``."""
        return self.weight * abs(self.value - outputs[at, 0])

    def divergence(self, best: Array, used: Array, noise: float) -> Array:
        """Estimate it: a square within the ``noise``, and a distance beyond it."""
        distance = abs(best - used)[:, 0]
        return ratio(distance**2, distance + 4 * noise)

    def residuals(self, outputs: Array, at: Array, column: int) -> Array:
        """Return each row's side. Ties make up for the difference, if they can."""
        signs = np.sign(self.value - outputs[at, 0])
        net, ties = (np.bincount(at, self.weight * x) for x in (signs, signs == 0))
        return np.where(signs == 0, -np.clip(ratio(net, ties), -1, 1)[at], signs)

    def errors(self, routed: Routed, around: Array) -> Array:
        """Sum each node's noise about another's output, by squared weights."""
        median, _, noise = routed.medians.T
        return (noise[around] + abs(median - median[around])) * routed.moments[2]


#: The losses that are not squared error, by scikit-learn's names.
LOSSES = {"poisson": Poisson, "absolute_error": Absolute}


def _median_of(y: Array, weights: Array) -> tuple[float, float, float]:
    """Return the median of sorted numbers, its loss, and the noise of that loss.

    The noise is a quarter of the reciprocal density at the median. It is read from
    the span within which the median wanders, and is at least near a typical error.
    """
    running = np.cumsum(weights)
    reach = min(math.sqrt(weights @ weights) / running[-1], 0.25)
    shares = 0.5 + np.array([-1e-12, 1e-12, -reach, reach])
    below, above, low, high = y[np.searchsorted(running, shares * running[-1])]
    errors = abs(y - (median := below / 2 + above / 2))
    typical = 0.75 * np.median(errors[errors > 0]) if errors.any() else 0.0
    return median, weights @ errors, max((high - low) / (8 * reach), typical)


class Routed:
    """Some rows sent down one tree, with their totals in each node.

    ``leaf`` gives the position of each row's leaf, if the tree is not to decide it.
    """

    def __init__(
        self,
        nodes: Nodes,
        data: Rows,
        target: Target,
        rows: Array,
        leaf: Array | None = None,
    ) -> None:
        self.nodes, self.rows, self.target = nodes, rows, target.take(rows)
        self.data = data
        self._router = router = router_of(nodes)
        slots = np.empty((len(router.features), len(rows)))
        for slot, feature in enumerate(router.features):
            if slot in router.codes:
                factor = data.factor(feature)
                codes = category_codes(factor.distinct(), router.codes[slot])
                slots[slot] = codes[factor.positions[rows]]
            else:
                slots[slot] = data.numbers(feature)[rows]
        #: The name of each slot's feature.
        self.feature_names = [nodes.feature_names[k] for k in router.features]
        #: What the splits read, as floats: one row for each of ``rows``.
        self.values = slots.T
        self.layout = router.layout(np.arange(len(slots)))
        self.leaf = router.descend(self.values, self.layout) if leaf is None else leaf
        self.count = self.total(None)
        self.weight = self.total(self.target.weight)
        self.sums = self.total_by_column(self.target.weight * self.target.centred)
        #: Each node's loss as a leaf.
        self.loss = self.target.losses(self)

    @cached_property
    def outputs(self) -> Array:
        """What each node would predict from these rows alone."""
        return self.target.outputs(self)

    @cached_property
    def moments(self) -> tuple[Array, Array, Array]:
        """Each node's sums of squares, of values and of 1, by squared weights."""
        weights, values = self.target.weight**2, self.target.centred
        sums = self.total_by_column(weights * values)
        return self.total(weights * values**2), sums, self.total(weights)

    @cached_property
    def medians(self) -> Array:
        """Each node's median, its absolute error, and the noise of that."""
        found = np.zeros((len(self.nodes), 3))
        for node in np.flatnonzero(self.weight).tolist():
            y, weights = (
                one[self.inside(node)]
                for one in (self.target.value, self.target.weight)
            )
            found[node] = _median_of(y[order := np.argsort(y)], weights[order])
        return found

    @cached_property
    def together(self) -> Array:
        """Each node's sum of the squared weights of its groups."""
        groups, everything = self.data.groups, np.arange(len(self.nodes))
        if groups is None:
            return self.moments[2]
        below = join_ranges(everything, self.nodes.ends - everything)
        cells = self.target.weight, (self.leaf, groups[self.rows])
        sums = sparse.csr_array((np.ones(len(below[0])), below)) @ sparse.csr_array(
            cells, shape=(len(everything), groups.max() + 1)
        )
        return sparse.csr_array((sums.data**2, sums.indices, sums.indptr)).sum(axis=1)

    def total(self, per_row: Array | None) -> Array:
        """Add up a number over the rows of each node, or count them."""
        return self.nodes.subtree_sums(np.bincount(self.leaf, per_row, len(self.nodes)))

    def total_by_column(self, per_row: Array) -> Array:
        """Do as :meth:`total`, apart for each column of the target."""
        width = self.target.width
        cells = self.leaf * width + self.target.column
        sums = np.bincount(cells, per_row, len(self.nodes) * width)
        return self.nodes.subtree_sums(sums.reshape(-1, width))

    def over_children(self, per_node: Array) -> Array:
        """Add up a number over the children of each node."""
        return 1.0 * np.bincount(self.nodes.parent[1:], per_node[1:], len(self.nodes))

    def over_leaves(self, per_node: Array) -> Array:
        """Add up a number over the leaves below each node."""
        return self.nodes.subtree_sums(
            np.where(self.nodes.feature == LEAF, per_node, 0)
        )

    @cached_property
    def ways(self) -> Array:
        """How many binary splits each split stands for, by its branches with rows."""
        return np.maximum(self.over_children(self.weight > 0) - 1, 1)

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        order = np.argsort(compact(self.leaf, len(self.nodes)), kind="stable")
        return order, np.searchsorted(self.leaf[order], np.arange(len(self.nodes) + 1))

    def inside(self, node: int) -> Array:
        """Return the places, among ``rows``, of those that reach a node."""
        order, starts = self._sorted
        return order[starts[node] : starts[self.nodes.ends[node]]]

    def descend(self, places: Array, node: int) -> Array:
        """Return the leaves that some rows reach if they start from a node."""
        places, start = np.ascontiguousarray(places), np.full(len(places), node)
        return self._router.descend(self.values, self.layout, places, start)
