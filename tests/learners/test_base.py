"""Both learners as scikit-learn estimators."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    estimator_checks_generator,
)

from sklearn_treestab import tree_edit_distance
from sklearn_treestab.learners import C45Classifier, ConditionalInferenceTreeClassifier
from sklearn_treestab.tree import Tree, as_tree, as_trees
from tests.learners.data import mixed_data


@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        *estimator_checks_generator(C45Classifier()),
        *estimator_checks_generator(ConditionalInferenceTreeClassifier()),
    ],
    ids=lambda item: item.func.__name__ if hasattr(item, "func") else repr(item),
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked(learner):
    check_dataframe_column_names_consistency(learner.__name__, learner())


def test_scorers_work_when_y_declares_unused_classes(learner):
    X, y = mixed_data(0, gaps=0.1)
    y = y.cat.add_categories("absent")
    model = learner().fit(X, y)
    assert model.classes_.tolist() == sorted(set(y))
    assert model.predict_proba(X).shape == (len(X), 3)
    scoring = ["accuracy", "roc_auc_ovr", "neg_log_loss"]
    scores = cross_validate(learner(), X, y, cv=3, scoring=scoring, error_score="raise")
    assert scores["test_roc_auc_ovr"].min() > 0.65


def test_a_search_over_a_pipeline(learner):
    X, y = mixed_data(1, n_nominal=0)
    pipeline = make_pipeline(StandardScaler(), learner())
    depth = f"{learner.__name__.lower()}__max_depth"
    search = GridSearchCV(pipeline, {depth: [1, 3]}, cv=3).fit(X, y)
    assert 1 < as_tree(search).depth <= search.best_params_[depth]
    np.testing.assert_array_equal(as_tree(search).predict(X), search.predict(X))


def test_bagging_on_strings_and_gaps(learner):
    X, y = mixed_data(2, 600, gaps=0.05)
    bag = BaggingClassifier(learner(), n_estimators=8, random_state=0)
    bag.fit(X[:400], y[:400])
    assert bag.score(X[400:], y[400:]) > y.value_counts(normalize=True).max() + 0.1
    assert len(set(as_trees(bag))) == 8


def test_boosting_improves_on_a_stump(learner):
    X = np.random.default_rng(0).normal(size=(600, 4))
    y = X.sum(axis=1) > 0
    stump = learner(max_depth=1)
    boosted = AdaBoostClassifier(stump, n_estimators=25).fit(X[:400], y[:400])
    alone = stump.fit(X[:400], y[:400]).score(X[400:], y[400:])
    assert boosted.score(X[400:], y[400:]) > alone + 0.1


def test_the_tree_survives_pickle_and_json(learner):
    X, y = mixed_data(3, gaps=0.1)
    X["bins"] = pd.cut(X.pop("n0"), 4)
    model = learner().fit(X, y)
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict_proba(X), model.predict_proba(X))
    stored = Tree.from_json(as_tree(model).to_json())
    np.testing.assert_array_equal(stored.apply(X), model.apply(X))


def test_a_float_size_is_a_share_of_the_weight(learner):
    X, y = mixed_data(4, 300)
    by_share = as_tree(learner(min_samples_leaf=0.1).fit(X, y))
    assert by_share == as_tree(learner(min_samples_leaf=30).fit(X, y))
    assert by_share != as_tree(learner().fit(X, y))


def test_a_failed_refit_leaves_no_stale_tree(learner):
    X, y = mixed_data(5)
    model = learner().fit(X, y)
    with pytest.raises(ValueError, match="differ in length"):
        model.fit(X[["n1"]], y[:5])
    with pytest.raises(NotFittedError):
        model.predict(X[["n1"]])


@pytest.mark.parametrize(
    ("model", "error"),
    [
        (C45Classifier(confidence=0.6), ValueError),
        (C45Classifier(confidence=np.nan), ValueError),
        (C45Classifier(prune="no"), TypeError),
        (C45Classifier(subtree_raising=None), TypeError),
        (C45Classifier(min_samples_leaf=0), ValueError),
        (C45Classifier(min_samples_leaf=2.5), ValueError),
        (C45Classifier(max_depth=0), ValueError),
        (C45Classifier(categorical_features="n0"), TypeError),
        (C45Classifier(categorical_features=["nope"]), ValueError),
        (C45Classifier(categorical_features=[6]), ValueError),
        (C45Classifier(categorical_features=[True]), ValueError),
        (C45Classifier(categorical_features=[0, "n1"]), ValueError),
        (ConditionalInferenceTreeClassifier(alpha=0), ValueError),
        (ConditionalInferenceTreeClassifier(alpha="0.05"), TypeError),
        (ConditionalInferenceTreeClassifier(min_samples_split=1), ValueError),
        (ConditionalInferenceTreeClassifier(max_depth=2.0), ValueError),
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(model, error):
    name = repr(model).split("(")[1].split("=")[0]
    with pytest.raises(error, match=name):
        model.fit(*mixed_data(0, 20))


def test_importances_are_those_of_a_cart_with_the_same_splits(learner):
    X = np.array(list(product([0, 1], repeat=3)) * 30)
    y = X[:, 2] * (1 + X[:, 0]) + X[:, 2]
    cart = DecisionTreeClassifier().fit(X, y)
    model = learner(categorical_features="from_dtype").fit(X, y)
    np.testing.assert_allclose(model.feature_importances_, cart.feature_importances_)
    assert RFE(model, n_features_to_select=2).fit(X, y).support_.tolist() == [1, 0, 1]
    assert not learner().fit(X, 0 * y).feature_importances_.any()


def test_a_learner_routes_what_its_tree_does(learner):
    X = np.arange(40.0)[:, None]
    model, rows = learner().fit(X, X[:, 0] > 19), [[-np.inf], [np.inf], [3]]
    assert model.predict(rows).tolist() == [False, True, False]
    np.testing.assert_array_equal(model.apply(rows), as_tree(model).apply(rows))
    proba = as_tree(model).predict_proba(rows)
    np.testing.assert_array_equal(model.predict_proba(rows), proba)


@pytest.mark.parametrize("error", [TypeError, ValueError])
def test_learners_and_measures_raise_alike(learner, error):
    X, y = mixed_data(0, 20)
    with pytest.raises(error, match="max_depth"):
        learner(max_depth="a").fit(X, y)
    with pytest.raises(error, match="max_depth"):
        tree_edit_distance(*[learner().fit(X, y)] * 2, max_depth="a")


@pytest.mark.parametrize(("missing", "heavy"), [(0, 1), (0.1, 1), (0, 3)])
def test_the_tree_holds_the_rates_of_its_training_rows(learner, missing, heavy):
    X, y = mixed_data(3, gaps=missing)
    weights = np.where(np.arange(len(y)) % 2, heavy, 1.0)
    model = learner().fit(X, y, weights)
    own, counted = as_tree(model), as_tree(model, X, y, sample_weight=weights)
    for name in ("n_rows", "n_effective", "observed"):
        np.testing.assert_allclose(*(getattr(t._nodes, name) for t in (own, counted)))
