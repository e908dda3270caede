"""Trees as text: their paths, their splits and the rates of their leaves."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_treestab.tree._conditions import (
    IN_UTC,
    Interval,
    Limit,
    Style,
    Subset,
    category_texts,
    name_text,
    rounded_down,
    written_threshold,
)
from sklearn_treestab.tree._exceptions import for_rows
from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.tree._predict import category_codes, locate_columns
from sklearn_treestab.tree._rates import leaf_intervals
from sklearn_treestab.tree._times import for_times
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    any_missing,
    as_table,
    numeric_column,
    read_column,
    read_numeric,
    time_columns,
)
from sklearn_treestab.utils._labels import as_factor
from sklearn_treestab.utils._text import format_number

_MAX_INDENT = 32
_ROUNDED = " (rounded)"
#: Nanoseconds count to about this.
_LONGEST_DURATION = np.timedelta64(290 * 365, "D")
YES_NO = ("yes", "no")


@dataclass(eq=False)
class Worded(Nodes):
    """A tree with what some rows have shown about how to word it. It only prints."""

    #: The categories that the rows have, for features where the tree knows them all.
    seen: Mapping[int, frozenset[Any]] = field(default_factory=dict)
    #: The splits whose thresholds are rounded.
    rounded: frozenset[int] = frozenset()
    #: The NumPy type of each feature of dates or durations that is read as a number.
    times: Mapping[int, str] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return Worded, tuple(self.state().values())


class Rows:
    """What wording needs to know of each column. Many trees can share it."""

    def __init__(self, X: Any) -> None:
        self.table = as_table(X)
        self._missing: dict[int, bool] = {}
        self._numbers: dict[int, Array] = {}
        self._categories: dict[int, Array] = {}
        #: The type of each column of dates or durations, once its numbers are read.
        self.times: dict[int, str] = {}
        self._has_zone = time_columns(self.table)

    def has_missing(self, position: int, sparse_missing: bool) -> bool:
        """Say whether a column lacks a value, which may be one that is not stored."""
        if sparse_missing and sparse.issparse(self.table):
            start, stop = self.table.indptr[position : position + 2]
            if stop - start < self.table.shape[0]:
                return True
        if position not in self._missing:
            self._missing[position] = any_missing(read_column(self.table, position))
        return self._missing[position]

    def numbers(self, position: int, name: str) -> Array:
        """Return a column's distinct numbers, in order."""
        if position not in self._numbers:
            if position in self._has_zone:
                entries: Any = read_numeric(self.table, position)
                zone = IN_UTC * self._has_zone[position]
                self.times[position] = entries.dtype.name + zone
            values = numeric_column(self.table, position, name)
            self._numbers[position] = np.unique(values[~np.isnan(values)])
        return self._numbers[position]

    def categories(self, position: int, name: str) -> Array:
        """Return a column's distinct values."""
        if position not in self._categories:
            factor = as_factor(read_column(self.table, position), f"Column {name!r}")
            self._categories[position] = factor.distinct()[np.unique(factor.positions)]
        return self._categories[position]


def worded_for(nodes: Nodes, *tables: Any, style: Style = "readable") -> Worded:
    """Prepare a tree to be printed beside the rows of some tables, or :class:`Rows`.

    Its conditions then mention missing values and unseen categories only where the
    rows have them, and a threshold gets more digits where a row needs them.
    """
    samples = [one if isinstance(one, Rows) else Rows(one) for one in tables]
    first = samples[0].table
    locate = partial(locate_columns, nodes, first)
    if nodes.exceptions:
        nodes = for_rows(nodes, first, locate)
    nodes, _ = for_times(nodes, first, locate)
    features = np.unique(nodes.feature[nodes.splits]).tolist()
    listed: dict[int, set[Any]] = {}
    for node, groups in nodes.branches.items():
        listed.setdefault(int(nodes.feature[node]), set()).update(*groups)
    numeric = nodes.splits[~np.isnan(nodes.threshold[nodes.splits])]
    with_thresholds = set(nodes.feature[numeric].tolist())
    resolution, with_missing = nodes.resolution.copy(), set()
    seen: dict[int, frozenset[Any]] = dict.fromkeys(listed, frozenset())
    numbers: dict[int, list[Array]] = {}
    times: dict[int, str] = {}
    for rows in samples:
        positions = locate_columns(nodes, rows.table, features)
        for feature, position in zip(features, positions, strict=True):
            name = nodes.feature_names[feature]
            if rows.has_missing(position, nodes.sparse_missing):
                with_missing.add(feature)
            if feature in seen:
                known = list(listed[feature])
                codes = {category: code for code, category in enumerate(known)}
                found = category_codes(rows.categories(position, name), codes)
                if len(known) in found:
                    del seen[feature]
                else:
                    seen[feature] |= {known[int(k)] for k in found[~np.isnan(found)]}
            if feature in with_thresholds:
                numbers.setdefault(feature, []).append(rows.numbers(position, name))
                if position in rows.times:
                    times[feature] = rows.times[position]
    bound = nodes.bound.copy()
    for feature, parts in numbers.items():
        values = np.sort(np.concatenate(parts)) if parts[1:] else parts[0]
        splits = numeric[nodes.feature[numeric] == feature]
        for split in _too_short(nodes, splits, values, style):
            place = np.searchsorted(values, nodes.bound[split])
            nearest = values[max(place - 1, 0) : place + 1]
            resolution[split] = np.abs(nearest - nodes.bound[split]).min()
        if feature in times and style != "names":
            apart = splits[bound[splits] < _earliest(values, times[feature])]
            bound[apart], resolution[apart] = -math.inf, 0.0
    changes: dict[str, Any] = {
        "bound": bound,
        "times": {} if style == "names" else times,
        "resolution": resolution,
        "features_with_missing": frozenset(with_missing),
        "seen": seen,
    }
    return Worded(**nodes.state() | changes)


def _earliest(values: Array, time_type: str) -> float:
    """Return the time below which a threshold only parts off the missing times."""
    long_ago = -_ticks(_LONGEST_DURATION, time_type)
    return float(values.min(initial=long_ago))


def _ticks(duration: Any, time_type: str) -> float:
    """Count a duration in the unit of a NumPy type of dates or durations."""
    unit = time_type.removesuffix(IN_UTC).replace("datetime", "timedelta")
    return float(duration / np.ones(1, unit)[0])


def _too_short(nodes: Nodes, splits: Array, values: Array, style: Style) -> list[int]:
    """List the splits that have one of ``values`` between threshold and written one."""
    bound, reach = nodes.bound[splits], nodes.resolution[splits]
    below = np.searchsorted(values, bound, "right")
    is_near = np.searchsorted(values, bound - 2 * reach) < np.searchsorted(
        values, bound + 2 * reach, "right"
    )
    styles: set[Style] = {style} if style == "names" else {"uniform", "readable"}

    def count_below(split: int, style: Style) -> int:
        limit = Limit(float(nodes.bound[split]), float(nodes.resolution[split]))
        number, is_in = written_threshold(limit, style)
        return int(np.searchsorted(values, number, "right" if is_in else "left"))

    return [
        split
        for split, count in zip(splits[is_near].tolist(), below[is_near], strict=True)
        if any(count_below(split, one) != count for one in styles)
    ]


def checked_on(nodes: Nodes, X: Any) -> Nodes:
    """Let a tree keep what it needs so that its rules hold for the rows of ``X``."""
    worded = worded_for(nodes, X)
    with_missing = nodes.features_with_missing | worded.features_with_missing
    return replace(
        nodes,
        features_with_missing=with_missing,
        missing=worded.missing,
        resolution=worded.resolution,
    )


def with_rounded(nodes: Worded, *samples: tuple[Any, Array]) -> Worded:
    """Shorten each threshold as far as it still divides its split's rows alike.

    Each sample is a table, and the position of the leaf of each of its rows.
    """
    tables = [as_table(X) for X, _ in samples]
    reached = np.concatenate([leaves for _, leaves in samples])
    order = np.argsort(reached, kind="stable")
    first = np.searchsorted(reached[order], np.arange(len(nodes) + 1))
    bound, resolution = nodes.bound.copy(), nodes.resolution.copy()
    numeric, rounded = nodes.splits[np.isfinite(nodes.bound[nodes.splits])], set()
    features = np.unique(nodes.feature[numeric]).tolist()
    positions = [locate_columns(nodes, table, features) for table in tables]
    for feature, *places in zip(features, *positions, strict=True):
        names = [nodes.feature_names[feature]] * len(tables)
        values = np.concatenate(list(map(numeric_column, tables, places, names)))[order]
        for split in numeric[nodes.feature[numeric] == feature].tolist():
            own = values[first[split] : first[nodes.ends[split]]]
            own = own[own != nodes.sentinel[split]]
            below, above = own[own <= bound[split]], own[own > bound[split]]
            if not (len(below) and len(above)):
                continue
            gap, exact = (float(below.max()), float(above.min())), float(bound[split])
            if feature in nodes.times:
                short = _roundest_time(*gap, exact, nodes.times[feature])
            else:
                limit = Limit(exact, float(resolution[split]))
                exact = written_threshold(limit, "uniform")[0]
                short = _shortest_between(*gap, exact)
            if short != exact:
                bound[split], resolution[split] = short, 0.0
                rounded.add(split)
    return replace(
        nodes, bound=bound, resolution=resolution, rounded=frozenset(rounded)
    )


def _shortest_between(low: float, high: float, exact: float) -> float:
    """Return the shortest number from ``low`` to below ``high``, near to ``exact``."""
    for digits in range(1, 18):
        options = [rounded_down(exact, digits), -rounded_down(-exact, digits), 0.0]
        # A reader may compare float32 rows in float32.
        with np.errstate(over="ignore"):
            fits = [
                one
                for one in options
                if low <= one < high and np.float32(one) != np.float32(high)
            ]
        if fits:
            return min(fits, key=lambda one: abs(one - exact))
    return exact


def _roundest_time(low: float, high: float, exact: float, time_type: str) -> float:
    """Return a whole day, or else hour and so on, from ``low`` to below ``high``."""
    for seconds in (86_400, 3600, 60, 1):
        step = _ticks(np.timedelta64(seconds, "s"), time_type)
        for one in (exact // step * step, (exact // step + 1) * step):
            if low <= one < high:
                return one
    return exact


def format_prediction(nodes: Nodes, node: int) -> str:
    """Write what a node predicts."""
    prediction: Any = nodes.predictions(node)
    return format_number(prediction) if nodes.classes is None else str(prediction)


def _any_value(nodes: Nodes, split: int) -> Interval | Subset:
    return Subset() if split in nodes.branches else Interval()


def _describe(
    nodes: Nodes, feature: int, condition: Interval | Subset, style: Style
) -> str:
    name = name_text(nodes.feature_names[feature], style)
    show_missing = feature in nodes.features_with_missing
    if isinstance(condition, Interval):
        time_type = nodes.times.get(feature) if isinstance(nodes, Worded) else None
        return condition.describe(name, show_missing, style, time_type)
    closed = _covers_the_rows(nodes, feature, condition.inside + condition.outside)
    return condition.describe(name, show_missing, style, closed)


def _covers_the_rows(nodes: Nodes, feature: int, categories: Iterable[Any]) -> bool:
    """Say whether no row can have another category than these."""
    known = set(categories)
    if len(known) == 2 and all(isinstance(one, (bool, np.bool_)) for one in known):
        return True
    seen = nodes.seen.get(feature) if isinstance(nodes, Worded) else None
    return seen is not None and seen <= known


def _rounded_splits(nodes: Nodes) -> frozenset[int]:
    return nodes.rounded if isinstance(nodes, Worded) else frozenset()


def path_parts(
    nodes: Nodes, positions: Iterable[int], style: Style = "uniform"
) -> list[list[str]]:
    """List the conditions that lead to each of some nodes, one for each feature."""
    wanted, parents = list(map(int, positions)), nodes.parent.tolist()
    on_the_way = {0}
    for node in wanted:
        while node not in on_the_way:
            on_the_way.add(node)
            node = parents[node]
    found: dict[int, list[str]] = {node: [] for node in wanted}
    # For each depth of the present path: by feature and kind, a condition and its text.
    path: list[dict[tuple[int, bool], tuple[Interval | Subset, str]]] = [{}]
    for node in sorted(on_the_way)[1:]:
        del path[nodes.depths[node] :]
        split = parents[node]
        key = int(nodes.feature[split]), split in nodes.branches
        before = path[-1][key][0] if key in path[-1] else _any_value(nodes, split)
        after = before.narrowed(nodes, split, int(nodes.branch[node]))
        path.append(path[-1] | {key: (after, _describe(nodes, key[0], after, style))})
        if node in found:
            found[node] = [text for _, text in path[-1].values()]
    return [found[node] for node in wanted]


def path_conditions(
    nodes: Nodes, positions: Iterable[int], style: Style = "uniform"
) -> list[str]:
    """Describe the rows that reach each of some nodes."""
    positions = list(positions)
    below_rounded = np.zeros(len(nodes), dtype=bool)
    for split in _rounded_splits(nodes):
        below_rounded[split + 1 : nodes.ends[split]] = True
    return [
        (" and ".join(parts) or "always") + _ROUNDED * bool(below_rounded[node])
        for node, parts in zip(
            positions, path_parts(nodes, positions, style), strict=True
        )
    ]


def rule_texts(
    nodes: Nodes, leaves: Iterable[int], style: Style = "uniform"
) -> list[str]:
    """Write some leaves as rules, with what they predict."""
    leaves = list(leaves)
    conditions = path_conditions(nodes, leaves, style)
    return [
        (f"if {text} then " if leaf else "always ") + format_prediction(nodes, leaf)
        for leaf, text in zip(leaves, conditions, strict=True)
    ]


def branch_text(nodes: Nodes, split: int, branch: int, style: Style = "uniform") -> str:
    """Describe the rows that take one branch of one split."""
    condition = _any_value(nodes, split).narrowed(nodes, split, int(branch))
    text = _describe(nodes, int(nodes.feature[split]), condition, style)
    return text + _ROUNDED * (split in _rounded_splits(nodes))


def phrase_split(nodes: Nodes, split: int) -> tuple[str, list[str]]:
    """Return what a split asks, and the answer that leads to each child.

    Two branches are the "yes" and "no" of a condition. Where each category has its own
    branch, or there are more than two, the feature's name is answered by categories.
    """
    groups = nodes.branches.get(split)
    if groups is None:
        return branch_text(nodes, split, 0), list(YES_NO)
    if len(groups) == 2 and (len(groups[0]), len(groups[1])) != (1, 1):
        yes = int(nodes.unseen[split] == 0)  # ask for what the split lists
        return branch_text(nodes, split, yes), list(YES_NO[::-1] if yes else YES_NO)
    feature, known = int(nodes.feature[split]), list(chain.from_iterable(groups))
    texts = iter(category_texts(known, known, listed=True))
    answers = [
        [", ".join(next(texts) for _ in group)] * bool(group) for group in groups
    ]
    if (unseen := nodes.unseen[split]) >= 0 and not (
        groups[unseen] and _covers_the_rows(nodes, feature, known)
    ):
        answers[unseen].append("other")
    if (
        missing := nodes.missing[split]
    ) >= 0 and feature in nodes.features_with_missing:
        answers[missing].append("missing")
    name = name_text(nodes.feature_names[feature], "uniform")
    return name, [" or ".join(answer) or "no value" for answer in answers]


def split_text(nodes: Nodes, split: int) -> str:
    """Put a split on one line: its condition, or its feature and all its branches."""
    return join_split(*phrase_split(nodes, split))


def join_split(question: str, answers: list[str]) -> str:
    """Put the result of :func:`phrase_split` on one line."""
    is_condition = set(answers) <= set(YES_NO)
    return question if is_condition else f"{question}: {' | '.join(answers)}"


def rate_columns(
    nodes: Nodes, positions: Any, *, fresh: bool = False
) -> dict[str, Array]:
    """Tabulate the observed rate or mean of some nodes, with its 95% interval.

    The rate is that of the rarer of two classes, and of the node's label among more.
    It is NaN where it is unknown. ``fresh`` rows are not those that the tree grew on.
    """
    positions = np.asarray(positions, dtype=np.intp)
    classes = rated_classes(nodes, positions)
    table = {} if nodes.classes is None else {"rate_of": nodes.classes[classes]}
    numbers = list(np.full((3, len(positions)), np.nan))
    if nodes.observed is not None and nodes.n_effective is not None:
        arrays = nodes.observed, *leaf_intervals(nodes, fresh=fresh)
        numbers = [array[positions, classes] for array in arrays]
    return table | dict(zip(("rate", "rate_low", "rate_high"), numbers, strict=True))


def rated_classes(nodes: Nodes, positions: Array) -> Array:
    """Choose the column of ``nodes.observed`` to show for each of some nodes."""
    if nodes.classes is None:
        return np.zeros_like(positions)
    if len(nodes.classes) != 2:
        return nodes.value[positions]
    return np.full(len(positions), int(not _first_is_rarer(nodes)))


def _first_is_rarer(nodes: Nodes) -> bool:
    """Compare two classes, and see through weights that even them out."""
    shares = nodes.probabilities if nodes.observed is None else nodes.observed
    if shares is None:
        return False
    first, second = shares[0]
    factors = nodes.learner.get("class_weight")
    is_raw_output = nodes.observed is None and "calibration" not in nodes.learner
    if is_raw_output and isinstance(factors, list) and len(factors) == 2:
        first, second = first * factors[1], second * factors[0]
    if math.isclose(first, second) and nodes.n_rows is not None:
        # The leaves of the rarer class reach their weight with fewer rows.
        first, second = nodes.n_rows[nodes.leaves] @ np.nan_to_num(shares[nodes.leaves])
    return bool(first < second and not math.isclose(first, second))


def share_text(share: float) -> str:
    """Write a rate, with as many decimals as tell it from none and from all."""
    distance = 100 * min(share, 1 - share)
    if distance < 1e-9:
        return f"{share:.0%}"
    return f"{share:.{max(1, 1 - math.floor(math.log10(distance)))}%}"


def class_text(label: Any) -> str:
    """Write a label so that it can follow a rate."""
    return label if isinstance(label, str) else f"class {label}"


def rate_texts(nodes: Nodes, positions: Any, *, fresh: bool = False) -> list[str]:
    """Write :func:`rate_columns` as "9.1% bad [6.2%, 13.0%]", and "" where unknown."""
    return write_rates(rate_columns(nodes, positions, fresh=fresh))


def write_rates(table: Mapping[str, Any]) -> list[str]:
    """Write the columns of :func:`rate_columns`, from any table that has them."""
    texts = []
    ends = zip(table["rate"], table["rate_low"], table["rate_high"], strict=True)
    for place, (rate, low, high) in enumerate(ends):
        if np.isnan(rate):
            texts.append("")
        elif "rate_of" not in table:
            mean, *limits = _to_the_digits_that_matter(rate, low, high)
            texts.append(f"mean {mean} [{', '.join(limits)}]")
        else:
            label = class_text(table["rate_of"][place])
            limits = [share_text(low), share_text(high)]
            texts.append(f"{share_text(rate)} {label} [{', '.join(limits)}]")
    return texts


def _to_the_digits_that_matter(mean: float, low: float, high: float) -> list[str]:
    """Write a mean and its interval so that the interval's width has two digits."""
    if not 1e-6 < high - low < 1e15:
        return [format_number(one) for one in (mean, low, high)]
    decimals = max(0, 1 - math.floor(math.log10(high - low)))
    return [f"{round(one, decimals) + 0.0:.{decimals}f}" for one in (mean, low, high)]


def leaf_notes(nodes: Nodes) -> list[str]:
    """Say of each leaf how many rows or how much weight it has, and their rate."""
    notes, rates = [], rate_texts(nodes, nodes.leaves)
    # Where rows were counted without the weights, those may be of other rows.
    is_unweighted = (
        "class_weight" not in nodes.learner
        and nodes.n_rows is not None
        and nodes.n_effective is not None
        and np.array_equal(nodes.n_effective, nodes.n_rows)
    )
    for leaf, rate in zip(nodes.leaves.tolist(), rates, strict=True):
        weight = _amount(nodes.weight[leaf])
        sizes = [f"{'training ' * is_unweighted}weight {weight}"]
        if nodes.n_rows is not None:
            rows = _amount(nodes.n_rows[leaf])
            sizes = [f"{rows} row{'s' * (rows != '1')}", *sizes * (rows != weight)]
        notes.append("; ".join(filter(None, [", ".join(sizes), rate])))
    return notes


def _amount(number: float) -> str:
    return format_number(round(number, 2) or number)


def indent(depth: int) -> str:
    """Indent a line. Very deep lines state their depth, so text stays linear."""
    if depth <= _MAX_INDENT:
        return "|   " * depth
    return "|   " * _MAX_INDENT + f"[{depth}] "


def outline(nodes: Nodes) -> str:
    """Write the tree with one line per branch."""
    notes = iter(leaf_notes(nodes))

    def ending(node: int) -> str:
        if nodes.feature[node] != LEAF:
            return ""
        return f": {format_prediction(nodes, node)} ({next(notes)})"

    if len(nodes) == 1:
        return "always" + ending(0)
    return "\n".join(
        indent(nodes.depths[node] - 1)
        + branch_text(nodes, int(nodes.parent[node]), nodes.branch[node], "readable")
        + ending(node)
        for node in range(1, len(nodes))
    )
