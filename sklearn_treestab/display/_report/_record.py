"""What a page was made from: the model, its target, its search, versions and date."""

from __future__ import annotations

import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timezone
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from sklearn_treestab.model_selection import MostStableWithin
from sklearn_treestab.model_selection._scorer import marks_constant
from sklearn_treestab.model_selection._selection import settings_of, split_scores
from sklearn_treestab.tree import Tree, as_tree
from sklearn_treestab.tree._read._wrappers import unwrap
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import plain
from sklearn_treestab.utils._estimators import score_name
from sklearn_treestab.utils._labels import check_ids, encode
from sklearn_treestab.utils._text import number, plural, short_number

_LISTED_CLASSES = 12
#: A wrapper's parameters that have no bearing on the model.
_PLUMBING = ("error_score", "n_jobs", "pre_dispatch", "return_train_score", "verbose")
_DISTRIBUTIONS = {"sklearn": "scikit-learn", "sklearn_treestab": "sklearn-treestab"}


def describe_model(model: Any, *, fitted: bool = True) -> list[tuple[str, str]]:
    """Name a model's final estimator with every parameter, and what is around it."""
    parts = unwrap(model, fitted=fitted)
    if isinstance(parts.core, Tree):
        learner = dict(parts.core._nodes.learner)
        if not learner:
            return [("Estimator", "A stored tree, which does not record its learner")]
        return [
            ("Estimator", f"A stored {_call(learner.pop('name', 'tree'), learner)}")
        ]
    core = parts.core
    is_estimator = hasattr(core, "get_params")  # which a native booster is not
    params = (
        core.get_params(deep=False) if is_estimator else vars(core).get("params", {})
    )
    items = [("Estimator", _call(type(core).__name__, params))]
    if "previous" in params and hasattr(core, "estimator_"):
        items.append(("Learner", _value(core.estimator_)))
    items += [(f"Step {name}", _value(step)) for name, step in parts.steps]
    items += [("Target step", _value(step)) for step in parts.target_steps]
    if wrappers := [
        _call(type(wrapper).__name__, _own_settings(wrapper))
        for wrapper in parts.wrappers[::-1]
        if not hasattr(wrapper, "steps")
    ]:
        items.append(("Inside", "; ".join(wrappers)))
    return items


def _own_settings(wrapper: Any) -> dict[str, Any]:
    """Return a wrapper's parameters but its model, and any threshold that it tuned."""
    settings = {
        key: value
        for key, value in wrapper.get_params(deep=False).items()
        if value is not None and not hasattr(value, "fit") and key not in _PLUMBING
    }
    if "best_threshold_" in vars(wrapper):
        settings["best_threshold_"] = wrapper.best_threshold_
    return settings


def _call(name: str, params: Mapping[str, Any]) -> str:
    return f"{name}({', '.join(f'{k}={_value(v)}' for k, v in params.items())})"


def _value(value: Any) -> str:
    """Write a parameter on one line, whole, and without addresses in memory."""
    text = repr(plain(value))
    if isinstance(value, BaseEstimator):
        text = BaseEstimator.__repr__(value, N_CHAR_MAX=10**6)
    return re.sub(r"\s*\n\s*", " ", re.sub(r" at 0x\w+", "", text))


def describe_target(y: Any, classifies: bool, weights: Array | None) -> str:
    """Give a target's name and size, and its balance or its spread."""
    name = getattr(y, "name", None)
    start = f"{name}, " if isinstance(name, str) and name else ""
    if np.shape(y)[1:] not in ((), (1,)):
        return f"{np.shape(y)[1]} targets of {plural(np.shape(y)[0], 'row')}"
    values = check_ids(y, "y")
    start += plural(len(values), "row")
    if weights is not None and np.ptp(weights):
        start += ", weighted"
    if not classifies:
        values = values.astype(np.float64)
        mean = np.average(values, weights=weights)
        spread = np.sqrt(np.average((values - mean) ** 2, weights=weights))
        return f"{start}: mean {short_number(mean)}, sd {short_number(spread)}"
    labels, codes = encode(values)
    counts, mass = np.bincount(codes), np.bincount(codes, weights)
    listed = [
        f"{label} {share}" if isinstance(label, str) else f"{share} class {label}"
        for k in np.argsort(-mass, kind="stable")[:_LISTED_CLASSES]
        for label in [plain(labels.astype(values.dtype)[k])]
        for share in [f"{mass[k] / mass.sum():.1%} ({counts[k]:,})"]
    ]
    if len(labels) > len(listed):
        listed.append(f"and {len(labels) - len(listed):,} more")
    return f"{start}: {', '.join(listed)}"


def provenance(*models: Any, fitted: bool = True) -> list[tuple[str, str]]:
    """Name the date, and the versions of our libraries and of those of ``models``."""
    libraries = ["sklearn_treestab", "sklearn", "numpy", "scipy"]
    for model in models:
        core = unwrap(model, fitted=fitted).core
        libraries.append(type(core).__module__.partition(".")[0])
    versions = [
        f"{_DISTRIBUTIONS.get(name, name)} {version}"
        for name in dict.fromkeys(libraries)
        if (version := getattr(import_module(name), "__version__", None))
    ]
    return [
        ("Software", ", ".join([*versions, f"Python {platform.python_version()}"])),
        ("Written", f"{datetime.now(timezone.utc):%Y-%m-%d %H:%M} UTC"),
    ]


def describe_version(model: Any, name: str, is_tree: bool) -> list[tuple[str, str]]:
    """Describe one of several models on a page, and identify a single tree."""
    items = [(f"{name}: {key}", text) for key, text in describe_model(model)]
    return identify(model, name) + items if is_tree else items


def identify(model: Any, name: str) -> list[tuple[str, str]]:
    """Give a single tree's size and digest, its labels, and where it came from."""
    tree = as_tree(model)
    size = f"{tree.n_leaves:,} {'leaves' if tree.depth else 'leaf'}, depth {tree.depth}"
    with suppress(ValueError):  # JSON cannot hold every class
        size += f"; SHA-256 of its to_json(): {tree.digest}"
    origin = tree.previous_digest and f"The tree with SHA-256 {tree.previous_digest}"
    labels = {"Version": tree.version, "Note": tree.note, "Updated from": origin}
    return [(name, size), *((f"{name}: {k}", v) for k, v in labels.items() if v)]


def check_search(search: Any) -> None:
    """Refuse anything but a search that has been fitted."""
    if not hasattr(search, "cv_results_") or "params" not in search.cv_results_:
        raise TypeError(
            f"search must be a fitted search, such as GridSearchCV(...).fit(X, y); got "
            f"{'an unfitted ' * hasattr(search, 'refit')}{type(search).__name__}."
        )


def search_table(search: Any) -> dict[str, Any]:
    """List a search's candidates: its choice, then the others from the best down."""
    results, chosen = search.cv_results_, getattr(search, "best_index_", None)
    keys = [
        key.removeprefix("mean_test_")
        for key in results
        if key.startswith("mean_test_")
    ]
    first = search.refit if isinstance(search.refit, str) else keys[0]
    ranked = np.argsort(-np.asarray(results[f"mean_test_{first}"]), kind="stable")
    order = sorted(ranked.tolist(), key=lambda place: place != chosen)
    is_ours = isinstance(search.refit, MostStableWithin)
    close = search.refit.within_noise(results) if is_ours else ()

    def cell(key: str, place: int) -> str:
        mean, std = (results[f"{kind}_test_{key}"][place] for kind in ("mean", "std"))
        if marks_constant(split_scores(results, key)[:, place]).all():
            return "constant model"
        return "failed" if np.isnan(mean) else f"{number(mean)} ± {std:.3f}"

    table = {
        "settings": [settings_of(results, k) or "no parameters" for k in order],
        "chosen": [k == chosen for k in order],
        "close": [k in close for k in order],
    }
    table["scores"] = [[cell(key, k) for key in keys] for k in order]
    return {
        "name": type(search).__name__,
        "n_splits": search.n_splits_,
        "cv": _value(search.cv),
        "refit": repr(search.refit),
        "note": search.refit.summary(results).partition("\n\n")[0] if is_ours else "",
        "scores": [_score_name(search, key) for key in keys],
        "table": table,
    }


def _score_name(search: Any, key: str) -> str:
    """Name a search's score by what it measures, and by its key if that says more."""
    scoring = search.scoring
    if isinstance(scoring, Mapping):
        own = scoring[key]
        return f"{key} ({own})" if isinstance(own, str) and own != key else key
    return score_name(search.estimator, scoring) if key == "score" else key


def mismatch(search: Any, model: Any) -> str:
    """Name the parameters in which ``model`` departs from a search's choice."""
    if not hasattr(search, "best_params_"):
        return ""
    own = {key.split("__")[-1]: value for key, value in model.get_params().items()}
    own |= model.get_params()
    differing = [
        f"{key} is {_value(own[name])}, not {_value(value)}"
        for key, value in search.best_params_.items()
        for name in [key if key in own else key.split("__")[-1]]
        if name in own
        and not hasattr(value, "fit")
        and _value(own[name]) != _value(value)
    ]
    if not differing and hasattr(search, "best_estimator_"):
        differing = _departures(model, search.best_estimator_)
    if not differing:
        return ""
    return f"This page's model is not the search's choice: {'; '.join(differing)}."


def _departures(model: Any, choice: Any) -> list[str]:
    """Compare two final estimators, also in what a search held fixed."""
    own, chosen = (unwrap(one, fitted=False).core for one in (model, choice))
    if type(own) is not type(chosen):
        return [f"it is a {type(own).__name__}, not a {type(chosen).__name__}"]
    settings = own.get_params(deep=False)
    return [
        f"{key} is {_value(settings[key])}, not {_value(value)}"
        for key, value in chosen.get_params(deep=False).items()
        if key not in _PLUMBING and _value(settings[key]) != _value(value)
    ]
