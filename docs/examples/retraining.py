"""Retrain a stored tree each quarter, and change only what the new rows pay for."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from sklearn_treestab import AnchoredTreeClassifier, Tree, as_tree
from sklearn_treestab.display import change_report
from sklearn_treestab.inspection import change_test
from sklearn_treestab.model_selection import backtest_retraining

rng = np.random.default_rng(0)


def loans(quarter, n=3000):
    """Make a quarter's loans. From the third on, young borrowers default more."""
    X = pd.DataFrame(
        {
            "debt": rng.integers(0, 100, n),
            "income": rng.integers(15, 120, n),
            "age": rng.integers(18, 80, n),
        }
    )
    risk = np.where(X.debt > 60, np.where(X.income < 40, 0.6, 0.25), 0.04)
    risk[(quarter >= 3) & (X.debt <= 60) & (X.age < 30)] = 0.35
    return X, np.where(rng.random(n) < risk, "default", "repaid")


stream = {quarter: loans(quarter) for quarter in range(1, 5)}
learner = DecisionTreeClassifier(
    max_depth=3, min_impurity_decrease=0.002, random_state=0
)

# Fit the first version, and store it.
first = as_tree(learner.fit(*stream[1]))
Path("tree-q1.json").write_text(first.to_json())
print(first)

for quarter in (2, 3, 4):
    previous = Tree.from_json(Path(f"tree-q{quarter - 1}.json").read_text())
    X, y = stream[quarter]

    test = change_test(previous, *stream[quarter - 1], X, y, n_permutations=99)
    print(f"\nQUARTER {quarter}: did anything change? p = {test.pvalue:.2f}")

    model = AnchoredTreeClassifier(previous).fit(X, y)
    print(pd.DataFrame(model.changes_)[["rule", "action", "after"]])

    change_report(previous, model, X, y, test=test).save(f"changes-q{quarter}.html")
    Path(f"tree-q{quarter}.json").write_text(as_tree(model).to_json())

print(f"\n{as_tree(model)}")

# What would other policies have scored, and changed?
table = backtest_retraining(
    learner,
    pd.concat([X for X, _ in stream.values()]),
    np.concatenate([y for _, y in stream.values()]),
    periods=np.repeat(list(stream), len(y)),
    window=1,
    scoring="roc_auc",
)
policies = pd.DataFrame(table).groupby("policy", sort=False)
print(f"\n{policies[['score', 'splits_kept', 'adjusted_region']].mean().round(3)}")
print("\nThe pages to sign off are changes-q2.html to changes-q4.html.")
