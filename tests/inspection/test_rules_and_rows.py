from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import ShuffleSplit
from sklearn.tree import DecisionTreeRegressor

from sklearn_treestab.inspection import row_instability, rule_stability
from sklearn_treestab.learners import C45Classifier
from sklearn_treestab.tree import leaf_ids
from tests.inspection.common import evaluate, planted, tree
from tests.trees import mixed_frame

MODELS = {
    "classifier": tree(max_depth=3),
    "regressor": DecisionTreeRegressor(max_depth=3, random_state=0),
}


@pytest.mark.parametrize("kind", [*MODELS, "multiway"])
@pytest.mark.parametrize("weighted", [False, True])
def test_rules_against_their_definition(kind, weighted):
    X, y = mixed_frame(300, gaps=True) if kind == "multiway" else planted(0, 300)
    w = np.random.default_rng(0).integers(4, size=300) if weighted else np.ones(300)
    model = MODELS.get(kind, C45Classifier())
    evaluation = evaluate(model, X, y, n_repeats=4, fit={"sample_weight": w})
    table = pd.DataFrame(rule_stability(evaluation))
    others = [leaf_ids(one, X) for one in evaluation.estimators_]
    predicted = np.array([one.predict(X) for one in evaluation.estimators_])
    own = leaf_ids(evaluation.estimator_, X)
    assert table.support.sum() == pytest.approx(1)
    for rule in table[table.n_rows > 0].itertuples():
        rows = own == rule.node
        best = [
            max(
                w[rows & (ids == k)].sum() / w[rows | (ids == k)].sum()
                for k in set(ids)
            )
            for ids in others
        ]
        assert rule.n_rows == np.count_nonzero(w[rows])
        assert rule.support == pytest.approx(w[rows].sum() / w.sum())
        assert rule.jaccard == pytest.approx(np.mean(best))
        repetitions = np.reshape(best, (4, 2)).mean(axis=1)
        reach = stats.t.ppf(0.975, 3) * np.std(repetitions, ddof=1) / 2
        expected = np.clip(np.mean(best) + np.array([-reach, reach]), 0, 1)
        assert [rule.ci_low, rule.ci_high] == pytest.approx(expected)
        if kind == "regressor":
            squares = ((predicted - rule.prediction) ** 2).mean(axis=0)
            shift = np.average(squares, weights=w * rows) ** 0.5
            assert rule.prediction_shift == pytest.approx(shift)
        else:
            holds = (predicted == rule.prediction).mean(axis=0)
            expected = np.average(holds, weights=w * rows)
            assert rule.prediction_holds == pytest.approx(expected)
    trust = table.jaccard * table.get("prediction_holds", 1)
    assert trust[table.n_rows >= 5].is_monotonic_decreasing
    assert (table.n_rows < 5).is_monotonic_increasing


def test_rules_say_where_missing_values_go():
    # The gaps join the larger child, so the model shows no sign of them.
    X = pd.DataFrame({"age": [*range(100), *[np.nan] * 20]})
    table = rule_stability(evaluate(tree(), X, ~(X.age < 30), n_repeats=3))
    assert set(table["rule"]) == {"age <= 29.5", "(age > 29.5 or age is missing)"}


def test_a_leaf_without_evaluation_rows_goes_last():
    X = np.arange(100.0).reshape(-1, 1)
    evaluation = evaluate(tree(), X, X[:, 0] > 50, n_repeats=3, fit={"X_eval": X[70:]})
    table = rule_stability(evaluation)
    assert table["n_rows"].tolist() == [30, 0]
    assert np.array_equal(table["jaccard"], [1, np.nan], equal_nan=True)


@pytest.mark.parametrize("held_out", [False, True])
@pytest.mark.parametrize("kind", [*MODELS, "forest"])
def test_rows_against_their_definition(kind, held_out):
    X, y = planted(0, 120)
    if kind != "regressor":
        y = np.array(["a", "bb", "c"], dtype="U8")[y]
        y[0] = "aa: once"  # so the models know different labels
    model = MODELS.get(kind, RandomForestClassifier(2, random_state=0))
    cv = list(ShuffleSplit(16, train_size=0.3, random_state=0).split(X))
    evaluation = evaluate(model, X, y, cv=cv, measures="agreement")
    table = pd.DataFrame(row_instability(evaluation, held_out=held_out))
    assert table.prediction.tolist() == evaluation.estimator_.predict(X).tolist()
    predicted = [one.predict(X) for one in evaluation.estimators_]
    for row in table.itertuples():
        votes = [
            values[row.row]
            for values, (train, _) in zip(predicted, cv, strict=True)
            if not (held_out and row.row in train)
        ]
        assert row.n_models == len(votes)
        if kind == "regressor":
            expected = np.mean(votes), np.std(votes, ddof=1), min(votes), max(votes)
            assert (row.mean, row.std, row.min, row.max) == pytest.approx(expected)
        else:
            ((label, count),) = Counter(sorted(votes)).most_common(1)
            assert row.majority == label
            assert row.flip_rate == pytest.approx(1 - count / len(votes))


def test_rows_need_two_votes():
    X, y = planted(0, 60)
    with pytest.raises(ValueError, match="held_out=True needs rows"):
        row_instability(evaluate(tree(), X, y, cv=3), held_out=True)
    fresh = evaluate(tree(), X, y, cv=3, fit={"X_eval": X[:7]})
    assert row_instability(fresh, held_out=True)["n_models"].tolist() == [3] * 7

    rows = np.arange(60)
    cv = [(rows[:30], rows[30:]), (rows[10:40], rows[40:])]
    with pytest.warns(UserWarning, match="40 of the 60 rows"):
        table = row_instability(evaluate(tree(), X, y, cv=cv), held_out=True)
    assert np.array_equal(np.isnan(table["flip_rate"]), rows < 40)
    assert table["majority"][0] is None
