"""C4.5 and conditional inference trees, as scikit-learn classifiers."""

from sklearn_treestab.learners._c45._classifier import C45Classifier
from sklearn_treestab.learners._ctree import ConditionalInferenceTreeClassifier
from sklearn_treestab.utils._estimators import publish

__all__ = ["C45Classifier", "ConditionalInferenceTreeClassifier"]

publish(__name__)
