"""C4.5's rules, one at a time, on data small enough to follow."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from sklearn_treestab.learners import C45Classifier
from sklearn_treestab.learners._c45._grower import Pruner
from sklearn_treestab.tree import as_tree
from tests.learners.data import from_counts, mixed_data


def root(model):
    return as_tree(model).to_nested()


def test_quinlans_weather_tree():
    X = pd.DataFrame(
        {
            "outlook": [
                {"s": "sun", "o": "cloud", "r": "rain"}[c] for c in "ssorrrossrsoor"
            ],
            "heat": [85, 80, 83, 70, 68, 65, 64, 72, 69, 75, 75, 72, 81, 71],
            "humidity": [85, 90, 86, 96, 80, 70, 65, 95, 70, 80, 70, 90, 75, 91],
            "windy": [flag == "1" for flag in "01000110001101"],
        }
    )
    model = C45Classifier().fit(X, list("nnyyynynyyyyyn"))
    assert re.sub(r" rows;.*\)", ")", model.export_text()).splitlines() == [
        "outlook = cloud: y (4)",
        "outlook = rain",
        "|   windy = False: y (3)",
        "|   windy = True: n (2)",
        "outlook not in {cloud, rain}",  # the sun, and any outlook not yet seen
        # 75 occurs only on a cloudy day: thresholds come from the whole training set.
        "|   humidity <= 75: y (2)",
        "|   humidity > 75: n (3)",
    ]


def test_an_empty_branch_predicts_as_its_parent():
    X, y = from_counts({"a": {"p": 4}, "b": {"q": 6}})
    X = X.astype(pd.CategoricalDtype(["b", "z", "a"]))
    model = C45Classifier().fit(X, y)
    assert root(model)["branches"] == [["b"], ["z"], ["a"]]
    assert root(model)["children"][1] == {"label": "q", "weight": 0}
    assert model.predict_proba(pd.DataFrame({"x": ["z"]})).tolist() == [[0.4, 0.6]]


def test_missing_values_take_every_branch_in_part():
    X, y = from_counts({"a": {"p": 12}, "b": {"q": 4}, None: {"q": 2}})
    model = C45Classifier().fit(X, y)
    assert [child["weight"] for child in root(model)["children"]] == [13.5, 4.5]
    new = pd.DataFrame({"x": ["a", None, "unseen"]})
    np.testing.assert_allclose(
        model.predict_proba(new)[:, 0], [12 / 13.5, 2 / 3, 2 / 3]
    )
    assert model.apply(new).tolist() == [1, 1, 1]


def test_a_test_needs_two_branches_of_the_minimum_weight():
    X, y = from_counts({"a": {"p": 20}, "b": {"q": 3}, "c": {"q": 2}})
    assert C45Classifier(min_samples_leaf=3).fit(X, y).get_n_leaves() == 3
    assert C45Classifier(min_samples_leaf=4).fit(X, y).get_n_leaves() == 1


@pytest.mark.parametrize(
    ("n_rows", "n_declared", "side"), [(200, 2, 10), (200, 4, 5), (2000, 2, 25)]
)
def test_a_cut_needs_a_share_of_the_node_on_each_side(n_rows, n_declared, side):
    x = np.arange(n_rows)
    y = pd.Series(pd.Categorical(1 * (x < side - 1), categories=range(n_declared)))
    model = C45Classifier(max_depth=1, prune=False).fit(x[:, None], y)
    assert root(model)["children"][0]["weight"] == side


def test_the_first_feature_and_the_first_declared_class_win_ties():
    X, y = from_counts({0: {"a": 3, "b": 3}, 1: {"c": 9}})
    X = X.assign(copy=X["x"])
    model = C45Classifier().fit(X, y.astype(pd.CategoricalDtype(["c", "b", "a"])))
    assert root(model)["feature"] == "x"
    assert model.predict(X[:1]).tolist() == ["b"]
    assert model.predict_proba(X[:1]).argmax() == 1
    assert C45Classifier().fit(X, y).predict(X[:1]).tolist() == ["a"]


def test_rounding_errors_do_not_cross_a_threshold():
    X, y = from_counts({0.3: {"p": 3}, 0.1 + 0.2: {"p": 3}, 1.0: {"q": 6}})
    model = C45Classifier().fit(X, y)
    assert root(model)["threshold"] == 0.3
    new = pd.DataFrame({"x": [0.1 + 0.2, 0.3000009, 0.3000011]})
    assert model.predict(new).tolist() == as_tree(model).predict(new).tolist()
    assert model.predict(new).tolist() == ["p", "p", "q"]


def test_a_cut_avoids_a_crowd_of_close_values():
    x = np.r_[np.arange(10) - 10.0, np.arange(8) * 9e-6, np.arange(10) + 1.0]
    y = np.arange(len(x)) >= 13
    model = C45Classifier(max_depth=1).fit(x[:, None], y)
    assert root(model)["threshold"] == -1


def test_values_too_close_to_cut_get_a_warning():
    X, y = from_counts({1e-7: {"p": 9}, 2e-7: {"q": 9}})
    with pytest.warns(UserWarning, match=r"cannot split the columns \['x'\]"):
        assert C45Classifier().fit(X, y).get_n_leaves() == 1


def test_the_error_bound_is_exact_at_zero_and_close_above():
    pruner = Pruner(None, [], 0.25, True)
    assert binom.cdf(0, 6, pruner.upper_bound(6, 0) / 6) == pytest.approx(0.25)
    level = binom.cdf(100, 1000, pruner.upper_bound(1000, 100) / 1000)
    assert level == pytest.approx(0.25, abs=0.005)


def test_each_pruning_option_has_its_effect():
    X, y = mixed_data(0, 1500)
    options = [{"prune": False}, {"confidence": 0.5}, {}, {"confidence": 0.001}]
    sizes = [C45Classifier(**option).fit(X, y).get_n_leaves() for option in options]
    assert sizes == sorted(set(sizes), reverse=True)
    kept = C45Classifier(subtree_raising=False).fit(X, y)
    assert as_tree(kept) != as_tree(C45Classifier().fit(X, y))


def test_a_tree_deeper_than_the_recursion_limit():
    x = np.arange(1200)
    # Heavy rows pay for the choice of a cut, and each test peels off one of them.
    model = C45Classifier(prune=False).fit(x[:, None], x % 2, np.full(len(x), 1000))
    assert model.get_depth() > 1000
    assert (model.predict(x[:, None]) == x % 2).all()
    assert model.predict_proba([[np.nan]]) == pytest.approx(0.5)
