"""One HTML page on which parts of a tree can be trusted."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from sklearn_treestab.display._boxes import (
    RECURS_RELIABLY,
    UNPROVEN,
    recurrence_boxes,
    recurrence_key,
    trial_of,
)
from sklearn_treestab.display._report._ensemble import ensemble_sections
from sklearn_treestab.display._report._html import (
    Report,
    aside,
    body_of,
    check_title,
    colour_key,
    escape,
    facts,
    meter,
    numbers,
    paragraph,
    rows_of,
    section,
    table,
    threshold_chart,
    tree_list,
)
from sklearn_treestab.display._report._record import (
    check_search,
    describe_model,
    describe_target,
    mismatch,
    provenance,
    search_section,
)
from sklearn_treestab.inspection._features import feature_table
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
    held_out_scores,
    learner_caveats,
    model_size,
    possible_interval,
    silent_measures,
)
from sklearn_treestab.tree._export._rate_text import class_text, share_text, write_rates
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._read._libraries._protocol import UnreadableTreeError
from sklearn_treestab.tree._read._wrappers import is_search
from sklearn_treestab.utils._labels import check_ids, encode
from sklearn_treestab.utils._text import (
    format_number,
    interval_text,
    number,
    percent,
    plural,
    short_number,
)
from sklearn_treestab.utils._validation import check_flag

Table = Mapping[str, Any]

#: The measures on which 0 is chance, the preferred one first, and what they compare.
_AGAINST_CHANCE = {
    "adjusted_region": "group the rows",
    "adjusted_proximity": "group the rows",
    "adjusted_agreement": "label the rows",
    "feature_stability": "choose features",
}
#: The scores from which models are called very similar, and fairly similar.
_VERY_SIMILAR, _FAIRLY_SIMILAR = 0.8, 0.5
#: From this share of the commonest class, accuracy alone would mislead.
_IMBALANCED = 0.7
#: From this share of rows with one predicted label, the labels' agreement would.
_NEARLY_ALL = 0.95
_LISTED_SURROGATES = 3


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

    It opens with a verdict and the performance. The tree follows, with each leaf's rate
    and each split's verdict and recurrence, and it ends with a record of how it was
    made. It needs neither matplotlib nor a network, and holds no rows. Where a model
    has no single tree that can be read, the page says so and shows the rest.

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
    check_title(title)
    check_flag(rounded, "rounded")
    run, summary = resamples.run, evaluation.summary_
    if search is not None:
        check_search(search)
    elif is_search(run.full) and hasattr(run.full, "cv_results_"):
        search = run.full
    findings_on_parts: list[str] = []
    parts: list[str] = []
    has_regions = resamples.traits.kind in ("tree", "clusterer")
    if has_regions:
        findings_on_parts, parts = _parts(resamples, rounded)
    if importance is not None or not has_regions:
        sentences, sections = ensemble_sections(evaluation, importance)
        findings_on_parts, parts = findings_on_parts + sentences, parts + sections
    agreement = _agreement(summary, resamples)
    verdict = [
        *findings_on_parts[:1],
        _stability(summary, run),
        f"{agreement} {_ranking(summary)}".strip(),
        _performance(run),
        *findings_on_parts[1:],
        *(note for note in learner_caveats(run) if note != ONE_LABEL or not agreement),
    ]
    if evaluation.overlap_:
        verdict.append(design_caveats(run)[0])
    parts.append(_measure_section(summary, run))
    if search is not None:
        model = search.best_estimator_ if search is run.full else run.estimator
        verdict.append(mismatch(search, model))
        parts.append(search_section(search))
    parts.append(_record_section(resamples))
    return StabilityReport(title, body_of(title, verdict, parts))


def _parts(resamples: Resamples, rounded: bool) -> tuple[list[str], list[str]]:
    """Return sentences and sections on what is inside the models."""
    omissions = []

    def attempt(make: Callable[[Resamples], Any]) -> Any:
        try:
            return make(resamples)
        except (NotInspectableError, UnreadableTreeError) as error:
            omissions.append(str(error))
            return None

    found = attempt(partial(Recurrence, rounded=rounded))
    rules = attempt(partial(rule_table, rounded=rounded))
    sentences, parts = [], [] if rules is None else [_rule_section(rules, resamples)]
    if found is not None:
        trial = None if rules is None else attempt(trial_of)
        verdicts = None if trial is None else trial.table()
        sentences.append(_split_verdict(found.table, verdicts))
        sentences += [] if trial is None else trial.doubts
        if rules is not None:
            boxes = recurrence_boxes(found.nodes, found.table, rules, verdicts)
            body = tree_list(boxes) + colour_key(*recurrence_key(verdicts))
            body += _tree_advice(resamples, found.nodes)
            parts.insert(0, section("The tree", "", body))
        parts.append(_split_section(found.table, verdicts))
        parts.append(_feature_section(feature_table(resamples, found)))
    notes = [paragraph(f"Parts are left out. {why}", "soft") for why in omissions[:1]]
    return sentences, notes + parts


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
    recur = _how_many(int(np.sum(real & firm)), "recurs", "recur")
    others = int(np.sum(~real))
    if real.sum() == 1:
        share = f"in {percent(splits['recurrence'][real][0])} of the resampled trees"
        if not others:
            return f"{start}. It is real, and recurs {share}."
        return (
            f"{start}, of which 1 is real and {_how_many(others, 'is', 'are')} not "
            f"shown to be. The real one recurs {share}."
        )
    if not others:
        every = "both" if count == 2 else "all"
        return f"{start}, and {every} are real. Of these, {recur} {often}."
    return (
        f"{start}, of which {_how_many(count - others, 'is', 'are')} real and "
        f"{_how_many(others, 'is', 'are')} not shown to be. Of the real ones, {recur} "
        f"{often}."
    )


def _how_many(count: int, one: str, many: str) -> str:
    return f"{f'{count:,}' if count else 'none'} {many if count > 1 else one}"


def _stability(summary: Table, run: Run) -> str:
    rows = {row["measure"]: row for row in rows_of(summary, None)}
    usable = rows.keys() - silent_measures(run).keys()
    name = next((name for name in _AGAINST_CHANCE if name in usable), None)
    if name is None:
        return (
            "None of the measures below is corrected for chance, so they can look good "
            "on pure noise. For a tree, add adjusted_region."
        )
    mean = rows[name]["mean"]
    low, high = possible_interval(name, rows[name]["ci_low"], rows[name]["ci_high"])
    how = f"in {'very' if round(mean, 2) >= _VERY_SIMILAR else 'fairly'} similar ways"
    if low <= 0 or mean <= 0:
        how = "in ways that cannot be told from chance"
    elif round(mean, 2) < _FAIRLY_SIMILAR:
        how = "in quite different ways"
    interval = f" (95% interval {low:.2f} to {high:.2f}, for resampling error alone)"
    text = (
        f"Models fitted on different samples {_AGAINST_CHANCE[name]} {how}: "
        f"{model_size(run)} have {name} {mean:.2f}{'' if math.isnan(low) else interval}"
        ", where 0 is chance and 1 is identical."
    )
    for row in rows_of(run.full_size or {}):
        if row["measure"] == name:
            text += (
                f" For models of all rows the estimate is {row['estimate']:.2f}, with "
                f"an empirical range of {row['low']:.2f} to {row['high']:.2f}."
            )
    return text


def _agreement(summary: Table, resamples: Resamples) -> str:
    means = dict(zip(summary["measure"], summary["mean"], strict=True))
    classifies = resamples.traits.task == "classification"
    if classifies and resamples.has_full and not resamples.traits.multi_output:
        commonest = _commonest_share(resamples.full.predict())
        if commonest >= _NEARLY_ALL:
            return (
                f"The model gives {percent(commonest)} of rows one label, so equal "
                f"labels say little: read its rates. {_spread(resamples)}"
            ).strip()
    if "agreement" not in means or "agreement" in silent_measures(resamples.run):
        return ""
    two, mean = "two resampled models", means["agreement"]
    if classifies:
        return f"On average, {two} give the same label to {percent(mean)} of rows."
    return f"The predictions of {two} have a concordance of {mean:.2f}, of 1."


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


def _ranking(summary: Table) -> str:
    means = dict(zip(summary["measure"], summary["mean"], strict=True))
    if "rank_agreement" not in means:
        return ""
    return (
        "Two resampled models rank the rows with a correlation of "
        f"{means['rank_agreement']:.2f} (rank_agreement)."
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


def _tree_advice(resamples: Resamples, nodes: Nodes) -> str:
    data, classifies = resamples.data, resamples.traits.task == "classification"
    what = "rate" if classifies else "mean"
    sentences = [
        "This is the tree of all rows. A split is real if shuffled targets seldom give "
        "any split as good: about 1 tree in 20 gets a false “real”. It recurs in a "
        "resampled tree that divides the same rows in nearly the same way, on any "
        "feature. Noise can recur, and a real split with a close rival may not. A leaf "
        f"shows its observed {what} with a 95% interval, which is widened for the "
        "optimism of training rows"
        + ("." if data.groups is None else ", and for the likeness of a group's rows."),
        "The bars share one scale, which ends at the highest interval.",
    ]
    if _is_uneven(data.weights):
        sentences.append(f"The {what}s are weighted by sample_weight.")
    if causes := _what_moves_labels(nodes):
        sentences.append(f"The labels follow {causes}; the rates do not.")
    if data.fresh:
        sentences.append("A leaf's rows and its match are those of X_eval.")
    return paragraph(" ".join(sentences), "soft")


def _is_uneven(weights: Any) -> bool:
    return weights is not None and bool(np.ptp(weights))


def _what_moves_labels(nodes: Nodes) -> str:
    """Name what can give a leaf another label than that of most of its rows."""
    causes = ["the class weights"] * (nodes.learner.get("class_weight") is not None)
    causes += ["the calibration"] * ("calibration" in nodes.learner)
    if nodes.decision_threshold is not None and nodes.classes is not None:
        place, threshold = nodes.decision_threshold
        label = class_text(nodes.classes[place])
        causes.append(f"a threshold of {threshold:.4g} on the probability of {label}")
    return " and ".join(causes)


def _surrogates(shares: Mapping[str, float]) -> str:
    named = [f"{name} ({percent(share)})" for name, share in shares.items()]
    more = len(named) - _LISTED_SURROGATES
    return escape(
        ", ".join(named[:_LISTED_SURROGATES]) + f" and {more} more" * (more > 0)
    )


def _rule_section(rules: Table, resamples: Resamples) -> str:
    classifies, rows = "prediction_holds" in rules, []
    # Where all leaves have one label, it holds whatever the trees look like.
    one_label = classifies and len(set(rules["prediction"].tolist())) == 1
    for row, rate in zip(rows_of(rules), write_rates(rules), strict=False):
        outcome = row["prediction"] if classifies else format_number(row["prediction"])
        start = "Always" if row["rule"] == "always" else f"If {row['rule']} then"
        match = holds = ""
        if row["n_rows"]:
            ends = row["jaccard"], row["ci_low"], row["ci_high"]
            match = meter(f"{ends[0]:.2f}", *ends)
            if not classifies:
                holds = short_number(row["prediction_shift"], 3)
            elif not one_label:
                holds = escape(percent(row["prediction_holds"]))
        size = escape(f"{row['n_rows']:,} ({percent(row['support'])})")
        rule = f"{escape(start)} <b>{escape(outcome)}</b>"
        rows.append([rule, size, escape(rate), match, holds])
    advice = (
        "The most trustworthy come first. The match is 1 if every resampled tree has a "
        "leaf with exactly these rows, and near 0 if none has a similar one; its line "
        "shows resampling error alone."
    )
    if not classifies:
        advice += " Prediction shifts by the typical gap to a resampled tree's."
    elif not one_label:
        advice += " The label holds where a resampled tree gives a row the same one."
    last = "Label holds" if classifies else "Prediction shifts by"
    data = resamples.data
    size = "Rows of X_eval" if data.fresh else "Rows"
    size += " (share of weight)" * _is_uneven(data.weights_eval)
    observed = "Observed" + " in training" * data.fresh
    observed += ", weighted" * _is_uneven(data.weights)
    headings = ["Rule", size, observed, "Match", last]
    body = table(headings, rows, total=len(rules["rule"]), source="rule_stability")
    return section("The rules", advice, body)


def _split_section(splits: Table, verdicts: Table | None) -> str:
    tests = {row["node"]: row for row in rows_of(verdicts or {}, None)}
    rows = []
    for row in rows_of(splits):
        share = row["recurrence"], row["ci_low"], row["ci_high"]
        where = f"where {row['where']}" if row["depth"] else "at the root"
        cells = [f"<b>{escape(row['test'])}</b>{aside(where)}", "", ""]
        if test := tests.get(row["node"]):
            cells[1] = "real" if test["real"] else UNPROVEN
            pvalue, level = test["pvalue"], test["level"]
            cells[2] = f"{pvalue:.2g} (limit {level:.2g})"
        cells += [meter(percent(share[0]), *share), "", _surrogates(row["stand_ins"])]
        if not math.isnan(row["cut_low"]):
            cells[4] = " to ".join(numbers(row["cut_low"], row["cut_high"]))
        rows.append(cells)
    if not rows:
        return ""
    headings = ["Split", "Verdict", "p-value", "Recurs in", "Threshold", "Surrogates"]
    return section(
        "The splits",
        "The most recurrent come first. A split is real if its p-value is within its "
        "limit. A threshold's range comes from the trees that repeat the split on its "
        "own feature. A surrogate is another feature on which a tree divides the same "
        "rows, so the data barely favours one over the other.",
        table(headings, rows, total=len(splits["node"]), source="split_stability"),
        folded=True,
    )


def _feature_section(usage: Table) -> str:
    used = (usage["frequency"] > 0) | usage["in_full"]
    rows = []
    for row in rows_of({name: column[used] for name, column in usage.items()}):
        share = row["frequency"], row["ci_low"], row["ci_high"]
        note = "" if row["in_full"] else aside("not in the tree above")
        rows.append(
            [
                f"<b>{escape(row['feature'])}</b>{note}",
                meter(percent(share[0]), *share),
                meter(percent(row["reach"]), row["reach"]),
                threshold_chart(row),
                _surrogates(row["stand_ins"]),
            ]
        )
    headings = ["Feature", "Trees that use it", "Rows that meet it", "Thresholds"]
    total, unused = int(used.sum()), int((~used).sum())
    body = table([*headings, "Surrogates"], rows, total=total, source="feature_usage")
    if unused:
        body += paragraph(
            f"No tree splits on {plural(unused, 'more feature')}.", "soft"
        )
    return section(
        "The features",
        "Deep trees split on nearly every feature somewhere, so look also at the share "
        "of rows that meet it. Blue bars are the resampled trees' thresholds, by the "
        "rows that they divide, and orange marks are those of the tree above. One "
        "narrow peak means a firm threshold.",
        body,
        folded=True,
    )


def _measure_section(summary: Table, run: Run) -> str:
    silent, rows = silent_measures(run), []
    for row in rows_of(summary, None):
        measure = MEASURES[row["measure"]]
        if measure.name in silent:
            continue
        better = "Higher" if measure.greater_is_better else "Lower"
        meaning = aside(f"{measure.meaning}. {better} is more stable.")
        cells = [
            f"<b>{measure.name}</b>{meaning}",
            number(row["mean"]),
            interval_text(
                *possible_interval(measure.name, row["ci_low"], row["ci_high"])
            ),
            interval_text(row["min"], row["max"]),
            number(row["to_full"]),
        ]
        rows.append(cells)
    headings = ["Measure", "Mean", "95% interval", "Pairs", "To the model of all rows"]
    notes = [*findings(run), *(f"{k} is left out: {why}." for k, why in silent.items())]
    body = table(headings, rows) + paragraph(" ".join(notes), "soft")
    return section("The measures", " ".join(design_caveats(run)), body)


def _record_section(resamples: Resamples) -> str:
    run, data, fitted = resamples.run, resamples.data, resamples.has_full
    model = run.full if fitted else run.estimator
    items = describe_model(model, fitted=fitted)
    if data.y is not None and resamples.traits.task:
        classifies = resamples.traits.task == "classification"
        items.append(("Target", describe_target(data.y, classifies, data.weights)))
    items.append(("Design", f"{describe_design(run)} {describe_resampling(run)}"))
    items += provenance(model, fitted=fitted)
    return section("The record", "", facts(items))
