"""The report on a model without one tree says what the inspections found."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline

from sklearn_treestab import StabilityCV
from sklearn_treestab.display import stability_report
from sklearn_treestab.inspection import importance_stability, row_instability
from tests.display.common import LABELS, NAMES, text_of

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(300, 3)), columns=NAMES)
TARGET = X[NAMES[0]] + 0.5 * RNG.normal(size=300)
Y = np.where(TARGET > 0.5, *LABELS)


def evaluate(model, X=X, y=Y, **params):
    return StabilityCV(model, n_repeats=3).fit(X, y, **params)


@pytest.fixture(scope="module")
def forests():
    return evaluate(RandomForestClassifier(5, random_state=0))


def test_verdict_drivers_and_rows(forests):
    report = stability_report(forests)
    text, rows = text_of(report), row_instability(forests, held_out=True)
    assert f"Of 3 features, 1 holds across the refits: {NAMES[0]}." in text
    assert " ".join(forests.headline().split()).partition(" Next,")[0] in text
    importance = importance_stability(forests).features["importance"][0]
    assert f"{NAMES[0]} holds {importance:.3f}" in text
    spread = rows["probability_std"]
    assert f"standard deviation of {np.median(spread):.2g};" in text
    assert f"another label {spread.argmax()} {LABELS[0]}" in text
    assert "<script" not in report.to_html()
    assert "<img" not in report.to_html()


def test_given_importances_are_shown_with_their_caveat(forests):
    own = importance_stability(forests, method="model")
    text = text_of(stability_report(forests, importance=own))
    assert "no driver can be said to hold" in text
    assert "p-value" not in text
    with pytest.raises(TypeError, match="importance must be"):
        stability_report(forests, importance=own.features)


def test_rows_of_weight_zero_are_not_listed():
    weights = (np.arange(300) >= 290) + 0.0
    fresh = {"X_eval": X, "sample_weight_eval": weights}
    forests = evaluate(RandomForestRegressor(3, random_state=0), y=TARGET, **fresh)
    page = stability_report(forests).to_html()
    assert page.count('data-label="Row"') == 10
    assert "position in X_eval" in page


@pytest.mark.parametrize(
    ("model", "phrase"),
    [
        (HistGradientBoostingClassifier(max_iter=3), "the probability of the median"),
        (RidgeClassifier(), "Some refit gives another label to"),
    ],
)
def test_other_models(model, phrase):
    text = text_of(stability_report(evaluate(model)))
    assert phrase in text
    assert f"across the refits: {NAMES[0]}" in text


def test_texts_have_rows_but_no_drivers():
    texts = np.where(TARGET > 0, "late again", "paid").tolist()
    model = make_pipeline(CountVectorizer(), RandomForestClassifier(2, random_state=0))
    text = text_of(stability_report(evaluate(model, texts)))
    assert "The drivers are left out." in text
    assert "The rows that move most" in text
