"""Anchored trees among scikit-learn's tools and this package's, and bad input."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_treestab import AnchoredTreeClassifier as Classifier
from sklearn_treestab import AnchoredTreeRegressor as Regressor
from sklearn_treestab import StabilityCV, Tree, as_tree, make_stability_scorer
from sklearn_treestab.learners._anchored import plain_learner
from sklearn_treestab.model_selection._refit import scaled_clone
from tests.learners.anchored.data import changed, draw, mixed, splits, true_tree

X, y = draw(0, n=400, root=0.3, planted=2)
CART = DecisionTreeRegressor(max_depth=3, min_samples_leaf=20).fit(*draw(1, n=400))


@parametrize_with_checks([Classifier(), Regressor()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_previous_survives_clones_and_searches_unchanged():
    before = pickle.dumps(CART)
    assert clone(Regressor(CART)).previous is CART
    grid = {"change_cost": [1, np.inf], "estimator__max_depth": [3, 4]}
    search = GridSearchCV(Regressor(CART), grid, cv=2, error_score="raise").fit(X, y)
    assert search.best_params_["change_cost"] == 1
    assert search.best_estimator_.estimator_.min_samples_leaf == 20
    grid = {"previous": [true_tree(), FrozenEstimator(CART)]}
    GridSearchCV(Regressor(), grid, cv=2, error_score="raise").fit(X, y)
    assert pickle.dumps(CART) == before


def test_a_clone_keeps_its_request_for_weights():
    with config_context(enable_metadata_routing=True):
        model = clone(
            Regressor(CART, blend=0).set_fit_request(sample_weight=True).fit(X, y)
        )
        assert not hasattr(model, "changes_")
        routed = make_pipeline(model).fit(X, y, sample_weight=X.a > 0)
    assert as_tree(routed)._nodes.n_rows[0] == (X.a > 0).sum()


def test_a_pickle_does_not_grow_with_the_versions_behind_it():
    model, sizes = true_tree(), []
    for period in range(8):
        model = Regressor(model).fit(*draw(period, n=200))
        sizes.append(len(pickle.dumps(model)))
    assert sizes[-1] < 1.2 * sizes[2]
    loaded = pickle.loads(pickle.dumps(model))
    assert list(loaded.changes_["after"]) == list(model.changes_["after"])
    assert as_tree(loaded.fit(X, y)) == as_tree(model.fit(X, y))


def test_the_form_of_the_data_changes_nothing():
    polars = pytest.importorskip("polars")
    old = Classifier(estimator=DecisionTreeClassifier(max_depth=3)).fit(*mixed(0))
    X, y = mixed(1, shift=-4)
    expected = Classifier(old).fit(X, y)
    assert len(changed(expected))
    cities = [city if isinstance(city, str) else None for city in X.city]
    for form, weights in [
        (X[X.columns[::-1]], None),
        (X.astype({"city": "category", "age": int}), np.full(len(y), 1e-3)),
        (polars.DataFrame({k: X[k].tolist() for k in X} | {"city": cities}), None),
        (X.to_numpy(), np.full(len(y), 50.0)),
    ]:
        model = Classifier(old).fit(form, y, weights)
        assert_array_equal(model.apply(form), expected.apply(X))
        assert_allclose(model.predict_proba(form), expected.predict_proba(X))


def test_the_units_of_the_target_change_nothing():
    old = clone(CART).fit(*draw(1, n=400))
    scaled = clone(CART).fit(draw(1, n=400)[0], 1e9 + 1e4 * draw(1, n=400)[1])
    assert_allclose(
        Regressor(scaled).fit(X, 1e9 + 1e4 * y).predict(X),
        1e9 + 1e4 * Regressor(old).fit(X, y).predict(X),
        rtol=1e-12,
    )


def test_a_scorer_tells_two_previous_trees_apart():
    other = true_tree().to_nested() | {"feature": "e"}
    other = Tree.from_nested(other, feature_names=list(X.columns))
    assert repr(other) == repr(true_tree())
    model, scorer = Regressor(change_cost=np.inf), make_stability_scorer()
    for previous in (true_tree(), other):
        model.set_params(previous=previous).fit(X, y)
        assert scorer(model, X, y) == 1


def test_row_counts_are_scaled_in_the_learner_and_not_in_previous():
    for model in (Regressor(CART), Regressor(as_tree(CART), clone(CART))):
        scaled, changes = scaled_clone(model, 0.5)
        assert changes == {"estimator__min_samples_leaf": (20, 10)}
        assert scaled.previous is model.previous
        assert CART.min_samples_leaf == 20


def test_stability_cv_says_that_previous_may_have_seen_the_rows():
    evaluation = StabilityCV(Regressor(CART), cv=2).fit(X, y)
    assert "previous" in str(evaluation.summary())


def test_the_plain_learner_has_the_limits_and_no_anchor():
    for model in (CART, as_tree(CART), Regressor(CART), Regressor(CART).fit(X, y)):
        assert plain_learner(model).previous is None
        assert plain_learner(model).estimator.min_samples_leaf == 20


@pytest.mark.parametrize("lock", [0, "a", "a <= 0"])
def test_a_lock_is_an_id_a_column_or_a_split_in_words(lock):
    model = Regressor(true_tree(), locked=[lock]).fit(X, y)
    assert splits(model)[0] == splits(true_tree())[0]
    assert model.changes_["reason"][0] == "locked"
    assert splits(Regressor(true_tree()).fit(X, y))[0] != splits(true_tree())[0]


def test_a_budget_for_churn_is_spent_and_holds_old_values():
    model = Regressor(true_tree(), max_churn=0.3).fit(X, true_tree().predict(X) + 1)
    assert 0.2 < np.mean(model.predict(X) != true_tree().predict(X)) <= 0.3


LOST = X.drop(columns="b")


@pytest.mark.parametrize(
    ("params", "rows", "error", "message"),
    [
        (
            {"previous": DecisionTreeClassifier().fit(X, y > 2)},
            X,
            ValueError,
            "another task",
        ),
        ({"previous": clone(CART)}, X, NotFittedError, "previous is not fitted"),
        ({"previous": true_tree().to_json()}, X, TypeError, "Tree.from_json"),
        (
            {"previous": RandomForestRegressor(1).fit(X, y)},
            X,
            ValueError,
            "not a single tree.*AnchoredRegressor updates it",
        ),
        ({}, X.add_prefix("new_"), ValueError, "no column in common"),
        ({}, LOST.to_numpy(), ValueError, "cannot be matched"),
        ({}, X[:0], ValueError, "no rows"),
        ({"max_changes": 0}, LOST, ValueError, r"max_changes=0: X has lost .*'b'"),
        ({"max_churn": 0.1}, LOST, ValueError, r"max_churn=0.1: X has lost .*'b'"),
        ({"locked": ["b"]}, LOST, ValueError, r"locked: X has lost .*'b'"),
        ({"locked": [2]}, X, ValueError, "names no split"),
        ({"locked": ["e"]}, X, ValueError, "names no split"),
        ({"locked": [0.5]}, X, ValueError, "locked must be"),
        ({"change_cost": -1}, X, ValueError, "change_cost"),
        ({"change_cost": np.nan}, X, ValueError, "change_cost"),
        ({"max_changes": 1.5}, X, TypeError, "max_changes"),
        ({"max_churn": 10}, X, ValueError, "max_churn"),
        ({"blend": "half"}, X, ValueError, "blend"),
        ({"churn_tolerance": -1}, X, ValueError, "churn_tolerance"),
        ({"estimator": DecisionTreeClassifier()}, X, ValueError, "another task"),
        ({"estimator": RandomForestRegressor()}, X, TypeError, "cannot grow"),
        ({"estimator": FrozenEstimator(CART)}, X, ValueError, "FrozenEstimator"),
        ({"estimator": make_pipeline(PCA(), clone(CART))}, X, ValueError, "PCA"),
        (
            {"estimator": DecisionTreeRegressor(max_depth=1), "max_changes": 1},
            X,
            ValueError,
            "deeper than max_depth=1",
        ),
    ],
)
def test_bad_input_names_its_cause(params, rows, error, message):
    with pytest.raises(error, match=message):
        Regressor(**{"previous": true_tree()} | params).fit(rows, y[: len(rows)])


def test_other_classes_are_another_task():
    old = DecisionTreeClassifier(max_depth=1).fit(X, y > 2)
    with pytest.raises(ValueError, match="none in common"):
        Classifier(old).fit(X, np.where(y > 2, "yes", "no"))


def test_the_parameters_of_previous_cannot_be_set():
    assert not any(key.startswith("previous__") for key in Regressor(CART).get_params())
    with pytest.raises(ValueError, match="estimator__max_depth"):
        Regressor(CART).set_params(previous__max_depth=1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"seen": [True] * 5}, "seen and X differ in length"),
        ({"seen": range(6)}, "seen must be True, False, or a mask"),
        ({"seen": "all"}, "seen must be True, False, or a mask"),
        ({"seen": [True] * 5 + [None]}, "seen has NaN or None"),
        ({"groups": [1, 2]}, "groups and X differ in length"),
        ({"groups": [*"abcde", None]}, "groups has NaN or None"),
    ],
)
def test_bad_seen_and_groups_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        Classifier().fit(np.eye(6), [0, 1] * 3, **given)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_dates_are_updated_as_they_come(zone):
    dates = pd.DataFrame({"day": pd.date_range("2024", periods=100, tz=zone)})
    target = 1.0 * (np.arange(100) >= 40)
    old = DecisionTreeRegressor(max_depth=1).fit(dates, target)
    for previous in old, as_tree(old, dates):
        new = Regressor(previous).fit(dates, target)
        assert list(new.changes_["action"]) == ["kept"]
        np.testing.assert_array_equal(new.predict(dates), target)
