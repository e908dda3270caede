"""How often a leaf's 95% interval covers its rate or mean on fresh rows."""

import argparse
from itertools import product

import numpy as np
from scipy.special import expit
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab import as_tree
from sklearn_treestab.tree._predict import route
from sklearn_treestab.tree._rates import leaf_intervals, with_observed

N_FEATURES, N_FRESH = 8, 40_000
SIGNALS = {
    "noise": lambda X: np.zeros(len(X)),
    "steps": lambda X: 1.5 * (X[:, 0] > 0) + 1.0 * (X[:, 1] > 0.5) - 1,
    "smooth": lambda X: X[:, :4] @ [1.0, 0.6, 0.3, 0.15],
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
TREES = {
    "depth 3": {"max_depth": 3},
    "depth 6, 20 rows a leaf": {"max_depth": 6, "min_samples_leaf": 20},
    "depth 6": {"max_depth": 6},
    "balanced or weighted": {"max_depth": 4, "min_samples_leaf": 10},
}


def one_tree(rng, task, signal, tree, n_rows, fresh):
    """Return, for plain and corrected intervals, each leaf's cover and width."""
    expected, draw = TASKS[task]
    X = rng.normal(size=(n_rows, N_FEATURES))
    y, weights = draw(rng, expected(SIGNALS[signal](X))), None
    model = DecisionTreeRegressor(**TREES[tree], random_state=0)
    if "class" in task:
        model = DecisionTreeClassifier(**TREES[tree], random_state=0)
    if tree == "balanced or weighted":
        weights = rng.uniform(0.2, 3, n_rows)
        model.set_params(**{"class_weight": "balanced"} if "class" in task else {})
    nodes = as_tree(model.fit(X, y, weights))._nodes
    nodes = with_observed(nodes, route(nodes, X), y, weights)
    leaves = route(nodes, fresh)
    counts = np.bincount(leaves, minlength=len(nodes))
    sums = np.bincount(leaves, expected(SIGNALS[signal](fresh)), len(nodes))
    seen = counts > 0
    truth = sums[seen] / counts[seen]
    found = []
    for low, high in (leaf_intervals(nodes, fresh=True), leaf_intervals(nodes)):
        low, high = low[seen, -1], high[seen, -1]
        found += [(low <= truth) & (truth <= high), high - low]
    return np.array(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    fresh = rng.normal(size=(N_FRESH, N_FEATURES))
    print("Share of leaves covered: the mean and the worst of 3 signals at 2 sizes.")
    print(f"{'task':18}{'tree':25}{'plain':>14}{'corrected':>14}{'width':>7}")
    for task, tree in product(TASKS, TREES):
        settings = []
        for signal, n_rows in product(SIGNALS, (400, 3000)):
            runs = [
                one_tree(rng, task, signal, tree, n_rows, fresh)
                for _ in range(options.repeats)
            ]
            settings.append(np.hstack(runs).mean(axis=1))
        plain, narrow, corrected, wide = np.array(settings).T
        print(
            f"{task:18}{tree:25}{plain.mean():7.0%}{plain.min():7.0%}"
            f"{corrected.mean():7.0%}{corrected.min():7.0%}"
            f"{np.mean(wide / narrow):6.1f}x"
        )


if __name__ == "__main__":
    main()
