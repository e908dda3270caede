"""A run in words, for printed summaries and for reports."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import Bunch

from sklearn_treestab.metrics import perturbation_curve
from sklearn_treestab.metrics._contingency import is_trivial
from sklearn_treestab.metrics._registry import HEADLINES, get_measure
from sklearn_treestab.model_selection._resampling import SUMMARY_COLUMNS, Run
from sklearn_treestab.model_selection._split import HALVES
from sklearn_treestab.tree._read._model import traits_of
from sklearn_treestab.tree._read._wrappers import unwrap
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._labels import check_ids, encode
from sklearn_treestab.utils._statistics import MIN_UNITS
from sklearn_treestab.utils._text import (
    interval_text,
    number,
    percent,
    plural,
    text_table,
    wrap,
)
from sklearn_treestab.utils._validation import n_rows

#: A mean ``region_stability`` below this only says that leaves seldom match exactly.
_LEAST_TELLING_SHARE = 0.01
#: The similarities that cannot fall below 0.
_SHARES = (
    "region_stability",
    "region_agreement",
    "prediction_stability",
    "split_similarity",
)
#: A printed summary shows the latest of the consecutive periods, and few measures.
_SHOWN_PERIODS, _SHOWN_MEASURES = 12, 3
ONE_LABEL = (
    "Each model gives all rows one label, so equal labels are no evidence of "
    "stability. rank_agreement and probability_distance compare their rates."
)


def headline(run: Run, then: str | None = None) -> tuple[str, str, str]:
    """Return the one figure, what it means, and what to do next.

    ``then`` replaces the advice that follows a figure that can be reported.
    """
    silent, places = silent_measures(run), {n: k for k, n in enumerate(HEADLINES)}
    measure = min(
        run.measures, key=lambda m: (m.name in silent, places.get(m.name, len(places)))
    )
    name, estimate = measure.name, run.estimate(measure)
    low, high = possible_interval(name, *estimate.interval())
    interval = "" if np.isnan(low) else f" (95% interval {interval_text(low, high)})"
    traits = traits_of(run.estimator, fitted=False)
    figure = f"{traits.name}: {number(estimate.mean)} by {name}{interval}."
    scale = f"({measure.meaning})"
    has_labels = is_classifier(run.estimator) and run.full is not None
    if has_labels and run.is_constant(run.full, labels=True):
        figure += " The model of all rows gives every row the same label."
    if overlap := run.data.overlap(run.alive):
        return (
            f"Likeness of overlapping fits of {figure}",
            f"It compares models that share {percent(overlap)} of their training rows "
            f"{scale}. Such models are alike even on pure noise.",
            "For the stability on new data, run StabilityCV with the default cv.",
        )
    meaning = f"It says how alike two fits on separate samples of the rows are {scale}."
    if measure.needs_unseen and _lacks_unseen(run):
        step = (
            "They had to be compared on their own training rows, so do not report it. "
            "Use the default cv, or pass X_eval."
        )
    elif all(run.is_constant(run.models[split]) for split in run.alive) or (
        measure.reads_labels and _one_label(run)
    ):
        step = (
            "Here each model gives all rows one answer, so do not report it. Loosen "
            "the model's limits, or measure rank_agreement."
        )
    else:
        parts = "splits" if traits.kind == "tree" else "drivers"
        step = "Report this figure. " + (
            then
            or f"Next, see which {parts} hold with stability_report, or look for "
            "steadier settings with make_stability_search."
        )
    return f"Stability of {figure}", meaning, step


def _lacks_unseen(run: Run) -> bool:
    """Say whether predictions were compared on rows that models were fitted on."""
    wanted = any(measure.needs_unseen for measure in run.measures)
    return wanted and not run.data.fresh and not run.n_unseen


def summary_text(run: Run, table: Mapping[str, Any], asked: Collection[str]) -> str:
    """Write ``StabilityCV.summary``. The measures in ``asked`` are never left out."""
    silent = silent_measures(run).keys() - set(asked)
    shown = [m for m in run.measures if m.name not in silent] or run.measures
    names = [measure.name for measure in shown]
    rows = [["measure", "mean", "95% interval", "min", "max"]]
    for row, name in enumerate(table["measure"]):
        mean, _, low, high, *rest, _ = (
            table[column][row] for column in SUMMARY_COLUMNS
        )
        if name in names:
            interval = interval_text(*possible_interval(name, low, high))
            rows.append([name, number(mean), interval, *map(number, rest)])
    scores = describe_scores(run)
    parts = unwrap(run.estimator, fitted=False)
    model = " in ".join(
        [repr(parts.core), *(type(w).__name__ for w in parts.wrappers[::-1])]
    )
    sections = [
        list(map(wrap, headline(run))),
        [
            wrap(f"Model: {textwrap.shorten(model, 240)}", "  "),
            wrap(describe_design(run)),
            wrap(describe_resampling(run)),
        ],
        text_table(rows),
        [wrap(f"On held-out rows: {scores}", "  ")] if scores else [],
        _period_lines(run, names) if run.data.is_time_ordered() else [],
        [wrap(finding) for finding in findings(run)],
        [wrap(f"{measure.name} ({measure.meaning})", "  ") for measure in shown],
        [wrap(f"* {note}", "  ") for note in caveats(run)],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _period_lines(run: Run, names: list[str]) -> list[str]:
    table = run.consecutive()
    names = [name for name in names if name in table][:_SHOWN_MEASURES]
    if not names:
        return []
    rows = [["splits", "rows", "overlap", *names]] + [
        [
            f"{table['before'][k]} to {table['after'][k]}",
            f"{table['n_train'][k]:,}",
            percent(table["overlap"][k]),
            *(number(table[name][k]) for name in names),
        ]
        for k in range(len(table["after"]))[-_SHOWN_PERIODS:]
    ]
    cut = len(table["after"]) > _SHOWN_PERIODS
    rest = f" (the last {_SHOWN_PERIODS}; consecutive() has all)" if cut else ""
    return [f"From each period's model to the next{rest}:", *text_table(rows)]


def describe_design(run: Run) -> str:
    """Say what was fitted and what was compared."""
    data, splits = run.data, f"{len(run.models)} splits"
    if data.n_repeats > 1:
        each = len(run.models) // data.n_repeats
        splits = f"{data.n_repeats} repetitions of {each} splits"
    count, weights = n_rows(data.X_eval), data.weights_eval
    used = count if weights is None else int(np.count_nonzero(weights))
    where = f"{used:,} fresh rows" if data.fresh else f"all {used:,} rows"
    where += " of positive weight" * (used < count)
    if run.n_unseen and not data.fresh:
        unseen = f"the {run.n_unseen:,.0f} rows that neither of a pair was fitted on"
        only = all(measure.needs_unseen for measure in run.measures)
        where = unseen if only else f"{where}, and their predictions on {unseen}"
    pairs = plural(len(run.pairs), "pair")
    return f"{pairs} of models, from {splits}, compared on {where}."


def describe_resampling(run: Run, *, with_scaling: bool = True) -> str:
    """Say how the splits were made, what became of groups, and what was scaled."""
    data = run.data
    sentences = [f"Resampling: {data.splitter}."]
    if data.groups is not None:
        groups = encode(check_ids(data.groups, "groups"))[1]
        count = plural(int(groups.max()) + 1, "group")
        if any(np.isin(groups[a], groups[b]).any() for a, b in data.splits):
            sentences.append(
                f"It does not keep the {count} whole: some have rows on both sides of "
                "a split, which flatters the scores and the stability."
            )
        else:
            sentences.append(f"Each of the {count} is kept whole.")
    if data.weights is not None:
        sentences.append("Rows are weighted.")
    if with_scaling and run.scaled:
        sentences.append(describe_scaling(run))
    return " ".join(sentences)


def describe_scaling(run: Run) -> str:
    """Say which parameters were scaled for the resamples; nothing if none was."""

    def text(value: Any) -> str:
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    changes = [
        f"{key} from {text(old)} to {text(new)}"
        for key, (old, new) in run.scaled.items()
    ]
    if not changes:
        return ""
    return f"Row counts are scaled to the resamples: {', '.join(changes)}."


def held_out_scores(run: Run) -> dict[str, Array]:
    """Return each score of the live splits, under its own name."""
    scores = {}
    for key, values in run.results.items():
        if key.startswith("test_"):
            name = key.removeprefix("test_")
            scores[run.score_name if name == "score" else name] = values[run.alive]
    return scores


def describe_scores(run: Run) -> str:
    """List the held-out scores to the end of a sentence; nothing without any."""
    texts = []
    for name, values in held_out_scores(run).items():
        scored = values[~np.isnan(values)]
        if not len(scored):
            texts.append(f"no {name} (its scorer failed)")
            continue
        failed = len(values) - len(scored)
        note = f"sd {number(scored.std())}"
        note += f"; its scorer failed on {failed} of {len(values)} splits" * bool(
            failed
        )
        texts.append(f"{name} {number(scored.mean())} ({note})")
    if not texts:
        return ""
    return f"{', '.join(texts)}." + " Scores are not weighted." * run.unweighted_scores


def possible_interval(name: str, low: float, high: float) -> tuple[float, float]:
    """Cut a measure's interval to the values that the measure can take."""
    limits = 0.0, np.inf
    if get_measure(name).greater_is_better:
        limits = 0.0 if name in _SHARES else -np.inf, 1.0
    return float(np.clip(low, *limits)), float(np.clip(high, *limits))


def silent_measures(run: Run) -> dict[str, str]:
    """Return the measures that say nothing about this run, each with the reason."""
    silent = {}
    for measure in run.measures:
        name = measure.name
        if name == "region_stability":
            if run.estimate(measure).mean < _LEAST_TELLING_SHARE:
                silent[name] = (
                    "hardly any leaf holds exactly the same rows in two trees"
                )
        elif name == "generalization_bound" and run.estimate(measure).mean > 1:
            silent[name] = "a bound above 1 on an error rate"
        elif "leaves" in measure.needs and run.data.overlap(run.alive):
            silent[name] = "models that share training rows score high on pure noise"
        elif measure.reads_labels and _one_label(run):
            silent[name] = "each model gives all rows one label"
    return silent


def _one_label(run: Run) -> bool:
    """Say whether labels were read, and no resampled model has more than one."""
    outputs = run.model_set.outputs[: len(run.alive)]
    return all(one.labels is not None and len(one.labels) == 1 for one in outputs)


def model_size(run: Run) -> str:
    """Say how large the resampled models' training sets are."""
    data = run.data
    if any(np.bincount(train).max() > 1 for train, _ in data.splits):
        return "models of bootstrap samples"
    if data.splitter.startswith(HALVES):
        return f"models fitted on {percent(data.training_share())} of the rows"
    shares = [len(train) / data.n_rows for train, _ in data.splits]
    ends = dict.fromkeys(percent(share) for share in (min(shares), max(shares)))
    return f"models fitted on {' to '.join(ends)} of the rows"


def interval_meaning(run: Run) -> str:
    """Say what the intervals cover, and what they do not."""
    data = run.data
    unit = "repetitions" if data.n_repeats > 1 else "models"
    if run.n_units < MIN_UNITS:
        return (
            f"There are no intervals: they need {MIN_UNITS} {unit}, and this run has "
            f"{run.n_units}."
        )
    text = (
        f"The intervals are about {model_size(run)}, and cover resampling error alone "
        f"(a jackknife over {run.n_units} {unit}). They do not cover other data sets, "
        "or the stability of the model of all rows"
    )
    is_tree = traits_of(run.estimator, fitted=False).kind == "tree"
    can_estimate = is_tree and data.splitter.startswith(HALVES) and not run.full_size
    text += "; StabilityCV(full_size=True) estimates that." if can_estimate else "."
    times_tested = np.bincount(np.concatenate([test for _, test in data.splits]))
    if data.n_repeats == 1 and times_tested.max(initial=0) <= 1:
        text += " Folds are not independent, so the intervals are approximate."
    return text


def caveats(run: Run) -> list[str]:
    """List what a reader must know before trusting the numbers, the overlap first."""
    return [*design_caveats(run), *learner_caveats(run)]


def design_caveats(run: Run) -> list[str]:
    """List the caveats that hold for any learner on these splits."""
    if (overlap := run.data.overlap(run.alive)) == 0:
        note = "Paired models share no training rows (overlap 0%)."
    else:
        note = (
            f"Paired models share {overlap:.0%} of their training rows. This overlap "
            "makes them look more stable than new data would: an adjusted score can "
            "be well above 0 on pure noise. "
        ) + (
            "A shorter window (max_train_size) lessens it."
            if run.data.is_time_ordered()
            else "Disjoint halves (cv=None) avoid that."
        )
    memorised = (
        "This cv leaves no rows that neither model of a pair was fitted on, so "
        "predictions are compared on training rows too. That misleads for a model that "
        "memorises them, such as a forest. Use the default cv, or pass X_eval."
    )
    return [note, *[memorised] * _lacks_unseen(run), interval_meaning(run)]


def learner_caveats(run: Run) -> list[str]:
    """List the caveats that come from the learner and its models."""
    notes = []
    if any(
        key.split("__")[-1] == "previous" and value is not None
        for key, value in run.estimator.get_params().items()
    ):
        notes.append(
            "Every model is anchored on the same previous tree. Cross-validating on "
            "rows that previous saw flatters both the score and the stability. The "
            "honest trial is backtest_retraining."
        )
    if run.rounds is not None:
        notes.append(
            f"Each model runs for the {plural(run.rounds, 'round')} that the fitted "
            "booster kept. Pass eval_set to let each stop early on its own."
        )
    if failed := len(run.models) - len(run.alive):
        notes.append(
            f"{failed} of the {len(run.models)} fits failed, or their models could not "
            "predict. They are left out."
        )
    if run.full is None:
        notes.append("The fit on all rows failed, so nothing is compared with it.")
    regions = run.model_set.gather("regions")[: len(run.alive)]
    if unsplit := sum(codes is not None and not codes.any() for codes in regions):
        notes.append(
            f"{unsplit} of the models put every row in one region. That is no evidence "
            "of stability: adjusted scores count it as 0, the others as they are."
        )
    elif constant := sum(run.is_constant(run.models[split]) for split in run.alive):
        notes.append(
            f"{constant} of the models predict the same for every row. That is no "
            "evidence of stability, however well they agree."
        )
    elif _one_label(run):
        notes.append(ONE_LABEL)
    return notes


def findings(run: Run) -> list[str]:
    """List what the run shows beyond its table."""
    sentences = []
    if table := run.full_size:
        silent = silent_measures(run)
        figures = [
            f"{name} {number(value)} ({interval_text(low, high)})"
            for name, value, low, high in zip(*table.values(), strict=True)
            if name not in silent or len(table["measure"]) == 1
        ]
        sentences.append(
            f"Estimate for the tree of all {run.data.n_rows:,} rows: "
            f"{', '.join(figures)}. Brackets give an empirical range, not a "
            "confidence interval."
        )
    if yardstick(run) is not None:
        sentences.append(perturbation_sentence(perturbation(run).equivalent_ratio))
    return sentences


def yardstick(run: Run) -> int | None:
    """Pick the model whose regions are perturbed, if swaps can change any.

    The curve's height follows the sizes of the regions, so it is the resampled model
    of median Σa². The model of all rows can have twice as many leaves.
    """
    if run.model_set.outputs[0].regions is None:
        return None
    partitions = run.model_set.partitions
    usable = np.flatnonzero(~is_trivial(partitions)[: len(run.alive)])
    squares = [partitions.masses[index] @ partitions.masses[index] for index in usable]
    ranked = usable[np.argsort(squares, kind="stable")]
    return int(ranked[len(ranked) // 2]) if len(ranked) else None


def perturbation(run: Run) -> Bunch:
    """Place the pairs' region compatibility on a typical model's curve."""
    return run.model_set.cached("perturbation", lambda: _perturbation(run))


def _perturbation(run: Run) -> Bunch:
    if (chosen := yardstick(run)) is None:
        raise ValueError(
            "Swapping rows needs the models' regions, and more than one of them. "
            "Include a region measure, and use a tree that splits."
        )
    partitions = run.model_set.partitions
    # The copies of a large partition differ so little that a few will do.
    n_copies = int(np.clip(300_000 // partitions.n_rows, 1, 30))
    curve = perturbation_curve(
        partitions.codes[chosen], n_copies=n_copies, sample_weight=partitions.weights
    )
    values = np.sqrt(run.model_set.overlaps(run.data.pairs(run.alive)).jaccard)
    observed = {"min": values.min(), "mean": values.mean(), "max": values.max()}
    return Bunch(
        curve=curve,
        index=int(run.alive[chosen]),
        region_compatibility={key: float(rc) for key, rc in observed.items()},
        equivalent_ratio={
            key: curve.equivalent_ratio(rc) for key, rc in observed.items()
        },
    )


def perturbation_sentence(ratios: dict[str, float]) -> str:
    """Put equivalent ratios in plain words."""
    text = (
        f"These trees differ as much as swapping {percent(ratios['mean'])} of row "
        f"pairs between leaves would ({percent(ratios['min'])} for the closest two, "
        f"{percent(ratios['max'])} for the furthest)."
    )
    if ratios["max"] == 0.5:
        text += " 50% is the end of the scale, which trees of unlike sizes can pass."
    return text
