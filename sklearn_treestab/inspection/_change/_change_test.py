"""A test of whether new rows call for another tree."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from scipy import stats
from sklearn import config_context
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from sklearn_treestab.inspection._change._samples import (
    ENOUGH_EXCEEDANCES,
    Samples,
    pool_samples,
)
from sklearn_treestab.inspection._change._segments import (
    compare_segments,
    sequential_pvalue,
    shares_pvalue,
)
from sklearn_treestab.learners._anchored import plain_learner
from sklearn_treestab.learners._anchored._estimators import AnchoredTree
from sklearn_treestab.metrics import adjusted_region_score
from sklearn_treestab.model_selection import ReplicatedEstimator
from sklearn_treestab.model_selection._refit import (
    rebuild,
    require_refittable,
    tolerant_clone,
)
from sklearn_treestab.preprocessing._leaves import Catalogue
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._export._rate_text import share_text
from sklearn_treestab.tree._read._model import ModelView, traits_of
from sklearn_treestab.tree._read._wrappers import unwrap
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import take_rows
from sklearn_treestab.utils._estimators import fit_clone
from sklearn_treestab.utils._labels import encode
from sklearn_treestab.utils._statistics import DECIMALS
from sklearn_treestab.utils._text import (
    in_order,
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
#: With fewer shuffles, no p-value reaches that level.
_MIN_PERMUTATIONS = 19
#: Leaves of fewer rows than this, on average, are too small to have a rate.
_MIN_MEAN_LEAF = 25
#: The share of the smaller sample that a leaf must then hold, and the fewest rows.
_LEAF_SHARE, _LEAF_ROWS = 0.05, 5
#: The yardstick routes all rows through two trees, so only this many shuffles give it.
_YARDSTICK_PAIRS = 30
_PRINTED_SEGMENTS = 8


@dataclass(frozen=True, eq=False, repr=False)
class ChangeTest:
    """The result of :func:`change_test`. Print it to read it.

    The constructor is not public.

    Attributes
    ----------
    verdict : str
        The result in plain words, at the 5% level.
    pvalue : float
        Low if the samples call for different trees.
    inputs_pvalue : float
        Low if the samples spread differently over the segments. Moved inputs alone can
        lower ``pvalue`` too. A changed outcome can also make shares differ on the rows
        that chose the segments, so where both are low, held-out rows must confirm it.
    outcome_changed : bool
        Whether ``pvalue`` is at most 5% and ``inputs_pvalue`` is not. It is False
        where both moved, so use ``pvalue`` to decide whether to retrain.
    segments : dict of columns
        One row per leaf of a tree of both samples, the lowest ``pvalue`` first.

        - ``rule``: its conditions, as text.
        - ``n_old``, ``n_new``, ``share_old``, ``share_new``: its rows in each sample.
        - ``psi``: its part of the population stability index, which is their sum.
        - ``label``, for classification: the rarer of two classes, or of more, the one
          whose rate differs most clearly.
        - ``rate_old``, ``rate_new``: the share of that class, or the mean of the
          target. NaN where the sample has no rows there.
        - ``pvalue``: for equal rates, with Bonferroni's correction.
    adjusted_region : float
        Between a tree fitted on the old sample and one fitted on the new.
    yardstick : float
        The mean ``adjusted_region`` of two such trees when nothing has changed.
    yardstick_range : (float, float)
        The least and the greatest in the 10 to 30 shuffles that give that mean.
    n_permutations : int
        The number of shuffles that ``pvalue`` took.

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
        for row in range(min(size, _PRINTED_SEGMENTS)):
            shares = (percent(table[key][row]) for key in ("share_old", "share_new"))
            cells = " -> ".join(shares), " -> ".join(segment_rates(table, row))
            label = f"{table['label'][row]}: " if "label" in table else ""
            pvalue = pvalue_text(table["pvalue"][row])
            rows.append([str(row + 1), cells[0], label + cells[1], pvalue])
            rules.append(wrap(f"{row + 1}: {table['rule'][row]}", "   "))
        if size > _PRINTED_SEGMENTS:
            rules.append(f"segments lists all {size:,}.")
        parts = (
            [wrap(self.verdict)],
            text_table(rows),
            rules,
            [wrap(yardstick_text(self))],
        )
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
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> ChangeTest:
    """Test whether new rows follow other rules than old ones, or differ by chance.

    One tree is fitted on each sample, and their squared errors within the leaves are
    summed. The rows are then shuffled between the samples, and the trees fitted again.
    A real change makes the observed sum low, since each tree has only one set of rules
    to learn. Shuffling stops at the tenth sum that is as low.

    Parameters
    ----------
    estimator : estimator or Tree
        A single tree of one target, bare or in a pipeline, fitted or not. Only its
        settings are used. A search stands for its winner, and an anchored tree or a
        ``Tree`` for the learner that would grow it. If its leaves hold fewer than 25
        rows on average, they are made larger, and the verdict says so.
    X_old : {array-like, sparse matrix, dataframe} of shape (n_old, n_features)
        The earlier rows.
    y_old : array-like of shape (n_old,)
        Their target.
    X_new : {array-like, sparse matrix, dataframe} of shape (n_new, n_features)
        The later rows, none of which is in ``X_old``.
    y_new : array-like of shape (n_new,)
        Their target.
    n_permutations : int, default=999
        The most shuffles to make, at two fits each. A clear change takes them all.
    groups_old, groups_new : array-like, default=None
        The group of each row, such as its customer. Whole groups are then shuffled,
        and a group that is in both samples swaps its two parts. Where one sample has
        clearly more rows per group, the tests use a matching share of them.
    random_state : int, RandomState or None, default=0
        Seeds the shuffles, and the estimator if it has no seed of its own.
    n_jobs : int, default=None
        The number of fits to run at once. The results do not depend on it.

    Returns
    -------
    result : ChangeTest
        The verdict, the p-values, the segments and the yardstick.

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
    limit = check_count(n_permutations, "n_permutations", _MIN_PERMUTATIONS)
    seed = fixed_seed(random_state)
    learner, rng = _learner(estimator, seed), np.random.default_rng(seed)
    samples = pool_samples(
        (X_old, y_old, groups_old),
        (X_new, y_new, groups_new),
        traits_of(learner, fitted=False).task == "classification",
        rng,
    )
    evened = samples.take(samples.even_rows)
    pooled, least_rows = _fit_on_both(learner, evened, seed)
    view = ModelView(pooled, samples.X)
    catalogue = Catalogue.read(view)
    reached = catalogue.locate(view.leaves())[:, 0]
    used, leaves = encode(reached)
    numbers, inputs_pvalue = compare_segments(
        samples, leaves.astype(np.intp), limit, rng
    )
    segments = {"rule": np.array(catalogue.rules(), dtype=object)[used], **numbers}
    segments = in_order(segments, np.lexsort((-numbers["psi"], numbers["pvalue"])))

    observed, region = _fit_apart(pooled, evened, None, True)
    as_low, regions = _shuffle(pooled, evened, observed, limit, rng, n_jobs)
    pvalue = float(sequential_pvalue(np.array(sum(as_low)), np.array(len(as_low))))
    if max(pvalue, inputs_pvalue) <= ALPHA:
        held_out = _held_out_inputs_pvalue(pooled, samples, limit, rng)
        inputs_pvalue = max(inputs_pvalue, held_out)
    verdict = _verdict(pvalue, inputs_pvalue, segments)
    if least_rows:
        verdict += (
            " The estimator's leaves are too small to compare, so the test used leaves "
            f"of at least {least_rows:,} rows."
        )
    return ChangeTest(
        verdict=verdict,
        pvalue=pvalue,
        inputs_pvalue=inputs_pvalue,
        outcome_changed=pvalue <= ALPHA < inputs_pvalue,
        segments=segments,
        adjusted_region=region,
        yardstick=float(np.mean(regions)),
        yardstick_range=(min(regions), max(regions)),
        n_permutations=len(as_low),
    )


def _learner(estimator: Any, seed: int) -> Any:
    """Return an unfitted copy of a single tree, with a seed."""
    if isinstance(estimator, (Tree, AnchoredTree)):
        estimator = plain_learner(estimator)
    require_refittable(estimator, fitted=False)
    if hasattr(estimator, "best_estimator_"):
        estimator = rebuild(estimator)
    traits = traits_of(estimator, fitted=False, name="estimator")
    if traits.kind != "tree" or traits.task is None:
        raise ValueError(
            f"estimator is {traits.name}, which is not a single tree with a target. "
            "Pass a decision tree, such as DecisionTreeClassifier(max_depth=3)."
        )
    learner = tolerant_clone(estimator)
    unseeded = [
        key
        for key in _parameters(learner, "random_state")
        if learner.get_params()[key] is None
    ]
    return learner.set_params(**dict.fromkeys(unseeded, seed))


def _parameters(learner: Any, name: str) -> list[str]:
    """Find a parameter at any depth of a pipeline."""
    return [key for key in learner.get_params() if key.split("__")[-1] == name]


def _without_replicas(model: Any) -> Any:
    if isinstance(model, ReplicatedEstimator):
        return rebuild(model.estimator_)
    return model


def _fit_on_both(learner: Any, samples: Samples, seed: int) -> tuple[Any, int | None]:
    """Fit the tree of the segments. Return it, and the least leaf size if one is set.

    A tree that fits its rows exactly has no loss in any sample, and so sees no change.
    """
    pooled = rebuild(fit_clone(learner, samples.X, samples.y), _without_replicas)
    core = unwrap(pooled).core
    # An anchor has seen the old rows, so it would not treat the two samples alike.
    if isinstance(core, AnchoredTree) and core.previous is not None:
        pooled = fit_clone(
            _learner(rebuild(pooled, plain_learner), seed), samples.X, samples.y
        )
    n_leaves = len(np.unique(ModelView(pooled, samples.X).leaves()))
    smaller = min(samples.is_new.sum(), (~samples.is_new).sum())
    least = max(_LEAF_ROWS, math.ceil(_LEAF_SHARE * smaller))
    keys = _parameters(pooled, "min_samples_leaf")
    if len(samples.y) >= _MIN_MEAN_LEAF * n_leaves or not keys:
        return pooled, None
    coarser = clone(pooled).set_params(**dict.fromkeys(keys, least))
    return fit_clone(coarser, samples.X, samples.y), least


def _held_out_inputs_pvalue(
    learner: Any, samples: Samples, limit: int, rng: np.random.Generator
) -> float:
    """Test the shares on each half of the rows, in the leaves of the other's tree.

    Where the outcome has changed, it tells the samples apart. A tree then seeks out
    places where one sample happens to have more rows, as if the inputs had moved.
    """
    first, second = samples.halves(rng)
    pvalues = []
    for fitted, tested in ((first, second), (second, first)):
        model = fit_clone(learner, fitted.X, fitted.y)
        leaves = encode(ModelView(model, tested.X).leaves())[1].astype(np.intp)
        pvalues.append(shares_pvalue(tested, leaves, limit, rng))
    return float(
        stats.combine_pvalues(np.maximum(pvalues, np.finfo(float).tiny)).pvalue
    )


def _fit_apart(
    learner: Any, samples: Samples, seed: int | None, compare: bool
) -> tuple[float, float]:
    """Fit a tree on each sample, as given or as shuffled with ``seed``.

    Return their summed loss, and with ``compare`` their ``adjusted_region``.
    """
    is_new = samples.is_new
    if seed is not None:
        is_new = samples.shuffled(np.random.default_rng(seed))
    loss, regions = 0.0, []
    for rows in (np.flatnonzero(~is_new), np.flatnonzero(is_new)):
        X = take_rows(samples.X, rows)
        with config_context(skip_parameter_validation=True):  # the first fit did that
            model = fit_clone(learner, X, samples.y[rows])
        leaves = ModelView(model, samples.X if compare else X).leaves()
        regions.append(leaves)
        loss += _loss(samples, rows, leaves[rows] if compare else leaves)
    return loss, adjusted_region_score(*regions) if compare else math.nan


def _loss(samples: Samples, rows: Array, leaves: Array) -> float:
    """Sum the squared errors about each leaf's own rates or mean.

    The model's probabilities would not do: class weights and calibration move them.
    """
    leaves, target = encode(leaves)[1].astype(np.intp), samples.target[rows]
    sizes = np.bincount(leaves)
    if samples.classes is None:
        return float(
            np.sum((target - (np.bincount(leaves, target) / sizes)[leaves]) ** 2)
        )
    width = len(samples.classes)
    counts = np.bincount(leaves * width + target, minlength=len(sizes) * width)
    return float(len(rows) - np.sum(counts.reshape(-1, width) ** 2 / sizes[:, None]))


def _shuffle(
    learner: Any,
    samples: Samples,
    observed: float,
    limit: int,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> tuple[list[bool], list[float]]:
    """Say of each shuffle whether its loss is as low, and list the regions' scores."""
    seeds, learner = rng.integers(2**63, size=limit).tolist(), clone(learner)
    bound = observed + 10.0**-DECIMALS * abs(observed)
    as_low: list[bool] = []
    regions: list[float] = []
    with Parallel(n_jobs=n_jobs) as parallel:
        while (lacking := ENOUGH_EXCEEDANCES - sum(as_low)) and len(as_low) < limit:
            batch = range(len(as_low), limit)[: lacking * effective_n_jobs(n_jobs)]
            for loss, region in parallel(
                delayed(_fit_apart)(learner, samples, seeds[k], k < _YARDSTICK_PAIRS)
                for k in batch
            ):
                if sum(as_low) < ENOUGH_EXCEEDANCES:
                    as_low.append(loss <= bound)
                    regions.append(region)
    return as_low, regions[:_YARDSTICK_PAIRS]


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


def _verdict(pvalue: float, inputs_pvalue: float, segments: dict[str, Array]) -> str:
    rules, inputs = (
        f"p = {pvalue_text(p)}".replace("= <", "< ") for p in (pvalue, inputs_pvalue)
    )
    if inputs_pvalue <= ALPHA:
        text = (
            f"The inputs have moved ({inputs}; population stability index "
            f"{segments['psi'].sum():.2g}). "
        )
        if pvalue <= ALPHA:
            text += (
                f"The samples also call for different trees ({rules}), but moved "
                "inputs alone can cause that, so this test cannot say whether the "
                "outcome follows other rules."
            )
        else:
            text += (
                f"There is no evidence that the outcome follows other rules ({rules})."
            )
    elif pvalue <= ALPHA:
        text = (
            f"The outcome follows other rules in the new sample ({rules}). There is no "
            f"evidence that the inputs have moved ({inputs})."
        )
    else:
        text = (
            f"There is no evidence of a change, in the rules that the outcome follows "
            f"({rules}) or in the inputs ({inputs})."
        )
    if count := int((segments["pvalue"] <= ALPHA).sum()):
        what = f"rate of {segments['label'][0]}" if "label" in segments else "mean"
        old, new = segment_rates(segments, 0)
        rule = segments["rule"][0]
        among = f"{count} of {plural(len(segments['rule']), 'segment')}"
        opening = f"The outcome differs in {among}"
        if pvalue > ALPHA:
            opening = f"Even so, look at {among}"
        where = "over all rows" if rule == "always" else f"where {rule}"
        text += f" {opening}: {where}, the {what} went from {old} to {new}."
    return text
