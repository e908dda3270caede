"""False verdicts, power and time of ``split_significance``.

python -m benchmarks.significance [errors] [power] [speed] [--trees N] [--setting NAME]
"""

import argparse
import time
from functools import cache, partial

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks import datasets
from benchmarks.timing import best_times, verdict
from sklearn_treestab.inspection import split_significance
from sklearn_treestab.learners import C45Classifier, ConditionalInferenceTreeClassifier

ROWS, COLUMNS, ALPHA = 600, 8, 0.05
classifier = partial(DecisionTreeClassifier, max_depth=4, random_state=0)
regressor = partial(DecisionTreeRegressor, max_depth=4, random_state=0)

#: The chance of class 1, given uniform columns.
SIGNALS = {
    "strong": lambda X: np.where(
        X[:, 0] > 0.5, np.where(X[:, 1] > 0.5, 0.9, 0.55), 0.1 + 0.35 * (X[:, 2] > 0.5)
    ),
    "graded": lambda X: 0.1 + (X[:, :3] > 0.5) @ [0.35, 0.25, 0.15],
    "XOR": lambda X: np.where((X[:, 0] > 0.5) ^ (X[:, 1] > 0.5), 0.8, 0.2),
    "rare class": lambda X: 0.02 + 0.1 * (X[:, 0] > 0.5) * (1 + 2 * (X[:, 1] > 0.7)),
}


def uniform(rng):
    return rng.random((ROWS, COLUMNS))


def coins(rng, chance):
    return (rng.random(ROWS) < chance).astype(int)


def noise(rng, rate=0.5, **options):
    return classifier(**options), uniform(rng), coins(rng, rate), {}


def below_real(rng):
    X = uniform(rng)
    return classifier(), X, coins(rng, SIGNALS["strong"](X)), {"drivers": 3}


def five_classes(rng):
    y = rng.choice(5, ROWS, p=[0.5, 0.3, 0.14, 0.04, 0.02])
    return classifier(criterion="entropy"), uniform(rng), y, {}


def numbers(rng, kind):
    X, y = uniform(rng), rng.normal(size=ROWS)
    spread = np.where(X[:, 0] > 0.8, 4, 1)
    y = {"even": y, "uneven": y * spread, "skewed": np.exp(y)}[kind]
    return regressor(), X, y, {}


def categories(rng, learner):
    X = pd.DataFrame(uniform(rng)[:, :2], columns=["a", "b"])
    for levels in (4, 12, 60):
        X[f"c{levels}"] = (levels * rng.random(ROWS) ** 2).astype(int).astype(str)
    if hasattr(learner, "transform"):
        step = make_column_transformer((learner, [2, 3, 4]), remainder="passthrough")
        learner = make_pipeline(step, classifier())
    return learner, X, coins(rng, 0.4), {}


def grouped(rng, size, learner):
    groups = rng.integers(ROWS // size, size=ROWS)
    X, y = uniform(rng), rng.normal(size=ROWS)[groups] + rng.normal(0, 0.7, ROWS)
    X[:, :4] = uniform(rng)[groups, :4]
    return learner(), X, y if learner is regressor else y > 0.5, {"groups": groups}


def weighted(rng):
    X, y = uniform(rng), coins(rng, 0.3)
    weights = np.exp(2 * X[:, 0] + rng.normal(0, 0.7, ROWS)) * (1 + y)
    return classifier(), X, y, {"sample_weight": weights}


def missing(rng):
    X = np.where(uniform(rng) < 0.2, np.nan, uniform(rng))
    return classifier(), X, coins(rng, 0.3), {}


@cache
def real_columns(name):
    X, y = datasets.load(name)
    return X, y.to_numpy()


def shuffled(rng):
    names = ["diabetes", "heart-c", "breast-cancer", "glass", "hepatitis", "vote"]
    X, y = real_columns(rng.choice(names))
    encoder = OneHotEncoder(sparse_output=False), list(X.select_dtypes("category"))
    step = make_column_transformer(encoder, remainder="passthrough")
    return make_pipeline(step, classifier()), X, rng.permutation(y), {}


NULLS = {
    "pure noise": noise,
    "below real splits": below_real,
    "a 3% class": partial(noise, rate=0.03),
    "a 3% class, balanced weights": partial(noise, rate=0.03, class_weight="balanced"),
    "five classes, two rare": five_classes,
    "regression": partial(numbers, kind="even"),
    "regression, unequal variance": partial(numbers, kind="uneven"),
    "regression, log-normal": partial(numbers, kind="skewed"),
    "60 levels, one-hot": partial(categories, learner=OneHotEncoder()),
    "60 levels, ordinal": partial(categories, learner=OrdinalEncoder()),
    "60 levels, C4.5": partial(categories, learner=C45Classifier()),
    "60 levels, CTREE at alpha=1": partial(
        categories, learner=ConditionalInferenceTreeClassifier(alpha=1, max_depth=2)
    ),
    "60 groups": partial(grouped, size=10, learner=classifier),
    "20 groups, regression": partial(grouped, size=30, learner=regressor),
    "uneven weights": weighted,
    "missing values": missing,
    "real columns, shuffled target": shuffled,
}


def errors(n_trees, settings):
    print(f"Trees with a false 'real', of {n_trees} each (at most 7%)")
    for position, (name, make) in enumerate(NULLS.items()):
        if settings and name not in settings:
            continue
        wrong = 0
        for seed in range(n_trees):
            model, X, y, options = make(np.random.default_rng([position, seed]))
            drivers = [f"x{column}" for column in range(options.pop("drivers", 0))]
            model.fit(X, y, **{k: v for k, v in options.items() if k != "groups"})
            table = split_significance(model, X, y, random_state=seed, **options)
            wrong += bool(set(table["feature"][table["real"]]) - set(drivers))
        share = wrong / n_trees
        print(f"  {name:32}{share:6.1%}  {verdict(share <= 0.07)}", flush=True)


def plain_pvalue(X, y, gain, rng):
    """Permute a 0/1 target up to 1,999 times, against the best Gini gain."""
    order, sizes = np.argsort(X.T), np.arange(1, len(y))
    scale = (len(y) / (sizes * (len(y) - sizes))).astype(np.float32)
    centred, hits = (y - y.mean()).astype(np.float32), []
    while len(hits) < 1999:
        draws = rng.permuted(np.tile(centred, (min(50, 1999 - len(hits)), 1)), axis=1)
        best = (draws[:, order[:, :-1]].cumsum(axis=2) ** 2 * scale).max(axis=(1, 2))
        hits += list(best >= gain * (1 - 1e-5))
        if sum(hits) >= 10:
            return 10 / (np.flatnonzero(hits)[9] + 1)
    return (sum(hits) + 1) / 2000


def plain_verdicts(model, X, y, wanted, rng):
    """Apply the plain permutation rule to the ``wanted`` nodes and those above them."""
    tree, inside = model.tree_, model.decision_path(X).toarray().astype(bool)
    real, parent = {-1: True}, {0: -1}
    for node in np.flatnonzero(tree.children_left >= 0):
        left, rows = tree.children_left[node], inside[:, node]
        parent[left] = parent[tree.children_right[node]] = node
        if not any((inside[:, one] <= rows).all() for one in wanted):
            continue
        side = inside[:, left]
        gain = (y[side] - y[rows].mean()).sum() ** 2
        gain /= side.sum() * (1 - side.sum() / rows.sum())
        level = ALPHA * rows.mean() * (1 if real[parent[node]] else 0.2)
        real[node] = plain_pvalue(X[rows], y[rows], gain, rng) <= level
    return [real[node] for node in wanted]


def true_splits(model, chance, rng):
    """List the splits whose two sides differ by 0.1 or more in the population."""
    X, tree = rng.random((5000, COLUMNS)), model.tree_
    inside = model.decision_path(X).T
    counts = np.ravel(inside.sum(axis=1))
    rates = inside @ chance(X) / np.where(counts >= 250, counts, np.nan)
    steps = np.abs(rates[tree.children_left] - rates[tree.children_right])
    return np.flatnonzero((tree.children_left >= 0) & (steps >= 0.1))


def power(n_trees):
    print(f"True splits called real, in {n_trees} trees each: ours, plain permutation")
    for position, (name, chance) in enumerate(SIGNALS.items()):
        ours, plain = [], []
        for seed in range(n_trees):
            rng = np.random.default_rng([position, seed, 1])
            X = uniform(rng)
            y = coins(rng, chance(X))
            model = classifier().fit(X, y)
            wanted = true_splits(model, chance, rng)
            table = split_significance(model, X, y, random_state=seed)
            ours += list(table["real"][np.isin(table["node"], wanted)])
            plain += plain_verdicts(model, X, y, wanted, rng)
        shares = f"{np.mean(ours):6.1%} {np.mean(plain):6.1%}"
        print(f"  {name:12}{shares}  of {len(ours)} splits", flush=True)


def speed():
    print("Verdicts over the fit, depth 5 on 100,000 x 20 (at most 10, aim 3)")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100_000, 20))
    signal, error = X[:, :6] @ 0.6 ** np.arange(6), rng.normal(size=len(X))
    targets = {
        "two classes": (classifier, signal + error > 0),
        "weak signal": (classifier, 0.15 * signal + error > 0),
        "pure noise": (classifier, error > 0),
        "five classes": (classifier, np.digitize(signal + error, [-1.5, -0.5, 0.5, 2])),
        "regression": (regressor, signal + error),
        "weak regression": (regressor, 0.15 * signal + error),
    }
    for name, (learner, y) in targets.items():
        model = learner(max_depth=5)
        jobs = {
            "fit": partial(model.fit, X, y),
            "verdicts": partial(split_significance, model, X, y),
        }
        fit, verdicts = best_times(jobs, 1, time.process_time).values()
        ratio = f"{verdicts:5.2f} s / {fit:4.2f} s = {verdicts / fit:4.1f}"
        print(f"  {name:18}{ratio}  {verdict(verdicts <= 10 * fit)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["errors", "power", "speed"])
    parser.add_argument("--trees", type=int, default=400)
    parser.add_argument("--setting", action="append", choices=NULLS)
    arguments = parser.parse_args()
    if "errors" in arguments.parts:
        datasets.require_data()
        errors(arguments.trees, arguments.setting)
    if "power" in arguments.parts:
        power(arguments.trees // 4)
    if "speed" in arguments.parts:
        speed()
