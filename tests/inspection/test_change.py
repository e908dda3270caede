import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab import AnchoredTreeClassifier, ReplicatedEstimator, Tree, as_tree
from sklearn_treestab.inspection import change_test
from sklearn_treestab.inspection._change._columns import Design, pool_column
from sklearn_treestab.inspection._change._inputs import pool_inputs
from sklearn_treestab.inspection._change._outcome import Zones, zone_statistics
from sklearn_treestab.inspection._change._samples import Sample, pool_samples
from sklearn_treestab.learners import AnchoredClassifier, C45Classifier
from sklearn_treestab.metrics import adjusted_region_score
from sklearn_treestab.tree._recipe import Recipe
from sklearn_treestab.tree._schema import Schema

STUMP = DecisionTreeClassifier(max_depth=1, random_state=0)
TREE = DecisionTreeClassifier(max_depth=2, random_state=0)


def sample(seed, size=300, rates=(0.1, 0.6), skew=1):
    rng = np.random.default_rng(seed)
    X = rng.random((size, 3)) ** skew
    return X, rng.random(size) < np.where(X[:, 0] > 0.5, rates[1], rates[0])


def loans(seed, size=300):
    """The model reads the first three columns. The others would spoil any test."""
    X, y = sample(seed, size)
    columns = {
        "debt ratio": X[:, 0],
        "age": (18 + 60 * X[:, 1]).astype(int),
        "home": np.where(X[:, 2] < 0.5, "own", "rent"),
        "written_off": y * 1,
        "opened": pd.Timestamp(2020 + seed, 1, 1),
        "notes": [[seed]] * size,
    }
    return pd.DataFrame(columns), y


def pipeline(learner=STUMP):
    encoder = OneHotEncoder(handle_unknown="ignore"), ["home"]
    steps = make_column_transformer(encoder, ("passthrough", ["debt ratio", "age"]))
    return make_pipeline(steps, clone(learner))


OLD, SAME, CHANGED = sample(0), sample(1), sample(1, rates=(0.1, 0.1))
USED = ["debt ratio", "age", "home"]
STORED = Tree.from_json(as_tree(pipeline(TREE).fit(*loans(0))).to_json())


def quick(estimator, old, new, **options):
    return change_test(estimator, *old, *new, **{"n_permutations": 99} | options)


def column(result, name):
    return pd.DataFrame(result.columns).set_index("column").loc[name]


def columns_of(model, names=slice(None), new_columns=None):
    """Say of each column that a test would read whether it counts as categories."""
    (X, y), (X_new, _) = loans(0), loans(1)
    pooled, _ = pool_inputs(model, X[names], y, X_new[names], new_columns)
    return {one.name: one.is_categorical for one in pooled}


class TestOutcome:
    def test_no_change(self):
        result = quick(TREE, OLD, SAME)
        assert result.verdict.startswith("There is no evidence of a change")
        assert not result.outcome_changed
        low, high = result.yardstick_range
        assert low < result.yardstick < high
        X = np.vstack([OLD[0], SAME[0]])
        trees = [DecisionTreeClassifier(max_depth=2).fit(*one) for one in (OLD, SAME)]
        expected = adjusted_region_score(*(one.apply(X) for one in trees))
        assert result.adjusted_region == pytest.approx(expected)

    def test_a_change_is_found_and_placed(self):
        result = quick(STUMP, OLD, CHANGED)
        assert (result.pvalue, result.outcome_changed) == (0.01, True)
        X, y = (np.concatenate(parts) for parts in zip(OLD, CHANGED, strict=True))
        threshold = DecisionTreeClassifier(max_depth=1).fit(X, y).tree_.threshold[0]
        old, new = (y[X[:, 0] > threshold] for X, y in (OLD, CHANGED))
        first = pd.DataFrame(result.segments).iloc[0]
        assert first.rule.startswith("x0 >")
        assert (first.n_old, first.n_new, first.label) == (len(old), len(new), True)
        rates = old.mean(), new.mean()
        assert (first.rate_old, first.rate_new) == pytest.approx(rates)
        assert result.segments["pvalue"][1] > 0.05 >= first.pvalue
        shares = len(old) / 300, len(new) / 300
        assert first.psi == pytest.approx(np.diff(shares) * np.diff(np.log(shares)))
        assert "clearest where x0 >" in result.verdict
        assert first.rule in str(pickle.loads(pickle.dumps(result)))

    @pytest.mark.parametrize("rise", [0, 0.15])
    def test_the_overall_change_is_split_into_its_causes(self, rise):
        new = sample(1, 3000, (0.1 + rise, 0.6 + rise), skew=2)
        result = quick(STUMP, old := sample(0, 3000), new)
        assert result.outcome_changed == bool(rise)
        assert result.inputs_pvalue < 1e-6
        row = pd.DataFrame(result.overall).iloc[0]
        rates = old[1].mean(), new[1].mean()
        assert (row.rate_old, row.rate_new) == pytest.approx(rates)
        assert row.from_inputs + row.from_outcome == pytest.approx(rates[1] - rates[0])
        # The share of x0 > 0.5 falls from 1/2 to 1 - sqrt(1/2). Allow 3 errors.
        truth = 0.5 * (0.5 - np.sqrt(0.5)), rise
        assert (row.from_inputs, row.from_outcome) == pytest.approx(truth, abs=0.036)

    def test_regression_far_from_zero(self):
        (X, y), (X_new, y_new) = OLD, CHANGED
        model = DecisionTreeRegressor(max_depth=1)
        near, far = (quick(model, (X, y + k), (X_new, y_new + k)) for k in (0.0, 1e4))
        assert near.pvalue == far.pvalue == 0.01
        assert near.inputs_pvalue > 0.05
        assert far.segments["rate_new"] - 1e4 == pytest.approx(
            near.segments["rate_new"]
        )
        assert far.overall["from_outcome"] == pytest.approx(
            near.overall["from_outcome"]
        )
        assert "the mean went from" in near.verdict

    def test_the_class_that_moved_is_named(self):
        old = OLD[0], np.where(OLD[0][:, 0] < 0.5, "a", "b")
        new = SAME[0], np.where(SAME[0][:, 0] < 0.5, "a", np.where(SAME[1], "B", "c"))
        result = quick(STUMP, old, new)
        assert (result.segments["label"][0], result.segments["rate_new"][0]) == ("b", 0)
        overall = pd.DataFrame(result.overall).set_index("label")
        assert overall.index[overall.pvalue > 0.05].tolist() == ["a"]
        assert "y_new has 'B' for 'b'" in result.verdict

    def test_weights_undo_a_thinned_sample_whatever_their_scale(self):
        old, (X, y) = sample(0, 600), sample(1, 1200)
        kept = y | (np.arange(1200) % 3 == 0)
        thinned, weights = (X[kept], y[kept]), np.where(y, 1, 3)[kept]
        result = quick(STUMP, old, thinned, sample_weight_new=weights)
        whole = quick(STUMP, old, (X, y)).overall["from_outcome"]
        # Thinning adds 28 points to the rate, and noise of about 1.2 points.
        assert result.overall["from_outcome"] == pytest.approx(whole, abs=0.036)
        mean = np.average(y[kept], weights=weights)
        assert result.overall["rate_new"] == pytest.approx([mean])
        scaled = np.where(y, 4, 12) * kept
        assert str(quick(STUMP, old, (X, y), sample_weight_new=scaled)) == str(result)

    def test_a_claim_counts_the_same_under_short_and_long_exposures(self):
        rng, samples = np.random.default_rng(0), []
        for age, longest in (("old", 2), ("new", 0.5)):
            years = rng.uniform(0.05, longest, 5000)
            X, y = rng.random((5000, 1)), rng.poisson(years) / years
            samples.append(Sample(age, X, y, years, None))
        weights = pool_samples(DecisionTreeRegressor(), *samples, None).design.weights
        per_year = weights / np.concatenate([one.weights for one in samples])
        assert per_year[-1] == pytest.approx(per_year[0], rel=0.15)  # not 3.7 times

    def test_a_row_is_redrawn_as_often_as_its_like_is_in_the_other_sample(self):
        # Ten old events weigh as much as forty new ones, so an event is new at 4 to 1.
        is_new, is_event = np.arange(100) % 50 >= 10, np.arange(100) < 50
        design = Design(is_new, np.where(is_new & is_event, 0.25, 1), np.arange(100))
        odds = design.odds_of_staying(np.full(100, 0.5), is_event * 1.0)
        assert odds[:50] == pytest.approx([1 / 4] * 10 + [4] * 40)

    def test_groups_prevent_false_alarms(self):
        def customers(seed):
            X, y = (np.repeat(one, 15, axis=0) for one in sample(seed, 30))
            return X + np.random.default_rng(seed).normal(0, 0.01, X.shape), y

        old, new, ids = customers(0), customers(1), np.repeat(np.arange(30), 15)
        assert quick(TREE, old, new).inputs_pvalue <= 0.05
        aware = quick(TREE, old, new, groups_old=ids, groups_new=ids + 30)
        assert min(aware.pvalue, aware.inputs_pvalue) > 0.05

    @pytest.mark.parametrize("size", [1, 3])
    def test_statistics_and_draws_match_their_definition(self, size):
        rng, groups = np.random.default_rng(0), np.arange(900) // size
        is_new, errors = groups % 3 == 0, rng.normal(size=900 // size)[groups]
        zones, chance = rng.integers(2, size=900), np.full(900, 1 / 3)
        design = Design(is_new, np.ones(900), groups)
        found = zone_statistics(
            [Zones.of_parts(zones)], errors, chance, design, 4000, 0
        )
        for zone, (observed, *drawn) in enumerate(found):
            centred = (errors - errors[zones == zone].mean()) * (zones == zone)
            sums = np.bincount(groups, centred * (is_new - chance))
            z = abs(sums.sum()) / np.sqrt(sums @ sums)
            assert 0.85 * z < observed <= z  # the variance has a floor
            assert 0.03 < np.mean(np.array(drawn) > 1.96) < 0.06

    def test_a_column_that_tells_the_samples_apart_is_named_and_left_out(self):
        X, y = loans(1)
        result = quick(STORED, loans(0), (X, y & False), new_columns=["opened"])
        assert "'opened' tells the samples apart" in result.verdict
        assert "y_new holds only one class, False" in result.verdict
        assert result.outcome_changed
        assert "opened" not in "".join(result.segments["rule"])

    def test_a_year_is_left_out_beside_a_month_but_moved_drivers_stay(self):
        def dated(X, y, first):
            year, month = np.divmod(first + np.arange(300) % 18, 12)
            return np.c_[X, year, month], y

        result = quick(STUMP, dated(*OLD, 0), dated(*SAME, 18))
        assert "'x3' tells the samples apart" in result.verdict
        rng = np.random.default_rng(0)
        old, new = (rng.normal(mean, 1, (300, 12)) for mean in (0, 1.5))
        result = quick(STUMP, (old, old[:, 0] > 0.7), (new, new[:, 0] > 0.7))
        assert "overlap by only" in result.verdict
        assert "apart" not in result.verdict

    @pytest.mark.parametrize("model", [DecisionTreeClassifier(), LogisticRegression()])
    def test_a_small_tree_gives_the_segments_of_other_models(self, model):
        result = quick(model, OLD, CHANGED)
        assert result.outcome_changed
        assert "those of a small tree" in result.verdict
        X = pd.DataFrame(CHANGED[0]).add_prefix("x")
        sizes = [len(X.query(rule)) for rule in result.segments["rule"]]
        assert sizes == result.segments["n_new"].tolist()


class TestColumns:
    def test_blanks_and_categories(self):
        (X_old, y_old), (X, y), rows = loans(0, 1000), loans(1, 1000), np.arange(1000)
        X["age"] = X.age.mask(rows < 100)
        X["home"] = X.home.mask(X.home == "own", "Own ").mask(rows < 5, "boat")
        result = quick(STORED, (X_old, y_old), (X, y))
        age, home = column(result, "age"), column(result, "home")
        assert (age.missing_old, age.missing_new) == (0, pytest.approx(0.1))
        assert home.new_categories == ("Own ", "boat")
        assert home.vanished_categories == ("own",)
        assert result.columns["column"].tolist() == ["home", "age", "debt ratio"]
        assert (result.columns["pvalue"] <= 0.05).tolist() == [True, True, False]
        assert result.inputs_pvalue == home.pvalue
        assert "Column 'home' has 'Own ' for 'own'" in result.verdict
        assert "missing in 0% of the old rows and 10% of the new" in result.verdict

    def test_a_rare_new_category_is_named_though_nothing_moved(self):
        X, y = loans(1)
        X.loc[0, "home"] = "boat"
        result = quick(STORED, loans(0), (X, y))
        assert result.inputs_pvalue > 0.05
        assert "new categories in home ('boat')" in result.verdict

    def test_psi_and_pvalue_against_their_textbook_forms(self):
        old, new = sample(0, 1000), sample(1, 1000, skew=1.2)
        old, new = ((np.c_[X[:, 0], X[:, 1] > 0.5], y) for X, y in (old, new))
        result = quick(STUMP, old, new)
        edges = np.quantile(old[0][:, 0], np.arange(1, 10) / 10, method="lower")
        a, b = (np.bincount(np.searchsorted(edges, X[:, 0])) for X, _ in (old, new))
        assert column(result, "x0").psi == pytest.approx((b - a) @ np.log(b / a) / 1000)
        counts = [np.bincount(X[:, 1].astype(int)) for X, _ in (old, new)]
        expected = stats.chi2_contingency(counts, correction=False).pvalue
        assert column(result, "x1").pvalue == pytest.approx(min(2 * expected, 1))

    @given(*[st.lists(st.sampled_from([0.1, 0.7, 3.0, None]), min_size=1)] * 2)
    def test_a_value_is_the_same_in_every_type(self, old, new):
        expected = pool_column("a", np.array(old, float), np.array(new, float))
        assert expected.values.tolist() == sorted({*old, *new} - {None})
        for kinds in ((np.float32, float), (object, np.float32), (float, object)):
            found = pool_column("a", *map(np.array, (old, new), kinds))
            assert found.codes.tolist() == expected.codes.tolist()


class TestModels:
    def test_ignored_columns_stay_out_unless_they_are_named(self):
        X, y = loans(0)
        live, linear = pipeline().fit(X, y), pipeline(LogisticRegression())
        committees = (
            CalibratedClassifierCV(linear, cv=2),
            VotingClassifier([("a", linear), ("b", pipeline())]),
            AnchoredClassifier(estimator=linear),
        )
        expected = {"debt ratio": False, "age": False, "home": True}
        for model in (pipeline(), live, STORED, AnchoredTreeClassifier(STORED, STUMP)):
            assert columns_of(model) == expected
        for model in committees:
            assert columns_of(model) == columns_of(model.fit(X, y)) == expected
        expected["written_off"] = False
        assert columns_of(STORED, new_columns="written_off") == expected
        steps = make_column_transformer(("passthrough", ["written_off"]))
        listing = AnchoredTreeClassifier(STORED, make_pipeline(steps, STUMP))
        assert columns_of(listing) == expected

    def test_the_result_is_that_without_the_ignored_columns(self):
        (X, y), (X_new, y_new) = loans(0), loans(1)
        for model in (pipeline().fit(X, y), STORED):
            result = quick(model, (X, y), (X_new.iloc[:, ::-1], y_new))
            assert "small tree" not in result.verdict
            assert str(result) == str(quick(model, (X[USED], y), (X_new[USED], y_new)))

    def test_a_tree_of_an_older_format_is_tested_on_the_columns_of_its_splits(self):
        nodes = as_tree(clone(STUMP).fit(loans(0)[0][USED[:2]], OLD[1]))._nodes
        schema = Schema.of([*USED[:2], "written_off"])  # as formats 1 and 2 open
        recipe = Recipe(nodes.learner, is_whole=False)
        stored = Tree(replace(nodes, schema=schema, recipe=recipe))
        result = quick(stored, loans(0), loans(1), new_columns=["age"])
        assert sorted(result.columns["column"]) == ["age", "debt ratio"]
        assert "Name the others in new_columns" in result.verdict

    @pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost", "sklearn"])
    def test_boosters_supply_their_columns(self, library):
        module, (X, y) = pytest.importorskip(library), loans(0)
        X, expected = X[USED[:2]], {"debt ratio": False, "age": False}
        if library == "lightgbm":
            model = module.LGBMClassifier(n_estimators=2, verbose=-1, n_jobs=1).fit(
                X, y
            )
            assert columns_of(model.booster_) == expected
        elif library == "xgboost":
            model = module.XGBClassifier(n_estimators=2, n_jobs=1).fit(X, y)
            assert columns_of(model.get_booster()) == expected
        elif library == "catboost":
            options = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
            model = module.CatBoostClassifier(2, cat_features=["age"], **options)
            model, expected["age"] = model.fit(X, y), True
        else:
            model = HistGradientBoostingClassifier(max_iter=2, categorical_features=[1])
            model, expected["age"] = model.fit(X, y), True
        assert columns_of(model) == expected
        assert not quick(model, loans(0), loans(1)).outcome_changed

    def test_stored_anchored_and_wrapped_trees_stand_for_their_learner(self):
        fitted = DecisionTreeClassifier(max_depth=1, random_state=0).fit(*OLD)
        stored = Tree.from_json(as_tree(fitted).to_json())
        frozen = AnchoredTreeClassifier(stored, change_cost=np.inf)
        search = GridSearchCV(ReplicatedEstimator(STUMP), {}, cv=2).fit(*OLD)
        expected = str(quick(STUMP, OLD, SAME))
        for model in (stored, make_pipeline(frozen), search, FrozenEstimator(fitted)):
            assert str(quick(model, OLD, SAME)) == expected

    def test_every_container_gives_one_result(self, container):
        old, new = ((container(X), y.tolist()) for X, y in (OLD, SAME))
        result, expected = quick(STUMP, old, new), quick(STUMP, OLD, SAME)
        assert str(result).replace("c0", "x0").count("x0") == str(expected).count("x0")
        assert result.verdict == expected.verdict
        assert result.segments["pvalue"] == pytest.approx(expected.segments["pvalue"])

    @pytest.mark.slow
    def test_the_result_does_not_depend_on_n_jobs(self):
        model = DecisionTreeClassifier(max_depth=2, max_features=1)
        assert str(quick(model, OLD, SAME, n_jobs=2)) == str(quick(model, OLD, SAME))

    @pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
    @pytest.mark.parametrize("encoded", [False, True])
    def test_columns_and_categories_can_differ(self, library, encoded):
        def frame(seed, plans, ages):
            rng = np.random.default_rng(seed)
            plan, age = rng.choice(plans, 120).tolist(), ages(rng.random(120) * 1e6)
            kind = "category" if library is pd else pl.Categorical
            X = library.DataFrame(
                {"plan": library.Series(plan, dtype=kind), "age": age}
            )
            return X, np.where(np.array(plan) == "basic", "leaves", "stays")

        old = frame(0, ["basic", "plus"], np.int64)
        X, y = frame(1, ["gold", "plus", "basic"], np.float64)
        model = C45Classifier()
        if encoded:
            encoder = make_column_transformer((OneHotEncoder(), ["plan"]))
            model = make_pipeline(encoder, STUMP)
        result = quick(model, old, (X[["age", "plan"]], y))
        assert "small tree" not in result.verdict
        basic = result.segments["rule"].tolist().index("plan = basic")
        assert result.segments["n_new"][basic] == (y == "leaves").sum()


def test_shared_rows_are_named_and_coarse_rows_are_not():
    X, y = OLD
    with pytest.warns(UserWarning, match="seem to share 100 rows"):
        result = quick(STUMP, (X[:200], y[:200]), (X[100:], y[100:]))
    assert result.verdict.startswith("X_old and X_new seem to share 100 rows")
    with pytest.warns(UserWarning, match="seem to share 300 rows"):
        quick(STUMP, (X.round(), y), (X.round(), y))
    quick(STUMP, (X.round(1), y), (SAME[0].round(1), SAME[1]))
    ids = np.arange(300)
    quick(STUMP, OLD, (X, SAME[1]), groups_old=ids, groups_new=ids)


FRAME = pd.DataFrame(OLD[0], columns=["a", "b", "c"])
LOANS = {"estimator": STORED, "X_old": loans(0)[0], "X_new": loans(1)[0]}
RENAMED, AS_TEXT = LOANS["X_new"].rename(columns={"age": "Age "}), FRAME.astype(str)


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
        ({"X_new": SAME[0][:, :2]}, "X_new as X: X has 2 columns"),
        ({"X_old": FRAME}, "same kind of table"),
        ({"X_old": FRAME, "X_new": FRAME[["a", "c"]]}, r"X_new.*\['b'\] must each"),
        ({"X_old": FRAME, "X_new": AS_TEXT}, "'a' holds numbers in the old.*text in"),
        (LOANS | {"X_new": RENAMED}, "X_new.*'Age ' where the model has 'age'"),
        (LOANS | {"X_old": RENAMED}, "X_old.*'Age ' where the model has 'age'"),
        (
            {"estimator": LogisticRegression().fit(FRAME, OLD[1])}
            | {"X_old": AS_TEXT, "X_new": AS_TEXT},
            "'a' of X holds text.*fitted on numbers",
        ),
        (LOANS | {"new_columns": ["income"]}, "'income', which is no column"),
        ({"groups_old": np.arange(300)}, "groups_new is missing"),
        ({"groups_old": [1, 2], "groups_new": [1]}, "groups_old and X_old differ"),
        ({"groups_old": [1] * 300, "groups_new": [2] * 300}, "hold 2 groups"),
        ({"sample_weight_new": -np.ones(300)}, "sample_weight_new"),
        ({"n_permutations": 9}, "n_permutations"),
        ({"estimator": DecisionTreeClassifier}, "a Tree or a model"),
    ],
)
def test_bad_input(change, message):
    names = "estimator", "X_old", "y_old", "X_new", "y_new"
    arguments = dict(zip(names, (STUMP, *OLD, *SAME), strict=True))
    with pytest.raises((ValueError, TypeError), match=message):
        change_test(**arguments | change)


def test_the_parts_of_several_classes_add_up_to_nothing():
    rng = np.random.default_rng(0)
    X = rng.random((1200, 3)) ** np.repeat([1, 2], 600)[:, np.newaxis]
    y = rng.binomial(2, X[:, 0])
    weights = np.where(y[600:] == 0, 4, 1)
    overall = change_test(
        TREE, X[:600], y[:600], X[600:], y[600:], sample_weight_new=weights
    ).overall
    parts = np.array([overall["from_inputs"], overall["from_outcome"]])
    np.testing.assert_allclose(parts.sum(axis=1), 0, atol=1e-12)
    np.testing.assert_allclose(parts.sum(0), overall["rate_new"] - overall["rate_old"])
    assert (parts[:, 0] > 0.1).all()
