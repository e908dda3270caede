"""Random models and rows, for holding a tree that was read to its model's leaves.

Each seed gives one model and several tables; a model on one table is one example. Run
many with ``python -m tests.tree.generated 0 4000``.
"""

import datetime
import sys
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
from lightgbm import LGBMRegressor
from scipy import sparse
from sklearn import preprocessing as pp
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import BaggingRegressor, RandomForestRegressor
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import KNNImputer, MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor
from xgboost import XGBRegressor

from sklearn_treestab import Tree
from sklearn_treestab.tree import as_trees, leaf_ids

N_ROWS = 60
MARKER = -999.9
STEPS = np.arange(13)
#: The values of each kind of column. Training rows take only every other one, so that
#: later rows lie right on thresholds, or are unseen categories.
NUMBERS = {
    "counts": STEPS,
    "signed": STEPS - 6,
    "tenths": (STEPS + 3) / 10,
    "prices": 1234.5 + STEPS * 0.35,
    "large": 1_700_000_000 + STEPS * 64,
    "marked": np.where(STEPS == 4, MARKER, STEPS * 1.5),
}
CATEGORIES = {
    "text": [*"abcdefghijklm"],
    "codes": (STEPS * 10).tolist(),
    "ids": (2**55 + STEPS * 1001).tolist(),
    "fractions": (STEPS / 10).tolist(),
    "flags": [bool(step % 4) for step in STEPS],
    "dates": [datetime.date(2024, 1, 1 + step) for step in range(13)],
    "times": [
        datetime.datetime(2024, 1, 1, 3 * (step % 8), step) for step in range(13)
    ],
    "durations": [datetime.timedelta(hours=10 * step) for step in range(13)],
}


@dataclass
class Example:
    rng: np.random.Generator
    #: Why the example is not ordinary, and so may be refused.
    oddities: list = field(default_factory=list)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def chance(self, share):
        return self.rng.random() < share


def numeric_step(ex):
    def odd(step):
        ex.oddities.append(type(step).__name__)
        return step

    return ex.pick(
        lambda: pp.StandardScaler(),
        lambda: pp.StandardScaler(with_mean=False),
        lambda: pp.MinMaxScaler(clip=ex.chance(0.5)),
        lambda: pp.MaxAbsScaler(),
        lambda: pp.RobustScaler(with_centering=ex.chance(0.5)),
        lambda: pp.QuantileTransformer(
            n_quantiles=9, output_distribution=ex.pick("uniform", "normal")
        ),
        lambda: pp.PowerTransformer() if ex.chance(0.2) else pp.StandardScaler(),
        lambda: pp.KBinsDiscretizer(4, encode="ordinal", strategy="uniform"),
        lambda: pp.Binarizer(threshold=0.7),
        lambda: pp.FunctionTransformer(np.arcsinh),
        lambda: odd(pp.FunctionTransformer(ex.pick(np.log1p, np.sqrt))),
        lambda: VarianceThreshold(),
        lambda: make_union(VarianceThreshold(), pp.MaxAbsScaler()),
        lambda: make_union(VarianceThreshold(), MissingIndicator(features="all")),
        lambda: odd(KNNImputer()),
        lambda: imputer(ex),
    )()


def imputer(ex):
    return SimpleImputer(
        strategy=ex.pick("mean", "median", "most_frequent", "constant"),
        missing_values=ex.pick(np.nan, np.nan, np.nan, np.nan, MARKER, 0),
        add_indicator=ex.chance(0.3),
    )


def numeric_steps(ex):
    steps = [numeric_step(ex) for _ in range(ex.pick(0, 1, 1, 1, 2))]
    return [imputer(ex), *steps] if ex.chance(0.4) else steps


def categorical_steps(ex):
    dense = {"sparse_output": ex.chance(0.5)}
    unknown = {
        "handle_unknown": "use_encoded_value",
        "unknown_value": ex.pick(-1, np.nan),
    }
    encoder = ex.pick(
        pp.OneHotEncoder(handle_unknown="ignore", drop=ex.pick(None, "first"), **dense),
        pp.OneHotEncoder(
            handle_unknown="infrequent_if_exist", max_categories=4, **dense
        ),
        pp.OrdinalEncoder(**unknown, encoded_missing_value=ex.pick(np.nan, -2)),
        pp.OrdinalEncoder(**unknown, max_categories=4, dtype=np.float32),
        pp.TargetEncoder(target_type="continuous"),
    )
    filler = SimpleImputer(
        strategy=ex.pick("most_frequent", "constant"),
        missing_values=ex.pick(np.nan, np.nan, None, pd.NA),
        add_indicator=ex.chance(0.2),
    )
    after = [pp.StandardScaler(with_mean=False)] * ex.chance(0.2)
    return [filler] * ex.chance(0.4) + [encoder, *after]


def final_step(ex, native=False):
    depth = {"max_depth": 4, "random_state": 0}
    light = LGBMRegressor(
        n_estimators=2,
        **{"verbose": -1, "n_jobs": 1, "min_child_samples": 2, "min_data_in_bin": 1},
        **{
            "min_data_per_group": 2,
            "cat_smooth": 1,
            "max_cat_to_onehot": ex.pick(1, 9),
        },
        **ex.pick({}, {}, {"zero_as_missing": True}, {"use_missing": False}),
        **depth,
    )
    extreme = XGBRegressor(
        n_estimators=2,
        n_jobs=1,
        missing=ex.pick(np.nan, np.nan, np.nan, MARKER, 0.0),
        **ex.pick({}, {"max_cat_to_onehot": 1} if native else {"tree_method": "exact"}),
        enable_categorical=native,
        **depth,
    )
    if native:
        return ex.pick(light, extreme)
    tree = DecisionTreeRegressor(**depth)
    forest = RandomForestRegressor(2, **depth)
    return ex.pick(
        tree, tree, tree, ExtraTreeRegressor(**depth), forest, light, extreme
    )


def series(ex, library, kind, steps, gaps):
    """Make one column, in one of the types that the library has for its values."""
    is_number = kind in NUMBERS
    values = np.array(NUMBERS[kind].tolist() if is_number else CATEGORIES[kind], object)
    values = [
        None if gap else one for one, gap in zip(values[steps], gaps, strict=True)
    ]
    whole = kind in ("counts", "signed", "large", "codes", "ids")
    if library == "polars":
        types = [None]
        if is_number or kind == "fractions":
            types += [pl.Float32, pl.Float64]
        elif kind == "text":
            types += [pl.Categorical, pl.Enum(CATEGORIES[kind])]
        elif kind in ("times", "durations"):
            types += [(pl.Datetime if kind == "times" else pl.Duration)("ns")]
        column, wanted = pl.Series(values), ex.pick(*types)
        return column if wanted is None else column.cast(wanted)
    column = pd.Series(values)
    if library == "booster" and not is_number:
        # XGBoost refuses categories that were not declared when it was fitted.
        declared = ex.pick(CATEGORIES[kind], CATEGORIES[kind][::-1])
        return pd.Series(pd.Categorical(values, declared))
    if is_number:
        nullable = "Int64" if whole else ex.pick("Float64", "Float32")
        return column.astype(ex.pick(column.dtype, "float32", "float32", nullable))
    if kind in ("dates", "times", "durations") and ex.chance(0.7):
        convert = pd.to_timedelta if kind == "durations" else pd.to_datetime
        column = convert(column).dt.as_unit(ex.pick("s", "us", "ns"))
        is_zoned = kind == "times" and ex.chance(0.3)
        return column.dt.tz_localize("Europe/Oslo") if is_zoned else column
    wanted = ex.pick(None, "category", object, "Int64" if whole else None)
    if wanted in (object, "Int64"):
        return pd.Series(values, dtype=wanted)
    return column if wanted is None else column.astype(wanted)


def table(ex, library, kinds, seeds, *, training):
    """Make rows and a target. Numbers change their type from one table to the next."""
    steps = ex.rng.integers(13, size=(len(kinds), N_ROWS))
    steps -= steps % 2 * training
    gaps = ex.rng.random(steps.shape) < ex.pick(0, 0.1)
    y = ex.rng.normal(size=14)[np.where(gaps, 13, steps)].sum(axis=0)
    if library in ("numpy", "sparse"):
        X = np.column_stack([NUMBERS[k][s] for k, s in zip(kinds, steps, strict=True)])
        X = np.where(gaps.T, np.nan, X) if gaps.any() else X
        X = X.astype(ex.pick(X.dtype, np.float32, np.float64))
        is_sparse = library == "sparse" and ex.chance(0.8)
        return ex.pick(sparse.csr_matrix, sparse.csc_matrix)(X) if is_sparse else X, y
    columns = {}
    for position, kind in enumerate(kinds):
        own = ex if kind in NUMBERS else Example(np.random.default_rng(seeds[position]))
        columns[f"c{position}"] = series(
            own, library, kind, steps[position], gaps[position]
        )
    return (pl if library == "polars" else pd).DataFrame(columns), y


def make_model(ex, layout, names):
    before = []
    if layout == "mixed":
        parts = [numeric_steps(ex), categorical_steps(ex)]
        numbers, categories = (make_pipeline(*p) if p else "passthrough" for p in parts)
        columns = ColumnTransformer(
            [("numbers", numbers, names[:2]), ("categories", categories, names[2:])],
            sparse_threshold=ex.pick(0.0, 1.0),
            transformer_weights=ex.pick(None, None, {"numbers": 0.3}),
        )
        before = [columns, *[pp.MaxAbsScaler()] * ex.chance(0.15)]
    elif layout != "native":
        before = numeric_steps(ex) if layout == "numbers" else categorical_steps(ex)
    final = final_step(ex, native=layout == "native")
    model = make_pipeline(*before, final) if before else final
    if layout == "numbers" and type(final) is DecisionTreeRegressor and ex.chance(0.1):
        return BaggingRegressor(model, 2, bootstrap_features=True, random_state=0)
    return model


def make(seed, n_tables):
    """Return an unfitted model, its target, its tables, and what is odd about it."""
    ex = Example(np.random.default_rng(seed))
    layout = ex.pick(*["numbers"] * 3, "mixed", "mixed", "categories", "native")
    arrays = ["numpy", "numpy", "sparse"] * (layout == "numbers")
    library = "booster" if layout == "native" else ex.pick("pandas", "polars", *arrays)
    choices = ("text", "codes") if layout == "native" else CATEGORIES
    kinds = [ex.pick(*NUMBERS) for _ in range(2 * (layout != "categories"))]
    kinds += [ex.pick(*choices) for _ in range(ex.pick(1, 2) * (layout != "numbers"))]
    if library == "polars" and {"flags", "durations"} <= set(kinds):
        library = "pandas"  # polars would turn True into a duration of one nanosecond
    if "ids" in kinds:
        # Beside another column, polars may round them and hand over objects.
        library = "pandas" if len(kinds) % 2 == 0 else library
        ex.oddities.append("integers that a float cannot hold")
    seeds = ex.rng.integers(2**31, size=len(kinds))
    model = make_model(ex, layout, [f"c{position}" for position in range(len(kinds))])
    X, y = table(ex, library, kinds, seeds, training=True)
    later = [
        table(ex, library, kinds, seeds, training=False) for _ in range(n_tables - 1)
    ]
    return model, y, [X, *(rows for rows, _ in later)], ex.oddities


#: What may be refused although the model is not odd, since no tree can say it.
REFUSALS = (
    "a whole range of its inputs",
    "two numbers stand for",
    "None from NaN",
    "An indicator of",
    "has missing dates or durations",
)


def check(seed, n_tables=8):
    """Count what became of one model's examples. A wrong or needless answer fails."""
    outcomes = Counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model, y, tables, oddities = make(seed, n_tables)
        expected = {}
        # The libraries refuse many combinations, each with an error of its own.
        with suppress(Exception):
            model.fit(tables[0], y)
            for position, rows in enumerate(tables):
                with suppress(Exception):
                    expected[position] = leaf_ids(model, rows).reshape(N_ROWS, -1).T
        if not expected:
            return outcomes

        @cache
        def read(position):
            try:
                trees = as_trees(model, None if position is None else tables[position])
            except ValueError as error:  # its way out must work
                if "does not record which of its columns" not in str(error):
                    raise
                trees = as_trees(model, tables[0])
            return [Tree.from_json(tree.to_json()) for tree in trees]

        last = max(expected)
        for position, given in [*((one, None) for one in expected), (last, last)]:
            try:
                found = [tree.apply(tables[position]) for tree in read(given)]
            except ValueError as error:
                if not oddities and not any(one in str(error) for one in REFUSALS):
                    raise
                outcomes["refused"] += 1
            else:
                assert np.array_equal(found, expected[position]), (position, given)
                outcomes["right"] += 1
    return outcomes


if __name__ == "__main__":
    totals = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        try:
            outcomes = check(seed, n_tables=16)
            totals += outcomes + Counter(models=bool(outcomes))
        except Exception as error:
            totals["failed"] += 1
            print(seed, type(error).__name__, str(error)[:240], flush=True)
        if seed % 100 == 99:
            print(f"up to seed {seed}: {dict(totals)}", flush=True)
    print(dict(totals))
