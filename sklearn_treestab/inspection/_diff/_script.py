"""The cheapest mapping of two trees' nodes, as a list of named edits."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_treestab.metrics._structure._edit_distance import align_two
from sklearn_treestab.metrics._structure._shapes import Shape, walk
from sklearn_treestab.metrics._structure._tree_set import TreeSet
from sklearn_treestab.tree._export import Box, any_value, format_prediction
from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import plain

UNMAPPED = NO_EDIT = -1
#: A split that is stored differently but reads the same, at no cost. It is not shown.
RESTATED = "restated"
#: A threshold or a value that differs only in digits which the models cannot resolve.
ROUNDING = "rounding"


class Side:
    """A tree, truncated at ``max_depth``. Arrays and lists are indexed like ``nodes``.

    Missing values are mentioned for the features that ``features_with_missing`` names.
    """

    def __init__(self, shape: Shape, features_with_missing: Collection[str]) -> None:
        nodes = self.nodes = shape.nodes
        self.features_with_missing, self.rankings = (
            features_with_missing,
            shape.rankings,
        )
        #: All nodes in the preorder in which they are compared and printed.
        self.order: Array = walk(nodes, shape.rankings)[0]
        #: False for the nodes that ``ignore_empty`` leaves out.
        self.counts = np.zeros(len(nodes), dtype=bool)
        self.counts[shape.order] = True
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
                self.text[node], answers = self._question(node)
                for child, answer in zip(nodes.children(node), answers, strict=True):
                    self.answer[child] = answer

    def _question(self, node: int) -> tuple[str, list[str]]:
        nodes = self.nodes
        name = nodes.feature_names[nodes.feature[node]]
        groups = nodes.branches.get(node)
        if groups is None or (len(groups) == 2 and node not in self.rankings):
            yes = int(nodes.unseen[node] == 0)  # ask for what the split lists
            condition = any_value(nodes, node).narrowed(nodes, node, yes)
            question = condition.describe(name, name in self.features_with_missing)
            return question, ["no", "yes"] if yes else ["yes", "no"]
        answers = [", ".join(map(str, group)) or "other" for group in groups]
        if name in self.features_with_missing and nodes.missing[node] >= 0:
            answers[nodes.missing[node]] += " or missing"
        return name, answers

    def children(self, node: int) -> list[int]:
        """Return a node's children in the order in which they are compared."""
        children = self.nodes.children(node).tolist()
        return [children[k] for k in self.rankings.get(node, range(len(children)))]

    def describe(self, node: int) -> str:
        """Put a node in words, with its branches unless they are yes and no."""
        children = self.children(node)
        if not children or (len(children) == 2 and node not in self.rankings):
            return self.text[node]
        return f"{self.text[node]}: {' | '.join(self.answer[c] for c in children)}"

    def conditions(self, wanted: Collection[int]) -> dict[int, str]:
        """Describe the rows that reach each of the wanted nodes."""
        nodes, found = self.nodes, {}
        stack: list[tuple[int, Box]] = [(0, {})]
        while stack:
            node, box = stack.pop()
            if node in wanted:
                names = (nodes.feature_names[feature] for feature, _ in box)
                parts = [
                    condition.describe(name, name in self.features_with_missing)
                    for name, condition in zip(names, box.values(), strict=True)
                ]
                found[node] = " and ".join(parts) or "always"
            key = int(nodes.feature[node]), node in nodes.branches
            before = box.get(key) or any_value(nodes, node)
            for branch, child in enumerate(nodes.children(node).tolist()):
                stack.append((child, box | {key: before.narrowed(nodes, node, branch)}))
        return found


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

    def __init__(self, tree_set: TreeSet) -> None:
        self.distance, mapped = best_mapping(tree_set)
        shapes = tree_set.pair(0, 1)
        features_with_missing = {
            s.nodes.feature_names[f]
            for s in shapes
            for f in s.nodes.features_with_missing
        }
        a, b = self.a, self.b = (
            Side(shapes[0], features_with_missing),
            Side(shapes[1], features_with_missing),
        )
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
        reads_alike = self.a.describe(old) == self.b.describe(new)
        if before == after and cost == 0:
            rerouted = old in a.branches or a.missing[old] != b.missing[new]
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
        return ROUNDING if (reads_alike or blurred) and cost < 1e-4 else "cut moved"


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
