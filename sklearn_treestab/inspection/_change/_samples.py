"""An old and a new sample as one, in the columns that a model may use."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from scipy import sparse, stats

from sklearn_treestab.inspection._change._columns import Design, Pooled
from sklearn_treestab.inspection._change._inputs import (
    pool_inputs,
    respelled,
    unwrapped,
)
from sklearn_treestab.tree._read._model import traits_of
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    as_table,
    column_names,
    select_columns,
    take_rows,
)
from sklearn_treestab.utils._labels import check_ids, encode
from sklearn_treestab.utils._validation import (
    check_weights,
    require_length,
    require_rows,
)

#: Repeated rows must be this unlikely to fall as they do before they count as shared.
_SHARED_ROWS_LEVEL = 1e-3
#: With fewer groups, no draw can give a p-value of 5%.
_MIN_GROUPS = 6
#: Where a model does not state its task, so few whole numbers are class labels.
_MAX_LABELS = 20


class Sample(NamedTuple):
    """One sample. Its ``age`` is "old" or "new", as in the arguments' names."""

    age: str
    X: Any
    y: Any
    weights: Any
    groups: Any

    def checked(self) -> Sample:
        """Check the lengths, drop the rows of weight 0, and scale the weights."""
        age, like = self.age, f"X_{self.age}"
        size = require_rows(self.X, like)
        weights = check_weights(self.weights, size, f"sample_weight_{age}", like)
        weights = np.ones(size) if weights is None else weights / weights.max()
        rows = np.flatnonzero(weights)

        def kept(given: Any) -> Any:
            return take_rows(given, rows) if len(rows) < size else given

        def ids(given: Any, name: str) -> Array:
            require_length(given, size, name, like)
            found = check_ids(kept(given), name)
            return np.array(found.tolist()) if found.dtype == object else found

        y = ids(self.y, f"y_{age}")
        groups = None if self.groups is None else ids(self.groups, f"groups_{age}")
        weights = weights[rows] * weights.sum() / (weights @ weights)
        return Sample(age, as_table(kept(self.X)), y, weights, groups)


@dataclass(frozen=True)
class Samples:
    """The rows of both samples, the old ones first."""

    tables: tuple[Any, Any]
    #: The columns that are tested.
    columns: list[Pooled]
    y: Array
    #: The classes to compare, or None for regression. Of two, the rarer says it all.
    labels: Array | None
    #: Whether each row is of each of those classes, or its value as one column.
    outcomes: Array
    design: Design
    #: What is odd about the columns and the labels, in sentences.
    notes: list[str]

    def stacked(self, layout: Any) -> Any:
        """Put the new rows under the old ones, in their own kind of table.

        A dataframe gets the columns that ``layout`` names, or else those of X_old.
        """
        if any(map(sparse.issparse, self.tables)):
            return sparse.vstack([*map(sparse.csr_array, self.tables)], format="csr")
        if not (names := column_names(self.tables[0])):
            return np.concatenate(self.tables)
        used, layout = [one.name for one in self.columns], [*(layout or names)]
        old, new = (nw.from_native(select_columns(X, used)) for X in self.tables)
        # A pipeline expects the columns that it drops, whatever they hold.
        blanks = [nw.lit(0.0).alias(name) for name in layout if name not in used]
        both = _stack_frames(old, new)
        return (both.with_columns(blanks) if blanks else both)[layout].to_native()

    def shared_rows(self) -> int:
        """Count the rows that are in both samples, or 0 if chance explains them.

        Coarse data repeats rows by itself, but within the samples as well as across.
        """
        is_new, inputs = self.design.is_new, np.zeros(len(self.y), np.int64)
        for column in self.columns:
            joint = inputs * (len(column.values) + 1) + column.codes
            inputs = encode(joint)[1].astype(np.int64)
            if inputs.max() == len(inputs) - 1:
                return 0
        codes = encode(inputs * len(self.y) + encode(self.y)[1])[1]
        old, new = (np.bincount(codes, side) for side in (~is_new, is_new))
        shared = int(np.minimum(old, new).sum())
        if np.array_equal(old, new):
            return shared
        # A customer's inputs can stay the same. The outcome then does not always.
        if self.design.presence.all(axis=0).any():
            in_both = np.intersect1d(inputs[is_new], inputs[~is_new])
            if len(in_both) > np.count_nonzero(old * new):
                return 0
        twice, share = old + new == 2, is_new.mean()
        across = np.count_nonzero(twice & (old == 1))
        chance = stats.binom.sf(across - 1, twice.sum(), 2 * share * (1 - share))
        return shared if chance < _SHARED_ROWS_LEVEL else 0


def pool_samples(estimator: Any, old: Sample, new: Sample, new_columns: Any) -> Samples:
    """Check two samples and join them. ``estimator`` gives the columns and the task."""
    task = traits_of(unwrapped(estimator)[0].core, fitted=False).task
    old, new = old.checked(), new.checked()
    y = _stack_ids(old.y, new.y, "y")
    is_new = np.arange(len(y)) >= len(old.y)
    design = Design(is_new, np.append(old.weights, new.weights), _group_codes(old, new))
    labels, outcomes = _outcomes(y, design, task)
    if labels is None and (np.ptp(old.weights) or np.ptp(new.weights)):
        design = replace(design, weights=_by_precision(old, new))
    columns, notes = pool_inputs(estimator, old.X, old.y, new.X, new_columns)
    if labels is not None:
        notes += respelled("y_new", *(encode(one.y)[0].tolist() for one in (new, old)))
    return Samples((old.X, new.X), columns, y, labels, outcomes, design, notes)


def _by_precision(*samples: Sample) -> Array:
    """Scale two samples' weights so that a unit of weight is as noisy in both.

    A claim then counts the same under short exposures as under long ones, and the
    draws can move it to the other sample.
    """
    noise = []
    for one in samples:
        errors = one.y - np.average(one.y, weights=one.weights)
        noise.append(np.average(one.weights * errors**2, weights=one.weights))
    ratio = np.clip(noise[0] / noise[1], 0.01, 100) if all(noise) else 1.0
    weights = np.append(samples[0].weights, samples[1].weights * ratio)
    return weights * weights.sum() / (weights @ weights)


def _stack_ids(old: Array, new: Array, name: str) -> Array:
    """Join the labels, values or groups of the two samples."""
    if (old.dtype.kind in "biuf") != (new.dtype.kind in "biuf"):
        raise ValueError(
            f"One of {name}_old and {name}_new holds numbers, and the other does not. "
            "Code them in the same way."
        )
    return np.concatenate([old, new])


def _outcomes(y: Array, design: Design, task: str | None) -> tuple[Array | None, Array]:
    """Return ``Samples.labels`` and ``Samples.outcomes``."""
    classes, codes = encode(y)
    is_finite = y.dtype.kind in "biuf" and np.isfinite(y).all()
    is_continuous = y.dtype.kind == "f" and not (is_finite and (y == y.round()).all())
    if task is None and is_finite and (is_continuous or len(classes) > _MAX_LABELS):
        task = "regression"
    if task == "regression":
        if not is_finite:
            raise ValueError(
                "y_old and y_new must hold finite numbers, because estimator is a "
                "regressor. For labels, pass a classifier."
            )
        return None, y.astype(np.float64)[:, np.newaxis]
    if is_continuous:
        raise ValueError(
            "y_old and y_new hold continuous values, but estimator is a classifier. "
            "Pass labels, or a regressor."
        )
    if not len(np.intersect1d(codes[design.is_new], codes[~design.is_new])):
        raise ValueError(
            f"y_old and y_new have no label in common: they hold {classes[:6].tolist()}"
            ". Code the target in the same way in both."
        )
    sizes = np.bincount(codes, design.weights)
    tested = [int(sizes[1] <= sizes[0])] if len(sizes) == 2 else np.arange(len(sizes))
    return classes.astype(y.dtype)[tested], codes[:, np.newaxis] == tested


def _group_codes(old: Sample, new: Sample) -> Array:
    if old.groups is None and new.groups is None:
        return np.arange(len(old.y) + len(new.y))
    if old.groups is None or new.groups is None:
        raise ValueError(
            f"groups_{'old' if old.groups is None else 'new'} is missing. Pass the "
            "groups of both samples, or of neither."
        )
    names, codes = encode(_stack_ids(old.groups, new.groups, "groups"))
    if len(names) < _MIN_GROUPS:
        raise ValueError(
            f"groups_old and groups_new hold {len(names)} groups, and fewer than "
            f"{_MIN_GROUPS} can show no change. Pass the unit whose rows belong "
            "together, such as the customer, and not the period."
        )
    return codes.astype(np.intp)


def _stack_frames(old: Any, new: Any) -> Any:
    """Stack two narwhals frames with the same columns, whose types may differ."""
    schemas = old.schema, new.schema
    types = {name: [schema[name] for schema in schemas] for name in old.columns}
    categorical = [
        name for name in types if schemas[0][name] in (nw.Categorical, nw.Enum)
    ]
    if not old.implementation.is_pandas_like():  # only pandas finds common types itself
        casts = [
            nw.col(name).cast(
                nw.Float64 if a.is_numeric() or b.is_numeric() else nw.String
            )
            for name, (a, b) in types.items()
            if a != b or a == nw.Categorical
        ]
        if casts:
            old, new = old.with_columns(casts), new.with_columns(casts)
    both = nw.concat([old, new])
    schema = both.schema
    # Samples with different categories leave the column as plain text or numbers.
    lost = [
        name for name in categorical if schema[name] not in (nw.Categorical, nw.Enum)
    ]
    return both.with_columns(nw.col(lost).cast(nw.Categorical)) if lost else both
