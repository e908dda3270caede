"""What changed between trees, and what recurs among them."""

from sklearn_treestab.inspection._change._change_test import ChangeTest, change_test
from sklearn_treestab.inspection._change._predictions import changed_rows
from sklearn_treestab.inspection._cluster import cluster_trees, representative_tree
from sklearn_treestab.inspection._diff._tree_diff import TreeDiff, tree_diff
from sklearn_treestab.inspection._features import feature_usage
from sklearn_treestab.inspection._importance._stability import (
    ImportanceStability,
    importance_stability,
)
from sklearn_treestab.inspection._monitor._monitor import (
    SegmentMonitor,
    monitor_counts,
    monitor_segments,
)
from sklearn_treestab.inspection._rows import row_instability
from sklearn_treestab.inspection._rules import rule_stability
from sklearn_treestab.inspection._seeds import seed_stability
from sklearn_treestab.inspection._segment_table import segment_table
from sklearn_treestab.inspection._significance._verdicts import (
    prune_to_significant,
    split_significance,
)
from sklearn_treestab.inspection._splits import split_stability

__all__ = [
    "ChangeTest",
    "ImportanceStability",
    "SegmentMonitor",
    "TreeDiff",
    "change_test",
    "changed_rows",
    "cluster_trees",
    "feature_usage",
    "importance_stability",
    "monitor_counts",
    "monitor_segments",
    "prune_to_significant",
    "representative_tree",
    "row_instability",
    "rule_stability",
    "seed_stability",
    "segment_table",
    "split_significance",
    "split_stability",
    "tree_diff",
]
