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
        scoring={"accuracy": "accuracy", "stability": make_stability_scorer()},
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
        with pytest.raises(ValueError, match="0 or more"):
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
