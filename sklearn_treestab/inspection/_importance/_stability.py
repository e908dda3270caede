"""Each feature's importance and rank across the refits, and which drivers hold."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy import linalg, stats
from sklearn.metrics import check_scoring

from sklearn_treestab.inspection._importance._permutation import (
    MAX_ROWS,
    permutation_importances,
)
from sklearn_treestab.inspection._resamples import NotInspectableError, Resamples
from sklearn_treestab.tree._nodes import LEAF, make_nodes
from sklearn_treestab.tree._read._libraries._protocol import UnreadableTreeError
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._read._pipeline._trace import trace_back
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    Factor,
    as_table,
    column,
    column_names,
    default_names,
    missing_mask,
    read_column,
    take_rows,
)
from sklearn_treestab.utils._labels import encode
from sklearn_treestab.utils._statistics import holm, mean_of_pairs
from sklearn_treestab.utils._text import (
    in_order,
    number,
    objects,
    percent,
    plural,
    text_table,
    wrap,
)
from sklearn_treestab.utils._validation import (
    ParameterError,
    check_choice,
    check_count,
    check_limit,
    check_number,
    fixed_seed,
)

#: A driver holds only if at least this share of the refits is the worse without it.
STEADY_SHARE = 0.9
#: Two features trade places if each leads in more refits than steadiness allows ...
_MIN_LEAD = 1 - STEADY_SHARE - 1e-9
#: ... and one explains about half of the other's variance, or more.
_MIN_CORRELATION = 0.7
#: Correlations are taken on at most this many rows, and give each category this many.
_CORRELATION_ROWS, _ROWS_PER_CATEGORY = 3000, 30
_PRINTED_FEATURES = 15
_MODEL_CAVEAT = (
    "These are the model's own importances, so no driver can be said to hold. They "
    "come from the training rows and favour columns with many values: continuous "
    "noise can outrank a real binary driver in every refit. Use method='permutation'."
)


@dataclass(frozen=True, eq=False, repr=False)
class ImportanceStability:
    """The result of :func:`importance_stability`. Print it to read it.

    The constructor is not public.

    Attributes
    ----------
    features : dict of columns
        One row per feature, by falling mean importance.

        - ``feature``: its name.
        - ``importance``, ``importance_min``, ``importance_max``: the mean over the
          refits, and the range.
        - ``rank``, ``rank_min``, ``rank_max``: the median of its ranks, and the range.
          1 is the most important, and tied features share their mean rank.
        - ``top_share``: the share of refits that have it in the top k.
        - ``positive_share``: the share in which its importance is above 0.
        - ``pvalue``, ``holds``, for permutation only: see
          :func:`importance_stability`. Holm's correction is included.
    importances : ndarray of shape (n_refits, n_features)
        Of each refit that succeeded, with the columns in the order of ``features``.
    trades : dict of columns
        One row per pair of correlated features that trade places: ``first``,
        ``second``, their ``correlation``, and ``second_leads``, the share of refits
        that rank the second above the first. Such a pair reaches the top k, has a rank
        correlation of at least 0.7, and each leads in at least 10% of the refits.
    rank_stability : float
        The mean correlation between the rankings of paired refits, with all places
        below the top k tied. 1 is the same top k in the same order, and 0 is chance.
    rank_stability_interval : (float, float)
        Its 95% jackknife interval; NaN below three models or repetitions.
    method : str
        As given.
    alpha : float
        As given.
    top_k : int
        As given, or the number of features if that is less.
    unit : str
        What an importance is, in words.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import StabilityCV
    >>> from sklearn_treestab.inspection import importance_stability
    >>> tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    >>> evaluation = StabilityCV(tree, n_repeats=3).fit(*load_iris(return_X_y=True))
    >>> importance_stability(evaluation).importances.shape
    (6, 4)
    """

    features: dict[str, Array]
    importances: Array
    trades: dict[str, Array]
    rank_stability: float
    rank_stability_interval: tuple[float, float]
    method: str
    alpha: float
    top_k: int
    unit: str

    def __repr__(self) -> str:
        count, width = self.importances.shape
        return (
            f"<ImportanceStability of {plural(width, 'feature')} in {count} refits: "
            "print it to read it>"
        )

    def __str__(self) -> str:
        table = self.features
        rows = [["feature", "importance", "range", "rank", f"top {self.top_k}"]]
        rows[0] += ["holds"] if "holds" in table else []
        for row, name in enumerate(table["feature"][:_PRINTED_FEATURES]):
            low, high = table["importance_min"][row], table["importance_max"][row]
            rows.append(
                [
                    name,
                    number(table["importance"][row]),
                    f"{number(low)} to {number(high)}",
                    rank_range(table["rank_min"][row], table["rank_max"][row]),
                    percent(table["top_share"][row]),
                ]
            )
            if "holds" in table:
                rows[-1].append("yes" if table["holds"][row] else "no")
        lines = text_table(rows)
        if more := len(table["feature"][_PRINTED_FEATURES:]):
            lines.append(f"... and {more:,} more, in features")
        lines += ["", wrap(f"Importance: {self.unit}.")]
        return "\n".join([*lines, *map(wrap, findings(self))])


def importance_stability(
    evaluation: Any,
    *,
    method: str = "permutation",
    top_k: int = 5,
    scoring: Any = None,
    feature_groups: Mapping[str, Sequence[str | int]] | None = None,
    alpha: float = 0.05,
    max_rows: int | None = MAX_ROWS,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> ImportanceStability:
    """Say which drivers of a model hold from one refit to the next.

    Each refit predicts its held-out rows, and again with each feature shuffled. A
    driver *holds* if shuffling it raises the squared error (Brier's score, for a
    classifier) by more than chance would, and lowers the score of at least 90% of the
    refits. That says that the model relies on it, not that it causes the target.

    Parameters
    ----------
    evaluation : StabilityCV
        Fitted, with any classifier or regressor of one target as its estimator.
        Held-out rows are each split's test rows, or ``X_eval`` if it has ``y_eval``.
    method : {"permutation", "model"}, default="permutation"
        ``"model"`` takes the refits' own ``feature_importances_``, as shares. That is
        quick, but gives no verdict: they favour columns with many values, and can rank
        continuous noise above a real binary driver in every refit. Either way the
        features are the columns of ``X``, so a pipeline's one-hot columns count as one.
    top_k : int, default=5
        How many leading places ``top_share`` and ``rank_stability`` look at.
    scoring : str or callable, default=None
        The score whose drop is the importance, such as ``"roc_auc"``. The default, and
        the quickest, is R²: of the class probabilities, for a classifier. A scorer that
        takes no ``sample_weight`` is given rows drawn in proportion to their weights.
    feature_groups : dict, default=None
        From a new name to the names or positions of columns that count as one feature,
        such as dummy columns made beforehand, or features that trade places.
    alpha : float, default=0.05
        The chance allowed that any feature without a bearing on the target holds.
    max_rows : int or None, default=5000
        The most held-out rows to try each refit on; raise it for a rare class. Few
        rows are shuffled up to five times each.
    random_state : int, RandomState or None, default=0
        Seeds the shuffles.
    n_jobs : int, default=None
        The number of refits to work on at once. The results do not depend on it.

    Returns
    -------
    result : ImportanceStability
        A table of the features, the pairs that trade places, and one number for the
        whole ranking.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from sklearn.ensemble import RandomForestRegressor
    >>> from sklearn_treestab import StabilityCV
    >>> from sklearn_treestab.inspection import importance_stability
    >>> X, y = make_friedman1(600, 8, random_state=0)  # x5, x6 and x7 are noise
    >>> forest = RandomForestRegressor(10, random_state=0)
    >>> evaluation = StabilityCV(forest, measures="agreement", n_repeats=3).fit(X, y)
    >>> features = importance_stability(evaluation).features
    >>> sorted(features["feature"][features["holds"]])
    ['x0', 'x1', 'x2', 'x3', 'x4']
    """
    resamples = Resamples(evaluation)
    check_choice(method, "method", "permutation", "model")
    top_k = check_count(top_k, "top_k", 1)
    alpha = check_number(alpha, "alpha", 0, 1, "neither")
    max_rows, seed = check_limit(max_rows, "max_rows", 2), fixed_seed(random_state)
    try:
        table = as_table(resamples.data.X)
    except ValueError as error:  # a pipeline can take a list of texts
        raise NotInspectableError(
            "Importances are of columns, and the X of evaluation is not a table. Pass "
            "a dataframe, and pick its columns with a ColumnTransformer."
        ) from error
    columns = _columns_by_feature(table, feature_groups)
    sets = list(columns.values())
    if method == "model":
        if scoring is not None:
            raise ValueError("method='model' does not use scoring. Leave it out.")
        own = np.array([_own_importances(v, table.shape[1]) for v in resamples.views])
        importances = np.column_stack([own[:, one].sum(axis=1) for one in sets])
        unit, p_values = "share of the model's own importances", None
    else:
        resamples.require_predictions()
        scorer, unit = _scorer(resamples, scoring)
        importances, p_values = permutation_importances(
            resamples, sets, scorer, max_rows, seed, n_jobs
        )
    top_k = min(top_k, len(sets))
    # Importances that differ by rounding alone are tied.
    ranks = stats.rankdata(-importances.astype(np.float32), axis=1).astype(np.float64)
    in_top = (ranks <= top_k) & (importances > 0)
    features = {
        "feature": objects(list(columns)),
        "importance": importances.mean(axis=0),
        "importance_min": importances.min(axis=0),
        "importance_max": importances.max(axis=0),
        "rank": np.median(ranks, axis=0),
        "rank_min": ranks.min(axis=0),
        "rank_max": ranks.max(axis=0),
        "top_share": in_top.mean(axis=0),
        "positive_share": (importances > 0).mean(axis=0),
    }
    matters = np.ones(len(sets), dtype=bool)
    if p_values is not None:
        features["pvalue"] = holm(p_values)
        matters = features["pvalue"] <= alpha
        features["holds"] = matters & (features["positive_share"] >= STEADY_SHARE)
    order = np.argsort(-features["importance"], kind="stable")
    contenders = order[in_top.any(axis=0)[order]]
    stability = _rank_stability(resamples, np.where(in_top, ranks, top_k + 1))
    low, high = np.clip(stability.interval(), -1, 1).tolist()
    return ImportanceStability(
        features=in_order(features, order),
        importances=importances[:, order],
        trades=_trades(resamples, table, columns, ranks, contenders, matters),
        rank_stability=stability.mean,
        rank_stability_interval=(low, high),
        method=method,
        alpha=alpha,
        top_k=top_k,
        unit=unit,
    )


def _columns_by_feature(table: Any, groups: Any) -> dict[str, Array]:
    """Map each feature's name to its positions: one column, or a group of them."""
    names = column_names(table) or default_names(table.shape[1])
    groups = {} if groups is None else groups
    if not isinstance(groups, Mapping):
        expected = "a dict such as {'region': ['is_north', 'is_south']}"
        raise ParameterError.of("feature_groups", expected, groups)
    free = dict(enumerate(names))
    positions: dict[Any, int] = {name: place for place, name in free.items()}
    grouped = {}
    for name, members in groups.items():
        listed = np.ravel(np.array(members, dtype=object)).tolist()
        places = [positions.get(member, member) for member in listed]
        if not places or not all(free.pop(place, None) is not None for place in places):
            expected = "names or positions of columns of X that no other group has"
            raise ParameterError.of(f"feature_groups[{name!r}]", expected, members)
        grouped[str(name)] = np.array(places, dtype=np.intp)
    columns = {name: np.array([place]) for place, name in free.items()} | grouped
    if len(columns) < len(free) + len(groups):
        raise ValueError(
            "Two columns of X, or a column and one of feature_groups, have the same "
            "name. Rename one."
        )
    return columns


def _scorer(resamples: Resamples, scoring: Any) -> tuple[Any, str]:
    """Return the scorer, or None for the default, and what an importance then is."""
    scorer, name = None, "R²"
    if scoring is not None:
        if not isinstance(scoring, str) and not callable(scoring):
            raise ParameterError.of("scoring", "one score's name, or a scorer", scoring)
        scorer = check_scoring(resamples.views[0].model, scoring)
        name = scoring if isinstance(scoring, str) else "the score"
    elif resamples.traits.task == "classification":
        outputs = "probabilities" if resamples.traits.has_probabilities else "labels"
        name = f"R² of the {outputs}"
    return scorer, f"drop in held-out {name} when the feature is shuffled"


def _own_importances(view: ModelView, width: int) -> Array:
    """Return a model's own importances as shares, summed into the user's columns."""
    own = getattr(view.parts.core, "feature_importances_", None)
    if own is None:
        raise NotInspectableError(
            f"method='model' needs feature_importances_, which {view.traits().name} "
            "does not have. Use method='permutation'."
        )
    own = np.asarray(own, dtype=np.float64)
    used = np.flatnonzero(own > 0)
    # A chain of splits, one on each column, is traced back as any tree would be.
    feature = np.full(2 * len(used) + 1, LEAF)
    feature[:-1:2] = used
    chain = make_nodes(
        parent=np.append(-1, np.arange(2 * len(used)) // 2 * 2),
        feature=feature,
        threshold=np.where(feature == LEAF, np.nan, 0.5),
        value=np.zeros(len(feature)),
        weight=np.ones(len(feature)),
        feature_names=default_names(len(own)),
    )
    try:
        sources = trace_back(chain, view.parts.steps).feature[:-1:2]
    except UnreadableTreeError as error:
        raise NotInspectableError(
            "method='model' cannot tell which columns of X are behind the outputs of "
            "this pipeline's steps. Use method='permutation', which works behind any."
        ) from error
    return np.bincount(sources, own[used] / own[used].sum(), width)


def _rank_stability(resamples: Resamples, ranks: Array) -> Any:
    """Estimate the correlation of paired refits' ranks; 0 beside a flat ranking."""
    centred = ranks - ranks.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(centred, axis=1, keepdims=True)
    directions = centred / np.where(lengths > 0, lengths, 1)
    pairs = resamples.data.pairs(resamples.alive)
    values = (directions @ directions.T)[pairs[:, 0], pairs[:, 1]]
    return mean_of_pairs(np.clip(values, -1, 1), resamples.units[pairs])


def _trades(
    resamples: Resamples,
    table: Any,
    columns: dict[str, Array],
    ranks: Array,
    contenders: Array,
    matters: Array,
) -> dict[str, Array]:
    """Find the contenders for the top that are correlated, and lead by turns."""
    weights, names = resamples.data.weights, list(columns)
    rows = np.arange(table.shape[0]) if weights is None else np.flatnonzero(weights)
    rows = np.random.RandomState(0).permutation(rows)[:_CORRELATION_ROWS]
    sample = as_table(take_rows(table, rows))
    bases = {one: _basis(sample, columns[names[one]]) for one in contenders.tolist()}
    found = []
    for first, second in combinations(contenders.tolist(), 2):
        gaps = ranks[:, first] - ranks[:, second]
        leads = (gaps < 0).mean(), (gaps > 0).mean()
        if min(leads) >= _MIN_LEAD and (matters[first] or matters[second]):
            products = bases[first].T @ bases[second]
            correlation = min(linalg.norm(products, 2), 1.0) if products.size else 0.0
            if correlation >= _MIN_CORRELATION:
                found.append((names[first], names[second], correlation, leads[1]))
    return {
        "first": objects([row[0] for row in found]),
        "second": objects([row[1] for row in found]),
        "correlation": np.array([row[2] for row in found]),
        "second_leads": np.array([row[3] for row in found]),
    }


def _basis(table: Any, positions: Array) -> Array:
    """Span a feature by its ranks, or by indicators of its commonest categories.

    The largest correlation between two such spans is Spearman's for two numeric
    columns, and extends it to categories and to groups of columns.
    """
    parts = []
    for position in positions.tolist():
        values = column(table, position)
        is_factor = isinstance(read_column(table, position), Factor)
        present = ~missing_mask(values)
        codes = np.full(len(values), -1)
        if present.any():
            distinct, codes[present] = encode(values[present])
            if not (is_factor or isinstance(distinct[0], str)):
                ranks = np.zeros(len(values))
                ranks[present] = (
                    stats.rankdata(codes[present]) - (present.sum() + 1) / 2
                )
                parts.append(ranks)
                continue
        counts = np.bincount(codes + 1)
        limit = max(2, min(len(values) // _ROWS_PER_CATEGORY, _ROWS_PER_CATEGORY))
        parts += [
            codes + 1 == one for one in np.argsort(-counts, kind="stable")[:limit]
        ]
    design = np.column_stack(parts).astype(np.float64)
    return linalg.orth(design - design.mean(axis=0))


def rank_range(best: float, worst: float) -> str:
    """Write the range of a feature's ranks."""
    return f"{best:g}" if best == worst else f"{best:g} to {worst:g}"


def findings(result: ImportanceStability) -> list[str]:
    """Put the result in a few sentences."""
    table, (low, high) = result.features, result.rank_stability_interval
    sentences = [_MODEL_CAVEAT]
    if "holds" in table:
        names = table["feature"][table["holds"]].tolist()
        listed = ", ".join(names[:_PRINTED_FEATURES])
        if more := len(names[_PRINTED_FEATURES:]):
            listed += f" and {more:,} more"
        count = plural(len(table["feature"]), "feature")
        verb = "holds" if len(names) == 1 else "hold"
        sentences = [f"Of {count}, {len(names):,} {verb} across the refits: {listed}."]
        if not names:
            sentences = [f"Of {count}, none holds across the refits."]
    interval = "" if np.isnan(low) else f" (95% interval {low:.2f} to {high:.2f})"
    sentences.append(
        f"The top {result.top_k} of two refits agree at {result.rank_stability:.2f}"
        f"{interval}, where 0 is chance and 1 is the same order."
    )
    trades = list(zip(*result.trades.values(), strict=True))
    sentences += [
        f"{first} and {second} are correlated ({correlation:.2f}) and trade places: "
        f"{second} leads in {percent(share)} of the refits."
        for first, second, correlation, share in trades[: result.top_k]
    ]
    if more := len(trades[result.top_k :]):
        sentences.append(
            f"So {'does' if more == 1 else 'do'} {plural(more, 'more pair')}."
        )
    return sentences
