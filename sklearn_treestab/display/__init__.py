"""Plots, which need matplotlib, and an HTML report, which does not."""

from sklearn_treestab.display._features import CutPointDisplay, FeatureUsageDisplay
from sklearn_treestab.display._learners import ComparisonDisplay, StabilityCurveDisplay
from sklearn_treestab.display._pairwise import PairwiseDisplay
from sklearn_treestab.display._perturbation import PerturbationDisplay
from sklearn_treestab.display._report import StabilityReport, stability_report
from sklearn_treestab.display._tradeoff import TradeoffDisplay
from sklearn_treestab.display._trees import TreeDiffDisplay, TreeStabilityDisplay

__all__ = [
    "ComparisonDisplay",
    "CutPointDisplay",
    "FeatureUsageDisplay",
    "PairwiseDisplay",
    "PerturbationDisplay",
    "StabilityCurveDisplay",
    "StabilityReport",
    "TradeoffDisplay",
    "TreeDiffDisplay",
    "TreeStabilityDisplay",
    "stability_report",
]
