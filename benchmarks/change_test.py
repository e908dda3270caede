"""How often does ``change_test`` cry wolf, and how often does it find a change?

The population has 8 uniform features, and a true tree of four leaves. Each run draws
800 old and 800 new rows unless its name says otherwise, and tests them with a tree of
depth 3. Beside the test stands a plain one, written here without the package: the
summed Brier losses of two trees against shuffled rows, which knows nothing of groups.

Pass the number of runs, and words from the names of the scenarios to run only those.
"""

import sys

import numpy as np
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks.timing import verdict
from sklearn_treestab.inspection import change_test

LEVEL, MAX_FALSE_ALARMS = 0.05, 0.07
#: The level is exact with 19 shuffles. Power grows a little beyond 39.
N_RUNS, N_PERMUTATIONS, N_NULL_PERMUTATIONS = 200, 39, 19
RATES = 0.1, 0.33, 0.55, 0.85


def rate(X, root=0.5, rates=RATES):
    leaf = np.where(X[:, 0] <= root, X[:, 1] > 0.5, 2 + (X[:, 2] > 0.5))
    return np.array(rates)[leaf]


def rows(rng, size=800, skew=1, **truth):
    X = rng.random((size, 8)) ** skew
    return X, rng.random(size) < rate(X, **truth), None


def amounts(rng, size):
    X = rng.random((size, 8))
    return X, rate(X) * rng.lognormal(size=size), None


def customers(rng, ids, each=10, traits=None, **truth):
    """Rows of one customer have similar inputs, and share a leaning to the outcome."""
    traits = rng.random((len(ids), 9)) if traits is None else traits
    own = np.repeat(traits, each, axis=0)
    X = own[:, :8] + rng.normal(0, 0.05, (len(own), 8))
    luck = np.where(rng.random(len(own)) < 0.5, own[:, 8], rng.random(len(own)))
    return X, luck < rate(X, **truth), np.repeat(ids, each)


def panel(rng, old_each=10, **truth):
    ids, traits = np.arange(80), rng.random((80, 9))
    return customers(rng, ids, old_each, traits), customers(
        rng, ids, 10, traits, **truth
    )


def strangers(rng, old_each=10):
    return customers(rng, np.arange(80), old_each), customers(rng, np.arange(80, 160))


RARE, ONE_LEAF = (0.02, 0.05, 0.09, 0.2), (0.1, 0.63, 0.55, 0.85)
NO_CHANGE = {
    "independent rows": lambda r: (rows(r), rows(r)),
    "9% rate, 1,400 + 200 rows": lambda r: (
        rows(r, 1400, rates=RARE),
        rows(r, 200, rates=RARE),
    ),
    "skewed regression, 1,400 + 200 rows": lambda r: (
        amounts(r, 1400),
        amounts(r, 200),
    ),
    "groups of 10, other customers": strangers,
    "groups of 10, the same customers": panel,
    "groups of 30 then 10, other customers": lambda r: strangers(r, 30),
    "groups of 30 then 10, the same customers": lambda r: panel(r, 30),
}
CHANGE = {
    "one leaf from 0.33 to 0.63": lambda r: (rows(r), rows(r, rates=ONE_LEAF)),
    "root threshold from 0.5 to 0.7": lambda r: (rows(r), rows(r, root=0.7)),
    "inputs moved": lambda r: (rows(r), rows(r, skew=1.5)),
    "one leaf, groups of the same customers": lambda r: panel(r, rates=ONE_LEAF),
}


def plain_pvalue(X, y, n_old, rng):
    def loss(order):
        total = 0.0
        for part in np.split(order, [n_old]):
            tree = DecisionTreeRegressor(max_depth=3, random_state=0).fit(
                X[part], y[part]
            )
            total += np.sum((tree.predict(X[part]) - y[part]) ** 2)
        return total

    observed, as_low = loss(np.arange(len(y))), 0
    for _ in range(N_PERMUTATIONS):
        as_low += loss(rng.permutation(len(y))) <= observed
        if (as_low + 1) / (N_PERMUTATIONS + 1) > LEVEL:  # it can no longer reject
            return 1.0
    return (as_low + 1) / (N_PERMUTATIONS + 1)


def one_run(scenario, seed, changed):
    rng = np.random.default_rng(seed)
    (X_old, y_old, groups_old), (X_new, y_new, groups_new) = scenario(rng)
    learner = DecisionTreeClassifier if y_old.dtype == bool else DecisionTreeRegressor
    result = change_test(
        learner(max_depth=3, random_state=0),
        *(X_old, y_old, X_new, y_new),
        n_permutations=N_PERMUTATIONS if changed else N_NULL_PERMUTATIONS,
        groups_old=groups_old,
        groups_new=groups_new,
        random_state=seed,
    )
    X, y = np.vstack([X_old, X_new]), np.append(y_old, y_new).astype(float)
    plain = np.nan
    if scenario is strangers or (changed and groups_old is None):
        plain = plain_pvalue(X, y, len(y_old), rng)
    return result.pvalue, result.inputs_pvalue, result.segments["pvalue"].min(), plain


def main(n_runs=N_RUNS, *words):
    print("Share of runs rejected at 5%: pvalue, inputs_pvalue, a segment, plain test")
    alarms = []
    for name, scenario in (NO_CHANGE | CHANGE).items():
        if words and not any(word in name for word in words):
            continue
        changed = name in CHANGE
        seeds = range(int(n_runs) // (4 if changed else 1))
        runs = np.array([one_run(scenario, seed, changed) for seed in seeds])
        shares = (runs <= LEVEL).mean(axis=0)[: 3 if np.isnan(runs[0, 3]) else 4]
        cells = "".join(f"{share:8.1%}" for share in shares)
        print(f"{name:42}{len(runs):5} runs{cells}", flush=True)
        alarms += [] if changed else [shares[:3]]
    if alarms:
        mean, worst = np.mean(alarms, axis=0), np.max(alarms)
        print(f"False alarms: mean {np.round(100 * mean, 1)}%, worst {worst:.1%}")
        print(f"At most 7% in every scenario: {verdict(worst <= MAX_FALSE_ALARMS)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
