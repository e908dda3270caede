"""The opening of a change report: its scores, its findings and its words."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor

from sklearn_treestab import (
    AnchoredTreeClassifier,
    AnchoredTreeRegressor,
    Tree,
    as_tree,
)
from sklearn_treestab.display import change_report
from sklearn_treestab.inspection._change._performance import Performance, nodes_of
from sklearn_treestab.inspection._change._predictions import Predictions
from sklearn_treestab.tree._read._model import ModelView
from tests.display.common import loans, text_of
from tests.inspection.common import tree
from tests.trees import cut, leaf

#: Ten equal groups of 2,000 rows, with exactly these rates of class 1.
RATES = np.linspace(0.05, 0.5, 10)
GROUPS = np.repeat(np.arange(10), 2000)[:, np.newaxis]
TARGET = 1 * (np.tile(np.arange(2000), 10) < np.round(2000 * RATES)[GROUPS[:, 0]])


def scorer_of(rates):
    """Return a tree that gives each of the groups its own probability."""
    X, y = np.tile(np.arange(len(rates)), 2)[:, None], np.repeat([0, 1], len(rates))
    return tree().fit(X, y, sample_weight=np.append(1 - rates, rates))


def opening(*arguments, **options):
    text = text_of(change_report(*arguments, n_refits=0, **options))
    return text.partition("The performance")[0]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (RATES[::-1], RATES, "The new version does better."),
        (RATES, RATES[::-1], "The new version does worse."),
        (RATES, RATES + 0.02, "The difference in performance is too small to matter."),
        (RATES, RATES, "Both versions do the same."),
        (RATES + 0.2, RATES, "not rank the rows clearly better, but its probabilities"),
        (
            0 * RATES + 0.275,
            RATES + 0.4,
            "rows better, but its probabilities are further",
        ),
        (
            RATES + 0.4,
            0 * RATES + 0.275,
            "rows worse, but its probabilities are closer",
        ),
    ],
)
def test_better_and_worse_need_both_scores(old, new, words):
    text = opening(scorer_of(old), scorer_of(new), GROUPS, TARGET)
    assert words in text
    assert ("version does better" in text or "version does worse" in text) == (
        "version does" in words
    )
    assert "rate of class 1" in text


def test_few_rows_prove_nothing():
    old, new = scorer_of(0 * RATES + 0.3), scorer_of(RATES)
    assert "within noise: chance" in opening(old, new, GROUPS[::1013], TARGET[::1013])


@pytest.mark.parametrize("weights", ["balanced", {"bad": 9}])
def test_class_weights_are_seen_through(weights):
    (X, y), fresh = loans(0, 6000), loans(1, 6000)
    plain, weighted = (
        tree(max_depth=2, class_weight=w).fit(X, y) for w in (None, weights)
    )
    leaves = ModelView(weighted, X).leaf_positions()
    rates = np.bincount(leaves, y == "bad")[leaves] / np.bincount(leaves)[leaves]
    assert nodes_of(ModelView(weighted)).observed[leaves, 0] == pytest.approx(rates)
    loss = Performance(Predictions(weighted, plain, X, y)).loss
    assert loss.old == pytest.approx(brier_score_loss(y == "bad", rates))
    useless = tree(max_depth=1).fit(X, np.random.default_rng(0).permutation(y))
    text = opening(weighted, useless, *fresh)
    assert "The new version does worse" in text
    then, now = (np.mean(one == "bad") for one in (y, fresh[1]))
    assert f"rate of bad was {then:.1%} and is now {now:.1%}" in text
    linear = (LogisticRegression(class_weight=w).fit(X, y) for w in (weights, None))
    assert "too small to matter" in opening(*linear, *fresh).partition("For the")[0]


@given(st.integers(0, 2**16), st.integers(2, 4))
def test_the_ranking_score_is_scikit_learns(seed, n_classes):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(4, size=(60, 2)), np.arange(60) % n_classes
    models = [tree(max_depth=depth).fit(X, y) for depth in (1, 3)]
    weights = rng.random(60)
    found = Performance(Predictions(*models, X, y, weights)).ranking
    for score, model in zip((found.old, found.new), models, strict=True):
        columns = enumerate(model.predict_proba(X).T)
        areas = [roc_auc_score(y == k, p, sample_weight=weights) for k, p in columns]
        assert score == pytest.approx(
            np.average(areas, weights=np.bincount(y, weights))
        )


def test_the_rankings_interval_is_delongs():
    X, y = loans(2)
    models = [tree(max_depth=depth).fit(*loans(0)) for depth in (1, 4)]
    wins = [
        np.sign(p[y == "bad", np.newaxis] - p[y == "good"]) / 2
        for p in (model.predict_proba(X)[:, 0] for model in models)
    ]
    gains = wins[1] - wins[0]
    error = np.sqrt(sum(gains.mean(1 - k).var() / gains.shape[k] for k in (0, 1)))
    found = Performance(Predictions(*models, X, y)).ranking
    assert (found.high - found.gain) / error == pytest.approx(1.98, abs=0.02)


def test_copies_of_a_customer_add_no_evidence():
    (X, y), rows = loans(2), np.repeat(np.arange(1500), 5)
    models = [tree(max_depth=depth).fit(*loans(0)) for depth in (1, 4)]
    once = Performance(Predictions(*models, X, y))
    copied = Performance(Predictions(*models, X.iloc[rows], y.iloc[rows], None, rows))
    assert copied.loss.low == pytest.approx(once.loss.low)
    assert copied.ranking.high == pytest.approx(once.ranking.high)


def test_a_forest_on_its_own_rows_and_labels_alone():
    old, new = (
        RandomForestClassifier(20, random_state=0).fit(*loans(s)) for s in (0, 1)
    )
    assert "“after” was fitted on exactly as many rows" in opening(old, new, *loans(1))
    assert "flatters" not in opening(old, new, *loans(2, 1400))
    text = opening(old, LinearSVC().fit(*loans(1)), *loans(2))
    assert "gives labels alone" in text
    assert "version does" not in text


@pytest.mark.parametrize("given", [None, "sample_weight", "groups"])
def test_an_update_is_known_by_a_batch_smaller_than_its_window(given):
    old = tree(max_depth=1).fit(*loans(0, 6000))
    X, y = loans(1, 4000, worst=0.6)
    values = {"sample_weight": 1 + X.age / 7, "groups": X.income}
    options = {given: values[given]} if given else {}
    new = AnchoredTreeClassifier(old, tree(max_depth=2)).fit(X, y, **options)
    for after in new, Tree.from_json(as_tree(new).to_json()):
        text = opening(old, after, X, y, **options)
        assert "does better on its own training rows" in text
        assert "cannot tell" not in text
    assert "seem to be" not in opening(old, new, *loans(2, 4000, worst=0.6))


@pytest.mark.parametrize("learner", [tree(max_depth=2), LogisticRegression()])
def test_a_lead_on_rows_of_unknown_origin_is_qualified(learner):
    X, y = loans(1, 4000, worst=0.6)
    weak, strong = tree(max_depth=1).fit(*loans(0)), clone(learner).fit(X, y)
    for name, models in ("after", (weak, strong)), ("before", (strong, weak)):
        text = " ".join(opening(*models, X[:3000], y[:3000]).split())
        assert f"lead of “{name}” counts only if it was not fitted on these" in text
    assert "lead of" not in opening(weak, weak, X, y)


def test_splits_in_another_order_change_no_rule():
    def grid(first, second):
        below = cut(second, 0.5, leaf(0), leaf(1))
        return Tree.from_nested(cut(first, 0.5, below, below), feature_names=["u", "v"])

    text = opening(grid("u", "v"), grid("v", "u"), [[0, 0], [0, 1], [1, 0], [1, 1]])
    assert "0% change rule and 50% get another label" in text
    assert "given, 0% change" in text


@pytest.mark.parametrize(
    "learner",
    [
        DecisionTreeRegressor(max_depth=1, criterion="absolute_error"),
        TransformedTargetRegressor(
            DecisionTreeRegressor(max_depth=1), func=np.log, inverse_func=np.exp
        ),
    ],
    ids=["median", "logarithm"],
)
def test_typical_values_are_judged_by_absolute_error(learner):
    X = np.repeat([[0], [1]], 1000, axis=0)
    y = np.exp(X[:, 0] + np.tile(stats.norm.ppf(np.arange(1, 1001) / 1001), 2))
    # The old tree is too high by half, which brings it near the mean.
    old = Tree.from_json(as_tree(clone(learner).fit(X, 1.5 * y)).to_json())
    for new in (clone(learner).fit(X, y), AnchoredTreeRegressor(old).fit(X, y)):
        loss = Performance(Predictions(old, new, X, y)).loss
        assert loss.new == pytest.approx(abs(new.predict(X) - y).mean())
        text = opening(old, new, X, y)
        assert "its predictions are closer to the outcomes" in text
        assert "mean absolute error" in text
        assert "expects" not in text


def test_a_small_batch_is_not_taken_for_all_training_rows():
    old = DecisionTreeRegressor(max_depth=1, criterion="poisson").fit(GROUPS, TARGET)
    new = AnchoredTreeRegressor(old).fit([[0], [9]], [0, 0])
    assert "training rows" not in opening(old, new, GROUPS, TARGET)
