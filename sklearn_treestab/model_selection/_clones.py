"""The clones that a scorer fits on bootstraps of its scoring fold."""

from __future__ import annotations

import warnings
from numbers import Integral
from typing import Any
from weakref import WeakKeyDictionary

import joblib
import numpy as np
from sklearn.base import clone

from sklearn_treestab._data import Array, n_rows, take_rows
from sklearn_treestab._params import fit_model
from sklearn_treestab.metrics._codes import check_ids, encode
from sklearn_treestab.model_selection._refit import (
    rebuild,
    tolerant_clone,
    weight_keyword,
)
from sklearn_treestab.model_selection._splitters import can_stratify, stratified_draws
from sklearn_treestab.tree._unwrap import unwrap
from sklearn_treestab.tree._views import ModelView

#: Parameters that count rows when they are integers, with their least values.
_ROW_COUNTS = {
    "min_samples_leaf": 1,
    "min_samples_split": 2,
    "max_samples": 1,
    "min_frequency": 1,
    "min_child_samples": 1,
    "min_data_in_leaf": 1,
}

#: Each scored model's latest clones, so that the scorers of one search share them.
#: An entry goes when its model does.
_LATEST: WeakKeyDictionary[Any, tuple[Any, list[Any]]] = WeakKeyDictionary()


def bootstrap_clones(
    model: Any, X: Any, y: Any, weights: Array | None, count: int, seed: int
) -> list[Any]:
    """Return ``count`` clones of a fitted model, each fitted on its own bootstrap."""
    usable = np.arange(n_rows(X)) if weights is None else np.flatnonzero(weights)
    template = _scaled_template(model, len(usable))
    keyword = None if weights is None else weight_keyword(template)
    if weights is None and _was_weighted(model):
        warnings.warn(
            "The model was fitted with sample_weight, but the scorer got none, so it "
            "compares the model with unweighted clones and may understate stability. "
            "Request the weights through metadata routing, or wrap the estimator in "
            "ReplicatedEstimator.",
            UserWarning,
            stacklevel=3,
        )
    # The key holds all that the clones depend on, so they are never stale.
    key = joblib.hash((X, y, weights)), seed, keyword, _settings(template)
    known_key, known = _LATEST.get(model, (None, []))
    clones = list(known) if known_key == key else []
    # Trees choose between near-tied splits by the sizes of the classes, so letting
    # those sizes drift would show instability that stratified folds do not have.
    strata = np.zeros(len(usable), dtype=np.uint8)
    if can_stratify(template, y):
        strata = encode(check_ids(y, "y")[usable])[1]
    draws = stratified_draws(strata, np.random.RandomState(seed))
    for index in range(count):
        rows = usable[next(draws)]
        if index == len(clones):
            params = {keyword: take_rows(weights, rows)} if keyword else {}
            clones.append(
                fit_model(
                    clone(template), take_rows(X, rows), take_rows(y, rows), params
                )
            )
    _LATEST[model] = key, clones
    return clones[:count]


def _was_weighted(model: Any) -> bool:
    """Say whether a scikit-learn tree shows that its rows had unequal weights."""
    core = unwrap(model).core
    if not hasattr(core, "tree_") or getattr(core, "class_weight", None) is not None:
        return False
    per_row = core.tree_.weighted_n_node_samples / core.tree_.n_node_samples
    return not np.allclose(per_row / per_row[0], 1)


def _scaled_template(model: Any, fold_rows: int) -> Any:
    """Clone a model with its row counts scaled to the fold, or it might not split."""
    template = tolerant_clone(rebuild(model))
    counts = {
        key: (int(value), least)
        for key, value in template.get_params().items()
        if (least := _ROW_COUNTS.get(key.split("__")[-1]))
        and isinstance(value, Integral)
        and int(value) > least
    }
    if not counts:
        return template
    training_rows = ModelView(model).training_rows()
    if training_rows is None:
        warnings.warn(
            "The model does not show how many rows it was fitted on, so "
            f"{sorted(counts)} cannot be scaled to the scoring fold, and its "
            "stability may be understated. Wrap it in ReplicatedEstimator.",
            UserWarning,
            stacklevel=4,
        )
        return template
    return template.set_params(
        **{
            key: max(least, round(value * fold_rows / training_rows))
            for key, (value, least) in counts.items()
        }
    )


def _settings(template: Any) -> list[tuple[str, Any]]:
    return [
        (key, type(value) if hasattr(value, "get_params") else repr(value))
        for key, value in template.get_params().items()
    ]
