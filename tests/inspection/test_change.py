import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab import AnchoredTreeClassifier, ReplicatedEstimator, Tree, as_tree
from sklearn_treestab.inspection import change_test
from sklearn_treestab.inspection._change._samples import Samples
from sklearn_treestab.inspection._change._segments import compare_segments
from sklearn_treestab.learners import C45Classifier
from sklearn_treestab.metrics import adjusted_region_score

STUMP = DecisionTreeClassifier(max_depth=1, random_state=0)
TREE = DecisionTreeClassifier(max_depth=2, random_state=0)


def sample(seed, size=300, rates=(0.1, 0.6), skew=1):
    rng = np.random.default_rng(seed)
    X = rng.random((size, 3)) ** skew
    return X, rng.random(size) < np.where(X[:, 0] > 0.5, rates[1], rates[0])


OLD, SAME, CHANGED = sample(0), sample(1), sample(1, rates=(0.1, 0.1))


def quick(estimator, old, new, **options):
    return change_test(estimator, *old, *new, **{"n_permutations": 19} | options)


def test_no_change_stops_at_the_tenth_shuffle_as_low():
    result = change_test(TREE, *OLD, *SAME)
    assert result.pvalue == 10 / result.n_permutations > 0.05
    assert result.verdict.startswith("There is no evidence of a change")
    assert not result.outcome_changed
    low, high = result.yardstick_range
    assert low < result.yardstick < high
    X = np.vstack([OLD[0], SAME[0]])
    regions = [
        DecisionTreeClassifier(max_depth=2).fit(*s).apply(X) for s in (OLD, SAME)
    ]
    assert result.adjusted_region == pytest.approx(adjusted_region_score(*regions))


def test_a_change_is_found_and_placed():
    result = quick(STUMP, OLD, CHANGED, n_permutations=39)
    assert (result.pvalue, result.outcome_changed) == (1 / 40, True)
    X, y = (np.concatenate(parts) for parts in zip(OLD, CHANGED, strict=True))
    threshold = DecisionTreeClassifier(max_depth=1).fit(X, y).tree_.threshold[0]
    old, new = (y[X[:, 0] > threshold] for X, y in (OLD, CHANGED))
    first = pd.DataFrame(result.segments).iloc[0]
    assert first.rule.startswith("x0 >")
    assert (first.n_old, first.n_new) == (len(old), len(new))
    assert (first.label, first.rate_old, first.rate_new) == (
        True,
        old.mean(),
        new.mean(),
    )
    counts = [[part.sum(), (~part).sum()] for part in (old, new)]
    one_sided = stats.fisher_exact(counts, alternative="greater").pvalue
    assert first.pvalue == pytest.approx(4 * one_sided)  # two tails, two leaves
    shares = len(old) / 300, len(new) / 300
    assert first.psi == pytest.approx(np.diff(shares) * np.diff(np.log(shares)))
    assert f"from {old.mean():.1%} to {new.mean():.1%}" in result.verdict
    assert first.rule in str(pickle.loads(pickle.dumps(result)))


def test_moved_inputs_are_not_called_a_changed_outcome():
    result = quick(STUMP, OLD, sample(1, rates=(0.1, 0.1), skew=3))
    assert result.pvalue == 0.05
    unchanged = quick(STUMP, OLD, sample(1, skew=1.5))
    counts = [unchanged.segments["n_old"], unchanged.segments["n_new"]]
    expected = stats.chi2_contingency(counts, correction=False).pvalue
    assert unchanged.inputs_pvalue == pytest.approx(expected)
    assert result.verdict.startswith("The inputs have moved")
    assert not result.outcome_changed


@pytest.mark.parametrize("groups", [None, np.arange(300) // 2])
def test_a_changed_outcome_is_not_called_moved_inputs(groups):
    # The target names the sample, so the tree of both splits on chance imbalances.
    model = DecisionTreeRegressor(max_depth=3)
    old, new = (OLD[0], OLD[1] * 1.0), (SAME[0], SAME[1] + 9.0)
    options = {"groups_old": groups, "groups_new": groups}
    result = quick(model, old, new, **options)
    counts = [result.segments["n_old"], result.segments["n_new"]]
    assert stats.chi2_contingency(counts).pvalue < 0.01
    assert result.outcome_changed


def test_regression_far_from_zero():
    (X, y), (X_new, y_new) = OLD, CHANGED
    model = DecisionTreeRegressor(max_depth=1)
    near, far = (quick(model, (X, y + k), (X_new, y_new + k)) for k in (0.0, 1e4))
    assert near.pvalue == far.pvalue == 0.05
    assert far.segments["pvalue"] == pytest.approx(near.segments["pvalue"])
    assert far.segments["rate_new"] - 1e4 == pytest.approx(near.segments["rate_new"])
    assert "the mean went from" in near.verdict


def test_the_class_that_moved_is_named():
    old = (
        OLD[0],
        np.where(OLD[0][:, 0] < 0.5, "a", np.where(OLD[0][:, 1] < 0.9, "b", "c")),
    )
    new = SAME[0], np.where(SAME[0][:, 0] < 0.5, "a", np.where(SAME[1], "d", "c"))
    segments = quick(STUMP, old, new).segments
    assert (segments["label"][0], segments["rate_new"][0]) == ("b", 0)
    assert segments["pvalue"][1] == 1


def test_a_fully_grown_tree_still_sees_a_change():
    result = quick(DecisionTreeClassifier(), OLD, CHANGED)
    assert result.outcome_changed
    assert "leaves of at least 15 rows" in result.verdict


def test_stored_anchored_and_wrapped_trees_stand_for_their_learner():
    fitted = DecisionTreeClassifier(max_depth=1, random_state=0).fit(*OLD)
    stored, expected = (
        Tree.from_json(as_tree(fitted).to_json()),
        quick(STUMP, OLD, SAME),
    )
    frozen = AnchoredTreeClassifier(stored, change_cost=np.inf)
    search = GridSearchCV(ReplicatedEstimator(STUMP), {}, cv=2).fit(*OLD)
    for model in (stored, frozen, make_pipeline(frozen), search):
        assert str(quick(model, OLD, SAME)) == str(expected)


def test_every_container_gives_one_result(container):
    old, new = ((container(X), y.tolist()) for X, y in (OLD, SAME))
    result, expected = quick(STUMP, old, new), quick(STUMP, OLD, SAME)
    assert result.pvalue == expected.pvalue
    assert result.segments["pvalue"] == pytest.approx(expected.segments["pvalue"])


@pytest.mark.slow
def test_the_result_does_not_depend_on_n_jobs():
    model = DecisionTreeClassifier(max_depth=2, max_features=1)
    assert str(quick(model, OLD, SAME, n_jobs=2)) == str(quick(model, OLD, SAME))


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
@pytest.mark.parametrize("encoded", [False, True])
def test_columns_and_categories_can_differ(library, encoded):
    def frame(seed, plans, ages):
        rng = np.random.default_rng(seed)
        plan, age = rng.choice(plans, 120).tolist(), ages(rng.random(120) * 1e6)
        if library is pd:
            X = pd.DataFrame({"plan": pd.Categorical(plan), "age": age})
        else:
            X = pl.DataFrame(
                {"plan": pl.Series(plan, dtype=pl.Categorical), "age": age}
            )
        return X, np.where(np.array(plan) == "basic", "leaves", "stays")

    old = frame(0, ["basic", "plus"], np.int64)
    X, y = frame(1, ["gold", "plus", "basic"], np.float64)
    model = C45Classifier()
    if encoded:
        encoder = make_column_transformer((OneHotEncoder(), ["plan"]))
        model = make_pipeline(encoder, STUMP)
    segments = quick(model, old, (X[["age", "plan"]], y)).segments
    basic = segments["rule"].tolist().index("plan = basic")
    assert segments["n_new"][basic] == (y == "leaves").sum()


def customers(seed):
    """Twenty customers, each with ten rows that are much alike."""
    rng = np.random.default_rng(seed)
    X = np.repeat(rng.random((20, 3)), 10, axis=0) + rng.normal(0, 0.01, (200, 3))
    return X, np.repeat(rng.random(20) < 0.5, 10)


def test_groups_prevent_false_alarms():
    old, new, ids = customers(0), customers(1), np.repeat(np.arange(20), 10)
    blind = quick(TREE, old, new)
    assert max(blind.pvalue, blind.inputs_pvalue) <= 0.05
    aware = quick(TREE, old, new, groups_old=ids, groups_new=ids + 20)
    assert min(aware.pvalue, aware.inputs_pvalue, *aware.segments["pvalue"]) > 0.05


def test_a_year_of_each_group_is_thinned_to_match_a_quarter():
    groups, is_new = np.arange(100) % 5, np.arange(100) >= 80
    rows = np.arange(100)
    samples = Samples(rows, rows, None, rows, is_new, groups)
    evened = samples.take(samples.even_rows)
    assert np.bincount(2 * evened.groups + evened.is_new).tolist() == [4] * 10
    assert np.array_equal(evened.groups, groups[evened.X])
    assert evened.even_rows.all()


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1, max_size=30))
def test_shuffles_keep_the_parts_of_groups_whole(rows):
    names, is_new = map(np.array, zip(*rows, strict=True))
    groups = np.unique(names, return_inverse=True)[1]
    samples = Samples(None, is_new, None, is_new, is_new, groups)
    drawn = samples.shuffled(np.random.default_rng(len(rows)))
    moved = drawn != is_new
    assert not set(groups[moved]) & set(groups[~moved])
    assert len(set(groups[drawn])) == len(set(groups[is_new]))


def test_grouped_pvalues_match_every_possible_swap():
    rng = np.random.default_rng(0)
    groups, is_new = np.repeat(np.arange(7), 12), np.tile([False, True], 42)
    leaves = (rng.random(84) < 0.4 + 0.2 * is_new).astype(np.intp)
    y = rng.normal(0.4 * is_new)

    def statistic(values, rows, new):
        centred = (values - values[rows].mean()) * rows
        scaled = centred / np.where(new, (rows & new).sum(), -(rows & ~new).sum())
        terms = np.bincount(groups, scaled)
        return terms.sum() ** 2 / (terms**2).sum()

    def exact(values, rows):
        swaps = map(np.array, itertools.product([False, True], repeat=7))
        drawn = [statistic(values, rows, is_new ^ swap[groups]) for swap in swaps]
        return np.mean(np.array(drawn) >= drawn[0] - 1e-9)

    samples = Samples(None, y, None, y, is_new, groups)
    runs = [compare_segments(samples, leaves, 999, rng) for _ in range(40)]
    # One stopped p-value has a relative error of about 1 / sqrt(10).
    found = np.median([[inputs, *table["pvalue"]] for table, inputs in runs], axis=0)
    rates = [min(2 * exact(y, leaves == leaf), 1) for leaf in (0, 1)]
    assert found == pytest.approx([exact(leaves, leaves >= 0), *rates], rel=0.2)


def test_shared_rows_warn_and_coarse_rows_do_not():
    X, y = OLD
    with pytest.warns(UserWarning, match="seem to share 100 rows"):
        quick(STUMP, (X[:200], y[:200]), (X[100:], y[100:]))
    with pytest.warns(UserWarning, match="seem to share 300 rows"):
        quick(STUMP, (X.round(), y), (X.round(), y))
    quick(STUMP, (X.round(1), y), (SAME[0].round(1), SAME[1]))
    ids = np.arange(300)
    quick(STUMP, OLD, (X, SAME[1]), groups_old=ids, groups_new=ids)


FRAME = pd.DataFrame(OLD[0], columns=["a", "b", "c"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X_new": SAME[0][:0], "y_new": []}, "X_new has no rows"),
        ({"y_old": OLD[1][1:]}, "y_old and X_old differ in length"),
        ({"y_new": None}, "y_new must be"),
        ({"y_new": np.full(300, np.nan)}, "y_new has NaN"),
        ({"y_new": np.where(SAME[1], "bad", "good")}, "holds numbers"),
        ({"y_new": SAME[1] + 2}, "no label in common"),
        ({"y_new": SAME[0][:, 0]}, "continuous values"),
        ({"X_new": SAME[0][:, :2]}, "X_old has 3 columns and X_new has 2"),
        ({"X_old": FRAME}, "same kind of table"),
        ({"X_old": FRAME, "X_new": FRAME[["a", "c"]]}, r"\['b'\] are in only one"),
        ({"groups_old": np.arange(300)}, "groups_new is missing"),
        ({"groups_old": [1] * 300, "groups_new": [2] * 300}, "hold 2 groups"),
        ({"n_permutations": 9}, "n_permutations"),
        ({"estimator": RandomForestClassifier()}, "not a single tree"),
        ({"estimator": FrozenEstimator(DecisionTreeClassifier().fit(*OLD))}, "Frozen"),
    ],
)
def test_bad_input(change, message):
    names = "estimator", "X_old", "y_old", "X_new", "y_new"
    arguments = dict(zip(names, (STUMP, *OLD, *SAME), strict=True))
    with pytest.raises((ValueError, TypeError), match=message):
        change_test(**arguments | change)
