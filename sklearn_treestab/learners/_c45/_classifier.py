"""The C4.5 estimator."""

from __future__ import annotations

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_treestab.learners._c45 import _splitter
from sklearn_treestab.learners._c45._grower import Grower, Pruner
from sklearn_treestab.learners._c45._thresholds import MIN_GAP, TOLERANCE
from sklearn_treestab.learners._growing import (
    GrowingClassifier,
    build_tree,
)
from sklearn_treestab.learners._training import (
    Training,
    check_size,
)
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._nodes import BLENDED, LEAF, Nodes
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._compiled import warn_if_uncompiled
from sklearn_treestab.utils._validation import check_flag, check_limit, check_number


class C45Classifier(GrowingClassifier):
    """Quinlan's C4.5 decision tree, release 8, as Weka's J48 grows it.

    Splits are chosen by gain ratio: a threshold of a numeric column, or one branch for
    each category. The grown tree is pruned on a pessimistic estimate of its errors.
    A row that lacks the split's value goes down every branch in proportion to the
    training weight there, in ``fit``, ``predict`` and ``predict_proba``.

    Parameters
    ----------
    confidence : float, default=0.25
        The confidence factor of the error estimates, above 0 and at most 0.5.
        Smaller values prune more. This is J48's ``-C``.
    min_samples_leaf : int or float, default=2
        The weight that at least two branches of a split must have; a float is a
        share of the total weight. This is J48's ``-M``. Each side of a threshold also
        needs a tenth of the node's weight per class. Where that is the larger
        demand, it applies instead, but only up to 25.
    max_depth : int, default=None
        The most splits on any path. None sets no limit.
    prune : bool, default=True
        Whether to prune. False is J48's ``-U``: only the subtrees that save no
        training errors are removed.
    subtree_raising : bool, default=True
        Whether pruning may put a node's heaviest branch in its place. False is
        J48's ``-S``.
    categorical_features : array-like of str, int or bool, or "from_dtype", default=None
        Columns to read as categories, by name, position or mask, in addition to
        those that hold categories, strings or booleans. "from_dtype" adds none.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels that occur in ``y``.
    categories_ : list of {tuple, None}
        For each feature, its categories in order, or None if it is numeric.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's share of the fall in Gini impurity.
    n_features_in_ : int
        The number of features seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had column names that are all strings.

    See Also
    --------
    ConditionalInferenceTreeClassifier : Splits only where a test is significant.

    Notes
    -----
    As in J48, a threshold lies between values more than 1e-5 apart, and a value less
    than 1e-6 above a threshold counts as equal to it. Rescale columns of tiny numbers.

    A pandas ``category`` or a polars ``Enum`` declares its categories, used or not. One
    that no row brings to a node gets an empty leaf that predicts as the parent does. If
    ``y`` declares its classes, the first wins a tie, and the least size of a side of a
    threshold counts the unused ones too.

    References
    ----------
    J. R. Quinlan, *C4.5: Programs for Machine Learning*, Morgan Kaufmann, 1993.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_treestab.learners import C45Classifier
    >>> iris = load_iris(as_frame=True)
    >>> model = C45Classifier(min_samples_leaf=10)
    >>> print(model.fit(iris.data, iris.target_names[iris.target]).export_text())
    petal width (cm) <= 0.6: setosa (50 rows; 100% setosa [92.4%, 100%])
    petal width (cm) > 0.6
    |   petal width (cm) <= 1.7: versicolor (54 rows; 90.7% versicolor [77.9%, 95.1%])
    |   petal width (cm) > 1.7: virginica (46 rows; 97.8% virginica [87.4%, 99.24%])
    """

    _tie_tolerance = TOLERANCE

    def __init__(
        self,
        *,
        confidence: float = 0.25,
        min_samples_leaf: float = 2,
        max_depth: int | None = None,
        prune: bool = True,
        subtree_raising: bool = True,
        categorical_features: Any = None,
    ) -> None:
        self.confidence = confidence
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.prune = prune
        self.subtree_raising = subtree_raising
        self.categorical_features = categorical_features

    def _grow(self, data: Training) -> Tree:
        total = data.weights.sum()
        confidence = check_number(self.confidence, "confidence", 0, 0.5, "right")
        min_leaf = check_size(self.min_samples_leaf, "min_samples_leaf", 1, total)
        max_depth = check_limit(self.max_depth, "max_depth", 1) or math.inf
        prune = check_flag(self.prune, "prune")
        raising = check_flag(self.subtree_raising, "subtree_raising")
        warn_if_uncompiled(_splitter)
        grower = Grower(data, min_leaf)
        scales = zip(data.names, grower.scales, strict=True)
        if fine := [name for name, scale in scales if scale and scale.is_too_fine()]:
            warnings.warn(
                f"C4.5 cannot split the columns {fine[:5]}: no two neighbouring values "
                f"are more than {MIN_GAP} apart. Rescale them, with StandardScaler "
                "for example.",
                UserWarning,
                stacklevel=3,
            )
        grower.grow(max_depth)
        if prune:
            Pruner(grower.rows, grower.splits, confidence, raising).prune()
        return build_tree(grower.drafts(), data, self._tie_tolerance)

    @staticmethod
    def _as_it_predicts(nodes: Nodes, class_order: Array) -> Nodes:
        bits = np.where(nodes.feature == LEAF, 0, BLENDED["missing"])
        bits[list(nodes.branches)] |= BLENDED["unseen"]
        learner = {**nodes.learner, "class_order": class_order.tolist()}
        return replace(nodes.with_learner(learner), blends=bits if bits.any() else None)
