"""The decision that a model's output leads to: a label, a threshold or a top share."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import plain
from sklearn_treestab.utils._validation import check_number

#: A predicted value has changed if it moved by this share of the target's standard
#: deviation, as under ``max_churn``.
VALUE_TOLERANCE = 0.05


@dataclass(frozen=True)
class Decision:
    """How outputs become decisions. The fields are the public arguments' names.

    With ``threshold``, a row is selected if its score is at least that. With
    ``top_share``, if it is in that share of the rows with the highest scores; rows tied
    at the edge are all selected. With neither, the decision is the prediction. A score
    is a predicted value or the probability of ``pos_label``, by default the second of
    two classes.
    """

    threshold: float | None = None
    top_share: float | None = None
    pos_label: Any = None

    def __post_init__(self) -> None:
        if self.threshold is not None and self.top_share is not None:
            raise ValueError("Pass threshold or top_share, not both.")
        if self.threshold is not None:
            check_number(self.threshold, "threshold", -math.inf, closed="neither")
        if self.top_share is not None:
            check_number(self.top_share, "top_share", 0, 1, closed="neither")

    @property
    def selects(self) -> bool:
        """Whether decisions are booleans made from scores, and not predictions."""
        return self.threshold is not None or self.top_share is not None

    def decide(self, view: ModelView, weights: Array | None = None) -> Array:
        """Return the decision for each of the view's rows."""
        return (
            self.select(self.scores(view), weights) if self.selects else view.predict()
        )

    def scores(self, view: ModelView) -> Array:
        """Return the score of each of the view's rows."""
        traits = view.traits()
        if traits.task != "classification":
            return np.asarray(view.predict(), np.float64).ravel()
        if not traits.has_probabilities:
            raise ValueError(
                f"{view.name} has no predict_proba, so no score for threshold or "
                "top_share. Wrap it in CalibratedClassifierCV, or compare labels."
            )
        if self.threshold is not None:
            check_number(self.threshold, "threshold", 0, 1, closed="both")
        classes, probabilities = view.probabilities()
        labels = [plain(label) for label in classes]
        if self.pos_label is None and len(labels) == 2:
            return probabilities[:, int(labels[1] > labels[0])]
        if self.pos_label not in labels:
            raise ValueError(
                f"pos_label must name the class whose probability is the score, one of "
                f"{labels} for {view.name}; got {self.pos_label!r}."
            )
        return probabilities[:, labels.index(self.pos_label)]

    def select(self, scores: Array, weights: Array | None = None) -> Array:
        """Mark the rows that reach ``threshold``, or are in the top share by weight."""
        if self.top_share is None:
            return scores >= self.threshold
        codes = np.unique(-scores, return_inverse=True)[1]
        masses = np.bincount(codes, weights)
        above = (np.cumsum(masses) - masses) / masses.sum()
        return (above < self.top_share * (1 - 1e-12))[codes]
