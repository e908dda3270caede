"""Find the model inside pipelines, searches and other wrappers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sklearn_treestab.tree._readers import find_reader
from sklearn_treestab.utils import Array


@dataclass(frozen=True)
class Unwrapped:
    """A model's core, and what happens to rows before it and to outputs after it."""

    core: Any
    #: Named transformers, in the order in which rows pass through them.
    steps: tuple[tuple[str, Any], ...] = ()
    #: Transformers of the target, outermost first.
    target_steps: tuple[Any, ...] = ()
    #: The wrappers that were taken off, outermost first.
    wrappers: tuple[Any, ...] = ()

    def transform(self, X: Any) -> Any:
        """Turn the user's rows into the core's."""
        for _, step in self.steps:
            X = step.transform(X)
        return X

    def restore_target(self, values: Array) -> Array:
        """Turn the core's predictions into the user's units."""
        for step in reversed(self.target_steps):
            values = np.ravel(step.inverse_transform(values.reshape(-1, 1)))
        return values


def is_search(model: Any) -> bool:
    """Say whether a model is a parameter search, scikit-learn's or a look-alike."""
    state = getattr(model, "__dict__", {})
    return "best_estimator_" in state or {"estimator", "refit", "cv"} <= set(state)


def active_steps(steps: Any) -> tuple[tuple[str, Any], ...]:
    """Leave out the steps of a pipeline that do nothing to the rows to predict."""
    return tuple(
        (name, step)
        for name, step in steps
        if step is not None
        and not isinstance(step, str)
        and not hasattr(step, "fit_resample")
    )


def unwrap(model: Any, *, fitted: bool = True, name: str = "model") -> Unwrapped:
    """Take off every wrapper.

    With ``fitted=False`` the walk follows parameters instead of fitted attributes,
    and so finds the kind of core that a fit would give.
    """
    found = Unwrapped(model)
    while True:
        model = found.core
        if isinstance(model, FrozenEstimator):
            inner, fitted = model.estimator, True
        elif isinstance(model, Pipeline):
            found = replace(found, steps=found.steps + active_steps(model.steps[:-1]))
            inner = model.steps[-1][1]
        elif isinstance(model, TransformedTargetRegressor):
            inner = model.regressor
            if fitted:
                require_fitted(model, name)
                inner = model.regressor_
                targets = (*found.target_steps, model.transformer_)
                found = replace(found, target_steps=targets)
        elif hasattr(type(model), "_treestab_inner"):
            inner = model._treestab_inner() if fitted else model.estimator
        elif is_search(model):
            inner = _best_estimator(model, name) if fitted else _first_candidate(model)
        else:
            if fitted:
                require_fitted(model, name)
            return found
        found = replace(found, core=inner, wrappers=(*found.wrappers, model))


def _first_candidate(search: Any) -> Any:
    """Fill in the steps that a search's grid sets, which may hold placeholders."""
    grid = getattr(search, "param_grid", getattr(search, "param_distributions", {}))
    grid = grid[0] if isinstance(grid, (list, tuple)) and grid else grid
    steps = {
        key: clone(values[0])
        for key, values in (grid.items() if isinstance(grid, dict) else ())
        if isinstance(values, (list, tuple)) and values and hasattr(values[0], "fit")
    }
    return clone(search.estimator).set_params(**steps) if steps else search.estimator


def _best_estimator(search: Any, name: str) -> Any:
    if not hasattr(search, "best_estimator_"):
        require_fitted(search, name)
        raise ValueError(
            f"{name} is a search with refit=False, so it holds no fitted model. "
            "Fit it with refit enabled."
        )
    return search.best_estimator_


def require_fitted(model: Any, name: str) -> None:
    """Refuse anything but a tree or a fitted estimator."""
    if not hasattr(model, "fit") and find_reader(model):  # a Tree, or a booster
        return
    if isinstance(model, type) or not hasattr(model, "fit"):
        what = "a class" if isinstance(model, type) else type(model).__name__
        raise TypeError(
            f"{name} must be a fitted estimator or a Tree; got {what}. "
            "Pass, for example, DecisionTreeClassifier().fit(X, y)."
        )
    try:
        check_is_fitted(model)
    except NotFittedError:
        raise NotFittedError(
            f"{name} is not fitted yet: call fit on this {type(model).__name__} first."
        ) from None
