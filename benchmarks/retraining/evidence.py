"""Does an update weigh its rows rightly, however they are handed to it?"""

import numpy as np
from sklearn.base import clone

from benchmarks.retraining import streams
from benchmarks.retraining.streams import learners
from benchmarks.timing import verdict
from sklearn_treestab import Tree

SETS = *streams.TUNING, *streams.CONFIRMING


def chain(model, X, y, n_batches, **options):
    """Update a model with the rows in so many batches."""
    anchored = learners(y)[1]
    for rows in np.array_split(np.arange(len(y)), n_batches):
        model = anchored(model, **options).fit(X[rows], y[rows])
    return model


def thirds(name, seed):
    """Deal up to 2,000 rows to a first fit, as many to updates, the rest to test."""
    X, y = streams.read(name)
    order, size = (
        np.random.default_rng(seed).permutation(len(y)),
        min(len(y) // 3, 2000),
    )
    return [(X[rows], y[rows]) for rows in np.split(order, [size, 2 * size])]


def batches():
    """The same rows in 1, 10 and 100 batches, without drift; then after a shift."""
    spreads, gaps = [], []
    for name in SETS:
        first, new, test = thirds(name, 10)
        old = learners(first[1], max_depth=5)[0].fit(*first)
        refreshed, updated = (
            [chain(old, *new, n, change_cost=cost).score(*test) for n in (1, 10, 100)]
            for cost in (np.inf, 1)
        )
        never = old.score(*test)
        spreads.append(np.ptp(refreshed))
        gaps.append(min(updated) - never)
        print(
            f"{name:12} never {never:.3f} inf {np.round(refreshed, 3)} "
            f"default {np.round(updated, 3)}",
            flush=True,
        )
    print(f"widest spread at inf {max(spreads):.4f} {verdict(max(spreads) <= 0.01)}")
    print(f"worst against never {min(gaps):+.4f} {verdict(min(gaps) >= -0.01)}")
    for classes in (True, False):
        followed = []
        for seed in range(4):
            rng = np.random.default_rng(seed)
            X, y = true_rows(rng, 4000, classes)
            model = learners(y, max_depth=2)[0].fit(X, y)
            start, shares = rate(model, X), []
            for _ in range(2):
                X_new, y_new = true_rows(rng, 4000, classes, shift=0.1)
                model = chain(model, X_new, y_new, 40)
                shares.append((rate(model, X) - start) / (MEANS.mean() + 0.1 - start))
            followed.append(shares)
        once, twice = np.mean(followed, axis=0)
        print(
            f"{'classes' if classes else 'values'}: a shift is followed by {once:.0%} "
            f"after one window, {twice:.0%} after two "
            f"{verdict(once >= 0.6 and twice >= 0.85)}"
        )


def rate(model, X):
    has_rates = hasattr(model, "predict_proba")
    return (model.predict_proba(X)[:, 1] if has_rates else model.predict(X)).mean()


#: The true tree parts x0, and then x1 or x2, at 0.5.
MEANS = np.array([0.05, 0.2, 0.35, 0.6])


def true_rows(rng, size, classes, shift=0.0, each=1):
    """Draw ``each`` rows a customer. They share the inputs, and much of the noise."""
    X = np.repeat(rng.random((size // each, 8)), each, axis=0)
    leaf = np.where(X[:, 0] <= 0.5, X[:, 1] > 0.5, 2 + (X[:, 2] > 0.5))
    noise = np.repeat(rng.random(size // each), each)
    noise = np.where(rng.random(size) < 0.7, noise, rng.random(size))
    if classes:
        return X, (noise < MEANS[leaf] + shift).astype(int)
    return X, MEANS[leaf] + shift + 0.2 * np.log(noise / (1 - noise))


def true_tree(classes, size):
    def split(feature, low, high):
        return {"feature": feature, "threshold": 0.5, "children": [low, high]}

    leaves = [
        {"weight": size / 4} | ({"label": int(m > 0.5)} if classes else {"value": m})
        for m in MEANS.tolist()
    ]
    spec = split("x0", split("x1", *leaves[:2]), split("x2", *leaves[2:]))
    return Tree.from_nested(spec, feature_names=[f"x{k}" for k in range(8)])


def calm(n_runs=100, size=2000):
    """How often a tree of the true splits changes; what changes gain on real sets."""
    for classes in (True, False):
        for share, each in (0.5, 1), (1, 1), (2, 1), (1, 10):
            changed = 0
            for seed in range(n_runs):
                rng = np.random.default_rng(seed)
                X, y = true_rows(rng, size, classes, each=each)
                cart, anchored = learners(y, max_depth=4)
                old = anchored(true_tree(classes, size), cart, change_cost=np.inf)
                old.fit(X, y, groups=np.arange(size) // each)
                X, y = true_rows(rng, int(share * size), classes, each=each)
                new = anchored(old).fit(X, y, groups=np.arange(len(y)) // each)
                changed += bool(new.changes_["n_changed"].sum())
            print(
                f"{'classes' if classes else 'values':7} {share} times the rows, "
                f"{each} a customer: {changed} of {n_runs}",
                verdict(changed <= 0.1 * n_runs),
                flush=True,
            )
    for share in (0.5, 1, 2):
        gains = []
        for name, seed in ((name, seed) for name in SETS for seed in (10, 11, 12)):
            (X_old, y_old), (X, y), test = thirds(name, seed)
            cart, anchored = learners(y, max_depth=5)
            half, n_new = len(y) // 2, int(share * (len(y) // 2))
            model = anchored(cart.fit(X_old[:half], y_old[:half]))
            scores = [
                clone(model)
                .set_params(change_cost=cost)
                .fit(X[:n_new], y[:n_new])
                .score(*test)
                for cost in (1, np.inf)
            ]
            gains.append(scores[0] - scores[1])
        print(
            f"public sets, {share} times the rows: changes gain {np.mean(gains):+.4f} "
            f"± {np.std(gains) / len(gains) ** 0.5:.4f} {verdict(np.mean(gains) >= 0)}"
        )
