"""Containers, column types, weights and bad input."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from sklearn_treestab.tree import as_tree
from tests.learners.data import mixed_data


@pytest.fixture(scope="module")
def columns():
    """Numbers, integers, strings and booleans as lists with None, and labels."""
    rng = np.random.default_rng(0)
    full = {
        "number": rng.normal(size=400).round(2),
        "count": rng.integers(4, size=400),
        "word": rng.choice(["a", "b", "c"], 400),
        "flag": rng.random(400) < 0.5,
    }
    score = (
        full["number"] + full["count"] + 2 * (full["word"] == "b") + 2 * full["flag"]
    )
    gappy = {
        name: np.where(rng.random(400) < 0.05, None, values.astype(object)).tolist()
        for name, values in full.items()
    }
    return gappy, np.where(score > 3, "high", "low")


CONTAINERS = {
    "pandas": pd.DataFrame,
    "object": lambda c: pd.DataFrame(c).convert_dtypes().astype(object),
    "nullable": lambda c: pd.DataFrame(c).convert_dtypes(),
    "arrow-backed": lambda c: pa.table(c).to_pandas(types_mapper=pd.ArrowDtype),
    "category": lambda c: pd.DataFrame(c).astype({"word": "category"}),
    "polars": pl.DataFrame,
    "polars-categorical": lambda c: pl.DataFrame(c).cast({"word": pl.Categorical}),
    "polars-enum": lambda c: pl.DataFrame(c).cast({"word": pl.Enum(["a", "b", "c"])}),
    "arrow": pa.table,
    "array": lambda c: pd.DataFrame(c, dtype=object).to_numpy(),
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_every_container_gives_the_same_tree(learner, columns, kind):
    table, y = columns
    rows = [list(row) for row in zip(*table.values(), strict=True)]
    expected = learner().fit(rows, y)
    assert set(as_tree(expected)._nodes.feature) == {-1, 0, 1, 2, 3}
    X = CONTAINERS[kind](table)
    model = learner().fit(X, y)
    assert model.categories_ == [None, None, ("a", "b", "c"), (False, True)]
    np.testing.assert_array_equal(model.predict_proba(X), expected.predict_proba(rows))
    np.testing.assert_array_equal(model.apply(X), as_tree(model).apply(X))


def test_categories_are_matched_by_value_and_unseen_ones_are_missing(learner, columns):
    X, y = pd.DataFrame(columns[0]), columns[1]
    model = learner().fit(X.astype({"word": "category"}), y)
    reordered = X.astype({"word": pd.CategoricalDtype(["new", "c", "b", "a"])})
    np.testing.assert_array_equal(model.apply(reordered), model.apply(X))
    unseen, missing = X.assign(word="new"), X.assign(word=None)
    np.testing.assert_array_equal(*map(model.predict_proba, (unseen, missing)))
    np.testing.assert_array_equal(model.apply(unseen), as_tree(model).apply(unseen))


@pytest.mark.parametrize("picks", [["count"], [1], np.arange(4) == 1])
def test_categorical_features_adds_to_the_types(learner, columns, picks):
    model = learner(categorical_features=picks).fit(
        pd.DataFrame(columns[0]), columns[1]
    )
    assert repr(model.categories_[:3]) == "[None, (0, 1, 2, 3), ('a', 'b', 'c')]"


def test_labels_keep_their_type(learner):
    X = np.arange(40.0)[:, None]
    bits = X[:, 0] > 19
    words = np.where(bits, "b", "a")
    enum = pl.Series(words).cast(pl.Enum(["z", "b", "a"]))
    for y in (bits, bits * 7, words, pd.Series(bits * 7, dtype="Int64"), enum):
        predicted = learner().fit(X, y).predict(X).tolist()
        assert repr(predicted) == repr(np.array(list(y)).tolist())


def test_useless_columns_and_a_one_row_class(learner):
    X = pd.DataFrame({"constant": 1.0, "empty": np.nan, "none": None, "x": range(60)})
    X["no categories"] = pd.Categorical([None] * 60)
    y = ["p"] * 30 + ["q"] * 29 + ["r"]
    model = learner().fit(X, y)
    assert as_tree(model).to_nested()["feature"] == "x"
    assert model.classes_.tolist() == ["p", "q", "r"]
    stump = learner().fit(X.drop(columns="x"), y)
    assert stump.export_text() == "always: p (60 rows; 50.0% p [37.7%, 62.3%])"
    assert learner().fit(X[:1], y[:1]).predict_proba(X[:2]).tolist() == [[1], [1]]


def test_inputs_are_not_changed(learner):
    X, y = mixed_data(0, gaps=0.1, n_nominal=0)
    arrays = X.to_numpy(np.float32), y.cat.codes.to_numpy(), np.linspace(0, 1, len(y))
    for array in arrays:
        array.flags.writeable = False
    assert learner().fit(*arrays).score(*arrays[:2]) > 0.5


@pytest.mark.parametrize("scale", [1e-300, 1e-6, 1 / 300, 0.5])
def test_small_weights_are_scaled_up(learner, scale):
    X, y = mixed_data(1, gaps=0.1)
    scaled = learner().fit(X, y, np.full(len(y), scale))
    assert as_tree(scaled) == as_tree(learner().fit(X, y))


def test_large_weights_count_as_that_many_rows(learner):
    X, y = mixed_data(2, 100, gaps=0.05)
    heavy = learner().fit(X, y, np.full(len(y), 1e6))
    assert heavy.score(X, y) > max(0.95, learner().fit(X, y).score(X, y))


X4, Y4 = pd.DataFrame({"x": [0.0, 1, 2, 3]}), [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("X", "y", "weights", "error", "message"),
    [
        (sparse.csr_matrix(X4), Y4, None, TypeError, "toarray"),
        (X4.replace(3, np.inf), Y4, None, ValueError, "'x' of X contains infinity"),
        (X4.assign(x=["a", 1, 2, 3]), Y4, None, TypeError, "'x' of X mixes"),
        (X4.astype("int64").astype("M8[s]"), Y4, None, TypeError, "holds dates"),
        (X4 * 1j, Y4, None, ValueError, "Complex"),
        (X4.assign(x=[[1]] * 4), Y4, None, ValueError, "'x' of X is read as numeric"),
        (X4[:0], [], None, ValueError, "no rows"),
        (X4[[]], Y4, None, ValueError, "no columns"),
        (X4[["x", "x"]], Y4, None, ValueError, "repeats|unique"),
        (pl.LazyFrame({"x": Y4}), Y4, None, TypeError, "collect"),
        (np.ma.masked_equal(X4.to_numpy(), 1), Y4, None, TypeError, "masked"),
        (X4, ["a", "b", np.nan, "a"], None, ValueError, "missing labels"),
        (X4, pd.Series([0, 1, None, 1], dtype="category"), None, ValueError, "missing"),
        (X4, [0.5, 1, 1, 1], None, ValueError, "continuous"),
        (X4, ["a", 1, 1, 1], None, ValueError, "all strings or all whole"),
        (X4, Y4, [1, -1, 1, 1], ValueError, "negative"),
        (X4, Y4, [0, 0, 0, 0], ValueError, "all zero"),
        (X4, Y4, [1e308] * 4, ValueError, "divide them"),
    ],
)
def test_bad_training_data(learner, X, y, weights, error, message):
    with pytest.raises(error, match=message):
        learner().fit(X, y, weights)


def test_words_in_a_numeric_column_at_prediction(learner):
    with pytest.raises(ValueError, match="'x' of X is read as numeric"):
        learner().fit(X4, Y4).predict(X4.assign(x="a"))
