import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes, load_wine
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab import Tree, as_tree
from sklearn_treestab.inspection import tree_diff
from sklearn_treestab.learners import C45Classifier
from sklearn_treestab.metrics import tree_edit_distance
from tests import trees
from tests.metrics.structure import RANGES, random_spec, specs, split, weight
from tests.trees import chain, cut, leaf, mixed_frame

A, B, C = leaf("a"), leaf("b"), leaf("c")


def diff_of(a, b, X=None, **options):
    options.setdefault("feature_ranges", RANGES if X is None else None)
    return tree_diff(Tree.from_nested(a), Tree.from_nested(b), X, **options)


def check(a, b, X=None, **options):
    diff = tree_diff(a, b, X, **options)
    assert diff.distance == tree_edit_distance(a, b, X, **options)
    assert diff.edits["cost"].sum() == pytest.approx(diff.distance, abs=1e-10)
    assert diff.apply(a) == as_tree(b)
    assert str(diff).count("  # ") >= (diff.edits["kind"] != "rounding").sum()
    return diff


@pytest.mark.parametrize(
    "strategy", [specs(), specs(regression=True), trees.specs()], ids=range(3)
)
@given(st.data(), st.sampled_from(["decision", "unit"]), st.booleans())
def test_the_script_costs_the_distance_and_gives_the_second_tree(
    strategy, data, cost, ignore_empty
):
    a, b = data.draw(strategy), data.draw(strategy)
    assume(not ignore_empty or (weight(a) and weight(b)))
    a, b = Tree.from_nested(a), Tree.from_nested(b)
    check(a, b, feature_ranges=RANGES, cost=cost, ignore_empty=ignore_empty)
    assert len(tree_diff(a, a, cost="unit").edits["kind"]) == 0


@pytest.mark.parametrize("lean", [0.1, 0.5, 0.9])
def test_larger_trees(lean):
    rng = np.random.default_rng(0)
    a, b = (Tree.from_nested(random_spec(rng, n, lean)) for n in (90, 120))
    check(a, b, feature_ranges=RANGES)


@pytest.mark.parametrize("name", ["glass", "heart-h", "labor", "zoo"])
def test_wekas_folds(uci, name):
    X, _ = uci.load(name)
    first, *others = map(Tree.from_nested, uci.reference("j48_folds", name)["trees"])
    for other in others:
        check(first, other, X)


def test_apply_needs_every_edit():
    a, b = Tree.from_nested(cut("u", 1, A, B)), Tree.from_nested(cut("u", 2, A, B))
    diff = tree_diff(a, b, cost="unit")
    with pytest.raises(ValueError, match="not the tree that this diff starts from"):
        diff.apply(b)
    diff._script.edits.clear()
    assert diff.apply(a).to_nested()["threshold"] == 1


STUMP = cut("u", 1, A, B)
COLOR = split("color", [["p", "q"], ["r", "s"]], [A, B])


@pytest.mark.parametrize(
    ("a", "b", "edits"),
    [
        (STUMP, cut("u", 2, A, B), {"cut moved": 0.25}),
        (STUMP, cut("v", 2, A, B), {"feature replaced": 1}),
        (STUMP, cut("u", 1, A, C), {"class changed": 2}),
        (STUMP, cut("u", 1, A, cut("v", 2, C, B)), {"test added": 1, "leaf added": 1}),
        (
            cut("v", 2, STUMP, cut("u", 3, C, C)),
            STUMP,
            {"test removed": 1, "subtree removed": 3},
        ),
        (
            COLOR,
            COLOR | {"branches": [["p"], ["q", "r", "s"]]},
            {"categories changed": 0.25},
        ),
        (STUMP, COLOR | {"feature": "u"}, {"test replaced": 1}),
        ({"value": 1}, {"value": 2}, {"value changed": 2}),
        (STUMP | {"missing": 0}, STUMP | {"missing": 1}, {"routing changed": 0}),
        (split("c", [["p"], ["q"]], [A, B]), split("c", [["q"], ["p"]], [B, A]), {}),
    ],
)
def test_kinds(a, b, edits):
    table = diff_of(a, b).edits
    assert dict(zip(table["kind"], table["cost"], strict=True)) == edits


@pytest.mark.parametrize("mirror", [1, -1])
def test_of_equal_scripts_the_one_that_moves_no_other_leaf_is_chosen(mirror):
    def node(feature, *below):
        return cut(feature, 1, *below[::mirror])

    small = node("w", C, node("u", A, B))
    large = node("w", C, node("u", node("v", A, B), B))
    for diff in (diff_of(small, large), diff_of(large, small)):
        assert str(diff).count("kept, moved") == 1


def test_the_text_and_the_tables():
    a = cut("u", 1, A, split("c", [["q"], ["p"], ["r"]], [B, A, C]))
    b = cut("u", 2, A, split("c", [["p"], ["q"], ["r"]], [A, B, cut("u", 3, C, A)]))
    X = pd.DataFrame({"u": [0, 1.5, 4, 4, 4], "c": list("pqrrp")})
    diff = diff_of(a, b, X)
    assert str(diff).splitlines() == [
        "--- a: 6 nodes",
        "+++ b: 8 nodes",
        "@@ edit distance 2.25 in 3 edits @@",
        "- u <= 1?",
        "+ u <= 2?                     # threshold moved (0.25)",
        "  |   yes: predict a",
        "  |   no: c?",
        "  |   |   p: predict a",
        "  |   |   q: predict b",
        "+ |   |   r: u <= 3?          # split added (1)",
        "~ |   |   |   yes: predict c  # kept, moved",
        "+ |   |   |   no: predict a   # leaf added (1)",
        "",
        "Predictions change for 3 of 5 rows (60%):",
        "  2 rows",
        "  - if u > 1 and c = r then c",
        "  + if u > 3 and c = r then a",
        "  1 row",
        "  - if u > 1 and c = q then b",
        "  + if u <= 2 then a",
    ]
    assert diff.edits["where"].tolist() == [
        "always",
        "u > 2 and c = r",
        "u > 3 and c = r",
    ]
    assert diff.changed_rows.tolist() == [1, 2, 3]
    assert repr(diff) == "<TreeDiff: distance 2.25, 3 edits>"
    assert str(pickle.loads(pickle.dumps(diff))) == str(diff)
    assert diff_of(a, b).changed_rows is None


@pytest.mark.parametrize("imputer", [SimpleImputer(), KNNImputer()], ids=repr)
@pytest.mark.parametrize("max_depth", [None, 2])
def test_rows_that_change_behind_pipelines(imputer, max_depth):
    X, y = mixed_frame(gaps=True)

    def fit(rows, depth):
        columns = make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), ["color", "size"]),
            (make_pipeline(imputer, StandardScaler()), ["age", "income"]),
        )
        model = DecisionTreeClassifier(max_depth=depth, random_state=0)
        return make_pipeline(columns, model).fit(X[rows], y[rows])

    folds = X.color != "white", X.index % 3 > 0
    a, b = (fit(rows, 4) for rows in folds)
    diff = tree_diff(a, b, X, max_depth=max_depth)
    before, after = (fit(rows, max_depth or 4).predict(X) for rows in folds)
    changed = np.flatnonzero(before != after)
    assert len(changed) > 0
    assert np.array_equal(diff.changed_rows, changed)
    table = pd.DataFrame(diff.rule_changes).groupby(["prediction_a", "prediction_b"])
    moves = Counter(zip(before[changed], after[changed], strict=True))
    assert table.n_rows.sum().to_dict() == moves
    assert diff.apply(a).rules() == as_tree(fit(folds[1], max_depth or 4)).rules()


def test_rows_change_as_the_model_predicts_where_it_blends_branches():
    X, y = mixed_frame(300, gaps=True)
    a, b = (C45Classifier().fit(X[k::2], y[k::2]) for k in (0, 1))
    diff = tree_diff(a, b, X)
    changed = np.flatnonzero(a.predict(X) != b.predict(X))
    assert np.array_equal(diff.changed_rows, changed)
    assert diff.rule_changes["n_rows"].sum() == len(changed)
    assert any("but the model predicts" in r for r in diff.rule_changes["rule_a"])


def test_models_of_different_columns():
    X, y = load_wine(return_X_y=True, as_frame=True)
    few = X.iloc[:, :4]
    a, b = (DecisionTreeClassifier(max_depth=2).fit(rows, y) for rows in (few, X))
    changed = np.flatnonzero(a.predict(few) != b.predict(X))
    assert np.array_equal(check(a, b, X).changed_rows, changed)


def test_a_stored_tree_against_a_model(container):
    X, y = load_diabetes(return_X_y=True)
    rows = container(X)
    old = DecisionTreeRegressor(max_depth=2).fit(container(X[:300]), y[:300])
    new = DecisionTreeRegressor(max_depth=3).fit(rows, y)
    diff = check(Tree.from_json(as_tree(old).to_json()), new, rows)
    assert len(diff.changed_rows) == (old.predict(rows) != new.predict(rows)).sum()
    assert set(diff.rule_changes["rule_b"]) <= set(as_tree(new).rules())


def test_rounding_behind_a_scaler_is_not_shown():
    X, y = load_wine(return_X_y=True, as_frame=True)
    model = DecisionTreeClassifier(max_depth=3, random_state=0)
    plain = as_tree(model.fit(X, y))
    diff = check(plain, make_pipeline(StandardScaler(), model).fit(X, y), X)
    assert set(diff.edits["kind"]) == {"rounding"}
    assert "#" not in str(diff)
    assert str(diff).endswith("Predictions change for 0 of 178 rows.")


def test_a_deep_chain():
    a, b = (Tree.from_nested(chain(depth)) for depth in (5000, 4999))
    diff = tree_diff(a, b, [[0], [5000]])
    assert diff.distance == 2
    assert diff.apply(a) == b
    assert str(diff).count(" removed (1)") == 2


def test_missing_values_that_change_sides_are_an_edit():
    X = pd.DataFrame({"a": [1, 2, 3, 7, 8, 9, np.nan, np.nan]})
    a, b = (DecisionTreeClassifier().fit(X, [0, 0, 0, 1, 1, 1, k, k]) for k in (0, 1))
    diff = tree_diff(a, b, X)
    assert diff.edits["kind"].tolist() == ["routing changed"]
    assert diff.edits["before"].tolist() == ["(a <= 5 or a is missing)"]
    assert diff.changed_rows.tolist() == [6, 7]


def test_a_row_on_the_threshold_that_changes_sides_is_an_edit():
    diff = diff_of(STUMP, STUMP | {"bound": np.nextafter(1, 0)})
    assert diff.edits["kind"].tolist() == ["routing changed"]


def test_rounded_thresholds_are_marked_and_change_no_edit():
    X = pd.DataFrame({"u": [0.5, 2.25, 9.0]})
    a, b = cut("u", 1.2345, A, B), cut("u", 5.6789, A, B)
    diff = diff_of(a, b, X, rounded=True)
    assert diff.edits["after"].tolist() == ["u <= 6 (rounded)"]
    assert diff.rule_changes["rule_a"].tolist() == ["if u > 1 (rounded) then b"]
    assert diff.distance == diff_of(a, b, X).distance
    assert str(pickle.loads(pickle.dumps(diff))) == str(diff)
    with pytest.raises(ValueError, match="rounded=True needs the rows"):
        diff_of(a, b, rounded=True)


class Misleading(DecisionTreeClassifier):
    """Routes rows otherwise than its stored splits say."""

    def apply(self, X, check_input=True):
        return super().apply(X, check_input)[::-1]


def test_a_tree_that_its_model_does_not_follow_is_refused():
    X = pd.DataFrame({"a": [1, 2, 8, 9]})
    model = Misleading().fit(X, [0, 0, 1, 1])
    with pytest.raises(ValueError, match=r"cannot be read exactly.*column 'a'"):
        tree_diff(model, model, X)
