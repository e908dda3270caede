"""Periods of rows with a known drift, and the replay of retraining on them."""

from functools import cache

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks.datasets import DATA, load
from sklearn_treestab import (
    AnchoredTreeClassifier,
    AnchoredTreeRegressor,
    adjusted_region_score,
)

#: The prices were set on the first sets, and the others only confirm them.
TUNING = "hypothyroid", "nursery", "segment", "waveform", "abalone", "cpu-small"
CONFIRMING = "car", "kr-vs-kp", "mushroom", "page-blocks", "california", "puma8nh"
DRIFTS = "none", "sudden", "local", "slow"
#: A first fit, eight updates, and the period that scores the last of them.
N_PERIODS, MOST_ROWS, DRIFT_STARTS = 10, 800, 4


@cache
def read(name):
    """Return a set as numbers that every policy takes; classes are integers."""
    if (DATA / "uci" / f"{name}.arff").exists():
        X, y = load(name)
        y = y.cat.codes.to_numpy(int)
    else:
        folder = "streams" if name == "electricity" else "regression"
        table = pd.read_csv(DATA / folder / f"{name}.csv.gz")
        X, y = table.iloc[:, :-1], table.iloc[:, -1]
        y = pd.factorize(y, sort=True)[0] if folder == "streams" else y.to_numpy(float)
    X = pd.get_dummies(X).astype(float)
    return X.fillna(X.median()).fillna(0).to_numpy(), y


def by_month(name):
    """Return a stream with a date as numbers, and each row's calendar month."""
    table = pd.read_csv(DATA / "streams" / f"{name}.csv.gz")
    months = pd.factorize(table.pop("date").str[:7], sort=True)[0]
    y = table.pop("target").to_numpy()
    return pd.get_dummies(table).to_numpy(np.float32), y, months


def drifted(X, y, periods, drift, rng):
    """Change the outcome: to the next class, or by 1.5 standard deviations.

    Sudden drift hits about half the rows, and local drift a tenth to a fifth. Slow
    drift hits the rows of that half with a chance that rises from 0 to 1.
    """
    sides = [x > np.median(x) for x in X.T] + [x >= np.median(x) for x in X.T]
    sides = rng.permutation([side for side in sides if 0.25 < side.mean() < 0.75])
    corner = sides[0]
    for side in sides[1:]:
        if corner.mean() > 0.2 and (corner & side).mean() > 0.08:
            corner = corner & side
    hit = {
        "none": periods < 0,
        "sudden": sides[0] & (periods >= DRIFT_STARTS),
        "local": corner & (periods >= DRIFT_STARTS),
        "slow": sides[0] & (rng.random(len(y)) < periods / periods.max()),
    }[drift]
    if y.dtype.kind == "f":
        return y + 1.5 * y.std() * hit
    return (y + hit) % (y.max() + 1)


def shuffled(name, drift, seed=0):
    """Deal a set's rows into periods."""
    (X, y), rng = read(name), np.random.default_rng(seed)
    size = min(len(y) // N_PERIODS, MOST_ROWS)
    rows = rng.permutation(len(y))[: size * N_PERIODS]
    periods = np.repeat(np.arange(N_PERIODS), size)
    return X[rows], drifted(X[rows], y[rows], periods, drift, rng), periods


def smooth(X):
    """Friedman's first function, which no tree fits exactly."""
    waves = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2
    return waves + 10 * X[:, 3] + 5 * X[:, 4]


def simulated(size, drift, classes, n_periods=N_PERIODS, width=6, seed=0):
    """Draw any number of rows a period."""
    rng = np.random.default_rng(seed)
    X = rng.random((size * n_periods, width), dtype=np.float32)
    y = smooth(X) + 2 * rng.normal(size=len(X))
    periods = np.repeat(np.arange(n_periods), size)
    return (
        X,
        drifted(X, (y > 14).astype(int) if classes else y, periods, drift, rng),
        periods,
    )


def risks(size, base, shock, seed, n_periods=N_PERIODS):
    """Draw a rare event at log-odds near ``base``; a ``shock`` adds a risk factor."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 100, (size * n_periods, 6))
    periods = np.repeat(np.arange(n_periods), size)
    odds = base + (X[:, :3] - 50) @ [0.02, 0.015, 0.012]
    odds += shock * (X[:, 3] > 75) * (periods >= min(DRIFT_STARTS, n_periods // 2))
    return X, (rng.logistic(size=len(X)) < odds).astype(int), periods


def auc(model, X, y):
    return roc_auc_score(y, model.predict_proba(X)[:, 1])


def brier(model, X, y):
    return brier_score_loss(y, model.predict_proba(X)[:, 1])


def plain_score(model, X, y):
    return model.score(X, y)


def learners(y, **limits):
    """Return the CART and the kind of anchored tree for a target."""
    if y.dtype.kind == "f":
        return DecisionTreeRegressor(random_state=0, **limits), AnchoredTreeRegressor
    return DecisionTreeClassifier(random_state=0, **limits), AnchoredTreeClassifier


def tuned(cart):
    """A refit whose size is chosen by cross-validation, within the same depth."""
    folds = KFold(2, shuffle=True, random_state=0)
    return GridSearchCV(cart, {"max_leaf_nodes": [6, 12, None]}, cv=folds)


POLICIES = "anchored", "refit", "tuned refit", "refresh leaves", "never retrain"


def replay(
    X, y, periods, window, policies=POLICIES[:2], scores=(plain_score,), **limits
):
    """Return, for each policy, one row per update: the scores, and adjusted_region.

    They are taken on the next period. The policy "not told" is "anchored" without
    ``seen``.
    """
    cart, anchored = learners(y, **{"max_depth": 5} | limits)
    fits = {
        "anchored": lambda old, rows, seen: anchored(old).fit(*rows, seen=seen),
        "not told": lambda old, rows, seen: anchored(old).fit(*rows),
        "refit": lambda old, rows, seen: clone(cart).fit(*rows),
        "tuned refit": lambda old, rows, seen: tuned(cart).fit(*rows).best_estimator_,
        "refresh leaves": lambda old, rows, seen: anchored(old, change_cost=np.inf).fit(
            *rows, seen=seen
        ),
        "never retrain": lambda old, rows, seen: old,
    }
    first = clone(cart).fit(X[periods == 0], y[periods == 0])
    results = {}
    for policy in policies:
        old, table = first, []
        for period in range(1, periods.max()):
            used = (periods <= period) & (periods > period - (window or np.inf))
            new = fits[policy](old, (X[used], y[used]), periods[used] < period)
            X_next, y_next = X[periods == period + 1], y[periods == period + 1]
            steady = adjusted_region_score(old.apply(X_next), new.apply(X_next))
            table.append([*(score(new, X_next, y_next) for score in scores), steady])
            old = new
        results[policy] = np.array(table)
    return results
