"""Trees read from LightGBM and XGBoost reach the libraries' own leaves."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_treestab import (
    RegionEncoder,
    StabilityCV,
    Tree,
    make_stability_scorer,
    pairwise_stability,
)
from sklearn_treestab.metrics import pairwise_regions
from sklearn_treestab.tree import as_trees, leaf_ids
from tests.trees import COLORS, mixed_frame

lgb = pytest.importorskip("lightgbm")
xgb = pytest.importorskip("xgboost")


def light(kind=lgb.LGBMClassifier, **params):
    small = {"min_data_per_group": 5, "cat_smooth": 1, "min_child_samples": 5}
    return kind(n_estimators=5, verbose=-1, n_jobs=1, random_state=0, **small | params)


def extreme(kind=xgb.XGBClassifier, **params):
    return kind(**{"n_estimators": 5, "enable_categorical": True, "n_jobs": 1} | params)


def frame(seed=0, gaps=True):
    X, y = mixed_frame(seed=seed, gaps=gaps)
    X["color"] = pd.Categorical(X.color, COLORS[::-1])
    X["code"] = pd.Categorical((X.income.fillna(0) // 9000 % 5 * 10).astype(int))
    X["age"] -= 50
    return X.rename(columns={"age": "years over 50"}), (y == "yes") * 1


def own_leaves(model, X):
    if isinstance(model, lgb.LGBMModel):
        return model.booster_.predict(X, pred_leaf=True)
    return model.apply(X)


def assert_same_leaves(model, X, expected=None):
    expected = (own_leaves(model, X) if expected is None else expected).reshape(
        X.shape[0], -1
    )
    trees = as_trees(model)
    assert np.array_equal(leaf_ids(model, X), expected)
    assert np.array_equal(np.transpose([tree.apply(X) for tree in trees]), expected)
    assert all(Tree.from_json(tree.to_json()) == tree for tree in trees)
    return trees


MODELS = {
    "lightgbm": light,
    "lightgbm, zeros missing": lambda: light(zero_as_missing=True),
    "lightgbm, no missing": lambda: light(use_missing=False),
    "lightgbm, one leaf": lambda: light(min_child_samples=999),
    "xgboost": extreme,
    "xgboost, subsets": lambda: extreme(max_cat_to_onehot=1),
    "xgboost, marker": lambda: extreme(missing=-1.0),
    "xgboost, dart": lambda: extreme(booster="dart"),
    "xgboost, one tree": lambda: extreme(n_estimators=1),
    "xgboost, forest": lambda: extreme(num_parallel_tree=2, subsample=0.7),
}


@pytest.mark.filterwarnings("ignore:.*booster=dart")
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("gaps", [False, True])
def test_categories_and_missing_values(name, gaps):
    model = MODELS[name]().fit(*frame(gaps=gaps))
    assert_same_leaves(model, frame(seed=1)[0])


@pytest.mark.parametrize(
    "model",
    [
        light(),
        extreme(),
        extreme(tree_method="exact", gamma=4, enable_categorical=False),
    ],
)
def test_on_and_beside_every_cut_with_three_classes(model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2)).round(1)
    model.fit(X, np.digitize(X.sum(axis=1) + rng.normal(size=300), [-1, 1]))
    nodes = [tree._nodes for tree in as_trees(model)]
    cuts = np.concatenate(
        [[n.threshold[n.splits], n.bound[n.splits]] for n in nodes], 1
    ).ravel()
    cuts = cuts[abs(cuts) > 1e-30]
    values = np.concatenate(
        [cuts, np.nextafter(cuts, -9), np.nextafter(cuts, 9), [0] * 99]
    )
    probe = rng.choice(values, (5000, 2))
    assert len(assert_same_leaves(model, probe)) == 15


@pytest.mark.parametrize("model", [light(lgb.LGBMRegressor), extreme(xgb.XGBRegressor)])
def test_leaf_values_sum_to_the_prediction(model):
    X, y = frame()
    rest = model.fit(X, y).predict(X) - sum(tree.predict(X) for tree in as_trees(model))
    assert np.ptp(rest) < 1e-6  # only the base score is left


@pytest.mark.parametrize("make", [light, extreme])
def test_sparse_rows(make):
    X = sparse.random(400, 4, density=0.5, format="csr", random_state=0)
    X.data -= 0.5
    assert_same_leaves(make().fit(X, np.ravel(X.sum(axis=1) > 0.1) * 1), X)


@pytest.mark.parametrize("make", [light, extreme])
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_behind_a_pipeline(make, is_sparse):
    X, y = frame()
    columns = make_column_transformer(
        (OneHotEncoder(), ["color", "size"]),
        ("passthrough" if is_sparse else StandardScaler(), ["years over 50"]),
        sparse_threshold=float(is_sparse),
    )
    model = make_pipeline(columns, make()).fit(X, y)
    assert_same_leaves(model, X, own_leaves(model[-1], columns.transform(X)))


@pytest.mark.parametrize("make", [light, extreme])
def test_categories_beyond_ascii_and_as_codes(make):
    codes = np.arange(300) % 4
    X = pd.DataFrame(
        {"city": pd.Categorical.from_codes(codes, ["Åre", "Köln", "Oslo", "東京"])}
    )
    model = make().fit(X, codes % 2)
    if make is extreme and tuple(map(int, xgb.__version__.split(".")[:2])) < (3, 4):
        with pytest.raises(ValueError, match="garbles"):
            as_trees(model)
    else:
        rules = assert_same_leaves(model, X)[0].rules()
        assert any("Köln" in rule or "Åre" in rule for rule in rules)
    if make is light:
        model = light().fit(codes[:, None], codes % 2, categorical_feature=[0])
    else:
        model = extreme(feature_types=["c"]).fit(codes[:, None], codes % 2)
    assert_same_leaves(model, np.array([[0], [1], [2], [3], [np.nan]]))


@pytest.mark.filterwarnings("ignore:The argument 'eval_set'")
def test_early_stopping_and_bare_boosters():
    (X, y), (X_test, y_test) = frame(), frame(seed=1)
    stop = {"eval_set": [(X_test, 1 - y_test)]}
    first = light().fit(X, y, **stop, callbacks=[lgb.early_stopping(2, verbose=False)])
    second = extreme(early_stopping_rounds=2).fit(X, y, **stop, verbose=False)
    for model in (first, second):
        assert len(assert_same_leaves(model, X)) == 1
    reloaded = lgb.Booster(model_str=light().fit(X, y).booster_.model_to_string())
    assert_same_leaves(reloaded, X, reloaded.predict(X, pred_leaf=True))
    model = extreme().fit(X, y)
    assert_same_leaves(model.get_booster(), X, model.apply(X))
    for booster in (reloaded, model.get_booster()):
        expected = pairwise_regions(leaf_ids(booster, X))
        assert np.array_equal(pairwise_stability(booster, X), expected)


def test_lightgbm_is_not_given_reordered_columns():
    X, y = frame()
    model, backwards = light().fit(X, y), X[X.columns[::-1]]
    assert np.array_equal(leaf_ids(model, backwards), own_leaves(model, X))
    renamed = backwards.rename(columns={"income": "other"})
    with pytest.raises(ValueError, match="same order"):
        leaf_ids(model, renamed)
    with pytest.raises(ValueError, match="same order"):
        pairwise_stability([model, model], renamed, measure="agreement")


def test_models_whose_trees_cannot_be_read():
    X, y = frame()
    ordered = X.assign(color=X.color.cat.as_ordered())
    with pytest.raises(ValueError, match="ordered"):
        as_trees(light().fit(ordered, y))
    with pytest.raises(ValueError, match="linear leaves"):
        as_trees(light(linear_tree=True).fit(X, y))


@pytest.mark.parametrize("make", [light, extreme])
def test_whole_boosters_are_compared_by_predictions(make):
    X, y = frame()
    with pytest.raises(ValueError, match=r"is an ensemble.*These apply: .*agreement"):
        StabilityCV(make(), measures="adjusted_region").fit(X, y)
    table = StabilityCV(make(), n_repeats=3, measures="all").fit(X, y).summary_
    assert 0.6 < table["mean"][table["measure"] == "agreement"].item() < 1
    scorer = make_stability_scorer("adjusted_agreement")
    assert 0.2 < cross_val_score(make(), X, y, cv=2, scoring=scorer).mean() < 1
    assert RegionEncoder(make()).fit_transform(X, y).sum() == 5 * len(y)
