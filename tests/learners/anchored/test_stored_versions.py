"""A version that went through JSON is the model, in predictions and in updates."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import preprocessing as pp
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab import (
    AnchoredTreeClassifier,
    AnchoredTreeRegressor,
    Tree,
    as_tree,
)
from sklearn_treestab.learners import C45Classifier, DistilledTreeRegressor
from sklearn_treestab.tree import leaf_ids

NUMBERS = ["debt", "age"]
HAS_CATEGORICAL = "categorical_features" in DecisionTreeClassifier().get_params()


def period(seed, step=0.0, n=500):
    """Rows and a positive target. ``step`` adds an effect of age, and of a home."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"debt": rng.integers(0, 100, n), "age": rng.uniform(18, 80, n)})
    X["home"] = rng.choice(["rent", "own", "mortgage"], n)
    signal = 2.0 * (X.debt > 60) + step * ((X.age < 35) * 2 + (X.home == "rent"))
    y = np.exp(signal + rng.normal(0, 0.6, n)).to_numpy()
    X["age"] = X.age.round(1).mask(rng.random(n) < 0.15)
    return X.assign(leak=y, opened=pd.date_range("2024-01-01", periods=n)), y


def stored(model, *rows):
    return Tree.from_json(as_tree(model, *rows).to_json())


def pipeline(learner=None, number="passthrough", **options):
    encoder = pp.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer((encoder, ["home"]), (number, NUMBERS), **options)
    tree = DecisionTreeRegressor(max_depth=3, min_impurity_decrease=0.5, random_state=0)
    return make_pipeline(columns, tree if learner is None else learner)


def features_of(model):
    nodes = json.loads(as_tree(model).to_json())["nodes"]
    return {node["feature"] for node in nodes if "feature" in node}


def random_model(rng, library):
    """Return an unfitted model, and whether it classifies."""

    def pick(*options):
        return options[rng.integers(len(options))]

    imputer = SimpleImputer(
        strategy=pick("mean", "median", "constant"), add_indicator=pick(False, True)
    )
    scaler = pick(
        *(pp.StandardScaler(), pp.MinMaxScaler(), pp.RobustScaler()),
        pp.FunctionTransformer(np.log1p),
    )
    number = pick("passthrough", imputer, scaler, make_pipeline(imputer, scaler))
    encoder = pick(
        pp.OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        pp.OneHotEncoder(drop="first", sparse_output=False),
        pp.OrdinalEncoder(),
        pp.TargetEncoder(),
    )
    classify = pick(False, True)
    limits = pick({"max_depth": 3}, {"max_leaf_nodes": 5})
    limits |= {"min_samples_leaf": 20, "min_impurity_decrease": 0.01, "random_state": 0}
    if classify:
        weights = pick(None, "balanced", {False: 1, True: 3})
        learner = DecisionTreeClassifier(class_weight=weights, **limits)
    else:
        learner = DecisionTreeRegressor(**limits)
    if library == "numpy":
        columns = make_column_transformer((number, [0, 1]), (encoder, [2]))
    elif pick(False, True):
        columns = make_column_transformer((encoder, ["home"]), (number, NUMBERS))
    else:
        parts = (encoder, ["home"]), ("drop", ["leak", "opened"])
        columns = make_column_transformer(*parts, remainder=number)
    model = make_pipeline(columns, learner)
    wrapped = pick(
        CalibratedClassifierCV(model, cv=2, ensemble=False),
        FixedThresholdClassifier(model, threshold=0.3),
    )
    if not classify:
        wrapped = pick(
            TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp),
            TransformedTargetRegressor(model, transformer=pp.PowerTransformer()),
        )
    return pick(model, wrapped), classify


def check_chain(seed):
    rng = np.random.default_rng(seed)
    library, is_weighted = rng.choice(["numpy", "pandas", "polars"]), rng.random() < 0.4
    live, classify = random_model(rng, library)
    anchored = AnchoredTreeClassifier if classify else AnchoredTreeRegressor

    def rows(number):
        X, y = period([seed, number], step=0.7 * number)
        if library == "numpy":
            X = X.assign(home=X.home.map(len)).drop(columns="opened").to_numpy(float)
        elif library == "polars":
            X = pl.from_pandas(X)
        weights = rng.uniform(0.5, 2, len(y)) if is_weighted else None
        return X, y > np.quantile(y, 0.7) if classify else y, weights

    tree = stored(live.fit(*rows(0)[:2]))
    for number in 1, 2, 3:
        X, y, weights = rows(number)
        np.testing.assert_array_equal(tree.apply(X), leaf_ids(live, X))
        np.testing.assert_allclose(tree.predict(X), live.predict(X))
        live, updated = (anchored(one).fit(X, y, weights) for one in (live, tree))
        tree = stored(updated)
        assert tree.to_json() == as_tree(live).to_json()
        assert not features_of(tree) & {"leak", "opened", "x3"}


@settings(max_examples=min(20, settings().max_examples))
@given(st.integers(0, 2**32))
def test_updates_through_json_equal_updates_through_estimators(seed):
    check_chain(seed)


class TestTheDoor:
    X, y = period(1, step=2)
    previous = stored(pipeline().fit(*period(0)))

    def update(self, X, estimator=None, **options):
        return AnchoredTreeRegressor(self.previous, estimator, **options).fit(X, self.y)

    def test_an_ignored_column_leaves_only_its_name(self):
        X, y = period(0)
        X["leak"] = [f"customer-{row}" for row in range(len(X))]
        assert "customer" not in as_tree(pipeline().fit(X, y), X, y).to_json()

    @pytest.mark.parametrize(
        "estimator",
        [None, DecisionTreeRegressor(max_depth=3), pipeline(remainder="passthrough")],
    )
    def test_columns_that_nobody_names_stay_out(self, estimator):
        X = self.X.assign(later=self.y, notes=[[row] for row in range(len(self.X))])
        updated = self.update(X, estimator)
        assert "age" in features_of(updated) <= {"age", "debt", "home"}
        assert len(updated.predict(self.X[["home", *NUMBERS]])) == len(X)

    def test_a_named_column_enters_and_stays(self):
        listing = make_column_transformer(("passthrough", ["debt", "leak"]))
        listing = make_pipeline(listing, DecisionTreeRegressor(max_depth=2))
        for options in {"new_columns": ["leak"]}, {"estimator": listing}:
            updated = self.update(self.X, **options)
            assert "leak" in features_of(updated)
            again = AnchoredTreeRegressor(stored(updated)).fit(*period(2, step=2))
            assert "leak" in features_of(again)

    def test_the_order_of_columns_does_not_matter(self):
        backwards = self.X[self.X.columns[::-1]]
        assert as_tree(self.update(backwards)).rules() == (
            as_tree(self.update(self.X)).rules()
        )

    @pytest.mark.parametrize(
        ("edit", "message"),
        [
            (lambda X: X.rename(columns={"debt": "DEBT"}), "'DEBT'.*'debt'"),
            (lambda X: X.rename(columns={"age": "age "}), "'age '.*'age'"),
            (lambda X: X.astype({"debt": str}), "'debt'.*text.*numbers"),
            (lambda X: X.assign(home=X.home.str.title()), "'Mortgage'.*'mortgage'"),
            (lambda X: X.replace({"home": {"own": " own"}}), "' own'.*'own'"),
            (lambda X: X.assign(home=X.home.map(len)), "'home'.*such as 3.*'mortgage'"),
        ],
    )
    def test_another_spelling_is_refused_in_both_forms(self, edit, message):
        with pytest.raises(ValueError, match=message):
            self.update(edit(self.X))

    def test_predictions_route_another_spelling_as_the_model_does(self):
        model = pipeline().fit(self.X, self.y)
        X = self.X.assign(home=self.X.home.str.upper())
        assert "home" in features_of(model)
        np.testing.assert_allclose(stored(model).predict(X), model.predict(X))

    def test_a_split_column_that_goes_blank_is_refused(self):
        for blank in np.nan, None:
            with pytest.raises(ValueError, match=r"'debt'.*only missing.*drop it"):
                self.update(self.X.assign(debt=blank))
        assert "debt" not in features_of(self.update(self.X.drop(columns="debt")))

    def test_positions_must_mean_the_same_columns(self):
        columns = make_column_transformer(("passthrough", [0, 1]))
        moved = self.X[["leak", "age", "home", "debt"]]
        with pytest.raises(ValueError, match=r"'leak' in X and was 'debt'"):
            self.update(moved, make_pipeline(columns, DecisionTreeRegressor()))

    def test_ignored_columns_may_go_behind_a_union(self):
        parts = (make_column_transformer(("passthrough", [one])) for one in NUMBERS)
        previous = stored(
            make_pipeline(make_union(*parts), pipeline()[-1]).fit(*period(0))
        )
        fewer, whole = (
            AnchoredTreeRegressor(previous).fit(X, self.y)
            for X in (self.X[NUMBERS], self.X)
        )
        assert as_tree(fewer).rules() == as_tree(whole).rules()

    def test_new_columns_must_exist_and_be_usable(self):
        with pytest.raises(ValueError, match="'opened', which holds dates"):
            self.update(self.X, new_columns=["opened"])
        with pytest.raises(ValueError, match="new_columns has 'income'"):
            self.update(self.X, new_columns=["income"])


class TestTheRecipe:
    def test_code_is_refused_by_name_until_the_estimator_is_passed(self):
        def halve(values):
            return values / 2

        model = TransformedTargetRegressor(
            pipeline(), func=halve, inverse_func=lambda values: values * 2
        ).fit(*period(0))
        X, y = period(1, step=2)
        with pytest.raises(ValueError, match=r"halve.*estimator"):
            AnchoredTreeRegressor(stored(model)).fit(X, y)
        told = AnchoredTreeRegressor(stored(model), clone(model)).fit(X, y)
        assert as_tree(told) == as_tree(AnchoredTreeRegressor(model).fit(X, y))

    def test_a_bare_learner_replaces_only_the_learner(self):
        def logged(learner):
            model = pipeline(learner, SimpleImputer(strategy="constant"))
            return TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)

        previous = stored(logged(None).fit(*period(0)))
        learner, (X, y) = DecisionTreeRegressor(max_depth=4), period(1, step=2)
        bare, whole = (
            AnchoredTreeRegressor(previous, one).fit(X, y)
            for one in (learner, logged(learner))
        )
        assert as_tree(bare) == as_tree(whole)

    @pytest.mark.parametrize(
        ("old", "new"),
        [
            ('"DecisionTreeRegressor"', '"os.system"'),
            ('"SimpleImputer"', '"Popen"'),
            ('"function": "log"', '"function": "load"'),
            ('"params": {"steps"', '"params": {"memory": "cache", "steps"'),
        ],
    )
    def test_a_document_names_only_what_is_listed(self, old, new):
        model = pipeline(number=make_pipeline(SimpleImputer(), pp.MaxAbsScaler()))
        model = TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)
        text = as_tree(model.fit(*period(0))).to_json()
        with pytest.raises(ValueError, match=r"recipe.*names the unknown"):
            Tree.from_json(text.replace(old, new))

    @pytest.mark.parametrize(
        ("old", "new"), [("[0, 1]]", "[0, 99]]"), ('"steps": [', '"target": [')]
    )
    def test_a_damaged_recipe_does_not_load(self, old, new):
        text = as_tree(pipeline().fit(*period(0))).to_json()
        with pytest.raises(ValueError, match=r"recipe.*not valid"):
            Tree.from_json(text.replace(old, new))

    def test_an_older_format_needs_the_estimator_once(self):
        document = json.loads(as_tree(pipeline().fit(*period(0))).to_json())
        for key in "schema", "recipe", "annotations", "window":
            del document[key]
        previous = Tree.from_json(json.dumps(document | {"version": 2}))
        X, y = period(1, step=2)
        with pytest.raises(ValueError, match=r"format 1 or 2.*estimator=make_pipeline"):
            AnchoredTreeRegressor(previous).fit(X, y)
        later = X[NUMBERS].assign(collected=y)
        bare = AnchoredTreeRegressor(previous, pipeline()[-1]).fit(later, y)
        assert "collected" not in features_of(bare)
        first = AnchoredTreeRegressor(previous, pipeline()).fit(X, y)
        second = AnchoredTreeRegressor(stored(first)).fit(*period(2, step=3))
        assert "age" in features_of(second) <= {"age", "debt", "home"}


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_a_distilled_tree_ignores_what_its_teacher_drops(library):
    def rows(seed):
        X, y = period(seed, step=seed)
        X["id"] = [f"customer-{row}" for row in range(len(X))]
        return X if library is pd else pl.from_pandas(X), y

    distilled = DistilledTreeRegressor(pipeline(), max_depth=3, n_synthetic=300)
    tree = stored(distilled.fit(*rows(0)))
    for one in tree, stored(AnchoredTreeRegressor(tree).fit(*rows(2))):
        assert "debt" in features_of(one) <= {"age", "debt", "home"}
        assert "customer" not in one.to_json()


def test_a_stored_c45_blends_as_c45_does():
    X, y = period(0, step=1)
    X, y = X[[*NUMBERS, "home"]], np.digitize(y, [3, 20])
    model = C45Classifier().fit(X, y)
    later = X.mask(np.random.default_rng(0).random(X.shape) < 0.3)
    expected = model.predict_proba(later)
    assert len(np.unique(expected, axis=0)) > as_tree(model).n_leaves
    np.testing.assert_array_equal(stored(model).predict_proba(later), expected)
    np.testing.assert_array_equal(stored(model).predict(later), model.predict(later))


@pytest.mark.skipif(not HAS_CATEGORICAL, reason="needs scikit-learn 1.10")
def test_native_categorical_splits_are_stored_and_grown():
    def rows(seed, step):
        rng = np.random.default_rng(seed)
        shop = pd.Categorical(rng.choice([*"abcdef"], 600))
        X = pd.DataFrame({"debt": rng.integers(0, 100, 600), "shop": shop})
        return X, 4.0 * (X.debt > 50) + step * X.shop.isin([*"ade"]) * (X.debt > 50)

    live = DecisionTreeRegressor(categorical_features="from_dtype", max_depth=2)
    X, y = rows(1, 3)
    for previous in live.fit(*rows(0, 0)), stored(live):
        updated = AnchoredTreeRegressor(previous).fit(X, y)
        assert as_tree(updated).n_leaves == 3
        np.testing.assert_allclose(stored(updated).predict(X), y)


class TestImputedValues:
    """A moved threshold sends missing values where the update's imputer puts them."""

    @staticmethod
    def rows(seed, threshold, share=0.0, marker=np.nan, oldest=80):
        rng = np.random.default_rng(seed)
        age = rng.integers(18, oldest, 4000) * 1.0
        y = (age < threshold) + rng.normal(0, 0.3, len(age))
        age[rng.random(len(age)) < share] = marker
        return pd.DataFrame({"other": 0.0, "age": age}), y

    @pytest.mark.parametrize("share", [0, 0.02])
    @pytest.mark.parametrize(("old", "new"), [(55, 40), (40, 55), (55, 65)])
    @pytest.mark.parametrize(
        ("steps", "marker"),
        [
            ([SimpleImputer(strategy="median")], np.nan),
            ([SimpleImputer(), pp.StandardScaler()], np.nan),
            (
                [pp.FunctionTransformer(np.log), pp.RobustScaler(), SimpleImputer()],
                np.nan,
            ),
            ([SimpleImputer(missing_values=-999, strategy="median")], -999),
        ],
    )
    def test_they_follow_a_moved_threshold(self, steps, marker, old, new, share):
        columns = make_column_transformer((make_pipeline(*steps), ["age"]))
        live = make_pipeline(columns, DecisionTreeRegressor(max_depth=1))
        live.fit(*self.rows(0, old, share, marker))
        X, y = self.rows(1, new, share, marker)
        asked = pd.DataFrame({"other": 0.0, "age": [marker, 48]})
        for previous in live, stored(live):
            updated = AnchoredTreeRegressor(previous, max_changes=1).fit(X, y)
            assert list(updated.changes_["action"]) == ["threshold moved"]
            assert len(set(stored(updated).apply(asked))) == 1

    def test_the_gain_is_against_the_old_split_if_the_median_has_crossed_it(self):
        live = make_pipeline(
            SimpleImputer(strategy="median"), DecisionTreeRegressor(max_depth=1)
        )
        previous = stored(live.fit(*self.rows(0, 55, 0.1)))
        X, y = self.rows(1, 62, 0.1, oldest=120)
        updated = AnchoredTreeRegressor(previous).fit(X, y)
        assert list(updated.changes_["action"]) == ["threshold moved"]
        np.testing.assert_allclose(updated.predict(X), live.fit(X, y).predict(X))

    def test_a_scaler_does_not_part_them_from_the_median(self):
        for seed in range(5):
            X, y = self.rows(seed, 0, 0.2)
            steps = pp.StandardScaler(), SimpleImputer(strategy="median")
            live = make_pipeline(*steps, DecisionTreeRegressor(max_depth=1))
            live.fit(X, X.age > 70)
            median = X.age.median()
            updated = AnchoredTreeRegressor(live).fit(X, y + (X.age <= median))
            asked = pd.DataFrame({"other": 0.0, "age": [np.nan, median]})
            assert len(set(updated.predict(asked))) == 1

    def test_a_split_of_the_missing_values_keeps_its_rows(self):
        def rows(seed, threshold):
            X, y = self.rows(seed, threshold, 0.05)
            return X, np.where(X.age.isna(), 1.6, y)

        imputer = SimpleImputer(add_indicator=True)
        live = make_pipeline(imputer, DecisionTreeRegressor(max_leaf_nodes=3))
        X, y = rows(1, 40)
        updated = AnchoredTreeRegressor(live.fit(*rows(0, 55))).fit(X, y)
        assert len(set(as_tree(updated).apply(X))) == as_tree(updated).n_leaves
        assert updated.predict(X[X.age.isna()]) == pytest.approx(1.6)

    def test_two_imputed_values_leave_the_split_to_the_learner(self):
        both = make_union(SimpleImputer(), SimpleImputer(strategy="constant"))
        live = make_pipeline(both, DecisionTreeRegressor(max_depth=1))
        live.fit(*self.rows(0, 55, 0.1))
        updated = AnchoredTreeRegressor(live).fit(*self.rows(1, 40, 0.1))
        assert list(updated.changes_["action"]) == ["regrown"]


class TestKindsOfMissingValues:
    @staticmethod
    def rows(seed, kind, effect=9):
        X, y = period(seed)
        X, blank = X[["home", *NUMBERS]], np.arange(len(y)) % 5 == 0
        X = X.assign(home=X.home.astype(object).mask(blank, np.nan))
        if kind == "polars":
            X = pl.from_pandas(X)
        elif kind in ("None", "NA"):
            X.loc[blank, "home"] = None if kind == "None" else pd.NA
        elif kind != "NaN":
            X = X.astype({"home": kind})
        return X, y + effect * blank

    def update(self, old, new, effect=9):
        previous = stored(pipeline().fit(*self.rows(0, old, effect)))
        return AnchoredTreeRegressor(previous).fit(*self.rows(1, new, effect))

    @pytest.mark.parametrize(
        ("old", "new", "message"),
        [
            ("NaN", "None", "None.*only NaN"),
            ("NaN", "polars", "null.*only NaN"),
            ("polars", "NaN", "NaN.*only None"),
            *(
                ("NaN", k, "pd.NA.*only NaN")
                for k in ("NA", "string", "string[pyarrow]")
            ),
        ],
    )
    def test_another_kind_does_not_empty_their_segment(self, old, new, message):
        with pytest.raises(ValueError, match=f"'home' of X has.*{message}"):
            self.update(old, new)

    def test_each_kind_gives_the_same_chain(self):
        kinds = ("NaN", "category"), ("None", "polars"), ("polars", "None")
        rules = [as_tree(self.update(*pair)).rules() for pair in kinds]
        assert rules[0] == rules[1] == rules[2]
        assert "home is missing" in " ".join(rules[0])

    def test_where_no_split_tells_them_apart(self):
        same, other = (self.update("NaN", new, effect=0) for new in ("NaN", "polars"))
        assert as_tree(same).rules() == as_tree(other).rules()
        with pytest.raises(TypeError, match=r"\['home'\] of X have pd.NA.*as NaN"):
            self.update("NaN", "string", effect=0)


class TestChurnOfRowsWithoutOneLeaf:
    @staticmethod
    def rows(seed):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.uniform(0, 100, (2000, 2)), columns=NUMBERS)
        y = rng.random(2000) < np.where(X.debt > 45, 0.6, 0.05) + 0.3 * (X.age < 30)
        return X.assign(debt=X.debt.mask(rng.random(2000) < 0.1)), y + 1

    def c45(self):
        return C45Classifier(min_samples_leaf=40, max_depth=2).fit(*self.rows(0))

    @pytest.mark.parametrize("new_class", [False, True])
    def test_the_budget_counts_from_the_blend(self, new_class):
        model, (X, y) = self.c45(), self.rows(1)
        y = np.where(new_class & (X.age > 99), 0, y)
        y = np.where((X.debt < 45) & (X.age < 30), 2, y)
        found, budgets = [], np.array([0.15, 0.3, 0.45, 0.6])
        for budget in budgets:
            new = AnchoredTreeClassifier(stored(model), max_churn=budget).fit(X, y)
            moved = abs(new.predict_proba(X)[:, -2:] - model.predict_proba(X))
            changed = (moved.max(axis=1) > 0.05) | (new.predict(X) != model.predict(X))
            found.append(changed.mean())
        assert (found <= budgets).all()
        assert found[-1] > budgets[0]

    def test_a_blend_within_the_tolerance_is_no_change(self):
        X = self.rows(0)[0][["debt"]]
        y = (X.debt > 95) | (X.debt.isna() & (X.index % 20 == 0))
        model = C45Classifier().fit(X, y)
        update = AnchoredTreeClassifier(model, max_churn=0, churn_tolerance=0.1)
        np.testing.assert_array_equal(update.fit(X, y).predict(X), model.predict(X))
        with pytest.raises(ValueError, match="no single leaf"):
            update.set_params(churn_tolerance=0.01).fit(X, y)

    @pytest.mark.parametrize("kind", ["blended", "calibrated", "neighbours"])
    def test_a_budget_that_cannot_be_kept_is_refused(self, kind):
        model = {
            "blended": self.c45(),
            "calibrated": CalibratedClassifierCV(self.c45(), ensemble=False),
            "neighbours": make_pipeline(
                KNNImputer(), DecisionTreeRegressor(max_depth=2)
            ),
        }[kind].fit(*self.rows(0))
        task = AnchoredTreeRegressor if kind == "neighbours" else AnchoredTreeClassifier
        with pytest.raises(ValueError, match=r"max_churn=0.02.*no single leaf for \d"):
            task(model, max_churn=0.02).fit(*self.rows(1))
        X, y = self.rows(1)
        task(model, max_churn=0).fit(X.fillna(50), y)
