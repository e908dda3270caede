"""Which splits of two trees count as the same."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn.impute import MissingIndicator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.tree import DecisionTreeRegressor

from sklearn_treestab import Tree, as_tree
from sklearn_treestab.metrics._structure._walk import KEPT, REPLACED, walk_together
from sklearn_treestab.tree import as_trees
from tests.metrics.structure import specs, split
from tests.trees import leaf


def kinds(a, b):
    return [pair.kind for pair in walk_together(a._nodes, b._nodes)]


def assert_wholly_kept(tree):
    pairs = walk_together(tree._nodes, Tree.from_json(tree.to_json())._nodes)
    assert [pair[:3] for pair in pairs] == [
        (node, node, KEPT) for node in range(len(tree._nodes))
    ]


@st.composite
def categorical_stumps(draw):
    """Any branch may list nothing, and take missing values, unseen ones, or no row."""
    size = draw(st.integers(2, 4))
    branch = st.integers(0, size - 1)
    places = draw(st.dictionaries(st.sampled_from(["a", "b", "1", 1]), branch))
    groups = [[one for one in places if places[one] == at] for at in range(size)]
    routes = {key: draw(st.none() | branch) for key in ("missing", "unseen")}
    return split("job", groups, [leaf(at) for at in range(size)], **routes)


@given(specs() | categorical_stumps())
def test_a_tree_walked_with_itself_is_wholly_kept(spec):
    assert_wholly_kept(Tree.from_nested(spec))


@settings(max_examples=min(25, settings().max_examples))
@given(st.integers(0, 2**32))
def test_so_is_a_tree_out_of_any_model(seed):
    for library in "lightgbm", "xgboost":
        pytest.importorskip(library)
    from tests.tree.generated import make

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model, y, (X,), _ = make(seed, 1)
        try:
            trees = as_trees(model.fit(X, y), X)
        except Exception:  # the libraries refuse many combinations
            assume(False)
    for tree in trees:
        assert_wholly_kept(tree)


@pytest.mark.parametrize(
    "step",
    [OneHotEncoder(handle_unknown="ignore"), OrdinalEncoder(), MissingIndicator()],
)
def test_a_split_of_the_missing_values_stays_when_a_category_appears(step):
    def stump(*jobs):
        X = pd.DataFrame({"job": [*jobs, np.nan] * 5}, dtype=object)
        model = make_pipeline(step, DecisionTreeRegressor(max_depth=1))
        return as_tree(model.fit(X, X.job.isna()))

    assert kinds(stump("a", "b"), stump("a", "b", "c")) == [KEPT] * 3


@pytest.mark.parametrize(
    ("ours", "theirs", "missing"),
    [(["b"], ["c"], 1), ([], ["c"], 1), ([], [], 0)],
)
def test_missing_values_alone_do_not_make_two_splits_alike(ours, theirs, missing):
    a, b = (
        Tree.from_nested(
            split("job", [["a"], own], [leaf(0), leaf(1)], missing=at, unseen=0)
        )
        for own, at in ((ours, 1), (theirs, missing))
    )
    assert kinds(a, b) == [REPLACED]
