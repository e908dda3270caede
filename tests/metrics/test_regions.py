import math
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given

from sklearn_treestab.metrics import (
    adjusted_region_score,
    expected_region_compatibility,
    labeled_region_compatibility,
    pairwise_regions,
    region_agreement,
    region_compatibility,
    region_stability,
)
from tests.metrics import brute


def ids(*regions):
    owner = {row: index for index, rows in enumerate(regions) for row in rows}
    return [owner[row] for row in sorted(owner)]


Y = [0, 0, 0, 1, 1, 0, 1, 1, 1, 1, 0, 0]
F1 = ids({1, 2, 3}, {4, 5, 6}, range(7, 13))
F2 = ids({1, 2, 3}, {4, 7, 8, 12}, {5, 6, 9, 10, 11})
F3 = ids({1, 2, 4}, {3, 11, 12}, range(5, 11))
F4 = ids({1, 2, 7}, {3, 5, 6}, {4, *range(8, 13)})


def exactly(value):
    return pytest.approx(float(value), rel=1e-11, abs=1e-14)


@pytest.mark.parametrize(
    ("other", "identity", "jaccard", "stability", "agreement"),
    [
        (F2, 0.7728015, 0.4482107, 0.25, 1),
        (F3, 0.8660254, 0.4946138, 0, 0.75),
        # Wang et al. print 8/12, but their labels differ only on rows 5, 6 and 7.
        (F4, 0.8660254, 0.4246848, 0, 9 / 12),
    ],
)
def test_worked_values(other, identity, jaccard, stability, agreement):
    assert round(region_compatibility(F1, other, kernel="identity"), 7) == identity
    assert round(region_compatibility(F1, other), 7) == jaccard
    assert region_stability(F1, other) == stability
    assert region_agreement(F1, other, Y) == agreement


def test_worked_adjusted_score():
    assert round(adjusted_region_score(F1, F2), 7) == 0.2420381


@pytest.mark.parametrize("reorder_above", [0, 3])
@given(case=brute.cases())
def test_measures_equal_their_definitions_on_sets(reorder_above, case):
    limits = {"_PAIRS_TO_REORDER": reorder_above}
    with mock.patch.multiple("sklearn_treestab.metrics._contingency", **limits):
        check_against_sets(*case)


def check_against_sets(a, b, y, w):
    for kernel in ("jaccard", "identity"):
        value = region_compatibility(a, b, kernel=kernel, sample_weight=w)
        assert value**2 == exactly(brute.square(a, b, kernel, w))
    assert region_stability(a, b, sample_weight=w) == exactly(brute.stability(a, b, w))
    share = brute.size(brute.agreeing_rows(a, b, y, w), w) / brute.size(
        range(len(a)), w
    )
    assert region_agreement(a, b, y, sample_weight=w) == exactly(share)
    labels = y, [region % 2 for region in b]
    value = labeled_region_compatibility(a, b, *labels, sample_weight=w)
    assert value**2 == exactly(brute.square(a, b, "jaccard", w, labels))


@given(brute.cases(max_rows=6, weighted=False))
@pytest.mark.slow
def test_exact_expectation_is_the_mean_over_all_shuffles(case):
    a, b, _, _ = case
    for kernel in ("jaccard", "identity"):
        value = expected_region_compatibility(a, b, kernel=kernel)
        assert value**2 == exactly(brute.mean_over_shuffles(a, b, kernel))


@given(brute.cases(max_rows=150, weighted=False))
@pytest.mark.slow
def test_adjusted_score_equals_the_hypergeometric_sum(case):
    a, b, _, _ = case
    expected = brute.hypergeometric_square(a, b)
    score = 1 - brute.square(a, b) / expected if expected else 0
    assert adjusted_region_score(a, b) == pytest.approx(float(score), abs=1e-11)


def test_expectation_stays_precise_when_one_region_has_nearly_every_row():
    count = 1_000_000
    a, b = np.arange(count) == 0, np.arange(count) == 1
    # A shuffle gives this very distance, except for the 1 in `count` that gives 0.
    assert adjusted_region_score(a, b) == pytest.approx(-1 / (count - 1), abs=1e-9)


def test_expectation_over_many_distinct_sizes():
    a = np.repeat(np.arange(250), np.arange(1, 251))
    rng = np.random.default_rng(0)
    squares = [region_compatibility(a, rng.permutation(a)) ** 2 for _ in range(100)]
    error = np.std(squares) / 10
    assert abs(expected_region_compatibility(a, a) ** 2 - np.mean(squares)) < 4 * error


def test_weighted_expectation_keeps_weights_on_their_rows():
    a, b, w = [0, 0, 1, 1, 1, 2, 2], [0, 1, 1, 0, 0, 0, 1], [9, 1, 2, 1, 5, 1, 3]
    exact = sum(brute.mean_over_shuffles(*p, weights=w) for p in [(a, b), (b, a)]) / 2
    value = expected_region_compatibility(a, b, sample_weight=w)
    assert value**2 == pytest.approx(float(exact), rel=0.02)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("count", "n_regions"), [(30, 15), (300, 4), (300, 100)])
@pytest.mark.slow
def test_unrelated_partitions_score_zero_on_average(count, n_regions, weighted):
    rng = np.random.default_rng(0)
    scores = [
        adjusted_region_score(
            *rng.integers(n_regions, size=(2, count)),
            sample_weight=rng.lognormal(0, 1.5, count) if weighted else None,
        )
        for _ in range(25)
    ]
    assert abs(np.mean(scores)) < 4 * np.std(scores) / 5


@pytest.mark.parametrize("weights", [None, [1, 2, 3, 4]])
@pytest.mark.parametrize("trivial", [[7, 7, 7, 7], [1, 2, 3, 4]])
def test_no_evidence_scores_zero(trivial, weights):
    for other in (trivial, [0, 0, 1, 1]):
        assert adjusted_region_score(trivial, other, sample_weight=weights) == 0
    assert expected_region_compatibility(trivial, trivial, sample_weight=weights) == 0


@given(brute.cases())
def test_theorem_1_identical_trees(case):
    a, _, y, w = case
    twin = [f"leaf {-region}" for region in a]
    assert region_stability(a, twin, sample_weight=w) == 1
    assert region_agreement(a, twin, y, sample_weight=w) == 1


@given(brute.cases(weighted=False))
def test_theorem_2_agreement_is_stability_plus_the_rest(case):
    a, b, y, _ = case
    shared = set().union(*(brute.regions(a) & brute.regions(b)))
    rest = [row for row in range(len(a)) if row not in shared]
    assert region_stability(a, b) == exactly(len(shared) / len(a))
    parts = [np.array(values)[rest] for values in (a, b, y)]
    remainder = region_agreement(*parts) * len(rest) / len(a) if rest else 0
    assert region_agreement(a, b, y) == exactly(region_stability(a, b) + remainder)


@given(brute.cases())
def test_theorems_3_and_4_zero_exactly_when_expected(case):
    a, b, _, w = case
    w = w and np.array(w) * 0.1
    first, second = brute.regions(a, w), brute.regions(b, w)
    assert (region_stability(a, b, sample_weight=w) == 0) == first.isdisjoint(second)
    for kernel in ("jaccard", "identity"):
        value = region_compatibility(a, b, kernel=kernel, sample_weight=w)
        assert (value == 0) == (first == second)


@given(brute.cases(weighted=False))
def test_theorem_5_identical_regions_cancel(case):
    a, b, _, _ = case
    first, second = brute.regions(a), brute.regions(b)
    for kernel in ("jaccard", "identity"):
        rest = brute.quadratic_form(first - second, second - first, len(a), kernel)
        assert region_compatibility(a, b, kernel=kernel) ** 2 == exactly(rest)


@pytest.mark.parametrize("other", [F3, F4])
def test_theorem_6_without_shared_regions(other):
    first, second = brute.regions(F1), brute.regions(other)
    squares = sum(len(rows) ** 2 for rows in [*first, *second]) / 144
    cross = sum(
        len(p) * len(q) * len(p & q) / len(p | q) for p in first for q in second
    )
    assert region_compatibility(F1, other, kernel="identity") == exactly(squares**0.5)
    assert region_compatibility(F1, other) ** 2 == exactly(squares - 2 * cross / 144)


def test_theorem_7_equal_sizes():
    a = ids({1, 2}, {3}, {4, 5, 6}, {7}, {8})
    b = ids({1, 3}, {2}, {5, 7, 8}, {4}, {6})
    assert region_compatibility(a, b, kernel="identity") == exactly(math.sqrt(0.5))
    limit = expected_region_compatibility(a, b, kernel="identity", method="approximate")
    assert limit == exactly(math.sqrt(0.5))


def test_theorem_8_is_the_limit_for_large_regions():
    sizes, total = np.array([500, 1500, 3000]), 5000
    a = np.repeat(range(3), sizes)
    products = np.outer(sizes, sizes)
    mean_jaccard = products / (total * np.add.outer(sizes, sizes) - products)
    shares = sizes / total
    theory = math.sqrt(2 * shares @ shares - 2 * shares @ mean_jaccard @ shares)
    assert expected_region_compatibility(a, a, method="approximate") == exactly(theory)
    rng = np.random.default_rng(0)
    seen = np.mean([region_compatibility(a, rng.permutation(a)) for _ in range(100)])
    assert seen == pytest.approx(theory, abs=1e-3)


@pytest.mark.parametrize(
    "convert",
    [
        pd.Series,
        pl.Series,
        pd.Categorical,
        lambda v: pd.Series(v, dtype="Int64"),
        lambda v: np.array(v)[:, None],
        lambda v: np.array(v) - 10**15,
        lambda v: np.array(v, dtype=np.uint64) + np.uint64(2**63),
        lambda v: np.array(v) / 3,
        lambda v: [["a", 1, "1"][i] for i in v],
    ],
)
def test_ids_of_any_type(convert):
    assert region_compatibility(convert(F1), convert(F2)) == exactly(
        region_compatibility(F1, F2)
    )


def test_very_many_regions_need_no_dense_table():
    rows = np.arange(400_000)
    # Every region is a pair of rows that meets two others in one row each.
    value = region_compatibility(rows // 2, np.roll(rows // 2, 1))
    assert value**2 == exactly((2 - 4 / 3) / 200_000)


@pytest.mark.parametrize("weighted", [False, True])
def test_pairwise_regions_equals_the_functions(weighted):
    rng = np.random.default_rng(0)
    regions = np.column_stack([rng.integers(k, size=200) for k in (1, 2, 5, 40, 300)])
    y, w = rng.integers(3, size=200), rng.integers(4, size=200) if weighted else None
    for measure, function in {
        "adjusted_region": adjusted_region_score,
        "region_compatibility": region_compatibility,
        "region_stability": region_stability,
        "region_agreement": lambda a, b, **kw: region_agreement(a, b, y, **kw),
    }.items():
        loop = [[function(a, b, sample_weight=w) for b in regions.T] for a in regions.T]
        matrix = pairwise_regions(regions, measure=measure, y=y, sample_weight=w)
        assert matrix == pytest.approx(np.array(loop), abs=1e-12)


FUNCTIONS = [
    region_compatibility,
    adjusted_region_score,
    region_stability,
    expected_region_compatibility,
    lambda a, b, **kw: region_agreement(a, b, [0, 1], **kw),
    lambda a, b, **kw: labeled_region_compatibility(a, b, [0, 1], [0, 1], **kw),
]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    ("a", "b", "weights", "message"),
    [
        ([0, 1], [0], None, "b and a differ in length"),
        ([], [], None, "a has no rows"),
        ([0, np.nan], [0, 1], None, "a has NaN"),
        ([0, 1], ["x", np.nan], None, "b has NaN"),
        ([0, 1], pd.array([1, None]), None, "b has NaN"),
        ([[0, 1], [1, 0]], [0, 1], None, "one entry per row"),
        ([0, 1], [0, 1], [1, -1], "sample_weight has negative"),
        ([0, 1], [0, 1], [0, 0], "sample_weight is all zero"),
        ([0, 1], [0, 1], [1, np.inf], "sample_weight has NaN or infinite"),
        ([0, 1], [0, 1], [1], "sample_weight and a differ in length"),
    ],
)
def test_bad_input(function, a, b, weights, message):
    with pytest.raises(ValueError, match=message):
        function(a, b, sample_weight=weights)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: region_compatibility(F1, F2, kernel="dice"), "kernel must be"),
        (lambda: expected_region_compatibility(F1, F2, method="?"), "method must be"),
        (lambda: region_agreement([0, 1], [0, 1], [0.5, 1.2]), "continuous"),
        (lambda: pairwise_regions(F1), "n_rows, n_trees"),
        (lambda: pairwise_regions([["a", np.nan]]), "regions has NaN"),
        (lambda: pairwise_regions([[0, np.nan]]), "regions has NaN"),
        (lambda: pairwise_regions([[0]], measure="nope"), "Choose from: adjusted_"),
        (lambda: pairwise_regions([[0]], measure="agreement"), "pairwise_stability"),
        (lambda: pairwise_regions([[0]], measure="region_agreement"), "needs y"),
    ],
)
def test_bad_options(call, message):
    with pytest.raises(ValueError, match=message):
        call()
