"""The stored form of a tree: flat, versioned JSON."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from sklearn_treestab.tree._nodes import LEAF, NO_ROUTE, Nodes, make_nodes
from sklearn_treestab.tree._predict import DEFAULT_NAME
from sklearn_treestab.tree._serialize._records import (
    SPLIT_KEYS,
    RecordReader,
    label_array,
    threshold_columns,
    write_split,
)
from sklearn_treestab.utils._dataframes import plain

FORMAT = "sklearn-treestab-tree"
VERSION = 2
_HEADER_KEYS = frozenset(
    {"format", "version", "features", "named", "complete", "gappy"}
    | {"sparse_gaps", "ordered_branches", "classes", "nodes"}
    | {"learner", "decision_threshold", "next_id"}
)
_NODE_KEYS = frozenset(
    {"id", "value", "weight", "probabilities"}
    | {"rows", "effective_rows", "observed", "variance"}
)
_SPLIT_KEYS = _NODE_KEYS | SPLIT_KEYS | {"children", "gains"}


def write_json(nodes: Nodes) -> str:
    """Write strict JSON with one line per node, so that files diff well."""
    header = {
        "format": FORMAT,
        "version": VERSION,
        "features": nodes.feature_names,
        "named": nodes.named,
        "complete": nodes.complete,
        "gappy": [
            nodes.feature_names[feature]
            for feature in sorted(nodes.features_with_missing)
        ],
        "sparse_gaps": nodes.sparse_missing,
        "ordered_branches": nodes.ordered_branches,
        "classes": None if nodes.classes is None else list(map(plain, nodes.classes)),
        "decision_threshold": nodes.decision_threshold,
        "learner": dict(nodes.learner),
        "next_id": nodes.next_id,
    }
    try:
        lines = [f' "{key}": {_dump(value)},' for key, value in header.items()]
        records = [f"  {_dump(_record(nodes, node))}" for node in range(len(nodes))]
    except (TypeError, ValueError) as error:
        raise ValueError(
            "This tree has a class or a category that JSON cannot hold "
            f"({error}). Convert those values to strings or numbers, and fit again."
        ) from error
    return "\n".join(["{", *lines, ' "nodes": [', ",\n".join(records), " ]", "}"])


def _dump(value: Any) -> str:
    return json.dumps(value, allow_nan=False, default=_number)


def _number(value: Any) -> Any:
    if not isinstance(value, (np.number, np.bool_)):
        raise TypeError(f"it has a value of type {type(value).__name__}")
    return value.item()


def _record(nodes: Nodes, node: int) -> dict[str, Any]:
    record: dict[str, Any] = {"id": int(nodes.ids[node])}
    if nodes.feature[node] != LEAF:
        for key, value in write_split(nodes, node).items():
            infinite = isinstance(value, float) and math.isinf(value)
            record[key] = str(value) if infinite else value
        record["children"] = len(nodes.children(node))
    record["value"] = plain(nodes.value[node])
    record["weight"] = float(nodes.weight[node])
    if nodes.probabilities is not None:
        record["probabilities"] = nodes.probabilities[node].tolist()
    if node in nodes.gains:
        record["gains"] = list(map(float, nodes.gains[node]))
    return record | _observations(nodes, node)


def _observations(nodes: Nodes, node: int) -> dict[str, Any]:
    if nodes.observed is None or nodes.n_rows is None or nodes.n_effective is None:
        return {}
    rows = float(nodes.n_rows[node])
    record: dict[str, Any] = {"rows": int(rows) if rows.is_integer() else rows}
    if nodes.n_effective[node] != rows:
        record["effective_rows"] = float(nodes.n_effective[node])
    if not np.isnan(nodes.observed[node]).any():
        record["observed"] = nodes.observed[node].tolist()
    if nodes.variance is not None and not np.isnan(nodes.variance[node]):
        record["variance"] = float(nodes.variance[node])
    return record


def read_json(text: Any, max_size: int) -> Nodes:
    """Check a stored tree, and load it."""
    header = RecordReader(_parse(text, max_size), "The tree's JSON", _HEADER_KEYS)
    names = header.get("features", list, "a list of names")
    if not all(isinstance(name, str) for name in names) or len({*names}) < len(names):
        header.fail("'features' must be a list of distinct names")
    index = {name: position for position, name in enumerate(names)}
    features_with_missing = header.get("gappy", list, "a list of names")
    if not all(
        isinstance(name, str) and name in index for name in features_with_missing
    ):
        header.fail("'gappy' must list names from 'features'")
    named = header.get("named", bool, "true or false")
    complete = header.get("complete", bool, "true or false")
    if not (named or complete or all(map(DEFAULT_NAME.fullmatch, names))):
        header.fail("'features' must be x0, x1 and so on unless 'named' is true")
    classes = header.get("classes", (list, type(None)), "a list or null")
    if classes is not None:
        labels = [header.scalar(label, "a class") for label in classes]
        if len(set(labels)) < max(1, len(labels)):
            header.fail("'classes' must list distinct labels")
        classes = label_array(labels)

    parent, readers, splits = _link(header)
    feature, missing, unseen = ([NO_ROUTE] * len(parent) for _ in range(3))
    for node, split in splits.items():
        if split["feature"] not in index or "missing" not in split:
            readers[node].fail("it needs 'missing', and a 'feature' from 'features'")
        own = split.get("exceptions", {})
        if max([0, *own.get("columns", ()), *own.get("uncoded", ())]) >= len(names):
            readers[node].fail("its exceptions must list positions in 'features'")
        feature[node], missing[node] = index[split["feature"]], split["missing"]
        unseen[node] = split.get("unseen", split["missing"])
    ids = [reader.index("id", 2**31) for reader in readers]
    leaf_ids = [ids[node] for node in range(len(ids)) if node not in splits]
    if len(set(leaf_ids)) < len(leaf_ids):
        header.fail("two leaves have the same 'id'")
    return make_nodes(
        parent=parent,
        feature=feature,
        missing=missing,
        unseen=unseen,
        value=[
            r.finite("value") if classes is None else r.index("value", len(classes))
            for r in readers
        ],
        weight=[reader.size("weight") for reader in readers],
        ids=ids,
        feature_names=names,
        classes=classes,
        named=named,
        complete=complete,
        features_with_missing=[index[name] for name in features_with_missing],
        sparse_missing=header.get("sparse_gaps", bool, "true or false"),
        ordered_branches=header.get("ordered_branches", bool, "true or false"),
        **threshold_columns(splits, len(parent)),
        **_read_outputs(readers, classes),
        **_read_history(header, readers, classes),
    )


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
        pairs = list(zip(readers, found["n_rows"], strict=True))
        found["n_effective"] = [one.size("effective_rows", rows) for one, rows in pairs]
        found["observed"] = [_read_observed(one, rows, classes) for one, rows in pairs]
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
    if "learner" in header.record:
        found["learner"] = header.get("learner", dict, "a dict of settings")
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
    return document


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
            _SPLIT_KEYS if is_split else _NODE_KEYS,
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
