"""Fit parameters and seeds, handled as scikit-learn's meta-estimators do."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.utils import check_random_state
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from sklearn_treestab._data import Array, n_rows, take_rows


def routing_enabled() -> bool:
    """Say whether the user has switched metadata routing on."""
    return get_config()["enable_metadata_routing"]


def make_router(owner: str, **children: tuple[Any, Mapping[str, str]]) -> Any:
    """Build a router from (child, {our method: its method}) for each child."""
    router = MetadataRouter(owner=owner)
    for name, (child, calls) in children.items():
        mapping = MethodMapping()
        for caller, callee in calls.items():
            mapping.add(caller=caller, callee=callee)
        router.add(**{name: child}, method_mapping=mapping)
    return router


def take_params(params: Mapping[str, Any], rows: Array, total: int) -> dict[str, Any]:
    """Slice the parameters that have one entry per row, and keep the others whole."""

    def is_per_row(value: Any) -> bool:
        try:
            return n_rows(value) == total
        except TypeError:
            return False

    return {
        key: take_rows(value, rows) if is_per_row(value) else value
        for key, value in params.items()
    }


def fit_model(model: Any, X: Any, y: Any, params: Mapping[str, Any]) -> Any:
    """Fit in place and return the model, without passing a ``y`` that is None."""
    if y is None:
        model.fit(X, **params)
    else:
        model.fit(X, y, **params)
    return model


def fixed_seed(random_state: Any) -> int:
    """Turn any ``random_state`` into one seed, so that every use draws alike."""
    try:
        generator = check_random_state(random_state)
    except ValueError as error:
        raise ValueError(
            f"random_state must be None, a seed from 0 to 2**32 - 1, or a "
            f"numpy.random.RandomState; got {random_state!r}."
        ) from error
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(generator.randint(np.iinfo(np.int32).max))


def check_count(value: Any, name: str, least: int) -> int:
    """Return an integer argument that is at least ``least``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(
            f"{name} must be an integer of {least} or more; got {value!r}."
        )
    return int(value)


def check_choice(value: Any, name: str, *choices: str) -> None:
    """Refuse an argument that is not one of a few strings."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}; got {value!r}.")
