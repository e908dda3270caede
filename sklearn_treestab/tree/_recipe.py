"""What an update needs to grow subtrees as the live model would, as plain data.

A transformer is written as its name in ``_STEPS`` and its parameters. A document can so
name only what is listed here, and loading it imports and runs nothing.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import special
from sklearn import feature_selection, impute, model_selection, preprocessing
from sklearn.base import TransformerMixin, clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline

from sklearn_treestab.utils._dataframes import is_missing, plain

LEARNERS = frozenset(
    f"{kind}Tree{task}"
    for kind in ("Decision", "Extra", "Distilled")
    for task in ("Classifier", "Regressor")
) | {"C45Classifier", "ConditionalInferenceTreeClassifier"}

_STEPS: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        *(getattr(preprocessing, name) for name in preprocessing.__all__),
        *(getattr(feature_selection, name) for name in feature_selection.__all__),
        *(impute.SimpleImputer, impute.KNNImputer, impute.MissingIndicator),
        *(ColumnTransformer, FeatureUnion),
    )
    if isinstance(kind, type) and issubclass(kind, TransformerMixin)
} | {
    kind.__name__: kind
    for kind in (Pipeline, model_selection.KFold, model_selection.StratifiedKFold)
}
_FUNCTIONS: dict[str, Any] = {
    name: getattr(module, name)
    for module, names in {
        np: "log log2 log10 log1p exp exp2 expm1 sqrt square cbrt negative reciprocal "
        "sinh arcsinh tan arctan tanh arctanh",
        special: "logit expit exp10",
        feature_selection: "chi2 f_classif f_regression r_regression "
        "mutual_info_classif mutual_info_regression",
    }.items()
    for name in names.split()
}
_TYPES = {"int": int, "float": float, "bool": bool} | {
    np.dtype(code).name: np.dtype(np.dtype(code).name).type for code in "efdbhiqBHIQ"
}
#: These parameters change no result, and a document must not set them.
_LEFT_OUT = {"memory", "n_jobs", "verbose", "copy", "force_int_remainder_cols"}


@dataclass(frozen=True)
class Recipe:
    """How a tree was grown. It is never changed."""

    #: The learner's ``name``, limits, class weights and calibration.
    learner: Mapping[str, Any] = field(default_factory=dict)
    #: The columns that enter the first step, in order.
    inputs: tuple[str, ...] = ()
    #: Each step's name and description. A ColumnTransformer that comes first picks
    #: by position in ``inputs``.
    steps: tuple[Any, ...] = ()
    #: The descriptions of the target's transformers, outermost first.
    target: tuple[Any, ...] = ()
    #: The name of the learner in its pipeline.
    last_step: str = ""
    #: False if all but the learner is unknown, as in JSON formats 1 and 2.
    is_whole: bool = True

    def renamed(self, names: Mapping[str, str]) -> Recipe:
        """Return the recipe for columns that have other ``names``."""
        learner = dict(self.learner)
        if signs := learner.get("monotonic_cst"):
            learner["monotonic_cst"] = {names.get(k, k): signs[k] for k in signs}
        if picks := learner.get("categorical_features"):
            learner["categorical_features"] = [names.get(k, k) for k in picks]
        inputs = tuple(names.get(name, name) for name in self.inputs)
        return replace(self, learner=learner, inputs=inputs)


class _Unheld(Exception):
    """A value is not data."""


def describe(step: Any, name: str, live: dict[str, Any]) -> Any:
    """Write a transformer as JSON values.

    One that is code is written as ``{"unheld": text}``, with ``name`` in the text, and
    ``live`` gets a clone of it under that text.
    """
    if step is None or isinstance(step, str):
        return step
    kind = type(step)
    try:
        if _STEPS.get(kind.__name__) is not kind:
            raise _Unheld
        params = {}
        for key, one in inspect.signature(kind).parameters.items():
            value = getattr(step, key)
            if key in ("steps", "transformer_list", "transformers"):
                value = list(_parts(step, value, name, live))
                params[key] = value
            elif key == "remainder":
                params[key] = describe(value, f"{name}__{key}", live)
            elif key not in _LEFT_OUT and not _is_same(value, one.default):
                params[key] = _as_data(value, name)
        return {"class": kind.__name__, "params": params}
    except _Unheld as error:
        text = f"step {name!r} ({kind.__name__}{''.join(error.args)})"
        live[text] = clone(step, safe=False)
        return {"unheld": text}


def describe_transforms(steps: Sequence[Any], live: dict[str, Any]) -> tuple[Any, ...]:
    """Describe the transformers of a target, each under a name of its own."""
    return tuple(
        describe(step, "transformer" + "_" * place, live)
        for place, step in enumerate(steps)
    )


def _is_same(value: Any, default: Any) -> bool:
    return type(value) is type(default) and (value is default or value == default)


def _parts(step: Any, parts: Any, name: str, live: dict[str, Any]) -> Iterator[Any]:
    """Describe the steps of a pipeline, or the parts of a union."""
    fitted = {one[0]: one for one in getattr(step, "transformers_", ())}
    for place, (key, part, *columns) in enumerate(parts):
        if columns and callable(columns[0]):
            columns = [fitted[key][2]] if key in fitted else columns
        if key in fitted and isinstance(part, Pipeline):
            part = fitted[key][1]
        described = describe(part, f"{name}__{key}", live)
        is_inner = isinstance(step, Pipeline) and place + 1 < len(parts)
        if is_inner and isinstance(described, dict):
            described |= {"frame": True} if takes_frame(parts[place + 1][1]) else {}
        yield {"tuple": [key, described, *(_as_data(one, name) for one in columns)]}


def takes_frame(step: Any) -> bool:
    """Say whether a fitted step was given named columns."""
    return getattr(step, "feature_names_in_", None) is not None


def _as_data(value: Any, name: str) -> Any:
    """Write a parameter of the step ``name``."""
    value = plain(value)
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, np.random.RandomState):
        return None
    if isinstance(value, slice):
        return {"slice": _as_data([value.start, value.stop, value.step], name)}
    if isinstance(value, dict):
        return {"dict": _as_data(list(map(list, value.items())), name)}
    if isinstance(value, tuple):
        return {"tuple": _as_data(list(value), name)}
    if isinstance(value, np.dtype):
        value = value.type
    for key, table in ("function", _FUNCTIONS), ("type", _TYPES):
        for known, one in table.items():
            if value is one:
                return {key: known}
    if hasattr(value, "__len__") and not hasattr(value, "fit"):
        if getattr(getattr(value, "dtype", None), "kind", "O") not in "mM":
            return [_as_data(one, name) for one in value]
    elif type(value).__name__ == "NAType" and is_missing(value):
        return {"float": "NA"}
    elif "class" in (described := describe(value, name, {})):
        return described
    raise _Unheld(f" with {getattr(value, '__name__', type(value).__name__)}")


def unheld_in(data: Any) -> Iterator[str]:
    """List the steps that a description only names."""
    if isinstance(data, Mapping):
        yield from [data["unheld"]] if "unheld" in data else []
        data = list(data.values())
    for part in data if isinstance(data, (list, tuple)) else ():
        yield from unheld_in(part)


def build(data: Any, live: Mapping[str, Any], frames: str) -> Any:
    """Undo :func:`describe`. Steps that gave dataframes give ``frames``' library's."""

    def make(record: Any, params: dict[str, Any]) -> Any:
        try:
            step = (
                clone(live[record["unheld"]], safe=False)
                if "unheld" in record
                else _STEPS[record["class"]](**params)
            )
        except TypeError as error:
            raise ValueError(
                f"The recipe of previous does not suit this scikit-learn ({error}). "
                "Pass the pipeline as estimator."
            ) from None
        return step.set_output(transform=frames) if record.get("frame") else step

    return _read(data, make)


def check_description(data: Any) -> None:
    """Refuse a description that :func:`describe` cannot have written."""
    _read(data, None)


def _read(data: Any, make: Callable[[Any, dict[str, Any]], Any] | None) -> Any:
    """Walk a description. Without ``make``, it is only checked."""
    if isinstance(data, (list, tuple)):
        return [_read(one, make) for one in data]
    if not isinstance(data, Mapping):
        return data
    match dict(data):
        case {"unheld": str()}:
            return make and make(data, {})
        case {"class": str(name), "params": dict(params)}:
            if name not in _STEPS or _LEFT_OUT & params.keys():
                raise ValueError(f"it names the unknown step or setting of {name!r}")
            params = {key: _read(value, make) for key, value in params.items()}
            return make and make(data, params)
        case {"function": str(name)} | {"type": str(name)}:
            if name not in (known := _FUNCTIONS if "function" in data else _TYPES):
                raise ValueError(f"it names the unknown function or type {name!r}")
            return known[name]
        case {"float": "nan" | "inf" | "-inf" as text}:
            return float(text)
        case {"float": "NA"}:
            return make and _pandas_na()
        case {"tuple": list(parts)}:
            return tuple(_read(parts, make))
        case {"slice": [_, _, _] as parts}:
            return slice(*parts)
        case {"dict": list(pairs)}:
            return dict(_read(pairs, make))
    raise ValueError(f"it has an entry with the unexpected keys {sorted(data)[:3]}")


def _pandas_na() -> Any:
    import pandas

    return pandas.NA
