import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import (
    BaggingClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import ExtraTreeClassifier

from sklearn_treestab import as_tree, pairwise_stability
from sklearn_treestab.inspection import (
    cluster_trees,
    representative_tree,
    seed_stability,
)
from sklearn_treestab.learners import C45Classifier
from sklearn_treestab.tree import as_trees
from tests.inspection.common import evaluate, planted, tree


def means_to_others(matrix):
    return (matrix.sum(axis=1) - matrix.diagonal()) / (len(matrix) - 1)


@pytest.mark.parametrize(
    ("measure", "pick"),
    [
        ("adjusted_region", np.argmax),
        ("region_compatibility", np.argmin),
        ("agreement", np.argmax),
        ("relative_edit_distance", np.argmin),
    ],
)
def test_medoid_of_an_evaluation(measure, pick):
    X, y = planted(0, 200)
    w = np.random.default_rng(0).random(200)
    evaluation = evaluate(
        tree(max_depth=3), X, y, n_repeats=4, fit={"sample_weight": w}
    )
    extra = {"reference": evaluation.estimator_} if "relative" in measure else {}
    models = evaluation.estimators_
    means = means_to_others(
        pairwise_stability(models, X, measure=measure, sample_weight=w, **extra)
    )
    result = representative_tree(evaluation, measure=measure)
    assert result.scores == pytest.approx(means)
    assert result.index == pick(means)
    assert result.estimator is models[result.index]
    assert result.tree == as_tree(result.estimator)


def test_structural_measures_keep_the_evaluations_options_and_ranges():
    X, y = planted(0, 200)
    options = {"measures": "edit_distance", "measure_params": {"max_depth": 2}}
    evaluation = evaluate(tree(), X, y, cv=4, fit={"X_eval": X[:5]}, **options)
    result = cluster_trees(evaluation, measure="edit_distance")
    assert result.matrix == pytest.approx(evaluation.pairwise_["edit_distance"])


@pytest.mark.parametrize(
    "ensemble",
    [
        RandomForestClassifier(6, max_depth=3, random_state=0),
        BaggingClassifier(tree(max_depth=3), 6, max_features=0.7, random_state=0),
        GradientBoostingClassifier(n_estimators=2, random_state=0),
    ],
    ids=["forest", "bagging", "boosting"],
)
def test_ensembles(ensemble):
    X, y = planted(0, 200)
    ensemble.fit(X, np.array(list("abc"))[y])
    trees, result = as_trees(ensemble), representative_tree(ensemble, X)
    assert result.scores == pytest.approx(means_to_others(pairwise_stability(trees, X)))
    assert result.tree == trees[result.index]
    assert len(cluster_trees(ensemble, X).labels) == 6


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("measure", ["adjusted_region", "edit_distance"])
def test_planted_families(seed, measure):
    rng = np.random.default_rng(seed)
    X, family = rng.random((300, 3)), rng.permutation([0] * 3 + [1] * 7 + [2] * 5)
    trees = [tree().fit(X, X[:, k] > rng.uniform(0.48, 0.52)) for k in family]
    result = cluster_trees(iter(trees), X, measure=measure)
    assert adjusted_rand_score(family, result.labels) == 1
    assert result.silhouette > 0.8
    families = pd.DataFrame(result.families)
    assert families["size"].tolist() == [7, 5, 3]
    assert family[families.representative].tolist() == [1, 2, 0]
    assert result.labels[result.order].tolist() == sorted(result.labels)


def test_one_family_where_trees_barely_differ_or_all_differ():
    rng = np.random.default_rng(0)
    X = rng.random((300, 6))
    close = [tree().fit(X, X[:, 0] > cut) for cut in [0.49, 0.51] * 3]
    assert cluster_trees(close, X).n_clusters == 1
    assert cluster_trees(close, X, min_distance=0).labels.tolist() == [0, 1] * 3
    unrelated = [tree().fit(X, rng.integers(2, size=300)) for _ in range(8)]
    assert cluster_trees(unrelated, X).n_clusters == 1
    for count in range(1, 7):  # with tied distances too
        assert len(set(cluster_trees(close, X, n_clusters=count).labels)) == count


def test_bad_collections():
    X, y = planted(0, 60)
    model, evaluation = tree().fit(X, y), evaluate(tree(), X, y, cv=2)
    two = [model, model]
    for call, message in [
        (lambda: representative_tree(two), "X is missing"),
        (lambda: representative_tree([model], X), "only one tree"),
        (lambda: representative_tree(model, X), "nothing to compare"),
        (lambda: representative_tree(evaluation, X), "brings its own rows"),
        (lambda: representative_tree(two, X, measure="size_variation"), "whole set"),
        (lambda: cluster_trees(two, X, measure="relative_edit_distance"), "full-data"),
        (lambda: cluster_trees(two, X, n_clusters=3), "more than the 2 trees"),
        (lambda: cluster_trees(two, X, n_clusters=0), "n_clusters must"),
        (lambda: cluster_trees(two, X, min_distance=-1), "min_distance must"),
        (lambda: seed_stability(tree(), X, y, n_seeds=2), "n_seeds must"),
        (lambda: seed_stability(tree(), X, y, params=[1]), "params must"),
        (lambda: seed_stability(tree(), X, y[1:]), "differ in length"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_seeds_against_a_loop():
    X, y = planted(0, 100)
    model = make_pipeline(StandardScaler(), ExtraTreeClassifier(max_depth=3))
    w, fresh = np.arange(100) % 3, planted(1, 50)[0]
    params = {"extratreeclassifier__sample_weight": w}
    table = seed_stability(
        model, X, y, n_seeds=5, measures="agreement", params=params, X_eval=fresh
    )
    assert model[-1].random_state is None
    generator, predicted = np.random.RandomState(0), []
    for _ in range(5):
        model[-1].set_params(random_state=generator.randint(2**31 - 1))
        predicted.append(model.fit(X, y, **params).predict(fresh))
    matrix = np.array([[np.mean(a == b) for a in predicted] for b in predicted])
    without = [
        means_to_others(np.delete(np.delete(matrix, k, 0), k, 1)).mean()
        for k in range(5)
    ]
    assert table["mean"] == pytest.approx([means_to_others(matrix).mean()])
    assert table["se"] == pytest.approx([2 * np.std(without)])
    assert table["min"] == pytest.approx([matrix.min()])


def test_seeds_matter_only_where_splits_tie():
    x = np.arange(40.0)
    X, y = np.column_stack([x, x]), x > 20
    options = {"measures": ["adjusted_region", "split_similarity"]}
    tied = seed_stability(tree(), X, y, **options)["mean"]
    assert tied[0] == 1
    assert tied[1] < 0.9
    assert seed_stability(tree(), X[:, :1], y, **options)["mean"].tolist() == [1, 1]
    assert seed_stability(C45Classifier(), X, y, **options)["mean"].tolist() == [1, 1]
