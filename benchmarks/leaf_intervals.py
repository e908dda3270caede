"""How often a leaf's 95% interval covers its rate or mean, and how wide it is.

Training rows are drawn from a population, which then gives each leaf's true value. The
intervals were tuned on the generated populations, and the public ones confirm them.
"""

import argparse
from functools import cache
from itertools import product

import numpy as np
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks.retraining.streams import read
from sklearn_treestab import as_tree
from sklearn_treestab.tree._predict import route
from sklearn_treestab.tree._rates import leaf_intervals

POPULATION, SHOPS, SIZES = 20_000, 200, (400, 3000)
#: A threshold is overwhelming if its sides differ by this many standard errors.
OVERWHELMING = 10
SIGNALS = {
    "noise": lambda X: np.zeros(len(X)),
    "steps": lambda X: 1.5 * (X[:, 0] > 0) + 1.0 * (X[:, 1] > 0.5) - 1,
    "strong": lambda X: 3.0 * (X[:, 0] > 0) + 1.5 * X[:, 1] - 1,
    "smooth": lambda X: X[:, :4] @ [1.0, 0.6, 0.3, 0.15],
    "pockets": lambda X: 2.0 * (X[:, :3] > 1.9).any(axis=1) - 0.5,
    "flags": lambda X: X @ [0.3, 0.4, 0.6],
    "shops of noise": lambda X: np.zeros(len(X)),
    "shops": lambda X: 0.7 * X[:, 0] + np.sin(X[:, -1]),
}


def draw_labels(rng, rates):
    return 1 * (rng.random(len(rates)) < rates)


#: From a signal to each row's expected target, and from that to a draw.
TASKS = {
    "even classes": (expit, draw_labels),
    "rare class": (lambda s: expit(s - 2.5), draw_labels),
    "regression": (lambda s: s, lambda rng, mean: rng.normal(mean)),
    "skewed regression": (
        lambda s: np.exp(s / 2),
        lambda rng, mean: rng.exponential(mean),
    ),
}
PUBLIC = "electricity", "nursery", "waveform", "abalone", "california", "puma8nh"
TREES = {
    "depth 1": {"max_depth": 1},
    "depth 3": {"max_depth": 3},
    "depth 6, 20 rows a leaf": {"max_depth": 6, "min_samples_leaf": 20},
    "depth 6": {"max_depth": 6},
    "balanced or weighted": {"max_depth": 4, "min_samples_leaf": 10},
}


@cache
def population(task, signal):
    """Return rows, and their expected target. Of public data that is the target."""
    if task in PUBLIC:
        X, y = read(task)
        return X, y if y.dtype.kind == "f" else 1 * (y == np.bincount(y).argmax())
    rng = np.random.default_rng(0)
    X = rng.normal(size=(POPULATION, 8))
    if signal == "flags":  # a split has hardly any choice
        X = 1.0 * (X[:, :3] > [0, 0.8, 1.6])
    if "shops" in signal:
        X[:, -1] = rng.integers(SHOPS, size=POPULATION)
    return X, TASKS[task][0](SIGNALS[signal](X))


def one_tree(rng, task, signal, tree, n_rows):
    """Grow a tree on new rows. Return its nodes, its leaves and their true values."""
    X, expected = population(task, signal)
    rows = rng.integers(len(X), size=n_rows)
    y = TASKS[task][1](rng, expected[rows]) if task in TASKS else expected[rows]
    is_weighted, seed = tree == "balanced or weighted", int(rng.integers(2**31))
    weights = rng.uniform(0.2, 3, n_rows) if is_weighted else None
    model = DecisionTreeRegressor(**TREES[tree])
    if y.dtype.kind != "f":
        balance = "balanced" if is_weighted else None
        model = DecisionTreeClassifier(**TREES[tree], class_weight=balance)
    steps = []
    if "shops" in signal:
        shops = TargetEncoder(), [X.shape[1] - 1]
        steps = [make_column_transformer(shops, remainder="passthrough")]
    model = make_pipeline(*steps, model)
    np.random.seed(seed)  # noqa: NPY002, for ties and the encoder's folds
    model.fit(X[rows], y, **{f"{model.steps[-1][0]}__sample_weight": weights})
    counted = (X[rows], y) if steps or is_weighted else ()
    nodes = as_tree(model, *counted, sample_weight=weights)._nodes
    reached = route(nodes, X)
    leaves = np.intersect1d(reached, np.flatnonzero(nodes.n_rows))
    sums, counts = (np.bincount(reached, one)[leaves] for one in (expected, None))
    return nodes, leaves, sums / counts


def is_overwhelming(nodes):
    """Mark the nodes that lie below overwhelming splits alone."""
    rates, rows = nodes.observed[:, -1], nodes.n_effective
    variance = rates * (1 - rates) if nodes.variance is None else nodes.variance
    marks = np.ones(len(nodes), dtype=bool)
    for split in nodes.splits:
        pair = nodes.children(split)
        error = np.inf
        if rows[pair].min() >= 30 and split not in nodes.branches:
            error = np.sum(np.maximum(variance[pair], variance[split]) / rows[pair])
        marks[pair] = marks[split] and np.ptp(rates[pair]) > OVERWHELMING * error**0.5
    return marks


def judge(nodes, leaves, truth):
    """Return each leaf's cover and width, plain and corrected, and its evidence."""
    found = []
    for low, high in (leaf_intervals(nodes, fresh=True), leaf_intervals(nodes)):
        low, high = low[leaves, -1], high[leaves, -1]
        found += [(low <= truth) & (truth <= high), high - low]
    return np.array([*found, is_overwhelming(nodes)[leaves]])


def report(label, settings):
    """Print a line on some settings, each of which is a list of trees."""
    found = [np.hstack([judge(*one) for one in trees]) for trees in settings]
    plain, narrow, corrected, wide, _ = np.array([x.mean(axis=1) for x in found]).T
    _, least, covers, width, is_sure = np.hstack(found)
    sure = "-"
    if (is_sure := is_sure > 0).any():
        ratio = np.max(width[is_sure] / least[is_sure])
        sure = f"{is_sure.sum()}, {covers[is_sure].mean():.0%}, {ratio:.2f}x"
    print(
        f"{label:36}{plain.mean():6.0%}{corrected.mean():7.1%}{corrected.min():7.1%}"
        f"{np.mean(wide / narrow):6.2f}x{sure:>20}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--leaves", type=int, default=300, help="for each setting")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--public", action="store_true", help="use the public sets")
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    print("Leaves covered by plain intervals and by ours, ours in the worst of 5 trees")
    print("at 2 sizes, and our width. Below overwhelming splits: leaves, cover, width.")
    kinds = (PUBLIC, [""]) if options.public else (TASKS, SIGNALS)
    for task, signal in product(*kinds):
        settings = []
        for tree, n_rows in product(TREES, SIZES):
            settings.append(trees := [])
            while len(trees) < 10 or sum(len(x[1]) for x in trees) < options.leaves:
                trees.append(one_tree(rng, task, signal, tree, n_rows))
        report(f"{task} {signal}", settings)


if __name__ == "__main__":
    main()
