"""What stability costs beyond the fits, on large data.

Name parts to run only those: overhead, checked, parallel, memory, growth, search.
"""

import resource
import sys
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, ShuffleSplit, cross_validate
from sklearn.tree import DecisionTreeClassifier

from benchmarks.timing import best_times, verdict
from sklearn_treestab import StabilityCV, make_stability_scorer
from sklearn_treestab.metrics import pairwise_regions

DEPTHS = {"depth 5": 5, "unpruned": None}


def data(n_rows):
    """Twenty columns and noisy labels, made without large temporary arrays."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 20))
    signal = X[:, 0] + X[:, 1] * X[:, 2] + abs(X[:, 3]) + rng.normal(0, 0.5, n_rows)
    return X, (signal > 0.8) * 1


def fits_alone(tree, X, y, cv):
    results = cross_validate(tree, X, y, cv=cv, return_estimator=True)
    return results, clone(tree).fit(X, y)


def with_stability(tree, X, y, cv, n_jobs=None):
    return StabilityCV(tree, cv=cv, n_jobs=n_jobs).fit(X, y)


class Timed(DecisionTreeClassifier):
    """Remembers how long its fit took."""

    def fit(self, X, y, sample_weight=None, check_input=True):
        start, cpu = time.perf_counter(), time.process_time()
        super().fit(X, y, sample_weight, check_input)
        self.seconds_ = time.perf_counter() - start
        self.cpu_seconds_ = time.process_time() - cpu
        return self


def overhead():
    """Set a run against its own fits and scores, the least that cross_validate takes.

    Two separate runs of several minutes can differ by more than is being measured.
    """
    X, y = data(200_000)
    for label, depth in DEPTHS.items():
        start = time.perf_counter()
        fitted = with_stability(Timed(max_depth=depth, random_state=0), X, y, 10)
        whole = time.perf_counter() - start
        fits = sum(tree.seconds_ for tree in (fitted.estimator_, *fitted.estimators_))
        cost = whole / (fits + fitted.cv_results_["score_time"].sum())
        print(
            f"200,000 x 20, 10 folds, {label}: fits {fits:.1f} s, StabilityCV "
            f"{cost:.2f} times as long (limit 1.15: {verdict(cost <= 1.15)})",
            flush=True,
        )


def checked():
    """The same with a measure of structure, so that each tree is read and checked."""
    X, y = data(200_000)
    measures = ["adjusted_region", "agreement", "split_similarity"]
    evaluator = StabilityCV(Timed(max_depth=5), cv=10, measures=measures)
    start = time.process_time()
    fitted = evaluator.fit(X, y)
    whole = time.process_time() - start
    cost = whole / sum(
        tree.cpu_seconds_ for tree in (fitted.estimator_, *fitted.estimators_)
    )
    print(
        f"200,000 x 20, 10 folds, depth 5, trees checked: {cost:.2f} times the CPU "
        f"time of the fits (limit 1.15: {verdict(cost <= 1.15)})",
        flush=True,
    )


def parallel():
    arguments = DecisionTreeClassifier(max_depth=5, random_state=0), *data(200_000), 10
    jobs = {
        "peer": partial(fits_alone, *arguments),
        "ours": partial(with_stability, *arguments),
        "parallel": partial(with_stability, *arguments, n_jobs=2),
        # joblib keeps its workers, which have now imported scikit-learn.
        "warm": partial(with_stability, *arguments, n_jobs=2),
    }
    times = best_times(jobs, repeats=1)
    cost, gain = times["ours"] / times["peer"], times["ours"] / times["parallel"]
    print(
        f"200,000 x 20, 10 folds, depth 5: StabilityCV takes {cost:.2f} times as long "
        f"as cross_validate and a full fit ({times['peer']:.1f} s); n_jobs=2 is "
        f"{gain:.2f} times as fast (target 1.6: {verdict(gain >= 1.6)}), and "
        f"{times['ours'] / times['warm']:.2f} times once its workers have started",
        flush=True,
    )


def peak_megabytes(job, depth):
    # Random cuts make the fits quick, and the trees larger than greedy ones.
    tree = DecisionTreeClassifier(
        max_depth=depth, splitter="random", max_features=4, random_state=0
    )
    job(tree, *data(1_000_000), ShuffleSplit(30, train_size=0.5, random_state=0))
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def memory():
    for label, depth in DEPTHS.items():
        peaks = []
        for job in (fits_alone, with_stability):
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                peaks.append(fresh.submit(peak_megabytes, job, depth).result())
        extra = peaks[1] - peaks[0]
        print(
            f"1,000,000 x 20, 30 trees, {label}: fits peak at {peaks[0]:.0f} MB, "
            f"StabilityCV {extra:+.0f} MB (limit 500: {verdict(extra <= 500)})",
            flush=True,
        )


def growth():
    for label, depth in DEPTHS.items():
        jobs, peaks = {}, []
        for n_rows in (100_000, 1_000_000):
            X, y = data(n_rows)
            X = X[:, :4].astype(np.float32)
            trees = (
                DecisionTreeClassifier(
                    max_depth=depth, splitter="random", random_state=k
                )
                for k in range(10)
            )
            regions = np.array(
                [t.fit(X[k::5], y[k::5]).apply(X) for k, t in enumerate(trees)]
            )
            jobs[n_rows] = partial(pairwise_regions, regions.T)
            tracemalloc.start()
            jobs[n_rows]()
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        small, large = best_times(jobs, clock=time.process_time).values()
        ratios = large / small, peaks[1] / peaks[0]
        print(
            f"adjusted_region of 45 pairs, 100,000 to 1,000,000 rows, {label}: "
            f"{ratios[0]:.1f} times the time, {ratios[1]:.1f} times the memory "
            f"(limit 12: {verdict(max(ratios) <= 12)})",
            flush=True,
        )


def search():
    X, y = data(20_000)
    grid = {"max_depth": [3, 5, None], "min_samples_leaf": [1, 20]}

    def run(**more):
        tree, scoring = DecisionTreeClassifier(random_state=0), {"accuracy": "accuracy"}
        GridSearchCV(tree, grid, scoring=scoring | more, refit="accuracy").fit(X, y)

    jobs = {"peer": run, "ours": partial(run, stability=make_stability_scorer())}
    times = best_times(jobs, repeats=2)
    cost = times["ours"] / times["peer"]
    print(
        f"A search on 20,000 x 20: accuracy alone {times['peer']:.1f} s, with "
        f"stability {cost:.2f} times as long (limit 2.5: {verdict(cost <= 2.5)})"
    )


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (overhead, checked, parallel, memory, growth, search)
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
