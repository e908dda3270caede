"""Whether the outcome depends on the sample, given the inputs.

Boosters predict each row's outcome and its sample from its inputs. If only the inputs
have moved, the two errors are unrelated, so their products add up to about 0 in every
zone of the inputs. A sum is biased only as far as both boosters err alike.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special, stats
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.linear_model import LogisticRegression

from sklearn_treestab.inspection._change._columns import (
    MAX_BINS,
    TEST_BINS,
    Design,
    Pooled,
)
from sklearn_treestab.utils import Array

#: Overlaps of the samples at which few rows have their like in the other, and most do.
_NO_OVERLAP, GOOD_OVERLAP = 0.1, 0.5
_FOLDS = 3
#: The most columns whose splines correct the boosters, and the groups that each needs.
_MAX_SPLINES, _GROUPS_PER_SPLINE = 5, 100
#: A booster tells the samples apart if it beats chance by so many standard errors.
_MIN_SKILL = 2.0
#: A numeric column's zones are its tails beyond these quantiles.
_QUANTILES = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
#: The least share of the rows in a column's zone.
_MIN_ZONE = 0.02
#: Groups are redrawn in blocks of about this many numbers.
_CELLS_AT_ONCE = 2**21


class Residuals(NamedTuple):
    """What the inputs do not explain."""

    #: The columns that were allowed for.
    columns: list[Pooled]
    #: Each row's probability of being in the new sample.
    chance: Array
    #: The outcomes less their predictions, in the shape of the outcomes.
    errors: Array
    #: 1 where the samples' inputs are alike, and 0 where they tell them apart.
    overlap: float


def find_residuals(
    columns: Sequence[Pooled],
    moved: Sequence[str],
    outcomes: Array,
    design: Design,
    rng: np.random.Generator,
) -> Residuals:
    """Allow for the columns, but not for those that tell the samples apart.

    ``moved`` names the columns that have moved, the clearest first.
    """
    kinds = [1, 2] @ design.presence
    order = np.lexsort((rng.random(len(kinds)), kinds))
    folds = (np.argsort(order) % _FOLDS)[design.groups]
    kept = {one.name: one for one in columns if one.overlap(design) >= _NO_OVERLAP}
    suspects = [kept[name] for name in moved if name in kept]
    found = _residuals([*kept.values()], suspects, outcomes, design, folds)
    if found.overlap < _NO_OVERLAP and suspects:
        # A year does beside a month what a date does. Many moved drivers must stay.
        del kept[suspects[0].name]
        without = _residuals([*kept.values()], suspects[1:], outcomes, design, folds)
        return without if without.overlap >= GOOD_OVERLAP else found
    return found


def _residuals(
    columns: list[Pooled],
    moved: Sequence[Pooled],
    outcomes: Array,
    design: Design,
    folds: Array,
) -> Residuals:
    """Fit the boosters, and correct them where they stop short of the truth.

    Splines of their own predictions and of the ``moved`` columns do that.
    """
    weights, share = design.weights, design.share_new
    room = min(_MAX_SPLINES, design.presence.sum(axis=1).min() // _GROUPS_PER_SPLINE)
    guess, *means = _predict(columns, [design.is_new, *outcomes.T], weights, folds)
    guess = special.logit(np.clip(guess, 1e-6, 1 - 1e-6))
    terms = weights * (design.is_new - share) * (guess - guess.mean())
    skill = np.bincount(design.groups, terms)
    chance, shared = np.full(len(weights), share), []
    # Where nothing tells the samples apart, equal chances make the test exact.
    if moved or skill.sum() > _MIN_SKILL * np.sqrt(skill @ skill):
        ordered = [one.codes for one in moved if not one.is_categorical]
        shared = [*map(_splines, [guess, *ordered[:room]])]
        basis = np.hstack([*shared, *map(_splines, means[: room + 1])])
        model = LogisticRegression(solver="newton-cholesky")
        model.fit(basis, design.is_new, sample_weight=weights)
        chance = np.clip(model.predict_proba(basis)[:, 1], 1e-6, 1 - 1e-6)
    noise = weights * chance * (1 - chance)
    overlap = noise.sum() / weights.sum() / (share * (1 - share))
    errors, root = outcomes - np.transpose(means), np.sqrt(noise)
    for error, mean in zip(errors.T, means, strict=True):
        basis = np.column_stack([np.ones(len(mean)), _splines(mean), *shared])
        error -= basis @ np.linalg.lstsq(basis * root[:, None], error * root, 1e-6)[0]
    return Residuals(columns, chance, errors, float(overlap))


def _predict(
    columns: Sequence[Pooled], targets: Sequence[Array], weights: Array, folds: Array
) -> list[Array]:
    """Predict each target's probability or mean, by boosters of the other folds."""
    X = np.zeros((len(folds), max(len(columns), 1)), np.uint8)
    for place, column in enumerate(columns):
        X[:, place] = column.bins(MAX_BINS)[column.codes]
    options = {
        "learning_rate": 0.3,
        "max_iter": 25,
        # More rows show a smaller bias, so the trees grow with them.
        "max_leaf_nodes": int(np.clip(np.sqrt(len(X)) / 10, 8, 64)),
        "l2_regularization": 5.0,
        "categorical_features": [one.is_categorical for one in columns] or None,
        "early_stopping": False,
        "random_state": 0,
    }
    results = [np.full(len(X), np.average(one, weights=weights)) for one in targets]
    for fold in np.unique(folds):
        rest = folds != fold
        own = weights[rest] / weights.mean() if np.ptp(weights) else None
        for target, result in zip(targets, results, strict=True):
            if target[rest].min() == target[rest].max():
                continue
            if target.dtype == bool:
                model = HistGradientBoostingClassifier(**options)
                model.fit(X[rest], target[rest], sample_weight=own)
                result[~rest] = model.predict_proba(X[~rest])[:, 1]
            else:
                model = HistGradientBoostingRegressor(**options)
                model.fit(X[rest], target[rest], sample_weight=own)
                result[~rest] = model.predict(X[~rest])
    return results


def _splines(values: Array) -> Array:
    """Return the values, and broken lines in the normal scores of their ranks."""
    normal = special.ndtri((stats.rankdata(values) - 0.5) / len(values))
    lines = [values, normal, *(np.maximum(normal, knot) for knot in (-1, 0, 1))]
    return np.transpose([(one - one.mean()) / (one.std() + 1e-9) for one in lines])


class Zones(NamedTuple):
    """Sets of rows, which may overlap."""

    #: Each row's bin, and a matrix that marks the bins of each zone: (bins, zones).
    bins: Array
    members: Any

    @classmethod
    def of_parts(cls, parts: Array) -> Zones:
        """Make one zone of each part. ``parts`` numbers them from 0, row by row."""
        return cls(parts, sparse.identity(int(parts.max()) + 1, format="csr"))

    @classmethod
    def of_column(cls, column: Pooled) -> Zones:
        """Make zones of a column's tails or categories, and of its missing values."""
        bins = column.bins(TEST_BINS)
        shares = np.bincount(bins, column.counts()) / len(column.codes)
        members = np.eye(len(shares), dtype=bool)
        if not column.is_categorical and len(shares) > 3:
            below = shares[:-2].cumsum() / shares[:-1].sum()
            ends = np.abs(below[:, None] - _QUANTILES).argmin(axis=0)
            places, missing = np.arange(len(shares))[:, None], members[:, -1:]
            tails = places <= ends[:3], (places > ends[2:]) & ~missing
            members = np.unique(np.hstack([*tails, missing]), axis=1)
        sizes = shares @ members
        members = members[:, (sizes >= _MIN_ZONE) & (sizes < 1 - 1e-9)]
        return cls(bins.astype(np.uint8)[column.codes], sparse.csr_array(members * 1.0))

    def totals(self, values: Array) -> Array:
        """Sum the rows' values in each zone."""
        return self.members.T @ np.bincount(self.bins, values, self.members.shape[0])


def zone_statistics(
    zones: Sequence[Zones],
    errors: Array,
    chance: Array,
    design: Design,
    n_draws: int,
    seed: int,
) -> Array:
    """Return how far each zone's sum is from 0, in standard errors.

    ``errors`` are those of one outcome. The result has a row for each zone. Its first
    column is for the samples as they are, and each other for a draw of them.
    """

    def totals(values: Array) -> Array:
        return np.concatenate([one.totals(values) for one in zones])

    weights, noise = design.weights, design.weights * chance * (1 - chance)
    # Errors are centred in each zone, since the chances may be off there.
    means = totals(noise * errors) / totals(noise)
    moments = [totals(weights * noise * errors**power) for power in (0, 1, 2)]
    independent = moments[2] - 2 * means * moments[1] + means**2 * moments[0]
    terms = weights * (design.is_new - chance)
    odds = design.odds_of_staying(chance, weights * errors**2 + 1e-12)
    members = sparse.block_diag([one.members for one in zones], "csr")
    offsets = np.cumsum([0, *(one.members.shape[0] for one in zones[:-1])])
    step = max(1, _CELLS_AT_ONCE // max(n_draws, 10 * len(zones)))
    starts, order = np.arange(0, len(odds), step), np.argsort(design.groups)
    blocks = np.split(order, np.searchsorted(design.groups[order], starts[1:]))
    sums, squares = np.zeros((2, len(means), n_draws + 1))
    redrawn, rng = np.zeros(len(means)), np.random.default_rng(seed)
    for start, rows in zip(starts, blocks, strict=True):
        own = odds[start : start + step, None].astype(np.float32)
        bins = np.column_stack([one.bins[rows] for one in zones]) + offsets
        inside = members[bins.ravel()].tocoo()
        row, zone = rows[inside.row // len(zones)], inside.col
        products = terms[row] * (errors[row] - means[zone])
        cells = products.astype(np.float32), (design.groups[row] - start, zone)
        by_group = sparse.csr_array(cells, (len(own), len(means))).T
        # In the other sample, a group's sum would be its odds times as large, and of
        # the other sign. For a single row that is the same as drawing its sample anew.
        draws = rng.random((len(own), n_draws + 1), np.float32)
        draws[:, 0] = 1
        factors = (draws < 1 / (1 + own)) * -(1 + own) + 1
        sums += by_group @ factors
        by_group.data **= 2
        squares += by_group @ np.square(factors, out=factors)
        redrawn += by_group @ own[:, 0]
    # A sample that lacks a rare event by chance understates its own variance, so the
    # draws' variance is a floor. One more event keeps a zone without any quiet.
    least = np.maximum(independent, redrawn)[:, None]
    return np.abs(sums) / np.sqrt(np.maximum(squares, least) + np.mean(weights * noise))


def corrected_pvalues(statistics: Array, families: Array) -> tuple[Array, Array]:
    """Return each zone's evidence, and its p-value that allows for all the zones.

    ``statistics`` is (n_outcomes, n_zones, 1 + n_draws), and ``families`` numbers each
    zone's family. Half the square of a statistic is about minus the log of its p-value,
    so less a quantile of its family's greatest, it gives the families equal shares of
    the level. Family 0 gets a double share.
    """
    scores = statistics**2 / 2
    for family in np.unique(families):
        inside = families == family
        usual = np.quantile(scores[:, inside].max(axis=(0, 1)), 0.9)
        scores[:, inside] += np.log(2) * (family == 0) - usual
    greatest, evidence = np.sort(scores.max(axis=(0, 1))), scores[..., 0]
    below = np.searchsorted(greatest, evidence - 1e-4)  # ties, but for rounding
    return evidence, (len(greatest) - below) / len(greatest)
