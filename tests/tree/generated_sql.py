"""Run the SQL of random trees on real engines, and hold each row to the tree.

Run many with ``python -m tests.tree.generated_sql 0 1000``.
"""

import sys
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from sklearn_treestab import AnchoredTreeClassifier, Tree, as_tree
from sklearn_treestab.learners import C45Classifier, ConditionalInferenceTreeClassifier
from sklearn_treestab.tree import as_trees, leaf_ids
from sklearn_treestab.utils._dataframes import take_rows
from tests.tree import generated
from tests.tree.engines import as_arrow, started
from tests.trees import mixed_frame

#: What SQL cannot do exactly.
REFUSALS = ("such as durations", "too long for a float")


def on_edges(X, trees, rng, copies=3):
    """Repeat rows, with many numbers moved onto a threshold or next to it."""
    X = X.toarray() if hasattr(X, "toarray") else X
    X = take_rows(X, np.tile(np.arange(X.shape[0]), copies))
    for feature, name in enumerate(trees[0].feature_names):
        fields = ("threshold", "bound", "floor", "sentinel_low", "sentinel_high")
        edges = np.concatenate(
            [
                getattr(tree._nodes, field)[tree._nodes.feature == feature]
                for tree in trees
                for field in fields
            ]
        )
        edges = edges[np.abs(edges) < 1e30]
        values = X[:, feature] if isinstance(X, np.ndarray) else X[name].to_numpy()
        if not len(edges) or values.dtype.kind not in "if":
            continue
        moved = rng.choice(edges, len(values)).astype(values.dtype)
        steps = rng.integers(-1, 2, len(values)).astype(values.dtype)
        if values.dtype.kind == "f":
            moved = np.nextafter(moved, moved + steps * (1 + np.abs(moved)))
        else:
            moved += steps
        stay = (values != values) | (rng.random(len(values)) < 0.5)
        values = np.where(stay, values, moved)
        if isinstance(X, np.ndarray):
            X[:, feature] = values
        elif isinstance(X, pl.DataFrame):
            new = pl.Series(name, values, nan_to_null=True)
            X = X.with_columns(new.cast(X[name].dtype))
        elif values.dtype.kind == X[name].dtype.kind:
            X = X.assign(**{name: pd.array(values, X[name].dtype)})
    return X


def answers(method, X):
    """Return a tree's answer for each row, with None where it refuses the row."""
    try:
        return method(X).tolist()
    except ValueError:
        if X.shape[0] == 1:
            return [None]
    halves = np.array_split(np.arange(X.shape[0]), 2)
    return [one for rows in halves for one in answers(method, take_rows(X, rows))]


def compare(engines, trees, X, outputs=("leaf", "prediction"), **options):
    """Assert that the engines give what the trees do, and count the answers."""
    cases = []
    for tree in trees:
        methods = {"leaf": tree.apply, "prediction": tree.predict}
        cases += [(tree, {"output": k}, methods[k]) for k in methods if k in outputs]
        for at, label in enumerate(tree.classes if "probability" in outputs else ()):
            asked = {"output": "probability", "label": label}
            cases.append(
                (tree, asked, lambda X, t=tree, k=at: t.predict_proba(X)[:, k])
            )
    expected, table = [answers(method, X) for *_, method in cases], as_arrow(X)
    for engine in engines:
        sqls = [t.to_sql(dialect=engine.dialect, **a, **options) for t, a, _ in cases]
        engine.load(table)
        for (tree, asked, _), mine, theirs in zip(
            cases, engine.select(*sqls), expected, strict=True
        ):
            if asked["output"] == "probability" and tree._nodes.blends is not None:
                mine, theirs = np.array([mine, theirs], float)  # sums, in any order
                same = np.isclose(mine, theirs, rtol=0, atol=1e-14, equal_nan=True)
            else:
                same = np.array([a == b for a, b in zip(mine, theirs, strict=True)])
            row = same.argmin()
            assert same.all(), (
                *(engine.dialect, asked, mine[row], theirs[row]),
                table.slice(row, 1).to_pylist(),
            )
    nulls = sum(one.count(None) for one in expected)
    return Counter(trees=len(trees), answers=len(cases) * len(table), nulls=nulls)


def check_pipeline(engines, seed):
    """Check the trees of a random pipeline, forest or booster."""
    model, y, (training, X), _ = generated.make(seed, 2)
    try:
        model.fit(training, y)
        X = X.toarray() if hasattr(X, "toarray") else X
        trees = as_trees(model, X)
    except Exception:  # the libraries refuse many, and generated.py checks the reading
        return Counter()
    trees = [Tree.from_json(one.to_json()) for one in trees]
    edges = on_edges(X, trees, np.random.default_rng(seed))
    try:
        counts = compare(engines, trees, edges)
    except ValueError as error:
        if not any(one in str(error) for one in REFUSALS):
            raise
        return Counter(refused=1)
    for rows in (X, edges):
        try:
            leaves = leaf_ids(model, rows).reshape(len(rows), -1).T
            found = [tree.apply(rows) for tree in trees]
        except Exception:  # some rows lie outside a function's domain, say
            continue
        assert np.array_equal(found, leaves)
        counts["as the model"] += leaves.size
    return counts + Counter(models=1)


def check_learner(engines, seed):
    """Check C4.5, CTREE or an anchored tree, with two or three classes."""
    rng = np.random.default_rng(seed)
    (X, y), later = (mixed_frame(150, 2 * seed + k, gaps=True) for k in (0, 1))
    c45 = C45Classifier(prune=bool(rng.integers(2)), max_depth=5)
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    cart = make_pipeline(
        make_column_transformer((encoder, ["color", "size"]), remainder="passthrough"),
        DecisionTreeClassifier(max_depth=3, class_weight="balanced", random_state=0),
    )
    match seed % 7:
        case 0:
            model = c45.fit(X, y)
        case 1:
            model = c45.fit(X, np.where(X.member & (y == "no"), "maybe", y))
        case 2:
            model = FixedThresholdClassifier(c45, threshold=0.371).fit(X, y)
        case 3:
            model = CalibratedClassifierCV(FrozenEstimator(c45.fit(X, y))).fit(*later)
        case 4:
            model = ConditionalInferenceTreeClassifier(alpha=0.5).fit(X, y)
        case kind:
            first = (c45 if kind == 5 else cart).fit(X, y)
            model = AnchoredTreeClassifier(first, change_cost=0.1).fit(*later)
    tree = Tree.from_json(as_tree(model).to_json())
    rows = on_edges(later[0][:70], [tree], rng, copies=2)
    rows["color"] = rows.color.mask(rng.random(len(rows)) < 0.1, "Red ")
    if seed % 7 != 3:
        assert np.array_equal(tree.predict(rows), model.predict(rows))
    outputs = ("leaf", "prediction", "probability")
    return compare(engines, [tree], rows, outputs) + Counter(models=1)


def check_many(engines, seeds):
    """Check a pipeline for each seed, and a learner for every fifth."""
    totals = Counter()
    for seed in seeds:
        jobs = [(check_pipeline, seed)] + [(check_learner, seed // 5)] * (seed % 5 == 0)
        for check, own in jobs:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    totals += check(engines, own)
            except Exception as error:
                totals["failed"] += 1
                print(check.__name__, own, repr(error)[:400], flush=True)
    return totals


if __name__ == "__main__":
    with started("sqlite", "duckdb", "postgres") as engines:
        print(dict(check_many(engines, range(*map(int, sys.argv[1:])))))
