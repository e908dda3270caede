"""Rules that read well: whole numbers, special codes, missing values and twins."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from sklearn_treestab import StabilityCV, Tree, as_tree
from sklearn_treestab.inspection import prune_to_significant, split_stability
from sklearn_treestab.tree._export._rate_text import write_rates
from tests.trees import cut, leaf

COUNTS = np.arange(140) % 7


def cart(**options):
    return DecisionTreeRegressor(random_state=0, **options)


@pytest.mark.parametrize("dtype", ["int64", "float64", "Int64"])
def test_whole_numbers_behind_a_scaler(dtype):
    X = pd.DataFrame({"count": COUNTS**2 % 11}, dtype=dtype)
    model = make_pipeline(StandardScaler(), cart()).fit(X, COUNTS)
    assert re.search(r"\.\d{6}", str(as_tree(model)))
    tree = Tree.from_json(as_tree(model, X).to_json())
    assert tree.rules() == as_tree(model).rules(X)
    assert all(
        re.fullmatch(r"if (\d < )?count (<=|>) \d then .*", r) for r in tree.rules()
    )
    # Rows with fractions need the exact thresholds again.
    assert re.search(r"\.\d{6}", " ".join(tree.rules(X.astype(float) + 0.25)))


@pytest.mark.parametrize(
    ("code", "text"),
    [(-999, "x <= -499.5 (only -999 in"), (999, "x > 502.5 (only 999 in")],
)
def test_a_special_code_is_explained_where_rows_are_known(code, text):
    X = pd.DataFrame({"x": np.where(np.arange(140) < 30, code, COUNTS)})
    model = cart().fit(X, X.x == code)
    tree = Tree.from_json(as_tree(model, X).to_json())
    assert str(tree).count("only") == 1
    assert text in str(tree)
    assert text in " ".join(as_tree(model).rules(X))
    assert f"(only {code} in" in " ".join(tree.rules(X, rounded=True))
    assert "only" not in str(as_tree(model))


def test_only_the_halves_of_a_bare_tree_stay():
    X, bare = pd.DataFrame({"count": COUNTS}), cart(max_depth=1)
    for model, text in (bare, "2.5"), (make_pipeline(StandardScaler(), bare), "2"):
        assert f"count <= {text} " in as_tree(model.fit(X, COUNTS > 2), X).rules()[0]


def test_a_lone_outlier_is_no_code():
    X = pd.DataFrame({"x": [*COUNTS, 123456]})
    assert "123456" not in as_tree(cart().fit(X, X.x > 9), X).to_json()


def test_missing_values_are_not_mentioned_where_none_can_come():
    below = cut("x", 2.5, leaf("a"), leaf("b")) | {"missing": 0}
    tree = Tree.from_nested(cut("x", np.inf, below, leaf("c")) | {"missing": 1})
    text = str(as_tree(tree, pd.DataFrame({"x": [1, 3, None]})))
    assert [line.split(":")[0] for line in text.splitlines()] == [
        *("x is not missing", "|   x <= 2.5", "|   x > 2.5", "x is missing")
    ]


def test_a_twin_is_named():
    X = pd.DataFrame({"months": COUNTS * 12, "years": -COUNTS, "noise": np.arange(140)})
    tree = as_tree(cart(max_depth=1).fit(X, COUNTS > 2), X)
    own, other = ("months", "years")[:: 1 if "months" in tree.rules()[0] else -1]
    assert re.search(f"{own}.* exact twin in {other}\\.", str(tree))
    assert str(Tree.from_json(tree.to_json())) == str(tree)
    evaluation = StabilityCV(cart(max_depth=1), n_repeats=2).fit(X, COUNTS > 2)
    assert split_stability(evaluation)["twins"].tolist() == [[other]]


def test_a_twin_is_named_once_and_outlives_pruning():
    X = pd.DataFrame({"count": COUNTS, "side": np.arange(140) % 2, "noise": 0})
    y = 10 * X["side"] + (COUNTS > 2)
    model = cart().fit(X, y)
    X["noise"] = -COUNTS
    for tree in (as_tree(model, X), prune_to_significant(model, X, y)):
        assert tree.n_leaves == 4
        assert str(tree).count("exact twin in noise") == 1


def test_an_interval_has_no_digits_that_its_width_drowns():
    table = {"rate_of": ["bad"] * 3, "rate": [0.1, 0.9, 0.0002]}
    table |= {"rate_low": [8e-7, 0.6, 0.0001], "rate_high": [0.4, 0.99999, 0.0004]}
    assert write_rates(table) == [
        "10.0% bad [0%, 40.0%]",
        "90.0% bad [60.0%, 100%]",
        "0.020% bad [0.010%, 0.040%]",
    ]


@given(st.integers(0, 2**32))
@example(1067546)
def test_twins_against_a_search_of_all_thresholds(seed):
    rng = np.random.default_rng(seed)
    base = rng.integers(8, size=(120, 2))
    X = np.column_stack([base, base[:, 0] // 2, -base[:, 1], base.sum(axis=1)]) * 1.0
    X[base[:, 0] == rng.integers(8), 2] = np.nan
    model = cart(max_depth=3).fit(X, base @ [2, 1] + rng.normal(size=120))
    nodes, fitted = as_tree(model, X)._nodes, model.tree_
    # The decision_path of scikit-learn 1.6 sends missing values astray.
    paths = model.apply(X)[:, np.newaxis] == np.arange(fitted.node_count)
    for node in np.flatnonzero(fitted.children_left >= 0)[::-1]:
        children = [fitted.children_left[node], fitted.children_right[node]]
        paths[:, node] = paths[:, children].any(axis=1)
    for split in nodes.splits.tolist():
        here = paths[:, nodes.ids[split]]
        left = paths[here, nodes.ids[split + 1]]
        expected = [
            feature
            for feature, values in enumerate(X[here].T)
            if feature != nodes.feature[split]
            and here.sum() >= 20
            and any(
                len(set(left ^ ((values <= t) | (np.isnan(values) & side)))) == 1
                for t in values
                for side in (False, True)
            )
        ]
        assert list(nodes.twins.get(split, ())) == expected
