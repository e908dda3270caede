"""One task of a run: fit on a split, score it, and read the model."""

from __future__ import annotations

import time
import traceback
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning

from sklearn_treestab._data import Array, n_rows, take_rows
from sklearn_treestab._params import fit_model, take_params
from sklearn_treestab.metrics._applicability import check_applies, needs_of
from sklearn_treestab.metrics._measures import Measure
from sklearn_treestab.metrics._sample import Reading, read
from sklearn_treestab.model_selection._refit import require_refittable
from sklearn_treestab.tree._reader import UnreadableTreeError
from sklearn_treestab.tree._views import ModelView


@dataclass(frozen=True)
class Job:
    """What every task of a run has in common, apart from the data."""

    estimator: Any
    scorer: Any
    measures: Sequence[Measure]
    error_score: Any
    return_train_score: bool
    #: Go on without a tree that cannot be read, since no measure was named for it.
    trees_optional: bool

    @property
    def needs(self) -> frozenset[str]:
        """All that the measures need from a model."""
        return needs_of(self.measures)


@dataclass
class Fit:
    """What one task brings back."""

    model: Any
    fit_time: float
    score_time: float = 0.0
    #: Under "test" and "train": a dict from the name of a score to its value.
    scores: dict[str, dict[str, Any]] = field(default_factory=dict)
    reading: Reading | None = None
    #: The traceback of a failed fit.
    error: str | None = None
    #: The tracebacks of failed scores.
    score_errors: list[str] = field(default_factory=list)


def fit_split(
    job: Job,
    X: Any,
    y: Any,
    X_eval: Any,
    split: tuple[Array, Array] | None,
    fit_params: Mapping[str, Any],
    score_params: Mapping[str, Any],
) -> Fit:
    """Work on one split, or on all rows if it is None.

    The data are separate arguments, so that joblib's backends send them once.
    """
    total = n_rows(X)
    # Taking every row is a copy: some trees crash on a read-only memory map.
    train = np.arange(total) if split is None else split[0]
    model, start = clone(job.estimator), time.perf_counter()
    try:
        params = take_params(fit_params, train, total)
        fit_model(model, take_rows(X, train), take_rows(y, train), params)
    except Exception:
        if job.error_score == "raise":
            raise
        return Fit(model, time.perf_counter() - start, error=traceback.format_exc())
    fit = Fit(model, time.perf_counter() - start)

    def score(rows: Array) -> dict[str, Any]:
        data = [take_rows(part, rows) for part in (X, y) if part is not None]
        return _score(job, fit, data, take_params(score_params, rows, total))

    if split is not None and job.scorer is not None:
        start = time.perf_counter()
        fit.scores["test"] = score(split[1])
        fit.score_time = time.perf_counter() - start
        if job.return_train_score:
            fit.scores["train"] = score(train)
    fit.reading = _read(
        job, ModelView(model, X if X_eval is None else X_eval, "estimator")
    )
    return fit


def _score(
    job: Job, fit: Fit, data: list[Any], params: dict[str, Any]
) -> dict[str, Any]:
    try:
        result = job.scorer(fit.model, *data, **params)
    except Exception:
        if job.error_score == "raise":
            raise
        fit.score_errors.append(traceback.format_exc())
        return {}
    scores = {}
    for name, value in (
        result if isinstance(result, dict) else {"score": result}
    ).items():
        if isinstance(value, str):  # how a dict of scorers reports that one failed
            fit.score_errors.append(value)
            value = job.error_score
        elif hasattr(value, "item") and np.size(value) == 1:
            value = value.item()
        if not isinstance(value, Real):
            raise ValueError(f"scoring must return a number; {name!r} gave {value!r}.")
        scores[name] = value
    return scores


def _read(job: Job, view: ModelView) -> Reading:
    # A search may have picked another kind of model than the one that was checked.
    require_refittable(view.model, fitted=True)
    check_applies(job.measures, view.traits(), has_y=True)
    try:
        return read(view, job.needs)
    except UnreadableTreeError:
        if not job.trees_optional:
            raise
        return read(view, job.needs - {"trees"})
    except ValueError as error:
        raise ValueError(
            f"A fitted model could not be evaluated on the evaluation rows: {error}\n"
            "Each model must accept every such row, also those outside its own "
            "training set. For an encoder, set handle_unknown."
        ) from error


def report_failures(fits: Sequence[Fit], full: Fit, error_score: Any) -> None:
    """Warn of failed fits and scores, and refuse to go on if every fit failed."""
    for error in dict.fromkeys(error for fit in fits for error in fit.score_errors):
        message = f"Scoring failed, so the score is set to {error_score}:\n{error}"
        warnings.warn(message, UserWarning, stacklevel=4)
    errors = Counter(fit.error for fit in (*fits, full) if fit.error is not None)
    details = "\n".join(f"{n} failed with:\n{error}" for error, n in errors.items())
    advice = f"Set error_score='raise' to debug this.\n\n{details}"
    failed = sum(fit.error is not None for fit in fits)
    if failed == len(fits):
        raise ValueError(f"All the {failed} fits failed. {advice}")
    if errors:
        message = (
            f"{failed} fits failed out of a total of {len(fits)}. Their scores are set "
            f"to {error_score}, their stability is NaN, and they are left out of pairs."
        )
        if full.error is not None:
            message += " The fit on all rows failed, so each to_full value is NaN."
        warnings.warn(f"{message} {advice}", FitFailedWarning, stacklevel=4)


def score_columns(
    fits: Sequence[Fit], job: Job, names: Sequence[str]
) -> dict[str, Array]:
    """Return ``cross_validate``'s columns. ``names`` serve if no scoring succeeded."""
    columns = {
        "fit_time": np.array([fit.fit_time for fit in fits]),
        "score_time": np.array([fit.score_time for fit in fits]),
    }
    seen = dict.fromkeys(name for fit in fits for name in fit.scores.get("test", ()))
    for name in seen or names:
        for part in ("test", "train") if job.return_train_score else ("test",):
            columns[f"{part}_{name}"] = np.array(
                [fit.scores.get(part, {}).get(name, job.error_score) for fit in fits]
            )
    return columns
