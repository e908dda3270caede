"""LightGBM's and XGBoost's own boosters, made to predict as estimators do."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
from scipy.special import softmax

from sklearn_treestab.tree._read._libraries._protocol import is_from
from sklearn_treestab.utils import Array

#: Objectives whose predictions are the second class's probability, or all classes'.
_BINARY = "binary", "cross_entropy", "binary:logistic"
_MULTICLASS = "multiclass", "multiclassova", "multi:softprob", "multi:softmax"
#: Objectives that give no probability, and the score above which the class is 1.
_SCORES = {"binary:logitraw": 0.0, "binary:hinge": 0.5}


def is_native(model: Any) -> bool:
    """Say whether a model is a ``Booster``, which has no labels and no ``fit``."""
    return any(is_from(model, name, "Booster") for name in ("lightgbm", "xgboost"))


class NativeBooster:
    """A ``Booster``. Its objective tells its task, and its classes count from 0."""

    def __init__(self, booster: Any) -> None:
        self.booster, self._is_xgboost = booster, is_from(booster, "xgboost", "Booster")
        if self._is_xgboost:
            learner = json.loads(booster.save_config())["learner"]
            self.objective = learner["objective"]["name"]
            count = int(learner["learner_model_param"]["num_class"])
        else:
            dump = booster.dump_model(1)
            self.objective = dump.get("objective", "custom").split()[0]
            count = dump["num_class"]
        self.has_probabilities = self.objective in (*_BINARY, *_MULTICLASS)
        self.classifies = self.has_probabilities or self.objective in _SCORES
        self.classes_ = np.arange(max(count, 2))

    def _outputs(self, X: Any, **options: Any) -> Array:
        if self._is_xgboost:
            from xgboost import DMatrix

            types = self.booster.feature_types
            X = DMatrix(X, feature_types=types, enable_categorical=True)
        return np.asarray(self.booster.predict(X, **options), np.float64)

    def predict_proba(self, X: Any) -> Array:
        if self.objective == "multi:softmax":
            return softmax(self._outputs(X, output_margin=True), axis=1)
        outputs = self._outputs(X)
        return outputs if outputs.ndim == 2 else np.column_stack([1 - outputs, outputs])

    def predict(self, X: Any) -> Array:
        if self.has_probabilities:
            return self.predict_proba(X).argmax(axis=1)
        outputs = self._outputs(X)
        return 1 * (outputs > _SCORES[self.objective]) if self.classifies else outputs
