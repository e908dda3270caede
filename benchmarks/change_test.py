"""How often does ``change_test`` cry wolf or find a change, and at what cost?

Simulated rows have 8 uniform features, and a true tree of four leaves. Real rows are
drawn at random from a set and dealt to the samples: blindly, or by their inputs alone,
so that the inputs move and the outcome keeps its rules. The tree has depth 3.

Pass the parts to run (growth, cost, columns, calm, moved, large, rises, local; or else
all), ``runs=4`` for four times the runs, or ``only=WORD`` for scenarios with that word.
"""

import resource
import sys
import time
from functools import cache, partial
from unittest import mock

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import make_classification
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks.datasets import DATA, require_data
from benchmarks.timing import best_times, verdict
from sklearn_treestab.inspection import change_test
from sklearn_treestab.inspection._change import _segments

LEVEL, N_PERMUTATIONS = 0.05, 199
RATES, RARE = (0.1, 0.33, 0.55, 0.85), (0.02, 0.05, 0.09, 0.2)
FIFTEEN, ONE_LEAF = np.array([0.04, 0.1, 0.16, 0.3]), (0.1, 0.63, 0.55, 0.85)
UNEVEN = 1400, 200
SETS = (
    *("streams/electricity", "streams/flights"),
    *("regression/california", "streams/house-sales"),
)


def rate(X, rates=RATES):
    leaf = np.where(X[:, 0] <= 0.5, X[:, 1] > 0.5, 2 + (X[:, 2] > 0.5))
    return np.array(rates)[leaf]


def inputs(rng, size, moved=False):
    """Moved inputs shift two drivers and a noise column by half a deviation each."""
    return rng.random((size, 8)) ** np.where(
        np.isin(range(8), (0, 1, 5)) & moved, 0.55, 1
    )


def rows(rng, size=800, moved=False, rates=RATES):
    X = inputs(rng, size, moved)
    return {"X": X, "y": rng.random(size) < rate(X, rates)}


def amounts(rng, size):
    X = inputs(rng, size)
    return {"X": X, "y": rate(X) * rng.lognormal(size=size)}


def grades(rng, moved=False, rates=RATES):
    X = inputs(rng, 800, moved)
    return {"X": X, "y": rng.binomial(3, rate(X, rates))}


def normal(rng, mean):
    X = rng.normal(mean, 1, (800, 20))
    return {"X": X, "y": rng.random(800) < special.expit(X[:, 0] + X[:, 1] - 1)}


def thinned(rng, moved=False):
    """Keep a fifth of the rows without the event, and weigh those five times."""
    X, y = rows(rng, 4000, moved, RARE).values()
    kept = y | (rng.random(len(y)) < 0.2)
    return {"X": X[kept], "y": y[kept], "sample_weight": np.where(y, 1, 5)[kept]}


def claims(rng, longest, moved=False):
    X, years = inputs(rng, 800, moved), rng.uniform(0.05, longest, 800)
    return {"X": X, "y": rng.poisson(rate(X) * years) / years, "sample_weight": years}


def customers(rng, traits, each=10, first=0, rates=RATES):
    """Rows of one customer have similar inputs, and share a leaning to the outcome."""
    own = np.repeat(traits, each, axis=0)
    X = own[:, :8] + rng.normal(0, 0.05, (len(own), 8))
    luck = np.where(rng.random(len(own)) < 0.7, own[:, 8], rng.random(len(own)))
    groups = np.repeat(first + np.arange(len(traits)), each)
    return {"X": X, "y": luck < rate(X, rates), "groups": groups}


def grouped(rng, sizes=(80, 80), shared=0, each=10, moved=False, old=RATES, new=None):
    """The last ``shared`` of the old customers are also the first of the new."""
    X = np.vstack([inputs(rng, sizes[0]), inputs(rng, sizes[1] - shared, moved)])
    traits, first = np.column_stack([X, rng.random(len(X))]), sizes[0] - shared
    before = customers(rng, traits[: sizes[0]], each, 0, old)
    return before, customers(rng, traits[first:], 10, first, new or old)


@cache
def load(name):
    table = pd.read_csv(DATA / f"{name}.csv.gz").drop(columns="date", errors="ignore")
    X, y = table.iloc[:, :-1], table.iloc[:, -1].to_numpy()
    return X, y == 1 if len(np.unique(y)) == 2 else y


def real(rng, name, size=3000, moved=False, changed=False):
    """Moved samples differ by a deviation in a driver, a mixture or an interaction."""
    X, y = load(name)
    drawn = rng.choice(len(y), 2 * size, replace=False)
    X, y = X.iloc[drawn], y[drawn]
    Z = special.ndtri(
        (stats.rankdata(X.select_dtypes("number"), axis=0) - 0.5) / len(y)
    )
    a, b, c = Z.T[np.argsort(-np.abs(Z.T @ (y - y.mean())))[:3]]
    score = [a, Z @ rng.normal(size=Z.shape[1]), a * np.sign(b) + (c > 0.5)][
        rng.integers(3)
    ]
    is_new = rng.random(len(y)) < special.expit(1.2 * moved * stats.zscore(score))
    if y.dtype == bool and changed:  # thinning leaves 15% in all, and 1.3 times that
        y = y & (rng.random(len(y)) < 0.15 / load(name)[1].mean() * (1 + 0.3 * is_new))
    elif changed:
        y = y + 0.12 * y.std() * is_new
    return [{"X": X[side], "y": y[side]} for side in (~is_new, is_new)]


def on_sets(suffix="", **options):
    return {n.split("/")[1] + suffix: partial(real, name=n, **options) for n in SETS}


def rise(rng, moved, depth):
    new = rows(rng, 3000, moved, 1.3 * FIFTEEN)
    return rows(rng, 3000, rates=FIFTEEN), new, depth


CALM = on_sets(size=1000) | {
    "9% rate, 1,400 + 200 rows": lambda r: [rows(r, n, rates=RARE) for n in UNEVEN],
    "skewed target, 1,400 + 200 rows": lambda r: [amounts(r, n) for n in UNEVEN],
    "four classes": lambda r: [grades(r), grades(r)],
    "weights, old rows thinned": lambda r: [thinned(r), rows(r, rates=RARE)],
    "weights, other exposures": lambda r: [claims(r, 2), claims(r, 0.5)],
    "groups, other customers": grouped,
    "groups, the same customers": partial(grouped, shared=80),
    "groups of 30 then 10, half the same": partial(grouped, shared=40, each=30),
    "groups, 9% rate, 200 + 30 customers": partial(grouped, sizes=(200, 30), old=RARE),
}
MOVED = on_sets(moved=True) | {
    "four classes": lambda r: [grades(r), grades(r, True)],
    "weights, new rows thinned": lambda r: [rows(r, rates=RARE), thinned(r, True)],
    "groups, other customers": partial(grouped, sizes=(200, 200), moved=True),
    "20 columns, each up by a deviation": lambda r: [normal(r, 0), normal(r, 1)],
    "weights, other exposures": lambda r: [claims(r, 0.5), claims(r, 3, True)],
}
RISES = {
    f"15% rate x 1.3, depth {depth}{', inputs moved' * moved}": partial(
        rise, moved=moved, depth=depth
    )
    for moved in (False, True)
    for depth in (2, 8, None)
}
RISES |= on_sets(changed=True) | on_sets(", inputs moved", changed=True, moved=True)
LOCAL = {
    "one leaf from 0.33 to 0.63": lambda r: [rows(r), rows(r, rates=ONE_LEAF)],
    "one leaf, four classes": lambda r: [grades(r), grades(r, rates=ONE_LEAF)],
    "one leaf, the same customers": partial(grouped, shared=80, new=ONE_LEAF),
}
#: Each part's scenarios, the runs of each, and its target for the share rejected.
PARTS = {
    "calm": (CALM, 100, lambda p: p.max() <= 0.07),
    "moved": (MOVED, 80, lambda p: p[0] <= 0.1),
    "large": (
        {
            "flights, 30,000 rows, moved": partial(
                real, name=SETS[1], size=30_000, moved=True
            )
        },
        15,
        lambda p: p[0] <= 0.1,
    ),
    "rises": (RISES, 25, lambda p: p[0] >= 0.9),
    "local": (LOCAL, 25, None),
}


def run(seed, old, new, depth=3):
    kind = DecisionTreeRegressor if old["y"].dtype == float else DecisionTreeClassifier
    model = kind(max_depth=depth, random_state=0)
    if isinstance(old["X"], pd.DataFrame):
        text = OrdinalEncoder(), make_column_selector(dtype_exclude="number")
        model = make_pipeline(
            make_column_transformer(text, remainder="passthrough"), model
        )
    arguments = {f"{k}_old": v for k, v in old.items()}
    arguments |= {f"{k}_new": v for k, v in new.items()}
    # No p-value depends on the yardstick, which would double the time.
    with mock.patch.object(_segments, "_regions", return_value=[1.0, 1.0]):
        return change_test(
            model, **arguments, n_permutations=N_PERMUTATIONS, random_state=seed
        )


def rejections(part, share, only):
    scenarios, count, meets = PARTS[part]
    found = []

    def show(name, runs):
        shares = np.mean(runs, axis=0)
        met = verdict(meets(shares)) if meets else ""
        line = f"{name:42}{len(runs):5} runs{shares[0]:8.1%}{shares[1]:8.1%}  {met}"
        print(line, flush=True)

    print(f"{part}: share of runs rejected at 5%, by pvalue and by inputs_pvalue")
    for place, (name, draw) in enumerate(scenarios.items()):
        if only in name:
            seeds = range(round(count * share))
            results = [run(k, *draw(np.random.default_rng([place, k]))) for k in seeds]
            found.append(
                [[r.pvalue <= LEVEL, r.inputs_pvalue <= LEVEL] for r in results]
            )
            show(name, found[-1])
    show("all", np.concatenate(found))


def columns(share):
    """Damage a column of the new flights, and see whether the verdict names it."""
    damages = {
        "10% blank": ("distance", np.nan, 0.1),
        "10% blank, among 100 categories": ("dest", None, 0.1),
        "a new category in 1% of rows": ("carrier", "ZZ", 0.01),
    }
    for name, (column, value, part) in damages.items():
        named = []
        for seed in range(round(10 * share)):
            old, new = real(rng := np.random.default_rng(seed), SETS[1])
            cells = new["X"][column].mask(rng.random(len(new["y"])) < part, value)
            result = run(seed, old, new | {"X": new["X"].assign(**{column: cells})})
            first = result.columns["column"][0] == column
            named.append(first and f"moved: {column} (" in result.verdict)
        print(f"{name:34} named in {sum(named)} of {len(named)}: {verdict(all(named))}")


def cost(shapes):
    """Time whole tests, with 999 draws and the yardstick. Rows count both samples."""
    tree, start = DecisionTreeClassifier(max_depth=5, random_state=0), peak()
    for size, width, classes in shapes:
        X, y = make_classification(
            size, width, n_informative=width // 2, n_classes=classes, random_state=0
        )
        test = partial(change_test, tree, X[::2], y[::2], X[1::2], y[1::2])
        jobs = {"fit": partial(tree.fit, X, y), "test": test}
        fit, ours = best_times(jobs, 1, time.process_time).values()
        print(
            f"{size:9,} x {width:2}, {classes} classes: {1e6 * ours / size:3.0f} us a "
            f"row, {ours / fit:3.0f} plain fits ({verdict(ours <= 100 * fit)}), "
            f"peak memory up by {peak() - start:,.0f} MB",
            flush=True,
        )


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main(*words):
    require_data()
    options = dict(word.split("=") for word in words if "=" in word)
    share, only = float(options.get("runs", 1)), options.get("only", "")
    parts = {
        "growth": partial(cost, [(size, 4, 2) for size in (20_000, 200_000, 10**6)]),
        "cost": partial(cost, [(20_000, 20, 2), (20_000, 20, 5)]),
        "columns": partial(columns, share),
    } | {name: partial(rejections, name, share, only) for name in PARTS}
    for name in [word for word in words if "=" not in word] or parts:
        parts[name]()


if __name__ == "__main__":
    main(*sys.argv[1:])
