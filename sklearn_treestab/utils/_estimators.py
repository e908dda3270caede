"""What meta-estimators share: cloning and fitting, routing, and public names."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from sklearn import get_config
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    MetaEstimatorMixin,
    RegressorMixin,
    clone,
)
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.validation import check_is_fitted

from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import column, column_names, take_rows, writable
from sklearn_treestab.utils._validation import (
    n_rows,
)

NEEDS_ENCODER = (
    "so put the estimator in a pipeline behind an encoder of it, such as OneHotEncoder."
)


def routing_enabled() -> bool:
    """Say whether the user has switched metadata routing on."""
    return get_config()["enable_metadata_routing"]


def make_router(owner: str, **children: tuple[Any, Mapping[str, str]]) -> Any:
    """Build a router from (child, {our method: its method}) for each child."""
    router = MetadataRouter(owner=owner)
    for name, (child, calls) in children.items():
        mapping = MethodMapping()
        for caller, callee in calls.items():
            mapping.add(caller=caller, callee=callee)
        router.add(**{name: child}, method_mapping=mapping)
    return router


def is_for_stopping(key: str) -> bool:
    """Say whether a fit parameter is about the rows by which a booster stops early."""
    name = key.split("__")[-1]
    return name.startswith(("eval_", "X_val", "y_val")) or name.endswith(
        ("_eval_set", "weight_val")
    )


def take_params(params: Mapping[str, Any], rows: Array, total: int) -> dict[str, Any]:
    """Slice the parameters that have one entry per row, and keep the others whole."""

    def is_per_row(key: str, value: Any) -> bool:
        try:
            return n_rows(value) == total and not is_for_stopping(key)
        except TypeError:
            return False

    return {
        key: take_rows(value, rows) if is_per_row(key, value) else value
        for key, value in params.items()
    }


def refitted_params(model: Any) -> dict[str, Any]:
    """Return the nested parameters, but not those inside a model that stays fitted.

    A frozen step and an anchored tree's ``previous`` survive ``clone``: they are the
    user's own objects, and must stay as they are.
    """
    params = model.get_params()
    kept = tuple(
        f"{key}__"
        for key, value in params.items()
        if isinstance(value, FrozenEstimator) or key.split("__")[-1] == "previous"
    )
    return {key: value for key, value in params.items() if not key.startswith(kept)}


def catboost_parts(model: Any) -> dict[str, Any]:
    """Return the CatBoost models that a fit would fit, by their parameters' prefix."""
    parts = {"": model}
    if isinstance(model, BaseEstimator) and not isinstance(model, FrozenEstimator):
        parts |= {f"{key}__": one for key, one in refitted_params(model).items()}
    return {
        prefix: part
        for prefix, part in parts.items()
        if any(base.__module__ == "catboost.core" for base in type(part).__mro__)
        and not prefix.endswith("previous__")
    }


class _Constant(dict):
    """A parameter that is its own deep copy."""

    def __deepcopy__(self, memo: Any) -> _Constant:
        return self


class _ConstantList(list):
    """The same for a list. CatBoost takes a tuple of columns only with a dataframe."""

    def __deepcopy__(self, memo: Any) -> _ConstantList:
        return self


def clonable(model: Any) -> Any:
    """Return a model that ``clone`` takes: itself, or a copy with CatBoost unfitted.

    CatBoost copies its lists, such as ``cat_features``, and ``clone`` refuses that.
    """
    kinds: dict[type, type] = {list: _ConstantList, dict: _Constant}
    unfitted = {}
    for part in catboost_parts(model).values():
        params = part.get_params()
        params |= {k: kinds[type(v)](v) for k, v in params.items() if type(v) in kinds}
        unfitted[id(part)] = type(part)(**params)
    return deepcopy(model, unfitted) if unfitted else model


def clone_model(model: Any) -> Any:
    """Clone a model of the user's."""
    return clone(clonable(model))


def fit_clone(
    estimator: Any,
    X: Any,
    y: Any,
    params: Mapping[str, Any] | None = None,
    rows: Array | None = None,
) -> Any:
    """Fit a clone on some rows, or on all, with its share of the fit parameters."""
    params = params or {}
    if rows is not None:
        params = take_params(params, rows, n_rows(X))
        X, y = take_rows(X, rows), take_rows(y, rows)
    try:
        return fit_model(clone_model(estimator), writable(X), y, params)
    except ValueError as error:
        is_text = str(error).startswith("could not convert string to float")
        if is_text and (name := column_quoted_by(error, X)) is not None:
            raise ValueError(
                f"Column {name!r} of X holds text ({error}), {NEEDS_ENCODER}"
            ) from None
        raise


def column_quoted_by(error: Exception, X: Any) -> str | int | None:
    """Return the first column of ``X`` that holds a text which an error quotes."""
    width = X.shape[1] if len(getattr(X, "shape", ())) == 2 else 0
    names: Sequence[str | int] = column_names(X) or range(width)
    for at, name in enumerate(names):
        texts = {str(one) for one in column(X, at) if isinstance(one, str)}
        if any(repr(one) in str(error) for one in texts):
            return name
    return None


def fit_model(model: Any, X: Any, y: Any, params: Mapping[str, Any]) -> Any:
    """Fit in place and return the model, without passing a ``y`` that is None."""
    if y is None and not get_tags(model).target_tags.required:
        model.fit(X, **params)
    else:
        model.fit(X, y, **params)
    return model


def score_name(estimator: Any, scoring: Any) -> str:
    """Return the name of the one score that ``scoring`` gives, or else "score"."""
    while scoring is None:
        method = getattr(type(estimator), "score", None)
        if method in (ClassifierMixin.score, RegressorMixin.score):
            return "accuracy" if method is ClassifierMixin.score else "r2"
        # Pipelines and searches score as what they hold does, unless told otherwise.
        if isinstance(estimator, Pipeline):
            estimator = estimator.steps[-1][1]
        elif type(estimator).__module__.startswith("sklearn") and hasattr(
            estimator, "estimator"
        ):
            scoring = getattr(estimator, "scoring", None)
            if isinstance(scoring, (dict, list, tuple, set)):
                scoring = estimator.refit
            estimator = estimator.estimator
        else:
            return "score"
    if isinstance(scoring, str):
        return str(scoring)
    if made := re.match(r"make_scorer\((\w+)", repr(scoring)):
        sign = "neg_" if "greater_is_better=False" in repr(scoring) else ""
        return sign + made[1].removesuffix("_score")
    name = getattr(scoring, "__name__", "")
    return name if name.isidentifier() else "score"


class Wrapper(MetaEstimatorMixin, BaseEstimator):
    """Takes the input that ``estimator`` takes, and fits it as ``estimator_``."""

    estimator: Any
    estimator_: Any

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen in ``fit``."""
        return self._treestab_inner().n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        """The names of the columns seen in ``fit``, if they had any."""
        return self._treestab_inner().feature_names_in_

    def _treestab_inner(self) -> Any:
        check_is_fitted(self, "estimator_")
        return self.estimator_

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags = deepcopy(inner.input_tags)
        tags.target_tags = deepcopy(inner.target_tags)
        return tags
