"""The report's time and size, and how far its recurrences and intervals can be trusted.

Run with ``python -m benchmarks.report``, or with ``--calibration`` for the second.
"""

import argparse
import time

import numpy as np
from sklearn.datasets import make_classification
from sklearn.tree import DecisionTreeClassifier

from benchmarks.timing import best_times, verdict
from sklearn_treestab import StabilityCV
from sklearn_treestab.display import stability_report
from sklearn_treestab.inspection import split_stability

MAX_SECONDS, MAX_BYTES = 10, 2_000_000
DESIGNS = {"halves": None, "10 folds": 10}


def evaluate(X, y, max_depth=None, **options):
    tree = DecisionTreeClassifier(max_depth=max_depth, random_state=0)
    return StabilityCV(tree, **options).fit(X, y)


def time_reports():
    print("30 trees on 5,000 rows; the first build, which nothing has cached")
    print("features  nodes  fit (s)  report (s)  size (kB)  targets")
    for n_features, depth, flipped in [(20, 4, 0.1), (20, None, 1), (100, None, 0.1)]:
        X, y = make_classification(
            5000, n_features, n_informative=8, flip_y=flipped, random_state=0
        )
        start = time.perf_counter()
        evaluation = evaluate(X, y, depth)
        fitting, pages = time.perf_counter() - start, []

        def build(evaluation=evaluation, pages=pages):
            pages.append(stability_report(evaluation).to_html())

        seconds = best_times({"report": build}, repeats=1)["report"]
        size = len(pages[0].encode())
        print(
            f"{n_features:8}  {evaluation.estimator_.tree_.node_count:5}  "
            f"{fitting:7.1f}  {seconds:10.2f}  {size / 1000:9.0f}  "
            f"{verdict(seconds < MAX_SECONDS and size < MAX_BYTES)}"
        )


def recurrence_on_noise(n_sets=5):
    print(f"Full-grown trees on 1,000 rows of noise; means over {n_sets} data sets")
    print("design    features  mean recurrence  highest")
    for name, cv in DESIGNS.items():
        for n_features in (2, 10):
            found = []
            for rng in map(np.random.default_rng, range(n_sets)):
                X, y = rng.random((1000, n_features)), rng.integers(2, size=1000)
                shares = split_stability(evaluate(X, y, cv=cv))["recurrence"]
                found.append([shares.mean(), shares.max()])
            mean, highest = np.mean(found, axis=0)
            print(f"{name:8}  {n_features:8}  {mean:15.2f}  {highest:7.2f}")


def cut_coverage(n_sets=200):
    print(f"A cut at 0.4 in 500 rows, 15% of labels flipped; {n_sets} data sets")
    print("design    recurrence  interval holds the cut  median width")
    for name, cv in DESIGNS.items():
        found = []
        for rng in map(np.random.default_rng, range(n_sets)):
            X = rng.random((500, 3))
            y = (X[:, 0] > 0.4) ^ (rng.random(500) < 0.15)
            table = split_stability(evaluate(X, y, 1, cv=cv, measures="agreement"))
            found.append([table[k][0] for k in ("recurrence", "cut_low", "cut_high")])
        shares, low, high = np.transpose(found)
        holds, width = np.mean((low <= 0.4) & (high >= 0.4)), np.median(high - low)
        print(f"{name:8}  {shares.mean():10.3f}  {holds:22.3f}  {width:12.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calibration", action="store_true")
    if parser.parse_args().calibration:
        recurrence_on_noise()
        cut_coverage()
    else:
        time_reports()
