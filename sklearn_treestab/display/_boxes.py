"""A tree as labelled boxes, which both the plots and the reports draw."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sklearn_treestab.display._plot._canvas import columns_of
from sklearn_treestab.inspection._resamples import Resamples
from sklearn_treestab.inspection._significance._verdicts import ALPHA, Trial
from sklearn_treestab.tree._export._rate_text import class_text, write_rates
from sklearn_treestab.tree._export._rules import (
    format_prediction,
    leaf_title,
    phrase_split,
)
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.utils import Array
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
#: A split on noise can recur often, so one that fails its test gets no such colour.
UNPROVEN, _UNPROVEN_FILL = "not shown to be real", "#d0d2d6"
_RATE_ENDS = "rate", "rate_low", "rate_high"
EDITS = {"kept": WHITE, "changed": "#f7ee9c", "removed": "#f2a35e", "added": "#72b4e0"}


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
    #: A leaf's rate and the ends of its interval, on a scale from 0 to 1.
    bar: tuple[float, ...] = ()
    #: A leaf's id, and its name if it has one.
    name: str = ""


def check_names(names: Any) -> list[str]:
    """Return the titles of two trees."""
    if isinstance(names, str) or not hasattr(names, "__len__") or len(names) != 2:
        raise ValueError(f"names must hold two titles; got {names!r}.")
    return [str(name) for name in names]


def plain_boxes(nodes: Nodes) -> list[Box]:
    """Put each node in words, in preorder."""
    boxes = [Box("", weight=weight) for weight in nodes.weight]
    for leaf in nodes.leaves.tolist():
        boxes[leaf].name = leaf_title(nodes, leaf)
        boxes[leaf].title = format_prediction(nodes, leaf)
        if nodes.classes is not None:
            boxes[leaf].title = class_text(nodes.classes[nodes.value[leaf]])
    for split in nodes.splits.tolist():
        box = boxes[split]
        box.title, answers = phrase_split(nodes, split)
        box.kind, box.children = "split", nodes.children(split).tolist()
        for child, answer in zip(box.children, answers, strict=True):
            boxes[child].edge = answer
    return boxes


def trial_of(resamples: Resamples) -> Trial:
    """Prepare to test an evaluation's tree on its own rows, weights and groups."""
    data, model = resamples.data, resamples.full.model
    return Trial(model, data.X, data.y, ALPHA, data.weights, data.groups, 0)


def recurrence_key(significance: Any) -> tuple[str, dict[str, str]]:
    """Return the title and the colours of the key to :func:`recurrence_boxes`."""
    if significance is None:
        return "Split recurs in:", RECURRENCE
    return "A real split recurs in:", RECURRENCE | {UNPROVEN: _UNPROVEN_FILL}


def recurrence_boxes(
    nodes: Nodes, splits: Any, rules: Any, significance: Any = None
) -> list[Box]:
    """Mark up a tree with its tables of splits, of rules and of verdicts."""
    boxes, ids = plain_boxes(nodes), nodes.ids[nodes.splits]
    wanted = "recurrence", "same_feature"
    shares = _by_node(ids, splits, "splits", "split_stability", *wanted)
    for split, recurrence, same in zip(nodes.splits, *shares, strict=True):
        box = boxes[split]
        box.details = (f"recurs in {percent(recurrence)}",)
        if same < recurrence:
            box.details += (f"{percent(same)} on this feature",)
        box.fill = list(RECURRENCE.values())[bisect_right(_STEPS, recurrence)]
    if significance is not None:
        (real,) = _by_node(
            ids, significance, "significance", "split_significance", "real"
        )
        for split, is_real in zip(nodes.splits, real, strict=True):
            box = boxes[split]
            box.details = ("real" if is_real else UNPROVEN, *box.details)
            box.fill = box.fill if is_real else _UNPROVEN_FILL
    _mark_leaves([boxes[leaf] for leaf in nodes.leaves], nodes, rules)
    return boxes


def _mark_leaves(boxes: list[Box], nodes: Nodes, rules: Any) -> None:
    def columns(*wanted: str) -> list[Array]:
        return _by_node(
            nodes.ids[nodes.leaves], rules, "rules", "rule_stability", *wanted
        )

    for box, rows, match in zip(boxes, *columns("n_rows", "jaccard"), strict=True):
        box.details = (plural(rows, "row"),)
        if rows:
            box.details += (f"match {match:.2f}",)
    names = [name for name in ("rate_of", *_RATE_ENDS) if name in rules]
    if not names:  # a table from release 0.1.0
        return
    rates = dict(zip(names, columns(*names), strict=True))
    for box, text, bar in zip(boxes, write_rates(rates), _bars(rates), strict=True):
        if text:
            box.details, box.bar = (*box.details, text), bar


def _bars(rates: dict[str, Array]) -> list[tuple[float, ...]]:
    """Put rates and their intervals on one scale, which starts at 0 where it can."""
    ends = np.column_stack([rates[name] for name in _RATE_ENDS])
    known = np.append(ends[np.isfinite(ends)], 0)
    return list(map(tuple, (ends - known.min()) / (np.ptp(known) or 1)))


def _by_node(
    ids: Array, table: Any, name: str, source: str, *wanted: str
) -> list[Array]:
    """Return columns of a table, with one entry for each of ``ids``."""
    listed, *columns = columns_of(table, name, source, "node", *wanted)
    if sorted(listed) != sorted(ids):
        raise ValueError(
            f"The rows of {name} do not list the nodes of tree. Pass whole tables, and "
            "the full-data tree of the same StabilityCV."
        )
    order = np.argsort(listed)[np.argsort(np.argsort(ids))]
    return [column[order] for column in columns]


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
