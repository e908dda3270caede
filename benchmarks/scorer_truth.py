"""Do the scorers rank trees as independent samples would?

Each problem is a population. A search scores 15 candidates on one sample of it. The
truth is each candidate's ``adjusted_region`` between trees of other, disjoint samples
of that size, on rows that none of them saw. The picks are judged there too.
"""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import spearmanr
from sklearn.base import clone
from sklearn.datasets import make_classification, make_friedman1
from sklearn.model_selection import GridSearchCV, ParameterGrid
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks import datasets
from benchmarks.timing import verdict
from sklearn_treestab import (
    MostStableWithin,
    ReplicatedEstimator,
    make_stability_scorer,
    pairwise_stability,
)

GRID = {"max_depth": [2, 3, 5, 8, None], "min_samples_leaf": [1, 5, 20]}
N_SAMPLES, N_FRESH, POPULATION = 16, 1000, 20_000
#: Candidates whose true stabilities lie closer together give little to rank.
SPAN, TARGET = 0.2, 0.85


def generated():
    rng = np.random.default_rng(11)
    X = rng.random((POPULATION, 8))
    a, b, c = X.T[:3]

    def labels(chance):
        return (rng.random(POPULATION) < chance).astype(int)

    steps = np.where(a > 0.6, np.where(b > 0.3, 1, 0), np.where(c > 0.5, -0.2, -1))
    yield "clear steps", X, labels(0.5 + 0.4 * steps), 1000
    yield "noisy steps", X, labels(0.5 + 0.2 * steps), 1000
    yield "faint steps", X, labels(0.5 + 0.15 * steps), 500
    yield "rare class", X, labels(0.03 + 0.15 * (a > 0.7) * (1 + (b > 0.5))), 1000
    yield "noisy XOR", X, labels(0.2 + 0.6 * ((a > 0.35) ^ (b > 0.45))), 1000
    yield "logistic", X, labels(expit(5 * a + 2 * b + c - 4)), 1000
    yield "noisy means", X, steps + 2.5 * rng.normal(size=POPULATION), 500
    yield "Friedman", *make_friedman1(POPULATION, noise=3, random_state=11), 1000
    for seed, (flipped, size) in enumerate([(0.1, 1000), (0.3, 1000), (0.3, 500)], 100):
        data = make_classification(
            POPULATION, 12, n_informative=5, flip_y=flipped, random_state=seed
        )
        yield f"clusters, {flipped:.0%} noise", *data, size


def hard():
    """Yield problems whose first split is hard to find in a fold of 100 or 200 rows."""
    rng = np.random.default_rng(12)
    X = rng.random((POPULATION, 8))
    for cut, size in ((0.4, 500), (0.42, 1000)):
        chance = 0.15 + 0.7 * ((X[:, 0] > cut) ^ (X[:, 1] > cut))
        yield f"XOR at {cut}", X, (rng.random(POPULATION) < chance).astype(int), size
    for seed, size in ((200, 500), (201, 1000)):
        data = make_classification(
            POPULATION,
            20,
            n_informative=3,
            n_redundant=0,
            flip_y=0.5,
            random_state=seed,
        )
        yield "clusters, 50% noise", *data, size


def real():
    for name in ("waveform", "page-blocks"):
        X, y = datasets.load(name)
        yield name, X.to_numpy(float), y.cat.codes.to_numpy(int), 400
    for path in ("streams/electricity", "regression/cpu-small", "regression/puma8nh"):
        table = pd.read_csv(datasets.DATA / f"{path}.csv.gz")
        X, y = table.iloc[:, :-1].to_numpy(float), table.iloc[:, -1]
        y = pd.factorize(y)[0] if "streams" in path else y.to_numpy(float)
        yield path.split("/")[1], X, y, 1000 if "streams" in path else 500


def truth(tree, X, y, samples, fresh):
    """Return each candidate's true (score, stability)."""
    found = []
    for params in ParameterGrid(GRID):
        model = clone(tree).set_params(**params)
        models = [clone(model).fit(X[rows], y[rows]) for rows in samples]
        pairs = pairwise_stability(models, X[fresh])[np.triu_indices(len(models), 1)]
        score = np.mean([one.score(X[fresh], y[fresh]) for one in models])
        found.append([score, pairs.mean()])
    return np.array(found)


def search(estimator, grid, X, y):
    """Return the fitted search, and how often it warned that it cannot rank."""
    metric = "accuracy" if y.dtype.kind == "i" else "r2"
    scoring = {"score": metric, "stability": make_stability_scorer()}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fitted = GridSearchCV(
            estimator, grid, scoring=scoring, refit=MostStableWithin("score")
        ).fit(X, y)
    return fitted, sum("cannot rank" in str(one.message) for one in caught)


def judge(name, X, y, size):
    order = np.random.default_rng(0).permutation(len(y))
    fresh, rest = order[:N_FRESH], order[N_FRESH:]
    own, *others = rest[: len(rest) // size * size].reshape(-1, size)
    learner = DecisionTreeClassifier if y.dtype.kind == "i" else DecisionTreeRegressor
    tree = learner(random_state=0)
    true = truth(tree, X, y, others[:N_SAMPLES], fresh)
    nested = {f"estimator__{key}": values for key, values in GRID.items()}
    bare, warned = search(tree, GRID, X[own], y[own])
    replicated, _ = search(ReplicatedEstimator(tree), nested, X[own], y[own])
    row = {"problem": name, "rows": size, "span": np.ptp(true[:, 1])}
    for key, fitted in (("replicated", replicated), ("bare", bare)):
        scores = fitted.cv_results_["mean_test_stability"]
        row[key] = spearmanr(true[:, 1], scores).statistic
    row["warnings"] = warned
    plain = replicated.cv_results_["rank_test_score"].argmin()
    for key, pick in (("plain", plain), ("ours", replicated.best_index_)):
        row[f"score_{key}"], row[f"stability_{key}"] = true[pick]
    return row


def main():
    problems = [*generated(), *hard(), *(real() if datasets.available() else ())]
    table = pd.DataFrame([judge(*problem) for problem in problems])
    print(table.round(2).to_string(index=False))
    print("\nMeans of the picks, by the score alone (plain) and by MostStableWithin:")
    print(table.filter(regex="_").mean().round(2).to_string())
    wide = table[table.span >= SPAN]
    reached = wide.replicated >= TARGET
    print(
        f"\nReplicatedEstimator reaches {TARGET} on {reached.sum()} of the {len(wide)} "
        f"problems that span {SPAN} or more: {verdict(reached.all())}"
    )
    for title, part in (("below", wide.bare < TARGET), ("at", wide.bare >= TARGET)):
        warned = (wide.warnings[part] > 0).sum()
        print(f"The bare scorer is {title} it on {part.sum()}, and warns on {warned}.")


if __name__ == "__main__":
    main()
