"""The life of a tree in a database: approve, score, count, monitor and update."""

import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from sklearn_treestab import AnchoredTreeClassifier, as_tree
from sklearn_treestab.display import change_report
from sklearn_treestab.inspection import monitor_counts

# A year of loans. From month 7 on, young borrowers default more.
rng, n = np.random.default_rng(0), 36_000
debt, age, month = rng.integers([0, 18, 1], [100, 80, 13], (n, 3)).T
risk = np.where(debt > 60, 0.3, np.where((month >= 7) & (age < 30), 0.3, 0.04))
loans = {"debt": debt, "age": age, "month": month, "bad": 1 * (rng.random(n) < risk)}
db = sqlite3.connect(":memory:")
pd.DataFrame(loans).to_sql("loans", db, index=False)


def fetch(first, last):
    rows = pd.read_sql(
        f"SELECT * FROM loans WHERE month BETWEEN {first} AND {last}", db
    )
    return rows[["debt", "age"]], rows.bad


def ship(tree, month):
    """Store an approved version, and let a view score every loan with it."""
    tree = tree.annotate(version=f"month {month}")
    Path(f"tree-{month}.json").write_text(tree.to_json())
    leaf, rate = (tree.to_sql(dialect="sqlite", output=one) for one in ("leaf", "rate"))
    db.execute("DROP VIEW IF EXISTS scored")
    db.execute(f"CREATE VIEW scored AS SELECT *, {leaf} leaf, {rate} risk FROM loans")
    print(f"Approved in month {month}:\n{tree}\n")
    return tree, month


X, y = fetch(1, 2)
model = DecisionTreeClassifier(max_depth=3, min_impurity_decrease=0.001).fit(X, y)
tree, approved = ship(as_tree(model, X, y), 2)

for now in range(3, 13):
    # Only these counts leave the database.
    counts = pd.read_sql(
        "SELECT month AS period, leaf, COUNT(*) AS n_rows, COUNT(bad) AS n_outcomes, "
        f"SUM(bad) AS total FROM scored WHERE month > {approved} AND month <= {now} "
        "GROUP BY month, leaf",
        db,
    )
    monitor = monitor_counts(tree, counts)
    if monitor.retrain_due:
        print(f"{monitor}\n")
        X, y = fetch(min(monitor.alarms["since"]), now)
        update = AnchoredTreeClassifier(tree).fit(X, y)
        change_report(tree, update, X, y).save(f"sign-off-{now}.html")
        tree, approved = ship(as_tree(update), now)

print(monitor.verdict)
db.close()
