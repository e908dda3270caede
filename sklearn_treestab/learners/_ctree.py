"""The conditional inference tree estimator."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from sklearn_treestab._data import Array
from sklearn_treestab.learners._base import TreeLearner
from sklearn_treestab.learners._ctree_growth import grow
from sklearn_treestab.learners._fitted import Draft
from sklearn_treestab.learners._parameters import check_depth, check_level, check_size
from sklearn_treestab.learners._training import Training


class ConditionalInferenceTreeClassifier(TreeLearner):
    """A conditional inference tree (CTREE), as R's ``party::ctree`` grows it.

    Each node tests every feature for independence from the class, and splits the
    most significant one in two. Growth stops when no test is significant, so the
    tree needs no pruning, and features with many values get no advantage.

    A feature is tested, and its split is chosen, on the rows where it is known. Rows
    where it is missing then join the heavier side. There are no surrogate splits.

    Parameters
    ----------
    alpha : float, default=0.05
        The significance level, above 0 and at most 1. A node is split if
        ``(1 - p) ** n_features > 1 - alpha`` for its smallest p-value. This is
        ``1 - mincriterion`` in R.
    min_samples_split : int or float, default=20
        The weight that a node needs to be split; a float is a share of the total
        weight. This is R's ``minsplit``.
    min_samples_leaf : int or float, default=7
        The weight that each side of a split needs; a float is a share of the total
        weight. This is R's ``minbucket``. Each side also needs 1% of the node's
        weight, plus 1.
    max_depth : int, default=None
        The most tests on any path. None sets no limit.
    categorical_features : array-like of str, int or bool, default=None
        Columns to read as categories, by name, position or mask, in addition to
        those that hold categories, strings or booleans.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels that occur in ``y``.
    categories_ : list of {tuple, None}
        For each feature, its categories in order, or None if it is numeric.
    n_features_in_ : int
        The number of features seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had column names that are all strings.

    See Also
    --------
    C45Classifier : Grows a large tree by gain ratio, and prunes it.

    References
    ----------
    T. Hothorn, K. Hornik and A. Zeileis, "Unbiased recursive partitioning: a
    conditional inference framework", *Journal of Computational and Graphical
    Statistics* 15(3), 2006.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_treestab.learners import ConditionalInferenceTreeClassifier
    >>> iris = load_iris(as_frame=True)
    >>> model = ConditionalInferenceTreeClassifier()
    >>> print(model.fit(iris.data, iris.target_names[iris.target]).export_text())
    petal length (cm) <= 1.9: setosa (50)
    petal length (cm) > 1.9
    |   petal width (cm) <= 1.7
    |   |   petal length (cm) <= 4.8: versicolor (46)
    |   |   petal length (cm) > 4.8: versicolor (8)
    |   petal width (cm) > 1.7: virginica (46)
    """

    _tie_tolerance = 1e-12

    def __init__(
        self,
        *,
        alpha: float = 0.05,
        min_samples_split: float = 20,
        min_samples_leaf: float = 7,
        max_depth: int | None = None,
        categorical_features: Any = None,
    ) -> None:
        self.alpha = alpha
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.categorical_features = categorical_features

    def _grow(self, data: Training) -> Iterable[Draft]:
        total = data.weights.sum()
        return grow(
            data,
            alpha=check_level(self.alpha, "alpha", 1),
            min_split=check_size(self.min_samples_split, "min_samples_split", 2, total),
            min_leaf=check_size(self.min_samples_leaf, "min_samples_leaf", 1, total),
            max_depth=check_depth(self.max_depth),
        )

    def _probabilities(self, values: Array) -> Array:
        return self._fitted.proba[self._fitted.descend(values)[0]]
