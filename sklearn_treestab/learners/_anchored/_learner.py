"""The estimator of an update: what the user states, and the rest from the recipe."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import tree
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, TargetEncoder

from sklearn_treestab.learners._anchored._previous import Previous
from sklearn_treestab.learners._anchored._rows import Rows
from sklearn_treestab.learners._c45._classifier import C45Classifier
from sklearn_treestab.learners._ctree import ConditionalInferenceTreeClassifier
from sklearn_treestab.learners._training import check_categorical, holds_categories
from sklearn_treestab.tree._read._inputs import check_new_columns, listed_columns
from sklearn_treestab.tree._read._pipeline._trace import positions_of
from sklearn_treestab.tree._read._version import flat_steps
from sklearn_treestab.tree._read._wrappers import is_search, unwrap
from sklearn_treestab.tree._recipe import build, unheld_in
from sklearn_treestab.tree._schema import Schema, refuse_misspelled
from sklearn_treestab.utils._dataframes import read_column, time_columns

CARTS = (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor)
OWN = (C45Classifier, ConditionalInferenceTreeClassifier)
_BY_NAME = {
    kind.__name__: kind
    for kind in (*CARTS, *OWN, tree.ExtraTreeClassifier, tree.ExtraTreeRegressor)
}
#: A tree that records no limits may keep its depth, or grow to this one.
LEAST_DEFAULT_DEPTH = 3
#: A CART can split off only the commonest categories of a column, this many. More
#: would cost memory, and an identifier would have a column for each row.
MOST_CATEGORIES = 100


@dataclass
class Plan:
    """An unfitted estimator, and the columns of X that it is fitted on."""

    estimator: Any
    #: The columns that it is handed, in order, and those that it may use.
    inputs: list[str]
    usable: list[str]
    #: Those that the user named in ``new_columns``.
    added: Sequence[str] = ()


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
    if not isinstance(parts.core, (*CARTS, *OWN)):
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


def completed(previous: Previous, stated: Any, frames: str = "pandas") -> Any:
    """Return a clone of the ``stated`` estimator, with what it lacks from the recipe.

    Steps that gave dataframes give those of the library ``frames``.
    """
    nodes, recipe = previous.nodes, previous.nodes.recipe
    stated = previous.estimator if stated is None else stated
    if stated is None and not recipe.is_whole:
        raise ValueError(
            "previous does not hold all that an update needs: it was stored in JSON "
            "format 1 or 2, or its model has pipelines within. Pass the unfitted model "
            f"once, whose columns are then used: {_example(previous)}."
        )

    def made(data: Any, way_out: str) -> Any:
        if lacking := [one for one in unheld_in(data) if one not in previous.live]:
            raise ValueError(
                f"previous cannot repeat {lacking[0]}, which a stored tree does not "
                f"hold. Pass the unfitted {way_out} as estimator: {_example(previous)}."
            )
        return build(data, previous.live, frames)

    if stated is not None:
        model = clone(stated)
    elif "unheld" in recipe.learner:
        model = made({"unheld": recipe.learner["unheld"]}, "model")
    else:
        model = _from_record(previous)
    parts = unwrap(model, fitted=False)
    if recipe.steps and not parts.steps:
        steps = made(recipe.steps, "pipeline")
        if isinstance(first := steps[0][1], ColumnTransformer) and nodes.named:
            names = np.array(recipe.inputs, object)
            first.transformers = [
                (name, part, np.asarray(names[key]).tolist())
                for name, part, key in first.transformers
            ]
        model = Pipeline([*steps, (recipe.last_step or "tree", model)])
    if not any(isinstance(one, TransformedTargetRegressor) for one in parts.wrappers):
        for step in reversed(made(recipe.target, "TransformedTargetRegressor")):
            model = TransformedTargetRegressor(model, transformer=step)
    return model


def _example(previous: Previous) -> str:
    task = "Regressor" if previous.nodes.classes is None else "Classifier"
    return (
        f"AnchoredTree{task}(previous, estimator=make_pipeline(your_steps, "
        f"DecisionTree{task}(max_depth={max(previous.nodes.depths.max(), 1)})))"
    )


def _from_record(previous: Previous) -> Any:
    """Make the recipe's learner. Its settings for single columns name those."""
    nodes = previous.nodes
    record = dict(nodes.learner)
    learner = _BY_NAME.get(record.get("name", ""), CARTS[nodes.classes is None])()
    record.setdefault("max_depth", max(int(nodes.depths.max()), LEAST_DEFAULT_DEPTH))
    record.setdefault("random_state", 0)
    weights = record.get("class_weight", record.get("growth_class_weight"))
    if isinstance(weights, list) and nodes.classes is not None:
        weights = dict(zip(nodes.classes.tolist(), weights, strict=True))
    record["class_weight"] = weights
    picks = record.pop("categorical_features", None)
    if picks and (isinstance(learner, OWN) or record.get("splits_by_sets")):
        if not hasattr(learner, "categorical_features"):
            raise ValueError(
                "previous has native categorical splits, which this scikit-learn "
                "cannot grow. Upgrade it to 1.10, or pass another estimator."
            )
        record["categorical_features"] = picks
    return learner.set_params(
        **{key: record[key] for key in learner.get_params() & record.keys()}
    )


def plan_for(
    previous: Previous | None, stated: Any, rows: Rows, new_columns: Any
) -> Plan:
    """Say what grows the subtrees, and on which columns.

    ``previous`` has the names of X. Without it, ``stated`` takes them all.
    """
    names, added = list(rows.names), check_new_columns(new_columns, rows.names)
    if previous is None:
        return Plan(clone(stated), names, names)
    frames = "polars" if type(rows.table).__module__.startswith("polars") else "pandas"
    model = completed(previous, stated, frames)
    schema, recipe = previous.nodes.schema, previous.nodes.recipe
    known = [schema.names[feature] for feature in schema.usable]
    if not (recipe.is_whole or schema.complete):
        known = [*known, *names]
    parts = unwrap(model, fitted=False)
    own_steps = stated is not None and bool(unwrap(stated, fitted=False).steps)
    own_steps |= bool(parts.steps) and not recipe.steps
    listed = listed_columns(model, names, schema) if own_steps else []
    usable = [one for one in dict.fromkeys(known + listed + added) if one in names]
    if not usable:
        raise ValueError(
            "X has none of the columns that previous may use. Name the columns to use "
            "in new_columns, or start anew with previous=None."
        )
    for name in set(added) & {names[at] for at in time_columns(rows.table)} - {*listed}:
        raise ValueError(
            f"new_columns has {name!r}, which holds dates or durations. Convert it to "
            "a number, such as an age in days."
        )
    _seed(model, parts.core)
    if not own_steps:
        _name_columns(parts.core, rows, previous, usable)
    inputs = usable
    if parts.steps:
        inputs = names if own_steps else list(recipe.inputs)
        fresh = [] if own_steps else [one for one in added if one not in known]
        inputs = _restrict(model, inputs, usable, fresh, rows, schema)
    return Plan(model, inputs, usable, added)


def _seed(model: Any, core: Any) -> None:
    """Fix what is left to chance, so that the same update twice is the same tree."""
    for part in (model, *model.get_params().values()):
        if isinstance(part, type) or not hasattr(part, "get_params"):
            continue
        seed = part.get_params(deep=False).get("random_state", 0)
        if isinstance(part, TargetEncoder) and isinstance(seed, str):  # from 1.9 on
            folds = StratifiedKFold if is_classifier(core) else KFold
            if isinstance(part.cv, Integral) and part.shuffle:
                part.set_params(cv=folds(part.cv, shuffle=True, random_state=0))
        elif not isinstance(seed, Integral):
            part.set_params(random_state=0)


def _name_columns(core: Any, rows: Rows, previous: Previous, usable: list[str]) -> None:
    """Let a bare learner's settings for single columns name those that stay."""
    names, signs = rows.names, getattr(core, "monotonic_cst", None)
    if "unheld" in previous.nodes.learner and previous.nodes.recipe.steps:
        return  # they are meant for the outputs of the steps
    if signs is not None and not isinstance(signs, Mapping):
        meant = usable if len(names) != len(signs) == len(usable) else names
        if len(signs) != len(meant):
            raise ValueError(
                f"monotonic_cst has {len(signs)} entries, but X has {len(names)} "
                "columns. Give estimator one entry for each column of X."
            )
        core.monotonic_cst = dict(zip(meant, signs, strict=True))
    picks = getattr(core, "categorical_features", None)
    if picks is None or isinstance(picks, str):
        return
    if not all(isinstance(pick, str) for pick in picks):
        picks = [
            names[at] for at in sorted(check_categorical(picks, names, rows.named))
        ]
    known = {*names, *previous.nodes.feature_names}
    picks = [one for one in picks if one in usable or one not in known]
    if isinstance(core, CARTS) and not previous.nodes.recipe.steps:
        picks += [one for one in usable if one not in picks and _is_text(rows, one)]
    core.categorical_features = picks or None


def _is_text(rows: Rows, name: str) -> bool:
    return holds_categories(read_column(rows.table, rows.names.index(name)), name)


def _restrict(
    model: Any,
    inputs: list[str],
    usable: list[str],
    fresh: list[str],
    rows: Rows,
    before: Schema,
) -> list[str]:
    """Keep all but the ``usable`` columns out of a pipeline, and let ``fresh`` ones in.

    It was written for the columns ``inputs``, and the version had ``before``.
    Change it in place, and return the columns to hand it.
    """
    parts = unwrap(model, fitted=False)
    first = flat_steps(parts.steps)[0][1]
    picks = getattr(parts.core, "categorical_features", None)
    # Positions further on would shift with the columns.
    is_rigid = any(map(is_search, parts.wrappers)) or any(
        isinstance(part, ColumnTransformer) and part is not first
        for part in model.get_params().values()
    )
    is_rigid |= np.iterable(picks) and not all(isinstance(one, str) for one in picks)
    lost = [name for name in inputs if name not in rows.names]
    if is_rigid and {before.names[at] for at in before.usable}.isdisjoint(lost):
        # Ignored columns shift nothing where the columns of X are picked by name.
        pickers = [first]
        if not isinstance(first, ColumnTransformer):
            pickers = list(first.get_params().values())
        pickers = [one for one in pickers if isinstance(one, ColumnTransformer)]
        keys = [key for one in pickers for *_, key in one.transformers]
        if pickers and all(np.asarray(key).dtype.kind == "U" for key in keys):
            for one in pickers:
                one.transformers = [
                    (name, part, [k for k in np.ravel(key).tolist() if k not in lost])
                    if part == "drop"
                    else (name, part, key)
                    for name, part, key in one.transformers
                ]
            inputs, lost = [name for name in inputs if name not in lost], []
    if is_rigid and (fresh or lost):
        raise ValueError(
            f"The pipeline of previous picks columns by position, so it cannot "
            f"{'take' if fresh else 'do without'} {(fresh or lost)[:5]}. Pass a "
            "pipeline for the columns of X as estimator."
        )
    if is_rigid:
        return inputs
    place = {name: name if rows.named else at for at, name in enumerate(rows.names)}
    if not isinstance(first, ColumnTransformer):
        inputs = [name for name in inputs if name in usable]
        if not fresh:
            return inputs
        pipeline = next(one for one in parts.wrappers if isinstance(one, Pipeline))
        known = "known", Pipeline(pipeline.steps[:-1]), [place[one] for one in inputs]
        first = ColumnTransformer([known])
        pipeline.steps = [("columns", first), pipeline.steps[-1]]
    else:
        _pick_by_key(first, inputs, {k: place[k] for k in usable}, rows, before.names)
    for name in fresh:
        encoder = OneHotEncoder(
            handle_unknown="ignore", max_categories=MOST_CATEGORIES, sparse_output=False
        )
        part = encoder if _is_text(rows, name) else "passthrough"
        first.transformers.append(
            (f"new-{len(first.transformers)}", part, [place[name]])
        )
        first.set_params(sparse_threshold=0)  # a sparse matrix must have no NaN
    return list(rows.names)


def _pick_by_key(
    step: ColumnTransformer,
    inputs: list[str],
    keys: Mapping[str, Any],
    rows: Rows,
    before: Sequence[str],
) -> None:
    """Have each part of ``step`` list the ``keys`` in X of its usable columns."""
    rest, parts = dict.fromkeys(inputs), []
    for name, part, key in step.transformers:
        key = key(rows.table) if callable(key) else key
        picks: Any = [key] if np.isscalar(key) else key
        if isinstance(key, slice) or not all(isinstance(one, str) for one in picks):
            picks = [inputs[at] for at in positions_of(key, inputs)]
        absent = [one for one in picks if one not in (*rows.names, *before)]
        if absent and part != "drop":
            refuse_misspelled(absent, rows.names)
            raise ValueError(
                f"estimator lists the columns {absent[:5]}, which X does not have. "
                "Pass them, or take them out of the list."
            )
        for one in picks:
            rest.pop(one, None)
        kept = [keys[one] for one in picks if one in keys]
        if kept and part != "drop":
            parts.append((name, part, kept[0] if np.isscalar(key) else kept))
    if step.remainder != "drop" and (kept := [keys[k] for k in rest if k in keys]):
        parts.append((f"rest-{len(parts)}", step.remainder, kept))
    step.set_params(transformers=parts, remainder="drop")
