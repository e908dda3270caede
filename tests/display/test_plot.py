import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

from sklearn_treestab import MostStableWithin, Tree, as_tree, make_stability_scorer
from sklearn_treestab.display import (
    ComparisonDisplay,
    CutPointDisplay,
    FeatureUsageDisplay,
    PairwiseDisplay,
    PerturbationDisplay,
    StabilityCurveDisplay,
    TradeoffDisplay,
    TreeDiffDisplay,
    TreeStabilityDisplay,
)
from sklearn_treestab.display._boxes import Box, fold
from sklearn_treestab.inspection import feature_usage, tree_diff
from sklearn_treestab.model_selection import pareto_front
from sklearn_treestab.utils._text import percent
from tests.display.common import LABELS, NAMES
from tests.inspection.common import planted, tree
from tests.trees import chain, cut, leaf

matplotlib = pytest.importorskip("matplotlib")
matplotlib.use("agg")
plt = pytest.importorskip("matplotlib.pyplot")

SIZES = ["small", "large", "multiway"]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def texts(display):
    return [text.get_text().replace("\n", " ") for text in display.ax_.texts]


def assert_apart(artists, figure):
    boxes = [artist.get_window_extent() for artist in artists]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    page = figure.bbox.padded(1)
    assert all(page.contains(*box.min) and page.contains(*box.max) for box in boxes)


def assert_tidy_tree(display):
    ax = display.ax_
    display.figure_.canvas.draw()
    assert_apart(ax.patches, display.figure_)
    assert_apart(ax.texts, display.figure_)
    frames = [patch.get_window_extent() for patch in ax.patches]
    for box in (text.get_window_extent() for text in ax.texts):
        for frame in filter(box.overlaps, frames):
            assert frame.contains(*box.min)
            assert frame.contains(*box.max)


def assert_tidy_chart(figure):
    figure.canvas.draw()
    parts = [part for ax in figure.axes for part in (ax.xaxis.label, ax.yaxis.label)]
    parts = [part for part in parts if part.get_text()]
    parts += [ax.get_legend() for ax in figure.axes if ax.get_legend()]
    assert_apart([*parts, *figure.axes], figure)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.slow
def test_nothing_overlaps(evaluations, size):
    evaluation = evaluations[size]
    assert_tidy_tree(TreeStabilityDisplay.from_estimator(evaluation))
    diff = tree_diff(*evaluation.estimators_[:2], cost="unit")
    assert_tidy_tree(TreeDiffDisplay(diff).plot())
    usage = feature_usage(evaluation)
    bars = FeatureUsageDisplay(usage).plot()
    assert_tidy_chart(bars.figure_)
    assert_apart(bars.ax_.get_yticklabels(), bars.figure_)
    assert_tidy_chart(CutPointDisplay(usage).plot().figure_)


def test_tree_shows_users_text_and_fits_their_axes(evaluations):
    ax = plt.subplots(figsize=(4, 3))[1]
    display = TreeStabilityDisplay.from_estimator(evaluations["small"], ax=ax)
    assert display.ax_ is ax
    assert_tidy_tree(display)  # as mathematics, the first label would not draw
    assert set(LABELS) < set(texts(display))
    (long,) = [text for text in texts(display) if text.startswith("a$b$c")]
    (whole,) = [test for test in display.splits["test"] if test.startswith("a$b$c")]
    assert "…" in long
    assert long.endswith(whole.removeprefix(NAMES[2]))


def test_colours_and_numbers_follow_the_tables():
    spec = cut("u", 1, leaf("a"), cut("v", 2, leaf("b"), leaf("c")))
    splits = {"node": [2, 0], "recurrence": [0.9, 0.2], "same_feature": [0.5, 0.2]}
    rules = {"node": [4, 1, 3], "n_rows": [0, 7, 1], "jaccard": [np.nan, 0.8, 0.3]}
    display = TreeStabilityDisplay(Tree.from_nested(spec), splits, rules).plot()
    shown = [text for text in texts(display) if text not in ("yes", "no")]
    assert dict(zip(shown[:10:2], shown[1:10:2], strict=True)) == {
        "u <= 1": "recurs in 20%",
        "a": "7 rows match 0.80",
        "v <= 2": "recurs in 90% 50% on this feature",
        "b": "1 row match 0.30",
        "c": "0 rows",
    }
    fills = [patch.get_facecolor() for patch in display.ax_.patches]
    assert (fills[0], fills[2]) == (fills[-5], fills[-1])  # the ends of the key
    with pytest.raises(ValueError, match="do not list the nodes"):
        TreeStabilityDisplay(Tree.from_nested(chain(1)), splits, rules).plot()


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("limits", [(0, 12, 8), (2, 99, 3), (6, 12, 8), (99, 999, 99)])
def test_folding_accounts_for_every_node(evaluations, size, limits):
    nodes = as_tree(evaluations[size].estimator_)._nodes
    boxes = [Box("node", children=list(nodes.children(k))) for k in range(len(nodes))]
    levels = fold(boxes, *limits)
    shown = [box for level in levels for box in level]
    hidden = sum(int(box.details[-1].split()[1]) for box in shown if box.details)
    assert sum(box.title == "node" for box in shown) + hidden == len(nodes)
    assert len(levels) <= limits[0] + 1
    assert sum(not box.children for box in shown) <= limits[1]


def test_diff_marks_the_edits():
    a = cut("u", 1, leaf("a"), leaf("b"))
    b = cut("u", 2, leaf("a"), cut("v", 2, leaf("b"), leaf("c")))
    diff = tree_diff(*map(Tree.from_nested, (a, b)), feature_ranges={"u": 4, "v": 4})
    shown = texts(TreeDiffDisplay(diff).plot(names=("$old", "$new$")))
    marks = sorted(text for text in shown if text.startswith("#"))
    assert marks == ["#0 threshold moved", "#0 threshold moved", "#1 added", "#2 added"]
    assert "+ 4 nodes, 2 edited" in " ".join(
        texts(TreeDiffDisplay(diff).plot(max_depth=0))
    )


def test_letters_come_from_the_fonts_that_the_user_lists():
    import matplotlib

    # matplotlib ships both fonts, and only the second has circled letters.
    model = Tree.from_nested(cut("\u24b7" * 60, 1, leaf("\u24b6"), leaf("line\nbreak")))
    with matplotlib.rc_context({"font.family": ["DejaVu Sans", "STIXGeneral"]}):
        # A missing glyph would warn.
        assert_tidy_tree(TreeDiffDisplay(tree_diff(model, model, cost="unit")).plot())


def test_bars_and_histograms(evaluations):
    display = FeatureUsageDisplay.from_estimator(evaluations["large"], max_features=7)
    bars = sorted(display.ax_.patches, key=lambda bar: bar.get_y())
    assert [bar.get_width() for bar in bars] == display.usage["frequency"][:7].tolist()
    assert "top 7 of 300" in display.ax_.get_xlabel()

    display = CutPointDisplay.from_estimator(evaluations["small"], features=NAMES[0])
    (ax,) = display.axes_
    heights, edges, _ = ax.patches[0].get_data()
    assert heights[(edges[1:] > 0.35) & (edges[:-1] < 0.45)].sum() == pytest.approx(1)
    assert edges[0] < 0.1 < 0.9 < edges[-1]
    assert ax.lines[0].get_xdata() == pytest.approx([0.4], abs=0.02)


def test_pairwise_matrix(evaluations):
    evaluation = evaluations["multiway"]
    display = PairwiseDisplay.from_estimator(evaluation)
    assert_tidy_chart(display.figure_)
    labels = [int(text.get_text()) for text in display.ax_.get_yticklabels()]
    drawn = display.im_.get_array()[labels.index(2), labels.index(3)]
    assert drawn == pytest.approx(evaluation.pairwise_["adjusted_region"][2, 3])
    assert np.isfinite(display.matrix).all()  # only the drawn copy loses its diagonal


def test_pairwise_matrix_in_the_given_order():
    X, y = planted(0, 200)
    models = [tree(max_depth=depth).fit(X, y) for depth in (1, 6, 1, 6)]
    assert PairwiseDisplay.from_estimator(models, X).order.tolist() != [0, 1, 2, 3]
    display = PairwiseDisplay.from_estimator(models, X, keep_order=True)
    assert [text.get_text() for text in display.ax_.get_yticklabels()] == list("0123")
    assert display.im_.get_array()[0, 2] == 1


def test_tradeoff():
    search = GridSearchCV(
        tree(),
        {"max_depth": [1, 2, 6]},
        scoring={"$a_$": "accuracy", "firm": make_stability_scorer(n_resamples=2)},
        refit=MostStableWithin("$a_$", "firm"),
        cv=2,
    )
    with pytest.raises(NotFittedError):
        TradeoffDisplay.from_estimator(search)
    display = TradeoffDisplay.from_estimator(search.fit(*planted(0, 200)))
    assert_tidy_chart(display.figure_)
    results = search.cv_results_
    points = np.column_stack([results["mean_test_firm"], results["mean_test_$a_$"]])
    _, front, chosen = (line.get_xydata() for line in display.ax_.lines)
    assert np.array_equal(front, points[pareto_front(results, "$a_$", "firm")])
    assert np.array_equal(chosen, points[[search.best_index_]])


def test_perturbation(evaluations):
    evaluation = evaluations["small"]
    display = PerturbationDisplay.from_estimator(evaluation)
    assert_tidy_chart(display.figure_)
    curve, *marks = (line.get_xydata() for line in display.ax_.lines)
    expected = [evaluation.summary_[key][1] for key in ("min", "mean", "max")]
    assert [mark[1, 1] for mark in marks] == pytest.approx(expected)
    assert [np.interp(m[1, 0], *curve.T) for m in marks] == pytest.approx(expected)


def test_learners():
    learners = {"_deep $\\x$": tree(), NAMES[2]: tree(max_depth=2)}
    X, y = planted(0, 200)
    options = {"train_sizes": [0.7, 0.5], "n_splits": 3}
    display = StabilityCurveDisplay.from_estimator(learners, X, y, **options)
    assert_tidy_chart(display.figure_)
    assert display.ax_.get_legend().get_texts()[0].get_text() == "_deep $\\x$"
    assert np.array_equal(
        display.ax_.lines[0].get_ydata(), display.table["mean"][[2, 0]]
    )

    for measure in ("adjusted_region", "edit_distance"):
        options = {"n_repeats": 3, "measure": measure}
        display = ComparisonDisplay.from_estimators(learners, X, y, **options)
        assert_tidy_chart(display.figure_)
        assert display.ax_.get_yticklabels()[0].get_text().startswith("a$b$c")
        table = display.comparison.table
        top = display.ax_.collections[0].get_segments()[0]
        assert top.tolist() == [[table["ci_low"][1], 0], [table["ci_high"][1], 0]]


def test_bad_arguments(evaluations):
    small = evaluations["small"]
    usage, scores = feature_usage(small), {"mean_test_a": [1], "mean_test_b": [1]}
    for call, message in [
        (lambda: TreeStabilityDisplay.from_estimator(tree()), "fitted StabilityCV"),
        (lambda: TreeStabilityDisplay.from_estimator(small, max_depth=-1), "max_depth"),
        (lambda: TreeDiffDisplay(small).plot(), "result of tree_diff"),
        (lambda: FeatureUsageDisplay({}).plot(), "result of feature_usage"),
        (lambda: FeatureUsageDisplay(usage).plot("left"), "ax must be"),
        (lambda: CutPointDisplay(usage).plot(features=["age"]), "features must"),
        (lambda: CutPointDisplay(usage).plot(plt.gca(), features=NAMES[::2]), "1 Axes"),
        (lambda: PairwiseDisplay([[1, 2]]).plot(), "square"),
        (lambda: PairwiseDisplay(np.eye(2), order=[2]).plot(), "order must"),
        (lambda: TradeoffDisplay(scores, "a", "b", chosen=1).plot(), "chosen must"),
        (lambda: PerturbationDisplay(small).plot(), "perturbation_curve"),
        (lambda: StabilityCurveDisplay(small).plot(), "stability_curve"),
        (lambda: ComparisonDisplay(small).plot(), "compare_stability"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_only_none_and_all_are_0_and_100_percent():
    shares = [0, 0.001, 0.5, 0.999, 1]
    assert list(map(percent, shares)) == ["0%", "<1%", "50%", ">99%", "100%"]


WITHOUT_MATPLOTLIB = """
import sys
sys.modules["matplotlib"] = None
from sklearn.tree import DecisionTreeClassifier
from sklearn_treestab import StabilityCV, display
rows = [[k] for k in range(20)], [k > 9 for k in range(20)]
evaluation = StabilityCV(DecisionTreeClassifier(), n_repeats=3).fit(*rows)
print(display.stability_report(evaluation).to_html().count("<h2>"))
display.TreeStabilityDisplay.from_estimator(evaluation)
"""


def test_without_matplotlib():
    command = [sys.executable, "-c", WITHOUT_MATPLOTLIB]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.stdout.strip() == "6"
    assert "ImportError: Plots need matplotlib, which is the 'plot'" in result.stderr


def test_a_diff_marks_the_leaf_whose_rate_moved():
    X = np.repeat([[0], [1]], 100, axis=0)
    a, b = (
        tree().fit(X, np.tile(np.arange(100), 2) < np.repeat([bad, 10], 100))
        for bad in (2, 45)
    )
    texts = [one.get_text() for one in TreeDiffDisplay.from_estimators(a, b).ax_.texts]
    assert "rate moved" in texts
    (moved,) = (text for text in texts if "->" in text)
    assert " ".join(moved.split()).endswith("rate of class True 2.0% -> 45.0%")
    assert not any(",\n" in text for text in texts)
