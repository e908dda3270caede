"""Predictions and proximities are compared on rows that neither model was fitted on."""

import pickle

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit
from sklearn.tree import DecisionTreeRegressor

from sklearn_treestab import (
    StabilityCV,
    compare_stability,
    cross_validate_stability,
    make_stability_scorer,
    pairwise_stability,
    stability_report,
)
from sklearn_treestab.model_selection import Bootstrap
from tests.model_selection.common import Spy, tree

RNG = np.random.default_rng(0)
X, FRESH = RNG.random((300, 3)), RNG.random((3000, 3))
Y = RNG.random(300) < 0.1 + 0.4 * X[:, 0]
WEIGHTS = RNG.integers(0, 4, 300)
FOREST = RandomForestClassifier(9, random_state=0)
MEASURES = [
    *("agreement", "adjusted_agreement", "probability_distance", "rank_agreement"),
    *("adjusted_proximity", "proximity_agreement"),
]


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    ("model", "measures", "cv"),
    [
        (FOREST, MEASURES, None),
        (FOREST, MEASURES, ShuffleSplit(3, train_size=0.6, random_state=0)),
        (DecisionTreeRegressor(random_state=0), ["agreement"], Bootstrap(3)),
    ],
)
def test_each_pair_is_measured_on_its_own_unseen_rows(model, measures, cv, weights):
    fitted = StabilityCV(model, cv=cv, measures=measures, n_repeats=None if cv else 2)
    run = fitted.fit(X, Y, sample_weight=weights)._run
    for a, b in run.pairs:
        seen = [*run.data.splits[a][0], *run.data.splits[b][0]]
        rows = np.setdiff1d(range(300), seen)
        own = None if weights is None else weights[rows]
        two = [run.models[a], run.models[b]]
        for name in measures:
            expected = pairwise_stability(two, X[rows], measure=name, sample_weight=own)
            assert fitted.pairwise_[name][a, b] == pytest.approx(expected[0, 1])


def test_regions_take_all_rows_and_fresh_rows_meet_the_same_models():
    fitted, fresh = (
        StabilityCV(tree(), n_repeats=2).fit(X, Y, X_eval=rows)
        for rows in (None, FRESH)
    )
    regions = pairwise_stability(fitted.estimators_[:2], X)[0, 1]
    assert fitted.pairwise_["adjusted_region"][0, 1] == pytest.approx(regions)
    a, b = (model.predict(FRESH) for model in fitted.estimators_[:2])
    assert fresh.pairwise_["agreement"][0, 1] == pytest.approx(np.mean(a == b))
    assert "the 60 rows that neither" in words(fitted.summary())


def test_a_vote_is_among_the_models_that_held_the_row_out():
    fitted = StabilityCV(tree(), n_repeats=3, measures="prediction_stability").fit(X, Y)
    votes = np.array([model.predict(X) for model in fitted.estimators_], float)
    for row, (train, _) in zip(votes, fitted._run.data.splits, strict=True):
        row[train] = np.nan
    shares = np.nanmean(votes, axis=0)
    assert fitted.summary_["mean"] == pytest.approx(
        np.maximum(shares, 1 - shares).mean()
    )
    revived = pickle.loads(pickle.dumps(fitted))
    assert revived.headline() == fitted.headline()


def test_the_held_out_fifth_is_of_whole_groups():
    groups = np.arange(300) // 6
    splits = StabilityCV(tree(), n_repeats=1).fit(X, Y, groups=groups)._run.data.splits
    first, second = ({*groups[train]} for train, _ in splits)
    assert (len(first), len(second), len(first | second)) == (20, 20, 40)


def test_rows_of_weight_0_are_as_good_as_absent():
    model, kept = tree(min_samples_leaf=10), WEIGHTS > 0
    with_zeros, without = (
        StabilityCV(model, n_repeats=3).fit(
            X[rows], Y[rows], sample_weight=WEIGHTS[rows]
        )
        for rows in (slice(None), kept)
    )
    assert with_zeros.summary_["mean"] == pytest.approx(without.summary_["mean"])
    scores = (one.cv_results_["test_score"] for one in (with_zeros, without))
    assert np.array_equal(*scores)


def test_folds_leave_no_unseen_rows_and_the_results_say_so():
    assert not cross_validate_stability(tree(), X, Y)["stability_n_unseen"].any()
    comparison = compare_stability({"a": tree(), "b": FOREST}, X, Y, cv=3)
    assert comparison.measure == "adjusted_agreement"
    assert "leaves no rows that neither" in words(comparison.summary())
    fitted = StabilityCV(FOREST, cv=2).fit(X, Y)
    assert "do not report it" in words(fitted.headline())
    assert "leaves no rows that neither" in stability_report(fitted).to_html()
    assert "leaves no rows" not in words(fitted.fit(X, Y, X_eval=FRESH).summary())


def test_the_bare_scorer_leaves_out_each_clones_rows(fits):
    rows = np.column_stack([X, np.arange(300)])
    model = Spy(random_state=0).fit(rows[::2], Y[::2])
    score = make_stability_scorer("agreement")(model, rows[1::2], Y[1::2])
    unseen = [rows[np.setdiff1d(range(1, 300, 2), fit["X"][:, 3])] for fit in fits]
    shares = [
        np.mean(model.predict(some) == fit["model"].predict(some))
        for fit, some in zip(fits[1:], unseen[1:], strict=True)
    ]
    assert score == pytest.approx(np.mean(shares))


def test_overlapping_windows_on_noise_are_not_called_stable():
    fitted = StabilityCV(FOREST, cv=TimeSeriesSplit(4)).fit(X, RNG.random(300) < 0.5)
    assert "proximity" not in fitted.summary()
    for measures in (None, "adjusted_proximity"):
        text = words(fitted.set_params(measures=measures).fit(X, Y).headline())
        assert not text.startswith("Stability")
        assert "alike even on pure noise" in text


@pytest.mark.parametrize(
    ("model", "name"), [(tree(), "adjusted_region"), (FOREST, "adjusted_proximity")]
)
def test_one_headline(model, name):
    fitted = StabilityCV(model, n_repeats=3).fit(X, Y)
    mean = fitted.summary_["mean"][list(fitted.summary_["measure"]).index(name)]
    assert f"{mean:.3f} by {name}" in fitted.headline().splitlines()[0]
    assert fitted.summary().startswith(fitted.headline())
    assert "Report this figure" in words(fitted.headline())
