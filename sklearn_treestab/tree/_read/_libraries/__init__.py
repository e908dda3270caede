"""One reader for each family of models. A new library is one more entry."""

from __future__ import annotations

from typing import Any

from sklearn_treestab.tree._read._libraries._histogram import HistogramBoostingReader
from sklearn_treestab.tree._read._libraries._lightgbm import LightGBMReader
from sklearn_treestab.tree._read._libraries._protocol import (
    LearnerReader,
    Reader,
    TreeReader,
)
from sklearn_treestab.tree._read._libraries._sklearn import (
    AdaBoostReader,
    BaggingReader,
    CalibratedReader,
    ClustererReader,
    DecisionTreeReader,
    ForestReader,
    GradientBoostingReader,
)
from sklearn_treestab.tree._read._libraries._xgboost import XGBoostReader

READERS: tuple[Reader, ...] = (
    DecisionTreeReader(),
    TreeReader(),
    LearnerReader(),
    ForestReader(),
    BaggingReader(),
    AdaBoostReader(),
    GradientBoostingReader(),
    HistogramBoostingReader(),
    CalibratedReader(),
    LightGBMReader(),
    XGBoostReader(),
    ClustererReader(),
)


def find_reader(core: Any) -> Reader | None:
    """Return the reader of a bare model, if there is one."""
    return next((reader for reader in READERS if reader.accepts(core)), None)


def require_reader(core: Any, name: str = "model") -> Reader:
    """Return the reader of a bare model, or explain that it has no trees."""
    reader = find_reader(core)
    if reader is None:
        raise TypeError(
            f"{name} is or ends in {type(core).__name__}, which has no trees that "
            "can be read. For rules, distil it with learners.DistilledTreeClassifier "
            "or DistilledTreeRegressor. As it is, it works with measures of "
            "predictions such as agreement, in change_report, and in "
            "AnchoredClassifier or AnchoredRegressor."
        )
    return reader
