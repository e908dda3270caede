"""Fit a model again, on other rows."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any

import joblib
import numpy as np
from sklearn.frozen import FrozenEstimator

from sklearn_treestab.learners._blend._members import accept_unknown, is_blend
from sklearn_treestab.learners._refitting import (
    booster_as_fitted,
    settle_categories,
    weight_keyword,
)
from sklearn_treestab.model_selection._split import (
    can_stratify,
    stratified_draws,
    units_of,
)
from sklearn_treestab.tree._read._libraries._protocol import is_from
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._read._wrappers import rebuild, unwrap
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import plain, take_rows
from sklearn_treestab.utils._estimators import clone_model, fit_clone, refitted_params
from sklearn_treestab.utils._validation import n_rows

#: Parameters that count rows when they are integers, with their least values.
_ROW_COUNTS = {
    "min_samples_leaf": 1,
    "min_samples_split": 2,
    "max_samples": 1,
    "min_frequency": 1,
    "validation_fraction": 1,
    # A halving search's, unless its resource is something else than rows.
    "min_resources": 1,
    "max_resources": 1,
    # LightGBM's names for the first, and its limits on categories and on bins.
    "min_child_samples": 1,
    "min_data": 1,
    "min_data_in_leaf": 1,
    "min_data_per_leaf": 1,
    "min_data_per_group": 1,
    "min_data_in_bin": 1,
}
#: LightGBM applies these when they are not given, and ``get_params`` then omits them.
_LIGHTGBM_DEFAULTS = {"min_data_per_group": 100, "min_data_in_bin": 3}
#: The boosters' names for a leaf's least sum of hessians, which grows as its rows do.
#: Up to 1, the most that one row gives, it only guards against a division by 0.
_HESSIAN_SUMS = (
    "min_child_weight",
    "min_hessian",
    "min_sum_hessian",
    "min_sum_hessian_in_leaf",
    "min_sum_hessian_per_leaf",
)
#: The parameters in which a search keeps the values to try.
_GRIDS = ("param_grid", "param_distributions")
#: Each scored model's latest clones, so that the scorers of one search share them.
#: An entry goes when its model does. The key is its id, since CatBoost has no hash.
_LATEST: dict[int, tuple[Any, list[Any]]] = {}


def require_refittable(estimator: Any, *, fitted: bool) -> None:
    """Refuse a model that another fit would not change: it would look fully stable."""
    if isinstance(estimator, type) or not hasattr(estimator, "fit"):
        what = "a class" if isinstance(estimator, type) else type(estimator).__name__
        raise TypeError(
            f"estimator must be an estimator that can be fitted; got {what}. "
            "Pass, for example, DecisionTreeClassifier()."
        )
    parts = unwrap(estimator, fitted=fitted, name="estimator")
    inside = parts.core.get_params() if hasattr(parts.core, "get_params") else {}
    # A tree that learns from a frozen teacher or version is still grown anew.
    predictors = [
        part
        for key, part in inside.items()
        if not hasattr(part, "transform")
        and not {"teacher", "previous"} & set(key.split("__"))
    ]
    if any(
        isinstance(part, FrozenEstimator) for part in (*parts.wrappers, *predictors)
    ):
        raise ValueError(
            "estimator is or ends in a FrozenEstimator, which ignores fit and so would "
            "look perfectly stable. Pass the estimator itself, not frozen."
        )


def tolerant_clone(model: Any) -> Any:
    """Clone a model for a bootstrap, which may lack a category that others have."""
    model = clone_model(model)
    accept_unknown(refitted_params(model).values())
    return model


def scaled_clone(
    estimator: Any, ratio: float
) -> tuple[Any, dict[str, tuple[Any, Any]]]:
    """Clone an estimator for ``ratio`` times its rows, with row counts scaled to suit.

    Also return (old, new) for each parameter that changed, by its nested name. For a
    parameter that a search sets, they are the values to try.
    """
    model = clone_model(estimator)
    changes: dict[str, tuple[Any, Any]] = {}
    if isinstance(model, FrozenEstimator):
        return model, changes
    for part in (model, *refitted_params(model).values()):
        if hasattr(type(part), "_treestab_grower") and part.estimator is None:
            part.estimator = part._treestab_grower(part.previous)  # to scale its limits
    updates: dict[str, Any] = {}
    searched: dict[str, Any] = {}
    params = _with_implied_counts(model, refitted_params(model))
    for key, value in params.items():
        name = key.split("__")[-1]
        resource = params.get(f"{key.removesuffix(name)}resource", "n_samples")
        if name.endswith("_resources") and resource != "n_samples":
            continue
        if name in _GRIDS:
            prefix = f"{key.removesuffix(name)}estimator__"
            grids = [value] if isinstance(value, Mapping) else value
            scaled = [_scaled_grid(grid, ratio, prefix, searched) for grid in grids]
            updates[key] = scaled[0] if isinstance(value, Mapping) else scaled
        elif (new := _scaled_value(name, value, ratio)) is not value:
            updates[key], changes[key] = new, (value, new)
    return model.set_params(**updates) if updates else model, changes | searched


def _with_implied_counts(model: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Add the row counts that hold although a model's parameters do not list them."""
    parts = {"": model} | {f"{key}__": value for key, value in params.items()}
    # A booster that stays fitted has no parameters in ``params``, and gets none.
    return params | {
        prefix + name: default
        for prefix, part in parts.items()
        if is_from(part, "lightgbm", "LGBMModel") and prefix + "max_depth" in params
        for name, default in _LIGHTGBM_DEFAULTS.items()
        if params.get(prefix + name) is None
    }


def _scaled_value(name: str, value: Any, ratio: float) -> Any:
    """Scale a parameter that counts rows. Return any other value itself."""
    new = value
    if name in _ROW_COUNTS and isinstance(value, Integral):
        if (least := _ROW_COUNTS[name]) < int(value):
            new = max(least, round(int(value) * ratio))
    elif name in _HESSIAN_SUMS and isinstance(value, Real) and float(value) > 1:
        new = max(1.0, float(value) * ratio)
    return value if new is value or new == value else new


def _scaled_grid(
    grid: Mapping[str, Any], ratio: float, prefix: str, changes: dict[str, Any]
) -> dict[str, Any]:
    """Scale the values that a search tries, and note the changes under ``prefix``."""
    scaled = dict(grid)
    for key, values in grid.items():
        name = key.split("__")[-1]
        if "previous" in key.split("__"):
            continue
        if hasattr(values, "rvs"):
            draw = values.rvs(random_state=0)
            if name in _HESSIAN_SUMS or (name in _ROW_COUNTS and draw % 1 == 0):
                scaled[key] = _ScaledDraws(name, values, ratio)
                changes[prefix + key] = "as drawn", f"{ratio:.3g} times that"
            continue
        tried = [plain(value) for value in values]
        new = [_scaled_value(name, value, ratio) for value in tried]
        if any(a is not b for a, b in zip(tried, new, strict=True)):
            scaled[key], changes[prefix + key] = new, (tried, new)
        for position, value in enumerate(tried):
            if hasattr(value, "get_params"):  # a whole step
                new[position], inner = scaled_clone(value, ratio)
                changes |= {f"{prefix}{key}__{k}": pair for k, pair in inner.items()}
                scaled[key] = new
    return scaled


@dataclass
class _ScaledDraws:
    """A search's distribution of a row count, scaled."""

    name: str
    distribution: Any
    ratio: float

    def rvs(self, random_state: Any = None) -> Any:
        draw = self.distribution.rvs(random_state=random_state)
        return _scaled_value(self.name, draw, self.ratio)


def bootstrap_clones(
    model: Any,
    X: Any,
    y: Any,
    weights: Array | None,
    groups: Any,
    count: int,
    seed: int,
) -> tuple[list[Any], list[Array]]:
    """Fit clones of a model on bootstraps, and mark the rows that each left out."""
    if is_blend(core := unwrap(model).core) and core.previous is not None:
        raise ValueError(
            "A scorer cannot repeat an anchored model's update, since it is not told "
            "which rows previous has seen. Wrap the model in ReplicatedEstimator, and "
            "pass seen to its fit."
        )
    usable = np.arange(n_rows(X)) if weights is None else np.flatnonzero(weights)
    template = _scaled_template(model, len(usable), X)
    template, params = settle_categories(template, {})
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
    params |= {keyword: weights} if keyword else {}
    # The key holds all that the clones depend on, so they are never stale.
    key = joblib.hash((X, y, weights, groups)), seed, keyword, _settings(template)
    known_key, known = _LATEST.get(id(model), (None, []))
    clones = list(known) if known_key == key else []
    # Trees choose between near-tied splits by the sizes of the classes, so letting
    # those sizes drift would show instability that stratified folds do not have.
    units, strata = units_of(
        usable,
        take_rows(y, usable),
        take_rows(groups, usable),
        can_stratify(template, y),
    )
    draws, left_out = stratified_draws(strata, np.random.RandomState(seed)), []
    for index in range(count):
        drawn = next(draws)
        if groups is None:
            rows = usable[drawn]
        else:
            rows = np.repeat(usable, np.bincount(drawn, minlength=len(strata))[units])
        left_out.append(np.bincount(rows, minlength=n_rows(X)) == 0)
        if index == len(clones):
            clones.append(fit_clone(template, X, y, params, rows))
    if id(model) not in _LATEST:
        weakref.finalize(model, _LATEST.pop, id(model), None)
    _LATEST[id(model)] = key, clones
    return clones[:count], left_out


def _was_weighted(model: Any) -> bool:
    """Say whether a scikit-learn tree shows that its rows had unequal weights."""
    core = unwrap(model).core
    if not hasattr(core, "tree_") or getattr(core, "class_weight", None) is not None:
        return False
    per_row = core.tree_.weighted_n_node_samples / core.tree_.n_node_samples
    return not np.allclose(per_row / per_row[0], 1)


def _scaled_template(model: Any, fold_rows: int, X: Any = None) -> Any:
    """Clone a model with its row counts scaled to the fold, or it might not split."""
    template = tolerant_clone(rebuild(model, partial(booster_as_fitted, X=X)))
    _, counts = scaled_clone(template, 0)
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
    return scaled_clone(template, fold_rows / training_rows)[0]


def _settings(template: Any) -> list[tuple[str, Any]]:
    def identity(key: str, value: Any) -> Any:
        if key.split("__")[-1] == "previous":  # different trees share a repr
            return joblib.hash(value)
        return type(value) if hasattr(value, "get_params") else repr(value)

    return [(key, identity(key, one)) for key, one in template.get_params().items()]
