"""Random models and rows, for holding a tree that was read to its model's leaves.

Each seed gives one example. Run many with ``python -m tests.tree.generated 0 20000``.
"""

import datetime
import sys
import warnings
from collections import Counter
from dataclasses import dataclass, field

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
    "times": [datetime.datetime(2024, 1, 1, 3 * (step % 8), step) for step in range(13)],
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
    unknown = {"handle_unknown": "use_encoded_value", "unknown_value": ex.pick(-1, np.nan)}
    encoder = ex.pick(
        pp.OneHotEncoder(handle_unknown="ignore", drop=ex.pick(None, "first"), **dense),
        pp.OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=4, **dense),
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
        **{"min_data_per_group": 2, "cat_smooth": 1, "max_cat_to_onehot": ex.pick(1, 9)},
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
    return ex.pick(tree, tree, tree, ExtraTreeRegressor(**depth), forest, light, extreme)


def series(ex, library, kind, steps, gaps):
    """Make one column, in one of the types that the library has for its values."""
    is_number = kind in NUMBERS
    values = np.array(NUMBERS[kind].tolist() if is_number else CATEGORIES[kind], object)
    values = [None if gap else one for one, gap in zip(values[steps], gaps, strict=True)]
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


def make(seed):
    """Return an unfitted model, training rows, their target, later rows, and oddities."""
    ex = Example(np.random.default_rng(seed))
    layout = ex.pick("numbers", "numbers", "numbers", "mixed", "mixed", "categories", "native")
    libraries = ["pandas", "polars"] + ["numpy", "numpy", "sparse"] * (layout == "numbers")
    library = "pandas" if layout == "native" else ex.pick(*libraries)
    kinds = [ex.pick(*NUMBERS) for _ in range(2 * (layout != "categories"))]
    kinds += [ex.pick(*CATEGORIES) for _ in range(ex.pick(1, 2) * (layout != "numbers"))]
    if layout == "native":
        kinds[2:] = [ex.pick("text", "codes") for _ in kinds[2:]]

    steps = ex.rng.integers(13, size=(len(kinds), 2 * N_ROWS))
    steps[:, :N_ROWS] -= steps[:, :N_ROWS] % 2
    shares = np.repeat(ex.pick((0, 0), (0, 0.1), (0.1, 0.1)), N_ROWS)
    gaps = ex.rng.random(steps.shape) < shares
    effects = ex.rng.normal(size=14)[np.where(gaps, 13, steps)]
    y = effects.sum(axis=0)[:N_ROWS]
    names = [f"c{position}" for position in range(len(kinds))]
    if library in ("numpy", "sparse"):
        X = np.column_stack([NUMBERS[k][s] for k, s in zip(kinds, steps, strict=True)])
        X = np.where(gaps.T, np.nan, X) if gaps.any() else X
        X = X.astype(ex.pick(X.dtype, np.float32, np.float64))
        X = ex.pick(sparse.csr_matrix, sparse.csc_matrix)(X) if library == "sparse" else X
    else:
        parts = zip(names, kinds, steps, gaps, strict=True)
        columns = {name: series(ex, library, *rest) for name, *rest in parts}
        X = (pl if library == "polars" else pd).DataFrame(columns)

    before = []
    if layout == "native":
        for name in names[2:]:
            X[name] = pd.Categorical(X[name].astype("Int64") if kinds[names.index(name)] == "codes" else X[name])
    elif layout == "mixed":
        parts = [numeric_steps(ex), categorical_steps(ex)]
        numbers, categories = (make_pipeline(*p) if p else "passthrough" for p in parts)
        before = [
            ColumnTransformer(
                [("numbers", numbers, names[:2]), ("categories", categories, names[2:])],
                sparse_threshold=ex.pick(0.0, 1.0),
                transformer_weights=ex.pick(None, None, {"numbers": 0.3}),
            ),
            *[pp.MaxAbsScaler()] * ex.chance(0.15),
        ]
    else:
        before = numeric_steps(ex) if layout == "numbers" else categorical_steps(ex)
    final = final_step(ex, native=layout == "native")
    model = make_pipeline(*before, final) if before else final
    if layout == "numbers" and isinstance(final, DecisionTreeRegressor) and ex.chance(0.1):
        model = BaggingRegressor(model, 2, bootstrap_features=True, random_state=0)
    return model, X[:N_ROWS], y, X[N_ROWS:], ex.oddities


#: What may be refused although the example is not odd, since no tree can say it.
REFUSALS = ("a whole range of its inputs", "two numbers stand for", "None from NaN")


def check(seed):
    """Say what became of one example. A wrong leaf, or a needless refusal, fails."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model, X, y, later, oddities = make(seed)
        try:
            model.fit(X, y).predict(later)
            model.predict(X)
        except Exception:  # the libraries refuse many combinations, each in its own way
            return "not fitted"
        outcome = "right"
        for rows, given in ((X, None), (later, None), (later, later), (later, X)):
            expected = leaf_ids(model, rows).reshape(N_ROWS, -1).T
            try:
                trees = as_trees(model, given)
                trees = [Tree.from_json(tree.to_json()) for tree in trees]
                found = [tree.apply(rows) for tree in trees]
            except ValueError as error:
                assert oddities or any(one in str(error) for one in REFUSALS), error
                outcome = "refused"
            else:
                wrong = np.count_nonzero(found != expected)
                assert not wrong, f"{wrong} wrong leaves, read with rows: {given is not None}"
    return outcome


if __name__ == "__main__":
    outcomes = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        try:
            outcomes[check(seed)] += 1
        except Exception as error:
            outcomes["failed"] += 1
            print(seed, type(error).__name__, str(error)[:240], flush=True)
    print(dict(outcomes))
