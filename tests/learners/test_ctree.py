"""The conditional inference tree's rules, one at a time."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from sklearn_treestab.learners import ConditionalInferenceTreeClassifier as CTree
from sklearn_treestab.tree import as_tree
from tests.learners.data import from_counts


def splits(X, y, **options):
    return CTree(**options).fit(X, y).get_n_leaves() > 1


@pytest.mark.parametrize("n_constant", [0, 3])
@pytest.mark.parametrize("kind", ["numeric", "categorical"])
def test_a_node_splits_at_scipys_corrected_p_value(kind, n_constant):
    table = [[20, 9, 11], [10, 15, 12], [8, 12, 22]]
    X, y = from_counts({x: dict(enumerate(row)) for x, row in enumerate(table)})
    n = len(y)
    if kind == "numeric":
        f = stats.f_oneway(*(X["x"][y == label] for label in range(3))).statistic
        p = stats.chi2.sf((n - 1) * 2 * f / (2 * f + n - 3), 2)
    else:
        p = stats.chi2.sf((n - 1) / n * stats.chi2_contingency(table).statistic, 4)
        X = X.astype("category")
    # Constant features count in the correction, and rarely known ones do not.
    X = X.assign(rare=y.where(y.index < 19), **{f"c{i}": 1 for i in range(n_constant)})
    corrected = 1 - (1 - p) ** (1 + n_constant)
    assert splits(X, y, alpha=corrected * 1.000001)
    assert not splits(X, y, alpha=corrected * 0.999999)


def test_a_tiny_alpha_is_not_rounded_to_zero():
    X, y = from_counts({0: {"p": 100}, 1: {"q": 100}})
    p = stats.chi2.sf(199, 1)
    assert splits(X, y, alpha=2 * p)
    assert not splits(X, y, alpha=p / 2)


def test_minimum_sizes():
    X, y = from_counts({0: {"p": 7}, 1: {"q": 13}})
    assert splits(X, y)
    assert not splits(X, y, min_samples_split=21)
    assert not splits(X, y, min_samples_leaf=8)
    assert splits(*from_counts({0: {"p": 11}, 1: {"q": 989}}))
    assert not splits(*from_counts({0: {"p": 11}, 1: {"q": 990}}))


def test_the_second_feature_is_tried_but_not_the_third():
    y = np.arange(100) < 6
    weaker = np.arange(100) < 20
    model = CTree().fit(np.c_[y, weaker].astype(float), y)
    assert as_tree(model).to_nested()["feature"] == "x1"
    assert not splits(np.c_[y, y, weaker].astype(float), y)


def test_categories_are_grouped_by_their_residuals():
    X, y = from_counts({"a": {"p": 30}, "b": {"q": 30}, "c": {"p": 20}, "d": {"q": 9}})
    X = X.astype(pd.CategoricalDtype(list("abcdz")))
    root = as_tree(CTree().fit(X, y)).to_nested()
    assert root["branches"] == [["a", "c", "z"], ["b", "d"]]


@pytest.mark.parametrize(
    ("low", "high", "weights"), [(20, 10, [25, 10]), (10, 10, [10, 15])]
)
def test_missing_values_join_the_heavier_side(low, high, weights):
    X, y = from_counts({1.0: {"p": low}, 2.0: {"q": high}, np.nan: {"r": 5}})
    model = CTree().fit(X, y)
    root = as_tree(model).to_nested()
    assert root["threshold"] == 1
    assert [child["weight"] for child in root["children"]] == weights
    assert model.predict_proba(X[-1:])[0, 2] == 5 / max(weights)


@pytest.mark.parametrize(("scale", "shift"), [(1e-300, 0), (4e307, 0), (1, 1e12)])
def test_units_do_not_matter(scale, shift):
    rng = np.random.default_rng(0)
    X = rng.integers(-4, 5, size=(400, 3)).astype(float)
    y = X[:, 0] + X[:, 1] > rng.normal(size=400)
    moved = X * scale + shift
    expected = CTree().fit(X, y).apply(X)
    assert len(set(expected)) > 3
    np.testing.assert_array_equal(CTree().fit(moved, y).apply(moved), expected)
