"""Agreement with Weka and R: their stored trees, and the programs if installed."""

from fractions import Fraction

import numpy as np
import pytest

from benchmarks import learners_drivers as drivers
from sklearn_treestab.learners import C45Classifier, ConditionalInferenceTreeClassifier
from sklearn_treestab.tree import as_tree
from tests.learners.data import declared_proba, mixed_data
from tests.skipping import require

pytestmark = pytest.mark.slow


def assert_same_tree(ours, theirs, name):
    for key in ("feature", "threshold", "branches", "label"):
        assert ours.get(key) == theirs.get(key), name
    if "label" in theirs:
        assert ours["weight"] == pytest.approx(theirs["weight"], abs=1e-9), name
    for pair in zip(ours.get("children", ()), theirs.get("children", ()), strict=True):
        assert_same_tree(*pair, name)


def test_c45_gives_wekas_trees(uci):
    names = list(uci.read_table("uci/index.csv"))
    assert len(names) == 36
    for name in names:
        X, y = uci.load(name)
        model, weka = C45Classifier().fit(X, y), uci.reference("j48", name)
        assert_same_tree(as_tree(model).to_nested(), weka["tree"], name)
        assert model.predict(X).tolist() == weka["predicted"], name


@pytest.mark.parametrize("name", ["glass", "heart-h", "iris", "labor", "vote", "zoo"])
def test_c45_gives_wekas_trees_on_folds(uci, name):
    X, y = uci.load(name)
    weka = uci.reference("j48_folds", name)
    for fold, tree in enumerate(weka["trees"]):
        held = np.array(weka["fold"]) == fold
        model = C45Classifier().fit(X[~held], y[~held])
        assert_same_tree(as_tree(model).to_nested(), tree, name)
        assert (model.predict(X[held]) == np.array(weka["predicted"])[held]).all()


def goes_left(node, X):
    column = X[node["feature"]]
    if "threshold" in node:
        return (column <= node["threshold"]).to_numpy()
    return column.isin(node["branches"][0]).to_numpy()


def exact_scores(node, X, y):
    """Return a numeric split's two criteria as fractions, up to the node's factors."""
    x = np.array([Fraction(str(value)) for value in X[node["feature"]]])
    left, n, x = goes_left(node, X), len(x), x - x.sum() / len(x)
    classes = [(y == label).to_numpy() for label in set(y)]
    between = sum(x[rows].sum() ** 2 / int(rows.sum()) for rows in classes)
    counts = [(int(rows.sum()), int(rows[left].sum())) for rows in classes]
    n_left = int(left.sum())
    cut = max(
        Fraction((n * k_left - n_left * k) ** 2, k * (n - k) * n_left * (n - n_left))
        for k, k_left in counts
    )
    return {"feature": between / (x * x).sum(), "cut": cut}


def count_ties(ours, theirs, X, y):
    """Walk down both trees. Wherever they part, their splits must be equally good."""
    assert ("label" in ours) == ("label" in theirs)
    if "label" in ours:
        return 0
    left, children = goes_left(ours, X), theirs["children"]
    if (left != goes_left(theirs, X)).all():
        children = children[::-1]
    elif (left != goes_left(theirs, X)).any():
        criterion = "cut" if ours["feature"] == theirs["feature"] else "feature"
        scores = [exact_scores(node, X, y)[criterion] for node in (ours, theirs)]
        assert scores[0] == scores[1]
        return 1
    sides = zip(ours["children"], children, [left, ~left], strict=True)
    return sum(count_ties(a, b, X[rows], y[rows]) for a, b, rows in sides)


def test_ctree_gives_rs_partitions_except_for_exact_ties(uci):
    index = uci.read_table("uci/index.csv")
    names = [name for name, entry in index.items() if entry["wang_name"]]
    assert len(names) == 20
    tied = []
    for name in names:
        X, y = uci.load(name)
        model = ConditionalInferenceTreeClassifier().fit(X, y)
        party = uci.reference("ctree", name)
        pairs = set(zip(model.apply(X), party["leaf"], strict=True))
        if len(pairs) == model.get_n_leaves() == len(set(party["leaf"])):
            assert model.predict(X).tolist() == party["predicted"], name
        else:
            assert count_ties(as_tree(model).to_nested(), party["tree"], X, y), name
            tied.append(name)
    assert tied == ["balance-scale", "waveform"]


def agreements(program, cases, n_fresh):
    """Say, for each model and its options, whether the program predicts the same."""
    require(drivers.installed(program), f"{program} is not installed")
    jobs = []
    for seed, (model, options) in enumerate(cases):
        X, y = mixed_data(seed, 400, gaps=seed % 3 * 0.1, n_classes=2 + seed % 5)
        n = len(X) - n_fresh
        weights = None if seed % 7 else 1 + np.arange(n) % 3
        model.fit(X[:n], y[:n], weights)
        rows = np.repeat(np.arange(n), 1 if weights is None else weights)
        jobs.append(drivers.Job(X.iloc[rows], y.iloc[rows], X, options))
    results = drivers.run(program, jobs)
    return [
        model.get_n_leaves() == result.n_leaves
        and np.allclose(declared_proba(model, job.X_test, job.y), result.proba, 0, 1e-9)
        for (model, _), job, result in zip(cases, jobs, results, strict=True)
    ]


def test_c45_agrees_with_weka_on_generated_data():
    options = {
        "": {},
        "-U": {"prune": False},
        "-S -M 1": {"subtree_raising": False, "min_samples_leaf": 1},
        "-C 0.05 -M 5": {"confidence": 0.05, "min_samples_leaf": 5},
    }
    cases = [(C45Classifier(**options[flags]), flags) for flags in [*options] * 8]
    assert all(agreements("weka", cases, n_fresh=100))


def test_ctree_agrees_with_r_on_generated_data():
    options = {
        "": {},
        "mincriterion=0.8,maxdepth=3": {"alpha": 0.2, "max_depth": 3},
        "minsplit=60,minbucket=20": {"min_samples_split": 60, "min_samples_leaf": 20},
        "minbucket=1": {"min_samples_leaf": 1},
    }
    cases = [
        (ConditionalInferenceTreeClassifier(**options[text]), text)
        for text in [*options] * 8
    ]
    # R settles exact ties by its rounding errors, which changes a tree now and then.
    assert np.mean(agreements("r", cases, n_fresh=0)) >= 0.9
