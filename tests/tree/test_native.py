"""Native boosters predict as their scikit-learn wrappers do."""

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_treestab.learners import DistilledTreeClassifier, DistilledTreeRegressor
from sklearn_treestab.tree._read._model import ModelView

_rng = np.random.default_rng(0)
X = pd.DataFrame({"a b": _rng.random(200), "c": pd.Categorical(list("xyzy" * 50))})
SCORE = X["a b"] + (X.c == "x") + _rng.random(200)


@pytest.mark.parametrize(
    ("library", "objective", "n_classes"),
    [
        ("lightgbm", "binary", 2),
        ("lightgbm", "multiclass", 3),
        ("lightgbm", "poisson", 0),
        ("xgboost", "binary:logistic", 2),
        ("xgboost", "multi:softprob", 3),
        ("xgboost", "multi:softmax", 3),
        ("xgboost", "reg:squarederror", 0),
    ],
)
def test_a_booster_predicts_as_its_wrapper(library, objective, n_classes):
    module, is_light = pytest.importorskip(library), library == "lightgbm"
    name = ("LGBM" if is_light else "XGB") + (
        "Classifier" if n_classes else "Regressor"
    )
    options = {"verbose": -1, "n_jobs": 1} if is_light else {"enable_categorical": True}
    model = getattr(module, name)(n_estimators=9, objective=objective, **options)
    model.fit(X, y := pd.qcut(SCORE, n_classes, labels=False) if n_classes else SCORE)
    view = ModelView(
        model.booster_ if is_light else model.get_booster(), X[["c", "a b"]]
    )
    assert view.traits().task == ("classification" if n_classes else "regression")
    np.testing.assert_allclose(view.predict(), model.predict(X), rtol=1e-6)
    if n_classes:
        classes, probabilities = view.probabilities()
        assert classes.tolist() == list(range(n_classes))
        np.testing.assert_allclose(probabilities, model.predict_proba(X), atol=1e-6)
    kinds = [DistilledTreeRegressor, DistilledTreeClassifier][:: -1 if n_classes else 1]
    wrapped, frozen, bare = (
        kinds[0](one, max_depth=2, n_synthetic=50, random_state=0).fit(X, y)
        for one in (FrozenEstimator(model), FrozenEstimator(view.model), view.model)
    )
    assert frozen.fidelity(X) == pytest.approx(wrapped.fidelity_)
    np.testing.assert_allclose(bare.predict(X), wrapped.predict(X), rtol=1e-6)
    with pytest.raises(ValueError, match="teacher is Booster, which is no"):
        kinds[1](view.model).fit(X, SCORE > 1)


def test_a_booster_behind_fitted_steps():
    lightgbm = pytest.importorskip("lightgbm")
    scaler = StandardScaler().fit(X[["a b"]])
    rows, options = scaler.transform(X[["a b"]]), {"verbose": -1, "n_jobs": 1}
    booster = lightgbm.train(
        {"objective": "binary", **options}, lightgbm.Dataset(rows, SCORE > 1.2), 9
    )
    view = ModelView(make_pipeline(scaler, booster), X)
    assert np.array_equal(view.predict(), booster.predict(rows) > 0.5)
    assert np.array_equal(view.probabilities()[1][:, 1], booster.predict(rows))
