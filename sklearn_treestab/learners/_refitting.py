"""The learner behind a fitted model, and how its ``fit`` takes weights."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from sklearn import ensemble
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from sklearn_treestab.tree._read._libraries._protocol import is_from
from sklearn_treestab.tree._read._wrappers import rebuild, unwrap
from sklearn_treestab.utils._estimators import (
    clonable,
    is_for_stopping,
    routing_enabled,
)

#: These hand their rows, and weights among other fit parameters, to their members.
COMMITTEES = (
    *(ensemble.StackingClassifier, ensemble.StackingRegressor),
    *(ensemble.VotingClassifier, ensemble.VotingRegressor),
)
_HISTOGRAM = (
    ensemble.HistGradientBoostingClassifier,
    ensemble.HistGradientBoostingRegressor,
)
#: LightGBM's other names for ``n_estimators``, and its names for early stopping.
_LIGHTGBM_ROUNDS = (
    *("max_iter", "n_iter", "nrounds", "num_boost_round", "num_iteration"),
    *("num_iterations", "num_round", "num_rounds", "num_tree", "num_trees"),
)
_LIGHTGBM_STOPPING = (
    *("early_stopping", "early_stopping_round", "early_stopping_rounds"),
    "n_iter_no_change",
)
#: CatBoost's names for its rounds, and its settings that need validation rows.
_CATBOOST_ROUNDS = (
    *("iterations", "n_estimators", "num_boost_round", "num_trees", "use_best_model"),
    *("early_stopping_rounds", "od_pval", "od_type", "od_wait"),
)


def _stops_early(callback: Any) -> bool:
    return is_from(callback, "xgboost", "EarlyStopping")


def _at_best_round(model: Any) -> Any:
    """Replace a booster's early stopping with the number of rounds that it kept.

    Its clones have no validation rows to stop by.
    """
    if is_from(model, "catboost", "CatBoost"):
        if not model.is_fitted() or model.get_best_iteration() is None:
            return model
        given = clonable(model).get_params()
        given = {k: v for k, v in given.items() if k not in _CATBOOST_ROUNDS}
        # Its default learning rate depends on the number of rounds.
        rate = {} if "eta" in given else {"learning_rate": model.learning_rate_}
        return type(model)(**rate | given, n_estimators=model.tree_count_)
    if is_from(model, "xgboost", "XGBModel") and hasattr(model, "best_iteration"):
        rounds = model.best_iteration + 1
        kept = [one for one in model.callbacks or () if not _stops_early(one)]
        settings: dict[str, Any] = {"early_stopping_rounds": None, "callbacks": kept}
    elif is_from(model, "lightgbm", "LGBMModel") and model.best_iteration_:
        rounds = model.best_iteration_
        given = model.get_params()
        settings = {key: rounds for key in _LIGHTGBM_ROUNDS if key in given}
        settings |= {key: 0 for key in _LIGHTGBM_STOPPING if key in given}
    elif isinstance(model, _HISTOGRAM) and model.validation_fraction is None:
        if not len(model.validation_score_):  # it had no X_val
            return model
        return clone(model).set_params(max_iter=model.n_iter_, early_stopping=False)
    else:
        return model
    return clone(model).set_params(n_estimators=rounds, **settings)


def booster_as_fitted(model: Any, X: Any, stops_early: bool = False) -> Any:
    """Return a booster whose clones know the categorical columns given to its ``fit``.

    Unless there are rows by which it ``stops_early``, they keep its rounds too. ``X``
    holds the rows that they will get, or is None.
    """
    if is_from(model, "xgboost", "XGBModel") and _was_loaded(model):
        raise ValueError(
            f"This {type(model).__name__} seems to come from load_model, and XGBoost's "
            "file keeps no settings, such as the depth or scale_pos_weight, to fit it "
            "again by. Pass an unfitted one with its settings as estimator."
        )
    learner = model if stops_early else _at_best_round(model)
    if is_from(model, "catboost", "CatBoost"):
        given = clonable(learner).get_params()
        if "cat_features" not in given and (places := model.get_cat_feature_indices()):
            names = [model.feature_names_[at] for at in places]
            is_named = names != list(map(str, places))
            return type(model)(**given, cat_features=names if is_named else places)
    elif is_from(model, "lightgbm", "LGBMModel"):
        dump = model.booster_.dump_model(1)
        known = {name for name, one in dump["feature_infos"].items() if one["values"]}
        places = [at for at, name in enumerate(dump["feature_names"]) if name in known]
        is_set = any(key.startswith(("cat_f", "categ")) for key in model.get_params())
        # It lists the categories of ordered columns too, yet reads those as numbers.
        types = X.dtypes if hasattr(X, "iloc") and X.ndim == 2 else ()
        has_ordered = any(getattr(one, "ordered", False) for one in types)
        found = 0 if has_ordered else len(dump["pandas_categorical"] or ())
        if not is_set and len(places) > found:
            return clone(learner).set_params(categorical_column=places)
    return learner


def _was_loaded(model: Any) -> bool:
    """Say whether XGBoost has just the settings that ``load_model`` fills in."""
    given = {key for key, value in model.get_params().items() if value is not None}
    return {"base_score", "booster"} <= given and not given & {
        *("n_estimators", "max_depth", "max_leaves", "learning_rate")
    }


def settle_categories(
    learner: Any, params: Mapping[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """Let fit parameters overrule the categorical columns of an unfitted booster.

    CatBoost refuses to be told twice, and LightGBM ignores its own setting where a
    dataframe has categories.
    """
    parts, params = unwrap(learner, fitted=False), dict(params)
    core, keys = parts.core, {key.split("__")[-1] for key in params}
    if is_from(core, "catboost", "CatBoost") and "cat_features" in keys:
        others = {k: v for k, v in core.get_params().items() if k != "cat_features"}
        learner = clonable(deepcopy(learner, {id(core): type(core)(**others)}))
    elif is_from(core, "lightgbm", "LGBMModel") and not routing_enabled():
        places = core.get_params().get("categorical_column")
        if isinstance(places, list):
            params.setdefault(parts.fit_keyword("categorical_feature"), places)
    return learner, params


def as_fitted(
    estimator: Any, X: Any, params: Mapping[str, Any]
) -> tuple[Any, int | None]:
    """Keep what a booster that is already fitted learned from its fit parameters.

    That is its categorical columns, and its rounds if ``params`` gives no rows to stop
    by. Also return the number of those rounds, or None if they are left as they are.
    """
    parts = unwrap(estimator, fitted=False)
    if not all(isinstance(wrapper, Pipeline) for wrapper in parts.wrappers):
        return estimator, None
    try:
        unwrap(estimator)
    except NotFittedError:
        return estimator, None
    stops_early = any(map(is_for_stopping, params))
    if (core := booster_as_fitted(parts.core, X, stops_early)) is parts.core:
        return estimator, None
    rounds = None
    if not stops_early and _at_best_round(parts.core) is not parts.core:
        rounds = core.get_params().get("n_estimators") or core.max_iter
    return clonable(rebuild(estimator, lambda _: core)), rounds


def _weight_request(model: Any) -> bool | str | None:
    """Return what a model's core asks of routing for its ``sample_weight``."""
    core = unwrap(model, fitted=False).core
    own = getattr(get_routing_for_object(core), "fit", None)
    # A core that routes in turn, as bagging does, has no request of its own.
    return "sample_weight" if own is None else own.requests.get("sample_weight", False)


def weight_keyword(model: Any) -> str | None:
    """Return the keyword by which a model's ``fit`` takes row weights, if it does."""
    if routing_enabled():
        request, routing = _weight_request(model), get_routing_for_object(model)
        if hasattr(routing, "fit"):  # called directly, where only False refuses them
            return None if request is False else "sample_weight"
        keyword = request if isinstance(request, str) else "sample_weight"
        return keyword if routing.consumes("fit", [keyword]) else None
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        inner = weight_keyword(last)
        return inner and f"{name}__{inner}"
    if has_fit_parameter(model, "sample_weight") or isinstance(model, COMMITTEES):
        return "sample_weight"
    # Other wrappers hand their fit parameters on as they are.
    parts = unwrap(model, fitted=False)
    inside = [*parts.wrappers, parts.core][1:]
    return weight_keyword(inside[0]) if inside else None


def fit_weights(model: Any, params: Mapping[str, Any]) -> Any:
    """Find the row weights among fit parameters, under a step's prefix or an alias."""
    keys: list[Any] = [key for key in params if key.split("__")[-1] == "sample_weight"]
    if routing_enabled():
        keys.append(_weight_request(model))
    return next((params[key] for key in reversed(keys) if key in params), None)
