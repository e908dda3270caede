"""split_similarity and path_distance."""

import itertools

import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from sklearn_treestab import Tree, pairwise_stability
from tests.metrics import structure
from tests.metrics.structure import RANGES, SHAPES, specs, split, weight
from tests.trees import COLORS, chain, cut, leaf

ROWS = pd.DataFrame(
    itertools.product(*RANGES.values(), COLORS, SHAPES),
    columns=["u", "v", "color", "shape"],
)
A, B = leaf("a"), leaf("b")


def between(a, b, measure, rows=ROWS, **options):
    trees = [Tree.from_nested(spec) for spec in (a, b)]
    return pairwise_stability(trees, rows, measure=measure, **options)[0, 1]


def close(value):
    return pytest.approx(value, abs=1e-12)


@given(specs(), specs())
def test_split_similarity_by_its_definition(a, b):
    assume(weight(a) and weight(b))
    assert between(a, b, "split_similarity") == close(structure.split_similarity(a, b))


def test_split_similarity_by_hand():
    a = cut("u", 1, leaf("a", 1), cut("v", 2, leaf("a", 1), leaf("b", 2)))
    b = cut("u", 2, leaf("a", 2), leaf("b", 2))
    assert between(a, b, "split_similarity") == close(0.75 / (1 + (0.75 + 0.5) / 2))
    assert between(A, A, "split_similarity") == 0


def test_positions_follow_categories_where_a_tree_lacks_one():
    below = cut("u", 1, A, B)
    a = split("color", [[c] for c in COLORS], [leaf("a", 0), A, A, below])
    b = split("color", [[c] for c in COLORS[1:]], [A, A, below])
    assert between(a, b, "split_similarity") == 1


@pytest.mark.parametrize("regression", [False, True])
@given(data=st.data())
def test_path_distance_by_trying_every_matching(regression, data):
    a, b = (data.draw(specs(4, regression)) for _ in range(2))
    expected = structure.path_distance(a, b, target=6)
    assert between(a, b, "path_distance", target_range=6) == close(expected)


def test_path_distance_by_hand():
    a, b, rows = cut("u", 4, A, B), cut("u", 6, A, B), pd.DataFrame({"u": [0, 10]})
    assert between(a, b, "path_distance", rows) == close(0.2)
    assert between(a, b, "path_distance", rows.assign(w=1)) == close(0.1)
    assert between(a, b, "path_distance", rows * 0) == 0
    assert between(A, B, "path_distance", rows) == 1


def test_path_distance_ignores_the_order_of_tests():
    a = cut("u", 1, cut("v", 2, A, B), cut("v", 2, B, B))
    b = cut("v", 2, cut("u", 1, A, B), cut("u", 1, B, B))
    assert between(a, b, "path_distance") == 0
    assert between(a, b, "edit_distance") > 0


def test_path_distance_without_empty_leaves():
    a, b = (cut("u", 1, A, leaf(label, 0)) for label in "ab")
    assert between(a, b, "path_distance") == 1
    assert between(a, b, "path_distance", ignore_empty=True) == 0


def test_a_number_that_one_tree_takes_for_a_category():
    a, b = cut("u", 1.5, A, B), split("u", [[0, 1], [2]], [A, B])
    assert between(a, b, "path_distance", pd.DataFrame({"u": [0, 1, 2]})) == 0


def test_deep_chains():
    rows = [[0], [2000]]
    assert between(chain(1500), chain(1500), "split_similarity", rows) == 1
    assert between(chain(1100), chain(1100), "path_distance", rows) == 0


def test_bad_input():
    a = cut("u", 1, A, B)
    with pytest.raises(ValueError, match="not a width"):
        between(a, a, "path_distance", feature_ranges={"u": 4})
    with pytest.raises(ValueError, match="training rows"):
        between(a, cut("u", 1, leaf("a", 0), leaf("b", 0)), "split_similarity")
