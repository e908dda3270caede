import numpy as np
import pytest
from sklearn import config_context
from sklearn import model_selection as ms
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import get_scorer
from sklearn.tree import DecisionTreeClassifier

from sklearn_treestab import StabilityCV, cross_validate_stability, pairwise_stability
from sklearn_treestab.model_selection import Bootstrap
from tests.model_selection.common import X, Y, tree

GROUPS = np.arange(150) % 10
WEIGHTS = np.arange(150) % 4 + 0.5


def assert_same_scores(ours, theirs):
    added = {key for key in ours if key.startswith(("stability_", "to_full_"))}
    assert set(ours) - added == set(theirs)
    for key in theirs:
        if key.startswith(("test_", "train_")):
            np.testing.assert_array_equal(ours[key], theirs[key])


@pytest.mark.parametrize(
    "make_cv",
    [
        lambda: None,
        lambda: 3,
        lambda: ms.KFold(4, shuffle=True, random_state=0),
        lambda: ms.StratifiedKFold(3),
        lambda: ms.GroupKFold(3),
        lambda: ms.RepeatedStratifiedKFold(n_splits=2, n_repeats=3, random_state=0),
        lambda: ms.ShuffleSplit(4, train_size=0.7, random_state=0),
        lambda: ms.TimeSeriesSplit(3),
        lambda: ms.KFold(3).split(X),
        lambda: Bootstrap(3, random_state=0),
    ],
)
@pytest.mark.parametrize(
    "scoring", [None, ["accuracy", "f1_macro"], lambda m, a, b: {"own": m.score(a, b)}]
)
def test_same_scores_as_cross_validate(make_cv, scoring):
    options = {
        "scoring": scoring,
        "params": {"sample_weight": WEIGHTS},
        "groups": GROUPS if isinstance(make_cv(), (ms.GroupKFold, Bootstrap)) else None,
        "return_train_score": True,
        "return_indices": True,
        "return_estimator": True,
    }
    ours, theirs = (
        function(tree(max_depth=2), X, Y, cv=make_cv(), **options)
        for function in (cross_validate_stability, ms.cross_validate)
    )
    assert_same_scores(ours, theirs)
    np.testing.assert_equal(ours["indices"], theirs["indices"])


def test_same_scores_with_routing():
    with config_context(enable_metadata_routing=True):
        model = tree().set_fit_request(sample_weight="for_fit")
        options = {
            "scoring": get_scorer("accuracy").set_score_request(sample_weight=True),
            "params": {
                "for_fit": WEIGHTS,
                "sample_weight": WEIGHTS[::-1],
                "groups": GROUPS,
            },
            "cv": ms.GroupKFold(3),
        }
        assert_same_scores(
            cross_validate_stability(model, X, Y, **options),
            ms.cross_validate(model, X, Y, **options),
        )


@pytest.mark.parametrize("measure", ["adjusted_region", "region_compatibility"])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_stability_columns_describe_the_returned_models(measure, weights):
    results = cross_validate_stability(
        tree(),
        X,
        Y,
        cv=ms.KFold(4, shuffle=True),  # unseeded, so it must be asked only once
        measures=[measure],
        params={"sample_weight": weights},
        return_estimator=True,
    )
    models = [*results["estimator"], tree().fit(X, Y, sample_weight=weights)]
    matrix = pairwise_stability(models, X, measure=measure, sample_weight=weights)
    others = matrix[:4, :4][~np.eye(4, dtype=bool)].reshape(4, 3)
    assert results[f"stability_{measure}"] == pytest.approx(others.mean(axis=1))
    assert results[f"to_full_{measure}"] == pytest.approx(matrix[4, :4])


class Fussy(DecisionTreeClassifier):
    """Fails on training sets of the size in ``min_weight_fraction_leaf`` * 1000."""

    def fit(self, X, y, check_input=True):
        super().fit(X, y)
        if len(y) == round(self.min_weight_fraction_leaf * 1000):
            raise RuntimeError("not this size")
        return self


def growing(*sizes):
    order = np.random.default_rng(0).permutation(150)
    return [(order[:size], order[size:]) for size in sizes]


def test_a_failed_fit_is_left_out_of_the_pairs():
    model = Fussy(min_weight_fraction_leaf=0.06, random_state=0)
    with pytest.warns(FitFailedWarning, match="1 fits failed out of a total of 4"):
        results = cross_validate_stability(
            model, X, Y, cv=growing(50, 60, 70, 80), error_score=-1
        )
    clean = cross_validate_stability(model, X, Y, cv=growing(50, 70, 80))
    assert results["test_score"][1] == -1
    for key in ("stability_adjusted_region", "to_full_agreement"):
        assert np.isnan(results[key][1])
        assert np.delete(results[key], 1) == pytest.approx(clean[key])
    with pytest.warns(FitFailedWarning):
        fitted = StabilityCV(model, cv=growing(50, 60, 70, 80)).fit(X, Y)
    assert fitted.summary_["mean"][0] == pytest.approx(
        clean["stability_adjusted_region"].mean()
    )
    assert "1 of the 4 fits failed" in fitted.summary()
    with pytest.raises(RuntimeError, match="not this size"):
        cross_validate_stability(model, X, Y, cv=growing(50, 60), error_score="raise")
    with pytest.raises(ValueError, match="All the 2 fits failed"):
        cross_validate_stability(model, X, Y, cv=growing(60, 60))
    with (
        pytest.warns(FitFailedWarning),
        pytest.raises(ValueError, match="no two models"),
    ):
        cross_validate_stability(model, X, Y, cv=growing(50, 60))


def test_a_failed_fit_on_all_rows():
    with pytest.warns(FitFailedWarning, match="fit on all rows failed"):
        fitted = StabilityCV(Fussy(min_weight_fraction_leaf=0.15), cv=3).fit(X, Y)
    assert fitted.estimator_ is None
    assert np.isnan(fitted.summary_["to_full"]).all()
    assert np.isfinite(fitted.summary_["mean"]).all()
    assert "fit on all rows failed" in fitted.summary()


@pytest.mark.parametrize("scoring", ["roc_auc", ["accuracy", "roc_auc"]])
def test_a_failed_score_is_the_error_score(scoring):
    outcomes = []
    for function in (cross_validate_stability, ms.cross_validate):
        with pytest.warns(UserWarning, match="Scoring failed"):
            outcomes.append(function(tree(), X, Y, scoring=scoring, error_score=-1))
    assert_same_scores(*outcomes)


def test_progress(capsys):
    cross_validate_stability(tree(), X, Y)
    assert capsys.readouterr() == ("", "")
    cross_validate_stability(tree(), X, Y, verbose=1, n_jobs=2)
    assert "6 out of   6" in capsys.readouterr().err


def test_the_summary_counts_no_row_of_weight_zero():
    weights = np.arange(len(Y)) % 3
    evaluation = StabilityCV(tree(), n_repeats=2).fit(X, Y, sample_weight=weights)
    assert "all 100 rows of positive weight" in " ".join(evaluation.summary().split())
