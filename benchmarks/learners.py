"""Time the two learners beside Weka's J48 and R's ``party::ctree``.

Run ``python -m benchmarks.learners``. Every time is the least CPU time of repeated fits
from a table in memory, so start-up, reading and Java's warm-up are left out. A program
that is not installed gets a dash; ``WEKA_JAR`` says where Weka is.
"""

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification

from benchmarks import datasets
from benchmarks.learners_drivers import Job, installed, run
from sklearn_treestab.learners import C45Classifier, ConditionalInferenceTreeClassifier

LEARNERS = {"weka": C45Classifier, "r": ConditionalInferenceTreeClassifier}
ROUNDS = 3
SMALL_SETS = ["iris", "labor", "soybean", "vowel"]


def generated(n_rows, gaps):
    """Return ten numeric and five nominal columns, and three noisy classes."""
    rng = np.random.default_rng(0)
    slopes, effects = rng.normal(size=(10, 3)), rng.normal(size=(5, 6, 3))
    numbers, codes = rng.normal(size=(n_rows, 10)), rng.integers(6, size=(5, n_rows))
    scores = numbers @ slopes + rng.gumbel(size=(n_rows, 3))
    X = pd.DataFrame(numbers).add_prefix("n")
    for place, (effect, column) in enumerate(zip(effects, codes, strict=True)):
        scores += effect[column]
        X[f"c{place}"] = pd.Categorical(column)
    y = pd.Series(scores.argmax(axis=1), dtype="category")
    return X.mask(rng.random(X.shape) < gaps), y


def flipped(n_rows):
    """Return twenty numeric columns, and two classes of which a tenth are random."""
    X, y = make_classification(n_rows, n_informative=10, flip_y=0.1, random_state=0)
    return pd.DataFrame(X).add_prefix("n"), pd.Series(y, dtype="category")


def best_time(model, X, y, budget):
    """Fit for ``budget`` seconds, and at least once."""
    times = []
    while not times or sum(times) < budget:
        start = time.process_time()
        model.fit(X, y)
        times.append(time.process_time() - start)
    return min(times)


def compare(program, sets, budget):
    """Print one learner's table, and return our times."""
    jobs = [Job(X, y, X[:1]) for X, y in sets.values()]
    model = LEARNERS[program]()
    # Going round all sets several times spreads each one's fits over busy and quiet
    # spells of the machine.
    rounds = run(program, jobs * ROUNDS, budget) if installed(program) else []
    results = [
        min(rounds[at :: len(jobs)], key=lambda result: result.seconds, default=None)
        for at in range(len(jobs))
    ]
    times, leaves = dict.fromkeys(sets, np.inf), {}
    for name in [*sets] * ROUNDS:
        times[name] = min(times[name], best_time(model, *sets[name], budget))
        leaves[name] = model.get_n_leaves()
    print(f"\n{type(model).__name__} beside {program.capitalize()}")
    print(f"{'set':22}{'rows':>8}{'ours ms':>10}{'theirs ms':>11}{'ratio':>7}  leaves")
    for name, job, result in zip(sets, jobs, results, strict=True):
        ours = times[name]
        line = f"{name:22}{len(job.X):8}{1000 * ours:10.1f}"
        if result is None:
            line += f"{'-':>11}{'-':>7}  {leaves[name]}"
        else:
            line += f"{1000 * result.seconds:11.1f}{ours / result.seconds:7.2f}"
            line += f"  {leaves[name]} and {result.n_leaves}"
        print(line, flush=True)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000, help="most generated rows")
    parser.add_argument("--budget", type=float, default=0.2, help="seconds per round")
    arguments = parser.parse_args()
    sets = {}
    if datasets.available():
        index = datasets.read_table("uci/index.csv")
        large = [name for name, entry in index.items() if int(entry["rows"]) >= 2000]
        sets = {name: datasets.load(name) for name in SMALL_SETS + large}
    else:
        print(f"Generated data only, as {datasets.ABSENT}.")
    kinds = {
        "mixed": partial(generated, gaps=0.0),
        "5% missing": partial(generated, gaps=0.05),
        "numeric": flipped,
    }
    for kind, make in kinds.items():
        sets[kind] = make(arguments.rows // 10)
        sets[f"{kind} x10"] = make(arguments.rows)
    for program in LEARNERS:
        times = compare(program, sets, arguments.budget)
        for kind in kinds:
            growth = times[f"{kind} x10"] / times[kind]
            print(f"Ten times the rows, {kind}: {growth:.1f} times the time")


if __name__ == "__main__":
    main()
