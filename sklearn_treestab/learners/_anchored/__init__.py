"""Trees that are retrained from their previous version, and change what pays.

An update reads the ``_previous`` tree in the columns of the new ``_rows``, and its
``_memory`` of older ones. It lists ``_candidates`` for each node (subtrees from the
``_grower``, moved ``_thresholds``), gives them ``_losses``, ``_prices`` and
``_outputs``, makes its ``_choice`` and builds the ``_result``.
"""

from sklearn_treestab.learners._anchored._estimators import (
    AnchoredTreeClassifier,
    AnchoredTreeRegressor,
    fit_path,
    plain_learner,
)

__all__ = [
    "AnchoredTreeClassifier",
    "AnchoredTreeRegressor",
    "fit_path",
    "plain_learner",
]
