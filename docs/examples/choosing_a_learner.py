"""Compare CART, C4.5 and CTREE on the same resamples."""

import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.tree import DecisionTreeClassifier

from sklearn_treestab import compare_stability
from sklearn_treestab.learners import C45Classifier, ConditionalInferenceTreeClassifier
from sklearn_treestab.model_selection import stability_curve

X, y = load_breast_cancer(return_X_y=True)
learners = {
    "CART": DecisionTreeClassifier(min_samples_leaf=5, random_state=0),
    "C4.5": C45Classifier(),
    "CTREE": ConditionalInferenceTreeClassifier(),
}
print(compare_stability(learners, X, y), end="\n\n")

curve = stability_curve(learners, X, y, train_sizes=[0.5, 0.9], n_splits=10)
print(pd.DataFrame(curve).round(3).to_string())
