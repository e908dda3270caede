import itertools

import numpy as np
import pytest
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score

from sklearn_treestab import StabilityCV, tree_edit_distance
from sklearn_treestab.metrics import perturbation_curve
from tests.model_selection.common import X, Y, tree

DISTANCES = ["edit_distance", "relative_edit_distance"]


def test_holmes_row_from_its_definition():
    cv = RepeatedStratifiedKFold(n_splits=3, n_repeats=4, random_state=0)
    fitted = StabilityCV(tree(), cv=cv, measures=DISTANCES).fit(X, Y)
    full, expected = fitted.estimator_, {"default_error": 200 / 3}
    expected["cv_error"] = 100 - 100 * cross_val_score(tree(), X, Y, cv=cv).mean()
    repetitions = [fitted.estimators_[k : k + 3] for k in range(0, 12, 3)]
    for name, pairs_of in {
        "to_full": lambda models: [(full, model) for model in models],
        "between": lambda models: itertools.combinations(models, 2),
    }.items():
        means = [
            np.mean([tree_edit_distance(a, b, X) for a, b in pairs_of(models)])
            for models in repetitions
        ]
        for prefix, scale in (("dist", 1), ("rel", 100 / full.tree_.node_count)):
            expected[f"{prefix}_{name}"] = scale * np.mean(means)
            expected[f"{prefix}_{name}_sd"] = scale * np.std(means, ddof=1)
    assert fitted.holmes_row() == pytest.approx(expected)


@pytest.mark.parametrize(
    "options", [{"n_repeats": 2}, {"cv": 3, "measures": DISTANCES}]
)
def test_holmes_row_says_what_it_needs(options):
    with pytest.raises(ValueError, match="repeated splitter"):
        StabilityCV(tree(), **options).fit(X, Y).holmes_row()


def test_the_result_in_swapped_rows():
    fitted = StabilityCV(tree(max_depth=2)).fit(X, Y)
    result = fitted.perturbation()
    regions = [model.apply(X) for model in fitted.estimators_]
    squares = [np.sum(np.bincount(ids) ** 2) for ids in regions]
    assert squares[result.index] == sorted(squares)[15]
    curve = perturbation_curve(regions[result.index])
    for key in ("min", "mean", "max"):
        value = fitted.summary_[key][1]
        assert result.region_compatibility[key] == pytest.approx(value)
        assert result.equivalent_ratio[key] == pytest.approx(
            curve.equivalent_ratio(value)
        )
    words = f"as much as swapping {result.equivalent_ratio['mean']:.0%} of row pairs"
    assert words in " ".join(fitted.summary().split())
    assert fitted.fit(X[::2], Y[::2]).perturbation() is not result


@pytest.mark.parametrize(
    "evaluator",
    [
        StabilityCV(tree(ccp_alpha=1.0), cv=2),
        StabilityCV(tree(), cv=2, measures="agreement"),
    ],
)
def test_no_swaps_without_regions(evaluator):
    assert "swapping" not in evaluator.fit(X, Y).summary()
    with pytest.raises(ValueError, match="region measure"):
        evaluator.perturbation()
