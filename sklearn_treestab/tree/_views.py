"""One interface to a whole model and to a member of an ensemble."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._pipeline._trace import in_ensemble_columns, trace_back
from sklearn_treestab.tree._readers import find_reader, require_reader
from sklearn_treestab.tree._readers._protocol import Member, UnreadableTreeError
from sklearn_treestab.tree._readers._sklearn import DecisionTreeReader
from sklearn_treestab.tree._tree import Tree
from sklearn_treestab.tree._unwrap import unwrap
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import take_rows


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


def traits_of(model: Any, *, fitted: bool = True, name: str = "model") -> Traits:
    """Describe a model, or what it will be once it is fitted."""
    core = unwrap(model, fitted=fitted, name=name).core
    reader = find_reader(core)
    kind = "other" if reader is None else reader.kind
    if isinstance(core, Tree):
        task = "regression" if core.classes is None else "classification"
        return Traits("Tree", kind, task, False, False)
    predicts = kind != "clusterer" and hasattr(core, "predict") and hasattr(core, "fit")
    task = "classification" if predicts and is_classifier(core) else "regression"
    return Traits(
        name=type(core).__name__,
        kind=kind,
        task=task if predicts else None,
        has_probabilities=hasattr(model, "predict_proba"),
        multi_output=getattr(core, "n_outputs_", 1) > 1,
    )


class ModelView:
    """A fitted model, and the rows to try it on if there are any."""

    def __init__(self, model: Any, X: Any = None, name: str = "model") -> None:
        self.model, self.X, self.name = model, X, name
        self.parts = unwrap(model, name=name)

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
        self._check_columns()
        return np.asarray(self.model.predict(self.X))

    def probabilities(self) -> tuple[Array, Array]:
        """Return the class labels, and one column of probabilities for each."""
        self._check_columns()
        classes = np.asarray(self.parts.core.classes_)
        return classes, np.asarray(self.model.predict_proba(self.X))

    def nodes(self, *, splits_only: bool = False) -> Nodes:
        """Return the tree in the user's columns and units.

        With ``splits_only``, the caller promises to ignore its predictions.
        """
        nodes = self._core_nodes(splits_only)
        return self._in_user_terms(nodes, restore_target=not splits_only)

    def nodes_after_steps(self) -> Nodes:
        """Return the splits alone, in the outputs of the last step before the core."""
        return self._with_step_names(self._core_nodes(splits_only=True))

    def leaf_list(self) -> Array:
        """Return the ids of a single tree's leaves, from left to right."""
        return require_reader(self.parts.core, self.name).leaf_list(self.parts.core)

    def training_rows(self) -> float | None:
        """Say how many rows the model was fitted on, if it shows that."""
        reader = find_reader(self.parts.core)
        if reader is None:
            return None
        rows = reader.training_rows(self.parts.core)
        if rows is None and reader.kind == "ensemble":
            return self.members()[0].training_rows()
        return rows

    def predictions_at(self, leaves: Array) -> Array:
        """Return what a single tree predicts at the leaves with these ids."""
        core = self.parts.core
        values = require_reader(core, self.name).predictions_at(core, leaves)
        return self.parts.restore_target(values)

    def members(self) -> list[ModelView]:
        """List an ensemble's models. A single tree is its own only member."""
        reader = require_reader(self.parts.core, self.name)
        if reader.kind != "ensemble":
            return [self]
        members = reader.members(self.parts.core)
        return [_MemberView(self, i, member) for i, member in enumerate(members)]

    @cached_property
    def _core_rows(self) -> Any:
        return self.parts.transform(self.X)

    @cached_property
    def _own_leaves(self) -> Array | None:
        reader = require_reader(self.parts.core, self.name)
        leaves = reader.leaves(self.parts.core, self._core_rows)
        return None if leaves is None else np.asarray(leaves, dtype=np.intp)

    @cached_property
    def _member_rows(self) -> Any:
        reader = require_reader(self.parts.core, self.name)
        return reader.member_rows(self.parts.core, self._core_rows)

    def _check_columns(self) -> None:
        if not self.parts.steps and (reader := find_reader(self.parts.core)):
            reader.check_columns(self.parts.core, self.X)

    def _core_nodes(self, splits_only: bool) -> Nodes:
        core = self.parts.core
        reader = require_reader(core, self.name)
        if reader.kind != "tree":
            way_out = "as_trees" if reader.kind == "ensemble" else "leaf_ids"
            raise UnreadableTreeError(
                f"{self.name} is or ends in {type(core).__name__}, which is not a "
                f"single tree. Use {way_out} for this {reader.kind}."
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
        return nodes if names is None else replace(nodes, feature_names=tuple(names))

    def _in_user_terms(self, nodes: Nodes, restore_target: bool) -> Nodes:
        if restore_target and self.parts.target_steps:
            values = self.parts.restore_target(nodes.value.copy())
            nodes = replace(nodes, value=np.array(values, dtype=np.float64))
        return trace_back(nodes, self.parts.steps)


class _MemberView(ModelView):
    """A member, with the columns, labels and units of its ensemble's user."""

    def __init__(self, owner: ModelView, position: int, member: Member) -> None:
        name = f"Each member of {owner.name}"
        super().__init__(member.model, owner.X, name)
        self.owner, self.position, self.member = owner, position, member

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

    def nodes(self, *, splits_only: bool = False) -> Nodes:
        nodes = self._in_ensemble_columns(splits_only)
        if nodes.classes is not None and not splits_only:
            nodes = replace(nodes, classes=np.array(self._decode(nodes.classes)))
        restore = self.member.predicts_target and not splits_only
        return self.owner._in_user_terms(nodes, restore)

    def nodes_after_steps(self) -> Nodes:
        return self.owner._with_step_names(self._in_ensemble_columns(splits_only=True))

    def predictions_at(self, leaves: Array) -> Array:
        return self._decode(super().predictions_at(leaves))

    def _in_ensemble_columns(self, splits_only: bool) -> Nodes:
        nodes = super().nodes(splits_only=splits_only)
        if isinstance(self.model, Tree):  # the reader has already named its columns
            return nodes
        return in_ensemble_columns(nodes, self.owner.parts.core, self.member.columns)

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
