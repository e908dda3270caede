"""What an update changes, and what it leaves."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab import AnchoredTreeClassifier as Classifier
from sklearn_treestab import AnchoredTreeRegressor as Regressor
from sklearn_treestab import Tree, as_tree
from sklearn_treestab.learners import C45Classifier, ConditionalInferenceTreeClassifier
from tests.learners.anchored.data import (
    changed,
    draw,
    mixed,
    splits,
    through_json,
    true_tree,
)


def cart(**params):
    return DecisionTreeRegressor(**{"max_depth": 3, "random_state": 0} | params)


def test_without_a_previous_tree_the_fit_is_plain():
    X, y = draw(0)
    model = Regressor(estimator=cart(), locked=[0]).fit(X, y)
    assert as_tree(model) == as_tree(cart().fit(X, y))
    assert_allclose(model.feature_importances_, cart().fit(X, y).feature_importances_)
    assert model.previous_ is None
    assert pd.DataFrame(model.changes_).empty


def test_fresh_rows_refresh_the_leaves_and_change_no_split():
    X, y = draw(1)
    model = Regressor(true_tree()).fit(X, y)
    assert list(model.changes_["action"]) == ["kept"] * 3
    assert_array_equal(model.apply(X), true_tree().apply(X))
    assert_allclose(
        model.predict(X), pd.Series(y).groupby(model.apply(X)).transform("mean")
    )


def test_a_planted_change_is_found_in_its_leaf_under_new_ids():
    X, y = draw(2, planted=1.5)
    old = true_tree()
    model = Regressor(old).fit(X, y)
    (row,) = changed(model).itertuples()
    assert (row.rule, row.action, row.reason) == ("a <= 0 and b <= 0", "grown", "gain")
    assert row.after.startswith("d <")
    inside = ((X.a <= 0) & (X.b <= 0)).to_numpy()
    assert row.n_rows == inside.sum()
    saved = ((y[inside] - y[inside].mean()) ** 2).sum()
    saved -= ((y - model.predict(X))[inside] ** 2).sum()
    assert row.loss_saved == pytest.approx(saved / len(y))
    assert_array_equal(model.apply(X)[~inside], old.apply(X)[~inside])
    assert model.apply(X)[inside].min() >= old.n_nodes


def test_a_threshold_moves_and_its_children_stay():
    X, y = draw(3, root=0.3)
    model = Regressor(true_tree()).fit(X, y)
    assert list(model.changes_["action"]) == ["threshold moved", "kept", "kept"]
    assert float(splits(model)[0][1]) == pytest.approx(0.3, abs=0.01)
    assert set(model.apply(X)) == set(true_tree().apply(X))


def test_a_threshold_moves_while_a_leaf_below_it_grows():
    model = Regressor(true_tree()).fit(*draw(3, root=0.3, planted=1.5))
    assert list(changed(model).action) == ["threshold moved", "grown"]


def test_an_id_is_never_used_twice():
    model, gone, last = true_tree(), set(), set()
    for period, column in enumerate("dedd"):
        X, _ = draw(period)
        model = through_json(Regressor(model).fit(X, 1.0 * (X[column] > 0)))
        ids = set(model.apply(X))
        assert not ids & gone
        gone, last = gone | (last - ids), ids
    assert len(gone) >= 4


def test_the_splits_of_a_vanished_signal_retire_and_the_others_stay():
    model, reasons = true_tree(), []
    for period in range(16):
        X, y = draw(period, n=300)
        model = Regressor(model).fit(X, y - 1.5 * ((X.a > 0) & (X.c > 0)))
        reasons += [
            (period, *row) for row in changed(model)[["action", "reason"]].values
        ]
    assert [split[0] for split in splits(model).values()] == ["a", "b"]
    ((period, *why),) = reasons
    assert why == ["pruned", "idle"]
    assert period >= 8


def test_a_split_that_only_those_below_it_need_is_not_idle():
    model = true_tree()
    for period in range(14):
        X, y = draw(period, n=300)
        y = np.where(X.a <= 0, X.b > 0, X.c > 0) + (y - true_tree().predict(X)) / 2
        model = Regressor(model).fit(X, y)
    assert splits(model).keys() == splits(true_tree()).keys()


def test_an_empty_leaf_keeps_its_value_and_a_small_one_leans_on_it():
    X, y = draw(4)
    leaf = true_tree().apply(X)
    keep = (leaf > 3) | (np.arange(len(y)) == np.argmax(leaf == 3))
    y[leaf == 3] = 1.9
    model = Regressor(true_tree(), change_cost=np.inf).fit(X[keep], y[keep])
    assert model.predict(X[leaf == 2])[0] == 0
    assert 1.5 < model.predict(X[leaf == 3])[0] < 1.6
    y[leaf == 3] = 50  # no noise explains that
    model.fit(X[keep], y[keep])
    assert model.predict(X[leaf == 3])[0] > 49


@pytest.mark.parametrize("blend", [0, 0.75, 1])
def test_a_blend_mixes_old_and_new_predictions(blend):
    X, y = draw(5, planted=1.5)
    model = Regressor(true_tree(), blend=blend).fit(X, y + 1)
    mix = pd.Series(blend * true_tree().predict(X) + (1 - blend) * (y + 1))
    assert_allclose(model.predict(X), mix.groupby(model.apply(X)).transform("mean"))


@pytest.mark.parametrize(
    "limits",
    [
        {"max_depth": 1},
        {"max_depth": 4},
        {"max_depth": None, "max_leaf_nodes": 3},
        {"max_depth": None, "max_leaf_nodes": 9},
        {"max_depth": None, "min_samples_leaf": 0.08},
        {"max_depth": None, "min_weight_fraction_leaf": 0.08},
        {"max_depth": None, "min_samples_split": 0.2},
        {"max_depth": None, "min_impurity_decrease": 0.01},
    ],
    ids=str,
)
def test_limits_are_the_whole_trees(limits):
    X, y = draw(6, root=0 if "min_impurity_decrease" in limits else 0.2, planted=1.5)
    model = Regressor(true_tree(), cart(**limits), change_cost=0).fit(X, y)
    nodes = as_tree(model)._nodes
    assert model.get_depth() <= (limits["max_depth"] or 99)
    assert model.get_n_leaves() == limits.get("max_leaf_nodes", model.get_n_leaves())
    least = limits.get("min_samples_leaf", limits.get("min_weight_fraction_leaf", 0))
    assert nodes.n_rows.min() >= least * len(y)
    assert nodes.n_rows[nodes.splits].min() >= limits.get("min_samples_split", 0) * len(
        y
    )
    if "min_impurity_decrease" in limits:
        assert model.get_n_leaves() == 5
    plain = cart(**limits).fit(X, y)
    assert model.score(X, y) >= plain.score(X, y) - 1e-9


def test_class_weights_are_taken_over_all_rows():
    X, y = draw(7)
    old = DecisionTreeClassifier(max_depth=2, class_weight="balanced").fit(X, y > 5.3)
    X, y = draw(8)
    model = Classifier(through_json(old), blend=0).fit(X, y := y > 5.3)
    weights = np.where(y, 1 / y.mean(), 1 / (1 - y.mean()))
    sums = pd.DataFrame({"all": weights, "bad": weights * y}).groupby(model.apply(X))
    rates = sums.transform("sum").eval("bad / all")
    assert_allclose(model.predict_proba(X)[:, 1], rates)
    assert as_tree(model)._nodes.observed[0, 1] == pytest.approx(y.mean())


@pytest.mark.parametrize(
    "options", [{}, {"change_cost": np.inf}, {"max_churn": 0.3}], ids=str
)
def test_monotonic_constraints_hold_against_the_new_rows(options):
    old = cart(monotonic_cst=[1, 1, 0, 0, 0]).fit(*draw(9))
    X, y = draw(10)
    X = X[list("edcba")]
    model = Regressor(through_json(old), **options).fit(X, y - 3 * (X.b > 0))
    for name in "ab":
        steps = [model.predict(X.assign(**{name: v})) for v in np.linspace(-1, 1, 21)]
        assert (np.diff(steps, axis=0) >= 0).all()
    assert np.mean(
        abs(model.predict(X) - old.predict(X[list("abcde")])) > 0.15
    ) <= options.get("max_churn", 1)


def test_medians_and_transformed_targets_stay_what_they_were():
    X, y = draw(11)
    old = cart(max_depth=2, criterion="absolute_error").fit(*draw(12, n=200))
    model = Regressor(old, change_cost=np.inf).fit(X, y)
    assert_allclose(
        model.predict(X), pd.Series(y).groupby(old.apply(X)).transform("median")
    )
    logged = TransformedTargetRegressor(
        cart(max_depth=2), func=np.log, inverse_func=np.exp
    )
    model = Regressor(logged.fit(X, np.exp(y))).fit(X, np.exp(y + 1))
    assert_allclose(model.predict(X), np.e * logged.predict(X))


def test_a_decision_threshold_stays():
    X, y = draw(13, noise=2)
    tree = DecisionTreeClassifier(max_depth=2)
    model = FixedThresholdClassifier(tree, threshold=0.2).fit(X, y > 5)
    for period in (14, 15):
        X, y = draw(period, noise=2)
        model = Classifier(model).fit(X, y > 5)
    rates = model.predict_proba(X)[:, 1]
    assert ((rates > 0.2) & (rates < 0.5)).any()
    assert_array_equal(model.predict(X), rates >= 0.2)


def test_columns_come_go_and_move():
    X, y = draw(16)
    X = X.rename(columns={"c": "renamed"})[["renamed", "e", "b", "a"]]
    model = Regressor(true_tree(), new_columns=["renamed"]).fit(X, y)
    (row,) = changed(model).itertuples()
    assert (row.action, row.reason, row.before) == ("regrown", "lost column", "c <= 0")
    assert row.after.startswith("renamed")
    assert as_tree(model).feature_names == tuple(X.columns)
    model = Regressor(true_tree(), change_cost=np.inf).fit(X, y)
    assert list(changed(model).action) == ["pruned"]


def test_classes_and_categories_come_and_go():
    X, y = mixed(0)
    y[X.city == "Oslo"] = "cold"
    old = Classifier(estimator=DecisionTreeClassifier(max_depth=4)).fit(X, y)
    X, y = mixed(1)
    X["city"] = X.city.replace("Oslo", "Kyiv")
    y = np.where(X.city == "Kyiv", "awful", y)
    model = Classifier(through_json(old)).fit(X, y)
    assert list(model.classes_) == ["awful", "bad", "cold", "good"]
    assert set(model.predict(X[X.city == "Kyiv"])) == {"awful"}
    assert set(model.predict(X.assign(city="Oslo"))) == {"cold"}
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def encoded(tree):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = (OneHotEncoder(), ["city"]), (numbers, ["age", "debt"])
    return make_pipeline(make_column_transformer(*columns), tree)


@pytest.mark.parametrize(
    "learner",
    [
        C45Classifier(max_depth=4, min_samples_leaf=0.02),
        ConditionalInferenceTreeClassifier(max_depth=4),
        encoded(DecisionTreeClassifier(max_depth=4, class_weight="balanced")),
        GridSearchCV(
            encoded(DecisionTreeClassifier()),
            {"decisiontreeclassifier__max_depth": [4]},
            cv=2,
        ),
    ],
    ids=["C4.5", "CTREE", "pipeline", "search"],
)
def test_any_learner_grows_the_subtrees(learner):
    weights = np.random.default_rng(0).uniform(0.5, 2, 1500)
    old = learner.fit(*mixed(2))
    X, y = mixed(3, n=1500, shift=-4)
    fresh = mixed(4, shift=-4)
    for estimator in (None, learner):
        model = Classifier(old, estimator).fit(X, y, sample_weight=weights)
        assert "debt" in " ".join(changed(model).after)
        assert model.get_depth() <= 4
        assert model.score(*fresh) > old.score(*fresh) + 0.2
    assert type(Classifier(old).fit(X, y).estimator_) is type(
        getattr(old, "best_estimator_", old)
    )
    without = Classifier(old).fit(X.drop(columns="age"), y)
    assert {split[0] for split in splits(without).values()} <= {"city", "debt", "owner"}


def test_a_format_1_tree_updates_with_stated_limits():
    X, y = mixed(5)
    spec = {"label": "good", "weight": 10}
    lone = Tree.from_nested(spec, feature_names=list(X.columns))
    assert "probabilities" not in json.dumps(lone.to_nested())
    model = Classifier(lone).fit(X, y)
    assert model.estimator_.max_depth == 3
    assert model.score(X, y) > 0.8
    held = Classifier(lone, max_churn=0).fit(X, y)
    assert set(held.predict(X)) == {"good"}
    assert_array_equal(
        held.classes_[held.predict_proba(X).argmax(axis=1)], held.predict(X)
    )


def test_a_fully_grown_tree_does_not_take_noise_for_change():
    old = cart(max_depth=None).fit(*draw(17, n=400))
    model = Regressor(old).fit(*draw(18, n=400))
    assert model.changes_["n_changed"].sum() <= 0.05 * old.get_n_leaves()


def test_one_outlier_buys_no_split():
    X, _ = draw(19)
    old = Tree.from_nested({"label": False, "weight": 1}, feature_names=list("abcde"))
    assert Classifier(old).fit(X, X.a.max() == X.a).get_n_leaves() == 1


def test_large_nodes_are_grown_on_a_sample_that_ignores_the_order_of_rows():
    X, y = draw(20, n=16_000, planted=0.5)
    model = Regressor(true_tree()).fit(X, y)
    assert list(changed(model).action) == ["grown"]
    assert splits(Regressor(true_tree()).fit(X[::-1], y[::-1])) == splits(model)


def test_a_leaf_of_zeros_predicts_exactly_zero():
    X, y = draw(21)
    model = Regressor(true_tree()).fit(X, np.where(X.a <= 0, 0, y))
    assert not model.predict(X[X.a <= 0]).any()


def test_an_old_class_survives_a_target_of_a_narrower_type():
    X, y = draw(22, n=200)
    old = DecisionTreeClassifier(max_depth=2).fit(X, np.digitize(y, [1, 3]))
    assert Classifier(old).fit(X, y > 2).classes_.tolist() == [0, 1, 2]
