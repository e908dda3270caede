"""C4.5 and conditional inference trees, as scikit-learn classifiers."""

from sklearn_treestab.learners._c45 import C45Classifier
from sklearn_treestab.learners._ctree import ConditionalInferenceTreeClassifier

__all__ = ["C45Classifier", "ConditionalInferenceTreeClassifier"]
