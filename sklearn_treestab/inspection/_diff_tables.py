"""The tables of a diff: its edits, and the rows whose prediction they change."""

from __future__ import annotations

from typing import Any

import numpy as np

from sklearn_treestab._data import Array
from sklearn_treestab.inspection._diff_side import Side
from sklearn_treestab.inspection._edit_script import RESTATED, Script
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._nodes import NO_ROUTE, Nodes
from sklearn_treestab.tree._routing import route
from sklearn_treestab.tree._views import ModelView


def edit_table(script: Script) -> dict[str, Array]:
    """Put each edit in words."""
    a, b = script.a, script.b
    edits = [edit for edit in script.edits if edit.kind != RESTATED]
    in_a = a.conditions({edit.old[0] for edit in edits if edit.old})
    in_b = b.conditions({edit.new[0] for edit in edits if not edit.old})
    return {
        "kind": _texts([edit.kind for edit in edits]),
        "cost": np.array([edit.cost for edit in edits], dtype=np.float64),
        "before": _texts([a.describe(e.old[0]) if e.old else "" for e in edits]),
        "after": _texts([b.describe(e.new[0]) if e.new else "" for e in edits]),
        "where": _texts([in_a[e.old[0]] if e.old else in_b[e.new[0]] for e in edits]),
    }


def leaves_reached(model: Any, whole: Nodes, top: Nodes, X: Any) -> Array:
    """Return each row's leaf in ``top``, the compared part of a model's tree."""
    routes = np.append(top.missing[top.tests], top.unseen[list(top.branches)])
    if isinstance(model, Tree) or NO_ROUTE not in routes:
        return route(top, X)
    # Only the model knows where, say, a nearest-neighbour imputer sends a row.
    by_id = whole.leaves[whole.ids[whole.leaves].argsort()]
    leaves = by_id[whole.ids[by_id].searchsorted(ModelView(model, X).leaves())]
    return (np.cumsum(whole.depths <= top.depths.max()) - 1)[leaves]


def row_changes(
    script: Script, old: Array, new: Array
) -> tuple[Array, dict[str, Array]]:
    """Return the rows whose prediction changes, and a table of their two rules."""
    a, b = script.a, script.b
    keys, inverse, sizes = np.unique(
        old * len(b.nodes) + new, return_inverse=True, return_counts=True
    )
    old, new = np.divmod(keys, len(b.nodes))
    before, after = a.nodes.predictions(old), b.nodes.predictions(new)
    if a.nodes.classes is None:  # the same mean, summed in another order, is no change
        differs = ~np.isclose(before, after, rtol=1e-12, atol=0)
    else:
        differs = before.astype(object) != after.astype(object)
    chosen = np.flatnonzero(differs)
    chosen = chosen[np.argsort(-sizes[chosen], kind="stable")]
    return np.flatnonzero(differs[inverse]), {
        "n_rows": sizes[chosen],
        "prediction_a": before[chosen],
        "prediction_b": after[chosen],
        "rule_a": _rules(a, old[chosen].tolist()),
        "rule_b": _rules(b, new[chosen].tolist()),
    }


def _rules(side: Side, leaves: list[int]) -> Array:
    if len(side.nodes) == 1:
        return _texts([f"always {side.text[0]}"] * len(leaves))
    conditions = side.conditions(set(leaves))
    return _texts([f"if {conditions[leaf]} then {side.text[leaf]}" for leaf in leaves])


def _texts(texts: list[str]) -> Array:
    return np.array(texts, dtype=object)
