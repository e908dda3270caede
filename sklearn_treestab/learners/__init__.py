"""Trees as scikit-learn estimators."""

from sklearn_treestab.learners._anchored import (
    AnchoredTreeClassifier,
    AnchoredTreeRegressor,
)
from sklearn_treestab.learners._blend import AnchoredClassifier, AnchoredRegressor
from sklearn_treestab.learners._c45._classifier import C45Classifier
from sklearn_treestab.learners._ctree import ConditionalInferenceTreeClassifier
from sklearn_treestab.learners._distilled._estimators import (
    DistilledTreeClassifier,
    DistilledTreeRegressor,
)

__all__ = [
    "AnchoredClassifier",
    "AnchoredRegressor",
    "AnchoredTreeClassifier",
    "AnchoredTreeRegressor",
    "C45Classifier",
    "ConditionalInferenceTreeClassifier",
    "DistilledTreeClassifier",
    "DistilledTreeRegressor",
]
