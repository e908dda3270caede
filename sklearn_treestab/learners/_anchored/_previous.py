"""Read the previous tree, in the columns and the classes of the new rows."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from sklearn_treestab.learners._anchored._rows import Rows
from sklearn_treestab.tree._door import for_times, for_types, refuse_other_missing
from sklearn_treestab.tree._export._rules import split_text
from sklearn_treestab.tree._export._wording import worded_for
from sklearn_treestab.tree._nodes import LEAF, Annotations, Nodes
from sklearn_treestab.tree._predict import category_codes, walk
from sklearn_treestab.tree._rates import with_rates_behind_weights
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._read._version import Versions
from sklearn_treestab.tree._routes import NO_ROUTE, NoRouteError
from sklearn_treestab.tree._schema import (
    IGNORED,
    Column,
    Schema,
    look_alikes,
    refuse_look_alikes,
    refuse_misspelled,
    refuse_other_unit,
    spelled_as,
    type_of,
)
from sklearn_treestab.tree._serialize._json import digest_of
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    any_missing,
    is_missing,
    read_column,
    take_rows,
    time_columns,
)
from sklearn_treestab.utils._labels import are_recoded
from sklearn_treestab.utils._validation import ParameterError

#: In fewer rows, a column that is often missing may be all missing by chance.
_LEAST_ROWS_OF_A_BLANK = 200
#: A class has vanished if the rows would lack it by a smaller chance than this.
_UNLIKELY = 0.001


@dataclass(frozen=True)
class Previous:
    """The version that an update starts from."""

    nodes: Nodes
    #: What its recipe only names, by that name, if it came as a fitted model.
    live: dict[str, Any]
    #: The estimator of an anchored tree whose recipe is not whole.
    estimator: Any = None


def read_previous(previous: Any, classify: bool) -> Previous:
    """Return the previous version, if it is one for this task."""
    if isinstance(previous, (str, bytes)):
        raise TypeError(
            "previous must be a Tree or a fitted model; got text. Pass "
            "Tree.from_json(text)."
        )
    try:
        nodes = (versions := Versions(ModelView(previous, name="previous"))).read()
    except AttributeError as error:  # as NotFittedError is
        if not isinstance(error, ValueError):
            raise
        raise type(error)(
            f"{error} A search clones the values of its grid, so there previous must "
            "be a Tree or a FrozenEstimator."
        ) from None
    if classify == (nodes.classes is None):
        kind = "regression" if classify else "classification"
        other = "Regressor" if classify else "Classifier"
        raise ValueError(
            f"previous is a {kind} tree, which is another task. Update it with "
            f"AnchoredTree{other}."
        )
    core = versions.parts.core
    lends = not (nodes.recipe.is_whole or versions.steps)
    estimator = getattr(core, "estimator_", None) if lends else None
    return Previous(nodes, getattr(core, "_live", {}) | versions.live, estimator)


def at_the_door(previous: Previous, rows: Rows) -> Previous:
    """Give a version the names of X, and refuse rows that merely respell its inputs."""
    nodes = previous.nodes
    nodes = nodes.renamed(match_columns(nodes, rows), rows.named)
    if (rated := with_rates_behind_weights(nodes)).n_effective is not None:
        nodes = rated
    columns = list(nodes.schema.columns)
    # A tree may know its columns only by its splits.
    for feature in nodes.features_used:
        if columns[feature].kind == "any":
            if listed := nodes.listed_categories.get(feature):
                columns[feature] = columns[feature]._replace(
                    kind="category", categories=listed
                )
            elif np.isfinite(nodes.threshold[nodes.feature == feature]).any():
                columns[feature] = columns[feature]._replace(kind="number")
    schema = replace(nodes.schema, columns=tuple(columns))
    places = schema.find(rows.table, rows.names)
    times = time_columns(rows.table)
    for feature, position in places.items():
        if feature in nodes.features_used and len(rows) >= _LEAST_ROWS_OF_A_BLANK:
            _refuse_blank(rows, position)
        own = schema.columns[feature]
        if feature in nodes.features_used and own.kind == "number":
            refuse_other_unit(rows.names[position], own.dtype, rows.table, position)
        if own.kind == "number" and (
            position in times or feature in nodes.features_used
        ):
            _refuse_counts_for_times(rows, position, own.dtype, position in times)
        if known := own.categories:
            values = rows.factor(position).values
            _refuse_recoding(rows.names[position], values, known)
            refuse_look_alikes(rows.names[position], values, known)
    refuse_other_missing(nodes, rows.table, places)
    used = [places.get(feature) for feature in nodes.features_used]
    if None not in used and times.keys() & used:
        walk(nodes, rows.table)  # it refuses the times that the tree cannot route
    return replace(previous, nodes=replace(nodes, schema=schema))


def _refuse_counts_for_times(
    rows: Rows, position: int, known: str | None, is_time: bool
) -> None:
    """Refuse numbers in place of times, or the reverse: no unit ties them together."""
    if known and ("time" in known) != is_time:
        raise ValueError(
            f"Column {rows.names[position]!r} of X is {type_of(rows.table, position)}, "
            f"where previous has {known}. Pass it in that type, or the old thresholds "
            "would lose their meaning."
        )


def _refuse_blank(rows: Rows, position: int) -> None:
    """Refuse a column without any value, which would move all rows to one branch."""
    first = take_rows(rows.table, np.arange(1))
    is_suspect = any_missing(read_column(first, position))
    if is_suspect and all(map(is_missing, rows.factor(position).values)):
        raise ValueError(
            f"Column {rows.names[position]!r} of X has only missing values, and "
            "previous splits on it. Fill it, or drop it from X to retire its splits."
        )


def _refuse_recoding(name: str, values: Sequence[Any], known: Sequence[Any]) -> None:
    """Refuse categories that were text, if they now are codes and none is known."""
    if not len(values) or not all(isinstance(one, str) for one in known):
        return
    codes = category_codes(np.array(values, object), dict.fromkeys(known, 0))
    if codes.all() and not any(isinstance(one, str) for one in values):
        raise ValueError(
            f"Column {name!r} of X holds values such as {values[0]!r}, where previous "
            f"has text such as {known[0]!r}. Pass its categories as they were spelled."
        )


def match_columns(nodes: Nodes, rows: Rows) -> list[str]:
    """Return what X calls each of a tree's features. X may lack some of them."""
    known, names = nodes.feature_names, rows.names
    by_name = nodes.named == rows.named or set(known) <= set(names)
    if nodes.complete and not (nodes.named and rows.named):
        if len(known) == len(names) and not (by_name and set(known) == set(names)):
            return list(names)
        if len(known) != len(names) and not (by_name and rows.named):
            raise ValueError(
                f"X has {len(names)} columns and previous has {len(known)}, and "
                "without names on both they cannot be matched. Pass a dataframe, and "
                "name the old columns with as_tree(previous, feature_names=...)."
            )
    elif (
        not by_name and not nodes.named and all(int(k[1:]) < len(names) for k in known)
    ):
        return [names[int(name[1:])] for name in known]
    spelled = spelled_as(known, names)
    if known and not set(spelled) & set(names):
        refuse_misspelled(known, names)
        raise ValueError(
            f"previous has no column in common with X: its features begin with "
            f"{list(known[:5])}, and those of X with {list(names[:5])}. Rename the "
            "columns, or start anew with previous=None."
        )
    return spelled


def in_columns(nodes: Nodes, rows: Rows) -> Nodes:
    """Do as :func:`renumbered`, and give every row one route."""
    nodes = renumbered(nodes, rows)
    heaviest = nodes.heaviest_branches()
    lacks_unseen = np.isnan(nodes.threshold) & (nodes.unseen == NO_ROUTE)
    return replace(
        nodes,
        missing=np.where(nodes.missing == NO_ROUTE, heaviest, nodes.missing),
        unseen=np.where(lacks_unseen, heaviest, nodes.unseen),
        blends=None,
    )


def renumbered(nodes: Nodes, rows: Rows) -> Nodes:
    """Renumber a tree's features as the columns of X.

    It has the names of X. Features that X lacks come after its columns.
    """
    matched = nodes.feature_names
    places = {name: place for place, name in enumerate(rows.names)}
    for name in matched:
        places.setdefault(name, len(places))
    moved = np.array([*(places[name] for name in matched), LEAF], dtype=np.intp)
    nodes = _as_for_rows(nodes, rows, moved)
    known = dict(zip(matched, nodes.schema.columns, strict=True))
    columns = tuple(Column(*known.get(name, IGNORED)[:3]) for name in places)
    return replace(
        nodes,
        feature=moved[nodes.feature],
        schema=Schema(tuple(places), columns, rows.named),
        features_with_missing=frozenset(map(moved.item, nodes.features_with_missing)),
    )


def _as_for_rows(nodes: Nodes, rows: Rows, columns: Array) -> Nodes:
    """Fix the routes that depend on the rows' types as they are for these rows.

    They come from a pipeline's arithmetic, and the new tree has no pipeline.
    """

    def locate(features: Sequence[int]) -> list[int]:
        if (columns[list(features)] >= len(rows.names)).any():
            raise NoRouteError("X has lost the column.")
        return columns[list(features)].tolist()

    with suppress(NoRouteError):  # the tree's own arrays then say where rows go
        nodes = for_types(nodes, rows.table, locate)
    # Splits on a lost column have no times to look at.
    is_lost = columns[nodes.feature] >= len(rows.names)
    present = np.where(is_lost, np.nan, nodes.threshold)
    timed = for_times(replace(nodes, threshold=present), rows.table, locate)[0]
    nodes = replace(timed, threshold=nodes.threshold)
    return replace(nodes, routes={}, twins={}, floor=np.full(len(nodes), -np.inf))


def routing_missing_times(nodes: Nodes, rows: Rows) -> Nodes:
    """Have missing times take the branches that they took in the fit, in any table."""
    on_times = np.isin(nodes.feature, list(time_columns(rows.table)))
    splits = np.flatnonzero(on_times & ~np.isnan(nodes.threshold)).tolist()
    routes = {at: nodes.routes_at(at)._replace(knows_times=True) for at in splits}
    return replace(nodes, routes={**nodes.routes, **routes}) if routes else nodes


def as_next_version(nodes: Nodes, root: Nodes, old: Nodes, previous: Nodes) -> Nodes:
    """Give an updated tree its schema, its recipe and the names of leaves that stay.

    ``root`` is the learner's own tree, and ``old`` is ``previous`` in the columns of X.
    """
    columns, used = [], set(nodes.features_used)
    for feature, new in enumerate(root.schema.columns):
        known = old.schema.columns[feature]
        if new == IGNORED and feature in used:
            new = known
        elif new.kind == known.kind == "category":
            categories = dict.fromkeys(known.categories + new.categories)
            new = new._replace(categories=tuple(categories))
        columns.append(new)
    learner = dict(root.learner)
    kept = np.isin(nodes.ids[nodes.splits], old.ids[old.splits])
    if old.learner.get("distilled") and kept.any():
        learner["distilled"] = True
    leaves, digest = set(nodes.ids[nodes.leaves].tolist()), None
    with suppress(ValueError):  # JSON cannot hold every class
        digest = digest_of(previous)
    names = {at: name for at, name in old.annotations.names.items() if at in leaves}
    return replace(
        nodes,
        schema=replace(root.schema, columns=tuple(columns)),
        recipe=replace(root.recipe, learner=learner),
        annotations=Annotations(names, previous=digest),
    )


def share_classes(nodes: Nodes, rows: Rows) -> Nodes:
    """Give the rows, and the tree that is returned, the classes of both.

    A class that has left the data stays, since a leaf without rows may predict it.
    """
    if nodes.classes is None or rows.classes is None:
        return nodes
    old, new = nodes.classes.tolist(), rows.classes.tolist()
    if not set(old) & set(new):
        raise ValueError(
            f"previous predicts the classes {old[:5]}, but y holds {new[:5]}: they "
            "have none in common, so it is a tree for another task. Relabel y, or "
            "start anew with previous=None."
        )
    for given, own in look_alikes(new, old).items():
        raise ValueError(
            f"y has the class {given!r} where previous has {own!r}: they differ only "
            "in spelling. Relabel y, or start anew with previous=None."
        )
    if are_recoded(old, new):
        shares = nodes.probabilities if nodes.observed is None else nodes.observed
        gone = [at for at, one in enumerate(old) if one not in new]
        added = [one for one in new if one not in old]
        share = 0.5 if shares is None else shares[0, gone].sum()
        count = len(rows) if rows.groups is None else rows.groups.max() + 1
        if (1 - share) ** count < _UNLIKELY:
            raise ValueError(
                f"y lacks the class {old[gone[0]]!r} of previous and has the new class "
                f"{added[0]!r}, so its labels seem to be recoded. Relabel y as {old}, "
                "or start anew with previous=None."
            )
    labels = sorted({*new, *old})
    places = {label: place for place, label in enumerate(labels)}
    if len(labels) > len(new):
        dtype = object if rows.classes.dtype == object else None
        rows.classes = np.array(labels, dtype=dtype)
        rows.y = np.array([places[label] for label in new])[rows.y]
    moved = np.array([places[label] for label in old])
    widen, threshold = np.eye(len(labels))[moved], None
    if nodes.decision_threshold is not None and len(labels) == 2:
        threshold = int(moved[nodes.decision_threshold[0]]), nodes.decision_threshold[1]
    return replace(
        nodes,
        classes=rows.classes,
        value=moved[nodes.value],
        probabilities=None
        if nodes.probabilities is None
        else nodes.probabilities @ widen,
        observed=None if nodes.observed is None else nodes.observed @ widen,
        decision_threshold=threshold,
    )


def find_locks(locked: Any, nodes: Nodes, rows: Rows) -> Array:
    """Mark the splits that ``locked`` names, by id, by column or in words."""
    marked = np.zeros(len(nodes), dtype=bool)
    splits = nodes.splits
    for lock in check_locks(locked):
        if not isinstance(lock, str):
            found = nodes.ids[splits] == lock
        elif lock in nodes.feature_names:
            found = nodes.feature[splits] == nodes.feature_names.index(lock)
        else:
            wordings = [nodes]
            with suppress(ValueError):  # as tables print it, unless a column is lost
                wordings.append(worded_for(nodes, rows.table))
            texts = [[split_text(one, at) for one in wordings] for at in splits]
            found = np.array([lock in spellings for spellings in texts], dtype=bool)
        if not found.any():
            examples = {int(nodes.ids[at]): split_text(nodes, at) for at in splits[:3]}
            raise ValueError(
                f"locked has {lock!r}, which names no split of previous. Give a "
                "split's id, its text, or a column that the tree splits on. Its splits "
                f"begin with {examples}."
            )
        marked[splits[found]] = True
    return marked


def check_locks(locked: Any) -> list[Any]:
    """Return ``locked`` as a list of ids and texts."""
    if locked is None:
        return []
    locks = (
        [locked] if isinstance(locked, str) or not np.iterable(locked) else [*locked]
    )
    if any(isinstance(x, bool) or not isinstance(x, (str, Integral)) for x in locks):
        expected = "None, or a list of split ids, column names or splits in words"
        raise ParameterError.of("locked", expected, locked)
    return locks
