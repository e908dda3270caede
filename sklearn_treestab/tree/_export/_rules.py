"""Trees as text: their paths, their splits and their outline."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from sklearn_treestab.tree._export._conditions import (
    Interval,
    Notation,
    Style,
    Subset,
    category_texts,
    name_text,
    quoted,
)
from sklearn_treestab.tree._export._rate_text import leaf_notes
from sklearn_treestab.tree._export._wording import Worded
from sklearn_treestab.tree._nodes import LEAF, Nodes, float32_bounds
from sklearn_treestab.utils._text import format_number

_MAX_INDENT = 32
_ROUNDED = " (rounded)"
YES_NO = ("yes", "no")


def format_prediction(nodes: Nodes, node: int) -> str:
    """Write what a node predicts."""
    prediction: Any = nodes.predictions(node)
    return format_number(prediction) if nodes.classes is None else str(prediction)


def leaf_title(nodes: Nodes, leaf: int) -> str:
    """Write a leaf's id, and its name if it has one."""
    name = nodes.annotations.names.get(leaf_id := int(nodes.ids[leaf]))
    return f"leaf {leaf_id}" + ("" if name is None else f" {quoted(name)}")


def _any_value(nodes: Nodes, split: int) -> Interval | Subset:
    return Subset() if split in nodes.branches else Interval()


_NOTATIONS: WeakKeyDictionary[Nodes, dict[int, Notation]] = WeakKeyDictionary()


def _notation(nodes: Nodes, feature: int) -> Notation:
    """Write a column of whole numbers as such, unless the model states plain halves."""
    known = _NOTATIONS.setdefault(nodes, {})
    if feature not in known:
        column = nodes.schema.columns[feature]
        own = (nodes.feature == feature) & np.isfinite(nodes.bound)
        bound, stated = nodes.bound[own], nodes.threshold[own]
        is_exact = (bound == stated) & (nodes.resolution[own] == 0)
        is_short = (stated % 0.5 == 0) & (bound >= stated)
        is_short &= is_exact | (bound == float32_bounds(stated)[0])
        whole = column.whole and not is_short.all()
        time_type = nodes.times.get(feature) if isinstance(nodes, Worded) else None
        is_time = (column.dtype or "").startswith(("datetime", "timedelta"))
        # Beyond this count lies only a threshold that parts off the missing times.
        if is_time and (np.abs(nodes.bound[own]) < 2.0**61).all():
            time_type = time_type or column.dtype
        known[feature] = Notation("uniform", time_type, whole, column.codes)
    return known[feature]


def _describe(
    nodes: Nodes,
    feature: int,
    condition: Interval | Subset,
    style: Style,
    may_be_missing: bool = True,
) -> str:
    name = name_text(nodes.feature_names[feature], style)
    show_missing = may_be_missing and feature in nodes.features_with_missing
    if isinstance(condition, Interval):
        notation = Notation(style) if style == "names" else _notation(nodes, feature)
        return condition.describe(name, show_missing, notation)
    closed = _covers_the_rows(nodes, feature, condition.inside + condition.outside)
    return condition.describe(name, show_missing, style, closed)


def _covers_the_rows(nodes: Nodes, feature: int, categories: Iterable[Any]) -> bool:
    """Say whether no row can have another category than these."""
    known = set(categories)
    if len(known) == 2 and all(isinstance(one, (bool, np.bool_)) for one in known):
        return True
    seen = nodes.seen.get(feature) if isinstance(nodes, Worded) else None
    return seen is not None and seen <= known


def _rounded_splits(nodes: Nodes) -> frozenset[int]:
    return nodes.rounded if isinstance(nodes, Worded) else frozenset()


def path_parts(
    nodes: Nodes, positions: Iterable[int], style: Style = "uniform"
) -> list[list[str]]:
    """List the conditions that lead to each of some nodes, one for each feature."""
    wanted, parents = list(map(int, positions)), nodes.parent.tolist()
    on_the_way = {0}
    for node in wanted:
        while node not in on_the_way:
            on_the_way.add(node)
            node = parents[node]
    found: dict[int, list[str]] = {node: [] for node in wanted}
    # For each depth of the present path: by feature and kind, a condition and its text.
    path: list[dict[tuple[int, bool], tuple[Interval | Subset, str]]] = [{}]
    for node in sorted(on_the_way)[1:]:
        del path[nodes.depths[node] :]
        split = parents[node]
        key = int(nodes.feature[split]), split in nodes.branches
        before = path[-1][key][0] if key in path[-1] else _any_value(nodes, split)
        after = before.narrowed(nodes, split, int(nodes.branch[node]))
        path.append(path[-1] | {key: (after, _describe(nodes, key[0], after, style))})
        if node in found:
            found[node] = [text for _, text in path[-1].values()]
    return [found[node] for node in wanted]


def path_conditions(
    nodes: Nodes, positions: Iterable[int], style: Style = "uniform"
) -> list[str]:
    """Describe the rows that reach each of some nodes."""
    positions = list(positions)
    below_rounded = np.zeros(len(nodes), dtype=bool)
    for split in _rounded_splits(nodes):
        below_rounded[split + 1 : nodes.ends[split]] = True
    return [
        (" and ".join(parts) or "always") + _ROUNDED * bool(below_rounded[node])
        for node, parts in zip(
            positions, path_parts(nodes, positions, style), strict=True
        )
    ]


def rule_texts(
    nodes: Nodes, leaves: Iterable[int], style: Style = "uniform"
) -> list[str]:
    """Write some leaves as rules, with what they predict."""
    leaves = list(leaves)
    conditions = path_conditions(nodes, leaves, style)
    return [
        (f"if {text} then " if leaf else "always ") + format_prediction(nodes, leaf)
        for leaf, text in zip(leaves, conditions, strict=True)
    ]


def _missing_values_reach(nodes: Nodes, split: int) -> bool:
    """Say whether no split above has sent the feature's missing values elsewhere."""
    feature, node = nodes.feature[split], split
    if feature not in nodes.features_with_missing or nodes.blends is not None:
        return True
    while node:
        node, branch = nodes.parent[node], nodes.branch[node]
        if nodes.feature[node] == feature and nodes.missing[node] not in (branch, -1):
            return False
    return True


def branch_text(nodes: Nodes, split: int, branch: int) -> str:
    """Describe the rows that take one branch of one split."""
    condition = _any_value(nodes, split).narrowed(nodes, split, int(branch))
    feature, may_be_missing = nodes.feature[split], _missing_values_reach(nodes, split)
    text = _describe(nodes, int(feature), condition, "uniform", may_be_missing)
    return text + _ROUNDED * (split in _rounded_splits(nodes))


def phrase_split(nodes: Nodes, split: int) -> tuple[str, list[str]]:
    """Return what a split asks, and the answer that leads to each child.

    Two branches are the "yes" and "no" of a condition. Where each category has its own
    branch, or there are more than two, the feature's name is answered by categories.
    """
    groups = nodes.branches.get(split)
    if groups is None:
        return branch_text(nodes, split, 0), list(YES_NO)
    if len(groups) == 2 and (len(groups[0]), len(groups[1])) != (1, 1):
        yes = int(nodes.unseen[split] == 0)  # ask for what the split lists
        return branch_text(nodes, split, yes), list(YES_NO[::-1] if yes else YES_NO)
    feature, known = int(nodes.feature[split]), list(chain.from_iterable(groups))
    texts = iter(category_texts(known, known, listed=True))
    answers = [
        [", ".join(next(texts) for _ in group)] * bool(group) for group in groups
    ]
    if (unseen := nodes.unseen[split]) >= 0 and not (
        groups[unseen] and _covers_the_rows(nodes, feature, known)
    ):
        answers[unseen].append("other")
    is_shown = feature in nodes.features_with_missing
    missing = nodes.missing[split]
    if missing >= 0 and is_shown and _missing_values_reach(nodes, split):
        answers[missing].append("missing")
    name = name_text(nodes.feature_names[feature], "uniform")
    return name, [" or ".join(answer) or "no value" for answer in answers]


def split_text(nodes: Nodes, split: int) -> str:
    """Put a split on one line: its condition, or its feature and all its branches."""
    return join_split(*phrase_split(nodes, split))


def join_split(question: str, answers: list[str]) -> str:
    """Put the result of :func:`phrase_split` on one line."""
    is_condition = set(answers) <= set(YES_NO)
    return question if is_condition else f"{question}: {' | '.join(answers)}"


def indent(depth: int) -> str:
    """Indent a line. Very deep lines state their depth, so text stays linear."""
    if depth <= _MAX_INDENT:
        return "|   " * depth
    return "|   " * _MAX_INDENT + f"[{depth}] "


def outline(nodes: Nodes) -> str:
    """Write the tree with one line per branch."""
    notes = iter(leaf_notes(nodes))

    def ending(node: int) -> str:
        if nodes.feature[node] != LEAF:
            return ""
        return f": {format_prediction(nodes, node)} ({next(notes)})"

    if len(nodes) == 1:
        return "always" + ending(0)
    lines = [
        indent(nodes.depths[node] - 1)
        + branch_text(nodes, int(nodes.parent[node]), nodes.branch[node])
        + ending(node)
        for node in range(1, len(nodes))
    ]
    twins = dict.fromkeys(twin_text(nodes, split) for split in nodes.twins)
    return "\n".join([*lines, *twins])


def twin_text(nodes: Nodes, split: int) -> str:
    """Say which other columns divide a split's rows just as it does."""
    names = [name_text(nodes.feature_names[k], "uniform") for k in nodes.twins[split]]
    more = f" and {len(names) - 3} more" * (len(names) > 3)
    return (
        f"Note: in these rows the split {split_text(nodes, split)} has an "
        f"exact twin in {', '.join(names[:3])}{more}. Only column order or the seed "
        "chose between them."
    )
