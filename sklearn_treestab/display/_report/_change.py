"""One HTML page on what a new version of a model changes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import get_scorer_names

from sklearn_treestab.display._boxes import check_names
from sklearn_treestab.display._report._change_trees import TreeChanges
from sklearn_treestab.display._report._page import Report, check_title, render
from sklearn_treestab.display._report._record import (
    describe_target,
    describe_version,
    provenance,
)
from sklearn_treestab.inspection import ChangeTest
from sklearn_treestab.inspection._change import _change_test
from sklearn_treestab.inspection._change._flips import (
    chance_flips,
    concentrations,
    drivers,
    learner_of,
)
from sklearn_treestab.inspection._change._performance import Performance, nodes_of
from sklearn_treestab.inspection._change._predictions import Predictions
from sklearn_treestab.inspection._change._versions import Versions
from sklearn_treestab.metrics._decisions import Decision
from sklearn_treestab.tree._export._rate_text import class_text
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._text import as_columns
from sklearn_treestab.utils._validation import (
    ParameterError,
    check_count,
    check_weights,
    require_length,
    require_rows,
)

#: Rules are sought for this many kinds of flip, the commonest.
_EXPLAINED_KINDS = 4


class ChangeReport(Report):
    """The page that :func:`change_report` makes. A notebook shows it as it is.

    The constructor is not public.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.display import change_report
    >>> tree = DecisionTreeClassifier().fit([[0], [2]], ["no", "yes"])
    >>> change_report(tree, tree, title="Version 2")
    <ChangeReport 'Version 2': use save(path) to write it>
    """


def change_report(
    before: Any,
    after: Any,
    X: Any = None,
    y: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    threshold: float | None = None,
    top_share: float | None = None,
    pos_label: Any = None,
    test: ChangeTest | None = None,
    training: tuple[Any, ...] | None = None,
    n_refits: int = 4,
    scoring: str | Sequence[str] | Mapping[str, Any] | None = None,
    names: Sequence[str] = ("before", "after"),
    title: str = "Change report",
) -> ChangeReport:
    """Make one self-contained page for whoever signs off a new version of a model.

    It says whether the new version does better, how many decisions flip, and how many
    would by chance. Of two trees it shows each change and its gain; of other models,
    where the flips concentrate and which drivers changed. It needs neither matplotlib
    nor a network, and holds no rows: :func:`changed_rows` lists those.

    Parameters
    ----------
    before, after : estimator, Tree or booster
        The old version and the new: any two fitted classifiers, or two regressors.
    X : {array-like, sparse matrix, dataframe}, default=None
        Rows to try both on; best, rows that neither was fitted on. Only two single
        trees can be compared without them.
    y : array-like of shape (n_rows,), default=None
        The target of ``X``, for observed rates, gains and performance.
    sample_weight : array-like of shape (n_rows,), default=None
        The weights of ``X``.
    groups : array-like of shape (n_rows,), default=None
        The customer, say, of each row of ``X``. Intervals then allow for the likeness
        of a group's rows.
    threshold : float, default=None
        As in :func:`changed_rows`. By default the decision is the prediction.
    top_share : float, default=None
        As in :func:`changed_rows`.
    pos_label : label, default=None
        As in :func:`changed_rows`.
    test : ChangeTest, default=None
        The result of :func:`change_test`, to say whether the data itself changed.
    training : (X, y) or (X, y, sample_weight), default=None
        The rows that the new version was fitted on, for the refits that show what
        flips by chance. By default they are fitted on ``X`` and ``y``, which overstates
        chance if those are fewer.
    n_refits : int, default=4
        How many such refits to make, each on a bootstrap. 0 leaves that part out.
    scoring : str, list of str or dict, default=None
        Further scores: names of scikit-learn's scorers, or a dict of those or of
        ``make_scorer``'s results. By default ``accuracy`` or ``r2``. The verdict rests
        on the ranking score and the loss, which are always shown.
    names : (str, str), default=("before", "after")
        What the page calls the two versions.
    title : str, default="Change report"
        The heading of the page.

    Returns
    -------
    report : ChangeReport
        Use ``save(path)``, or show it in a notebook.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.display import change_report
    >>> X, y = [[0], [2], [4], [8]], ["low", "low", "high", "high"]
    >>> before = DecisionTreeClassifier().fit(X, ["low", "high", "high", "high"])
    >>> after = DecisionTreeClassifier().fit(X, y)
    >>> "1 threshold moved" in change_report(before, after, X, y).to_html()
    True
    """
    title, names = check_title(title), check_names(names)
    if test is not None and not isinstance(test, ChangeTest):
        raise TypeError(
            f"test must be the result of change_test; got {type(test).__name__}."
        )
    _check_refits(training, n_refits)
    decision = Decision(threshold, top_share, pos_label)
    both = Predictions(before, after, X, y, sample_weight, groups, decision)
    scorers = _scorers(scoring, both)
    nodes = [nodes_of(view) for view in both.views]
    are_trees = all(one is not None for one in nodes)
    if X is None and not are_trees:
        raise ValueError(
            f"{'before' if nodes[0] is None else 'after'} is no single tree that can "
            "be read, so only its predictions can be compared. Pass X."
        )
    performance = None if y is None else Performance(both)
    trees = TreeChanges(Versions(both), performance) if are_trees else None
    columns = None if are_trees else drivers(both)
    used = trees.used if trees else [[], []]
    if columns is not None:
        used = [
            sorted(columns["name"][columns[key] > 0]) for key in ("before", "after")
        ]
    record = [
        item
        for model, name, tree in zip((before, after), names, nodes, strict=True)
        for item in describe_version(model, name, tree is not None)
    ]
    if y is not None:
        record.append(
            ("Target", describe_target(y, both.classes is not None, both.weights))
        )
    body = render(
        "change.html",
        title=title,
        names=names,
        both=both,
        overall=_overall(both, nodes),
        performance=performance,
        scores={
            name: [performance.score(side, scorer) for side in both.sides]
            for name, scorer in scorers.items()
            if performance
        },
        has_scoring=scoring is not None,
        trees=trees,
        drivers=columns,
        entering=[name for name in used[1] if name not in used[0]],
        leaving=[name for name in used[0] if name not in used[1]],
        flips=None if X is None else _flips(both, columns),
        chance=_chance(both, training, n_refits),
        test=test,
        test_text=_change_test,
        record=record + provenance(before, after),
    )
    return ChangeReport(title, body)


def _check_refits(training: Any, count: Any) -> None:
    if check_count(count, "n_refits", 0) == 1:
        raise ParameterError.of("n_refits", "0, or 2 or more to compare", count)
    if training is None:
        return
    if not isinstance(training, (tuple, list)) or len(training) not in (2, 3):
        raise TypeError("training must be (X, y), or (X, y, sample_weight).")
    size = require_rows(training[0], "training[0]")
    require_length(training[1], size, "training[1]", "training[0]")
    check_weights((*training, None)[2], size, "training[2]", "training[0]")


def _scorers(scoring: Any, both: Predictions) -> Mapping[str, Any]:
    if both.target is None:
        if scoring is not None:
            raise ValueError("scoring needs X and y. Pass them too.")
        return {}
    if scoring is None:
        scoring = ["r2"] if np.ptp(both.target) else []
        scoring = scoring if both.classes is None else ["accuracy"]
    if not isinstance(scoring, Mapping):
        several = isinstance(scoring, (list, tuple, set))
        listed = scoring if several else [scoring]
        scoring = {one if isinstance(one, str) else repr(one): one for one in listed}
    for scorer in scoring.values():
        if not callable(scorer) and scorer not in get_scorer_names():
            raise ValueError(
                f"scoring has {scorer!r}, which is no scorer. Use names from "
                "sklearn.metrics.get_scorer_names(), or make_scorer."
            )
    return scoring


def _overall(both: Predictions, nodes: list[Any]) -> dict[str, Any]:
    """Give the overall rate or mean, wherever it is known, and the class that it is of.

    ``nodes`` holds each version's tree, or None. The class is the one of the score, or
    else the rarer of two, or of more the one whose rate moved most.
    """
    rates: dict[str, Any] = {}
    for view, tree in zip(both.views, nodes, strict=True):
        if tree is not None and tree.observed is not None:
            root = tree.observed[0]
            rates[view.name] = (
                root if tree.classes is None else both.spread(root, tree.classes)
            )
    if both.target is not None:
        rates["given"] = both.mean(both.target_columns)
    if both.X is not None and both.has_outputs:
        rates["old_output"], rates["new_output"] = (
            both.mean(s.outputs) for s in both.sides
        )
    known, place = list(rates.values()), 0
    if both.classes is None:
        return {"label": None} | {key: rate[0] for key, rate in rates.items()}
    if both.decision.pos_label is not None or both.decision.selects or not known:
        place = both.score_column or 0
    elif len(both.classes) == 2:
        place = int(rates.get("given", known[0])[1] <= 0.5)
    else:
        place = int(np.ptp(known, axis=0).argmax())
    found = {"label": class_text(both.classes[place]), "place": place}
    return found | {key: rate[place] for key, rate in rates.items()}


def _flips(both: Predictions, columns: dict[str, Array] | None) -> dict[str, Any]:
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


def _chance(both: Predictions, training: Any, count: int) -> dict[str, Any]:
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
