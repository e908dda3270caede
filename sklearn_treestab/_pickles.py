"""All that pickles of earlier releases need in order to open.

``MOVED`` says where the names that they hold are now, and each function under
``@migration`` brings one class's stored state up to date. No other module knows of
earlier pickles, but ``tree``, which migrates a tree as it does that tree's JSON.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from types import ModuleType
from typing import Any

from sklearn_treestab.inspection import TreeDiff
from sklearn_treestab.inspection._diff._rate_changes import rate_table
from sklearn_treestab.inspection._diff._script import UNMAPPED, Script, Side, mentioning
from sklearn_treestab.learners import C45Classifier, ConditionalInferenceTreeClassifier
from sklearn_treestab.learners._anchored._estimators import AnchoredTree
from sklearn_treestab.learners._distilled._estimators import DistilledTree
from sklearn_treestab.model_selection import StabilityComparison, StabilityCV
from sklearn_treestab.model_selection._compare import conclude
from sklearn_treestab.preprocessing import RegionEncoder, RegionPartitioner, _leaves
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._export._wording import Worded
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._predict import settle_ties
from sklearn_treestab.tree._read._libraries._protocol import UnreadableTreeError
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._recipe import Recipe
from sklearn_treestab.tree._serialize._migrate import FIELDS_OF_0_1, upgrade_state
from sklearn_treestab.utils._estimators import score_name

State = dict[str, Any]
Migrate = Callable[[State], Any]


class Retired:
    """Stands for a class or a function that is gone, and keeps its attributes.

    The migration of the public object that held it takes what it needs.
    """

    def __new__(cls, *fields: Any) -> Retired:  # a named tuple passes its fields
        return super().__new__(cls)


#: By old module and name: the module that has the name now, or None if it is retired.
MOVED: dict[str, dict[str, str | None]] = {
    "learners._c45": {"C45Classifier": "learners"},
    "learners._fitted": {"FittedTree": None},
    "metrics._edit_distance": dict.fromkeys(
        ["edit_distance", "relative_edit_distance"]
    ),
    "metrics._measures": {"Measure": None},
    "metrics._partitions": dict.fromkeys(["Overlaps", "Partitions"]),
    "metrics._path_distance": {"path_distance": None},
    "metrics._prediction_measures": dict.fromkeys(
        ["adjusted_agreement", "agreement", "probability_distance"]
    ),
    "metrics._region_measures": dict.fromkeys(
        [
            *("adjusted_region", "identity_compatibility", "jaccard_compatibility"),
            *("labeled_compatibility", "region_agreement", "region_stability"),
        ]
    ),
    "metrics._sample": dict.fromkeys(["Reading", "Sample"]),
    "metrics._set_measures": dict.fromkeys(
        [
            *("depth_variation", "feature_stability", "generalization_bound"),
            *("prediction_stability", "size_variation"),
        ]
    ),
    "metrics._split_similarity": {"split_similarity": None},
    "preprocessing._catalogue": {"Catalogue": None},
    "model_selection._comparison": {"StabilityComparison": "model_selection"},
    "model_selection._design": {"Design": None},
    "model_selection._fits": dict.fromkeys(["Fit", "Job"]),
    "model_selection._plan": dict.fromkeys(["Data", "Plan"]),
    "model_selection._run": {"Run": None},
    "model_selection._splitters": {"Bootstrap": "model_selection"},
    "model_selection._tradeoff": {"TradeoffScorer": "model_selection._scorer"},
    "inspection._diff": {"TreeDiff": "inspection"},
    "inspection._diff_side": {"Side": None},
    "inspection._edit_script": dict.fromkeys(["Edit", "Script"]),
    "display._features": dict.fromkeys(
        ["CutPointDisplay", "FeatureUsageDisplay"], "display"
    ),
    "display._learners": dict.fromkeys(
        ["ComparisonDisplay", "StabilityCurveDisplay"], "display"
    ),
    "display._pairwise": {"PairwiseDisplay": "display"},
    "display._perturbation": {"PerturbationDisplay": "display"},
    "display._report": {"StabilityReport": "display"},
    "display._tradeoff": {"TradeoffDisplay": "display"},
    "display._trees": dict.fromkeys(
        ["TreeDiffDisplay", "TreeStabilityDisplay"], "display"
    ),
}


def restore_old_paths() -> None:
    """Put each old name in its old module, and make that module if it is gone."""
    for old, names in MOVED.items():
        path = f"{__package__}.{old}"
        if path not in sys.modules and importlib.util.find_spec(path) is None:
            sys.modules[path] = ModuleType(path)
        for name, new in names.items():
            target = Retired
            if new is not None:
                target = getattr(importlib.import_module(f"{__package__}.{new}"), name)
            setattr(importlib.import_module(path), name, target)


def migration(*classes: type[Any]) -> Callable[[Migrate], Migrate]:
    """Have a function update each stored state of the classes, in place, as it loads.

    It sees the states of every release, so it must leave a current one as it is.
    """

    def register(migrate: Migrate, cls: type[Any]) -> None:
        load = getattr(cls, "__setstate__", lambda self, new: self.__dict__.update(new))

        def migrate_and_load(self: Any, state: State) -> None:
            migrate(state := dict(state))
            load(self, state)

        cls.__setstate__ = migrate_and_load

    def decorate(migrate: Migrate) -> Migrate:
        for cls in classes:
            register(migrate, cls)
        return migrate

    return decorate


def _take_old_fields(cls: type[Any]) -> None:
    """Let a class be called as pickles do: with its old fields, or by position."""
    build = cls.__init__

    def upgrade_and_build(self: Any, *values: Any, **fields: Any) -> None:
        build(
            self,
            **upgrade_state(fields or dict(zip(FIELDS_OF_0_1, values, strict=False))),
        )

    cls.__init__ = upgrade_and_build


_take_old_fields(Nodes)
_take_old_fields(Worded)


@migration(C45Classifier)
def _c45_of_0_2(state: State) -> None:
    """It blended rows itself, where its tree now does."""
    if (order := _with_recipe(state)) is not None:
        state["_tree"] = Tree(
            C45Classifier._as_it_predicts(state["_tree"]._nodes, order)
        )


@migration(ConditionalInferenceTreeClassifier, DistilledTree)
def _with_recipe(state: State) -> Any:
    """A bare learner's record is its whole recipe. Return its order of the classes."""
    order = state.pop("_class_order", None)
    if old := state.pop("_fitted", None):  # of 0.1.0
        proba = settle_ties(old.proba.copy(), order := old.class_order, old.tolerance)
        state["_tree"] = Tree(replace(old.nodes, probabilities=proba))
    if "_tree" in state and not (nodes := state["_tree"]._nodes).recipe.is_whole:
        learner = dict(nodes.learner)
        if picks := learner.get("categorical_features"):
            names = dict(enumerate(nodes.feature_names))
            learner["categorical_features"] = [names.get(k, k) for k in picks]
        state["_tree"] = Tree(replace(nodes, recipe=Recipe(learner)))
    return order


@migration(AnchoredTree)
def _anchored_of_0_2(state: State) -> None:
    state.setdefault("new_columns", None)


@migration(RegionEncoder)
def _encoder_of_0_1(state: State) -> None:
    state.setdefault("names", "rule")
    state.setdefault("merge_duplicates", False)


@migration(RegionEncoder, RegionPartitioner)
def _catalogue_of_0_1(state: State) -> None:
    """It kept neither its rows nor its trees, so the model is read again."""
    if (old := state.get("_catalogue")) is None:
        return
    trees, start = [], 0
    for member, ids in zip(ModelView(old.model).members(), old.leaves, strict=True):
        trees.append(leaves := _leaves.Leaves(ids, old.counts[start:][: len(ids)], {}))
        start += len(ids)
        with suppress(UnreadableTreeError):
            nodes, leaves.in_user_terms = _leaves._splits_of(member)
            expected = nodes.features_with_missing
            expected |= old.gappy if leaves.in_user_terms else frozenset()
            worded = _leaves._splits_alone(
                Worded(**_leaves._as_released(nodes).state())
            )
            leaves.nodes = replace(worded, features_with_missing=expected)
    state["_catalogue"] = _leaves.Catalogue(old.model, trees, "names")


@migration(StabilityCV)
def _evaluation_of_0_1(state: State) -> None:
    state.setdefault("full_size", False)
    state.pop("_computed", None)
    if not isinstance(run := state.get("_run") or {}, dict):
        plan = run.plan
        state["full_size_"] = None
        state["_run"] = {
            "estimator": plan.job.estimator,
            "data": vars(plan.data)
            | {"splits": plan.design.splits, "n_repeats": plan.design.n_repeats}
            | {"groups": None, "splitter": "a splitter that was not recorded"},
            "measures": [measure.name for measure in run.measures],
            "options": plan.options,
            "alive": run.alive,
            "score_name": score_name(plan.job.estimator, state["scoring"]),
        }


@migration(StabilityComparison)
def _comparison_of_0_1(state: State) -> None:
    if "recommended" not in state:
        known = [state[key] for key in ("evaluations", "measure", "test", "alpha")]
        state |= vars(conclude(*known))


@migration(TreeDiff)
def _diff_of_0_1(state: State) -> None:
    if isinstance(old := state["_script"], dict):
        return
    a, b = (
        Side(one.nodes, mentioning(one.nodes, one.gappy), one.rankings, one.counts)
        for one in (old.a, old.b)
    )
    costs = {edit.old[0]: edit.cost for edit in old.edits if edit.old}
    mapped = [
        (node, partner, costs.get(node, 0.0))
        for node, partner in enumerate(old.a.partner.tolist())
        if partner != UNMAPPED
    ]
    script = Script(a, b, old.distance, mapped, has_rows=False)
    state["rate_changes"] = rate_table(script, None, 0.0)
    state |= {"_script": script.state(), "_tolerance": 0.0}
