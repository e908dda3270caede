"""``Tree.to_sql`` on real engines. benchmarks/sql.py repeats these tests on Spark."""

import math
import sqlite3
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sqlglot
from lightgbm import LGBMRegressor
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MaxAbsScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBRegressor

from sklearn_treestab import Tree, as_tree
from sklearn_treestab.inspection import monitor_counts, monitor_segments
from sklearn_treestab.learners import C45Classifier
from sklearn_treestab.tree import as_trees
from sklearn_treestab.tree._export._sql_columns import DIALECTS, literal
from tests.skipping import require
from tests.tree.engines import ROW, as_arrow, postgres_programs, started
from tests.tree.generated_sql import check_learner, check_many, compare
from tests.trees import chain, cut, leaf, mixed_frame

ALL = ("leaf", "prediction", "probability")
HOSTILE = [
    *('a"; drop table t; --', "'); drop table t; --", "`", "back\\", "\\'", "x\n y"),
    *("/* %s ? :a {0}", "a.b", "select", "NULL", "NaN", "ü 名", " a ", "mix", "p0"),
]


@pytest.fixture(scope="module", params=["sqlite", "duckdb", "postgres"])
def engine(request):
    if request.param == "postgres":
        require(postgres_programs(), "PostgreSQL's server is not installed")
    with started(request.param) as (one,):
        yield one


def by_category(categories, name="c"):
    """A tree with a leaf for each category, and a last one for all else."""
    children = [leaf(str(at)) for at in range(len(categories))] + [leaf("other", 9)]
    branches = [[one] for one in categories] + [[]]
    return Tree.from_nested(
        {"feature": name, "branches": branches, "children": children}
    )


@pytest.mark.slow
def test_random_models():
    require(postgres_programs(), "PostgreSQL's server is not installed")
    with started("sqlite", "duckdb", "postgres") as engines:
        totals = check_many(engines, range(1, 31))
        assert check_learner(engines, 0)["answers"]
    assert not totals["failed"]
    assert totals["models"] > 20


def test_doubles_are_read_to_the_last_bit(engine):
    rng = np.random.default_rng(0)
    numbers = rng.integers(2**64, size=200, dtype=np.uint64).view(np.float64)
    numbers = [*numbers[np.isfinite(numbers)].tolist(), *rng.normal(size=200).tolist()]
    numbers += [0.0, 0.1, 1e22, 5e-324, sys.float_info.max, math.inf, -math.inf]
    engine.load(pa.table({ROW: [0]}))
    found = engine.select(*(literal(one, engine.dialect) for one in numbers))
    assert found == [[one] for one in numbers]


def test_long_integers_are_rounded_as_the_tree_does(engine):
    X = pd.DataFrame({"n": 2**55 + np.arange(-9, 10)})
    compare([engine], [Tree.from_nested(cut("n", 2.0**55, leaf("a"), leaf("b")))], X)
    compare([engine], [by_category([2**55 + 1, 2**55 + 2], "n")], X)


def test_names_categories_and_labels_stay_text(engine):
    texts = [*HOSTILE, "", "a", "A", "a ", "${env:HOME}"]
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"c": [*texts, None] * 3})
    tree = as_tree(C45Classifier(prune=False).fit(X, [*texts, "a"] * 3), X)
    assert tree.n_leaves == len(texts)
    compare([engine], [tree], pd.DataFrame({"c": [*texts, None, "new", "a  "]}))
    spec = leaf("last")
    for name in HOSTILE:
        spec = cut(name, 0.1, leaf(name), spec)
    X = pd.DataFrame(rng.random((80, len(HOSTILE))), columns=HOSTILE)
    compare([engine], [Tree.from_nested(spec)], X)
    for name in ("mix", "p0"):  # the SQL of a blend uses these names itself
        tree = Tree(mixing_chain(2)._nodes.renamed([name]))
        compare([engine], [tree], pd.DataFrame({name: [np.nan, 1.5]}), ALL)


def test_collations_padding_and_enums_do_not_blur_categories(engine):
    tree, values = by_category(["a", "b ", "gone"]), "(0, 'a'), (1, 'A'), (2, 'b ')"
    types = {
        "sqlite": ["TEXT COLLATE NOCASE", "TEXT COLLATE RTRIM"],
        "duckdb": ["TEXT COLLATE NOCASE", "ENUM ('a', 'A', 'b ', 'b')"],
        "postgres": ["CHAR(2)", "pg_temp.letter"],
        "spark": ["STRING COLLATE UTF8_LCASE", "STRING COLLATE UTF8_BINARY_RTRIM"],
    }
    if engine.dialect == "postgres":
        engine.run("CREATE TYPE pg_temp.letter AS ENUM ('a', 'A', 'b ', 'b')")
    for kind in types[engine.dialect]:
        engine.run(f"CREATE TABLE u ({ROW} INTEGER, c {kind})")
        engine.run(f"INSERT INTO u VALUES {values}, (3, 'b'), (4, NULL)")
        sql = tree.to_sql(dialect=engine.dialect)
        stored, found = engine.select("c", sql, table="u")
        engine.run("DROP TABLE u")
        assert found == tree.apply(pd.DataFrame({"c": stored})).tolist()


def test_numbers_and_booleans_find_categories_of_text(engine):
    tree = by_category(["2", "2.5", "02", "True"])
    for values in ([2, 3], [2.0, 2.5, 3.0, np.nan], [True, False]):
        X = pd.DataFrame({"c": values})
        assert len(set(tree.apply(X))) > 1
        compare([engine], [as_tree(tree, X)], X)


def test_booleans_at_a_threshold(engine):
    X = pd.DataFrame({"flag": [True, False]})
    needs_rows = engine.dialect in ("postgres", "spark")
    model = DecisionTreeClassifier().fit(X, [False, True])
    tree = as_tree(model, X if needs_rows else None)
    compare([engine], [tree], pd.DataFrame({"flag": [True, False, None]}), ALL)


@pytest.mark.parametrize("zone", [None, "Europe/Oslo"])
@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_dates_on_and_next_to_a_threshold(engine, unit, zone):
    def frame(counts):
        times = pd.Series(np.array(counts).astype(f"datetime64[{unit}]"))
        zoned = zone and times.dt.tz_localize("UTC").dt.tz_convert(zone)
        return pd.DataFrame({"when": zoned if zone else times})

    start = np.datetime64("2024-03-31T00:59:59", unit).astype(np.int64)
    X = frame([start, start + start // 100])
    model = DecisionTreeRegressor().fit(X, [0, 1])
    tree = as_tree(model, X)
    is_fine = engine.dialect == "sqlite" or (engine.dialect == "duckdb" and not zone)
    step = 1000 if unit == "ns" and not is_fine else 1
    near = int(tree._nodes.bound[0]) // step + np.arange(-300, 300)
    rows = frame([*near * step, np.iinfo(np.int64).min])
    assert set(model.predict(rows[:-1])) == {0, 1}
    compare([engine], [tree], rows, ["leaf"])


def test_days_and_missing_ones_of_unknown_route(engine):
    days = pl.Series([19_000, 19_001, 19_002, None], dtype=pl.Int32).cast(pl.Date)
    X = pl.DataFrame({"day": days, "x": [0.5] * 4})
    tree = as_tree(DecisionTreeRegressor().fit(X[:3], [0, 1, 1]), X[:3])
    assert compare([engine], [tree], X, ["leaf"])["nulls"] == 1


def test_markers_zeros_and_values_outside_a_domain(engine):
    X = pd.DataFrame({"x": [-9.0, 0.0, 1e-36, 1.0, 4.0, 9.0] * 5})
    y = [9, 5, 5, 0, 1, 9] * 5
    root = make_pipeline(
        SimpleImputer(missing_values=-9, strategy="constant", fill_value=9),
        FunctionTransformer(np.sqrt),
        DecisionTreeRegressor(),
    )
    light = LGBMRegressor(
        n_estimators=1, zero_as_missing=True, min_child_samples=1, verbose=-1, n_jobs=1
    )
    trees = [as_tree(root.fit(X, y), X), *as_trees(light.fit(X, y), X)]
    rows = pd.DataFrame({"x": [*X.x[:6], -8.0, -1e-36, 2e-35, np.inf, np.nan, np.nan]})
    assert compare([engine], trees, rows)["nulls"]


def test_a_tree_read_with_sparse_rows_takes_a_table_for_dense(engine):
    X, y = np.array([[0.0], [1.0], [2.0], [3.0]] * 5), [5, 0, 0, 5] * 5
    model = make_pipeline(MaxAbsScaler(), XGBRegressor(n_estimators=1, n_jobs=1))
    stored = sparse.csr_matrix(X)
    (tree,) = as_trees(model.fit(stored, y), stored)
    assert tree.apply(stored)[0] != tree.apply(X)[0]
    compare([engine], [tree], X)


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
@pytest.mark.parametrize("lead", [0, 1e-6, 1e-4])
def test_the_first_declared_class_wins_a_near_tie(engine, order, lead):
    X = pd.DataFrame({"x": [0.0, 0.0, 1.0, 1.0]})
    model = C45Classifier(prune=False).fit(X, [*"aabb"], [5, 5, 5, 5 + 10 * lead])
    nodes = as_tree(model)._nodes
    tree = Tree(nodes.with_learner({**nodes.learner, "class_order": order}))
    rows = pd.DataFrame({"x": [np.nan, np.nan, 0.0]})
    assert tree.predict(rows)[0] == ("b" if lead > 1e-6 else "ab"[order[0]])
    compare([engine], [tree], rows, ALL)


def mixing_chain(depth):
    """A chain in which a missing value takes every branch."""
    nodes = Tree.from_nested(chain(depth))._nodes
    blends = np.where(nodes.feature < 0, 0, 1)
    return Tree(replace(nodes, blends=blends, probabilities=np.eye(3)[nodes.value]))


def test_deep_trees_and_a_lone_leaf(engine):
    X = pd.DataFrame({"x0": [0.5, 17.5, 250.0, 1200.0, 1e4, np.nan]})
    trees = [Tree.from_nested(spec) for spec in (chain(1200), leaf("only"))]
    compare([engine], trees, X)
    depth = 58 if engine.dialect == "sqlite" else 100
    compare([engine], [mixing_chain(depth)], X, ["prediction"])
    sql = trees[1].to_sql(dialect=engine.dialect)
    query = f"SELECT {sql}, COUNT(*) FROM t GROUP BY {sql}"
    assert list(map(tuple, engine.rows(query))) == [(0, 6)]


def test_a_mix_that_reaches_a_split_without_a_route_is_null(engine):
    inner = cut("v", 0.0, leaf("a"), leaf("b"))
    nodes = Tree.from_nested(cut("u", 0.0, inner, leaf("b", 5)))._nodes
    nodes = nodes.with_entries({0: {"missing": -2}, 1: {"missing": -1}})
    tree = Tree(replace(nodes, probabilities=np.eye(2)[nodes.value]))
    X = pd.DataFrame({"u": [np.nan, np.nan, 1.0], "v": [-1.0, np.nan, np.nan]})
    assert compare([engine], [tree], X, ALL)["nulls"] == 3


def test_rates_and_counts_in_a_table_with_its_own_names(engine):
    X, y = mixed_frame(4000)
    X, y, month = X[["age", "income"]], (y == "yes") * 1, np.arange(4000) // 1000
    model = DecisionTreeClassifier(max_depth=2, class_weight={0: 1, 1: 5})
    tree = as_tree(model.fit(X[:1000], y[:1000]), X[:1000], y[:1000])
    y[3000:][X.age[3000:] < 40] = 1
    engine.load(as_arrow(X.rename(columns={"age": "Years"}).assign(y=y, m=month)))
    options = {"dialect": engine.dialect, "columns": {"age": "Years"}}
    (rates,) = engine.select(tree.to_sql(output="rate", label=0, **options))
    observed = pd.Series(1 - y[:1000]).groupby(tree.apply(X[:1000])).mean()
    assert rates == pytest.approx(observed[tree.apply(X)].tolist())
    counts = engine.rows(
        f"SELECT m, {tree.to_sql(**options)}, COUNT(*), COUNT(y), SUM(y) "
        "FROM t WHERE m > 0 GROUP BY 1, 2"
    )
    names = ["period", "leaf", "n_rows", "n_outcomes", "total"]
    mine = monitor_counts(tree, pd.DataFrame(counts, columns=names))
    theirs = monitor_segments(tree, X[1000:], y[1000:], periods=month[1000:])
    assert mine.retrain_due
    assert mine.alarms["text"].tolist() == theirs.alarms["text"].tolist()


def test_sqlite_gives_null_for_text_among_numbers_and_misses_no_column():
    numbers = Tree.from_nested(cut("x", 3, leaf("low"), leaf("high")))
    with started("sqlite") as (engine,):
        engine.run(f"CREATE TABLE t AS SELECT 0 AS {ROW}, '' AS x")
        assert engine.select(numbers.to_sql(dialect="sqlite")) == [[None]]
        with pytest.raises(sqlite3.OperationalError, match="no such column: c"):
            engine.select(by_category(["c"]).to_sql(dialect="sqlite"))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_sqlglot_reads_the_expression(dialect):
    X, y = mixed_frame(100, gaps=True)
    tree = as_tree(C45Classifier(max_depth=2).fit(X, y), X)
    parsed = sqlglot.parse_one(
        tree.to_sql(dialect=dialect, output="prediction"), dialect
    )
    assert {one.name for one in parsed.find_all(sqlglot.exp.Column)} & set(X)


TWO = Tree.from_nested(cut("x", 1, leaf("a"), cut("X", 1, leaf("a"), leaf("b"))))
MEAN = as_tree(DecisionTreeRegressor().fit([[0], [1]], [0, 1]))
THREE = as_tree(DecisionTreeClassifier().fit([[0], [1], [2]], [*"abc"]))


@pytest.mark.parametrize(
    ("tree", "options", "message"),
    [
        (MEAN, {"dialect": "mysql"}, "'sqlite', 'duckdb', 'postgres', 'spark'.*verif"),
        (MEAN, {"output": "score"}, "'leaf', 'prediction', 'probability', 'rate'"),
        (MEAN, {"output": "probability"}, "regression tree has no probabilities"),
        (MEAN, {"output": "rate", "label": 1}, "Leave it out"),
        (THREE, {"label": "a"}, "Leave it out"),
        (THREE, {"output": "rate"}, r"one of the classes \['a', 'b', 'c'\]"),
        (THREE, {"output": "probability", "label": "A"}, "one of the classes"),
        (TWO, {"output": "rate"}, r"observed rates.*as_tree\(model, X, y\)"),
        (TWO, {"output": "probability"}, "needs probabilities"),
        (TWO, {}, "differ only in letter case"),
        (MEAN, {"columns": ["a"]}, "columns must be a dict"),
        (MEAN, {"columns": {"a": "x0"}}, "'a', which is no feature"),
        (MEAN, {"columns": {"x0": ""}}, "cannot be a column's name"),
        (MEAN, {"columns": {"x0": "${a}"}, "dialect": "spark"}, "cannot be a column"),
        (by_category(["a\0"]), {}, "NUL character"),
        (by_category(["a", 1]), {}, "does not show its type"),
        (by_category(["2024-01-01"]), {}, r"its type.*as_tree\(model, X\)"),
        (by_category([2.0**60]), {}, "too long for a float"),
        (mixing_chain(59), {"output": "prediction"}, "stack of 100"),
        (mixing_chain(101), {"output": "prediction", "dialect": "duckdb"}, "100 lev"),
    ],
)
def test_refusals(tree, options, message):
    with pytest.raises(ValueError, match=message):
        tree.to_sql(**{"dialect": "sqlite"} | options)


def test_durations_are_refused():
    X = pd.DataFrame({"wait": pd.to_timedelta([1, 2], "D")})
    for model in (
        DecisionTreeRegressor().fit(X, [0, 1]),
        by_category(["1 day"], "wait"),
    ):
        with pytest.raises(ValueError, match=r"'wait'.*durations"):
            as_tree(model, X).to_sql(dialect="duckdb")


def test_without_sqlglot_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    for name in ("_sql", "_sql_columns"):
        monkeypatch.delitem(sys.modules, f"sklearn_treestab.tree._export.{name}", False)
    with pytest.raises(ImportError, match="'sql' extra"):
        MEAN.to_sql(dialect="sqlite")
