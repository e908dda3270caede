"""The tables of a diff: its edits, and the rows whose prediction they change."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from sklearn_treestab._data import Array, column_names
from sklearn_treestab.inspection._diff_side import Side
from sklearn_treestab.inspection._edit_script import RESTATED, Script
from sklearn_treestab.metrics._codes import encode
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


class Outcome(NamedTuple):
    """Each row's leaf in the compared part of a tree, and its prediction."""

    leaves: Array
    predictions: Array


def outcome_of(model: Any, whole: Nodes, top: Nodes, X: Any) -> Outcome:
    """Send rows down ``top``, the compared part of a model's tree."""
    routes = np.append(top.missing[top.tests], top.unseen[list(top.branches)])
    names = tuple(whole.feature_names) if whole.named else ()
    takes_rows = not isinstance(model, Tree) and tuple(column_names(X) or ()) == names
    if takes_rows and NO_ROUTE in routes:
        # Only the model knows where, say, a nearest-neighbour imputer sends a row.
        by_id = whole.leaves[whole.ids[whole.leaves].argsort()]
        leaves = by_id[whole.ids[by_id].searchsorted(ModelView(model, X).leaves())]
        leaves = (np.cumsum(whole.depths <= top.depths.max()) - 1)[leaves]
    else:
        leaves = route(top, X)
    if takes_rows and top is whole:
        # A model may not follow one leaf: C4.5 blends branches for missing values.
        # Rows that its pipeline refuses, such as new categories, follow the tree.
        with suppress(ValueError):
            return Outcome(leaves, ModelView(model, X).predict().ravel())
    return Outcome(leaves, top.predictions(leaves))


def row_changes(
    script: Script, old: Outcome, new: Outcome
) -> tuple[Array, dict[str, Array]]:
    """Return the rows whose prediction changes, and a table of their two rules."""
    rows = np.flatnonzero(_differ(script.a, old.predictions, new.predictions))
    keys = np.column_stack([encode(one)[1][rows] for one in (*old, *new)])
    _, first, sizes = np.unique(keys, axis=0, return_index=True, return_counts=True)
    order = np.argsort(-sizes, kind="stable")
    examples = rows[first[order]]
    return rows, {
        "n_rows": sizes[order],
        "prediction_a": old.predictions[examples],
        "prediction_b": new.predictions[examples],
        "rule_a": _rules(script.a, old.leaves[examples], old.predictions[examples]),
        "rule_b": _rules(script.b, new.leaves[examples], new.predictions[examples]),
    }


def _differ(side: Side, before: Array, after: Array) -> Array:
    if side.nodes.classes is None:  # a mean summed in another order is no change
        return ~np.isclose(before, after, rtol=1e-12, atol=0)
    return before.astype(object) != after.astype(object)


def _rules(side: Side, leaves: Array, predictions: Array) -> Array:
    conditions, rules = side.conditions(set(leaves.tolist())), []
    departs = _differ(side, side.nodes.predictions(leaves), predictions)
    for place, leaf in enumerate(leaves.tolist()):
        start = f"if {conditions[leaf]} then" if leaf else "always"
        end = f", but the model predicts {predictions[place]}" if departs[place] else ""
        rules.append(f"{start} {side.text[leaf]}{end}")
    return _texts(rules)


def _texts(texts: list[str]) -> Array:
    return np.array(texts, dtype=object)
