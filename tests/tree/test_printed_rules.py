"""Every printed rule, parsed and applied to the rows, selects just its node's rows.

Set ``TREESTAB_EXAMPLES`` for a longer run.
"""

import datetime
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import preprocessing
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

from sklearn_treestab import RegionEncoder, StabilityCV, Tree, as_tree, tree_diff
from sklearn_treestab.inspection import rule_stability, split_stability
from sklearn_treestab.learners import C45Classifier, ConditionalInferenceTreeClassifier
from sklearn_treestab.tree import as_trees, leaf_ids
from sklearn_treestab.tree._export._rules import phrase_split
from sklearn_treestab.tree._export._wording import worded_for
from tests.rule_language import conditions_of, leaves_of_outline, selects
from tests.trees import cut, leaf

NAMES = ["age", "width (cm)", "salt and pepper", "a <= 1", "is", "x`y", "größe"]
TEXTS = [
    *("red", "New York", "a, b", "{c}", "this and that", "or", " padded", "", "1"),
    *('"quoted"', "two\nlines", "(open", "<=50K", "US(Guam)", "x | y", "k: v", "other"),
    *("if so then not", "back\\slash", "is missing", "né"),
]
seeds = st.integers(0, 2**32).map(np.random.default_rng)


def one_in(count):
    """Run a costly property on a part of the usual number of examples."""
    return settings(max_examples=max(1, settings().max_examples // count))


def pick(rng, options, size=None):
    chosen = [options[k] for k in rng.permutation(len(options))[: size or 1]]
    return chosen if size else chosen[0]


def assert_selects(texts, expected, X, precision=np.float64):
    for text, rows in zip(texts, expected, strict=True):
        assert selects(text, X, precision).tolist() == rows.tolist(), text


def assert_one_style(text):
    text = re.sub(r'`[^`]*`|"(?:[^"\\]|\\.)*"', "", text)
    assert not re.search(r" >= | < -?\d|(^|\(|and |if )-?[\d.e+-]+ <= ", text), text


def check_tree(tree, X, ids):
    """Check all that one tree prints, given the id of each row's leaf."""
    nodes = tree._nodes
    expected = [ids == one for one in nodes.ids[nodes.leaves]]
    exact, rounded = tree.rules(X), tree.rules(X, rounded=True)
    assert_selects(map(conditions_of, exact + rounded), expected * 2, X)
    assert {rule for rule in rounded if "(rounded)" not in rule} <= set(exact)
    # A box of a plot or a line of a diff asks a question of the rows that reach it.
    worded, reached = worded_for(nodes, X), nodes.positions(ids)
    for split in nodes.splits.tolist():
        question, answers = phrase_split(worded, split)
        if "yes" in answers:
            assert_one_style(question)
            yes = nodes.children(split)[answers.index("yes")]
            here = (reached >= split) & (reached < nodes.ends[split])
            taken = (reached >= yes) & (reached < nodes.ends[yes])
            assert (selects(question, X) & here).tolist() == taken.tolist(), question
    return expected


def check_diff(a, b, X):
    diff = tree_diff(a, b, X, cost="unit")
    before, after = a.apply(X), b.apply(X)
    rates = diff.rate_changes
    for side, ids in (("a", before), ("b", after)):
        expected = [ids == node for node in rates[f"node_{side}"]]
        assert_selects(rates[f"rule_{side}"], expected, X)
    moves = diff.rule_changes
    covered = np.zeros(len(X), dtype=int)
    for size, *rules in zip(
        moves["n_rows"], moves["rule_a"], moves["rule_b"], strict=True
    ):
        old, new = (selects(conditions_of(rule), X) for rule in rules)
        assert (old & new).sum() == size, rules
        assert old.tolist() == (before == before[old][0]).tolist()
        assert new.tolist() == (after == after[new][0]).tolist()
        assert_one_style(" ".join(rules))
        covered += old & new
    assert np.flatnonzero(covered).tolist() == diff.changed_rows.tolist()


def written_tree(rng, names, categories):
    """Make a tree whose splits repeat features, with any routes and markers."""

    def grow(depth):
        if depth == 0 or rng.random() < 0.15:
            return leaf(pick(rng, "abc"), float(rng.integers(1, 9)))
        if rng.random() < 0.6:
            threshold = pick(rng, [-1.0, 0.0, 0.1 * 3, 0.3, 2.5, 1e22, np.inf])
            spec = cut(
                pick(rng, names[:2]), threshold, grow(depth - 1), grow(depth - 1)
            )
            if rng.random() < 0.3:
                spec["sentinel"] = pick(rng, [0.0, -999.0, 2.5])
            return spec | {"missing": int(rng.integers(2))}
        count = int(rng.integers(2, 4))
        listed = pick(rng, categories, int(rng.integers(count, len(categories))))
        return {
            "feature": names[2],
            "branches": [listed[k::count] for k in range(count)],
            "children": [grow(depth - 1) for _ in range(count)],
            "missing": int(rng.integers(count)),
            "unseen": int(rng.integers(count)),
        }

    return Tree.from_nested(grow(3), feature_names=names)


@one_in(3)
@given(seeds)
def test_written_trees(rng):
    names, categories = pick(rng, NAMES, 3), pick(rng, TEXTS, 5)
    gap = [None] * int(rng.integers(2))
    numbers = [-999, -1, -0.5, 0, 0.3, 0.1 * 3, 1, 2.5, 3, 1e22, np.inf, *gap]
    X = pd.DataFrame({name: rng.choice(numbers, 40) for name in names[:2]}, dtype=float)
    texts = [*categories[: rng.integers(3, 6)], *["new"] * int(rng.integers(2)), *gap]
    X[names[2]] = pd.Series([pick(rng, texts) for _ in X.index], dtype=object)
    tree = written_tree(rng, names, categories)
    expected = check_tree(tree, X, tree.apply(X))
    assert_selects(map(conditions_of, tree.rules(show_missing=True)), expected, X)
    outline = leaves_of_outline(str(as_tree(tree, X)), X)
    assert np.array_equal(outline, expected)
    check_diff(tree, written_tree(rng, names, categories), X)
    # Column names are written before the rows with unseen categories arrive.
    known = X[X[names[2]] != "new"]
    known = pd.concat([known, X.assign(**{names[2]: categories[0]})])
    encoder = RegionEncoder(tree).fit(known)
    if not (gap and known[names[2]].notna().all()):
        assert_selects(encoder.regions_["rule"], expected, X)


def numbers(rng, n_rows):
    """Make a column on which rounding matters."""
    steps = rng.integers(-8, 9, n_rows)
    return pick(
        rng,
        [
            rng.normal(size=n_rows) * 10.0 ** rng.integers(-4, 7),
            steps * 0.1,
            np.round(steps * 0.05, 2),
            (steps * 0.1).astype(np.float32),
            steps,
            2**24 + steps,
            1.7e9 + rng.random(n_rows) * 900,
            np.round(47.1234 + steps * 1e-6, 6),
            1 + steps * 2.0**-24,
            np.where(steps > 4, -999.9, steps),
        ],
    )


def categories(rng, n_rows):
    days = [datetime.date(2024, month, 1) for month in range(1, 6)]
    kinds = [pick(rng, TEXTS, 5), pick(rng, TEXTS, 5), days, [3, 10, 200, -1, 0]]
    values = pd.Series(pick(rng, kinds)).sample(n_rows, replace=True, random_state=rng)
    if isinstance(values.iloc[0], datetime.date) and rng.random() < 0.5:
        return pd.to_datetime(values).reset_index(drop=True)
    return values.reset_index(drop=True)


def fitted_problem(rng, n_rows=60):
    """Return a model, rows that it accepts, and a target for them."""
    first, second, third = pick(rng, NAMES, 3)
    X = pd.DataFrame({name: numbers(rng, n_rows) for name in (first, second)})
    X[third] = categories(rng, n_rows)
    if with_missing := rng.random() < 0.5:
        X[first] = X[first].mask(rng.random(n_rows) < 0.15)
        if X[third].dtype.kind == "O":
            X[third] = X[third].mask(rng.random(n_rows) < 0.1)
    y = rng.integers(2, size=n_rows)
    if rng.random() < 0.25:
        options = {"categorical_features": [third], "max_depth": 3}
        learners = [
            C45Classifier(prune=False, categorical_features=[third]),
            ConditionalInferenceTreeClassifier(alpha=0.9, **options),
        ]
        return pick(rng, learners), X, y
    imputers = [SimpleImputer(add_indicator=True), SimpleImputer(strategy="median")]
    if not with_missing:
        imputers += [SimpleImputer(missing_values=-999.9)]
    steps = [
        "passthrough",
        "passthrough",
        preprocessing.StandardScaler(),
        preprocessing.MinMaxScaler(),
        make_pipeline(pick(rng, imputers), preprocessing.RobustScaler()),
        make_pipeline(
            pick(rng, imputers),
            preprocessing.KBinsDiscretizer(4, encode="ordinal", strategy="uniform"),
        ),
    ]
    encoders = [
        preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        preprocessing.OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=-1
        ),
    ]
    columns = make_column_transformer(
        (pick(rng, steps), [first, second]), (pick(rng, encoders), [third])
    )
    kind = pick(rng, [DecisionTreeRegressor] * 2 + [ExtraTreeRegressor])
    return make_pipeline(columns, kind(max_depth=3, random_state=0)), X, y


def fit_on_some(model, X, y):
    """Fit on most rows, so that the others are new, and maybe of an unseen category."""
    rows = (X.iloc[:, 2] != X.iloc[0, 2]).to_numpy() & (np.arange(len(X)) % 4 > 0)
    return model.fit(X[rows], y[rows])


pytestmark = pytest.mark.filterwarnings("ignore:.*(is constant|too close|cannot split)")


@one_in(6)
@given(seeds)
def test_fitted_models(rng):
    model, X, y = fitted_problem(rng)
    tree = as_tree(fit_on_some(model, X, y), X)
    expected = check_tree(tree, X, leaf_ids(model, X))
    assert_selects(map(conditions_of, tree.rules()), expected, X)
    assert np.array_equal(leaves_of_outline(str(tree), X), expected)
    encoder = RegionEncoder(FrozenEstimator(model)).fit(X)
    assert_selects(encoder.regions_["rule"], expected, X)
    check_diff(tree, as_tree(model.fit(X, y), X), X)


@one_in(15)
@given(seeds, st.booleans())
def test_tables_of_an_evaluation(rng, rounded):
    model, X, y = fitted_problem(rng)
    cv = [(np.arange(k, 50 + k), np.arange(50 + k, 60)) for k in (0, 5)]
    evaluation = StabilityCV(model, cv=cv, measures="adjusted_region", scoring=False)
    ids = leaf_ids(evaluation.fit(X, y).estimator_, X)
    rules = rule_stability(evaluation, rounded=rounded)
    assert_selects(rules["rule"], [ids == node for node in rules["node"]], X)
    splits = split_stability(evaluation, rounded=rounded)
    counts = [selects(where, X).sum() for where in splits["where"]]
    assert counts == splits["n_rows"].tolist()
    assert_one_style(" and ".join([*rules["rule"], *splits["test"]]))


@one_in(10)
@given(seeds, st.sampled_from(["lightgbm", "xgboost"]))
def test_boosters(rng, library):
    booster = pytest.importorskip(library)
    X = pd.DataFrame({name: numbers(rng, 80) for name in "uv"})
    X["u"] = X.u.mask(rng.random(80) < pick(rng, [0, 0.2]))
    X["c"] = pd.Categorical(rng.choice(pick(rng, ["a, b", "or", "1", "x y"], 4), 80))
    options = {"n_estimators": 2, "max_depth": 3, "n_jobs": 1}
    if library == "xgboost":
        options |= {
            "missing": pick(rng, [np.nan, 0, -999.9]),
            "enable_categorical": True,
        }
        model = booster.XGBRegressor(**options)
    else:
        options |= {"min_child_samples": 3, "min_data_per_group": 3, "verbose": -1}
        model = booster.LGBMRegressor(zero_as_missing=rng.random() < 0.5, **options)
    model.fit(X, rng.random(80))
    expected = []
    for tree, ids in zip(as_trees(model, X), leaf_ids(model, X).T, strict=True):
        expected += check_tree(tree, X, ids)
    encoder = RegionEncoder(FrozenEstimator(model)).fit(X)
    assert_selects(encoder.regions_["rule"], expected, X)


@given(seeds)
def test_without_rows_a_rule_holds_for_any_number_in_the_models_precision(rng):
    X = numbers(rng, 12).reshape(-1, 1)
    kind = pick(rng, [DecisionTreeRegressor, ExtraTreeRegressor])
    model = kind(random_state=0).fit(X, rng.random(12))
    tree = as_tree(model)
    near = model.tree_.threshold[model.tree_.feature >= 0]
    steps = np.spacing(near.astype(np.float32)).astype(np.float64)
    probes = (near + np.linspace(-2, 2, 33)[:, np.newaxis] * steps).ravel()
    digits = [float(f"{x:.6g}") for x in near]
    leaves = tree._nodes.ids[tree._nodes.leaves]
    rules = [conditions_of(rule) for rule in tree.rules()]
    for values, precision in [
        (np.append(probes, 0), np.float32),
        (np.concatenate([np.round(probes), digits, [0]]), np.float64),
    ]:
        ids = model.apply(values.reshape(-1, 1))
        rows = pd.DataFrame({"x0": values})
        assert_selects(rules, [ids == one for one in leaves], rows, precision)


@one_in(6)
@given(seeds, st.sampled_from(["s", "us", "ns"]), st.sampled_from(["D", "min"]))
def test_thresholds_on_dates(rng, unit, step):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(30, size=20), step)
    X = pd.DataFrame({"day": days.as_unit(unit)})
    X["day"] = X.day.mask(rng.random(20) < pick(rng, [0, 0.2]))
    model = DecisionTreeRegressor(max_depth=3).fit(X, rng.random(20))
    tree = as_tree(model)
    check_tree(tree, X, model.apply(X))
    if step == "D" and X.day.notna().all():
        assert not any(":" in rule for rule in tree.rules(X, rounded=True))


def test_a_threshold_on_a_training_value_keeps_its_digits():
    X = pd.DataFrame({"dose": np.repeat(np.arange(1, 7) * 0.1, 20)})
    model = ConditionalInferenceTreeClassifier().fit(X, np.repeat([0, 1], 60))
    tree = as_tree(model)
    assert tree.rules()[0] == "if dose <= 0.30000000000000004 then 0"
    assert tree.rules(X, rounded=True)[0] == "if dose <= 0.31 (rounded) then 0"
    names = RegionEncoder(FrozenEstimator(model)).fit(X).get_feature_names_out()
    assert names[0] == "dose <= 0.30000000000000004"


def test_missing_values_are_mentioned_only_where_the_rows_have_them():
    X = pd.DataFrame({"a": [1, 2, 3, 4, np.nan, 8]})
    tree = as_tree(DecisionTreeRegressor().fit(X, [0, 0, 0, 0, 1, 1]))
    assert tree.rules(X)[1] == tree.rules()[1] == "if (a > 6 or a is missing) then 1"
    assert tree.rules(X.dropna())[1] == "if a > 6 then 1"


def test_a_number_and_its_text_are_told_apart():
    spec = {"feature": "c", "branches": [[1], ["1"], ["b"]], "unseen": 2}
    tree = Tree.from_nested(spec | {"children": [leaf("a"), leaf("b"), leaf("c")]})
    assert list(map(conditions_of, tree.rules())) == [
        "c = 1",
        'c = "1"',
        'c not in {1, "1"}',
    ]


@pytest.mark.parametrize(
    ("step", "name"),
    [(KNNImputer(), "imputed(a) "), (preprocessing.Normalizer(), "transformed(a) ")],
)
def test_a_changed_value_does_not_pass_for_the_users(step, name):
    X = pd.DataFrame({"a": [1.0, 2, 8, 9, 7], "b": [5, 5, 5, 5, 5]})
    if isinstance(step, KNNImputer):
        X.loc[4, "a"] = np.nan
    model = make_pipeline(step, DecisionTreeRegressor(max_depth=1, random_state=1))
    rules = RegionEncoder(model).fit(X, [0, 0, 1, 1, 1]).regions_["rule"]
    assert all(re.match(re.sub(r"\(a\)", r"\\([ab]\\)", name), rule) for rule in rules)


def test_bad_options():
    tree = Tree.from_nested(cut("u", 1, leaf("a"), leaf("b")))
    with pytest.raises(ValueError, match="rounded=True needs the rows"):
        tree.rules(rounded=True)
    with pytest.raises(ValueError, match=r"as_tree\(model, X, y\)"):
        tree.rules(rates=True)
    with pytest.raises(ValueError, match="must each occur"):
        tree.rules(pd.DataFrame({"v": [1]}))
