import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV

from sklearn_treestab import MostStableWithin, make_stability_scorer
from sklearn_treestab.model_selection import pareto_front
from tests.model_selection.common import X, Y


def results(accuracy, stability):
    """Two splits that give every candidate a standard error of 0.02."""
    accuracy = np.array(accuracy, dtype=float)
    return {
        "mean_test_accuracy": accuracy,
        "split0_test_accuracy": accuracy - 0.02,
        "split1_test_accuracy": accuracy + 0.02,
        "split0_test_accuracy_other": accuracy * 0,
        "mean_test_stability": stability,
    }


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ({}, 2),
        ({"n_se": 0}, 0),
        ({"n_se": 0.6}, 1),
        ({"n_se": 2}, 3),
        ({"n_se": 9, "tolerance": 0.01}, 1),
        ({"tolerance": 0}, 0),
    ],
)
def test_the_allowance(options, chosen):
    table = results([0.90, 0.89, 0.881, 0.879], [0.1, 0.2, 0.3, 0.4])
    assert MostStableWithin(**options)(table) == chosen
    assert MostStableWithin(**options)(pd.DataFrame(table)) == chosen


def test_ties_and_nan():
    rule = MostStableWithin()
    assert rule(results([0.89, 0.9, 0.9], [0.5, 0.5, 0.5])) == 1
    assert rule(results([np.nan, 0.99, 0.7, 0.69], [1, np.nan, 0.1, 0.2])) == 3


def test_the_rule_is_a_string_that_survives_copies():
    rule = MostStableWithin("f1", "steady", tolerance=0.1)
    for twin in (pickle.loads(pickle.dumps(rule)), copy.deepcopy(rule)):
        assert {"f1": "found"}[twin] == "found"
        assert repr(twin) == "MostStableWithin('f1', 'steady', tolerance=0.1)"


@pytest.mark.filterwarnings("ignore:Scoring failed", "ignore:One or more of the test")
def test_a_search_whose_scorer_always_fails_does_not_pick_its_first_candidate():
    search = GridSearchCV(
        RandomForestClassifier(2),
        {"max_depth": [1, 2]},
        scoring={
            "accuracy": "accuracy",
            "stability": make_stability_scorer("adjusted_region"),
        },
        refit=MostStableWithin(),
    )
    with pytest.raises(ValueError, match="No candidate has a 'stability' score"):
        search.fit(X, Y)


def test_bad_input():
    with pytest.raises(ValueError, match=r"'f1' is not among.*'accuracy'"):
        MostStableWithin("f1")(results([1], [1]))
    with pytest.raises(ValueError, match="tolerance"):
        MostStableWithin()({"mean_test_accuracy": [1], "mean_test_stability": [1]})
    for options in ({"n_se": -1}, {"tolerance": np.nan}):
        with pytest.raises(ValueError, match=r"must be a number in \[0, inf\)"):
            MostStableWithin(**options)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1))
def test_pareto_front_is_every_candidate_that_none_beats(points):
    expected = {
        index
        for index, p in enumerate(points)
        if not any(q != p and q[0] >= p[0] and q[1] >= p[1] for q in points)
    }
    table = results(*zip(*points, (np.nan, 9), strict=True))
    front = pareto_front(table, "accuracy", "stability")
    assert sorted(front) == sorted(expected)
    assert (np.diff(table["mean_test_accuracy"][front]) <= 0).all()


def with_splits(table, stability):
    stability = np.transpose(stability)
    splits = {f"split{k}_test_stability": one for k, one in enumerate(stability)}
    return table | splits | {"mean_test_stability": stability.mean(axis=0)}


@given(st.lists(st.lists(st.integers(1, 9), min_size=4, max_size=4), min_size=1))
def test_within_noise_is_a_paired_t_test(scores):
    table, rule = (
        with_splits(results([0.9] * len(scores), None), scores),
        MostStableWithin(),
    )
    chosen = rule(table)
    leads = np.subtract(scores[chosen], scores)
    # The variance of a mean of four folds is s² (1/4 + 1/3), and t(0.95, 3) is 2.3534.
    margins = 2.3534 * np.sqrt(leads.var(axis=1, ddof=1) * 7 / 12)
    expected = sorted(set(np.flatnonzero(leads.mean(axis=1) <= margins)) - {chosen})
    assert sorted(rule.within_noise(table)) == expected


def test_the_summary_names_the_candidates_within_noise():
    scores = [[0.5, 0.6, 0.7], [0.6, 0.5, 0.6], [0.1, 0.2, 0.3], [0.9, 0.9, 0.9]]
    table = with_splits(results([0.9, 0.89, 0.9, 0.5], None), scores)
    table["params"] = [{"tree__depth": depth} for depth in range(4)]
    text = MostStableWithin().summary(pd.DataFrame(table))
    assert text.startswith(
        "3 of 4 candidates reached accuracy 0.880. The pick is within"
    )
    assert [" ".join(line.split()) for line in text.splitlines() if "=" in line] == [
        "depth=0 0.900 ± 0.020 0.600 ± 0.058 picked",
        "depth=1 0.890 ± 0.020 0.567 ± 0.033 within noise",
        "depth=2 0.900 ± 0.020 0.200 ± 0.058",
    ]
    assert "beyond noise" in MostStableWithin(tolerance=0).summary(table)
    with pytest.raises(ValueError, match="two or more splits"):
        MostStableWithin().summary(results([0.9], [0.5]))


def test_a_perfect_distance_is_not_taken_for_a_constant_model():
    table = with_splits(results([0.9, 0.9], None), [[-0.2, -0.1], [0.0, 0.0]])
    assert MostStableWithin()(table) == 1


def test_a_candidate_just_short_of_the_band_does_not_seem_to_reach_it():
    scores = {"accuracy": [0.71425, 0.69419], "stability": [0.3, 0.9]}
    results = {
        f"{part}_test_{name}": values
        for name, values in scores.items()
        for part in ("mean", "split0", "split1")
    }
    text = MostStableWithin(tolerance=0.02).summary(results)
    assert text.startswith("1 of 2 candidates reached accuracy 0.69425.")


def test_a_search_in_place_of_its_results():
    with pytest.raises(TypeError, match="pass its cv_results_"):
        MostStableWithin().summary(GridSearchCV(RandomForestClassifier(), {}))
