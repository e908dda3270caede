"""An update counts evidence in rows: batches, seen rows and groups."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab import AnchoredTreeClassifier as Classifier
from sklearn_treestab import AnchoredTreeRegressor as Regressor
from sklearn_treestab import as_tree
from tests.learners.anchored.data import (
    changed,
    draw,
    loans,
    splits,
    through_json,
    true_tree,
)

X, y = draw(0)
OLD = DecisionTreeRegressor(max_depth=2, random_state=0).fit(X, y)


def cart(**params):
    defaults = {"max_depth": 3, "min_samples_leaf": 50, "random_state": 0}
    return DecisionTreeClassifier(**defaults | params)


def by_leaf(leaves, values):
    return pd.Series(values).groupby(leaves)


def test_a_batch_displaces_its_share_of_the_window():
    X_new, y_new = draw(1, n=200)
    model = Regressor(through_json(OLD)).fit(X_new, y_new)
    old, new = by_leaf(OLD.apply(X), y), by_leaf(OLD.apply(X_new), y_new)
    count = 0.8 * old.size() + new.size()
    mean = (0.8 * old.sum() + new.sum()) / count
    squares = 0.8 * by_leaf(OLD.apply(X), y**2).sum()
    squares += by_leaf(OLD.apply(X_new), y_new**2).sum()
    nodes = as_tree(model)._nodes
    assert_allclose(nodes.value[nodes.leaves], mean)
    assert_allclose(nodes.observed[nodes.leaves, 0], mean)
    assert_allclose(nodes.variance[nodes.leaves], squares / count - mean**2)
    assert_allclose(nodes.n_effective[nodes.leaves], count)
    assert nodes.window == (1000, 1000, 200)
    assert f"({round(count.iloc[0])} rows; mean" in model.export_text()


@pytest.mark.parametrize("weights", [None, "balanced", {0: 1, 1: 5}], ids=str)
def test_batches_of_one_class_leave_the_tree_as_it_is(weights):
    X, y = loans(0)
    model = old = cart(class_weight=weights).fit(X, y)
    X_new, y_new = loans(1, n=24)
    for rows in np.split(np.argsort(y_new), 12):
        model = through_json(Classifier(model).fit(X_new.iloc[rows], y_new[rows]))
    assert splits(model) == splits(old)
    assert abs(model.predict_proba(X) - old.predict_proba(X)).mean() < 0.01


def test_a_window_of_small_batches_follows_most_of_a_shift():
    model = OLD
    for batch in range(10):
        model = Regressor(model).fit(X[batch::10], y[batch::10] + 0.1)
    followed = (model.predict(X) - OLD.predict(X)).mean() / 0.1
    assert followed == pytest.approx(1 - 0.9**10, abs=0.03)


def test_a_small_batch_that_plainly_contradicts_a_leaf_replaces_it_alone():
    X_new, y_new = draw(2, n=100)
    model = Regressor(OLD).fit(X_new, y_new + 5 * (OLD.apply(X_new) == 2))
    moved = model.predict(X) - OLD.predict(X)
    assert moved[OLD.apply(X) == 2].min() > 2.5
    assert abs(moved[OLD.apply(X) != 2]).max() < 0.05


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 900))
def test_seen_rows_never_count_twice(start, size):
    rows = np.roll(np.arange(1000), start)[:size]
    again = Regressor(OLD, change_cost=np.inf).fit(X.iloc[rows], y[rows], seen=True)
    assert_allclose(again.predict(X), OLD.predict(X))
    assert_allclose(as_tree(again)._nodes.n_rows, as_tree(OLD)._nodes.n_rows)


def test_an_overlap_is_proved_and_not_guessed():
    X_new, y_new = draw(3, n=500, planted=2)
    X_all, y_all = pd.concat([X, X_new]), np.append(y, y_new)
    learner = DecisionTreeRegressor(max_depth=3)

    def price(y, **told):
        return Regressor(OLD, learner).fit(X_all, y, **told).changes_["price"].sum()

    told = price(y_all, seen=np.arange(1500) < 1000)
    assert price(y_all) == told < 0.6 * price(y_all, seen=False)
    assert price(y_all + 0.01) == pytest.approx(price(y_all, seen=False))


def test_the_same_rows_again_do_not_age_a_split():
    old = cart().fit(*loans(0))
    once = Classifier(old).fit(*loans(1))
    twice = Classifier(once).fit(*loans(1))
    assert as_tree(twice)._nodes.gains == as_tree(once)._nodes.gains


def test_a_quarter_of_the_window_pays_twice_the_price():
    rows, prices = draw(5, n=1000, planted=3), []
    for size in (1000, 4000):
        old = Regressor(true_tree(), change_cost=np.inf).fit(*draw(0, n=size))
        prices.append(Regressor(old, blend=0).fit(*rows).changes_["price"].sum())
    assert prices[1] == pytest.approx(2 * prices[0]) != 0


def test_a_few_rows_are_no_evidence_that_a_split_is_idle():
    model = OLD
    for batch in range(14):
        model = Regressor(model).fit(*draw(batch + 1, n=2))
    assert splits(model) == splits(OLD)


def test_a_batch_that_lacks_a_splits_few_rows_does_not_judge_it():
    old = DecisionTreeRegressor(max_depth=1).fit(X, y + 500 * (X.e.max() == X.e))
    model = Regressor(old).fit(*draw(1, n=100))
    assert min(as_tree(model)._nodes.gains[0]) > 100


def test_copies_of_a_row_count_as_one_in_prices_and_intervals():
    old, (X, y) = cart().fit(*loans(0)), loans(1, n=400)
    customer = np.repeat(np.arange(400), 12)
    rows = X.iloc[customer], y[customer]
    assert len(changed(Classifier(old).fit(*rows)))
    model = Classifier(old).fit(*rows, groups=customer.astype(str))
    assert changed(model).empty
    assert as_tree(model)._nodes.n_effective[0] == pytest.approx(400)


def test_groups_whose_rows_are_unalike_hide_no_change():
    X, y = draw(4, planted=0.8)
    model = Regressor(true_tree()).fit(X, y, groups=np.arange(1000) % 20)
    assert list(changed(model).action) == ["grown"]


@pytest.mark.parametrize(
    "learner",
    [
        cart(max_depth=1, class_weight="balanced"),
        cart(max_depth=1, monotonic_cst=[1, 0]),
        DecisionTreeRegressor(max_depth=1, criterion="poisson"),
        TransformedTargetRegressor(
            DecisionTreeRegressor(max_depth=1), func=np.log1p, inverse_func=np.expm1
        ),
        make_pipeline(TargetEncoder(), cart(max_depth=1)),
    ],
    ids=["class weights", "constraint", "poisson", "transform", "target encoder"],
)
def test_a_stored_tree_without_rates_remembers_its_rows(learner):
    old = clone(learner).fit(*loans(0, n=10_000))
    kind = Classifier if is_classifier(old) else Regressor
    live, stored = (
        as_tree(kind(previous).fit(*loans(1, n=100)))._nodes
        for previous in (old, through_json(old))
    )
    assert stored.window == live.window == (10_000, 10_000, 100)
    assert_allclose(stored.weight, live.weight)


@pytest.mark.parametrize("weights", ["balanced", {0: 1, 1: 5}], ids=str)
def test_class_weights_do_not_hide_the_remembered_rates(weights):
    plain, weighted = (
        Classifier(through_json(cart(max_depth=1, class_weight=one).fit(*loans(0))))
        for one in (None, weights)
    )
    expected, found = (
        as_tree(model.fit(*loans(1, n=20)))._nodes for model in (plain, weighted)
    )
    assert_allclose(found.n_rows, expected.n_rows)
    assert_allclose(found.observed, expected.observed)


def test_recoded_classes_are_refused_if_the_rows_can_show_it():
    labels = 1 * (y > np.median(y))
    old = cart().fit(X, labels)
    with pytest.raises(ValueError, match=r"lacks the class 0.* has the new class 2"):
        Classifier(old).fit(X, labels + 1)
    appears = np.where(np.arange(len(y)) % 9 == 0, 2, labels)
    for target, classes in (
        (appears, [0, 1, 2]),
        (0 * labels, [0, 1]),
        ([1, 2], [0, 1, 2]),
    ):
        model = Classifier(old).fit(X[: len(target)], target)
        assert model.classes_.tolist() == classes
