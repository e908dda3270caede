"""Replay retraining on public and simulated data, and time an update.

Name the parts to run only those: growing, sliding, stream, months, rare, sizes,
depths, long, planted, batches, calm, speed; and the drifts: none, sudden, local, slow.

The score is accuracy or R² on the next period, unless it is named. river's EFDT is
shown if river is installed.
"""

import importlib.util
import sys
import time
import tracemalloc

import numpy as np
from sklearn.base import clone
from sklearn.datasets import make_classification

from benchmarks.datasets import require_data
from benchmarks.retraining import streams
from benchmarks.retraining.evidence import batches, calm
from benchmarks.retraining.streams import DRIFTS, POLICIES, learners, replay, simulated
from benchmarks.timing import best_times, verdict
from sklearn_treestab import as_tree
from sklearn_treestab.learners._anchored import fit_path

WINDOWS = {"growing": None, "sliding": 2}
#: No set may score this far below its refit.
WORST = -0.02
#: The prices were set on other deals.
SEEDS = 10, 11, 12
RATES = streams.auc, streams.brier


def means(runs, policy):
    return np.mean([run[policy].mean(axis=0) for run in runs.values()], axis=0)


def report(label, runs, drift):
    """Print one line on the replays of several sets, with the three targets."""
    (score, steady), (refit, unsteady) = (means(runs, p) for p in POLICIES[:2])
    gaps = {k: (run["anchored"] - run["refit"])[:, 0].mean() for k, run in runs.items()}
    worst = min(gaps, key=gaps.get)
    least = 0.9 if drift == "none" else 0.8
    print(
        f"{label:36} score {score:.3f} refit {refit:.3f} {verdict(score >= refit):6} "
        f"worst {gaps[worst]:+.3f} {worst:11} {verdict(gaps[worst] >= WORST):6} "
        f"adjusted_region {steady:.2f} refit {unsteady:.2f} {verdict(steady >= least)}",
        flush=True,
    )


def show_policies(runs):
    for policy in list(next(iter(runs.values())))[2:]:
        score, steady = means(runs, policy)
        print(
            f"    {policy:32} score {score:.3f} adjusted_region {steady:.2f}",
            flush=True,
        )


def drifts(offered):
    """Return the drifts that the command names, or else all that are offered."""
    return [drift for drift in offered if drift in sys.argv] or offered


def dealt(name, drift, window, **options):
    """Join the replays of several deals of a set's rows."""
    runs = [
        replay(*streams.shuffled(name, drift, seed), window, **options)
        for seed in SEEDS
    ]
    return {policy: np.vstack([run[policy] for run in runs]) for policy in runs[0]}


def sets(window):
    for drift in drifts(DRIFTS):
        policies = POLICIES if drift == "sudden" else POLICIES[:2]
        runs = {
            name: dealt(name, drift, window, policies=policies)
            for name in (*streams.TUNING, *streams.CONFIRMING)
        }
        report(f"drift: {drift}", runs, drift)
        report("    confirming sets", {k: runs[k] for k in streams.CONFIRMING}, drift)
        show_policies(runs)


def growing():
    """Twelve public sets at depth 5, fitted on all past periods."""
    sets(WINDOWS["growing"])


def sliding():
    """Twelve public sets at depth 5, fitted on the last two periods."""
    sets(WINDOWS["sliding"])


def stream():
    """The electricity market, in 10 periods of three months, at depth 5."""
    X, y = streams.read("electricity")
    periods = np.arange(len(y)) * streams.N_PERIODS // len(y)
    for window, length in WINDOWS.items():
        runs = {"electricity": replay(X, y, periods, length, (*POLICIES, "not told"))}
        report(window, runs, "real")
        show_policies(runs)
    if importlib.util.find_spec("river"):
        print(f"{'EFDT':36} score {efdt(X, y, periods):.3f}")


def efdt(X, y, periods):
    """Score river's tree as the others are: frozen during the period that scores it."""
    from river.tree import ExtremelyFastDecisionTreeClassifier

    model, scores = ExtremelyFastDecisionTreeClassifier(max_depth=5), []
    rows = [dict(enumerate(row)) for row in X.tolist()]
    for period in range(periods.max()):
        for row in np.flatnonzero(periods == period):
            model.learn_one(rows[row], y[row])
        if period:
            following = np.flatnonzero(periods == period + 1)
            scores.append(
                np.mean([model.predict_one(rows[k]) == y[k] for k in following])
            )
    return np.mean(scores)


def show_scores(label, runs):
    """Print each policy's mean scores and adjusted_region over several replays."""
    for policy in runs[0]:
        figures = np.mean([run[policy].mean(axis=0) for run in runs], axis=0)
        print(f"{label:36} {policy:15}", *(f"{x:.4f}" for x in figures), flush=True)


def months():
    """By calendar month: flights (AUC, Brier, regions), house sales (R², regions)."""
    policies = "anchored", "refit", "never retrain"
    for name, scores in ("flights", RATES), ("house-sales", [streams.plain_score]):
        rows = streams.by_month(name)
        for window in (1, 3, None):
            run = replay(*rows, window, policies, scores, min_samples_leaf=20)
            show_scores(f"{name}, window {window}", [run])


def rare():
    """Rare classes, with leaves of 50 rows or more: AUC, Brier, regions."""
    options = {"scores": RATES, "min_samples_leaf": 50}
    runs = []
    for name in ("hypothyroid", "page-blocks", "abalone", "california", "puma8nh"):
        X, y, periods = streams.shuffled(name, "none", SEEDS[0])
        y = y > np.quantile(y, 0.92) if y.dtype == float else y != np.median(y)
        runs.append(replay(X, y * 1, periods, 2, **options))
    show_scores("five public sets", runs)
    for label, base, limits in [
        ("2%", -4.2, {"max_depth": 4}),
        ("7%", -2.8, {"max_depth": 4}),
        ("7%, 12 leaves", -2.8, {"max_depth": None, "max_leaf_nodes": 12}),
    ]:
        for shock in (0, 1.3):
            runs = [
                replay(*streams.risks(6000, base, shock, seed), 1, **options | limits)
                for seed in SEEDS
            ]
            show_scores(f"{label}, shock {shock}", runs)


def both_tasks(size, drift, depth):
    return {
        task: replay(*simulated(size, drift, task == "classes"), 1, max_depth=depth)
        for task in ("classes", "values")
    }


def sizes():
    """Simulated rows at depth 5, with a window of one period."""
    for size in (300, 3_000, 30_000, 300_000):
        for drift in drifts(DRIFTS[:2]):
            report(f"{size} rows, {drift}", both_tasks(size, drift, 5), drift)


def depths():
    """Deep and fully grown trees, on one deal of the confirming sets."""
    for window, length in reversed(WINDOWS.items()):
        for depth in (None, 10):
            for drift in drifts(DRIFTS[:2]):
                runs = {
                    name: replay(
                        *streams.shuffled(name, drift), length, max_depth=depth
                    )
                    for name in streams.CONFIRMING
                }
                report(f"depth {depth}, {window}, {drift}", runs, drift)


def long():
    """Fifty periods of 1,000 rows, with no limit on the depth."""
    rng = np.random.default_rng(0)
    for story in ("steady", "wandering", "x3 stops mattering", "pure noise"):
        model, leaves, on_x3 = None, [], []
        for period in range(51):
            X = rng.random((1000, 6))
            y = streams.smooth(X)
            if story == "wandering":
                y += 8 * (X[:, 5] > (0.5 + 0.4 * np.sin(period / 3)))
            elif story != "steady" and period:
                y = 0 * y if story == "pure noise" else y - 10 * X[:, 3]
            y += 2 * rng.normal(size=len(y))
            cart, anchored = learners(y, min_samples_leaf=20)
            model = anchored(model, cart).fit(X, y)
            nodes = as_tree(model)._nodes
            leaves.append(len(nodes.leaves))
            on_x3.append(int((nodes.feature == 3).sum()))
        shown = [0, 10, 20, 30, 40, 50]
        print(
            f"{story:20} at periods {shown}: leaves {[leaves[k] for k in shown]}, "
            f"splits on x3 {[on_x3[k] for k in shown]}"
        )


def planted(n_runs=100):
    """In one of a fitted tree's leaves, the outcome comes to depend on a new column."""
    for classes in (True, False):
        found = 0
        for seed in range(n_runs):
            rng = np.random.default_rng(seed)
            X_old, X = rng.random((2, 2000, 8))
            cart, anchored = learners(
                np.zeros(1, int if classes else float), max_depth=3
            )
            old = cart.fit(X_old, outcome(X_old, 0, classes, rng))
            inside = old.apply(X) == np.bincount(old.apply(X)).argmax()
            shift = inside * np.where(X[:, 7] > 0.5, 0.25, -0.25)
            model = anchored(old, clone(cart).set_params(max_depth=4))
            changes = model.fit(X, outcome(X, shift, classes, rng)).changes_
            changed = np.flatnonzero(changes["action"] != "kept")
            # The leaf's parent may be a split of noise on that very column.
            found += (
                len(changed) == 1
                and changes["n_rows"][changed[0]] >= inside.sum()
                and changes["n_changed"][changed[0]] == 1
                and changes["after"][changed[0]].startswith("x7")
            )
        task = "classes" if classes else "values"
        print(f"{task}: {found} of {n_runs} runs {verdict(found >= 0.9 * n_runs)}")


def outcome(X, shift, classes, rng):
    leaf = np.where(X[:, 0] <= 0.5, X[:, 1] > 0.5, 2 + (X[:, 2] > 0.5))
    mean = np.array([0.05, 0.35, 0.65, 0.95])[leaf] + shift
    if classes:
        return (rng.random(len(X)) < mean).astype(int)
    return mean + 0.3 * rng.normal(size=len(X))


def peak_memory(job):
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def speed():
    """An update on 20 columns, in plain fits of the same learner."""
    X, y = make_classification(40_000, n_informative=10, random_state=0)
    for limits in ({"max_depth": 5}, {"max_depth": 8}, {"max_leaf_nodes": 20}):
        for drift in DRIFTS[:2]:
            time_update(X, y, 20_000, drift, limits)
    for classes in (True, False):
        X, y, _ = simulated(100_000, "none", classes, 2, width=20)
        time_update(X, y, 100_000, "sudden", {"max_depth": 5})
    X, y, _ = simulated(100_000, "none", False, 11, width=20)
    job = time_update(X, y, 100_000, "none", {"max_depth": 5})
    print(f"its peak memory: {peak_memory(job):.0f} MB")


def time_update(X, y, n_old, drift, limits):
    """Time the update, with the other rows, of a tree of the first ``n_old``."""
    cart, anchored = learners(y, **limits)
    model = anchored(clone(cart).fit(X[:n_old], y[:n_old]))
    X, y = X[n_old:], y[n_old:]
    y = streams.drifted(X, y, np.full(len(y), 9), drift, np.random.default_rng(0))
    jobs = {
        "plain": lambda: clone(cart).fit(X, y),
        "update": lambda: clone(model).fit(X, y),
    }
    if len(y) == n_old:
        jobs["path of 5"] = lambda: fit_path(model, X, y, (0.25, 0.5, 1, 2, 4))
    times = best_times(jobs, 2 if len(y) < 100_000 else 1, time.process_time)
    plain = times.pop("plain")
    line = ", ".join(f"{k} {t / plain:.1f}" for k, t in times.items())
    print(
        f"{len(y)} rows, {type(cart).__name__}, {limits}, {drift}: "
        f"plain {plain:.1f} s; {line} {verdict(times['update'] <= 3 * plain)}",
        flush=True,
    )
    return jobs["update"]


if __name__ == "__main__":
    require_data()
    replays = growing, sliding, stream, months, rare, sizes, depths
    for part in (*replays, long, planted, batches, calm, speed):
        if part.__name__ in sys.argv[1:] or set(sys.argv[1:]) <= set(DRIFTS):
            print(f"\n{part.__doc__}", flush=True)
            part()
