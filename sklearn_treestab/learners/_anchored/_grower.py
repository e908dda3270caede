"""The user's learner, fitted on all rows and then on the rows of single nodes."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import TargetEncoder

from sklearn_treestab.learners._anchored._learner import (
    CARTS,
    MOST_CATEGORIES,
    OWN,
    Plan,
)
from sklearn_treestab.learners._anchored._previous import (
    in_columns,
    routing_missing_times,
)
from sklearn_treestab.learners._anchored._rows import Rows
from sklearn_treestab.learners._training import (
    as_counts,
    check_numbers,
    check_size,
    holds_categories,
)
from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.tree._predict import route
from sklearn_treestab.tree._read._inputs import Inputs
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._read._pipeline._trace import fill_behind, trace_back
from sklearn_treestab.tree._read._version import Versions, with_types
from sklearn_treestab.tree._read._wrappers import Unwrapped, unwrap
from sklearn_treestab.tree._recipe import describe_transforms
from sklearn_treestab.tree._routes import NO_ROUTE
from sklearn_treestab.tree._schema import IGNORED, NUMBER, Column, Schema
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    holds_pandas_na,
    is_frame,
    read_column,
    take_columns,
    take_rows,
    time_columns,
    writable,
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


class Grown(NamedTuple):
    """A tree of the learner's, in the columns of X."""

    nodes: Nodes
    #: The same in the columns that the steps give, if one of them sees the target.
    encoded: Nodes | None = None


class Grower:
    """Fits the learner on all rows, as ``root``, and grows subtrees on demand.

    The steps of a pipeline are fitted once, so every subtree sees the same scales,
    encodings and choice of columns. ``old`` is the previous tree, in the columns of X.
    """

    parts: Unwrapped

    def __init__(
        self, plan: Plan, rows: Rows, old: Nodes | None, is_update: bool
    ) -> None:
        self.rows, self.plan = rows, plan
        #: What the recipe of ``root`` can only name, by that name.
        self.live: dict[str, Any] = {}
        self._columns: _OneHot | None = None
        self._encoded: Nodes | None = None
        self._fills: dict[int, float | None] = {}
        self._calibration = old and old.learner.get("calibration")
        model, y, target = self._fit_target(clone(plan.estimator))
        criterion = getattr(unwrap(model, fitted=False).core, "criterion", None)
        if is_update and criterion == "poisson" and not y.any():
            y = y + 1  # the learner refuses zeros alone; any constant gives one leaf
        #: How many rows the learner's target encoders need, if these are too few.
        self._lacking = _rows_lacking(model, rows) if is_update else 0
        if (
            isinstance(model, CARTS)
            and getattr(model, "categorical_features", None) is None
        ):
            root = self._fit_cart(model, y, old)
        else:
            root = self._fit_any(model, y)
        if target:
            outer = replace(self.parts, target_steps=target)
            root = replace(
                root, value=outer.restore_target(root.value.copy()), observed=None
            )
            self.parts = replace(outer, target_steps=target + self.parts.target_steps)
        described = describe_transforms(self.parts.target_steps, self.live)
        self.root = replace(
            routing_missing_times(root, rows),
            schema=with_types(root.schema, rows.table, []),
            recipe=replace(root.recipe, target=described),
        )
        self.refit = Grown(self.root, self._encoded)
        self._core = clone(self.parts.core)
        if hasattr(self._core, "class_weight"):  # a subclass's clone sets them again
            self._core.class_weight = None
        self.limits = self._read_limits()
        if is_update and "unheld" in root.learner and not self._lacking:
            self._require_stated_weights()

    def _require_stated_weights(self) -> None:
        """Refuse a learner that weighs the classes in a way that it does not state."""
        if (shares := self.root.probabilities) is None or self._calibration:
            return
        stated = np.bincount(self.rows.y, self.weights) / self.weights.sum()
        if not np.isclose(shares[0].max(), stated.max(), atol=1e-3):
            raise ValueError(
                f"An update cannot repeat how {self.root.learner['unheld']} weighs the "
                "classes. Pass an estimator that states it as class_weight."
            )

    def _fit_target(self, model: Any) -> tuple[Any, Array, tuple[Any, ...]]:
        """Return the model inside transforms of the target, its target, and those."""
        y, steps = self.rows.y, []
        while type(model) is TransformedTargetRegressor:
            alone = clone(model).set_params(regressor=DummyRegressor())
            try:
                with np.errstate(divide="ignore", invalid="ignore"):
                    steps.append(alone.fit(np.zeros((len(y), 1)), y).transformer_)
            except ValueError as error:
                raise ValueError(
                    f"The learner's transform of the target cannot take y, which runs "
                    f"from {y.min():g} to {y.max():g} ({error}). Drop the rows outside "
                    "its range, or pass an estimator with another transform."
                ) from error
            model, y = model.regressor, np.ravel(steps[-1].transform(y.reshape(-1, 1)))
        return model, y, tuple(steps)

    def _fit_cart(self, model: Any, y: Array, old: Nodes | None) -> Nodes:
        rows, places = self.rows, {name: at for at, name in enumerate(self.rows.names)}
        self._columns = columns = _OneHot(
            rows, [places[k] for k in self.plan.inputs], old
        )
        settings = self._set_weights(model)
        if model.monotonic_cst is not None:
            signs = columns.check_signs(_signs(model.monotonic_cst, rows.names))
            model.set_params(monotonic_cst=signs[columns.feature])
            unwrap(
                self.plan.estimator, fitted=False
            ).core.monotonic_cst = signs.tolist()
            settings["monotonic_cst"] = {
                name: int(signs[places[name]])
                for name in self.plan.inputs
                if signs[places[name]]
            }
        weighted = rows.weighted or self._growth_weights is not rows.weights
        model.fit(columns.matrix, y, self._growth_weights if weighted else None)
        self.parts = Unwrapped(model)
        root = Versions(ModelView(model)).read()
        if unheld := root.learner.get("unheld"):
            self.live[unheld] = unwrap(self.plan.estimator, fitted=False).core
        return columns.decode(root).with_learner({**root.learner, **settings})

    def _fit_any(self, model: Any, y: Array) -> Nodes:
        rows, names, params = self.rows, self.plan.inputs, {}
        table, places = rows.table, [rows.names.index(name) for name in names]
        if names != list(rows.names):
            table = take_columns(table, places) if is_frame(table) else table[:, places]
        if self._lacking:  # copies with one target give the recipe, and a single leaf
            copies = np.arange(max(self._lacking, len(y))) % len(y)
            table, y = take_rows(table, copies), y[0 * copies]
        elif rows.weighted:
            keyword = unwrap(model, fitted=False).fit_keyword("sample_weight")
            params[keyword] = rows.weights
        y = y if rows.classes is None else rows.classes[y]
        with config_context(enable_metadata_routing=False):
            try:
                self._place_settings(model, table, y)
                model.fit(writable(table), y, **params)
            except TypeError as error:
                self._refuse_pandas_na(error)
                raise
        versions = Versions(ModelView(model, table, "estimator"))
        root = versions.read(every_row=False).renamed(names, rows.named)
        self._require_columns(root.schema)
        self.live, self._table, self._target = versions.live, table, y
        if _target_encoders(model) and not self._lacking:
            self._encoded = ModelView(versions.parts.core).nodes(splits_only=True)
        self.parts = replace(versions.parts, core=clone(versions.parts.core))
        self._calibration = root.learner.get("calibration", self._calibration)
        learner = {k: one for k, one in root.learner.items() if k != "class_weight"}
        learner |= self._set_weights(self.parts.core)
        return in_columns(root, rows).with_learner(learner)

    def _refuse_pandas_na(self, error: TypeError) -> None:
        """Name the columns behind a step's failure on pandas' NA."""
        rows = self.rows
        names = [
            name
            for name in self.plan.usable
            if holds_pandas_na(rows.table, rows.names.index(name))
        ]
        if names and "NA" in str(error):
            raise TypeError(
                f"The columns {names[:5]} of X have pd.NA for missing values, which a "
                "step of the learner cannot take. Pass them as NaN: "
                "column.astype(object).where(column.notna(), np.nan)."
            ) from error

    def _place_settings(self, model: Any, table: Any, y: Array) -> None:
        """Turn the learner's settings that name columns of X into positions."""
        parts, names = unwrap(model, fitted=False), self.plan.inputs
        signs = getattr(parts.core, "monotonic_cst", None)
        picks: Any = getattr(parts.core, "categorical_features", None)
        by_name = isinstance(picks, list) and picks and set(picks) <= set(names)
        if not (by_name or isinstance(signs, Mapping)):
            return
        sources: Sequence[str | None] = names
        if parts.steps:
            steps = parts.unfitted_steps()
            width = steps.fit_transform(table, y).shape[1]
            found = Inputs(tuple(steps.steps), len(names)).sources
            sources = [names[found[at]] if at in found else None for at in range(width)]
        settings: dict[str, Any] = {}
        if isinstance(signs, Mapping):
            for name in set(filter(signs.get, names)) - set(sources):
                if holds_categories(read_column(table, names.index(name)), name):
                    raise ValueError(
                        f"monotonic_cst constrains {name!r}, whose categories have "
                        "no order. Convert the column to numbers."
                    )
            settings["monotonic_cst"] = _signs(signs, sources)
        if by_name:
            settings["categorical_features"] = [
                at for at, name in enumerate(sources) if name in picks
            ] or None
        for one in (model, self.plan.estimator):
            unwrap(one, fitted=False).core.set_params(**settings)

    def _require_columns(self, schema: Schema) -> None:
        """Refuse a pipeline that uses more columns than it may, or not the new ones."""
        used = [schema.names[feature] for feature in schema.usable]
        if extra := [name for name in used if name not in self.plan.usable]:
            raise ValueError(
                f"estimator would use the columns {extra[:5]}, which previous did not. "
                "Drop them from X, or name them in new_columns."
            )
        if unused := [name for name in self.plan.added if name not in used]:
            raise ValueError(
                f"new_columns has {unused[:5]}, which estimator drops. Add them to "
                "one of its lists of columns."
            )

    def _set_weights(self, core: Any) -> dict[str, Any]:
        """Move the class weights, which are the whole tree's, into the rows' own.

        A calibrated tree gives rates, so there they only guide the growth of subtrees.
        Return what the recipe must say of both.
        """
        rows = self.rows
        weights = as_counts(rows.weights) if isinstance(core, OWN) else rows.weights
        self.weights = self._growth_weights = weights
        #: What each row adds to the size of a node.
        self.sizes = weights if isinstance(core, OWN) else np.ones(len(rows))
        settings = {"calibration": self._calibration} if self._calibration else {}
        given = getattr(core, "class_weight", None)
        if rows.classes is None or not (isinstance(given, dict) or given == "balanced"):
            return settings  # the learner itself refuses any other value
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
        core.class_weight = None
        self._growth_weights = weights * factors[rows.y]
        if self._calibration:
            return settings | {"growth_class_weight": given}
        self.weights = self._growth_weights
        return {"class_weight": given}

    def _read_limits(self) -> Limits:
        params, total = vars(self.parts.core), self.sizes.sum()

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

    def fill(self, feature: int) -> float | None:
        """Return what the steps put for a missing number, as ``fill_behind`` does."""
        steps, inputs = self.parts.steps, self.plan.inputs
        if steps and feature not in self._fills:
            sources, name = Inputs(steps, len(inputs)).sources, self.rows.names[feature]
            outputs = [at for at, source in sources.items() if inputs[source] == name]
            fill = fill_behind(steps, outputs)
            # The way back through a scaler must not part a median from its own rows.
            numbers = self.rows.numbers(feature)
            if fill is not None and len(numbers := numbers[np.isfinite(numbers)]):
                nearest = float(numbers[abs(numbers - fill).argmin()])
                size = abs(fill) + np.median(abs(numbers)) + 1e-6 * np.ptp(numbers)
                fill = nearest if abs(nearest - fill) <= 2.0**-22 * size else fill
            self._fills[feature] = fill
        return self._fills.get(feature, math.nan)

    @cached_property
    def y(self) -> Array:
        """The target as the learner sees it."""
        return self.transform_target(self.rows.y)

    @cached_property
    def _matrix(self) -> Any:
        if self._columns is not None:
            return self._columns.matrix
        if self._encoded is None:
            matrix = self.parts.transform(self._table)
        else:  # as in the learner's own fit, each row is encoded by the other folds
            table = writable(self.parts.spare(self._table))
            encoding = self.parts.unfitted_steps()
            if self.rows.groups is not None:
                _fold_by_group(encoding, self.rows.groups)
            matrix = encoding.fit_transform(table, self._target)
        return matrix.tocsr() if sparse.issparse(matrix) else matrix

    def grow(
        self, rows: Array, depth: int, leaves: float, sample: Array
    ) -> Grown | None:
        """Grow so many ``leaves`` for the ``rows`` of a node, on a sample of them."""
        limits, weights, y = self.limits, self._growth_weights[sample], self.y[sample]
        share = self._growth_weights[rows].sum() / self._growth_weights.sum()
        leaf_share = limits.leaf_weight / self.weights[rows].sum()
        if leaf_share > 0.5 or leaves < 2 or not weights @ (y != y[0]):
            return None
        if self._lacking:
            return None
        sampled, core = len(sample) / len(rows), copy.copy(self._core)
        wanted = {
            "max_depth": limits.depth - depth,
            "max_leaf_nodes": leaves,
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
        is_clean &= type(core) in CARTS
        options = {"check_input": False} if is_clean else {}
        with config_context(skip_parameter_validation=True):
            core.fit(self._take(sample), y, weights, **options)
        nodes = ModelView(core).nodes(splits_only=True)
        if len(nodes) == 1:
            return None
        if self._columns is not None:
            return Grown(self._columns.decode(nodes))
        own = trace_back(nodes, self.parts.steps) if self.parts.steps else nodes
        own = in_columns(own.renamed(self.plan.inputs), self.rows)
        return Grown(own, None if self._encoded is None else nodes)

    def _take(self, rows: Array) -> Any:
        if self._columns is not None:
            return self._matrix[rows]
        return take_rows(self._matrix, rows)

    def held_out_leaves(self, grown: Grown, rows: Array) -> Array | None:
        """Return the leaves of rows whose own targets are left out of their codes.

        None if no step sees the target: the tree itself then tells.
        """
        return None if grown.encoded is None else route(grown.encoded, self._take(rows))


def _target_encoders(model: Any) -> list[Any]:
    return [
        one for one in model.get_params().values() if isinstance(one, TargetEncoder)
    ]


def _rows_lacking(model: Any, rows: Rows) -> int:
    """Return the folds of a model's target encoders if the rows cannot fill them."""
    folds = [getattr(one.cv, "n_splits", one.cv) for one in _target_encoders(model)]
    most = max((one for one in folds if isinstance(one, int)), default=0)
    count = len(rows)
    if rows.classes is not None:  # two classes must each reach every fold
        count = np.sort(np.bincount(rows.y, minlength=2))[-2]
    is_one_group = rows.groups is not None and not rows.groups.any()
    return most if count < most or is_one_group else 0


def _fold_by_group(model: Any, groups: Array) -> None:
    """Keep a target encoder from reading a row's target off the rest of its group."""
    for encoder in _target_encoders(model):
        if not isinstance(getattr(encoder, "random_state", ""), str):
            raise ValueError(
                "A TargetEncoder cannot keep groups in one fold before scikit-learn "
                "1.9, so its splits would look better than they are. Upgrade it, or "
                "pass an estimator with another encoder."
            )
        folds = GroupKFold(min(5, groups.max() + 1))
        encoder.set_params(cv=list(folds.split(groups, groups=groups)))


def _signs(monotonic_cst: Any, names: Sequence[str | None]) -> Any:
    """Return constraints as a list for the columns ``names``, if they are by name."""
    if not isinstance(monotonic_cst, Mapping):
        return monotonic_cst
    return [monotonic_cst.get(name, 0) for name in names]


class _OneHot:
    """The rows as the numbers that a CART takes: one column for each category."""

    def __init__(self, rows: Rows, order: list[int], old: Nodes | None) -> None:
        self.rows = rows
        columns = [IGNORED] * len(rows.names)
        sources: list[tuple[int, int]] = []
        times = time_columns(rows.table)
        for feature in order:
            kind = "any" if old is None else old.schema.columns[feature].kind
            if kind != "number":  # only times that previous read as counts are taken
                times.pop(feature, None)
            if kind not in ("number", "category"):
                entries, name = read_column(rows.table, feature), rows.names[feature]
                is_text = holds_categories(entries, name) and not _is_flag(
                    rows, feature
                )
                kind = "category" if is_text else "number"
            if kind == "number":
                columns[feature] = NUMBER
                sources.append((feature, -1))
                continue
            known = tuple(rows.factor(feature).values)
            columns[feature] = Column("category", categories=known)
            counts = np.bincount(rows.factor(feature).positions + 1, minlength=2)[1:]
            common = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
            sources += [(feature, code) for code in sorted(common.tolist())]
        self.schema = Schema(rows.names, tuple(columns), rows.named)
        #: Each column's feature, and its category; -1 for a column of numbers.
        self.feature, self.code = np.array(sources).T
        self.matrix = np.empty((len(rows), len(sources)), np.float32)
        for place, (feature, code) in enumerate(sources):
            if code < 0 and feature in times:
                self.matrix[:, place] = rows.numbers(feature)
            elif code < 0:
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
            schema=self.schema,
            features_with_missing=frozenset(
                map(self.feature.item, nodes.features_with_missing)
            ),
            ordered_branches=not branches,
        )


def _is_flag(rows: Rows, feature: int) -> bool:
    """Say whether a column holds booleans, which scikit-learn reads as numbers."""
    return all(isinstance(value, bool) for value in rows.factor(feature).values)
