import html
import re

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from sklearn_treestab import (
    MostStableWithin,
    StabilityCV,
    as_tree,
    make_stability_scorer,
)
from sklearn_treestab.display import stability_report
from sklearn_treestab.display._report._page import numbers
from sklearn_treestab.inspection import (
    rule_stability,
    split_significance,
    split_stability,
)
from tests.display.common import LABELS, NAMES, loans, text_of
from tests.inspection.common import Fragile, evaluate, planted, tree

SECTIONS = ["tree", "rules", "splits", "features", "measures", "record"]


def read(evaluation, **options):
    report = stability_report(evaluation, **options)
    return re.findall("<h2>The (.*?)</h2>", report.to_html()), text_of(report)


def test_the_page_states_the_tables_numbers():
    X, y = planted(0, 300)
    evaluation = evaluate(tree(max_depth=3), X, y, n_repeats=4, measures=None)
    sections, text = read(evaluation)
    assert sections == SECTIONS
    summary = pd.DataFrame(evaluation.summary_).set_index("measure")
    mean, low, high = summary.loc["adjusted_region", ["mean", "ci_low", "ci_high"]]
    opening = text[: text.index("This is the tree")]
    figure = f"{mean:.3f} by adjusted_region (95% interval {low:.3f} to {high:.3f})."
    assert opening.startswith(
        f"Stability report Stability of DecisionTreeClassifier: {figure}"
    )
    assert figure in " ".join(evaluation.summary().split())
    assert "agreement" not in opening
    assert "Next, rely on the splits below" in opening
    assert f"accuracy {evaluation.cv_results_['test_score'].mean():.3f}" in opening
    assert "share no training rows" in text
    assert as_tree(evaluation.estimator_).digest in text
    splits, rules = split_stability(evaluation), rule_stability(evaluation)
    verdicts = split_significance(evaluation.estimator_, X, y)
    real = np.isin(splits["node"], verdicts["node"][verdicts["real"]])
    count, firm = evaluation.estimator_.get_n_leaves() - 1, splits["recurrence"] >= 0.9
    assert f"{count} splits, of which {real.sum()} are real" in opening
    assert f"Of the real ones, {(real & firm).sum()} recur" in opening
    for split, is_real, share in zip(
        splits["test"], real, splits["recurrence"], strict=True
    ):
        verdict = "real" if is_real else "not shown to be real"
        assert f"{split} {verdict} · recurs in {share:.0%}" in text
    places = [
        text.index(f"leaf {node} If {rule} then")
        for node, rule in zip(rules["node"], rules["rule"], strict=True)
    ]
    assert places == sorted(places)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_rare_class_is_shown_by_its_observed_rates(class_weight):
    X, y = loans(0)
    model = tree(max_leaf_nodes=3, class_weight=class_weight)
    evaluation = evaluate(model, X, y, n_repeats=3, measures=None, scoring="roc_auc")
    text, leaves = read(evaluation)[1], evaluation.estimator_.apply(X)
    for size, rate in (y == "bad").groupby(leaves).agg(["size", "mean"]).to_numpy():
        (shown,) = re.findall(rf"{size:,.0f} rows · match \S+ · ([\d.]+)% bad \[", text)
        assert float(shown) == pytest.approx(100 * rate, abs=0.05)
    assert f"roc_auc {evaluation.cv_results_['test_score'].mean():.3f}" in text
    assert f"loan, 1,500 rows: good {np.mean(y == 'good'):.1%}" in text
    # Labels that are all the same agree perfectly, which must not pass for stability.
    assert (
        ("equal labels say little" not in text)
        == ("Label holds" in text)
        == bool(class_weight)
    )


def test_the_record_is_whole():
    X, y = loans(0, 400)
    steps = [(f"scaler{k}", StandardScaler()) for k in range(12)]
    model = Pipeline([*steps, ("tree", tree(max_depth=1, ccp_alpha=1.25e-05))])
    fit = {"groups": np.arange(400) // 4}
    text = read(evaluate(model, X, y, fit=fit, n_repeats=3))[1]
    for key, value in model[-1].get_params().items():
        assert f"{key}={value!r}" in text
    assert "Step scaler11 StandardScaler()" in text
    assert "100 groups" in text
    assert f"scikit-learn {sklearn.__version__}" in text
    assert re.search(r"Written \d{4}-\d\d-\d\d", text)
    assert f"commonest class has accuracy {np.mean(y == 'good'):.3f}" in text


def test_the_search_that_chose_the_model():
    X, y = loans(0, 600)
    search = GridSearchCV(tree(), {"max_depth": [9, 2]}, scoring="roc_auc", cv=2)
    with pytest.raises(TypeError, match="search must be a fitted search"):
        read(evaluate(tree(max_depth=1), X, y, cv=2), search=search)
    text = read(evaluate(search.fit(X, y).best_estimator_, X, y, cv=2), search=search)[
        1
    ]
    assert f"Candidate roc_auc max_depth=2 (chosen) {search.best_score_:.3f}" in text
    assert "not the search's choice" not in text
    text = read(evaluate(tree(max_depth=1), X, y, cv=2), search=search)[1]
    assert "not the search's choice: max_depth is 1, not 2" in text
    assert "search" in read(evaluate(search, X, y, cv=2))[0]


def test_candidates_within_noise_of_the_choice_are_marked():
    X, y = planted(0, 600)
    search = GridSearchCV(
        tree(max_depth=1),
        {"min_samples_split": [2, 3]},  # the same tree
        scoring={"score": "accuracy", "stability": make_stability_scorer()},
        refit=MostStableWithin("score", "stability"),
        cv=3,
    ).fit(X, y)
    text = read(evaluate(search.best_estimator_, X, y, cv=2), search=search)[1]
    assert "min_samples_split=2 (chosen)" in text
    assert "min_samples_split=3 (within noise)" in text


def test_verdicts(evaluations):
    X, _ = planted(0, 200)
    clean = evaluate(tree(), X, X.strong > 40, n_repeats=3)
    assert "1 split, of which 1 is real" in read(clean)[1]
    text = read(evaluations["large"])[1]
    assert "249 splits, and none is shown to be real" in text
    text = read(evaluate(tree(), *planted(0, 90), cv=3, measures="agreement"))[1]
    assert "Likeness of overlapping fits" in text
    assert "share 50% of their training rows" in text


@pytest.mark.parametrize(
    ("model", "measures", "expected", "phrase"),
    [
        (DecisionTreeRegressor(max_depth=2), "all", SECTIONS, "Prediction shifts by"),
        (
            tree(min_samples_split=999),
            None,
            ["tree", "rules", *SECTIONS[3:]],
            "no splits",
        ),
        (
            RandomForestClassifier(2),
            "agreement",
            ["drivers", "rows that move most", *SECTIONS[4:]],
            "all the refits",
        ),
        (make_pipeline(PCA(2), tree()), None, ["rules", *SECTIONS[4:]], "step 'pca'"),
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
    assert sections == SECTIONS[4:]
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


def test_a_page_says_what_is_weighted():
    X, y = loans(0, 600)
    weights = np.where(y == "good", 5.0, 1.0)
    model = tree(max_depth=1)
    fit = {"sample_weight": weights}
    text = read(evaluate(model, X, y, n_repeats=1, fit=fit))[1]
    plain, weighted = (np.average(y == "good", weights=w) for w in (None, weights))
    assert "Scores are not weighted." in text
    assert f"accuracy {plain:.3f}, or {weighted:.3f} with the weights" in text
    assert "Rows (share of weight) Observed, weighted" in text
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        assert (
            "not weighted" not in read(evaluate(model, X, y, n_repeats=1, fit=fit))[1]
        )


def test_a_page_says_why_a_leaf_has_the_label_of_few_of_its_rows():
    model = tree(max_depth=1, class_weight={"bad": 2})
    model = FixedThresholdClassifier(model, threshold=0.2, pos_label="bad")
    assert (
        "labels follow the class weights and a threshold of 0.2 on the probability of "
        "bad; the rates do not."
    ) in read(evaluate(model, *loans(0, 600), n_repeats=1))[1]


def test_where_labels_say_nothing_the_verdict_gives_the_spread_of_rates():
    X, y = loans(0, 600)
    model = tree(max_depth=2, min_samples_leaf=60)
    evaluation = evaluate(model, X, y, n_repeats=2, measures="rank_agreement")
    bad = np.array([one.predict_proba(X)[:, 0] for one in evaluation.estimators_])
    opening = read(evaluation)[1].partition("This is the tree")[0]
    assert (
        f"probability of bad is {bad.mean():.1%}, with a standard deviation of "
        f"{100 * bad.std(axis=0, ddof=1).mean():.2g} points"
    ) in opening
    assert f"{evaluation.summary_['mean'][0]:.3f} by rank_agreement" in opening


def test_a_doubt_about_the_verdicts_stands_on_the_page():
    fit = {"groups": np.arange(600) % 4}
    evaluation = evaluate(tree(max_depth=1), *loans(0, 600), n_repeats=1, fit=fit)
    with pytest.warns(UserWarning, match="only 4 groups"):
        assert "With only 4 groups the verdicts say nothing" in read(evaluation)[1]


def test_rounded_thresholds():
    X = pd.DataFrame({"debt": np.repeat([0.312, 0.587], 20)})
    evaluation = evaluate(tree(), X, X.debt > 0.5, n_repeats=1)
    assert "debt <= 0.449" in read(evaluation)[1]
    text = read(evaluation, rounded=True)[1]
    assert "debt <= 0.449" not in text
    assert text.count("debt <= 0.4 (rounded)") == 3


def test_a_departure_from_what_the_search_held_fixed():
    X, y = loans(0, 300)
    search = GridSearchCV(tree(), {"max_depth": [1]}, cv=2).fit(X, y)
    evaluation = evaluate(tree(max_depth=1, class_weight="balanced"), X, y, n_repeats=1)
    text = read(evaluation, search=search)[1]
    assert "search's choice: class_weight is 'balanced', not None." in text
