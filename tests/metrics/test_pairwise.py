import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_wine
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, cohen_kappa_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab import pairwise_stability, region_compatibility
from sklearn_treestab.metrics import labeled_region_compatibility, pairwise_regions
from sklearn_treestab.tree import as_trees, leaf_ids

X, CODES = load_wine(return_X_y=True)
Y = np.array(["red", "amber", "white"])[CODES]
WEIGHTS = [None, np.random.default_rng(0).integers(4, size=len(Y))]


def tree(rows=slice(None), depth=2):
    return DecisionTreeClassifier(max_depth=depth, random_state=0).fit(X[rows], Y[rows])


def between(a, b, measure, rows=X, **params):
    return pairwise_stability([a, b], rows, measure=measure, **params)[0, 1]


@pytest.mark.parametrize("w", WEIGHTS)
def test_classifiers_are_aligned_by_label(w):
    a, b = tree(Y != "amber"), tree(Y != "white")
    labels = a.predict(X), b.predict(X)
    classes = ["amber", "red", "white"]
    shares = [
        [dict(zip(m.classes_, row, strict=True)) for row in m.predict_proba(X)]
        for m in (a, b)
    ]
    gaps = [
        sum(abs(p.get(c, 0) - q.get(c, 0)) for c in classes) / 2
        for p, q in zip(*shares, strict=True)
    ]
    for measure, expected in {
        "agreement": accuracy_score(*labels, sample_weight=w),
        "adjusted_agreement": cohen_kappa_score(*labels, sample_weight=w),
        "probability_distance": np.average(gaps, weights=w),
        "labeled_region_compatibility": labeled_region_compatibility(
            a.apply(X), b.apply(X), *labels, sample_weight=w
        ),
    }.items():
        assert between(a, b, measure, sample_weight=w) == pytest.approx(expected)


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
@pytest.mark.parametrize("weighted", [False, True])
def test_regressors_agree_by_lins_concordance(scale, weighted):
    rows, y = load_diabetes(return_X_y=True)
    w = np.arange(len(y)) % 3 if weighted else None
    models = [
        DecisionTreeRegressor(max_depth=3).fit(rows[k::2], y[k::2]) for k in (0, 1)
    ]
    p, q = (model.predict(rows) for model in models)
    (var_p, cov), (_, var_q) = np.cov(p, q, aweights=w, ddof=0)
    expected = 2 * cov / (var_p + var_q + np.average(p - q, weights=w) ** 2)
    for model in models:
        model.tree_.value[:] *= scale
    value = between(*models, "agreement", rows, sample_weight=w)
    assert value == pytest.approx(expected)


def test_constant_predictions_are_no_evidence():
    stump = DecisionTreeClassifier(ccp_alpha=9).fit(X, Y)
    flat = DecisionTreeRegressor(ccp_alpha=9).fit(X, CODES * 0.1)
    assert between(stump, stump, "agreement") == 1
    assert between(stump, stump, "adjusted_agreement") == 0
    assert between(stump, stump, "adjusted_region") == 0
    assert between(flat, flat, "agreement") == 0


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(4, max_depth=2),
        BaggingClassifier(n_estimators=4, max_features=3),
        AdaBoostClassifier(n_estimators=4),
        GradientBoostingClassifier(n_estimators=2),
    ],
    ids=repr,
)
def test_an_ensemble_stands_for_its_members(model, container):
    rows = container(X)
    model.set_params(random_state=0)
    model = make_pipeline(StandardScaler(with_mean=False), model).fit(rows, Y)
    assert np.array_equal(
        pairwise_stability(model, rows, n_jobs=2),
        pairwise_regions(leaf_ids(model, rows)),
    )
    assert pairwise_stability(model, rows, measure="agreement") == pytest.approx(
        pairwise_stability(as_trees(model), rows, measure="agreement")
    )


def test_probabilities_of_forest_members():
    forest = RandomForestClassifier(3, max_depth=2, random_state=0).fit(X, Y)
    whole, listed = (
        pairwise_stability(models, X, measure="probability_distance")
        for models in (forest, forest.estimators_)
    )
    assert whole == pytest.approx(listed)


def test_regions_work_behind_any_step():
    model = make_pipeline(PCA(2), DecisionTreeClassifier(max_depth=2)).fit(X, Y)
    leaves = model[-1].apply(model[0].transform(X))
    expected = region_compatibility(leaves, tree().apply(X))
    assert between(model, tree(), "region_compatibility") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (RandomForestClassifier(2), "is an ensemble"),
        (GaussianNB(), "has no trees"),
        (make_pipeline(StandardScaler(), LogisticRegression()), "has no trees"),
    ],
)
def test_other_models_keep_the_prediction_measures(model, cause):
    model.fit(X, Y)
    assert between(model, model, "agreement") == 1
    with pytest.raises(ValueError, match=f"{cause}.*These apply: .*agreement"):
        between(model, model, "adjusted_region")


def test_bad_input():
    regressor = DecisionTreeRegressor().fit(X, CODES)
    for error, message, call in [
        (
            NotFittedError,
            r"models\[1\]",
            {"models": [tree(), DecisionTreeClassifier()]},
        ),
        (TypeError, "list of fitted models", {"models": tree()}),
        (ValueError, "models is empty", {"models": []}),
        (ValueError, "X has no rows", {"X": X[:0]}),
        (ValueError, "features", {"X": X[:, :3]}),
        (ValueError, "y and X differ", {"y": Y[:5]}),
        (ValueError, "needs y", {"measure": "region_agreement"}),
        (ValueError, "mixes", {"models": [tree(), regressor], "measure": "agreement"}),
        (
            ValueError,
            "is for classification",
            {"models": [regressor] * 2, "measure": "adjusted_agreement"},
        ),
    ]:
        with pytest.raises(error, match=message):
            pairwise_stability(**{"models": [tree(), tree()], "X": X} | call)
