"""The change report, and the rows that change, for models other than single trees."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression

from sklearn_treestab import AnchoredClassifier
from sklearn_treestab.display import change_report
from sklearn_treestab.inspection import changed_rows
from sklearn_treestab.inspection._change._drivers import concentrations, drivers
from sklearn_treestab.inspection._change._flips import by_chance
from sklearn_treestab.inspection._change._performance import has_class_weights
from sklearn_treestab.inspection._change._predictions import Predictions
from sklearn_treestab.metrics._decisions import Decision
from sklearn_treestab.tree._read._model import ModelView
from tests.display.common import loans, text_of
from tests.inspection.common import tree

OLD, NEW, NEXT = (
    (X, 1 * (y == "bad")) for X, y in (loans(0), loans(1, worst=0.6), loans(2, 1000))
)


def learner(name):
    if name == "linear":
        return LogisticRegression()
    if name == "forest":
        return RandomForestClassifier(5, max_depth=4, random_state=0)
    if name == "histogram":
        return HistGradientBoostingClassifier(max_iter=5)
    library = pytest.importorskip(name.split()[0])
    if name == "catboost":
        quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
        return library.CatBoostClassifier(5, **quiet)
    if "lightgbm" in name:
        return library.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1)
    return library.XGBClassifier(n_estimators=5, n_jobs=1)


@pytest.mark.parametrize(
    "name",
    [
        *("linear", "forest", "histogram", "catboost"),
        *("lightgbm", "xgboost", "lightgbm native", "xgboost native"),
    ],
)
def test_flips_are_those_of_the_models_own_scores(name):
    X, y = NEXT[0].set_axis([f"loan {k}" for k in range(1000)]), NEXT[1]
    models = [learner(name).fit(*rows) for rows in (OLD, NEW)]
    old, new = (model.predict_proba(X)[:, 1] >= 0.15 for model in models)
    if "native" in name:
        models = [m.booster_ if "gbm" in name else m.get_booster() for m in models]
    table = changed_rows(*models, X[X.columns[::-1]], threshold=0.15)
    assert set(table["index"]) == set(X.index[old != new]) != set()
    assert table["after"].tolist() == new[table["row"]].tolist()
    assert (np.diff(abs(table["score_after"] - table["score_before"])) <= 0).all()
    text = text_of(change_report(*models, X, y, threshold=0.15, n_refits=2))
    assert f"newly selected {np.sum(new & ~old)} " in text
    assert f"no longer selected {np.sum(old & ~new)} " in text
    assert ("chance alone would change" in text) != ("native" in name)
    assert "The drivers" in text


@pytest.mark.parametrize("weights", [None, "balanced"])
def test_an_anchored_blend_is_refitted_as_its_plain_learner(weights):
    old = LogisticRegression(class_weight=weights).fit(*OLD)
    new = AnchoredClassifier(old).fit(*NEW, seen=False)
    pages = [
        text_of(change_report(old, after, *NEXT, top_share=0.2, n_refits=2))
        for after in (new, old)
    ]
    blend, plain = (re.search(r"two refits differ on \S+", page)[0] for page in pages)
    assert blend == plain
    assert has_class_weights(ModelView(new)) == bool(weights)


def test_changed_rows_of_values_in_any_container():
    X = pd.DataFrame({"u": [0.0, 1, 2, 3]}, index=pd.date_range("2025", periods=4))
    old, new = (LinearRegression().fit(X, X.u * slope) for slope in (1, 1.1))
    # The old predictions have a standard deviation of 1.12.
    assert list(changed_rows(old, new, X)["index"]) == list(X.index[[3, 2]])
    table = changed_rows(old, new, pl.from_pandas(X), tolerance=0.05)
    assert table["index"].tolist() == [3, 2, 1]
    assert table["after"] == pytest.approx([3.3, 2.2, 1.1])
    assert changed_rows(old, new, X, sample_weight=[1, 1, 1, 0])["row"].tolist() == [
        2,
        1,
    ]
    assert not len(changed_rows(old, new, X, top_share=0.5)["row"])
    rows = sparse.csr_array(X.to_numpy())
    old, new = (LinearRegression().fit(rows, X.u * slope) for slope in (1, 1.1))
    assert "50% move in value" in text_of(change_report(old, new, rows))


def test_a_linear_models_drivers_are_its_coefficients():
    X = pd.DataFrame(np.random.default_rng(0).random((2000, 3)), columns=list("uvw"))
    old, new = (LinearRegression().fit(X, X @ c) for c in ([3, 1, 0], [1, 1, 2]))
    table = (
        pd.DataFrame(drivers(Predictions(old, new, X))).set_index("name").sort_index()
    )
    assert table.before.tolist() == pytest.approx([0.75, 0.25, 0], abs=0.02)
    assert table.after.tolist() == pytest.approx([0.25, 0.25, 0.5], abs=0.02)


def test_rules_find_planted_flips_and_no_others():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.integers(18, 60, 2000), "u": rng.random(2000)})
    X["home"] = rng.choice(["own", "rent", None], 2000)
    model = tree().fit(X[["u"]], X.u > 0.5)
    both = Predictions(model, model, X)
    columns = {"column": np.arange(3), "name": X.columns.to_numpy(object)}
    columns |= {"total": np.ones(3)}
    planted = ((X.age <= 30) & (X.home == "rent")).to_numpy()
    (rule,) = concentrations(both, {"up": planted}, columns)
    assert set(rule["rule"].split(" and ")) == {"age <= 30", "home = rent"}
    assert (rule["n_rows"], rule["rate"], rule["share"]) == (planted.sum(), 1, 1)
    luck = {k: rng.random(2000) < 0.1 for k in range(40)}
    assert len(concentrations(both, luck, columns)) <= 2


def test_flips_by_chance_are_those_of_independent_samples():
    fits = [LogisticRegression().fit(*loans(seed)) for seed in range(12)]
    (X, y), decision = loans(99), Decision(top_share=0.2)
    pairs = [Predictions(*fits[k : k + 2], X, y, decision=decision) for k in range(11)]
    truth = np.mean([both.flipped.mean() for both in pairs])
    for training in (None, loans(1)):
        assert 0.6 < by_chance(pairs[0], training, 8)["share"] / truth < 1.6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 0.2, "top_share": 0.2}, "not both"),
        ({"threshold": 20}, "threshold must"),
        ({"pos_label": "bad"}, "pos_label must be one of [0, 1]"),
        ({"y": np.arange(1000) % 3, "top_share": 0.2}, "Name its class as pos_label"),
        ({"n_refits": 1}, "n_refits must"),
        ({"training": NEW[0]}, "training must be (X, y)"),
        ({"training": (NEW[0], NEXT[1])}, "differ"),
        ({"groups": [1, 2]}, "groups and X differ"),
    ],
)
def test_bad_input(options, message):
    model = LogisticRegression().fit(*OLD)
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        change_report(model, model, NEXT[0], **options)
