import numpy as np
import pandas as pd
import polars as pl
import pytest
from joblib import parallel_config
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor

from sklearn_treestab import Tree, adjusted_region_score, as_tree
from sklearn_treestab.learners import (
    AnchoredClassifier,
    AnchoredTreeClassifier,
    C45Classifier,
)
from sklearn_treestab.model_selection import backtest_retraining
from sklearn_treestab.model_selection._backtest import _share_kept
from tests.model_selection.common import tree
from tests.trees import cut, leaf

_rng = np.random.default_rng(0)
X = _rng.random((1000, 3))
PERIODS = _rng.permutation(1000) % 5
#: From period 2 on, the outcome follows another column.
Y = (np.where(PERIODS < 2, X[:, 0], X[:, 1]) > 0.5) ^ (_rng.random(1000) < 0.15)
WEIGHTS = _rng.integers(3, size=1000)
GROUPS = _rng.integers(200, size=1000)
TREE = tree(max_depth=2)
POLICIES = ["never retrain", "refresh leaves", "refit", "anchored, cost 1"]


def backtest(estimator=TREE, X=X, y=Y, **options):
    options = {"periods": PERIODS} | options
    return pd.DataFrame(backtest_retraining(estimator, X, y, **options))


@pytest.fixture(scope="module")
def table():
    return backtest(window=1)


@pytest.mark.parametrize(
    ("window", "gap", "seen", "scored"),
    [
        (None, 0, [[0], [0, 1], [0, 1, 2], [0, 1, 2, 3]], [2, 3, 4]),
        (2, 1, [[0], [0, 1], [1, 2]], [3, 4]),
    ],
)
def test_it_equals_a_loop_by_hand(window, gap, seen, scored):
    def fit(model, periods):
        rows = np.isin(PERIODS, periods)
        told = {"seen": PERIODS[rows] < periods[-1], "groups": GROUPS[rows]}
        told = told if hasattr(model, "previous") else {}
        return model.fit(X[rows], Y[rows], sample_weight=WEIGHTS[rows], **told)

    steps = {
        "never retrain": lambda old, periods: old,
        "refit": lambda old, periods: fit(tree(max_depth=2), periods),
    }
    for name, cost in (
        ("refresh leaves", np.inf),
        ("anchored, cost 0", 0),
        ("anchored, cost 1", 1),
    ):
        steps[name] = lambda old, periods, cost=cost: fit(
            AnchoredTreeClassifier(old, change_cost=cost), periods
        )
    options = {"scoring": "roc_auc", "params": {"sample_weight": WEIGHTS}}
    table = backtest(
        window=window, gap=gap, change_costs=[0, 1], groups=GROUPS, **options
    )
    assert len(table) == len(steps) * len(scored)
    for policy, step in steps.items():
        old = fit(tree(max_depth=2), seen[0])
        own = table[table.policy == policy].itertuples()
        for row, periods, period in zip(own, seen[1:], scored, strict=True):
            new = step(old, periods)
            rows, y, w = (one[period == PERIODS] for one in (X, Y, WEIGHTS))
            p, q = (model.predict_proba(rows)[:, 1] for model in (old, new))
            assert (row.period, row.trained_until) == (period, periods[-1])
            assert row.score == pytest.approx(roc_auc_score(y, q, sample_weight=w))
            moved = old.predict(rows) != new.predict(rows)
            assert row.changed_rows == pytest.approx(np.average(moved, weights=w))
            assert row.mean_shift == pytest.approx(np.average(abs(p - q), weights=w))
            assert row.adjusted_region == pytest.approx(
                adjusted_region_score(old.apply(rows), new.apply(rows), sample_weight=w)
            )
            assert row.n_splits == as_tree(new).n_leaves - 1
            old = new


@pytest.mark.parametrize(
    ("decision", "decide"),
    [
        ({}, lambda p: p > 0.5),
        ({"threshold": 0.7, "pos_label": False}, lambda p: 1 - p >= 0.7),
        ({"top_share": 0.2}, lambda p: p >= np.sort(p)[-40]),
    ],
)
def test_any_model_equals_a_loop_by_hand(decision, decide):
    forest = RandomForestClassifier(3, min_samples_leaf=9, random_state=0)
    options = {"window": 2, "change_costs": [0, 3], "scoring": "roc_auc"}
    table = backtest(forest, groups=GROUPS, **options, **decision)
    assert table.policy[:2].tolist() == ["never retrain", "refit"]
    assert "splits_kept" not in table
    for policy, cost in (
        ("refit", None),
        ("anchored, cost 0", 0),
        ("anchored, cost 3", 3),
    ):
        old = forest.fit(X[PERIODS == 0], Y[PERIODS == 0])
        for last, row in enumerate(table[table.policy == policy].itertuples(), 1):
            rows, later = np.isin(PERIODS, [last - 1, last]), last + 1 == PERIODS
            new = AnchoredClassifier(None if cost is None else old, forest)
            new.set_params(change_cost=cost or 0)
            new.fit(X[rows], Y[rows], seen=PERIODS[rows] < last, groups=GROUPS[rows])
            p, q = (model.predict_proba(X[later])[:, 1] for model in (old, new))
            assert row.score == pytest.approx(roc_auc_score(Y[later], q))
            assert row.changed_rows == pytest.approx(np.mean(decide(p) != decide(q)))
            assert row.mean_shift == pytest.approx(np.mean(abs(p - q)))
            old = new
        assert last == 3


def test_all_policies_have_one_default_score():
    y, model = np.exp(3 * X[:, 0]), PoissonRegressor(alpha=0.5)
    table = backtest(model, y=y, params={"sample_weight": WEIGHTS})
    first, later = PERIODS == 0, PERIODS == 2
    model.fit(X[first], y[first], WEIGHTS[first])
    expected = r2_score(y[later], model.predict(X[later]), sample_weight=WEIGHTS[later])
    assert table.score[0] == pytest.approx(expected)


def test_a_booster_gets_its_fit_parameters_and_a_blend_lends_its_budget():
    booster = pytest.importorskip("xgboost").XGBClassifier(
        early_stopping_rounds=1, n_jobs=1
    )
    params = {"eval_set": [(X[:99], Y[:99])], "verbose": False}
    table = backtest(AnchoredClassifier(None, booster, max_churn=0), params=params)
    flips = table.groupby("policy").changed_rows.max()
    assert flips["anchored, cost 1"] < 0.05 < flips["refit"]


def test_only_retraining_follows_a_change(table):
    assert table.policy.tolist() == POLICIES * 3
    last = table[table.period == 4].set_index("policy")
    assert last.score["never retrain"] < 0.6
    assert last.score[["refit", "anchored, cost 1"]].min() > 0.75
    assert last.splits_kept["anchored, cost 1"] == 1 > last.splits_kept["refit"]
    fixed = table[table.policy.isin(POLICIES[:2])]
    assert (fixed[["splits_kept", "adjusted_region"]] == 1).all(axis=None)


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, np.ndarray.tolist])
def test_the_same_data_in_other_forms(table, container):
    days = np.datetime64("2024-01-01") + np.timedelta64(31, "D") * PERIODS
    other = backtest(X=container(X), y=list(Y), periods=days, window=1)
    assert other.period[0] == pd.Timestamp("2024-03-03")
    pd.testing.assert_frame_equal(other.iloc[:, 2:], table.iloc[:, 2:])


def test_threads_give_the_same_table(table):
    with parallel_config("threading"):
        assert backtest(window=1, n_jobs=2).equals(table)


def test_rows_sorted_by_a_period_written_as_text():
    quarters = ["Q3 2023", "Q4 2023", "Q1 2024", "Q2 2024"]
    table = backtest(periods=np.sort(np.repeat(quarters, 250)))
    assert table.period.unique().tolist() == quarters[2:]


def test_a_moved_threshold_loses_only_its_own_split():
    def nodes(threshold, second):
        below = cut(second, 1, leaf("a"), leaf("b"))
        return Tree.from_nested(cut("x", threshold, below, leaf("a")))._nodes

    pairs = [(0, "y"), (5, "y"), (0, "z"), (5, "z")]
    shares = [_share_kept(nodes(0, "y"), nodes(*pair)) for pair in pairs]
    assert shares == [1, 0.5, 0.5, 0]


def test_regression_counts_values_that_moved_beyond_a_tolerance():
    y = 10.0 * (X[:, 0] > 0.5) + np.array([0, 0.1, 3, 3, 3])[PERIODS]
    table = backtest(DecisionTreeRegressor(max_depth=1), X.round(), y, window=1)
    refit = table[table.policy == "refit"]
    assert refit.changed_rows.tolist() == [0, 1, 0]
    assert refit.mean_shift.tolist() == pytest.approx([0.1, 2.9, 0])


@pytest.mark.parametrize(
    "learner", [make_pipeline(OneHotEncoder(), TREE), C45Classifier()]
)
def test_a_category_may_first_appear_in_a_late_period(learner):
    shop = np.where((PERIODS == 4) & (X[:, 2] > 0.9), "new", np.where(Y, "a", "b"))
    table = backtest(learner, pd.DataFrame({"shop": shop}))
    assert table.score.min() > 0.85
    assert (table.splits_kept == 1).all()


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_the_end_of_a_pipeline(routing):
    expected = backtest(params={"sample_weight": WEIGHTS})
    with config_context(enable_metadata_routing=routing):
        last, scaler, key = tree(max_depth=2), StandardScaler(), "sample_weight"
        if routing:
            last.set_fit_request(sample_weight=True)
            scaler.set_fit_request(sample_weight=False)
        key = key if routing else f"decisiontreeclassifier__{key}"
        table = backtest(make_pipeline(scaler, last), params={key: WEIGHTS})
    np.testing.assert_allclose(table.score, expected.score)


def test_an_anchored_tree_lends_its_budget_and_not_its_previous(table):
    knows_the_future = tree(max_depth=2).fit(X[PERIODS > 2], Y[PERIODS > 2])
    other = backtest(AnchoredTreeClassifier(knows_the_future, max_changes=0), window=1)
    anchored = other.policy == "anchored, cost 1"
    assert (other.splits_kept[anchored] == 1).all()
    np.testing.assert_allclose(other.score[~anchored], table.score[~anchored])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"periods": PERIODS * 0}, "has 1 period, but a backtest needs 3"),
        ({"gap": 3}, "needs 6.*3 for the gap"),
        ({"periods": np.arange(1000)}, "not with its own time"),
        ({"periods": PERIODS[1:]}, "periods and X differ in length"),
        ({"periods": np.where(Y, np.nan, PERIODS)}, "periods has NaN"),
        ({"X": X[:0], "y": Y[:0], "periods": []}, "X has no rows"),
        ({"params": {"sample_weight": PERIODS != 3}}, "period 3 is empty"),
        ({"params": {"check_input": False}}, "only sample weights"),
        ({"X": sparse.csr_array(X)}, "dense data is required"),
        ({"window": 0}, "window must be"),
        ({"gap": -1}, "gap must be"),
        ({"change_costs": 1}, "change_costs must be a list"),
        ({"change_costs": [-1]}, "change_costs must be a number"),
        ({"scoring": ["accuracy"]}, "one name or one scorer"),
        ({"estimator": LinearSVC()}, "no predict_proba"),
        ({"groups": GROUPS[1:]}, "groups and X differ in length"),
        ({"params": {"seen": False}}, "periods already tell"),
        ({"threshold": 0.5, "top_share": 0.2}, "not both"),
        ({"top_share": 0.2, "pos_label": "x"}, "pos_label must name"),
        ({"estimator": FrozenEstimator(tree().fit(X, Y))}, "FrozenEstimator"),
        (
            {"estimator": make_pipeline(AnchoredTreeClassifier())},
            "anchored model itself",
        ),
    ],
)
def test_bad_input(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        backtest(**options)


@pytest.mark.parametrize("learner", [TREE, RandomForestClassifier(3, random_state=0)])
def test_log_loss_where_a_period_lacks_a_class(learner):
    y = np.where((X[:, 2] > 0.8) & (PERIODS != 4), 2, Y)
    table = backtest(learner, y=y, window=1, scoring="neg_log_loss")
    first = clone(learner).fit(X[PERIODS == 0], y[PERIODS == 0])
    shares = first.predict_proba(X)[np.arange(len(y)), y][PERIODS == 4]
    score = table.query("period == 4 and policy == 'never retrain'")["score"].item()
    assert score == pytest.approx(np.log(shares.clip(np.finfo(float).eps)).mean())
    y = np.where((X[:, 2] > 0.8) & (PERIODS != 2), 2, Y)
    with pytest.raises(ValueError, match=r"period 3 .* 'refit'.* widen window"):
        backtest(learner, y=y, window=1, scoring="neg_log_loss")
