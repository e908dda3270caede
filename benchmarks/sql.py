"""``Tree.to_sql`` on Spark, and ten million rows scored and counted in the engine.

It needs the ``test`` extra, pyspark and Java. ``python -m benchmarks.sql check 100``
runs the tests' traps and 100 seeds of random models on Spark.
``python -m benchmarks.sql count`` counts in DuckDB and in Spark.
"""

import inspect
import os
import sys
import tempfile
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import parquet
from pyspark.sql import SparkSession
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from sklearn_treestab import as_tree
from sklearn_treestab.inspection import monitor_counts, monitor_segments
from tests.tree import test_sql
from tests.tree.engines import Engine, started
from tests.tree.generated_sql import check_many
from tests.trees import COLORS


class Spark(Engine):
    dialect = "spark"

    def run(self, statement):
        return self.connection.sql(statement)

    def rows(self, query):
        return self.run(query).collect()

    def load(self, table):
        # Parquet keeps NaN apart from NULL, and naive times apart from those in UTC.
        path = Path(tempfile.mkdtemp(dir=self.folder), "t.parquet")
        parquet.write_table(table, path, coerce_timestamps="us")
        self.connection.read.parquet(str(path)).createOrReplaceTempView("t")


@contextmanager
def spark_in(folder):
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.session.timeZone": "America/Lima",
        "spark.sql.warehouse.dir": f"{folder}/warehouse",
    }
    with (
        SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as s
    ):
        s.sparkContext.setLogLevel("OFF")
        engine = Spark(s)
        engine.folder = folder
        yield engine


def check(spark, n_seeds):
    """Run each test that takes an engine, and then random models."""
    for name, test in vars(test_sql).items():
        if name.startswith("test_") and "engine" in inspect.signature(test).parameters:
            options = dict(mark.args for mark in getattr(test, "pytestmark", ()))
            try:
                for values in product(*options.values()):
                    test(spark, **dict(zip(options, values, strict=True)))
            except Exception as error:
                print("FAILED", name, repr(error)[:400], flush=True)
            else:
                print("passed", name, flush=True)
    print(dict(check_many([spark], range(n_seeds))))


def loans(n_rows, seed):
    """Make 24 months of loans. From month 12 on, the young default more."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 80, n_rows),
            "debt": np.where(rng.random(n_rows) < 0.1, np.nan, rng.random(n_rows)),
            "income": rng.lognormal(10, 1, n_rows),
            "color": pd.Categorical.from_codes(rng.integers(4, size=n_rows), COLORS),
        }
    )
    month = rng.integers(24, size=n_rows) * (seed > 0)
    risk = 0.03 + 0.2 * (X.debt > 0.6) + 0.1 * (X.color == "red") + 0.05 * (X.age < 30)
    risk += 0.1 * (X.income < 10_000) + 0.1 * ((X.age < 30) & (month >= 12))
    return X.assign(month=month, bad=(rng.random(n_rows) < risk) * 1)


def count(spark, n_rows=10_000_000):
    """Count in each engine, and hold the result to the model's own leaves."""
    steps = make_column_transformer(
        (StandardScaler(), ["age", "debt", "income"]), (OneHotEncoder(), ["color"])
    )
    model = make_pipeline(steps, DecisionTreeClassifier(max_leaf_nodes=16))
    past, live = loans(50_000, 0), loans(n_rows, 1)
    X = past.iloc[:, :4]
    tree = as_tree(model.fit(X, past.bad), X, past.bad)
    path = f"{spark.folder}/loans.parquet"
    live.to_parquet(path)
    leaves = model[-1].apply(model[:-1].transform(live))
    truth = live.groupby(["month", leaves]).bad.agg(["size", "count", "sum"])
    alarms = monitor_segments(tree, live, live.bad, periods=live.month).alarms["text"]
    print(f"{n_rows:,} rows raise {len(alarms)} alarms in monitor_segments")
    with started("duckdb") as (duck,):
        for engine, table in (duck, f"'{path}'"), (spark, f"parquet.`{path}`"):
            rows = engine.rows(
                f"SELECT month, {tree.to_sql(dialect=engine.dialect)}, COUNT(*), "
                f"COUNT(bad), SUM(bad) FROM {table} GROUP BY 1, 2 ORDER BY 1, 2"
            )
            names = ["period", "leaf", "n_rows", "n_outcomes", "total"]
            counts = pd.DataFrame(rows, columns=names)
            found = monitor_counts(tree, counts).alarms["text"]
            print(
                f"{engine.dialect}: {len(counts)} rows came back; the model's counts: "
                f"{np.array_equal(counts, truth.reset_index())}; the same alarms: "
                f"{np.array_equal(found, alarms)}"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, spark_in(folder) as engine:
        {"check": check, "count": count}[sys.argv[1]](engine, *map(int, sys.argv[2:]))
