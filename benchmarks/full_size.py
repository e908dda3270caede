"""Does the range of ``StabilityCV(full_size=True)`` hold the truth?

The truth is the mean of a measure between models fitted on independent samples of a
population, compared on fresh rows. A large public set serves as a population too:
samples are drawn from it with replacement.
"""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks.datasets import DATA, load, require_data
from benchmarks.timing import verdict
from sklearn_treestab import StabilityCV, pairwise_stability
from sklearn_treestab.learners import C45Classifier

MEASURES = ["adjusted_region", "agreement", "rank_agreement"]
N_TRUE_MODELS, N_FRESH_ROWS = 30, 2000
#: Rows and depth; None is a full-grown tree.
SIZES = [(200, 2), (600, 4), (2000, 3), (600, None)]


def generated(kind, rng, count):
    X = rng.random((count, 8))
    a, b, c = X[:, :3].T
    signal = {
        "steps": 2.5 * (a > 0.5) + 1.5 * (b > 0.3) - 2.3,
        "weak steps": 1.0 * (a > 0.5) + 0.7 * (b > 0.3) - 1.0,
        "slopes": 4 * a + 3 * b + 2 * c - 4.5,
        "rare class": 2.0 * (a > 0.8) + 2 * b - 4.0,
        "noise": 0 * a,
        "regression": 2.0 * (a > 0.5) + 2 * b * c,
    }[kind]
    if kind == "regression":
        return X, signal + rng.normal(size=count)
    return X, signal + rng.logistic(size=count) > 0


def drawn(X, y, rng, count):
    rows = rng.integers(len(y), size=count)
    return X[rows], y[rows]


def generated_populations():
    for kind in ("steps", "weak steps", "slopes", "rare class", "noise", "regression"):
        yield kind, partial(generated, kind), kind == "regression"


def public_populations():
    for name in ("waveform", "page-blocks"):
        X, y = load(name)
        yield name, partial(drawn, X.to_numpy(float), y.cat.codes.to_numpy()), False
    for name in ("streams/electricity", "regression/california", "regression/abalone"):
        table = pd.read_csv(DATA / f"{name}.csv.gz").dropna()
        X = table.iloc[:, :-1].select_dtypes("number").to_numpy(float)
        y = table.iloc[:, -1].to_numpy()
        yield name.split("/")[1], partial(drawn, X, y), name.startswith("regression")


def trial(learner, sample, count, n_data_sets, rng):
    """Yield one row for each data set and measure."""
    models = [clone(learner).fit(*sample(rng, count)) for _ in range(N_TRUE_MODELS)]
    fresh, pairs = sample(rng, N_FRESH_ROWS)[0], np.triu_indices(N_TRUE_MODELS, 1)
    truths = [
        pairwise_stability(models, fresh, measure=m)[pairs].mean() for m in MEASURES
    ]
    for _ in range(n_data_sets):
        evaluation = StabilityCV(
            learner, measures=MEASURES, scoring=False, full_size=True
        ).fit(*sample(rng, count))
        halves, full = evaluation.summary_, evaluation.full_size_
        for k, truth in enumerate(truths):
            yield {
                "measure": MEASURES[k],
                "interval covers": halves["ci_low"][k] <= truth <= halves["ci_high"][k],
                "range covers": full["low"][k] <= truth <= full["high"][k],
                "range width": full["high"][k] - full["low"][k],
                "halves' error": abs(halves["mean"][k] - truth),
                "estimate's error": abs(full["estimate"][k] - truth),
            }


def settings(regression):
    kind = DecisionTreeRegressor if regression else DecisionTreeClassifier
    for count, depth in SIZES:
        yield kind(max_depth=depth, random_state=0), count
    yield (
        kind(min_samples_leaf=40, random_state=0)
        if regression
        else C45Classifier(min_samples_leaf=20),
        600,
    )


def report(title, populations, n_data_sets):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        row | {"setting": f"{name}, {count} rows, {learner}"}
        for name, sample, regression in populations
        for learner, count in settings(regression)
        for row in trial(learner, sample, count, n_data_sets, rng)
    )
    means = table.drop(columns="setting").groupby("measure", sort=False).mean()
    by_setting = table.groupby(["measure", "setting"])["range covers"].mean()
    means["worst setting"] = by_setting.groupby("measure").min()
    print(f"{title}: {table.setting.nunique()} settings, {n_data_sets} data sets each")
    print(means.round(3).to_string())
    print(f"Target 90%: {verdict(means['range covers'].min() >= 0.9)}", flush=True)


def main():
    report("Generated populations", generated_populations(), 8)
    require_data()
    report("Public populations", public_populations(), 5)


if __name__ == "__main__":
    main()
