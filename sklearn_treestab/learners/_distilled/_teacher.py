"""A teacher of the user's: its checks, its fit and its outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from sklearn_treestab.tree._read._decision_threshold import THRESHOLD_WRAPPERS
from sklearn_treestab.tree._read._wrappers import is_search, require_fitted, unwrap
from sklearn_treestab.tree._schema import spelled_as
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._estimators import fit_clone


def check_teacher(teacher: Any, classify: bool) -> None:
    """Refuse a teacher that is no estimator of this task."""
    task = "classifier" if classify else "regressor"
    model = teacher.estimator if isinstance(teacher, FrozenEstimator) else teacher
    if isinstance(model, type) or not hasattr(model, "__sklearn_tags__"):
        raise TypeError(
            f"teacher must be a scikit-learn {task}, or a fitted one inside "
            f"FrozenEstimator; got {model!r}."
        )
    if not (is_classifier if classify else is_regressor)(teacher):
        raise ValueError(
            f"teacher is {type(model).__name__}, which is no {task}. Pass a {task}, "
            f"or use DistilledTree{'Regressor' if classify else 'Classifier'}."
        )


def check_column_order(teacher: Any, names: Sequence[str]) -> None:
    """Refuse a fitted teacher's columns in another order: LightGBM would not notice."""
    own, taught = (
        list(names),
        spelled_as(getattr(teacher, "feature_names_in_", ()), names),
    )
    if own != taught and sorted(own) == sorted(taught):
        raise ValueError(
            "X has the teacher's columns in another order. Put them in the order of "
            f"its feature_names_in_, which begins {taught[:5]}."
        )


def fit_teacher(
    teacher: Any, table: Any, y: Array, weights: Array | None, seed: int
) -> Any:
    """Fit a clone of the user's teacher, unless it is frozen. Unset seeds are set."""
    if isinstance(teacher, FrozenEstimator):
        require_fitted(teacher.estimator, "teacher")
        return teacher
    unset = [
        name
        for name, value in teacher.get_params().items()
        if name.split("__")[-1] == "random_state" and value is None
    ]
    teacher = clone(teacher).set_params(**dict.fromkeys(unset, seed))
    params = {} if weights is None else dict.fromkeys(_weight_names(teacher), weights)
    with config_context(enable_metadata_routing=False):
        return fit_clone(teacher, table, y, params)


def _weight_names(teacher: Any) -> list[str]:
    """Name the parameter that takes weights to the model inside a teacher, if any."""
    path = []
    while True:
        if isinstance(teacher, Pipeline):
            name, teacher = teacher.steps[-1]
            path.append(name)
        elif isinstance(teacher, TransformedTargetRegressor) and (
            teacher.regressor is not None
        ):
            teacher = teacher.regressor
        elif is_search(teacher):
            teacher = teacher.estimator
        else:
            break
    if isinstance(teacher, FrozenEstimator):
        return []
    # Other wrappers hand their fit's parameters on.
    if isinstance(teacher, THRESHOLD_WRAPPERS) or not any(
        has_fit_parameter(teacher, name)
        for name in ("sample_weight", "fit_params", "params", "kwargs")
    ):
        raise ValueError(
            f"sample_weight is given, but the teacher's {type(teacher).__name__} takes "
            "none. Fit the teacher yourself, and pass it inside FrozenEstimator."
        )
    return ["__".join([*path, "sample_weight"])]


def class_weights_of(teacher: Any, classes: Array) -> dict[str, Any]:
    """Record the class weights that shape a fitted teacher's probabilities, if any."""
    parts = unwrap(teacher, name="teacher")
    if any(
        isinstance(one, CalibratedClassifierCV) for one in (*parts.wrappers, parts.core)
    ):
        return {}
    params = parts.core.get_params()
    weights = params.get("class_weight")
    if weights == "balanced_subsample" or params.get("is_unbalance"):
        weights = "balanced"
    elif isinstance(weights, dict):
        weights = [float(weights.get(label, 1.0)) for label in classes.tolist()]
    elif params.get("scale_pos_weight") and len(classes) == 2:  # boosters' spelling
        weights = [1.0, float(params["scale_pos_weight"])]
    return {"class_weight": weights} if isinstance(weights, (str, list)) else {}


def teacher_outputs(teacher: Any, rows: Any, classes: Array | None) -> Array:
    """Return one column of predictions, or of probabilities for each of ``classes``."""
    if classes is None:
        outputs = np.asarray(teacher.predict(rows), dtype=float)
        outputs = outputs.reshape(rows.shape[0], -1)
    elif hasattr(teacher, "predict_proba"):
        places = np.searchsorted(classes, teacher.classes_)
        outputs = np.zeros((rows.shape[0], len(classes)))
        outputs[:, places] = teacher.predict_proba(rows)
    else:
        outputs = 1.0 * (np.reshape(teacher.predict(rows), (-1, 1)) == classes)
    if not np.isfinite(outputs).all() or (classes is None and outputs.shape[1] > 1):
        raise ValueError(
            "teacher must predict one finite number for each row, and gave NaN, "
            "infinity or several. Check that it handles the missing values of X."
        )
    return outputs
