"""One update from end to end: the new tree, and the table of its changes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_treestab.learners._anchored._candidates import Candidates
from sklearn_treestab.learners._anchored._choice import (
    CHANGES,
    CHURN,
    HOLD,
    LEAVES,
    SPLIT,
    Chooser,
)
from sklearn_treestab.learners._anchored._grower import Grower
from sklearn_treestab.learners._anchored._losses import Routed
from sklearn_treestab.learners._anchored._memory import Memory
from sklearn_treestab.learners._anchored._outputs import Outputs, make_monotone
from sklearn_treestab.tree._export._rules import (
    format_prediction,
    path_conditions,
    split_text,
)
from sklearn_treestab.tree._nodes import LEAF, SPLIT_ARRAYS, Nodes, make_nodes
from sklearn_treestab.tree._predict import route
from sklearn_treestab.tree._rates import with_encoded_target
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import any_missing, read_column

_ACTIONS = np.array(["kept", "threshold moved", "pruned", "regrown", "grown"], object)
_REASONS = np.array(["", "gain", "idle", "lost column", "limit", "locked"], object)
#: So many splits of a subtree are spelled out in ``changes_``.
_SPLITS_SHOWN = 3


@dataclass(frozen=True)
class Settings:
    """An update's checked arguments but its cost. A budget of None is infinite."""

    max_changes: float
    max_churn: float
    blend: Any
    churn_tolerance: float | None


def plain_tree(grower: Grower) -> Nodes:
    """Return the learner's own tree, with the counts of its rows."""
    rows = grower.rows
    nodes = replace(grower.root, classes=rows.classes)
    classes, shares = rows.classes, nodes.probabilities
    if classes is not None and shares is not None and shares.shape[1] < len(classes):
        present = np.unique(rows.y)  # the others are those of a template
        nodes = replace(
            nodes,
            value=present[nodes.value],
            probabilities=shares @ np.eye(len(classes))[present],
            observed=None,
            decision_threshold=None,
        )
    if nodes.observed is None or rows.groups is not None:
        reached = route(nodes, rows.table)
        nodes = with_encoded_target(nodes, reached, rows.y, rows.weights, rows.groups)
    return _noting_missing(nodes, grower)


def _noting_missing(nodes: Nodes, grower: Grower) -> Nodes:
    """Have the rules say where missing values go, if the rows have any."""
    used = set(nodes.feature[nodes.splits].tolist())
    found = {k for k in used if any_missing(read_column(grower.rows.table, k))}
    known = nodes.features_with_missing & used
    return replace(nodes, features_with_missing=frozenset(found | known))


class Update:
    """The candidates for a previous tree, from which each cost picks its new tree.

    ``previous`` is that tree as it predicts, and ``old`` has one route for every row.
    """

    def __init__(
        self,
        previous: Nodes,
        old: Nodes,
        grower: Grower,
        locked: Array,
        settings: Settings,
        cost: float,
    ) -> None:
        self.old, self.grower, self.settings, self.locked = (
            old,
            grower,
            settings,
            locked,
        )
        self.memory = Memory(old, grower, forget=settings.blend != "auto")
        target = self.memory.target
        self.signs = grower.root.learner.get("monotonic_cst") or {}
        if self.signs and target.width > 2:
            raise ValueError(
                f"monotonic_cst needs two classes, but previous and y have "
                f"{target.width} between them. Pass an estimator without constraints."
            )
        self.candidates = Candidates(self.memory, locked, cost)
        self.outputs = Outputs(
            self.candidates, previous, settings.blend, settings.churn_tolerance
        )
        self.chooser = Chooser(self.candidates, self.outputs)

    def result(self, cost: float) -> tuple[Nodes, dict[str, Array]]:
        """Return the new tree at one cost, and its changes as numbers."""
        settings, chooser = self.settings, self.chooser
        leaves = self.grower.limits.leaves if cost < math.inf else math.inf
        # Monotonic constraints move values after the choice, and may so break the
        # budget for churn. A tighter one is then tried, and at last no change at all.
        for share in (1.0, 0.5, 0.0, None):
            churn = (
                settings.max_churn * (share or 0) if share != 1 else settings.max_churn
            )
            budgets = np.array([settings.max_changes, leaves, churn, churn])
            if share is None:
                budgets[CHANGES] = 0
            decisions = chooser.choose(cost, budgets)
            if decisions is None:
                if share == 1:
                    raise ValueError(self._why_impossible(cost, budgets))
                continue
            if share is None:
                decisions = np.where(chooser.is_old_leaf, HOLD, decisions)
            order, parent = chooser.walk(decisions)
            nodes, changed = self._assemble(decisions[order], order, parent)
            if changed <= settings.max_churn * (1 + 1e-12):
                return nodes, self._changes(decisions, order, cost)
        raise ValueError(
            f"monotonic_cst cannot be made to hold within max_churn="
            f"{settings.max_churn}, because previous breaks it. Raise max_churn."
        )

    def _why_impossible(self, cost: float, budgets: Array) -> str:
        old, limits, lost = self.old, self.grower.limits, self.candidates.lost
        causes = []
        if lost.any():
            names = [old.feature_names[k] for k in np.unique(old.feature[lost])]
            causes.append(f"X has lost the columns {names[:5]}, whose splits must go")
        if cost < math.inf and old.depths.max() > limits.depth:
            causes.append(f"previous is deeper than max_depth={limits.depth}")
        if len(old.leaves) > budgets[LEAVES]:
            causes.append(
                f"previous has more than max_leaf_nodes={limits.leaves} leaves"
            )
        if budgets[CHURN] < math.inf and (count := self.outputs.before.n_leafless):
            causes.append(
                f"previous has no single leaf for {count / len(self.grower.rows):.1%} "
                "of the rows, which have a missing value or an unseen category, and an "
                "update gives each row one leaf, so it may not keep their predictions"
            )
        if not causes:
            causes.append("the estimator's decision threshold changes labels")
        blocks = {
            "locked": self.locked.any(),
            f"max_changes={budgets[CHANGES]:.0f}": budgets[CHANGES] < math.inf,
            f"max_churn={budgets[CHURN]}": budgets[CHURN] < math.inf,
        }
        given = " and ".join(name for name, is_given in blocks.items() if is_given)
        return (
            f"No update is possible under {given}: {', and '.join(causes)}. Allow more "
            "change, or remove the cause."
        )

    def _assemble(
        self, decided: Array, order: Array, parent: Array
    ) -> tuple[Nodes, float]:
        """Build the tree of the chosen nodes. Measure its churn, if that is limited."""
        candidates, chooser, old = self.candidates, self.chooser, self.old
        rows, is_split = candidates.data, decided == SPLIT
        arrays: dict[str, Any] = {
            name: candidates.gather(lambda c, name=name: getattr(c.routed.nodes, name))[
                order
            ]
            for name in SPLIT_ARRAYS
        }
        by_split: dict[str, Any] = {"branches": {}, "gains": {}}
        for position in np.flatnonzero(is_split).tolist():
            owner = chooser.owner[order[position]]
            one, node = (
                candidates.all[owner],
                order[position] - candidates.starts[owner],
            )
            for name, entries in by_split.items():
                own = getattr(one if name == "gains" else one.routed.nodes, name)
                if node in own:
                    entries[position] = own[node]
        for name, blank in SPLIT_ARRAYS.items():
            arrays[name] = np.where(is_split, arrays[name], blank)
        origin = chooser.origin[order]
        stays = ~chooser.is_new[order] & (is_split | chooser.is_old_leaf[order])
        nodes = make_nodes(
            parent=parent,
            value=0,
            weight=self.outputs.weight[order],
            ids=np.where(stays, old.ids[origin], old.next_id + np.cumsum(~stays) - 1),
            feature_names=rows.names,
            named=rows.named,
            classes=rows.classes,
            features_with_missing=old.features_with_missing,
            ordered_branches=old.ordered_branches and self.grower.root.ordered_branches,
            next_id=old.next_id,
            **by_split,
            **arrays,
        )

        nodes = replace(nodes, weight=nodes.subtree_sums(nodes.weight * ~is_split))
        outputs = self.outputs.new[order]
        if (held := decided == HOLD).any():
            outputs[held] = self.outputs.old[origin[held]]
        if self.signs:
            outputs = make_monotone(nodes, outputs, self.signs)
        # A split's own output is that of its leaves together.
        sums = nodes.subtree_sums(outputs * (nodes.weight * ~is_split)[:, None])
        filled = is_split & (nodes.weight > 0)
        outputs[filled] = sums[filled] / nodes.weight[filled, None]
        if rows.classes is None:
            same = stays & (outputs[:, 0] == self.outputs.old[origin, 0])
            values = np.where(same, old.value[origin], self.outputs.values(outputs))
            nodes = replace(nodes, value=values)
        else:
            nodes = replace(
                nodes,
                value=self.outputs.labels(outputs),
                probabilities=np.clip(outputs, 0.0, 1.0),
                decision_threshold=self.outputs.threshold
                if len(rows.classes) == 2
                else None,
            )
        routed = Routed(nodes, rows, candidates.target, candidates.kept.rows)
        churn = 0.0
        if self.settings.max_churn < math.inf:
            churn = self.outputs.churn(routed, outputs)[nodes.leaves].sum(axis=0).max()
        nodes = self.memory.record(
            routed, nodes, np.where(chooser.is_new[order], -1, origin)
        )
        return _noting_missing(nodes, self.grower), churn

    def _changes(self, decisions: Array, order: Array, cost: float) -> dict[str, Array]:
        """List the old splits that stay, and the tops of the subtrees that do not."""
        chooser, candidates, old = self.chooser, self.candidates, self.old
        is_split, is_new = decisions[order] == SPLIT, chooser.is_new[order]
        is_top = (chooser.parent[order] < 0) & (order > 0)
        origin = chooser.origin[order]
        was_split = old.feature[origin] != LEAF
        action = np.select(
            [is_new & was_split, is_new, is_top, is_split], [3, 4, 1, 0], default=2
        )
        # Each change is set against the subtree that would have stood there.
        host = np.where(is_top, chooser.host[order], order)
        as_it_is = candidates.gather(
            lambda one: one.routed.over_leaves(one.routed.loss)
        )
        rent = candidates.gather(lambda one: one.routed.nodes.subtree_sums(one.rent))
        after = np.where(action < 2, as_it_is[order], chooser.loss[order])
        forfeit = is_new * chooser.rent[order]
        price = np.where(
            is_split, chooser.split_price[order], chooser.stop_price[order]
        )
        n_changed = np.where(
            is_split, chooser.split_changes[order], chooser.stop_changes[order]
        )
        # The nodes of a regrown subtree follow its top, and count towards it.
        listed = np.where(is_new, is_top, was_split)
        top = np.maximum.accumulate(
            np.where(is_new & ~is_top, 0, np.arange(len(order)))
        )
        after = np.bincount(top, np.where(is_new & is_split, 0, after), len(order))
        price, n_changed = (np.bincount(top, x, len(order)) for x in (price, n_changed))
        saved = as_it_is[host] - after - forfeit
        paid = np.multiply(price, cost, out=np.zeros(len(price)), where=price > 0)
        lost = old.subtree_sums(candidates.lost * 1)[origin] > 0
        reason = np.select(
            [
                (action == 0) & self.locked[origin],
                action == 0,
                lost & (action > 1),
                saved >= paid,
                saved + rent[host] >= paid,
                action == 1,
            ],
            [5, 0, 3, 1, 2, 1],
            default=4,
        )
        total = candidates.kept.weight[0]
        columns = {
            "before": origin,
            "after": np.arange(len(order)),
            "action": action,
            "reason": reason,
            "loss_saved": saved / total,
            "price": price / total,
            "n_changed": n_changed.astype(np.intp),
        }
        return {name: values[listed] for name, values in columns.items()}


def describe_changes(
    changes: dict[str, Array] | None, old: Nodes, new: Nodes
) -> dict[str, Array]:
    """Put the changes of :meth:`Update.result` in words. None stands for no changes."""
    if changes is None:
        changes = dict.fromkeys(
            ("before", "after", "action", "reason"), np.zeros(0, int)
        )
        changes |= {"n_changed": np.zeros(0, int)}
        changes |= dict.fromkeys(("loss_saved", "price"), np.zeros(0))
    assert new.n_rows is not None
    before, after, is_whole = changes["before"], changes["after"], changes["action"] > 1

    def words(nodes: Nodes, positions: Array) -> Array:
        pairs = zip(positions.tolist(), is_whole.tolist(), strict=True)
        return np.array([_in_words(nodes, *pair) for pair in pairs], dtype=object)

    return {
        "rule": np.array(path_conditions(new, after), dtype=object),
        "action": _ACTIONS[changes["action"]],
        "before": words(old, before),
        "after": words(new, after),
        "n_rows": new.n_rows[after].round().astype(np.intp),
        "loss_saved": changes["loss_saved"].copy(),
        "price": changes["price"].copy(),
        "n_changed": changes["n_changed"].copy(),
        "reason": _REASONS[changes["reason"]],
        "node_before": old.ids[before],
        "node_after": new.ids[after],
    }


def _in_words(nodes: Nodes, node: int, whole: bool) -> str:
    """Describe a node, or its whole subtree."""
    if nodes.feature[node] == LEAF:
        return f"leaf: {format_prediction(nodes, node)}"
    end = nodes.ends[node] if whole else node + 1
    splits = nodes.splits[slice(*np.searchsorted(nodes.splits, [node, end]))]
    texts = [split_text(nodes, split) for split in splits[:_SPLITS_SHOWN]]
    if len(splits) > _SPLITS_SHOWN:
        texts.append(f"and {len(splits) - _SPLITS_SHOWN} more")
    return "; ".join(texts)
