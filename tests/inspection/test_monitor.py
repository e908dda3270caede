"""The monitor: its alarms by simulation, its tables by direct sums, and bad input."""

import sqlite3
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab import AnchoredTreeClassifier, Tree, as_tree
from sklearn_treestab.display import change_report, validation_report
from sklearn_treestab.inspection import monitor_counts, monitor_segments
from sklearn_treestab.inspection._monitor._tally import _pair_sums
from sklearn_treestab.tree._schema import Schema

SIZE, N_PERIODS = 500, 8
PERIODS = np.arange(SIZE * N_PERIODS) // SIZE
LATE = PERIODS >= 4


def draw(rng, kind="two", size=PERIODS.size, shift=0.0):
    """Rows whose first column matters. ``shift`` moves those where it is low."""
    X = rng.random((size, 3))
    score = np.where(X[:, 0] > 0.5, 0.0, shift - 2) + rng.logistic(size=size)
    targets = {"two": 1 * (score > 0), "three": np.digitize(score, [-1, 1])}
    return X, targets.get(kind, 1000 + score)


def approve(rng, kind="two", leaves=2):
    learner = DecisionTreeRegressor if kind == "mean" else DecisionTreeClassifier
    model = learner(max_leaf_nodes=leaves, random_state=0)
    return model.fit(*draw(rng, kind, 2000))


def alarms_of(monitor):
    return list(
        zip(*(monitor.alarms[k] for k in ("period", "kind", "leaf")), strict=True)
    )


def counts_of(model, X, y, periods):
    """Count in SQL, as a warehouse would."""
    classes = getattr(model, "classes_", ())
    totals = "SUM(y) AS TOTAL, SUM(y * y) AS TOTAL_SQUARES"
    if len(classes) > 2:
        totals = ", ".join(f"SUM(y = {k}) AS total_{k}" for k in classes)
    base = sqlite3.connect(":memory:")
    pd.DataFrame({"period": periods, "leaf": model.apply(X), "y": y}).to_sql("t", base)
    counts = pd.read_sql(
        f"SELECT period, leaf, COUNT(*) AS N_ROWS, COUNT(y) AS n_outcomes, {totals} "
        "FROM t GROUP BY leaf, period",
        base,
    )
    base.close()
    return counts


@pytest.mark.parametrize("kind", ["two", "three", "mean"])
def test_a_changed_segment_is_named_with_its_start_and_size(kind):
    rng = np.random.default_rng(0)
    tree = as_tree(approve(rng, kind)).annotate(names={1: "Safe"})
    X, y = draw(rng, kind, shift=1.5 * LATE)
    monitor = monitor_segments(tree, X, y, periods=PERIODS)
    (alarm,) = pd.DataFrame(monitor.alarms).query("kind == 'rate'").itertuples()
    assert monitor.retrain_due
    assert (alarm.leaf, alarm.since, alarm.period) == (1, 4, 4)
    assert "Segment 1 (Safe) had" in str(monitor)
    own = y[(tree.apply(X) == 1) & (PERIODS == 4)]
    rates = [own.mean()] if kind != "three" else np.bincount(own) / len(own)
    assert np.isclose(alarm.observed, rates).any()
    assert alarm.change == pytest.approx(alarm.observed - alarm.expected)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ["two", "mean"])
def test_the_tables_hold_direct_sums(kind, weighted):
    rng = np.random.default_rng(0)
    model, (X, y) = approve(rng, kind, 3), draw(rng, kind)
    w = rng.integers(3, size=len(y)) if weighted else np.ones(len(y))
    options = {"periods": PERIODS, "sample_weight": w if weighted else None}
    monitor, leaves = monitor_segments(model, X, y, **options), model.apply(X)
    for row in pd.DataFrame(monitor.table).itertuples():
        now = w * (row.period == PERIODS)
        own = now * (leaves == row.leaf)
        assert row.n_rows == row.n_outcomes == np.count_nonzero(own)
        assert row.share == pytest.approx(own.sum() / now.sum())
        if own.any():
            assert row.rate == pytest.approx(np.average(y, weights=own))
        if not weighted and len(seen := y[own > 0]) > 1:
            ends = (
                stats.ttest_1samp(seen, -1).confidence_interval()
                if kind == "mean"
                else (
                    stats.binomtest(seen.sum(), len(seen)).proportion_ci(
                        method="wilson"
                    )
                )
            )
            assert (row.rate_low, row.rate_high) == pytest.approx(tuple(ends))
    outputs = model.predict(X) if kind == "mean" else model.predict_proba(X)[:, 1]
    for key, values in {"rate": y, "expected_rate": outputs}.items():
        means = np.bincount(PERIODS, w * values) / np.bincount(PERIODS, w)
        assert monitor.overall[key] == pytest.approx(means)


@given(st.integers(0, 10**6), st.sampled_from(["two", "three", "mean"]))
def test_counts_from_sql_give_the_alarms_of_the_rows(seed, kind):
    rng = np.random.default_rng(seed)
    model, (X, y) = approve(rng, kind, 4), draw(rng, kind, shift=LATE)
    X[PERIODS >= 6, 0] **= 6
    y = np.where((PERIODS == 7) & (X[:, 1] > 0.5), np.nan, y)
    rows = monitor_segments(model, X, y, periods=PERIODS)
    counted = monitor_counts(model, counts_of(model, X, y, PERIODS))
    assert "share" in rows.alarms["kind"]
    assert str(counted) == str(rows)
    for key in ("rate", "evidence", "share_evidence"):
        assert counted.table[key] == pytest.approx(rows.table[key], 1e-5, nan_ok=True)


@given(st.integers(0, 10**6), st.integers(1, N_PERIODS - 1), st.booleans())
def test_later_periods_and_the_order_of_rows_change_no_earlier_alarm(seed, stop, rich):
    rng = np.random.default_rng(seed)
    model, old, (X, y) = approve(rng), draw(rng), draw(rng, shift=1.0 * (PERIODS > 1))
    X[(PERIODS > 2) & (X[:, 1] > 0.7), 2] = np.nan
    columns = {"X": X, "y": y, "periods": PERIODS}
    if rich:
        columns["groups"] = rng.integers(1500, size=len(y))
        columns["sample_weight"] = rng.exponential(size=len(y))
    rows = rng.permutation(stop * SIZE)
    early, late = (
        monitor_segments(
            model, reference=old, **{k: v[own] for k, v in columns.items()}
        )
        for own in (rows, slice(None))
    )
    assert alarms_of(early) == [one for one in alarms_of(late) if one[0] < stop]
    assert early.table["evidence"] == pytest.approx(late.table["evidence"][: 2 * stop])


def simulated_counts(rng, shift):
    """Grow 12 leaves, most of them on noise, and count 36 large periods."""
    model = approve(rng, leaves=12)
    X = rng.random((20_000, 3))
    ids, leaf = np.unique(model.apply(X), return_inverse=True)
    rates = np.bincount(
        leaf, stats.logistic.cdf(np.where(X[:, 0] > 0.5, 0, -2) + shift)
    )
    n_rows = rng.multinomial(20_000, np.bincount(leaf) / len(X), 36)
    totals = rng.binomial(n_rows, rates / np.bincount(leaf)).ravel()
    counts = {"period": np.arange(36).repeat(len(ids)), "leaf": np.tile(ids, 36)}
    counts |= {"n_rows": n_rows.ravel(), "n_outcomes": n_rows.ravel(), "total": totals}
    return monitor_counts(model, counts)


def test_calm_periods_keep_to_alpha_and_a_small_rise_of_all_rates_is_found():
    rng = np.random.default_rng(0)
    calm = [simulated_counts(rng, 0) for _ in range(60)]
    assert np.mean([one.retrain_due for one in calm]) <= 0.05
    assert np.mean(["share" in one.alarms["kind"] for one in calm]) <= 0.05
    assert np.mean([simulated_counts(rng, 0.3).retrain_due for _ in range(10)]) >= 0.9


def test_copies_of_a_customer_alarm_only_without_groups():
    rng, found = np.random.default_rng(0), []
    for _ in range(12):
        model, (X, y) = approve(rng), draw(rng, size=200)
        groups = np.arange(200).repeat(20)
        found.append(
            [
                len(
                    monitor_segments(
                        model, X[groups], y[groups], periods=PERIODS, groups=g
                    ).alarms["kind"]
                )
                > 0
                for g in (None, groups)
            ]
        )
    naive, grouped = np.mean(found, axis=0)
    assert naive >= 0.5
    assert grouped == 0


@given(
    st.lists(
        st.tuples(*[st.integers(0, 3)] * 3, st.integers(-9, 9), st.integers(-9, 9)),
        min_size=1,
        max_size=30,
    )
)
def test_sums_over_pairs_equal_those_of_a_table_of_all_pairs(rows):
    times, segments, groups, *columns = np.array(rows).T
    found = _pair_sums([1.0 * one for one in columns], times, segments, groups, (4, 4))
    found, together = np.concatenate(found, axis=3), np.equal.outer(groups, groups)
    kinds = np.eye(len(rows)), together & np.equal.outer(times, times), together
    for column, kind, time, segment in np.ndindex(2, 3, 4, 5):
        counted = (times <= time) & ((segments == segment) | (segment == 4))
        values = columns[column] * counted
        assert found[column, kind, time, segment] == values @ kinds[kind] @ values


def test_a_new_mix_of_rows_warns_and_is_no_reason_to_retrain():
    rng = np.random.default_rng(0)
    model, (X, y) = approve(rng), draw(rng, size=4 * len(PERIODS))
    rows = np.flatnonzero((X[:, 0] > 0.5) | (X[:, 1] > 0.8))[: len(PERIODS)]
    for outcomes in (y[rows], None):
        monitor = monitor_segments(model, X[rows], outcomes, periods=PERIODS)
        assert alarms_of(monitor) == [(0, "share", 1), (0, "share", 2)]
        assert not monitor.retrain_due


@pytest.mark.parametrize("size", [20, 600])
def test_an_update_that_forgets_a_segments_rows_keeps_its_share(size):
    rng = np.random.default_rng(0)
    model, batch = approve(rng), draw(rng, size=size, shift=3)
    update = AnchoredTreeClassifier(model).fit(*batch)
    tree, (X, y) = Tree.from_json(as_tree(update).to_json()), draw(rng, shift=3)
    for reread, rows in ((tree, batch[0]), (as_tree(update, X, y), X)):
        monitor = monitor_segments(reread, X, periods=PERIODS)
        shares = [np.mean(tree.apply(rows) == one) for one in monitor.table["leaf"]]
        assert monitor.table["approved_share"] == pytest.approx(shares)
        assert not alarms_of(monitor)


def test_defaults_that_arrive_early_wait_for_their_period():
    rng = np.random.default_rng(0)
    model, (X, y) = approve(rng), draw(rng)
    y = [None if late and not one else one for one, late in zip(y, LATE, strict=True)]
    monitor = monitor_segments(model, X, y, periods=PERIODS)
    assert not monitor.retrain_due
    assert monitor.overall["complete"].tolist() == [True] * 4 + [False] * 4
    assert np.isnan(monitor.overall["rate"][4:]).all()
    assert "from period 4 to 7 do not count yet" in monitor.verdict
    early = monitor_segments(model, X, y, periods=PERIODS, complete_until=4)
    assert early.retrain_due
    assert f"leave out {y[: 5 * SIZE].count(None)} rows without" in early.verdict


@pytest.mark.parametrize("classes", [(-1, 1), (2, 1), (False, True), ("good", "bad")])
def test_a_total_is_the_sum_of_the_target_or_names_its_class(classes):
    rng, labels = np.random.default_rng(0), np.array(classes)
    (old, target), (X, y) = draw(rng), draw(rng)
    model = DecisionTreeClassifier(max_depth=1).fit(old, labels[1 - target])
    rates = monitor_segments(model, X, labels[1 - y], periods=PERIODS).table["rate"]
    counts = counts_of(model, X, labels[1 - y], PERIODS)
    if "bad" in classes:
        with pytest.raises(ValueError, match="'total_bad' or 'total_good'"):
            monitor_counts(model, counts)
    else:
        assert monitor_counts(model, counts).table["rate"] == pytest.approx(rates)
    for label, hits in zip(classes, (y, 1 - y), strict=True):
        counts = counts_of(model, X, hits, PERIODS)
        counts = counts.rename(columns={"TOTAL": f"total_{label}"})
        assert monitor_counts(model, counts).table["rate"] == pytest.approx(rates)


MONTHS = pd.period_range("2023-09", periods=N_PERIODS, freq="M")[PERIODS]
ENDS = MONTHS.to_timestamp(how="end").normalize()
STARTS = pd.Series(MONTHS.to_timestamp())


@pytest.mark.parametrize(
    ("periods", "last"),
    [
        (PERIODS * 1.0, 5),
        (MONTHS, "2024-02"),
        (pd.Series(MONTHS), pd.Period("2024-02")),
        (pd.Series(ENDS), "2024-02"),
        (ENDS.to_numpy(), pd.Timestamp("2024-02-29")),
        (list(ENDS.date), "2024-02-29"),
        (list(ENDS.date), "2024-02"),
        (MONTHS, pd.Timestamp("2024-02-29")),
        (STARTS.dt.strftime("%Y-%m-%d %H:%M:%S"), "2024-02"),
        (STARTS.dt.tz_localize("Asia/Tokyo"), "2024-02-29"),
        (STARTS.dt.tz_localize("EST"), pd.Timestamp("2024-03-01 01:00", tz="UTC")),
        (pl.from_pandas(STARTS.dt.tz_localize("Asia/Tokyo")), "2024-02"),
        (pl.Series(ENDS.to_numpy()).dt.date(), "2024-02-29"),
        (pl.Series(list(MONTHS.strftime("%b %Y"))), "Feb 2024"),
        (np.array(list(MONTHS.strftime("%m/%Y"))), "02/2024"),
        (pd.Series(pd.Categorical.from_codes(PERIODS, list("hgfedcba"), True)), "c"),
    ],
)
def test_periods_as_users_keep_them(periods, last):
    rng = np.random.default_rng(0)
    model, (X, y) = approve(rng), draw(rng, shift=LATE)
    plain = monitor_segments(model, X, y, periods=PERIODS, complete_until=5)
    monitor = monitor_segments(model, X, y, periods=periods, complete_until=last)
    assert monitor.overall["complete"].sum() == 6
    assert monitor.table["evidence"] == pytest.approx(plain.table["evidence"])
    assert ":00" not in str(monitor)


@pytest.mark.parametrize(
    "column",
    [
        list,
        lambda y: pd.Series(y, dtype="category"),
        lambda y: pd.Series(y, dtype="string"),
        lambda y: pd.DataFrame({"y": y}),
        lambda y: pl.Series(list(y)),
        lambda y: pl.Series(list(y), dtype=pl.Categorical),
        lambda y: np.where(pd.isna(y), np.nan, y),
        lambda y: np.ma.array(np.where(pd.isna(y), "ok", y), mask=pd.isna(y)),
    ],
)
def test_outcomes_as_users_keep_them(column):
    rng = np.random.default_rng(0)
    model, (X, y) = approve(rng), draw(rng, shift=LATE)
    tree, waits = as_tree(model, class_names=["ok", "bad"]), PERIODS == 7
    labels = np.where(waits, None, np.array(["ok", "bad"], dtype=object)[y])
    plain = monitor_segments(model, X, np.where(waits, np.nan, y), periods=PERIODS)
    monitor = monitor_segments(tree, X, column(labels), periods=PERIODS)
    assert str(monitor).split() == str(plain).replace("class 1", "bad").split()


@pytest.mark.parametrize("column", [np.array, pd.Series, pl.Series])
def test_outcomes_as_flags_or_all_missing(column):
    rng = np.random.default_rng(0)
    model, (X, y) = approve(rng), draw(rng, shift=LATE)
    plain, flags, none, absent = (
        str(monitor_segments(model, X, one, periods=PERIODS))
        for one in (y, column(y == 1), column([None] * len(y)), None)
    )
    assert (flags, none) == (plain, absent)


def test_any_container_of_rows(container):
    rng = np.random.default_rng(0)
    (old, target), (X, y) = draw(rng), draw(rng, shift=LATE)
    X[LATE, 2] *= 100
    model = DecisionTreeClassifier(max_depth=1).fit(old := container(old), target)
    monitor = monitor_segments(
        model, container(X), y, periods=PERIODS, reference=(old, None)
    )
    assert (4, "rate", 1) in alarms_of(monitor)
    assert ("column" in monitor.alarms["kind"]) != sparse.issparse(old)


def shop(rng, size=PERIODS.size):
    X = pd.DataFrame({"age": rng.normal(40, 9, size), "spare": rng.random(size)})
    X["plan"] = rng.choice(["gold", "basic"], size)
    X["town"] = (rng.zipf(1.3, size) % 5000).astype(str)
    X["id"] = rng.integers(10**9, size=size).astype(str)
    X.loc[rng.random(size) < 0.2, "spare"] = np.nan
    return X, rng.random(size) < np.where(X.plan == "gold", 0.1, 0.4)


@pytest.fixture(scope="module")
def shop_model():
    X, y = shop(np.random.default_rng(0), 1000)
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    steps = make_column_transformer(
        (encoder, ["plan", "town"]), ("passthrough", ["age", "spare"])
    )
    return make_pipeline(steps, DecisionTreeClassifier(max_depth=1)).fit(X, y), (X, y)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize(
    ("column", "value", "text"),
    [
        ("age", np.nan, "100% missing values in period 4, against 0% in the reference"),
        ("age", -999, "100% values outside "),
        ("spare", 0.5, "had 0% missing values"),
        ("plan", None, "100% missing values"),
        ("plan", "Gold ", "Among them: 'Gold ' (known as 'gold')."),
        ("town", "Oslo", "100% unknown categories in period 4, against at most"),
        ("id", None, None),
    ],
)
def test_only_the_broken_column_warns(shop_model, library, column, value, text):
    (model, old), (X, _) = shop_model, shop(np.random.default_rng(1))
    X.loc[LATE, column] = value
    tree = Tree.from_json(as_tree(model).to_json())
    monitor = monitor_segments(tree, library(X), periods=PERIODS, reference=old)
    alarms = pd.DataFrame(monitor.alarms).query("kind == 'column'")
    assert alarms[["column", "period"]].values.tolist() == [[column, 4]] * bool(text)
    assert text is None or text in alarms.text.iloc[0]
    assert not monitor.retrain_due


def test_a_respelled_category_is_named_without_a_reference(shop_model):
    X, _ = shop(np.random.default_rng(1))
    X["plan"] = X.plan.str.upper()
    monitor = monitor_segments(shop_model[0], X[X.columns[::-1]], periods=PERIODS)
    assert "'GOLD' (known as 'gold')" in " ".join(monitor.alarms["text"])


@pytest.mark.parametrize(
    ("kind", "model"),
    [
        ("two", HistGradientBoostingClassifier(max_iter=10)),
        ("three", HistGradientBoostingClassifier(max_iter=5)),
        ("two", LinearSVC()),
        ("mean", LinearRegression()),
        ("two", make_pipeline(PCA(), DecisionTreeClassifier(max_depth=4))),
    ],
)
def test_other_models_are_watched_in_bands(kind, model):
    rng = np.random.default_rng(0)
    model, held = model.fit(*draw(rng, kind)), draw(rng, kind)
    X, y = draw(rng, kind, shift=2.0 * LATE)
    with pytest.raises(ValueError, match=r"bands of its score\. Pass reference"):
        monitor_segments(model, X, y, periods=PERIODS)
    monitor = monitor_segments(model, X, y, periods=PERIODS, reference=held)
    assert monitor.retrain_due
    assert monitor.alarms["period"].min() == 4
    assert 5 <= len(monitor.rules) <= 11


def test_a_weighted_tree_takes_its_rates_from_the_reference():
    rng = np.random.default_rng(0)
    old, (X, y) = draw(rng), draw(rng)
    model = DecisionTreeClassifier(max_depth=1, class_weight="balanced").fit(*old)
    with pytest.raises(ValueError, match=r"no observed rates.*as_tree\(model, X, y\)"):
        monitor_segments(model, X, y, periods=PERIODS)
    monitor = monitor_segments(model, X, y, periods=PERIODS, reference=old)
    rate = old[1][model.apply(old[0]) == 1].mean()
    assert monitor.table["approved_rate"][0] == pytest.approx(rate)
    assert not monitor.retrain_due


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"leaf": [1, 9]}, r"leaf 9, which this tree lacks: its ids are \[1, 2\]"),
        ({"leaf": [1, 1]}, "period 2024 and leaf 1, counts has several rows"),
        ({"leaf": [1, None]}, "a row that the tree refuses"),
        ({"leaf": np.ma.array([1, 2], mask=[0, 1])}, "a row that the tree refuses"),
        ({"period": np.ma.array(np.zeros(2, "M8[ns]"), mask=[0, 1])}, "has NaN"),
        ({"n_outcomes": [10, 11]}, "more outcomes than rows"),
        ({"n_rows": [10, 10.5]}, "no count"),
        ({"total": [2, 11]}, "totals that do not fit"),
        ({"total": [0.1, 0.5]}, "totals that do not fit"),
        ({"total_0": [9, 9], "total_1": [1, 5]}, "totals that do not fit"),
        ({"period": []}, "counts has no rows"),
        ({"total": [2, None]}, "missing or infinite"),
        ({"total": [2, "x"]}, "must hold numbers"),
        ({"total": [2]}, "differ in length"),
        ({"total": None}, "lacks the column 'total'"),
        ({"period": [2024, None]}, "periods has NaN"),
    ],
)
def test_bad_counts(change, message):
    counts = {"period": [2024] * 2, "leaf": [1, 2], "total": [1, 5]}
    counts |= {"n_rows": [10, 10], "n_outcomes": [10, 10]} | change
    model = approve(np.random.default_rng(0))
    with pytest.raises(ValueError, match=message):
        monitor_counts(model, {k: one for k, one in counts.items() if one is not None})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [1]}, "y and X differ in length"),
        ({"y": np.full(6000, 7)}, "not among the tree's classes"),
        ({"periods": [1]}, "periods and X differ in length"),
        ({"periods": np.arange(6000)}, "6,000 distinct periods.*Round them"),
        ({"periods": pd.Series([1] * 5998 + [None] * 2)}, "2 of 6,000 rows"),
        ({"alpha": 1}, "alpha must be"),
        ({"complete_until": "soon"}, "no place among periods"),
        (
            {"periods": np.zeros(6000, "M8[D]"), "complete_until": "196901"},
            "no place among periods such as '1970-01-01'",
        ),
        ({"complete_until": [1]}, "must be one period"),
        ({"reference": np.zeros((3, 3))}, r"reference must be a tuple \(X, y\)"),
        ({"reference": (np.zeros((3, 2)), None)}, "reference lacks the column 'x0'"),
        ({"reference": (np.zeros(3), np.zeros((3, 3)))}, "in that order"),
        ({"model": DecisionTreeClassifier()}, "not fitted"),
        ({"model": PCA().fit(np.eye(3))}, "a classifier or a regressor"),
    ],
)
def test_bad_rows(change, message):
    rng = np.random.default_rng(0)
    X, y = draw(rng, size=6000)
    options = {"model": approve(rng), "X": X, "y": y, "periods": np.arange(6000) % 2}
    with pytest.raises((ValueError, TypeError), match=message):
        monitor_segments(**options | change)


def test_the_verdict_says_that_complete_until_is_before_every_period():
    rng = np.random.default_rng(0)
    model, periods = approve(rng), 202401 + PERIODS
    monitor = monitor_segments(model, *draw(rng), periods=periods, complete_until=6)
    assert (
        "complete_until is 6, which is before the first period, 202401"
        in monitor.verdict
    )


def test_a_tree_without_a_schema_warns_of_a_respelled_category():
    X = pd.DataFrame({"region": np.resize(["north", "south", "west"], PERIODS.size)})
    y = np.random.default_rng(0).random(len(X)) < 0.1 + 0.3 * (X["region"] == "north")
    model = make_pipeline(
        OneHotEncoder(handle_unknown="ignore"), DecisionTreeClassifier(max_depth=1)
    ).fit(X, y)
    nodes = as_tree(model, X, y)._nodes
    # As in JSON format 2. Its splits need not list every category.
    tree = Tree(replace(nodes, schema=Schema.of(["region"])))
    assert not len(
        monitor_segments(tree, X.replace("west", "east"), periods=PERIODS).alarms[
            "text"
        ]
    )
    monitor = monitor_segments(tree, X.replace("north", "North"), periods=PERIODS)
    assert "'North' (known as 'north')" in " ".join(monitor.alarms["text"])


def test_a_category_that_xgboost_refuses_is_named():
    xgboost = pytest.importorskip("xgboost", minversion="3.1")
    X = pd.DataFrame({"region": np.resize(["North", "South"], PERIODS.size)})
    # XGBoost 3.2 refuses only a category that sorts after all that it knows.
    X, live, new = (
        X.replace("South", one).astype("category") for one in ("South", "south", "West")
    )
    y = X["region"] == "North"
    model = xgboost.XGBClassifier(n_estimators=2, enable_categorical=True).fit(X, y)
    cause = "'region' of X has the category 'south' where the model has 'South'"
    with pytest.raises(ValueError, match=cause):
        monitor_segments(model, live, periods=PERIODS, reference=(X, y))
    with pytest.raises(ValueError, match=cause):
        change_report(model, model, live, y)
    with pytest.raises(ValueError, match="'region' of X has the category 'West', "):
        change_report(model, model, new)


ONE_HOT = OneHotEncoder(handle_unknown="ignore", sparse_output=False)


class TestKindsOfMissingValues:
    @staticmethod
    def rows(seed, kind):
        rng = np.random.default_rng(seed)
        home = rng.choice(["own", "own", "rent", "blank"], PERIODS.size)
        y = rng.random(PERIODS.size) < np.where(home == "blank", 0.9, 0.1)
        y |= (home == "rent") & (rng.random(PERIODS.size) < 0.3)
        blank = {"NaN": np.nan, "NA": pd.NA, "complete": "own"}.get(kind)
        home = [blank if one == "blank" else str(one) for one in home]
        if kind == "polars":
            return pl.DataFrame({"home": home}), y
        return pd.DataFrame({"home": home}, dtype=object), y

    def watch(self, old, new, form, steps=None, call=monitor_segments):
        steps = steps or [ONE_HOT]
        learner = DecisionTreeClassifier()
        if form == "bands":
            learner = HistGradientBoostingClassifier(max_iter=5)
        model = clone(make_pipeline(*steps, learner)).fit(*self.rows(0, old))
        if form == "stored":
            model = Tree.from_json(as_tree(model, *self.rows(0, old)).to_json())
        reference = self.rows(2, old) if form in ("bands", "reference") else None
        return call(model, *self.rows(1, new), periods=PERIODS, reference=reference)

    FORMS = pytest.mark.parametrize("form", ["model", "stored", "reference", "bands"])

    @FORMS
    @pytest.mark.parametrize("call", [monitor_segments, validation_report])
    @pytest.mark.parametrize(
        ("old", "new", "message"),
        [
            ("NaN", "polars", "null.*only NaN"),
            ("NaN", "None", "None.*only NaN"),
            ("NaN", "NA", "pd.NA.*only NaN"),
            ("polars", "NaN", "NaN.*only None"),
        ],
    )
    def test_another_kind_is_named(self, old, new, message, form, call):
        with pytest.raises(ValueError, match=f"'home' of X has.*{message}"):
            self.watch(old, new, form, call=call)

    STEPS = pytest.mark.parametrize(
        "steps",
        [
            [ONE_HOT],
            [OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)],
            [
                SimpleImputer(strategy="constant"),
                ONE_HOT,
            ],
        ],
    )

    @FORMS
    @STEPS
    @pytest.mark.parametrize("kinds", [("NaN", "NaN"), ("None", "polars")])
    def test_the_same_kind_is_calm(self, kinds, steps, form):
        assert not self.watch(*kinds, form, steps).retrain_due

    @FORMS
    @STEPS
    @pytest.mark.parametrize("new", ["NaN", "polars"])
    def test_the_first_blanks_are_a_warning(self, new, steps, form):
        alarms = self.watch("complete", new, form, steps).alarms
        assert ("column" in alarms["kind"]) == (form in ("bands", "reference"))

    @pytest.mark.parametrize("form", ["model", "stored"])
    def test_an_imputer_needs_a_reference_to_show_that_it_met_blanks(self, form):
        encoder = clone(ONE_HOT).set_params(categories=[["own"]])
        steps = [SimpleImputer(strategy="most_frequent"), encoder]
        for old in ("NaN", "complete"):
            with pytest.warns(UserWarning, match="'home' of X has None or null"):
                self.watch(old, "polars", form, steps)
        with pytest.raises(ValueError, match="'home' of X has None or null"):
            self.watch("NaN", "polars", "reference", steps)
        alarms = self.watch("complete", "polars", "reference", steps).alarms
        assert "column" in alarms["kind"]

    def test_an_imputer_of_other_columns_hides_nothing(self):
        columns = make_column_transformer((ONE_HOT, [0]), (SimpleImputer(), []))
        with pytest.raises(ValueError, match="'home' of X has None or null"):
            self.watch("NaN", "polars", "stored", [columns])
