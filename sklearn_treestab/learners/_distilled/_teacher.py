"""The teacher: its rows, its fit and its outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from sklearn_treestab.learners._distilled._synthesis import MOST_CATEGORIES
from sklearn_treestab.learners._training import (
    Categories,
    check_numbers,
    encode_categories,
)
from sklearn_treestab.tree._unwrap import is_search, require_fitted
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import read_columns
from sklearn_treestab.utils._estimators import fit_clone
from sklearn_treestab.utils._labels import as_factor

#: The default forest. Leaves of a few rows keep it from repeating the noise in y.
N_TREES = 60
LEAF_ROWS, MOST_LEAF_SHARE = 6, 0.04
FEATURE_SHARE = 0.5


def encode_rows(
    table: Any, categories: Sequence[Categories], names: Sequence[str]
) -> Array:
    """Return numbers and category codes as floats, with NaN where there is none."""
    values = np.empty(table.shape)
    for place, column in enumerate(read_columns(table)):
        if (known := categories[place]) is None:
            values[:, place] = check_numbers(column, names[place])
        else:
            factor = as_factor(column, f"Column {names[place]!r} of X")
            codes = encode_categories(factor, known)
            values[:, place] = np.where(codes < 0, np.nan, codes)
    if len(infinite := np.flatnonzero(np.isinf(values).any(axis=0))):
        raise ValueError(
            f"Column {names[infinite[0]]!r} of X contains infinity. Replace it with a "
            "finite number, or with NaN for a missing value."
        )
    return values


def one_hot(values: Array, categories: Sequence[Categories]) -> Array:
    """Turn the result of :func:`encode_rows` into the default teacher's columns."""
    return np.column_stack(
        [
            column
            if known is None
            else column[:, np.newaxis] == range(min(len(known) or 1, MOST_CATEGORIES))
            for column, known in zip(values.T, categories, strict=True)
        ]
    )


def default_teacher(classify: bool, total_weight: float, seed: int) -> Any:
    """Return an unfitted forest. Weight limits its leaves, since it counts rows."""
    return (ExtraTreesClassifier if classify else ExtraTreesRegressor)(
        N_TREES,
        max_features=FEATURE_SHARE,
        min_weight_fraction_leaf=min(LEAF_ROWS / total_weight, MOST_LEAF_SHARE),
        random_state=seed,
    )


def sharpened(probabilities: Array, rates: Array) -> Array:
    """Spread the odds that the default forest pulls together, given the class rates.

    They are squared if no class has over 60%. As one class takes over they are left
    alone, since a tree must then rank small risks, which squaring would flatten.
    """
    powers = probabilities ** (1 + min(1, (1 - rates.max()) / 0.4) ** 2)
    return powers / powers.sum(axis=1, keepdims=True)


def check_teacher(teacher: Any, classify: bool) -> None:
    """Refuse a teacher that is no estimator of this task."""
    task = "classifier" if classify else "regressor"
    if isinstance(teacher, type) or not hasattr(teacher, "__sklearn_tags__"):
        raise TypeError(
            f"teacher must be a scikit-learn {task}, or a fitted one inside "
            f"FrozenEstimator; got {teacher!r}."
        )
    if not (is_classifier if classify else is_regressor)(teacher):
        raise ValueError(
            f"teacher is {type(teacher).__name__}, which is no {task}. Pass a {task}, "
            f"or use DistilledTree{'Regressor' if classify else 'Classifier'}."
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
    while isinstance(teacher, Pipeline) or is_search(teacher):
        if isinstance(teacher, Pipeline):
            path.append(teacher.steps[-1][0])
        teacher = teacher[-1] if isinstance(teacher, Pipeline) else teacher.estimator
    if isinstance(teacher, FrozenEstimator):
        return []
    # A wrapper hands its fit's parameters on.
    if not any(
        has_fit_parameter(teacher, name)
        for name in ("sample_weight", "fit_params", "params", "kwargs")
    ):
        raise ValueError(
            f"sample_weight is given, but the teacher's {type(teacher).__name__} takes "
            "none. Fit the teacher yourself, and pass it inside FrozenEstimator."
        )
    return ["__".join([*path, "sample_weight"])]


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
