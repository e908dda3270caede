import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from sklearn_treestab import Tree, as_tree
from sklearn_treestab.inspection import _splits, feature_usage, split_stability
from sklearn_treestab.learners import C45Classifier
from sklearn_treestab.model_selection import Bootstrap
from sklearn_treestab.tree._predict import route
from tests.inspection.common import evaluate, planted, tree
from tests.trees import chain, cut, grid, leaf, mixed_frame, specs


def matches(a, b, X, weights=None, min_similarity=0.7, min_rows=5):
    weights = np.ones(len(X)) if weights is None else weights
    own, other = (_splits.Routed(t._nodes, route(t._nodes, X), weights) for t in (a, b))
    return _splits.match_splits(own, other, min_similarity, min_rows)


def branches_taken(nodes, X):
    """For each test, each row's branch there, or -1."""
    taken = {test: np.full(len(X), -1) for test in nodes.splits}
    for row, node in enumerate(route(nodes, X)):
        while node:
            taken[nodes.parent[node]][row] = nodes.branch[node]
            node = nodes.parent[node]
    return taken


def minority(branches):
    return len(branches) - np.bincount(branches, minlength=1).max()


def brute_matches(a, b, X, weights, min_similarity, min_rows):
    """Every acceptable match with its score, from explicit pairs of rows."""
    theirs, found = branches_taken(b, X), {}
    for test, mine in branches_taken(a, X).items():
        found[test] = {}
        for other, branches in theirs.items():
            both = (mine >= 0) & (branches >= 0)
            u, v, w = mine[both], branches[both], weights[both]
            if not minority(u) or not minority(v):
                continue
            pairs = np.outer(w, w) / w.sum() ** 2
            parts_u, parts_v = u[:, None] != u, v[:, None] != v
            p, q = pairs[parts_u].sum(), pairs[parts_v].sum()
            kappa = 1 - pairs[parts_u != parts_v].sum() / (p * (1 - q) + q * (1 - p))
            tries, above = 0, b.parent[other]
            while above >= 0:
                met = theirs[above][(mine >= 0) & (theirs[above] >= 0)]
                is_large = len(met) < 0.3 * (theirs[above] >= 0).sum()
                is_sliver = is_large and minority(met) < 0.1 * len(met)
                tries += minority(met) > 0 and not is_sliver
                above = b.parent[above]
            same_rows = np.array_equal(mine >= 0, branches >= 0)
            if (same_rows and np.array_equal(parts_u, parts_v)) or (
                kappa >= min_similarity - 1e-9
                and w.sum() >= (0.3 - 1e-9) * weights[mine >= 0].sum()
                and min(minority(u), minority(v)) >= min_rows
                and tries < 3
            ):
                found[test][other] = kappa * w.sum()
    return found


def assert_as_defined(a, b, X, weights, *limits):
    got = matches(a, b, X, weights, *limits)
    a, b = a._nodes, b._nodes
    for test, options in brute_matches(a, b, X, weights, *limits).items():
        own = {k: v for k, v in options.items() if b.feature[k] == a.feature[test]}
        options = own or options or {-1: 0}
        assert options[got[test]] == pytest.approx(max(options.values()))
    return got


ROWS = grid().sample(120, random_state=0)


@given(specs(), specs(), st.booleans(), st.sampled_from([0.2, 0.7]), st.integers(1, 6))
def test_matching_follows_its_definition(a, b, weighted, min_similarity, min_rows):
    weights = np.random.default_rng(0).uniform(0.1, 1, len(ROWS)) ** weighted
    a, b = Tree.from_nested(a), Tree.from_nested(b)
    assert_as_defined(a, b, ROWS, weights, min_similarity, min_rows)


@pytest.mark.parametrize("seed", range(3))
def test_matching_of_grown_trees_in_blocks(seed, monkeypatch):
    monkeypatch.setattr(_splits, "_ENTRIES_AT_ONCE", 200)
    rng = np.random.default_rng(seed)
    X, y = rng.random((150, 2)), rng.integers(2, size=150)
    a, b = as_tree(tree().fit(X, y)), as_tree(tree().fit(X[:110], y[:110]))
    got = assert_as_defined(a, b, X, np.ones(150), 0.5, 2)[a._nodes.splits]
    assert (got >= 0).any()
    assert (got < 0).any()


def test_a_tree_gets_three_tries():
    X = pd.DataFrame({"x0": np.arange(100.0)})

    def after(*wrong_cuts):
        spec = cut("x0", 50.0, leaf("a"), leaf("b"))
        for threshold in reversed(wrong_cuts):
            spec = cut("x0", threshold, leaf("a"), spec)
        return Tree.from_nested(spec)

    assert matches(after(), after(5.0, 10.0), X)[0] == 4
    assert matches(after(), after(5.0, 10.0, 15.0), X)[0] == -1


def test_depth_beyond_the_recursion_limit():
    deep = Tree.from_nested(chain(1100))
    got = matches(deep, deep, pd.DataFrame({"x0": np.arange(1, 1102.0)}))
    assert np.array_equal(got[deep._nodes.splits], deep._nodes.splits)


@pytest.mark.parametrize("seed", range(5))
def test_planted_split_duplicates_and_noise(seed):
    evaluation = evaluate(tree(max_depth=4), *planted(seed))
    table = pd.DataFrame(split_stability(evaluation))
    root = table.iloc[0]
    assert (root.feature, root.depth, root["where"]) == ("strong", 0, "always")
    assert root.recurrence > 0.95
    assert root.cut_low <= 40 <= root.cut_high
    assert root.cut_high - root.cut_low < 10

    twin = table.iloc[1]
    (partner,) = {"twin_a", "twin_b"} - {twin.feature}
    assert next(iter(twin.stand_ins)) == partner
    assert twin.recurrence == pytest.approx(twin.same_feature + twin.stand_ins[partner])
    usage = pd.DataFrame(feature_usage(evaluation)).set_index("feature")
    assert next(iter(usage.stand_ins["twin_a"])) == "twin_b"
    assert next(iter(usage.stand_ins["twin_b"])) == "twin_a"

    on_noise = table[table.feature.str.startswith("noise")]
    assert len(on_noise)
    assert on_noise.recurrence.max() < 0.5 < 0.9 < twin.recurrence


def test_tests_recur_in_either_order():
    X = np.random.default_rng(0).random((400, 3))
    X = np.vstack([X, X[:, [1, 0, 2]]])
    evaluation = evaluate(tree(max_depth=2), X, (X[:, :2] > 0.5).all(axis=1))
    assert {model.tree_.feature[0] for model in evaluation.estimators_} == {0, 1}
    assert split_stability(evaluation)["same_feature"].tolist() == [1, 1]


def test_full_grown_trees_on_noise_do_not_look_recurrent():
    rng = np.random.default_rng(0)
    X, y = rng.random((600, 10)), rng.integers(2, size=600)
    table = split_stability(evaluate(tree(), X, y))
    assert table["recurrence"].mean() < 0.05
    assert table["recurrence"].max() < 0.5
    assert table["recurrence"][table["n_rows"] < 10].max() < 0.1


def test_identical_trees_recur_everywhere_with_wilsons_interval():
    X, y = planted(0, 200)
    rows = np.arange(200)
    table = split_stability(evaluate(tree(), X, y, cv=[(rows, rows)] * 8, n_repeats=4))
    assert table["n_rows"].min() < 5
    assert (table["same_feature"] == 1).all()
    for row in pd.DataFrame(table).itertuples():
        values = X[row.feature]
        assert row.cut_low == values[values <= row.cut].max()
        assert row.cut_high == values[values > row.cut].min()
    expected = stats.binomtest(4, 4).proportion_ci(method="wilson")  # 4 repetitions
    assert table["ci_low"] == pytest.approx(expected.low)


@pytest.mark.parametrize(
    ("cv", "factor"),
    [(None, 1), (KFold(10), 3), (Bootstrap(10, random_state=0), 1)],
    ids=["halves", "folds", "bootstrap"],
)
def test_cut_intervals_widen_with_overlap(cv, factor):
    X, y = planted(1, 400)
    evaluation = evaluate(tree(max_depth=1), X, y, cv=cv)
    table = split_stability(evaluation, min_similarity=0.3)
    own = evaluation.estimator_.tree_.threshold[0]
    gaps = [0, *(model.tree_.threshold[0] - own for model in evaluation.estimators_)]
    assert min(gaps) < max(gaps)
    assert table["cut_low"] == X.strong[X.strong <= own + factor * min(gaps)].max()
    assert table["cut_high"] == X.strong[X.strong > own + factor * max(gaps)].min()


def test_pipelines_speak_in_the_users_units():
    X, _ = mixed_frame()
    y = 3.0 * (X.age > 50) + (X.color == "red")
    encode = make_column_transformer(
        (StandardScaler(), ["age", "income"]),
        (OneHotEncoder(handle_unknown="ignore"), ["color"]),
    )
    model = make_pipeline(encode, DecisionTreeRegressor(max_depth=2, random_state=0))
    evaluation = evaluate(model, X, y, n_repeats=4)
    table = split_stability(evaluation)
    assert table["feature"].tolist() == ["age", "color", "color"]
    assert 48 <= table["cut_low"][0] <= 50 < 51 <= table["cut_high"][0] <= 53
    assert np.isnan(table["cut_low"][1:]).all()
    assert set(table["where"][1:]) == {"age <= 50", "age > 50"}
    assert table["recurrence"].tolist() == [1, 1, 1]
    assert set(feature_usage(evaluation)["feature"]) == set(X.columns)


def test_multiway_tests():
    X, _ = mixed_frame()
    table = split_stability(evaluate(C45Classifier(), X, X["size"].astype(str)))
    assert table["test"].tolist() == ["size: L | M | S"]
    assert table["recurrence"].tolist() == [1]


def test_missing_against_present_has_no_cut():
    X = np.random.default_rng(0).random((200, 2))
    X[:80, 1] = np.nan
    evaluation = evaluate(tree(max_depth=1), X, np.isnan(X[:, 1]), n_repeats=3)
    table, usage = split_stability(evaluation), feature_usage(evaluation)
    assert table["test"].tolist() == ["x1 is not missing"]
    assert table["recurrence"].tolist() == [1]
    assert np.isnan(table["cut_low"]).all()
    assert (usage["frequency"][0], len(usage["cuts"][0])) == (1, 0)


def test_feature_usage_without_stand_ins():
    evaluation = evaluate(tree(max_depth=3), *planted(0, 300), n_repeats=3)
    expected = feature_usage(evaluation)
    del expected["stand_ins"]
    found = feature_usage(evaluation, stand_ins=False)
    assert list(found) == list(expected)
    assert all(str(found[key]) == str(expected[key]) for key in found)


def test_feature_usage_against_the_models(container):
    X, y = planted(0, 300)
    X = X.to_numpy()
    evaluation = evaluate(tree(max_depth=3), container(X), y, n_repeats=3)
    table = pd.DataFrame(feature_usage(evaluation))
    assert table.frequency.is_monotonic_decreasing
    trees = [model.tree_ for model in evaluation.estimators_]
    splits = evaluation._run.data.splits
    for row in table.itertuples():
        k = int(row.feature[1:])
        assert row.frequency == np.mean([k in one.feature for one in trees])
        assert row.in_full == (k in evaluation.estimator_.tree_.feature)
        cuts = np.concatenate([one.threshold[one.feature == k] for one in trees])
        assert row.cuts.tolist() == sorted(cuts)
        paths = [
            one.decision_path(X[train].astype(np.float32)).toarray()[
                :, one.feature == k
            ]
            for one, (train, _) in zip(trees, splits, strict=True)
        ]
        assert row.reach == pytest.approx(np.mean([p.any(1).mean() for p in paths]))
        assert row.cut_support.sum() == pytest.approx(
            sum(p.mean(0).sum() for p in paths)
        )
        if len(cuts):
            assert row.data_high == pytest.approx(np.percentile(X[:, k], 99))
