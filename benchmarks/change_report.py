"""How often the change report's verdict errs, and how true its flips by chance are.

Run with ``python -m benchmarks.change_report``.
"""

import numpy as np
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab.inspection._change._flips import chance_flips
from sklearn_treestab.inspection._change._performance import Performance
from sklearn_treestab.inspection._change._predictions import Predictions
from sklearn_treestab.metrics._decisions import Decision

#: The settings of :func:`draw`, and of :func:`fit` for the old version.
CASES = {
    "15% class": ({}, {}),
    "15% class, 200 rows": ({"n_rows": 200}, {}),
    "1% class": ({"level": -5.2}, {}),
    "three classes": ({"task": "three"}, {}),
    "skewed regression": ({"task": "regression"}, {}),
    "row weights": ({"weighted": True}, {}),
    "ten rows a customer": ({"size": 10}, {}),
    "old has class weights": ({}, {"class_weight": "balanced"}),
    "old has them, and is calibrated": ({}, {"class_weight": "balanced", "cal": True}),
    "linear, old has class weights": ({}, {"class_weight": "balanced", "linear": True}),
}


def draw(rng, n_rows=2000, level=-2.1, task="two", weighted=False, size=1):
    """Draw X, y, weights and groups. The two columns matter equally."""
    groups = np.arange(n_rows) // size
    X = rng.integers(-2, 3, (n_rows, 2))[groups]
    margin = level + 0.55 * X.sum(axis=1) + rng.normal(size=n_rows)[groups] * (size > 1)
    y = 1 * (rng.random(n_rows) < expit(margin))
    if task == "three":
        y += rng.random(n_rows) < expit(margin + 2)
    elif task == "regression":
        y = np.exp(margin / 2 + rng.normal(size=n_rows))
    weights = rng.lognormal(size=n_rows) if weighted else None
    return X, y, weights, groups if size > 1 else None


def fit(X, y, columns, linear=False, cal=False, **settings):
    """Fit on some columns of rows that are symmetric in the two."""
    X, y = np.vstack([X, X[:, ::-1]]) * columns, np.tile(y, 2)
    kind = DecisionTreeRegressor if y.dtype.kind == "f" else DecisionTreeClassifier
    model = (LogisticRegression if linear else kind)(**settings).fit(X, y)
    if cal:
        model = CalibratedClassifierCV(FrozenEstimator(model), method="isotonic")
        model.fit(X, y)
    return model


def verdicts(n_runs=500):
    print(
        f"Share of {n_runs} samples of 2,000 rows. Equal: each version has one of two"
    )
    print("equally good columns. Better: the new version has both.")
    print(f"{'':32} equal: ranking   loss  verdict   better: found  called worse")
    for name, (data, settings) in CASES.items():
        rng = np.random.default_rng(0)
        X, y, *_ = draw(rng, **data | {"n_rows": 50_000})
        old, linear = fit(X, y, [1, 0], **settings), settings.get("linear", False)
        news, found = [fit(X, y, used, linear) for used in ([0, 1], [1, 1])], []
        for _ in range(n_runs):
            rows = draw(rng, **data)
            equal, better = (Performance(Predictions(old, new, *rows)) for new in news)
            misses = [
                one.low > 0 or one.high < 0 for one in (equal.ranking, equal.loss)
            ]
            called = [better.agreed == word for word in ("better", "worse")]
            found.append([*misses, equal.agreed is not None, *called])
        row = "{:32} {:14.1%} {:6.1%} {:8.1%} {:15.1%} {:13.1%}"
        print(row.format(name, *np.mean(found, axis=0)))


def sample(rng, n_rows=2000):
    X = rng.normal(size=(n_rows, 6))
    margin = -1.5 + X[:, 0] + X[:, 1] * (X[:, 2] > 0) + 0.5 * np.abs(X[:, 3])
    return X, rng.random(n_rows) < expit(margin)


def chance(n_runs=6):
    print(f"\nTop-fifth flips between refits on 2,000 rows; means of {n_runs} runs")
    print(f"{'':32} independent samples  training given  not given")
    for learner in (
        LogisticRegression(),
        DecisionTreeClassifier(max_depth=4, min_samples_leaf=30),
        HistGradientBoostingClassifier(max_iter=40, max_depth=4),
        RandomForestClassifier(30, min_samples_leaf=10),
    ):
        found = []
        for rng in map(np.random.default_rng, range(n_runs)):
            old, new, given = (sample(rng) for _ in range(3))
            settings = learner.get_params() | {"random_state": 0}
            pair = [type(learner)(**settings).fit(*rows) for rows in (old, new)]
            both = Predictions(*pair, *given, decision=Decision(top_share=0.2))
            shares = (
                chance_flips(both, both.views[1], learner, 4, t) for t in (new, None)
            )
            found.append([both.flipped.mean(), *map(np.mean, shares)])
        row = "{:32} {:19.1%} {:15.1%} {:10.1%}"
        print(row.format(type(learner).__name__, *np.mean(found, axis=0)))


if __name__ == "__main__":
    verdicts()
    chance()
