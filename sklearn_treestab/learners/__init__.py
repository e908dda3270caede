"""Trees as scikit-learn estimators."""

from sklearn_treestab.learners._anchored import (
    AnchoredTreeClassifier,
    AnchoredTreeRegressor,
)
from sklearn_treestab.learners._c45._classifier import C45Classifier
from sklearn_treestab.learners._ctree import ConditionalInferenceTreeClassifier
from sklearn_treestab.learners._distilled._estimators import (
    DistilledTreeClassifier,
    DistilledTreeRegressor,
)

__all__ = [
    "AnchoredTreeClassifier",
    "AnchoredTreeRegressor",
    "C45Classifier",
    "ConditionalInferenceTreeClassifier",
    "DistilledTreeClassifier",
    "DistilledTreeRegressor",
]
