import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_wine
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, ShuffleSplit
from sklearn.preprocessing import StandardScaler

from sklearn_treestab import StabilityCV, compare_stability
from sklearn_treestab.metrics import get_measure_names
from sklearn_treestab.model_selection import stability_curve
from sklearn_treestab.utils._statistics import holm
from tests.model_selection.common import Spy, X, Y, tree

LEARNERS = {"deep": tree(), "two": tree(max_depth=2), "three": tree(max_depth=3)}
SHUFFLES = ShuffleSplit(8, train_size=0.7, random_state=0)


def pair_values(result):
    upper = np.triu_indices(8, 1)
    return [one.pairwise_[result.measure][upper] for one in result.evaluations.values()]


def test_with_repetitions_the_jackknife_is_the_paired_t_test():
    result = compare_stability(LEARNERS, X, Y)
    values = {}
    for position, (name, learner) in enumerate(LEARNERS.items()):
        alone = StabilityCV(learner).fit(X, Y)
        values[name] = np.diag(alone.pairwise_["adjusted_region"], 1)[::2]
        for column in ("mean", "ci_low", "ci_high"):
            assert result.table[column][position] == alone.summary_[column][0]
        assert result.table["score"][position] == alone.cv_results_["test_score"].mean()
    gaps = pd.DataFrame(result.differences)
    raw = [
        stats.ttest_rel(values[g.first], values[g.second]).pvalue
        for g in gaps.itertuples()
    ]
    assert gaps.p_value.tolist() == pytest.approx(holm(np.array(raw)), rel=1e-6)
    assert result.best == max(values, key=lambda name: values[name].mean())


@pytest.mark.parametrize("measure", ["adjusted_region", "edit_distance"])
def test_a_clear_winner_is_recommended_with_its_cost(measure):
    learners = {"random": tree(splitter="random"), "stump": tree(max_depth=1)}
    result = compare_stability(learners, X, Y, measure=measure)
    assert (result.best, result.tied_with_best) == ("stump", ())
    assert result.table["mean_rank"][1] < 1.5
    assert "random scores higher" in result.recommendation
    assert (result.recommended, result.score_name) == ("random", "accuracy")
    assert "random is recommended" in result.recommendation
    lenient = compare_stability(learners, X, Y, measure=measure, tolerance=0.5)
    assert lenient.recommended == "stump"
    assert "stump is recommended" in str(lenient)
    assert "random scores higher" in lenient.recommendation


def test_the_recommendation_is_the_most_stable_within_one_standard_error():
    learners = {depth: tree(max_depth=depth) for depth in (1, 2, 3, 4, 8)}
    result = compare_stability(learners, *load_wine(return_X_y=True), n_repeats=4)
    scores = np.array(
        [e.cv_results_["test_score"] for e in result.evaluations.values()]
    )
    top = scores[scores.mean(axis=1).argmax()]
    good = scores.mean(axis=1) >= top.mean() - stats.sem(top)
    assert 1 < good.sum() < 5
    steadiest = np.where(good, result.table["mean"], -1).argmax()
    assert result.recommended == list(learners)[steadiest]


@pytest.mark.parametrize(
    "measure", [name for name in get_measure_names() if name != "generalization_bound"]
)
def test_a_tree_that_never_splits_wins_under_no_measure(measure):
    learners = {"none": tree(ccp_alpha=1.0), "random": tree(splitter="random")}
    result = compare_stability(
        learners, X, Y, measure=measure, n_repeats=3, scoring=False
    )
    assert (result.best, result.recommended) == ("random", "random")
    assert (result.no_evidence, result.tied_with_best) == (("none",), ())
    assert "Passed over: none." in result.recommendation


def test_a_perfect_distance_is_recommended():
    rows = np.arange(60)[:, None] % 2
    result = compare_stability(
        LEARNERS, rows, rows[:, 0], measure="edit_distance", cv=3
    )
    assert (result.table["mean"].max(), result.recommended) == (0, "deep")


def test_constant_labels_are_evidence_only_where_the_rates_are_measured():
    rows = np.arange(400.0)[:, None]
    y = np.arange(400) % np.where(rows[:, 0] < 200, 50, 4) == 0  # 2% and 25%
    rates = tree(max_depth=1, min_samples_leaf=60)
    learners = {"prior": DummyClassifier(), "rates": rates}
    options = {"scoring": "roc_auc", "n_repeats": 3}
    result = compare_stability(learners, rows, y, measure="rank_agreement", **options)
    assert (result.best, result.no_evidence) == ("rates", ("prior",))
    assert "roc_auc" in result.summary()
    result = compare_stability(learners, rows, y, measure="agreement", **options)
    assert (result.best, result.recommended) == (None, None)
    assert "No learner is recommended" in result.summary()


def test_row_counts_follow_the_sizes_that_we_choose(fits):
    def leaf_sizes():
        found = {(len(fit["y"]), fit["model"].min_samples_leaf) for fit in fits}
        fits.clear()
        return found

    learners = {"a": Spy(min_samples_leaf=20), "b": Spy(min_samples_leaf=0.1)}
    text = compare_stability(learners, X, Y, n_repeats=3).summary()
    assert leaf_sizes() == {(150, 20), (60, 8), (150, 0.1), (60, 0.1)}
    assert "a: Row counts are scaled" in text
    compare_stability(learners, X, Y, cv=3)
    assert leaf_sizes() == {(150, 20), (100, 20), (150, 0.1), (100, 0.1)}
    stability_curve(learners["a"], X, Y, train_sizes=[30, 120], n_splits=3)
    assert leaf_sizes() == {(150, 20), (30, 4), (120, 16)}


def test_without_repetitions_the_jackknife_leaves_out_trees():
    two = {name: LEARNERS[name] for name in ("deep", "three")}
    result = compare_stability(two, X, Y, cv=SHUFFLES, measure="region_compatibility")
    gap = np.subtract(
        *(e.pairwise_[result.measure] for e in result.evaluations.values())
    )
    left_out = [np.delete(np.delete(gap, k, 0), k, 1).sum() / 42 for k in range(8)]
    t = gap.sum() / 56 / np.sqrt(7 * np.var(left_out))
    assert result.p_value == pytest.approx(2 * stats.t.sf(abs(t), 7))
    assert result.best == list(two)[np.argmin(result.table["mean"])]


def test_friedman_equals_scipy_and_is_called_overconfident():
    result = compare_stability(
        LEARNERS, X, Y, cv=SHUFFLES, measure="region_compatibility", test="friedman"
    )
    values = np.round(pair_values(result), 12)
    assert result.p_value == pytest.approx(stats.friedmanchisquare(*values).pvalue)
    assert result.table["mean_rank"] == pytest.approx(
        stats.rankdata(values, axis=0).mean(1)
    )
    assert "overconfident" in result.summary()


def test_holm():
    adjusted = holm(np.array([0.04, 0.01, 0.03, 0.9]))
    assert adjusted == pytest.approx([0.09, 0.04, 0.09, 0.9])


@pytest.mark.parametrize(
    "options", [{}, {"test": "friedman"}, {"measure": "size_variation"}], ids=str
)
def test_twins_get_the_same_resamples_and_tie(options):
    twins = {"a": tree(), "b": tree()}
    result = compare_stability(twins, X, Y, cv=KFold(4, shuffle=True), **options)
    assert result.differences["difference"].tolist() == [0]
    assert (result.p_value, result.tied_with_best) == (1, ("b",))
    assert result.table["mean_rank"].tolist() == [1.5, 1.5]
    assert "not significant" in result.recommendation


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimators": {"a": Spy()}}, "two or more"),
        (
            {
                "estimators": {"a": Spy(), "b": LogisticRegression()},
                "measure": "adjusted_region",
            },
            "has no trees",
        ),
        ({"estimators": {"a": Spy(), "b": StandardScaler()}}, "No default measure"),
        ({"test": "wilcoxon"}, "test must be"),
        ({"alpha": 5}, "alpha must"),
        ({"tolerance": -1}, "tolerance must"),
        ({"cv": 2}, "3 or more splits"),
        ({"measure": "all"}, "Unknown measure"),
        ({"measure": "size_variation", "test": "friedman"}, "no pairs"),
        ({"scoring": ["accuracy"]}, "one name"),
    ],
)
def test_a_bad_comparison_is_refused_before_any_fit(fits, options, message):
    with pytest.raises(ValueError, match=message):
        compare_stability(
            **{"estimators": {"a": Spy(), "b": Spy()}} | options, X=X, y=Y
        )
    assert not fits


def test_the_curve_is_one_evaluation_per_size_and_learner():
    rows, y = load_wine(return_X_y=True)
    table = pd.DataFrame(stability_curve(LEARNERS, rows, y, n_splits=8))
    assert table.train_size.tolist() == np.repeat([0.5, 0.6, 0.7, 0.8, 0.9], 3).tolist()
    assert table.overlap.tolist() == pytest.approx(table.train_size.tolist(), abs=0.03)
    alone = StabilityCV(LEARNERS["two"], cv=SHUFFLES).fit(rows, y)
    (found,) = table.query("learner == 'two' and train_size == 0.7").itertuples()
    assert (found.mean, found.se) == (
        alone.summary_["mean"][0],
        alone.summary_["se"][0],
    )


def test_the_curve_of_one_learner_by_groups(fits):
    position = np.arange(150)
    table = stability_curve(
        Spy(), position[:, None], Y, train_sizes=[10], groups=position // 5, n_splits=3
    )
    assert table["learner"].tolist() == ["Spy"]
    assert [len(set(fit["X"][:, 0] // 5)) for fit in fits] == [30, 10, 10, 10]


@pytest.mark.parametrize("sizes", [[], [0.5, 1.0], [0], 0.5, [0.5, 500]])
def test_bad_sizes_are_refused_before_any_fit(fits, sizes):
    with pytest.raises(ValueError, match="train_size"):
        stability_curve(Spy(), X, Y, train_sizes=sizes)
    assert not fits


@pytest.mark.parametrize(
    "measure", ["region_agreement", "labeled_region_compatibility"]
)
def test_one_label_is_no_evidence_under_region_measures_of_labels(measure):
    rare = (np.arange(len(Y)) % 5 == 0) & (Y[-1] == Y)
    learners = {"one label": tree(max_depth=1, min_samples_leaf=40), "deep": tree()}
    result = compare_stability(learners, X, rare, measure=measure, n_repeats=3)
    assert (result.best, result.no_evidence) == ("deep", ("one label",))


def test_a_printed_interval_stays_within_what_the_measure_can_be():
    learners = {"small": tree(max_depth=2), "large": tree()}
    result = compare_stability(learners, X, Y, measure="agreement", n_repeats=3)
    over = np.count_nonzero(result.table["ci_high"] > 1)
    assert result.summary().count(" to 1.000") == over > 0
