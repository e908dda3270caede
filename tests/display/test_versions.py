"""What the pages make of a version's names, columns and categories."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sklearn_treestab import AnchoredTreeClassifier, Tree, as_tree
from sklearn_treestab.display import change_report, stability_report
from sklearn_treestab.inspection import change_test, split_significance
from tests.display.common import loans, text_of
from tests.inspection.common import evaluate, tree


def homes(seed):
    """Add a category, and three columns that no model may use."""
    X, y = loans(seed, 600, worst=0.6)
    X["home"] = np.where(X.debt > 50, "rent", "own")
    return X.assign(opened=pd.Timestamp("2025"), leak=y == "bad", tags=[[1]] * 600), y


def model(learner, numbers=("income", "age")):
    encoder = OneHotEncoder(handle_unknown="ignore")
    steps = make_column_transformer((encoder, ["home"]), ("passthrough", list(numbers)))
    return make_pipeline(steps, learner)


def page(*arguments, n_refits=2, **options):
    return text_of(change_report(*arguments, n_refits=n_refits, **options))


OLD, NEW, NEXT = map(homes, range(3))
LIVE = model(tree(max_depth=2)).fit(*OLD)
LEAF = int(as_tree(LIVE).apply(OLD[0])[0])
NAMED = as_tree(LIVE).annotate(names={LEAF: "<i>Core"}, version="Q1", note="Approved")
STORED = Tree.from_json(NAMED.to_json())


def test_ids_names_versions_and_digests():
    update = AnchoredTreeClassifier(STORED, change_cost=np.inf).fit(*NEW)
    after = as_tree(update).annotate(version="Q2")
    text = page(STORED, after)
    assert "The old version is Q1: Approved The new version is Q2." in text
    assert "updated from the old one" in text
    assert text.partition("The two trees")[2].count(f'leaf {LEAF} "<i>Core"') == 2
    assert (text.count(STORED.digest), text.count(after.digest)) == (2, 1)
    assert "JSON is not that of the old one" in page(after, after)
    assert "from the old one" in page(LIVE, AnchoredTreeClassifier(LIVE).fit(*NEW))
    text = text_of(stability_report(evaluate(update, *NEW, n_repeats=1)))
    assert text.count(f'leaf {LEAF} "<i>Core"') == 2
    assert STORED.digest in text


@pytest.mark.parametrize(
    "after",
    [
        model(tree(max_depth=3)),
        model(LogisticRegression()),
        AnchoredTreeClassifier(STORED, tree(max_depth=3)),
    ],
    ids=["tree", "linear", "anchored"],
)
def test_ignored_columns_change_nothing(after):
    after.fit(*NEW)
    X, y = NEXT
    wide, narrow = (
        page(STORED, after, rows, y, top_share=0.2).partition("The record")[0]
        for rows in (X, X[["age", "home", "income"]])
    )
    assert wide == narrow
    assert "two refits differ on" in wide
    assert "leak" not in wide


def test_an_ignored_column_is_no_rival_of_a_split():
    X, y = OLD[0].assign(noise=np.random.default_rng(0).random(600)), OLD[1]
    wide, narrow = (
        split_significance(model(tree(max_depth=2)).fit(rows, y), rows, y)["pvalue"]
        for rows in (X, X[["home", "income", "age"]])
    )
    assert wide == pytest.approx(narrow)


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas])
def test_both_spellings_of_a_category_are_named(container):
    X = NEXT[0].drop(columns="tags").replace({"home": {"rent": "Rent "}})
    note = "Column 'home' of X has 'Rent ' for 'rent'"
    text = page(STORED, LIVE, container(X))
    assert (text.count(note), "concerns only" in text) == (1, False)
    refit = model(LogisticRegression()).fit(X, NEXT[1])
    assert "concerns only the old version" in page(STORED, refit, container(X))
    assert "spellings" not in page(STORED, LIVE, NEXT[0])


def test_spellings_of_a_boosters_own_categories_and_of_fresh_rows():
    X = NEXT[0].replace({"home": {"rent": "RENT"}})
    evaluation = evaluate(LIVE, *OLD, n_repeats=1, fit={"X_eval": X})
    assert "X_eval has 'RENT' for 'rent'" in text_of(stability_report(evaluation))
    booster = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=2, verbose=-1)
    booster.fit(OLD[0][["home"]].astype("category"), OLD[1])
    text = page(booster, booster, X[["home"]].astype("category"))
    assert "'RENT' for 'rent'" in text


def test_columns_that_enter_and_leave_and_the_rate_of_the_tests_old_sample():
    old = model(LogisticRegression(), ["age", "income"]).fit(*OLD)
    new = model(LogisticRegression(), ["debt", "income"]).fit(*NEW)
    test = change_test(old, *OLD, *NEW, n_permutations=19)
    # A column enters even if it is constant in the rows given.
    text = page(
        old,
        new,
        NEXT[0].assign(debt=1),
        NEXT[1],
        test=test,
        pos_label="good",
        n_refits=0,
    )
    assert "debt enters the model. age leaves the model." in text
    then, now = (np.mean(y == "good") for _, y in (OLD, NEXT))
    assert f"rate of good was {then:.1%} and is now {now:.1%}" in text
    assert f"{test.columns['column'][0]} 0% → 0% {test.columns['psi'][0]:.3f}" in text
