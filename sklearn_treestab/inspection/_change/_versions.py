"""Two versions of a tree, walked together from the root, and the rows of each change.

The cheapest edits of :func:`tree_diff` overlap in the rows that they touch. Here each
row belongs to the one change at which its two paths part, so the gains add up to the
whole difference in loss.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sklearn_treestab.inspection._change._predictions import Predictions, tolerance_of
from sklearn_treestab.metrics._structure._walk import (
    KEPT,
    REFRESHED,
    RELABELLED,
    REROUTED,
    Pair,
    walk_together,
)
from sklearn_treestab.tree._export._rules import path_parts
from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.tree._rates import with_encoded_target
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._statistics import DECIMALS
from sklearn_treestab.utils._text import in_order


@dataclass(frozen=True)
class Version:
    """One tree, in the classes of both, and the position of each row's leaf."""

    nodes: Nodes
    leaves: Array


class Versions:
    """The changes from one single tree to another, and the rows that they touch."""

    def __init__(self, both: Predictions, trees: list[Nodes]) -> None:
        self.both, self.weights = both, both.weights
        trees, none = _in_common_terms(both, trees), np.empty(0, dtype=np.intp)
        self.before, self.after = (
            Version(
                nodes, none if view.X is None else view.leaf_positions().astype(np.intp)
            )
            for view, nodes in zip(both.views, trees, strict=True)
        )
        self.pairs = pairs = walk_together(*trees)
        #: For each row, the position of the last pair on both of its paths.
        self.owners = _partings(pairs, self.before, self.after)
        olds, news = (np.array([pair[side] for pair in pairs]) for side in (0, 1))
        old, at_leaf = trees[0], trees[0].feature[olds] == LEAF
        #: Whether leaves are compared by their observed rates, and not their outputs.
        self.by_observed = all(tree.observed is not None for tree in trees)
        first, second = (t.observed if self.by_observed else _outputs(t) for t in trees)
        #: How far the rate of each pair of leaves moved, and how far is notable.
        self.shifts, self.tolerance = np.zeros(len(pairs)), 0.0
        if first is not None and second is not None:
            moves = np.abs(first[olds] - second[news]).max(axis=1)
            self.shifts = np.nan_to_num(moves).round(DECIMALS) * at_leaf
            leaves = old.leaves[np.isfinite(first[old.leaves, 0])]
            sizes = (old.weight if old.n_rows is None else old.n_rows)[leaves] + 1e-9
            self.tolerance = tolerance_of(first[leaves], sizes, old.classes is None)
        # Rows can show a change that the nodes do not: in where an unlisted category
        # or a value right on a threshold goes, or in a blend of several leaves.
        departs = ~at_leaf[self.owners]
        if both.X is not None:
            departs |= both.sides[0].predictions != both.sides[1].predictions
            departs |= both.has_outputs and both.shift.round(DECIMALS) > 0
        for place in np.union1d(self.owners[departs], np.flatnonzero(self.shifts)):
            if (pair := pairs[place]).kind == KEPT:
                pairs[place] = pair._replace(
                    kind=REFRESHED if at_leaf[place] else REROUTED
                )

    def observed(self, version: Version) -> Nodes:
        """Return a version's tree with what the rows given show in each node."""
        both = self.both
        assert both.target is not None
        rows = both.target, both.weights, both.groups
        return with_encoded_target(version.nodes, version.leaves, *rows)

    def rows_at(self, version: Version) -> Array:
        """Count the rows given that reach each node of a version."""
        nodes = version.nodes
        counts = np.bincount(version.leaves, self.weights > 0, len(nodes))
        return nodes.subtree_sums(counts)

    def was_fitted_on_rows(self, version: Version) -> bool:
        """Say whether these rows fill a tree's leaves just as its record says.

        That shows them to be its training rows. Nothing can show that they are not.
        """
        nodes, counts = version.nodes, self.rows_at(version)
        recorded = nodes.weight if nodes.n_rows is None else nodes.n_rows
        if np.array_equal(counts[nodes.leaves], recorded[nodes.leaves]):
            return True
        if len(nodes) == 1 or (batch := nodes.batch_rows) is None:
            return False
        # An update that remembers older rows records only the shares of its batch.
        given = np.bincount(version.leaves, self.weights, len(nodes))[nodes.leaves]
        given *= batch[0] / given.sum()
        return np.allclose(given, batch[nodes.leaves], rtol=1e-9, atol=1e-6)

    @cached_property
    def changes_rule(self) -> Array:
        """Mark the rows that change leaf.

        Two leaves are one if they stand at one place, or have the same conditions.
        """
        codes: dict[frozenset[str], int] = {}
        rules = []
        for version in (self.before, self.after):
            reached, places = np.unique(version.leaves, return_inverse=True)
            paths = map(frozenset, path_parts(version.nodes, reached))
            own = [codes.setdefault(path, len(codes)) for path in paths]
            rules.append(np.array(own)[places])
        stays = [pair.kind in (KEPT, REFRESHED, RELABELLED) for pair in self.pairs]
        return ~np.array(stays)[self.owners] & (rules[0] != rules[1])

    def changes(self) -> dict[str, Array]:
        """List the pairs that differ: splits in preorder, then leaves by shift."""
        old, new, kinds, _ = map(np.array, zip(*self.pairs, strict=True))
        size, at_leaf = len(kinds), np.isin(kinds, (RELABELLED, REFRESHED))
        rate_moved = at_leaf & (self.shifts > self.tolerance)
        table = {
            "pair": np.arange(size),
            "kind": kinds,
            "old": old,
            "new": new,
            "rate_moved": rate_moved,
            "notable": (kinds != REFRESHED) | rate_moved,
            "n_rows": np.bincount(self.owners[self.weights > 0], minlength=size),
            "share": np.bincount(self.owners, self.weights, size)
            / max(len(self.weights), 1),
        }
        order = np.lexsort((-self.shifts * at_leaf, kinds == REFRESHED, at_leaf))
        return in_order(table, order[kinds[order] != KEPT])

    def moves(self) -> dict[str, Array]:
        """Count the rows that change leaf, by their two leaves."""
        moved, size = self.changes_rule & (self.weights > 0), len(self.after.nodes)
        keys = self.before.leaves[moved] * size + self.after.leaves[moved]
        keys, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
        shares = np.bincount(codes, self.weights[moved]) / len(self.weights)
        old, new = np.divmod(keys, size)
        table = {"old": old, "new": new, "n_rows": counts, "share": shares}
        return in_order(table, np.argsort(-shares, kind="stable"))


def _in_common_terms(both: Predictions, trees: list[Nodes]) -> list[Nodes]:
    """Give two trees the same classes, and names to the features of an unnamed one."""
    old, new = trees
    named = old if old.named else new
    if named.complete and len(old.feature_names) == len(new.feature_names):
        names = named.feature_names
        trees = [t if t.named else t.renamed(names) for t in trees]
    return [
        nodes
        if nodes.classes is None
        else replace(
            nodes,
            classes=both.classes,
            value=both.places(nodes.classes)[nodes.value],
            probabilities=both.spread(nodes.probabilities, nodes.classes),
            observed=both.spread(nodes.observed, nodes.classes),
        )
        for nodes in trees
    ]


def _outputs(nodes: Nodes) -> Array | None:
    """Return each node's probabilities, or its value as one column."""
    return nodes.value[:, np.newaxis] if nodes.classes is None else nodes.probabilities


def _partings(pairs: list[Pair], before: Version, after: Version) -> Array:
    """Find the last pair that lies on both paths of each row."""
    olds, news, _, parents = map(np.array, zip(*pairs, strict=True))
    ends = []
    for version, paired in ((before, olds), (after, news)):
        nodes = version.nodes
        nearest = np.full(len(nodes), -1)
        nearest[paired] = np.arange(len(pairs))
        for level in nodes.levels:
            unpaired = level[nearest[level] < 0]
            nearest[unpaired] = nearest[nodes.parent[unpaired]]
        ends.append(nearest[version.leaves])
    first, second = ends
    # In preorder, the later of two pairs is never above the other.
    while (apart := first != second).any():
        later = np.maximum(first, second)
        first, second = (
            np.minimum(first, second),
            np.where(apart, parents[later], later),
        )
    return first
