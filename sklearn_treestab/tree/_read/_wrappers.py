"""Find the model inside pipelines, searches and other wrappers."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.utils.validation import check_is_fitted

from sklearn_treestab.tree._read._decision_threshold import THRESHOLD_WRAPPERS
from sklearn_treestab.tree._read._libraries import find_reader
from sklearn_treestab.tree._read._libraries._protocol import is_from
from sklearn_treestab.utils import Array

#: Named transformers, in the order in which rows pass through them.
Steps: TypeAlias = tuple[tuple[str, Any], ...]
#: What searches call the candidates that they try.
_GRIDS = ("param_grid", "param_distributions", "search_spaces")
_NO_WRAPPER = object()


@dataclass(frozen=True)
class Unwrapped:
    """A model's core, and what happens to rows before it and to outputs after it."""

    core: Any
    steps: Steps = ()
    #: Transformers of the target, outermost first.
    target_steps: tuple[Any, ...] = ()
    #: The wrappers that were taken off, outermost first.
    wrappers: tuple[Any, ...] = ()

    def transform(self, X: Any) -> Any:
        """Turn the user's rows into the core's."""
        X = self.spare(X)
        for _, step in self.steps:
            X = step.transform(X)
        return X

    def unfitted_steps(self) -> Pipeline:
        """Return a pipeline of clones of the steps."""
        return Pipeline([(str(k), clone(one)) for k, (_, one) in enumerate(self.steps)])

    def fit_keyword(self, name: str) -> str:
        """Prefix a parameter of the core's ``fit`` as the pipelines around it need."""
        path = [one.steps[-1][0] for one in self.wrappers if isinstance(one, Pipeline)]
        return "__".join([*path, name])

    def spare(self, X: Any) -> Any:
        """Copy rows that a step with ``copy=False`` would write to."""
        in_place = any(getattr(part, "copy", True) is False for part in self._pieces)
        return deepcopy(X) if in_place else X

    @cached_property
    def _pieces(self) -> list[Any]:
        """The steps of every pipeline, samplers too, and the transformers in them."""
        pipelines = [one for one in self.wrappers if isinstance(one, Pipeline)]
        pieces = [step for one in pipelines for _, step in one.steps[:-1]]
        for piece in pieces:  # the list grows while it is read
            if isinstance(piece, FrozenEstimator):
                pieces.append(piece.estimator)
                continue
            for key in ("steps", "transformer_list", "transformers_"):
                pieces += [entry[1] for entry in getattr(piece, key, ())]
        return pieces

    @property
    def is_foreign(self) -> bool:
        """Whether a class of the user or of a third library makes the predictions."""
        modules = (type(one).__module__ for one in (*self.wrappers, self.core))
        return any(
            one.split(".")[0] not in ("sklearn", "sklearn_treestab") for one in modules
        )

    @property
    def counts_its_rows(self) -> bool:
        """Whether the core counted the user's own rows and targets as it routes them.

        A sampler adds or drops rows, and a target encoder encodes its training rows
        otherwise than any later ones.
        """
        encodes = any(isinstance(part, TargetEncoder) for part in self._pieces)
        return not (self.target_steps or self.samplers or encodes)

    @property
    def samplers(self) -> list[Any]:
        """The steps that add or drop rows in a fit."""
        return [part for part in self._pieces if hasattr(part, "fit_resample")]

    def restore_target(self, values: Array) -> Array:
        """Turn the core's predictions into the user's units."""
        for step in reversed(self.target_steps):
            values = np.ravel(step.inverse_transform(values.reshape(-1, 1)))
        return values


def is_search(model: Any) -> bool:
    """Say whether a model is a parameter search.

    scikit-learn's estimators are told by their type. Another library's search is
    known by its winner, and before it has one by its name or its grid.
    """
    if is_from(model, "sklearn", "BaseSearchCV"):
        return True
    if type(model).__module__.startswith("sklearn.") or find_reader(model):
        return False
    state = getattr(model, "__dict__", {})
    searches = "Search" in type(model).__name__ or any(key in state for key in _GRIDS)
    return "best_estimator_" in state or (searches and "estimator" in state)


def active_steps(steps: Any) -> Steps:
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
    while (inner := _inner(model, fitted, name)) is not _NO_WRAPPER:
        if isinstance(model, Pipeline):
            found = replace(found, steps=found.steps + active_steps(model.steps[:-1]))
        elif isinstance(model, TransformedTargetRegressor) and fitted:
            targets = (*found.target_steps, model.transformer_)
            found = replace(found, target_steps=targets)
        fitted |= isinstance(model, FrozenEstimator)
        found = replace(found, core=inner, wrappers=(*found.wrappers, model))
        model = inner
    if fitted:
        require_fitted(model, name)
    return found


def rebuild(model: Any, change: Callable[[Any], Any] = lambda core: core) -> Any:
    """Copy a fitted model's wrappers around ``change(core)``, without searches.

    A search stands for its winner. Running it again on a bootstrap would be slow, and
    repeated rows would leak between its folds.
    """
    if isinstance(model, FrozenEstimator) or hasattr(type(model), "_treestab_inner"):
        return change(model)
    if (inner := _inner(model, True, "model")) is _NO_WRAPPER:
        return change(model)
    new = rebuild(inner, change)
    if is_search(model):
        return new
    model = copy(model)
    if isinstance(model, Pipeline):
        model.steps = [*model.steps[:-1], (model.steps[-1][0], new)]
    elif isinstance(model, CalibratedClassifierCV):
        model.calibrated_classifiers_ = [pair := copy(model.calibrated_classifiers_[0])]
        model.estimator = pair.estimator = new
    else:
        key = "regressor" if hasattr(model, "regressor") else "estimator"
        vars(model).update({key: new, f"{key}_": new})
    return model


def _inner(model: Any, fitted: bool, name: str) -> Any:
    """Return what a wrapper holds. This is the one list of wrappers."""
    if isinstance(model, FrozenEstimator):
        return model.estimator
    if isinstance(model, Pipeline):
        return model.steps[-1][1]
    if isinstance(model, (TransformedTargetRegressor, *THRESHOLD_WRAPPERS)):
        key = "regressor" if hasattr(model, "regressor") else "estimator"
        # A fixed threshold around a fitted model needs no fit.
        if fitted and not isinstance(model, FixedThresholdClassifier):
            require_fitted(model, name)
        return getattr(model, f"{key}_" if fitted else key, getattr(model, key))
    if hasattr(type(model), "_treestab_inner"):
        return model._treestab_inner() if fitted else model.estimator
    if _calibrates_one_model(model, fitted):
        return (model.calibrated_classifiers_[0] if fitted else model).estimator
    if is_search(model):
        return _best_estimator(model, name) if fitted else _first_candidate(model)
    return _NO_WRAPPER


def _calibrates_one_model(model: Any, fitted: bool) -> bool:
    if not isinstance(model, CalibratedClassifierCV):
        return False
    if fitted:
        return len(getattr(model, "calibrated_classifiers_", ())) == 1
    is_frozen = isinstance(model.estimator, FrozenEstimator)
    alone = is_frozen if model.ensemble == "auto" else not model.ensemble
    return alone and model.estimator is not None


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
