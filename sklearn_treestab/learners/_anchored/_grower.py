"""The user's learner, fitted on all rows and then on the rows of single nodes."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context, tree
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from sklearn_treestab.learners._anchored._previous import in_columns, match_columns
from sklearn_treestab.learners._anchored._rows import Rows
from sklearn_treestab.learners._c45._classifier import C45Classifier
from sklearn_treestab.learners._ctree import ConditionalInferenceTreeClassifier
from sklearn_treestab.learners._training import (
    as_counts,
    check_categorical,
    check_numbers,
    check_size,
    holds_categories,
)
from sklearn_treestab.tree._nodes import LEAF, NO_ROUTE, Nodes
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._read._pipeline._trace import trace_back
from sklearn_treestab.tree._read._wrappers import Unwrapped, unwrap
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    read_column,
    select_columns,
    take_rows,
    writable,
)

_CARTS = (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor)
_OWN = (C45Classifier, ConditionalInferenceTreeClassifier)
_BY_NAME = {
    kind.__name__: kind
    for kind in (*_CARTS, *_OWN, tree.ExtraTreeClassifier, tree.ExtraTreeRegressor)
}
#: What a CART can take over from the record of any other learner.
_COMMON_LIMITS = ("max_depth", "max_leaf_nodes", "min_samples_leaf", "monotonic_cst")
#: A tree that records no limits may keep its depth, or grow to this one.
LEAST_DEFAULT_DEPTH = 3
#: A CART can split off only the commonest categories of a column, this many. More
#: would cost memory, and an identifier would have a column for each row.
MOST_CATEGORIES = 100


def default_estimator(previous: Any, nodes: Nodes, rows: Rows | None = None) -> Any:
    """Return the unfitted learner of ``previous``, whose tree is ``nodes``.

    A bare learner is always rebuilt from the tree's record, so that the tree's JSON
    updates just as its estimator does. The learner suits the columns of ``rows``.
    """
    parts = unwrap(previous)
    core = parts.core
    if hasattr(core, "previous_"):  # an anchored tree
        inner = unwrap(core.estimator_, fitted=False)
        if not parts.steps and len(inner.wrappers):
            return _without_lost(clone(core.estimator_), nodes, rows)
        core = core.estimator_
    if not parts.steps:
        core = _from_record(nodes, rows)
    elif isinstance(core, Pipeline | TransformedTargetRegressor) or _is_grower(core):
        core = clone(core)
        if "calibration" in nodes.learner and hasattr(core, "class_weight"):
            core.set_params(class_weight=None)
    else:
        core = _from_record(replace(nodes, learner=_without(nodes, "monotonic_cst")))
    if parts.steps:
        steps = [(name, clone(step)) for name, step in parts.steps]
        last = [one for one in parts.wrappers if isinstance(one, Pipeline)][-1]
        steps.append((last.steps[-1][0], core))
        if len(dict(steps)) < len(steps):
            steps = [(f"{name}-{k}", step) for k, (name, step) in enumerate(steps)]
        core = _without_lost(Pipeline(steps), nodes, rows)
    for step in reversed(parts.target_steps):
        core = TransformedTargetRegressor(core, transformer=clone(step))
    return core


def _without(nodes: Nodes, key: str) -> dict[str, Any]:
    return {name: value for name, value in nodes.learner.items() if name != key}


def _is_grower(core: Any) -> bool:
    return isinstance(core, (*_CARTS, *_OWN))


def _from_record(nodes: Nodes, rows: Rows | None = None) -> Any:
    record = dict(nodes.learner)
    kind = _BY_NAME.get(record.get("name", ""))
    if kind is None:
        kind = _CARTS[nodes.classes is None]
        record = {key: record[key] for key in _COMMON_LIMITS if key in record}
    record.setdefault("max_depth", max(int(nodes.depths.max()), LEAST_DEFAULT_DEPTH))
    record.setdefault("random_state", 0)
    names = nodes.feature_names if rows is None else rows.names
    matched = names if rows is None else match_columns(nodes, rows)
    renamed = dict(zip(nodes.feature_names, matched, strict=True))
    if "monotonic_cst" in record:
        signs = {renamed.get(k): sign for k, sign in record["monotonic_cst"].items()}
        record["monotonic_cst"] = [signs.get(name, 0) for name in names]
    weights = record.get("class_weight")
    if "calibration" in record:  # its probabilities were rates, and so stay
        record["class_weight"] = None
    elif isinstance(weights, list) and nodes.classes is not None:
        record["class_weight"] = dict(zip(nodes.classes.tolist(), weights, strict=True))
    chosen = [
        renamed.get(one) if isinstance(one, str) else matched[one]
        for one in record.pop("categorical_features", None) or ()
    ]
    if kind in _OWN and chosen:
        record["categorical_features"] = [k for k, n in enumerate(names) if n in chosen]
    learner = kind()
    return learner.set_params(
        **{k: record[k] for k in learner.get_params() & record.keys()}
    )


def _without_lost(estimator: Any, nodes: Nodes, rows: Rows | None) -> Any:
    """Take the columns that X has lost out of the lists of a ColumnTransformer."""
    if rows is None or not (rows.named and nodes.named):
        return estimator
    lost = set(nodes.feature_names) - set(rows.names)
    for _, step in unwrap(estimator, fitted=False).steps[:1]:
        if lost and isinstance(step, ColumnTransformer):
            step.transformers = [
                (name, part, _kept_columns(columns, nodes.feature_names, lost))
                for name, part, columns in step.transformers
            ]
    return estimator


def _kept_columns(columns: Any, names: Sequence[str], lost: set[str]) -> Any:
    if np.isscalar(columns) or not np.iterable(columns):
        return columns
    picks = list(columns)
    if not all(isinstance(pick, str) for pick in picks):
        picks = np.array(names)[picks].tolist()
    return [name for name in picks if name not in lost]


def check_estimator(estimator: Any, classify: bool) -> None:
    """Refuse a learner that cannot grow subtrees for this task."""
    if isinstance(estimator, type) or not hasattr(estimator, "fit"):
        raise TypeError(
            f"estimator must be an unfitted tree or pipeline; got {estimator!r}. "
            "Pass, for example, DecisionTreeClassifier(max_depth=4)."
        )
    parts = unwrap(estimator, fitted=False, name="estimator")
    if any(isinstance(one, FrozenEstimator) for one in parts.wrappers):
        raise ValueError(
            "estimator is or ends in a FrozenEstimator, which cannot grow new "
            "subtrees. Pass the frozen model as previous."
        )
    if not _is_grower(parts.core):
        raise TypeError(
            f"estimator is or ends in {type(parts.core).__name__}, which cannot grow "
            "subtrees. Pass a single tree learner: one of scikit-learn's, "
            "C45Classifier or ConditionalInferenceTreeClassifier."
        )
    if is_classifier(parts.core) != classify:
        task = "classifier" if classify else "regressor"
        raise ValueError(
            f"estimator is or ends in {type(parts.core).__name__}, which is for "
            f"another task. Pass a {task}."
        )


@dataclass(frozen=True)
class Limits:
    """What the learner demands of the whole tree."""

    depth: float
    leaves: float
    #: The least size of a leaf and of a split: rows for CART, and else weight.
    leaf_size: float
    split_size: float
    #: The least weight of a leaf, class weights included.
    leaf_weight: float


class Grower:
    """Fits the learner on all rows, as ``root``, and grows subtrees on demand.

    The steps of a pipeline are fitted once, so every subtree sees the same scales,
    encodings and choice of columns. ``old`` is the previous tree as it was read.
    """

    def __init__(
        self, estimator: Any, rows: Rows, old: Nodes | None, own: bool
    ) -> None:
        self.rows = rows
        model = clone(estimator)
        core = unwrap(model, fitted=False).core
        seed = getattr(core, "random_state", 0)
        if old is not None and not isinstance(seed, Integral):
            core.set_params(random_state=0)  # the same update twice is the same tree
        order = list(range(len(rows.names)))
        if old is not None:  # so that moving a column changes no tie
            rank = {name: k for k, name in enumerate(match_columns(old, rows))}
            order.sort(key=lambda feature: rank.get(rows.names[feature], len(rank)))
        self._columns: _OneHot | None = None
        if isinstance(model, _CARTS):
            self._fit_cart(model, order, old)
        else:
            table = rows.table
            if not own and rows.named:  # an inherited step may go by position
                table = select_columns(table, [rows.names[k] for k in order])
            self._fit_any(model, table)
        self._core = clone(self.parts.core)
        self.limits = self._read_limits()

    def _fit_cart(self, model: Any, order: list[int], old: Nodes | None) -> None:
        rows = self.rows
        settings: dict[str, Any] = {}
        picks = getattr(model, "categorical_features", None)
        chosen = check_categorical(picks, rows.names, rows.named)
        self._columns = columns = _OneHot(rows, order, chosen, old)
        self._set_weights(model, settings)
        if picks is not None:
            model.set_params(categorical_features=None)
        if model.monotonic_cst is not None:
            signs = columns.check_signs(model.monotonic_cst)
            model.set_params(monotonic_cst=signs[columns.feature])
            pairs = zip(rows.names, signs.tolist(), strict=True)
            settings["monotonic_cst"] = {name: sign for name, sign in pairs if sign}
        if columns.declared:
            settings["categorical_features"] = columns.declared
        weighted = rows.weighted or "class_weight" in settings
        model.fit(columns.matrix, rows.y, self.weights if weighted else None)
        self.parts = Unwrapped(model)
        root = ModelView(model).nodes()
        self.root = replace(columns.decode(root), learner={**root.learner, **settings})

    def _fit_any(self, model: Any, table: Any) -> None:
        rows, params = self.rows, {}
        if rows.weighted:
            wrappers = unwrap(model, fitted=False).wrappers
            path = [one.steps[-1][0] for one in wrappers if isinstance(one, Pipeline)]
            params["__".join([*path, "sample_weight"])] = rows.weights
        y = rows.y if rows.classes is None else rows.classes[rows.y]
        with config_context(enable_metadata_routing=False):
            model.fit(writable(table), y, **params)
        view = ModelView(model, table, "estimator")
        root, self.parts, self._table = view.nodes(), view.parts, table
        self.parts = replace(self.parts, core=clone(self.parts.core))
        settings = _without(root, "class_weight")
        if "calibration" in settings and hasattr(self.parts.core, "class_weight"):
            self.parts.core.set_params(class_weight=None)
        self._set_weights(self.parts.core, settings)
        self.root = replace(in_columns(root, rows), learner=settings)

    def _set_weights(self, core: Any, settings: dict[str, Any]) -> None:
        """Move the class weights, which are the whole tree's, into the rows' own."""
        rows = self.rows
        self.weights = (
            as_counts(rows.weights) if isinstance(core, _OWN) else rows.weights
        )
        #: What each row adds to the size of a node.
        self.sizes = self.weights if isinstance(core, _OWN) else np.ones(len(rows))
        given = getattr(core, "class_weight", None)
        if rows.classes is None or not (isinstance(given, dict) or given == "balanced"):
            return  # the learner itself refuses any other value
        if given == "balanced":
            counts = np.bincount(rows.y, minlength=len(rows.classes))
            factors = len(rows) / (np.count_nonzero(counts) * np.maximum(counts, 1))
        else:
            labels = rows.classes.tolist()
            if set(given) - set(labels) and set(labels) - set(given):
                raise ValueError(
                    f"class_weight has the keys {list(given)[:5]}, but the classes are "
                    f"{labels[:5]}. Give each class its weight."
                )
            given = [float(given.get(label, 1.0)) for label in labels]
            factors = np.array(given)
        settings["class_weight"] = given
        self.weights = self.weights * factors[rows.y]
        core.set_params(class_weight=None)

    def _read_limits(self) -> Limits:
        params, total = self.parts.core.get_params(), self.sizes.sum()

        def size(name: str, least: int) -> float:
            return check_size(params.get(name, least), name, least, total)

        return Limits(
            depth=math.inf if params["max_depth"] is None else params["max_depth"],
            leaves=params.get("max_leaf_nodes") or math.inf,
            leaf_size=size("min_samples_leaf", 1),
            split_size=size("min_samples_split", 2),
            leaf_weight=params.get("min_weight_fraction_leaf", 0) * self.weights.sum(),
        )

    def transform_target(self, values: Array) -> Array:
        """Put numbers in the units in which the learner takes its loss."""
        for step in self.parts.target_steps:
            values = np.ravel(step.transform(values.reshape(-1, 1)))
        return values

    @cached_property
    def y(self) -> Array:
        """The target as the learner sees it."""
        return self.transform_target(self.rows.y)

    @cached_property
    def _matrix(self) -> Any:
        if self._columns is not None:
            return self._columns.matrix
        matrix = self.parts.transform(self._table)
        return matrix.tocsr() if sparse.issparse(matrix) else matrix

    def grow(self, rows: Array, depth: int, sample: Array) -> Nodes | None:
        """Grow a subtree for the ``rows`` of a node, on a sample of them."""
        limits, weights, y = self.limits, self.weights[sample], self.y[sample]
        share = self.weights[rows].sum() / self.weights.sum()
        leaf_share = limits.leaf_weight / self.weights[rows].sum()
        if leaf_share > 0.5 or limits.leaves - depth < 2 or not weights @ (y != y[0]):
            return None
        sampled, core = len(sample) / len(rows), copy.copy(self._core)
        wanted = {
            "max_depth": limits.depth - depth,
            "max_leaf_nodes": limits.leaves - depth,
            "min_samples_leaf": math.ceil(limits.leaf_size * sampled),
            "min_samples_split": max(2, math.ceil(limits.split_size * sampled)),
            "min_weight_fraction_leaf": leaf_share,
            # These two are per unit of the weight that the learner is given.
            "min_impurity_decrease": getattr(core, "min_impurity_decrease", 0) / share,
            "ccp_alpha": getattr(core, "ccp_alpha", 0) / share,
        }
        for name, value in wanted.items():
            if getattr(core, name, None) is not None:
                setattr(core, name, value)
        # The fit on all rows has checked both the parameters and the rows.
        is_clean = self._columns is not None and not self._columns.has_missing
        options = {"check_input": False} if is_clean else {}
        with config_context(skip_parameter_validation=True):
            core.fit(take_rows(self._matrix, sample), y, weights, **options)
        nodes = ModelView(core).nodes(splits_only=True)
        if len(nodes) == 1:
            return None
        if self._columns is not None:
            return self._columns.decode(nodes)
        return in_columns(trace_back(nodes, self.parts.steps), self.rows)


class _OneHot:
    """The rows as the numbers that a CART takes: one column for each category."""

    def __init__(
        self, rows: Rows, order: list[int], chosen: set[int], old: Nodes | None
    ) -> None:
        self.rows = rows
        as_numbers, as_categories = _kinds_in(old, rows)
        #: The columns of numbers that stand for categories.
        self.declared: list[str] = []
        sources: list[tuple[int, int]] = []
        for feature in order:
            entries, name = read_column(rows.table, feature), rows.names[feature]
            is_text = holds_categories(entries, name)
            if feature in chosen or name in as_categories:
                self.declared += [] if is_text else [name]
            elif not is_text or name in as_numbers or _is_flag(rows, feature):
                sources.append((feature, -1))
                continue
            counts = np.bincount(rows.factor(feature).positions + 1, minlength=2)[1:]
            common = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
            sources += [(feature, code) for code in sorted(common.tolist())]
        #: Each column's feature, and its category; -1 for a column of numbers.
        self.feature, self.code = np.array(sources).T
        self.matrix = np.empty((len(rows), len(sources)), np.float32)
        for place, (feature, code) in enumerate(sources):
            if code < 0:
                with np.errstate(over="ignore"):  # the learner says what is too large
                    self.matrix[:, place] = check_numbers(
                        read_column(rows.table, feature), rows.names[feature]
                    )
            else:
                codes = rows.factor(feature).positions
                self.matrix[:, place] = np.where(codes < 0, np.nan, codes == code)
        self.has_missing = bool(np.isnan(self.matrix.min(axis=0)).any())

    def check_signs(self, monotonic_cst: Any) -> Array:
        """Return the monotonic constraint of each of the user's columns."""
        signs, names = np.asarray(monotonic_cst), self.rows.names
        if signs.shape != (len(names),):
            raise ValueError(
                f"monotonic_cst has {signs.size} entries, but X has {len(names)} "
                "columns. Give estimator one entry for each column of X."
            )
        for feature in self.feature[(self.code >= 0) & (signs[self.feature] != 0)]:
            raise ValueError(
                f"monotonic_cst constrains {names[feature]!r}, whose categories have "
                "no order. Convert the column to numbers."
            )
        return signs

    def decode(self, nodes: Nodes) -> Nodes:
        """Rewrite a tree on ``matrix`` in the user's own columns."""
        is_split = nodes.feature != LEAF
        feature = np.where(is_split, self.feature[nodes.feature], LEAF)
        coded = is_split & (self.code[nodes.feature] >= 0)
        branches = {}
        for node in np.flatnonzero(coded).tolist():
            others = list(self.rows.factor(feature[node]).values)
            # An infinite threshold parts the missing values from all others.
            alone = self.code[nodes.feature[node]]
            picked = [] if np.isinf(nodes.threshold[node]) else [others.pop(alone)]
            branches[node] = tuple(others), tuple(picked)
        return replace(
            nodes,
            feature=feature,
            threshold=np.where(coded, np.nan, nodes.threshold),
            bound=np.where(coded, np.nan, nodes.bound),
            resolution=np.where(coded, 0.0, nodes.resolution),
            branches=branches,
            unseen=np.where(coded, 0, NO_ROUTE),
            feature_names=self.rows.names,
            named=self.rows.named,
            features_with_missing=frozenset(
                map(self.feature.item, nodes.features_with_missing)
            ),
            ordered_branches=not branches,
        )


def _kinds_in(old: Nodes | None, rows: Rows) -> tuple[set[str], set[str]]:
    """Name the columns that the previous tree read as numbers, and as categories."""
    if old is None:
        return set(), set()
    names = match_columns(old, rows)
    numbers = {names[k] for k in np.unique(old.feature[np.isfinite(old.threshold)])}
    listed = {old.feature[at] for at, groups in old.branches.items() if any(groups)}
    declared = old.learner.get("categorical_features") or ()
    listed |= {k for k, name in enumerate(old.feature_names) if name in declared}
    return numbers, {names[k] for k in listed} - numbers


def _is_flag(rows: Rows, feature: int) -> bool:
    """Say whether a column holds booleans, which scikit-learn reads as numbers."""
    return all(isinstance(value, bool) for value in rows.factor(feature).values)
