"""Drivers, regions and costs of whole ensembles.

Name parts to run only those: drivers, errors, lone_noise, regions, sampling, cost,
memory.
"""

import sys
import time
import tracemalloc
from unittest.mock import patch

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from benchmarks.timing import verdict
from sklearn_treestab import StabilityCV, pairwise_stability
from sklearn_treestab.inspection import importance_stability
from sklearn_treestab.metrics import _ensembles

MODELS = {
    "random forest": RandomForestClassifier(random_state=0),
    "histogram boosting": HistGradientBoostingClassifier(random_state=0),
    "LightGBM": LGBMClassifier(n_jobs=1, verbose=-1),
    "XGBoost": XGBClassifier(n_jobs=1),
}
#: What each driver adds to the log-odds: per unit, or from one value to the other.
EFFECTS = {
    **{"binary 1": 1.5, "binary 2": 1.2, "binary 3": 1.0},
    **{"continuous 1": 1.0, "continuous 2": 0.6},
}
PROXIMITY = ["adjusted_proximity", "proximity_agreement"]


def data(n_rows, seed, n_noise=5, strength=1.0):
    """Five drivers, and noise columns that are continuous and binary by turns."""
    rng = np.random.default_rng(seed)
    kinds = [("continuous", "binary")[k % 2] for k in range(n_noise)]
    names = [*EFFECTS, *(f"{kind} noise {k}" for k, kind in enumerate(kinds))]
    X = pd.DataFrame(rng.normal(size=(n_rows, len(names))), columns=names)
    binary = [name for name in names if name.startswith("binary")]
    X[binary] = (X[binary] > 0) - 0.5
    log_odds = strength * X[list(EFFECTS)].to_numpy() @ list(EFFECTS.values())
    return X, (log_odds + rng.logistic(size=n_rows) > 0) * 1


def evaluate(model, X, y, n_repeats, measures="agreement"):
    options = {"measures": measures, "n_repeats": n_repeats, "scoring": False}
    return StabilityCV(model, **options).fit(X, y)


def drivers(n_sets=2):
    print(f"{n_sets} data sets of 3,000 rows, 5 drivers and 5 noise columns; 6 refits")
    for name, model in MODELS.items():
        found, false, misled = 0, 0, []
        for seed in range(n_sets):
            evaluation = evaluate(model, *data(3000, seed), n_repeats=3)
            table = importance_stability(evaluation).features
            held = set(table["feature"][table["holds"]])
            found += len(held & set(EFFECTS))
            false += len(held - set(EFFECTS))
            if hasattr(evaluation.estimator_, "feature_importances_"):
                own = importance_stability(evaluation, method="model").features
                misled.append(len(set(own["feature"][:5]) - set(EFFECTS)))
        print(
            f"  {name}: {found} of {5 * n_sets} drivers and {false} of {5 * n_sets} "
            f"noise columns hold ({verdict(found == 5 * n_sets and not false)}); noise "
            f"columns in its own top 5: {misled or 'it has no importances'}",
            flush=True,
        )


def errors(n_sets=100):
    """Count false drivers under quick models, among them the least noisy one."""
    print(f"{n_sets} data sets of 400 rows with 10 noise columns; 10 refits")
    tree = DecisionTreeClassifier(max_depth=3, random_state=0)
    for model in (LinearRegression(), tree):
        for strength in (0, 1):
            wrong = 0
            for seed in range(n_sets):
                X, y = data(400, seed, 10 if strength else 5, strength)
                evaluation = evaluate(model, X.to_numpy(), y, n_repeats=5)
                table = importance_stability(evaluation).features
                real = {f"x{k}" for k in range(5 * strength)}
                wrong += bool(set(table["feature"][table["holds"]]) - real)
            print(
                f"  {type(model).__name__}, {5 * strength} drivers: a noise column "
                f"holds in {wrong / n_sets:.0%} of the sets",
                flush=True,
            )


def lone_noise(n_sets=100):
    """One noise column gets no help from Holm's correction: the hardest case."""
    forest, wrong = RandomForestClassifier(8, random_state=0), 0
    for seed in range(n_sets):
        X, y = data(400, seed, n_noise=1, strength=2)
        rows = X.iloc[:, [0, 3, 5]].to_numpy()
        table = importance_stability(evaluate(forest, rows, y, 3)).features
        wrong += "x2" in table["feature"][table["holds"]]
    print(
        f"8 trees, 2 drivers, 6 refits: the noise column holds in {wrong} of {n_sets}"
    )


def regions():
    print("2,000 rows, 10 columns; 3 pairs of halves:", ", ".join(PROXIMITY))
    for name, model in MODELS.items():
        scores = [
            evaluate(model, *data(2000, 0, 5, strength), 3, PROXIMITY).summary_
            for strength in (0, 1, 3)
        ]
        cells = [
            f"{label} {one['mean'][0]:.2f}, {one['mean'][1]:.2f}"
            for label, one in zip(("noise", "weak", "strong"), scores, strict=True)
        ]
        print(f"  {name}: {'; '.join(cells)}", flush=True)


def sampling():
    """Set the sample of pairs against all pairs, with the rows in ten orders."""
    X, y = data(4000, 0)
    forest = RandomForestClassifier(30, random_state=0)
    models = evaluate(forest, X, y, 1).estimators_
    for measure in PROXIMITY:
        with patch.object(_ensembles, "MAX_PAIRS", len(X) ** 2):
            exact = pairwise_stability(models, X, measure=measure)[0, 1]
        shuffled = (X.sample(frac=1, random_state=seed) for seed in range(10))
        values = [
            pairwise_stability(models, s, measure=measure)[0, 1] for s in shuffled
        ]
        error = abs(np.array(values) - exact).max()
        print(
            f"{measure}, 4,000 rows: {exact:.3f}; sampled, off by {error:.3f} at most"
        )


class Timed(RandomForestClassifier):
    """Remembers how long its fit took."""

    def fit(self, X, y, sample_weight=None):
        start = time.process_time()
        super().fit(X, y, sample_weight)
        self.seconds_ = time.process_time() - start
        return self


def cost(n_repeats=2):
    X, y = data(20_000, 0, n_noise=15)
    for depth in (None, 8):
        forest = Timed(max_depth=depth, random_state=0)
        start = time.process_time()
        fitted = StabilityCV(forest, n_repeats=n_repeats).fit(X, y)
        whole = time.process_time() - start
        fits = sum(one.seconds_ for one in (fitted.estimator_, *fitted.estimators_))
        print(
            f"100 trees, max_depth={depth}, 20,000 x 20, {2 * n_repeats + 1} fits in "
            f"{fits:.1f} s: the evaluation takes {whole / fits:.2f} times as long "
            f"(limit 1.25: {verdict(whole <= 1.25 * fits)}), with "
            f"{', '.join(fitted.summary_['measure'])}",
            flush=True,
        )


def memory():
    """Trace NumPy's memory, which leaves out the nodes of the fitted trees."""
    forest = RandomForestClassifier(max_depth=4, max_samples=500, random_state=0)
    for n_rows in (5_000, 20_000, 80_000):
        X, y = data(n_rows, 0, n_noise=15)
        tracemalloc.start()
        StabilityCV(forest, n_repeats=2).fit(X, y)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"100 trees, 5 fits, {n_rows:,} rows: {peak:.0f} MB at the peak")


if __name__ == "__main__":
    every = drivers, errors, lone_noise, regions, sampling, cost, memory
    parts = {part.__name__: part for part in every}
    for name in sys.argv[1:] or parts:
        parts[name]()
