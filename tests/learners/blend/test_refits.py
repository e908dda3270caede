"""Each way to refit a live model must fit the learner that made it, on like data."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context, ensemble
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_treestab import AnchoredClassifier as Classifier
from sklearn_treestab import AnchoredRegressor as Regressor
from sklearn_treestab import AnchoredTreeClassifier, StabilityCV
from sklearn_treestab.display import change_report
from sklearn_treestab.inspection import changed_rows
from sklearn_treestab.model_selection import backtest_retraining
from sklearn_treestab.model_selection._refit import bootstrap_clones
from sklearn_treestab.tree._read._wrappers import unwrap
from sklearn_treestab.utils._estimators import take_params
from tests.learners.blend.data import encoded, loans, mixed, noisy

X, Y = loans(1, n=900)
PERIODS = np.arange(900) // 300


def booster(library, **options):
    if library == "histogram":
        return ensemble.HistGradientBoostingClassifier(**{"max_iter": 5} | options)
    module, options = pytest.importorskip(library), {"n_estimators": 5} | options
    if library == "lightgbm":
        return module.LGBMClassifier(n_jobs=1, verbose=-1, **options)
    if library == "xgboost":
        return module.XGBClassifier(n_jobs=1, enable_categorical=True, **options)
    return module.CatBoostClassifier(
        thread_count=1, verbose=0, allow_writing_files=False, **options
    )


def scores(model, rows=X, y=Y, **options):
    table = backtest_retraining(
        model, rows, y, periods=PERIODS, scoring="neg_log_loss", **options
    )
    return table["score"]


@pytest.mark.parametrize(
    "kind",
    [
        *(ensemble.RandomForestClassifier, ensemble.RandomForestRegressor),
        *(ensemble.ExtraTreesClassifier, ensemble.GradientBoostingRegressor),
        *(ensemble.AdaBoostClassifier, ensemble.BaggingClassifier),
    ],
)
def test_a_chain_on_dataframes_equals_one_on_arrays(kind):
    learner, found = kind(n_estimators=5, random_state=0), []
    anchored = Classifier if is_classifier(learner) else Regressor
    y = Y ^ (PERIODS == 1)  # the risk turns round twice
    for rows in (X, X.to_numpy()):
        model = clone(learner).fit(rows[:300], y[:300])
        for new in (PERIODS == 1, PERIODS == 2):
            model = anchored(model, change_cost=0).fit(rows[new], y[new], seen=False)
            model = pickle.loads(pickle.dumps(model))
        assert model.step_ > 0
        found.append(model.predict(rows))
    np.testing.assert_array_equal(*found)


@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
def test_rounds_that_a_callback_chose_are_kept_everywhere():
    stop = pytest.importorskip("lightgbm").early_stopping(2, verbose=False)
    live = booster("lightgbm", n_estimators=60, learning_rate=0.3)
    live.fit(*loans(0), eval_set=[loans(2)], callbacks=[stop])
    rounds = live.best_iteration_
    assert rounds < 30
    expected = scores(clone(live).set_params(n_estimators=rounds))
    np.testing.assert_array_equal(scores(live), expected)
    np.testing.assert_array_equal(scores(Classifier(live)), expected)
    assert StabilityCV(live, n_repeats=2).fit(X, Y).estimator_.n_estimators_ == rounds
    assert Classifier(live)._learner().n_estimators == rounds


@pytest.mark.skipif(
    "X_val" not in (ensemble.HistGradientBoostingClassifier.fit.__doc__ or ""),
    reason="this scikit-learn takes no X_val",
)
def test_histogram_boosting_keeps_the_rounds_that_given_rows_chose():
    rows = dict(zip(("X_val", "y_val"), loans(2), strict=True))
    live = booster(
        "histogram", max_iter=90, early_stopping=True, validation_fraction=None
    ).fit(*loans(0), **rows)
    model = Classifier(live, change_cost=0).fit(*loans(1, slope=-3), seen=False)
    assert model.estimators_[-1].n_iter_ == live.n_iter_ < 90
    assert Classifier(live).fit(X, Y, seen=False, **rows).estimator_.max_iter == 90


def test_rows_to_stop_by_are_never_sliced():
    keys = "eval_set", "m__X_val", "y_val", "sample_weight_val", "sample_weight"
    found = take_params(dict.fromkeys(keys, np.arange(4)), np.arange(2), 4)
    assert [len(one) for one in found.values()] == [4, 4, 4, 4, 2]


SHOPS = X.assign(shop=(X.debt * 6).astype(int) * 5 % 6).drop(columns="debt")


def categorical_in(model):
    columns = unwrap(model).core.booster_.dump_model()["feature_infos"]
    return [name for name, one in columns.items() if one["values"]]


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("wrapper", [None, "pipeline", "search"])
@pytest.mark.parametrize("grade", [None, "ordered", "left out", "constant", "named"])
def test_categorical_columns_given_to_lightgbms_fit_are_kept(grade, wrapper, routing):
    rows, told = SHOPS.copy(), ["shop"] + ["grade"] * (grade in ("constant", "named"))
    if grade:
        codes = np.arange(900) % (1 if grade == "constant" else 7)
        rows["grade"] = pd.Categorical(codes, ordered=grade == "ordered")
    live, key = booster("lightgbm"), "categorical_feature"
    if wrapper == "pipeline":
        live = Pipeline([("same", FunctionTransformer()), ("m", live)])
        key = f"m__{key}"
    elif wrapper == "search":
        live = GridSearchCV(live, {"num_leaves": [4]}, cv=2)
    live.fit(rows, Y, **{key: told})
    with config_context(enable_metadata_routing=routing):
        refits = (
            Classifier(live).fit(rows, 1 - Y, seen=False).estimators_[-1],
            StabilityCV(live, n_repeats=2).fit(rows, Y).estimator_,
            bootstrap_clones(live, rows, Y, None, None, 1, 0)[0][0],
        )
    assert "shop" in categorical_in(live)
    assert (refits[0].predict(rows) != live.predict(rows)).mean() > 0.5
    assert [categorical_in(one) for one in refits] == [categorical_in(live)] * 3


def test_categorical_columns_are_not_taken_by_place_from_another_order():
    live = booster("lightgbm").fit(SHOPS, Y, categorical_feature=["shop"])
    rows, job = SHOPS[["shop", "age", "noise"]], StabilityCV(live, n_repeats=2)
    with pytest.raises(ValueError, match=r"another order.*categorical_feature"):
        job.fit(rows, Y)
    job.fit(rows, Y, categorical_feature=["shop"])
    assert categorical_in(job.estimator_) == ["shop"]


def test_a_blend_hands_on_the_categorical_columns_given_to_its_fit():
    first = Classifier(estimator=booster("lightgbm"))
    first.fit(SHOPS, Y, categorical_feature=["shop"])
    second = Classifier(first).fit(SHOPS, 1 - Y, seen=False)
    assert second.step_ > 0
    assert categorical_in(second.estimators_[-1]) == ["shop"]


def test_categorical_columns_given_to_catboosts_fit_are_kept_everywhere():
    rows, y = mixed(1, n=900)
    live = booster("catboost").fit(rows, y, cat_features=["shop"])
    told = booster("catboost", cat_features=["shop"])
    np.testing.assert_array_equal(scores(live, rows, y), scores(told, rows, y))
    refit = StabilityCV(live, n_repeats=2).fit(rows, y).estimator_
    assert refit.get_cat_feature_indices() == [3]
    first = Classifier(estimator=booster("catboost"))
    first.fit(rows, y, cat_features=["shop"])
    second = Classifier(first).fit(rows, 1 - y, seen=False)
    assert second.estimators_[-1].get_cat_feature_indices() == [3]


def test_xgboost_from_its_own_file_needs_its_settings(tmp_path):
    live = booster("xgboost", scale_pos_weight=4).fit(*loans(0))
    live.save_model(path := tmp_path / "model.json")
    (loaded := type(live)()).load_model(path)
    for job in (Classifier(loaded).fit, StabilityCV(loaded).fit):
        with pytest.raises(ValueError, match=r"load_model.*as estimator"):
            job(X, Y)
    told, whole = (
        Classifier(one, live).fit(X, Y, seen=False) for one in (loaded, live)
    )
    np.testing.assert_array_equal(told.predict_proba(X), whole.predict_proba(X))


def test_xgboost_with_its_own_base_score_is_not_taken_for_a_loaded_one():
    live = booster("xgboost", n_estimators=None, base_score=0.5, booster="gbtree")
    model = Classifier(live.fit(*loans(0))).fit(X, Y, seen=False)
    assert model.estimator_.base_score == 0.5


def test_a_quantile_may_be_an_array():
    learner = pytest.importorskip("xgboost").XGBRegressor(
        objective="reg:quantileerror", quantile_alpha=np.array([0.9]), n_estimators=3
    )
    model = Regressor(learner.fit(X, X.debt + Y)).fit(X, X.age + Y, seen=False)
    assert model._treestab_blend().scale.quantile == 0.9


@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "histogram", "encoder"])
def test_an_update_refuses_a_respelled_category(library):
    learner = encoded(noisy()) if library == "encoder" else booster(library)
    blend = Classifier(learner.fit(*mixed(0))).fit(*mixed(1, "abc"), seen=False)
    for previous in (learner, blend):
        with pytest.raises(ValueError, match=r"'shop'.*'A' where previous has 'a'"):
            Classifier(previous).fit(*mixed(2, "Ab"), seen=False)


def test_a_pipeline_that_respells_categories_itself_is_updated():
    def lower(rows):
        return rows.assign(shop=rows.shop.str.lower().astype("category"))

    for learner in (encoded(noisy()), booster("histogram")):
        live = make_pipeline(FunctionTransformer(lower), learner).fit(*mixed(0))
        a, b = (
            Classifier(live).fit(*mixed(1, one), seen=False) for one in ("ab", "Ab")
        )
        rows = mixed(2)[0]
        np.testing.assert_array_equal(a.predict_proba(rows), b.predict_proba(rows))


def test_a_category_that_the_live_model_refuses_is_named():
    live, (rows, y) = encoded(noisy()).fit(*mixed(0)), mixed(1, "abc")
    model = Classifier(live).fit(rows, y, seen=False)
    with pytest.raises(ValueError, match=r"'shop'.*encoder of before.*'c'.*leave"):
        changed_rows(live, model, rows)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([0, 1], [-1, 1]),
        ([0, 1], [1, 2]),
        ([0, 1, 2], [1, 2, 3]),
        (["bad", "fair", "good"], ["Bad", "fair", "good"]),
    ],
)
def test_recoded_classes_are_refused(old, new):
    codes = (X.debt * len(old)).astype(int)
    live, y = LogisticRegression().fit(X, np.take(old, codes)), np.take(new, codes)
    with pytest.raises(ValueError, match="Code the target in one way"):
        change_report(live, live, X, y)
    with pytest.raises(ValueError, match="Relabel y"):
        Classifier(live).fit(X, y, seen=False)
    with pytest.raises(ValueError, match="Relabel y"):
        AnchoredTreeClassifier(noisy().fit(X, np.take(old, codes))).fit(X, y)


def test_rows_of_weight_0_count_nowhere_in_a_backtest():
    kept = np.arange(900) % 10 > 0
    y, params = np.where(kept, X.debt + Y, -999), {"sample_weight": 1.0 * kept}
    found = backtest_retraining(Ridge(), X, y, periods=PERIODS, params=params)
    expected = backtest_retraining(Ridge(), X[kept], y[kept], periods=PERIODS[kept])
    assert expected["changed_rows"].any()
    for key in ("n_rows", "score", "changed_rows", "mean_shift"):
        np.testing.assert_allclose(found[key], expected[key], atol=1e-12)
