"""The stored form of a tree: flat, versioned JSON. See docs/json-format.md."""

from __future__ import annotations

import json
import math
from dataclasses import replace
from typing import Any

from sklearn_treestab._data import plain
from sklearn_treestab.tree._nodes import LEAF, NO_ROUTE, Nodes, make_nodes
from sklearn_treestab.tree._records import (
    TEST_KEYS,
    RecordReader,
    cut_columns,
    label_array,
    write_test,
)
from sklearn_treestab.tree._routing import DEFAULT_NAME

FORMAT = "sklearn-treestab-tree"
VERSION = 1

_HEADER_KEYS = frozenset(
    {"format", "version", "features", "named", "complete", "gappy"}
    | {"sparse_gaps", "ordered_branches", "classes", "nodes"}
)
_NODE_KEYS = frozenset({"id", "value", "weight"})
_TEST_KEYS = _NODE_KEYS | TEST_KEYS | {"children"}


def write_json(nodes: Nodes) -> str:
    """Write strict JSON with one line per node, so that files diff well."""
    header = {
        "format": FORMAT,
        "version": VERSION,
        "features": nodes.feature_names,
        "named": nodes.named,
        "complete": nodes.complete,
        "gappy": [nodes.feature_names[feature] for feature in sorted(nodes.gappy)],
        "sparse_gaps": nodes.sparse_gaps,
        "ordered_branches": nodes.ordered_branches,
        "classes": None if nodes.classes is None else list(map(plain, nodes.classes)),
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
    return json.dumps(value, allow_nan=False)


def _record(nodes: Nodes, node: int) -> dict[str, Any]:
    record: dict[str, Any] = {"id": int(nodes.ids[node])}
    if nodes.feature[node] != LEAF:
        for key, value in write_test(nodes, node).items():
            infinite = isinstance(value, float) and math.isinf(value)
            record[key] = str(value) if infinite else value
        record["children"] = len(nodes.children(node))
    record["value"] = plain(nodes.value[node])
    record["weight"] = float(nodes.weight[node])
    return record


def read_json(text: Any, max_size: int) -> Nodes:
    """Check a stored tree, and load it."""
    header = RecordReader(_parse(text, max_size), "The tree's JSON", _HEADER_KEYS)
    names = header.get("features", list, "a list of names")
    if not all(isinstance(name, str) for name in names) or len({*names}) < len(names):
        header.fail("'features' must be a list of distinct names")
    index = {name: position for position, name in enumerate(names)}
    gappy = header.get("gappy", list, "a list of names")
    if not all(isinstance(name, str) and name in index for name in gappy):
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

    parent, readers, tests = _link(header)
    feature, missing, unseen = ([NO_ROUTE] * len(parent) for _ in range(3))
    for node, test in tests.items():
        if test["feature"] not in index or "missing" not in test:
            readers[node].fail("it needs 'missing', and a 'feature' from 'features'")
        feature[node], missing[node] = index[test["feature"]], test["missing"]
        unseen[node] = test.get("unseen", test["missing"])
    ids = [reader.index("id", 2**31) for reader in readers]
    leaf_ids = [ids[node] for node in range(len(ids)) if node not in tests]
    if len(set(leaf_ids)) < len(leaf_ids):
        header.fail("two leaves have the same 'id'")
    nodes = make_nodes(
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
        gappy=[index[name] for name in gappy],
        **cut_columns(tests, len(parent)),
    )
    flags = "sparse_gaps", "ordered_branches"
    return replace(
        nodes, **{key: header.get(key, bool, "true or false") for key in flags}
    )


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
    tests: dict[int, dict[str, Any]] = {}
    vacancies = [-1]
    for node, record in enumerate(records):
        is_test = isinstance(record, dict) and "children" in record
        reader = RecordReader(
            record,
            f"Node {node} of the tree's JSON",
            _TEST_KEYS if is_test else _NODE_KEYS,
        )
        if not vacancies:
            reader.fail("the tree is complete before it")
        parent.append(vacancies.pop())
        readers.append(reader)
        if is_test:
            n_children = reader.index("children", len(records))
            if n_children == 0:
                reader.fail("a test needs children")
            tests[node] = reader.test(n_children)
            vacancies += [node] * n_children
    if vacancies:
        header.fail("'nodes' ends before the tree is complete")
    return parent, readers, tests
