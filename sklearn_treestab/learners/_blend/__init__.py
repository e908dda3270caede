"""Any model, retrained as a blend of its previous version and a refit.

The ``_members`` are averaged on one of the ``_scales``. An ``_update`` chooses how far
to move towards the refit, and the ``_estimators`` hold the result.
"""

from sklearn_treestab.learners._blend._columns import Columns
from sklearn_treestab.learners._blend._estimators import (
    AnchoredClassifier,
    AnchoredRegressor,
    fit_together,
)

__all__ = ["AnchoredClassifier", "AnchoredRegressor", "Columns", "fit_together"]
