"""A tree read through a pipeline routes raw rows exactly as the pipeline does."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import preprocessing as pp
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.tree import DecisionTreeClassifier

from sklearn_treestab import Tree, as_tree
from sklearn_treestab.tree import leaf_ids
from tests.trees import mixed_frame

X_WINE, Y_WINE = load_wine(return_X_y=True, as_frame=True)


def fit(X, y, *steps, **params):
    tree = DecisionTreeClassifier(random_state=0, **params)
    return make_pipeline(*map(clone, steps), tree).fit(X, y)


def assert_routes_alike(model, X):
    before = pickle.dumps(model)
    tree = as_tree(model)
    assert pickle.dumps(model) == before
    for twin in (tree, Tree.from_json(tree.to_json())):
        assert np.array_equal(twin.apply(X), leaf_ids(model, X))
        assert np.array_equal(twin.predict(X), model.predict(X))
    return tree


def bins(**params):
    return pp.KBinsDiscretizer(8, strategy="uniform", **params)


MONOTONE = [
    [pp.StandardScaler()],
    [pp.StandardScaler(with_mean=False)],
    [pp.StandardScaler(with_std=False)],
    [pp.MinMaxScaler((-3, 7), clip=True)],
    [pp.MaxAbsScaler()],
    [pp.RobustScaler()],
    [pp.QuantileTransformer(n_quantiles=50).set_output(transform="pandas")],
    [pp.QuantileTransformer(n_quantiles=50, output_distribution="normal")],
    [pp.PowerTransformer()],
    [pp.PowerTransformer("box-cox")],
    [bins(encode="ordinal")],
    [pp.StandardScaler(), pp.Binarizer()],
    [pp.FunctionTransformer(np.log1p), pp.StandardScaler()],
    [pp.FunctionTransformer(), SelectKBest(k=5), pp.MinMaxScaler()],
    [make_pipeline(VarianceThreshold(1.0), pp.RobustScaler())],
    [make_union(SelectKBest(k=2), pp.StandardScaler())],
]


@pytest.mark.parametrize("steps", MONOTONE, ids=str)
def test_a_cut_is_the_largest_input_that_goes_left(steps):
    model = fit(X_WINE, Y_WINE, *steps)
    tree = assert_routes_alike(model, X_WINE)
    assert tree.feature_names == tuple(X_WINE.columns)
    nodes = tree._nodes
    paths = model[-1].decision_path(model[:-1].transform(X_WINE)).toarray()
    for node in nodes.splits:
        probe = X_WINE.iloc[[paths[:, nodes.ids[node]].argmax()] * 2].copy()
        cut = nodes.threshold[node]
        probe.iloc[:, nodes.feature[node]] = [cut, np.nextafter(cut, np.inf)]
        assert np.array_equal(tree.apply(probe), leaf_ids(model, probe))


def test_scaling_does_not_show_in_the_rules():
    bare = as_tree(
        DecisionTreeClassifier(max_depth=2, random_state=0).fit(X_WINE, Y_WINE)
    )
    scaled = as_tree(fit(X_WINE, Y_WINE, pp.StandardScaler(), max_depth=2))

    # The side of a row right on a threshold depends on rounding.
    assert scaled._nodes.bound == pytest.approx(bare._nodes.bound, nan_ok=True)
    assert scaled.rules(X_WINE, rounded=True)[0].startswith("if proline <= 750 and")


def test_every_container(container):
    X = container(X_WINE)
    assert_routes_alike(fit(X, Y_WINE, pp.MaxAbsScaler(), SelectKBest(k=4)), X)


def test_a_frozen_step():
    frozen = FrozenEstimator(pp.StandardScaler().fit(X_WINE))
    assert_routes_alike(fit(X_WINE, Y_WINE, frozen), X_WINE)


@pytest.mark.parametrize(
    "key",
    [
        ["proline", "hue"],
        [12, -3],
        slice("ash", "flavanoids"),
        slice(2, 9, 3),
        np.arange(13) % 4 == 0,
        make_column_selector("^p"),
        [],
    ],
)
@pytest.mark.parametrize("remainder", ["passthrough", pp.RobustScaler()], ids=str)
def test_every_way_to_select_columns(key, remainder):
    columns = ColumnTransformer(
        [("gone", "drop", ["alcohol"]), ("scaled", pp.StandardScaler(), key)],
        remainder=remainder,
        transformer_weights={"scaled": 3.0},
    )
    assert_routes_alike(fit(X_WINE, Y_WINE, columns), X_WINE)


ENCODERS = [
    pp.OneHotEncoder(handle_unknown="ignore"),
    pp.OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=3),
    pp.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
    pp.TargetEncoder(),
    make_pipeline(
        pp.OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        pp.StandardScaler(),
    ),
]


def mixed(encoder, impute):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), pp.StandardScaler())
    if impute:
        filler = SimpleImputer(strategy="most_frequent", add_indicator=True)
        encoder = make_pipeline(filler, encoder)
    return ColumnTransformer(
        [
            ("numbers", numbers, ["income", "age"]),
            ("categories", encoder, ["size", "color"]),
            ("flags", pp.OneHotEncoder(drop="if_binary"), ["member"]),
        ],
        sparse_threshold=0,
    )


@pytest.mark.parametrize("encoder", ENCODERS, ids=str)
@pytest.mark.parametrize("impute", [False, True])
@pytest.mark.parametrize("gaps", [False, True])
def test_mixed_columns_with_gaps_and_unseen_categories(encoder, impute, gaps):
    model = fit(*mixed_frame(gaps=gaps), mixed(encoder, impute))
    fresh, _ = mixed_frame(seed=1, gaps=True)
    fresh.loc[:40, "color"] = "unseen"
    tree = assert_routes_alike(model, fresh)
    assert tree.feature_names == tuple(fresh.columns)


def test_rules_speak_of_categories():
    X, _ = mixed_frame()
    X = X[["color", "age"]]
    y = np.where(X.color == "red", "stop", "go")
    one_hot = ColumnTransformer([("c", pp.OneHotEncoder(), ["color"])])
    for frame in (X, pl.from_pandas(X)):
        assert assert_routes_alike(fit(frame, y, one_hot), frame).rules() == [
            "if color != red then go",
            "if color = red then stop",
        ]
    ordinal = ColumnTransformer([("c", pp.OrdinalEncoder(), ["color"])])
    tree = as_tree(fit(X, y, ordinal))
    assert tree.rules()[0] == "if color in {blue, green} then go"
    with pytest.raises(ValueError, match="unseen category in column 'color'"):
        tree.apply(pd.DataFrame({"color": ["pink"]}))


def test_numeric_categories():
    X = np.array([[1.0, 7], [2, 7], [np.nan, 8], [3, 9]] * 5)
    assert_routes_alike(fit(X, list("abca") * 5, pp.OneHotEncoder()), X)


def test_an_imputer_that_drops_an_empty_column():
    X = X_WINE.mask(np.random.default_rng(0).random(X_WINE.shape) < 0.2)
    X["ash"] = np.nan
    with pytest.warns(UserWarning, match="without any observed"):
        assert_routes_alike(fit(X, Y_WINE, SimpleImputer()), X)


def test_a_number_that_stands_for_missing():
    X = np.array([[0.0], [0], [1], [2], [8], [9], [9], [9]])
    imputer = SimpleImputer(missing_values=0, strategy="most_frequent")
    tree = assert_routes_alike(fit(X, list("bbaabbbb"), imputer), X)
    assert tree.rules() == [
        "if x0 <= 5 and x0 != 0 then a",
        "if (x0 > 5 or x0 = 0) then b",
    ]


def test_missing_indicator():
    X = np.array([[1.0, 5], [2, np.nan], [np.nan, 3], [4, np.nan]])
    tree = assert_routes_alike(fit(X, list("abab"), MissingIndicator()), X)
    assert tree.rules() == ["if x1 is not missing then a", "if x1 is missing then b"]


def test_an_imputer_that_reads_other_columns_leaves_gaps_without_a_route():
    tree = assert_routes_alike(fit(X_WINE, Y_WINE, KNNImputer()), X_WINE)
    with pytest.raises(ValueError, match=r"missing value.*leaf_ids"):
        tree.apply(X_WINE * np.nan)


@pytest.mark.parametrize(
    "step",
    [PCA(3), pp.Normalizer(), pp.FunctionTransformer(np.negative), bins()],
)
def test_a_step_without_a_way_back_is_named(step):
    model = fit(X_WINE, Y_WINE, pp.StandardScaler(), step)
    with pytest.raises(ValueError, match=f"step '{model.steps[1][0]}'"):
        as_tree(model)
    assert len(set(leaf_ids(model, X_WINE))) == model[-1].get_n_leaves()
