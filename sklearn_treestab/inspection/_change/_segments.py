"""The leaves of one tree that was fitted on both samples, and how far refits differ.

That tree does not know which row is in which sample, so its leaves can be tested as if
they had been chosen beforehand. The leaves of the old sample's own tree cannot: they
were chosen for rates that were extreme there by chance, and would all seem to change.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.parallel import Parallel, delayed

from sklearn_treestab.inspection._change._columns import MAX_BINS, Design, Pooled
from sklearn_treestab.inspection._change._samples import Samples
from sklearn_treestab.learners._anchored import plain_learner
from sklearn_treestab.learners._anchored._estimators import AnchoredTree
from sklearn_treestab.learners._refitting import weight_keyword
from sklearn_treestab.metrics import adjusted_region_score
from sklearn_treestab.model_selection._refit import tolerant_clone
from sklearn_treestab.preprocessing._leaves import Catalogue
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._read._model import ModelView, traits_of
from sklearn_treestab.tree._read._wrappers import Unwrapped
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._estimators import fit_clone
from sklearn_treestab.utils._labels import encode

#: Leaves of fewer rows than this, on average, are too small to have a rate.
_MIN_MEAN_LEAF = 25
#: The small tree's leaves, and the least share of the rows in each.
_SMALL_LEAVES, _SMALL_SHARE = 8, 0.05
_YARDSTICK_SHUFFLES = 10


class Segments(NamedTuple):
    """Each row's segment, counted from 0, and each segment's rule."""

    codes: Array
    rules: list[str]
    #: The ``adjusted_region`` of the two samples' own trees, and then of shuffled ones.
    regions: list[float]
    #: Why these are not the leaves of the estimator's learner, if they are not.
    reason: str = ""


def find_segments(
    model: Unwrapped, samples: Samples, kept: Sequence[Pooled], seed: int, n_jobs: Any
) -> Segments:
    """Fit the model's own learner, or else a small tree, on the ``kept`` columns."""
    reason = "the estimator is not a single tree"
    if len(kept) < len(samples.columns):
        reason = "a column is left out"
    elif traits_of(model.core, fitted=False).kind == "tree":
        try:
            return _own_segments(model, samples, seed, n_jobs)
        except (TypeError, ValueError) as error:  # a column may have gone blank, say
            cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
            reason = f"the estimator's own tree cannot be used ({cause})"
    return _small_segments(samples, kept, seed, n_jobs)._replace(reason=reason)


def _learner(model: Unwrapped, seed: int) -> Any:
    """Return a seeded, unfitted copy of a single tree and of what shapes its splits."""
    learner = model.core
    if isinstance(learner, (Tree, AnchoredTree)):  # an anchor has seen the old rows
        learner = plain_learner(learner)
    for wrapper in reversed(model.wrappers):
        if isinstance(wrapper, TransformedTargetRegressor):
            learner = clone(wrapper).set_params(regressor=learner)
    if model.steps:
        learner = make_pipeline(*(step for _, step in model.steps), learner)
    learner = tolerant_clone(learner)
    params = learner.get_params()
    if any(isinstance(one, FrozenEstimator) for one in params.values()):
        raise ValueError("it holds a FrozenEstimator, which may have seen the old rows")
    unseeded = [k for k in params if k.endswith("random_state") and params[k] is None]
    return learner.set_params(**dict.fromkeys(unseeded, seed))


def _blind(params: dict[str, Array], samples: Samples) -> dict[str, Array]:
    """Keep the weights from a tree of classes: they can give a row's sample away."""
    return params if samples.labels is None else {}


def _own_segments(
    model: Unwrapped, samples: Samples, seed: int, n_jobs: Any
) -> Segments:
    learner, y, design = _learner(model, seed), samples.y, samples.design
    first = model.steps[0][1] if model.steps else model.core
    X = samples.stacked(list(getattr(first, "feature_names_in_", ())))
    keyword = weight_keyword(learner) if np.ptp(design.weights) else None
    params = {keyword: design.weights} if keyword else {}
    view = ModelView(fit_clone(learner, X, y, _blind(params, samples)), X)
    if len(y) < _MIN_MEAN_LEAF * len(np.unique(view.leaves())):
        raise ValueError(f"its leaves hold fewer than {_MIN_MEAN_LEAF} rows on average")
    catalogue = Catalogue.read(view)
    used, codes = encode(catalogue.locate(view.leaves())[:, 0])
    rules = np.array(catalogue.rules(), object)[used].tolist()
    regions = _regions((learner, X, y, params), design, seed, n_jobs)
    return Segments(codes.astype(np.intp), rules, regions)


def _small_segments(
    samples: Samples, columns: Sequence[Pooled], seed: int, n_jobs: Any
) -> Segments:
    """Grow a CART on bins, with categories in the order of their rates."""
    design, y = samples.design, samples.outcomes - samples.outcomes.mean(axis=0)
    y /= np.abs(y).max() or 1
    X, scores = np.zeros((len(y), max(len(columns), 1)), np.float32), []
    for place, column in enumerate(columns):
        bins = column.bins(MAX_BINS)
        if column.is_categorical:
            sums = np.bincount(bins, column.counts(y[:, y.var(axis=0).argmax()]))
            rates = sums / (np.bincount(bins, column.counts()) + _MIN_MEAN_LEAF)
            bins = np.argsort(np.argsort(rates, kind="stable"))[bins]
        X[:, place] = bins[column.codes]
        scores.append(bins)
    learner = DecisionTreeRegressor(
        max_leaf_nodes=_SMALL_LEAVES,
        min_samples_leaf=max(5, math.ceil(_SMALL_SHARE * len(y))),
        random_state=seed,
    )
    params = {"sample_weight": design.weights}
    fitted = fit_clone(learner, X, y, _blind(params, samples))
    tree, (used, codes) = fitted.tree_, encode(fitted.apply(X))
    paths: dict[int, dict[int, Array]] = {0: {}}
    for node in np.flatnonzero(tree.feature >= 0).tolist():  # parents come first
        feature, path = tree.feature[node], paths[node]
        left, before = scores[feature] <= tree.threshold[node], path.get(feature, True)
        paths[tree.children_left[node]] = path | {feature: before & left}
        paths[tree.children_right[node]] = path | {feature: before & ~left}
    rules = [
        " and ".join(columns[k].describe(inside) for k, inside in paths[leaf].items())
        or "always"
        for leaf in used
    ]
    learner.set_params(min_samples_leaf=_SMALL_SHARE)
    regions = _regions((learner, X, y, params), design, seed, n_jobs)
    return Segments(codes.astype(np.intp), rules, regions)


def _regions(
    job: tuple[Any, ...], design: Design, seed: int, n_jobs: Any
) -> list[float]:
    """Return ``Segments.regions``. ``job`` holds the arguments of ``fit_clone``."""
    rng, draws = np.random.default_rng(seed), [design.is_new]
    in_old, in_new = design.presence
    for _ in range(_YARDSTICK_SHUFFLES):
        # A group that is in both samples may swap its parts. The others are dealt anew.
        swapped, alone = rng.random(len(in_old)) < 0.5, in_old != in_new
        swapped[alone] = rng.permutation(in_new[alone]) != in_new[alone]
        draws.append(design.is_new ^ swapped[design.groups])
    return Parallel(n_jobs=n_jobs)(delayed(_region)(job, one) for one in draws)


def _region(job: tuple[Any, Any, Any, Any], is_new: Array) -> float:
    models = (fit_clone(*job, np.flatnonzero(side)) for side in (~is_new, is_new))
    return adjusted_region_score(*(ModelView(one, job[1]).leaves() for one in models))
