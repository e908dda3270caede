"""Thresholds on dates and durations follow their model, also for missing ones."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from sklearn_treestab import AnchoredTreeRegressor, Tree, as_tree, tree_edit_distance
from sklearn_treestab.inspection import monitor_segments
from sklearn_treestab.tree import leaf_ids
from tests.tree.engines import as_arrow, started
from tests.tree.test_printed_rules import check_tree

MONTHS = np.arange(60) % 6
DAYS = pd.Series(pd.to_datetime([f"2024-0{k + 1}-03" for k in MONTHS]).as_unit("us"))
X = pd.DataFrame({"day": DAYS.mask(MONTHS == 5), "dose": np.arange(60.0) % 5})
#: The missing dates belong with the latest ones.
Y = np.array([0, 0, 1, 1, 5, 5.0])[MONTHS]


def in_polars(frame):
    return pl.DataFrame({name: frame[name].to_numpy() for name in frame})


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [SimpleImputer()],
        # On its own, the column keeps its type, and a null is the earliest date.
        [make_column_transformer((StandardScaler(), [0]), remainder="passthrough")],
    ],
)
def test_null_dates_beside_floats_are_learned_from_the_rows(steps):
    rows = in_polars(X)
    model = make_pipeline(*steps, DecisionTreeRegressor(random_state=0)).fit(rows, Y)
    tree, ids = Tree.from_json(as_tree(model, rows).to_json()), leaf_ids(model, rows)
    np.testing.assert_array_equal(tree.apply(rows), ids)
    check_tree(tree, X, ids)
    with pytest.raises(ValueError, match=r"'day' of X has missing dates.*as_tree"):
        as_tree(model).apply(rows)
    known = MONTHS < 5
    np.testing.assert_array_equal(as_tree(model).apply(rows.filter(known)), ids[known])


def test_dates_with_a_time_zone_are_compared_in_utc():
    zoned = X[["day"]].assign(day=X.day.dt.tz_localize("Asia/Tokyo"))
    other = in_polars(X[["day"]]).select(
        pl.col("day").dt.replace_time_zone("Asia/Tokyo")
    )
    for rows in (zoned, other):
        model = DecisionTreeRegressor().fit(rows, Y)
        tree, ids = as_tree(model, rows), model.apply(rows)
        check_tree(tree, zoned, ids)
        assert tree.rules(rows) == tree.rules(zoned)
        assert "day <= 2024-02-17 00:00:00+00:00 " in tree.rules(rows, rounded=True)[1]


def test_dates_of_two_units_are_refused():
    model = DecisionTreeRegressor().fit(rows := X.assign(dose=DAYS[0]), Y)
    rows = rows.astype({"day": "datetime64[s]", "dose": "datetime64[us]"})
    with pytest.raises(ValueError, match=r"'day' of X is datetime64\[s\].*one unit"):
        as_tree(model).apply(rows)


@pytest.mark.parametrize(
    ("times", "other", "unit"),
    [
        *((DAYS, DAYS.dt.as_unit(unit), unit) for unit in ("ns", "ms", "s")),
        (DAYS, pl.Series(DAYS.to_numpy()).cast(pl.Date), "D"),
        (DAYS.dt.tz_localize("UTC"), DAYS.dt.tz_localize("UTC").dt.as_unit("s"), "s"),
        (DAYS - DAYS[0], (DAYS - DAYS[0]).dt.as_unit("ns"), "ns"),
    ],
)
def test_another_unit_than_the_models_is_refused(times, other, unit):
    rows, later = times.to_frame("day"), other.to_frame("day")
    model = make_pipeline(StandardScaler(), DecisionTreeRegressor()).fit(rows, Y)
    tree, periods = Tree.from_json(as_tree(model, rows, Y).to_json()), MONTHS * 0
    for call in (
        lambda: tree.apply(later),
        lambda: as_tree(tree, later),
        lambda: AnchoredTreeRegressor(tree).fit(later, Y),
        lambda: monitor_segments(tree, later, Y, periods=periods),
        lambda: monitor_segments(model, later, Y, periods=periods, reference=(rows, Y)),
    ):
        with pytest.raises(ValueError, match=rf"'day'(?=.*64\[{unit}\]).*64\[us\]"):
            call()


def test_the_unit_of_categories_does_not_matter():
    rows, later = DAYS.to_frame("day"), DAYS.dt.as_unit("s").to_frame("day")
    model = make_pipeline(OneHotEncoder(), DecisionTreeRegressor()).fit(rows, Y)
    tree = as_tree(model, rows)
    np.testing.assert_array_equal(tree.apply(later), tree.apply(rows))


def test_a_missing_date_does_not_stretch_the_range():
    days = DAYS.to_frame("day")
    a, b = (DecisionTreeRegressor().fit(days, k < MONTHS) for k in (0, 3))
    distance = tree_edit_distance(a, b, X=days[MONTHS < 5])
    assert distance > 0.1
    assert tree_edit_distance(a, b, X=X[["day"]]) == distance


class TestUpdates:
    @staticmethod
    def rows(kind, steps, blank=0):
        """Rows whose target rises after each of the days ``steps``."""
        days = np.arange(1200) % 100
        times = pd.Series(pd.to_timedelta(days, "D")).mask(days >= 100 - blank)
        y = (days[:, np.newaxis] > steps).sum(axis=1) * 1.0
        if kind != "duration":
            times += pd.Timestamp("2024-01-01")
        times = times.dt.as_unit(kind if kind in ("s", "ns") else "us")
        if kind == "zoned":
            times = times.dt.tz_localize("Asia/Tokyo")
        X = times.to_frame("day")
        if kind == "date":
            X = in_polars(X).cast(pl.Date)
        if kind == "polars":
            X = in_polars(X.assign(dose=0.5))
        return X, y

    @pytest.mark.parametrize(
        ("blank", "steps"), [(0, []), (10, []), (0, [StandardScaler()])]
    )
    @pytest.mark.parametrize(
        "kind", ["s", "us", "ns", "zoned", "duration", "date", "polars"]
    )
    def test_a_chain_keeps_the_type(self, kind, blank, steps):
        X, y = self.rows(kind, [30], blank)
        learner = DecisionTreeRegressor(max_depth=3, random_state=0)
        model = make_pipeline(*steps, learner).fit(X, y)
        tree = Tree.from_json(as_tree(model, X, y).to_json())
        dtype = tree._nodes.schema.columns[0].dtype
        same = AnchoredTreeRegressor(tree, max_churn=0).fit(X, y)
        np.testing.assert_array_equal(same.apply(X), leaf_ids(model, X))
        assert as_tree(same, X).rules() == tree.rules()
        for days in ([40], [40, 70]):
            X, y = self.rows(kind, days, blank)
            update = AnchoredTreeRegressor(tree, blend=0).fit(X, y)
            tree = Tree.from_json(as_tree(update).to_json())
            np.testing.assert_allclose(tree.predict(X), y, atol=1e-9)
            assert tree._nodes.schema.columns[0].dtype == dtype
            rules = " ".join(tree.rules(X if blank else None))
            assert ("40 days" if kind == "duration" else "2024-02-1") in rules
            if kind != "duration":
                with started("sqlite", "duckdb") as engines:
                    for engine in engines:
                        engine.load(as_arrow(X))
                        found = engine.select(tree.to_sql(dialect=engine.dialect))
                        np.testing.assert_array_equal(np.ravel(found), tree.apply(X))

    def test_missing_dates_keep_their_leaf_when_another_column_is_lost(self):
        X, y = self.rows("us", [30], 10)
        X["other"] = X.day[0] + pd.to_timedelta(np.arange(1200) // 600, "D")
        X = X.astype("datetime64[us]")
        y = np.where(X.day.isna(), 0, 5 * y + y * (np.arange(1200) // 600))
        tree = as_tree(DecisionTreeRegressor().fit(X, y), X)
        update = AnchoredTreeRegressor(tree, change_cost=np.inf).fit(X[["day"]], y)
        np.testing.assert_array_equal(update.predict(X[["day"]]) > 1, y > 1)

    def test_counts_and_times_do_not_stand_for_each_other(self):
        X, y = self.rows("us", [30])
        counts = X.astype("int64")
        for old, new in (X, counts), (counts, X):
            tree = as_tree(DecisionTreeRegressor().fit(old, y), old)
            with pytest.raises(ValueError, match=r"'day' of X is .* previous has"):
                AnchoredTreeRegressor(tree).fit(new, y)

    def test_the_next_version_refuses_another_unit(self):
        X, y = self.rows("us", [30])
        update = AnchoredTreeRegressor(DecisionTreeRegressor().fit(X, y)).fit(X, y)
        with pytest.raises(ValueError, match=r"64\[ns\].*64\[us\]"):
            update.predict(self.rows("ns", [30])[0])

    def test_missing_dates_without_a_known_route_are_refused(self):
        X, y = self.rows("polars", [30], 10)
        with pytest.raises(ValueError, match=r"'day' of X has missing dates.*as_tree"):
            AnchoredTreeRegressor(DecisionTreeRegressor().fit(X, y)).fit(X, y)
