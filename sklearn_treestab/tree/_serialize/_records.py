"""One node as a dict of plain values: the part that both stored forms share."""

from __future__ import annotations

import math
from collections.abc import Mapping, Set
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, NoReturn

import numpy as np

from sklearn_treestab.tree._nodes import (
    BLENDED,
    SPLIT_ARRAYS,
    Branches,
    Nodes,
)
from sklearn_treestab.tree._routes import (
    AS_MISSING,
    BLEND,
    FORMS,
    NO_ROUTE,
    PLAIN,
    Route,
    Routes,
)
from sklearn_treestab.tree._serialize._migrate import with_exceptions
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import is_missing, plain

#: With "exceptions", which only releases 0.1.0 and 0.2.0 wrote.
SPLIT_KEYS = frozenset({*SPLIT_ARRAYS, "branches", "blended", "routes", "exceptions"})
#: How JSON spells what stands in place of a branch.
_SPELLED = {NO_ROUTE: None, BLEND: "blend", AS_MISSING: "missing"}
_BRANCHES = ("missing", "unseen", "marked", "nan", "none")
_REQUIRED: Any = object()


def write_split(nodes: Nodes, node: int) -> dict[str, Any]:
    """Write a split, without the entries that hold their defaults."""
    own = {name: getattr(nodes, name).item(node) for name in SPLIT_ARRAYS}
    record: dict[str, Any] = {"feature": nodes.feature_names[own.pop("feature")]}
    record["missing"] = _as_json("missing", own.pop("missing"))
    defaults = SPLIT_ARRAYS | {"bound": own["threshold"]}
    defaults |= dict.fromkeys(("sentinel_low", "sentinel_high"), own["sentinel"])
    if node in nodes.branches:
        record["branches"] = [list(map(plain, g)) for g in nodes.branches[node]]
        defaults["unseen"] = nodes.missing[node]
    for name, value in own.items():
        if value == value and value != defaults[name]:
            record[name] = _as_json(name, value)
    if blended := [name for name in BLENDED if nodes.branch_at(name, node) == BLEND]:
        record["blended"] = blended
    if (routes := nodes.routes.get(node)) is not None:
        stated = nodes.route_at(node)
        record["routes"] = {
            form.key: {k: _as_json(k, v) for k, v in route.differences(stated).items()}
            for form, route in routes.table.items()
        }
        record["routes"] |= {
            key: value for key in Routes._fields[1:] if (value := getattr(routes, key))
        }
    return record


def _as_json(name: str, value: Any) -> Any:
    """Spell one entry of a split or of a route."""
    if name in _BRANCHES:
        return _SPELLED.get(value, int(value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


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

    def __init__(self, record: Any, where: str, keys: Set[str]) -> None:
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

    def inner(self, key: str, keys: Set[str], record: Any = _REQUIRED) -> RecordReader:
        """Return the reader of the dict under ``key``, or of a ``record`` in there."""
        record = self.get(key, Mapping, "a dict") if record is _REQUIRED else record
        return RecordReader(record, f"{self.where}, in {key!r},", keys)

    def get(self, key: str, kind: Any, expected: str, default: Any = _REQUIRED) -> Any:
        """Return an entry of the given type."""
        if key not in self.record:
            if default is not _REQUIRED:
                return default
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
        if key not in self.record and default is not None:
            return default
        if (value := self.finite(key)) < 0:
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

    def indices(self, key: str) -> tuple[int, ...]:
        """Return a list of positions, which is empty by default."""
        values = self.get(key, (list, tuple), "a list", ())
        if not all(type(value) is int and value >= 0 for value in values):
            self.fail(f"{key!r} must list integers from 0")
        return tuple(values)

    def names(self, key: str) -> list[str]:
        """Return a list of distinct names."""
        names = self.get(key, list, "a list of names")
        if not all(isinstance(one, str) for one in names) or len({*names}) < len(names):
            self.fail(f"{key!r} must be a list of distinct names")
        return names

    def numbers(self, key: str, count: int | None = None) -> list[float]:
        """Return a list of finite numbers, of the given length if there is one."""
        expected = f"a list of {count or 'finite'} numbers"
        values = self.get(key, list, expected)
        if count not in (None, len(values)) or not all(
            type(value) in (int, float) and abs(value) <= 1e300 for value in values
        ):
            self.fail(f"{key!r} must be {expected}")
        return list(map(float, values))

    def shares(self, key: str, count: int) -> list[float]:
        """Return one share for each of ``count`` classes."""
        values = self.numbers(key, count)
        # Calibrated probabilities add up to 1 only to single precision.
        if min(values) < 0 or abs(sum(values) - 1) > 1e-4:
            self.fail(f"{key!r} must hold shares that add up to 1")
        return values

    def scalar(self, value: Any, what: str) -> Any:
        """Return a label or a category."""
        value = plain(value)
        if not isinstance(value, (str, int, float)) or is_missing(value):
            self.fail(f"{what} must be a string or a number, not {_brief(value)}")
        return value

    def split(self, n_children: int) -> dict[str, Any]:
        """Return the entries of a split. A branch that is not given is left out."""
        record = self.record
        if ("threshold" in record) == ("branches" in record):
            self.fail("a split needs either 'threshold' or 'branches'")
        given = [key for key in SPLIT_ARRAYS if key in record and key != "feature"]
        split = {key: self._entry(key, n_children) for key in given}
        split["feature"] = self.get("feature", str, "a name")
        if "branches" in record:
            if extra := sorted({"bound", "resolution", "sentinel"} & set(record)):
                self.fail(f"{extra[0]!r} belongs to a split with a 'threshold'")
            return split | {"branches": self._branches(n_children)}
        if n_children != 2:
            self.fail(f"a 'threshold' needs two children, not {n_children}")
        if "unseen" in record:
            self.fail("'unseen' belongs to a split with 'branches'")
        sentinel = split.get("sentinel", math.nan)
        ends = dict.fromkeys(("sentinel_low", "sentinel_high"), sentinel)
        return {"bound": split["threshold"]} | ends | split

    def _entry(self, key: str, n_children: int, of_route: bool = False) -> Any:
        """Return one entry of a split, or of one of its routes."""
        value = self.record[key]
        if key == "refused":
            return self.get(key, str, "a reason")
        if key in _BRANCHES:
            for code, spelled in _SPELLED.items():
                is_allowed = key == "marked" if code == AS_MISSING else of_route
                if value == spelled and (is_allowed or code == NO_ROUTE):
                    return code
            return self.index(key, n_children)
        if value is None and of_route and key.startswith("sentinel"):
            return math.nan
        return self.size(key) if key == "resolution" else self.number(key)

    def blends(self) -> int:
        """Return a split's bits of ``Nodes.blends``."""
        blended = self.get("blended", list, "a list", [])
        if not all(name in list(BLENDED) for name in blended):
            self.fail(f"'blended' must list some of {list(BLENDED)}")
        return sum(BLENDED[name] for name in set(blended))

    def routes(self, stated: Route, n_children: int) -> Routes:
        """Return a split's routes, which are written as they differ from ``stated``."""
        own, table = self.inner("routes", {*FORMS, *Routes._fields[1:]}), {}
        for key in {PLAIN.key: None} | dict(own.record):
            if key in FORMS:
                one = own.inner(key, set(Route._fields))
                entries = {k: one._entry(k, n_children, True) for k in one.record}
                table[FORMS[key]] = stated._replace(**entries)
        flags = (own.get(k, bool, "true or false", False) for k in Routes._fields[2:])
        return Routes(table, own.indices("pool"), *flags)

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


def split_arrays(
    splits: Mapping[int, Mapping[str, Any]], count: int, index: Mapping[str, int]
) -> dict[str, Any]:
    """Turn splits, by node, into arguments of ``make_nodes``.

    ``index`` gives each feature's position. Missing values have no route unless stated.
    """
    arrays: dict[str, Any] = {key: [one] * count for key, one in SPLIT_ARRAYS.items()}
    for node, split in splits.items():
        own = {"unseen": split.get("missing", NO_ROUTE), **split}
        own["feature"] = index[split["feature"]]
        for key in own.keys() & SPLIT_ARRAYS.keys():
            arrays[key][node] = own[key]
    listed = {at: one["branches"] for at, one in splits.items() if "branches" in one}
    return arrays | {"branches": listed}


def with_routes(nodes: Nodes, readers: list[RecordReader]) -> Nodes:
    """Add the entries of the splits' records that build on the tree's arrays."""
    own = {node: readers[node] for node in nodes.splits.tolist()}
    if blends := {
        at: one.blends() for at, one in own.items() if "blended" in one.record
    }:
        nodes = replace(
            nodes, blends=np.array([blends.get(at, 0) for at in range(len(nodes))])
        )
    routes = {
        at: one.routes(nodes.route_at(at), len(nodes.children(at)))
        for at, one in own.items()
        if "routes" in one.record
    }
    old = {
        at: one.record["exceptions"]
        for at, one in own.items()
        if "exceptions" in one.record
    }
    nodes = replace(nodes, routes=routes) if routes else nodes
    nodes = with_exceptions(nodes, old) if old else nodes
    # The kernel checks no index.
    width = len(nodes.feature_names)
    for node in routes.keys() | old.keys():
        table, pool = nodes.routes_at(node)[:2]
        taken = [b for one in (nodes.route_at(node), *table.values()) for b in one[5:9]]
        is_valid = all(type(at) is int and 0 <= at < width for at in pool)
        if not is_valid or not all(
            b in _SPELLED or 0 <= b < len(nodes.children(node)) for b in taken
        ):
            own[node].fail("its routes name a branch or a column that does not exist")
    if not all(at in range(width) for one in nodes.schema.columns for at in one.rivals):
        readers[0].fail("the rivals of a column must be positions in 'features'")
    return nodes


def _brief(value: Any) -> str:
    """Show a value of unknown size and depth safely."""
    if isinstance(value, str):
        return repr(value[:40])
    return repr(value) if isinstance(value, (float, bool)) else type(value).__name__
