"""The cheapest mapping of two trees' nodes, as a list of named edits."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sklearn_treestab.inspection._diff_side import UNMAPPED, Side, content
from sklearn_treestab.inspection._edit_mapping import best_mapping
from sklearn_treestab.metrics._comparison import Comparison

#: A test that is stored differently but reads the same, at no cost. It is not shown.
RESTATED = "restated"
#: A cut or a value that differs only in digits which the models cannot resolve.
ROUNDING = "rounding"


@dataclass(frozen=True)
class Edit:
    """One change. A subtree lists all its nodes, with its root first."""

    kind: str
    cost: float
    old: tuple[int, ...] = ()
    new: tuple[int, ...] = ()


class Script:
    """The edits from tree ``a`` to tree ``b``, in the order in which they print."""

    def __init__(self, comparison: Comparison) -> None:
        self.distance, mapped = best_mapping(comparison)
        shapes = comparison.pair(0, 1)
        gappy = {s.nodes.feature_names[f] for s in shapes for f in s.nodes.gappy}
        a, b = self.a, self.b = Side(shapes[0], gappy), Side(shapes[1], gappy)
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
    """Group unmapped nodes, by their top: whole subtrees, and tests on their own."""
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
