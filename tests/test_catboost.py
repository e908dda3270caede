"""CatBoost serves wherever predictions are enough, and is refused elsewhere."""

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sklearn_treestab import StabilityCV, make_stability_scorer, make_stability_search
from sklearn_treestab.inspection import importance_stability, seed_stability
from sklearn_treestab.learners import DistilledTreeClassifier
from sklearn_treestab.metrics import pairwise_stability
from sklearn_treestab.model_selection import compare_stability
from sklearn_treestab.tree import as_trees
from sklearn_treestab.utils._estimators import clone_model

catboost = pytest.importorskip("catboost")

_rng = np.random.default_rng(0)
X = pd.DataFrame(_rng.normal(size=(300, 2)), columns=["debt", "noise"])
X["home"] = _rng.choice(["rents", "owns"], len(X))
_risk = X.debt + 2 * (X.home == "rents") + _rng.normal(size=len(X)) / 3
Y = np.array(["low", "middle", "high"])[pd.qcut(_risk, 3, labels=False)]


def booster(**options):
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    options = {"depth": 2, "cat_features": ["home"]} | options
    return catboost.CatBoostClassifier(8, 0.5, **quiet, **options)


def test_an_evaluation_compares_predictions_and_finds_the_drivers():
    model = booster(class_weights=[1, 1, 2])
    evaluation = StabilityCV(model, n_repeats=2).fit(X, Y)
    assert evaluation.summary_["measure"].tolist() == [
        "agreement",
        "adjusted_agreement",
    ]
    drivers = importance_stability(evaluation).features
    assert set(drivers["feature"][drivers["holds"]]) == {"debt", "home"}
    assert model.get_params()["cat_features"] == ["home"]
    assert not model.is_fitted()


def test_searches_and_comparisons():
    step = make_pipeline(booster())
    grid = {"catboostclassifier__depth": [1, 2]}
    search = make_stability_search(step, grid, n_replicas=2, cv=2).fit(X, Y)
    assert (search.cv_results_["mean_test_stability"] > 0.3).all()
    # A stock search clones the model itself, and so needs a tuple.
    model, scorer = booster(cat_features=("home",)), make_stability_scorer()
    search = GridSearchCV(model, {"depth": [2]}, scoring=scorer, cv=2).fit(X, Y)
    assert search.best_score_ > 0.3
    both = {"stumps": booster(depth=1), "deeper": booster()}
    assert compare_stability(both, X, Y, n_repeats=3).recommended in both


@pytest.mark.parametrize("seed", [{}, {"random_seed": 1}, {"random_state": 1}])
def test_its_seed_is_varied(seed):
    table = seed_stability(booster(**seed), X, Y, n_seeds=4, random_state=0)
    assert table["mean"][0] < 1


def test_a_fitted_model_is_compared_and_imitated_but_not_read():
    a, b = booster().fit(X, Y), booster(depth=1).fit(X, Y)
    agreement = pairwise_stability([a, b], X, measure="agreement")[0, 1]
    assert agreement == pytest.approx(np.mean(a.predict(X) == b.predict(X)))
    for teacher in FrozenEstimator(a), booster():
        tree = DistilledTreeClassifier(teacher, n_synthetic=100, random_state=0)
        tree = clone_model(tree).fit(X, Y)
        assert tree.fidelity_ == np.mean(tree.predict(X) == a.predict(X).ravel()) > 0.9
    with pytest.raises(TypeError, match=r"CatBoostClassifier.*no trees.*agreement"):
        as_trees(a)
