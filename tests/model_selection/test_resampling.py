"""Resampling keeps the meaning of a model, takes ordinary ones, and pickles little."""

import io
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as ms
from sklearn.ensemble import (
    BaggingClassifier,
    RandomForestClassifier,
    StackingClassifier,
)
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab import StabilityCV, compare_stability, cross_validate_stability
from sklearn_treestab.inspection import (
    representative_tree,
    row_instability,
    split_stability,
)
from sklearn_treestab.learners import C45Classifier
from sklearn_treestab.model_selection import Bootstrap
from sklearn_treestab.model_selection._summary import describe_resampling
from tests.model_selection.common import Spy, X, Y, tree

LINE = np.arange(1000.0)[:, None]
STUMP = tree(max_depth=1, min_samples_leaf=60)


@pytest.mark.parametrize(
    "model",
    [
        STUMP,
        make_pipeline(StandardScaler(), STUMP),
        ms.GridSearchCV(tree(max_depth=1), {"min_samples_leaf": [50]}, cv=2),
        C45Classifier(min_samples_leaf=60),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_step_without_noise_recurs_in_the_halves(model):
    before = repr(model)
    fitted = StabilityCV(model, n_repeats=4).fit(LINE, LINE[:, 0] >= 900)
    assert split_stability(fitted)["recurrence"].tolist() == [1]
    assert fitted.summary_["mean"][0] > 0.95
    assert "min_samples_leaf from" in describe_resampling(fitted._run)
    assert repr(model) == repr(fitted.estimator_) == before


def test_a_given_cv_changes_no_parameter():
    cv = ms.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)
    fitted = StabilityCV(STUMP, cv=cv).fit(LINE, LINE[:, 0] >= 900)
    assert {model.min_samples_leaf for model in fitted.estimators_} == {60}
    assert "scaled" not in describe_resampling(fitted._run)


OF_LABELS = ["agreement", "adjusted_agreement"]


@pytest.mark.parametrize(
    ("model", "measures"),
    [
        (
            RandomForestClassifier(2),
            ["adjusted_proximity", "proximity_agreement", *OF_LABELS],
        ),
        (LogisticRegression(max_iter=500), OF_LABELS),
        (StackingClassifier([("tree", tree())], cv=2), OF_LABELS),
        (BaggingClassifier(LogisticRegression(max_iter=500), 2), OF_LABELS),
    ],
)
def test_the_default_measures_are_those_that_apply(model, measures):
    table = StabilityCV(model, n_repeats=1).fit(X, Y).summary_
    assert table["measure"].tolist() == measures


def test_error_score_covers_a_failed_prediction():
    rows = np.r_[7, np.arange(1, 100) % 4][:, None]  # only the first row has a 7
    model, y = make_pipeline(OneHotEncoder(), DecisionTreeRegressor()), rows[:, 0] * 1.0
    with (
        pytest.warns(UserWarning, match="Scoring failed"),
        pytest.warns(FitFailedWarning, match="predict"),
    ):
        results = cross_validate_stability(model, rows, y, error_score=-1)
    assert results["test_score"].tolist() == [-1, 1, 1, 1, 1]
    assert np.isnan(results["stability_agreement"]).tolist() == [True] + [False] * 4
    # A model that fails only outside its test rows keeps its score.
    cv = [(np.arange(start, 50), np.arange(50, 100)) for start in (1, 0, 0)]
    with pytest.warns(FitFailedWarning):
        results = cross_validate_stability(model, rows, y, cv=cv)
    assert results["test_score"].tolist() == [1, 1, 1]
    assert np.isnan(results["stability_agreement"][0])
    with pytest.raises(ValueError, match="set handle_unknown"):
        cross_validate_stability(model, rows, y, cv=cv, error_score="raise")


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
@pytest.mark.filterwarnings("ignore:.*(eval_set|valid feature names)")
def test_boosters_with_early_stopping(library):
    module = pytest.importorskip(library)
    options = {"early_stopping_rounds": 2, "learning_rate": 0.5, "n_jobs": 1}
    rows, y = X[:, :3], X[:, 3]
    params = {"eval_set": [(rows[::3] + 0.2, y[::3])]}
    if library == "xgboost":
        booster, params = module.XGBRegressor(**options), params | {"verbose": False}
    else:
        booster = module.LGBMRegressor(verbose=-1, **options)
    fitted = StabilityCV(booster, n_repeats=1).fit(rows, y, **params)
    assert fitted.summary_["mean"].min() > 0.3
    assert {one.early_stopping_rounds for one in fitted.estimators_} == {2}
    with pytest.raises(ValueError, match=r"(?s)fits failed.*early stopping"):
        StabilityCV(booster, n_repeats=1).fit(rows, y)

    booster.fit(rows, y, **params)
    kept = (
        booster.best_iteration + 1 if library == "xgboost" else booster.best_iteration_
    )
    fitted = StabilityCV(make_pipeline(booster), n_repeats=1).fit(rows, y)
    assert {one[-1].n_estimators for one in fitted.estimators_} == {kept}
    assert f"runs for the {kept} round" in fitted.summary()
    assert booster.early_stopping_rounds == 2


class Misrouting(DecisionTreeClassifier):
    """Its own leaves are not those that its thresholds say."""

    def apply(self, X, check_input=True):
        return super().apply(np.asarray(X) + 1)


def test_a_tree_that_its_model_does_not_follow_is_refused():
    model = Misrouting(max_depth=2, random_state=0)
    for measures in ("edit_distance", "all"):
        with pytest.raises(ValueError, match="cannot be read exactly"):
            StabilityCV(model, cv=3, measures=measures).fit(X, Y)
    fitted = StabilityCV(model, cv=3).fit(X, Y)
    assert "edit_distance" not in fitted.summary_["measure"]
    with pytest.raises(ValueError, match="cannot be read exactly"):
        split_stability(fitted)
    assert representative_tree(fitted).tree is None


def test_reordered_fresh_columns_are_refused_before_any_fit(fits):
    frame = pd.DataFrame(X, columns=[*"abcd"])
    with pytest.raises(ValueError, match="columns of X_eval"):
        StabilityCV(Spy()).fit(frame, Y, X_eval=frame.iloc[:, ::-1])
    assert not fits


def test_a_failed_fit_leaves_no_earlier_results():
    fitted = StabilityCV(tree(), cv=2).fit(X, Y)
    with pytest.raises(ValueError, match="fits failed"):
        fitted.set_params(estimator__max_depth=-1).fit(X, Y)
    with pytest.raises(NotFittedError):
        pickle.loads(pickle.dumps(fitted)).summary()


@pytest.mark.parametrize(
    "options",
    [
        {"n_repeats": 3, "full_size": True, "measures": "agreement"},
        {"cv": Bootstrap(8, random_state=0), "measures": "generalization_bound"},
    ],
)
def test_a_pickle_gives_the_same_answers(options):
    fitted = StabilityCV(tree(min_samples_leaf=4), **options)
    fitted.fit(X, Y, sample_weight=np.arange(150) % 3)
    file = io.BytesIO()
    joblib.dump(fitted, file)
    for revived in (
        pickle.loads(pickle.dumps(fitted)),
        joblib.load(io.BytesIO(file.getvalue())),
    ):
        assert revived.summary() == fitted.summary()
        np.testing.assert_equal(row_instability(revived), row_instability(fitted))
        for ours, theirs in zip(
            revived._run.data.splits, fitted._run.data.splits, strict=True
        ):
            assert list(map(sorted, ours)) == list(map(sorted, theirs))


def test_a_comparison_pickles():
    learners = {"a": tree(), "b": tree(max_depth=2)}
    result = compare_stability(learners, X, Y, cv=ms.KFold(3, shuffle=True).split(X))
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_a_pickle_is_little_more_than_the_rows():
    rows = np.random.default_rng(0).random((10_000, 8))
    fitted = StabilityCV(tree(max_depth=1), n_repeats=4).fit(rows, rows[:, 0] > 0.5)
    split_stability(fitted)
    file = io.BytesIO()
    joblib.dump(fitted, file)
    assert len(file.getvalue()) < 1.1 * rows.nbytes
