"""A teacher's checks, its fit, and what it says of the real and synthetic rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from sklearn import config_context
from sklearn.base import is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from sklearn_treestab.learners._distilled._forest import sharpened
from sklearn_treestab.tree._read._decision_threshold import (
    DECISION_WRAPPERS,
    THRESHOLD_WRAPPERS,
)
from sklearn_treestab.tree._read._libraries._native import NativeBooster, is_native
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._read._version import schema_of
from sklearn_treestab.tree._read._wrappers import is_search, require_fitted, unwrap
from sklearn_treestab.tree._schema import IGNORED, spelled_as
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import column_names
from sklearn_treestab.utils._estimators import clone_model, fit_clone


def check_teacher(teacher: Any, classify: bool) -> None:
    """Refuse a teacher that is no model of this task."""
    task = "classifier" if classify else "regressor"
    model = teacher.estimator if isinstance(teacher, FrozenEstimator) else teacher
    if is_native(model):
        fits = NativeBooster(model).classifies == classify
    elif isinstance(model, type) or not hasattr(model, "__sklearn_tags__"):
        raise TypeError(
            f"teacher must be a scikit-learn {task}, a fitted one inside "
            f"FrozenEstimator, or a Booster; got {model!r}."
        )
    else:
        fits = (is_classifier if classify else is_regressor)(teacher)
    if not fits:
        raise ValueError(
            f"teacher is {type(model).__name__}, which is no {task}. Pass a {task}, "
            f"or use DistilledTree{'Regressor' if classify else 'Classifier'}."
        )


def fit_teacher(
    teacher: Any, table: Any, y: Array, weights: Array | None, seed: int
) -> Any:
    """Fit a clone of the user's teacher, unless it is frozen. Unset seeds are set."""
    if is_native(teacher):
        return teacher
    if isinstance(teacher, FrozenEstimator):
        require_fitted(teacher.estimator, "teacher")
        return teacher
    unset = [
        name
        for name, value in teacher.get_params().items()
        if name.split("__")[-1] == "random_state" and value is None
    ]
    teacher = clone_model(teacher).set_params(**dict.fromkeys(unset, seed))
    params = {} if weights is None else dict.fromkeys(_weight_names(teacher), weights)
    with config_context(enable_metadata_routing=False):
        return fit_clone(teacher, table, y, params)


def without_ignored(teacher: Any, table: Any) -> tuple[list[int], Any]:
    """List the columns that a fitted teacher drops, and fill them with a constant."""
    schema = schema_of(teacher, "teacher")
    ignored: list[int] = []
    if schema and schema.named and (given := column_names(table)):
        used = spelled_as((schema.names[at] for at in schema.usable), given)
        ignored = [at for at, name in enumerate(given) if name not in used]
    elif schema and len(schema.names) == table.shape[1]:
        ignored = [at for at, one in enumerate(schema.columns) if one == IGNORED]
    if not ignored:
        return ignored, table
    if isinstance(table, np.ndarray):
        (table := table.copy())[:, ignored] = 0
        return ignored, table
    frame = nw.from_native(table, eager_only=True)
    zeros = (nw.lit(0.0).alias(frame.columns[at]) for at in ignored)
    return ignored, frame.with_columns(*zeros).to_native()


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
    params = {} if is_native(parts.core) else parts.core.get_params()
    weights = params.get("class_weight", params.get("class_weights"))
    if isinstance(weights, (list, tuple, np.ndarray)):  # CatBoost's, in class order
        weights = dict(zip(classes.tolist(), weights, strict=False))
    is_balanced = params.get("auto_class_weights") == "Balanced"
    if weights == "balanced_subsample" or params.get("is_unbalance") or is_balanced:
        weights = "balanced"
    elif isinstance(weights, dict):
        weights = [float(weights.get(label, 1.0)) for label in classes.tolist()]
    elif params.get("scale_pos_weight") and len(classes) == 2:  # boosters' spelling
        weights = [1.0, float(params["scale_pos_weight"])]
    return {"class_weight": weights} if isinstance(weights, (str, list)) else {}


def view_of(teacher: Any, rows: Any) -> ModelView:
    """View a fitted teacher on rows, which must have just its columns."""
    return ModelView(teacher, rows, "teacher", by_name=False)


class Teaching(NamedTuple):
    """What a teacher says of some rows. See ``Lesson`` for the fields."""

    outputs: Array
    targets: Array
    predictions: Array
    observed: Array | None = None
    #: The wrapper that makes labels of probabilities, if there is one.
    thresholds: tuple[Any, ...] = ()


def forest_teaching(forest: Any, rows: Array, observed: Array) -> Teaching:
    """Ask the default teacher, and partly undo its blur."""
    if not is_classifier(forest):
        outputs = forest.predict(rows)[:, np.newaxis]
        return Teaching(outputs, outputs, outputs[:, 0], observed)
    outputs, sizes = forest.predict_proba(rows), observed[:, 1:].sum(axis=0)
    labels = forest.classes_[outputs.argmax(axis=1)]
    return Teaching(outputs, sharpened(outputs, sizes / sizes.sum()), labels, observed)


def own_teaching(view: ModelView, classes: Array | None) -> Teaching:
    """Ask a teacher of the user's, which is copied as it is."""
    outputs = _outputs(view, classes)
    if classes is None:
        return Teaching(outputs, outputs, outputs[:, 0])
    labels = view.predict()  # they need not be the most probable
    wrappers = (
        one for one in view.parts.wrappers if isinstance(one, DECISION_WRAPPERS)
    )
    if not isinstance(last := next(wrappers, None), THRESHOLD_WRAPPERS):
        return Teaching(outputs, outputs, labels)
    marks = 1.0 * (labels[:, np.newaxis] == classes)
    wrapper = _on_probabilities(last, outputs, marks[:, 1] == 1)
    if wrapper is None:
        return Teaching(marks, marks, labels)
    # The labels count most, so that splits fall on the threshold.
    return Teaching(outputs, marks + outputs / 4, labels, thresholds=(wrapper,))


def _outputs(view: ModelView, classes: Array | None) -> Array:
    """Return one column of predictions, or of probabilities for each of ``classes``."""
    if classes is None:
        outputs = view.predict().astype(float).reshape(view.X.shape[0], -1)
    elif view.traits().has_probabilities:
        own, probabilities = view.probabilities()
        outputs = np.zeros((len(probabilities), len(classes)))
        outputs[:, np.searchsorted(classes, own)] = probabilities
    else:
        outputs = 1.0 * (view.predict().reshape(-1, 1) == classes)
    if not np.isfinite(outputs).all() or (classes is None and outputs.shape[1] > 1):
        raise ValueError(
            "teacher must predict one finite number for each row, and gave NaN, "
            "infinity or several. Check that it handles the missing values of X."
        )
    return outputs


def _on_probabilities(wrapper: Any, outputs: Array, is_second: Array) -> Any:
    """Return a wrapper that decides as this one, but by probabilities.

    A threshold on decision scores becomes the probability that divides the rows alike,
    given their ``outputs`` and which of them get the second class. If no probability
    does, the result is None.
    """
    if not hasattr(wrapper, "predict_proba"):
        return None
    if wrapper.response_method != "decision_function":
        return wrapper
    low = outputs[~is_second, 1].max(initial=0)
    high = outputs[is_second, 1].min(initial=1)
    if not low < (middle := float(low + high) / 2) < high:
        return None
    return FixedThresholdClassifier(wrapper.estimator, threshold=middle)
