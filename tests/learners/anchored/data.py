"""Worlds whose true tree is known, and ways to look at a fitted one."""

import numpy as np
import pandas as pd

from sklearn_treestab import Tree, as_tree


def draw(seed, n=1000, root=0.0, planted=0.0, noise=0.5):
    """Four leaves on a, b and c. ``planted`` splits the first of them on d."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-1, 1, (n, 5)), columns=list("abcde"))
    y = np.where(X.a <= root, 1.5 * (X.b > 0), 4 + 1.5 * (X.c > 0))
    y = y + planted * ((X.a <= root) & (X.b <= 0) & (X.d > 0))
    return X, np.asarray(y) + noise * rng.normal(size=n)


def mixed(seed, n=600, shift=0.0):
    """Classes from numbers, text, booleans and missing values."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.uniform(20, 70, n).round(),
            "city": rng.choice(["Oslo", "Rome", "Lima", None], n),
            "owner": rng.random(n) < 0.5,
            "debt": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
        }
    )
    score = 3.0 * (X.age > 40) + 3.0 * (X.city == "Rome") + shift * (X.debt > 0) - 2.5
    return X, np.where(score + rng.logistic(size=n) / 2 > 0, "bad", "good")


def loans(seed, n=2000):
    """About 12% go bad, by their debt alone."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"debt": rng.integers(0, 100, n), "age": rng.integers(18, 80, n)})
    return X, 1 * (rng.random(n) < np.where(X.debt > 70, 0.3, 0.04))


def true_tree():
    def split(feature, low, high):
        return {"feature": feature, "threshold": 0.0, "children": [low, high]}

    leaves = [{"value": value, "weight": 250} for value in (0, 1.5, 4, 5.5)]
    spec = split("a", split("b", *leaves[:2]), split("c", *leaves[2:]))
    return Tree.from_nested(spec, feature_names=list("abcde"))


def splits(model):
    """Each split's column, threshold and categories, by its id."""
    nodes = as_tree(model)._nodes
    return {
        int(nodes.ids[at]): (
            nodes.feature_names[nodes.feature[at]],
            str(nodes.threshold[at]),
            nodes.branches.get(at),
        )
        for at in nodes.splits.tolist()
    }


def count_changes(before, after):
    """Count the splits that were dropped, added or moved, from the trees alone."""
    old, new = splits(before), splits(after)
    return sum(old.get(key) != new.get(key) for key in old.keys() | new.keys())


def changed(model):
    table = pd.DataFrame(model.changes_)
    return table[table.action != "kept"].reset_index(drop=True)


def through_json(model):
    return Tree.from_json(as_tree(model).to_json())
