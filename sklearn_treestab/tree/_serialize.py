"""A tree's two stored forms: flat, versioned JSON, and nested dicts.

docs/json-format.md describes both.
"""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, NoReturn

import numpy as np

from sklearn_treestab.tree._nodes import LEAF, NO_ROUTE, Branches, Nodes, make_nodes
from sklearn_treestab.tree._predict import DEFAULT_NAME
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import is_missing, plain

SPLIT_KEYS = frozenset(
    {"feature", "threshold", "bound", "resolution", "sentinel"}
    | {"branches", "missing", "unseen"}
)
FORMAT = "sklearn-treestab-tree"
VERSION = 1
_HEADER_KEYS = frozenset(
    {"format", "version", "features", "named", "complete", "gappy"}
    | {"sparse_gaps", "ordered_branches", "classes", "nodes"}
)
_NODE_KEYS = frozenset({"id", "value", "weight"})
_JSON_SPLIT_KEYS = _NODE_KEYS | SPLIT_KEYS | {"children"}
_NESTED_SPLIT_KEYS = SPLIT_KEYS | {"children", "id"}
_LEAF_KEYS = frozenset({"label", "value", "weight", "id"})


def write_split(nodes: Nodes, node: int) -> dict[str, Any]:
    """Write a split, without the entries that hold their defaults."""
    record: dict[str, Any] = {"feature": nodes.feature_names[nodes.feature[node]]}
    record["missing"] = _write_route(nodes.missing[node])
    if node in nodes.branches:
        record["branches"] = [list(map(plain, g)) for g in nodes.branches[node]]
        if nodes.unseen[node] != nodes.missing[node]:
            record["unseen"] = _write_route(nodes.unseen[node])
        return record
    record["threshold"] = float(nodes.threshold[node])
    if nodes.bound[node] != nodes.threshold[node]:
        record["bound"] = float(nodes.bound[node])
    if nodes.resolution[node]:
        record["resolution"] = float(nodes.resolution[node])
    if not np.isnan(nodes.sentinel[node]):
        record["sentinel"] = float(nodes.sentinel[node])
    return record


def _write_route(branch: int) -> int | None:
    return None if branch == NO_ROUTE else int(branch)


def label_array(labels: list[Any]) -> Array:
    """Hold labels in an array without changing any of them."""
    array = np.array(labels, dtype=object)
    if len(set(map(type, labels))) != 1:
        return array
    # A string array pads every label to the length of the longest.
    if isinstance(labels[0], str) and max(map(len, labels)) > 256:
        return array
    typed = np.array(labels)
    return typed if typed.tolist() == labels else array


class RecordReader:
    """Checks the entries of one node from an untrusted source."""

    def __init__(self, record: Any, where: str, keys: frozenset[str]) -> None:
        self.where = where
        if not isinstance(record, Mapping):
            self.fail(f"it must be a dict, not {type(record).__name__}")
        self.record: Mapping[str, Any] = record
        if unknown := [key for key in record if key not in keys]:
            self.fail(
                f"it has the unexpected key {_brief(unknown[0])}; "
                f"the keys allowed here are {sorted(keys)}"
            )

    def fail(self, cause: str) -> NoReturn:
        raise ValueError(f"{self.where} is not valid: {cause}.")

    def get(self, key: str, kind: Any, expected: str) -> Any:
        """Return a required entry of the given type."""
        if key not in self.record:
            self.fail(f"it lacks {key!r}, which must be {expected}")
        value = self.record[key]
        if not isinstance(value, kind) or (
            isinstance(value, bool) and kind is not bool
        ):
            self.fail(f"{key!r} must be {expected}, not {_brief(value)}")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        """Return a number, which may be infinite. JSON spells that as a string."""
        if key not in self.record and default is not None:
            return default
        if isinstance(text := self.record.get(key), str) and text in ("inf", "-inf"):
            return float(text)
        try:
            value = float(self.get(key, Real, "a number"))
        except OverflowError:
            self.fail(f"{key!r} is too large for a float")
        if math.isnan(value):
            self.fail(f"{key!r} must be a number, not NaN")
        return value

    def finite(self, key: str, default: float | None = None) -> float:
        """Return a finite number."""
        if not abs(value := self.number(key, default)) <= 1e300:
            self.fail(f"{key!r} must be finite")
        return value

    def size(self, key: str, default: float | None = None) -> float:
        """Return a finite number that is not negative."""
        if (value := self.finite(key, default)) < 0:
            self.fail(f"{key!r} must not be negative")
        return value

    def index(self, key: str, stop: int, default: int | None = None) -> int:
        """Return an integer in ``range(stop)``."""
        if key not in self.record and default is not None:
            return default
        value = int(self.get(key, Integral, "an integer"))
        if not 0 <= value < stop:
            self.fail(f"{key!r} must lie between 0 and {stop - 1}")
        return value

    def scalar(self, value: Any, what: str) -> Any:
        """Return a label or a category."""
        value = plain(value)
        if not isinstance(value, (str, int, float)) or is_missing(value):
            self.fail(f"{what} must be a string or a number, not {_brief(value)}")
        return value

    def split(self, n_children: int) -> dict[str, Any]:
        """Return the entries of a split. A route that is not given is left out."""
        if ("threshold" in self.record) == ("branches" in self.record):
            self.fail("a split needs either 'threshold' or 'branches'")
        split: dict[str, Any] = {"feature": self.get("feature", str, "a name")}
        for key in ("missing", "unseen"):
            if key in self.record:
                routed = self.record[key] is not None
                split[key] = self.index(key, n_children) if routed else NO_ROUTE
        if "branches" in self.record:
            if extra := sorted({"bound", "resolution", "sentinel"} & set(self.record)):
                self.fail(f"{extra[0]!r} belongs to a split with a 'threshold'")
            return split | {"branches": self._branches(n_children)}
        if n_children != 2:
            self.fail(f"a 'threshold' needs two children, not {n_children}")
        if "unseen" in self.record:
            self.fail("'unseen' belongs to a split with 'branches'")
        threshold = self.number("threshold")
        return split | {
            "threshold": threshold,
            "bound": self.number("bound", threshold),
            "resolution": self.size("resolution", 0.0),
            "sentinel": self.number("sentinel", math.nan),
        }

    def _branches(self, n_children: int) -> Branches:
        groups = self.get("branches", (list, tuple), "a list of lists")
        if not all(isinstance(group, (list, tuple)) for group in groups):
            self.fail("'branches' must be a list of lists of categories")
        if len(groups) != n_children:
            self.fail(f"it has {len(groups)} 'branches' for {n_children} children")
        branches = tuple(
            tuple(self.scalar(value, "a category") for value in group)
            for group in groups
        )
        if len(set().union(*branches)) != sum(map(len, branches)):
            self.fail("'branches' lists a category twice")
        return branches


def threshold_columns(
    splits: Mapping[int, Mapping[str, Any]], count: int
) -> dict[str, Any]:
    """Turn splits, by node, into arguments of ``make_nodes``."""
    defaults = {
        "threshold": math.nan,
        "bound": math.nan,
        "resolution": 0.0,
        "sentinel": math.nan,
    }
    columns: dict[str, Any] = {
        key: [splits.get(node, defaults).get(key, default) for node in range(count)]
        for key, default in defaults.items()
    }
    columns["branches"] = {
        node: split["branches"] for node, split in splits.items() if "branches" in split
    }
    return columns


def _brief(value: Any) -> str:
    """Show a value of unknown size and depth safely."""
    if isinstance(value, str):
        return repr(value[:40])
    return repr(value) if isinstance(value, (float, bool)) else type(value).__name__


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
        for key, value in write_split(nodes, node).items():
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
        feature[node], missing[node] = index[split["feature"]], split["missing"]
        unseen[node] = split.get("unseen", split["missing"])
    ids = [reader.index("id", 2**31) for reader in readers]
    leaf_ids = [ids[node] for node in range(len(ids)) if node not in splits]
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
        features_with_missing=[index[name] for name in features_with_missing],
        **threshold_columns(splits, len(parent)),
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
    splits: dict[int, dict[str, Any]] = {}
    vacancies = [-1]
    for node, record in enumerate(records):
        is_split = isinstance(record, dict) and "children" in record
        reader = RecordReader(
            record,
            f"Node {node} of the tree's JSON",
            _JSON_SPLIT_KEYS if is_split else _NODE_KEYS,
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
    feature = np.full(len(parent), LEAF)
    for node, split in splits.items():
        feature[node] = index[split["feature"]]
    leaves = {n: reader for n, reader in enumerate(readers) if n not in splits}
    ids = [reader.index("id", 2**31, node) for node, reader in enumerate(readers)]
    if len({ids[node] for node in leaves}) < len(leaves):
        raise ValueError("spec is not valid: two leaves have the same 'id'.")
    classes, value, weight = _summarise(parent, leaves)
    nodes = make_nodes(
        parent=parent,
        feature=feature,
        value=value,
        weight=weight,
        ids=ids,
        classes=classes,
        feature_names=names,
        named=not all(DEFAULT_NAME.fullmatch(name) for name in names),
        complete=feature_names is not None,
        features_with_missing=[
            feature[n] for n, t in splits.items() if t.get("missing", NO_ROUTE) >= 0
        ],
        **threshold_columns(splits, len(parent)),
    )
    missing, unseen = nodes.missing.copy(), nodes.unseen.copy()
    for node, split in splits.items():
        missing[node] = split.get("missing", missing[node])
        if "branches" in split:
            unseen[node] = split.get("unseen", missing[node])
    return replace(nodes, missing=missing, unseen=unseen)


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
            _NESTED_SPLIT_KEYS if is_split else _LEAF_KEYS,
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
