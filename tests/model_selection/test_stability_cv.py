import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import config_context
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from sklearn_treestab import StabilityCV, cross_validate_stability, pairwise_stability
from sklearn_treestab.metrics import get_measure_names, set_stability
from tests.model_selection.common import Spy, X, Y, tree
from tests.trees import mixed_frame

SHUFFLES = ms.ShuffleSplit(6, train_size=0.7, random_state=0)


def row(fitted, measure):
    return pd.DataFrame(fitted.summary_).set_index("measure").loc[measure]


def assert_jackknife(summary, left_out):
    count = len(left_out)
    se = np.sqrt((count - 1) / count * np.sum((left_out - np.mean(left_out)) ** 2))
    assert summary.se == pytest.approx(se)
    expected = stats.t.interval(0.95, count - 1, summary["mean"], se)
    assert (summary.ci_low, summary.ci_high) == pytest.approx(expected)


def test_the_default_is_fifteen_pairs_of_disjoint_stratified_halves(fits):
    fitted = StabilityCV(Spy(random_state=0)).fit(X, Y)
    assert sorted(len(fit["y"]) for fit in fits) == [60] * 30 + [150]
    assert all((fit["y"] == "setosa").sum() * 3 == len(fit["y"]) for fit in fits)
    assert fitted.overlap_ == 0
    assert list(fitted.summary_["measure"]) == [
        "adjusted_region",
        "region_compatibility",
        "region_stability",
        "agreement",
    ]
    matrix, paired = (
        fitted.pairwise_["adjusted_region"],
        np.kron(np.eye(15), np.ones((2, 2))),
    )
    expected = np.where(paired, pairwise_stability(fitted.estimators_, X), np.nan)
    np.testing.assert_allclose(matrix, expected)
    values, summary = np.diag(matrix, 1)[::2], row(fitted, "adjusted_region")
    assert summary["mean"] == pytest.approx(values.mean())
    assert (summary["min"], summary["max"]) == (values.min(), values.max())
    assert summary.to_full == pytest.approx(
        fitted.cv_results_["to_full_adjusted_region"].mean()
    )
    assert_jackknife(
        summary, np.array([np.delete(values, k).mean() for k in range(15)])
    )
    assert len(pd.DataFrame(fitted.cv_results_)) == 30


def test_without_repetitions_the_jackknife_leaves_out_trees():
    names = ["region_compatibility", "size_variation"]
    fitted = StabilityCV(tree(), cv=SHUFFLES, measures=names).fit(X, Y)
    subsets = [fitted.estimators_[:k] + fitted.estimators_[k + 1 :] for k in range(6)]
    of_pairs = [pairwise_stability(m, X, measure=names[0]).sum() / 20 for m in subsets]
    assert_jackknife(row(fitted, names[0]), np.array(of_pairs))
    of_sets = [set_stability(m, X, measure=names[1]) for m in subsets]
    assert_jackknife(row(fitted, names[1]), np.array(of_sets))
    assert list(fitted.pairwise_) == names[:1]


def test_a_list_of_splits_can_declare_its_repetitions():
    cv = ms.RepeatedKFold(n_splits=3, n_repeats=4, random_state=0)
    direct = StabilityCV(tree(), cv=cv).fit(X, Y)
    listed = StabilityCV(tree(), cv=list(cv.split(X)), n_repeats=4).fit(X, Y)
    np.testing.assert_equal(direct.summary_, listed.summary_)
    assert direct.overlap_ == pytest.approx(0.5)


def test_the_summary_warns_of_overlap_and_explains_missing_intervals():
    ten = StabilityCV(tree(), cv=10).fit(X, Y)
    assert ten.overlap_ == pytest.approx(8 / 9)
    text = " ".join(ten.summary().split())
    assert "share 89% of their training rows" in text
    assert "approximate" in text
    assert f"adjusted_region {ten.summary_['mean'][0]:.3f}" in text
    two = StabilityCV(tree(), cv=2).fit(X, Y)
    assert np.isnan(two.summary_["ci_low"]).all()
    assert "There are no intervals" in two.summary()
    assert "nan" not in two.summary()


@pytest.mark.parametrize("depth", [1, 2, 3, 5, 8, None])
@pytest.mark.slow
def test_pure_noise_scores_zero_at_every_depth(depth):
    means = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        rows, y = rng.random((2000, 10)), rng.integers(2, size=2000)
        means.append(
            StabilityCV(tree(max_depth=depth)).fit(rows, y).summary_["mean"][0]
        )
    assert abs(np.mean(means)) < 0.05


def test_one_leaf_scores_zero_and_says_so():
    fitted = StabilityCV(tree(ccp_alpha=1.0)).fit(X, Y)
    assert row(fitted, "adjusted_region")[["mean", "se", "max"]].tolist() == [0, 0, 0]
    assert "30 of the models put every row in one region" in fitted.summary()


def test_fresh_rows():
    fitted = StabilityCV(tree(), cv=3, measures=["region_agreement"])
    weights = np.arange(75) % 3
    fitted.fit(
        X[::2], Y[::2], X_eval=X[1::2], y_eval=Y[1::2], sample_weight_eval=weights
    )
    assert fitted.pairwise_["region_agreement"] == pytest.approx(
        pairwise_stability(
            fitted.estimators_,
            X[1::2],
            Y[1::2],
            measure="region_agreement",
            sample_weight=weights,
        )
    )
    assert "50 fresh rows of positive weight" in fitted.summary()


def test_rows_of_weight_zero_do_not_stretch_ranges():
    weights = np.arange(150) > 0
    matrices = []
    for value in (X[1], 1e6):
        rows = np.vstack([np.full(4, value), X[1:]])
        fitted = StabilityCV(tree(), cv=3, measures="edit_distance")
        matrices.append(fitted.fit(rows, Y, sample_weight=weights).pairwise_)
    np.testing.assert_equal(*matrices)


def test_a_run_with_every_measure_survives_pickling():
    fitted = StabilityCV(tree(), cv=SHUFFLES, measures="all").fit(X, Y)
    assert pickle.loads(pickle.dumps(fitted)).summary() == fitted.summary()


def test_routing_hands_groups_and_aliased_weights_on():
    weights, groups = np.arange(150) % 4, np.arange(150) % 12
    plain = StabilityCV(tree(), n_repeats=2).fit(
        X, Y, groups=groups, sample_weight=weights
    )
    with config_context(enable_metadata_routing=True):
        model = tree().set_fit_request(sample_weight="w")
        search = ms.GridSearchCV(model, {}, cv=ms.GroupKFold(2))
        routed = StabilityCV(search, n_repeats=2).fit(X, Y, groups=groups, w=weights)
    np.testing.assert_equal(routed.summary_, plain.summary_)


def test_a_search_is_judged_by_the_model_that_it_picks():
    def evaluate(placeholder, *candidates):
        search = ms.GridSearchCV(
            Pipeline([("m", placeholder)]), {"m": candidates}, cv=2
        )
        return StabilityCV(search, cv=SHUFFLES).fit(X, Y).summary_

    expected = StabilityCV(tree(), cv=SHUFFLES).fit(X, Y).summary_
    np.testing.assert_equal(evaluate(LogisticRegression(), tree()), expected)
    with pytest.raises(ValueError, match="is an ensemble"):
        evaluate(tree(), tree(max_depth=1), RandomForestClassifier(5, random_state=0))
    with pytest.raises(ValueError, match="FrozenEstimator"):
        evaluate(tree(), tree(max_depth=1), FROZEN)


def test_scoring_can_be_skipped():
    scored, bare = (
        StabilityCV(tree(), cv=3, scoring=s).fit(X, Y) for s in (None, False)
    )
    assert set(scored.cv_results_) - set(bare.cv_results_) == {"test_score"}
    np.testing.assert_equal(bare.summary_, scored.summary_)
    assert "held-out" not in bare.summary()


def test_groups_stay_whole(fits):
    position = np.arange(150)
    StabilityCV(Spy()).fit(position[:, None], Y, groups=position // 5)
    assert all(set(np.bincount(fit["X"][:, 0] // 5)) <= {0, 5} for fit in fits)


def test_results_depend_on_the_seed_alone(container):
    expected = StabilityCV(tree(), n_repeats=3).fit(X, Y).summary_
    fitted = clone(StabilityCV(tree(), n_repeats=3, n_jobs=2)).fit(container(X), Y)
    revived = pickle.loads(pickle.dumps(fitted))
    assert revived.summary() == fitted.summary()
    assert revived.summary_["mean"] == pytest.approx(expected["mean"])
    other = StabilityCV(tree(), n_repeats=3, random_state=1).fit(X, Y).summary_
    assert other["mean"][0] != expected["mean"][0]


def test_all_means_all_that_apply():
    def names(model, rows=X, y=Y, cv=SHUFFLES):
        fitted = StabilityCV(model, cv=cv, measures="all").fit(rows, y)
        assert np.isfinite(fitted.summary_["mean"]).all()
        return set(fitted.summary_["measure"])

    assert names(tree()) == set(get_measure_names())
    assert set(get_measure_names()) - names(tree(), cv=3) == {"generalization_bound"}
    behind_pca = names(make_pipeline(PCA(2), tree()))
    assert "adjusted_region" in behind_pca
    assert "edit_distance" not in behind_pca
    assert "adjusted_region" not in names(RandomForestClassifier(3, random_state=0))
    regression = names(
        DecisionTreeRegressor(max_depth=2), *load_diabetes(return_X_y=True)
    )
    assert {"agreement", "edit_distance"} <= regression
    assert "adjusted_agreement" not in regression
    per_split = cross_validate_stability(tree(), X, Y, measures="all")
    assert "stability_edit_distance" in per_split
    assert "stability_size_variation" not in per_split


def test_a_pipeline_on_mixed_columns_with_gaps():
    rows, y = mixed_frame(gaps=True)
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["color", "size", "member"]),
        (StandardScaler(), ["age", "income"]),
    )
    model = make_pipeline(columns, tree(max_depth=3))
    before = rows.copy()
    fitted = StabilityCV(model, n_repeats=3, measures="all").fit(rows, y)
    assert 0.1 < row(fitted, "adjusted_region")["mean"] < 1
    assert row(fitted, "edit_distance")["mean"] > 0
    assert rows.equals(before)


FROZEN = FrozenEstimator(tree().fit(X, Y))
REGIONS = {"measures": "adjusted_region"}


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({"measures": ["steadiness"]}, {}, "Choose from: adjusted_region"),
        ({"measures": []}, {}, "measures is empty"),
        ({"measure_params": {"max_depth": 2}}, {}, "not an option"),
        (REGIONS | {"estimator": LogisticRegression()}, {}, "has no trees.*agreement"),
        (REGIONS | {"estimator": RandomForestClassifier()}, {}, "ensemble.*agreement"),
        ({"estimator": FROZEN}, {}, "FrozenEstimator"),
        ({"estimator": make_pipeline(StandardScaler(), FROZEN)}, {}, "FrozenEstimator"),
        (
            {"estimator": DecisionTreeRegressor(), "measures": "adjusted_agreement"},
            {},
            "is for classification",
        ),
        ({"cv": 5, "measures": "generalization_bound"}, {}, "only once"),
        ({"cv": ms.ShuffleSplit(1)}, {}, "at least two"),
        ({"cv": []}, {}, "at least two"),
        ({"full_size": "yes"}, {}, "full_size must be"),
        ({"full_size": True, "cv": 5}, {}, "Leave cv out"),
        ({"full_size": True, "measures": "edit_distance"}, {}, "Add one of them"),
        (
            {"full_size": True, "estimator": RandomForestClassifier()},
            {},
            "single trees",
        ),
        ({"cv": 5, "n_repeats": 2}, {}, "do not make n_repeats=2"),
        ({"cv": [([0, 999], [1])] * 2}, {}, "row positions below 150"),
        ({"error_score": "ignore"}, {}, "error_score must be"),
        ({}, {"y": Y[:9]}, "y and X differ in length"),
        ({}, {"X": X[:0], "y": Y[:0]}, "X has no rows"),
        ({}, {"groups": [1, 2]}, "groups and X differ"),
        ({}, {"sample_weight": -np.ones(150)}, "negative"),
        ({}, {"sample_weight": np.zeros(150)}, "all zero"),
        ({}, {"X_eval": X[:0]}, "X_eval has no rows"),
        ({}, {"X_eval": X[:, :2]}, "columns of X_eval"),
        ({}, {"y_eval": Y}, "need X_eval"),
        ({"measures": "region_agreement"}, {"X_eval": X}, "needs y"),
    ],
)
def test_bad_input_is_refused_before_any_fit(fits, options, data, message):
    with pytest.raises(ValueError, match=message):
        StabilityCV(**{"estimator": Spy()} | options).fit(**{"X": X, "y": Y} | data)
    assert not fits


def test_other_bad_input():
    with pytest.raises(NotFittedError):
        StabilityCV(tree()).summary()
    with pytest.raises(TypeError, match="can be fitted"):
        StabilityCV(Spy).fit(X, Y)
    with pytest.raises(ValueError, match="Use StabilityCV"):
        cross_validate_stability(tree(), X, Y, measures=["size_variation"])
    with pytest.raises(ValueError, match="step 'pca'"):
        StabilityCV(make_pipeline(PCA(2), tree()), measures="edit_distance").fit(X, Y)
