"""What every function that takes a fitted StabilityCV has in common."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from sklearn_treestab import StabilityCV, as_tree
from sklearn_treestab.inspection import (
    cluster_trees,
    feature_usage,
    representative_tree,
    row_instability,
    rule_stability,
    split_stability,
)
from sklearn_treestab.learners import DistilledTreeClassifier
from tests.inspection.common import Fragile, evaluate, planted, tree

OF_TREES = [split_stability, feature_usage, rule_stability]
TABLES = [*OF_TREES, row_instability]


def assert_same(a, b, ignore=()):
    a, b = (pd.DataFrame(table).drop(columns=list(ignore)) for table in (a, b))
    pd.testing.assert_frame_equal(a, b)


@pytest.mark.parametrize("function", TABLES)
def test_needs_a_fitted_evaluation(function):
    with pytest.raises(TypeError, match="evaluation must be a fitted StabilityCV"):
        function(tree())
    with pytest.raises(NotFittedError, match="evaluation is not fitted"):
        function(StabilityCV(tree()))


@pytest.mark.parametrize(
    "model",
    [RandomForestClassifier(2), GaussianNB(), make_pipeline(PCA(2), tree())],
    ids=["forest", "no trees", "rotated"],
)
def test_a_model_without_rules_is_shown_a_way_to_them(model):
    X, y = planted(0, 60)
    for refused in (
        lambda: split_stability(evaluate(model, X, y, cv=2, measures="agreement")),
        lambda: as_tree(model.fit(X, y)),
    ):
        with pytest.raises((ValueError, TypeError), match="DistilledTreeClassifier"):
            refused()
    distilled = DistilledTreeClassifier(model, max_depth=2, random_state=0)
    assert len(split_stability(evaluate(distilled, X, y, cv=2))["test"])


def test_refusals():
    X, y = planted(0, 60)
    plain = evaluate(tree(), X, y, cv=2)
    forest = evaluate(RandomForestClassifier(2), X, y, cv=2, measures="agreement")
    rotated = evaluate(make_pipeline(PCA(2), tree()), X, y, cv=2)
    several = evaluate(tree(), X, np.column_stack([y > 0, y > 0]), cv=2)
    of_one_tree = [f for f in OF_TREES if f is not feature_usage]
    for call, message in [
        *((lambda f=f: f(forest), "not a single tree") for f in of_one_tree),
        (lambda: split_stability(rotated), "step 'pca'"),
        (lambda: rule_stability(several), "several targets"),
        (lambda: row_instability(several), "several targets"),
        (lambda: split_stability(plain, min_similarity=0), "min_similarity"),
        (lambda: split_stability(plain, min_similarity=np.nan), "min_similarity"),
        (lambda: split_stability(plain, min_rows=0), "min_rows"),
        (lambda: rule_stability(plain, min_rows=1.5), "min_rows"),
        (lambda: row_instability(plain, held_out="yes"), "held_out"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    assert representative_tree(rotated).tree is None
    assert "pca0" in rule_stability(rotated)["rule"][0]
    assert split_stability(several)["feature"][0] == "strong"
    assert np.isnan(split_stability(plain)["ci_low"]).all()  # two models are too few
    assert np.isnan(rule_stability(plain)["ci_low"]).all()


def test_failed_fits_are_left_out():
    X, y = planted(0, 300)
    rows = np.arange(300)
    good = [(rows[k : k + 120], rows) for k in (0, 60, 120, 180)]
    model = Fragile(max_depth=3, random_state=0)
    with pytest.warns(FitFailedWarning):
        damaged = evaluate(model, X, y, cv=[(rows[:100], rows), *good])
    whole = evaluate(model, X, y, cv=good)
    for function in TABLES:
        assert_same(function(damaged), function(whole))
    assert representative_tree(damaged).index == representative_tree(whole).index + 1
    assert np.isnan(representative_tree(damaged).scores[0])
    a, b = (cluster_trees(one, n_clusters=2) for one in (damaged, whole))
    assert a.labels.tolist() == [-1, *b.labels]
    assert np.array_equal(a.order, b.order + 1)
    assert np.array_equal(
        a.families["representative"], b.families["representative"] + 1
    )


def test_failed_fit_on_all_rows():
    with pytest.warns(FitFailedWarning):
        evaluation = evaluate(Fragile(), *planted(0, 100), cv=3)
    for function in OF_TREES:
        with pytest.raises(ValueError, match="fit on all rows failed"):
            function(evaluation)
    assert "prediction" not in row_instability(evaluation)


def test_weights_of_fresh_rows_act_as_repeats():
    (X, y), fresh = planted(0, 300), planted(1, 200)[0]
    w = np.random.default_rng(0).integers(4, size=200)
    weighted, repeated, unweighted = (
        evaluate(tree(max_depth=3), X, y, n_repeats=3, fit=fit)
        for fit in (
            {"X_eval": fresh, "sample_weight_eval": w * 1e200},
            {"X_eval": fresh.iloc[np.repeat(range(200), w)]},
            {"X_eval": fresh},
        )
    )
    for function in (split_stability, rule_stability):
        a, b, c = (function(e, min_rows=1) for e in (weighted, repeated, unweighted))
        assert_same(a, b, ignore=["n_rows"])
        assert not np.allclose(a["support"], c["support"])


def test_trees_without_tests():
    evaluation = evaluate(tree(), np.zeros((20, 2)), np.arange(20) % 2, n_repeats=3)
    assert pd.DataFrame(split_stability(evaluation)).empty
    assert feature_usage(evaluation)["frequency"].tolist() == [0, 0]
    assert rule_stability(evaluation)["rule"].tolist() == ["always"]
    assert cluster_trees(evaluation).n_clusters == 1
