"""Leaves whose rate or value moved while their label stayed."""

from __future__ import annotations

from typing import Any

import numpy as np

from sklearn_treestab.inspection._diff._script import UNMAPPED, Script
from sklearn_treestab.tree._export._rate_text import rated_classes
from sklearn_treestab.tree._export._rules import path_conditions
from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._text import in_order, objects

#: A mean that is summed in another order changes by less than this share.
_NOISE = 1e-12


def has_moved(before: Array, after: Array, tolerance: float) -> Array:
    """Mark the numbers that changed by more than the tolerance."""
    return np.abs(after - before) > tolerance + _NOISE * np.abs(after)


def largest_first(change: Array, n_rows: Array) -> Array:
    """Order changes by what they add to the squared difference of all predictions."""
    return np.argsort(-np.nan_to_num(n_rows, nan=1.0) * change**2, kind="stable")


def leaves_in_place(script: Script) -> Array:
    """Pair the leaves that are reached by the same branches of the same features."""
    a, b = script.a, script.b
    in_place = np.zeros(len(a.nodes), dtype=bool)
    for old in np.flatnonzero(a.partner != UNMAPPED).tolist():
        new = int(a.partner[old])
        in_place[old] = (
            (old == 0 or in_place[a.nodes.parent[old]])
            and not script.hangs_elsewhere(old, new)
            and _feature(a.nodes, old) == _feature(b.nodes, new)
        )
    leaves = a.nodes.leaves[in_place[a.nodes.leaves]]
    return np.column_stack([leaves, a.partner[leaves]])


def _feature(nodes: Nodes, node: int) -> str | None:
    feature = nodes.feature[node]
    return None if feature == LEAF else nodes.feature_names[feature]


def rate_table(
    script: Script, reached: Array | None, tolerance: float
) -> dict[str, Array]:
    """Compare the pairs of leaves that rows have ``reached``, or those in place."""
    a, b = script.a.nodes, script.b.nodes
    if reached is None:
        pairs = leaves_in_place(script)
        n_rows = np.full(len(b), np.nan) if b.n_rows is None else b.n_rows
        n_rows = n_rows[pairs[:, 1]]
    else:
        codes, n_rows = np.unique(reached @ [len(b), 1], return_counts=True)
        pairs = np.column_stack(np.divmod(codes, len(b)))
    old, new = pairs.T
    table: dict[str, Any]
    if a.classes is None:
        table = {"rate_a": a.value[old], "rate_b": b.value[new]}
        table["basis"] = objects(["prediction"] * len(old))
        kept = has_moved(table["rate_a"], table["rate_b"], tolerance)
    else:
        table = _class_rates(a, b, old, new, tolerance)
        kept = a.predictions(old).astype(object) == b.predictions(new).astype(object)
        kept &= has_moved(table["rate_a"], table["rate_b"], tolerance)
    table |= {"change": table["rate_b"] - table["rate_a"], "n_rows": n_rows}
    order = largest_first(table["change"], n_rows)
    order = order[kept[order]]
    return {
        "rule_a": objects(path_conditions(script.a.shown, old[order])),
        "rule_b": objects(path_conditions(script.b.shown, new[order])),
        **in_order(table | {"node_a": a.ids[old], "node_b": b.ids[new]}, order),
    }


def _class_rates(
    a: Nodes, b: Nodes, old: Array, new: Array, tolerance: float
) -> dict[str, Array]:
    """Take the observed rates where they moved, and else the models' probabilities."""
    assert a.classes is not None
    assert b.classes is not None
    labels = list(dict.fromkeys([*a.classes.tolist(), *b.classes.tolist()]))

    def aligned(nodes: Nodes, name: str, leaves: Array) -> Array:
        if (shares := getattr(nodes, name)) is None:
            return np.full((len(leaves), len(labels)), np.nan)
        assert nodes.classes is not None
        every = np.zeros((len(leaves), len(labels)))
        every[:, list(map(labels.index, nodes.classes.tolist()))] = shares[leaves]
        return every

    observed, modelled = (
        np.array([aligned(a, name, old), aligned(b, name, new)])
        for name in ("observed", "probabilities")
    )
    is_observed: Any = has_moved(observed[0], observed[1], tolerance).any(axis=1)
    before, after = np.where(is_observed[:, np.newaxis], observed, modelled)
    shown = np.nan_to_num(np.abs(after - before)).argmax(axis=1)
    if len(labels) == len(a.classes) == 2:
        shown = rated_classes(a, old)
    rows = np.arange(len(old))
    return {
        "rate_of": objects(labels)[shown],
        "rate_a": before[rows, shown],
        "rate_b": after[rows, shown],
        "basis": objects(["probability", "observed"])[is_observed.astype(np.intp)],
    }
