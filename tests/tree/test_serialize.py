"""JSON and the nested form: exact round trips, and errors for everything else."""

import copy
import json
import lzma
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier

from sklearn_treestab import Tree, as_tree, tree_edit_distance
from tests import stored_trees
from tests.trees import chain, cut, grid, leaf, specs

#: Never edit this file: users have stored trees like it.
VERSION_1 = (Path(__file__).parents[1] / "stored" / "tree-format-1.json").read_text()


def test_format_version_1_still_loads():
    tree = Tree.from_json(VERSION_1)
    assert tree.rules() == [
        "if age <= 35 and age != -1 and (color != grün or color is missing) then no",
        "if age <= 35 and age != -1 and color = grün then yes",
        "if (age > 35 or age = -1) and pay is not missing then yes",
        "if (age > 35 or age = -1) and pay is missing then no",
    ]
    X = pd.DataFrame(
        {
            "age": [35.000001, 20, 20, -1, 35.01],
            "color": ["grün", "unseen", None, "red", "red"],
            "pay": [0, 0, 0, 1e9, None],
        }
    )
    assert tree.apply(X).tolist() == [4, 3, 3, 5, 6]
    assert json.loads(tree.to_json())["nodes"] == json.loads(VERSION_1)["nodes"]
    assert Tree.from_json(tree.to_json()) == tree
    with pytest.raises(ValueError, match=r"format 1.*from its model again"):
        tree.predict_proba(X)


@given(specs())
def test_json_round_trips_exactly(spec):
    tree = Tree.from_nested(spec)
    loaded = Tree.from_json(tree.to_json().encode())
    assert loaded == tree
    assert (loaded.to_nested(), loaded.to_json()) == (spec, tree.to_json())


@pytest.mark.parametrize(
    "labels", [[True, False], [3, 10**15], [1.0, 2.0], ["1", "é\n\0"], ["inf", "NaN"]]
)
def test_labels_keep_their_type(labels):
    tree = Tree.from_nested(cut("x0", np.inf, *map(leaf, labels)))
    text = tree.to_json()
    json.loads(text, parse_constant=pytest.fail)
    found = Tree.from_json(text).to_nested()["children"]
    assert [repr(child["label"]) for child in found] == list(map(repr, labels))


def test_labels_that_json_cannot_hold_are_refused():
    model = DecisionTreeClassifier().fit([[0], [1]], [0, 1])
    tree = as_tree(model, class_names=[date(2020, 1, 1), date(2021, 1, 1)])
    with pytest.raises(ValueError, match="JSON cannot hold"):
        tree.to_json()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        (VERSION_1[:-20], "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        (b"\xff\xfe\xfa", "not valid JSON"),
        (json.dumps(leaf("a")), "from_nested"),
        (VERSION_1.replace('"version": 1', '"version": 4'), "newer.*Upgrade"),
        (VERSION_1.replace('"children": 2', '"children": 9999999999', 1), "children"),
        (VERSION_1.replace('"weight": 10.0', '"weight": NaN'), "not NaN"),
        (VERSION_1.replace('"id": 4', '"id": 3'), "same 'id'"),
    ],
    ids=range(9),
)
def test_broken_json(text, message):
    with pytest.raises(ValueError, match=message):
        Tree.from_json(text)


def test_limits_name_the_argument_that_raises_them():
    with pytest.raises(ValueError, match="Raise max_size"):
        Tree.from_json(VERSION_1, max_size=100)
    with pytest.raises(ValueError, match="Raise max_nodes"):
        Tree.from_nested(chain(10), max_nodes=20)
    assert Tree.from_nested(chain(10), max_nodes=21).n_nodes == 21


def test_cycles_and_trees_that_unfold_without_end():
    loop = cut("u", 1, leaf("a"), leaf("b"))
    loop["children"][1] = cut("u", 2, leaf("a"), loop)
    with pytest.raises(ValueError, match="cycles"):
        Tree.from_nested(loop)
    doubling = leaf("a")
    for _ in range(100):
        doubling = cut("u", 1, doubling, doubling)
    with pytest.raises(ValueError, match="max_nodes"):
        Tree.from_nested(doubling)


junk = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-3, 9)
    | st.sampled_from([2**31, 2**63, -(2**63), 10**400, 1e308, "inf", "u", "x0", "red"])
    | st.floats(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)
KEYS = ["threshold", "bound", "missing", "unseen", "label", "value", "children", "id"]


def damage(document, data):
    """Replace, drop or add one entry anywhere in a document."""
    document = copy.deepcopy(document)
    holders, stack = [], [document]
    while stack:
        if isinstance(item := stack.pop(), (dict, list)) and item:
            holders.append(item)
            stack += item.values() if isinstance(item, dict) else item
    holder = holders[data.draw(st.integers(0, len(holders) - 1))]
    present = list(holder) if isinstance(holder, dict) else list(range(len(holder)))
    if data.draw(st.integers(0, 4)) == 0:
        del holder[data.draw(st.sampled_from(present))]
    else:
        keys = present + KEYS if isinstance(holder, dict) else present
        holder[data.draw(st.sampled_from(keys))] = data.draw(junk)
    return document


@settings(max_examples=400)
@pytest.mark.parametrize("form", ["json", "nested"])
@given(spec=specs(max_leaves=5), data=st.data())
@pytest.mark.slow
def test_damaged_input_gives_a_value_error_or_a_sound_tree(form, spec, data):
    if form == "json":
        spec = json.loads(Tree.from_nested(spec).to_json())
    broken = damage(spec, data)
    try:
        tree = (
            Tree.from_json(json.dumps(broken))
            if form == "json"
            else Tree.from_nested(broken)
        )
    except ValueError:
        return
    assert Tree.from_json(tree.to_json()) == tree
    assert len(tree.rules()) == tree.n_leaves <= len(str(tree).splitlines())
    try:
        leaves = tree.apply(ROWS)
        distance = tree_edit_distance(tree, tree, ROWS)
    except ValueError:  # its features or its routes need not suit these rows
        return
    assert set(leaves) <= set(tree._nodes.ids[tree._nodes.leaves])
    assert distance == 0


ROWS = grid()[::17]


@pytest.mark.parametrize("name", stored_trees.cases())
def test_trees_stored_by_0_2_0_answer_as_they_did(name):
    path = Path(__file__).parents[1] / "stored" / "0.2.0" / "trees.json.xz"
    then = json.loads(lzma.decompress(path.read_bytes()))[name]
    tree, tables = Tree.from_json(then["json"]), stored_trees.cases()[name][2]
    for twin in (tree, Tree.from_json(tree.to_json())):
        assert [stored_trees.answers(twin, X) for X in tables] == then["answers"]
        assert len(twin.rules()) == len(then["rules"])
