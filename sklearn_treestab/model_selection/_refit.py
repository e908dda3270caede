"""Fit a model again, on other rows."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any
from weakref import WeakKeyDictionary

import joblib
import numpy as np
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from sklearn_treestab.model_selection._split import can_stratify, stratified_draws
from sklearn_treestab.tree._unwrap import is_search, unwrap
from sklearn_treestab.tree._views import ModelView
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import take_rows
from sklearn_treestab.utils._estimators import fit_model, routing_enabled
from sklearn_treestab.utils._labels import check_ids, encode
from sklearn_treestab.utils._validation import n_rows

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


def require_refittable(estimator: Any, *, fitted: bool) -> None:
    """Refuse a model that another fit would not change: it would look fully stable."""
    if isinstance(estimator, type) or not hasattr(estimator, "fit"):
        what = "a class" if isinstance(estimator, type) else type(estimator).__name__
        raise TypeError(
            f"estimator must be an estimator that can be fitted; got {what}. "
            "Pass, for example, DecisionTreeClassifier()."
        )
    parts = unwrap(estimator, fitted=fitted, name="estimator")
    inside = (
        parts.core.get_params().values() if hasattr(parts.core, "get_params") else ()
    )
    predictors = [part for part in inside if not hasattr(part, "transform")]
    if any(
        isinstance(part, FrozenEstimator) for part in (*parts.wrappers, *predictors)
    ):
        raise ValueError(
            "estimator is or ends in a FrozenEstimator, which ignores fit and so would "
            "look perfectly stable. Pass the estimator itself, not frozen."
        )


def rebuild(model: Any, replace: Callable[[Any], Any] = lambda core: core) -> Any:
    """Copy a fitted model's pipelines around ``replace(core)``, without searches.

    A search stands for its winner. Running it again on a bootstrap would be slow, and
    repeated rows would leak between its folds.
    """
    if is_search(model):
        return rebuild(model.best_estimator_, replace)
    if isinstance(model, Pipeline):
        model = copy.copy(model)
        name, last = model.steps[-1]
        model.steps = [*model.steps[:-1], (name, rebuild(last, replace))]
        return model
    if isinstance(model, TransformedTargetRegressor):
        model = copy.copy(model)
        model.regressor = model.regressor_ = rebuild(model.regressor_, replace)
        return model
    return replace(model)


def weight_keyword(model: Any) -> str | None:
    """Return the keyword by which a model's ``fit`` takes row weights, if it does."""
    if routing_enabled():
        parts = unwrap(model, fitted=False)
        own = getattr(get_routing_for_object(parts.core), "fit", None)
        request = getattr(own, "requests", {}).get("sample_weight", False)
        if not parts.wrappers and own is not None:  # only False refuses them here
            return None if request is False else "sample_weight"
        keyword = request if isinstance(request, str) else "sample_weight"
        return (
            keyword
            if get_routing_for_object(model).consumes("fit", [keyword])
            else None
        )
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        inner = weight_keyword(last)
        return inner and f"{name}__{inner}"
    if isinstance(model, TransformedTargetRegressor):
        return weight_keyword(model.regressor)
    return "sample_weight" if has_fit_parameter(model, "sample_weight") else None


def fit_weights(model: Any, params: Mapping[str, Any]) -> Any:
    """Find the row weights among fit parameters, under a step's prefix or an alias."""
    keys = [key for key in params if key.split("__")[-1] == "sample_weight"]
    if routing_enabled():
        core = unwrap(model, fitted=False).core
        own = getattr(get_routing_for_object(core), "fit", None)
        keys.append(getattr(own, "requests", {}).get("sample_weight", ""))
    return next((params[key] for key in reversed(keys) if key in params), None)


def tolerant_clone(model: Any) -> Any:
    """Clone a model for a bootstrap, which may lack a category that others have."""
    model = clone(model)
    params = model.get_params()
    # A frozen step is the user's own object, not a copy, so it must stay as it is.
    frozen = tuple(
        f"{k}__" for k, v in params.items() if isinstance(v, FrozenEstimator)
    )
    for part in (v for k, v in params.items() if not k.startswith(frozen)):
        if isinstance(part, OneHotEncoder) and part.handle_unknown == "error":
            part.set_params(handle_unknown="ignore")
        elif isinstance(part, OrdinalEncoder) and part.handle_unknown == "error":
            part.set_params(handle_unknown="use_encoded_value", unknown_value=-1)
    return model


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
