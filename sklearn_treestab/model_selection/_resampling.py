"""The record of a run: its rows and splits, its models, the measures between them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import indexable
from sklearn.utils.validation import validate_data

from sklearn_treestab.metrics._outputs import (
    ModelOutputs,
    ModelSet,
    is_constant,
    read_outputs,
)
from sklearn_treestab.metrics._registry import Measure, get_measure, needs_of
from sklearn_treestab.metrics._unseen import MIN_UNSEEN, compare_unseen, count_unseen
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import take_rows
from sklearn_treestab.utils._statistics import MIN_UNITS, Estimate, mean_of_pairs
from sklearn_treestab.utils._text import objects
from sklearn_treestab.utils._validation import (
    check_weights,
    n_rows,
    require_length,
    require_rows,
)

SUMMARY_COLUMNS = ("mean", "se", "ci_low", "ci_high", "min", "max", "to_full")
#: So many rows are enough to show that nearly any model is not constant.
_FEW_ROWS = 500
#: The fields of the evaluation rows, and what they repeat unless those are fresh.
_EVALUATION_ROWS = {"X_eval": "X", "y_eval": "y", "weights_eval": "weights"}


@dataclass(frozen=True, eq=False)
class Data:
    """The training rows, their splits, and the rows that models are compared on."""

    X: Any
    y: Any
    weights: Array | None
    groups: Any
    #: Whether the evaluation rows are the user's own, and not the training rows.
    fresh: bool
    X_eval: Any
    y_eval: Any
    weights_eval: Array | None
    #: Made once, in repetitions of equal length.
    splits: list[tuple[Array, Array]]
    n_repeats: int
    #: What made the splits, in words.
    splitter: str

    @property
    def n_rows(self) -> int:
        """The number of training rows."""
        return n_rows(self.X)

    @property
    def repetition(self) -> Array:
        """The repetition of each split."""
        return np.arange(len(self.splits)) // (len(self.splits) // self.n_repeats)

    def pairs(self, chosen: Array) -> Array:
        """Pair the chosen splits within repetitions, as positions in ``chosen``."""
        repetition = self.repetition[chosen]
        return np.argwhere(np.triu(repetition[:, np.newaxis] == repetition, k=1))

    def units(self, chosen: Array) -> Array:
        """Return the chosen splits' independent units: repetitions, or themselves."""
        return self.repetition[chosen] if self.n_repeats > 1 else chosen

    def trained_on(self, split: int) -> Array:
        """Mark the rows that a split's model was fitted on."""
        marks = np.zeros(self.n_rows, dtype=bool)
        marks[self.splits[split][0]] = True
        return marks

    def overlap(self, chosen: Array) -> float:
        """Return the mean share of distinct training rows that a pair has in common."""
        marks = np.array([self.trained_on(split) for split in chosen])
        common = np.zeros((len(chosen), len(chosen)))
        step = max(1, 2**21 // len(chosen))
        for start in range(0, self.n_rows, step):
            part = marks[:, start : start + step].astype(np.float32)
            common += part @ part.T
        first, second = self.pairs(chosen).T
        sizes = np.diag(common)
        return float(
            np.mean(2 * common[first, second] / (sizes[first] + sizes[second]))
        )

    def training_share(self) -> float:
        """Return the mean size of a training set, as a share of the rows that count."""
        counts = (
            np.ones(self.n_rows, bool) if self.weights is None else self.weights > 0
        )
        sizes = [counts[train].sum() for train, _ in self.splits]
        return float(np.mean(sizes) / counts.sum())

    def is_time_ordered(self) -> bool:
        """Say whether each split tests on later rows than it and the last one saw."""
        if self.n_repeats > 1 or not all(len(test) for _, test in self.splits):
            return False
        starts = [test.min() for _, test in self.splits]
        ends = [train.max() for train, _ in self.splits]
        return bool(np.less(ends, starts).all() and (np.diff(starts) > 0).all())

    def holds_out_twice(self) -> bool:
        """Say whether any evaluation row is new to two or more of the models."""
        times = (~self.trained_on(split) for split in range(len(self.splits)))
        return self.fresh or np.max(sum(times)) >= 2

    def to_state(self) -> dict[str, Any]:
        """Return plain data for a pickle, with most splits at one bit a row."""
        state = vars(self) | {
            "splits": [[_pack(rows, self.n_rows) for rows in s] for s in self.splits]
        }
        # joblib would write the same array twice.
        return state if self.fresh else state | dict.fromkeys(_EVALUATION_ROWS)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Data:
        """Undo :meth:`to_state`."""
        splits = [(_unpack(train), _unpack(test)) for train, test in state["splits"]]
        if not state["fresh"]:
            state = state | {new: state[own] for new, own in _EVALUATION_ROWS.items()}
        state = state | {"splits": splits}
        return cls(**state)


def _pack(rows: Array, count: int) -> Array:
    times = np.bincount(rows, minlength=count)
    return np.packbits(times) if times.max() <= 1 else rows


def _unpack(packed: Array) -> Array:
    if packed.dtype != np.uint8:
        return packed
    return _positions(np.flatnonzero(np.unpackbits(packed)), 8 * len(packed))


def check_rows(
    X: Any, y: Any, weights: Any, X_eval: Any, y_eval: Any, weights_eval: Any
) -> dict[str, Any]:
    """Check lengths, weights and columns, and return those fields of :class:`Data`."""
    count = require_rows(X)
    if y is not None:
        require_length(y, count, "y")
    rows = dict(zip("Xy", indexable(X, y), strict=True))
    rows |= {"weights": check_weights(weights, count), "fresh": X_eval is not None}
    if X_eval is None:
        if y_eval is not None or weights_eval is not None:
            raise ValueError("y_eval and sample_weight_eval need X_eval. Pass it too.")
        return rows | {new: rows[own] for new, own in _EVALUATION_ROWS.items()}
    count = require_rows(X_eval, "X_eval")
    if y_eval is not None:
        require_length(y_eval, count, "y_eval", "X_eval")
    try:
        probe = BaseEstimator()
        validate_data(probe, X, skip_check_array=True)
        validate_data(probe, X_eval, skip_check_array=True, reset=False)
    except ValueError as error:
        raise ValueError(
            "The columns of X_eval do not match those of X. Pass the same features, "
            "in the same order."
        ) from error
    weights_eval = check_weights(weights_eval, count, "sample_weight_eval", "X_eval")
    return rows | {"X_eval": X_eval, "y_eval": y_eval, "weights_eval": weights_eval}


def check_splits(
    splits: Iterable[tuple[Any, Any]], n_rows: int, n_repeats: int = 1
) -> list[tuple[Array, Array]]:
    """Check splits and keep them, since a generator or a shuffle cannot be replayed."""
    kept = [
        (_positions(train, n_rows), _positions(test, n_rows)) for train, test in splits
    ]
    if len(kept) % n_repeats:
        raise ValueError(
            f"cv gives {len(kept)} splits, which do not make n_repeats={n_repeats} "
            "repetitions of equal length. Correct n_repeats."
        )
    if len(kept) < 2 * n_repeats:
        each = " in each repetition" if n_repeats > 1 else ""
        raise ValueError(
            f"cv gives {len(kept) // n_repeats} split(s){each}, but stability needs "
            "at least two models to compare. Use two or more splits, and if cv is "
            "a generator, one that has not been used up."
        )
    if not all(len(train) for train, _ in kept):
        raise ValueError("cv gives a split with no training rows. Leave it out.")
    return kept


def _positions(rows: Any, n_rows: int) -> Array:
    rows = np.asarray(rows)
    if rows.dtype == bool and rows.shape == (n_rows,):
        rows = np.flatnonzero(rows)
    if rows.ndim != 1 or (
        len(rows)
        and (
            rows.dtype.kind not in "iu" or rows.min() < -n_rows or rows.max() >= n_rows
        )
    ):
        raise ValueError(
            f"cv must give (train, test) arrays of row positions below {n_rows}. "
            "Use positions, not the labels of a dataframe's index."
        )
    # Half the memory of the default, which counts with many splits of many rows.
    kind = np.int32 if n_rows < 2**31 else np.intp
    return np.where(rows < 0, rows + np.intp(n_rows), rows).astype(kind)


@dataclass(eq=False)
class Run:
    """One learner on one set of splits: ``plan_run`` makes it, ``refit`` fills it."""

    estimator: Any
    data: Data
    measures: list[Measure]
    #: The options of the measures.
    options: dict[str, Any]
    #: The own name of the score that ``results`` calls "score".
    score_name: str = "score"
    #: The old and the new value of each parameter that was scaled to the resamples.
    scaled: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    #: The number of rounds that stands in for a booster's early stopping, if any does.
    rounds: int | None = None
    #: What each fit needs besides its rows. It is not stored.
    task: dict[str, Any] = field(default_factory=dict)
    #: Whether the fits got weights that the scorer did not.
    unweighted_scores: bool = False
    #: One per split; unfitted where the fit failed.
    models: list[Any] = field(default_factory=list)
    #: The model of all rows, or None if it failed.
    full: Any = None
    #: The splits whose model could be fitted and read.
    alive: Array = field(default_factory=lambda: np.empty(0, np.intp))
    #: The table with one row per split.
    results: dict[str, Any] = field(default_factory=dict)
    #: For each measure of pairs, a square matrix; NaN for models that are not paired.
    pairwise: dict[str, Array] = field(default_factory=dict)
    #: The estimate for models of all rows, if it was asked for.
    full_size: dict[str, Array] | None = None
    #: The mean number of rows that neither model of a pair was fitted on, on which
    #: predictions and proximities are compared. 0 if that had to be done on all rows.
    n_unseen: float = 0.0
    _model_set: ModelSet | None = None

    @property
    def pairs(self) -> Array:
        """The pairs of splits that are compared."""
        return self.alive[self.data.pairs(self.alive)]

    @property
    def n_units(self) -> int:
        """The number of independent units among the compared models."""
        return len(np.unique(self.data.units(self.pairs)))

    @property
    def model_set(self) -> ModelSet:
        """The outputs of the models of ``alive``, and last of ``full`` if there is one.

        A pickle leaves them out, so they are read again when they are first needed.
        """
        if self._model_set is None:
            models = [*(self.models[split] for split in self.alive), self.full]
            views = [self.view(model) for model in models if model is not None]
            needs = needs_of(self.measures)
            self._model_set = self._gather([read_outputs(v, needs) for v in views])
        return self._model_set

    def view(self, model: Any) -> ModelView:
        """View one of the models on the evaluation rows."""
        return ModelView(model, self.data.X_eval, "The estimator of evaluation")

    def is_constant(self, model: Any, *, labels: bool = False) -> bool:
        """Say whether a model has one output for all evaluation rows that count."""
        X, weights = self.data.X_eval, self.data.weights_eval
        rows = np.arange(n_rows(X)) if weights is None else np.flatnonzero(weights)
        step = len(rows) // _FEW_ROWS
        return all(
            is_constant(ModelView(model, take_rows(X, some)), labels=labels)
            for some in ([rows[::step], rows] if step > 1 else [rows])
        )

    def _gather(
        self, outputs: Sequence[ModelOutputs], n_jobs: int | None = None
    ) -> ModelSet:
        data, held_out = self.data, None
        if any("held_out" in m.needs or m.needs_unseen for m in self.measures):
            held_out = [np.full(n_rows(data.X_eval), data.fresh)] * len(outputs)
            if not data.fresh:
                held_out[: len(self.alive)] = [~data.trained_on(s) for s in self.alive]
        return ModelSet(
            outputs,
            y=data.y_eval,
            sample_weight=data.weights_eval,
            range_X=data.X,
            range_y=data.y,
            range_weights=data.weights,
            reference=None if self.full is None else outputs[-1].tree,
            held_out=held_out,
            options=self.options,
            n_jobs=n_jobs,
            only_held_out=self.n_unseen > 0,
        )

    def compare(self, outputs: Sequence[ModelOutputs], n_jobs: int | None) -> None:
        """Compute every measure of pairs, into ``pairwise`` and ``results``."""
        if any(one.tree is None and one.share_met is None for one in outputs):
            self.measures = [m for m in self.measures if "trees" not in m.needs]
        self._model_set = self._gather(outputs, n_jobs)
        count, own = len(self.models), np.arange(len(self.alive))
        parts = [self.data.pairs(self.alive), np.column_stack([own, own])]
        if self.full is not None:
            parts.append(np.column_stack([np.full_like(own, len(own)), own]))
        compared, ends = np.concatenate(parts), self.pairs.ravel()
        first, second = np.append(self.alive, count)[compared].T
        partners = np.bincount(ends, minlength=count)
        unseen = self._compare_unseen(parts[0])
        for measure in (measure for measure in self.measures if not measure.of_set):
            name, matrix = measure.name, np.full((count + 1, count + 1), np.nan)
            done = unseen.get(name, np.empty(0))
            rest = measure.compute(self._model_set, compared[len(done) :])
            values = np.concatenate([done, rest])
            matrix[first, second] = matrix[second, first] = values
            self.pairwise[name] = matrix[:-1, :-1].copy()
            sums = np.bincount(ends, np.repeat(self.pair_values(name), 2), count)
            means = sums / np.where(partners, partners, np.nan)
            self.results[f"stability_{name}"] = means
            self.results[f"to_full_{name}"] = matrix[-1, :-1].copy()

    def _compare_unseen(self, pairs: Array) -> dict[str, Array]:
        """Compare predictions on unseen rows, if all ``pairs`` of outputs have some."""
        if not (measures := [one for one in self.measures if one.needs_unseen]):
            return {}
        counts = count_unseen(self.model_set, pairs)
        self.n_unseen = float(counts.mean()) if counts.min() >= MIN_UNSEEN else 0.0
        self.results["stability_n_unseen"] = np.full(len(self.models), self.n_unseen)
        if self.data.fresh or not self.n_unseen:
            return {}
        self.model_set.only_held_out = True
        of_pairs = [measure for measure in measures if not measure.of_set]
        return compare_unseen(of_pairs, self.model_set, pairs)

    def pair_values(self, name: str) -> Array:
        """Return a measure's value for each of :attr:`pairs`."""
        return self.pairwise[name][tuple(self.pairs.T)]

    def to_full(self, name: str) -> Array:
        """Return a measure's value between each live model and that of all rows."""
        return self.results[f"to_full_{name}"][self.alive]

    def estimate(self, measure: Measure) -> Estimate:
        """Return a measure's mean with its jackknife."""
        if not measure.of_set:
            values = self.pair_values(measure.name)
            return mean_of_pairs(values, self.data.units(self.pairs))
        members, units = np.arange(len(self.alive)), self.data.units(self.alive)
        names: Any = np.unique(units) if self.n_units >= MIN_UNITS else []
        left_out = [measure.compute(self.model_set, members[units != u]) for u in names]
        mean = measure.compute(self.model_set, members)
        return Estimate(float(mean), np.array(left_out))

    def summary(self) -> dict[str, Array]:
        """Return one row per measure. A measure of a set has no pairs to describe."""
        rows = []
        for measure in self.measures:
            estimate, of_pairs = self.estimate(measure), [np.nan] * 3
            if not measure.of_set:
                values = self.pair_values(measure.name)
                of_pairs = [min(values), max(values), self.to_full(measure.name).mean()]
            rows.append([estimate.mean, estimate.se, *estimate.interval(), *of_pairs])
        names = objects([measure.name for measure in self.measures])
        columns = zip(SUMMARY_COLUMNS, np.array(rows).T, strict=True)
        return {"measure": names, **dict(columns)}

    def consecutive(self) -> dict[str, Array]:
        """Return one row for each split but the first, against the split before it."""
        data, after = self.data, np.arange(1, len(self.models))
        table = {
            "before": after - 1,
            "after": after,
            "n_train": np.array([len(train) for train, _ in data.splits[1:]]),
            "overlap": np.array([data.overlap(np.array([k - 1, k])) for k in after]),
        }
        table |= {name: m[after - 1, after] for name, m in self.pairwise.items()}
        return table | {k: v[1:] for k, v in self.results.items() if k[:5] == "test_"}

    def to_state(self) -> dict[str, Any]:
        """Return plain data for a pickle, without what the evaluator's own holds."""
        return {
            "estimator": self.estimator,
            "data": self.data.to_state(),
            "measures": [measure.name for measure in self.measures],
            "options": self.options,
            "alive": self.alive,
            "score_name": self.score_name,
            "scaled": self.scaled,
            "rounds": self.rounds,
            "unweighted_scores": self.unweighted_scores,
            "n_unseen": self.n_unseen,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], **fitted: Any) -> Run:
        """Undo :meth:`to_state`. ``fitted`` holds the fields that it left out."""
        rebuilt: dict[str, Any] = {
            "data": Data.from_state(state["data"]),
            "measures": [get_measure(name) for name in state["measures"]],
        }
        return cls(**state | rebuilt, **fitted)
