import gc
import pickle
import warnings

import numpy as np
import pytest
from sklearn import config_context
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_diabetes, make_classification
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.exceptions import NotFittedError, UnsetMetadataPassedError
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from sklearn_treestab import (
    MostStableWithin,
    ReplicatedEstimator,
    adjusted_region_score,
    make_stability_scorer,
    pairwise_stability,
)
from sklearn_treestab.metrics._registry import MEASURES
from sklearn_treestab.model_selection import _refit, make_tradeoff_scorer, pareto_front
from tests.model_selection.common import IRIS, Spy, X, Y, tree

GRID = {"max_depth": [1, 2, None]}
WEIGHTS = np.arange(len(Y)) % 4 + 0.5
SCORER = make_stability_scorer()


def test_the_score_is_the_mean_against_clones_on_bootstraps_of_the_fold(fits):
    model = Spy(min_samples_leaf=12, min_samples_split=30, random_state=3)
    model.fit(np.delete(X, np.s_[::4], 0), np.delete(Y, np.s_[::4]))
    score = SCORER(model, X[::4], Y[::4])
    _, *clones = fits
    assert len(clones) == 4
    for fit in clones:
        assert sorted(fit["y"]) == sorted(Y[::4])
        assert set(map(tuple, fit["X"])) < set(map(tuple, X[::4]))
        params = fit["model"].get_params()
        assert (params["min_samples_leaf"], params["min_samples_split"]) == (4, 10)
        assert params["random_state"] == 3
    leaves = [fit["model"].apply(X[::4]) for fit in fits]
    assert score == pytest.approx(
        np.mean([adjusted_region_score(leaves[0], other) for other in leaves[1:]])
    )
    assert model.min_samples_leaf == 12


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(10, min_samples_leaf=20),
        RandomForestClassifier(2, min_samples_leaf=20, bootstrap=False),
        BaggingClassifier(tree(min_samples_leaf=20), max_samples=0.5),
        AdaBoostClassifier(tree(min_samples_leaf=20), n_estimators=2),
        GradientBoostingClassifier(n_estimators=2, min_samples_leaf=20, subsample=0.5),
        make_pipeline(StandardScaler(), tree(min_samples_leaf=20)),
        ms.GridSearchCV(tree(), {"min_samples_leaf": [20]}),
    ],
    ids=lambda model: type(model).__name__,
)
def test_row_counts_are_scaled_in_any_model(model):
    params = _refit._scaled_template(model.fit(X, Y), 30).get_params()
    assert [v for key, v in params.items() if key.endswith("min_samples_leaf")] == [4]


def test_a_model_that_hides_its_size_gets_a_warning():
    model = VotingClassifier([("tree", tree(min_samples_leaf=5))]).fit(X, Y)
    with pytest.warns(UserWarning, match="cannot be scaled.*ReplicatedEstimator"):
        make_stability_scorer("agreement")(model, X, Y)


def test_large_leaves_are_stable_on_iris():
    assert (
        ms.cross_val_score(tree(min_samples_leaf=20), X, Y, scoring=SCORER).mean() > 0.6
    )


@pytest.mark.parametrize("wrap", [lambda model: model, ReplicatedEstimator])
def test_one_leaf_scores_zero(wrap):
    assert SCORER(wrap(tree(ccp_alpha=1.0)).fit(X, Y), X, Y) == 0


def test_a_warning_when_only_the_model_splits():
    with pytest.warns(UserWarning, match="none of its clones"):
        assert SCORER(tree().fit(X, Y), X[::5], ["one class"] * 30) == pytest.approx(0)


@pytest.mark.parametrize(
    "name", [name for name, row in MEASURES.items() if "held_out" not in row.needs]
)
@pytest.mark.parametrize("wrap", [lambda model: model, ReplicatedEstimator])
def test_greater_is_better_for_every_measure(name, wrap):
    rng = np.random.default_rng(0)
    rows = rng.random((300, 4))
    rows[:, 0] = rng.integers(2, size=300)
    scorer = make_stability_scorer(name)
    clear, noise = (
        scorer(wrap(tree()).fit(rows[:200], y[:200]), rows[200:], y[200:])
        for y in (rows[:, 0] > 0.5, rng.random(300) > 0.5)
    )
    assert clear == pytest.approx(1 if MEASURES[name].greater_is_better else 0)
    assert noise < clear


def test_a_fold_may_lack_a_class():
    rows = [*range(10), *range(140, 150)]
    scorer = make_stability_scorer("probability_distance")
    assert scorer(tree().fit(X, Y), X[rows], Y[rows]) == pytest.approx(0)


@pytest.mark.parametrize("random_state", [None, np.random.RandomState(0), 5])
def test_every_candidate_gets_the_same_resamples(fits, random_state):
    scorer = make_stability_scorer(n_resamples=1, random_state=random_state)
    for depth in (2, 3):
        scorer(Spy(max_depth=depth).fit(X, Y), X, Y)
    assert np.array_equal(fits[1]["X"], fits[3]["X"])


def test_scorers_in_one_search_share_their_clones(fits):
    scoring = {
        "regions": make_stability_scorer(),
        "labels": make_stability_scorer("agreement", n_resamples=6),
        "blend": make_tradeoff_scorer(),
    }
    together = ms.cross_validate(Spy(random_state=0), X, Y, scoring=scoring, cv=3)
    assert len(fits) == 3 * (1 + 6)
    for name, scorer in scoring.items():
        alone = ms.cross_val_score(tree(), X, Y, scoring=scorer, cv=3)
        assert np.array_equal(alone, together[f"test_{name}"])


def test_shared_clones_are_never_stale_and_do_not_outlive_their_model():
    model, y = tree(), Y.copy()
    SCORER(model.fit(X, y), X, y)
    model.set_params(max_depth=2).fit(X, y)
    assert SCORER(model, X, y) == SCORER(tree(max_depth=2).fit(X, Y), X, y)
    y[::2] = y[0]
    assert SCORER(model, X, y) == SCORER(tree(max_depth=2).fit(X, Y), X, y)
    gc.collect()
    held = len(_refit._LATEST)
    del model
    assert len(_refit._LATEST) == held - 1


def scores_by(tool, scoring, n_jobs):
    options = {"scoring": scoring, "n_jobs": n_jobs, "cv": 3, "error_score": "raise"}
    if tool == "cross_val_score":
        return ms.cross_val_score(tree(), X, Y, **options)
    if tool == "validation_curve":
        grid = {"param_name": "max_depth", "param_range": [1, 3]}
        return np.ravel(ms.validation_curve(tree(), X, Y, **grid, **options))
    if tool == "learning_curve":
        sizes = {"train_sizes": [0.5, 1.0], "shuffle": True, "random_state": 0}
        return np.ravel(ms.learning_curve(tree(), X, Y, **sizes, **options)[1:])
    if tool == "cross_validate":
        results = ms.cross_validate(tree(), X, Y, **options)
    else:
        if tool != "GridSearchCV":
            options["random_state"] = 0
        if tool == "RandomizedSearchCV":
            options["n_iter"] = 2
        search = getattr(ms, tool)(tree(), GRID, refit=False, **options)
        results = search.fit(X, Y).cv_results_
    return np.ravel([results[key] for key in results if "test_" in key])


TAKE_DICTS = ["GridSearchCV", "RandomizedSearchCV", "cross_validate"]
TAKE_ONE = [
    "HalvingGridSearchCV",
    "cross_val_score",
    "validation_curve",
    "learning_curve",
]


@pytest.mark.parametrize(
    ("tool", "scoring"),
    [(t, s) for t in TAKE_DICTS + TAKE_ONE for s in (SCORER, make_tradeoff_scorer())]
    + [(tool, {"accuracy": "accuracy", "stability": SCORER}) for tool in TAKE_DICTS],
)
def test_in_every_tool_in_parallel_and_after_pickling(tool, scoring):
    serial = scores_by(tool, scoring, None)
    assert np.isfinite(serial).all()
    assert len(set(serial)) > 1
    assert np.array_equal(
        scores_by(tool, pickle.loads(pickle.dumps(scoring)), 2), serial
    )


def test_containers_give_the_same_score(container):
    scores = ms.cross_val_score(tree(), container(X), list(Y), scoring=SCORER)
    assert scores == pytest.approx(ms.cross_val_score(tree(), X, Y, scoring=SCORER))


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_weights_reach_the_measure_and_the_clones(fits, routing, in_pipeline):
    weights = WEIGHTS * (np.arange(len(Y)) % 5 > 0)
    with config_context(enable_metadata_routing=routing):
        model, scaler = (
            Spy(random_state=0),
            StandardScaler(with_mean=False, with_std=False),
        )
        if routing:
            model.set_fit_request(sample_weight=True)
            scaler.set_fit_request(sample_weight=False)
        model = (make_pipeline(scaler, model) if in_pipeline else model).fit(X, Y)
        score = SCORER(model, X, Y, sample_weight=weights)
    models = [fit["model"] for fit in fits]
    matrix = pairwise_stability(models, X, sample_weight=weights)
    assert score == pytest.approx(matrix[0, 1:].mean())
    known = {(*row, w) for row, w in zip(X, weights, strict=True) if w}
    for fit in fits[1:]:
        assert {(*r, w) for r, w in zip(fit["X"], fit["weights"], strict=True)} <= known


@pytest.mark.filterwarnings("ignore:The model was fitted with sample_weight")
@pytest.mark.parametrize("make", [make_stability_scorer, make_tradeoff_scorer])
@pytest.mark.parametrize("in_dict", [False, True])
@pytest.mark.parametrize("routing", [False, True])
def test_a_search_hands_over_weights(make, in_dict, routing):
    train, test = np.arange(0, 150, 2), np.arange(1, 150, 2)
    with config_context(enable_metadata_routing=routing):
        scorer, model = make(), tree()
        if routing:
            scorer = pickle.loads(
                pickle.dumps(scorer.set_score_request(sample_weight=True))
            )
            model.set_fit_request(sample_weight=True)
        scoring = {"score": scorer} if in_dict else scorer
        search = ms.GridSearchCV(
            model, {}, scoring=scoring, cv=[(train, test)], refit=False
        )
        (score,) = search.fit(X, Y, sample_weight=WEIGHTS).cv_results_[
            "mean_test_score"
        ]
    model = tree().fit(X[train], Y[train], sample_weight=WEIGHTS[train])
    # Without routing, the earliest supported searches weigh no scorer.
    weighs = routing or hasattr(search, "_check_scorers_accept_sample_weight")
    weights = WEIGHTS[test] if weighs else None
    assert score == make()(model, X[test], Y[test], sample_weight=weights)


def test_weights_under_an_alias_reach_the_clones_of_a_pipeline(fits):
    with config_context(enable_metadata_routing=True):
        model = make_pipeline(
            StandardScaler(), Spy().set_fit_request(sample_weight="w")
        )
        scorer = make_stability_scorer().set_score_request(sample_weight="w")
        ms.cross_validate(model, X, Y, scoring=scorer, params={"w": WEIGHTS}, cv=2)
    assert len(fits) == 10
    assert all(fit["weights"] is not None for fit in fits)


def test_a_warning_when_the_model_had_weights_and_the_scorer_has_none():
    with pytest.warns(UserWarning, match="unweighted clones"):
        ms.cross_validate(
            tree(), X, Y, scoring=SCORER, params={"sample_weight": WEIGHTS}
        )


@pytest.mark.parametrize("encoder", [OneHotEncoder(), OrdinalEncoder()])
@pytest.mark.parametrize("wrap", [lambda model: model, ReplicatedEstimator])
def test_a_bootstrap_may_lose_a_category(encoder, wrap):
    rows = np.append(IRIS.target[:-1], 9)[:, None]
    model = wrap(make_pipeline(encoder, tree())).fit(rows, Y)
    assert make_stability_scorer(n_resamples=8)(model, rows, Y) > 0.9
    assert encoder.handle_unknown == "error"
    frozen = FrozenEstimator(clone(encoder).fit(rows))
    assert SCORER(wrap(make_pipeline(frozen, tree())).fit(rows, Y), rows, Y) > 0.9
    assert frozen.estimator.handle_unknown == "error"


def test_routing_needs_a_request():
    with pytest.raises(RuntimeError, match="metadata routing is enabled"):
        make_stability_scorer().set_score_request(sample_weight=True)
    with config_context(enable_metadata_routing=True):
        model = tree().set_fit_request(sample_weight=True)
        with pytest.raises(UnsetMetadataPassedError, match="not explicitly set"):
            ms.cross_validate(
                model, X, Y, scoring=SCORER, params={"sample_weight": WEIGHTS}
            )


def test_replicas_are_compared_with_each_other_without_a_fit(fits):
    model = ReplicatedEstimator(Spy(random_state=0), n_replicas=3).fit(X[::2], Y[::2])
    score = SCORER(model, X[1::2])
    assert len(fits) == 4
    matrix = pairwise_stability(model.replicas_, X[1::2])
    assert score == pytest.approx(matrix[np.triu_indices(3, 1)].mean())


def test_replicas_inside_other_wrappers():
    rows, y = load_diabetes(return_X_y=True)
    inner = ReplicatedEstimator(DecisionTreeRegressor(max_depth=2), n_replicas=2)
    model = TransformedTargetRegressor(
        make_pipeline(StandardScaler(), ms.GridSearchCV(inner, {})),
        func=np.log,
        inverse_func=np.exp,
    ).fit(rows, y)
    scaled = model.regressor_[0].transform(rows)
    p, q = (
        np.exp(r.predict(scaled)) for r in model.regressor_[1].best_estimator_.replicas_
    )
    lin = 2 * np.cov(p, q, ddof=0)[0, 1] / (p.var() + q.var() + (p - q).mean() ** 2)
    assert make_stability_scorer("agreement")(model, rows) == pytest.approx(lin)


def test_selection_finds_the_planted_tree_and_nests():
    rng = np.random.default_rng(0)
    rows = rng.random((600, 5))
    y = (rows[:, 0] > 0.5) ^ (rng.random(600) < 0.1)
    search = ms.GridSearchCV(
        tree(),
        {"max_depth": [4, 3, 1, None]},
        scoring={"accuracy": "accuracy", "stability": SCORER},
        refit=MostStableWithin("accuracy", "stability"),
    ).fit(rows, y)
    assert search.best_params_ == {"max_depth": 1}
    assert search.score(rows, y) == search.best_estimator_.score(rows, y)
    assert ms.cross_val_score(search, rows, y, cv=2, n_jobs=2).min() > 0.8
    assert SCORER(search, rows, y) == SCORER(search.best_estimator_, rows, y)


def test_tradeoff_is_the_weighted_sum():
    rows, y = make_classification(200, random_state=0)
    model = tree().fit(rows[:100], y[:100])
    data = model, rows[100:], y[100:]
    expected = 0.7 * model.score(*data[1:]) + 0.3 * SCORER(*data)
    for scoring in (None, "accuracy", lambda m, a, b: m.score(a, b)):
        assert make_tradeoff_scorer(scoring, weight=0.3)(*data) == pytest.approx(
            expected
        )


def test_tradeoff_warns_of_unbounded_parts():
    with pytest.warns(UserWarning, match="neg_mean_squared_error' is unbounded"):
        make_tradeoff_scorer("neg_mean_squared_error")
    with pytest.warns(UserWarning, match="edit_distance' is unbounded"):
        make_tradeoff_scorer("accuracy", "edit_distance")
    with pytest.warns(UserWarning, match="unbounded"):
        make_tradeoff_scorer(lambda *_: -250.0)(tree().fit(X, Y), X, Y)
    far_off = DecisionTreeRegressor().fit(X, X[:, 0] + 9)
    with pytest.warns(UserWarning, match="unbounded"):
        make_tradeoff_scorer("r2")(far_off, X, X[:, 0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: make_stability_scorer("stable"), "Choose from: adjusted_region"),
        (lambda: make_stability_scorer("generalization_bound"), "Use StabilityCV"),
        (lambda: make_stability_scorer(n_resamples=0), "n_resamples must be"),
        (lambda: make_stability_scorer(random_state="x"), "random_state must be"),
        (lambda: make_stability_scorer(measure_params={"a": 1}), "not an option"),
        (lambda: make_tradeoff_scorer(weight=1.5), "weight must be"),
        (lambda: make_tradeoff_scorer("acuracy"), "'scoring' parameter"),
    ],
)
def test_arguments_are_checked_when_the_scorer_is_made(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_models_that_cannot_be_scored():
    frozen = FrozenEstimator(tree().fit(X, Y))
    for model in (frozen, make_pipeline(StandardScaler(), frozen).fit(X, Y)):
        with pytest.raises(ValueError, match="FrozenEstimator"):
            SCORER(model, X, Y)
    with pytest.raises(NotFittedError):
        SCORER(tree(), X, Y)
    with pytest.raises(ValueError, match=r"is an ensemble.*agreement"):
        make_stability_scorer("adjusted_region")(
            RandomForestClassifier(2).fit(X, Y), X, Y
        )
    with pytest.raises(ValueError, match="y is None"):
        SCORER(frozen.estimator, X)
    scaled = make_pipeline(FrozenEstimator(StandardScaler().fit(X)), tree()).fit(X, Y)
    assert 0 < SCORER(scaled, X, Y) < 1


def test_scorers_pickle():
    scorer = make_tradeoff_scorer("accuracy", "agreement", weight=0.2, n_resamples=2)
    stored, model = pickle.dumps(scorer, protocol=0), tree().fit(X[::2], Y[::2])
    assert pickle.loads(stored)(model, X, Y) == scorer(model, X, Y)


@pytest.mark.filterwarnings("ignore:measure=.* is unbounded")
@pytest.mark.parametrize(
    "name", [name for name, row in MEASURES.items() if "held_out" not in row.needs]
)
@pytest.mark.parametrize("replicated", [False, True])
def test_a_tree_that_never_splits_is_never_picked(name, replicated):
    # On noise with a rare class it is the most accurate, and it never changes.
    rng = np.random.default_rng(0)
    rows, y = rng.random((120, 3)), rng.random(120) < 0.25
    search = ms.GridSearchCV(
        ReplicatedEstimator(tree(), n_replicas=2) if replicated else tree(),
        {"estimator__" * replicated + "ccp_alpha": [1.0, 0.0]},
        scoring={
            "accuracy": "accuracy",
            "stability": make_stability_scorer(name, n_resamples=1),
            "blend": make_tradeoff_scorer("accuracy", name, weight=0.01, n_resamples=1),
        },
        refit=MostStableWithin(),
        cv=2,
    ).fit(rows, y)
    results = search.cv_results_
    assert list(results["rank_test_accuracy"]) == [1, 2]
    assert list(results["rank_test_stability"]) == [2, 1]
    assert list(results["rank_test_blend"]) == [2, 1]
    assert search.best_index_ == 1
    assert list(pareto_front(results)) == [1]


def test_one_label_everywhere_is_constant_only_to_measures_of_labels():
    rows = np.arange(200.0)[:, None] // 100
    y = (np.arange(200) % 4 == 0) & (rows[:, 0] == 1)
    stump = tree().fit(rows, y)
    assert not stump.predict(rows).any()
    for name in ("agreement", "region_agreement", "prediction_stability"):
        assert make_stability_scorer(name)(stump, rows, y) == 0
    assert SCORER(stump, rows, y) == 1
    search = ms.GridSearchCV(
        tree(),
        {"max_depth": [1, 2]},
        scoring={
            "accuracy": "accuracy",
            "stability": make_stability_scorer("agreement"),
        },
        refit=MostStableWithin(),
    )
    with pytest.raises(ValueError, match="each never splits, or predicts a constant"):
        search.fit(rows, y)


def test_other_constant_models_score_the_worst():
    forest = RandomForestClassifier(2, ccp_alpha=1.0, bootstrap=False)
    for model in (DummyClassifier().fit(X, Y), forest.fit(X, Y)):
        assert make_stability_scorer("agreement")(model, X, Y) == 0
        assert make_stability_scorer("probability_distance")(model, X, Y) < -1


def test_a_fold_in_one_leaf_does_not_make_a_tree_constant():
    assert make_stability_scorer("agreement")(tree().fit(X, Y), X[:9], Y[:9]) == 1


@pytest.mark.parametrize("kind", ["xgboost", "lightgbm", "lightgbm callback"])
def test_clones_of_a_booster_stop_where_it_stopped(kind):
    library = pytest.importorskip(kind.split()[0])
    rows, y = load_diabetes(return_X_y=True)
    options, params = {"early_stopping_rounds": 2}, {"verbose": False}
    if kind != "xgboost":
        options, params = options | {"verbose": -1}, {}
    if kind == "lightgbm callback":
        options = {"verbose": -1}
        params = {"callbacks": [library.early_stopping(2, verbose=False)]}
    make = library.XGBRegressor if kind == "xgboost" else library.LGBMRegressor
    shared = {"n_jobs": 1, "max_depth": 2, "learning_rate": 0.5}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*eval_set")  # LightGBM is renaming it
        model = make(**shared, **options).fit(
            rows[:300], y[:300], eval_set=[(rows[300:], y[300:])], **params
        )
    rounds = model.best_iteration + 1 if kind == "xgboost" else model.best_iteration_
    assert rounds < 50
    plain = make(
        **shared, n_estimators=rounds, verbosity=0 if kind == "xgboost" else -1
    )
    scorer = make_stability_scorer("agreement", n_resamples=1)
    expected = scorer(plain.fit(rows[:300], y[:300]), rows, y)
    assert scorer(make_pipeline(model), rows, y) == pytest.approx(expected)


def test_replicas_keep_the_threshold_around_them():
    y = IRIS.target == 1
    inner = ReplicatedEstimator(tree(max_depth=1), n_replicas=2)
    model = ms.FixedThresholdClassifier(inner, threshold=0.2).fit(X, y)
    a, b = (one.predict_proba(X)[:, 1] >= 0.2 for one in model.estimator_.replicas_)
    assert make_stability_scorer("agreement")(model, X) == np.mean(a == b)
    calibrated = CalibratedClassifierCV(inner, ensemble=False, cv=2).fit(X, y)
    assert SCORER(calibrated, X) == SCORER(model, X)


def test_an_ensemble_that_never_splits_is_marked_under_feature_stability():
    forest = RandomForestClassifier(2, min_impurity_decrease=1).fit(X, Y)
    scorer = make_tradeoff_scorer("accuracy", "feature_stability")
    assert scorer(forest, X, Y) == -1e6
