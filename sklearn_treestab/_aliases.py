"""Where pickles of release 0.1.0 find the classes and functions that they name.

Later pickles name only public paths, so this table need not grow when files move.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from types import ModuleType
from typing import Any


class Retired:
    """Stands for a class or a function that is gone, and keeps its attributes.

    The ``__setstate__`` of the public object that held it takes what it needs.
    """

    def __new__(cls, *fields: Any) -> Retired:  # a named tuple passes its fields
        return super().__new__(cls)


#: By old module and name: the module that has the name now, or None if it is retired.
_ALIASES: dict[str, dict[str, str | None]] = {
    "learners._c45": {"C45Classifier": "learners"},
    "learners._fitted": {"FittedTree": None},
    "metrics._edit_distance": dict.fromkeys(
        ["edit_distance", "relative_edit_distance"]
    ),
    "metrics._measures": {"Measure": None},
    "metrics._partitions": dict.fromkeys(["Overlaps", "Partitions"]),
    "metrics._path_distance": {"path_distance": None},
    "metrics._prediction_measures": dict.fromkeys(
        ["adjusted_agreement", "agreement", "probability_distance"]
    ),
    "metrics._region_measures": dict.fromkeys(
        [
            *("adjusted_region", "identity_compatibility", "jaccard_compatibility"),
            *("labeled_compatibility", "region_agreement", "region_stability"),
        ]
    ),
    "metrics._sample": dict.fromkeys(["Reading", "Sample"]),
    "metrics._set_measures": dict.fromkeys(
        [
            *("depth_variation", "feature_stability", "generalization_bound"),
            *("prediction_stability", "size_variation"),
        ]
    ),
    "metrics._split_similarity": {"split_similarity": None},
    "preprocessing._catalogue": {"Catalogue": None},
    "model_selection._comparison": {"StabilityComparison": "model_selection"},
    "model_selection._design": {"Design": None},
    "model_selection._fits": dict.fromkeys(["Fit", "Job"]),
    "model_selection._plan": dict.fromkeys(["Data", "Plan"]),
    "model_selection._run": {"Run": None},
    "model_selection._splitters": {"Bootstrap": "model_selection"},
    "model_selection._tradeoff": {"TradeoffScorer": "model_selection._scorer"},
    "inspection._diff": {"TreeDiff": "inspection"},
    "inspection._diff_side": {"Side": None},
    "inspection._edit_script": dict.fromkeys(["Edit", "Script"]),
    "display._features": dict.fromkeys(
        ["CutPointDisplay", "FeatureUsageDisplay"], "display"
    ),
    "display._learners": dict.fromkeys(
        ["ComparisonDisplay", "StabilityCurveDisplay"], "display"
    ),
    "display._pairwise": {"PairwiseDisplay": "display"},
    "display._perturbation": {"PerturbationDisplay": "display"},
    "display._report": {"StabilityReport": "display"},
    "display._tradeoff": {"TradeoffDisplay": "display"},
    "display._trees": dict.fromkeys(
        ["TreeDiffDisplay", "TreeStabilityDisplay"], "display"
    ),
}


def install_aliases() -> None:
    """Put each old name in its old module, and make that module if it is gone."""
    for old, names in _ALIASES.items():
        path = f"{__package__}.{old}"
        if path not in sys.modules and importlib.util.find_spec(path) is None:
            sys.modules[path] = ModuleType(path)
        for name, new in names.items():
            target = Retired
            if new is not None:
                target = getattr(importlib.import_module(f"{__package__}.{new}"), name)
            setattr(importlib.import_module(path), name, target)
