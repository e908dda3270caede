"""Each constant of the prices has a case that goes wrong without it."""

import math

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from sklearn_treestab import AnchoredTreeRegressor as Regressor
from sklearn_treestab.learners._anchored import _prices
from tests.learners.anchored.data import changed, draw, splits, true_tree

X, y = draw(0, n=4800)
NOISE = (y - true_tree().predict(X)) / 0.5


def cart(**params):
    return DecisionTreeRegressor(random_state=0, **params)


def stays(*rows, **told):
    return changed(Regressor(true_tree()).fit(*rows, **told)).empty


def fresh_rows_change_nothing():
    return stays(*draw(1))


def test_a_learner_without_limits_does_not_hide_the_noise():
    model = Regressor(true_tree(), cart()).fit(*draw(2, planted=1.5))
    assert 1000 * changed(model).price[0] == pytest.approx(18 * 0.5**2, rel=0.15)


def the_twigs_of_a_deep_tree_give_way():
    old = cart(min_samples_leaf=8).fit(X[:300], X.a[:300])
    model = Regressor(old).fit(X[300:600], NOISE[300:600] + 1.6 * (X.b[300:600] > 0))
    return model.get_n_leaves() == 2


def a_change_across_all_leaves_is_followed():
    old = cart(max_depth=4).fit(X, X.a)
    return Regressor(old).fit(X, NOISE + 0.4 * (X.b > 0)).get_n_leaves() == 2


def one_outlier_buys_no_split():
    return stays(X[:1000], y[:1000] + 9 * (X.e[:1000].max() == X.e[:1000]))


def a_large_sample_is_not_refined_for_a_trifle(seen=False):
    return stays(*draw(3, n=30_000, planted=0.08), seen=seen)


def nor_is_a_large_window_that_grows():
    return a_large_sample_is_not_refined_for_a_trifle(seen=True)


def a_window_that_grows_takes_smaller_gains():
    return not stays(*draw(4, planted=0.2), seen=np.arange(1000) < 950)


def a_trifle_without_noise_is_left():
    return stays(*draw(5, planted=0.01, noise=0))


def an_idle_split_retires():
    model = true_tree()
    for period in range(12):
        X, y = draw(period, n=250)
        model = Regressor(model).fit(X, y - 1.5 * ((X.a > 0) & (X.c > 0)))
    return [split[0] for split in splits(model).values()] == ["a", "b"]


@pytest.mark.parametrize(
    ("constant", "without", "case"),
    [
        ("PRICE", 4, fresh_rows_change_nothing),
        ("FULL_PRICE_ROWS", 2, the_twigs_of_a_deep_tree_give_way),
        ("BULK", 1, a_change_across_all_leaves_is_followed),
        ("OUTLIERS", 0, one_outlier_buys_no_split),
        ("LARGE_SAMPLE", math.inf, a_large_sample_is_not_refined_for_a_trifle),
        ("SEEN_DISCOUNT", 0, a_window_that_grows_takes_smaller_gains),
        ("FULL_DISCOUNT_ROWS", math.inf, nor_is_a_large_window_that_grows),
        ("LEAST_NOISE", 1e-9, a_trifle_without_noise_is_left),
        ("USEFUL_GAIN", 1e-9, an_idle_split_retires),
        ("PATIENCE", math.inf, an_idle_split_retires),
    ],
)
def test_a_constant_is_needed(constant, without, case, monkeypatch):
    assert case()
    monkeypatch.setattr(_prices, constant, without)
    assert not case()
