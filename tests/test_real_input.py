"""Awkward but real data, through every entry point that takes data.

Most cases are another spelling of plain arrays, and must give the same numbers as
those. The rest must give finite numbers, or the stated error.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import sklearn_treestab as ts
from sklearn_treestab import inspection
from sklearn_treestab.metrics import set_stability
from sklearn_treestab.model_selection import stability_curve

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.integers(20, size=(120, 3)), RNG.integers(2, size=120)]) * 1.0
Y = np.digitize(X[:, 0] + X[:, 1] + 8 * X[:, 3] + RNG.normal(0, 3, 120), [18, 28])
NAMES = ["a", "b", "c", "flag"]
FRAME = pd.DataFrame(X, columns=NAMES)
TREE = DecisionTreeClassifier(max_depth=3, random_state=0)
FOLDS = KFold(3)


def two(model, X, y):
    """A model of all rows, and one of two folds."""
    fits = ts.cross_validate_stability(model, X, y, cv=FOLDS, return_estimator=True)
    return clone(model).fit(X, y), fits["estimator"][0]


def evaluate(model, X, y):
    return ts.StabilityCV(model, n_repeats=3, measures="all").fit(X, y)


def inspect_all(model, X, y):
    fitted = ts.StabilityCV(model, n_repeats=2).fit(X, y)
    assert ts.stability_report(fitted)._repr_html_()
    tables = [
        function(fitted)
        for function in (
            inspection.split_stability,
            inspection.rule_stability,
            inspection.row_instability,
        )
    ]
    columns = [
        np.asarray(c)
        for table in tables
        for c in table.values()
        if isinstance(c, np.ndarray)
    ]
    return np.nan_to_num(np.concatenate([c for c in columns if c.dtype.kind == "f"]))


SCORER = ts.make_stability_scorer()
ENTRY_POINTS = {
    "StabilityCV": lambda *a: evaluate(*a).summary_["mean"],
    "cross_validate": lambda *a: ts.cross_validate_stability(*a, cv=FOLDS)[
        "to_full_adjusted_region"
    ],
    "scorer": lambda *a: cross_val_score(
        *a, cv=FOLDS, scoring=SCORER, error_score="raise"
    ),
    "replicated": lambda m, X, y: SCORER(ts.ReplicatedEstimator(m).fit(X, y), X, y),
    "partitioner": lambda m, X, y: ts.RegionPartitioner(m).fit_transform(X, y),
    "encoder": lambda m, X, y: ts.RegionEncoder(m).fit(X, y).regions_["size"],
    "as_tree": lambda m, X, y: ts.as_tree(clone(m).fit(X, y)).apply(X),
    "pairwise": lambda m, X, y: ts.pairwise_stability(
        two(m, X, y), X, y, measure="region_agreement"
    ),
    "set": lambda m, X, y: set_stability(
        two(m, X, y), X, measure="prediction_stability"
    ),
    "distance": lambda m, X, y: ts.tree_edit_distance(*two(m, X, y), X),
    "diff": lambda m, X, y: ts.tree_diff(*two(m, X, y), X).distance,
    "compare": lambda m, X, y: ts.compare_stability(
        {1: m, 2: TREE}, X, y, cv=FOLDS
    ).table["mean"],
    "curve": lambda *a: stability_curve(*a, train_sizes=[0.5], n_splits=3)["mean"],
    "inspection": inspect_all,
}
every_entry_point = pytest.mark.parametrize("entry", ENTRY_POINTS)


def memory_map(array):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        np.save(Path(folder) / "rows.npy", array)
        return np.load(Path(folder) / "rows.npy", mmap_mode="r")


def indexed(index):
    return TREE, FRAME.set_axis(index), pd.Series(Y, index=index[::-1])


SPELLINGS = {
    "shuffled index": lambda: indexed(RNG.permutation(120)),
    "repeated index": lambda: indexed(np.arange(120) // 7),
    "integer names": lambda: (TREE, FRAME.set_axis([3, 1, 2, 0], axis=1), Y),
    "mixed types": lambda: (
        TREE,
        FRAME.astype(
            {"a": "Int64", "b": "double[pyarrow]", "c": "category", "flag": "boolean"}
        ),
        pd.Series(Y, dtype="category"),
    ),
    "polars": lambda: (
        TREE,
        pl.from_pandas(FRAME.astype({"flag": bool})),
        pl.Series(Y),
    ),
    "arrow": lambda: (TREE, pa.table(FRAME), Y),
    "lists": lambda: (TREE, X.tolist(), Y.tolist()),
    "y as a column": lambda: (TREE, X, pd.DataFrame({"label": Y})),
    "memory map": lambda: (TREE, memory_map(X.astype(np.float32)), memory_map(Y)),
    "coo": lambda: (TREE, sparse.coo_matrix(X), Y),
    "sparse array": lambda: (TREE, sparse.csc_array(X), Y),
    "search": lambda: (GridSearchCV(TREE, {"max_depth": [3]}, cv=KFold(2)), X, Y),
    "nested pipeline": lambda: (
        make_pipeline(FunctionTransformer(), make_pipeline("passthrough", TREE)),
        FRAME,
        Y,
    ),
}


@pytest.fixture(scope="module")
def plain():
    return {name: run(TREE, X, Y) for name, run in ENTRY_POINTS.items()}


@every_entry_point
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_another_spelling_gives_the_same_numbers(entry, spelling, plain):
    if (spelling, entry) == ("arrow", "scorer") and sklearn.__version__.startswith(
        "1.6"
    ):
        pytest.skip("cross_val_score cannot index Arrow tables before scikit-learn 1.7")
    found = ENTRY_POINTS[entry](*SPELLINGS[spelling]())
    # Cuts that were traced through a pipeline differ by float32 rounding.
    np.testing.assert_allclose(found, plain[entry], rtol=1e-6, atol=1e-12)


def with_column(values):
    return np.column_stack([X, values])


AWKWARD = {
    "only missing": lambda: (with_column(np.full(120, np.nan)), Y),
    "constant": lambda: (with_column(np.ones(120)), Y),
    "beyond float32": lambda: (with_column(1 + Y * 1e-12), Y),
    "class of one row": lambda: (X, np.append(Y[:-1], 9)),
    "class in one fold": lambda: (X, np.where(np.arange(120) < 20, 9, Y)),
    "read-only gaps": lambda: (memory_map(np.where(X == 3, np.nan, X).astype("f4")), Y),
}


@every_entry_point
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_data_gives_finite_numbers(entry, case):
    rows, y = AWKWARD[case]()
    if case == "read-only gaps" and entry in (
        "as_tree",
        "pairwise",
        "set",
        "distance",
        "diff",
    ):
        rows = np.array(rows)  # here the test itself fits, and some trees crash on it
    assert np.isfinite(ENTRY_POINTS[entry](TREE, rows, y)).all()


@pytest.mark.parametrize("entry", ["StabilityCV", "replicated", "partitioner"])
def test_a_frame_over_read_only_gaps(entry):
    rows, y = AWKWARD["read-only gaps"]()
    try:
        clone(TREE).fit(pd.DataFrame(np.array(rows), copy=False), y)
    except ValueError:
        pytest.skip("with this pandas, a tree cannot fit even a writable frame like it")
    found = ENTRY_POINTS[entry](TREE, pd.DataFrame(rows, copy=False), y)
    np.testing.assert_allclose(found, ENTRY_POINTS[entry](TREE, np.array(rows), y))


def wide_indices():
    rows = sparse.csr_array(X)
    rows.indices, rows.indptr = rows.indices.astype("i8"), rows.indptr.astype("i8")
    return rows


@every_entry_point
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (wide_indices, "int64|64-bit|32-bit"),
        (lambda: FRAME.set_axis(list("aabc"), axis=1), "unique|exactly once|repeats"),
    ],
    ids=["64-bit indices", "repeated names"],
)
def test_input_that_some_releases_refuse_is_right_or_clearly_refused(
    entry, make, cause, plain
):
    try:
        found = ENTRY_POINTS[entry](TREE, make(), Y)
    except ValueError:
        with pytest.raises(ValueError, match=cause):
            ENTRY_POINTS[entry](TREE, make(), Y)
    else:
        np.testing.assert_allclose(found, plain[entry])


def test_several_outputs_have_regions_and_nothing_else():
    model, y = DecisionTreeRegressor(max_depth=2, random_state=0), X[:, :2]
    fitted = evaluate(model, X, y)
    others = [name for name in fitted.summary_["measure"] if "region" not in name]
    assert others == ["proximity_agreement"]  # which reads only the leaves too
    assert "swapping" in fitted.summary()
    assert np.isfinite(ENTRY_POINTS["scorer"](model, X, y)).all()
    with pytest.raises(ValueError, match="one output"):
        ts.StabilityCV(model, measures="agreement").fit(X, y)
    with pytest.raises(ValueError, match="output"):
        ts.tree_diff(*two(model, X, y), X)


def test_the_scale_of_weights_does_not_matter():
    weights = RNG.integers(0, 4, 120)

    def numbers(scale):
        fitted = ts.StabilityCV(TREE, n_repeats=3).fit(
            X, Y, sample_weight=weights * scale
        )
        score = SCORER(fitted.estimator_, X, Y, sample_weight=weights * scale)
        return [*fitted.summary_["mean"], score]

    # Powers of two near 1e-6 and 1e6 leave the trees' own tied splits as they are.
    assert numbers(2.0**-20) == pytest.approx(numbers(1))
    assert numbers(2.0**20) == pytest.approx(numbers(1))


def test_evaluation_rows_that_training_never_saw():
    far = ts.StabilityCV(TREE, cv=3, measures="all").fit(X, Y, X_eval=X * 50 - 400)
    near = ts.StabilityCV(TREE, cv=3, measures="all").fit(X, Y)
    assert np.isfinite(far.summary_["mean"]).all()
    assert np.array_equal(
        far.pairwise_["edit_distance"], near.pairwise_["edit_distance"]
    )
    lenient = make_pipeline(OneHotEncoder(handle_unknown="ignore"), TREE)
    assert ts.StabilityCV(lenient, cv=3).fit(X, Y, X_eval=X + 5).summary_["mean"][3] > 0
    with pytest.raises(ValueError, match="set handle_unknown"):
        ts.StabilityCV(make_pipeline(OneHotEncoder(), TREE), cv=3).fit(
            X, Y, X_eval=X + 5
        )
