"""One HTML page on which parts of a tree can be trusted."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from sklearn_treestab.display._boxes import (
    RECURS_RELIABLY,
    recurrence_boxes,
    recurrence_key,
    trial_of,
)
from sklearn_treestab.display._plot._features import threshold_histogram
from sklearn_treestab.display._report._page import (
    Report,
    check_title,
    numbers,
    render,
    rows_of,
)
from sklearn_treestab.display._report._record import (
    check_search,
    describe_model,
    describe_target,
    identify,
    mismatch,
    provenance,
    search_table,
)
from sklearn_treestab.inspection._change._drivers import respellings
from sklearn_treestab.inspection._features import feature_table
from sklearn_treestab.inspection._importance import _stability as drivers
from sklearn_treestab.inspection._resamples import NotInspectableError, Resamples
from sklearn_treestab.inspection._rows import row_table
from sklearn_treestab.inspection._rules import rule_table
from sklearn_treestab.inspection._splits import Recurrence
from sklearn_treestab.metrics._registry import MEASURES
from sklearn_treestab.model_selection._resampling import Run
from sklearn_treestab.model_selection._summary import (
    ONE_LABEL,
    describe_design,
    describe_resampling,
    describe_scores,
    design_caveats,
    findings,
    headline,
    held_out_scores,
    learner_caveats,
    model_size,
    possible_interval,
    silent_measures,
)
from sklearn_treestab.tree._export._rate_text import class_text, share_text, write_rates
from sklearn_treestab.tree._export._rules import leaf_title
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._read._libraries._protocol import UnreadableTreeError
from sklearn_treestab.tree._read._wrappers import is_search
from sklearn_treestab.utils._labels import check_ids, encode
from sklearn_treestab.utils._text import (
    in_order,
    number,
    percent,
    plural,
    short_number,
)
from sklearn_treestab.utils._validation import ParameterError, check_flag

Table = Mapping[str, Any]

#: What to do next, for a single tree and for other models.
_NEXT_FOR_TREE = (
    "Next, rely on the splits below that are real and recur often. "
    "prune_to_significant removes those that are not shown to be real."
)
_NEXT = "Next, explain the model only by the parts below that hold across the refits."
#: From this share of the commonest class, accuracy alone would mislead.
_IMBALANCED = 0.7
#: From this share of rows with one predicted label, the labels' agreement would.
_NEARLY_ALL = 0.95
_LISTED_MOVERS = 12
#: Beside the typical row, the verdict names the one that this share of rows exceeds.
_TAIL = 0.05


class StabilityReport(Report):
    """The page that :func:`stability_report` makes. A notebook shows it as it is.

    The constructor is not public.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import StabilityCV
    >>> from sklearn_treestab.display import stability_report
    >>> tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    >>> evaluation = StabilityCV(tree).fit(*load_iris(return_X_y=True))
    >>> stability_report(evaluation, title="Iris")
    <StabilityReport 'Iris': use save(path) to write it>
    """


def stability_report(
    evaluation: Any,
    *,
    title: str = "Stability report",
    search: Any = None,
    importance: Any = None,
    rounded: bool = False,
) -> StabilityReport:
    """Make one self-contained page on which parts of a model can be trusted.

    It opens with :meth:`StabilityCV.headline` and the performance. The tree follows,
    with each leaf's rate and each split's verdict and recurrence, and then a record of
    how it was made. It needs neither matplotlib nor a network, and holds no rows. Where
    a model has no single tree that can be read, the page says so and shows the rest.

    Parameters
    ----------
    evaluation : StabilityCV
        Fitted.
    title : str, default="Stability report"
        The heading of the page.
    search : estimator, default=None
        The fitted search that chose the model, such as a ``GridSearchCV``, to list its
        candidates. If the estimator of ``evaluation`` is a search, that is the default.
    importance : ImportanceStability, default=None
        The result of :func:`importance_stability` on this evaluation, to show its
        drivers and the rows whose scores move most. An ensemble gets those two parts
        in place of a tree; by default its drivers are computed here, which takes time.
    rounded : bool, default=False
        Write the shortest thresholds that divide the rows as the exact ones do, and
        mark them "(rounded)".

    Returns
    -------
    report : StabilityReport
        Use ``save(path)``, or show it in a notebook.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import StabilityCV
    >>> from sklearn_treestab.display import stability_report
    >>> tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    >>> evaluation = StabilityCV(tree).fit(*load_iris(return_X_y=True))
    >>> "The rules" in stability_report(evaluation).to_html()
    True
    """
    resamples = Resamples(evaluation)
    title = check_title(title)
    check_flag(rounded, "rounded")
    run, summary = resamples.run, evaluation.summary_
    if search is not None:
        check_search(search)
    elif is_search(run.full) and hasattr(run.full, "cv_results_"):
        search = run.full
    findings_on_parts: list[str] = []
    inside = ensemble = None
    if resamples.traits.kind in ("tree", "clusterer"):
        inside = _inside(resamples, rounded, findings_on_parts)
    if importance is not None or inside is None:
        ensemble = _ensemble(evaluation, resamples, importance, findings_on_parts)
    is_tested = bool(inside and inside.get("tests"))
    figure, *advice = headline(run, _NEXT_FOR_TREE if is_tested else _NEXT)
    one_label = _one_label(resamples)
    verdict = [
        figure,
        " ".join(advice),
        *findings_on_parts[:1],
        f"{one_label} {_spread(resamples)}"
        if one_label and not ensemble
        else one_label,
        _performance(run),
        *findings_on_parts[1:],
        *(note for note in learner_caveats(run) if note != ONE_LABEL or not one_label),
    ]
    if resamples.has_full and resamples.data.fresh:
        verdict += respellings(resamples.full, "X_eval")
    if search is not None:
        model = search.best_estimator_ if search is run.full else run.estimator
        verdict.append(mismatch(search, model))
    silent = silent_measures(run)
    body = render(
        "stability.html",
        title=title,
        verdict=verdict,
        inside=inside,
        ensemble=ensemble,
        data=resamples.data,
        classifies=resamples.traits.task == "classification",
        summary=in_order(summary, ~np.isin(summary["measure"], list(silent))),
        silent=silent,
        caveats=design_caveats(run),
        findings=findings(run),
        search=None if search is None else search_table(search),
        record=_record(resamples, bool(inside and inside["titles"])),
        MEASURES=MEASURES,
        possible_interval=possible_interval,
        histogram=_histogram,
        is_uneven=lambda weights: weights is not None and bool(np.ptp(weights)),
    )
    return StabilityReport(title, body)


def _inside(resamples: Resamples, rounded: bool, verdict: list[str]) -> dict[str, Any]:
    """Tabulate what is inside the models, and add the findings to ``verdict``."""
    omissions: list[str] = []

    def attempt(make: Callable[[Resamples], Any]) -> Any:
        try:
            return make(resamples)
        except (NotInspectableError, UnreadableTreeError) as error:
            omissions.append(str(error))
            return None

    found = attempt(partial(Recurrence, rounded=rounded))
    rules = attempt(partial(rule_table, rounded=rounded))
    parts = dict.fromkeys(["splits", "usage", "boxes", "titles"]) | {
        "omissions": omissions
    }
    parts["rules"] = rules and rules | {"observed": write_rates(rules)}
    if found is None:
        return parts
    trial = None if rules is None else attempt(trial_of)
    tests = None if trial is None else trial.table()
    verdict += [_split_verdict(found.table, tests), *(trial.doubts if trial else ())]
    usage = feature_table(resamples, found)
    used = (usage["frequency"] > 0) | usage["in_full"]
    return parts | {
        "boxes": rules and recurrence_boxes(found.nodes, found.table, rules, tests),
        "titles": {
            int(found.nodes.ids[leaf]): leaf_title(found.nodes, leaf)
            for leaf in found.nodes.leaves
        },
        "key": recurrence_key(tests),
        "causes": _what_moves_labels(found.nodes),
        "splits": found.table,
        "tests": {row["node"]: row for row in rows_of(tests or {}, None)},
        "usage": in_order(usage, used),
        "n_unused": int(np.sum(~used)),
    }


def _ensemble(
    evaluation: Any, resamples: Resamples, importance: Any, verdict: list[str]
) -> dict[str, Any]:
    """Find the drivers and the rows that move, and add the findings to ``verdict``."""
    if importance is not None and not (
        isinstance(importance, drivers.ImportanceStability)
        and len(importance.importances) == len(resamples.views)
    ):
        expected = "the result of importance_stability on the same evaluation"
        raise ParameterError.of("importance", expected, importance)
    parts: dict[str, Any] = {"omissions": {}, "drivers": None, "movers": None}
    try:
        if importance is None:
            importance = drivers.importance_stability(
                evaluation, n_jobs=evaluation.n_jobs
            )
        finding, *parts["details"] = drivers.findings(importance)
        verdict.append(finding)
        parts["drivers"] = importance
    except NotInspectableError as error:
        parts["omissions"]["drivers"] = str(error)
    try:
        finding, parts["movers"] = _movers(resamples)
        verdict.append(finding)
    except NotInspectableError as error:
        parts["omissions"]["rows"] = str(error)
    return parts | {"steady": drivers.STEADY_SHARE, "rank_range": drivers.rank_range}


def _movers(resamples: Resamples) -> tuple[str, Table]:
    """Return a sentence on how far scores move, and the rows that move most."""
    # A forest memorises its training rows, so those would seem to move the most.
    columns = row_table(resamples, resamples.data.holds_out_twice())
    key = next(key for key in ("probability_std", "std", "flip_rate") if key in columns)
    counted = resamples.rows[np.isfinite(columns[key][resamples.rows])]
    if not len(counted):
        raise NotInspectableError("No row that counts was held out from two models.")
    spreads = columns[key][counted]
    worst = in_order(
        columns, counted[np.argsort(-spreads, kind="stable")[:_LISTED_MOVERS]]
    )
    if key == "flip_rate":
        share = percent(float(np.mean(spreads > 0)))
        return f"Some refit gives another label to {share} of rows.", worst
    typical, tail = np.quantile(spreads, [0.5, 1 - _TAIL])
    score = "probability" if key == "probability_std" else "prediction"
    return (
        f"Between refits, the {score} of the median row has a standard deviation of "
        f"{typical:.2g}; for {percent(_TAIL)} of rows it is {tail:.2g} or more."
    ), worst


def _split_verdict(splits: Table, verdicts: Table | None) -> str:
    count, firm = len(splits["node"]), splits["recurrence"] >= RECURS_RELIABLY
    if not count:
        return "The tree of all rows has no splits: it predicts the same for every row."
    start = f"The tree has {plural(count, 'split')}"
    often = f"in at least {percent(RECURS_RELIABLY)} of the resampled trees"
    if verdicts is None:
        return f"{start}, of which {_how_many(firm.sum(), 'recurs', 'recur')} {often}."
    real = np.isin(splits["node"], verdicts["node"][verdicts["real"]])
    if not real.any():
        return f"{start}, and none is shown to be real. Do not rely on its rules."
    return (
        f"{start}, of which {_how_many(real.sum(), 'is', 'are')} real: stronger than "
        f"noise would give. Of the real ones, "
        f"{_how_many(np.sum(real & firm), 'recurs', 'recur')} {often}."
    )


def _how_many(count: int, one: str, many: str) -> str:
    return f"{f'{count:,}' if count else 'none'} {many if count > 1 else one}"


def _one_label(resamples: Resamples) -> str:
    """Warn if nearly all rows get one label."""
    traits = resamples.traits
    if traits.task != "classification" or traits.multi_output or not resamples.has_full:
        return ""
    if (commonest := _commonest_share(resamples.full.predict())) < _NEARLY_ALL:
        return ""
    return (
        f"The model gives {percent(commonest)} of rows one label, so equal labels say "
        "little: read its rates."
    )


def _spread(resamples: Resamples) -> str:
    """Say how far the probability of the rarer of two classes moves."""
    if not resamples.traits.has_probabilities or len(resamples.views) < 2:
        return ""
    if len(encode(check_ids(resamples.data.y, "y"))[0]) != 2:
        return ""
    rows = row_table(resamples)
    mean, spread = (
        np.average(rows[name][resamples.rows], weights=resamples.weights)
        for name in ("probability_mean", "probability_std")
    )
    if spread < 1e-9:
        return ""
    return (
        f"On average a row's probability of {class_text(rows['probability_of'][0])} is "
        f"{share_text(mean)}, with a standard deviation of "
        f"{short_number(100 * spread, 2)} points across the resampled models."
    )


def _performance(run: Run) -> str:
    if not (listed := describe_scores(run)):
        return "Performance was not measured, and stable is not the same as right."
    text, data = f"On held-out rows, {model_size(run)} have {listed}", run.data
    if "accuracy" in held_out_scores(run) and np.shape(data.y)[1:] in ((), (1,)):
        share, weighted = (_commonest_share(data.y, w) for w in (None, data.weights))
        if max(share, weighted) >= _IMBALANCED:
            text += f" Always predicting the commonest class has accuracy {share:.3f}"
            is_same = number(share) == number(weighted)
            text += "." if is_same else f", or {weighted:.3f} with the weights."
    return text


def _commonest_share(labels: Any, weights: Any = None) -> float:
    counts = np.bincount(encode(check_ids(labels, "y"))[1], weights)
    return float(counts.max() / counts.sum())


def _what_moves_labels(nodes: Nodes) -> str:
    """Name what can give a leaf another label than that of most of its rows."""
    causes = ["the class weights"] * (nodes.learner.get("class_weight") is not None)
    causes += ["the calibration"] * ("calibration" in nodes.learner)
    if nodes.decision_threshold is not None and nodes.classes is not None:
        place, threshold = nodes.decision_threshold
        label = class_text(nodes.classes[place])
        causes.append(f"a threshold of {threshold:.4g} on the probability of {label}")
    return " and ".join(causes)


def _histogram(row: Table) -> tuple[list[Any], Any, tuple[str, str]]:
    """Lay out thresholds on 100 by 16: their bars, the tree's own, and the ends."""
    heights, edges = threshold_histogram(row)
    step, heights = 100 / len(heights), np.ceil(16 * heights / (heights.max() or 1))
    bars = [
        (round(place * step, 1), round(0.9 * step, 1), int(height))
        for place, height in enumerate(heights)
        if height
    ]
    marks = np.unique(np.round(99 * (row["full_cuts"] - edges[0]) / np.ptp(edges)))
    return bars, marks.astype(int), numbers(edges[0], edges[-1])


def _record(resamples: Resamples, is_tree: bool) -> list[tuple[str, str]]:
    run, data, fitted = resamples.run, resamples.data, resamples.has_full
    model = run.full if fitted else run.estimator
    items = identify(model, "Tree") if is_tree else []
    items += describe_model(model, fitted=fitted)
    if data.y is not None and resamples.traits.task:
        classifies = resamples.traits.task == "classification"
        items.append(("Target", describe_target(data.y, classifies, data.weights)))
    items.append(("Design", f"{describe_design(run)} {describe_resampling(run)}"))
    return items + provenance(model, fitted=fitted)
