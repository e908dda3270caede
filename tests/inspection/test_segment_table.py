"""The table of segments, against pandas and the tree's own text."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab import Tree, as_tree
from sklearn_treestab.inspection import segment_table
from tests.display.common import loans

X, y = loans(0)


def test_a_stored_version_lists_what_it_prints():
    model = DecisionTreeClassifier(max_leaf_nodes=3).fit(X, y)
    tree = as_tree(model).annotate(names={2: "Prime"}, version="2025")
    table = pd.DataFrame(segment_table(Tree.from_json(tree.to_json())))
    assert table.set_index("leaf")["name"].to_dict() == {3: "", 4: "", 2: "Prime"}
    assert set(table["version"]) == {"2025"}
    for row, rule in zip(table.itertuples(), tree.rules(rates=True), strict=True):
        assert rule == (
            f"if {row.rule} then {row.prediction} ({row.n_rows} rows; {row.rate:.1%} "
            f"{row.rate_of} [{row.rate_low:.1%}, {row.rate_high:.1%}])"
        )


def test_a_weighted_model_has_outputs_and_gets_rates_from_rows():
    model = DecisionTreeClassifier(max_depth=1, class_weight="balanced").fit(X, y)
    assert "rate" not in segment_table(model)
    table, leaves = segment_table(model, X, y), model.apply(X)
    assert table["rate"] == pytest.approx((y == "bad").groupby(leaves).mean())
    outputs = pd.Series(model.predict_proba(X)[:, 0])
    assert table["probability"] == pytest.approx(outputs.groupby(leaves).mean())
    copies = np.arange(len(y)).repeat(5)
    grouped = segment_table(model, X.iloc[copies], y.iloc[copies], groups=copies)
    assert grouped["rate_low"] == pytest.approx(table["rate_low"], rel=0.01)


@given(st.integers(0, 10**6))
def test_where_the_rows_came_from(seed):
    rng = np.random.default_rng(seed)
    rows, weights = rng.random((40, 2)), rng.integers(3, size=40)
    old, new = (
        DecisionTreeRegressor(max_depth=3).fit(rng.random((50, 2)), rng.random(50))
        for _ in range(2)
    )
    table = segment_table(new, rows, previous=as_tree(old), sample_weight=weights)
    for row in pd.DataFrame(table).itertuples():
        own = (new.apply(rows) == row.leaf) & (weights > 0)
        mass = pd.Series(weights[own]).groupby(old.apply(rows)[own]).sum()
        assert row.n_rows == own.sum()
        assert row.came_from == pytest.approx((mass / mass.sum()).to_dict())
        if own.any():
            assert mass[row.previous_leaf] == mass.max()
            assert row.previous_share == row.came_from[row.previous_leaf]
        else:
            assert row.previous_leaf is None


def test_bad_input():
    model = DecisionTreeClassifier(max_depth=1).fit(X, y)
    forest = RandomForestClassifier(2, max_depth=1).fit(X, y)
    with pytest.raises(ValueError, match="need X"):
        segment_table(model, previous=model)
    with pytest.raises(ValueError, match="previous must be a single tree"):
        segment_table(model, X, previous=forest)
    with pytest.raises(ValueError, match="not a single tree"):
        segment_table(forest)
    with pytest.raises(ValueError, match="y and X differ in length"):
        segment_table(model, X, y[:5])
