"""Histogram boosting's trees, held to the model's own predictions."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier as Classifier
from sklearn.ensemble import HistGradientBoostingRegressor as Regressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from sklearn_treestab import RegionEncoder, StabilityCV, Tree
from sklearn_treestab.inspection import feature_usage
from sklearn_treestab.tree import as_trees, leaf_ids
from sklearn_treestab.tree._read._model import ModelView

SHOPS = [f"shop{k}" for k in range(40)]  # more than one word of a bitset


def data(seed=0, size=600, blank=np.nan):
    rng = np.random.default_rng(seed)
    shop, plan = rng.integers(40, size=size), rng.integers(3, size=size)
    X = pd.DataFrame(
        {
            "debt": rng.normal(size=size),
            "shop": pd.Series(np.array(SHOPS)[shop], dtype=object),
            "age": rng.integers(18, 80, size),
            "plan": np.array([30, -5, 7])[plan],
        }
    )
    y = X.debt + 2 * (shop % 3 == 0) + 2 * (X.age > 50) + 2 * (plan == 1)
    for name, value in ("debt", np.nan), ("shop", blank):
        lacks = rng.random(size) < 0.15
        X.loc[lacks, name] = value
        y += 3 * lacks
    return X, y.to_numpy()


def assert_adds_up(model, X, *, read_with_rows=True):
    """The trees' sum differs from the model's scores by a constant for each class."""
    scores = getattr(model, "decision_function", model.predict)(X).reshape(len(X), -1)
    trees = as_trees(model, X if read_with_rows else None)
    outputs = np.column_stack([tree.predict(X) for tree in trees])
    rest = scores - outputs.reshape(len(X), -1, scores.shape[1]).sum(axis=1)
    assert np.ptp(scores, axis=0).min() > 0.01
    assert np.ptp(rest, axis=0).max() < 1e-12
    routed = np.column_stack([tree.apply(X) for tree in trees])
    assert np.array_equal(routed, leaf_ids(model, X))
    return trees


@given(
    seed=st.integers(0, 1000),
    n_classes=st.sampled_from([0, 2, 3]),
    blank=st.sampled_from([np.nan, None]),
    later_blank=st.sampled_from([np.nan, None]),
    stops=st.booleans(),
)
def test_trees_add_up_on_new_rows(seed, n_classes, blank, later_blank, stops):
    X, y = data(seed, blank=blank)
    model = (Classifier if n_classes else Regressor)(
        max_iter=2,
        max_leaf_nodes=8,
        categorical_features=["shop", "plan"],
        early_stopping=stops,
        random_state=0,
    ).fit(X, pd.qcut(y, n_classes, labels=False) if n_classes else y)
    new = data(seed + 1, 200, later_blank)[0]
    new.loc[:9, "shop"], new.loc[5:14, "plan"] = "unseen", 99
    assert_adds_up(model, new, read_with_rows=False)


@pytest.mark.parametrize("library", ["pandas", "polars", "numpy"])
def test_categories_of_each_container(library):
    X, y = data()
    X, options = X.astype({"shop": "category"}), {}
    if library == "polars":
        X = pl.from_pandas(X)
    if library == "numpy":
        X = X.assign(shop=X.shop.cat.codes).to_numpy(np.float32)
        options = {"categorical_features": [1]}
    first = assert_adds_up(Regressor(max_iter=2, **options).fit(X, y), X)[0]
    assert first._nodes.branches
    assert np.array_equal(Tree.from_json(first.to_json()).apply(X), first.apply(X))


@pytest.mark.parametrize("native", [False, True])
def test_behind_a_pipeline(native):
    X, y = data()
    encoder = OrdinalEncoder() if native else OneHotEncoder(sparse_output=False)
    model = make_pipeline(
        make_column_transformer((StandardScaler(), ["age"]), (encoder, ["shop"])),
        Regressor(max_iter=2, categorical_features=[1] if native else None),
    )
    text = str(assert_adds_up(model.fit(X, y), X)[0])
    assert "age <= 50" in text
    assert "shop" in text


def test_rows_on_a_threshold_and_missing_against_present():
    X = np.repeat([[0.1], [0.2], [np.nan]], 30, axis=0)
    model = Regressor(max_iter=1, learning_rate=1).fit(X, np.repeat([0, 1, 8], 30))
    middle = (0.1 + 0.2) / 2
    edges = [*np.nextafter(middle, [0, middle, 1]), 1e308, np.nan]
    (tree,) = assert_adds_up(model, np.c_[edges], read_with_rows=False)
    assert tree.predict(np.c_[edges]) == pytest.approx([-3, -3, -2, -2, 5])
    assert tree._nodes.value[1] == pytest.approx(-2.5)


@pytest.mark.parametrize("held_out", [0.25, 100, None])
def test_early_stopping(held_out):
    X, y = data()
    X = X[["debt", "age"]]
    model = Regressor(
        early_stopping=True,
        validation_fraction=held_out,
        n_iter_no_change=2,
        tol=0.1,
        random_state=0,
    ).fit(X, y)
    assert len(assert_adds_up(model, X)) == model.n_iter_ < 100
    assert ModelView(model).training_rows() == len(X)


def test_a_link_and_a_tree_of_one_leaf():
    X, y = data()
    X = X[["age"]]
    model = Regressor(loss="poisson", max_iter=2).fit(X, np.abs(y))
    sums = sum(tree.predict(X) for tree in as_trees(model, X))
    assert np.abs(y).mean() * np.exp(sums) == pytest.approx(model.predict(X))
    flat = Regressor(max_iter=1).fit(X, np.ones(len(X)))
    assert [tree.n_leaves for tree in as_trees(flat, X)] == [1]


def test_trees_that_do_not_add_up_are_refused():
    class Shifted(Regressor):
        def _raw_predict(self, X, n_threads=None):
            return super()._raw_predict(X) + (len(self._predictors) > 1)

    X, y = data()
    with pytest.raises(ValueError, match="do not add up"):
        leaf_ids(Shifted(max_iter=2).fit(X[["age"]], y), X)


def test_regions_and_thresholds():
    X, y = data()
    X = X.astype({"shop": "category"})
    evaluation = StabilityCV(Regressor(max_iter=3, max_depth=3), n_repeats=2).fit(X, y)
    assert "adjusted_proximity" in evaluation.summary_["measure"]
    usage = pd.DataFrame(feature_usage(evaluation)).set_index("feature")
    assert usage.loc["age", "frequency"] == 1
    encoder = RegionEncoder(FrozenEstimator(evaluation.estimator_)).fit(X, y)
    sums = encoder.transform(X) @ encoder.regions_["prediction"]
    assert y.mean() + sums == pytest.approx(evaluation.estimator_.predict(X))
