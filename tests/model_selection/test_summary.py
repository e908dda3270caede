"""What an evaluation says in words, and the estimates that it adds on request."""

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.cluster import KMeans
from sklearn.dummy import DummyRegressor
from sklearn.metrics import f1_score, make_scorer, mean_absolute_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from sklearn_treestab import (
    ReplicatedEstimator,
    StabilityCV,
    pairwise_stability,
)
from sklearn_treestab.learners import AnchoredTreeClassifier
from sklearn_treestab.model_selection import Bootstrap, _summary
from sklearn_treestab.utils._estimators import score_name
from tests.model_selection.common import Spy, X, Y, tree

NOISE = np.random.default_rng(0).random((300, 4))


@pytest.fixture(autouse=True)
def without_swaps(monkeypatch):
    """The sentence on swapped rows takes most of a summary's time."""
    monkeypatch.setattr(_summary, "yardstick", lambda run: None)


def words(evaluation):
    return " ".join(evaluation.summary().split())


@pytest.mark.parametrize(
    ("estimator", "scoring", "name"),
    [
        (tree(), None, "accuracy"),
        (make_pipeline(StandardScaler(), DecisionTreeRegressor()), None, "r2"),
        (ReplicatedEstimator(tree()), None, "accuracy"),
        (ms.GridSearchCV(tree(), {}, scoring="roc_auc"), None, "roc_auc"),
        (ms.GridSearchCV(tree(), {}, scoring=["f1", "r2"], refit="f1"), None, "f1"),
        (ms.TunedThresholdClassifierCV(tree(), scoring="f1"), None, "accuracy"),
        (KMeans(), None, "score"),
        (tree(), "roc_auc", "roc_auc"),
        (tree(), make_scorer(f1_score, average="macro"), "f1"),
        (
            tree(),
            make_scorer(mean_absolute_error, greater_is_better=False),
            "neg_mean_absolute_error",
        ),
        (tree(), lambda *_: 1, "score"),
    ],
)
def test_names_of_scores(estimator, scoring, name):
    assert score_name(estimator, scoring) == name


def test_scores_are_shown_under_their_own_names():
    fitted = StabilityCV(tree(), cv=3, scoring="f1_macro").fit(X, Y)
    mean = fitted.cv_results_["test_score"].mean()
    assert f"On held-out rows: f1_macro {mean:.3f}" in words(fitted)


@pytest.mark.parametrize(
    ("cv", "size"),
    [
        (None, "models fitted on 40% of the rows"),
        (5, "models fitted on 80% of the rows"),
        (ms.TimeSeriesSplit(4), "models fitted on 20% to 80% of the rows"),
        (Bootstrap(3, random_state=0), "models of bootstrap samples"),
    ],
)
def test_the_interval_says_what_it_covers(cv, size):
    text = words(StabilityCV(tree(), cv=cv, n_repeats=None if cv else 3).fit(X, Y))
    assert f"intervals are about {size}, and cover resampling error alone" in text
    assert ("full_size=True" in text) == (cv is None)


def test_the_design_says_what_became_of_groups():
    groups = np.arange(150) // 5
    text = words(
        StabilityCV(tree(), n_repeats=2, random_state=7).fit(X, Y, groups=groups)
    )
    assert "stratified by class, seed 7. Each of the 30 groups is kept whole" in text
    splits = list(ms.KFold(3, shuffle=True, random_state=0).split(X))
    text = words(StabilityCV(tree(), cv=splits).fit(X, Y, groups=groups))
    assert "a given list of splits. It does not keep the 30 groups whole" in text


def test_measures_that_say_nothing_are_left_out_unless_named():
    model = tree(max_depth=2, min_samples_leaf=40)
    rare = np.arange(300) % 10 == 0
    fitted = StabilityCV(model, n_repeats=3).fit(NOISE, rare)
    assert fitted.summary_["mean"][2:].tolist() == [0, 1]
    printed = [line.split()[0] for line in fitted.summary().splitlines() if line]
    assert {"region_stability", "agreement"}.isdisjoint(printed)
    assert "adjusted_region" in printed
    assert "gives all rows one label" in words(fitted)
    fitted.set_params(measures=["adjusted_region", "region_stability"])
    assert "region_stability" in fitted.fit(NOISE, rare).summary()
    assert "region_stability" in StabilityCV(tree(), n_repeats=2).fit(X, Y).summary()


def test_a_constant_without_regions_is_no_evidence():
    fitted = StabilityCV(DummyRegressor(), n_repeats=2).fit(NOISE, NOISE[:, 0])
    assert "4 of the models predict the same for every row" in words(fitted)


def test_consecutive_periods_show_when_the_tree_changed():
    y = np.where(np.arange(300) < 150, NOISE[:, 0], NOISE[:, 1]) > 0.5
    cv = ms.TimeSeriesSplit(5, max_train_size=50)
    fitted = StabilityCV(tree(max_depth=1), cv=cv).fit(NOISE, y)
    table = fitted.consecutive()
    matrix = pairwise_stability(fitted.estimators_, NOISE)
    assert table["adjusted_region"] == pytest.approx(np.diag(matrix, 1))
    assert table["after"][table["adjusted_region"] < 0.5].tolist() == [3]
    assert (table["n_train"].tolist(), table["overlap"].max()) == ([50] * 4, 0)
    assert table["test_score"].tolist() == fitted.cv_results_["test_score"][1:].tolist()
    assert f"2 to 3 50 0% {matrix[2, 3]:.3f}" in words(fitted)
    growing = fitted.set_params(cv=ms.TimeSeriesSplit(2)).fit(NOISE, y).consecutive()
    assert growing["overlap"] == pytest.approx([2 * 100 / (100 + 200)])
    assert "period" not in fitted.set_params(cv=3).fit(NOISE, y).summary()
    with pytest.raises(ValueError, match="have no order"):
        fitted.set_params(cv=None, n_repeats=2).fit(NOISE, y).consecutive()


def test_the_full_size_estimate_lies_between_halves_and_bootstraps(fits):
    model = Spy(min_samples_leaf=4, random_state=0)
    options = {"n_repeats": 4, "measures": ["adjusted_region", "size_variation"]}
    fitted = StabilityCV(model, full_size=True, **options).fit(X, Y)
    sizes = [(len(fit["y"]), fit["model"].min_samples_leaf) for fit in fits]
    assert sizes == [(150, 4)] + [(60, 2)] * 8 + [(150, 4)] * 8
    halves, bootstraps = (
        np.diag(pairwise_stability([fit["model"] for fit in part], X), 1)[::2]
        for part in (fits[1:9], fits[9:])
    )
    table = fitted.full_size_
    assert table["measure"].tolist() == ["adjusted_region"]
    assert table["estimate"] == pytest.approx([np.mean([halves, bootstraps])])
    assert table["low"] < min(halves.mean(), bootstraps.mean())
    assert max(halves.mean(), bootstraps.mean()) < table["high"] <= 1
    assert "empirical range, not a confidence interval" in words(fitted)
    plain = StabilityCV(model, **options).fit(X, Y)
    assert plain.full_size_ is None
    np.testing.assert_equal(plain.summary_, fitted.summary_)


def test_full_size_bootstraps_keep_groups_whole(fits):
    position = np.arange(150)
    evaluator = StabilityCV(Spy(), n_repeats=3, full_size=True)
    evaluator.fit(position[:, None], Y, groups=position // 5)
    assert len(fits) == 13
    assert not any((np.bincount(fit["X"][:, 0] // 5) % 5).any() for fit in fits)


def test_an_anchored_tree_is_said_to_be_flattered():
    previous = tree(max_depth=2).fit(X, Y)
    for anchor in (previous, None):
        model = make_pipeline(AnchoredTreeClassifier(anchor, tree(min_samples_leaf=4)))
        text = words(StabilityCV(model, n_repeats=1).fit(X, Y))
        flattered = "rows that previous saw flatters both the score and the stability"
        assert (flattered in text) == (anchor is not None)
        assert "estimator__min_samples_leaf from 4 to 2" in text


@pytest.mark.filterwarnings("ignore:Scoring failed")
def test_a_scorer_that_fails_is_named():
    values = iter([0.5, np.nan, 0.7, 0.6])
    scoring = {"some": lambda *_: next(values), "never": lambda *_: 1 / 0}
    evaluation = StabilityCV(tree(), n_repeats=2, scoring=scoring).fit(X, Y)
    assert (
        "some 0.600 (sd 0.082; its scorer failed on 1 of 4 splits), no never (its "
        "scorer failed)."
    ) in " ".join(evaluation.summary().split())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("adjusted_region", (-0.1, 1)),
        ("region_stability", (0, 1)),
        ("region_compatibility", (0, 1.1)),
    ],
)
def test_a_printed_interval_has_only_possible_values(name, expected):
    run = StabilityCV(tree(), n_repeats=3, measures=name).fit(X, Y)
    run.summary_ |= {"ci_low": [-0.1], "ci_high": [1.1]}
    assert "{:.3f} to {:.3f}".format(*expected) in run.summary()


def test_a_model_that_gives_all_rows_one_label_is_called_so():
    rare = (NOISE[:, 0] > 0.5) & (np.arange(300) % 4 == 0)
    for y, is_said in (rare, True), (NOISE[:, 0] > 0.5, False):
        stump = tree(max_depth=1, min_samples_leaf=60)
        headline = StabilityCV(stump, n_repeats=2).fit(NOISE, y).headline()
        assert ("every row the same label" in " ".join(headline.split())) == is_said
