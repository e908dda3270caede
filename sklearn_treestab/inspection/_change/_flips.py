"""Decisions that flip between two models: which way, and how many by chance."""

from __future__ import annotations

from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from sklearn_treestab.inspection._change._drivers import concentrations
from sklearn_treestab.inspection._change._performance import nodes_of
from sklearn_treestab.inspection._change._predictions import Predictions
from sklearn_treestab.learners._anchored import plain_learner
from sklearn_treestab.learners._blend._members import is_blend
from sklearn_treestab.learners._blend._previous import learner_of as learner_of_blend
from sklearn_treestab.learners._refitting import (
    booster_as_fitted,
    settle_categories,
    weight_keyword,
)
from sklearn_treestab.model_selection._refit import (
    require_refittable,
    tolerant_clone,
)
from sklearn_treestab.tree._export._rate_text import class_text
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._read._wrappers import rebuild
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    take_rows,
)
from sklearn_treestab.utils._estimators import clonable, fit_clone
from sklearn_treestab.utils._labels import check_ids, encode
from sklearn_treestab.utils._text import as_columns

#: Rules are sought for this many kinds of flip, the commonest.
_EXPLAINED_KINDS = 4
#: Two refits are compared only if they left out this many of the same rows.
_LEAST_ROWS = 30


def count_flips(both: Predictions, columns: dict[str, Array] | None) -> dict[str, Any]:
    """Count the decisions that flip, by direction, and find rules for them.

    ``columns`` is the table of drivers. Without it, no rules are sought.
    """
    (old, new), counts = both.sides, both.weights > 0
    flipped = both.flipped & counts
    moves: dict[str, Array] = {}
    if both.has_outputs:
        moved, rises = counts & (both.shift > both.tolerance), np.less(*both.scores)
        moves = {"score moves": moved}
        if both.score_column is not None:
            moves = {"score rises": moved & rises, "score falls": moved & ~rises}
    if both.decides_values:
        kinds = {
            key.replace("score", "prediction"): rows for key, rows in moves.items()
        }
    elif both.decision.selects:
        kinds = {"newly selected": flipped & new.decisions}
        kinds["no longer selected"] = flipped & old.decisions
    else:
        pairs = zip(
            old.decisions[flipped].tolist(),
            new.decisions[flipped].tolist(),
            strict=True,
        )
        kinds = {
            f"{class_text(a)} → {class_text(b)}": flipped
            & (old.decisions == a)
            & (new.decisions == b)
            for a, b in sorted(set(pairs))
        }
    kinds = dict(sorted(kinds.items(), key=lambda kind: -both.mean(kind[1])))
    # Under a rare outcome, labels can all stay while every score moves.
    explained = dict(list(kinds.items())[:_EXPLAINED_KINDS]) if flipped.any() else moves
    rules = [] if columns is None else concentrations(both, explained, columns)
    commonest = (
        max(both.mean(old.decisions == c) for c in both.classes)
        if both.classes is not None and not both.decision.selects
        else 0
    )
    return {
        "n_rows": int(counts.sum()),
        "count": int(flipped.sum()),
        "share": both.mean(flipped),
        "moved": both.mean(both.shift > both.tolerance) if moves else None,
        "commonest": commonest,
        "table": {
            "kind": list(kinds),
            "n_rows": [int(rows.sum()) for rows in kinds.values()],
            "share": [both.mean(rows) for rows in kinds.values()],
        },
        "rules": as_columns(rules) if rules else None,
    }


def by_chance(both: Predictions, training: Any, count: int) -> dict[str, Any]:
    """Measure the flips between refits of a version's learner, or say why not."""
    if not count or both.X is None:
        return {}
    if training is None and both.y is None:
        return {"why_not": "That needs outcomes: y, or training."}
    for side in (1, 0):
        if (learner := learner_of(view := both.views[side])) is not None:
            break
    else:
        return {"why_not": "Neither version holds a learner that could be refitted."}
    try:
        shares = chance_flips(both, view, learner, count, training)
    except Exception as error:  # each library has errors of its own
        if training is not None:
            raise
        return {"why_not": f"The learner cannot be refitted on the rows given: {error}"}
    if not shares:
        return {"why_not": "There are too few rows."}
    return {
        "share": np.mean(shares),
        "low": min(shares),
        "high": max(shares),
        "n_refits": count,
        "side": side,
        "n_rows": len(training[1]) if training else np.count_nonzero(both.weights),
        "on_training": bool(training),
    }


def learner_of(view: ModelView) -> Any:
    """Return an unfitted model that learns afresh as this one did. None if unknown."""
    nodes = nodes_of(view)
    try:
        if nodes is not None and not hasattr(view.model, "fit"):
            return plain_learner(view.model) if nodes.learner else None
        require_refittable(view.model, fitted=True)
        return tolerant_clone(rebuild(view.model, partial(_without_a_past, X=view.X)))
    except (TypeError, ValueError):
        return None


def _without_a_past(core: Any, X: Any) -> Any:
    """Replace an anchored model by its learner, and early stopping by its rounds."""
    if is_blend(core):
        return learner_of_blend(core, stops_early=False)
    if hasattr(core, "previous"):
        return plain_learner(core)
    return clonable(booster_as_fitted(core, X))


def chance_flips(
    both: Predictions, view: ModelView, learner: Any, count: int, training: Any
) -> list[float]:
    """Return the share of decisions that flip, for each pair of ``count`` refits.

    Each refit of ``learner`` gets a bootstrap of ``training``, which is (X, y) and
    perhaps weights, in the columns of ``view``. Without it they are the rows given, and
    a pair is compared on those that neither of the two saw.
    """
    X, y, *given = training or (both.X, both.y, both.weights)
    X, y = ModelView(view.model, X).own_rows, check_ids(y, "y")
    weights = np.asarray(given[0], np.float64) if given else np.ones(len(y))
    keyword = weight_keyword(learner) if np.ptp(weights) else None
    learner, params = settle_categories(learner, {keyword: weights} if keyword else {})
    units = np.arange(len(y)) if training or both.groups is None else both.groups
    usable = np.flatnonzero(weights)
    units = encode(units[usable])[1].astype(np.intp)
    seeds = [key for key in learner.get_params() if key.endswith("random_state")]
    models, unseen, size = [], [], units.max() + 1
    for seed in range(count):
        drawn = np.random.RandomState(seed).multinomial(size, np.full(size, 1 / size))
        rows = np.repeat(usable, drawn[units])
        learner.set_params(**dict.fromkeys(seeds, seed))
        models.append(fit_clone(learner, X, y, params, rows))
        unseen.append(
            np.flatnonzero(both.weights) if training else usable[drawn[units] == 0]
        )
    shares = []
    for pair in combinations(range(count), 2):
        rows = np.intersect1d(unseen[pair[0]], unseen[pair[1]])
        if training or len(rows) >= _LEAST_ROWS:
            X, weights = take_rows(view.own_rows, rows), both.weights[rows]
            sides = (both.read(ModelView(models[k], X), weights) for k in pair)
            shares.append(float(np.average(both.differ(*sides), weights=weights)))
    return shares
