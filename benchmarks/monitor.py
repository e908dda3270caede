"""The monitor's false alarms, power, saved updates and speed.

Every run draws its own training rows and grows its own tree. Independent live rows of
classes are drawn as counts, from each leaf's true share and rates, which is exact.
"""

import argparse
import time
import tracemalloc
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, logit, logsumexp, rel_entr, softmax
from sklearn.compose import make_column_transformer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks.datasets import DATA
from benchmarks.timing import best_times, verdict
from sklearn_treestab import AnchoredTreeClassifier, AnchoredTreeRegressor, as_tree
from sklearn_treestab.inspection import monitor_counts, monitor_segments
from sklearn_treestab.utils._statistics import wilson_interval

N_PERIODS, POPULATION = 36, 50_000


@dataclass(frozen=True)
class World:
    """A population of rows, from which training and live rows are drawn alike."""

    target: str = "binary"
    leaves: int = 8
    n_train: int = 5000
    n_live: int = 1000
    #: The log odds of a typical row, and how much the columns say.
    level: float = -1.5
    signal: float = 1.0
    min_leaf: int = 1
    #: The categories of a target-encoded column.
    shops: int = 0
    #: The rows of a customer, and whether they come one a period.
    visits: int = 1
    recurring: bool = False
    weighted: bool = False
    #: Whether defaults arrive early, and whether the mix of rows moves.
    early: bool = False
    mix_moves: bool = False
    #: The standard deviation of a shift in log odds that a period's rows share.
    shock: float = 0.0
    #: Whether a column has blanks, and another a long tail of rare categories.
    dirty: bool = False


@cache
def population(signal, shops, dirty):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(POPULATION, 6)).astype(np.float32)
    score = signal * (X[:, :4] @ [0.8, 0.5, 0.3, 0.15])
    if shops:
        X[:, 5] = rng.integers(shops, size=POPULATION)
        score += signal * rng.normal(0, 0.5, shops)[X[:, 5].astype(int)]
    if dirty:
        X[rng.random(POPULATION) < 0.1, 1] = np.nan
        X[:, 5] = rng.zipf(1.5, POPULATION) % 10**6
    return X, score


def chances(world, score):
    """Return each row's probabilities of the classes."""
    if world.target == "three classes":
        return softmax(np.column_stack([0 * score, score - 1, -score - 2]), axis=1)
    return np.column_stack([1 - (rate := expit(score + world.level)), rate])


def outcomes(world, score, rng):
    if world.target == "normal":
        return rng.normal(score)
    if world.target == "lognormal":
        return rng.lognormal(score / 2, 1.5)
    if world.target == "claims":
        has_claim = rng.random(len(score)) < expit(score - 3)
        return has_claim * rng.lognormal(7, 1, len(score))
    steps = chances(world, score).cumsum(axis=1)[:, :-1]
    return (rng.random((len(score), 1)) > steps).sum(axis=1)


def draw(world, size, rng):
    """Return positions in the population, outcomes, weights and customers."""
    customers = np.arange(size) // world.visits
    rows = rng.integers(POPULATION, size=customers[-1] + 1)[customers]
    score = population(world.signal, world.shops, world.dirty)[1][rows]
    if world.visits > 1:
        score = score + rng.normal(0, 2, customers[-1] + 1)[customers]
    y, weights = outcomes(world, score, rng), None
    if world.weighted:  # they follow the target, as sampling weights do
        weights = rng.lognormal(0, 0.7, size) * np.where(y > 0, 4, 1)
    return rows, y, weights, customers if world.visits > 1 else None


def approve(world, rng):
    """Grow a tree on new training rows, and return it with those rows."""
    rows, y, weights, _ = draw(world, world.n_train, rng)
    X = population(world.signal, world.shops, world.dirty)[0][rows]
    learner = DecisionTreeRegressor if y.dtype.kind == "f" else DecisionTreeClassifier
    model = learner(max_leaf_nodes=world.leaves, min_samples_leaf=world.min_leaf)
    if world.shops or world.dirty:
        encoder = make_column_transformer(
            (TargetEncoder(), [5]), remainder="passthrough"
        )
        model = make_pipeline(encoder, model)
    np.random.seed(rng.integers(2**31))  # noqa: NPY002, for ties and the encoder's folds
    model.fit(X, y, **{} if weights is None else {"sample_weight": weights})
    if world.shops or world.dirty or world.weighted:
        return as_tree(model, X, y, sample_weight=weights), X
    return as_tree(model), X


def truth(world, tree):
    """Return the ids of the leaves, and their true shares and rates."""
    X, score = population(world.signal, world.shops, world.dirty)
    ids, leaf = np.unique(tree.apply(X), return_inverse=True)
    sums = np.column_stack([np.bincount(leaf, p) for p in chances(world, score).T])
    return ids, sums.sum(axis=1) / POPULATION, sums / sums.sum(axis=1, keepdims=True)


def draw_counts(ids, shares, rates, n_live, shifts, rng):
    """Draw a table of counts. ``shifts`` move the log odds, by period and leaf."""
    n_rows = rng.multinomial(n_live, shares, len(shifts))
    odds = rates * np.exp(shifts[..., np.newaxis] * (np.arange(rates.shape[1]) > 0))
    totals = rng.multinomial(n_rows, odds / odds.sum(axis=2, keepdims=True))
    counts = {"period": np.repeat(np.arange(len(shifts)), len(ids))}
    counts |= {"leaf": np.tile(ids, len(shifts)), "n_rows": n_rows.ravel()}
    counts |= {
        f"total_{k}": one.ravel() for k, one in enumerate(np.moveaxis(totals, 2, 0))
    }
    return counts | {"n_outcomes": n_rows.ravel()}


def calm_run(world, rng):
    tree, old = approve(world, rng)
    is_plain = world.visits == 1 and not (world.weighted or world.early or world.dirty)
    if is_plain and tree.classes is not None:
        ids, shares, rates = truth(world, tree)
        if world.mix_moves:
            shares = rng.dirichlet(np.ones(len(ids)))
        shifts = rng.normal(0, world.shock, (N_PERIODS, 1)) + 0 * shares
        return monitor_counts(
            tree, draw_counts(ids, shares, rates, world.n_live, shifts, rng)
        )
    size = N_PERIODS * world.n_live
    rows, y, weights, groups = draw(world, size, rng)
    periods = np.arange(size) // world.n_live
    if world.recurring:  # in cohorts of as many periods as visits
        periods = (
            periods // world.visits * world.visits + np.arange(size) % world.visits
        )
        periods %= N_PERIODS
    if world.early:  # a default shows within 6 periods, and a repayment after 12
        y = np.where(
            periods + np.where(y, rng.integers(7, size=size), 12) < N_PERIODS, y, np.nan
        )
    X = population(world.signal, world.shops, world.dirty)[0][rows]
    options = {"sample_weight": weights, "groups": groups, "reference": (old, None)}
    return monitor_segments(tree, X, y, periods=periods, **options)


CALM = {
    "4 leaves": World(leaves=4),
    "4 leaves, 100 rows": World(leaves=4, n_live=100),
    "4 leaves, 100,000 rows": World(leaves=4, n_live=100_000),
    "40 leaves": World(leaves=40),
    "40 leaves, 100 rows": World(leaves=40, n_live=100),
    "40 leaves, 100,000 rows": World(leaves=40, n_live=100_000),
    "40 leaves of 50 rows or more, 100,000 rows": World(
        leaves=40, n_live=100_000, min_leaf=50
    ),
    "40 leaves of noise, 100,000 rows": World(leaves=40, n_live=100_000, signal=0),
    "20 leaves from 500 rows, 100,000 rows": World(
        leaves=20, n_train=500, n_live=100_000
    ),
    "1% class, 100 rows": World(level=-5, n_live=100),
    "1% class, 100,000 rows": World(level=-5, n_live=100_000, min_leaf=50),
    "1% class, 40 leaves, 10,000 rows": World(level=-5, leaves=40, n_live=10_000),
    "three classes, 10,000 rows": World("three classes", leaves=20, n_live=10_000),
    "200 categories of noise, 100,000 rows": World(shops=200, signal=0, n_live=100_000),
    "200 categories, 100,000 rows": World(shops=200, n_live=100_000, leaves=20),
    "normal target": World("normal", leaves=20),
    "lognormal target, 100 rows": World("lognormal", n_live=100, min_leaf=50),
    "lognormal target, 40 leaves": World("lognormal", leaves=40),
    "lognormal target, 10,000 rows": World("lognormal", n_live=10_000, min_leaf=50),
    "claims, 100 rows": World("claims", n_live=100, min_leaf=50),
    "claims, 20 leaves": World("claims", leaves=20, min_leaf=20),
    "ten rows a customer": World(visits=10, leaves=20),
    "ten rows a customer, 100 rows": World(visits=10, n_live=100),
    "ten rows a customer, one a period": World(visits=10, recurring=True),
    "ten rows a customer, normal target": World("normal", visits=10, min_leaf=50),
    "blanks and rare categories": World(dirty=True, n_train=1000),
    "weights": World(weighted=True, level=-3, leaves=20),
    "defaults arrive early": World(early=True),
    "only the mix moves, 100,000 rows": World(
        mix_moves=True, leaves=20, n_live=100_000
    ),
    "shocks of 0.05, 100,000 rows": World(shock=0.05, n_live=100_000),
    "shocks of 0.1, 100,000 rows": World(shock=0.1, n_live=100_000),
}


def binomial_alarms(table):
    """Say for each period whether any segment fails a 5% test of its approved rate."""
    rows, rates = table["n_outcomes"], table["approved_rate"]
    hits = np.rint(np.nan_to_num(table["rate"]) * rows)
    tails = np.minimum(
        stats.binom.cdf(hits, rows, rates), stats.binom.sf(hits - 1, rows, rates)
    )
    failed = (tails <= 0.025) & ~np.isnan(table["rate"])
    return np.bincount(table["period"], failed) > 0


def false_alarms(runs, only):
    print(f"{'36 calm periods':45}{'rate':>7}{'warning':>9}{'binomial':>10}")
    for number, (name, world) in enumerate(CALM.items()):
        if only not in name:
            continue
        rng, found = np.random.default_rng([SEED, number]), []
        for _ in range(runs):
            monitor = calm_run(world, rng)
            warns = bool({"share", "column"} & set(monitor.alarms["kind"]))
            usual = "rate_of" in monitor.table and binomial_alarms(monitor.table).any()
            found.append((monitor.retrain_due, warns, usual))
        rate, warning, usual = np.mean(found, axis=0)
        usual = f"{usual:.0%}" if "rate_of" in monitor.table else "-"
        print(f"{name:45}{rate:7.1%}{warning:9.1%}{usual:>10}", flush=True)


def stream(name):
    """Return a shared stream's columns as numbers, its target, and its periods."""
    table = pd.read_csv(DATA / "streams" / f"{name}.csv.gz")
    X, y = table.iloc[:, :-1], table.iloc[:, -1].to_numpy()
    if name == "electricity":  # four weeks of half-hours
        periods = np.arange(len(y)) // 1344
    else:  # two weeks
        dates = pd.to_datetime(X.pop("date"))
        periods = ((dates - dates.min()).dt.days // 14).to_numpy()
    y = np.log(y) if name == "house-sales" else pd.factorize(y, sort=True)[0]
    X = pd.get_dummies(X).astype(np.float32)
    whole = periods < periods.max()
    return X.fillna(X.median()).to_numpy()[whole], y[whole], periods[whole]


def prototype_alarms(tree, counts, alpha=0.05):
    """Test against fixed edges: the ends of the intervals of release 0.2.0."""
    nodes = tree._nodes
    rates, rows = nodes.observed[:, 1], nodes.n_rows
    shrunk = rates.copy()
    for node in range(1, len(nodes)):
        up = nodes.parent[node]
        size = 2 * rel_entr(nodes.observed[node], nodes.observed[up]).sum()
        luck = 2 * np.log(len(tree.feature_names) * (1 + np.log1p(rows[up]) ** 2))
        kept = max(1 - luck * (1 / rows[node] - 1 / rows[up]) / max(size, 1e-12), 0)
        shrunk[node] = np.clip(shrunk[up] + kept * (rates[node] - rates[up]), 0, 1)
    ends = np.array([wilson_interval(centre, rows) for centre in (rates, shrunk)])
    edges = np.clip([ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)], 1e-9, 1 - 1e-9)
    n, hits = (counts[key].reshape(-1, tree.n_leaves) for key in ("n_rows", "total_1"))
    leaves = nodes.positions(counts["leaf"][: tree.n_leaves])
    overall = expit(logit(rates[leaves]) + logit(edges[:, :1]) - logit(rates[0]))
    shifts = np.outer([-1, 1], np.log([1.15, 1.3, 1.6, 2.2, 4]))[..., None, None]
    each, together = (
        hits * shifts - n * np.log1p(edge[:, None, None] * np.expm1(shifts))
        for edge in (edges[:, leaves], overall)
    )
    steps = np.concatenate([each, together.sum(axis=3, keepdims=True)], axis=3)
    parts = np.append(np.full(len(leaves), 0.5 / len(leaves)), 0.5) / 10 / len(n)
    logs, alarms = np.full_like(steps[:, :, 0], -np.inf), []
    for period in range(len(n)):
        logs = np.logaddexp(logs, 0) + steps[:, :, period]
        alarms.append(logsumexp(logs, b=parts) >= -np.log(alpha))
    return np.array(alarms)


#: The leaves, their least size, the factor of the odds, and whether it hits them all.
CHANGES = {
    "no change": (8, 250, 1, True),
    "all odds x 1.3": (8, 250, 1.3, True),
    "one of 8 leaves x 2": (8, 250, 2, False),
    "one of 20 leaves x 2": (20, 150, 2, False),
}


def power(runs, only):
    print("24 periods of 1,000 rows after 5,000: runs that alarm (median delay).")
    print(f"{'':45}{'monitor':>12}{'prototype':>12}{'binomial':>12}")
    for name in ("electricity", "flights"):
        (X, y, _), rng, found = stream(name), np.random.default_rng(SEED), {}
        rows = rng.permutation(len(y))[:POPULATION]
        X, y = X[rows], y[rows]
        for _ in range(runs):
            rows, grown = rng.integers(len(y), size=5000), {}
            for change, (leaves, least, odds, hits_all) in CHANGES.items():
                if leaves not in grown:
                    limits = {"max_leaf_nodes": leaves, "min_samples_leaf": least}
                    model = DecisionTreeClassifier(**limits, random_state=0)
                    tree = as_tree(model.fit(X[rows], y[rows]))
                    ids, leaf = np.unique(tree.apply(X), return_inverse=True)
                    sums = np.column_stack([np.bincount(leaf, y == k) for k in (0, 1)])
                    grown[leaves] = tree, ids, sums
                tree, ids, sums = grown[leaves]
                hit = hits_all | (np.arange(len(ids)) == rng.integers(len(ids)))
                for start in (0, 8) if odds > 1 else (0,):
                    shifts = np.log(odds) * np.outer(np.arange(24) >= start, hit)
                    sizes = sums.sum(axis=1)
                    counts = draw_counts(
                        ids, sizes / len(y), sums / sizes[:, None], 1000, shifts, rng
                    )
                    monitor = monitor_counts(tree, counts)
                    is_rate = np.isin(monitor.alarms["kind"], ["rate", "overall"])
                    alarms = [
                        np.isin(np.arange(24), monitor.alarms["period"][is_rate]),
                        prototype_alarms(tree, counts),
                        binomial_alarms(monitor.table),
                    ]
                    delays = [
                        np.append(one[start:], True).argmax() + 1 for one in alarms
                    ]
                    found.setdefault((change, start), []).append(delays)
        for (change, start), delays in found.items():
            cells = [
                f"{np.mean(one <= 24 - start):.0%} ({np.median(caught):.0f})"
                if len(caught := one[one <= 24 - start])
                else "0%"
                for one in np.array(delays).T
            ]
            label = f"{name}, {change}, from {start + 1}"
            print(f"{label:45}" + "".join(f"{one:>12}" for one in cells), flush=True)


def streams(_runs, only):
    """Update on the rows since approval: always, when due, and never."""
    print("Mean score on the next period (updates).")
    print(f"{'':38}{'always':>16}{'when due':>16}{'never':>16}")
    for name, length in product(("electricity", "flights", "house-sales"), (1, 2)):
        if only not in name:
            continue
        X, y, periods = stream(name)
        periods, name = periods // length, f"{name}, periods x {length}"
        kinds = DecisionTreeClassifier, AnchoredTreeClassifier
        if is_regression := y.dtype.kind == "f":
            kinds = DecisionTreeRegressor, AnchoredTreeRegressor
        first = kinds[0](max_depth=4, min_samples_leaf=30, random_state=0)
        first.fit(X[periods == 0], y[periods == 0])
        found = []
        for policy in ("always", "when due", "never"):
            model, approved, updates, scores = first, 0, 0, []
            for period in range(1, periods.max()):
                live = (approved < periods) & (periods <= period)
                is_due = policy == "always"
                if policy == "when due":
                    rows = {"X": X[live], "y": y[live], "periods": periods[live]}
                    is_due = monitor_segments(model, **rows).retrain_due
                if is_due:
                    model = kinds[1](model).fit(X[live], y[live], seen=False)
                    approved, updates = period, updates + 1
                rows, target = X[periods == period + 1], y[periods == period + 1]
                scores.append([model.score(rows, target)])
                if not is_regression:
                    ranks = model.predict_proba(rows)[:, 1]
                    scores[-1].append(roc_auc_score(target, ranks))
            found.append((np.mean(scores, axis=0), updates))
        for k, score in enumerate(["R²"] if is_regression else ["accuracy", "AUC"]):
            cells = "".join(f"{f'{one[k]:.3f} ({n})':>16}" for one, n in found)
            met = verdict(found[1][0][k] >= found[0][0][k] - 0.01)
            print(f"{f'{name}, {score}':38}{cells} {met}", flush=True)


def speed(_runs, _only):
    """Time a million rows in 36 periods, as a ratio to ``Tree.apply``."""
    rng, size = np.random.default_rng(SEED), 1_000_000
    X = pd.DataFrame(rng.normal(size=(size, 10))).add_prefix("c")
    score, months = X.to_numpy()[:, :4] @ [0.8, 0.5, 0.3, 0.15], np.arange(size) % 36
    y, dates = (
        1 * (rng.random(size) < expit(score - 2)),
        np.datetime64("2020-01") + months.astype("timedelta64[M]"),
    )
    days, old = pd.Series(dates.astype("datetime64[s]")), slice(20_000)
    words = pd.Series(np.where(y, "bad", "good"))
    cases = {
        "numbered periods": (y, {}),
        "dates": (y, {"periods": days}),
        "regression": (rng.normal(score), {}),
        "weights": (y, {"sample_weight": rng.uniform(0.5, 2, size)}),
        "reference": (y, {"reference": (X[old], None)}),
        "text for labels and periods": (
            words,
            {"periods": pd.Series(dates.astype(str))},
        ),
        "groups": (y, {"groups": np.arange(size) // 10}),
        "groups in random order": (y, {"groups": rng.permutation(size) // 10}),
    }
    for name, (target, options) in cases.items():
        kind = DecisionTreeRegressor if name == "regression" else DecisionTreeClassifier
        tree = as_tree(kind(max_leaf_nodes=20).fit(X[old], target[old]))
        run = partial(
            monitor_segments, tree, X, target, **{"periods": months} | options
        )
        jobs = {"apply": partial(tree.apply, X), "monitor": run}
        apply, monitor = best_times(jobs, 3, time.process_time).values()
        tracemalloc.start()
        run()
        peak = tracemalloc.get_traced_memory()[1] / size
        tracemalloc.stop()
        print(
            f"{name:30}{monitor:6.3f} s{monitor / apply:6.1f} x apply "
            f"{verdict(monitor <= 5 * apply):7}{peak:5.0f} bytes a row"
        )


SEED = 0


def main():
    global SEED
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["false_alarms", "power", "streams", "speed"])
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", default="", help="settings whose name has this text")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    SEED = options.seed
    globals()[options.part](options.runs, options.only)


if __name__ == "__main__":
    main()
