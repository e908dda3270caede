"""What two fitted models of any kind make of the same rows, and which rows move."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_treestab.metrics._decisions import Decision
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import plain
from sklearn_treestab.utils._labels import align, are_recoded, check_ids, encode
from sklearn_treestab.utils._text import in_order
from sklearn_treestab.utils._validation import (
    check_number,
    check_weights,
    require_length,
    require_rows,
)

#: A probability has moved if it has by this much, or by ``NOTABLE_SHARE`` of a rare
#: class's rate; a value, by this share of the old values' standard deviation.
_NOTABLE_PROBABILITY, _NOTABLE_SPREAD = 0.02, 0.1
NOTABLE_SHARE = 0.2


def changed_rows(
    before: Any,
    after: Any,
    X: Any,
    *,
    threshold: float | None = None,
    top_share: float | None = None,
    pos_label: Any = None,
    tolerance: float | None = None,
    sample_weight: ArrayLike | None = None,
) -> dict[str, Array]:
    """List the rows that get another decision from a new version of a model.

    These are the rows that :func:`change_report` counts, given the same arguments.

    Parameters
    ----------
    before, after : estimator, Tree or booster
        The old version and the new: any two fitted classifiers, or two regressors.
    X : {array-like, sparse matrix, dataframe}
        The rows.
    threshold : float, default=None
        Decide by whether a row's score is at least this. A score is the probability of
        ``pos_label``, or a predicted value. By default the decision is the prediction.
    top_share : float, default=None
        Decide by whether a row is in this share of ``X`` with the highest scores. Rows
        that are tied at the edge are all in it.
    pos_label : label, default=None
        The class whose probability is the score; by default the second of two.
    tolerance : float, default=None
        Also list the rows whose probabilities or value move by more than this. Where
        the decision is a predicted value, only those are listed, and the default is a
        tenth of the standard deviation of the old predictions.
    sample_weight : array-like of shape (n_rows,), default=None
        The weights that ``top_share`` goes by. Rows of weight 0 are not listed.

    Returns
    -------
    table : dict of columns
        One row for each that moves, the greatest change of score first.

        - ``index``: its label in a pandas index, or else its position.
        - ``row``: its position in ``X``.
        - ``before``, ``after``: its decisions. With ``threshold`` or ``top_share`` they
          say whether it is selected.
        - ``score_before``, ``score_after``: its scores, if both models give any.
        - ``score_of``, for classifiers: the class of those scores. Of more than two
          classes, without ``pos_label``, it is the row's old label.
        - ``leaf_before``, ``leaf_after``, for two single trees: the ids of its leaves.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.inspection import changed_rows
    >>> X = [[0], [2], [4], [6]]
    >>> before = DecisionTreeClassifier().fit(X, ["no", "yes", "yes", "yes"])
    >>> after = LogisticRegression().fit(X, ["no", "no", "yes", "yes"])
    >>> table = changed_rows(before, after, X)
    >>> [table[key].tolist() for key in ("index", "before", "after")]
    [[1], ['yes'], ['no']]
    """
    require_rows(X)
    decision = Decision(threshold, top_share, pos_label)
    both = Predictions(before, after, X, None, sample_weight, decision=decision)
    listed, (old, new) = both.flipped, both.sides
    if tolerance is not None:
        tolerance = check_number(tolerance, "tolerance", 0, closed="left")
        if not both.has_outputs:
            raise ValueError("tolerance needs two models with predict_proba.")
        listed = (listed & (not both.decides_values)) | (both.shift > tolerance)
    rows = np.arange(len(listed))
    table = {
        "index": X.index.to_numpy() if hasattr(X, "iloc") else rows,
        "row": rows,
        "before": old.decisions,
        "after": new.decisions,
    }
    change = np.zeros(len(rows))
    if both.has_outputs:
        table["score_before"], table["score_after"] = both.scores
        change = np.abs(np.subtract(*both.scores))
        if both.classes is not None:
            table["score_of"] = both.classes[both.score_columns]
    if all(view.traits().kind == "tree" for view in both.views):
        table["leaf_before"], table["leaf_after"] = (v.leaves() for v in both.views)
    rows = rows[listed & (both.weights > 0)]
    return in_order(table, rows[np.argsort(-change[rows], kind="stable")])


@dataclass(frozen=True)
class Side:
    """What one model gives for each row."""

    predictions: Array
    #: Probabilities in the classes of both, or the value as one column. None if there
    #: are only labels.
    outputs: Array | None
    #: The predictions, or whether a threshold or a top share selects the row.
    decisions: Array


class Predictions:
    """Two versions of a model, and rows to try them on. ``X`` may be None."""

    def __init__(
        self,
        before: Any,
        after: Any,
        X: Any,
        y: Any = None,
        weights: Any = None,
        groups: Any = None,
        decision: Decision | None = None,
    ) -> None:
        self.X, self.decision = X, decision or Decision()
        given = any(one is not None for one in (y, weights, groups))
        if X is None and (given or self.decision.selects):
            raise ValueError(
                "y, sample_weight, groups, threshold and top_share need X. Pass the "
                "rows too."
            )
        count = 0 if X is None else require_rows(X)
        for name, column in (("y", y), ("groups", groups)):
            if column is not None:
                require_length(column, count, name)
        weights = check_weights(weights, count)
        self.weights = np.ones(count) if weights is None else weights / weights.mean()
        #: A code for each group of rows that may depend on each other, if any do.
        self.groups = None if groups is None else encode(check_ids(groups, "groups"))[1]
        self.views = ModelView(before, X, "before"), ModelView(after, X, "after")
        self.y = None if y is None else check_ids(y, "y")
        self.classes = _common_classes(self.views, self.y)
        #: Positions among the classes, or values. None without ``y``.
        self.target = None if self.y is None else self._encode(self.y)
        label, known = self.decision.pos_label, self.classes
        if label is not None and (known is None or label not in known.tolist()):
            expected = "None for regressors" if known is None else known.tolist()
            raise ValueError(f"pos_label must be one of {expected}; got {label!r}.")
        if self.decision.selects and self.score_column is None:
            raise ValueError(
                "threshold and top_share need one score. Name its class as pos_label, "
                f"one of {np.asarray(known).tolist()}."
            )
        self.has_outputs = known is None or all(
            view.traits().has_probabilities for view in self.views
        )

    def _encode(self, values: Array, name: str = "y") -> Array:
        if self.classes is not None:
            labels, codes = encode(values)
            return self.places(labels)[codes]
        try:
            numbers = values.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{name} must hold numbers, as the models are regressors ({error})."
            ) from error
        if not np.isfinite(numbers).all():
            raise ValueError(f"{name} has NaN or infinite values. Drop those rows.")
        return numbers

    def places(self, labels: Array) -> Array:
        """Return the position of each of some labels among the classes."""
        assert self.classes is not None
        return align([self.classes, labels])[1][1].astype(np.intp)

    def spread(self, columns: Array | None, labels: Array) -> Array | None:
        """Put the columns of some labels among those of all classes, with zeros."""
        assert self.classes is not None
        ones = np.eye(len(self.classes))[self.places(labels)]
        return None if columns is None else columns @ ones

    def read(self, view: ModelView, weights: Array) -> Side:
        """Try a model on its view's rows, which have these weights."""
        predictions, outputs = view.predict(), None
        if predictions.shape[1:] not in ((), (1,)):
            raise ValueError(
                f"{view.name} predicts {predictions.shape[1]} targets. Compare models "
                "of one target."
            )
        predictions = predictions.ravel()
        if self.classes is None:
            predictions = self._encode(predictions, f"The prediction of {view.name}")
            outputs = predictions[:, np.newaxis]
        elif view.traits().has_probabilities:
            labels, probabilities = view.probabilities()
            outputs = self.spread(probabilities, labels)
        if self.decision.selects:
            return Side(predictions, outputs, self.decision.decide(view, weights))
        return Side(predictions, outputs, predictions)

    @cached_property
    def sides(self) -> list[Side]:
        """What the old version gives, and what the new one does."""
        return [self.read(view, self.weights) for view in self.views]

    @property
    def decides_values(self) -> bool:
        """Whether the decision is a predicted value, which needs a tolerance."""
        return self.classes is None and not self.decision.selects

    @cached_property
    def tolerance(self) -> float:
        """How far a probability or a value must move to be worth a mention."""
        return tolerance_of(self.sides[0].outputs, self.weights, self.classes is None)

    @cached_property
    def shift(self) -> Array:
        """How far each row's value moves, or the probability that moves most."""
        outputs: list[Any] = [side.outputs for side in self.sides]
        return np.abs(outputs[0] - outputs[1]).max(axis=1)

    def differ(self, old: Side, new: Side) -> Array:
        """Mark the rows that get another decision."""
        if self.decides_values:
            return np.abs(new.decisions - old.decisions) > self.tolerance
        return old.decisions != new.decisions

    @cached_property
    def flipped(self) -> Array:
        """Mark the rows on which the two versions decide otherwise."""
        return self.differ(*self.sides)

    @property
    def target_columns(self) -> Array:
        """The target in the form of the outputs: a column a class, or the values."""
        assert self.target is not None
        column = self.target[:, np.newaxis]
        return (
            column
            if self.classes is None
            else 1.0 * (column == np.arange(len(self.classes)))
        )

    @property
    def score_column(self) -> int | None:
        """The column of the outputs that is the score. None if that is in doubt."""
        if self.classes is None:
            return 0
        if self.decision.pos_label is not None:
            return self.classes.tolist().index(self.decision.pos_label)
        return 1 if len(self.classes) == 2 else None

    @cached_property
    def score_columns(self) -> Array:
        """Each row's :attr:`score_column`, or else the column of its old label."""
        if self.score_column is None:
            return self._encode(self.sides[0].predictions)
        return np.full(len(self.weights), self.score_column)

    @property
    def scores(self) -> list[Array]:
        """Each row's score under the old version and under the new."""
        at = np.arange(len(self.weights)), self.score_columns
        return [side.outputs[at] for side in self.sides if side.outputs is not None]

    def mean(self, values: Any) -> Any:
        """Average over the rows, by their weights."""
        return np.average(values, axis=0, weights=self.weights)


def tolerance_of(outputs: Any, weights: Array, is_regression: bool) -> float:
    """Choose a notable move, from the old outputs of weighted rows or leaves."""
    mean = np.average(outputs, axis=0, weights=weights)
    if not is_regression:
        rate = 1 - mean.max()
        notable = min(_NOTABLE_PROBABILITY, NOTABLE_SHARE * rate if rate > 1e-9 else 1)
        return float(f"{notable:.1g}")
    spread = np.sqrt(np.average((outputs[:, 0] - mean) ** 2, weights=weights))
    return float(f"{max(_NOTABLE_SPREAD * spread, 1e-9 * abs(mean[0])):.2g}")


def _common_classes(views: tuple[ModelView, ...], y: Array | None) -> Array | None:
    """Return the sorted labels of both models and of ``y``, or None for regressors."""
    tasks = [view.traits().task for view in views]
    for view, task in zip(views, tasks, strict=True):
        if task is None or view.traits().multi_output:
            raise TypeError(
                f"{view.name} must be a classifier or a regressor of one target; got "
                f"{view.traits().name}{' of several' * (task is not None)}."
            )
    if tasks[0] != tasks[1]:
        raise ValueError(
            "One of before and after is a regressor or a regression tree, and the "
            "other classifies. Pass two versions of one model."
        )
    if tasks[0] == "regression":
        return None
    labels = {view.name: view.classes() for view in views}
    if y is not None:
        labels["y"] = encode(y)[0]
    known = labels["before"].tolist()
    for name, own in labels.items():
        if are_recoded(known, own.tolist()):
            raise ValueError(
                f"{name} has labels such as {own[:5].tolist()}, which do not match the "
                f"classes of before, {labels['before'][:10].tolist()}. Code the target "
                "in one way."
            )
        known += [one for one in own.tolist() if one not in known]
    classes = np.array([plain(one) for one in align(list(labels.values()))[0]])
    if y is not None and classes.dtype.kind == "f" and (classes % 1).any():
        raise ValueError("y holds continuous values, but the models classify.")
    return classes
