"""What an update does, against worked values and simulations."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import (
    GammaRegressor,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    QuantileRegressor,
)
from sklearn.metrics import log_loss, mean_tweedie_deviance
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

from sklearn_treestab import AnchoredClassifier as Classifier
from sklearn_treestab import AnchoredRegressor as Regressor
from sklearn_treestab.learners._blend._scales import Scale
from tests.learners.blend.data import loans, noisy

X, Y = loans(99, 3000)


def test_the_result_is_the_stated_mean_of_log_odds():
    live = LogisticRegression().fit(*loans(0))
    new = loans(1, slope=1, level=1)
    model = Classifier(live).fit(*new, seen=False)
    old, refit = (
        m.decision_function(X) for m in (live, LogisticRegression().fit(*new))
    )
    assert 0 < model.step_ < 1
    expected = (1 - model.step_) * (old + model.shift_) + model.step_ * refit
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], expit(expected))


def test_a_true_model_is_seldom_moved():
    live = LogisticRegression().fit(*loans(0, 100_000))
    models = [
        Classifier(live, noisy()).fit(*loans(k), seen=False) for k in range(1, 31)
    ]
    kept = [one for one in models if one.step_ == one.shift_ == 0]
    assert len(kept) >= 24
    np.testing.assert_array_equal(kept[0].predict_proba(X), live.predict_proba(X))


@pytest.mark.parametrize("size", [5, 30])
def test_small_batches_do_not_wear_a_model_down(size):
    model = live = LinearRegression().fit(*loans(0, 4000))
    for batch in range(1, 21):
        rows, y = loans(batch, size)
        model = Regressor(model).fit(rows, y, seen=False) if np.ptp(y) else model
    assert model.score(X, Y) > live.score(X, Y) - 0.02


def test_a_rare_mistake_is_mended():
    rows = (X.debt > 0.995).to_frame().astype(float)
    rows.iloc[::1000] = 1.0  # so that each fold knows such a row
    y = X.noise + 1.0 * rows.debt * (1 + 20 * (np.arange(3000) == 0))
    live = LinearRegression().fit(rows, X.noise)
    assert Regressor(live).fit(rows, y, seen=False).step_ > 0.2


def test_it_flips_less_than_a_refit_and_loses_no_more():
    model = refit = noisy().fit(*loans(0))
    flips, losses = np.zeros(2), np.zeros(2)
    for month in range(1, 7):
        pairs = (
            (model, refit),
            (
                model := Classifier(model).fit(*loans(month), seen=False),
                refit := noisy().fit(*loans(month)),
            ),
        )
        flips += [
            np.mean(a.predict(X) != b.predict(X)) for a, b in zip(*pairs, strict=True)
        ]
        losses += [np.mean((one.predict_proba(X)[:, 1] - Y) ** 2) for one in pairs[1]]
    assert flips[0] < 0.5 * flips[1]
    assert losses[0] < losses[1]


def test_a_sudden_change_is_followed_by_the_second_update():
    model, later = LogisticRegression().fit(*loans(0)), loans(9, 5000, slope=-3)
    for month in (1, 2):
        model = Classifier(model).fit(*loans(month, slope=-3), seen=False)
    refit = LogisticRegression().fit(*loans(2, slope=-3))
    ours, theirs = (
        log_loss(later[1], m.predict_proba(later[0])) for m in (model, refit)
    )
    assert ours < 1.03 * theirs


def _wide(seed, count=90, sign=1):
    """Rows for so many slopes that a fit on two thirds of 90 is far worse."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(count, 30))
    return rows, sign * rows.sum(axis=1) + rng.normal(size=count)


def _restarted(seed, count=90):
    live = LinearRegression().fit(*_wide(seed, sign=-1))
    model = Regressor(live).fit(*_wide(seed + 100, count), seen=False)
    assert model.step_ >= 0.9
    return model


def test_the_two_fits_after_a_sudden_change_are_pooled():
    (rows, y), losses = _wide(999, 2000), np.zeros(2)
    for seed in range(20):
        live = _restarted(seed)
        # The same predictions, from a model that has not just been restarted.
        plain = LinearRegression().fit(rows, live.predict(rows))
        for k, previous in enumerate((pickle.loads(pickle.dumps(live)), plain)):
            model = Regressor(previous).fit(*_wide(seed + 200), seen=False)
            losses[k] += np.mean((model.predict(rows) - y) ** 2)
    assert losses[0] < 0.97 * losses[1]


def test_pooling_yields_to_few_rows_a_bad_refit_and_a_high_cost():
    live, new = _restarted(0, 3000), _wide(1, 3000)
    assert Regressor(live).fit(*new, seen=False).step_ == 0.5
    assert Regressor(live).fit(*_wide(1), seen=False).step_ == 0
    assert Regressor(live, DummyRegressor()).fit(*new, seen=False).step_ == 0
    assert Regressor(live, change_cost=5).fit(*new, seen=False).step_ == 0.1


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_rows_sorted_by_the_target_give_the_same_step(kind):
    live = (LogisticRegression if kind is Classifier else LinearRegression)().fit(
        *loans(0)
    )
    rows, y = loans(1, 2000, slope=1)
    order = np.argsort(y, kind="stable")
    step = kind(live).fit(rows, y, seen=False).step_
    model = kind(live).fit(rows.iloc[order], y[order], seen=False)
    assert model.step_ == pytest.approx(step, abs=0.1)


@pytest.mark.parametrize(
    ("count", "n_seen", "fits"), [(600, 0, 4), (600, 400, 3), (10_000, 0, 3)]
)
def test_the_number_of_fits(count, n_seen, fits):
    sizes = []

    class Counted(LinearRegression):
        def fit(self, X, y):
            sizes.append(len(y))
            return super().fit(X, y)

    model = Regressor(LinearRegression().fit(*loans(0)), Counted())
    model.fit(*loans(1, count, slope=-3), seen=np.arange(count) < n_seen)
    assert (len(sizes), sizes[-1]) == (fits, count)


def test_a_new_level_is_a_shift_and_keeps_the_ranks():
    live = LogisticRegression().fit(*loans(0, 20_000))
    model = Classifier(live, change_cost=np.inf).fit(
        *loans(1, 5000, level=1), seen=False
    )
    assert model.shift_ == pytest.approx(1, abs=0.1)
    gaps = logit(model.predict_proba(X)[:, 1]) - live.decision_function(X)
    np.testing.assert_allclose(gaps, model.shift_)


def test_class_weights_and_a_threshold_stay():
    learner = LogisticRegression(class_weight="balanced")
    live = FixedThresholdClassifier(learner, threshold=0.7).fit(
        *loans(0, 4000, level=-3)
    )
    model = live
    for month in (1, 2):
        model = Classifier(model).fit(*loans(month, 4000, level=-3), seen=False)
    scores = model.predict_proba(X)[:, 1]
    assert scores.mean() == pytest.approx(live.predict_proba(X)[:, 1].mean(), abs=0.03)
    np.testing.assert_array_equal(model.predict(X), scores >= 0.7)


def test_a_model_that_memorises_is_judged_on_new_rows():
    rows, y = X[["debt"]], np.where(np.arange(3000) < 2500, 0, 9) * X.debt + Y
    live = KNeighborsRegressor(1).fit(rows[:2500], y[:2500])
    truth = np.arange(3000) < 2500
    told, misled = (
        Regressor(live, LinearRegression()).fit(rows, y, seen=seen).step_
        for seen in (truth, False)
    )
    assert told > 0.8 > misled


def test_a_refit_gets_no_credit_for_knowing_a_customer():
    rng = np.random.default_rng(0)
    customers = rng.random((100, 2))
    groups = np.tile(np.arange(100), 6)
    rows, y = customers[groups], (customers[:, 0] + rng.normal(size=100))[groups]
    live = LinearRegression().fit(customers, customers[:, 0])
    model = Regressor(live, DecisionTreeRegressor(random_state=0))
    assert model.fit(rows, y, seen=False).step_ > 0.9
    assert model.fit(rows, y, seen=False, groups=groups).step_ < 0.1


@pytest.mark.parametrize(
    "learner",
    [
        PoissonRegressor(alpha=0),
        GammaRegressor(alpha=0),
        TransformedTargetRegressor(
            LinearRegression(), func=np.log, inverse_func=np.exp
        ),
    ],
)
def test_a_log_link_shifts_by_a_factor(learner):
    y = np.exp(3 * X.debt) * np.random.default_rng(0).gamma(50, 1 / 50, 3000)
    live = learner.fit(X, y)
    model = Regressor(live).fit(X, y / 4, seen=False)
    np.testing.assert_allclose(model.predict(X), live.predict(X) / 4, rtol=0.01)


@pytest.mark.parametrize("power", [1, 1.4, 2, 3])
def test_the_loss_of_a_log_link_is_half_the_deviance(power):
    y, margins = np.array([0.5 * (power >= 2), 1, 7]), np.array([0.3, -1, 2])
    losses = Scale("log", power).losses(margins[:, None], y[:, None])
    expected = mean_tweedie_deviance(y, np.exp(margins), power=power)
    assert 2 * losses.mean() == pytest.approx(expected)


def test_a_quantile_stays_a_quantile():
    y = X.debt + np.random.default_rng(0).exponential(size=3000)
    live = QuantileRegressor(quantile=0.9, alpha=0).fit(X[:300], y[:300])
    model = Regressor(live).fit(X[300:700], y[300:700] + 5, seen=False)
    assert np.mean(y + 5 <= model.predict(X)) == pytest.approx(0.9, abs=0.04)


def test_classes_come_and_go():
    labels = np.array(list("abcd"))[(4 * X.debt).astype(int)]
    old, new = labels != "a", labels != "d"
    live = noisy().fit(X[old], labels[old])
    model = Classifier(live).fit(X[new], labels[new], seen=False)
    assert model.classes_.tolist() == list("abcd")
    assert model.score(X[new], labels[new]) > 0.98


def test_a_class_of_one_row_trains_every_fold():
    rows, _ = loans(1, 60)
    model = Classifier(LogisticRegression().fit(*loans(0)))
    assert model.fit(rows, np.arange(60) == 7, seen=False).predict(rows).sum() == 0


def test_weights_of_0_drop_rows_and_their_scale_is_free():
    rows, y = loans(1, slope=1, level=1)
    weights, live = np.arange(600) % 3, noisy().fit(*loans(0))
    used = weights > 0
    a = Classifier(live).fit(rows, y, 1024 * weights, seen=False)
    b = Classifier(live).fit(rows[used], y[used], weights[used], seen=False)
    np.testing.assert_allclose(a.predict_proba(X), b.predict_proba(X))


@given(
    seed=st.integers(0, 999),
    budget=st.sampled_from([0, 0.02, 0.3]),
    members=st.integers(1, 3),
    classify=st.booleans(),
)
def test_max_churn_and_max_members_are_never_broken(seed, budget, members, classify):
    learner = noisy() if classify else DecisionTreeRegressor(min_samples_leaf=15)
    model = learner.fit(*loans(seed, 150))
    for month in (1, 2, 3):
        rows, y = loans(seed + month, 150, slope=3 - 2 * month, level=month % 2)
        weights = np.arange(150) % 3
        old, kind = model, Classifier if classify else Regressor
        model = kind(old, change_cost=0, max_churn=budget, max_members=members)
        model.fit(rows, y, weights, seen=False)
        a, b = (
            m.predict_proba(rows)[:, 1] if classify else m.predict(rows)
            for m in (old, model)
        )
        changed = abs(a - b) > 0.05 * (classify or np.std(np.repeat(y, weights)))
        changed |= classify & (old.predict(rows) != model.predict(rows))
        assert np.average(changed, weights=weights) <= budget
        assert len(model.estimators_) <= members
        assert model.weights_.sum() == pytest.approx(1)


def test_the_member_that_others_stand_in_for_is_dropped():
    def line(*slopes):
        return LinearRegression().fit(X, X @ np.array(slopes))

    old = Regressor(estimator=DummyRegressor()).fit(X, Y)
    old.estimators_ = [line(2, 0, 0), line(1, 1, 0), line(0, 2, 0)]
    old.weights_, old._floors = np.array([0.2, 0.6, 0.2]), np.full(3, -np.inf)
    model = Regressor(old, max_members=2).fit(X, old.predict(X), seen=False)
    assert len(model.estimators_) <= 2
    np.testing.assert_allclose(model.predict(X), old.predict(X), atol=1e-9)


def test_a_pickle_does_not_grow_over_fifty_updates():
    model, sizes = LinearRegression().fit(X.to_numpy(), Y), []
    for month in range(50):
        new = [np.asarray(one) for one in loans(month, 100, slope=3 * np.cos(month))]
        model = Regressor(model, change_cost=0).fit(*new, seen=False)
        sizes.append(len(pickle.dumps(model)))
    member = len(pickle.dumps(model.estimators_[0]))
    assert max(sizes) < 5 * member
    assert len(repr(model)) < 500
