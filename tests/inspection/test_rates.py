"""Rates in printed trees, tables and diffs, against counts taken from the rows."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.class_weight import compute_sample_weight

from sklearn_treestab import RegionPartitioner, Tree, as_tree, tree_diff
from sklearn_treestab.inspection import (
    prune_to_significant,
    row_instability,
    rule_stability,
)
from sklearn_treestab.tree import leaf_ids
from tests.inspection.common import evaluate, planted, tree
from tests.trees import cut, grid, leaf, specs

X = pd.DataFrame({"score": np.repeat([1, 2], 100)})


def target(low, high):
    """So many of the hundred rows of each score are bad."""
    return np.where(
        np.tile(np.arange(100), 2) < np.repeat([low, high], 100), "bad", "ok"
    )


def test_print_says_rows_or_weights_and_only_observed_rates():
    y = target(2, 20)
    first, second = str(as_tree(tree().fit(X, y))).splitlines()
    assert first.startswith("score <= 1.5: ok (100 rows; 2.0% bad [")
    assert second.startswith("score > 1.5: ok (100 rows; 20.0% bad [")
    weighted = tree(class_weight={"bad": 5}).fit(X, y)
    assert str(as_tree(weighted)).endswith(": bad (100 rows, weight 180)")
    counted = as_tree(weighted, X, y)
    assert "bad (100 rows, weight 180; 20.0% bad [" in str(counted)
    assert counted.rules(rates=True)[1].startswith("if score > 1.5 then bad (100 rows,")
    model = DecisionTreeRegressor().fit(X, (y == "bad") * 50.0)
    assert "10 (100 rows; mean 10.0 [" in str(as_tree(model))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ["two classes", "three classes", "regression"])
def test_tables_hold_the_observed_rates(kind, weighted):
    rows, y = planted(0, 300)
    y = {"two classes": y == 1, "three classes": y, "regression": y * 1.5}[kind]
    w = np.random.default_rng(0).integers(1, 4, 300) if weighted else np.ones(300)
    model = tree(max_depth=2, class_weight="balanced")
    if kind == "regression":
        model = DecisionTreeRegressor(max_depth=2, random_state=0)
    fit = {"sample_weight": w}
    evaluation = evaluate(model, rows, y, n_repeats=1, fit=fit | {"X_eval": rows[:50]})
    regions = RegionPartitioner(model).fit(rows, y, **fit).regions_
    ids = leaf_ids(evaluation.estimator_, rows)
    for table, key in ((rule_stability(evaluation), "node"), (regions, "region")):
        for one in pd.DataFrame(table).itertuples():
            shown = y if kind == "regression" else y == one.rate_of
            own = w * (ids == getattr(one, key))
            assert one.rate == pytest.approx(np.average(shown, weights=own))
            assert one.rate_low <= one.rate <= one.rate_high
            assert one.rate_low < one.rate_high
            if kind != "regression":
                assert one.rate_of == (kind == "two classes" or one.prediction)


@pytest.mark.parametrize("kind", [RandomForestClassifier, GradientBoostingClassifier])
def test_an_ensembles_regions_have_the_rates_of_the_target(kind):
    partitioner = RegionPartitioner(kind(n_estimators=2, random_state=0))
    table = partitioner.fit(X, target(2, 20)).regions_
    assert table["rate"] == pytest.approx([0.02, 0.2] * 2)
    assert set(table["rate_of"]) == {"bad"}


def test_a_frozen_tree_has_the_rates_of_y_or_else_its_own():
    frozen = RegionPartitioner(FrozenEstimator(tree().fit(X, target(2, 20))))
    assert frozen.fit(X).regions_["rate"] == pytest.approx([0.02, 0.2])
    assert frozen.fit(X, target(7, 9)).regions_["rate"] == pytest.approx([0.07, 0.09])


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("held_out", [False, True])
def test_the_spread_of_each_rows_probability(n_classes, held_out):
    rows, y = planted(0, 90)
    y = (y == 1) * 1 if n_classes == 2 else np.append(-1, y[1:])  # some lack class -1
    halves = np.arange(90) % 2 == 0, np.arange(90) < 45
    cv = [
        (np.flatnonzero(h == k), np.flatnonzero(h != k)) for h in halves for k in (0, 1)
    ]
    evaluation = evaluate(tree(max_depth=2), rows, y, cv=cv)
    table = pd.DataFrame(row_instability(evaluation, held_out=held_out))
    assert (table.probability_of == (1 if n_classes == 2 else table.majority)).all()
    *others, full = [
        pd.DataFrame(one.predict_proba(rows), columns=one.classes_)
        for one in (*evaluation.estimators_, evaluation.estimator_)
    ]
    for one in table.itertuples():
        values = [
            model.loc[one.row].get(one.probability_of, 0)
            for model, (train, _) in zip(others, cv, strict=True)
            if not (held_out and one.row in train)
        ]
        expected = np.mean(values), np.std(values, ddof=1), min(values), max(values)
        assert one[-4:] == pytest.approx(expected)
        assert one.probability == full.loc[one.row, one.probability_of]


@pytest.mark.parametrize("rows", [X, None])
def test_a_diff_shows_a_rate_that_moved_under_its_label(rows):
    a, b = (tree().fit(X, target(*bad)) for bad in ((10, 2), (11, 45)))
    diff = tree_diff(Tree.from_json(as_tree(a).to_json()), b, rows)
    table = diff.rate_changes
    assert table["rule_b"].tolist() == ["score > 1.5", "score <= 1.5"]
    assert table["change"] == pytest.approx([0.43, 0.01])
    assert table["n_rows"].tolist() == [100, 100]
    assert str(diff).splitlines()[2:5] == [
        "@@ edit distance 0 in 0 edits; 2 rates moved under the same label @@",
        "Largest changes:",
        "  rate of bad 2.0% -> 45.0% for 100 rows",
    ]
    assert str(pickle.loads(pickle.dumps(diff))) == str(diff)
    tolerant = tree_diff(a, b, rows, tolerance=0.01)
    assert tolerant.rate_changes["rate_b"].tolist() == [0.45]
    assert str(tolerant).count("\n!") == 1
    assert "rate" not in str(tree_diff(a, a, rows))


def test_a_diff_does_not_call_a_probability_a_rate():
    y, later = target(10, 2), target(10, 4)
    a, b = (tree(class_weight={"bad": 2}).fit(X, one) for one in (y, later))
    assert tree_diff(a, b, X).rate_changes["basis"].tolist() == ["probability"]
    assert "probability of bad 3.9% -> 7.7%" in str(tree_diff(a, b, X))
    counted = tree_diff(as_tree(a, X, y), as_tree(b, X, later), X)
    assert "rate of bad 2.0% -> 4.0%" in str(counted)
    plain = tree().fit(X, y)
    calibrated = CalibratedClassifierCV(FrozenEstimator(plain)).fit(X, target(30, 9))
    assert set(tree_diff(plain, calibrated).rate_changes["basis"]) == {"probability"}


@pytest.mark.parametrize("labels", [("bad", "ok"), ("worse", "ok")])
@pytest.mark.parametrize("weight", ["balanced", 50])
def test_weights_do_not_change_which_class_is_rated(labels, weight):
    y, later = (np.where(target(10, k) == "bad", *labels) for k in (2, 4))
    model = tree(class_weight=weight if weight == "balanced" else {labels[0]: weight})
    a, b = (clone(model).fit(X, one) for one in (y, later))
    assert set(tree_diff(a, b, X).rate_changes["rate_of"]) == {labels[0]}
    fit = {"sample_weight": compute_sample_weight("balanced", y)}
    evaluation = evaluate(tree(), X, y, n_repeats=1, fit=fit)
    assert set(rule_stability(evaluation)["rate_of"]) == {labels[0]}
    assert set(row_instability(evaluation)["probability_of"]) == {labels[0]}


def test_a_diff_says_which_rates_it_does_not_show():
    a, b = (as_tree(tree().fit(X, target(*bad))) for bad in ((10, 2), (11, 45)))
    text = str(tree_diff(a, b, X, tolerance=5))
    assert "0 edits; 2 rates moved within the tolerance @@" in text
    labels_only = Tree(replace(a._nodes, probabilities=None, observed=None))
    assert "not compared: a holds only labels" in str(tree_diff(labels_only, b, X))
    assert "not compared: b holds only labels" in str(tree_diff(b, labels_only, X))
    counted = as_tree(labels_only, X, target(10, 2))
    assert "rate of bad 2.0% -> 45.0%" in str(tree_diff(counted, b, X))
    assert "not compared" not in str(tree_diff(counted, b, X))


def test_the_weight_of_other_rows_is_not_taken_for_that_of_the_rows_counted():
    y = target(2, 20)
    text = str(as_tree(tree().fit(X, y), X[::2], y[::2]))
    assert "(50 rows, training weight 100; 2.0% bad [" in text


@pytest.mark.parametrize("kind", ["labels", "regression", "behind PCA"])
def test_copies_within_groups_do_not_narrow_the_intervals(kind):
    y, groups = target(10, 60), np.tile(np.arange(200), 4)
    model = make_pipeline(PCA(), tree()) if kind == "behind PCA" else tree()
    if kind == "regression":
        model, y = DecisionTreeRegressor(), (y == "bad") * 3.0
    copies = X.iloc[groups], y[groups]
    once = rule_stability(evaluate(model, X, y, n_repeats=1))
    evaluation = evaluate(model, *copies, n_repeats=1, fit={"groups": groups})
    for column in ("rate", "rate_low", "rate_high"):
        assert rule_stability(evaluation)[column] == pytest.approx(once[column])
    if kind != "behind PCA":
        pruned = prune_to_significant(evaluation.estimator_, *copies, groups=groups)
        expected = str(as_tree(clone(model).fit(X, y)))
        assert str(pruned) == expected.replace("100 rows", "400 rows")


def test_a_regression_diff_leads_with_its_largest_change():
    a, b = (
        Tree.from_nested(cut("u", 1, {"value": low}, {"value": high}))
        for low, high in ((47.34, 10), (47.17, 30))
    )
    rows = pd.DataFrame({"u": [0] * 20 + [2] * 3})
    diff = tree_diff(a, b, rows)
    assert str(diff).splitlines()[4] == "  10 -> 30 for 3 rows"
    assert diff.rule_changes["n_rows"].tolist() == [3, 20]
    tolerant = tree_diff(a, b, rows, tolerance=0.5)
    assert tolerant.changed_rows.tolist() == [20, 21, 22]
    assert "47.34" not in str(tolerant)
    assert "Predictions change by more than 0.5 for 3 of 23 rows" in str(tolerant)
    assert tolerant.edits["cost"].sum() == pytest.approx(diff.distance)
    assert tolerant.apply(a) == b
    with pytest.raises(ValueError, match="tolerance"):
        tree_diff(a, b, tolerance=-1)


@given(specs())
def test_merged_leaves_predict_the_same(spec):
    whole, rows = Tree.from_nested(spec), grid()[::7]
    merged = whole.merge_leaves()
    assert merged.predict(rows).tolist() == whole.predict(rows).tolist()

    def labels(node):
        if "label" in node:
            return {node["label"]}
        below = set().union(*map(labels, node["children"]))
        assert len(below) > 1
        return below

    labels(merged.to_nested())


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_a_merged_leaf_pools_calibrated_probabilities(method, class_weight):
    frozen = FrozenEstimator(tree(class_weight=class_weight).fit(X, target(2, 20)))
    model = CalibratedClassifierCV(frozen, method=method).fit(X, target(2, 20))
    merged = as_tree(model).merge_leaves()
    assert merged.predict_proba(X)[0] == pytest.approx(model.predict_proba(X).mean(0))


def test_a_merged_leaf_pools_its_rates():
    merged = as_tree(tree().fit(X, target(2, 20))).merge_leaves()
    assert str(merged).startswith("always: ok (200 rows; 11.0% bad [")
    assert merged.predict_proba(X[:1])[0] == pytest.approx([0.11, 0.89])
    assert Tree.from_nested(leaf("a")).merge_leaves().n_leaves == 1
