"""Which of the user's columns reach a model's learner, and how it reads them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import OrdinalEncoder, TargetEncoder

from sklearn_treestab.tree._read._libraries._protocol import UnreadableTreeError
from sklearn_treestab.tree._read._libraries._sklearn import known_categories
from sklearn_treestab.tree._read._pipeline._encoders import ENCODERS, filled_columns
from sklearn_treestab.tree._read._pipeline._monotone import is_monotone
from sklearn_treestab.tree._read._pipeline._trace import (
    does_nothing,
    parts_of,
    positions_of,
)
from sklearn_treestab.tree._read._wrappers import Steps, active_steps, unwrap
from sklearn_treestab.tree._schema import ANY, IGNORED, NUMBER, Column, Schema
from sklearn_treestab.utils._validation import ParameterError

#: For the columns at some point of a pipeline that still are one input column each: by
#: position, that input's position.
Sources: TypeAlias = dict[int, int]


def listed_columns(
    estimator: Any, names: list[str], before: Schema | None = None
) -> list[str]:
    """Return the ``names`` of a table's columns that an unfitted estimator lists.

    Selectors, slices and remainders list nothing, and only the first step's positions
    are those of the table. They must mean what they did in the schema ``before``.
    """
    steps, listed = unwrap(estimator, fitted=False).steps, []
    first = steps[0][1] if steps else None
    earlier = before.names if before and before.complete and before.named else ()
    while isinstance(first, Pipeline):
        first = first.steps[0][1]
    for step in estimator.get_params().values():
        for _, part, key in (
            step.transformers if isinstance(step, ColumnTransformer) else ()
        ):
            if part == "drop" or callable(key) or isinstance(key, slice):
                continue
            picks: Any = [key] if np.isscalar(key) else list(key)
            if step is first and not all(isinstance(one, str) for one in picks):
                places = positions_of(key, names)
                picks = [names[at] for at in places]
                for at in places:
                    if at < len(earlier) and earlier[at] != names[at]:
                        raise ValueError(
                            f"estimator picks column {at}, which is {names[at]!r} in X "
                            f"and was {earlier[at]!r} before. Pick columns by name, or "
                            "put them in their old order."
                        )
            listed += [one for one in picks if one in names]
    return listed


def check_new_columns(new_columns: Any, names: Sequence[str]) -> list[str]:
    """Return the names of the columns that the user lets in."""
    picks: Any = [new_columns] if isinstance(new_columns, str) else new_columns
    picks = () if picks is None else picks
    if not np.iterable(picks):
        raise ParameterError.of("new_columns", "a list of columns of X", new_columns)
    added = []
    for pick in picks:
        is_place = isinstance(pick, Integral) and not isinstance(pick, bool)
        name = names[pick] if is_place and 0 <= pick < len(names) else pick
        if name not in names:
            raise ValueError(
                f"new_columns has {pick!r}, which is no column of X. Give names or "
                f"positions; the columns begin with {list(names[:10])}."
            )
        added.append(name)
    return added


class Inputs:
    """Follows ``width`` input columns forwards through fitted ``steps``."""

    def __init__(self, steps: Steps, width: int) -> None:
        self._kinds: dict[int, Column] = {}
        #: The inputs that a step turns into other columns, or may pick in another fit.
        self._taken: set[int] = set()
        self.width = width
        #: The sources of the learner's columns.
        self.sources = self._through_all(steps, {at: at for at in range(width)})

    def columns(self, learners: Iterable[Column]) -> tuple[Column, ...]:
        """Describe each input, given how the learner reads its own columns."""
        kinds, used = dict(self._kinds), set(self._taken)
        for position, own in enumerate(learners):
            if position in self.sources and own != IGNORED:
                used.add(source := self.sources[position])
                rivals = (self.sources[at] for at in own.rivals if at in self.sources)
                kinds.setdefault(source, own._replace(rivals=tuple(rivals)))
        return tuple(
            kinds.get(at, ANY) if at in used else IGNORED for at in range(self.width)
        )

    def _through_all(self, steps: Steps, sources: Sources) -> Sources:
        for _, step in steps:
            sources = self._through(step, sources)
        return sources

    def _through(self, step: Any, sources: Sources) -> Sources:
        if does_nothing(step):
            return sources
        if isinstance(step, FrozenEstimator):
            return self._through(step.estimator, sources)
        if isinstance(step, Pipeline):
            return self._through_all(active_steps(step.steps), sources)
        if isinstance(step, (ColumnTransformer, FeatureUnion)):
            return self._through_parts(step, sources)
        if is_monotone(step):
            self._kinds = dict.fromkeys(sources.values(), NUMBER) | self._kinds
            return sources
        kept: Any = ()
        if type(step) in ENCODERS:
            for at, source in sources.items():
                known = known_categories(step.categories_[at])
                self._kinds.setdefault(source, Column("category", categories=known))
            is_one_each = isinstance(step, OrdinalEncoder) or (
                isinstance(step, TargetEncoder) and step.target_type_ != "multiclass"
            )
            kept = range(step.n_features_in_) if is_one_each else ()
        elif isinstance(step, SelectorMixin):
            self._kinds = dict.fromkeys(sources.values(), NUMBER) | self._kinds
            kept = step.get_support(indices=True).tolist()
        elif isinstance(step, SimpleImputer):
            kept = filled_columns(step)
        found = {at: sources[was] for at, was in enumerate(kept) if was in sources}
        self._taken |= set(sources.values()) - set(found.values())
        return found

    def _through_parts(self, step: Any, sources: Sources) -> Sources:
        found: Sources = {}
        try:
            parts = parts_of("", step)
        except UnreadableTreeError:
            self._taken |= set(sources.values())
            return found
        for _, part, inputs, outputs in parts:
            if part != "drop" and len(inputs):
                given = {k: sources[at] for k, at in enumerate(inputs) if at in sources}
                made = self._through(part, given)
                found |= {outputs.start + at: source for at, source in made.items()}
        return found
