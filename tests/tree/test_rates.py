"""Observed rates against direct sums, their intervals, and their stored form."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab import AnchoredTreeRegressor, Tree, as_tree
from sklearn_treestab.tree._predict import route
from sklearn_treestab.tree._rates import leaf_intervals, with_observed

FORMAT_2 = (Path(__file__).parents[1] / "stored" / "tree-format-2.json").read_text()


def observed(model, X, y, weights=None, groups=None):
    nodes = as_tree(model)._nodes
    return with_observed(nodes, route(nodes, X), y, weights, groups)


@given(st.integers(0, 10**6), st.booleans())
def test_every_node_describes_the_rows_on_its_paths(seed, regression):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(60, 2)), rng.integers(4, size=60) / 7
    y = 1e9 + rng.normal(size=60) if regression else np.arange(60) % 3
    learner = DecisionTreeRegressor if regression else DecisionTreeClassifier
    model = learner(max_depth=3).fit(X, y - 1e9 * regression)
    nodes = observed(model, X, y, weights)
    paths = model.decision_path(X).toarray()[:, nodes.ids].T * weights
    for node, own in enumerate(paths):
        assert nodes.n_rows[node] == np.count_nonzero(own)
        if not own.any():
            assert np.isnan(nodes.observed[node]).all()
            continue
        assert 1 - 1e-9 < nodes.n_effective[node] < own.sum() ** 2 / (own @ own) + 1e-9
        outputs = y[:, None] if regression else np.eye(3)[y]
        assert nodes.observed[node] == pytest.approx(np.average(outputs, 0, own))
        if regression:
            expected = np.cov(y - 1e9, aweights=own, ddof=0)
            assert nodes.variance[node] == pytest.approx(expected, abs=1e-5)
    text = Tree(nodes).to_json()
    assert Tree.from_json(text) == Tree(nodes)
    assert Tree.from_json(text).to_json() == text


def test_fresh_rows_get_wilsons_interval():
    X, y = np.repeat([[0], [1]], 50, axis=0), np.repeat([0, 1, 0, 1], [45, 5, 20, 30])
    nodes = observed(DecisionTreeClassifier().fit(X, y), X, y)
    low, high = leaf_intervals(nodes, fresh=True)
    expected = stats.binomtest(5, 50).proportion_ci(method="wilson")
    assert (low[1, 1], high[1, 1]) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("learner", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_only_the_corrected_interval_covers_the_rate_of_noise(learner):
    rng, covered = np.random.default_rng(0), {True: [], False: []}
    for _ in range(20):
        X, y = rng.normal(size=(400, 8)), 1 * (rng.random(400) < 0.3)
        nodes = observed(learner(max_depth=3).fit(X, y), X, y)
        for fresh, found in covered.items():
            low, high = np.array(leaf_intervals(nodes, fresh=fresh))[
                :, nodes.leaves, -1
            ]
            found.extend((low <= 0.3) & (high >= 0.3))
    assert np.mean(covered[True]) < 0.7
    assert np.mean(covered[False]) >= 0.9


def test_a_strong_split_keeps_a_narrow_interval():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 8))
    y = rng.random(4000) < np.where(X[:, 0] > 0, 0.8, 0.2)
    nodes = observed(DecisionTreeClassifier(max_depth=1).fit(X, y), X, y)
    plain, corrected = (np.ptp(leaf_intervals(nodes, fresh=f), axis=0) for f in (1, 0))
    assert (corrected <= 1.1 * plain).all()


@pytest.mark.parametrize("effect", [0.0, 0.15])
def test_intervals_cover_below_a_target_encoded_column_of_200_categories(effect):
    rng, covered = np.random.default_rng(0), []
    shops, rates = np.arange(200)[:, None], 0.3 + effect * np.sin(np.arange(200))
    for _ in range(12):
        X = rng.integers(200, size=(3000, 1))
        y = rng.random(3000) < rates[X[:, 0]]
        model = make_pipeline(TargetEncoder(), DecisionTreeClassifier(max_depth=2))
        np.random.seed(0)  # noqa: NPY002, for the encoder's folds
        nodes = as_tree(model.fit(X, y), X, y)._nodes
        low, high = np.array(leaf_intervals(nodes))[..., 1]
        for leaf in np.unique(reached := route(nodes, shops)):
            covered.append(low[leaf] <= rates[reached == leaf].mean() <= high[leaf])
    assert np.mean(covered) >= 0.9


def test_intervals_cover_below_a_split_that_had_no_choice():
    rng, X, covered = np.random.default_rng(0), 1 * (np.arange(1000)[:, None] < 100), []
    model = DecisionTreeRegressor().fit(X, X[:, 0])
    for _ in range(200):
        nodes = observed(model, X, rng.normal(0.3 * X[:, 0]))
        low, high = np.array(leaf_intervals(nodes))[:, 1:, 0]
        covered.append((low <= [0, 0.3]) & (high >= [0, 0.3]))
    assert np.mean(covered, axis=0).min() >= 0.9


@given(st.integers(0, 10**6), st.sampled_from([0, 2, 3]))
def test_an_interval_holds_the_observed_rate_and_stays_possible(seed, n_classes):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(80, 2)), rng.integers(n_classes or 5, size=80)
    model = DecisionTreeClassifier() if n_classes else DecisionTreeRegressor()
    nodes = observed(model.fit(X, y), X[:60], y[:60])
    low, rate, high = (
        one[nodes.n_rows > 0]
        for one in np.insert(leaf_intervals(nodes), 1, nodes.observed, axis=0)
    )
    assert ((low <= rate) & (rate <= high) & (low < high)).all()
    assert not n_classes or (low.min() >= 0 and high.max() <= 1)


def test_an_interval_that_says_nothing_is_not_printed():
    X, y = np.arange(200)[:, None], np.arange(200) == 77
    text = str(as_tree(DecisionTreeClassifier().fit(X, y)))
    assert "(1 row; 100% class True [too few rows])" in text


@pytest.mark.parametrize("learner", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_weights_that_follow_the_target_count_for_what_they_are_worth(learner):
    X, y = np.zeros((10_000, 1)), np.repeat([0, 1], [9600, 400])
    weights = np.where(y, 10.0, 1.0)
    nodes = observed(learner().fit(X, y), X, y, weights)
    # The log odds have a variance of 1/400 + 1/9600, whatever the classes weigh.
    rate = np.average(y, weights=weights)
    worth = 1 / (rate * (1 - rate) * (1 / 400 + 1 / 9600))
    assert nodes.n_effective[0] == pytest.approx(worth, rel=0.01)
    assert worth < 0.5 * weights.sum() ** 2 / (weights @ weights)


def test_a_leaf_without_the_heavy_class_is_not_sure_of_that():
    X, y = np.repeat([[0], [1]], 100, axis=0), np.repeat([0, 1], [180, 20])
    nodes = observed(DecisionTreeClassifier().fit(X, y), X, y, np.where(y, 10.0, 1.0))
    # Two such rows in a hundred would give a weighted rate of 17%.
    assert leaf_intervals(nodes, fresh=True)[1][1, 1] > 0.17


@pytest.mark.parametrize("learner", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_a_group_counts_once_if_its_rows_are_copies_and_fully_if_unrelated(learner):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    y = 1 * (rng.random(2000) < np.where(X[:, 0] > 0, 0.9, 0.1))
    model = learner(max_leaf_nodes=4).fit(X, y)
    once = observed(model, X, y)
    groups = np.tile(np.arange(2000), 5)
    copied = observed(model, X[groups], y[groups], groups=groups)
    assert copied.n_effective == pytest.approx(once.n_rows)
    assert copied.n_rows == pytest.approx(5 * once.n_rows)
    unrelated = observed(model, X, y, groups=np.arange(2000) // 10)
    assert (unrelated.n_effective > 0.8 * once.n_rows).all()


def test_a_target_of_the_wrong_kind():
    X = [[0], [1]]
    with pytest.raises(ValueError, match="not among the tree's classes"):
        observed(DecisionTreeClassifier().fit(X, [0, 1]), X, [0.5, 1.5])
    with pytest.raises(ValueError, match="regression tree"):
        observed(DecisionTreeRegressor().fit(X, [0, 1]), X, ["a", "b"])


def test_format_2_still_loads():
    tree = Tree.from_json(FORMAT_2)
    assert tree.predict_proba([[20], [50]]).tolist() == [[0.75, 0.25], [0.4, 0.6]]
    then, now = json.loads(FORMAT_2), json.loads(tree.to_json())
    assert (now["nodes"], now["recipe"]["learner"]) == (then["nodes"], then["learner"])
    labels_only = replace(tree._nodes, probabilities=None, observed=None)
    assert Tree(labels_only) == tree
    assert Tree.from_json(FORMAT_2.replace("[0.4, 0.6]", "[0.3, 0.7]")) != tree


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[0.4, 0.6]", "[0.4, 0.9]", "add up to 1"),
        ("[0.4, 0.6]", "[1.0]", "list of 2 numbers"),
        (', "probabilities": [0.4, 0.6]', "", "lacks 'probabilities'"),
        ('"rows": 40', '"rows": -40', "negative"),
        ("[1, 0.3]", "[2, 0.3]", "position of a class"),
        ("[31.5, 2.0]", '["a"]', "'gains' must be"),
    ],
)
def test_broken_format_2(old, new, message):
    with pytest.raises(ValueError, match=message):
        Tree.from_json(FORMAT_2.replace(old, new))


def test_the_interval_of_a_poisson_mean_stops_at_zero():
    X, y = np.arange(60.0)[:, None] // 30, np.r_[1, np.zeros(29), np.arange(30) % 5]
    old = DecisionTreeRegressor(criterion="poisson").fit(X, y)
    for tree in as_tree(old, X, y), as_tree(AnchoredTreeRegressor(old).fit(X, y)):
        assert "[0.00, " in str(tree)
    # Another tree's target may well be negative.
    assert "[-0." in str(as_tree(DecisionTreeRegressor().fit(X, y), X, y))
