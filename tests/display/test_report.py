import html
import re

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

from sklearn_treestab import StabilityCV
from sklearn_treestab.display import stability_report
from sklearn_treestab.display._report._html import numbers
from sklearn_treestab.inspection import rule_stability, split_stability
from tests.display.common import LABELS, NAMES
from tests.inspection.common import Fragile, evaluate, planted, tree

SECTIONS = ["tree", "rules", "tests", "features", "measures"]


def read(evaluation):
    page = stability_report(evaluation).to_html()
    text = html.unescape(re.sub("<[^>]*>", "", page[page.index("<body>") :]))
    assert not re.search(r"\bnan\b", page)
    return re.findall("<h2>The (.*?)</h2>", page), text


def test_the_page_states_the_tables_numbers():
    evaluation = evaluate(
        tree(max_depth=3), *planted(0, 300), n_repeats=4, measures=None
    )
    sections, text = read(evaluation)
    assert sections == SECTIONS
    mean, low, high = (evaluation.summary_[k][0] for k in ("mean", "ci_low", "ci_high"))
    opening = text[: text.index("This is the tree")]
    assert f"score {mean:.2f} (95% interval {low:.2f} to {high:.2f})" in opening
    assert f"same label to {evaluation.summary_['mean'][3]:.0%} of rows" in opening
    assert "share no training rows" in opening
    splits, rules = split_stability(evaluation), rule_stability(evaluation)
    count, firm = evaluation.estimator_.get_n_leaves() - 1, splits["recurrence"] >= 0.9
    assert f"{count} tests, of which {firm.sum()} recur" in opening
    for test, share in zip(splits["test"], splits["recurrence"], strict=True):
        assert f"{test} recurs in {share:.0%}" in text
    places = [text.index(f"If {rule} then") for rule in rules["rule"]]
    assert places == sorted(places)


def test_verdicts(evaluations):
    X, _ = planted(0, 200)
    clean = evaluate(tree(), X, X.strong > 40, n_repeats=3)
    assert "in very similar ways" in read(clean)[1]
    assert "cannot be told from chance" in read(evaluations["large"])[1]
    text = read(evaluate(tree(), *planted(0, 90), cv=3, measures="agreement"))[1]
    assert "None of the measures below is corrected for chance" in text
    assert "share 50% of their training rows" in text


@pytest.mark.parametrize(
    ("model", "measures", "expected", "phrase"),
    [
        (DecisionTreeRegressor(max_depth=2), "all", SECTIONS, "Prediction shifts by"),
        (
            tree(min_samples_split=999),
            None,
            ["tree", "rules", *SECTIONS[3:]],
            "no tests",
        ),
        (RandomForestClassifier(2), "agreement", ["measures"], "not a single tree"),
        (make_pipeline(PCA(2), tree()), None, ["rules", "measures"], "step 'pca'"),
    ],
    ids=["regression", "one leaf", "forest", "pca"],
)
def test_other_models(model, measures, expected, phrase):
    sections, text = read(evaluate(model, *planted(0, 80), cv=2, measures=measures))
    assert sections == expected
    assert phrase in text


def test_failed_fit_on_all_rows():
    with pytest.warns(FitFailedWarning):
        sections, text = read(evaluate(Fragile(), *planted(0, 100), cv=3))
    assert sections == ["measures"]
    assert "fit on all rows failed" in text


def test_saving_and_notebooks(evaluations, tmp_path):
    report = stability_report(evaluations["small"], title="</title><script>")
    report.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page == report.to_html()
    for markup in (page, report._repr_html_()):
        assert not re.search("<script|<img", markup)
        assert all(html.escape(name) in markup for name in (NAMES[0], *LABELS))
    style = re.search("<style>(.*)</style>", report._repr_html_(), re.DOTALL)[1]
    selectors = ",".join(re.findall(r"([^{}]+)\{", style)).split(",")
    assert all(selector.strip().startswith(".treestab") for selector in selectors)


def test_large_trees_are_cut_short(evaluations):
    page = stability_report(evaluations["large"]).to_html()
    assert len(page) < 500_000
    assert "rule_stability lists all 250." in page


def test_bad_arguments(evaluations):
    with pytest.raises(NotFittedError):
        stability_report(StabilityCV(tree()))
    with pytest.raises(TypeError, match="title must"):
        stability_report(evaluations["small"], title=None)
    with pytest.raises(TypeError, match="path must"):
        stability_report(evaluations["small"]).save(3)


@pytest.mark.parametrize("ends", [(0.1, 0.2), (1e9 + 1, 1e9 + 2), (-3e-9, 2e-9)])
def test_the_ends_of_a_range_stay_apart(ends):
    written = np.array(numbers(*ends), dtype=float)
    assert written == pytest.approx(ends, rel=0, abs=(ends[1] - ends[0]) / 20)
