import _thread
import itertools
import math
import pickle
import signal
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes, load_wine
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab import Tree, as_tree, pairwise_stability, region_compatibility
from sklearn_treestab.metrics import tree_edit_distance
from sklearn_treestab.metrics._structure import _edit_distance
from tests.metrics.structure import (
    RANGES,
    apted_distance,
    random_spec,
    specs,
    split,
    weight,
)
from tests.trees import cut, leaf

X, Y = load_wine(return_X_y=True, as_frame=True)
A, B = leaf("a"), leaf("b")


def distance(a, b, *data, **options):
    if not data:
        options.setdefault("feature_ranges", RANGES)
    return tree_edit_distance(
        Tree.from_nested(a), Tree.from_nested(b), *data, **options
    )


def close(value):
    return pytest.approx(value, abs=1e-11)


def tree(**params):
    return DecisionTreeClassifier(random_state=0, **params)


@pytest.mark.parametrize("cost", ["decision", "unit"])
@pytest.mark.parametrize("regression", [False, True])
@given(data=st.data(), ignore_empty=st.booleans())
def test_equals_apted(cost, regression, data, ignore_empty):
    a, b = (data.draw(specs(regression=regression)) for _ in range(2))
    assume(not ignore_empty or (weight(a) and weight(b)))
    expected = apted_distance(a, b, cost == "unit", ignore_empty, target=6)
    options = {"cost": cost, "ignore_empty": ignore_empty, "target_range": (1, 7)}
    assert distance(a, b, **options) == close(expected)
    assert distance(b, a, **options) == close(expected)
    assert distance(a, a, **options) == 0


@pytest.mark.parametrize(
    "leans", list(itertools.combinations_with_replacement([0.1, 0.5, 0.9], 2))
)
def test_larger_trees_of_any_lean_in_short_steps(leans, monkeypatch):
    rng = np.random.default_rng(0)
    a, b = random_spec(rng, 25, leans[0]), random_spec(rng, 33, leans[1])
    whole = distance(a, b)
    assert whole == close(apted_distance(a, b))
    monkeypatch.setattr(_edit_distance, "_STEPS_AT_ONCE", 1)
    assert distance(a, b) == whole


@pytest.mark.parametrize("name", ["glass", "heart-h", "iris", "labor", "vote", "zoo"])
@pytest.mark.slow
def test_wekas_folds_equal_apted(uci, name):
    rows, _ = uci.load(name)
    folds = uci.reference("j48_folds", name)["trees"]
    ranges = {n: (c.min(), c.max()) for n, c in rows.select_dtypes(float).items()}
    trees = [Tree.from_nested(spec) for spec in folds]
    matrix = pairwise_stability(trees, rows, measure="edit_distance")
    for i, j in itertools.combinations(range(10), 2):
        assert tree_edit_distance(trees[i], trees[j], rows) == close(matrix[i, j])
        if name != "glass" or j == i + 1:  # apted is slow on these
            expected = apted_distance(folds[i], folds[j], ranges=ranges)
            assert matrix[i, j] == close(expected)
            assert distance(folds[i], folds[j], feature_ranges=ranges) == close(
                expected
            )


def test_holmes_figure_1():
    def node(name, *below):
        return split(name, [[k] for k in range(len(below))], list(below))

    a = node("A", leaf("B"), node("D", leaf("E")), leaf("F"))
    b = node("D", node("A", leaf("B"), leaf("E"), leaf("G")))
    assert distance(a, b, cost="unit") == 3


def test_holmes_figure_2(uci):
    rest = cut("petallength", 4.7, leaf("Iris-versicolor"), leaf("Iris-virginica"))
    b = cut("petalwidth", 0.6, leaf("Iris-setosa"), rest)
    a = uci.reference("j48", "iris")["tree"]
    assert distance(a, b, uci.load("iris")[0]) == close(4 + 0.2 / 5.9)


def test_the_same_regions_by_other_tests():
    rows = pd.DataFrame({"u": [0, 1, 2, 3], "v": [0, 0, 5, 5]})
    a, b = cut("u", 1.5, A, B), cut("v", 2, A, B)
    assert region_compatibility(*(Tree.from_nested(s).apply(rows) for s in (a, b))) == 0
    assert distance(a, b, rows) == 1


@pytest.mark.parametrize(
    ("first", "second", "span", "expected"),
    [
        (1, 2, 4, 0.25),
        (1, 2, (10, 14), 0.25),
        (1, 9, 4, 1),
        (1, 2, 0, 0),
        (math.inf, math.inf, None, 0),
        (math.inf, 2, None, 1),
        (math.inf, 2, 0, 1),
        (2, 2, None, 0),
    ],
)
def test_costs_of_cuts(first, second, span, expected):
    ranges = None if span is None else {"u": span}
    a, b = cut("u", first, A, B), cut("u", second, A, B)
    assert distance(a, b, feature_ranges=ranges) == expected


def test_ranges_skip_gaps_and_yield_to_the_mapping():
    a, b = (cut("u", t, A, B) | {"sentinel": -99} for t in (1, 2))
    rows = pd.DataFrame({"u": [0, np.nan, 8, np.inf, -99]})
    assert distance(a, b, rows) == 1 / 8
    assert distance(a, b, rows, feature_ranges={"u": 2}) == 1 / 2


def test_the_range_of_the_target():
    a, b = (cut("u", 1, {"value": 0}, {"value": v}) for v in (3, 4))
    assert distance(a, b) == 2 / 4
    assert distance(a, b, None, [0, 16]) == 2 / 16
    assert distance(a, b, None, [0, 16], target_range=8) == 2 / 8
    assert distance(a, b, target_range=0) == 0


def test_unlisted_categories_take_the_unseen_branch():
    full = split("c", [["p", "q"], ["r", "s"]], [A, B])
    for unseen, expected in ((0, 1 / 4), (1, 0), (None, 0)):
        lacking = split("c", [["p", "q"], ["r"]], [A, B], unseen=unseen)
        assert distance(full, lacking) == expected


def test_the_data_declares_the_order_of_categories():
    a = split("c", [["S"], ["M"], ["L"]], [A, B, leaf("c")])
    b = cut("u", 1, A, B)
    rows = pd.DataFrame({"c": pd.Categorical(["S"], ["L", "M", "S"]), "u": [1]})
    assert distance(a, b, rows) == 4  # c b a against a b
    assert distance(a, b, rows.astype({"c": object})) == 2  # a b c, as written
    backwards = split("c", a["branches"][::-1], a["children"][::-1])
    assert distance(a, backwards) == 0


@pytest.mark.parametrize(
    "encoder", [OneHotEncoder(), OneHotEncoder(drop="first"), OrdinalEncoder()]
)
def test_a_two_category_column_by_any_of_its_codes(encoder):
    rows, y = pd.DataFrame({"sex": list("ffmm")}), [0, 0, 1, 1]
    by_f = make_pipeline(OneHotEncoder(drop=["m"]), tree()).fit(rows, y)
    other = make_pipeline(encoder, tree()).fit(rows, y)
    assert tree_edit_distance(by_f, other) == 0
    third = Tree.from_nested(cut("age", 1, leaf(0), leaf(1)))
    assert tree_edit_distance(by_f, third) == tree_edit_distance(other, third) == 1


@pytest.mark.parametrize("names", ["abc", "abcd"])
def test_one_hot_folds_that_lack_a_category_align(names):
    rows = pd.DataFrame({"c": list(names * 3)})
    for wanted in names:
        models = []
        for lacking in ["", *names.replace(wanted, "")]:
            fold = rows[rows.c != lacking]
            # Of two categories, keep the column of the wanted one.
            drop = list(set(fold.c) - {wanted}) if fold.c.nunique() == 2 else None
            model = make_pipeline(OneHotEncoder(drop=drop), tree())
            models.append(model.fit(fold, fold.c == wanted))
        assert not pairwise_stability(models, rows, measure="edit_distance").any()


def test_pipelines_compare_in_the_users_columns():
    plain = tree(max_depth=3).fit(X, Y)
    scaled = make_pipeline(SimpleImputer(), StandardScaler(), tree(max_depth=3)).fit(
        X, Y
    )
    assert tree_edit_distance(plain, scaled, X) == pytest.approx(0, abs=1e-5)
    selected = make_pipeline(SelectKBest(k=4), tree(max_depth=2)).fit(X, Y)
    columns = list(X.columns[selected[0].get_support()])
    narrow = tree(max_depth=2).fit(X[columns], Y)
    picked = make_column_transformer(("passthrough", columns))
    reordered = make_pipeline(picked, tree(max_depth=2)).fit(X[X.columns[::-1]], Y)
    assert tree_edit_distance(selected, narrow, X) == 0
    assert tree_edit_distance(selected, reordered, X) == 0
    with pytest.raises(ValueError, match="does not name its columns"):
        tree_edit_distance(selected, reordered, X.to_numpy())


def test_pca_is_refused_by_name():
    model = make_pipeline(PCA(2), tree()).fit(X, Y)
    with pytest.raises(ValueError, match="'pca'"):
        tree_edit_distance(model, model, X)
    assert pairwise_stability([model, model], X)[0, 1] == 1


@pytest.mark.parametrize(
    "measure",
    ["edit_distance", "relative_edit_distance", "split_similarity", "path_distance"],
)
@pytest.mark.parametrize("kind", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_a_tree_cut_at_a_depth_is_the_tree_grown_to_it(measure, kind):
    rows, y = load_diabetes(return_X_y=True)
    y = y + 3000 * rows[:, 2]  # so that the trees share their first test
    y = y > 140 if kind is DecisionTreeClassifier else y

    def matrix(grown_to, **options):
        models = [
            kind(max_depth=grown_to, random_state=0).fit(rows[k:], y[k:])
            for k in (0, 80)
        ]
        reference = models[0] if measure.startswith("relative") else None
        return pairwise_stability(
            models, rows, measure=measure, reference=reference, **options
        )

    assert matrix(None, max_depth=2) == close(matrix(2))
    assert matrix(None, max_depth=2) != close(matrix(3))


def test_the_relative_distance_counts_the_references_empty_leaves():
    reference = Tree.from_nested(cut("u", 1, leaf("a", 0), cut("u", 2, A, B)))
    values = pairwise_stability(
        [reference, Tree.from_nested(B)],
        pd.DataFrame({"u": [0, 3]}),
        measure="relative_edit_distance",
        reference=reference,
        ignore_empty=True,
    )
    assert values[0, 1] == 3 / 5


def test_a_tree_can_be_compared_again_in_other_ways():
    a = Tree.from_nested(cut("u", 1, leaf("b", 0), cut("v", 2, A, B)))
    others = [cut("v", 2, A, B), cut("w", 2, leaf("c"), B), A]
    for other, ignore_empty in itertools.product(others, (False, True)):
        value = tree_edit_distance(
            Tree.from_nested(other), a, ignore_empty=ignore_empty
        )
        assert value == apted_distance(other, a.to_nested(), False, ignore_empty)
    assert pickle.loads(pickle.dumps(a)) == a


def test_threads_give_the_same_matrix(monkeypatch):
    monkeypatch.setattr(_edit_distance, "_STEPS_FOR_THREADS", 0)
    forest = RandomForestClassifier(8, random_state=0).fit(X, Y)
    one, two = (
        pairwise_stability(forest, X, measure="edit_distance", n_jobs=n) for n in (1, 2)
    )
    assert np.array_equal(one, two)


@pytest.mark.parametrize("lean", [0.02, 0.5, 0.98])
def test_memory_stays_within_two_tables(lean):
    rng = np.random.default_rng(0)
    a, b = (Tree.from_nested(random_spec(rng, 200, p)) for p in (lean, 1 - lean))
    tracemalloc.start()
    tree_edit_distance(a, b, cost="unit")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 8 * a.n_nodes * b.n_nodes


def zigzag(depth):
    spec = A
    for level in range(depth):
        spec = cut("x0", 0, *((B, spec) if level % 2 else (spec, B)))
    return Tree.from_nested(spec)


def test_too_much_work_is_refused():
    hard = zigzag(1500)
    with pytest.raises(ValueError, match=r"max_depth.*region measure.*raise max_work"):
        tree_edit_distance(hard, hard)
    assert tree_edit_distance(hard, hard, max_depth=20) == 0
    for measure in ("edit_distance", "path_distance"):
        with pytest.raises(ValueError, match="max_work=10"):
            pairwise_stability([zigzag(3)] * 2, [[0]], measure=measure, max_work=10)


def test_the_default_limit_admits_fitted_trees_of_5000_nodes(monkeypatch):
    rng = np.random.default_rng(0)
    rows, y = rng.random((14_000, 3)), rng.random(14_000) < 0.5
    model = as_tree(tree(max_leaf_nodes=2501).fit(rows, y))
    assert model.n_nodes > 5000

    def started(*_):
        raise InterruptedError

    monkeypatch.setattr(_edit_distance, "search", started)
    with pytest.raises(InterruptedError):
        tree_edit_distance(model, model, rows)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_ends_a_run_of_hours(n_jobs, monkeypatch):
    # A process that was started in the background ignores Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    search, once, ended = (
        _edit_distance.search,
        threading.Lock(),
        threading.Semaphore(0),
    )

    def watched(*args):
        if once.acquire(blocking=False):
            threading.Timer(0.05, _thread.interrupt_main).start()
        try:
            return search(*args)
        finally:
            ended.release()

    monkeypatch.setattr(_edit_distance, "search", watched)
    with pytest.raises(KeyboardInterrupt):
        pairwise_stability(
            [zigzag(2000)] * 3,
            [[0]],
            measure="edit_distance",
            max_work=math.inf,
            n_jobs=n_jobs,
        )
    assert ended.acquire(timeout=60)


def test_bad_input():
    a, b = (tree(max_depth=2).fit(X[k::2], Y[k::2]) for k in (0, 1))
    moved = {k: Tree.from_nested(cut("u", t, A, B)) for k, t in (("a", 1), ("b", 2))}
    values = {k: Tree.from_nested({"value": 1}) for k in "ab"}
    array = X.to_numpy()
    for error, message, call in [
        (NotFittedError, "^b ", {"b": tree()}),
        (ValueError, "single tree", {"a": RandomForestClassifier(2).fit(X, Y)}),
        (ValueError, "regression", {"b": DecisionTreeRegressor().fit(X, Y)}),
        (ValueError, "another has none", {"b": tree().fit(array, Y)}),
        (
            ValueError,
            "3 and 13 unnamed",
            {"a": tree().fit(array, Y), "b": tree().fit(array[:, :3], Y)},
        ),
        (ValueError, "'u'.*X is not given.*feature_ranges", moved | {"X": None}),
        (ValueError, "no finite value", moved | {"X": pd.DataFrame({"u": [np.nan]})}),
        (ValueError, "do not match", moved),
        (ValueError, "X has no rows", {"X": X[:0]}),
        (ValueError, "y and X differ", {"y": Y[:3]}),
        (ValueError, "y must hold", values | {"y": ["a"] * len(X)}),
        (ValueError, "cost must", {"cost": "free"}),
        (TypeError, "ignore_empty", {"ignore_empty": "yes"}),
        (
            ValueError,
            "whole tree",
            {"a": Tree.from_nested(leaf(0, 0)), "ignore_empty": True},
        ),
        (TypeError, "feature_ranges", {"feature_ranges": [1, 2]}),
        (ValueError, "alcool", {"feature_ranges": {"alcool": 1}}),
        *((ValueError, "max_depth", {"max_depth": v}) for v in (-1, 1.5, True)),
        *((ValueError, "max_work", {"max_work": v}) for v in (0, None, math.nan)),
        *(
            (ValueError, "target_range", {"target_range": v})
            for v in (-1, math.nan, math.inf, (2, 1), (0, math.inf), "12", (1, 2, 3))
        ),
    ]:
        with pytest.raises(error, match=message):
            tree_edit_distance(**{"a": a, "b": b, "X": X} | call)
    for message, call in [
        ("set_stability", {"measure": "size_variation"}),
        ("as reference", {"measure": "relative_edit_distance"}),
        ("does not use reference", {"reference": a}),
        ("'max_depth' is not an option", {"max_depth": 2}),
        ("'cost' is not an option", {"measure": "path_distance", "cost": "unit"}),
    ]:
        with pytest.raises(ValueError, match=message):
            pairwise_stability([a, b], X, **call)
