"""Verdicts on splits, against brute force and on data whose truth is known."""

import importlib.util
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMRegressor
from scipy import sparse, stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab import Tree, as_tree
from sklearn_treestab.inspection import prune_to_significant, split_significance
from sklearn_treestab.inspection._significance import _kernel, _permutation
from sklearn_treestab.inspection._significance._candidates import Scans, threshold_scans
from sklearn_treestab.learners import C45Classifier, ConditionalInferenceTreeClassifier
from sklearn_treestab.tree import as_trees


def cart(depth=2, **options):
    return DecisionTreeClassifier(max_depth=depth, random_state=0, **options)


def step_data(count=300, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((count, 3))
    return X, (rng.random(count) < np.where(X[:, 0] > 0.5, 0.8, 0.2)).astype(int)


def all_sides(X):
    """List one side of every threshold, with missing values on either side."""
    sides = [
        (column <= value) | (np.isnan(column) & joins)
        for column in X.T
        for value in [-np.inf, *column[~np.isnan(column)]]
        for joins in (False, True)
    ]
    return np.array([side for side in sides if 0 < side.sum() < len(side)], dtype=float)


def gains(sides, y):
    sizes = sides.sum(axis=1)
    return (sides @ (y - y.mean())) ** 2 / (sizes * (1 - sizes / len(y)))


@pytest.mark.parametrize(("seed", "min_leaf"), [(0, 1), (1, 1), (2, 3), (3, 4)])
def test_pvalue_is_that_of_all_permutations(seed, min_leaf, monkeypatch):
    monkeypatch.setattr(_permutation, "MAX_EXCEEDANCES", 2000)
    rng = np.random.default_rng(seed)
    y = np.arange(12) % 2
    X = np.round(rng.normal(size=(12, 2)) + y[:, None], 1)
    X[:2, 1] = np.nan
    model = cart(1, min_samples_leaf=min_leaf).fit(X, y)
    sides = all_sides(X)
    sides = sides[np.minimum(sides.sum(axis=1), 12 - sides.sum(axis=1)) >= min_leaf]
    own = gains(1.0 * (model.apply(X) == 1)[None], y)[0]
    exact = np.mean(
        [
            gains(sides, np.isin(np.arange(12), ones)).max() >= own - 1e-9
            for ones in combinations(range(12), 6)
        ]
    )
    error = 4 * np.sqrt(exact * (1 - exact) / 2000) + 1e-3
    assert split_significance(model, X, y)["pvalue"] == pytest.approx(exact, abs=error)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([-2, -1, 0, 0, 1, 3, np.nan]), min_size=2, max_size=9))
def test_scans_hold_every_threshold_and_no_other_split(values):
    numbers = np.array(values, dtype=float)
    scans = Scans.join(threshold_scans(numbers))
    found = {
        tuple(np.isin(np.arange(len(values)), scans.rows[start : at + 1]))
        for start, end in zip(scans.starts, scans.starts[1:], strict=False)
        for at in range(start, end)
        if at + 1 == end or scans.blocks[at] != scans.blocks[at + 1]
    }

    def partitions(sides):
        return {tuple(np.equal(side, side[0])) for side in sides if not all(side)}

    assert partitions(found) == partitions(all_sides(numbers[:, None]))


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("size", [3, 60, 200])
def test_the_permutation_bound_is_conservative(width, size):
    rng = np.random.default_rng(0)
    residuals = rng.exponential(size=(400, width)) ** 1.5
    residuals -= residuals.mean(axis=0)
    orders = rng.random((1500, 400)).argsort(axis=1)[:, :size]
    squares = np.square(residuals[orders].sum(axis=1)).sum(axis=1)
    for tail in (0.2, 0.01):
        limits = np.full(401, np.quantile(squares, 1 - tail))
        bound = _permutation.permutation_bound(residuals, np.array([size]), limits)
        assert bound >= tail
    assert (
        _permutation.permutation_bound(residuals, np.array([size]), 50 * limits) < 1e-3
    )


def test_the_flip_bound_is_hoeffdings_sum():
    rng = np.random.default_rng(0)
    X, residuals = rng.normal(size=(30, 1)), rng.normal(size=(30, 2))
    units, weights = np.arange(30) % 7, rng.dirichlet(np.ones(30))
    node = _permutation.NodeRows(residuals, weights, units % 2, units)
    scans = Scans.join(threshold_scans(np.abs(X[:, 0])))
    limits = np.append(np.full(30, 200.0), np.inf)
    totals = _permutation.sum_by(units, residuals)
    arrays = _permutation.Candidates(scans, node).arrays
    expected = 0
    for side in np.unique(all_sides(np.abs(X)), axis=0):
        parts = (side - side @ weights)[:, None] * residuals
        variance = sum(np.square(parts[units == u].sum(axis=0)).sum() for u in range(7))
        expected += 2 * np.exp(-100 / variance)
    bound = _kernel.flip_bound(*arrays, limits, residuals, units, totals)
    assert 0 < bound == pytest.approx(expected)


def test_the_table_follows_the_rule():
    X, y = step_data()
    model = cart(3).fit(X, y)
    table, tree = split_significance(model, X, y), model.tree_
    nodes = np.flatnonzero(tree.children_left >= 0)
    assert table["node"].tolist() == nodes.tolist()
    assert table["n_rows"].tolist() == tree.n_node_samples[nodes].tolist()
    assert table["real"].tolist() == [True] + [False] * (len(nodes) - 1)
    assert table["split"][0].startswith("x0 <")
    alphas = np.where(table["depth"] <= 1, 0.05, 0.01)
    assert table["level"] == pytest.approx(alphas * table["n_rows"] / len(y))
    assert 0 < table["pvalue"][0] < 1e-6


@pytest.mark.parametrize(
    "model",
    [
        cart(class_weight="balanced"),
        cart(class_weight={0: 1, 1: 4}),
        DecisionTreeRegressor(max_depth=2),
    ],
)
def test_gain_is_the_fall_in_impurity(model):
    X, y = step_data()
    weights = 1 + X[:, 1]
    if getattr(model, "class_weight", None) == "balanced":
        weights = None
    tree = model.fit(X, y, sample_weight=weights).tree_
    table = split_significance(model, X, y, sample_weight=weights)
    loss = (
        tree.impurity * tree.weighted_n_node_samples / tree.weighted_n_node_samples[0]
    )
    falls = loss - loss[tree.children_left] - loss[tree.children_right]
    assert table["gain"] == pytest.approx(falls[table["node"]])


def test_a_small_node_can_be_real():
    X = np.random.default_rng(0).random((10_000, 2))
    y = np.where(X[:, 0] < 0.004, 1 + (X[:, 1] > 0.5), 0)
    table = split_significance(cart().fit(X, y), X, y)
    assert table["level"][1] < 1 / 2000
    assert table["real"].tolist() == [True, True]


def test_a_rare_class_does_not_hide_a_real_split():
    rng = np.random.default_rng(0)
    X = rng.random((2000, 10))
    y = np.arange(2000) % np.where(X[:, 0] > 0.5, 28, 500) == 0
    model = cart(1, class_weight="balanced").fit(X, y)
    assert split_significance(model, X, y)["real"].tolist() == [True]


def test_dependent_rows_need_their_groups():
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 20
    X, y = rng.random((30, 3))[groups], rng.integers(2, size=30)[groups]
    model = cart().fit(X, y)
    assert split_significance(model, X, y)["real"].all()
    assert not split_significance(model, X, y, groups=groups.astype(str))["real"].any()
    X, y = step_data(600)
    assert split_significance(cart(1).fit(X, y), X, y, groups=groups)["real"][0]


@pytest.mark.parametrize("weighted", [False, True])
def test_unequal_variance_is_no_signal(weighted):
    wrong = 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        X, y = rng.random((150, 2)), rng.normal(size=150)
        spread = np.where(X[:, 0] > 0.85, 8.0, 1.0)
        model, weights = DecisionTreeRegressor(max_depth=1), None
        if weighted:
            model, y, weights = cart(1), y > 0, spread
        else:
            y = y * spread
        model.fit(X, y, sample_weight=weights)
        wrong += split_significance(model, X, y, sample_weight=weights)["real"][0]
    assert wrong <= stats.binom.isf(0.001, 30, 0.05)


@pytest.mark.parametrize(("spread", "factor"), [(1, 1), (3, 10)])
def test_noisy_rows_below_an_unproven_split_need_more_evidence(spread, factor):
    rng = np.random.default_rng(0)
    half = rng.integers(2, size=(200, 1))
    y = 3 * half[:, 0] + rng.normal(size=200) * np.where(half[:, 0], spread, 1)
    alone = split_significance(DecisionTreeRegressor().fit(half, y), half, y)
    # The two sides of the root mirror each other, and differ by next to nothing.
    X = np.column_stack([np.tile(half, (2, 1)), np.repeat([0, 1], 200)])
    y = np.append(y, 2 * y.mean() - y + 0.01)
    model = DecisionTreeRegressor(max_depth=2, max_features=1)
    models = (model.set_params(random_state=seed).fit(X, y) for seed in range(20))
    table = split_significance(next(m for m in models if m.tree_.feature[0]), X, y)
    assert table["real"].tolist() == [False, True, True]
    assert table["pvalue"][1] / alone["pvalue"][0] == pytest.approx(factor)


def test_only_the_ratios_of_weights_count():
    X, y = step_data()
    weights = np.arange(300) % 3
    model, kept = cart().fit(X, y, sample_weight=weights), weights > 0
    table = split_significance(model, X, y, sample_weight=weights)
    other = split_significance(
        model, X[kept], y[kept], sample_weight=1e6 * weights[kept]
    )
    assert table["pvalue"] == pytest.approx(other["pvalue"])
    assert table["n_rows"][0] == 200


@pytest.mark.parametrize(
    "model",
    [
        C45Classifier(),
        ConditionalInferenceTreeClassifier(),
        make_pipeline(OrdinalEncoder(), cart()),
        make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(), cart()),
    ],
)
def test_categories(model):
    rng = np.random.default_rng(0)
    codes = rng.integers([6, 15], size=(400, 2))
    y = rng.random(400) < np.where(codes[:, 0] < 3, 0.85, 0.15)
    X = pd.DataFrame(codes, columns=["plan", "shop"]).astype(str).astype(object)
    X.iloc[::25, 0] = np.nan
    table = split_significance(model.fit(X, y), X, y)
    assert table["real"][0]
    assert set(table["feature"][table["real"]]) == {"plan"}


def test_a_poor_grouping_of_a_good_column_is_not_real():
    X = pd.DataFrame({"plan": list("abcdef") * 50})
    y = X["plan"].isin(list("abde")).to_numpy()
    leaves = [{"label": True, "weight": 1}, {"label": False, "weight": 1}]

    def pvalue(*branches):
        spec = {"feature": "plan", "branches": list(map(list, branches))}
        tree = Tree.from_nested(spec | {"children": leaves})
        return split_significance(tree, X, y)["pvalue"][0]

    with pytest.warns(UserWarning, match="do not follow y"):
        assert pvalue("abc", "def") == 1
    assert pvalue("abde", "cf") < 1e-6


def test_every_form_of_model_and_data_agrees():
    X, y = step_data()
    X[X < 0.2] = 0
    frame = pd.DataFrame(X, columns=list("abc"))
    model = cart().fit(frame, y)
    expected = split_significance(model, frame, y)["pvalue"]
    for other, rows in [
        (model, frame[list("cab")].assign(extra=y)),
        (model, pl.DataFrame(X, schema=list("abc"))),
        (Tree.from_json(as_tree(model).to_json()), frame),
        (make_pipeline(StandardScaler(), cart()).fit(X, y), X),
        (cart().fit(X, y), sparse.csr_matrix(X)),
    ]:
        assert split_significance(other, rows, list(y))["pvalue"] == pytest.approx(
            expected
        )


def test_the_plain_kernel_agrees(monkeypatch):
    X, y = step_data(30)
    y = y + (X[:, 1] > 0.7)
    models = [cart(1).fit(X, y), DecisionTreeRegressor(max_depth=1).fit(X, y)]
    monkeypatch.setattr(_permutation, "N_DRAWS", 99)
    expected = [split_significance(model, X, y)["pvalue"] for model in models]
    source = Path(_permutation.__file__).with_name("_kernel.py")
    spec = importlib.util.spec_from_file_location("plain_kernel", source)
    spec.loader.exec_module(plain := importlib.util.module_from_spec(spec))
    monkeypatch.setattr(_permutation, "_kernel", plain)
    for model, pvalues in zip(models, expected, strict=True):
        assert split_significance(model, X, y)["pvalue"] == pytest.approx(pvalues)


def test_pruning_keeps_the_splits_above_real_ones():
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (40, 1))
    y = X[:, 0] ^ X[:, 1]
    model = cart().fit(X, y)
    assert split_significance(model, X, y)["real"].tolist() == [False, True, True]
    assert prune_to_significant(model, X, y) == as_tree(model)


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeRegressor(max_depth=3),
        LGBMRegressor(n_estimators=1, learning_rate=1, num_leaves=6, verbose=-1),
    ],
)
def test_pruned_leaves_predict_their_rows(model):
    X, y = step_data()
    X = pd.DataFrame(X, columns=list("abc"))
    tree = prune_to_significant(as_trees(model.fit(X, y))[0], X, y)
    assert tree.n_leaves == 2
    means = pd.Series(y).groupby(tree.apply(X)).transform("mean")
    assert tree.predict(X) == pytest.approx(means, abs=1e-5)


def test_noise_is_pruned_to_a_leaf_which_has_no_verdicts():
    X, y = step_data()
    stump = prune_to_significant(cart().fit(X[:, 1:], y), X[:, 1:], y)
    assert stump.n_leaves == 1
    table = split_significance(stump, X[:, 1:], y)
    assert {len(column) for column in table.values()} == {0}


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_other_rows_are_noticed(class_weight):
    X, y = step_data()
    model = cart(3, class_weight=class_weight).fit(X, y)
    for rows, cause in [
        ((X[:100], y[:100]), "it saw 300 rows, and X has 100"),
        (step_data(seed=1), "other numbers of rows"),
        ((X, 1 - y), "other rates|do not follow y"),
        ((X, np.zeros_like(y)), "other rates|do not follow y"),
    ]:
        with pytest.warns(UserWarning, match=f"not fitted on these rows.*({cause})"):
            split_significance(model, *rows)


X_FEW, Y_FEW = step_data(40)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"y": X_FEW[:, 0]}, ValueError, "not among the tree's classes"),
        ({"y": Y_FEW[1:]}, ValueError, "y and X differ in length"),
        ({"y": None}, TypeError, "y must be"),
        ({"X": None}, TypeError, "X must be"),
        ({"X": X_FEW[:, :2]}, ValueError, "features"),
        ({"alpha": 5}, ValueError, "alpha must be"),
        ({"groups": np.zeros(40)}, ValueError, "one group"),
        ({"groups": [1, 2]}, ValueError, "groups and X differ"),
        ({"sample_weight": -np.ones(40)}, ValueError, "negative"),
        ({"model": cart()}, NotFittedError, "not fitted"),
        (
            {"model": RandomForestClassifier(2).fit(X_FEW, Y_FEW)},
            ValueError,
            "ensemble",
        ),
        (
            {"model": DecisionTreeRegressor().fit(X_FEW, Y_FEW), "y": ["a"] * 40},
            ValueError,
            "regression tree",
        ),
    ],
)
def test_bad_input(change, error, message):
    arguments = {"model": cart().fit(X_FEW, Y_FEW), "X": X_FEW, "y": Y_FEW} | change
    with pytest.raises(error, match=message):
        split_significance(**arguments)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_forgotten_weights_are_noticed(class_weight):
    X, y = step_data()
    weights = np.where(np.asarray(X)[:, 0] > np.median(np.asarray(X)[:, 0]), 3.0, 1.0)
    model = cart(class_weight=class_weight).fit(X, y, sample_weight=weights)
    split_significance(model, X, y, sample_weight=weights / 7)
    with pytest.warns(UserWarning, match="other weights.*Pass the X, y and sample_w"):
        split_significance(model, X, y)


def test_too_few_groups_for_any_verdict():
    X = np.tile([[0], [1]], (60, 1))
    y = X[:, 0]
    model = cart().fit(X, y)
    with pytest.warns(UserWarning, match="only 5 groups.*at least 6"):
        split_significance(model, X, y, groups=np.arange(120) // 24)
    assert split_significance(model, X, y, groups=np.arange(120) // 15)["real"]


def test_a_pruned_tree_says_where_missing_values_go():
    X = pd.DataFrame({"income": np.repeat([np.nan, 1, 2], [20, 60, 40])})
    y = np.repeat(["bad", "good"], [80, 40])
    rules = prune_to_significant(cart().fit(X, y), X, y).rules()
    assert rules[0] == "if (income <= 1.5 or income is missing) then bad"
