"""One of the two trees of a diff: the order of its nodes, and their words."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from sklearn_treestab._data import Array, plain
from sklearn_treestab.metrics._shapes import Shape, walk
from sklearn_treestab.tree._conditions import any_value, format_prediction
from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.tree._text import Box

UNMAPPED = NO_EDIT = -1


class Side:
    """A tree, cut at ``max_depth``. Arrays and lists are indexed like ``nodes``.

    Missing values are mentioned for the features that ``gappy`` names.
    """

    def __init__(self, shape: Shape, gappy: Collection[str]) -> None:
        nodes = self.nodes = shape.nodes
        self.gappy, self.rankings = gappy, shape.rankings
        #: All nodes in the preorder in which they are compared and printed.
        self.order: Array = walk(nodes, shape.rankings)[0]
        #: False for the nodes that ``ignore_empty`` leaves out.
        self.counts = np.zeros(len(nodes), dtype=bool)
        self.counts[shape.order] = True
        #: The node of the other tree that each one is kept or changed as.
        self.partner = np.full(len(nodes), UNMAPPED)
        #: The position, in the script, of the edit that touches each node.
        self.edit = np.full(len(nodes), NO_EDIT)
        #: A test's question or a leaf's prediction, and the answer that leads to it.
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
            yes = int(nodes.unseen[node] == 0)  # ask for what the test lists
            condition = any_value(nodes, node).narrowed(nodes, node, yes)
            question = condition.describe(name, name in self.gappy)
            return question, ["no", "yes"] if yes else ["yes", "no"]
        answers = [", ".join(map(str, group)) or "other" for group in groups]
        if name in self.gappy and nodes.missing[node] >= 0:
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
                    condition.describe(name, name in self.gappy)
                    for name, condition in zip(names, box.values(), strict=True)
                ]
                found[node] = " and ".join(parts) or "always"
            key = int(nodes.feature[node]), node in nodes.branches
            before = box.get(key) or any_value(nodes, node)
            for branch, child in enumerate(nodes.children(node).tolist()):
                stack.append((child, box | {key: before.narrowed(nodes, node, branch)}))
        return found


def content(nodes: Nodes, node: int) -> tuple[str | None, Any]:
    """Return a test's feature and its cut or branches, or None and a prediction."""
    if nodes.feature[node] == LEAF:
        return None, plain(nodes.predictions(node))
    name = nodes.feature_names[nodes.feature[node]]
    return name, nodes.branches.get(node, float(nodes.threshold[node]))
