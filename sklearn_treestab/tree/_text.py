"""Trees and their paths as text."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import TypeAlias

from sklearn_treestab.tree._conditions import (
    Interval,
    Subset,
    any_value,
    format_number,
    format_prediction,
)
from sklearn_treestab.tree._nodes import LEAF, Nodes

#: One condition per (feature, whether it is tested as a category).
Box: TypeAlias = dict[tuple[int, bool], Interval | Subset]

_MAX_INDENT = 32


def leaf_boxes(nodes: Nodes) -> Iterator[Box]:
    """Yield each leaf's merged conditions, from left to right."""
    stack: list[tuple[int, Box]] = [(0, {})]
    while stack:
        node, box = stack.pop()
        if nodes.feature[node] == LEAF:
            yield box
            continue
        key = int(nodes.feature[node]), node in nodes.branches
        before = box.get(key) or any_value(nodes, node)
        for branch, child in reversed(list(enumerate(nodes.children(node).tolist()))):
            stack.append((child, box | {key: before.narrowed(nodes, node, branch)}))


def leaf_conditions(nodes: Nodes, gappy: Collection[int] | None = None) -> list[str]:
    """Describe each leaf's region. Missing values are mentioned for ``gappy``."""
    gappy = nodes.gappy if gappy is None else gappy
    # Leaves share most of their conditions with their neighbours.
    written: dict[tuple[int, Interval | Subset], str] = {}

    def write(feature: int, condition: Interval | Subset) -> str:
        if (feature, condition) not in written:
            name = nodes.feature_names[feature]
            written[feature, condition] = condition.describe(name, feature in gappy)
        return written[feature, condition]

    return [
        " and ".join(write(key[0], condition) for key, condition in box.items())
        or "always"
        for box in leaf_boxes(nodes)
    ]


def branch_text(nodes: Nodes, node: int, branch: int) -> str:
    """Describe the rows that take one branch of one test."""
    feature = nodes.feature[node]
    condition = any_value(nodes, node).narrowed(nodes, node, branch)
    return condition.describe(nodes.feature_names[feature], feature in nodes.gappy)


def indent(depth: int) -> str:
    """Indent a line. Very deep lines state their depth, so text stays linear."""
    if depth <= _MAX_INDENT:
        return "|   " * depth
    return "|   " * _MAX_INDENT + f"[{depth}] "


def outline(nodes: Nodes) -> str:
    """Write the tree with one line per branch."""

    def leaf(node: int) -> str:
        weight = format_number(round(nodes.weight[node], 2) or nodes.weight[node])
        return f": {format_prediction(nodes, node)} ({weight})"

    if len(nodes) == 1:
        return "always" + leaf(0)
    return "\n".join(
        indent(nodes.depths[node] - 1)
        + branch_text(nodes, int(nodes.parent[node]), nodes.branch[node])
        + (leaf(node) if nodes.feature[node] == LEAF else "")
        for node in range(1, len(nodes))
    )
