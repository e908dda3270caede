"""Distilled trees: what they ask their teacher, and what they make of the answers."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import r2_score
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_treestab import StabilityCV, Tree, as_tree
from sklearn_treestab.inspection import split_significance
from sklearn_treestab.learners import (
    AnchoredTreeClassifier,
    DistilledTreeClassifier,
    DistilledTreeRegressor,
)
from sklearn_treestab.learners._distilled import _forest, _rare
from sklearn_treestab.metrics import adjusted_region_score

SMALL = {"n_synthetic": 300, "random_state": 0}


@pytest.fixture(autouse=True)
def _a_small_forest(monkeypatch):
    monkeypatch.setattr(_forest, "N_TREES", 5)


class Formula(RegressorMixin, BaseEstimator):
    """A teacher that computes ``function``, and keeps the rows that it is asked."""

    def __init__(self, function=None):
        self.function = function

    def fit(self, X, y):
        self.fitted_ = True
        return self

    def predict(self, X):
        self.asked_ = X
        return np.zeros(len(X)) if self.function is None else self.function(X)


def customers(count=300, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 80, count),
            "plan": rng.choice(["basic", "family", "plus", "pro"], count),
            "debt": np.where(rng.random(count) < 0.2, np.nan, rng.random(count)),
        }
    )
    leaves = X["plan"].isin(["basic", "plus"]) & (X["age"] < 50)
    return X, np.where(leaves ^ (rng.random(count) < 0.05), "leaves", "stays")


def numbers(count=200):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(count, 3))
    return X, (X[:, 0] + rng.normal(size=count) > 0).astype(int)


@parametrize_with_checks(
    [DistilledTreeClassifier(n_synthetic=50), DistilledTreeRegressor(n_synthetic=50)]
)
@pytest.mark.slow
def test_estimator_checks(estimator, check):
    check(estimator)


def test_synthetic_rows_could_be_real():
    X, _ = customers()
    rng = np.random.default_rng(1)
    X["plan"] = X["plan"].astype("category")
    X["children"] = np.where(X["plan"] == "family", rng.integers(1, 4, len(X)), 0)
    X["has_loan"] = X["debt"].notna()
    X["joined_at"] = rng.integers(18, X["age"] + 1)
    X["rent"], X["food"] = rng.integers(900, 1999, (2, len(X)))
    X["total"] = X["rent"] + X["food"]
    X[list("nsew")] = np.eye(4)[rng.integers(4, size=len(X))]
    X.index = X.index[::-1] // 2
    model = DistilledTreeRegressor(Formula(), n_synthetic=2000).fit(X, X["age"])
    made = model.teacher_.asked_
    assert made.dtypes.equals(X.dtypes)
    assert len(made.drop_duplicates()) > 3 * len(X)
    assert all(made[name].isin(X[name]).all() for name in X)
    assert ((made["children"] > 0) == (made["plan"] == "family")).all()
    assert (made["has_loan"] == made["debt"].notna()).all()
    assert (made["joined_at"] <= made["age"]).all()
    assert (made["total"] == made["rent"] + made["food"]).all()
    assert (made[list("nsew")].sum(axis=1) == 1).all()


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame])
def test_a_teacher_that_is_a_tree_is_recovered(form):
    X, y = customers()

    def function(rows):
        grouped = np.isin(rows["plan"].to_numpy(), ["basic", "pro"])
        unknown = np.isnan(rows["debt"].to_numpy())
        return np.where(grouped, 9.0 + unknown, 2 * (rows["age"].to_numpy() > 40))

    X = form({name: X[name].tolist() for name in X})
    model = DistilledTreeRegressor(Formula(function), **SMALL).fit(X, y == "stays")
    fresh = customers(seed=1)[0]
    assert model.get_n_leaves() == 4
    assert model.predict(fresh) == pytest.approx(function(fresh))
    assert model.fidelity_ == pytest.approx(1)
    assert Tree.from_json(as_tree(model).to_json()) == as_tree(model, X)


def test_fidelity_is_to_the_frozen_teacher_and_rates_are_of_the_rows():
    X, y = numbers()
    teacher = LinearRegression().fit(X, X[:, 1])
    before = pickle.dumps(teacher)
    model = DistilledTreeRegressor(FrozenEstimator(teacher), max_depth=2, **SMALL)
    model = clone(model).fit(X, y)
    assert pickle.dumps(teacher) == before
    assert model.feature_importances_.tolist() == [0, 1, 0]
    assert model.fidelity_ == pytest.approx(r2_score(X[:, 1], model.predict(X)))
    assert model.fidelity(-X) == pytest.approx(r2_score(-X[:, 1], model.predict(-X)))
    nodes = as_tree(model)._nodes
    means = pd.Series(y).groupby(model.apply(X)).mean()
    assert nodes.observed[nodes.leaves, 0] == pytest.approx(means)


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.integers(1, 60), st.integers(1, 4), st.integers(2, 12))
def test_limits_and_counts_are_in_real_rows(least, depth, leaves):
    X, y = customers()
    model = DistilledTreeClassifier(
        min_samples_leaf=least, max_depth=depth, max_leaf_nodes=leaves, **SMALL
    ).fit(X, y)
    nodes, counts = (
        as_tree(model)._nodes,
        np.unique(model.apply(X), return_counts=True)[1],
    )
    assert counts.min() >= least
    assert model.get_depth() <= depth
    assert 2 <= model.get_n_leaves() <= leaves
    assert nodes.n_rows[nodes.leaves].tolist() == counts.tolist()
    assert nodes.weight[nodes.leaves].tolist() == counts.tolist()
    assert model.fidelity(X) == pytest.approx(model.fidelity_)


def test_weights_are_repeats_and_order_does_not_matter():
    X, y = customers()
    weights = np.arange(len(y)) % 4
    rows = np.repeat(np.arange(len(y)), weights)[::-1]
    model = DistilledTreeClassifier(max_depth=3, **SMALL)
    expected = clone(model).fit(X.iloc[rows], y[rows]).predict_proba(X)
    assert model.fit(X, y, weights).predict_proba(X) == pytest.approx(expected)


def test_a_pipeline_teacher_gets_the_columns_and_the_weights():
    X, y = customers()
    step = make_column_transformer(
        (OneHotEncoder(), ["plan"]), (StandardScaler(), ["age"])
    )
    teacher, weights = (
        make_pipeline(step, LogisticRegression()),
        1 + 4 * (y == "leaves"),
    )
    model = DistilledTreeClassifier(teacher, max_depth=3, **SMALL).fit(X, y, weights)
    teacher.fit(X, y, logisticregression__sample_weight=weights)
    assert model.teacher_[-1].coef_ == pytest.approx(teacher[-1].coef_)
    agree = model.predict(X) == teacher.predict(X)
    assert 0.8 < model.fidelity_ == pytest.approx(np.average(agree, weights=weights))


@pytest.mark.parametrize(
    "teacher",
    [RidgeClassifier(), FixedThresholdClassifier(LogisticRegression(), threshold=0.15)],
)
def test_the_tree_decides_as_its_teacher_does(teacher):
    X, y = numbers()
    model = DistilledTreeClassifier(FrozenEstimator(teacher.fit(X, y)), **SMALL).fit(
        X, y
    )
    assert np.mean(model.predict(X) == teacher.predict(X)) == model.fidelity_ > 0.93


def test_rows_may_lack_a_class_of_the_teacher():
    X, y = numbers()
    y = y + (X[:, 1] > 1)
    teacher = FrozenEstimator(LogisticRegression().fit(X, y))
    model = DistilledTreeClassifier(teacher, **SMALL).fit(X[y > 0], y[y > 0])
    assert model.classes_.tolist() == [0, 1, 2]
    assert (
        as_tree(model)._nodes.observed[0, 0] == 0 < model.predict_proba(X)[:, 0].max()
    )


def test_predictions_are_steadier_than_those_of_cart():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1600, 5))
    y = X[:, 0] + X[:, 1] + rng.normal(size=len(X))

    def variance(model):
        fits = [model.fit(X[k::8], y[k::8]).predict(X) for k in range(8)]
        return np.var(fits, axis=0).mean()

    distilled = DistilledTreeRegressor(
        max_leaf_nodes=8, n_synthetic=1000, random_state=0
    )
    cart = DecisionTreeRegressor(max_leaf_nodes=8, random_state=0)
    assert variance(distilled) < variance(cart) / 1.5


@pytest.mark.parametrize("stored", [False, True])
def test_it_is_an_anchored_trees_first_version(stored):
    X, y = customers()
    first = DistilledTreeClassifier(max_leaf_nodes=3, **SMALL).fit(X, y)
    assert split_significance(first, X, y)["real"].all()
    previous = Tree.from_json(as_tree(first).to_json()) if stored else first
    X, y = customers(seed=1)
    second = AnchoredTreeClassifier(previous).fit(X, y)
    assert second.get_n_leaves() == 3
    assert np.mean(second.apply(X) == first.apply(X)) > 0.9


def test_a_growing_window_does_not_trade_its_splits_for_lucky_ones():
    scores = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(420, 8))
        y = X[:, 0] + X[:, 1] + 2 * rng.normal(size=len(X)) > 0
        first = DistilledTreeClassifier(max_leaf_nodes=4, **SMALL)
        model = first.fit(X[:400], y[:400])
        for count in (400, 410, 420):
            previous = Tree.from_json(as_tree(model).to_json())
            model = AnchoredTreeClassifier(previous).fit(X[:count], y[:count])
        scores.append(adjusted_region_score(first.apply(X), model.apply(X)))
    assert np.mean(scores) > 0.9


def test_a_frozen_teacher_or_version_does_not_make_the_tree_frozen():
    X, y = numbers()
    frozen = FrozenEstimator(DecisionTreeClassifier(max_depth=2).fit(X, y))
    for model in (
        DistilledTreeClassifier(frozen, max_depth=1, **SMALL),
        AnchoredTreeClassifier(frozen, change_cost=0),
    ):
        first, second = StabilityCV(model, cv=2).fit(X, y).estimators_
        assert as_tree(first) != as_tree(second)


def test_a_step_in_noisy_labels_keeps_its_threshold():
    model = DistilledTreeClassifier(max_depth=1, **SMALL)
    cuts = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = 100 * rng.random((1000, 6))
        y = rng.random(len(X)) < 0.1 + 0.6 * (X[:, 0] < 20)
        cuts.append(as_tree(model.fit(X, y))._nodes.threshold[0])
    assert np.mean(cuts) == pytest.approx(20, abs=0.7)


def rare_class(kind, seed, count):
    """Return rows, a mask of under 1% of them, and common classes with much noise."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.random((count, 5)), columns=list("abcde"))
    common = 1 * (X.c + X.d + rng.logistic(size=count) / 6 > 1)
    X["shop"] = rng.choice(list("stuvwxyz"), count)
    X["e"] = X.e.where(X.e > 0.1)
    masks = {
        "corner": (X.a > 0.92) & (X.b < 0.08),
        "narrower than a bin": (X.a - 0.5).abs() < 0.0015,
        "category": (X.a > 0.94) & (X.shop == "t"),
        "missing": (X.a > 0.92) & X.e.isna(),
    }
    return X, masks[kind].to_numpy(), common.to_numpy()


@pytest.mark.parametrize("alone", [True, False])
@pytest.mark.parametrize(
    "kind", ["corner", "narrower than a bin", "category", "missing"]
)
def test_a_plain_rare_class_is_kept(kind, alone):
    X, rare, common = rare_class(kind, 0, 4000)
    model = DistilledTreeClassifier(max_leaf_nodes=4 if alone else 10, **SMALL)
    model.fit(X, np.where(rare, 2, 0 if alone else common))
    assert model.fidelity(X) == pytest.approx(model.fidelity_)
    X, rare, common = rare_class(kind, 1, 30000)
    predicted = model.predict(X)
    assert np.mean(predicted[rare] == 2) > 0.75
    assert np.mean(rare[predicted == 2]) > 0.75
    assert alone or np.mean(predicted == common) > 0.74


def test_a_rare_class_of_ones_own_teacher_is_kept_unless_it_takes_all_the_leaves():
    X, rare, _ = rare_class("corner", 0, 4000)
    X, y = X[list("abcd")], np.where(rare, 2, X.c > 0.5)
    teacher = FrozenEstimator(DecisionTreeClassifier(random_state=0).fit(X, y))
    model = DistilledTreeClassifier(teacher, max_leaf_nodes=5, **SMALL)
    assert np.mean(model.fit(X, y).predict(X)[rare] == 2) > 0.9
    assert model.set_params(max_leaf_nodes=3).fit(X, y).fidelity_ > 0.99


@pytest.mark.parametrize("size", [5, 10, 25])
def test_a_rare_class_of_pure_noise_is_not_plain(size):
    rng = np.random.default_rng(0)
    codes, weights = 1 * (np.arange(300) < size), np.ones(300)
    samples = (rng.random((300, 30)) for _ in range(30))
    assert not any(_rare.plain_classes(X, codes, weights, 0) for X in samples)


def on_scores(model, threshold, **options):
    options |= {"threshold": threshold, "response_method": "decision_function"}
    return FixedThresholdClassifier(model, **options)


@pytest.mark.parametrize(
    "teacher",
    [
        on_scores(LinearSVC(), -0.5),
        on_scores(LogisticRegression(), -3),
        on_scores(LogisticRegression(), 2, pos_label="no"),
        FixedThresholdClassifier(RidgeClassifier(), threshold=0.5),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.03),
        TunedThresholdClassifierCV(RidgeClassifier(), cv=2),
        make_pipeline(StandardScaler(), on_scores(LogisticRegression(), 2)),
    ],
)
def test_the_first_split_falls_on_the_teachers_threshold(teacher):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 1))
    y = np.where(X[:, 0] + rng.normal(size=500) / 2 > 0, "yes", "no")
    model = DistilledTreeClassifier(teacher, max_leaf_nodes=2, **SMALL).fit(X, y)
    assert np.mean(model.predict(X) == model.teacher_.predict(X)) > 0.98


def test_a_threshold_on_log_odds_becomes_one_on_probabilities():
    X = np.random.default_rng(0).normal(size=(500, 2))
    teacher = on_scores(LogisticRegression(), -1)
    model = DistilledTreeClassifier(teacher, max_depth=2, **SMALL).fit(X, X[:, 0] > 0)
    expected = 1, pytest.approx(1 / (1 + np.e), abs=0.01)
    assert as_tree(model)._nodes.decision_threshold == expected


def test_a_slope_is_cut_in_the_middle_whatever_its_ripples():
    X = np.arange(200.0)[:, np.newaxis]

    def function(rows):
        return rows[:, 0] + 8 * (rows[:, 0] > 88) - 8 * (rows[:, 0] > 92) * 2

    cart = DecisionTreeRegressor(max_depth=1).fit(X, function(X))
    model = DistilledTreeRegressor(Formula(function), max_depth=1, n_synthetic=0)
    cut = as_tree(model.fit(X, X[:, 0]))._nodes.threshold[0]
    assert abs(cut - 100) < abs(cart.tree_.threshold[0] - 100) / 2


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1, 1.7e9), (1e60, 0)])
def test_units_do_not_matter(scale, shift):
    X, _ = customers()
    model = DistilledTreeRegressor(max_leaf_nodes=4, **SMALL)
    expected = clone(model).fit(X, X["age"]).predict(X)
    X["age"] = X["age"] * scale + shift
    predicted = (model.fit(X, X["age"]).predict(X) - shift) / scale
    assert predicted == pytest.approx(expected, abs=2)


def test_the_forest_sees_a_step_in_a_skewed_amount():
    X = numbers(600)[0]
    X[:, 0] = np.exp(3 * X[:, 0])
    model = DistilledTreeRegressor(max_depth=1, **SMALL).fit(X, X[:, 0] > 1)
    assert model.score(X, X[:, 0] > 1) > 0.7


def test_the_default_teacher_takes_the_users_columns():
    X, y = customers()
    model = DistilledTreeClassifier(max_depth=2, **SMALL).fit(X, y)
    assert np.mean(model.teacher_.predict(X) == model.predict(X)) == model.fidelity_
    with pytest.raises(ValueError, match="same order"):
        model.teacher_.predict(X[X.columns[::-1]])


def test_many_categories_do_not_win_by_chance():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 4))).add_prefix("x")
    X["postcode"] = rng.integers(200, size=len(X)).astype(str)
    teacher = Formula(lambda rows: rows.iloc[:, :4].sum(axis=1))
    model = DistilledTreeRegressor(teacher, max_depth=3, **SMALL).fit(X, X["x0"])
    assert model.get_n_leaves() == 8
    assert model.feature_importances_[-1] == 0


def test_odds_are_squared_unless_one_class_dominates():
    risks = np.array([[0.75, 0.25]])
    assert _forest.sharpened(risks, np.array([0.5, 0.5]))[0, 1] == pytest.approx(0.1)
    rare = _forest.sharpened(risks, np.array([0.97, 0.03]))
    assert rare == pytest.approx(risks, abs=0.002)


def test_y_does_not_shape_the_surrogate_of_a_frozen_teacher():
    X, y = numbers()
    X = X.round()
    teacher = FrozenEstimator(LogisticRegression().fit(X, y))
    model = DistilledTreeClassifier(teacher, max_depth=3, **SMALL)
    expected = clone(model).fit(X, teacher.predict(X)).predict_proba(X)
    assert model.fit(X, y).predict_proba(X) == pytest.approx(expected)


def test_a_frozen_teachers_columns_must_keep_their_order():
    lightgbm = pytest.importorskip("lightgbm")
    X, y = customers()
    X = X.astype({"plan": "category"}).rename(columns={"age": "age in years"})
    teacher = lightgbm.LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1).fit(X, y)
    model = DistilledTreeClassifier(FrozenEstimator(teacher), max_depth=2, **SMALL)
    assert model.fit(X, y).fidelity(X) > 0.95
    with pytest.raises(ValueError, match="same order"):
        model.fit(X[X.columns[::-1]], y)


def test_weights_reach_a_pipeline_behind_a_transformed_target():
    X, y = numbers()
    teacher = TransformedTargetRegressor(make_pipeline(LinearRegression()))
    model = DistilledTreeRegressor(teacher, max_depth=1, **SMALL).fit(X, y, 1 + y)
    expected = LinearRegression().fit(X, y, 1 + y).predict(X)
    assert model.teacher_.predict(X) == pytest.approx(expected)


def test_odd_columns_and_a_constant_target():
    X, y = customers()
    X = X.assign(name=[f"n{k}" for k in range(len(X))], none=np.nan, same="a")
    model = DistilledTreeClassifier(max_depth=2, **SMALL).fit(X, y)
    assert model.score(X.assign(name="new"), y) > 0.85
    flat = DistilledTreeRegressor(**SMALL).fit(X, np.full(len(X), 0.1))
    assert (flat.get_n_leaves(), flat.fidelity_) == (1, 1)


X_FEW, Y_FEW = numbers(30)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"teacher": "forest"}, TypeError, "teacher must be"),
        ({"teacher": LogisticRegression}, TypeError, "teacher must be"),
        ({"teacher": FrozenEstimator(object())}, TypeError, "teacher must be"),
        (
            {"teacher": FixedThresholdClassifier(LogisticRegression())},
            ValueError,
            "sample_weight is given",
        ),
        ({"teacher": LinearRegression()}, ValueError, "no classifier"),
        ({"teacher": KNeighborsClassifier()}, ValueError, "sample_weight is given"),
        ({"teacher": FrozenEstimator(LogisticRegression())}, NotFittedError, "teacher"),
        (
            {
                "teacher": FrozenEstimator(
                    DecisionTreeClassifier().fit(X_FEW, Y_FEW + 5)
                )
            },
            ValueError,
            "teacher's labels",
        ),
        ({"max_leaf_nodes": 1}, ValueError, "max_leaf_nodes must be"),
        ({"min_samples_leaf": 0}, ValueError, "min_samples_leaf must be"),
        ({"n_synthetic": -1}, ValueError, "n_synthetic must be"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        DistilledTreeClassifier(**options).fit(X_FEW, Y_FEW, np.arange(30))


def test_a_teacher_that_predicts_nan_is_refused():
    X, y = customers()
    with pytest.raises(ValueError, match="teacher must predict one finite number"):
        DistilledTreeRegressor(Formula(lambda rows: rows["debt"])).fit(X, y == "stays")
