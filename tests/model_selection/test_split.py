from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sklearn_treestab.model_selection import Bootstrap
from sklearn_treestab.model_selection._split import RepeatedHalves
from tests.model_selection.common import X, Y

GROUPS = np.arange(150) // 5


def test_bootstrap_tests_on_the_rows_left_out():
    splits = list(Bootstrap(200, random_state=0).split(X))
    assert len({train.tobytes() for train, _ in splits}) == 200
    for train, test in splits:
        assert len(train) == 150
        assert sorted({*train}) == sorted({*range(150)} - {*test})
    left_out = np.mean([len(test) for _, test in splits]) / 150
    assert left_out == pytest.approx((1 - 1 / 150) ** 150, abs=0.01)


def test_bootstrap_keeps_classes_and_groups():
    y = [*Y[:-1], "rare"]
    for train, _ in Bootstrap(20, stratify=True, random_state=0).split(X, y):
        assert Counter(np.array(y)[train]) == Counter(y)
    for train, test in Bootstrap(20, stratify=True, random_state=0).split(X, Y, GROUPS):
        assert not {*GROUPS[train]} & {*GROUPS[test]}
        assert Counter(Y[train]) == Counter(Y)


def test_bootstrap_always_leaves_a_row_out():
    assert all(len(test) == 1 for _, test in Bootstrap(20, random_state=0).split(X[:2]))
    with pytest.raises(ValueError, match="stratify=False"):
        next(Bootstrap(stratify=True).split(X[:2], [0, 1]))
    with pytest.raises(ValueError, match="one group"):
        next(Bootstrap().split(X, groups=[0] * 150))
    with pytest.raises(ValueError, match="n_splits must be"):
        Bootstrap(0)


@given(st.lists(st.integers(0, 6), min_size=2))
def test_halves_are_disjoint_and_balanced_in_every_class(y):
    y = np.array(y)
    splits = list(RepeatedHalves(2, stratify=True, random_state=0).split(y, y))
    for (train, test), (other, _) in zip(splits[::2], splits[1::2], strict=True):
        assert sorted([*train, *test]) == list(range(len(y)))
        assert {*other} <= {*test}
        fifth = np.setdiff1d(test, other)
        for rows, share in ((train, 0.4), (other, 0.4), (fifth, 0.2)):
            assert abs(len(rows) - share * len(y)) < 1
            counts = [np.bincount(one, minlength=7) for one in (y[rows], y)]
            assert abs(counts[0] - share * counts[1]).max() < 1


def test_halves_deal_out_whole_groups_at_random():
    splits = list(RepeatedHalves(15, stratify=True, random_state=0).split(X, Y, GROUPS))
    assert len({train.tobytes() for train, _ in splits}) == 30
    assert not any({*GROUPS[train]} & {*GROUPS[test]} for train, test in splits)
