"""What holds for every update."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab import AnchoredTreeClassifier, AnchoredTreeRegressor, as_tree
from sklearn_treestab.learners import C45Classifier
from sklearn_treestab.learners._anchored import _result, fit_path
from sklearn_treestab.learners._anchored._losses import Routed
from sklearn_treestab.learners._anchored._thresholds import Scan
from tests.learners.anchored.data import count_changes, splits, through_json

quick = settings(max_examples=6, deadline=None, derandomize=True)
seeds = st.integers(0, 10_000)


def world(seed, period, n=200):
    """Rows whose rules drift from period to period. Odd seeds give classes."""
    rules, rng = np.random.default_rng(seed), np.random.default_rng([seed, period])
    numbers = rng.normal(size=(n, 3)).round(2)
    group = rng.choice(list("pqr"), n)
    cuts = rules.normal(size=3) * (0.3 + 0.4 * period)
    effects = 2 * rules.normal(size=4) + 1.5 * period * rules.normal(size=4)
    y = np.column_stack([numbers > cuts, group == "p"]) @ effects
    y += 0.4 * rng.normal(size=n)
    numbers[rng.random(n) < 0.1, 1] = np.nan
    X = pd.DataFrame(numbers, columns=list("abc")).assign(group=group)
    if seed % 2:
        y = np.digitize(y, np.quantile(y, [0.4, 0.75]))
    return X, y, rng.uniform(0.5, 2, n) if seed % 3 == 0 else None


def anchored(seed):
    return AnchoredTreeClassifier if seed % 2 else AnchoredTreeRegressor


def first_version(seed, **limits):
    learner = DecisionTreeClassifier if seed % 2 else DecisionTreeRegressor
    learner = learner(**{"max_depth": 3, "random_state": seed} | limits)
    return anchored(seed)(estimator=learner).fit(*world(seed, 0))


def churn(old, new, X, tolerance):
    if hasattr(new, "predict_proba"):
        moved = abs(old.predict_proba(X) - new.predict_proba(X)).max(axis=1)
        return (old.predict(X) != new.predict(X)) | (moved > tolerance)
    return abs(old.predict(X) - new.predict(X)) > tolerance


@quick
@given(seeds)
def test_an_infinite_cost_keeps_every_split(seed):
    old = first_version(seed)
    X, y, weights = world(seed, 2)
    new = anchored(seed)(old, change_cost=math.inf).fit(X, y, weights)
    assert splits(new) == splits(old)
    assert_array_equal(new.apply(X), old.apply(X))


@quick
@given(seeds)
def test_a_higher_cost_never_raises_the_priced_change(seed):
    model, rows = anchored(seed)(first_version(seed)), world(seed, 1)
    costs = [0, 0.1, 0.5, 1, 2, 8, math.inf]
    path = fit_path(model, *rows[:2], costs, rows[2])
    prices = [one.changes_["price"].sum() for one in path]
    assert (np.diff(prices) <= 1e-12).all()
    assert prices[0] > prices[-1] == 0
    alone = model.set_params(change_cost=(cost := costs[seed % 7])).fit(*rows)
    assert as_tree(alone).to_json() == as_tree(path[costs.index(cost)]).to_json()


@settings(quick, max_examples=16)
@given(
    seeds,
    st.none() | st.integers(0, 6),
    st.none() | st.sampled_from([0, 0.05, 0.3]),
    st.sampled_from([None, 6]),
    st.booleans(),
)
def test_budgets_and_locks_are_never_broken(seed, changes, share, leaves, lock):
    old = first_version(seed, max_leaf_nodes=leaves)
    locked = [list(splits(old))[seed % len(splits(old))]] * lock
    X, y, weights = world(seed, 1)
    new = anchored(seed)(
        old,
        change_cost=0.2,
        max_changes=changes,
        max_churn=share,
        locked=locked,
        churn_tolerance=0.1,
    ).fit(X, y, weights)
    assert count_changes(old, new) == new.changes_["n_changed"].sum()
    assert changes is None or count_changes(old, new) <= changes
    moved = churn(old, new, X, 0.1 + 1e-9)
    assert (
        share is None or max(moved.mean(), np.average(moved, weights=weights)) <= share
    )
    assert new.get_n_leaves() <= (leaves or 8)
    assert all(splits(new)[split] == splits(old)[split] for split in locked)


@settings(quick, max_examples=4)
@given(seeds, st.booleans())
def test_a_chain_through_json_equals_the_chain_through_estimators(seed, use_c45):
    model = first_version(seed, min_samples_leaf=0.03, random_state=None)
    if use_c45 and seed % 2:
        model = C45Classifier(min_samples_leaf=5, max_depth=3).fit(*world(seed, 0))
    stored = through_json(model)
    for period in (1, 2, 3):
        model = anchored(seed)(model).fit(*world(seed, period))
        stored = through_json(anchored(seed)(stored).fit(*world(seed, period)))
        assert stored.to_json() == as_tree(model).to_json()


@quick
@given(seeds, st.lists(st.integers(1, 150), min_size=3, max_size=3), st.booleans())
def test_any_batches_leave_a_record_that_adds_up(seed, sizes, grouped):
    model = first_version(seed)
    for period, size in enumerate(sizes):
        X, y, weights = world(seed, period + 1)
        rows, rng = slice(size), np.random.default_rng(size)
        model = anchored(seed)(model, change_cost=0.3).fit(
            X[rows],
            y[rows],
            None if weights is None else weights[rows],
            seen=rng.random(size) < 0.3,
            groups=rng.integers(0, 20, size) if grouped else None,
        )
        nodes = (model := through_json(model))._nodes
        assert nodes.n_rows[nodes.leaves].sum() == pytest.approx(nodes.n_rows[0])
        assert size * 0.5 <= nodes.n_rows[0] <= 200 + size
        assert (nodes.n_effective <= nodes.n_rows + 1e-6).all()
        assert np.isfinite(nodes.observed[nodes.n_rows > 0]).all()
        if seed % 2:
            assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@pytest.fixture
def updates(monkeypatch):
    """Collects the inner state of each update."""
    seen, result = [], _result.Update.result
    monkeypatch.setattr(
        _result.Update,
        "result",
        lambda self, cost: seen.append(self) or result(self, cost),
    )
    return seen


def squared_error(target, rows):
    outputs = np.eye(target.width)[target.column[rows]] * target.value[rows, None]
    weights = target.weight[rows]
    if not len(rows):
        return 0.0
    return weights @ ((outputs - np.average(outputs, 0, weights)) ** 2).sum(axis=1)


def every_tree(candidates, index, node):
    """List (loss, price, changes, leaves) for each way to settle a node."""
    one, ways = candidates.all[index], []
    if one.may_stop[node]:
        loss = squared_error(
            candidates.target, one.routed.rows[one.routed.inside(node)]
        )
        ways.append(np.array([loss, one.stop_price[node], one.stop_changes[node], 1]))
    if one.may_split[node]:
        own = np.array([0, one.split_price[node], one.split_changes[node], 0])
        below = [
            every_tree(candidates, index, c) for c in one.routed.nodes.children(node)
        ]
        ways += [own + sum(picks) for picks in itertools.product(*below)]
    for rival, other in enumerate(candidates.all):
        if other.host == candidates.starts[index] + node:
            ways += every_tree(candidates, rival, 0)
    return ways


@pytest.mark.parametrize("seed", range(4))
def test_the_choice_equals_a_search_of_every_tree(seed, updates):
    old = first_version(seed, max_depth=2)
    X, y, weights = world(seed, 1)
    for changes, leaves in [(None, None), (2, None), (5, 5)]:
        learner = old.estimator_.set_params(max_depth=3, max_leaf_nodes=leaves)
        model = anchored(seed)(old, learner, max_changes=changes)
        path = fit_path(model, X, y, costs := [0, 0.3, 1, 3], weights)
        candidates = updates[-1].candidates
        trees = np.array(every_tree(candidates, 0, 0))
        assert len(trees) > 20
        trees = trees[
            (trees[:, 2] <= (changes or 99)) & (trees[:, 3] <= (leaves or 99))
        ]
        for cost, new in zip(costs, path, strict=True):
            reached = new.apply(X)
            loss = sum(
                squared_error(candidates.target, np.flatnonzero(reached == leaf))
                for leaf in set(reached)
            )
            price = new.changes_["price"].sum() * candidates.target.weight.sum()
            best = (trees[:, 0] + cost * trees[:, 1]).min()
            assert loss + cost * price == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_a_scan_gives_the_loss_of_every_threshold(seed, updates):
    X, y, weights = world(seed, 1, n=60)
    anchored(seed)(first_version(seed)).fit(X, y, weights)
    candidates = updates[-1].candidates
    kept, old = candidates.kept, candidates.old
    node = next(at for at in old.splits if np.isfinite(old.threshold[at]))
    scan = Scan(kept, node, candidates.data.numbers(old.feature[node]))
    cuts = [
        k
        for k in range(1, len(scan.values))
        if np.isfinite(scan.values[k - 1 : k + 1]).all()
    ]
    cuts = [k for k in cuts if scan.values[k - 1] < scan.values[k]]
    losses = []
    for cut in cuts:
        moved: Routed = candidates._moved(kept, node, scan.values[cut - 1])
        groups = [moved.rows[moved.leaf == leaf] for leaf in moved.nodes.leaves]
        losses.append(sum(squared_error(candidates.target, rows) for rows in groups))
    assert len(cuts) > 5
    saved = kept.over_leaves(kept.loss)[node] - np.array(losses)
    assert_allclose(scan.fitted[cuts] - scan.fitted[scan.cut], saved, atol=1e-8)
