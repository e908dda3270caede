"""How often do the tests cry wolf, and how often do the intervals cover?

The two learners are one randomised algorithm with independent streams of random
numbers, so they are equally stable by construction. The truth that an interval should
cover is the mean over every run, on the same data set.
"""

import zlib

import numpy as np
from sklearn.datasets import make_classification
from sklearn.model_selection import ShuffleSplit
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.parallel import Parallel, delayed

from benchmarks.retest import retested
from benchmarks.timing import verdict
from sklearn_treestab import compare_stability

N_RUNS = 300
X, Y = make_classification(300, 8, n_informative=4, random_state=0)


class Reseeded(DecisionTreeClassifier):
    """Draws a new seed for each training set, from that set and ``random_state``."""

    def fit(self, X, y, sample_weight=None, check_input=True):
        self.random_state = zlib.crc32(np.ascontiguousarray(X), self.random_state)
        return super().fit(X, y, sample_weight, check_input)


def one_run(seed, design):
    learners = {
        k: Reseeded(max_depth=3, max_features=4, random_state=k) for k in (1, 2)
    }
    options = {"random_state": seed}
    if design == "Wang's":
        cv = ShuffleSplit(30, train_size=0.7, random_state=seed)
        options = {"cv": cv, "measure": "region_compatibility"}
    result = compare_stability(learners, X, Y, **options)
    friedman = retested(result, "friedman")
    columns = (result.table[key] for key in ("mean", "ci_low", "ci_high"))
    return result.p_value, friedman.p_value, *columns


def main():
    for design in ("default", "Wang's"):
        runs = Parallel(n_jobs=2)(
            delayed(one_run)(seed, design) for seed in range(N_RUNS)
        )
        jackknife, friedman, means, low, high = map(np.array, zip(*runs, strict=True))
        alarms = np.mean(jackknife < 0.05)
        coverage = np.mean((low <= means.mean()) & (means.mean() <= high))
        print(
            f"{design} design, {N_RUNS} runs\n"
            f"  false alarms, jackknife {alarms:.1%} "
            f"(limit 8%: {verdict(alarms <= 0.08)})\n"
            f"  false alarms, Friedman  {np.mean(friedman < 0.05):.1%}\n"
            f"  95% intervals cover     {coverage:.1%} "
            f"(target 90%: {verdict(coverage >= 0.9)})",
            flush=True,
        )


if __name__ == "__main__":
    main()
