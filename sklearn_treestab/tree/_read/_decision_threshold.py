"""Wrappers that change a classifier's probabilities or its decision threshold."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._read._libraries._protocol import UnreadableTreeError
from sklearn_treestab.utils import Array

THRESHOLD_WRAPPERS = (FixedThresholdClassifier, TunedThresholdClassifierCV)
DECISION_WRAPPERS = (*THRESHOLD_WRAPPERS, CalibratedClassifierCV)


class _Echo(ClassifierMixin, BaseEstimator):
    """Stands in for a tree, so that its wrapper's own code reads each node's output."""

    def __init__(self, classes: Array) -> None:
        self.classes = self.classes_ = classes

    def fit(self, X: Any, y: Any) -> _Echo:
        return self

    def predict_proba(self, X: Array) -> Array:
        return np.array(X)


def with_decisions(nodes: Nodes, wrappers: Sequence[Any]) -> Nodes:
    """Give each node the probabilities and the label that the wrappers make of it."""
    for wrapper in reversed(wrappers):
        if not isinstance(wrapper, DECISION_WRAPPERS):
            continue
        if nodes.probabilities is None or nodes.classes is None:
            raise UnreadableTreeError(
                f"The tree inside {type(wrapper).__name__} holds no probabilities, so "
                "its leaves' labels are unknown. Region and prediction measures work."
            )
        read = _thresholded if isinstance(wrapper, THRESHOLD_WRAPPERS) else _calibrated
        nodes = read(nodes, copy.copy(wrapper), _Echo(nodes.classes))
    return nodes


def _thresholded(nodes: Nodes, wrapper: Any, echo: _Echo) -> Nodes:
    wrapper.estimator_ = echo
    # Scores that no threshold exceeds show which class is the positive one.
    positive = wrapper.predict(np.full((1, 2), np.inf))[0]
    position = int(np.flatnonzero(echo.classes == positive)[0])
    is_tuned = isinstance(wrapper, TunedThresholdClassifierCV)
    threshold = wrapper.best_threshold_ if is_tuned else wrapper.threshold
    wins = wrapper.predict(nodes.probabilities) == positive
    return replace(
        nodes,
        value=np.where(wins, position, 1 - position).astype(np.intp),
        decision_threshold=(position, 0.5 if threshold == "auto" else float(threshold)),
    )


def _calibrated(nodes: Nodes, wrapper: Any, echo: _Echo) -> Nodes:
    codes = np.arange(len(wrapper.classes_))
    # Temperature scaling fits its tree on the positions of the labels.
    is_coded = wrapper.method == "temperature" and np.array_equal(codes, echo.classes)
    if not is_coded and not np.array_equal(wrapper.classes_, echo.classes):
        raise UnreadableTreeError(
            "The tree inside CalibratedClassifierCV was fitted on other classes than "
            "its calibrators. Region and prediction measures still work."
        )
    pair = copy.copy(wrapper.calibrated_classifiers_[0])
    pair.estimator, wrapper.calibrated_classifiers_ = echo, [pair]
    probabilities = wrapper.predict_proba(nodes.probabilities)
    # A calibrator has seen only leaves' outputs, so a split gets its leaves' mean.
    by_rows = "class_weight" in nodes.learner and nodes.n_rows is not None
    sizes = np.zeros((len(nodes), 1))
    sizes[nodes.leaves, 0] = np.asarray(nodes.n_rows if by_rows else nodes.weight)[
        nodes.leaves
    ]
    sums, totals = (nodes.subtree_sums(one) for one in (sizes * probabilities, sizes))
    pooled = nodes.splits[totals[nodes.splits, 0] > 0]
    probabilities[pooled] = sums[pooled] / totals[pooled]
    return replace(
        nodes.with_learner({**nodes.learner, "calibration": wrapper.method}),
        classes=np.array(wrapper.classes_),
        probabilities=probabilities,
        value=probabilities.argmax(axis=1),
        decision_threshold=None,
    )
