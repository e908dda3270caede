"""The approved version: its segments, and what its own rows showed in each."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sklearn_treestab.tree import as_tree
from sklearn_treestab.tree._export._rate_text import rate_columns, rated_classes
from sklearn_treestab.tree._export._rules import path_conditions
from sklearn_treestab.tree._nodes import LEAF, Nodes, make_nodes
from sklearn_treestab.tree._predict import route
from sklearn_treestab.tree._rates import with_observed
from sklearn_treestab.tree._read._libraries._protocol import (
    MisreadTreeError,
    UnreadableTreeError,
)
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._read._version import schema_of
from sklearn_treestab.tree._schema import Schema
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import take_rows
from sklearn_treestab.utils._labels import check_ids, encode
from sklearn_treestab.utils._text import format_number, objects
from sklearn_treestab.utils._validation import (
    check_weights,
    n_rows,
    require_length,
    require_rows,
)

_N_BANDS = 10
#: A model's tree is checked against its own leaves on about this many rows.
_CHECKED_ROWS = 10_000


class Sample(NamedTuple):
    """Rows, with their target, their checked weights and the codes of their groups."""

    X: Any
    y: Any
    weights: Array | None
    groups: Array | None

    def sizes(self) -> tuple[float, float]:
        """Count the rows, and what they are worth if a group's rows are copies."""
        weights = np.ones(n_rows(self.X)) if self.weights is None else self.weights
        mass = weights if self.groups is None else np.bincount(self.groups, weights)
        return int(np.count_nonzero(weights)), mass.sum() ** 2 / (mass @ mass)


def read_sample(
    X: Any, y: Any = None, weights: Any = None, groups: Any = None, *, of: str = ""
) -> Sample:
    """Check the arguments that describe rows. ``of`` follows their names in errors."""
    count, like = require_rows(X, f"X{of}"), f"X{of}"
    if y is not None:
        require_length(y, count, f"y{of}", like)
    if groups is not None:
        require_length(groups, count, f"groups{of}", like)
        groups = encode(check_ids(groups, f"groups{of}"))[1].astype(np.int64)
    weights = check_weights(weights, count, f"sample_weight{of}", like)
    return Sample(X, y, None if weights is None else weights / weights.max(), groups)


def read_reference(reference: Any) -> Sample | None:
    """Check the ``reference`` argument."""
    if reference is None:
        return None
    if not isinstance(reference, (tuple, list)) or not 2 <= len(reference) <= 4:
        raise TypeError(
            "reference must be a tuple (X, y), which sample_weight and then groups may "
            f"follow; got {type(reference).__name__}. Pass (X, None) if y is unknown."
        )
    if getattr(reference[1], "shape", ())[1:] > (1,):
        raise ValueError(
            "y of reference has several columns. Pass reference=(X, y), in that order."
        )
    return read_sample(*reference, of=" of reference")


@dataclass(frozen=True)
class Baseline:
    """Segments, as the leaves of a tree that holds their approved rates."""

    nodes: Nodes
    #: From rows to the positions of their leaves in ``nodes``.
    route: Callable[[Any], Array]
    #: The model's input columns, if they are known.
    schema: Schema | None
    #: The rules of bands of a score. None for the leaves of a real tree, which were
    #: chosen on the rows that gave their rates.
    bands: list[str] | None = None
    #: Whether ``nodes.n_effective`` is known to allow for groups.
    knows_groups: bool = False

    def __post_init__(self) -> None:
        if self.nodes.observed is None or self.nodes.n_effective is None:
            raise ValueError(
                "This tree has no observed rates to hold later rows against: it was "
                "fitted with weights, behind a target encoder or on resampled rows, or "
                "stored without them. Read it with its training rows, as in "
                "as_tree(model, X, y), or pass reference=(X, y) where that is taken."
            )

    def __len__(self) -> int:
        return len(self.nodes.leaves)

    def segments_of(self, X: Any) -> Array:
        """Return each row's segment, counted from the left."""
        return (np.cumsum(self.nodes.feature == LEAF) - 1)[self.route(X)]

    @property
    def ids(self) -> Array:
        """The id of each segment."""
        return self.nodes.ids[self.nodes.leaves]

    @cached_property
    def names(self) -> Array:
        """The user's name of each segment, or ""."""
        names = self.nodes.annotations.names
        return objects([names.get(one, "") for one in self.ids.tolist()])

    @cached_property
    def titles(self) -> Array:
        """What a text calls each segment."""
        word, pairs = (
            "Band" if self.bands else "Segment",
            zip(self.ids, self.names, strict=True),
        )
        return objects([f"{word} {k}" + f" ({name})" * bool(name) for k, name in pairs])

    @cached_property
    def rules(self) -> Array:
        """The conditions of each segment."""
        nodes = self.nodes
        return objects(self.bands or path_conditions(nodes, nodes.leaves))

    @cached_property
    def shown(self) -> Array:
        """The column of ``nodes.observed`` to show for each segment, and for all."""
        return rated_classes(self.nodes, np.append(self.nodes.leaves, 0))

    @cached_property
    def rates(self) -> dict[str, Array]:
        """Each segment's approved rate and interval, as ``print(tree)`` has them."""
        return rate_columns(self.nodes, self.nodes.leaves, fresh=bool(self.bands))

    @cached_property
    def shares(self) -> Array:
        """Each segment's share of the approved rows, or of their weight."""
        nodes = self.nodes
        if nodes.batch_rows is not None:
            return nodes.batch_rows[nodes.leaves] / nodes.batch_rows[nodes.leaves].sum()
        assert nodes.observed is not None
        assert nodes.n_rows is not None
        assert nodes.n_effective is not None
        parent = nodes.parent[1:]
        part = nodes.n_rows[1:] / np.where(nodes.n_rows > 0, nodes.n_rows, 1)[parent]
        if not np.array_equal(nodes.n_rows, nodes.n_effective):
            # A tree keeps no sums of weights, but its rates give them away: a parent's
            # is the weighted mean of its children's.
            rates = np.nan_to_num(nodes.observed)
            mean, spread = np.zeros_like(rates), np.zeros(len(nodes))
            np.add.at(mean, parent, part[:, np.newaxis] * rates[1:])
            away = rates[1:] - mean[parent]
            np.add.at(spread, parent, part * np.square(away).sum(axis=1))
            spread[spread <= 1e-20 * np.square(rates).sum(axis=1)] = np.inf
            pull = (away * (rates - mean)[parent]).sum(axis=1) / spread[parent]
            part = np.clip(part * (1 + pull), 0, 1)
        shares = np.append(1.0, part)
        for level in nodes.levels:
            shares[level] *= shares[nodes.parent[level]]
        return shares[nodes.leaves] / shares[nodes.leaves].sum()


def read_baseline(model: Any, X: Any, reference: Sample | None) -> Baseline:
    """Find a model's segments, and their rates in it or else in ``reference``.

    ``X`` are some rows to check the model's tree on, or None.
    """
    traits = ModelView(model).traits()
    if traits.task is None or traits.multi_output:
        raise ValueError(
            f"model must be a classifier or a regressor of one target; got "
            f"{traits.name}. Fit one model for each target."
        )
    if X is not None and (count := require_rows(X)) > _CHECKED_ROWS:
        X = take_rows(X, np.arange(0, count, count // _CHECKED_ROWS))
    has_rates = reference is not None and reference.y is not None
    nodes = bands = None
    locate: Callable[[Any], Array]
    schema: Schema | None
    if traits.kind == "tree":
        with suppress(UnreadableTreeError, MisreadTreeError):
            nodes = as_tree(model, X)._nodes
            locate, schema = partial(route, nodes), nodes.schema
    if nodes is None:
        if reference is None or not has_rates:
            raise ValueError(
                f"This {traits.name} is no single tree with readable rules, so it is "
                "watched in bands of its score. Pass reference=(X, y) to "
                "monitor_segments or validation_report: rows that it was not fitted on."
            )
        (nodes, bands, locate), schema = _bands(model, reference.X), schema_of(model)
    if reference is None or not has_rates:
        return Baseline(nodes, locate, schema)
    rows, y, weights, groups = reference
    if nodes.observed is None or weights is not None or groups is not None:
        nodes = with_observed(nodes, locate(rows), y, weights, groups)
    return Baseline(nodes, locate, schema, bands, groups is not None)


def scores_of(model: Any, X: Any) -> Array:
    """Return a model's finest output: a column for each class, or one of values."""
    view = ModelView(model, X)
    traits = view.traits()
    if traits.task == "regression":
        return view.predict().astype(np.float64).reshape(-1, 1)
    if traits.has_probabilities:
        return view.probabilities()[1].astype(np.float64)
    if not hasattr(model, "decision_function"):
        return 1.0 * (view.predict()[:, np.newaxis] == view.classes())
    scores = np.asarray(model.decision_function(view.own_rows), dtype=np.float64)
    return np.column_stack([-scores, scores]) if scores.ndim == 1 else scores


def _bands(model: Any, X: Any) -> tuple[Nodes, list[str], Callable[[Any], Array]]:
    """Cut a model's score on ``X`` into bands, as the leaves below one root.

    Among more than two classes, each likeliest class has bands of its own score.
    """
    view, scores = ModelView(model), scores_of(model, X)
    classes = view.classes() if view.traits().task == "classification" else None
    last = scores.shape[1] - 1

    def sides(scores: Array) -> Array:
        return scores.argmax(axis=1) if last > 1 else np.full(len(scores), last)

    rules: list[str] = []
    thresholds, labels, side = {}, [], sides(scores)
    for k in range(last + 1) if last > 1 else [last]:
        own = np.sort(scores[side == k, k])
        count = round(_N_BANDS * len(own) / len(scores))
        # Short thresholds are what the rules can state exactly.
        ends = own[np.arange(1, count) * len(own) // max(count, 1)]
        ends = np.unique([float(format_number(end)) for end in ends])
        inner = ends[ends < own.max(initial=-np.inf)]
        thresholds[k] = len(rules), inner
        name = "prediction" if classes is None else f"score of {classes[k]}"
        for low, high in pairwise([None, *map(format_number, inner), None]):
            parts = (
                [f"predicts {classes[k]}"] if classes is not None and last > 1 else []
            )
            if high:
                parts.append(f"{low} < " * bool(low) + f"{name} <= {high}")
            elif low:
                parts.append(f"{name} > {low}")
            rules.append(" and ".join(parts) or "always")
            labels.append(k)

    def locate(rows: Any) -> Array:
        scores = scores_of(model, rows)
        side, found = sides(scores), np.zeros(len(scores), dtype=np.intp)
        for k, (start, inner) in thresholds.items():
            found[side == k] = 1 + start + np.searchsorted(inner, scores[side == k, k])
        return found

    nodes = make_nodes(
        parent=[-1] + [0] * len(rules),
        feature=[0] + [LEAF] * len(rules),
        threshold=np.nan,
        value=[np.bincount(side).argmax(), *labels],
        weight=1,
        feature_names=["band"],
        classes=classes,
    )
    return nodes, rules, locate
