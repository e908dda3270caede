"""Trees follow their models where the way depends on the rows' types."""

import datetime
import json
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import preprocessing as pp
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.tree import DecisionTreeRegressor

from sklearn_treestab import Tree, as_tree
from sklearn_treestab.learners import C45Classifier
from sklearn_treestab.tree import as_trees, leaf_ids
from sklearn_treestab.tree._read._model import ModelView

lgb = pytest.importorskip("lightgbm")
xgb = pytest.importorskip("xgboost")

CODES = np.arange(120) % 4
Y = np.array([5.0, 0, 9, 1])[CODES]


def fit(X, *steps, y=Y):
    return make_pipeline(*steps, DecisionTreeRegressor(random_state=0)).fit(X, y)


def light(**params):
    small = {"min_child_samples": 2, "min_data_per_group": 2, "min_data_in_bin": 1}
    return lgb.LGBMRegressor(n_estimators=2, verbose=-1, n_jobs=1, **small | params)


def extreme(**params):
    return xgb.XGBRegressor(**{"n_estimators": 2, "n_jobs": 1} | params)


def assert_follows(model, X, read_with=None):
    expected = leaf_ids(model, X).reshape(X.shape[0], -1).T
    trees = as_trees(model, read_with)
    stored = [Tree.from_json(tree.to_json()) for tree in trees]
    for twins in (trees, stored):
        assert np.array_equal([tree.apply(X) for tree in twins], expected)
    return trees[0]


def test_generated_models_are_read_rightly_or_refused():
    from tests.tree.generated import check

    outcomes = sum((check(seed, n_tables=3) for seed in range(30)), Counter())
    assert outcomes["right"] > 60


@pytest.mark.slow
def test_many_generated_models():
    from tests.tree.generated import check

    outcomes = sum(map(check, range(40, 140)), Counter())
    assert outcomes["right"] > 10 * outcomes["refused"] > 0


def test_an_imputer_fills_nan_and_not_none():
    X = pl.DataFrame({"c": ["a", "a", "b", None] * 30})
    model = fit(X, SimpleImputer(strategy="most_frequent"), pp.OneHotEncoder())
    assert "c is missing then 1" in " ".join(assert_follows(model, X).rules())
    with_nan = pd.DataFrame({"c": ["b", np.nan]}, dtype=object)
    assert list(assert_follows(model, with_nan).predict(with_nan)) == [9, 2.5]
    both = pd.DataFrame({"c": ["b", np.nan, None]}, dtype=object)
    with pytest.raises(ValueError, match=r"'simpleimputer'.*'c'.*None and NaN"):
        as_tree(model, both)


@pytest.mark.parametrize("fitted_on", [np.nan, None])
@pytest.mark.parametrize(
    "dtype", [object, "string", "string[pyarrow]", "large_string[pyarrow]", "category"]
)
def test_an_encoder_takes_pandas_na_for_an_unseen_category(fitted_on, dtype):
    X = pd.DataFrame({"c": ["a", "a", "b", fitted_on] * 30}, dtype=object)
    model = fit(X, pp.OneHotEncoder(handle_unknown="ignore"), y=X.c.isna())
    rows = pd.DataFrame({"c": ["a", "b", pd.NA]}, dtype=dtype)
    assert_follows(model, rows)
    assert_follows(model, rows, read_with=rows)


DAYS = [datetime.date(2024, 1 + code, 1) for code in CODES]
SPANS = [datetime.timedelta(hours=12 * int(code)) for code in CODES]


@pytest.mark.parametrize(
    ("X", "printed"),
    [
        (pl.DataFrame({"c": DAYS}), "2024-03-01"),
        (pl.DataFrame({"c": DAYS, "shop": 1}), "2024-03-01"),
        (pd.DataFrame({"c": DAYS}), "2024-03-01"),
        (pd.DataFrame({"c": pd.to_datetime(DAYS).as_unit("ns")}), "2024-03-01"),
        (pd.DataFrame({"c": pd.to_datetime(DAYS, utc=True)}), "03-01 00:00:00+00:00"),
        (pl.DataFrame({"c": SPANS}, {"c": pl.Duration("ns")}), "1 day"),
        (pd.DataFrame({"c": pd.to_timedelta(SPANS).as_unit("ns")}), "1 day"),
        (pd.DataFrame({"c": pd.cut(CODES, [-1, 0, 1, 2, 3]).astype(str)}), "(1, 2]"),
    ],
)
def test_dates_and_durations_print_route_and_survive_json(X, printed):
    model = fit(X, pp.OneHotEncoder(handle_unknown="ignore"))
    assert_follows(model, X)
    learner = C45Classifier(categorical_features=["c"]).fit(X, Y)
    for one in (model, learner):
        rules = assert_follows(one, X, read_with=X).rules()
        assert any(printed in rule and " then 9" in rule for rule in rules)


@pytest.mark.parametrize("scaler", [pp.StandardScaler(), pp.MinMaxScaler()], ids=str)
def test_rows_on_a_threshold_in_either_precision(scaler):
    grid = (np.arange(121)[:, None] + 3) / 10
    model = fit(grid[::2], scaler, y=np.arange(61))
    single = grid.astype(np.float32)
    assert (leaf_ids(model, grid) != leaf_ids(model, single)).any()
    for read_with in (None, grid, single):
        assert_follows(model, grid, read_with)
        assert_follows(model, single, read_with)


def test_thresholds_behind_bins_and_clipping():
    X = pd.DataFrame({"p": [0.05, 0.1, 0.9, 0.95] * 30})
    bins = pp.KBinsDiscretizer(3, encode="ordinal", strategy="uniform")
    rule = as_tree(fit(X, bins, y=CODES // 2)).rules()[0]
    assert float(rule.split()[3]) == pytest.approx(0.65)
    X = np.array([[1.0], [2], [np.nan], [np.nan]] * 30)
    model = make_pipeline(pp.MinMaxScaler(clip=True), extreme()).fit(X, Y)
    assert_follows(model, np.array([[-5.0], [1], [2], [50], [np.nan]]))


@pytest.mark.filterwarnings("ignore:invalid value")
def test_values_outside_a_functions_domain_are_refused():
    X = pd.DataFrame({"balance": [-50.0, 1, 9, 20] * 30})
    logs = make_column_transformer((pp.FunctionTransformer(np.log1p), ["balance"]))
    model = fit(X, logs, y=[1, 0, 0, 1] * 30)
    assert_follows(model, X[X.balance > 0])
    with pytest.raises(ValueError, match="'balance' of X has values below -1"):
        as_tree(model).apply(X)
    with pytest.raises(ValueError, match=r"__functiontransformer'.*'balance'.*Region"):
        as_tree(model, X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_marker_that_float32_rounds(dtype):
    X = np.where(CODES == 2, -999.9, CODES)[:, None].astype(dtype)
    assert_follows(extreme(missing=-999.9).fit(X, Y), X)
    assert_follows(fit(X, SimpleImputer(missing_values=-999.9)), X)


def test_sparse_zeros_and_nan_go_their_own_ways():
    X = sparse.csr_matrix(np.where(CODES == 3, np.nan, CODES)[:, None])
    steps = SimpleImputer(strategy="constant", fill_value=1.0), pp.MaxAbsScaler()
    model = make_pipeline(*steps, extreme()).fit(X, np.array([9.0, 0, 9, 0])[CODES])
    stored_zero = sparse.csr_matrix(([0.0, 2.0], [0, 0], [0, 1, 2]))
    for rows in (X, X.toarray(), stored_zero):
        assert_follows(model, rows)
        assert_follows(model, rows, read_with=X)


def test_a_rule_names_the_zeros_that_a_sparse_matrix_leaves_out():
    X = sparse.csr_matrix(CODES[:, None] * 1.0)
    model = extreme(max_depth=1).fit(X, np.array([9.0, 0, 0, 9])[CODES])
    assert "x0 = 0" in assert_follows(model, X, read_with=X).rules()[1]
    assert_follows(model, X.toarray(), read_with=X)


def test_a_scaler_whose_sparse_output_feeds_xgboost():
    X = pd.DataFrame({"n": np.array([1, 3, 5, 3.0])[CODES], "c": CODES % 2})
    columns = make_column_transformer(
        (pp.StandardScaler(), ["n"]), (pp.OneHotEncoder(), ["c"]), sparse_threshold=1
    )
    model = make_pipeline(columns, extreme()).fit(X, Y)
    assert_follows(model, X.assign(c=0))


def test_lightgbm_rounds_arrays_of_integers():
    X = 1_700_000_000 + 128 * CODES[:, None]
    model, between = light().fit(X, Y), X + np.arange(120)[:, None]
    between[0] = X[1] + 64
    assert (leaf_ids(model, between) != leaf_ids(model, between * 1.0)).any()
    assert_follows(model, between)
    assert_follows(model, between * 1.0)


def test_lightgbm_leaves_are_those_of_its_wrapper():
    X = 1235.2 + 0.35 * np.arange(120.0)[:, None]
    model = light(num_leaves=60).fit(X[::2], np.arange(60))
    own = model.predict(X.astype(object), pred_leaf=True)
    assert (own != model.booster_.predict(X.astype(object), pred_leaf=True)).any()
    assert np.array_equal(leaf_ids(model, X.astype(object)), own)


def test_lightgbm_categories_stay_with_their_column():
    X = pd.DataFrame({"size": pd.Categorical(np.repeat([*"SMLX"], 30)), "shop": CODES})
    model = light(min_split_gain=1).fit(X, Y, categorical_feature=["shop"])
    assert "shop = 2" in " ".join(assert_follows(model, X, read_with=X).rules())
    with pytest.raises(ValueError, match=r"categorical_feature.*as_trees\(model, X\)"):
        as_trees(model)
    model.fit(X, Y + 20 * (X["size"] == "M"), categorical_feature=["shop"])
    assert "size = M" in " ".join(assert_follows(model, X, read_with=X).rules())
    with pytest.raises(ValueError, match=r"as_trees\(model, X\)"):
        as_trees(model)
    assert_follows(light().fit(X.assign(shop=CODES * 2), Y), X)


def test_lightgbm_ordered_categories_need_rows():
    grades = pd.Categorical.from_codes(CODES, [*"DCBA"], ordered=True)
    X = pd.DataFrame({"grade": grades})
    tree = assert_follows(light().fit(X, Y), X, read_with=X)
    assert any("grade = B" in rule for rule in tree.rules())


@pytest.mark.parametrize(
    "options",
    [
        {"subsample": 0.5, "subsample_freq": 1},
        {"bagging_fraction": 0.5, "bagging_freq": 1},
        {"sub_row": 0.5, "subsample_freq": 1},
        {"bagging_fraction": 0.5},
    ],
    ids=str,
)
def test_lightgbm_options_under_any_alias(options):
    X = np.arange(2000.0)[:, None]
    model = light(random_state=0, **options).fit(X, X[:, 0])
    for one in (model, model.booster_):
        assert ModelView(one).training_rows() == pytest.approx(2000, rel=0.1)


def test_a_slice_of_a_booster_keeps_its_categories():
    X = pd.DataFrame({"c": pd.Categorical.from_codes(CODES, [*"dcba"])})
    sliced = extreme(enable_categorical=True).fit(X, Y).get_booster()[:1]
    root = assert_follows(sliced, X, read_with=X).to_nested()
    assert set().union(*root["branches"]) == {*"abcd"}


@pytest.mark.filterwarnings("ignore:.*booster=dart")
def test_trees_with_dropout_sum_to_the_prediction():
    X = CODES[:, None]
    model = extreme(booster="dart", rate_drop=0.9, n_estimators=5, base_score=0)
    total = sum(tree.predict(X) for tree in as_trees(model.fit(X, Y)))
    assert total == pytest.approx(model.predict(X), abs=1e-4)


def test_default_names_are_not_the_users_names():
    X = pd.DataFrame({"x1": 0, "x2": CODES})
    tree = as_tree(DecisionTreeRegressor().fit(X.to_numpy(), Y))
    for frame in (X, X.set_axis(["x1", "x0"], axis=1)):
        assert np.array_equal(tree.predict(frame), Y)


@pytest.mark.parametrize(
    "broken",
    [
        {"nan": 0},
        {"nan": 2, "none": 0, "usual": "nan"},
        {"sentinel_range": [1]},
        {"columns": [7]},
        {"forms": {"float8": {}}},
        {"forms": {"float32": {"forms": {}}}},
        [],
    ],
    ids=str,
)
def test_broken_exceptions_in_json_are_refused(broken):
    stored = json.loads(as_tree(fit(CODES[:, None])).to_json())
    stored["nodes"][0]["exceptions"] = broken
    with pytest.raises(ValueError, match=r"Node 0.* is not valid"):
        Tree.from_json(json.dumps(stored))


@pytest.mark.parametrize(
    "values", [1.7e9 + 128 * np.arange(13), 1234.5 + np.arange(13)]
)
@pytest.mark.parametrize(
    "later", [[], [pp.StandardScaler()], [SimpleImputer(), pp.MinMaxScaler()]]
)
@pytest.mark.parametrize("own", ["float32", "Float32", "float64"])
def test_a_function_takes_each_pandas_column_in_its_own_type(values, later, own):
    X = pd.DataFrame({"a": values, "b": 1.0})
    model = fit(X, pp.FunctionTransformer(np.log1p), *later, y=np.arange(13))
    tree = Tree.from_json(as_tree(model).to_json())
    rows = pd.DataFrame({"a": np.linspace(values[0], values[-1], 50_000), "b": 1})
    for other in ("float32", "Float32", "float64", "int64"):
        typed = rows.astype({"a": own, "b": other})
        assert np.array_equal(tree.apply(typed), leaf_ids(model, typed)), other


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2749, 3680, 3927, 3942, 7232, 7383])
def test_generated_models_whose_last_bit_or_marker_decides(seed):
    from tests.tree.generated import check

    assert set(check(seed, n_tables=16)) == {"right"}


def test_a_robust_scaler_does_not_centre_sparse_rows():
    X = 10.0 + CODES[:, np.newaxis]
    model, rows = fit(X, pp.RobustScaler()), sparse.csr_matrix(X - 12)
    assert len(set(leaf_ids(model, rows))) > 1
    assert np.array_equal(as_tree(model).apply(rows), leaf_ids(model, rows))


@pytest.mark.parametrize("kind", [pl.Date, pl.Datetime("us"), pl.Datetime("ns")])
def test_a_missing_polars_time_beside_text_is_none(kind):
    days = pl.Series([datetime.date(2024, 1, 1 + code) for code in CODES]).cast(kind)
    X = pl.DataFrame({"text": ["a"] * len(days), "day": days})
    imputer = SimpleImputer(strategy="most_frequent")
    model = fit(X, imputer, pp.OneHotEncoder(handle_unknown="ignore"))
    rows = X.with_columns(days.clone().scatter(0, None).alias("day"))
    assert leaf_ids(model, rows)[0] != leaf_ids(model, X)[0]
    assert np.array_equal(as_tree(model).apply(rows), leaf_ids(model, rows))


def test_a_scaler_beside_a_selector_widens_polars_floats():
    X = pl.DataFrame({"a": 1.7e9 + 128 * np.arange(0, 26, 2.0)})
    union = make_union(VarianceThreshold(), pp.MaxAbsScaler())
    model = fit(X, union, pp.StandardScaler(), y=np.arange(13))
    rows = pl.DataFrame({"a": 1.7e9 + 128 * np.arange(26.0)}).cast(pl.Float32)
    assert np.array_equal(as_tree(model).apply(rows), leaf_ids(model, rows))
