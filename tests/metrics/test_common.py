"""Laws that every measure of pairs in the table must obey."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_classification
from sklearn.tree import DecisionTreeClassifier

from sklearn_treestab import pairwise_stability
from sklearn_treestab.metrics._registry import MEASURES

X, Y = make_classification(90, 6, n_informative=4, n_classes=3, random_state=0)
REFERENCE = DecisionTreeClassifier(random_state=0).fit(X, Y)

pytestmark = pytest.mark.parametrize(
    "measure", [name for name, row in MEASURES.items() if not row.of_set]
)
seeded = given(seed=st.integers(0, 10**6))
quick = settings(max_examples=5)


def grow(seed, y=Y):
    rng = np.random.default_rng(seed)
    models = []
    for depth in (2, 3, None):
        rows = rng.choice(len(y), 60)
        model = DecisionTreeClassifier(max_depth=depth, random_state=0)
        models.append(model.fit(X[rows], y[rows]))
    return models, rng


def matrix(measure, models, X=X, y=Y, **params):
    if "reference" in MEASURES[measure].needs:
        params["reference"] = REFERENCE
    return pairwise_stability(models, X, y, measure=measure, **params)


def close(value):
    return pytest.approx(value, abs=1e-10)


@quick
@seeded
def test_symmetric_and_best_on_the_diagonal(measure, seed):
    models, rng = grow(seed)
    for weights in (None, rng.random(len(Y))):
        values = matrix(measure, models, sample_weight=weights)
        backwards = matrix(measure, models[::-1], sample_weight=weights)
        assert backwards[::-1, ::-1] == close(values)
        if MEASURES[measure].greater_is_better:
            assert np.diag(values) == close(1)
            assert values.max() <= 1 + 1e-12
        else:
            assert (np.diag(values) == 0).all()
            assert values.min() >= 0


@quick
@seeded
def test_the_order_of_rows_does_not_matter(measure, seed):
    models, rng = grow(seed)
    order, weights = rng.permutation(len(Y)), rng.integers(1, 4, len(Y))
    assert matrix(measure, models, X[order], Y[order]) == close(matrix(measure, models))
    assert matrix(
        measure, models, X[order], Y[order], sample_weight=weights[order]
    ) == close(matrix(measure, models, sample_weight=weights))


@quick
@seeded
def test_the_names_of_labels_do_not_matter(measure, seed):
    names = np.array(["ant", "bee", "cat"])[Y]
    renamed = matrix(measure, grow(seed, names)[0], y=names)
    assert renamed == close(matrix(measure, grow(seed)[0]))


@quick
@seeded
def test_weights(measure, seed):
    models, rng = grow(seed)
    weights = rng.integers(0, 4, len(Y))
    kept, repeated = weights > 0, np.repeat(np.arange(len(Y)), weights)
    weighted = matrix(measure, models, sample_weight=weights)
    for scale in (1e-6, 1e6):
        assert matrix(measure, models, sample_weight=weights * scale) == close(weighted)
    assert matrix(measure, models, sample_weight=kept * 0.1) == close(
        matrix(measure, models, X[kept], Y[kept])
    )
    # Shuffles move whole rows, and a row is never its own neighbour.
    if measure != "adjusted_region" and "leaves" not in MEASURES[measure].needs:
        assert weighted == close(matrix(measure, models, X[repeated], Y[repeated]))


def test_containers_agree_and_are_left_alone(measure, container):
    rows = container(X)
    models = [
        DecisionTreeClassifier(max_depth=depth, random_state=0).fit(rows, Y)
        for depth in (1, 3)
    ]
    plain = [type(model)(**model.get_params()).fit(X, Y) for model in models]
    # SciPy caches facts about a sparse matrix in it, so only its arrays are compared.
    held = (rows.data, rows.indices, rows.indptr) if hasattr(rows, "indptr") else rows
    before = pickle.dumps(held)
    assert matrix(measure, models, rows) == close(matrix(measure, plain))
    assert pickle.dumps(held) == before
