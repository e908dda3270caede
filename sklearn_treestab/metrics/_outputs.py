"""What is read from each model, and the set of models that a measure is given."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from sklearn_treestab.metrics._contingency import Overlaps, Partitions
from sklearn_treestab.metrics._feature_usage import share_met
from sklearn_treestab.metrics._forest_outputs import ForestOutputs, is_plain_forest
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._labels import align, check_ids, encode
from sklearn_treestab.utils._validation import n_rows

#: An ensemble's leaves are read on at most this many rows, since it has so many.
MAX_LEAF_ROWS = 10_000

_T = TypeVar("_T")


@dataclass
class ModelOutputs:
    """One model's outputs on the evaluation rows. What no measure needs is None."""

    #: Region codes from 0, none skipped.
    regions: Array | None = None
    #: Numbers for a regressor; for a classifier, positions in ``labels``.
    predictions: Array | None = None
    labels: Array | None = None
    #: One column for each of ``classes``.
    probabilities: Array | None = None
    classes: Array | None = None
    tree: Tree | None = None
    #: Region codes in every tree, (n_trees, len(leaf_rows)), for a fixed shuffled
    #: sample of the ``n_rows`` rows.
    leaves: Array | None = None
    leaf_rows: Array | None = None
    n_rows: int = 0
    #: What an ensemble gives in place of ``tree``: :func:`share_met` of its trees.
    share_met: Array | None = None


def read_outputs(view: ModelView, needs: Collection[str]) -> ModelOutputs:
    """Read from one model all that the measures need, and nothing else."""
    output = ModelOutputs()
    if "scores" in needs:
        is_classifier = view.traits().task == "classification"
        needs = {*needs, "probabilities" if is_classifier else "predictions"}
    predict, probabilities = view.predict, view.probabilities
    if "leaves" in needs:
        output.n_rows = n_rows(view.X)
        # The legacy generator's stream is the same in every NumPy release.
        order = np.random.RandomState(0).permutation(output.n_rows)
        rows = order[:MAX_LEAF_ROWS]
        if is_plain_forest(view):
            forest = ForestOutputs(view, order, len(rows))
            leaves, predict = forest.leaves, forest.predict
            probabilities = forest.probabilities
        else:
            leaves = view.leaves_of(rows).reshape(len(rows), -1)
        output.leaves = np.array([encode(ids)[1] for ids in leaves.T])
        output.leaf_rows = rows.astype(np.min_scalar_type(output.n_rows))
    if "regions" in needs:
        output.regions = encode(view.leaves())[1]
    if "predictions" in needs:
        predictions = predict()
        if predictions.ndim == 2 and predictions.shape[1] > 1:
            raise ValueError(
                f"{view.name} predicts {predictions.shape[1]} outputs, and prediction "
                "measures compare one. Use region measures, or one output at a time."
            )
        predictions = check_ids(predictions, f"The prediction of {view.name}")
        if view.traits().task == "classification":
            output.labels, output.predictions = encode(predictions)
        else:
            output.predictions = predictions.astype(np.float64, copy=False)
    if "probabilities" in needs:
        output.classes, output.probabilities = probabilities()
    if "trees" in needs and view.traits().kind == "ensemble":
        output.share_met = share_met([member.nodes() for member in view.members()])
    elif "trees" in needs:
        output.tree = Tree(view.nodes())
    return output


def is_constant(view: ModelView, *, labels: bool = False) -> bool:
    """Say whether a model has the same output for all of the view's rows.

    A classifier's output is its probabilities, unless ``labels`` asks for those: a
    tree of a rare class can tell rates apart and still give every row one label.
    """
    traits = view.traits()
    if traits.task is None or (traits.multi_output and traits.kind == "tree"):
        values = view.leaves()
    elif traits.has_probabilities and not (labels or traits.multi_output):
        values = view.probabilities()[1]
    else:
        values = view.predict()
    return bool((values == values[0]).all())


@dataclass
class ModelSet:
    """Models read on the same rows, with all else that a measure may ask for.

    The cached properties hold one entry per model, without the rows of weight 0.
    """

    outputs: Sequence[ModelOutputs]
    #: The true labels or values of the evaluation rows.
    y: Any = None
    #: Checked weights of the evaluation rows.
    sample_weight: Array | None = None
    #: The data that gives the ranges of the features and of the target.
    range_X: Any = None
    range_y: Any = None
    #: The tree whose size relative distances are divided by.
    reference: Tree | None = None
    #: For each model, which evaluation rows it was not fitted on.
    held_out: Sequence[Array] | None = None
    #: The user's options, which each measure picks its own from.
    options: Mapping[str, Any] = field(default_factory=dict)
    n_jobs: int | None = None
    #: The weights of ``range_X``. Rows of weight 0 do not stretch a range.
    range_weights: Array | None = None
    #: Whether a row's vote is among the models that held it out, and not among all.
    only_held_out: bool = False
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def cached(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """Do a piece of work once, for all measures and all calls that need it."""
        if key not in self._cache:
            self._cache[key] = make()
        return self._cache[key]

    def gather(self, name: str) -> list[Any]:
        """Return one field of every output."""
        return [getattr(output, name) for output in self.outputs]

    @cached_property
    def _counted(self) -> Array | None:
        """Which rows have weight; None if all do."""
        weights = self.sample_weight
        if weights is None:
            return None
        # Below this share a weight cannot change any sum, and its square is 0.
        counted = weights / weights.max() > 1e-100
        return None if counted.all() else counted

    def counted(self, per_row: Array) -> Array:
        """Drop the rows of weight 0."""
        return per_row if self._counted is None else per_row[self._counted]

    @cached_property
    def weights(self) -> Array | None:
        """Positive weights of at most 1, or None if all that count are equal."""
        if self.sample_weight is None:
            return None
        weights = self.counted(self.sample_weight)
        return None if weights.min() == weights.max() else weights / weights.max()

    def row_mean(self, values: Array) -> Any:
        """Average over the last axis, which runs over the rows that count."""
        if self.weights is not None:
            return (values * self.weights).sum(axis=-1) / self.weights.sum()
        return values.mean(axis=-1)

    @cached_property
    def partitions(self) -> Partitions:
        codes = self.gather("regions")
        if self._counted is not None:
            codes = [encode(self.counted(one))[1] for one in codes]
        return Partitions(codes, self.weights)

    def overlaps(self, pairs: Array) -> Overlaps:
        """Compare the regions of pairs once, for all the measures that need it."""
        key = "overlaps", pairs.tobytes()
        return self.cached(key, lambda: self.partitions.overlaps(pairs))

    @property
    def is_classification(self) -> bool:
        """Whether the predictions are labels."""
        return self.outputs[0].labels is not None

    @cached_property
    def labels(self) -> Array:
        """Every label that any model predicts, in order."""
        return align(self.gather("labels"))[0]

    @cached_property
    def class_probabilities(self) -> list[Array]:
        """Probabilities, with one column for each class that any model knows."""
        classes, columns = align(self.gather("classes"))
        tables = []
        for given, positions in zip(self.gather("probabilities"), columns, strict=True):
            table = given = self.counted(given)
            if not np.array_equal(positions, range(len(classes))):
                table = np.zeros((len(given), len(classes)))
                table[:, positions] = given
            tables.append(table)
        return tables

    @cached_property
    def predictions(self) -> list[Array]:
        """Numbers, or positions in :attr:`labels`."""
        predictions = [self.counted(one) for one in self.gather("predictions")]
        if not self.is_classification:
            return predictions
        positions = align(self.gather("labels"))[1]
        return [new[old] for new, old in zip(positions, predictions, strict=True)]
