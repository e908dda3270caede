import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import clone, config_context
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    BaggingClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
    RandomTreesEmbedding,
)
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import estimator_checks

from sklearn_treestab import (
    RegionEncoder,
    RegionPartitioner,
    StabilityCV,
    Tree,
    as_tree,
)
from sklearn_treestab.inspection import rule_stability, split_stability
from sklearn_treestab.tree import leaf_ids
from tests.inspection.test_diff import Misleading
from tests.trees import mixed_frame

X, CODES = load_wine(return_X_y=True, as_frame=True)
Y = np.array(["red", "amber", "white"])[CODES]
both = pytest.mark.parametrize("kind", [RegionPartitioner, RegionEncoder])


def tree(**params):
    return DecisionTreeClassifier(random_state=0, **params)


@estimator_checks.parametrize_with_checks(
    [
        RegionPartitioner(tree()),
        RegionPartitioner(RandomForestClassifier(3, random_state=0)),
        RegionEncoder(tree()),
        RegionEncoder(DecisionTreeRegressor(random_state=0), sparse_output=False),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@both
@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
    ],
)
def test_checks_of_names_and_output(kind, check):
    getattr(estimator_checks, check)(kind.__name__, kind(tree()))


@pytest.mark.parametrize(
    "model",
    [
        tree(max_leaf_nodes=7),
        GridSearchCV(tree(), {"max_depth": [1, 2]}),
        RandomForestClassifier(3, random_state=0),
        BaggingClassifier(n_estimators=3, max_features=4, random_state=0),
        GradientBoostingClassifier(n_estimators=2, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_outputs_and_table_agree_with_the_model(model, container):
    rows = container(X)
    partitioner = RegionPartitioner(model).fit(rows, Y)
    encoder = RegionEncoder(model).fit(rows, Y)
    ids, table = partitioner.transform(rows), pd.DataFrame(encoder.regions_)
    assert np.array_equal(ids.ravel(), leaf_ids(partitioner.estimator_, rows).ravel())
    assert table.equals(pd.DataFrame(partitioner.regions_))
    expected = ids[:, table.tree] == table.region.to_numpy()
    assert np.array_equal(encoder.transform(rows).toarray(), expected)
    assert np.array_equal(table["size"], expected.sum(axis=0))
    assert len(set(encoder.get_feature_names_out())) == len(table)
    assert not hasattr(model, "n_features_in_")


def test_feature_names_are_rules_that_select_the_marked_rows():
    rows = X.rename(columns=lambda name: name.replace("/", "_"))
    encoder = RegionEncoder(tree(), sparse_output=False).set_output(transform="pandas")
    marks = encoder.fit_transform(rows, Y)
    for rule, prediction in zip(marks, encoder.regions_["prediction"], strict=True):
        assert rows.eval(rule).tolist() == (marks[rule] == 1).tolist()
        assert set(Y[marks[rule] == 1]) == {prediction}


def test_rules_mention_every_column_with_gaps():
    rows = np.array([1, 2, 3, np.nan, 8])[:, None]
    table = RegionPartitioner(tree()).fit(rows, list("aaaab")).regions_
    assert table["rule"].tolist() == ["(x0 <= 5.5 or x0 is missing)", "x0 > 5.5"]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas])
def test_in_a_pipeline_on_mixed_columns(frame):
    rows, y = mixed_frame()
    rows = frame(rows.astype({"size": str}))
    columns = make_column_transformer(
        (OneHotEncoder(), ["color", "size"]), (StandardScaler(), ["age", "income"])
    )
    encoder = RegionEncoder(make_pipeline(columns, tree(max_depth=4)))
    model = make_pipeline(encoder, LogisticRegression())
    assert cross_val_score(model, rows, y).mean() > 0.65
    assert any("color = red" in rule for rule in model.fit(rows, y)[0].regions_["rule"])


@pytest.mark.parametrize(
    ("step", "name"), [(PCA(1), "pca0"), (FunctionTransformer(np.negative), "output")]
)
@pytest.mark.parametrize("model", [tree(max_depth=1), RandomForestClassifier(2)])
def test_rules_behind_a_step_without_a_way_back(step, name, model):
    table = RegionEncoder(make_pipeline(step, model)).fit(X, Y).regions_
    assert all(name in rule for rule in table["rule"])


def test_several_outputs_and_no_target():
    model = DecisionTreeRegressor(max_depth=1)
    table = RegionPartitioner(model).fit([[0], [1]], [[1, 2], [3, 4]]).regions_
    assert table["prediction"] == [[1, 2], [3, 4]]
    embedding = RegionPartitioner(RandomTreesEmbedding(4, random_state=0))
    assert embedding.fit_transform(X).shape == (len(X), 4)


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_the_model(routing):
    weights = (Y != "red") * 1.0
    with config_context(enable_metadata_routing=routing):
        model = tree().set_fit_request(sample_weight=True) if routing else tree()
        fitted = RegionPartitioner(model).fit(X, Y, sample_weight=weights)
    assert set(fitted.regions_["prediction"]) == {"amber", "white"}


@both
def test_a_frozen_model_is_used_as_it_is(kind):
    model = tree(max_depth=2).fit(X, Y)
    before = pickle.dumps(model)
    transformer = kind(FrozenEstimator(model)).fit(X[:10])
    assert pickle.dumps(model) == before
    assert len(transformer.regions_["rule"]) == model.get_n_leaves()
    assert transformer.regions_["size"].sum() == 10
    assert list(transformer.feature_names_in_) == list(X.columns)
    own = kind(tree(max_depth=2)).fit(X, Y)
    revived = pickle.loads(pickle.dumps(transformer))
    assert (revived.transform(X) != own.transform(X)).sum() == 0
    pipeline = make_pipeline(kind(FrozenEstimator(model)), tree())
    assert cross_val_score(pipeline, X, Y).mean() > 0.85


@both
def test_refitting_a_frozen_model_does_not_change_the_regions(kind):
    model = tree(max_depth=2).fit(X, Y)
    transformer = kind(FrozenEstimator(model)).fit(X)
    before = transformer.transform(X)
    model.set_params(max_depth=None).fit(X[::2], Y[::2])
    assert (transformer.transform(X) != before).sum() == 0
    assert len(transformer.regions_["rule"]) == 4


@both
def test_a_frozen_model_checks_its_columns(kind):
    frozen = FrozenEstimator(tree().fit(X, Y))
    backwards = X[X.columns[::-1]]
    with pytest.raises(ValueError, match="feature names should match"):
        kind(frozen).fit(backwards)
    with pytest.raises(ValueError, match="feature names should match"):
        kind(frozen).fit(X).transform(backwards)


@both
def test_bad_models(kind):
    with pytest.raises(NotFittedError, match="not fitted"):
        kind(FrozenEstimator(tree())).fit(X)
    with pytest.raises(TypeError, match="LogisticRegression, which has no trees"):
        kind(LogisticRegression()).fit(X, Y)
    with pytest.raises(NotFittedError):
        kind(tree()).transform(X)


@both
def test_a_stored_tree_is_used_as_it_is(kind, container):
    rows = container(X)
    model = tree(max_depth=2).fit(rows, Y)
    stored = kind(Tree.from_json(as_tree(model).to_json()))
    ours, theirs = clone(stored).fit(rows), kind(FrozenEstimator(model)).fit(rows)
    assert (ours.transform(rows) != theirs.transform(rows)).sum() == 0
    assert pd.DataFrame(ours.regions_).equals(pd.DataFrame(theirs.regions_))
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())
    assert ours.n_features_in_ == X.shape[1]
    with config_context(enable_metadata_routing=True):
        assert make_pipeline(stored, tree()).fit(rows, Y).score(rows, Y) > 0.85


@pytest.mark.parametrize("name", ["lightgbm.LGBMClassifier", "xgboost.XGBClassifier"])
def test_plain_names_feed_a_booster(name):
    library, kind = name.split(".")
    quiet = {"verbose": -1} if library == "lightgbm" else {}
    booster = getattr(pytest.importorskip(library), kind)(n_estimators=5, **quiet)
    forest = RandomForestClassifier(2, max_depth=2, random_state=0)
    encoder = RegionEncoder(forest, sparse_output=False, names="plain")
    model = make_pipeline(encoder.set_output(transform="pandas"), booster).fit(X, CODES)
    assert model.score(X, CODES) > 0.85
    table = pd.DataFrame(model[0].regions_)
    expected = [f"tree{one.tree}_region{one.region}" for one in table.itertuples()]
    assert model[0].get_feature_names_out().tolist() == expected


def test_duplicate_rules_share_a_column():
    rows = pd.DataFrame({"a": [0, 0, 1, 1] * 20, "b": [0, 1, 0, 1] * 20})
    forest = RandomForestClassifier(8, max_features=1, random_state=0)
    y = rows.a * 2 + rows.b
    whole = RegionEncoder(forest).fit(rows, y)
    assert {rule[0] for rule in whole.regions_["rule"]} == {"a", "b"}
    merged = RegionEncoder(forest, sparse_output=False, merge_duplicates=True)
    marks = merged.set_output(transform="pandas").fit_transform(rows, y)
    assert marks.shape == (80, 4)
    assert merged.regions_["n_trees"].tolist() == [8] * 4
    for rule in merged.regions_["rule"]:
        assert marks[rule].tolist() == rows.eval(rule).tolist()
    assert pickle.loads(pickle.dumps(merged)).transform(rows).equals(marks)


@pytest.mark.parametrize(
    ("unknown", "names"),
    [("error", ["c = b", "c = a"]), ("ignore", ["c != a", "c = a"])],
)
def test_names_allow_for_unseen_categories_if_the_model_does(unknown, names):
    model = make_pipeline(OneHotEncoder(handle_unknown=unknown), tree(splitter="best"))
    encoder = RegionEncoder(model).fit(pd.DataFrame({"c": [*"aab"]}), [0, 0, 1])
    if encoder.estimator_[-1].tree_.feature[0] == 1:  # it split on b's column
        names = [name.translate(str.maketrans("ab", "ba")) for name in names]
    assert encoder.get_feature_names_out().tolist() == names


def test_released_names_keep_their_short_thresholds():
    encoder = RegionEncoder(tree()).fit([[26.9], [27.0]], [0, 1])
    assert encoder.get_feature_names_out().tolist() == ["x0 < 26.95", "x0 >= 26.95"]


def test_rules_that_the_model_does_not_follow_are_refused():
    rows, y = pd.DataFrame({"a": np.arange(20)}), np.arange(20) > 9
    encoder = RegionEncoder(Misleading(), names="plain").fit(rows, y)
    assert encoder.transform(rows).shape == (20, len(encoder.get_feature_names_out()))
    evaluation = StabilityCV(Misleading(), n_repeats=1).fit(rows, y)
    for ask in (
        lambda: encoder.regions_,
        lambda: rule_stability(evaluation),
        lambda: split_stability(evaluation),
    ):
        with pytest.raises(ValueError, match=r"cannot be read exactly.*column 'a'"):
            ask()


@both
def test_a_pickle_holds_its_leaves_as_plain_data(kind):
    transformer = kind(tree()).fit(X, Y)
    table, stored = pd.DataFrame(transformer.regions_), pickle.dumps(transformer)
    modules = re.findall(rb"sklearn_treestab[\w.]*", stored)
    records = {b"_schema", b"_recipe", b"_nodes"}  # a tree's small records
    assert {one.split(b".")[-1] for one in modules} - records == {b"_regions"}
    assert pd.DataFrame(pickle.loads(stored).regions_).equals(table)


@pytest.mark.parametrize("option", [{"names": "short"}, {"merge_duplicates": "yes"}])
def test_bad_options(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        RegionEncoder(tree(), **option).fit(X, Y)


def test_lightgbm_takes_names_with_spaces_in_a_column_transformer():
    lightgbm = pytest.importorskip("lightgbm")
    rows = X[["alcohol", "hue"]].add_suffix(" level")
    booster = lightgbm.LGBMRegressor(n_estimators=1, verbose=-1, n_jobs=1)
    columns = make_column_transformer((RegionEncoder(booster, names="plain"), [*rows]))
    width = columns.fit_transform(rows, CODES).shape[1]
    assert len(columns.get_feature_names_out()) == width


@pytest.mark.parametrize("wrap", [FrozenEstimator, lambda model: model])
def test_trees_and_native_boosters_are_used_as_they_are(wrap):
    lightgbm = pytest.importorskip("lightgbm")
    booster = lightgbm.LGBMRegressor(n_estimators=2, verbose=-1, n_jobs=1)
    rows = X[["alcohol", "hue"]]
    for model in (as_tree(tree().fit(rows, Y)), booster.fit(rows, CODES).booster_):
        fitted = pickle.loads(pickle.dumps(RegionPartitioner(model).fit(rows)))
        expected = leaf_ids(model, rows).reshape(len(rows), -1)
        np.testing.assert_array_equal(fitted.transform(rows), expected)
        encoder = RegionEncoder(wrap(model)).fit(rows, Y)
        sizes = encoder.transform(rows).toarray().sum(axis=0)
        np.testing.assert_array_equal(encoder.regions_["size"], sizes)
        assert len(encoder.get_feature_names_out(rows.columns)) == len(sizes)
