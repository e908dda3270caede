"""The anchored blends as estimators, with each library, and in the package."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from joblib import parallel_config
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_treestab import AnchoredClassifier as Classifier
from sklearn_treestab import AnchoredRegressor as Regressor
from sklearn_treestab import (
    AnchoredTreeClassifier,
    ReplicatedEstimator,
    StabilityCV,
    as_tree,
    make_stability_scorer,
)
from sklearn_treestab.display import change_report, stability_report
from sklearn_treestab.inspection import changed_rows, importance_stability
from sklearn_treestab.learners import DistilledTreeClassifier
from sklearn_treestab.model_selection import backtest_retraining
from tests.learners.blend.data import encoded, loans, mixed, noisy

LIVE = LogisticRegression().fit(*loans(0))
#: Here debt lowers the risk that it raised before.
X, Y = loans(1, slope=-3)
BLEND = Classifier(noisy().fit(*loans(0)), change_cost=0).fit(*loans(2), seen=False)


@parametrize_with_checks(
    [Classifier(estimator=LogisticRegression(tol=1e-10)), Regressor(estimator=Ridge())]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_without_a_previous_it_is_a_plain_fit():
    own = HistGradientBoostingClassifier(max_iter=3, random_state=0).fit(X, Y)
    model = Classifier().set_params(estimator__max_iter=3).fit(X, Y)
    np.testing.assert_array_equal(model.predict_proba(X), own.predict_proba(X))


def test_a_booster_that_knew_one_class():
    live = Classifier().set_params(estimator__max_iter=9).fit(X, np.ones(600, int))
    assert live.predict(X).all()
    assert Classifier(live).fit(X, Y, seen=False).score(X, Y) > 0.7


def lightgbm(**options):
    kind = pytest.importorskip("lightgbm").LGBMClassifier
    return kind(**{"n_estimators": 15, "verbose": -1, "n_jobs": 1} | options)


def xgboost(**options):
    kind = pytest.importorskip("xgboost").XGBClassifier
    return kind(
        **{"n_estimators": 5, "enable_categorical": True, "n_jobs": 1} | options
    )


def catboost(**options):
    kind = pytest.importorskip("catboost").CatBoostClassifier
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    usual = {"cat_features": ["shop"], "class_weights": {0: 1, 1: 2}}
    return kind(**options or {"iterations": 10, "eta": 0.3, **usual}, **quiet)


LEARNERS = {
    "lightgbm": lightgbm,
    "xgboost": xgboost,
    "catboost": catboost,
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=8, max_depth=3),
    "forest": lambda: encoded(RandomForestClassifier(5, max_depth=4, random_state=0)),
}


@pytest.mark.parametrize("name", LEARNERS)
def test_each_library_with_missing_values_and_a_new_category(name):
    live = LEARNERS[name]().fit(*mixed(0))
    before, new = pickle.dumps(live), mixed(1, "abc", slope=-3)
    with pytest.raises(ValueError, match=r"needs the columns \['age'\]"):
        Classifier(live).fit(new[0].drop(columns="age"), new[1], seen=False)
    new[0].insert(0, "added", 1.0)
    model = clone(Classifier(live)).fit(*new, np.arange(600) % 3, seen=False)
    rows, y = mixed(2, "abc", slope=-3)
    scores = pickle.loads(pickle.dumps(model)).predict_proba(
        rows[rows.columns[::-1]].assign(added=1.0)
    )
    assert roc_auc_score(y, scores[:, 1]) > 0.75
    assert pickle.dumps(live) == before
    clone(Classifier(estimator=LEARNERS[name]()))


@pytest.mark.parametrize("name", LEARNERS)
def test_other_columns_and_their_order_change_nothing(name):
    live, (rows, y) = LEARNERS[name]().fit(*mixed(0)), mixed(1, slope=-3)
    wide = rows.assign(paid=y, day=pd.Timestamp("2020-01-01")).iloc[:, ::-1]
    plain, model = (Classifier(live).fit(one, y, seen=False) for one in (rows, wide))
    assert model.step_ > 0
    np.testing.assert_array_equal(model.predict_proba(wide), plain.predict_proba(rows))
    model = Classifier(live, new_columns=["paid"]).fit(wide, y, seen=False)
    assert model.score(wide, y) == 1


def test_eval_set_gets_the_columns_of_the_refit():
    learner = xgboost(n_estimators=50, early_stopping_rounds=2)
    live = learner.fit(*loans(0), eval_set=[loans(3)], verbose=False)

    def update(widen):
        rows, y = loans(4, slope=-3)
        params = {"eval_set": [(widen(rows), y)], "verbose": False}
        return Classifier(live).fit(widen(X), Y, seen=False, **params).predict_proba(X)

    wide = update(lambda rows: rows.assign(id=1).iloc[:, ::-1])
    np.testing.assert_array_equal(wide, update(pd.DataFrame))


def test_an_ignored_column_stays_out_of_later_versions_and_of_a_student():
    def picking(*columns, **options):
        step = make_column_transformer(("passthrough", list(columns)), **options)
        return make_pipeline(step, LogisticRegression())

    def update(previous, estimator=None, **options):
        return Classifier(previous, estimator, **options).fit(wide, Y, seen=False)

    wide, (old, y) = X.assign(paid=Y), loans(0)
    live = picking(0, 1).fit(old.assign(paid=y), y)
    for model in (update(live), update(live, LogisticRegression())):
        assert update(model, change_cost=0).score(wide, Y) < 0.9
        rows = wide.assign(paid=model.predict(wide), copy=model.predict(wide))
        student = DistilledTreeClassifier(FrozenEstimator(model), max_depth=1)
        assert "debt" in str(as_tree(student.fit(rows, Y)))
    assert update(live, picking("debt", "paid")).score(wide, Y) == 1
    with pytest.raises(ValueError, match=r"\['noise', 'paid'\].*new_columns"):
        update(live, picking("debt", remainder="passthrough"))
    with pytest.raises(ValueError, match=r"needs the columns \['age'\]"):
        Classifier(picking("age").fit(old[["age"]], y)).fit(X[["debt"]], Y, seen=False)


def test_xgboost_takes_a_new_category_as_missing():
    def frame(rows):
        shop = [None if one != one else one for one in rows.shop]
        return pl.DataFrame({"debt": rows.debt.to_numpy(), "shop": shop}).cast(
            {"shop": pl.Enum(rows.shop.cat.categories.tolist())}
        )

    for convert in (pd.DataFrame, frame):
        old, (rows, y) = mixed(0)[0], mixed(1, "abc")
        live = xgboost().fit(convert(old), old.shop == "a")
        model = Classifier(live, max_churn=0, churn_tolerance=0)
        model.fit(convert(rows), y > 0, seen=False)
        blank = rows.assign(shop=rows.shop.cat.remove_categories("c"))
        np.testing.assert_array_equal(
            model.predict_proba(convert(rows)), live.predict_proba(convert(blank))
        )


@pytest.mark.parametrize("make", [lightgbm, xgboost])
def test_a_native_booster_is_the_same_previous_as_its_wrapper(make):
    live, new = make().fit(*mixed(0)), mixed(1, slope=1)
    booster = live.booster_ if make is lightgbm else live.get_booster()
    ours, theirs = (
        Classifier(one, make()).fit(*new, seen=False) for one in (booster, live)
    )
    assert 0 < ours.step_ < 1
    ours = pickle.loads(pickle.dumps(ours))
    np.testing.assert_allclose(
        ours.predict_proba(new[0]), theirs.predict_proba(new[0]), atol=1e-5
    )
    with pytest.raises(ValueError, match="Booster, which cannot be fitted again"):
        Classifier(booster).fit(*new, seen=False)
    with pytest.raises(ValueError, match="Use AnchoredClassifier"):
        Regressor(booster, Ridge()).fit(*new, seen=False)


def test_eval_set_reaches_every_fit_and_rounds_stay_without_it():
    learner = xgboost(n_estimators=200, early_stopping_rounds=2)
    live = learner.fit(*loans(0), eval_set=[loans(3)], verbose=False)
    params = {"eval_set": [loans(4, slope=-3)], "verbose": False}
    stopped = Classifier(live).fit(X, Y, seen=False, **params)
    assert stopped.estimators_[-1].best_iteration < 50
    fixed = Classifier(live).fit(X, Y, seen=False)
    assert fixed.estimators_[-1].n_estimators == live.best_iteration + 1
    fixed = Classifier(stopped, change_cost=0).fit(*loans(5), seen=False)
    assert (
        fixed.estimators_[-1].n_estimators == stopped.estimators_[-1].best_iteration + 1
    )


def test_catboost_keeps_its_rounds_without_an_eval_set():
    learner = catboost(iterations=300, depth=4, early_stopping_rounds=2)
    live = learner.fit(*loans(0), eval_set=loans(3, n=40))
    assert live.tree_count_ < 200
    refit = Classifier(live).fit(X, Y, seen=False).estimators_[-1]
    assert refit.get_best_iteration() is None
    assert refit.tree_count_ == live.tree_count_
    assert refit.learning_rate_ == live.learning_rate_


def test_a_backtest_keeps_the_rounds_of_a_booster_that_stopped_early():
    learner = xgboost(n_estimators=50, early_stopping_rounds=2)
    live = learner.fit(*loans(0), eval_set=[loans(3)], verbose=False)
    ours, fixed = (
        backtest_retraining(one, X, Y, periods=np.arange(600) // 200)["mean_shift"]
        for one in (live, xgboost(n_estimators=live.best_iteration + 1))
    )
    np.testing.assert_array_equal(ours, fixed)


@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray])
@pytest.mark.parametrize("key", ["cat_features", "categorical_feature"])
def test_categorical_columns_that_were_given_to_fit_stay(key, form):
    def make():
        return catboost(iterations=10, eta=0.3) if key == "cat_features" else lightgbm()

    old, y = loans(0)
    old, rows = (form((one * [100, 100, 9]).astype(int)) for one in (old, X))
    live, params = make().fit(old, y, **{key: [2]}), {key: [2]}
    expected = make().fit(rows, Y, **params).predict_proba(rows)
    for again in ({}, params):
        refit = Classifier(live).fit(rows, Y, seen=False, **again).estimators_[-1]
        np.testing.assert_array_equal(refit.predict_proba(rows), expected)


def test_lightgbm_keeps_coded_categories_beside_those_of_a_frame():
    (old, y), (new, z) = mixed(0), mixed(1, slope=-3)
    old, new = (one.assign(noise=(9 * one.noise).astype(int)) for one in (old, new))
    live, expected = (
        make_pipeline(lightgbm()).fit(*one, lgbmclassifier__categorical_feature=[2, 3])
        for one in ((old, y), (new, z))
    )
    refit = Classifier(live).fit(new, z, seen=False).estimators_[-1]
    np.testing.assert_array_equal(refit.predict_proba(new), expected.predict_proba(new))


def test_a_backtest_of_a_blend_keeps_to_its_columns():
    stored = pickle.loads(pickle.dumps(BLEND))
    for model in (Classifier(LIVE), stored):
        narrow, wide = (
            backtest_retraining(model, one, Y, periods=np.arange(600) // 200)["score"]
            for one in (X, X.assign(paid=Y))
        )
        np.testing.assert_array_equal(narrow, wide)


def test_xgboost_needs_every_class():
    live = xgboost().fit(X, np.arange(600) % 3)
    with pytest.raises(ValueError, match=r"no row of the classes \[1\].*seen"):
        Classifier(live).fit(X, 2 * Y, seen=False)


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_the_end_of_a_pipeline(routing):
    weights = 1 + 4 * Y
    expected = make_pipeline(StandardScaler(), LogisticRegression())
    expected.fit(X, Y, logisticregression__sample_weight=weights)
    with config_context(enable_metadata_routing=routing):
        learner = clone(expected)
        if routing:
            learner[0].set_fit_request(sample_weight=False)
            learner[1].set_fit_request(sample_weight=True)
        model = Classifier(LIVE, learner).fit(X, Y, weights, seen=False)
    np.testing.assert_allclose(model.estimators_[-1][1].coef_, expected[1].coef_)


def test_weights_reach_the_members_of_a_vote():
    model = Regressor(estimator=VotingRegressor([("a", Ridge())])).fit(X, Y, 1 + 4 * Y)
    np.testing.assert_allclose(
        model.predict(X), Ridge().fit(X, Y, 1 + 4 * Y).predict(X)
    )


@pytest.mark.parametrize("routing", [False, True])
def test_searches(routing):
    grid = {"change_cost": [np.inf, 1], "estimator__tol": [1e-3, 1e-4]}
    with config_context(enable_metadata_routing=routing):
        model = Classifier(LIVE)
        model = model.set_fit_request(seen=True) if routing else model
        search = GridSearchCV(model, grid, cv=2, error_score="raise")
        search.fit(X, Y, seen=np.arange(600) % 5 == 0)
    assert search.best_params_["change_cost"] == 1
    assert search.best_estimator_.previous is LIVE
    following = Classifier(search).fit(*loans(2, slope=-3), seen=False)
    assert {type(one) for one in following.estimators_} == {LogisticRegression}


def test_a_stability_scorer_needs_replicas_that_were_told_seen():
    scorer, model = (
        make_stability_scorer("agreement"),
        Classifier(LIVE, change_cost=np.inf),
    )
    with pytest.raises(ValueError, match="Wrap the model in ReplicatedEstimator"):
        scorer(BLEND, X, Y)
    assert scorer(ReplicatedEstimator(model).fit(X, Y, seen=False), X, Y) > 0.9


def test_a_search_by_groups_as_the_learner():
    search = GridSearchCV(LogisticRegression(), {"tol": [9, 1e-4]}, cv=GroupKFold(2))
    model = Classifier(LIVE, search).fit(X, Y, seen=False, groups=np.arange(600) // 3)
    assert model.estimators_[-1].best_params_ == {"tol": 1e-4}


def test_the_same_data_in_other_forms(container):
    def update(convert, label, **options):
        (old, y), (new, z) = loans(0), loans(1, slope=1)
        live = noisy().fit(convert(old), label(y))
        model = Classifier(live, **options).fit(convert(new), label(z), seen=False)
        return model.predict_proba(convert(new))

    with parallel_config("threading"):
        other = update(container, lambda y: [["no", "yes"][k] for k in y], n_jobs=2)
    np.testing.assert_allclose(other, update(np.asarray, np.asarray))


def test_trees_as_previous():
    tree = AnchoredTreeClassifier(estimator=noisy(max_depth=2)).fit(*loans(0))
    for live in (tree, as_tree(tree)):
        assert Classifier(live).fit(X, Y, seen=False).score(X, Y) > 0.7


def test_the_package_takes_a_blend_as_any_fitted_model():
    rows, y = loans(3)
    assert len(BLEND.estimators_) == 2
    model = pickle.loads(pickle.dumps(BLEND))
    moved = changed_rows(BLEND.previous, model, rows)
    flips = np.sum(BLEND.previous.predict(rows) != BLEND.predict(rows))
    assert len(next(iter(moved.values()))) == flips > 0
    assert "two refits differ" in change_report(BLEND, model, rows, y).to_html()
    student = DistilledTreeClassifier(FrozenEstimator(model), max_depth=3).fit(rows, y)
    assert np.mean(student.predict(rows) == model.predict(rows)) > 0.85
    evaluation = StabilityCV(BLEND, n_repeats=2).fit(rows, y, seen=False)
    features = importance_stability(evaluation).features
    assert features["feature"][features["holds"]][0] == "debt"
    assert "debt" in stability_report(evaluation).to_html()


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (Classifier(LIVE), {"seen": None}, "seen is required.*seen=False"),
        (Classifier(LIVE), {"seen": True}, "no new rows"),
        (Classifier(LIVE), {"seen": Y > 0, "sample_weight": Y}, "no new rows"),
        (Classifier(LIVE), {"seen": [True]}, "seen and X differ in length"),
        (Classifier(LIVE), {"groups": [1]}, "groups and X differ in length"),
        (Classifier(LIVE), {"groups": Y * 0}, "too few to judge a refit"),
        (Classifier(LIVE), {"y": Y * 0}, "one class"),
        (Regressor(Ridge().fit(X, Y)), {"y": Y * 0}, "one class or value"),
        (Classifier(LIVE), {"y": Y + 1}, "another task, or the labels are spelled"),
        (Classifier(LIVE), {"X": X[["debt", "noise"]]}, r"needs the columns \['age'\]"),
        (Classifier(BLEND), {"X": X[["debt", "age"]]}, "A member of previous needs"),
        (Classifier(LinearSVC().fit(X, Y)), {}, "no predict_proba.*Calibrated"),
        (Classifier(LIVE, LinearSVC()), {}, "estimator is .* no predict_proba"),
        (Classifier(LinearRegression().fit(X, Y)), {}, "Use AnchoredRegressor"),
        (Regressor(LIVE), {}, "Use AnchoredClassifier"),
        (Classifier(LogisticRegression()), {}, "previous is not fitted"),
        (Classifier("model.pkl"), {}, "Load the model first"),
        (Classifier(LIVE, FrozenEstimator(LIVE)), {}, "frozen"),
        (Classifier(LIVE, LogisticRegression), {}, "got a class"),
        (
            Classifier(LIVE, KNeighborsClassifier()),
            {"sample_weight": Y + 1},
            "not take",
        ),
        (Classifier(LIVE, change_cost=-1), {}, "change_cost must be"),
        (Classifier(LIVE, max_churn=2), {}, "max_churn must be"),
        (Classifier(LIVE, max_members=0), {}, "max_members must be"),
        (Classifier(BLEND, max_members=1, max_churn=0), {}, "cannot be kept"),
        (pickle.loads(pickle.dumps(BLEND)), {}, "does not keep previous"),
    ],
)
def test_bad_input(model, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        clone(model).fit(**{"X": X, "y": Y, "seen": False} | arguments)


@pytest.mark.parametrize("name", ["init_score", "base_margin", "last__baseline"])
@pytest.mark.parametrize("previous", [None, LIVE])
def test_an_offset_for_each_row_is_refused(previous, name):
    with pytest.raises(ValueError, match=f"{name} cannot be used"):
        Classifier(previous).fit(X, Y, seen=False, **{name: np.ones(len(Y))})
