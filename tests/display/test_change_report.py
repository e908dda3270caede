import hashlib
import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import brier_score_loss, f1_score, make_scorer, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from sklearn_treestab import AnchoredTreeClassifier, Tree, as_tree
from sklearn_treestab.display import change_report
from sklearn_treestab.display._report._change_trees import TreeChanges
from sklearn_treestab.inspection import change_test
from sklearn_treestab.inspection._change._performance import Performance, nodes_of
from sklearn_treestab.inspection._change._predictions import Predictions
from sklearn_treestab.inspection._change._versions import Versions
from tests.display.common import LABELS, NAMES, loans, text_of
from tests.inspection.common import tree
from tests.trees import chain, cut, leaf

OLD, NEW, NEXT = loans(0), loans(1, worst=0.45), loans(2, worst=0.45)
BEFORE, AFTER = (tree(max_depth=2, min_samples_leaf=99).fit(*s) for s in (OLD, NEW))


def nested(spec):
    return Tree.from_nested(spec, feature_names=["u", "v", "w"])


def versions_of(*arguments):
    both = Predictions(*arguments)
    return Versions(both, [nodes_of(view) for view in both.views])


def changes_of(a, b, X=None, y=None, weights=None):
    versions = versions_of(a, b, X, y, weights)
    return TreeChanges(
        versions, None if y is None else Performance(versions.both)
    ).changes


def kinds(a, b):
    return changes_of(a, b)["kind"].tolist()


def test_each_change_gets_its_own_rows_and_gain():
    left, right = cut("v", 5, leaf(0), leaf(1)), cut("w", 5, leaf(1), leaf(0))
    a = nested(cut("u", 5, left, right))
    b = nested(cut("u", 6, cut("v", 5, leaf(0), leaf(0)), leaf(1)))
    X = np.array([[1, 1, 1], [1, 9, 1], [1, 9, 1], [5.5, 1, 1], [9, 1, 1], [9, 1, 9]])
    y, weights = [0, 0, 0, 1, 1, 1], [1, 1, 2, 4, 1, 1]
    changes = changes_of(a, b, X, y, weights)
    assert changes["kind"].tolist() == ["threshold moved", "pruned", "label changed"]
    assert changes["n_rows"].tolist() == [1, 2, 2]
    assert changes["gain"][:, 0] == pytest.approx([-0.4, 0.1, 0.3])
    # The rows of the relabelled leaf stay in it, so they change no rule.
    moves = versions_of(a, b, X, y, weights).moves()
    assert moves["share"] == pytest.approx([0.4, 0.1, 0.1])
    text = text_of(change_report(a, b, X, y, sample_weight=weights))
    assert "keeps 1 of 3 splits: 1 threshold moved, 1 subtree pruned, 1 label" in text
    assert "60% change rule and 80% get another label" in text
    assert (
        "u > 5 and w > 5 leaf 6: predict class 0 u > 6 leaf 4: predict class 1" in text
    )
    # Three rows have u > 5, and the moved threshold has taken one of them.
    assert "2 (20%) of 3 there" in text


@given(st.integers(0, 2**16), st.integers(1, 4))
def test_gains_add_up_and_match_a_walk_of_each_row(seed, depth):
    rng = np.random.default_rng(seed)
    X = rng.integers(4, size=(40, 2)).astype(float)
    noise = rng.normal(size=(3, 40))
    *targets, y = 2 * X[:, 0] + X[:, 1] + noise
    a, b = (DecisionTreeRegressor(max_depth=depth).fit(X, t) for t in targets)
    saved = (a.predict(X) - y) ** 2 - (b.predict(X) - y) ** 2
    expected = {}
    for row, own in zip(X, saved, strict=True):
        i = j = 0
        while a.tree_.feature[i] == b.tree_.feature[j] >= 0:
            value = row[a.tree_.feature[i]]
            left = value <= a.tree_.threshold[i]
            if left != (value <= b.tree_.threshold[j]):
                break
            side = "children_left" if left else "children_right"
            i, j = getattr(a.tree_, side)[i], getattr(b.tree_, side)[j]
        expected[i] = expected.get(i, 0) + own / 40
    changes = changes_of(a, b, X, y)
    assert changes["gain"][:, 0] == pytest.approx(
        [expected.get(i, 0) for i in changes["old"]]
    )
    assert changes["gain"][:, 0].sum() == pytest.approx(saved.mean())
    interval = stats.ttest_1samp(saved, 0).confidence_interval()
    loss = Performance(Predictions(a, b, X, y)).loss
    assert [loss.gain, loss.low, loss.high] == pytest.approx([saved.mean(), *interval])


def test_categories_and_missing_values():
    def split(*branches, labels="ab", **routes):
        children = [leaf(label) for label in labels]
        return nested(
            {"feature": "u", "branches": branches, "children": children} | routes
        )

    a = split(["x"], ["y", "z"], missing=0)
    assert kinds(a, split(["z", "y", "new"], ["x"], labels="ba", missing=1)) == []
    assert kinds(a, split(["x", "y"], ["z"])) == ["replaced"]
    X = pd.DataFrame({"u": ["x", "y", None]})
    b = split(["x"], ["y", "z"], missing=1)
    changes = changes_of(a, b, X)
    assert (changes["kind"].tolist(), changes["n_rows"][0]) == (["routing changed"], 1)
    assert "missing" in text_of(change_report(a, b, X))


def test_the_page_states_what_scikit_learn_measures():
    X, y = NEXT
    result = change_test(BEFORE, *OLD, *NEW, n_permutations=19)
    text = text_of(change_report(BEFORE, AFTER, X, y, test=result))
    opening = text[: text.index("The performance")]
    old, new = (model.predict_proba(X)[:, 0] for model in (BEFORE, AFTER))
    areas = (roc_auc_score(y == "bad", p) for p in (old, new))
    assert "roc_auc goes from {:.3f} to {:.3f}".format(*areas) in opening
    losses = (brier_score_loss(y == "bad", p) for p in (old, new))
    assert "Brier score goes from {:.4g} to {:.4g}".format(*losses) in opening
    assert "The new version does better" in opening
    assert f"{np.mean(abs(new - old) > 0.02):.0%} move in probability" in opening
    assert result.verdict in opening
    worst = new == new.max()
    rate = np.mean(y[worst] == "bad")
    assert f"{new.max():.1%} probability of bad · {worst.sum()} rows · " in text
    assert f"{worst.sum()} rows · observed {rate:.1%} bad [" in text
    assert hashlib.sha256(as_tree(AFTER).to_json().encode()).hexdigest() in text
    assert "flatters it" not in opening
    assert "“after” was fitted on" in text_of(change_report(BEFORE, AFTER, *NEW))


def test_a_rate_that_moves_under_one_label_is_a_change():
    X = np.repeat([[0], [1]], 100, axis=0)
    a, b = (tree().fit(X, np.arange(200) < bad) for bad in (2, 45))
    text = text_of(change_report(a, b, X))
    assert "keeps 1 of 1 split: 1 rate moved" in text
    assert "predict class False 2.0% probability of class True" in text
    assert "predict class False 45.0% probability of class True" in text
    assert "Nothing changed" in text_of(change_report(a, a, X))


def test_json_pipelines_and_containers_give_one_page():
    def page(a, b, X, y):
        return text_of(change_report(a, b, X, y)).split("The record")[0]

    X, y = NEXT
    expected = page(BEFORE, AFTER, X, y)
    stored = (Tree.from_json(as_tree(model).to_json()) for model in (BEFORE, AFTER))
    assert page(*stored, pl.from_pandas(X[X.columns[::-1]]), y.tolist()) == expected
    scaled = make_pipeline(StandardScaler(), tree(max_depth=2, min_samples_leaf=99))
    assert "Nothing changed" in page(BEFORE, scaled.fit(*OLD), X, y)


def test_an_anchored_update_gives_its_reasons():
    X, y = NEW[0], np.where(NEW[0].age > 70, "bad", NEW[1])
    after = AnchoredTreeClassifier(BEFORE).fit(X, y)
    done = pd.DataFrame(after.changes_).query("action != 'kept'")
    text = text_of(change_report(BEFORE, after, X, y))
    assert len(done)
    assert all(f"{loss:.4g}" in text for loss in done.loss_saved)
    assert "The update" not in text_of(change_report(AFTER, after))


def test_format_1_compares_labels_alone():
    path = Path(__file__).parents[1] / "stored" / "tree-format-1.json"
    stored = Tree.from_json(path.read_text(encoding="utf-8"))
    assert "same rules and labels" in text_of(change_report(stored, stored))
    labels_only = Tree.from_nested(as_tree(BEFORE).to_nested())
    text = text_of(change_report(labels_only, AFTER, *NEXT, scoring="roc_auc"))
    area = roc_auc_score(NEXT[1], AFTER.predict_proba(NEXT[0])[:, 1])
    assert f"roc_auc - {area:.3f} -" in text
    assert f"error rate goes from {1 - BEFORE.score(*NEXT):.4g}" in text


def test_a_new_class_and_other_scorers():
    X, y = NEXT[0], np.where(NEXT[0].age > 70, "closed", NEXT[1])
    after = tree(max_depth=2).fit(X, y)
    scoring = {"macro f1": make_scorer(f1_score, average="macro", pos_label=None)}
    scores = (f1_score(y, m.predict(X), average="macro") for m in (BEFORE, after))
    text = text_of(change_report(BEFORE, after, X, y, scoring=scoring))
    assert "macro f1 goes from {:.3f} to {:.3f}".format(*scores) in text


def test_text_stays_text_and_depth_is_no_limit():
    a, b = (Tree.from_nested(cut(n, 1, *map(leaf, LABELS))) for n in NAMES[:2])
    X = pd.DataFrame(np.eye(2) * 2, columns=NAMES[:2])
    page = change_report(a, b, X, LABELS, names=LABELS, title=NAMES[0]).to_html()
    assert not re.search("<script|<img", page)
    assert all(text in html.unescape(page) for text in (*NAMES[:2], *LABELS))
    deep = change_report(*(Tree.from_nested(chain(depth)) for depth in (1500, 1400)))
    assert len(deep.to_html()) < 100_000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"before": tree()}, "before is not fitted"),
        (
            {"after": RandomForestClassifier(2).fit(*NEW), "X": None, "y": None},
            "Pass X",
        ),
        ({"after": DecisionTreeRegressor().fit(NEW[0], NEW[0].age)}, "regression tree"),
        ({"after": tree(max_depth=1).fit(NEW[0], NEW[1] == "bad")}, "after has labels"),
        ({"X": None}, "need X"),
        ({"X": NEXT[0][:0], "y": []}, "X has no rows"),
        ({"y": NEXT[1][1:]}, "y and X differ"),
        ({"y": NEXT[1] == "bad"}, "y has labels"),
        ({"y": None, "scoring": "roc_auc"}, "scoring needs"),
        ({"scoring": "auc"}, "no scorer"),
        ({"sample_weight": -1}, "negative"),
        ({"test": 0.03}, "result of change_test"),
        ({"names": "ab"}, "two titles"),
    ],
)
def test_bad_input(change, message):
    arguments = {"before": BEFORE, "after": AFTER, "X": NEXT[0], "y": NEXT[1]}
    with pytest.raises((ValueError, TypeError, NotFittedError), match=message):
        change_report(**arguments | change)
