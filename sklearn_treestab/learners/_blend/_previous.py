"""The previous version and the estimator: their checks, and what they imply."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator

from sklearn_treestab.learners._anchored import plain_learner
from sklearn_treestab.learners._blend._members import (
    Blend,
    is_blend,
    peel,
    threshold_of,
    tolerant,
)
from sklearn_treestab.learners._blend._scales import Scale
from sklearn_treestab.learners._refitting import (
    _at_best_round,
    booster_as_fitted,
    with_categories,
)
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._read._libraries._protocol import is_from
from sklearn_treestab.tree._read._model import ModelView, Traits, traits_of
from sklearn_treestab.tree._read._wrappers import rebuild, unwrap
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._estimators import clone_model
from sklearn_treestab.utils._labels import are_recoded

#: What the pickle of a fitted blend holds as ``previous``, in place of its ancestors.
DROPPED = "not stored"


def check_previous(previous: Any, classify: bool) -> None:
    """Refuse anything but a fitted model for this task."""
    if isinstance(previous, (str, bytes)):
        raise TypeError(
            "A pickle or a deep copy of a fitted anchored model does not keep "
            "previous. To update that model, pass it as previous to a new one. To "
            "fit from scratch, use its estimator_."
            if previous == DROPPED
            else "previous must be a fitted model; got text. Load the model first."
        )
    try:
        _check_task(traits_of(previous, name="previous"), "previous", classify)
    except NotFittedError as error:
        raise NotFittedError(
            f"{error} A search clones the values of its grid, so there previous must "
            "be a FrozenEstimator."
        ) from None


def check_learner(estimator: Any, classify: bool) -> None:
    """Refuse all but an estimator for this task that learns from its rows alone."""
    if isinstance(estimator, type) or not hasattr(estimator, "fit"):
        what = "a class" if isinstance(estimator, type) else type(estimator).__name__
        raise TypeError(
            f"estimator must be an estimator that can be fitted; got {what}. Pass, for "
            "example, LGBMClassifier(), and the fitted model as previous."
        )
    parts = unwrap(estimator, fitted=False, name="estimator")
    frozen = any(isinstance(one, FrozenEstimator) for one in parts.wrappers)
    if frozen or getattr(parts.core, "previous", None) is not None:
        raise ValueError(
            "The model to refit has a frozen or an anchored model inside it, which "
            "would not be fitted anew. Pass the plain learner or pipeline as estimator."
        )
    _check_task(traits_of(estimator, fitted=False), "estimator", classify)


def check_classes(estimator: Any, classes: Array | None, y: Array) -> None:
    """Refuse rows without one of the ``classes``, if the learner needs them all."""
    core = unwrap(estimator, fitted=False).core
    if classes is None or not is_from(core, "xgboost", "XGBClassifier"):
        return
    if gone := np.setdiff1d(classes, y).tolist():
        raise ValueError(
            f"y has no row of the classes {gone}, and XGBoost cannot be fitted without "
            "them. Add earlier rows of those classes, and mark them in seen."
        )


def _check_task(traits: Traits, name: str, classify: bool) -> None:
    if traits.task != ("classification" if classify else "regression"):
        other = "Regressor" if classify else "Classifier"
        raise ValueError(
            f"{name} is or ends in {traits.name}, which is for another task. "
            + (
                f"Use Anchored{other}."
                if traits.task
                else "Pass a model that predicts."
            )
        )
    if classify and not traits.has_probabilities:
        raise ValueError(
            f"{name} is or ends in {traits.name}, which has no predict_proba, and a "
            "blend averages probabilities. Wrap it in CalibratedClassifierCV."
        )


def learner_of(previous: Any, stops_early: bool = False, X: Any = None) -> Any:
    """Return the unfitted learner of a fitted model. A search stands for its winner.

    Unless there are rows by which it ``stops_early``, a booster keeps its rounds.
    """
    model = peel(previous)
    if is_blend(model):
        newest = model.estimators_[-1]
        core = unwrap(newest).core
        is_same = type(core) is type(unwrap(model.estimator_, fitted=False).core)
        if stops_early or not is_same or _at_best_round(core) is core:
            return with_categories(clone(model.estimator_), core, X)
        model = newest
    if isinstance(model, Tree) or hasattr(model, "previous_"):
        return plain_learner(model)
    if not hasattr(model, "fit"):
        raise ValueError(
            f"previous is a {type(model).__name__}, which cannot be fitted again. Pass "
            "the learner as estimator, such as LGBMClassifier(**params)."
        )
    model = rebuild(model, lambda core: booster_as_fitted(core, X, stops_early))
    return clone_model(model)


def read_blend(previous: Any, estimator: Any, scale: Scale, labels: Any) -> Blend:
    """Return the previous version as a blend that nothing done to it can change.

    Its classes are its own and the sorted ``labels`` of the new rows. Only a fixed
    threshold of the user's ``estimator`` replaces its decision threshold.
    """
    model, classes, threshold = peel(previous), None, None
    if labels is not None:
        known = ModelView(previous, name="previous").classes()
        classes, threshold = _join(known, labels), threshold_of(previous, known)
        if estimator is not None:
            threshold = threshold_of(estimator, classes, fitted=False) or threshold
        if threshold and len(classes) > 2:
            raise ValueError(
                f"previous and y have the classes {classes.tolist()}, but a decision "
                "threshold is for two. Relabel y, or start anew with previous=None."
            )
    old = model._treestab_blend() if is_blend(model) else None
    if old is not None and old.is_plain:
        old = Blend.of(old.members[0], scale, classes)
    elif old is None or old.scale.link != scale.link:
        old = Blend.of(deepcopy(model), scale, classes)
    elif classes is not None:
        offset = np.zeros(len(classes))
        offset[np.isin(classes, known)] = old.offset
        old = replace(old, classes=classes, offset=offset)
    members = list(map(tolerant, old.members))
    return replace(old, scale=scale, threshold=threshold, members=members)


def _join(known: Array, labels: Array) -> Array:
    """Return the sorted classes of both. One that has left the data stays."""
    old, new = known.tolist(), labels.tolist()
    if are_recoded(old, new):
        raise ValueError(
            f"previous predicts the classes {old[:5]}, but y holds {new[:5]}, so it is "
            "a model for another task, or the labels are spelled otherwise. Relabel y, "
            "or start anew with previous=None."
        )
    if set(old) <= set(new):
        return labels
    return np.array(sorted({*new, *old}), object if labels.dtype == object else None)
