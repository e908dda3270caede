"""The columns that drive two models, and rules under which their decisions flip."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import rel_entr

from sklearn_treestab.inspection._change._inputs import read_by, respelled
from sklearn_treestab.inspection._change._performance import nodes_of
from sklearn_treestab.inspection._change._predictions import Predictions
from sklearn_treestab.inspection._importance._permutation import (
    _shuffled_copies,
    _stack,
)
from sklearn_treestab.tree._export._conditions import category_texts, name_text
from sklearn_treestab.tree._read._libraries._protocol import UnreadableTreeError
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._read._version import schema_of
from sklearn_treestab.tree._schema import Column, spelled_as
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    Factor,
    as_category,
    as_numbers,
    as_table,
    column_names,
    default_names,
    is_missing,
    read_column,
    read_numeric,
    take_rows,
)
from sklearn_treestab.utils._labels import as_factor
from sklearn_treestab.utils._text import in_order

#: Drivers are measured on this many rows, and on fewer of a wide table.
_MOST_ROWS, _FEWEST_ROWS, _SHUFFLED_ROWS = 2000, 100, 100_000
MAX_COLUMNS = 1000
#: The most rules for one kind of flip, and conditions in one; and the columns tried.
_RULES, _CONDITIONS, _COLUMNS = 3, 3, 30
#: A column is cut into this many bins. A rule or a named category has this many rows.
_BINS, _LEAST_ROWS = 50, 10


def inputs_of(view: ModelView) -> dict[str, Column]:
    """Return the columns of a view's rows that its model may use; none of no table."""
    if len(view.X.shape if hasattr(view.X, "shape") else np.shape(view.X)) != 2:
        return {}
    table = as_table(view.X)
    names = _names(table)
    if (nodes := nodes_of(view)) is None:
        read = list(read_by(view.model, table, np.empty(0), names))
        return {name: one for name, one in read[::-1] if one.kind != "ignored"}
    # A tree predicts without the columns that it does not split on.
    schema, used = schema_of(view.model) or nodes.schema, nodes.features_used
    places = schema.locate(table, used)
    return {names[at]: schema.columns[k] for k, at in zip(used, places, strict=True)}


def _names(table: Any) -> list[str]:
    return list(column_names(table) or default_names(table.shape[1]))


def respellings(view: ModelView, rows: str = "X") -> list[str]:
    """Name both forms of each category that only respells one which the model knows."""
    if not (inputs := inputs_of(view)) or sparse.issparse(view.X):
        return []
    table = as_table(view.X)
    places = {column: place for place, column in enumerate(_names(table))}
    texts = {
        column: as_factor(values, column).values
        for column in inputs
        for values in [read_column(table, places[column])]
        if isinstance(values, Factor) or values.dtype.kind in "OUT"
    }
    known = {column: inputs[column].categories for column in texts}
    if texts and view.traits().kind == "ensemble" and not view.parts.steps:
        with suppress(UnreadableTreeError):  # a booster codes its own categories
            schema = view.members()[0].before_steps(splits_only=True).schema
            own = zip(
                spelled_as(schema.names, list(places)), schema.columns, strict=True
            )
            known |= {key: one.categories for key, one in own if one.categories}
    return [
        note
        for column, values in texts.items()
        for note in respelled(f"Column {column!r} of {rows}", values, known[column])
    ]


def drivers(both: Predictions) -> dict[str, Array] | None:
    """Tabulate each column's share of what moves the outputs, in both versions.

    That is the mean change of a row's outputs when the column is shuffled, which needs
    no target and means the same for any model. It is NaN where a version has no such
    input. None if they have too many, or if ``X`` is no table.
    """
    inputs = [inputs_of(view) for view in both.views]
    if not 0 < len(read := inputs[0] | inputs[1]) <= MAX_COLUMNS:
        return None
    table = as_table(both.X)
    table = table.tocsr() if sparse.issparse(table) else table
    count = min(max(_SHUFFLED_ROWS // len(read), _FEWEST_ROWS), _MOST_ROWS)
    rows = np.random.RandomState(0).permutation(np.flatnonzero(both.weights))[:count]
    own, donors = take_rows(table, rows), take_rows(table, np.roll(rows, 1))

    def outputs(model: Any, X: Any) -> Array:
        view = ModelView(model, X)
        if both.classes is None:
            values = view.predict()
        elif view.traits().has_probabilities:
            values = view.probabilities()[1]
        else:
            values = view.predict().reshape(-1, 1) == both.classes
        return 1.0 * values.reshape(X.shape[0] // len(rows), len(rows), -1)

    names = np.array(_names(table), object)
    places = np.flatnonzero([name in read for name in names])
    found: dict[str, Any] = {"column": places, "name": names[places]}
    for view, own_inputs in zip(both.views, inputs, strict=True):
        is_input = np.array([name in own_inputs for name in found["name"]])
        base, moves = outputs(view.model, own), []
        for copies in _shuffled_copies(own, donors, list(places[is_input, None])):
            shifts = np.abs(outputs(view.model, _stack(copies)) - base).max(axis=2)
            # Sums in another order differ in their last digits.
            shifts *= shifts > 1e-12 * np.abs(base).max()
            moves += list(shifts @ both.weights[rows])
        found[view.name] = np.full(len(places), np.nan)
        found[view.name][is_input] = np.array(moves) / (sum(moves) or 1)
    old, new = (np.nan_to_num(found[view.name]) for view in both.views)
    found["change"], found["total"] = new - old, new + old
    listed = (new + old > 0) | np.isnan(found["before"] + found["after"])
    order = np.lexsort((found["name"], -np.abs(new - old)))
    return in_order(found, order[listed[order]])


@dataclass(frozen=True)
class _Binned:
    """A column as codes. The last code stands for a missing value."""

    name: str
    codes: Array
    #: The upper ends of all bins but the highest, or categories and then "any other".
    values: list[Any]
    is_ordered: bool

    @classmethod
    def of(cls, name: str, column: Array | Factor) -> _Binned:
        is_time = not isinstance(column, Factor) and column.dtype.kind in "mM"
        if isinstance(column, Factor) or (
            column.dtype.kind in "bOSUT"
            and any(isinstance(v, (str, bool, np.bool_)) for v in column)
        ):
            factor = as_factor(column, name)
            labels = factor.distinct()
            counts = np.bincount(
                factor.positions.astype(np.intp) % len(labels), minlength=len(labels)
            )
            absent = np.array([is_missing(label) for label in labels])
            order = sorted(
                np.flatnonzero(~absent), key=lambda k: (-counts[k], str(labels[k]))
            )
            named = [k for k in order[:_BINS] if counts[k] >= _LEAST_ROWS]
            codes = np.where(absent, len(named) + 1, len(named))
            codes[named] = range(len(named))
            return cls(name, codes[factor.positions], list(labels[named]), False)
        values: Any = column if is_time else as_numbers(column, name)
        known = np.sort(values[np.isfinite(values)])
        edges = (
            known[np.arange(1, _BINS) * len(known) // _BINS] if len(known) else known
        )
        if not is_time and len(known):
            # The rule that is counted is the one that is written, with a few digits.
            width = (edges[-1] - edges[0]) or (known[-1] - known[0]) or 1
            edges = edges.round(2 - math.floor(math.log10(width))) + 0.0
        edges = np.unique(edges)
        ends = edges.astype(column.dtype) if column.dtype == np.float32 else edges
        codes = np.where(
            values != values, len(edges) + 1, np.searchsorted(ends, values)
        )
        return cls(name, codes, list(edges), True)

    def choices(self, flips: Array, rows: Array) -> tuple[Array, float]:
        """List sets of codes to try, given the flips and the rows of each code.

        Also return the logarithm of the number of sets that they were chosen from.
        """
        codes, size = np.arange(len(rows)), len(rows) - 1
        if self.is_ordered:
            low, high = (end[:, np.newaxis] for end in np.triu_indices(size))
            sets = (low <= codes) & (codes <= high)
            sets = np.vstack([sets, sets | (codes == size), codes == size])
            return sets, math.log(len(sets))
        rates = np.where(codes == size - 1, -1, flips / np.maximum(rows, 1))
        ranks = np.argsort(np.argsort(-rates, kind="stable"))
        sets = (ranks <= codes[:size, np.newaxis]) & (rows > 0)
        return sets, np.count_nonzero(rows) * math.log(2)

    def text(self, chosen: Array) -> str:
        """Write a set of codes as a condition."""
        name, places = name_text(self.name, "uniform"), np.flatnonzero(chosen[:-1])
        values = [as_category(value) for value in self.values]
        if not len(places):
            return f"{name} is missing"
        if not self.is_ordered:
            listed = ", ".join(
                sorted(category_texts([values[k] for k in places], values, True))
            )
            text = (
                f"{name} in {{{listed}}}" if len(places) > 1 else f"{name} = {listed}"
            )
        else:
            ends = [f"{v:.15g}" if isinstance(v, float) else v for v in values]
            low, high = places[0] - 1, places[-1]
            if high < len(ends):
                text = f"{ends[low]} < " * bool(low >= 0) + f"{name} <= {ends[high]}"
            else:
                text = f"{name} > {ends[low]}" if low >= 0 else f"{name} is not missing"
        has_missing = chosen[-1] and (self.codes == len(chosen) - 1).any()
        return f"({text} or missing)" if has_missing else text


def concentrations(
    both: Predictions, kinds: dict[str, Array], columns: dict[str, Array]
) -> list[dict[str, Any]]:
    """Find a few rules under which a kind of flip is far commoner than elsewhere.

    ``kinds`` holds a mask of rows for each kind, and ``columns`` is :func:`drivers`.
    """
    table, found = as_table(both.X), []
    order = np.lexsort((columns["name"], -columns["total"]))
    binned = [
        _Binned.of(columns["name"][k], read_numeric(table, int(columns["column"][k])))
        for k in order[:_COLUMNS]
    ]
    for kind, flips in kinds.items():
        left = both.weights > 0
        for _ in range(_RULES):
            if not (rule := _best_rule(binned, flips, left)):
                break
            inside = _inside(binned, rule, both.weights > 0)
            # A later rule must be worth a line, and no mere corner of the rest.
            if both.mean(flips & inside & left) < 0.05 * both.mean(flips):
                break
            left &= ~inside
            found.append(
                {
                    "rule": " and ".join(binned[k].text(rule[k]) for k in rule),
                    "kind": kind,
                    "n_rows": int(inside.sum()),
                    "n_flips": int(np.sum(flips & inside)),
                    "rate": both.mean(flips & inside) / both.mean(inside),
                    "overall": both.mean(flips),
                    "share": both.mean(flips & inside) / both.mean(flips),
                }
            )
    return sorted(found, key=lambda rule: -rule["n_flips"])


def _inside(binned: list[_Binned], rule: dict[int, Array], rows: Array) -> Array:
    """Mark those of ``rows`` that meet a rule: a set of codes for some columns."""
    for place, chosen in rule.items():
        rows = rows & chosen[binned[place].codes]
    return rows


def _best_rule(binned: list[_Binned], flips: Array, rows: Array) -> dict[int, Array]:
    """Add conditions while each raises the likelihood by more than luck would."""
    total, count = np.sum(flips & rows), rows.sum()
    rule: dict[int, Array] = {}
    reached, rate = 0.0, total / max(count, 1)

    def evidence(hits: Array, size: Array) -> Array:
        return rel_entr(hits, size * rate) + rel_entr(size - hits, size * (1 - rate))

    for _ in range(_CONDITIONS):
        inside, best = _inside(binned, rule, rows), None
        margin = math.log(max(len(binned), 1) / 0.05)
        for place, column in enumerate(binned):
            if place in rule:
                continue
            codes, width = column.codes[inside], len(column.values) + 2
            counts = [np.bincount(codes, w, width) for w in (flips[inside], None)]
            sets, luck = column.choices(*counts)
            hits, size = (sets @ one for one in counts)
            ratios = evidence(hits, size) + evidence(total - hits, count - size)
            ratios[(hits <= size * rate) | (size < _LEAST_ROWS)] = 0
            top = int(np.argmax(ratios))
            if ratios[top] - reached - luck > margin:
                margin, best = (
                    ratios[top] - reached - luck,
                    (place, sets[top], ratios[top]),
                )
        if best is None:
            break
        place, rule[best[0]], reached = best
    return rule
