"""One interface to a whole model and to a member of an ensemble."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.ensemble import StackingClassifier, StackingRegressor

from sklearn_treestab.tree._door import forms_within
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._read._check import reconcile
from sklearn_treestab.tree._read._decision_threshold import (
    DECISION_WRAPPERS,
    with_decisions,
)
from sklearn_treestab.tree._read._libraries import find_reader, require_reader
from sklearn_treestab.tree._read._libraries._native import NativeBooster, is_native
from sklearn_treestab.tree._read._libraries._protocol import (
    Member,
    MisreadTreeError,
    Reader,
    UnreadableTreeError,
)
from sklearn_treestab.tree._read._libraries._sklearn import DecisionTreeReader
from sklearn_treestab.tree._read._libraries._xgboost import new_categories
from sklearn_treestab.tree._read._pipeline._rewrite import step_name
from sklearn_treestab.tree._read._pipeline._trace import (
    in_ensemble_columns,
    trace_back,
    trail_of,
)
from sklearn_treestab.tree._read._wrappers import Steps, unwrap
from sklearn_treestab.tree._routes import OTHER_FORMS, Form, NoRouteError
from sklearn_treestab.tree._schema import look_alikes
from sklearn_treestab.tree._tree import Tree
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import column_names, select_columns, take_rows
from sklearn_treestab.utils._estimators import column_quoted_by

_NO_COUNTS: dict[str, Any] = dict.fromkeys(
    ("n_rows", "n_effective", "observed", "variance")
)


@dataclass(frozen=True)
class Traits:
    """What a model can give to a measure."""

    name: str
    #: "tree", "ensemble", "clusterer", or "other" for a model without a reader.
    kind: str
    #: "classification", "regression", or None.
    task: str | None
    has_probabilities: bool
    multi_output: bool
    #: Whether rows have leaves or clusters. Bagging of other models has none.
    has_leaves: bool = True


def traits_of(model: Any, *, fitted: bool = True, name: str = "model") -> Traits:
    """Describe a model, or what it will be once it is fitted."""
    core = unwrap(model, fitted=fitted, name=name).core
    reader = find_reader(core)
    kind = "other" if reader is None else reader.kind
    if isinstance(core, Tree):
        task = "regression" if core.classes is None else "classification"
        return Traits("Tree", kind, task, core._nodes.probabilities is not None, False)
    if is_native(core):
        native = NativeBooster(core)
        task = "classification" if native.classifies else "regression"
        return Traits("Booster", kind, task, native.has_probabilities, False)
    # A stack cannot predict until a fit gives it its default final estimator.
    is_stack = isinstance(core, (StackingClassifier, StackingRegressor))
    has_predict = is_stack or hasattr(core, "predict")
    predicts = kind != "clusterer" and has_predict and hasattr(core, "fit")
    task = "classification" if predicts and is_classifier(core) else "regression"
    base = getattr(core, "estimator", None) if kind == "ensemble" else None
    return Traits(
        name=type(core).__name__,
        kind=kind,
        task=task if predicts else None,
        has_probabilities=hasattr(model, "predict_proba")
        or (is_stack and task == "classification" and core.final_estimator is None),
        multi_output=getattr(core, "n_outputs_", 1) > 1,
        has_leaves=reader is not None and (base is None or _has_leaves(base)),
    )


def _has_leaves(estimator: Any) -> bool:
    return traits_of(estimator, fitted=False).has_leaves


class ModelView:
    """A fitted model, and the rows to try it on if there are any.

    The model gets its own columns out of a dataframe, unless ``by_name`` is off and
    it is left to refuse others. Every tree that a view with rows returns has been
    checked against the model's own leaves.
    """

    def __init__(
        self, model: Any, X: Any = None, name: str = "model", *, by_name: bool = True
    ) -> None:
        self.model, self.X, self.name, self.by_name = model, X, name, by_name
        self.parts = unwrap(model, name=name)
        self._checked: dict[tuple[bool, bool], Nodes] = {}

    def traits(self) -> Traits:
        return traits_of(self.model, name=self.name)

    def leaves(self) -> Array:
        """Return leaf ids: (n_rows,), or (n_rows, n_trees) for an ensemble."""
        leaves = self._own_leaves
        if leaves is None:
            return np.column_stack([member.leaves() for member in self.members()])
        return leaves

    def leaves_of(self, rows: Array) -> Array:
        """Return the leaf ids of some rows. An ensemble routes only those."""
        if isinstance(self, _MemberView) or self.traits().kind != "ensemble":
            return self.leaves()[rows]
        return ModelView(self.model, take_rows(self.X, rows), self.name).leaves()

    def predict(self) -> Array:
        with self._naming_categories():
            values = np.asarray(self._predictor.predict(self._predictor_rows()))
        # CatBoost gives the labels of several classes as a column.
        return values[:, 0] if values.shape[1:] == (1,) else values

    def probabilities(self) -> tuple[Array, Array]:
        """Return the class labels, and one column of probabilities for each."""
        rows = self._predictor_rows()
        with self._naming_categories():
            return self.classes(), np.asarray(self._predictor.predict_proba(rows))

    def classes(self) -> Array:
        """Return a classifier's labels, of which its core may know only codes."""
        core = self.parts.core
        owner = self._predictor if hasattr(self._predictor, "classes_") else core
        return np.asarray(core.classes if isinstance(core, Tree) else owner.classes_)

    def nodes(self, *, splits_only: bool = False, every_row: bool = False) -> Nodes:
        """Return the tree in the user's columns and units, checked on the rows.

        With ``splits_only``, the caller promises to ignore its predictions. With
        ``every_row``, the model must accept the rows and the tree must route them all.
        """
        key = splits_only, every_row
        if key not in self._checked:
            # A tree that serves only these rows need not be traced for other types.
            forms = OTHER_FORMS if every_row or self.X is None else forms_within(self.X)
            nodes = self.before_steps(splits_only)
            nodes = self._in_user_terms(nodes, splits_only, forms)
            nodes = self._check(nodes, self._host.parts.steps, every_row)
            if self.X is not None and not splits_only:
                self._check_predictions(nodes)
            self._checked[key] = nodes
        return self._checked[key]

    def nodes_after_steps(self) -> Nodes:
        """Return the splits alone, in the outputs of the last step before the core."""
        nodes = self._check(self.before_steps(splits_only=True), (), every_row=False)
        return self._host._with_step_names(nodes)

    @property
    def own_rows(self) -> Any:
        """The columns of ``X`` that :meth:`nodes` reads."""
        return self._host._rows

    @property
    def rows_after_steps(self) -> Any:
        """The rows that :meth:`nodes_after_steps` reads."""
        return self._host._core_rows

    def leaf_positions(self) -> Array:
        """Return the position in :meth:`nodes` of the model's own leaf for each row."""
        return self.before_steps(splits_only=True).positions(self.leaves())

    def leaf_list(self) -> Array:
        """Return the ids of a single tree's leaves, from left to right."""
        return require_reader(self.parts.core, self.name).leaf_list(self.parts.core)

    def training_rows(self) -> float | None:
        """Say how many rows the model was fitted on, if it shows that."""
        reader = find_reader(self.parts.core)
        if reader is None:
            return None
        rows = reader.training_rows(self.parts.core)
        if rows is None and reader.kind == "ensemble" and reader.fits_on_all_rows:
            return self.members()[0].training_rows()
        return rows

    def predictions_at(self, leaves: Array) -> Array:
        """Return what a single tree predicts at the leaves with these ids."""
        core = self.parts.core
        if any(isinstance(one, DECISION_WRAPPERS) for one in self.parts.wrappers):
            nodes = with_decisions(self._core_nodes(False), self.parts.wrappers)
            return nodes.predictions(nodes.positions(leaves))
        values = require_reader(core, self.name).predictions_at(core, leaves)
        return self.parts.restore_target(values)

    def members(self) -> list[ModelView]:
        """List an ensemble's models. A single tree is its own only member."""
        reader = require_reader(self.parts.core, self.name)
        if reader.kind != "ensemble":
            return [self]
        members = reader.members(self.parts.core, self._rows_if_accepted)
        return [_MemberView(self, i, member) for i, member in enumerate(members)]

    @property
    def _host(self) -> ModelView:
        """The view whose pipeline the user's rows enter."""
        return self

    @cached_property
    def _predictor(self) -> Any:
        core = self.parts.core
        return NativeBooster(core) if is_native(core) else self.model

    @cached_property
    def _rows(self) -> Any:
        """The model's own columns. If some are lacking, the model says so itself."""
        if not self.by_name or (given := column_names(self.X)) is None:
            return self.X
        first = self.parts.steps[0][1] if self.parts.steps else self.parts.core
        names = (find_reader(first) or Reader()).fitted_names(first, given)
        return self.X if names is None else select_columns(self.X, list(names))

    @cached_property
    def _core_rows(self) -> Any:
        return self.parts.transform(self._rows)

    @cached_property
    def _rows_if_accepted(self) -> Any:
        try:
            return None if self.X is None else self._core_rows
        except ValueError:
            return None

    @cached_property
    def _own_leaves(self) -> Array | None:
        reader = require_reader(self.parts.core, self.name)
        with self._naming_categories():
            leaves = reader.leaves(self.parts.core, self._core_rows)
        return None if leaves is None else np.asarray(leaves, dtype=np.intp)

    @cached_property
    def _member_rows(self) -> Any:
        reader = require_reader(self.parts.core, self.name)
        return reader.member_rows(self.parts.core, self._core_rows)

    @contextmanager
    def _naming_categories(self) -> Iterator[None]:
        """Name the column behind an encoder's or XGBoost's refusal of a category."""
        try:
            yield
        except ValueError as error:
            if str(error).startswith("Found unknown categories"):
                held = column_quoted_by(error, self._rows)
                raise ValueError(
                    f"{'X' if held is None else f'Column {held!r} of X'} has a "
                    f"category that the encoder of {self.name} refuses ({error}). "
                    "Spell it as before, leave those rows out, or set the encoder's "
                    "handle_unknown."
                ) from error
            if type(error).__name__ != "XGBoostError":
                raise
            for name, new, known in new_categories(self.parts.core, self._core_rows):
                cause = (
                    f"{new[0]!r}, which XGBoost refuses since it was not fitted on it"
                )
                for given, own in look_alikes(new, known).items():
                    cause = f"{given!r} where the model has {own!r}"
                raise ValueError(
                    f"Column {name!r} of X has the category {cause}. Spell it as "
                    "before, or make it missing by setting the training categories."
                ) from error
            raise

    def _predictor_rows(self) -> Any:
        if not self.parts.steps:
            reader = find_reader(self.parts.core) or Reader()
            reader.check_columns(self.parts.core, self._rows)
        is_whole = self._predictor is self.model
        return self.parts.spare(self._rows) if is_whole else self._core_rows

    def _check(self, nodes: Nodes, steps: Steps, every_row: bool) -> Nodes:
        """Hold a tree that reads the input of ``steps`` to the model's own leaves."""
        if self.X is None:
            return nodes
        try:
            reached = nodes.positions(self.leaves())
        except ValueError:  # structure needs no rows, so the model may refuse them
            if every_row:
                raise
            return nodes
        rows = self._host._rows if steps else self._host._core_rows
        try:
            return reconcile(nodes, rows, reached, every_row)
        except NoRouteError as mismatch:
            culprit = self._culprit(mismatch.node, steps, reached, every_row)
            raise MisreadTreeError(
                f"The tree of {self._host.name} cannot be read exactly through "
                f"{culprit}. {mismatch} Its rules and structure would mislead, so "
                "they are refused. Region and prediction measures and leaf_ids still "
                "work."
            ) from None

    def _check_predictions(self, nodes: Nodes) -> None:
        """Refuse a subclass or a look-alike search that overrules its tree's leaves."""
        is_plain_tree = DecisionTreeReader().accepts(self.parts.core)
        if self._host is not self or not is_plain_tree or not self.parts.is_foreign:
            return
        try:
            ours = nodes.predictions(nodes.positions(self.leaves()))
            theirs = self.predict().ravel()
        except ValueError:
            return
        same = np.isclose(ours, theirs) if nodes.classes is None else ours == theirs
        if not same.all():
            raise MisreadTreeError(
                f"{self.name} is a {type(self.model).__name__} that predicts otherwise "
                f"than the leaves of its tree for {np.sum(~same)} rows of X, so its "
                "rules would mislead. Region and prediction measures and leaf_ids "
                "still work."
            )

    def _culprit(
        self, node: int | None, steps: Steps, reached: Array, every_row: bool
    ) -> str:
        """Name the step nearest the core from which on the tree goes wrong."""
        inner, inputs = self.before_steps(splits_only=True), [self._host._rows]
        for _, step in steps:
            inputs.append(step.transform(self._host.parts.spare(inputs[-1])))
        start = len(steps)
        with suppress(NoRouteError, UnreadableTreeError):
            while start:
                traced = trace_back(inner, steps[start:])
                reconcile(traced, inputs[start], reached, every_row)
                start -= 1
        if start == len(steps):
            return type(self._host.parts.core).__name__
        name, step = steps[start]
        trail = [] if node is None else trail_of(inner, node, steps)
        inside = [one for one in trail if one[0].startswith(f"{name}__")]
        return " and ".join(step_name(*one) for one in inside or [(name, step)])

    def before_steps(self, splits_only: bool) -> Nodes:
        """Return the tree that reads what the host's last step gives."""
        nodes = self._core_nodes(splits_only)
        return nodes if splits_only else with_decisions(nodes, self.parts.wrappers)

    def _core_nodes(self, splits_only: bool) -> Nodes:
        core = self.parts.core
        reader = require_reader(core, self.name)
        if reader.kind != "tree":
            way_out = (
                "Distil this ensemble with learners.DistilledTreeClassifier or "
                "DistilledTreeRegressor. Whole, it works in StabilityCV, "
                "importance_stability and change_report, and AnchoredClassifier or "
                "AnchoredRegressor updates it. tree.as_trees lists its members."
                if reader.kind == "ensemble"
                else f"Use leaf_ids for this {reader.kind}."
            )
            raise UnreadableTreeError(
                f"{self.name} is or ends in {type(core).__name__}, which is not a "
                f"single tree. {way_out}"
            )
        if splits_only and isinstance(reader, DecisionTreeReader):
            return reader.first_output(core)
        return reader.nodes(core)

    def _with_step_names(self, nodes: Nodes) -> Nodes:
        names = None
        try:
            for _, step in self.parts.steps:
                names = step.get_feature_names_out(names)
        except (AttributeError, ValueError):
            # x0, x1 and so on would be taken for the user's own columns.
            names = [f"output{k}" for k in range(len(nodes.feature_names))]
        return nodes if names is None else nodes.renamed(names)

    def _in_user_terms(
        self, nodes: Nodes, splits_only: bool, forms: tuple[Form, ...]
    ) -> Nodes:
        if not self.parts.counts_its_rows:
            if nodes.window is None and nodes.n_rows is not None:  # an update needs it
                size = float(nodes.n_rows[0])
                nodes = replace(nodes, window=(round(size), size, 0))
            nodes = replace(nodes, **_NO_COUNTS)
        if not splits_only and self.parts.target_steps:
            values = self.parts.restore_target(nodes.value.copy())
            nodes = replace(nodes, value=np.array(values, dtype=np.float64))
        # A rule must say that 0 goes with the missing values, if it does in these rows.
        skips_zeros = nodes.sparse_missing and np.isnan(nodes.sentinel).all()
        if self.parts.steps or (skips_zeros and sparse.issparse(self.X)):
            return trace_back(nodes, self.parts.steps, forms)
        return nodes


class _MemberView(ModelView):
    """A member, with the columns, labels and units of its ensemble's user."""

    def __init__(self, owner: ModelView, position: int, member: Member) -> None:
        name = f"Each member of {owner.name}"
        super().__init__(member.model, owner.X, name)
        self.owner, self.position, self.member = owner, position, member

    @property
    def _host(self) -> ModelView:
        return self.owner

    def _with_rows(self) -> ModelView:
        """View the member on the rows as the ensemble would hand them over."""
        rows, columns = self.owner._member_rows, self.member.columns
        rows = rows if columns is None else rows[:, columns]
        return ModelView(self.model, rows, self.name)

    def leaves(self) -> Array:
        routed = self.owner._own_leaves
        if routed is None:
            return self._with_rows().leaves()
        return routed[:, self.position]

    def predict(self) -> Array:
        if self.owner._own_leaves is None:
            return self._decode(self._with_rows().predict())
        return self.predictions_at(self.leaves())

    def probabilities(self) -> tuple[Array, Array]:
        if self.owner._own_leaves is None:
            classes, probabilities = self._with_rows().probabilities()
        else:
            reader, classes = require_reader(self.model), self.model.classes_
            probabilities = reader.probabilities_at(self.model, self.leaves())
        return self._decode(classes), probabilities

    def predictions_at(self, leaves: Array) -> Array:
        return self._decode(super().predictions_at(leaves))

    def before_steps(self, splits_only: bool) -> Nodes:
        nodes = super().before_steps(splits_only)
        if isinstance(self.model, Tree):  # the reader has already named its columns
            return nodes
        nodes = super()._in_user_terms(nodes, splits_only, OTHER_FORMS)
        if nodes.classes is not None and not splits_only:
            nodes = replace(nodes, classes=np.array(self._decode(nodes.classes)))
        # A member saw its own sample of the rows, under weights of the ensemble's.
        nodes = replace(nodes, **_NO_COUNTS)
        return in_ensemble_columns(nodes, self.owner.parts.core, self.member.columns)

    def _in_user_terms(
        self, nodes: Nodes, splits_only: bool, forms: tuple[Form, ...]
    ) -> Nodes:
        keeps_values = splits_only or not self.member.predicts_target
        return self.owner._in_user_terms(nodes, keeps_values, forms)

    def _decode(self, outputs: Array) -> Array:
        """Put the member's outputs in the labels or the units of the user."""
        classes = self.member.classes
        if isinstance(classes, list):  # one array of labels per output
            codes = outputs.astype(np.intp).T
            return np.column_stack([c[k] for c, k in zip(classes, codes, strict=True)])
        if classes is not None:
            return classes[outputs.astype(np.intp)]
        if self.member.predicts_target:
            return self.owner.parts.restore_target(outputs)
        return outputs
