import numpy as np
import pytest
from sklearn import config_context
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_treestab import ReplicatedEstimator, as_tree, make_stability_scorer
from tests.model_selection.common import Spy, X, Y, tree


@parametrize_with_checks(
    [
        ReplicatedEstimator(tree(), n_replicas=2),
        ReplicatedEstimator(DecisionTreeRegressor(random_state=0), n_replicas=2),
    ],
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_it_predicts_as_the_plain_estimator(container):
    rows = container(X)
    model, plain = ReplicatedEstimator(tree(max_depth=3)), tree(max_depth=3)
    model.fit(rows, Y), plain.fit(rows, Y)
    assert np.array_equal(model.predict_proba(rows), plain.predict_proba(rows))
    assert model.score(rows, Y) == plain.score(rows, Y)
    assert as_tree(model) == as_tree(plain)
    assert len({as_tree(replica) for replica in model.replicas_}) > 4
    assert not hasattr(model, "decision_function")


def test_replicas_do_not_depend_on_n_jobs():
    serial, parallel = (ReplicatedEstimator(tree(), n_jobs=n).fit(X, Y) for n in (1, 2))
    assert list(map(as_tree, serial.replicas_)) == list(
        map(as_tree, parallel.replicas_)
    )


def test_cv_gives_the_training_sets(fits):
    ReplicatedEstimator(Spy(), cv=KFold(3)).fit(X, Y)
    assert [len(fit["X"]) for fit in fits] == [150, 100, 100, 100]


@pytest.mark.parametrize("routing", [False, True])
def test_weights_follow_their_rows_and_groups_stay_whole(fits, routing):
    position = np.arange(150)
    with config_context(enable_metadata_routing=routing):
        inner = Spy().set_fit_request(sample_weight=True) if routing else Spy()
        ReplicatedEstimator(inner).fit(
            position[:, None], Y, sample_weight=position + 1, groups=position // 5
        )
    for fit in fits:
        assert np.array_equal(fit["weights"], fit["X"][:, 0] + 1)
        times = np.bincount(fit["X"][:, 0], minlength=150).reshape(-1, 5)
        assert (times == times[:, :1]).all()


@pytest.mark.parametrize("by_stability", [False, True])
def test_in_a_search_with_routed_weights(by_stability):
    weights, scorer = np.arange(150) % 3 + 1, make_stability_scorer()
    train, test = np.arange(0, 150, 2), np.arange(1, 150, 2)
    with config_context(enable_metadata_routing=True):
        inner = tree().set_fit_request(sample_weight=True)
        search = GridSearchCV(
            ReplicatedEstimator(inner.set_score_request(sample_weight=True)),
            {"estimator__max_depth": [2]},
            scoring=scorer.set_score_request(sample_weight=True)
            if by_stability
            else None,
            cv=[(train, test)],
        ).fit(X, Y, sample_weight=weights)
    model = ReplicatedEstimator(tree(max_depth=2))
    model.fit(X[train], Y[train], sample_weight=weights[train])
    score = scorer if by_stability else ReplicatedEstimator.score
    assert search.best_score_ == score(
        model, X[test], Y[test], sample_weight=weights[test]
    )


def test_bad_input():
    with pytest.raises(ValueError, match="FrozenEstimator"):
        ReplicatedEstimator(FrozenEstimator(tree().fit(X, Y))).fit(X, Y)
    with pytest.raises(ValueError, match="n_replicas must be an integer of 2"):
        ReplicatedEstimator(tree(), n_replicas=1).fit(X, Y)
