"""One node as a dict of plain values: the part that both stored forms share."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NoReturn

import numpy as np

from sklearn_treestab.tree._exceptions import OTHER_FORMS, PLAIN
from sklearn_treestab.tree._nodes import NO_ROUTE, Branches, Nodes
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import is_missing, plain

SPLIT_KEYS = frozenset(
    {"feature", "threshold", "bound", "resolution", "sentinel"}
    | {"branches", "missing", "unseen", "exceptions"}
)
#: The exceptions that a form of rows can change.
_BY_FORM = frozenset(
    {"bound", "sentinel", "sentinel_branch", "sentinel_range", "floor"}
    | {"nan", "none", "refused"}
)
#: Those that depend on all of a table's columns, which the nested form lacks.
OF_THE_TABLE = frozenset(
    {"forms", "columns", "keeps_type", "apart", "uncoded", "codes"}
)
_EXCEPTIONS = _BY_FORM | OF_THE_TABLE | {"usual"}
_FORMS = frozenset(form.key for form in (PLAIN, *OTHER_FORMS))


def write_split(nodes: Nodes, node: int) -> dict[str, Any]:
    """Write a split, without the entries that hold their defaults."""
    record: dict[str, Any] = {"feature": nodes.feature_names[nodes.feature[node]]}
    record["missing"] = _write_route(nodes.missing[node])
    if node in nodes.exceptions:
        record["exceptions"] = _write_exceptions(nodes.exceptions[node])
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


def _write_exceptions(value: Any) -> Any:
    """Copy exceptions, with infinite numbers as JSON spells them."""
    if isinstance(value, Mapping):
        return {key: _write_exceptions(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return list(map(_write_exceptions, value))
    return str(value) if value in (-math.inf, math.inf) else value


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
        self.where, self.keys = where, keys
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
        """Return the entries of a split. A route that is not given is left out."""
        if ("threshold" in self.record) == ("branches" in self.record):
            self.fail("a split needs either 'threshold' or 'branches'")
        split: dict[str, Any] = {"feature": self.get("feature", str, "a name")}
        for key in ("missing", "unseen"):
            if key in self.record:
                routed = self.record[key] is not None
                split[key] = self.index(key, n_children) if routed else NO_ROUTE
        if "exceptions" in self.record:
            split["exceptions"] = self._inner("exceptions", _EXCEPTIONS).exceptions(
                n_children
            )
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

    def exceptions(self, n_children: int) -> dict[str, Any]:
        """Return the entries of a split's exceptions, or of one form in them."""
        found = {key: self._exception(key, n_children) for key in self.record}
        if self.keys == _EXCEPTIONS:
            changed = {key for one in found.get("forms", {}).values() for key in one}
            kinds = {"nan", "none", "usual"}
            if kinds & {*found, *changed} and not kinds <= {*found}:
                self.fail("'nan', 'none' and 'usual' belong together")
        return found

    def _exception(self, key: str, n_children: int) -> Any:
        value = self.record[key]
        if value is None and key.startswith(("sentinel", "floor")):
            return None
        if key in ("bound", "sentinel", "floor"):
            return self.number(key)
        if key in ("nan", "none", "sentinel_branch"):
            return NO_ROUTE if value == NO_ROUTE else self.index(key, n_children)
        if key == "forms":
            forms = self._inner(key, _FORMS)
            return {
                one: forms._inner(one, _BY_FORM).exceptions(n_children) for one in value
            }
        if key == "refused":
            return self.get(key, str, "a reason")
        if key in ("keeps_type", "apart"):
            return self.get(key, bool, "true or false")
        if key == "usual":
            return (
                value
                if value in ("nan", "none")
                else self.fail("'usual' must be 'nan' or 'none'")
            )
        if key == "sentinel_range":
            return self.numbers(key, 2)
        if not all(one >= 0 and one.is_integer() for one in self.numbers(key)):
            self.fail(f"{key!r} must list integers from 0")
        return list(map(int, value))

    def _inner(self, key: str, keys: frozenset[str]) -> RecordReader:
        return RecordReader(self.record[key], f"{self.where}, in {key!r},", keys)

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
    for key in ("branches", "exceptions"):
        columns[key] = {node: one[key] for node, one in splits.items() if key in one}
    return columns


def _brief(value: Any) -> str:
    """Show a value of unknown size and depth safely."""
    if isinstance(value, str):
        return repr(value[:40])
    return repr(value) if isinstance(value, (float, bool)) else type(value).__name__
