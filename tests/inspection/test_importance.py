"""Which drivers hold: against scikit-learn, and on data with known drivers."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression, RidgeClassifier
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab import StabilityCV
from sklearn_treestab.display import ImportanceStabilityDisplay
from sklearn_treestab.inspection import importance_stability

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1200, 5))
X[:, :2] = X[:, :2] > 0
TARGET = 2 * X[:, 0] + 1.5 * X[:, 1] + X[:, 2] + RNG.normal(size=len(X))
Y = np.where(TARGET > 1.75, "bad", "good")
TREE = DecisionTreeClassifier(max_depth=4, random_state=0)


def evaluate(model=TREE, X=X, y=Y, cv=None, **params):
    repeats = 5 if cv is None else None
    options = {"measures": "agreement", "scoring": False, "n_repeats": repeats}
    return StabilityCV(model, cv=cv, **options).fit(X, y, **params)


def holding(evaluation, **options):
    table = importance_stability(evaluation, **options).features
    return set(table["feature"][table["holds"]])


def by_name(result, key="importance"):
    return dict(zip(result.features["feature"], result.features[key], strict=True))


@pytest.fixture(scope="module")
def evaluation():
    return evaluate()


@pytest.mark.parametrize(
    "model", [HistGradientBoostingClassifier(max_iter=10), RidgeClassifier()]
)
def test_drivers_hold_and_noise_does_not(model):
    assert holding(evaluate(model)) == {"x0", "x1", "x2"}


def test_own_importances_mislead_and_give_no_verdict():
    y = X[:, 0] + X[:, 1] + np.random.default_rng(1).logistic(0, 0.6, len(X)) > 1
    forests = evaluate(RandomForestClassifier(8, random_state=0), y=y)
    own = importance_stability(forests, method="model")
    assert set(own.features["feature"][:3]) == {"x2", "x3", "x4"}
    assert "holds" not in own.features
    assert "no driver can be said to hold" in str(own)
    assert holding(forests) == {"x0", "x1"}


def test_importances_are_those_of_scikit_learn():
    fitted = evaluate(LinearRegression(), y=TARGET, X_eval=X, y_eval=TARGET)
    peer = permutation_importance(fitted.estimator_, X, TARGET, random_state=0)
    default, named = (
        by_name(importance_stability(fitted, scoring=score)) for score in (None, "r2")
    )
    assert default == pytest.approx(named)
    ours = [default[f"x{k}"] for k in range(5)]
    assert ours == pytest.approx(peer.importances_mean, abs=0.04)


def test_probabilities_are_scored_as_brier_scores(evaluation):
    def skill(model, X, y):
        errors = (model.predict_proba(X)[:, 0] - (y == "bad")) ** 2
        return 1 - errors.mean() / np.var(Y == "bad")

    assert importance_stability(evaluation).importances == pytest.approx(
        importance_stability(evaluation, scoring=skill).importances
    )


def test_the_table_and_the_number_follow_from_the_importances(evaluation):
    result = importance_stability(evaluation, top_k=4)
    ranks, table = stats.rankdata(-result.importances, axis=1), result.features
    assert table["importance"] == pytest.approx(result.importances.mean(axis=0))
    assert (np.diff(table["importance"]) <= 0).all()
    assert table["rank_max"].tolist() == ranks.max(axis=0).tolist()
    in_top = (ranks <= 4) & (result.importances > 0)
    assert table["top_share"].tolist() == in_top.mean(axis=0).tolist()
    pairs = np.where(in_top, ranks, 5).reshape(5, 2, -1)
    expected = np.mean([np.corrcoef(pair)[0, 1] for pair in pairs])
    assert result.rank_stability == pytest.approx(expected)
    low, high = result.rank_stability_interval
    assert low < expected < high
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_a_model_that_uses_nothing_has_no_drivers():
    stump = DecisionTreeClassifier(min_impurity_decrease=1)
    for method in ("permutation", "model"):
        result = importance_stability(evaluate(stump), method=method)
        assert result.rank_stability == 0
        assert not result.features["top_share"].any()
    assert "none holds" in str(importance_stability(evaluate(stump)))


def test_memorised_rows_are_left_out():
    noise = np.random.default_rng(1).integers(0, 2, len(X))
    leaky = [
        (train, np.arange(len(X)))
        for train, _ in ShuffleSplit(4, random_state=0).split(X)
    ]
    assert not holding(evaluate(DecisionTreeClassifier(), y=noise, cv=leaky))


def test_groups_count_as_one_observation_each():
    """A dozen customers, each repeated, are little evidence, however many rows."""
    rng, groups = np.random.default_rng(0), np.arange(1200) // 100
    false = 0
    for _ in range(8):
        rows, y = rng.normal(size=(12, 1))[groups], rng.normal(size=12)[groups]
        fitted = evaluate(LinearRegression(), rows, y, groups=groups)
        false += importance_stability(fitted).features["pvalue"][0] <= 0.05
    assert false <= 1


def test_weights_choose_the_rows_that_count():
    first = np.arange(len(X)) < 600
    y = np.where(first, X[:, 3], X[:, 4])
    assert holding(evaluate(LinearRegression(), y=y)) == {"x3", "x4"}
    for weights in (first * 1.0, first + 1e-9):
        rows = {"X_eval": X, "y_eval": y, "sample_weight_eval": weights}
        assert holding(evaluate(LinearRegression(), y=y, **rows)) == {"x3"}


def plain_score(model, X, y):
    return -np.mean((model.predict(X) - y) ** 2)


def test_a_plain_scorer_follows_the_weights():
    first = np.arange(len(X)) < 600
    y = np.where(first, X[:, 3], X[:, 4])
    fitted = StabilityCV(LinearRegression(), n_repeats=3)
    fitted.fit(X, y, sample_weight=np.where(first, 9, 1))
    plain, named = (
        importance_stability(fitted, scoring=scoring).features["importance"]
        for scoring in (plain_score, "neg_mean_squared_error")
    )
    assert plain == pytest.approx(named, abs=0.05)


@pytest.mark.parametrize("scoring", [None, plain_score])
def test_a_row_of_weight_0_counts_nowhere(scoring):
    weights = np.arange(len(X)) % 3
    kept, y = weights > 0, np.where(weights > 0, TARGET, 1e6)
    with_zeros, without = (
        importance_stability(
            StabilityCV(LinearRegression(), n_repeats=3).fit(
                X[rows], y[rows], sample_weight=weights[rows]
            ),
            scoring=scoring,
        ).features
        for rows in (slice(None), kept)
    )
    for key in ("importance", "pvalue"):
        assert with_zeros[key] == pytest.approx(without[key])


def test_containers_agree_and_are_left_alone(evaluation, container):
    before = X.copy()
    result = importance_stability(evaluate(X=container(X)))
    assert result.importances == pytest.approx(
        importance_stability(evaluation).importances
    )
    assert np.array_equal(X, before)


def test_unnamed_frames_and_lists_agree(evaluation):
    expected = importance_stability(evaluation).importances
    for rows in (pd.DataFrame(X, columns=[4, 3, 2, 1, 0]), X.tolist()):
        assert importance_stability(evaluate(X=rows)).importances == pytest.approx(
            expected
        )


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_one_hot_columns_count_as_their_column(library):
    region = np.array(["north", "south", "east"])[np.digitize(X[:, 2], [-0.5, 0.5])]
    frame = library({"flag": X[:, 0], "region": region.tolist(), "id": X[:, 3]})
    steps = make_column_transformer(
        (OneHotEncoder(), ["region"]), (StandardScaler(), ["id", "flag"])
    )
    fitted = evaluate(make_pipeline(steps, TREE), frame)
    table = importance_stability(fitted).features
    assert table["feature"].tolist() == ["flag", "region", "id"]
    assert table["holds"][:2].all()
    own = np.mean([one[-1].feature_importances_ for one in fitted.estimators_], axis=0)
    assert by_name(importance_stability(fitted, method="model")) == pytest.approx(
        {"region": own[:3].sum(), "id": own[3], "flag": own[4]}
    )


class TossesACoin(DecisionTreeRegressor):
    """Breaks ties between splits differently on each sample."""

    def fit(self, X, y):
        self.random_state = int(abs(y.sum()) * 1000)
        return super().fit(X, y)


def test_correlated_features_trade_places_and_hold_together():
    frame = pd.DataFrame({"pay": X[:, 2], "debt": X[:, 3], "age": X[:, 4]})
    frame["income"] = np.exp(frame["pay"])
    y = (X[:, 2] > 0) + 2.0 * (X[:, 3] > 0) + X[:, 0]
    fitted = evaluate(TossesACoin(max_leaf_nodes=3), frame, y)
    result = importance_stability(fitted)
    (first,), (second,), (correlation,), (share,) = result.trades.values()
    assert {first, second} == {"pay", "income"}
    assert correlation == pytest.approx(stats.spearmanr(frame.pay, frame.income)[0])
    assert share == (np.diff(result.importances[:, 1:3]) > 0).mean()
    assert "trade places" in str(result)
    assert holding(fitted) == {"debt"}
    assert holding(fitted, feature_groups={"both": ["pay", 3]}) == {"debt", "both"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gain"}, "method must be"),
        ({"top_k": 0}, "top_k must be"),
        ({"alpha": 1}, "alpha must be"),
        ({"max_rows": 1}, "max_rows must be"),
        ({"scoring": ["accuracy"]}, "scoring must be"),
        ({"scoring": "accuracy", "method": "model"}, "does not use scoring"),
        ({"scoring": lambda *_: np.nan}, "not finite"),
        ({"feature_groups": ["x0"]}, "feature_groups must be"),
        ({"feature_groups": {"a": ["x9"]}}, r"feature_groups\['a'\]"),
        ({"feature_groups": {"a": [0], "b": ["x0"]}}, r"feature_groups\['b'\]"),
        ({"feature_groups": {"x1": [0]}}, "same name"),
    ],
)
def test_bad_arguments(evaluation, options, message):
    with pytest.raises(ValueError, match=message):
        importance_stability(evaluation, **options)


def test_what_has_no_own_importances_is_pointed_to_permutation():
    for model in (RidgeClassifier(), make_pipeline(PCA(), TREE)):
        with pytest.raises(ValueError, match="Use method='permutation'"):
            importance_stability(evaluate(model), method="model")


def test_the_display_draws_the_result(evaluation):
    pytest.importorskip("matplotlib")
    display = ImportanceStabilityDisplay.from_estimator(evaluation, max_features=4)
    table = display.result.features
    bars = sorted(display.ax_.patches, key=lambda bar: bar.get_y())
    assert [bar.get_width() for bar in bars] == table["importance"][:4].tolist()
    colours = [bar.get_facecolor() == bars[0].get_facecolor() for bar in bars]
    assert colours == table["holds"][:4].tolist() == [True, True, True, False]
    assert len(display.ax_.collections[0].get_offsets()) == 4 * 10
    with pytest.raises(TypeError, match="result must be"):
        ImportanceStabilityDisplay(table).plot()
