"""Plots, which need matplotlib, and an HTML report, which does not."""

from sklearn_treestab.display._plot._backtest import BacktestDisplay
from sklearn_treestab.display._plot._compare import (
    ComparisonDisplay,
    StabilityCurveDisplay,
)
from sklearn_treestab.display._plot._features import (
    CutPointDisplay,
    FeatureUsageDisplay,
)
from sklearn_treestab.display._plot._importance import ImportanceStabilityDisplay
from sklearn_treestab.display._plot._measures import (
    PairwiseDisplay,
    PerturbationDisplay,
)
from sklearn_treestab.display._plot._monitor import SegmentMonitorDisplay
from sklearn_treestab.display._plot._selection import TradeoffDisplay
from sklearn_treestab.display._plot._trees import TreeDiffDisplay, TreeStabilityDisplay
from sklearn_treestab.display._report._change import ChangeReport, change_report
from sklearn_treestab.display._report._stability import (
    StabilityReport,
    stability_report,
)
from sklearn_treestab.display._report._validation import (
    ValidationReport,
    validation_report,
)

__all__ = [
    "BacktestDisplay",
    "ChangeReport",
    "ComparisonDisplay",
    "CutPointDisplay",
    "FeatureUsageDisplay",
    "ImportanceStabilityDisplay",
    "PairwiseDisplay",
    "PerturbationDisplay",
    "SegmentMonitorDisplay",
    "StabilityCurveDisplay",
    "StabilityReport",
    "TradeoffDisplay",
    "TreeDiffDisplay",
    "TreeStabilityDisplay",
    "ValidationReport",
    "change_report",
    "stability_report",
    "validation_report",
]
