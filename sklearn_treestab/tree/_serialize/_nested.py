"""The nested form of a tree: dicts that hold their children."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sklearn_treestab.tree._nodes import LEAF, Nodes, make_nodes
from sklearn_treestab.tree._routes import NO_ROUTE, PLAIN
from sklearn_treestab.tree._schema import DEFAULT_NAME, Schema
from sklearn_treestab.tree._serialize._records import (
    SPLIT_KEYS,
    RecordReader,
    label_array,
    split_arrays,
    with_routes,
    write_split,
)
from sklearn_treestab.utils._dataframes import plain

_SPLIT_KEYS = SPLIT_KEYS | {"children", "id"}
_LEAF_KEYS = frozenset({"label", "value", "weight", "id"})


def write_nested(nodes: Nodes) -> dict[str, Any]:
    """Write nodes in the nested form."""
    heaviest = nodes.heaviest_branches()
    records: list[dict[str, Any]] = []
    for node in range(len(nodes)):
        if nodes.feature[node] == LEAF:
            key = "value" if nodes.classes is None else "label"
            record = {key: plain(nodes.predictions(node))}
            record["weight"] = float(nodes.weight[node])
        else:
            record = write_split(nodes, node) | {"children": []}
            # The form of rows depends on all columns, which nested dicts do not list.
            plain_route = record.pop("routes", {}).get(PLAIN.key, {})
            if kinds := {k: v for k, v in plain_route.items() if k in ("nan", "none")}:
                record["routes"] = {PLAIN.key: kinds}
            is_default = nodes.missing[node] == heaviest[node]
            if is_default and nodes.feature[node] not in nodes.features_with_missing:
                del record["missing"]
        if nodes.ids[node] != node:
            record["id"] = int(nodes.ids[node])
        records.append(record)
        if node:
            records[nodes.parent[node]]["children"].append(record)
    return records[0]


def read_nested(
    spec: Any, feature_names: Sequence[str] | None, max_nodes: int
) -> Nodes:
    """Check the nested form, and flatten it."""
    parent, readers, splits = _flatten(spec, max_nodes)
    used = list(dict.fromkeys(split["feature"] for split in splits.values()))
    names = used if feature_names is None else check_names(feature_names)
    index = {name: position for position, name in enumerate(names)}
    if absent := [name for name in used if name not in index]:
        raise ValueError(
            f"spec splits on {absent[:5]}, which feature_names does not list. "
            "Pass the names of all columns, in order."
        )
    leaves = {n: reader for n, reader in enumerate(readers) if n not in splits}
    ids = [reader.index("id", 2**31, node) for node, reader in enumerate(readers)]
    if len({ids[node] for node in leaves}) < len(leaves):
        raise ValueError("spec is not valid: two leaves have the same 'id'.")
    classes, value, weight = _summarise(parent, leaves)
    named = not all(DEFAULT_NAME.fullmatch(name) for name in names)
    nodes = make_nodes(
        parent=parent,
        value=value,
        weight=weight,
        ids=ids,
        classes=classes,
        schema=Schema.of(names, named, complete=feature_names is not None),
        features_with_missing=[
            index[one["feature"]]
            for one in splits.values()
            if one.get("missing", NO_ROUTE) >= 0
        ],
        **split_arrays(splits, len(parent), index),
    )
    missing, unseen = nodes.heaviest_branches(), nodes.unseen.copy()
    for node, split in splits.items():
        missing[node] = split.get("missing", missing[node])
        if "branches" in split:
            unseen[node] = split.get("unseen", missing[node])
    return with_routes(replace(nodes, missing=missing, unseen=unseen), readers)


def check_names(feature_names: Any) -> list[str]:
    """Return names given by the user as a list of distinct strings."""
    if isinstance(feature_names, str) or not hasattr(feature_names, "__iter__"):
        raise TypeError("feature_names must be a list with one name per column.")
    names = [str(name) for name in feature_names]
    if len(set(names)) < len(names):
        raise ValueError("feature_names repeats a name. Give each column its own.")
    return names


def _flatten(
    spec: Any, max_nodes: int
) -> tuple[list[int], list[RecordReader], dict[int, dict[str, Any]]]:
    """Walk the dicts in preorder. One dict may serve twice, but not below itself."""
    parent: list[int] = []
    readers: list[RecordReader] = []
    splits: dict[int, dict[str, Any]] = {}
    path: dict[int, None] = {}
    stack = [(spec, -1, 0)]
    while stack:
        record, above, depth = stack.pop()
        node = len(parent)
        is_split = isinstance(record, Mapping) and (
            "children" in record or "feature" in record
        )
        reader = RecordReader(
            record,
            f"Node {node} of spec (counting in preorder)",
            _SPLIT_KEYS if is_split else _LEAF_KEYS,
        )
        parent.append(above)
        readers.append(reader)
        if not is_split:
            continue
        while len(path) > depth:
            path.popitem()
        if id(record) in path:
            reader.fail("it contains itself, and a tree has no cycles")
        path[id(record)] = None
        children = reader.get("children", (list, tuple), "a list of nodes")
        if not children:
            reader.fail("'children' is empty; write a leaf as {'label': ...}")
        if len(parent) + len(stack) + len(children) > max_nodes:
            raise ValueError(
                f"spec has more than {max_nodes} nodes. Raise max_nodes to read it."
            )
        splits[node] = reader.split(len(children))
        stack += [(child, node, depth + 1) for child in reversed(children)]
    return parent, readers, splits


def _summarise(
    parent: list[int], leaves: dict[int, RecordReader]
) -> tuple[Any, list[Any], list[float]]:
    """Return the classes, and each node's value and weight, from those of leaves."""
    outputs: dict[int, Any] = {}
    weight = [0.0] * len(parent)
    kind = "value" if "value" in next(iter(leaves.values())).record else "label"
    for node, reader in leaves.items():
        if {"label", "value"} & set(reader.record) != {kind}:
            reader.fail("every leaf needs a 'label', or every leaf a 'value'")
        outputs[node] = reader.scalar(reader.record[kind], repr(kind))
        weight[node] = reader.size("weight", 1.0)
    for node in range(len(parent) - 1, 0, -1):
        weight[parent[node]] += weight[node]
    # scikit-learn, too, takes fractional labels for a regression target.
    fractional = any(isinstance(v, float) and v % 1 for v in outputs.values())
    if kind == "value" or fractional:
        means = [0.0] * len(parent)
        for node in range(len(parent) - 1, -1, -1):
            if node in leaves:
                means[node] = leaves[node].finite(kind)
            if node and (total := weight[parent[node]]):
                means[parent[node]] += means[node] * (weight[node] / total)
            elif node:
                means[parent[node]] = means[node]
        return None, means, weight
    classes = sorted(set(outputs.values()), key=lambda v: (isinstance(v, str), v))
    codes = {label: code for code, label in enumerate(classes)}
    leaf_codes = {node: codes[label] for node, label in outputs.items()}
    return label_array(classes), _majorities(parent, leaf_codes, weight), weight


def _majorities(
    parent: list[int], leaf_codes: dict[int, int], weight: list[float]
) -> list[int]:
    """Give each split the label with the most weight among the leaves below it."""
    best = [(0.0, 0)] * len(parent)  # (weight, -code): the smallest code wins a tie
    tallies: dict[int, defaultdict[int, float]] = {}
    for node in range(len(parent) - 1, -1, -1):
        if node in leaf_codes:
            tallies[node] = defaultdict(float, {leaf_codes[node]: weight[node]})
            best[node] = weight[node], -leaf_codes[node]
        above, tally = parent[node], tallies.pop(node)
        if above not in tallies:
            tallies[above] = tally
            if node:
                best[above] = best[node]
            continue
        # Merging the smaller tally into the larger keeps long chains fast.
        small, tallies[above] = sorted((tally, tallies[above]), key=len)
        best[above] = max(best[above], best[node])
        for code, amount in small.items():
            tallies[above][code] += amount
            best[above] = max(best[above], (tallies[above][code], -code))
    return [-negated for _, negated in best]
