import warnings

import numpy as np
import pytest
from joblib import parallel_config
from sklearn import config_context
from sklearn.datasets import load_breast_cancer
from sklearn.feature_selection import RFECV
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    cross_validate,
    learning_curve,
)

from sklearn_treestab import (
    MostStableWithin,
    ReplicatedEstimator,
    make_stability_scorer,
)
from tests.model_selection.common import X, Y, tree

SCORING = {"accuracy": "accuracy", "stability": make_stability_scorer()}
GROUPS = np.arange(150) % 30


def said(call, *args, **kwargs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*args, **kwargs)
    return [str(one.message) for one in caught]


def problem(chance_of_one):
    rng = np.random.default_rng(0)
    rows = rng.random((400, 8))
    return rows, rng.random(400) < chance_of_one(*rows.T[:2])


#: 80 rows cannot find the first split of the one, and can find that of the other.
XOR = problem(lambda a, b: 0.2 + 0.6 * ((a > 0.45) ^ (b > 0.45)))
STEPS = problem(lambda a, b: 0.1 + 0.6 * (a > 0.5) + 0.25 * (b > 0.5))


def search(model=None, **options):
    grid = {"max_depth" if model is None else "estimator__max_depth": [2, None]}
    options = {"scoring": SCORING, "refit": MostStableWithin()} | options
    return GridSearchCV(tree() if model is None else model, grid, **options)


@pytest.mark.parametrize("refit", [False, MostStableWithin()])
def test_a_blind_scorer_warns_once_in_each_search(refit):
    blind = search(refit=refit)
    for _ in range(2):
        (message,) = said(blind.fit, *XOR)
        assert "cannot rank" in message
        assert "ReplicatedEstimator" in message
    assert np.ptp(blind.cv_results_["mean_test_stability"]) < 0.02


def test_the_rule_warns_for_parallel_workers():
    with parallel_config(backend="threading"):
        (message,) = said(search(n_jobs=2).fit, *XOR)
    assert "cannot rank" in message


def test_silence_where_the_scorer_can_rank():
    assert said(search().fit, *STEPS) == []
    assert said(search().fit, *load_breast_cancer(return_X_y=True)) == []
    replicated = search(ReplicatedEstimator(tree()))
    assert said(replicated.fit, *XOR) == []
    shallow, deep = replicated.cv_results_["mean_test_stability"]
    assert shallow > deep + 0.05


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("replicated", [False, True])
@pytest.mark.parametrize("n_jobs", [None, 2])
def test_groups_that_the_scorer_cannot_see(routing, replicated, n_jobs):
    model = ReplicatedEstimator(tree(), n_replicas=2) if replicated else None
    grouped = search(model, cv=GroupKFold(2), n_jobs=n_jobs)
    with config_context(enable_metadata_routing=routing), parallel_config("threading"):
        messages = said(grouped.fit, X, Y, groups=GROUPS)
    assert len(messages) == (not (routing and replicated))
    assert all("groups that the stability scorer cannot" in one for one in messages)


def test_groups_in_a_cross_validation():
    options = {"scoring": SCORING, "cv": GroupKFold(2), "groups": GROUPS}
    (message,) = said(cross_validate, tree(), X, Y, **options)
    assert "groups" in message


def test_groups_in_a_learning_curve():
    options = {"scoring": SCORING["stability"], "cv": GroupKFold(2), "groups": GROUPS}
    (message,) = said(learning_curve, tree(), X, Y, train_sizes=[1.0], **options)
    assert "groups" in message


def test_groups_in_feature_elimination():
    selector = RFECV(tree(), step=3, scoring=SCORING["stability"], cv=GroupKFold(2))
    with config_context(enable_metadata_routing=True):
        (message,) = said(selector.fit, X, Y, groups=GROUPS)
    assert "groups" in message
