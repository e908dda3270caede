"""How alike two trees' splits are, position by position; after Briand et al."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from sklearn_treestab.metrics._outputs import ModelSet
from sklearn_treestab.metrics._structure._shapes import Shape
from sklearn_treestab.metrics._structure._tree_set import tree_set_of
from sklearn_treestab.utils import Array


class _Positions:
    """A tree's nodes by place, each with its share of the training rows."""

    def __init__(self, shape: Shape) -> None:
        nodes = shape.nodes
        if len(nodes) > 1 and not nodes.weight[0] > 0:
            raise ValueError(
                "'split_similarity' weighs splits by their training rows, and a tree "
                "has none. Give its leaves a 'weight', or use 'edit_distance'."
            )
        weights = nodes.weight[shape.order]
        self.share = (weights / weights[0]).tolist() if len(nodes) > 1 else [1.0]
        self.code = shape.code.tolist()
        self.children = shape.children
        #: The sum of the shares of a node's splits: its own, and all below it.
        self.mass = [s * (c >= 0) for s, c in zip(self.share, self.code, strict=True)]
        parents = shape.parent.tolist()
        for place in range(len(shape) - 1, 0, -1):
            self.mass[parents[place]] += self.mass[place]
        #: The children's categories, at splits with one branch per category.
        self.categories = {
            place: [nodes.branches[node][branch] for branch in shape.rankings[node]]
            for place, node in enumerate(shape.order.tolist())
            if node in shape.rankings
        }


def split_similarity(model_set: ModelSet, pairs: Array) -> Array:
    """Return the weighted mean of 1 − the cost between splits at the same position."""
    tree_set = tree_set_of(model_set, "cost", "ignore_empty")
    positions: dict[Shape, _Positions] = {}
    values = np.empty(len(pairs))
    for place, (first, second) in enumerate(pairs.tolist()):
        a, b = tree_set.pair(first, second)
        for shape in (a, b):
            if shape not in positions:
                positions[shape] = _Positions(shape)
        values[place] = _similarity(positions[a], positions[b], tree_set.costs(a, b))
    return values


def _similarity(a: _Positions, b: _Positions, costs: Any) -> float:
    alike = total = 0.0
    stack = [(0, 0)]
    while stack:
        x, y = stack.pop()
        if a.code[x] >= 0 and b.code[y] >= 0:
            weight = a.share[x] + b.share[y]
            total += weight
            alike += weight * (1 - costs.between(x, y))
            keys_a: Iterable[Any] = range(len(a.children[x]))
            keys_b: Iterable[Any] = range(len(b.children[y]))
            if a.code[x] == b.code[y] and x in a.categories and y in b.categories:
                keys_a, keys_b = a.categories[x], b.categories[y]
            partners = dict(zip(keys_b, b.children[y], strict=True))
            for key, child in zip(keys_a, a.children[x], strict=True):
                if key in partners:
                    stack.append((child, partners.pop(key)))
                else:
                    total += a.mass[child]
            for child in partners.values():
                total += b.mass[child]
        elif a.code[x] >= 0:
            total += a.mass[x] + b.share[y]
        elif b.code[y] >= 0:
            total += b.mass[y] + a.share[x]
    return alike / total if total else 0.0
