"""The three learners of Wang et al., set up as their R packages were."""

import numpy as np
from scipy.stats import entropy
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier

from sklearn_treestab.learners import C45Classifier, ConditionalInferenceTreeClassifier


class RTree(DecisionTreeClassifier):
    """Stops, as R's ``tree`` does, at 1% of the deviance of its own training set."""

    def fit(self, X, y, sample_weight=None, check_input=True):
        counts = np.unique(y, return_counts=True)[1]
        self.min_impurity_decrease = 0.01 * entropy(counts, base=2)
        return super().fit(X, y, sample_weight, check_input)


def cart(X):
    """scikit-learn's nearest match.

    R splits a factor into any two subsets. Codes in the declared order, with one-hot
    columns beside them, give all of those for three levels and most for four.
    """
    tree = RTree(
        criterion="entropy", min_samples_leaf=5, min_samples_split=10, random_state=0
    )
    nominal = make_column_selector(dtype_include="category")(X)
    if not nominal:
        return tree
    encoder = OrdinalEncoder(
        categories=[list(X[name].cat.categories) for name in nominal]
    )
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer(
        (encoder, nominal), (one_hot, nominal), remainder="passthrough"
    )
    return make_pipeline(columns, tree)


def learners(X):
    return {
        "cart": cart(X),
        "ctree": ConditionalInferenceTreeClassifier(),
        "c45": C45Classifier(),
    }
