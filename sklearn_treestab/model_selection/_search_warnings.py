"""Warn, once for each search, where its stability scores cannot be trusted.

The limits were set on 87 problems, against independent samples.
``benchmarks/scorer_truth.py`` tries them on others.
"""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.feature_selection import RFECV
from sklearn.utils.metadata_routing import get_routing_for_object

from sklearn_treestab.metrics._outputs import ModelOutputs, ModelSet
from sklearn_treestab.metrics._registry import get_measure
from sklearn_treestab.tree._read._libraries._protocol import UnreadableTreeError
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._read._wrappers import is_search
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._estimators import routing_enabled
from sklearn_treestab.utils._labels import encode
from sklearn_treestab.utils._statistics import friedman_p_value

#: One fold's score is too noisy to judge by, so this many are averaged.
_N_SCORES = 5
#: A tree's top, which is its most stable part, ends at this depth.
_TOP_DEPTH = 2
#: A tree with more leaves than this is far less stable than its top.
_MANY_LEAVES = 32
#: Values of adjusted_region below these are no better than chance, and are faint.
_CHANCE, _FAINT = 0.05, 0.17
#: The least lead of a large tree's top over the whole of it that a search can rank by.
_LEAST_LEAD = 0.04
#: The same for the lead of a search's best candidate over its worst.
_LEAST_SPAN = 0.065


@dataclass
class Watch:
    """What has been seen and said during one run of a search."""

    #: An argument of the call, which tells one run from the next.
    run: Any
    #: The scores of trees' tops, and of large trees those of (top, whole).
    tops: list[float] = field(default_factory=list)
    large: list[tuple[float, float]] = field(default_factory=list)
    #: Whether it is known if the scorer's clones can rank the candidates.
    settled: bool = False
    said: set[str] = field(default_factory=set)

    def say(self, message: str) -> None:
        if message not in self.said:
            self.said.add(message)
            warnings.warn(message, UserWarning, stacklevel=4)

    def check_clones(
        self, views: Sequence[ModelView], outputs: Sequence[ModelOutputs], weights: Any
    ) -> None:
        """Warn if clones fitted on a fold cannot even find the top of the model.

        The model comes first. Its top stands for the small candidates, so the verdict
        need not wait for the end of the search, which a scorer never sees.
        """
        if self.settled:
            return
        n_leaves = len(views[0].leaf_list())
        is_large = n_leaves > _MANY_LEAVES
        if n_leaves <= _TOP_DEPTH or (len(self.tops) == _N_SCORES and not is_large):
            return
        try:
            top = _against_first([_top_of(view) for view in views], weights)
        except UnreadableTreeError:
            self.settled = True
            return
        blind = False
        if len(self.tops) < _N_SCORES:
            self.tops.append(top)
            if len(self.tops) == _N_SCORES:
                blind = bool(np.mean(self.tops) < _CHANCE)
                self.settled = blind or bool(np.mean(self.tops) >= _FAINT)
        if is_large:
            self.large.append((top, _against_first(outputs, weights)))
            if len(self.large) == _N_SCORES:
                top, whole = np.mean(self.large, axis=0)
                blind = blind or (top < _FAINT and top - whole < _LEAST_LEAD)
                self.settled = True
        if blind:
            self.say(_BLIND)

    def check_scores(self, scores: Array) -> None:
        """Warn if a whole search's (n_splits, n_candidates) scores are all noise."""
        means = scores.mean(axis=0)
        faint = means.max() < _FAINT and np.ptp(means) < _LEAST_SPAN
        if faint and min(scores.shape) > 1 and friedman_p_value(scores) > 0.01:
            self.say(_BLIND)


_BLIND = (
    "The stability scorer cannot rank trees on this data: one scoring fold is too "
    "small or too noisy for its clones to find the model's splits, so all scores are "
    "near 0, whatever the true stability. Wrap the estimator in ReplicatedEstimator, "
    "and begin the names in the grid with 'estimator__'."
)
_GROUPS = (
    "The search has groups that the stability scorer cannot see. It resamples single "
    "rows, so trees that learn the groups by heart look more stable than they are. "
    "Wrap the estimator in ReplicatedEstimator and call "
    "sklearn.set_config(enable_metadata_routing=True), which hands it the groups."
)
_SEARCHING_MODULES = ("sklearn.model_selection", "sklearn.feature_selection")
#: By search, or by the estimator that is cross-validated. An entry goes with it.
_WATCHES: WeakKeyDictionary[Any, Watch] = WeakKeyDictionary()


def watch_caller() -> tuple[Any, Watch | None]:
    """Return the search that is calling, and its record; and warn of hidden groups.

    scikit-learn tells scorers and refit rules nothing about their search, so this looks
    up the stack, at documented arguments alone. No score depends on it. A parallel
    worker finds nothing, and leaves the warnings to the refit rule.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if not frame.f_globals.get("__name__", "").startswith(_SEARCHING_MODULES):
            continue
        name, given = frame.f_code.co_name, frame.f_locals
        search: Any = given.get("self")
        if name == "fit" and is_search(search):
            params = given.get("params", {})
            return search, _watch(search, params, search.estimator, params)
        if name == "fit" and isinstance(search, RFECV):
            # Without routing, later releases have taken the groups out of params.
            params = {"groups": given.get("groups"), **given["params"]}
            return None, _watch(search, given["params"], search.estimator, params)
        if name in ("cross_validate", "validation_curve", "learning_curve"):
            estimator = given["estimator"]
            params = {"groups": given["groups"], **(given.get("params") or {})}
            return None, _watch(estimator, given["y"], estimator, params)
    return None, None


def _watch(owner: Any, run: Any, estimator: Any, params: Mapping[str, Any]) -> Watch:
    watch = _WATCHES.get(owner)
    if watch is None or watch.run is not run:
        watch = _WATCHES[owner] = Watch(run)
        if params.get("groups") is not None and not (
            routing_enabled()
            and get_routing_for_object(estimator).consumes("fit", ["groups"])
        ):
            watch.say(_GROUPS)
    return watch


def _top_of(view: ModelView) -> ModelOutputs:
    """Return the regions of a tree that is cut off at ``_TOP_DEPTH``."""
    nodes = view.nodes_after_steps()
    # In preorder, a leaf's ancestor is the last node of the top that is not after it.
    top = np.flatnonzero(nodes.depths <= _TOP_DEPTH)
    ancestors = np.searchsorted(top, nodes.positions(view.leaves()), side="right")
    return ModelOutputs(regions=encode(ancestors)[1])


def _against_first(outputs: Sequence[ModelOutputs], weights: Any) -> float:
    pairs = np.array([[0, other] for other in range(1, len(outputs))])
    models = ModelSet(outputs, sample_weight=weights)
    return float(np.mean(get_measure("adjusted_region").compute(models, pairs)))
