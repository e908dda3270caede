import copy
import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from scipy import sparse

from sklearn_treestab import Tree
from tests.trees import chain, cut, grid, leaf, specs


def weight(spec):
    return spec["weight"] if "label" in spec else sum(map(weight, spec["children"]))


def walk(spec, row):
    """Route one row by the documented rules of the nested form."""
    while "children" in spec:
        value, children = row[spec["feature"]], spec["children"]
        branch = max(range(len(children)), key=lambda i: (weight(children[i]), i))
        if "threshold" in spec and not pd.isna(value):
            branch = int(value > spec["threshold"])
        for position, group in enumerate(spec.get("branches", [])):
            if value in group:
                branch = position
        spec = children[branch]
    return spec["label"]


@given(specs())
def test_predict_equals_a_walk_row_by_row(spec):
    X = grid()
    expected = [walk(spec, row) for row in X.to_dict("records")]
    assert Tree.from_nested(spec).predict(X).tolist() == expected


@given(specs())
def test_nested_form_round_trips(spec):
    assert Tree.from_nested(spec).to_nested() == spec


def rows_of(rule, X):
    """Evaluate a rule's text, as a reader would."""
    code = rule.removeprefix("if ").rsplit(" then ")[0]
    code = re.sub(r"\w+ has no possible value", "False", code)
    code = re.sub(r"(blue|green|red|white)", r"'\1'", code).replace(" = ", " == ")
    code = code.replace("is missing", "is None").replace("not missing", "not None")
    code = compile("True" if rule.startswith("always") else code, "rule", "eval")
    return [eval(code, {}, row) for row in X.to_dict("records")]


@given(specs())
def test_each_rule_selects_exactly_the_rows_of_its_leaf(spec):
    tree, X = Tree.from_nested(spec), grid(missing=False)
    ids = tree._nodes.ids[tree._nodes.leaves]
    for rule, leaf_id in zip(tree.rules(), ids, strict=True):
        assert rows_of(rule, X) == (tree.apply(X) == leaf_id).tolist(), rule


def test_rules_merge_a_path_into_one_interval_per_feature():
    inner = cut("age", 30, leaf("a"), cut("pay", 1.5, leaf("b"), leaf("c")))
    tree = Tree.from_nested(cut("age", 60, cut("age", 20, leaf("a"), inner), leaf("d")))
    assert tree.rules() == [
        "if age <= 20 then a",
        "if 20 < age <= 30 then a",
        "if 30 < age <= 60 and pay <= 1.5 then b",
        "if 30 < age <= 60 and pay > 1.5 then c",
        "if age > 60 then d",
    ]
    assert (tree.n_nodes, tree.n_leaves, tree.depth) == (9, 5, 4)


def test_rules_on_missing_values():
    tree = Tree.from_nested(cut("age", 60, leaf("a", 9), leaf("b", 1)))
    assert tree.rules(show_missing=True) == [
        "if (age <= 60 or age is missing) then a",
        "if age > 60 then b",
    ]
    gap_test = cut("age", np.inf, leaf("a"), leaf("b")) | {"missing": 1}
    assert Tree.from_nested(gap_test).rules() == [
        "if age is not missing then a",
        "if age is missing then b",
    ]


def test_one_leaf():
    tree = Tree.from_nested(leaf("only", 7))
    assert (tree.n_nodes, tree.n_leaves, tree.depth) == (1, 1, 0)
    assert (tree.rules(), str(tree)) == (["always only"], "always: only (weight 7)")
    assert tree.predict(np.zeros((2, 3))).tolist() == ["only", "only"]


def test_regression_leaves():
    spec = cut("x1", 0, {"value": 1.0, "weight": 3}, {"value": 5.0, "weight": 1})
    tree = Tree.from_nested(spec)
    assert tree.classes is None
    assert tree.predict([[9, -1], [9, 1]]).tolist() == [1.0, 5.0]
    assert tree.to_nested() == spec


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_columns_are_found_by_name_in_any_frame(frame):
    colors = {"feature": "color", "branches": [["red"], ["blue"]]}
    colors["children"] = [leaf("a", 1), leaf("b", 5)]
    tree = Tree.from_nested(cut("age", 30, colors, leaf("c", 2)))
    X = frame({"other": [0] * 4, "color": ["red", None, "red", "red"]} | AGES)
    assert tree.predict(X).tolist() == ["a", "b", "c", "a"]


AGES = {"age": [1, 2, 50, None]}


def test_numeric_codes_find_categories_stored_as_text():
    spec = {"feature": "x0", "branches": [["1"], ["2"]]}
    tree = Tree.from_nested(spec | {"children": [leaf("a"), leaf("b", 9)]})
    assert tree.predict(np.array([[1.0], [2.0]])).tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.zeros((1, 1)), "no column names"),
        (pd.DataFrame({"height": [1]}), r"\['age'\] must each occur"),
        (pd.DataFrame([[1, 2]], columns=["age", "age"]), "exactly once"),
        (pd.DataFrame({"age": ["old"]}), "must hold numbers"),
        (pd.DataFrame({"age": []}), "no rows"),
        (np.zeros(3), "reshape"),
    ],
)
def test_bad_rows(X, message):
    with pytest.raises(ValueError, match=message):
        Tree.from_nested(cut("age", 30, leaf("a"), leaf("b"))).apply(X)


def test_feature_names_let_a_tree_read_arrays():
    spec = cut("age", 30, leaf("a"), leaf("b"))
    tree = Tree.from_nested(spec, feature_names=["pay", "age"])
    assert tree.predict([[99, 1], [1, 99]]).tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="3 columns"):
        tree.apply([[1, 2, 3]])
    with pytest.raises(ValueError, match="does not list"):
        Tree.from_nested(spec, feature_names=["pay"])


def test_a_tree_is_immutable_and_copies_are_equal():
    tree = Tree.from_nested(cut("u", 1, leaf("a"), leaf("b")))
    for twin in (tree, pickle.loads(pickle.dumps(tree)), copy.deepcopy(tree)):
        assert twin == tree
        assert hash(twin) == hash(tree)
        with pytest.raises(AttributeError):
            twin.depth = 3
        with pytest.raises(ValueError, match="read-only"):
            twin.classes[0] = "z"
    assert tree != Tree.from_nested(cut("u", 2, leaf("a"), leaf("b")))


def test_nothing_recurses_on_depth():
    tree = Tree.from_nested(chain(5000))
    assert tree.depth == 5000
    assert tree.predict([[4999], [5001]]).tolist() == ["odd", "last"]
    assert tree.rules()[-2] == "if 4999 < x0 <= 5000 then even"
    assert len(str(tree).splitlines()) == 10_000
    assert Tree.from_nested(tree.to_nested()) == tree
    assert Tree.from_json(tree.to_json()) == tree
    assert pickle.loads(pickle.dumps(tree)) == tree


def test_many_rows_are_routed_in_blocks(monkeypatch):
    tree, X = Tree.from_nested(chain(20)), np.arange(25.0)[:, None]
    whole = tree.apply(X)
    monkeypatch.setattr("sklearn_treestab.tree._predict._CELLS_AT_ONCE", 7)
    assert tree.apply(sparse.csr_matrix(X)).tolist() == whole.tolist()
