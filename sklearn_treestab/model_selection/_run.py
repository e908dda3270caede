"""Carry out a plan: fit, read and measure."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.parallel import delayed

from sklearn_treestab._data import Array, n_rows
from sklearn_treestab.metrics._measures import Measure
from sklearn_treestab.metrics._sample import Sample
from sklearn_treestab.model_selection._fits import (
    Fit,
    fit_split,
    report_failures,
    score_columns,
)
from sklearn_treestab.model_selection._jackknife import (
    MIN_UNITS,
    Estimate,
    mean_of_pairs,
)
from sklearn_treestab.model_selection._plan import Plan
from sklearn_treestab.model_selection._progress import run_tasks


@dataclass
class Run:
    """The fits of a plan, and every measure of pairs between them."""

    plan: Plan
    #: One per split.
    fits: list[Fit]
    #: The fit on all rows.
    full: Fit
    #: The splits whose fit succeeded.
    alive: Array
    #: The models of ``alive``, and then the full-data model if its fit succeeded.
    sample: Sample
    measures: list[Measure]
    #: For each measure of pairs, a square matrix over the splits and, last, the
    #: full-data model. It is NaN for models that are not paired.
    matrices: dict[str, Array]

    @property
    def pairs(self) -> Array:
        """The pairs of splits that are compared."""
        return self.alive[self.plan.design.pairs(self.alive)]

    @property
    def n_units(self) -> int:
        """The number of independent units among the compared models."""
        return len(np.unique(self.plan.design.units(self.pairs)))

    def pair_values(self, name: str) -> Array:
        """Return a measure's value for each of :attr:`pairs`."""
        return self.matrices[name][tuple(self.pairs.T)]

    def estimate(self, measure: Measure) -> Estimate:
        """Return a measure's mean with its jackknife."""
        design = self.plan.design
        if not measure.of_set:
            return mean_of_pairs(
                self.pair_values(measure.name), design.units(self.pairs)
            )
        members, units = np.arange(len(self.alive)), design.units(self.alive)
        names: Any = np.unique(units) if self.n_units >= MIN_UNITS else []
        left_out = [
            measure.compute(self.sample, members[units != one]) for one in names
        ]
        return Estimate(
            float(measure.compute(self.sample, members)), np.array(left_out)
        )

    def results(self) -> dict[str, Any]:
        """Return the table with one row per split."""
        table = score_columns(self.fits, self.plan.job, self.plan.score_names)
        ends = self.pairs.ravel()
        counts = np.bincount(ends, minlength=len(self.fits))
        for name, matrix in self.matrices.items():
            sums = np.bincount(ends, np.repeat(self.pair_values(name), 2), len(counts))
            table[f"stability_{name}"] = sums / np.where(counts, counts, np.nan)
            table[f"to_full_{name}"] = matrix[-1, :-1].copy()
        return table


def execute(
    plan: Plan, *, n_jobs: int | None, verbose: int, pre_dispatch: Any = "2*n_jobs"
) -> Run:
    """Fit every split and the full data, then compare the models."""
    data, design = plan.data, plan.design
    rows = data.X, data.y, data.X_eval if data.fresh else None
    # The longest task goes first, which keeps all workers busy to the end.
    tasks = [
        delayed(fit_split)(plan.job, *rows, split, plan.fit_params, plan.score_params)
        for split in (None, *design.splits)
    ]
    full, *fits = run_tasks(
        tasks, n_jobs=n_jobs, verbose=verbose, pre_dispatch=pre_dispatch
    )
    report_failures(fits, full, plan.job.error_score)
    alive = np.flatnonzero([fit.error is None for fit in fits])
    if not len(design.pairs(alive)):
        raise ValueError(
            "So many fits failed that no two models are left to compare. "
            "Set error_score='raise' to see why."
        )
    sample = _sample(plan, [*fits, full], alive, n_jobs)
    measures = plan.measures
    if any(reading.tree is None for reading in sample.readings):
        measures = [measure for measure in measures if "trees" not in measure.needs]

    own = np.arange(len(alive))
    pairs = [design.pairs(alive), np.column_stack([own, own])]
    if full.error is None:
        pairs.append(np.column_stack([np.full_like(own, len(own)), own]))
    compared = np.concatenate(pairs)
    first, second = np.append(alive, len(fits))[compared].T
    matrices = {}
    for measure in measures:
        if not measure.of_set:
            matrix = np.full((len(fits) + 1, len(fits) + 1), np.nan)
            matrix[first, second] = matrix[second, first] = measure.compute(
                sample, compared
            )
            matrices[measure.name] = matrix
    return Run(plan, fits, full, alive, sample, measures, matrices)


def _sample(plan: Plan, fits: list[Fit], alive: Array, n_jobs: int | None) -> Sample:
    data, full = plan.data, fits[-1].reading
    if full is None and "reference" in plan.job.needs:
        raise ValueError(
            "The fit on all rows failed, and a relative measure needs its tree. "
            "Set error_score='raise' to see why."
        )
    readings = [fit.reading for fit in fits if fit.reading is not None]
    held_out = None
    if "held_out" in plan.job.needs:
        everywhere = np.full(n_rows(data.X_eval), data.fresh)
        held_out = [everywhere] * len(readings)
        if not data.fresh:
            held_out[: len(alive)] = [~plan.design.trained_on(split) for split in alive]
    return Sample(
        readings,
        y=data.y_eval,
        sample_weight=data.weights_eval,
        range_X=data.X,
        range_y=data.y,
        range_weights=data.weights,
        reference=None if full is None else full.tree,
        held_out=held_out,
        options=plan.options,
        n_jobs=n_jobs,
    )
