"""What a tree carries out of its model, and the check against the model's leaves."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.feature_selection import VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab import (
    RegionEncoder,
    StabilityCV,
    Tree,
    as_tree,
    pairwise_stability,
)
from sklearn_treestab.inspection import split_stability
from sklearn_treestab.learners import C45Classifier
from sklearn_treestab.tree import as_trees, leaf_ids
from sklearn_treestab.tree._read._model import ModelView, traits_of
from sklearn_treestab.tree._read._wrappers import is_search

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(300, 3)).round(2), columns=["age", "debt", "rent"])
SCORE = X.debt.to_numpy() + RNG.normal(size=300)
Y = np.where(SCORE > 0.8, "bad", "good")
TREE = DecisionTreeClassifier(max_depth=3, min_samples_leaf=15, random_state=0)


def rates(model, weights=None):
    """Count the share of "bad" in each leaf, from left to right."""
    ids, nodes = leaf_ids(model, X), as_tree(model)._nodes
    weights = np.ones(len(Y)) if weights is None else weights
    inside = [ids == leaf for leaf in nodes.ids[nodes.leaves]]
    return [np.average(Y[rows] == "bad", weights=weights[rows]) for rows in inside]


def test_a_plain_tree_holds_its_rows_rates():
    model = make_pipeline(StandardScaler(), clone(TREE)).fit(X, Y)
    nodes = as_tree(model)._nodes
    assert nodes.observed[nodes.leaves, 0] == pytest.approx(rates(model))
    assert nodes.n_rows[0] == nodes.n_effective[0] == 300
    assert as_tree(model).predict_proba(X) == pytest.approx(model.predict_proba(X))
    model = DecisionTreeRegressor(max_depth=2).fit(X, SCORE)
    held, counted = as_tree(model)._nodes, as_tree(model, X, SCORE)._nodes
    assert held.observed == pytest.approx(counted.observed)
    assert held.variance == pytest.approx(counted.variance)


@pytest.mark.parametrize(
    "params", [{"class_weight": "balanced"}, {"monotonic_cst": [1, -1, 0]}], ids=str
)
def test_a_moved_output_is_no_observed_rate(params):
    model, weights = clone(TREE).set_params(**params).fit(X, Y), RNG.random(300)
    assert as_tree(model)._nodes.observed is None
    nodes = as_tree(model, X, Y, sample_weight=weights)._nodes
    assert nodes.observed[nodes.leaves, 0] == pytest.approx(rates(model, weights))


def test_other_trees_that_hold_no_rates():
    logged = TransformedTargetRegressor(
        DecisionTreeRegressor(max_depth=2), transformer=StandardScaler()
    )
    for tree in (
        as_tree(clone(TREE).fit(X, Y, sample_weight=RNG.random(300))),
        as_tree(logged.fit(X, SCORE)),
        as_tree(DecisionTreeRegressor(criterion="absolute_error").fit(X, SCORE)),
        as_trees(RandomForestClassifier(2).fit(X, Y))[0],
    ):
        assert tree._nodes.observed is None


def test_settings_are_plain_and_in_the_users_columns():
    columns = make_column_transformer((StandardScaler(), ["rent", "debt"]))
    params = {"monotonic_cst": np.array([0, -1]), "class_weight": {"bad": 3}}
    model = make_pipeline(columns, clone(TREE).set_params(**params)).fit(X, Y)
    learner = Tree.from_json(as_tree(model).to_json())._nodes.learner
    assert learner["monotonic_cst"] == {"debt": -1}
    assert (learner["class_weight"], learner["max_depth"]) == ([3, 1], 3)
    renamed = as_tree(model, feature_names=[*"abc"])
    assert renamed._nodes.learner["monotonic_cst"] == {"b": -1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": Y}, "y is given without X"),
        ({"X": X, "sample_weight": np.ones(300)}, "y is not given"),
        ({"X": X, "y": Y[:5]}, "differ in length"),
        ({"X": X, "y": SCORE}, "not among the tree's classes"),
        ({"X": X[:0]}, "no rows"),
        ({"X": X[["age"]]}, "feature names"),
    ],
)
def test_bad_rows(arguments, message):
    with pytest.raises(ValueError, match=message):
        as_tree(clone(TREE).fit(X, Y), **arguments)


SCALED = make_pipeline(StandardScaler(), TREE)
CALIBRATED = CalibratedClassifierCV(SCALED, ensemble=False, cv=2)


@pytest.mark.parametrize(
    "wrapper",
    [
        FixedThresholdClassifier(TREE, threshold=0.2, pos_label="bad"),
        FixedThresholdClassifier(C45Classifier(), threshold=0.9),
        TunedThresholdClassifierCV(SCALED, cv=2, thresholds=9),
        CALIBRATED,
        CalibratedClassifierCV(TREE, method="isotonic", ensemble=False, cv=2),
        CalibratedClassifierCV(FrozenEstimator(clone(TREE).fit(X, Y)), cv=2),
        FixedThresholdClassifier(CALIBRATED, threshold=0.8),
    ],
    ids=lambda wrapper: type(wrapper).__name__,
)
def test_one_tree_predicts_as_its_wrapper(wrapper):
    assert traits_of(wrapper, fitted=False).kind == "tree"
    model = clone(wrapper).fit(X, Y)
    tree = Tree.from_json(as_tree(model, X).to_json())
    assert np.array_equal(tree.predict(X), model.predict(X))
    assert tree.predict_proba(X) == pytest.approx(model.predict_proba(X))
    view, nodes = ModelView(model, X), tree._nodes
    assert np.array_equal(view.predictions_at(view.leaves()), model.predict(X))
    assert nodes.observed[nodes.leaves, 0] == pytest.approx(rates(model))


def test_a_threshold_is_recorded_and_changes_labels():
    model = FixedThresholdClassifier(TREE, threshold=0.2, pos_label="bad").fit(X, Y)
    assert as_tree(model)._nodes.decision_threshold == (0, 0.2)
    assert (as_tree(model).predict(X) != model.estimator_.predict(X)).any()


def test_calibration_by_folds_is_an_ensemble():
    model = CalibratedClassifierCV(SCALED, cv=3).fit(X, Y)
    mean = np.mean([tree.predict_proba(X) for tree in as_trees(model, X)], axis=0)
    assert mean == pytest.approx(model.predict_proba(X))
    with pytest.raises(ValueError, match="as_trees"):
        as_tree(model)
    assert traits_of(CalibratedClassifierCV(GaussianNB()), fitted=False).kind == "other"
    assert not traits_of(BaggingClassifier(GaussianNB()), fitted=False).has_leaves


class Tuner(ClassifierMixin, BaseEstimator):
    """Has the attributes of a search, but not its type."""

    def __init__(self, estimator=TREE, cv=2, refit=True, contrary=False):
        self.estimator, self.cv, self.refit = estimator, cv, refit
        self.contrary = contrary

    def fit(self, X, y):
        self.best_estimator_ = clone(self.estimator).fit(X, y)
        return self

    def predict(self, X):
        labels = self.best_estimator_.predict(X)
        return np.where((labels == "bad") != self.contrary, "bad", "good")


def test_searches_and_their_look_alikes():
    assert not is_search(TunedThresholdClassifierCV(TREE))
    assert not is_search(Tuner())
    assert as_tree(Tuner().fit(X, Y), X) == as_tree(clone(TREE).fit(X, Y))
    with pytest.raises(ValueError, match="Tuner that predicts otherwise"):
        as_tree(Tuner(contrary=True).fit(X, Y), X)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("measure", ["adjusted_region", "agreement"])
def test_each_model_gets_its_own_columns(library, measure):
    stump = make_pipeline(StandardScaler(), DecisionTreeClassifier(max_depth=1))
    orders = (["age", "debt", "rent"], ["rent", "age", "debt"], ["debt"])
    models = [clone(stump).fit(library(X[names]), Y) for names in orders]
    assert (pairwise_stability(models, library(X), measure=measure) == 1).all()


class Shifting(VarianceThreshold):
    """Passes for a selector, but changes the values."""

    def transform(self, X):
        return super().transform(X) + 1


def test_a_step_that_is_misread_is_named_with_its_column():
    columns = make_column_transformer((Shifting(), ["debt"]))
    model = make_pipeline(columns, StandardScaler(), clone(TREE)).fit(X, Y)
    message = r"'columntransformer__shifting'.*'debt'.*Region and prediction measures"
    with pytest.raises(ValueError, match=message):
        as_tree(model, X)
    forest = make_pipeline(columns, RandomForestClassifier(2)).fit(X, Y)
    with pytest.raises(ValueError, match=message):
        as_trees(forest, X)
    evaluation = StabilityCV(model, n_repeats=2).fit(X, Y)
    assert "agreement" in list(evaluation.summary_["measure"])
    with pytest.raises(ValueError, match=message):
        split_stability(evaluation)


def test_only_rounding_is_learned_from_the_rows():
    class Nudging(VarianceThreshold):
        def transform(self, X):
            return super().transform(X) * (1 + 3e-7)

    model = make_pipeline(Nudging(), DecisionTreeClassifier())
    model.fit([[1.0], [3.0]], [0, 1])
    rows = [[1.0], [2.0000005], [3.0]]
    assert list(as_tree(model).predict(rows)) != list(model.predict(rows))
    assert list(as_tree(model, rows).predict(rows)) == list(model.predict(rows))


def test_rows_without_a_route_bar_rules_but_not_structure():
    rows = X.mask(RNG.random(X.shape) < 0.1)
    model = make_pipeline(KNNImputer(), clone(TREE)).fit(rows, Y)
    assert Tree(ModelView(model, rows).nodes()) == as_tree(model)
    with pytest.raises(ValueError, match=r"'knnimputer'.*other columns"):
        as_tree(model, rows)


def test_a_step_that_writes_in_place_leaves_the_rows_alone():
    rows = X.to_numpy(copy=True) + 5
    model = make_pipeline(StandardScaler(copy=False), clone(TREE)).fit(rows.copy(), Y)
    expected = model.predict(rows.copy())
    assert np.array_equal(as_tree(model, rows).predict(rows), expected)
    assert np.array_equal(ModelView(model, rows).predict(), expected)
    assert np.array_equal(rows, X + 5)


@pytest.mark.skipif(
    "temperature" not in CalibratedClassifierCV.__doc__, reason="from scikit-learn 1.8"
)
@pytest.mark.parametrize("y", [Y, (Y == "bad") + 1])
def test_temperature_scaling_keeps_the_users_labels(y):
    model = CalibratedClassifierCV(TREE, method="temperature", ensemble=False).fit(X, y)
    tree = as_tree(model, X, y)
    np.testing.assert_array_equal(tree.predict(X), model.predict(X))
    np.testing.assert_allclose(tree.predict_proba(X), model.predict_proba(X))
    regions = RegionEncoder(FrozenEstimator(model)).fit(X, y).regions_
    ids, label = leaf_ids(model, X), regions["rate_of"][0]
    expected = [np.mean(y[ids == one] == label) for one in regions["region"]]
    np.testing.assert_allclose(regions["rate"], expected)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_lightgbm_inside_another_model_gets_its_columns_by_name():
    lightgbm = pytest.importorskip("lightgbm")
    booster = lightgbm.LGBMClassifier(n_estimators=2, verbose=-1, n_jobs=1)
    rows = X.add_suffix(" now")
    model = VotingClassifier([("booster", booster)], voting="soft").fit(rows, Y)
    found = ModelView(model, rows.iloc[:, [1, 0, 2]]).probabilities()[1]
    np.testing.assert_array_equal(found, model.predict_proba(rows))
    with pytest.raises(ValueError, match="columns of X do not match"):
        ModelView(model, X).predict()
