"""A test of whether the outcome, or the inputs, differ between two samples."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_treestab.inspection._change._columns import (
    TEST_BINS,
    Design,
    compare_columns,
    stability_index,
)
from sklearn_treestab.inspection._change._inputs import unwrapped
from sklearn_treestab.inspection._change._outcome import (
    GOOD_OVERLAP,
    Residuals,
    Zones,
    corrected_pvalues,
    find_residuals,
    zone_statistics,
)
from sklearn_treestab.inspection._change._samples import Sample, Samples, pool_samples
from sklearn_treestab.inspection._change._segments import Segments, find_segments
from sklearn_treestab.tree._export._rate_text import class_text, share_text
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._text import (
    in_order,
    objects,
    percent,
    plural,
    pvalue_text,
    short_number,
    text_table,
    wrap,
)
from sklearn_treestab.utils._validation import check_count, fixed_seed

#: The level at which the verdict speaks of a change.
ALPHA = 0.05
#: With fewer draws, no p-value reaches that level.
_MIN_PERMUTATIONS = 19
#: The rows of a printed table, and the items of a list in the verdict.
_PRINTED, _LISTED = 8, 3


@dataclass(frozen=True, eq=False, repr=False)
class ChangeTest:
    """The result of :func:`change_test`. Print it to read it.

    The constructor is not public. Each p-value in a table already allows for the other
    rows. Shares, rates and means are weighted.

    Attributes
    ----------
    verdict : str
        The result in plain words, at the 5% level.
    pvalue : float
        Low if rows with the same inputs have other rates, or another mean, in the new
        sample. It is at least ``1 / (n_permutations + 1)``.
    inputs_pvalue : float
        Low if any column has moved: the least ``pvalue`` in ``columns``.
    outcome_changed : bool
        Whether ``pvalue`` is at most 5%, whatever the inputs did.
    segments : dict of columns
        One row per leaf of a tree of both samples, the clearest change first.

        - ``rule``: its conditions, as text.
        - ``n_old``, ``n_new``, ``share_old``, ``share_new``: its rows in each sample.
        - ``psi``: its part of the population stability index, which is their sum.
        - ``label``, for classification: the rarer of two classes, or of more, the one
          whose rate differs most clearly.
        - ``rate_old``, ``rate_new``: the share of that class, or the mean of the
          target. NaN where the sample has no rows there.
        - ``pvalue``: for equal rates, given the inputs.
    adjusted_region : float
        Between a tree fitted on the old sample and one fitted on the new.
    yardstick : float
        The mean ``adjusted_region`` of two such trees when nothing has changed.
    yardstick_range : (float, float)
        The least and the greatest in the 10 shuffles that give that mean.
    n_permutations : int
        The number of draws behind ``pvalue``.
    columns : dict of columns
        One row per column that the model may use, the clearest move first. None in a
        result that release 0.2.0 stored, as is ``overall``.

        - ``column``: its name.
        - ``missing_old``, ``missing_new``: its share of missing values.
        - ``new_categories``, ``vanished_categories``: tuples of those in one sample.
        - ``psi``: the population stability index over its categories or its old
          deciles, and its missing values.
        - ``pvalue``: for the same distribution in both samples.
    overall : dict of columns
        All rows together. With more than two classes there is a row for each.

        - ``label``, ``rate_old``, ``rate_new``, ``pvalue``: as in ``segments``.
        - ``from_outcome``: the part of ``rate_new - rate_old`` that remains between
          rows with the same inputs, averaged where both samples have rows.
        - ``from_inputs``: the other part, which the mix of inputs explains.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.inspection import change_test
    >>> X, y = load_iris(return_X_y=True)
    >>> tree = DecisionTreeClassifier(max_depth=2)
    >>> result = change_test(tree, X[::2], y[::2], X[1::2], y[1::2])
    >>> result.outcome_changed, int(result.segments["n_new"].sum())
    (False, 75)
    """

    verdict: str
    pvalue: float
    inputs_pvalue: float
    outcome_changed: bool
    segments: dict[str, Array]
    adjusted_region: float
    yardstick: float
    yardstick_range: tuple[float, float]
    n_permutations: int
    columns: dict[str, Array] | None = None
    overall: dict[str, Array] | None = None

    def __repr__(self) -> str:
        return (
            f"<ChangeTest: pvalue {self.pvalue:.3g}, "
            f"inputs_pvalue {self.inputs_pvalue:.3g}>"
        )

    def __str__(self) -> str:
        table, size = self.segments, len(self.segments["rule"])
        rows = [
            ["segment", "share of rows", "rate" if "label" in table else "mean", "p"]
        ]
        rules = ["The segments are the leaves of one tree fitted on both samples:"]
        for row in range(min(size, _PRINTED)):
            rates = " -> ".join(segment_rates(table, row))
            label = f"{class_text(table['label'][row])}: " if "label" in table else ""
            pvalue = pvalue_text(table["pvalue"][row])
            rows.append(
                [str(row + 1), _shares(table, "share", row), label + rates, pvalue]
            )
            rules.append(wrap(f"{row + 1}: {table['rule'][row]}", "   "))
        rules += [f"segments lists all {size:,}."] * (size > _PRINTED)
        parts = [[wrap(self.verdict)], text_table(rows), rules]
        if table := self.columns or {}:
            rows = [["column", "missing", "new categories", "PSI", "p"]]
            for row, name in enumerate(table["column"][:_PRINTED]):
                count, psi = len(table["new_categories"][row]), table["psi"][row]
                cells = _shares(table, "missing", row), f"{count:,}", f"{psi:.3f}"
                rows.append([name, *cells, pvalue_text(table["pvalue"][row])])
            size = len(table["column"])
            parts.append(
                text_table(rows) + [f"columns lists all {size:,}."] * (size > _PRINTED)
            )
        parts.append([wrap(yardstick_text(self))])
        return "\n\n".join("\n".join(lines) for lines in parts)


def change_test(
    estimator: Any,
    X_old: Any,
    y_old: ArrayLike,
    X_new: Any,
    y_new: ArrayLike,
    *,
    n_permutations: int = 999,
    groups_old: ArrayLike | None = None,
    groups_new: ArrayLike | None = None,
    sample_weight_old: ArrayLike | None = None,
    sample_weight_new: ArrayLike | None = None,
    new_columns: Sequence[str | int] | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> ChangeTest:
    """Test whether the outcome has changed given the inputs, and whether those moved.

    Two small boosters predict each row's outcome and its sample from its inputs. Their
    errors are unrelated unless the outcome has changed. That is tested over all rows,
    in each segment and in each column's tails or categories, against random draws of
    the rows' samples. A column that tells the samples apart, such as a date, is named
    and left out of that test.

    Parameters
    ----------
    estimator : estimator or Tree
        Any model of one target, fitted or not. It supplies the columns: those that it
        drops or never had are not read. A single tree's learner is fitted on both
        samples to give the segments. For other models, and where the leaves would hold
        fewer than 25 rows on average, a tree of 8 leaves gives them.
    X_old : {array-like, sparse matrix, dataframe} of shape (n_old, n_features)
        The earlier rows.
    y_old : array-like of shape (n_old,)
        Their target.
    X_new : {array-like, sparse matrix, dataframe} of shape (n_new, n_features)
        The later rows, none of which is in ``X_old``.
    y_new : array-like of shape (n_new,)
        Their target.
    n_permutations : int, default=999
        The number of draws. They take no fits.
    groups_old, groups_new : array-like, default=None
        The group of each row, such as its customer. Whole groups are then drawn. A
        group may be in both samples.
    sample_weight_old, sample_weight_new : array-like, default=None
        The weight of each row; 0 drops it. Their scale in each sample does not matter.
    new_columns : list of str or int, default=None
        Columns that the model ignored or never had, to test and allow for too.
    random_state : int, RandomState or None, default=0
        Seeds the draws, and the estimator if it has no seed of its own.
    n_jobs : int, default=None
        The number of the yardstick's fits to run at once. No result depends on it.

    Returns
    -------
    result : ChangeTest
        The verdict, the p-values, the tables and the yardstick.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.inspection import change_test
    >>> X_old, X_new = np.random.default_rng(0).random((2, 300, 3))
    >>> y_old, y_new = X_old[:, 0] > 0.5, X_new[:, 0] > 0.7
    >>> tree = DecisionTreeClassifier(max_depth=2)
    >>> result = change_test(tree, X_old, y_old, X_new, y_new, n_permutations=99)
    >>> result.pvalue, result.outcome_changed
    (0.01, True)
    """
    n_draws = check_count(n_permutations, "n_permutations", _MIN_PERMUTATIONS)
    seed, (model, _) = fixed_seed(random_state), unwrapped(estimator)
    samples = pool_samples(
        estimator,
        Sample("old", X_old, y_old, sample_weight_old, groups_old),
        Sample("new", X_new, y_new, sample_weight_new, groups_new),
        new_columns,
    )
    design, outcomes, unit = samples.design, samples.outcomes, 1.0
    flaws = list(_flaws(samples))
    columns = compare_columns(samples.columns, design)
    moved = columns["column"][columns["pvalue"] <= ALPHA].tolist()
    if samples.labels is None:
        unit = outcomes.std() if np.ptp(outcomes) else 1.0
        outcomes = (outcomes - outcomes.mean()) / unit
    rng = np.random.default_rng([seed, 1])
    found = find_residuals(samples.columns, moved, outcomes, design, rng)
    segments = find_segments(model, samples, found.columns, seed, n_jobs)
    zones = [
        Zones.of_parts(np.zeros(len(outcomes), np.uint8)),
        Zones.of_parts(segments.codes),
        *map(Zones.of_column, found.columns),
    ]
    owners = np.repeat(range(len(zones)), [one.members.shape[1] for one in zones])
    draws = int(rng.integers(2**63))
    statistics = [
        zone_statistics(zones, errors, found.chance, design, n_draws, draws)
        for errors in found.errors.T
    ]
    evidence, pvalues = corrected_pvalues(np.array(statistics), np.minimum(owners, 2))

    def table(owner: int, classes: Array, places: Array) -> dict[str, Array]:
        """Tabulate the rates of some classes, each at its place among some zones."""
        own = zones[owner]
        with np.errstate(invalid="ignore"):
            old, new = (
                np.array([own.totals(side * one) for one in samples.outcomes.T])
                / own.totals(side)
                for side in design.sides
            )
        cells = {
            "rate_old": old,
            "rate_new": new,
            "pvalue": pvalues[:, owners == owner],
        }
        label = {} if samples.labels is None else {"label": samples.labels[classes]}
        return label | {key: one[classes, places] for key, one in cells.items()}

    classes = np.arange(len(evidence))
    overall, swing = table(0, classes, 0 * classes), design.is_new - found.chance
    rest = unit * (design.weights * swing) @ found.errors / (design.weights @ swing**2)
    if len(rest) > 1:
        # Each class has its own booster, so the parts miss their sum of 0 by chance.
        # A class bears as much of that as it has of the noise.
        noise = design.weights @ found.errors**2
        rest -= rest.sum() * noise / (noise.sum() or 1.0)
    overall["from_inputs"] = overall["rate_new"] - overall["rate_old"] - rest
    overall["from_outcome"] = rest
    overall["pvalue"] = overall.pop("pvalue")
    own = evidence[:, owners == 1]
    by_segment = _sizes(segments, design)
    by_segment |= table(1, own.argmax(axis=0), np.arange(own.shape[1]))

    pvalue, inputs_pvalue = float(pvalues.min()), float(columns["pvalue"].min())
    label, zone = np.unravel_index(evidence.argmax(), evidence.shape)
    verdict = [*flaws, _headline(pvalue, inputs_pvalue), *samples.notes]
    verdict += _caveats(samples, found)
    if pvalue <= ALPHA and (owner := owners[zone]):
        place = zone - np.searchsorted(owners, owner)
        if owner == 1:
            rule = segments.rules[place]
        else:
            column, inside = found.columns[owner - 2], zones[owner].members.toarray()
            rule = column.describe(inside[column.bins(TEST_BINS), place] > 0)
        change = _change_text(table(owner, np.array([label]), np.array([place])), 0)
        verdict.append(f"The change is clearest where {rule}: there the {change}.")
    verdict.append(_overall_text(overall, int(label)))
    verdict += _moved_texts(columns)
    if segments.reason:
        verdict.append(f"The segments are those of a small tree: {segments.reason}.")
    return ChangeTest(
        verdict=" ".join(verdict),
        pvalue=pvalue,
        inputs_pvalue=inputs_pvalue,
        outcome_changed=pvalue <= ALPHA,
        segments=in_order(by_segment, np.argsort(-own.max(axis=0), kind="stable")),
        adjusted_region=segments.regions[0],
        yardstick=float(np.mean(segments.regions[1:])),
        yardstick_range=(min(segments.regions[1:]), max(segments.regions[1:])),
        n_permutations=n_draws,
        columns=columns,
        overall=overall,
    )


def _sizes(segments: Segments, design: Design) -> dict[str, Array]:
    """Tabulate each segment's rule, and its rows in each sample."""
    old, new = sums = np.array([np.bincount(segments.codes, s) for s in design.sides])
    return {
        "rule": objects(segments.rules),
        "n_old": np.bincount(segments.codes, ~design.is_new).astype(int),
        "n_new": np.bincount(segments.codes, design.is_new).astype(int),
        "share_old": old / old.sum(),
        "share_new": new / new.sum(),
        "psi": stability_index(sums),
    }


def _shares(table: dict[str, Array], key: str, row: int) -> str:
    return " -> ".join(percent(table[f"{key}_{age}"][row]) for age in ("old", "new"))


def segment_rates(segments: dict[str, Array], row: int) -> list[str]:
    """Write a segment's rate or mean in the old sample and in the new."""
    write = share_text if "label" in segments else short_number
    rates = segments["rate_old"][row], segments["rate_new"][row]
    return ["no rows" if np.isnan(rate) else write(rate) for rate in rates]


def yardstick_text(result: ChangeTest) -> str:
    """Say how far two refits differ, beside how far they would by chance."""
    low, high = result.yardstick_range
    return (
        f"Trees fitted afresh on the two samples have an adjusted_region of "
        f"{result.adjusted_region:.2f}, where 1 is identical. When nothing has "
        f"changed, two such trees have {result.yardstick:.2f} "
        f"({low:.2f} to {high:.2f})."
    )


def _flaws(samples: Samples) -> Iterator[str]:
    """Say what is wrong with the samples themselves."""
    if shared := samples.shared_rows():
        text = (
            f"X_old and X_new seem to share {shared:,} rows, which makes a change "
            "harder to find. Pass each row in one sample only. If these are the same "
            "customers or patients at two times, pass groups_old and groups_new."
        )
        warnings.warn(text, UserWarning, stacklevel=3)
        yield text
    for age, side in zip(("old", "new"), samples.design.sides > 0, strict=True):
        if len(found := np.unique(samples.y[side]).tolist()) == 1:
            kind = "value" if samples.labels is None else "class"
            yield (
                f"y_{age} holds only one {kind}, {found[0]!r}: check that its outcomes "
                "have arrived, and that no filter dropped the others."
            )


def _headline(pvalue: float, inputs_pvalue: float) -> str:
    rules, inputs = (
        f"p = {pvalue_text(p)}".replace("= <", "< ") for p in (pvalue, inputs_pvalue)
    )
    if pvalue <= ALPHA:
        changed = f"The outcome follows other rules in the new sample ({rules})."
        if inputs_pvalue <= ALPHA:
            return f"{changed} The inputs have moved too ({inputs})."
        return f"{changed} There is no evidence that the inputs have moved ({inputs})."
    if inputs_pvalue <= ALPHA:
        return (
            f"The inputs have moved ({inputs}). There is no evidence that the outcome "
            f"follows other rules ({rules})."
        )
    return (
        "There is no evidence of a change, in the rules that the outcome follows "
        f"({rules}) or in the inputs ({inputs})."
    )


def _change_text(table: dict[str, Array], row: int) -> str:
    what = f"rate of {class_text(table['label'][row])}" if "label" in table else "mean"
    return "{} went from {} to {}".format(what, *segment_rates(table, row))


def _overall_text(overall: dict[str, Array], row: int) -> str:
    parts = overall["from_inputs"][row], overall["from_outcome"][row]
    mix, rest = ("+" * bool(one >= 0) + short_number(one, 3) for one in parts)
    if "label" in overall:
        digits = 2 if min(overall["rate_old"][row], 1) < 0.01 else 1
        mix, rest = (f"{round(100 * one, digits) + 0.0:+} points" for one in parts)
    return (
        f"Over all rows, the {_change_text(overall, row)}: {mix} from the mix of "
        f"inputs, and {rest} among rows with the same inputs."
    )


def _listed(items: Sequence[str], separator: str = ", ") -> str:
    more = f" and {len(items) - _LISTED:,} more" * (len(items) > _LISTED)
    return separator.join(items[:_LISTED]) + more


def _moved_texts(table: dict[str, Array]) -> Iterator[str]:
    """Name the columns that moved or gained a category, and say how."""
    moved = []
    for row in np.flatnonzero(table["pvalue"] <= ALPHA):
        notes = [f"PSI {table['psi'][row]:.2g}"]
        old, new = (percent(table[key][row]) for key in ("missing_old", "missing_new"))
        if old != new:
            notes.append(f"missing in {old} of the old rows and {new} of the new")
        for word in ("new", "vanished"):
            if found := table[f"{word}_categories"][row]:
                notes.append(f"{word}: {_listed([repr(one) for one in found])}")
        moved.append(f"{table['column'][row]} ({'; '.join(notes)})")
    if moved:
        yield f"{plural(len(moved), 'column')} moved: {_listed(moved)}."
    gained = zip(table["column"], table["new_categories"], strict=True)
    if others := [
        f"{name} ({_listed([repr(one) for one in found])})"
        for name, found in islice(gained, min(len(moved), _LISTED), None)
        if found
    ]:
        yield f"There are new categories in {_listed(others)}."


def _caveats(samples: Samples, found: Residuals) -> Iterator[str]:
    """Say what the test could not see."""
    kept = {one.name for one in found.columns}
    if apart := [one.name for one in samples.columns if one.name not in kept]:
        verb, them = ("tell", "them") if apart[1:] else ("tells", "it")
        yield (
            f"{', '.join(map(repr, apart))} {verb} the samples apart, as a date or an "
            f"id does, so the outcome was tested without {them}. Any effect of {them} "
            "counts as a change of the outcome."
        )
    if found.overlap < GOOD_OVERLAP:
        yield (
            f"The samples' inputs overlap by only {percent(found.overlap)}, and the "
            "outcome can be compared only where they do."
        )
