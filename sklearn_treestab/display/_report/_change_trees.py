"""The parts of a change report that two single trees have: changes, boxes and moves."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_treestab.display._boxes import EDITS, Box, plain_boxes
from sklearn_treestab.display._report._page import LISTED_ROWS, rows_of
from sklearn_treestab.inspection._change._performance import Performance
from sklearn_treestab.inspection._change._versions import Versions
from sklearn_treestab.metrics import adjusted_region_score
from sklearn_treestab.metrics._structure._walk import (
    GROWN,
    KEPT,
    MOVED,
    PRUNED,
    RELABELLED,
    REPLACED,
    REROUTED,
)
from sklearn_treestab.tree import as_tree
from sklearn_treestab.tree._export._rate_text import class_text, rate_texts, share_text
from sklearn_treestab.tree._export._rules import path_conditions, split_text
from sklearn_treestab.tree._export._wording import worded_for
from sklearn_treestab.tree._nodes import LEAF
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._text import in_order, plural, short_number

#: The colours of a change to a whole subtree: in the old tree, and in the new.
_FILLS = {REPLACED: ("removed", "added"), PRUNED: ("removed", "changed")}
_FILLS[GROWN] = "changed", "added"
_COUNTED = {
    MOVED: ("threshold", "moved"),
    REROUTED: ("split", "changed in routing"),
    REPLACED: ("subtree", "replaced"),
    PRUNED: ("subtree", "pruned"),
    GROWN: ("subtree", "grown"),
    RELABELLED: ("label", "changed"),
}


class TreeChanges:
    """What ``change_trees.html`` shows. A ``side`` is 0 for the old tree, or 1.

    A ``place`` is the column of the class that the page speaks of, if there are two.
    """

    colours = EDITS

    def __init__(self, versions: Versions, performance: Performance | None) -> None:
        self.versions, self.both = versions, versions.both
        self.sides = versions.before, versions.after
        self.changes = changes = versions.changes()
        changes["number"] = np.arange(len(changes["kind"])) + 1
        changes["reaching"] = versions.rows_at(versions.before)[changes["old"]]
        # Rates that were fitted to the rows given move in leaves that did not change.
        if performance and performance.basis != "rows":
            parts = versions.owners, len(versions.pairs)
            changes["gain"] = performance.gains(performance.saved, *parts).T[
                changes["pair"]
            ]
        #: The trees as they are shown: with the rates of the rows given, if any.
        self.trees = []
        for side, key in zip(self.sides, ("old", "new"), strict=True):
            nodes = versions.observed(side) if performance else side.nodes
            nodes = nodes if self.both.X is None else worded_for(nodes, self.both.X)
            rerouted = nodes.feature[changes[key][changes["kind"] == REROUTED]]
            with_missing = nodes.features_with_missing | set(rerouted.tolist())
            self.trees.append(replace(nodes, features_with_missing=with_missing))
        self.plain = [plain_boxes(nodes) for nodes in self.trees]
        #: The columns that each tree splits on.
        self.used = [
            sorted({nodes.feature_names[k] for k in nodes.feature[nodes.splits]})
            for nodes in self.trees
        ]
        #: Whether the rows given seem to be each version's training rows.
        self.fitted_on_rows = [
            self.both.X is not None and versions.was_fitted_on_rows(side)
            for side in self.sides
        ]
        counts, old = Counter(changes["kind"].tolist()), self.trees[0]
        self.done = [
            f"{plural(counts[kind], noun)} {verb}"
            for kind, (noun, verb) in _COUNTED.items()
            if counts[kind]
        ]
        self.n_splits = len(old.splits)
        self.n_kept = sum(
            p.kind == KEPT and old.feature[p.old] != LEAF for p in versions.pairs
        )

    def with_rules(self, table: dict[str, Array]) -> dict[str, Any]:
        """Add the rules of the nodes in the columns "old" and "new", where listed."""
        return table | {
            f"{key}_rule": path_conditions(nodes, table[key][:LISTED_ROWS])
            for nodes, key in zip(self.trees, ("old", "new"), strict=True)
        }

    def split(self, side: int, node: int, kind: str) -> tuple[str, int] | None:
        """Write a split, and count those below it that share its change."""
        nodes = self.trees[side]
        if nodes.feature[node] == LEAF:
            return None
        below = np.sum(nodes.feature[node + 1 : nodes.ends[node]] != LEAF)
        return split_text(nodes, node), int(below) * (kind in _FILLS)

    def outputs(self, side: int, leaf: int, place: int) -> list[str]:
        """Write a leaf's probability, and its recorded rate if that is another."""
        nodes = self.sides[side].nodes
        if nodes.classes is None:
            mean = None if nodes.observed is None else nodes.observed[leaf, 0]
            if mean is not None and abs(mean - nodes.value[leaf]) > 1e-3 * abs(mean):
                return [f"mean in training {short_number(mean)}"]
            return []
        place = place if len(nodes.classes) == 2 else nodes.value[leaf]
        own, seen = (
            ""
            if shares is None or np.isnan(shares[leaf, place])
            else share_text(shares[leaf, place])
            for shares in (nodes.probabilities, nodes.observed)
        )
        texts = [f"{own} probability of {class_text(nodes.classes[place])}"] * bool(own)
        return texts + [f"{seen} in training"] * (bool(own and seen) and seen != own)

    def boxes(self, side: int, place: int) -> list[Box]:
        """Mark up a tree with its outputs, its observed rates and its changes."""
        nodes, boxes = self.trees[side], [replace(box) for box in self.plain[side]]
        fresh = self.both.target is not None and not self.fitted_on_rows[side]
        rates = rate_texts(nodes, nodes.leaves, fresh=fresh)
        for leaf, rate in zip(nodes.leaves, rates, strict=True):
            rows = (
                "" if nodes.n_rows is None else plural(round(nodes.n_rows[leaf]), "row")
            )
            details = (
                *self.outputs(side, leaf, place)[:1],
                rows,
                rate and f"observed {rate}",
            )
            boxes[leaf].details = tuple(filter(None, details))
        for change in rows_of(in_order(self.changes, self.changes["notable"]), None):
            top, kind = change["new" if side else "old"], change["kind"]
            fill = EDITS[_FILLS.get(kind, ("changed", "changed"))[side]]
            for box in boxes[top : nodes.ends[top] if kind in _FILLS else top + 1]:
                box.fill, box.edited = fill, True
            boxes[top].details += (f"change {change['number']}: {kind}",)
        return boxes

    def likeness(self) -> float:
        """Return the adjusted_region of the two trees on the rows given."""
        regions = (side.leaves for side in self.sides)
        return adjusted_region_score(*regions, sample_weight=self.both.weights)

    def update(self) -> dict[str, Array] | None:
        """Return an anchored tree's own reasons, if it started from the old version."""
        before, core = self.both.views[0].model, self.both.views[1].parts.core
        if getattr(core, "previous_", None) != as_tree(before):
            return None
        done = core.changes_["action"] != "kept"
        return in_order(core.changes_, done) if done.any() else None
