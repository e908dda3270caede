"""The measures of whole sets: the laws they share, and each one's definition."""

import math
import statistics
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab import Tree
from sklearn_treestab.metrics import set_stability
from sklearn_treestab.metrics._pairwise import read_models
from sklearn_treestab.metrics._registry import MEASURES
from tests.trees import cut, leaf

X, Y = make_classification(
    90, 8, n_informative=4, n_classes=3, class_sep=2, random_state=0
)
every_measure = pytest.mark.parametrize(
    "measure", [name for name, row in MEASURES.items() if row.of_set]
)
seeded = given(seed=st.integers(0, 10**6))
quick = settings(max_examples=5)


def grow(seed, y=Y):
    rng = np.random.default_rng(seed)
    rows = rng.choice(len(y), (6, 50))
    models = [
        DecisionTreeClassifier(max_depth=2 + k % 3, random_state=0).fit(X[one], y[one])
        for k, one in enumerate(rows)
    ]
    return models, rows, rng


def value(measure, models, rows, X=X, y=Y, **params):
    if "held_out" in MEASURES[measure].needs:
        params["train_indices"] = rows
    return set_stability(models, X, y, measure=measure, **params)


def close(number):
    return pytest.approx(number, abs=1e-10)


@every_measure
@quick
@seeded
def test_orders_and_weights(measure, seed):
    models, rows, rng = grow(seed)
    plain = value(measure, models, rows)
    assert type(plain) is float
    assert value(measure, models[::-1], rows[::-1]) == close(plain)
    weights = rng.integers(0, 4, len(Y))
    weighted = value(measure, models, rows, sample_weight=weights)
    assert value(measure, models, rows, sample_weight=weights * 1e-6) == close(weighted)
    repeated = rng.permutation(np.repeat(np.arange(len(Y)), weights))
    moved = [np.flatnonzero(np.isin(repeated, one)) for one in rows]
    assert value(measure, models, moved, X[repeated], Y[repeated]) == close(weighted)


@every_measure
@quick
@seeded
def test_the_names_of_labels_do_not_matter(measure, seed):
    models, rows, _ = grow(seed)
    plain, names = value(measure, models, rows), np.array(["cat", "ant", "bee"])
    for model in models:
        model.classes_ = names[model.classes_]
    assert value(measure, models, rows, y=names[Y]) == close(plain)


@every_measure
def test_copies_of_a_perfect_model_are_best(measure):
    model = grow(0)[0][0]
    result = value(measure, [model] * 3, [[]] * 3, y=model.predict(X))
    assert result == MEASURES[measure].greater_is_better


@every_measure
def test_some_members_of_a_sample_are_a_set_of_their_own(measure):
    models, rows, _ = grow(0)
    sample = read_models(models, X, Y, MEASURES[measure], None, {}, None)
    sample.held_out = [~np.isin(np.arange(len(Y)), one) for one in rows]
    for members in ([0, 1, 2, 4, 5], [1, 2, 3, 4], [0, 3], [0, 0, 1, 2, 3]):
        alone = value(measure, [models[k] for k in members], rows[members])
        assert MEASURES[measure].compute(sample, np.array(members)) == close(alone)


@every_measure
def test_a_forest_in_any_container_stands_for_its_members(measure, container):
    forest = RandomForestClassifier(5, max_depth=2, random_state=0)
    rows = forest.fit(X, Y).estimators_samples_
    listed = value(measure, forest.estimators_, rows)
    assert value(measure, forest.fit(container(X), Y), rows, container(X)) == listed


@every_measure
def test_one_model_is_not_a_set(measure):
    models, rows, _ = grow(0)
    with pytest.raises(ValueError, match="at least two"):
        value(measure, models[:1], rows[:1])


def breiman(models, rows):
    said = [
        {i: label for i, label in enumerate(model.predict(X)) if i not in train}
        for model, train in zip(models, rows, strict=True)
    ]
    margins, rivals = [], {}
    for i, truth in enumerate(Y):
        votes = Counter(one[i] for one in said if i in one)
        if votes:
            top = max(votes[label] for label in range(3) if label != truth)
            rivals[i] = [c for c in range(3) if c != truth and votes[c] == top]
            margins.append((votes[truth] - top) / votes.total())
    deviations = []
    for one in said:
        q1 = statistics.fmean(label == Y[i] for i, label in one.items())
        q2 = statistics.fmean((c in rivals[i]) / len(rivals[i]) for i, c in one.items())
        deviations.append(math.sqrt(q1 + q2 - (q1 - q2) ** 2))
    s = statistics.fmean(margins)
    rho = statistics.pvariance(margins) / statistics.fmean(deviations) ** 2
    return rho * (1 - s**2) / s**2


@settings(max_examples=10)
@seeded
def test_definitions(seed):
    models, rows, _ = grow(seed)
    votes = zip(*(model.predict(X) for model in models), strict=True)
    used = np.array([np.isin(range(8), model.tree_.feature) for model in models])
    share = used.mean()
    sizes = [model.tree_.node_count for model in models]
    depths = [int(model.get_depth()) for model in models]
    for measure, expected in {
        "prediction_stability": np.mean([max(Counter(v).values()) / 6 for v in votes]),
        "generalization_bound": breiman(models, rows),
        "feature_stability": 1
        - used.var(axis=0, ddof=1).mean() / (share * (1 - share)),
        "size_variation": statistics.stdev(sizes) / statistics.mean(sizes),
        "depth_variation": statistics.stdev(depths) / statistics.mean(depths),
    }.items():
        assert value(measure, models, rows) == close(expected), measure


def test_a_vote_that_is_mostly_wrong_has_no_bound():
    models, rows, _ = grow(0)
    for y in ((Y + 1) % 3, Y + 10):
        assert value("generalization_bound", models, rows, y=y) == math.inf


def test_features_are_the_users_columns():
    rows = np.random.default_rng(0).choice(list("pqrs"), (60, 3))
    models = [
        make_pipeline(OneHotEncoder(), DecisionTreeClassifier()).fit(rows, y)
        for y in (rows[:, 0] == "p", rows[:, 0] == "q", rows[:, 1] == "p")
    ]
    # Shares 2/3, 1/3 and 0, with one of three columns used.
    expected = 1 - 3 / 2 * (4 / 9) / (2 / 3)
    assert set_stability(models, rows, measure="feature_stability") == close(expected)


def test_no_evidence_and_options():
    stump = cut("x0", 1, leaf("a"), leaf("b"))
    deeper = cut("x0", 1, leaf("a"), cut("x1", 1, leaf("a", 0), leaf("b")))
    stump, deeper, single = map(Tree.from_nested, (stump, deeper, leaf("a")))
    for measure, trees, width, options, expected in [
        ("feature_stability", [stump, stump], 1, {}, 0),
        ("feature_stability", [single, single], 2, {}, 0),
        ("feature_stability", [stump, deeper], 3, {"max_depth": 1}, 1),
        ("depth_variation", [single, single], 2, {}, 0),
        ("depth_variation", [stump, deeper], 2, {"max_depth": 1}, 0),
        ("size_variation", [stump, deeper], 2, {}, 2**0.5 / 4),
        ("size_variation", [stump, deeper], 2, {"ignore_empty": True}, 2**0.5 / 7),
    ]:
        result = set_stability(trees, np.zeros((1, width)), measure=measure, **options)
        assert result == close(expected)


def test_bad_input():
    models, rows, _ = grow(0)
    folds = [np.flatnonzero(np.arange(len(Y)) % 6 != k) for k in range(6)]
    regressors = [DecisionTreeRegressor().fit(X, Y)] * 6
    good = {"models": models, "X": X, "y": Y, "train_indices": rows}
    for message, call in [
        ("pairwise_stability", {"measure": "edit_distance"}),
        ("needs train_indices", {"train_indices": None}),
        ("does not use train_indices", {"measure": "size_variation"}),
        ("5 entries for 6", {"train_indices": rows[1:]}),
        (r"train_indices\[0\]", {"train_indices": rows + 90}),
        (r"train_indices\[0\]", {"train_indices": rows > 3}),
        ("held out from two", {"train_indices": folds}),
        ("needs y", {"y": None}),
        ("for classification", {"models": regressors}),
        ("not an option", {"max_depth": 2}),
    ]:
        with pytest.raises(ValueError, match=message):
            set_stability(**good | {"measure": "generalization_bound"} | call)
