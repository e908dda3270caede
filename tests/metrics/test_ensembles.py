"""The proximity measures, against rows-by-rows matrices."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_classification
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from sklearn_treestab import make_stability_scorer, pairwise_stability
from sklearn_treestab.metrics import _ensembles, _outputs
from sklearn_treestab.tree import leaf_ids
from sklearn_treestab.tree._read._model import ModelView

MEASURES = "proximity_agreement", "adjusted_proximity"
X, Y = make_classification(600, 6, n_informative=4, n_classes=3, random_state=0)


def both(models, rows, **params):
    return [
        pairwise_stability(models, rows, measure=m, **params)[0, 1] for m in MEASURES
    ]


def by_matrices(models, rows, weights=None):
    weights = np.ones(len(rows)) if weights is None else weights
    of_pairs = np.outer(weights, weights) * ~np.eye(len(rows), dtype=bool)

    def mean(values):
        return np.average(values, axis=(0, 1), weights=of_pairs).sum()

    close, signed = [], []
    for model in models:
        ids = leaf_ids(model, rows)
        close.append((ids[:, None] == ids).mean(axis=2))
        scores = getattr(model, "predict_proba", model.predict)(rows).reshape(
            len(rows), -1
        )
        leaning = scores - np.average(scores, axis=0, weights=weights)
        centred = close[-1] - mean(close[-1])
        signed.append([centred * column[:, None] for column in leaning.T])
    a, b = close
    shuffled = mean(a**2) + mean(b**2) - 2 * mean(a) * mean(b)
    observed = sum(mean((s - t) ** 2) for s, t in zip(*signed, strict=True))
    unrelated = sum(mean(s**2) for one in signed for s in one)
    return [1 - mean((a - b) ** 2) / shuffled, 1 - observed / unrelated]


def halves(make, y=Y, X=X):
    return [make(4 + side).fit(X[side::2], y[side::2]) for side in (0, 1)]


@pytest.fixture(scope="module")
def forests():
    return halves(lambda size: RandomForestClassifier(4 * size, random_state=0))


@settings(max_examples=25)
@given(count=st.integers(12, 60), seed=st.integers(0, 10**6), weighted=st.booleans())
def test_against_matrices(forests, count, seed, weighted):
    rng = np.random.default_rng(seed)
    rows = X[rng.choice(len(X), count)]
    weights = rng.integers(0, 9, count) / 7 if weighted else None
    assert both(forests, rows, sample_weight=weights) == pytest.approx(
        by_matrices(forests, rows, weights), abs=1e-10
    )


@pytest.mark.parametrize(
    "family",
    [
        AdaBoostClassifier,
        BaggingClassifier,
        ExtraTreesRegressor,
        GradientBoostingClassifier,
    ],
)
def test_every_family(family):
    models = halves(lambda size: family(n_estimators=size, random_state=0))
    assert both(models, X[:80]) == pytest.approx(by_matrices(models, X[:80]))
    assert both([models[0]] * 2, X[:80]) == pytest.approx([1, 1])


def test_more_trees_than_a_byte_counts():
    models = halves(
        lambda _: GradientBoostingClassifier(max_depth=1), X=X[:100], y=Y[:100]
    )
    assert leaf_ids(models[0], X[:1]).size == 300
    assert both(models, X[:50]) == pytest.approx(by_matrices(models, X[:50]))


def test_single_trees_give_the_adjusted_rand_index():
    trees = halves(lambda size: DecisionTreeClassifier(max_depth=size, random_state=0))
    expected = adjusted_rand_score(*(tree.apply(X) for tree in trees))
    assert both(trees, X)[0] == pytest.approx(expected)


def test_a_sample_of_rows_and_pairs_is_close_and_fixed(forests, monkeypatch):
    weights = np.arange(len(X)) % 4
    exact = both(forests, X, sample_weight=weights)
    monkeypatch.setattr(_outputs, "MAX_LEAF_ROWS", 500)
    monkeypatch.setattr(_ensembles, "MAX_PAIRS", 30_000)
    sampled = both(forests, X, sample_weight=weights)
    assert sampled != exact
    assert sampled == pytest.approx(exact, abs=0.03)
    assert both(forests, X, sample_weight=weights) == sampled


class Contrary(RandomForestClassifier):
    def predict_proba(self, X):
        return super().predict_proba(X)[:, ::-1]


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(4, class_weight={0: 1, 1: 3, 2: 1}, min_samples_leaf=3),
        make_pipeline(StandardScaler(), RandomForestClassifier(4)),  # with tied votes
        ExtraTreesRegressor(4),
        TransformedTargetRegressor(
            ExtraTreesRegressor(4), transformer=StandardScaler()
        ),
        Contrary(4),
    ],
)
def test_one_pass_gives_a_forests_own_outputs(model, monkeypatch):
    monkeypatch.setattr(_outputs, "MAX_LEAF_ROWS", 250)
    model.fit(X[:200], Y[:200])
    needs = {"leaves", "scores", "predictions"}
    output = _outputs.read_outputs(ModelView(model, X), needs)
    if output.labels is None:
        np.testing.assert_array_equal(output.predictions, model.predict(X))
    else:
        labels = output.labels[output.predictions]
        np.testing.assert_array_equal(labels, model.predict(X))
        np.testing.assert_array_equal(output.probabilities, model.predict_proba(X))
    own = leaf_ids(model, X[output.leaf_rows])
    assert adjusted_rand_score(own[:, 3], output.leaves[3]) == 1


def test_memory_holds_no_matrix_of_rows(forests):
    rows = np.tile(X, (50, 1))
    tracemalloc.start()
    both(forests, rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(rows) ** 2 / 10


def test_no_splits_and_no_leanings_are_no_evidence():
    stumps = halves(lambda size: RandomForestRegressor(size), y=np.full(len(Y), 0.1))
    assert both(stumps, X, sample_weight=np.arange(len(X))) == [0, 0]


def test_the_units_of_the_target_do_not_matter():
    def make(size):
        return RandomForestRegressor(size, max_depth=3, random_state=0)

    plain = both(halves(make, X[:, 0]), X)
    assert both(halves(make, X[:, 0] * 2.0**300), X) == pytest.approx(plain)


def test_the_scorer_tells_noise_from_signal():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1000, 4))
    forest = RandomForestClassifier(8, min_samples_leaf=10, random_state=0)
    scorer = make_stability_scorer("adjusted_proximity", n_resamples=2)
    noise, signal = (
        cross_val_score(forest, rows, y, scoring=scorer, cv=2).mean()
        for y in (rng.integers(0, 2, 1000), rows[:, 0] + rows[:, 1] > 0)
    )
    assert abs(noise) < 0.15
    assert signal > 0.5


def test_refusals(forests):
    with pytest.raises(ValueError, match="fewer than two"):
        both(forests, X[:3], sample_weight=[0, 1, 0])
    other = GaussianNB().fit(X, Y)
    with pytest.raises(ValueError, match="has no trees that can be read"):
        both([other, other], X)
