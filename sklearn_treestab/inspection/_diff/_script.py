"""The cheapest mapping of two trees' nodes, as a list of named edits."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_treestab.metrics._structure._edit_distance import align_two
from sklearn_treestab.metrics._structure._shapes import Shape, walk
from sklearn_treestab.metrics._structure._tree_set import TreeSet
from sklearn_treestab.tree._export._rules import (
    format_prediction,
    join_split,
    phrase_split,
)
from sklearn_treestab.tree._export._wording import (
    Rows,
    Worded,
    with_rounded,
    worded_for,
)
from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import plain

UNMAPPED = NO_EDIT = -1
#: A split that is stored differently but reads the same, at no cost. It is not shown.
RESTATED = "restated"
#: A threshold or a value that differs only in digits which the models cannot resolve.
ROUNDING = "rounding"


def kind_in_words(kind: str) -> str:
    """Put a released value of ``edits["kind"]`` in the words of all printed text."""
    return kind.replace("test", "split").replace("cut", "threshold")


class Side:
    """A tree, truncated at ``max_depth``. Arrays and lists are by node."""

    def __init__(
        self,
        nodes: Nodes,
        worded: Worded,
        rankings: dict[int, list[int]],
        counts: Array,
        rounded: Worded | None = None,
    ) -> None:
        self.nodes, self.worded, self.rankings = nodes, worded, rankings
        #: The tree as it is printed. Edits are named by the exact one, ``worded``.
        self.shown = worded if rounded is None else rounded
        #: All nodes in the preorder in which they are compared and printed.
        self.order: Array = walk(nodes, rankings)[0]
        #: False for the nodes that ``ignore_empty`` leaves out.
        self.counts = counts
        #: The node of the other tree that each one is kept or changed as.
        self.partner = np.full(len(nodes), UNMAPPED)
        #: The position, in the script, of the edit that touches each node.
        self.edit = np.full(len(nodes), NO_EDIT)
        #: A split's question or a leaf's prediction, and the answer that leads to it.
        self.text, self.answer = [""] * len(nodes), [""] * len(nodes)
        for node in range(len(nodes)):
            if nodes.feature[node] == LEAF:
                self.text[node] = format_prediction(nodes, node)
            else:
                self.text[node], answers = phrase_split(worded, node)
                for child, answer in zip(nodes.children(node), answers, strict=True):
                    self.answer[child] = answer

    def state(self) -> dict[str, Any]:
        """Return what makes a side, as plain data."""
        trees = {"nodes": self.nodes.state(), "worded": self.worded.state()}
        if self.shown is not self.worded:
            trees["rounded"] = self.shown.state()
        return trees | {"rankings": self.rankings, "counts": self.counts}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Side:
        """Undo :meth:`state`."""
        trees = Nodes(**state["nodes"]), Worded(**state["worded"])
        rounded = Worded(**state["rounded"]) if "rounded" in state else None
        return cls(*trees, state["rankings"], state["counts"], rounded)

    def round_texts(self) -> None:
        """Write the thresholds that are shown rounded."""
        for split in self.shown.rounded:
            self.text[split] = phrase_split(self.shown, split)[0]

    def children(self, node: int) -> list[int]:
        """Return a node's children in the order in which they are compared."""
        children = self.nodes.children(node).tolist()
        return [children[k] for k in self.rankings.get(node, range(len(children)))]

    def describe(self, node: int) -> str:
        """Put a node in words, with its branches unless they are yes and no."""
        return join_split(
            self.text[node], [self.answer[c] for c in self.children(node)]
        )


def mentioning(nodes: Nodes, names: Any) -> Worded:
    """Word a tree so that it mentions the missing values of the named features."""
    features = (k for k, name in enumerate(nodes.feature_names) if name in names)
    worded = nodes if isinstance(nodes, Worded) else Worded(**nodes.state())
    return replace(worded, features_with_missing=frozenset(features))


def content(nodes: Nodes, node: int) -> tuple[str | None, Any]:
    """Return a split's feature and threshold or branches, or None and a prediction."""
    if nodes.feature[node] == LEAF:
        return None, plain(nodes.predictions(node))
    name = nodes.feature_names[nodes.feature[node]]
    return name, nodes.branches.get(node, float(nodes.threshold[node]))


@dataclass(frozen=True)
class Edit:
    """One change. A subtree lists all its nodes, with its root first."""

    kind: str
    cost: float
    old: tuple[int, ...] = ()
    new: tuple[int, ...] = ()


class Script:
    """The edits from tree ``a`` to tree ``b``, in the order in which they print."""

    def __init__(
        self,
        a: Side,
        b: Side,
        distance: float,
        mapped: list[tuple[int, int, float]],
        has_rows: bool,
    ) -> None:
        self.a, self.b, self.distance = a, b, distance
        #: The pairs of nodes that are kept or changed, with their costs.
        self.mapped, self.has_rows = mapped, has_rows
        costs = {}
        for old, new, cost in mapped:
            a.partner[old], b.partner[new], costs[old] = new, old, cost
        #: Both trees' nodes, merged: (old, new), with UNMAPPED where one is alone.
        self.lines = _merge(a, b)
        removed, added = _unmapped_groups(a), _unmapped_groups(b)
        self.edits: list[Edit] = []
        for old, new in self.lines:
            if old in removed:
                kind, group = removed[old]
                self._add(Edit(f"{kind} removed", float(len(group)), old=tuple(group)))
            elif new in added:
                kind, group = added[new]
                self._add(Edit(f"{kind} added", float(len(group)), new=tuple(group)))
            elif old in costs and (change := self._change(old, new, costs[old])):
                self._add(Edit(change, costs[old], (old,), (new,)))
        a.round_texts()
        b.round_texts()

    @classmethod
    def cheapest(
        cls, tree_set: TreeSet, X: Any, round_on: list[Array] | None
    ) -> Script:
        """Find the script between a set's first two trees, worded for any rows.

        Given the leaves that the rows reach in each tree, thresholds are rounded.
        """
        distance, mapped = best_mapping(tree_set)
        shapes = tree_set.pair(0, 1)
        a, b = trees = [shape.nodes for shape in shapes]
        names = _names_with_missing(trees)
        if X is not None:
            # A changed route is an edit even if these rows have no missing value.
            names &= {
                a.feature_names[a.feature[old]]
                for old, new, _ in mapped
                if content(a, old)[0] == content(b, new)[0]
                and a.missing[old] != b.missing[new]
            }
            rows = Rows(X)
            trees = [worded_for(nodes, rows) for nodes in trees]
            names |= _names_with_missing(trees)
        sides = []
        for place, (shape, nodes) in enumerate(zip(shapes, trees, strict=True)):
            worded, rankings = mentioning(nodes, names), dict(shape.rankings)
            counts = np.isin(np.arange(len(nodes)), shape.order)
            short = with_rounded(worded, (X, round_on[place])) if round_on else None
            sides.append(Side(shape.nodes, worded, rankings, counts, short))
        return cls(sides[0], sides[1], distance, mapped, X is not None)

    def state(self) -> dict[str, Any]:
        """Return what makes a script, as plain data."""
        state = {key: getattr(self, key) for key in ("distance", "mapped", "has_rows")}
        return state | {"a": self.a.state(), "b": self.b.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Script:
        """Undo :meth:`state`."""
        state = state | {key: Side.from_state(state[key]) for key in "ab"}
        return cls(**state)

    def is_within(self, edit: Edit, tolerance: float) -> bool:
        """Say whether an edit only moves a leaf's value, and by no more than this."""
        if edit.kind != "value changed":
            return False
        before, after = self.a.nodes.value[edit.old[0]], self.b.nodes.value[edit.new[0]]
        return bool(abs(after - before) <= tolerance)

    def hangs_elsewhere(self, old: int, new: int) -> bool:
        """Say whether a node hangs from another split or another branch."""
        a, b = self.a, self.b
        if old == 0 or new == 0:
            return old != new
        same_parent = a.partner[a.nodes.parent[old]] == b.nodes.parent[new]
        return not same_parent or not self._read_alike(a.answer[old], b.answer[new])

    def _read_alike(self, first: str, second: str) -> bool:
        """Compare texts. Where unseen categories go counts only if rows have any."""
        if self.has_rows:
            return first == second
        return first.replace(" or other", "") == second.replace(" or other", "")

    def _add(self, edit: Edit) -> None:
        self.a.edit[list(edit.old)] = self.b.edit[list(edit.new)] = len(self.edits)
        self.edits.append(edit)

    def _change(self, old: int, new: int, cost: float) -> str | None:
        """Name the change between two mapped nodes, if there is one."""
        a, b = self.a.nodes, self.b.nodes
        (was, before), (now, after) = content(a, old), content(b, new)
        if was != now:
            if was is None or now is None:
                return "leaf became a test" if was is None else "test became a leaf"
            return "feature replaced"
        reads_alike = self._read_alike(self.a.describe(old), self.b.describe(new))
        if before == after and cost == 0:
            # One library sends a row on the threshold left, and another right.
            tie = was is not None and old not in a.branches
            tie = tie and (a.bound[old] < before) != (b.bound[new] < after)
            rerouted = old in a.branches or tie or self._reroutes_missing(old, new)
            return "routing changed" if rerouted and not reads_alike else None
        if was is None:
            if a.classes is not None:
                return "class changed"
            return ROUNDING if reads_alike and cost < 1e-4 else "value changed"
        if old in a.branches and new in b.branches:
            return RESTATED if reads_alike and cost == 0 else "categories changed"
        if old in a.branches or new in b.branches:
            return "test replaced"
        blurred = abs(before - after) <= a.resolution[old] + b.resolution[new]
        if not (reads_alike or blurred) or cost >= 1e-4:
            return "cut moved"
        return "routing changed" if self._reroutes_missing(old, new) else ROUNDING

    def _reroutes_missing(self, old: int, new: int) -> bool:
        a, b = self.a.worded, self.b.worded
        if not np.array_equal(a.sentinel[old], b.sentinel[new], equal_nan=True):
            return True
        matters = a.feature[old] in a.features_with_missing
        matters = matters or not np.isnan(a.sentinel[old])
        return bool(matters and a.missing[old] != b.missing[new])


def _names_with_missing(trees: list[Nodes]) -> set[str]:
    return {one.feature_names[k] for one in trees for k in one.features_with_missing}


def _merge(a: Side, b: Side) -> list[tuple[int, int]]:
    """Interleave the two preorders, which a mapping never crosses."""
    lines = []
    news = iter(b.order[b.counts[b.order]].tolist())
    for old in a.order[a.counts[a.order]].tolist():
        if a.partner[old] != UNMAPPED:
            while (new := next(news)) != a.partner[old]:
                lines.append((UNMAPPED, new))
        lines.append((old, int(a.partner[old])))
    return lines + [(UNMAPPED, new) for new in news]


def _unmapped_groups(side: Side) -> dict[int, tuple[str, list[int]]]:
    """Group unmapped nodes, by their top: whole subtrees, and splits on their own."""
    parents = side.nodes.parent.tolist()
    holds_mapped = (side.partner != UNMAPPED).tolist()
    for node in range(len(parents) - 1, 0, -1):
        holds_mapped[parents[node]] |= holds_mapped[node]
    groups: dict[int, list[int]] = {}
    top: dict[int, int] = {}
    for node in np.flatnonzero(side.counts & (side.partner == UNMAPPED)).tolist():
        if not holds_mapped[node]:
            top[node] = top.get(parents[node], node)
        groups.setdefault(top.get(node, node), []).append(node)
    return {
        node: (
            "test" if holds_mapped[node] else "subtree" if group[1:] else "leaf",
            group,
        )
        for node, group in groups.items()
    }


def best_mapping(tree_set: TreeSet) -> tuple[float, list[tuple[int, int, float]]]:
    """Return the first two trees' distance, and the nodes it maps with their costs."""
    a, b = tree_set.pair(0, 1)
    costs, alignment = align_two(tree_set)
    pairs, pending = [], [(len(a), len(b))]
    while pending:
        for x, y, is_pending in alignment.trace(*pending.pop()):
            pairs.append((x, y))
            if is_pending:
                pending.append((x, y))
    xs, ys = sorted(x for x, _ in pairs), sorted(y for _, y in pairs)
    _keep_leaves_in_place(a, b, xs, ys, costs.between)
    _keep_leaves_in_place(b, a, ys, xs, lambda y, x: costs.between(x, y))
    return alignment.distance(), [
        (int(a.order[x]), int(b.order[y]), float(costs.between(x, y)))
        for x, y in zip(xs, ys, strict=True)
    ]


def _keep_leaves_in_place(
    a: Shape, b: Shape, xs: list[int], ys: list[int], cost: Callable[[int, int], float]
) -> None:
    """Map a leaf to the same branch of its parent's partner, where that costs the same.

    ``xs`` and ``ys`` are the mapped places, which both ascend. ``ys`` is changed.
    """
    partner, parents = dict(zip(xs, ys, strict=True)), a.parent.tolist()
    below_a, below_b = a.children, b.children
    branch = {child: k for children in below_a for k, child in enumerate(children)}
    # A leaf that gives way can free its neighbour, on either side.
    for k in (*range(len(xs)), *reversed(range(len(xs)))):
        x, y = xs[k], ys[k]
        if below_a[x] or below_b[y] or parents[x] not in partner:
            continue
        siblings = below_b[partner[parents[x]]]
        if branch[x] < len(siblings) and not below_b[home := siblings[branch[x]]]:
            fits = ys[k - 1] < home and (k + 1 == len(ys) or home < ys[k + 1])
            if fits and cost(x, home) == cost(x, y):
                ys[k] = home
