"""Streams, learners whose fits are kept on disk, and the replay of retraining."""

import os
import tempfile
from functools import cache
from pathlib import Path

import joblib
import lightgbm
import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone

from benchmarks.datasets import DATA
from benchmarks.retraining.streams import DRIFT_STARTS, shuffled
from sklearn_treestab.learners import AnchoredClassifier, AnchoredRegressor

#: The method was chosen with LightGBM on the first sets. The others only confirm it.
TUNING = "electricity", "flights", "waveform", "hypothyroid", "abalone", "cpu-small"
CONFIRMING = "house-sales", "kr-vs-kp", "page-blocks", "california", "puma8nh"
REAL = "electricity", "flights", "house-sales"
LEARNERS = "LightGBM", "histogram boosting", "random forest"
PEERS = "Booster.refit", "continued training"
WINDOWS = 1, 3, None
#: The most rows of a real stream's period.
MOST_ROWS = 2000
CACHE = Path(os.environ.get("TREESTAB_CACHE", tempfile.gettempdir())) / "treestab-blend"


@cache
def stream(name, drift, deal):
    """Return X, y and each row's period. Real streams keep their order in time."""
    if name not in REAL:
        return shuffled(name, drift, deal)
    table = pd.read_csv(DATA / "streams" / f"{name}.csv.gz")
    if name == "electricity":  # sixteen periods of eight weeks
        table = table[: 16 * 48 * 56]
        periods = np.arange(len(table)) // (48 * 56)
    else:
        periods = pd.factorize(table.pop("date").str[:7])[0]
    ranks = (
        pd.Series(np.random.default_rng(0).random(len(table))).groupby(periods).rank()
    )
    kept = (ranks <= MOST_ROWS).to_numpy()
    X = table.iloc[:, :-1].apply(
        lambda x: x if x.dtype.kind in "if" else pd.factorize(x, sort=True)[0]
    )
    return X.to_numpy(float)[kept], table.iloc[:, -1].to_numpy()[kept], periods[kept]


def learner(kind, classify):
    """Return a small booster or forest."""
    task = "Classifier" if classify else "Regressor"
    if kind == "LightGBM":
        return getattr(lightgbm, f"LGBM{task}")(
            n_estimators=50, num_leaves=15, n_jobs=1, verbose=-1, random_state=0
        )
    if kind == "histogram boosting":
        return getattr(ensemble, f"HistGradientBoosting{task}")(
            max_iter=40, max_leaf_nodes=12, early_stopping=False, random_state=0
        )
    return getattr(ensemble, f"RandomForest{task}")(
        30, min_samples_leaf=5, max_features=0.33, random_state=0
    )


class Kept(BaseEstimator):
    """A learner of a stream whose X is the rows' numbers. No fit is made twice."""

    def __init__(self, source, kind):
        self.source, self.kind = source, kind

    def fit(self, X, y):
        rows, target, periods = stream(*self.source)
        classify, last = target.dtype.kind != "f", periods[X[:, 0]].max()
        model = learner(self.kind, classify)
        key = self.source[0], self.kind, X.tobytes(), y.tobytes()
        path = CACHE / f"{joblib.hash(key)}.npy"
        # A fit on a part of the latest period is asked about the rest of it alone.
        is_fold = not np.isin(np.flatnonzero(periods == last), X).all()
        asked = periods == last if is_fold else periods >= last
        if not path.exists():
            model.fit(rows[X[:, 0]], y)
            CACHE.mkdir(parents=True, exist_ok=True)
            predict = model.predict_proba if classify else model.predict
            np.save(path, predict(rows[asked]))
        kept = np.load(path)
        self.outputs_ = np.full((len(rows), *kept.shape[1:]), np.nan)
        self.outputs_[asked] = kept
        if classify:
            self.classes_ = np.unique(y)
        return self


class KeptClassifier(ClassifierMixin, Kept):
    def predict_proba(self, X):
        return self.outputs_[X[:, 0]]

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class KeptRegressor(RegressorMixin, Kept):
    def predict(self, X):
        return self.outputs_[X[:, 0]]


class Native:
    """LightGBM's own ways to update a booster, which knows all the stream's classes."""

    def __init__(self, booster, count):
        self.booster, self.classes_ = booster, np.arange(count)
        self.predict = booster.predict

    @classmethod
    def train(cls, X, y, count, rounds, start=None):
        params = {"num_leaves": 15, "num_threads": 1, "verbose": -1}
        params["objective"] = {0: "regression", 2: "binary"}.get(count, "multiclass")
        params["num_class"] = count if count > 2 else 1
        rows = lightgbm.Dataset(X, y)
        return cls(lightgbm.train(params, rows, rounds, init_model=start), count)

    def predict_proba(self, X):
        scores = self.predict(X)
        return scores if scores.ndim == 2 else np.column_stack([1 - scores, scores])


def outputs(model, X, count):
    """Return values, or a probability for each of the stream's ``count`` classes."""
    if not count:
        return model.predict(X)
    table = np.zeros((len(X), count))
    table[:, model.classes_] = model.predict_proba(X)
    return table


def judge(old, new, y, commonest):
    """Return the new outputs' loss, the top fifth's flips, and the scores' movement.

    A classifier's score is the probability of any class but the commonest. Clipping
    keeps a forest's zeros from deciding its log loss.
    """
    if old.ndim == 1:
        loss = np.mean((new - y) ** 2)
    else:
        loss = -np.log(np.maximum(new[np.arange(len(y)), y], 1e-3)).mean()
        old, new = 1 - old[:, commonest], 1 - new[:, commonest]
    flips = (old > np.quantile(old, 0.8)) != (new > np.quantile(new, 0.8))
    return loss, flips.mean(), abs(new - old).mean()


@cache
def replay(source, kind, window, policy):
    """Return the mean of :func:`judge` on each next period, and the loss of recovery.

    That is the loss of the second update after the drift, on all later periods.
    """
    X, y, periods = stream(*source)
    count = 0 if y.dtype.kind == "f" else y.max() + 1
    commonest, first = count and np.bincount(y).argmax(), periods == 0
    kept = (KeptClassifier if count else KeptRegressor)(source, kind)
    if policy in PEERS:
        old = Native.train(X[first], y[first], count, 50)
    else:
        X = np.arange(len(y))[:, None]
        old = clone(kept).fit(X[first], y[first])
    rows = []
    for period in range(1, periods.max()):
        train = (periods <= period) & (periods > period - (window or np.inf))
        if policy == "refit":
            new = clone(kept).fit(X[train], y[train])
        elif policy == "anchored":
            new = (AnchoredClassifier if count else AnchoredRegressor)(old)
            new.fit(X[train], y[train], seen=periods[train] < period)
        elif policy == "continued training":
            new = Native.train(X[train], y[train], count, 10, old.booster)
        else:
            new = Native(old.booster.refit(X[train], y[train]), count)

        def on(later, pair=(old, new)):
            return judge(
                *(outputs(m, X[later], count) for m in pair), y[later], commonest
            )

        rows.append(on(periods == period + 1))
        if period == DRIFT_STARTS + 1:
            recovery = on(periods > period)[0]
        old = new
    return np.append(np.mean(rows, axis=0), recovery)
