"""A fitted model as a version that can be stored: its tree, schema and recipe."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._read._inputs import Inputs
from sklearn_treestab.tree._read._libraries import find_reader
from sklearn_treestab.tree._read._libraries._protocol import Reader, TreeReader, is_from
from sklearn_treestab.tree._read._libraries._sklearn import (
    DecisionTreeReader,
    input_names,
)
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._read._pipeline._trace import parts_of
from sklearn_treestab.tree._read._wrappers import Steps, active_steps, unwrap
from sklearn_treestab.tree._recipe import (
    Recipe,
    describe,
    describe_transforms,
    takes_frame,
)
from sklearn_treestab.tree._schema import (
    ANY,
    IGNORED,
    NUMBER,
    Column,
    Schema,
    spelled_as,
    type_of,
)
from sklearn_treestab.utils._dataframes import as_table, default_names

_STOCK_FITS = (DecisionTreeClassifier.fit, DecisionTreeRegressor.fit)


class Versions:
    """Reads the model of a view, or each of its members, with schema and recipe."""

    def __init__(self, view: ModelView) -> None:
        self.view, self.parts = view, view.parts
        self.steps = flat_steps(view.parts.steps)
        #: Unfitted clones of what the recipes can only name, under those names.
        self.live: dict[str, Any] = {}
        self._schemas: dict[Schema, Schema] = {}

    def read(self, member: ModelView | None = None, every_row: bool = True) -> Nodes:
        """Return the tree of the view's model, or of one ``member`` of it."""
        member = member or self.view
        nodes, inner = member.nodes(every_row=every_row), member.before_steps(False)
        if inner.schema not in self._schemas:
            self._schemas[inner.schema] = self._schema(nodes, inner)
        recipe = self._recipe(nodes, inner, member)
        return replace(nodes, schema=self._schemas[inner.schema], recipe=recipe)

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs(self.steps, self.steps[0][1].n_features_in_)

    def _schema(self, nodes: Nodes, inner: Nodes) -> Schema:
        """Describe the user's columns. ``inner`` reads the last step's outputs."""
        schema = nodes.schema
        if self.steps:
            schema = replace(schema, columns=self.inputs.columns(inner.schema.columns))
        if self.view.X is None:
            return schema
        return with_types(schema, as_table(self.view.own_rows), nodes.features_used)

    def _recipe(self, nodes: Nodes, inner: Nodes, member: ModelView) -> Recipe:
        own = inner.recipe
        steps, target = self._described
        has_own_steps = member is not self.view and member.parts.steps
        # A booster's member names no learner that could grow it behind these steps.
        if has_own_steps or (steps and (own.steps or not own.learner)):
            return Recipe(own.learner, is_whole=False)
        learner, core = dict(own.learner), member.parts.core
        is_cart = isinstance(core, (DecisionTreeClassifier, DecisionTreeRegressor))
        if is_cart and type(core).fit not in _STOCK_FITS:
            learner["unheld"] = f"the fit method of {type(core).__name__}"
        for key in ("monotonic_cst", "categorical_features"):
            if steps and learner.get(key):
                self._name_sources(learner, key, inner.feature_names, nodes)
        if "unheld" in learner and "unheld" not in own.learner:
            self.live[learner["unheld"]] = clone(core)
        for sampler in self.parts.samplers:
            learner["unheld"] = f"the sampler {type(sampler).__name__}"
        pipelines = [one for one in self.parts.wrappers if isinstance(one, Pipeline)]
        last = pipelines[-1].steps[-1][0] if steps else own.last_step
        return Recipe(
            learner,
            nodes.feature_names if steps else own.inputs,
            steps or own.steps,
            target + own.target,
            "" if last in dict(self.steps) else last,
            own.is_whole,
        )

    def _name_sources(
        self, learner: dict[str, Any], key: str, outputs: tuple[str, ...], nodes: Nodes
    ) -> None:
        """Let a setting for some of the steps' ``outputs`` name the user's columns."""
        sources, names = self.inputs.sources, nodes.feature_names
        source = {outputs[at]: names[sources[at]] for at in sources}
        given = learner[key]
        if not source.keys() >= set(given):
            learner["unheld"] = f"{key} of columns that a step makes"
        found = {source[name]: name for name in given if name in source}
        is_dict = isinstance(given, dict)
        learner[key] = {k: given[found[k]] for k in found} if is_dict else list(found)

    @cached_property
    def _described(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The steps, and the transformers of the target."""
        steps: list[Any] = []
        core = self.parts.core
        followers = [*(step for _, step in self.steps[1:]), core]
        for (name, step), follower in zip(self.steps, followers, strict=False):
            if not steps and type(step) is ColumnTransformer:
                step = _by_position(step)
            described = describe(step, name, self.live)
            frame = {"frame": True} if takes_frame(follower) else {}
            steps.append({"tuple": [name, described | frame]})
        return tuple(steps), describe_transforms(self.parts.target_steps, self.live)


def schema_of(model: Any, name: str = "model") -> Schema | None:
    """Describe the input columns of any fitted model, if it states them."""
    parts = unwrap(model, name=name)
    own = _own_schema(parts.core)
    return schema_behind(parts.steps, own) if parts.steps else own


def schema_behind(steps: Steps, own: Schema | None) -> Schema | None:
    """Describe the inputs of fitted ``steps``, whose outputs are read as ``own``."""
    if not hasattr((steps := flat_steps(steps))[0][1], "n_features_in_"):
        return None
    names, named = input_names(steps[0][1])
    inputs = Inputs(steps, len(names))
    outputs = own.columns if own else [ANY] * (max(inputs.sources, default=0) + 1)
    return Schema(names, inputs.columns(outputs), named)


def _own_schema(core: Any) -> Schema | None:
    reader = find_reader(core) or Reader()
    if isinstance(reader, TreeReader):
        return reader.nodes(core).schema
    if isinstance(reader, DecisionTreeReader):
        return reader.first_output(core).schema
    names, width = reader.fitted_names(core, []), getattr(core, "n_features_in_", 0)
    coded = getattr(core, "is_categorical_", None)
    coded = () if coded is None else np.flatnonzero(coded)
    if is_catboost := is_from(core, "catboost", "CatBoost"):
        coded, width = core.get_cat_feature_indices(), len(core.feature_names_)
    schema = Schema.of(names or default_names(width), named=bool(names))
    if is_catboost or hasattr(core, "coef_") or hasattr(core, "is_categorical_"):
        kinds = (Column("category") if at in coded else NUMBER for at in range(width))
        schema = replace(schema, columns=tuple(kinds))
    if hasattr(type(core), "_treestab_blend"):
        schema = _used_by(core.estimators_, schema)
    return schema if schema.names else None


def _used_by(members: list[Any], schema: Schema) -> Schema:
    """Mark the columns of a blend that all its members ignore."""
    used: set[str] = set()
    for own in map(schema_of, members):
        if own is None or own.named != schema.named:
            return schema
        used.update(spelled_as((own.names[at] for at in own.usable), schema.names))
    columns = (ANY if name in used else IGNORED for name in schema.names)
    return replace(schema, columns=tuple(columns))


def flat_steps(steps: Steps) -> Steps:
    """Open the pipelines among some steps."""

    def opened(steps: Steps) -> Iterator[tuple[str, Any]]:
        for name, step in steps:
            if isinstance(step, Pipeline):
                yield from opened(active_steps(step.steps))
            else:
                yield name, step

    flat = tuple(opened(steps))
    if len(dict(flat)) < len(flat):
        return tuple((f"{name}-{at}", step) for at, (name, step) in enumerate(flat))
    return flat


def _by_position(step: ColumnTransformer) -> ColumnTransformer:
    """Copy a fitted step so that its parts pick their columns by position."""
    fitted = {name: (part, inputs) for name, part, inputs, _ in parts_of("", step)}
    copy = clone(step)
    copy.transformers = []
    for name, part, key in step.transformers:
        made, inputs = fitted[name]
        part = made if isinstance(part, Pipeline) else part
        picks = inputs.item() if np.isscalar(key) else inputs.tolist()
        copy.transformers.append((name, part, picks))
    return copy


def with_types(schema: Schema, table: Any, used: list[int]) -> Schema:
    """Note the types of the ``used`` features, and of others that ``table`` has."""
    columns = list(schema.columns)
    try:
        places = schema.locate(table, features := schema.usable)
    except ValueError:
        places = schema.locate(table, features := used)
    for feature, place in zip(features, places, strict=True):
        dtype = type_of(table, place)
        columns[feature] = columns[feature]._replace(
            dtype=dtype, whole=dtype == "integer"
        )
    return replace(schema, columns=tuple(columns))
