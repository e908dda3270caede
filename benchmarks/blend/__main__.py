"""Anchored blends against a refit: loss, flips, cost and size.

Run with ``python -m benchmarks.blend [streams] [peers] [cost] [long]``. The replayed
fits are kept under ``TREESTAB_CACHE``, or else in the temporary folder.
"""

import argparse
import pickle
import time
from functools import partial

import numpy as np
from sklearn.base import clone
from sklearn.datasets import make_classification

from benchmarks.blend import streams
from benchmarks.timing import best_times, verdict
from sklearn_treestab import AnchoredClassifier

#: For each window, the most mean loss and top-fifth flips, as ratios to a refit's.
TARGETS = {1: (0.98, 0.25), 3: (1.0, 0.45), None: (1.02, 0.5)}
WORST_LOSS, RECOVERY, MOST_FITS = 1.05, 1.03, 4.5


def ratios(kind, window, policy, deals):
    """Return each stream's loss, flips, movement and recovery, over a refit's."""
    found = {}
    for name in streams.TUNING + streams.CONFIRMING:
        is_real = name in streams.REAL
        for drift in ("none",) if is_real else ("none", "sudden"):
            sources = [(name, drift, deal) for deal in range(1 if is_real else deals)]
            ours, refit = (
                sum(streams.replay(source, kind, window, one) for source in sources)
                for one in (policy, "refit")
            )
            found[name, drift] = ours / refit
    return found


def show(label, window, found):
    names, table = list(found), np.array(list(found.values()))
    (loss, flips, moves, _), most = table.mean(axis=0), table.max(axis=0)
    drifts = np.array([drift == "sudden" for _, drift in names])
    confirms = [name in streams.CONFIRMING for name, _ in names]
    recovery = table[drifts, 3]
    print(f"{label}, window {window or 'all'}")
    for text, met in {
        f"loss {loss:.3f} (confirming {table[confirms, 0].mean():.3f})": (
            loss <= TARGETS[window][0]
        ),
        f"worst loss {most[0]:.3f} {names[table[:, 0].argmax()]}": most[0]
        <= WORST_LOSS,
        f"flips {flips:.3f} (confirming {table[confirms, 1].mean():.3f}; "
        f"without planted drift {table[~drifts, 1].mean():.3f})": (
            flips <= TARGETS[window][1]
        ),
        f"movement {moves:.2f}, most {most[2]:.3f} {names[table[:, 2].argmax()]}": (
            most[2] <= 1
        ),
        f"after a change {recovery.mean():.3f}, worst {recovery.max():.3f}": (
            recovery.max() <= RECOVERY
        ),
    }.items():
        print(f"  {verdict(met):6}  {text}", flush=True)


def cost():
    """Time an update of a full blend that takes a step."""
    X, y = make_classification(24_000, n_informative=10, flip_y=0.1, random_state=0)
    for kind in streams.LEARNERS:
        learner = streams.learner(kind, classify=True)
        live = AnchoredClassifier(estimator=learner).fit(X[:1000], y[:1000])
        for rows in np.arange(1000, 4000).reshape(3, -1):
            live = AnchoredClassifier(live, change_cost=0)
            live.fit(X[rows], y[rows], seen=False)
        for count, periods in ((5000, 1), (20_000, 1), (20_000, 3), (20_000, 10)):
            seen, model = np.arange(count) * periods >= count, AnchoredClassifier(live)
            rows = X[-count:], y[-count:]
            times = best_times(
                {
                    "fit": partial(clone(learner).fit, *rows),
                    "update": partial(model.fit, *rows, seen=seen),
                },
                repeats=1 if kind == "random forest" else 3,
                clock=time.process_time,
            )
            fits = times["update"] / times["fit"]
            print(
                f"{kind}, {count} rows in {periods} periods, step {model.step_:.2f}, "
                f"{len(live.estimators_)} members: {fits:.1f} fits, "
                f"{verdict(fits <= MOST_FITS)}"
            )


def long_run():
    """Follow a boundary that turns for 50 updates, with and without a budget."""
    rng = np.random.default_rng(0)

    def month(number, count=1000):
        X, angle = rng.normal(size=(count, 6)), number / 10
        return X, X[:, :2] @ [np.cos(angle), np.sin(angle)] > rng.logistic(
            0, 0.5, count
        )

    first, rows = streams.learner("LightGBM", True).fit(*month(0)), month(0, 20_000)[0]
    for budget in (None, 0.1):
        model, sizes, churn = first, [], []
        for number in range(1, 51):
            (X, y), old = month(number), model
            model = AnchoredClassifier(old, max_churn=budget).fit(X, y, seen=False)
            moves = abs(model.predict_proba(X) - old.predict_proba(X)).max(axis=1)
            churn.append(np.mean((moves > 0.05) | (model.predict(X) != old.predict(X))))
            sizes.append(len(pickle.dumps(model)) / len(pickle.dumps(first)))
        jobs = {one: lambda m=one: m.predict_proba(rows) for one in (first, model)}
        times = best_times(jobs, clock=time.process_time)
        print(
            f"max_churn={budget}: most churn {max(churn):.3f}, largest pickle "
            f"{max(sizes):.2f} models, {len(model.estimators_)} members predict in the "
            f"time of {times[model] / times[first]:.2f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["streams", "peers", "cost", "long"]
    )
    parser.add_argument("--deals", type=int, default=1, help="of each set into periods")
    options = parser.parse_args()
    runs = [
        (kind, "anchored") for kind in streams.LEARNERS if "streams" in options.parts
    ]
    runs += [("LightGBM", peer) for peer in streams.PEERS if "peers" in options.parts]
    for kind, policy in runs:
        for window in streams.WINDOWS:
            show(
                f"{kind}, {policy}", window, ratios(kind, window, policy, options.deals)
            )
    if "cost" in options.parts:
        cost()
    if "long" in options.parts:
        long_run()
