"""The features of ensembles, against walks through scikit-learn's own arrays."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    BaggingRegressor,
    GradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from sklearn_treestab import StabilityCV
from sklearn_treestab.display import CutPointDisplay, FeatureUsageDisplay
from sklearn_treestab.inspection import feature_usage, split_stability
from sklearn_treestab.metrics import set_stability

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 6))
NOISE = RNG.normal(size=300)
Y = 3 * (X[:, 0] > 0.5) + X[:, 1] + 0.3 * NOISE


def evaluate(model, X=X, y=Y):
    return StabilityCV(model, measures="feature_stability", n_repeats=3).fit(X, y)


@pytest.fixture(scope="module")
def forests():
    return evaluate(RandomForestRegressor(4, max_depth=3, random_state=0))


def shares_met(forest, depth=99):
    shares = np.zeros((len(forest), X.shape[1]))
    for row, tree in zip(shares, (member.tree_ for member in forest), strict=True):
        stack, weights = [(0, [])], tree.weighted_n_node_samples
        while stack:
            node, above = stack.pop()
            if tree.children_left[node] < 0:
                row[list(set(above[:depth]))] += weights[node] / weights[0]
            else:
                sides = tree.children_left[node], tree.children_right[node]
                stack += [(side, [*above, tree.feature[node]]) for side in sides]
    return shares


def test_usage_counts_every_member(forests):
    table = pd.DataFrame(feature_usage(forests)).set_index("feature").sort_index()
    shares = np.concatenate([shares_met(one) for one in forests.estimators_])
    assert table["reach"].to_numpy() == pytest.approx(shares.mean(axis=0))
    assert table["frequency"].to_numpy() == pytest.approx((shares > 0).mean(axis=0))
    trees = [member.tree_ for one in forests.estimators_ for member in one]
    thresholds = np.concatenate([tree.threshold[tree.feature == 1] for tree in trees])
    assert table["cuts"]["x1"].tolist() == sorted(thresholds)
    assert "stand_ins" not in table


@pytest.mark.parametrize("depth", [2, None])
def test_feature_stability_is_nogueiras_formula_on_the_shares(forests, depth):
    shares = np.array([shares_met(one, depth).mean(0) for one in forests.estimators_])
    options = {"measure": "feature_stability", "max_depth": depth}
    assert set_stability(forests.estimators_, X, **options) == pytest.approx(
        1 - shares.var(axis=0, ddof=1).mean() / shares.var()
    )


def test_ensembles_of_one_stump_score_as_the_stumps_do():
    bags = [
        BaggingRegressor(DecisionTreeRegressor(max_depth=1), 1).fit(X, X[:, k])
        for k in (0, 0, 0, 1)
    ]
    stumps = [bag.estimators_[0] for bag in bags]
    assert set_stability(bags, X, measure="feature_stability") == pytest.approx(
        set_stability(stumps, X, measure="feature_stability")
    )
    with pytest.raises(ValueError, match="models of one kind"):
        set_stability([bags[0], stumps[0]], X, measure="feature_stability")


def test_signal_is_steadier_than_noise(forests):
    assert forests.summary_["mean"][0] > 0.9
    assert evaluate(forests.estimator, y=NOISE).summary_["mean"][0] < 0.4
    with pytest.raises(ValueError, match="not a single tree"):
        split_stability(forests)


def test_boosters_behind_pipelines_speak_in_the_users_units():
    frame = pd.DataFrame(
        {"age": 40 + 10 * X[:, 0], "sex": np.where(X[:, 1] > 0, *"fm")}
    )
    steps = make_column_transformer(
        (OneHotEncoder(), ["sex"]), (StandardScaler(), ["age"])
    )
    booster = GradientBoostingRegressor(n_estimators=3, max_depth=1)
    table = feature_usage(evaluate(make_pipeline(steps, booster), frame))
    assert table["feature"].tolist() == ["age", "sex"]
    assert np.median(table["cuts"][0]) == pytest.approx(45, abs=0.5)


def test_plots(forests):
    pytest.importorskip("matplotlib")
    legend = FeatureUsageDisplay.from_estimator(forests).ax_.get_legend()
    assert legend.get_texts()[0].get_text() == "in the full-data ensemble"
    (panel,) = CutPointDisplay.from_estimator(forests, features="x0").axes_
    assert len(panel.patches) == 2
    for histogram in panel.patches:
        heights, edges, _ = histogram.get_data()
        assert heights.sum() == pytest.approx(1)
        assert edges[heights.argmax()] == pytest.approx(0.5, abs=0.15)
