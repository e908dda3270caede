"""Distilled trees against CART and its steadier rivals, on disjoint samples.

python -m benchmarks.distillation [--repeats N] [--rows N] [SET ...]

The rivals need ``pip install imodels stable-cart``.
"""

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd
from imodels import HSTreeClassifier, HSTreeRegressor
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from stable_cart import RepresentativeEstimator

from benchmarks import datasets
from benchmarks.timing import best_times, verdict
from sklearn_treestab.learners import DistilledTreeClassifier, DistilledTreeRegressor
from sklearn_treestab.metrics import adjusted_region_score

#: The defaults were chosen on other sets: abalone, car, colic, cpu-small, diabetes,
#: glass, heart-statlog, hepatitis, hypothyroid, kr-vs-kp, nursery, sonar, vote, vowel,
#: wdbc and yeast.
CLASSIFICATION = [
    *("breast-cancer", "heart-c", "ionosphere", "segment", "waveform"),
    *("page-blocks", "balance-scale", "ecoli", "tic-tac-toe"),
]
REGRESSION = ["auto-mpg", "california", "puma8nh"]
LEAVES = 4, 8, 16
LEAST_CLASS = 16


def load(name):
    if name in REGRESSION:
        table = pd.read_csv(datasets.DATA / "regression" / f"{name}.csv.gz")
        return table.iloc[:, :-1], table.iloc[:, -1].to_numpy(float)
    X, y = datasets.load(name)
    return X, y.cat.codes.to_numpy()


def fit_all(X, numbers, y, classify, leaves, seed):
    """Yield each learner's name, its model, and the model that holds its regions."""
    kind = DecisionTreeClassifier if classify else DecisionTreeRegressor

    def cart():
        return kind(max_leaf_nodes=leaves, random_state=seed)

    yield "CART", (model := cart().fit(numbers, y)), model
    grid = {"min_samples_leaf": [1, 0.02, 0.05, 0.1]}
    search = GridSearchCV(cart(), grid, cv=KFold(3)).fit(numbers, y)
    yield "tuned CART", search, search.best_estimator_
    model = (HSTreeClassifier if classify else HSTreeRegressor)(cart(), reg_param=10)
    yield "HSTree", model.fit(numbers, y), model.estimator_
    task = "classification" if classify else "regression"
    model = RepresentativeEstimator(cart(), task=task, random_state=seed)
    yield "stable-cart", model.fit(numbers, y), model.selected_estimator_
    distilled = DistilledTreeClassifier if classify else DistilledTreeRegressor
    model = distilled(max_leaf_nodes=leaves, random_state=seed).fit(X, y)
    yield "distilled", model, model


def compare(name, repeat, n_rows):
    """Fit on two disjoint samples, and yield one record per learner and size."""
    X, y = load(name)
    rows = np.random.default_rng(repeat).permutation(len(y))[: 2 * n_rows]
    if classify := name not in REGRESSION:  # stable-cart refuses a class of one row
        rows = rows[np.bincount(y[rows])[y[rows]] >= LEAST_CLASS]
    X, y = X.iloc[rows], y[rows]
    numbers = pd.get_dummies(X).astype(float)
    numbers = numbers.fillna(numbers.median()).to_numpy()
    halves = np.array_split(np.arange(len(y)), 2)
    for leaves in LEAVES:
        results = {}
        for seed, (own, other) in enumerate([halves, halves[::-1]]):
            fits = fit_all(X.iloc[own], numbers[own], y[own], classify, leaves, seed)
            for learner, model, tree in fits:
                table = X if learner == "distilled" else numbers
                if classify:
                    outputs = np.zeros((len(y), y.max() + 1))
                    outputs[:, model.classes_] = model.predict_proba(table)
                else:
                    outputs = model.predict(table)[:, np.newaxis]
                regions = tree.apply(table)
                figures = judge(outputs[other], y[other], classify) | {
                    "leaves": tree.get_n_leaves(),
                    "largest_leaf": np.bincount(regions).max() / len(y),
                }
                results.setdefault(learner, []).append((outputs, regions, figures))
        for learner, pair in results.items():
            outputs, regions, figures = zip(*pair, strict=True)
            yield {
                "set": name,
                "limit": leaves,
                "learner": learner,
                "distance": np.square(np.subtract(*outputs)).sum() / len(y),
                "adjusted_region": adjusted_region_score(*regions),
                **pd.DataFrame(figures).mean(),
            }


def judge(outputs, y, classify):
    """Score held-out rows. A slope above 1 means predictions shrunk to their mean."""
    truth = np.eye(outputs.shape[1])[y] if classify else y[:, np.newaxis]
    skill = r2_score(truth, outputs, multioutput="variance_weighted")
    centred = outputs - outputs.mean(axis=0)
    return {
        "score": np.mean(outputs.argmax(axis=1) == y) if classify else skill,
        "r2": skill,
        "slope": (centred * truth).sum() / np.square(centred).sum(),
    }


def cost(name, n_rows):
    """Return the time of a fit over that of its forest's own fit and predictions."""
    X, y = load(name)
    rows = np.random.default_rng(0).permutation(len(y))[:n_rows]
    X, y = X.iloc[rows], y[rows]
    kind = DistilledTreeRegressor if name in REGRESSION else DistilledTreeClassifier
    model = kind(max_leaf_nodes=16, random_state=0).fit(X, y)
    columns, forest = model.teacher_
    numbers = columns.transform(X)
    asked = np.resize(numbers, (len(numbers) + model.n_synthetic, numbers.shape[1]))
    predict = forest.predict if name in REGRESSION else forest.predict_proba
    jobs = {
        "whole": partial(model.fit, X, y),
        "teacher": lambda: (forest.fit(numbers, y), predict(asked)),
    }
    times = best_times(jobs, 3, time.process_time)
    return times["whole"] / times["teacher"]


def main(names, repeats, n_rows):
    records = [
        record
        for name in names
        for repeat in range(repeats)
        for record in compare(name, repeat, n_rows)
    ]
    table = pd.DataFrame(records)
    means = table.groupby(["learner", "limit", "set"]).mean()
    plain, ours = means.loc["CART"], means.loc["distilled"]
    beside = plain["distance"].loc[means.index.droplevel("learner")].to_numpy()
    means["steadier"] = np.log(beside / means["distance"])
    summary = means.groupby(["limit", "learner"]).mean().drop(columns="distance")
    summary["steadier"] = np.exp(summary["steadier"])
    print(f"Means over {len(names)} sets. steadier: CART's squared distance over this")
    print(summary.round(3).to_string())
    print("Distilled minus CART, and CART's squared distance over the distilled tree's")
    gains = (ours - plain)[["score", "adjusted_region", "leaves"]]
    gains["steadier"] = plain["distance"] / ours["distance"]
    print(gains.unstack("limit").round(3).to_string())
    pairs = [table[table["learner"] == one] for one in ("distilled", "CART")]
    ours, plain = (one.set_index(["limit", "set"]) for one in pairs)
    as_large = ours["leaves"].to_numpy() >= plain["leaves"].to_numpy()
    gains = ours["adjusted_region"] - plain["adjusted_region"].to_numpy()
    print("The gain in adjusted_region where the trees are as large as the CARTs")
    print(gains[as_large].groupby("limit").agg(["mean", "size"]).round(3).to_string())
    for leaves in LEAVES:
        gain = summary.loc[leaves, "distilled"] - summary.loc[leaves, "CART"]
        print(
            f"{leaves} leaves: 2.5 times steadier {verdict(gain['steadier'] >= 1.5)},",
            f"score {verdict(gain['score'] >= 0)},",
            f"regions +0.03 {verdict(gain['adjusted_region'] >= 0.03)}",
            flush=True,
        )
    costs = [cost(name, n_rows) for name in names]
    print(
        f"Fit over teacher: median {np.median(costs):.2f}, worst {max(costs):.2f}",
        verdict(max(costs) <= 2),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=CLASSIFICATION + REGRESSION)
    parser.add_argument("--repeats", type=int, default=6)
    parser.add_argument("--rows", type=int, default=1000, help="the most in a sample")
    arguments = parser.parse_args()
    datasets.require_data()
    main(arguments.sets, arguments.repeats, arguments.rows)
