"""The measure of how alike two models rank the rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn.dummy import DummyRegressor
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab import pairwise_stability

X = np.random.default_rng(0).random((80, 3))


def rank_agreement(*models):
    return pairwise_stability(models, X, measure="rank_agreement")[0, 1]


@settings(max_examples=15)
@given(seed=st.integers(0, 10**6), n_classes=st.sampled_from([0, 2, 3]))
def test_it_is_the_mean_of_spearmans_correlations(seed, n_classes):
    rng = np.random.default_rng(seed)
    kind = DecisionTreeClassifier if n_classes else DecisionTreeRegressor
    a, b = (
        kind(max_depth=3).fit(X, rng.permutation(80) % (n_classes or 80)) for _ in "ab"
    )
    first, second = (
        model.predict_proba(X).T if n_classes else [model.predict(X)]
        for model in (a, b)
    )
    expected = np.mean([spearmanr(p, q)[0] for p, q in zip(first, second, strict=True)])
    assert rank_agreement(a, b) == pytest.approx(expected, abs=1e-12)


def test_it_sees_rates_under_one_label():
    def fitted(rare_below):
        every = np.where((X[:, 0] < 0.5) == rare_below, 80, 3)
        model = DecisionTreeClassifier(max_depth=1)
        return model.fit(X.round() * [1, 0, 0], np.arange(80) % every == 1)

    models = fitted(True), fitted(False)
    assert pairwise_stability(models, X, measure="agreement")[0, 1] == 1
    assert rank_agreement(*models) == pytest.approx(-1)


def test_a_constant_and_a_lost_class_count_as_zero():
    constant = DummyRegressor().fit(X, X[:, 0])
    assert rank_agreement(constant, constant) == 0
    assert rank_agreement(constant, DecisionTreeRegressor().fit(X, X[:, 0])) == 0
    y = np.digitize(X[:, 0], [0.3, 0.6])
    three, two = (DecisionTreeClassifier().fit(X, t) for t in (y, np.minimum(y, 1)))
    middle = np.corrcoef(y == 1, y >= 1)[0, 1]
    assert rank_agreement(three, two) == pytest.approx((1 + middle + 0) / 3)


def test_a_classifier_needs_probabilities():
    model = LinearSVC().fit(X, X[:, 0] > 0.5)
    with pytest.raises(ValueError, match="no predict_proba"):
        rank_agreement(model, model)
