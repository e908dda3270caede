"""The validator's page, its measures against references, and the monitor's plot."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score, roc_curve
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab import Tree, as_tree
from sklearn_treestab.display import SegmentMonitorDisplay, validation_report
from sklearn_treestab.inspection import monitor_segments
from sklearn_treestab.inspection._monitor._validation import Scored
from tests.display.common import LABELS, NAMES, loans, text_of

OLD, CALM, WORSE = loans(0, 4000), loans(1, 3000), loans(1, 3000, worst=0.5)
MODEL = DecisionTreeClassifier(max_leaf_nodes=3, random_state=0).fit(*OLD)
PERIODS = np.arange(3000) // 500


@given(st.integers(0, 10**6))
def test_the_measures_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    scores, y, w = rng.integers(5, size=(40, 2)), np.arange(40) % 2, rng.random(40)
    rows = Scored(scores, y, w)
    found = {name: one.value for name, one in (rows.ranking(1) | rows.r2()).items()}
    auc = roc_auc_score(y, scores[:, 1], sample_weight=w)
    false, true, _ = roc_curve(y, scores[:, 1], sample_weight=w)
    expected = {"AUC": auc, "Gini": 2 * auc - 1, "KS": np.abs(true - false).max()}
    expected["R²"] = r2_score(y, scores[:, 0], sample_weight=w)
    assert found == pytest.approx(expected)
    slope = np.polyfit(scores[:, 0], y, 1, w=np.sqrt(w))[0]
    assert rows.slope(scores[:, 0], y).value == pytest.approx(slope)


@pytest.mark.parametrize("copies", [1, 5])
def test_the_intervals_cover(copies):
    rng, covered = np.random.default_rng(0), []
    groups, cdf = np.arange(600).repeat(copies), stats.norm.cdf
    for _ in range(200):
        y, noise = (rng.random(600) < 0.2)[groups], rng.normal(size=(2, 600))[:, groups]
        shared = rng.uniform(0.5, 2, 600)[groups], groups
        ranks = Scored((y + noise[0])[:, None], 1 - y, *shared).ranking(0)
        values = Scored(noise[0, :, None], noise.sum(axis=0), *shared)
        found = ranks["AUC"], ranks["KS"], values.r2()["R²"]
        found = *found, values.slope(noise[0], values.target)
        truths = cdf(0.5**0.5), 2 * cdf(0.5) - 1, 0.5, 1
        covered.append(
            [x.low <= t <= x.high for x, t in zip(found, truths, strict=True)]
        )
    assert np.mean(covered, axis=0) == pytest.approx([0.95] * 4, abs=0.05)


def test_a_stored_version_on_calm_rows():
    tree = as_tree(MODEL).annotate(names={2: "Prime"}, version="2025 Q1")
    text = text_of(validation_report(Tree.from_json(tree.to_json()), *CALM))
    now, then = (
        roc_auc_score(y == "bad", MODEL.predict_proba(X)[:, 0]) for X, y in (CALM, OLD)
    )
    assert "Nothing speaks against the approved rates" in text
    assert re.search(rf"AUC is {now:.3f} \[.*?\], against {then:.3f} at approval", text)
    assert f"The rows had {np.mean(CALM[1] == 'bad'):.1%} bad" in text
    assert all(one in text for one in ("Segment 2 (Prime)", "2025 Q1", tree.digest))
    assert "Of 3 pairs of segments, 3 keep the order" in text
    assert "Over time" not in text


def test_findings_keep_to_their_level():
    alarms = []
    for seed in range(20):
        model = DecisionTreeClassifier(max_leaf_nodes=8).fit(*loans(seed))
        text = text_of(validation_report(model, *loans(seed + 100, 5000)))
        alarms.append("do not hold" in text)
    assert np.mean(alarms) <= 0.05


def test_a_segment_that_rose_and_one_that_changed_places():
    assert "rate rose" in text_of(validation_report(MODEL, *WORSE))
    text = text_of(validation_report(MODEL, *loans(1, 6000, worst=0.0)))
    assert "rate fell" in text
    assert "2 pairs of segments changed places" in text


def test_among_three_classes_the_page_names_the_one_that_moved():
    X = np.repeat([[0], [1], [2]], 1000, axis=0)
    old, new = (
        np.repeat(list("abc") * 3, [*first, 200, 600, 200, 150, 300, 550])
        for first in ([600, 350, 50], [550, 200, 250])
    )
    text = text_of(validation_report(DecisionTreeClassifier().fit(X, old), X, new))
    assert "c rose from 5.0% to 25.0%" in text
    assert "Most of all, c rose from 26.7% to 33.3%" in text
    assert "Of 3 pairs of segments, 1 keep the order" in text


def test_with_periods_the_verdict_is_the_monitors_and_early_outcomes_wait():
    X, y = WORSE[0], WORSE[1].where((PERIODS < 4) | (WORSE[1] == "bad"))
    report = validation_report(MODEL, X, y, periods=PERIODS)
    monitor, text = monitor_segments(MODEL, X, y, periods=PERIODS), text_of(report)
    assert monitor.retrain_due
    assert all(one in text for one in (monitor.verdict, *monitor.alarms["text"]))
    assert f"The rows had {np.mean(y[:2000] == 'bad'):.1%} bad" in text
    assert report.to_html().count('class="chart rate"') == 4
    assert report.to_html().count('class="alarm"') == len(monitor.alarms["kind"])
    assert "are not typical" in text_of(validation_report(MODEL, X, y))
    shares = validation_report(MODEL, X, periods=PERIODS)
    assert "AUC" not in text_of(shares)
    assert shares.to_html().count('class="chart share"') == 3


def test_the_training_rows_validate_nothing():
    assert "validates nothing" in text_of(validation_report(MODEL, *OLD))


def test_class_weights_are_no_miscalibration():
    model = DecisionTreeClassifier(max_depth=2, class_weight="balanced").fit(*OLD)
    text = text_of(validation_report(as_tree(model, *OLD), *CALM))
    assert re.search(r"The mean approved rate is (8|9|10)\.\d%", text)


def test_regression_has_r2_then_and_now():
    (X, y), (later, target) = ((X, (y == "bad") * 50.0 + X.age) for X, y in (OLD, CALM))
    model = DecisionTreeRegressor(max_depth=2).fit(X, y)
    text = text_of(validation_report(model, later, target, periods=PERIODS))
    assert f"R² {model.score(X, y):.3f} {model.score(later, target):.3f} [" in text


@pytest.mark.parametrize("model", [LogisticRegression(), LinearSVC()])
def test_any_model_is_validated_in_bands(model):
    model.fit(*loans(2))
    text = text_of(validation_report(model, *CALM, reference=OLD))
    auc = roc_auc_score(CALM[1] == "good", model.decision_function(CALM[0]))
    assert f"The AUC is {auc:.3f}" in text
    assert "Band 10" in text


@pytest.mark.parametrize("size", [1, 3, 300])
@pytest.mark.parametrize("kind", ["three classes", "regression", "constant"])
def test_few_rows_and_many_leaves_leave_no_nan(kind, size):
    rng = np.random.default_rng(0)
    X, y = rng.random((600, 2)), rng.integers(3, size=600) * (kind != "constant")
    model = DecisionTreeClassifier() if "classes" in kind else DecisionTreeRegressor()
    model.fit(X[300:], y[300:])
    rows = X[:size], y[:size]
    assert "Calibration" in text_of(validation_report(model, *rows))
    options = {"periods": np.arange(size) % 3}
    assert "Over time" in text_of(validation_report(model, *rows, **options))
    if size == 3:
        assert (
            len(SegmentMonitorDisplay.from_estimator(model, *rows, **options).axes_)
            <= 12
        )


def awkward():
    """A tree, and later rows that alarm, with names that must stay text."""
    (X, y), (later, target) = (
        (X.set_axis(NAMES, axis=1), np.where(y == "bad", *LABELS))
        for X, y in (OLD, WORSE)
    )
    tree = as_tree(DecisionTreeClassifier(max_leaf_nodes=3).fit(X, y))
    tree = tree.annotate(names={2: NAMES[0], 3: NAMES[2]}, version=LABELS[1])
    periods = pd.Categorical.from_codes(PERIODS // 2, [*LABELS, NAMES[0]], True)
    return {"model": tree, "X": later, "y": target, "periods": pd.Series(periods)}


def test_users_text_stays_text():
    report = validation_report(**awkward(), title=NAMES[0])
    assert not re.search("<script|<img", report.to_html())
    assert all(one in text_of(report) for one in (*NAMES, *LABELS))
    SegmentMonitorDisplay.from_estimator(**awkward()).figure_.canvas.draw()


def test_the_plot_draws_the_table():
    monitor = monitor_segments(MODEL, *WORSE, periods=PERIODS)
    table, display = pd.DataFrame(monitor.table), SegmentMonitorDisplay(monitor).plot()
    alarms = dict(zip(monitor.alarms["leaf"], monitor.alarms["period"], strict=True))
    assert display.ax_.lines[0].get_ydata() == pytest.approx(monitor.overall["rate"])
    for ax, leaf in zip(display.axes_[1:], monitor.rules, strict=True):
        observed, _, *alarm = ax.lines
        assert observed.get_ydata() == pytest.approx(table.rate[table.leaf == leaf])
        assert [one.get_xdata()[0] for one in alarm] == [alarms.get(leaf)] * (
            leaf in alarms
        )
    (ax,) = display.plot(display.ax_, kind="share", leaves=[2]).axes_
    assert ax.lines[-2].get_ydata() == pytest.approx(table.share[table.leaf == 2])
    early = SegmentMonitorDisplay.from_estimator(MODEL, CALM[0], periods=PERIODS)
    assert early.ax_.get_ylabel() == "share of the rows"


def test_bad_input():
    display = SegmentMonitorDisplay(monitor_segments(MODEL, *CALM, periods=PERIODS))
    with pytest.raises(ValueError, match=r"leaves must be a list of ids, such as \["):
        display.plot(leaves=[99])
    with pytest.raises(ValueError, match="kind must be one of"):
        display.plot(kind="psi")
    with pytest.raises(TypeError, match="result of monitor_segments"):
        SegmentMonitorDisplay(MODEL)
    with pytest.raises(ValueError, match="complete_until needs periods"):
        validation_report(MODEL, *CALM, complete_until=3)


@pytest.mark.parametrize(
    ("periods", "rest"), [(None, ". "), (PERIODS, " in 6 periods")]
)
def test_weighted_rows_are_counted_in_a_whole_sentence(periods, rest):
    weights = 1 + np.arange(3000) % 2
    page = validation_report(MODEL, *CALM, periods=periods, sample_weight=weights)
    assert f"3,000 weighted rows{rest}" in " ".join(text_of(page).split())
