import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sklearn_treestab.metrics import (
    PerturbationCurve,
    expected_region_compatibility,
    perturb_regions,
    perturbation_curve,
    region_compatibility,
)

THIRDS = np.repeat(["a", "b", "c"], 50)


@given(st.integers(1, 60), st.floats(0, 0.5), st.integers(0, 99))
def test_swaps_are_disjoint_pairs(count, ratio, seed):
    rows = np.arange(count)
    moved = perturb_regions(rows, ratio, random_state=seed)
    assert (moved != rows).sum() == 2 * min(round(count * ratio), count // 2)
    assert np.array_equal(moved[moved], np.arange(count))
    assert np.array_equal(rows, np.arange(count))


@pytest.mark.parametrize("weights", [None, np.arange(150) % 7 + 1])
@pytest.mark.parametrize("kernel", ["jaccard", "identity"])
def test_the_curve_is_the_mean_over_perturbed_copies(kernel, weights):
    options = {"kernel": kernel, "sample_weight": weights}
    curve = perturbation_curve(THIRDS, ratios=[0.2, 0.01], n_copies=200, **options)
    assert curve.ratios.tolist() == [0.01, 0.2]
    for ratio, mean, std in zip(curve.ratios, curve.mean, curve.std, strict=True):
        copies = [
            perturb_regions(THIRDS, ratio, random_state=seed) for seed in range(200)
        ]
        values = [region_compatibility(THIRDS, copy, **options) for copy in copies]
        assert mean == pytest.approx(np.mean(values), abs=4 * std / 10 + 1e-12)


def test_the_default_curve_reaches_the_level_of_chance():
    curve = perturbation_curve(THIRDS)
    assert curve.ratios.tolist() == [k / 100 for k in range(1, 50)]
    limit = expected_region_compatibility(THIRDS, THIRDS)
    assert curve.mean[-1] == pytest.approx(limit, abs=0.005)


def test_equivalent_ratio():
    heights = np.array([0.0, 0.4, 0.3, 0.6])
    curve = PerturbationCurve(np.array([0.1, 0.2, 0.3, 0.4]), heights, heights * 0)
    found = curve.equivalent_ratio([0, 0.1, 0.4, 0.5, 0.6, 0.61])
    assert found == pytest.approx([0, 0.125, 0.2, 0.35, 0.4, 0.5])
    assert curve.equivalent_ratio(0.2) == pytest.approx(0.15)
    with pytest.raises(ValueError, match="rc must be"):
        curve.equivalent_ratio(np.nan)


@pytest.mark.parametrize("ratio", [-0.1, 0.6, np.nan, "half"])
def test_bad_ratios(ratio):
    with pytest.raises(ValueError, match=r"from 0 to 0\.5"):
        perturb_regions(THIRDS, ratio)
    with pytest.raises(ValueError, match=r"from 0 to 0\.5"):
        perturbation_curve(THIRDS, ratios=[ratio])
