"""Invariants on generated data, and the kernels with and without compilation."""

import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import sklearn_treestab
from sklearn_treestab.learners import C45Classifier
from sklearn_treestab.learners._c45._grower import Grower, Pruner
from sklearn_treestab.learners._c45._node_rows import Rows
from sklearn_treestab.learners._training import prepare
from sklearn_treestab.tree import _predict, as_tree
from tests.learners.data import mixed_data

problems = st.builds(
    mixed_data,
    seed=st.integers(0, 2**32),
    n_rows=st.integers(1, 200),
    gaps=st.sampled_from([0.0, 0.1, 0.5]),
    n_numeric=st.integers(1, 3),
    n_nominal=st.integers(0, 2),
    n_classes=st.integers(1, 5),
)


@given(problems)
def test_predictions_are_consistent(learner, problem):
    X, y = problem
    half = (len(X) + 1) // 2
    model = learner(min_samples_leaf=1).fit(X[:half], y[:half])
    proba, labels, tree = model.predict_proba(X), model.predict(X), as_tree(model)
    assert (proba >= 0).all()
    np.testing.assert_allclose(proba.sum(axis=1), 1, rtol=1e-12)
    np.testing.assert_array_equal(model.classes_[proba.argmax(axis=1)], labels)
    np.testing.assert_array_equal(model.apply(X), tree.apply(X))
    complete = X.notna().all(axis=1).to_numpy()
    np.testing.assert_array_equal(tree.predict(X)[complete], labels[complete])
    # A row about which nothing is known gets the training shares from C4.5.
    if learner is C45Classifier:
        shares = [np.mean(y[:half] == label) for label in model.classes_]
        blank = pd.DataFrame(np.nan, index=[0], columns=X.columns)
        np.testing.assert_allclose(model.predict_proba(blank)[0], shares, atol=1e-5)


@given(problems, st.integers(0, 100))
@pytest.mark.slow
def test_whole_weights_equal_repeated_and_shuffled_rows(learner, problem, seed):
    X, y = problem
    rng = np.random.default_rng(seed)
    weights = rng.integers(4, size=len(X))
    weights[~y.duplicated()] += 1
    rows = rng.permutation(np.repeat(np.arange(len(X)), weights))
    weighted = learner().fit(X, y, weights)
    repeated = learner().fit(X.iloc[rows], y.iloc[rows])
    assert weighted.get_n_leaves() == repeated.get_n_leaves()
    np.testing.assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X))


@pytest.mark.filterwarnings("ignore:C4.5 cannot split")
@given(
    arrays(float, (30, 2), elements=st.floats(allow_infinity=False), fill=st.nothing()),
    arrays(float, 30, elements=st.floats(1e-300, 1e12)),
)
def test_extreme_numbers_and_weights(learner, X, weights):
    y = X[:, 0] > 0
    model = learner(min_samples_leaf=1, max_depth=4).fit(X, y, weights)
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    np.testing.assert_array_equal(model.apply(X), as_tree(model).apply(X))


def test_blocks_of_gappy_rows_give_the_same_probabilities(monkeypatch):
    X, y = mixed_data(0, gaps=0.2)
    model = C45Classifier().fit(X, y)
    expected = model.predict_proba(X)
    monkeypatch.setattr(_predict, "_PATHS_AT_ONCE", 7 * model.get_n_leaves())
    np.testing.assert_array_equal(model.predict_proba(X), expected)


def test_the_kernel_refuses_codes_out_of_range():
    codes, labels = np.array([[0, 2]], np.intc), np.zeros(2, np.intc)
    with pytest.raises(ValueError, match="inconsistent"):
        Rows(codes, np.array([2], np.intc), labels, np.ones(2))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_signals_are_handled_while_a_tree_is_pruned():
    x = np.arange(4000)
    data = prepare(x[:, None], x // 40 % 2, None, ["x"], set())
    grower = Grower(data, 2)
    grower.grow(np.inf)
    pruner = Pruner(grower.rows, grower.splits, 0.25, True)
    callers = []
    previous = signal.signal(
        signal.SIGVTALRM, lambda _, frame: callers.append(frame.f_code.co_name)
    )
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.001, 0.001)
    try:
        for _ in range(5):
            pruner.prune()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert set(callers) & {"allow_interrupt", "split"}


UNCOMPILED = """
import pickle, sys, warnings
from sklearn_treestab.learners import C45Classifier
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    models = [C45Classifier().fit(*case) for case in pickle.load(sys.stdin.buffer)]
pickle.dump((models, [str(w.message) for w in caught]), sys.stdout.buffer)
"""


@pytest.mark.slow
def test_the_plain_source_gives_the_same_trees_and_warns_once(tmp_path):
    """Plain Python also checks every index that the compiled kernels trust."""
    shutil.copytree(
        Path(sklearn_treestab.__file__).parent,
        tmp_path / "sklearn_treestab",
        ignore=shutil.ignore_patterns("*.so", "*.pyd"),
    )
    cases = [mixed_data(seed, 1 + 150 * seed, gaps=seed % 3 / 10) for seed in range(6)]
    done = subprocess.run(
        [sys.executable, "-c", UNCOMPILED],
        input=pickle.dumps(cases),
        stdout=subprocess.PIPE,
        cwd=tmp_path,
        check=True,
    )
    models, warned = pickle.loads(done.stdout)
    assert len(warned) == 1
    assert "without its compiled kernels" in warned[0]
    for model, case in zip(models, cases, strict=True):
        assert as_tree(model) == as_tree(C45Classifier().fit(*case))
