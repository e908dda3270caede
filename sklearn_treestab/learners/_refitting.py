"""The learner behind a fitted model, and how its ``fit`` takes weights."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from sklearn import ensemble
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from sklearn_treestab.tree._read._libraries._lightgbm import _categorical
from sklearn_treestab.tree._read._libraries._protocol import is_from
from sklearn_treestab.tree._read._version import schema_of
from sklearn_treestab.tree._read._wrappers import rebuild, unwrap
from sklearn_treestab.tree._schema import spelled_as
from sklearn_treestab.utils._dataframes import column_names
from sklearn_treestab.utils._estimators import (
    clonable,
    clone_model,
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
    _refuse_loaded(model)
    return with_categories(model if stops_early else _at_best_round(model), model, X)


def _refuse_loaded(model: Any) -> None:
    """Refuse an XGBoost model with just the settings that ``load_model`` fills in."""
    keys = "n_estimators", "max_depth", "max_leaves", "learning_rate"
    if (
        is_from(model, "xgboost", "XGBModel")
        and model.booster
        and isinstance(model.base_score, list)
        and all(getattr(model, key) is None for key in keys)
    ):
        raise ValueError(
            f"This {type(model).__name__} seems to come from load_model, and XGBoost's "
            "file keeps no settings, such as the depth or scale_pos_weight, to fit it "
            "again by. Pass an unfitted one with its settings as estimator."
        )


def with_categories(learner: Any, booster: Any, X: Any) -> Any:
    """Tell a learner the categorical columns that a fitted booster's ``fit`` was told.

    The result is the learner itself if it has nothing to learn, and else unfitted.
    """
    core, told = unwrap(learner, fitted=False).core, {}
    if type(core) is not type(booster):
        return learner
    if is_from(core, "catboost", "CatBoost"):
        places = booster.get_cat_feature_indices()
        if places and "cat_features" not in core.get_params():
            names = [booster.feature_names_[at] for at in places]
            told["cat_features"] = places if names == list(map(str, places)) else names
    elif is_from(core, "lightgbm", "LGBMModel"):
        is_set = any(key.startswith(("cat_f", "categ")) for key in core.get_params())
        if not is_set and (places := _told_to_lightgbm(booster.booster_, X)):
            told["categorical_column"] = places
    if not told:
        return learner
    unwrap(learner := clone_model(learner), fitted=False).core.set_params(**told)
    return clonable(learner)


def _told_to_lightgbm(booster: Any, X: Any) -> list[int]:
    """List a booster's categorical columns, unless it would find just those itself.

    It finds a pandas frame's categories, but reads ordered ones as numbers.
    """
    places = _categorical(booster)
    types = dict(X.dtypes) if hasattr(X, "iloc") and X.ndim == 2 else {}
    ordered = {str(name): getattr(one, "ordered", None) for name, one in types.items()}
    names = spelled_as(booster.feature_name(), list(ordered))
    if set(names) <= set(ordered):
        found = [at for at, name in enumerate(names) if ordered[name] is False]
        return [] if found == places else places
    # Steps stand between X and the booster.
    count = 0 if any(ordered.values()) else len(booster.pandas_categorical or ())
    return places if len(places) > count else []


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
    elif is_from(core, "lightgbm", "LGBMModel") and "categorical_feature" not in keys:
        places, key = core.get_params().get("categorical_column"), "categorical_feature"
        if isinstance(places, list) and routing_enabled():
            learner, params[key] = clone(learner), places
            unwrap(learner, fitted=False).core.set_fit_request(**{key: True})
        elif isinstance(places, list):
            params[parts.fit_keyword(key)] = places
    return learner, params


def as_fitted(
    estimator: Any, X: Any, params: Mapping[str, Any]
) -> tuple[Any, int | None]:
    """Keep what a booster that is already fitted learned from its fit parameters.

    That is its categorical columns, and its rounds if ``params`` gives no rows to stop
    by. Also return the number of those rounds, or None if they are left as they are.
    """
    try:
        parts = unwrap(estimator)
    except ValueError:  # it is not fitted
        return estimator, None
    _refuse_loaded(booster := parts.core)
    learner, rounds = estimator, None
    is_plain = all(isinstance(wrapper, Pipeline) for wrapper in parts.wrappers)
    may_fix = is_plain and not any(map(is_for_stopping, params))
    if may_fix and (core := _at_best_round(booster)) is not booster:
        learner = clonable(rebuild(estimator, lambda _: core))
        rounds = core.get_params().get("n_estimators") or core.max_iter
    if any(key.endswith(("categorical_feature", "cat_features")) for key in params):
        return learner, rounds
    told = with_categories(learner, booster, X)
    if told is not learner and is_from(booster, "lightgbm", "LGBMModel"):
        schema, given = schema_of(estimator), column_names(X) or []
        names = spelled_as(schema.names, given) if schema and schema.named else []
        if given and names != given[: len(names)]:
            raise ValueError(
                "estimator knows its categorical columns by their places, and X has "
                f"other columns or another order. Pass the columns {names[:10]} as it "
                "was fitted on them, or categorical_feature as a fit parameter."
            )
    return told, rounds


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
