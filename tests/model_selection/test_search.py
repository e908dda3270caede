"""Whole searches: their set-up, their warnings, and their tables once stored."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import Pipeline

from sklearn_treestab import (
    MostStableWithin,
    ReplicatedEstimator,
    StabilityCV,
    make_stability_scorer,
    make_stability_search,
)
from sklearn_treestab.model_selection import make_tradeoff_scorer
from tests.model_selection.common import Spy, X, Y, tree

FOREST = RandomForestClassifier(3, random_state=0)
RNG = np.random.default_rng(0)
ROWS, NOISE = RNG.random((400, 8)), RNG.random(400)
#: The 80 rows of one fold cannot find its first split.
XOR = 0.2 + 0.6 * ((ROWS[:, 0] > 0.45) ^ (ROWS[:, 1] > 0.45)) > NOISE


def by_hand(model, grid, measure=None, rule=None, **options):
    scoring = {"accuracy": "accuracy", "stability": make_stability_scorer(measure)}
    return GridSearchCV(
        model, grid, scoring=scoring, refit=rule or MostStableWithin(), **options
    )


def test_it_equals_the_search_made_by_hand():
    ours = make_stability_search(tree(), {"max_depth": [1, 2, 5]}, cv=3).fit(X, Y)
    grid = {"estimator__max_depth": [1, 2, 5]}
    theirs = by_hand(ReplicatedEstimator(tree()), grid, cv=3).fit(X, Y)
    assert type(ours) is GridSearchCV
    assert ours.best_params_ == theirs.best_params_
    for key in ("mean_test_accuracy", "mean_test_stability"):
        assert np.array_equal(ours.cv_results_[key], theirs.cv_results_[key])
    assert pickle.loads(pickle.dumps(ours)).score(X, Y) == theirs.score(X, Y)


@pytest.mark.parametrize(
    ("model", "y", "measure"),
    [
        (tree(), Y, "adjusted_region"),
        (FOREST, Y, "adjusted_proximity"),
        (RidgeClassifier(), Y, "adjusted_agreement"),
        (
            HistGradientBoostingRegressor(max_iter=3, min_samples_leaf=3),
            X[:, 0],
            "adjusted_proximity",
        ),
    ],
)
def test_the_default_measure_applies_to_the_model(model, y, measure):
    default, named = (
        cross_val_score(model, X, y, scoring=make_stability_scorer(name), cv=2)
        for name in (None, measure)
    )
    assert np.array_equal(default, named)
    blend = make_tradeoff_scorer(lambda *_: 0, weight=1)
    assert np.array_equal(cross_val_score(model, X, y, scoring=blend, cv=2), named)
    search = make_stability_search(model, [{}], n_replicas=2, cv=2).fit(X, y)
    assert search.refit.measure == measure


def test_a_mix_of_models_gets_one_measure_or_is_refused():
    model, grid = Pipeline([("m", tree())]), {"m": [tree(), FOREST]}
    with pytest.raises(ValueError, match="adjusted_region and RandomForestClassifier"):
        by_hand(model, grid, cv=2).fit(X, Y)
    by_hand(model, grid, "agreement", MostStableWithin(measure="agreement"), cv=2).fit(
        X, Y
    )
    search = make_stability_search(model, grid, n_replicas=2, cv=2).fit(X, Y)
    assert search.scoring["stability"].measure == "adjusted_proximity"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"param_grid": {"depth": [1]}}, "Invalid parameter 'depth'"),
        ({"param_grid": {"max_depth": 1}}, "list"),
        ({"scoring": ["accuracy"]}, "one name"),
        ({"estimator": FOREST, "measure": "adjusted_region"}, "These apply"),
        ({"estimator": ReplicatedEstimator(tree())}, "inside it"),
        ({"n_replicas": 1}, "n_replicas"),
    ],
)
def test_bad_arguments_are_refused_at_once(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make_stability_search(**{"estimator": tree(), "param_grid": {}} | options)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_the_rule_warns_of_scores_that_rank_nothing(n_jobs):
    with pytest.warns(UserWarning, match="cannot rank") as caught:
        by_hand(tree(), {"max_depth": [2, None]}, n_jobs=n_jobs).fit(ROWS, XOR)
    assert len(caught) == 1


def test_replicas_rank_where_clones_cannot():
    search = make_stability_search(tree(), {"max_depth": [2, None]}).fit(ROWS, XOR)
    shallow, deep = search.cv_results_["mean_test_stability"]
    assert shallow > deep + 0.05


@pytest.mark.parametrize("bare", [False, True])
def test_routing_gives_clones_and_replicas_whole_groups(bare, fits):
    groups = np.arange(150) % 30
    rows = np.column_stack([X, np.arange(150)])
    with config_context(enable_metadata_routing=True):
        make = by_hand if bare else make_stability_search
        make(Spy(), {"max_depth": [2]}, cv=GroupKFold(2)).fit(rows, Y, groups=groups)
    times = [np.bincount(fit["X"][:, 4].astype(int), minlength=150) for fit in fits]
    assert max(map(max, times)) > 1
    assert all((one == one[groups]).all() for one in times)


@pytest.mark.parametrize("cv", [None, 2])
def test_default_folds_do_not_reward_learning_groups_by_heart(cv):
    groups = np.arange(400) % 100
    rows, y = ROWS[groups], NOISE[groups] > 0.5
    stock = cross_val_score(tree(), rows, y, cv=cv)
    assert stock.mean() > 0.99
    with config_context(enable_metadata_routing=True):
        search = make_stability_search(tree(), {}, cv=cv, n_replicas=2)
        search.set_params(refit=False)
        plain = search.fit(rows, y).cv_results_["mean_test_accuracy"]
        grouped = search.fit(rows, y, groups=groups).cv_results_["mean_test_accuracy"]
    assert plain == pytest.approx([stock.mean()])
    assert grouped[0] < 0.7


def test_routed_weights_reach_the_stability_scorer():
    weights, (train, test) = np.arange(150) % 4, (np.arange(150)[k::2] for k in (0, 1))
    with config_context(enable_metadata_routing=True):
        model = tree(max_depth=3).set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=True)
        search = make_stability_search(model, {}, cv=[(train, test)], tolerance=0)
        search.fit(X, Y, sample_weight=weights)
    fitted = ReplicatedEstimator(model).fit(
        X[train], Y[train], sample_weight=weights[train]
    )
    score = make_stability_scorer()(fitted, X[test], sample_weight=weights[test])
    assert search.cv_results_["mean_test_stability"] == pytest.approx([score])


def test_groups_without_routing_get_a_warning():
    with pytest.warns(UserWarning, match="enable_metadata_routing"):
        make_stability_search(tree(), {}, cv=GroupKFold(2))


STORES = {
    "csv": lambda table: pd.read_csv(io.StringIO(table.to_csv())),
    "json": lambda table: pd.read_json(io.StringIO(table.to_json())),
    "rounded": lambda table: table.round(4),
}


@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
@pytest.mark.parametrize("measure", ["adjusted_region", "region_compatibility"])
def test_a_stored_table_still_tells_constant_from_perfect(store, measure):
    rule = MostStableWithin(tolerance=1)
    grid = {"min_impurity_decrease": [9, 0.3, 0]}  # no split, a clear one, and all
    search = by_hand(tree(), grid, measure, rule, cv=2).fit(X[:, 2:3], Y)
    table = store(pd.DataFrame(search.cv_results_))
    assert rule(table) == search.best_index_ == 1
    assert rule.summary(table).startswith("2 of 3 candidates")
    with pytest.raises(ValueError, match="never splits"):
        rule(table[:1])


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_text_without_an_encoder_is_named(dtype):
    rows = pd.DataFrame({"size": NOISE, "region": np.where(XOR, "north", "south")})
    rows, cause = rows.astype({"region": dtype}), "'region' of X holds text.*Encoder"
    with pytest.raises(ValueError, match=cause) as caught:
        StabilityCV(tree(), n_repeats=2).fit(rows, XOR)
    assert "Traceback" not in str(caught.value)
    with pytest.raises(ValueError, match="Column 1 of X holds text"):
        StabilityCV(tree(), n_repeats=2).fit(rows.to_numpy(), XOR)
    with pytest.raises(ValueError, match=cause):
        make_stability_search(tree(), {"max_depth": [1]}, cv=2).fit(rows, XOR)
