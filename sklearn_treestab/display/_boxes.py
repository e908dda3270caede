"""A tree as labelled boxes, which both the plots and the report draw."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass, field, replace
from typing import Any

from sklearn_treestab.display._plot._canvas import columns_of
from sklearn_treestab.tree._export import branch_text, format_prediction
from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.utils._text import percent, plural

WHITE, FOLDED = "#ffffff", "#f0f1f3"
#: Orange to blue. The share is always written out too, so colour is never the only cue.
RECURRENCE = {
    "under 25%": "#f2a35e",
    "25 to 50%": "#fbd9b5",
    "50 to 75%": "#efede4",
    "75 to 90%": "#bcdaee",
    "90% or more": "#72b4e0",
}
RECURS_RELIABLY = 0.9
_STEPS = (0.25, 0.5, 0.75, RECURS_RELIABLY)


@dataclass
class Box:
    """One node. Boxes are kept in a list, each after its parent."""

    title: str
    details: tuple[str, ...] = ()
    #: The answer to the parent's split that leads here.
    edge: str = ""
    fill: str = WHITE
    #: "split", "leaf", or "folded" for what stands for hidden nodes.
    kind: str = "leaf"
    weight: float = 0.0
    edited: bool = False
    children: list[int] = field(default_factory=list)


def recurrence_boxes(nodes: Nodes, splits: Any, rules: Any) -> list[Box]:
    """Mark up a tree with its tables of splits and of rules."""
    wanted = "node", "recurrence", "same_feature"
    ids, recurrence, same = columns_of(splits, "splits", "split_stability", *wanted)
    wanted = "node", "n_rows", "jaccard"
    leaf_ids, rows, jaccard = columns_of(rules, "rules", "rule_stability", *wanted)
    places = {node: k for column in (ids, leaf_ids) for k, node in enumerate(column)}
    if set(ids) != set(nodes.ids[nodes.splits]) or places.keys() != set(nodes.ids):
        raise ValueError(
            "splits and rules do not list the nodes of tree. Pass whole tables, and "
            "the full-data tree of the same StabilityCV."
        )
    boxes = []
    for node in range(len(nodes)):
        k = places[nodes.ids[node]]
        if nodes.feature[node] == LEAF:
            box = Box(format_prediction(nodes, node), (plural(rows[k], "row"),))
            if rows[k]:
                box.details += (f"match {jaccard[k]:.2f}",)
        else:
            box = Box(_question(nodes, node), kind="split")
            box.details = (f"recurs in {percent(recurrence[k])}",)
            if same[k] < recurrence[k]:
                box.details += (f"{percent(same[k])} on this feature",)
            box.fill = list(RECURRENCE.values())[bisect_right(_STEPS, recurrence[k])]
        box.edge = _answer(nodes, node) if node else ""
        box.weight, box.children = nodes.weight[node], nodes.children(node).tolist()
        boxes.append(box)
    return boxes


def _question(nodes: Nodes, split: int) -> str:
    if len(nodes.children(split)) == 2:
        return branch_text(nodes, split, 0)
    return nodes.feature_names[nodes.feature[split]]


def _answer(nodes: Nodes, node: int) -> str:
    split, branch = int(nodes.parent[node]), nodes.branch[node]
    if len(nodes.children(split)) == 2:
        return "no" if branch else "yes"
    text = branch_text(nodes, split, branch).removeprefix(f"{_question(nodes, split)} ")
    return text.removeprefix("= ")


def fold(
    boxes: list[Box], max_depth: int, max_ends: float, max_branches: float
) -> list[list[Box]]:
    """Keep the top levels that fit, and say what is hidden. Return them level by level.

    ``children`` then holds positions in the next level.
    """
    size, edits = [1] * len(boxes), [int(box.edited) for box in boxes]
    for node in range(len(boxes) - 1, -1, -1):
        size[node] += sum(size[child] for child in boxes[node].children)
        edits[node] += sum(edits[child] for child in boxes[node].children)

    def hidden(tops: list[int]) -> str:
        edited = sum(edits[top] for top in tops)
        text = f"+ {plural(sum(size[top] for top in tops), 'node')}"
        return f"{text}, {edited:,} edited" if edited else text

    def shown_children(box: Box) -> list[Box]:
        if len(box.children) <= max_branches:
            return [replace(boxes[child]) for child in box.children]
        ranked = sorted(box.children, key=lambda child: -boxes[child].weight)
        rest = ranked[int(max_branches) - 1 :]
        kept = set(ranked) - set(rest)
        title = plural(len(rest), "more branch", "es")
        others = Box(title, (hidden(rest),), fill=FOLDED, kind="folded")
        return [*(replace(boxes[c]) for c in box.children if c in kept), others]

    levels, ends = [[replace(boxes[0])]], 1
    while len(levels) <= max_depth:
        families = [shown_children(box) for box in levels[-1]]
        ends += sum(len(family) - 1 for family in families if family)
        if not any(families) or (ends > max_ends and len(levels) > 1):
            break
        below: list[Box] = []
        for box, family in zip(levels[-1], families, strict=True):
            box.children = list(range(len(below), len(below) + len(family)))
            below += family
        levels.append(below)
    for box in levels[-1]:
        if box.children:
            box.details += (hidden(box.children),)
            box.kind, box.children = "folded", []
    return levels
