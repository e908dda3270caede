"""Fit a model again, on other rows."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from sklearn_treestab._params import routing_enabled
from sklearn_treestab.tree._unwrap import is_search, unwrap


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
