"""An update honours its learner's loss, weights and limits, or refuses by name."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import mean_absolute_error, mean_poisson_deviance, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, TargetEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab import AnchoredTreeClassifier as Classifier
from sklearn_treestab import AnchoredTreeRegressor as Regressor
from sklearn_treestab import as_tree
from sklearn_treestab.learners import DistilledTreeClassifier
from sklearn_treestab.learners._anchored import plain_learner
from tests.learners.anchored.data import (
    changed,
    draw,
    loans,
    splits,
    through_json,
    true_tree,
)


@pytest.mark.parametrize(
    ("criterion", "loss"),
    [("poisson", mean_poisson_deviance), ("absolute_error", mean_absolute_error)],
)
def test_a_change_is_measured_in_the_learners_loss(criterion, loss):
    X, y = draw(0, n=500, planted=1.5)
    learner, y = DecisionTreeRegressor(criterion=criterion, max_depth=3), y + 3
    kept, model = (
        Regressor(true_tree(), learner, change_cost=cost, blend=0).fit(X, y)
        for cost in (np.inf, 1)
    )
    (row,) = changed(model).itertuples()
    saved = loss(y, kept.predict(X)) - loss(y, model.predict(X))
    assert row.loss_saved == pytest.approx(saved)


def test_outliers_do_not_hide_a_change_from_absolute_error():
    X, y = draw(1, n=600, planted=1.5)
    y[::25] += 500
    learner = DecisionTreeRegressor(criterion="absolute_error", max_depth=3)
    (row,) = changed(Regressor(true_tree(), learner).fit(X, y)).itertuples()
    assert row.after.startswith("d <")


def test_small_batches_keep_a_median_from_drifting_to_the_mean():
    rng, X = np.random.default_rng(0), np.zeros((100, 1))
    model = DecisionTreeRegressor(criterion="absolute_error")
    model.fit(X, rng.lognormal(0, 2, 100))
    for _ in range(40):
        model = Regressor(model).fit(X[:3], rng.lognormal(0, 2, 3))
    assert 0.5 < model.predict(X)[0] < 2  # the median is 1, and the mean 7.4


@pytest.mark.parametrize("high", [0, 3])
@pytest.mark.parametrize("step", [1, 40])
def test_poisson_leaves_stay_above_zero(high, step):
    X = np.arange(400.0)[:, None]
    old = DecisionTreeRegressor(criterion="poisson", max_depth=1)
    old.fit(X, np.where(X[:, 0] < 100, X[:, 0] % 9 == 0, 3))
    model = Regressor(old).fit(X[::step], np.where(X[::step, 0] < 100, 0, high))
    assert 0 < model.predict(X)[0] < old.predict(X)[0]


def with_agents(seed, n_agents, effect=0.0, n=2000):
    X, y = loans(seed, n)
    rng = np.random.default_rng(seed + 50)
    agent = rng.integers(0, n_agents, n)
    y = y | (rng.random(n) < effect * (agent % 2))
    return X.assign(agent=agent.astype(str)), y


def encoded(**limits):
    columns = make_column_transformer(
        (TargetEncoder(), ["agent"]), remainder="passthrough"
    )
    return make_pipeline(columns, DecisionTreeClassifier(**limits))


def columns_of(model):
    return {split[0] for split in splits(model).values()}


@pytest.mark.parametrize(("n_agents", "effect"), [(500, 0), (40, 0.4)])
def test_a_target_encoder_is_judged_on_rows_that_it_did_not_see(n_agents, effect):
    old = encoded(max_depth=1).fit(*with_agents(0, n_agents))
    model = Classifier(old, encoded(max_depth=3)).fit(*with_agents(1, n_agents, effect))
    assert ("agent" in columns_of(model)) == bool(effect)


def test_a_target_encoder_does_not_read_a_row_off_its_group():
    old = encoded(max_depth=1).fit(*with_agents(0, 500))
    X, y = with_agents(1, 500, n=600)
    customer = np.repeat(np.arange(600), 5)
    model, rows = Classifier(old, encoded(max_depth=3)), (X.iloc[customer], y[customer])
    if isinstance(getattr(TargetEncoder(), "random_state", ""), str):
        assert "agent" not in columns_of(
            through_json(model.fit(*rows, groups=customer))
        )
        Classifier(through_json(model)).fit(X, y)  # the folds are not in the recipe
    else:
        with pytest.raises(ValueError, match="TargetEncoder cannot keep groups"):
            model.fit(*rows, groups=customer)


def test_a_constraint_holds_behind_a_decreasing_transform():
    X, y = draw(2)
    learner = DecisionTreeRegressor(max_depth=2, monotonic_cst=[-1, 0, 0, 0, 0])
    old = TransformedTargetRegressor(
        learner, func=np.negative, inverse_func=np.negative
    ).fit(X, y)
    for previous in (old, through_json(old)):
        assert_allclose(
            Regressor(previous).fit(X, y + 1).predict(X), old.predict(X) + 1
        )
        against = Regressor(previous).fit(X, -y)
        assert (against.predict(X.assign(a=1)) >= against.predict(X.assign(a=-1))).all()


def test_a_transform_that_would_erase_the_old_values_is_refused():
    X, y = draw(3)
    old = TransformedTargetRegressor(
        DecisionTreeRegressor(max_depth=2),
        transformer=QuantileTransformer(n_quantiles=2),
    ).fit(X, y)
    with pytest.raises(ValueError, match="QuantileTransformer, fitted on these 2"):
        Regressor(old).fit(X[:2], y[:2])


class Costly(DecisionTreeClassifier):
    def __init__(self, cost=8):
        self.cost = cost
        super().__init__(class_weight={0: 1, 1: cost}, max_depth=2)


class Logged(DecisionTreeClassifier):
    def fit(self, X, y, sample_weight=None):
        return super().fit(X, y, sample_weight)


class Reweighing(DecisionTreeClassifier):
    def fit(self, X, y, sample_weight=None):
        return super().fit(X, y, 1 + 7 * np.asarray(y))


@pytest.mark.parametrize(
    "learner",
    [
        Costly(),
        Logged(max_depth=2, class_weight={0: 1, 1: 8}),
        DistilledTreeClassifier(
            RandomForestClassifier(5, max_depth=2, class_weight={0: 1, 1: 8}),
            random_state=0,
        ),
    ],
    ids=["own init", "own fit", "teacher"],
)
def test_the_class_weights_of_a_subclass_or_a_teacher_stay(learner):
    old, (X, y) = learner.fit(*loans(0, n=1000)), loans(1, n=1000)
    stated = learner if isinstance(learner, DecisionTreeClassifier) else None
    for model in (
        Classifier(old, blend=0),
        Classifier(through_json(old), stated, blend=0),
    ):
        rates = pd.Series(y).groupby(model.fit(X, y).apply(X)).transform("mean")
        assert_allclose(model.predict_proba(X)[:, 1], 8 * rates / (1 + 7 * rates))


def test_class_weights_that_a_fit_method_hides_are_refused():
    old = Reweighing(max_depth=2).fit(*loans(0))
    with pytest.raises(ValueError, match="fit method of Reweighing weighs the classes"):
        Classifier(old).fit(*loans(1))


def test_a_full_tree_trades_its_weakest_split_for_a_needed_one():
    learner = DecisionTreeRegressor(max_leaf_nodes=4)
    X, y = draw(4, planted=4)
    model = Regressor(true_tree(), learner).fit(X, y - 1.5 * ((X.a > 0) & (X.c > 0)))
    assert list(changed(model).action) == ["grown", "pruned"]
    assert changed(model).reason[1] == "limit"


def test_a_full_tree_of_a_rare_class_follows_a_new_risk():
    def rows(seed, shock, n=6000):
        rng = np.random.default_rng(seed)
        X = rng.integers(0, 100, (n, 4))
        odds = (X[:, :3] - 50) @ [0.02, 0.015, 0.012] + shock * (X[:, 3] > 75)
        return X, rng.logistic(size=n) < odds - 2.8

    learner = DecisionTreeClassifier(max_leaf_nodes=12, min_samples_leaf=50)
    (X, y), gaps = rows(9, 1.5, 30_000), []
    for seed in range(3):
        old, new = as_tree(learner.fit(*rows(seed, 0))), rows(seed + 3, 1.5)
        ours, refit = (
            roc_auc_score(y, model.fit(*new).predict_proba(X)[:, 1])
            for model in (Classifier(old), learner)
        )
        gaps.append(ours - refit)
    assert np.mean(gaps) > -0.015


@pytest.mark.parametrize("labels", [[1], [0, 0, 0, 1], [0] * 20 + [1] * 2], ids=len)
def test_a_target_encoder_takes_a_batch_too_small_for_its_folds(labels):
    old = through_json(encoded(max_depth=2).fit(*with_agents(0, 20, 0.5)))
    X = with_agents(1, 20)[0][: len(labels)]
    model = Classifier(old).fit(X, labels)
    assert splits(model) == splits(old)
    assert abs(model.predict_proba(X) - old.predict_proba(X)).max() < 0.05
    whole = Classifier(old).fit(*with_agents(1, 20))
    assert through_json(model)._nodes.recipe == through_json(whole)._nodes.recipe


def test_a_respelled_class_is_refused():
    X, y = loans(0, n=200)
    old = DecisionTreeClassifier(max_depth=1).fit(X, np.where(y, "bad", "good"))
    with pytest.raises(ValueError, match="class 'Bad' where previous has 'bad'"):
        Classifier(old).fit(X, np.where(y, "Bad", "good"))


def test_a_target_outside_its_transforms_range_is_named():
    X, y = draw(0, n=100)
    old = TransformedTargetRegressor(
        DecisionTreeRegressor(max_depth=1), func=np.log, inverse_func=np.exp
    ).fit(X, np.exp(y))
    with pytest.raises(ValueError, match="cannot take y, which runs from 0 to 99"):
        Regressor(old).fit(X, np.arange(100))


def test_a_plain_refit_keeps_its_labels_where_a_class_is_absent():
    X = np.arange(30).reshape(-1, 1)
    y = np.repeat(["a", "b", "c"], 10)
    model = plain_learner(DecisionTreeClassifier().fit(X, y)).fit(X[10:], y[10:])
    assert model.predict(X[10:]).tolist() == y[10:].tolist()
    assert_allclose(model.predict_proba(X[-1:]), [[0, 0, 1]])
