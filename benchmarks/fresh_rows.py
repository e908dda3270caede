"""Is the default agreement that of fresh rows, and does it name the same winner?

``compare_stability`` sees a sample of each public set of 2,000 rows or more. Its own
pairs of models are then compared on other rows of that set.
"""

import numpy as np
import pandas as pd
from sklearn import ensemble, tree

from benchmarks.datasets import DATA, load, read_table, require_data
from benchmarks.timing import verdict
from sklearn_treestab import compare_stability, pairwise_stability

N_ROWS, N_FRESH, LIMIT = 2000, 3000, 0.02
TABLES = {
    "regression/abalone": "Regressor",
    "regression/california": "Regressor",
    "regression/cpu-small": "Regressor",
    "regression/puma8nh": "Regressor",
    "streams/house-sales": "Regressor",
    "streams/electricity": "Classifier",
    "streams/flights": "Classifier",
}


def as_numbers(X):
    def codes(column):
        is_number = pd.api.types.is_numeric_dtype(column)
        return column if is_number else column.astype("category").cat.codes

    return X.apply(codes).fillna(-1).to_numpy(float)


def public_sets():
    for name, entry in read_table("uci/index.csv").items():
        if int(entry["rows"]) >= N_ROWS:
            X, y = load(name)
            yield name, as_numbers(X), y.cat.codes.to_numpy(), "Classifier"
    for path, kind in TABLES.items():
        table = pd.read_csv(DATA / f"{path}.csv.gz")
        X, y = table.iloc[:, :-1], table.iloc[:, -1].to_numpy()
        yield path.split("/")[1], as_numbers(X), y, kind


def learners(kind):
    booster = getattr(ensemble, f"HistGradientBoosting{kind}")
    return {
        "forest": getattr(ensemble, f"RandomForest{kind}")(20, random_state=0),
        "booster": booster(max_iter=15, learning_rate=0.3, max_leaf_nodes=12),
        "tree": getattr(tree, f"DecisionTree{kind}")(random_state=0),
    }


def agreement(evaluation, rows):
    """Average over the evaluation's pairs, which are its consecutive models."""
    matrix = pairwise_stability(evaluation.estimators_, rows, measure="agreement")
    return np.diag(matrix, 1)[::2].mean()


def trial(X, y, kind):
    order = np.random.default_rng(0).permutation(len(y))
    own, fresh = np.split(order, [min(N_ROWS, len(y) * 2 // 3)])
    comparison = compare_stability(
        learners(kind), X[own], y[own], measure="agreement", scoring=False
    )
    table = pd.DataFrame(
        {
            name: {
                "default": one.summary_["mean"][0],
                "fresh": agreement(one, X[fresh[:N_FRESH]]),
                "all rows": agreement(one, X[own]),
            }
            for name, one in comparison.evaluations.items()
        }
    ).T
    return table, comparison.best


def main():
    require_data()
    tables, losses = [], []
    for name, *data in public_sets():
        table, best = trial(*data)
        tables.append(table)
        picks = {"default": best, "all rows": table["all rows"].idxmax()}
        losses.append({k: table.fresh.max() - table.fresh[v] for k, v in picks.items()})
        print(f"{name}: {best}\n{table.round(3).to_string()}\n", flush=True)
    table, losses = pd.concat(tables), pd.DataFrame(losses)
    gaps = table[["default", "all rows"]].sub(table.fresh, axis=0).abs()
    print(gaps.groupby(level=0).agg(["mean", "max"]).round(3).to_string())
    print(f"\nWithin {LIMIT} of fresh rows, of {len(gaps)}:")
    print((gaps <= LIMIT).sum().to_string(), verdict(gaps.default.max() <= LIMIT))
    print(f"\nWinners that trail the fresh rows' by more, of {len(losses)}:")
    print((losses > LIMIT).sum().to_string(), verdict(losses.default.max() <= LIMIT))


if __name__ == "__main__":
    main()
