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
from sklearn_treestab.inspection._change._drivers import drivers, respellings
from sklearn_treestab.inspection._change._flips import by_chance, count_flips
from sklearn_treestab.inspection._change._performance import Performance, nodes_of
from sklearn_treestab.inspection._change._predictions import Predictions
from sklearn_treestab.inspection._change._versions import Versions
from sklearn_treestab.metrics._decisions import Decision
from sklearn_treestab.tree import as_tree
from sklearn_treestab.tree._export._rate_text import class_text
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.utils._validation import (
    ParameterError,
    check_count,
    check_weights,
    require_length,
    require_rows,
)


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
    nodes: list[Any] = [nodes_of(view) for view in both.views]
    are_trees = all(one is not None for one in nodes)
    if X is None and not are_trees:
        raise ValueError(
            f"{'before' if nodes[0] is None else 'after'} is no single tree that can "
            "be read, so only its predictions can be compared. Pass X."
        )
    performance = None if y is None else Performance(both)
    trees = TreeChanges(Versions(both, nodes), performance) if are_trees else None
    columns = None if are_trees else drivers(both)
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
        overall=_overall(both, nodes, test),
        performance=performance,
        scores={
            name: [performance.score(side, scorer) for side in both.sides]
            for name, scorer in scorers.items()
            if performance
        },
        has_scoring=scoring is not None,
        fitted_on_rows=trees.fitted_on_rows if trees else [False, False],
        same_size=[] if trees or not performance else performance.maybe_flattered(),
        trees=trees,
        drivers=columns,
        **_entering_and_leaving(trees, columns),
        follows=are_trees and _follows(before, nodes[1]),
        labels=[tree and tree.annotations for tree in nodes],
        respellings=[] if X is None else list(map(respellings, both.views)),
        flips=None if X is None else count_flips(both, columns),
        chance=by_chance(both, training, n_refits),
        test=test,
        test_text=_change_test,
        record=record + provenance(before, after),
    )
    return ChangeReport(title, body)


def _follows(before: Any, after: Nodes) -> bool:
    """Say whether a tree records that it was updated from just this version."""
    origin = after.annotations.previous
    return origin is not None and origin == as_tree(before).digest


def _entering_and_leaving(trees: Any, columns: Any) -> dict[str, Any]:
    """Name the columns that one version alone splits on, reads, or is moved by."""
    old, new = trees.used if trees else ([], [])
    if columns is not None:
        shares = np.array([columns["before"], columns["after"]])
        used = (shares > 0) | np.isnan(shares[::-1])
        old, new = (columns["name"][mask].tolist() for mask in used)
    return {
        "entering": [name for name in new if name not in old],
        "leaving": [name for name in old if name not in new],
    }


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


def _overall(both: Predictions, nodes: list[Any], test: Any) -> dict[str, Any]:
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
    known, place = list(rates.values()), both.score_column or 0
    found: dict[str, Any] = {"label": None}
    if both.classes is not None:
        if known and both.decision.pos_label is None and not both.decision.selects:
            place = int(np.ptp(known, axis=0).argmax())
            if len(both.classes) == 2:
                place = int(rates.get("given", known[0])[1] <= 0.5)
        found = {"label": class_text(both.classes[place]), "place": place}
    found |= {key: rate[place] for key, rate in rates.items()}
    found["then_in"] = "the old version's training rows"
    table = test and test.overall
    if table and "before" not in found and ("label" in table) == ("place" in found):
        labels = list(map(class_text, table["label"])) if "label" in table else [None]
        found["then_in"] = "the change test's old sample"
        if found["label"] in labels:
            found["before"] = table["rate_old"][labels.index(found["label"])]
        elif len(labels) == 1 and both.classes is not None and len(both.classes) == 2:
            found["before"] = 1 - table["rate_old"][0]
    return found
