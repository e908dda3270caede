"""The stored form of a tree: flat, versioned JSON."""

from __future__ import annotations

import hashlib
import json
import math
from typing import Any

import numpy as np

from sklearn_treestab.tree._nodes import LEAF, Nodes, make_nodes
from sklearn_treestab.tree._serialize._header import (
    read_annotations,
    read_recipe,
    read_schema,
    write_annotations,
    write_recipe,
    write_schema,
)
from sklearn_treestab.tree._serialize._migrate import upgrade_document
from sklearn_treestab.tree._serialize._records import (
    SPLIT_KEYS,
    RecordReader,
    label_array,
    split_arrays,
    with_routes,
    write_split,
)
from sklearn_treestab.utils._dataframes import plain

FORMAT = "sklearn-treestab-tree"
VERSION = 3
_HEADER_KEYS = frozenset(
    {"format", "version", "annotations", "features", "named", "complete", "schema"}
    | {"features_with_missing", "sparse_missing", "ordered_branches", "classes"}
    | {"decision_threshold", "recipe", "next_id", "window", "nodes"}
)
_NODE_KEYS = frozenset(
    {"id", "value", "weight", "probabilities"}
    | {"rows", "effective_rows", "batch_rows", "observed", "variance"}
)
_SPLIT_KEYS = _NODE_KEYS | SPLIT_KEYS | {"children", "gains", "twins"}


def write_json(nodes: Nodes) -> str:
    """Write strict JSON with one line per column and node, so that files diff well."""
    document = {
        "format": FORMAT,
        "version": VERSION,
        "annotations": write_annotations(nodes),
        "features": nodes.feature_names,
        "named": nodes.named,
        "complete": nodes.complete,
        "schema": write_schema(nodes.schema),
        "features_with_missing": [
            nodes.feature_names[feature]
            for feature in sorted(nodes.features_with_missing)
        ],
        "sparse_missing": nodes.sparse_missing,
        "ordered_branches": nodes.ordered_branches,
        "classes": None if nodes.classes is None else list(map(plain, nodes.classes)),
        "decision_threshold": nodes.decision_threshold,
        "recipe": write_recipe(nodes.recipe),
        "next_id": nodes.next_id,
        "window": nodes.window,
        "nodes": [_record(nodes, node) for node in range(len(nodes))],
    }

    def text(key: str, value: Any) -> str:
        if key not in ("schema", "nodes") or not value:
            return _dump(value)
        return "[\n" + ",\n".join(f"  {_dump(one)}" for one in value) + "\n ]"

    try:
        lines = [f' "{key}": {text(key, value)}' for key, value in document.items()]
    except (TypeError, ValueError) as error:
        raise ValueError(
            "This tree has a class or a category that JSON cannot hold "
            f"({error}). Convert those values to strings or numbers, and fit again."
        ) from error
    return "{\n" + ",\n".join(lines) + "\n}"


def digest_of(nodes: Nodes) -> str:
    """Return the SHA-256 of a tree's JSON."""
    return hashlib.sha256(write_json(nodes).encode()).hexdigest()


def _dump(value: Any) -> str:
    return json.dumps(value, allow_nan=False, default=_number)


def _number(value: Any) -> Any:
    if not isinstance(value, (np.number, np.bool_)):
        raise TypeError(f"it has a value of type {type(value).__name__}")
    return value.item()


def _record(nodes: Nodes, node: int) -> dict[str, Any]:
    record: dict[str, Any] = {"id": int(nodes.ids[node])}
    if nodes.feature[node] != LEAF:
        record |= write_split(nodes, node) | {"children": len(nodes.children(node))}
    elif record["id"] in nodes.annotations.names:
        record["name"] = nodes.annotations.names[record["id"]]
    record["value"] = plain(nodes.value[node])
    record["weight"] = float(nodes.weight[node])
    if nodes.probabilities is not None:
        record["probabilities"] = nodes.probabilities[node].tolist()
    if node in nodes.gains:
        record["gains"] = list(map(float, nodes.gains[node]))
    if node in nodes.twins:
        record["twins"] = [nodes.feature_names[one] for one in nodes.twins[node]]
    return record | _observations(nodes, node)


def _observations(nodes: Nodes, node: int) -> dict[str, Any]:
    if nodes.n_rows is None:
        return {}
    rows = float(nodes.n_rows[node])
    record: dict[str, Any] = {"rows": int(rows) if rows.is_integer() else rows}
    if nodes.observed is None or nodes.n_effective is None:
        return record
    if nodes.n_effective[node] != rows:
        record["effective_rows"] = float(nodes.n_effective[node])
    if nodes.batch_rows is not None:
        record["batch_rows"] = float(nodes.batch_rows[node])
    if not np.isnan(nodes.observed[node]).any():
        record["observed"] = nodes.observed[node].tolist()
    if nodes.variance is not None and not np.isnan(nodes.variance[node]):
        record["variance"] = float(nodes.variance[node])
    return record


def read_json(text: Any, max_size: int) -> Nodes:
    """Check a stored tree, and load it."""
    header = RecordReader(_parse(text, max_size), "The tree's JSON", _HEADER_KEYS)
    schema = read_schema(header)
    index = {name: position for position, name in enumerate(schema.names)}
    features_with_missing = header.names("features_with_missing")
    if not index.keys() >= set(features_with_missing):
        header.fail("'features_with_missing' must list names from 'features'")
    classes = header.get("classes", (list, type(None)), "a list or null")
    if classes is not None:
        labels = [header.scalar(label, "a class") for label in classes]
        if len(set(labels)) < max(1, len(labels)):
            header.fail("'classes' must list distinct labels")
        classes = label_array(labels)

    parent, readers, splits = _link(header)
    usable = {schema.names[feature] for feature in schema.usable}
    for node, split in splits.items():
        if split["feature"] not in usable or "missing" not in split:
            readers[node].fail("it needs 'missing', and a 'feature' from 'features'")
    ids = [reader.index("id", 2**31) for reader in readers]
    leaf_ids = [ids[node] for node in range(len(ids)) if node not in splits]
    if len(set(leaf_ids)) < len(leaf_ids):
        header.fail("two leaves have the same 'id'")
    names = {
        leaf: reader.get("name", str, "text")
        for leaf, reader in zip(ids, readers, strict=True)
        if "name" in reader.record
    }
    twins = {
        at: one.names("twins")
        for at, one in enumerate(readers)
        if "twins" in one.record
    }
    if not index.keys() >= set().union(*twins.values()):
        header.fail("'twins' must list names from 'features'")
    nodes = make_nodes(
        twins={at: tuple(map(index.get, listed)) for at, listed in twins.items()},
        schema=schema,
        recipe=read_recipe(header, 0 if classes is None else len(classes)),
        annotations=read_annotations(header, names),
        parent=parent,
        value=[
            r.finite("value") if classes is None else r.index("value", len(classes))
            for r in readers
        ],
        weight=[reader.size("weight") for reader in readers],
        ids=ids,
        classes=classes,
        features_with_missing=[index[name] for name in features_with_missing],
        sparse_missing=header.get("sparse_missing", bool, "true or false"),
        ordered_branches=header.get("ordered_branches", bool, "true or false"),
        **split_arrays(splits, len(parent), index),
        **_read_outputs(readers, classes),
        **_read_history(header, readers, classes),
    )
    return with_routes(nodes, readers)


def _read_outputs(readers: list[RecordReader], classes: Any) -> dict[str, Any]:
    """Read probabilities and observations, which every node has or none does."""
    found: dict[str, Any] = {}

    def any_has(*keys: str) -> bool:
        return any(key in reader.record for reader in readers for key in keys)

    if any_has("probabilities"):
        if classes is None:
            readers[0].fail("a regression tree has no 'probabilities'")
        found["probabilities"] = [
            reader.shares("probabilities", len(classes)) for reader in readers
        ]
    if any_has("rows", "observed"):
        found["n_rows"] = [reader.size("rows") for reader in readers]
    if any_has("observed"):
        pairs = list(zip(readers, found["n_rows"], strict=True))
        found["n_effective"] = [one.size("effective_rows", rows) for one, rows in pairs]
        found["observed"] = [_read_observed(one, rows, classes) for one, rows in pairs]
    if any_has("batch_rows") and "observed" in found:
        found["batch_rows"] = [reader.size("batch_rows") for reader in readers]
    if any_has("variance") and "observed" in found and classes is None:
        found["variance"] = [reader.size("variance", math.nan) for reader in readers]
    return {name: np.array(values, dtype=np.float64) for name, values in found.items()}


def _read_observed(reader: RecordReader, rows: float, classes: Any) -> list[float]:
    width = 1 if classes is None else len(classes)
    if not rows and "observed" not in reader.record:
        return [math.nan] * width
    return (reader.numbers if classes is None else reader.shares)("observed", width)


def _read_history(
    header: RecordReader, readers: list[RecordReader], classes: Any
) -> dict[str, Any]:
    """Read what an update of the tree needs. Format 1 has none of it."""
    found: dict[str, Any] = {
        "next_id": header.index("next_id", 2**31 + 1, 0),
        "gains": {
            node: tuple(reader.numbers("gains"))
            for node, reader in enumerate(readers)
            if "gains" in reader.record
        },
    }
    if header.record.get("window") is not None:
        size, counted, fresh = header.numbers("window", 3)
        if min(size, counted, fresh) < 0:
            header.fail("'window' must not be negative")
        found["window"] = int(size), counted, int(fresh)
    if header.record.get("decision_threshold") is not None:
        positive, threshold = header.numbers("decision_threshold", 2)
        if classes is None or positive not in range(len(classes)):
            header.fail("'decision_threshold' must begin with the position of a class")
        found["decision_threshold"] = int(positive), threshold
    return found


def _parse(text: Any, max_size: int) -> dict[str, Any]:
    """Decode the text, and check the format and its version before all else."""
    if not isinstance(text, (str, bytes, bytearray)):
        raise TypeError(
            f"text must be the JSON itself, not {type(text).__name__}. "
            "To load a file, pass path.read_text()."
        )
    if len(text) > max_size:
        raise ValueError(
            f"text has {len(text)} characters, and the limit is {max_size}. "
            "Raise max_size to read it."
        )
    try:
        document = json.loads(
            text.removeprefix("\ufeff") if isinstance(text, str) else text
        )
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"text is not valid JSON ({error}). Pass what Tree.to_json returned, whole."
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(
            f"text is JSON, but its 'format' is not {FORMAT!r}. Pass what "
            "Tree.to_json returned; for nested nodes use Tree.from_nested."
        )
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise ValueError("The tree's JSON is not valid: it needs a 'version' from 1.")
    if version > VERSION:
        raise ValueError(
            f"text has format version {version}, which is newer than this release "
            f"reads (up to {VERSION}). Upgrade sklearn-treestab."
        )
    return document if version == VERSION else upgrade_document(document)


def _link(
    header: RecordReader,
) -> tuple[list[int], list[RecordReader], dict[int, dict[str, Any]]]:
    """Recover each node's parent from the preorder and the counts of children."""
    records = header.get("nodes", list, "a list of nodes")
    parent: list[int] = []
    readers: list[RecordReader] = []
    splits: dict[int, dict[str, Any]] = {}
    vacancies = [-1]
    for node, record in enumerate(records):
        is_split = isinstance(record, dict) and "children" in record
        reader = RecordReader(
            record,
            f"Node {node} of the tree's JSON",
            _SPLIT_KEYS if is_split else _NODE_KEYS | {"name"},
        )
        if not vacancies:
            reader.fail("the tree is complete before it")
        parent.append(vacancies.pop())
        readers.append(reader)
        if is_split:
            n_children = reader.index("children", len(records))
            if n_children == 0:
                reader.fail("a split needs children")
            splits[node] = reader.split(n_children)
            vacancies += [node] * n_children
    if vacancies:
        header.fail("'nodes' ends before the tree is complete")
    return parent, readers, splits
