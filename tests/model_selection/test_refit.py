import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import config_context, model_selection
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import (
    BaggingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    RandomizedSearchCV,
)
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_treestab import RegionEncoder, ReplicatedEstimator
from sklearn_treestab.learners import ConditionalInferenceTreeClassifier
from sklearn_treestab.learners._refitting import as_fitted, weight_keyword
from sklearn_treestab.model_selection._refit import scaled_clone
from tests.model_selection.common import X, Y, tree


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (tree(), {}),
        (tree(min_samples_leaf=0.2, max_leaf_nodes=40), {}),
        (tree(min_samples_leaf=np.int64(60)), {"min_samples_leaf": (60, 15)}),
        (tree(min_samples_split=3), {"min_samples_split": (3, 2)}),
        (RandomForestClassifier(max_samples=80), {"max_samples": (80, 20)}),
        (
            HistGradientBoostingClassifier(validation_fraction=100),
            {"min_samples_leaf": (20, 5), "validation_fraction": (100, 25)},
        ),
        (
            model_selection.HalvingGridSearchCV(tree(), {}, max_resources=80),
            {"max_resources": (80, 20)},
        ),
        (
            model_selection.HalvingGridSearchCV(
                tree(), {}, resource="max_depth", max_resources=8
            ),
            {},
        ),
        (
            ConditionalInferenceTreeClassifier(),
            {"min_samples_leaf": (7, 2), "min_samples_split": (20, 5)},
        ),
        (
            ReplicatedEstimator(BaggingClassifier(tree(min_samples_leaf=8))),
            {"estimator__estimator__min_samples_leaf": (8, 2)},
        ),
        (
            Pipeline(
                [
                    (
                        "a",
                        ColumnTransformer([("b", OneHotEncoder(min_frequency=8), [0])]),
                    ),
                    ("c", tree(min_samples_leaf=12)),
                ]
            ),
            {"a__b__min_frequency": (8, 2), "c__min_samples_leaf": (12, 3)},
        ),
    ],
)
def test_row_counts_are_scaled_and_reported(model, expected):
    before = repr(model)
    scaled, changes = scaled_clone(model, 0.25)
    assert changes == expected
    assert all(scaled.get_params()[key] == new for key, (_, new) in expected.items())
    assert repr(model) == before
    assert scaled_clone(model, 1)[1] == {}


def test_the_boosters_names_for_row_counts():
    lightgbm, xgboost = pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")
    scaled, changes = scaled_clone(
        lightgbm.LGBMRegressor(min_data=8, min_hessian=5), 0.5
    )
    assert changes == {
        "min_child_samples": (20, 10),
        "min_data": (8, 4),
        "min_hessian": (5, 2.5),
        "min_data_per_group": (100, 50),
        "min_data_in_bin": (3, 2),
    }
    assert scaled.get_params()["min_data"] == 4
    assert scaled_clone(xgboost.XGBRegressor(), 0.5)[1] == {}
    scaled, _ = scaled_clone(xgboost.XGBRegressor(min_child_weight=30), 0.5)
    assert scaled.min_child_weight == 15


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline])
def test_lightgbms_defaults_scale_as_if_they_were_given(wrap):
    lightgbm = pytest.importorskip("lightgbm")
    given = {"min_data_per_group": 100, "min_data_in_bin": 3}
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"kind": pd.Categorical(rng.integers(8, size=160))})
    y = X["kind"].isin([1, 3, 4, 6]) + 0.1 * rng.normal(size=len(X))
    implied, explicit = (
        scaled_clone(wrap(lightgbm.LGBMRegressor(verbose=-1, **params)), 0.5)[0]
        .fit(X, y)
        .predict(X)
        for params in ({}, given)
    )
    assert np.ptp(implied) > 0.9
    assert np.array_equal(implied, explicit)


def test_the_values_that_a_search_tries_are_scaled():
    grids = [
        {"t__min_samples_leaf": np.array([1, 20]), "t__max_depth": [20]},
        {"t": [tree(min_samples_split=40)]},
    ]
    search = GridSearchCV(Pipeline([("t", tree())]), grids)
    scaled, changes = scaled_clone(search, 0.5)
    assert changes == {
        "estimator__t__min_samples_leaf": ([1, 20], [1, 10]),
        "estimator__t__min_samples_split": (40, 20),
    }
    assert scaled.param_grid[0] == {
        "t__min_samples_leaf": [1, 10],
        "t__max_depth": [20],
    }
    assert scaled.param_grid[1]["t"][0].min_samples_split == 20
    assert grids[1]["t"][0].min_samples_split == 40


def test_the_values_that_a_search_draws_are_scaled():
    draws = {
        "min_samples_leaf": stats.randint(4, 40),
        "min_samples_split": stats.uniform(),
    }
    search = RandomizedSearchCV(tree(), draws, n_iter=3, cv=2, random_state=0)
    scaled, changes = scaled_clone(search, 0.5)
    assert list(changes) == ["estimator__min_samples_leaf"]
    assert scaled.fit(X, Y).cv_results_["params"] == [
        params | {"min_samples_leaf": round(params["min_samples_leaf"] / 2)}
        for params in search.fit(X, Y).cv_results_["params"]
    ]


class Anchored(BaseEstimator):
    def __init__(self, previous, estimator):
        self.previous, self.estimator = previous, estimator

    def __sklearn_clone__(self):
        return Anchored(self.previous, tree(**self.estimator.get_params()))


def test_models_that_stay_fitted_are_left_alone():
    fitted = tree(min_samples_leaf=20).fit(X, Y)
    frozen = FrozenEstimator(fitted)
    model = make_pipeline(RegionEncoder(frozen), Anchored(fitted, fitted))
    assert scaled_clone(model, 0.5)[1] == {
        "anchored__estimator__min_samples_leaf": (20, 10)
    }
    assert scaled_clone(frozen, 0.5) == (frozen, {})
    assert fitted.min_samples_leaf == 20


def test_weights_find_their_way_through_wrappers():
    inner = Pipeline([("s", StandardScaler()), ("t", tree())])
    assert weight_keyword(ReplicatedEstimator(tree())) == "sample_weight"
    assert weight_keyword(GridSearchCV(inner, {})) == "t__sample_weight"
    with config_context(enable_metadata_routing=True):
        asks = tree().set_fit_request(sample_weight="w")
        assert weight_keyword(asks) == "sample_weight"
        assert weight_keyword(ReplicatedEstimator(asks)) == "w"
        refuses = tree().set_fit_request(sample_weight=False)
        assert weight_keyword(FixedThresholdClassifier(refuses)) is None


def test_only_the_callback_that_stops_early_is_dropped():
    xgboost = pytest.importorskip("xgboost")
    schedule = xgboost.callback.LearningRateScheduler([0.9] * 30)
    model = xgboost.XGBRegressor(
        n_estimators=30,
        n_jobs=1,
        callbacks=[xgboost.callback.EarlyStopping(rounds=1), schedule],
    )
    model.fit(X[::2], X[::2, 0], eval_set=[(X[1::2], X[1::2, 0])], verbose=False)
    fixed, rounds = as_fitted(model, X, {})
    assert rounds == model.best_iteration + 1 < 30
    assert fixed.callbacks == [schedule]
    np.testing.assert_allclose(
        fixed.fit(X[::2], X[::2, 0]).predict(X), model.predict(X)
    )
