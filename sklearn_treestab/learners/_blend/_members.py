"""A blend of fitted models, and any previous version read as one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.optimize import nnls
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from sklearn_treestab.learners._blend._scales import Scale
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._predict import decide
from sklearn_treestab.tree._read._decision_threshold import THRESHOLD_WRAPPERS, _Echo
from sklearn_treestab.tree._read._libraries import find_reader
from sklearn_treestab.tree._read._libraries._protocol import Reader
from sklearn_treestab.tree._read._libraries._xgboost import new_categories
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._read._wrappers import is_search, unwrap
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import column_names, plain

#: The class that is predicted once its probability reaches a number, and that number.
Threshold = tuple[Any, float]


@dataclass(frozen=True)
class Blend:
    """A weighted mean of the margins of fitted models, plus an offset."""

    scale: Scale
    #: The sorted labels, of which a member may know only some. None for regression.
    classes: Array | None
    threshold: Threshold | None
    members: list[Any]
    weights: Array
    #: What stands for 0 among each member's outputs. NaN until rows have shown it.
    floors: Array
    offset: Array

    @classmethod
    def of(cls, model: Any, scale: Scale, classes: Array | None) -> Blend:
        """Make a blend that predicts just as one model does."""
        offset = np.zeros(1 if classes is None else len(classes))
        threshold = None if classes is None else threshold_of(model, classes)
        unknown = np.full(1, np.nan)
        return cls(scale, classes, threshold, [model], np.ones(1), unknown, offset)

    @property
    def is_plain(self) -> bool:
        """Whether it is one model as it stands."""
        return len(self.members) == 1 and not self.offset.any()

    def member_outputs(self, X: Any, name: str = "The model") -> list[Array]:
        """Return each member's outputs. ``name`` is what errors call the blend."""
        name = name if len(self.members) == 1 else f"A member of {name.lower()}"
        return [outputs_of(member, X, self.classes, name) for member in self.members]

    def member_margins(self, outputs: Sequence[Array]) -> Array:
        """Return an array of shape (n_rows, n_columns, n_members)."""
        return np.stack(list(map(self.scale.margins, outputs, self.floors)), axis=-1)

    def combine(self, outputs: Sequence[Array]) -> Array:
        """Return the blend's outputs, given those of its members."""
        if self.is_plain:
            return outputs[0]
        margins = self.member_margins(outputs) @ self.weights
        return self.scale.outputs(margins + self.offset)

    def decide(self, outputs: Array) -> Array:
        """Return the labels or the values that the blend's outputs stand for."""
        if self.classes is None:
            return outputs[:, 0]
        threshold = None
        if self.threshold is not None and len(self.classes) == 2:
            label, least = self.threshold
            threshold = self.classes.tolist().index(label), least
        return self.classes[decide(outputs, threshold)]

    def reduced(self, outputs: list[Array], weights: Array, limit: int) -> Blend:
        """Drop the members that the others stand in for best, down to ``limit``.

        ``outputs`` are the members' on some rows, which have these ``weights``.
        """
        kept, shares = np.flatnonzero(self.weights), self.weights[self.weights > 0]
        offset = self.offset
        if len(kept) > limit:
            margins = self.member_margins(outputs)
            means = np.tensordot(weights, margins, 1)
            table = (margins - means) * np.sqrt(weights)[:, None, None]
            # The triangle poses the same least squares as all the rows.
            table = np.array(np.linalg.qr(table.reshape(-1, len(outputs)), mode="r"))
            while len(kept) > limit:
                rests = [np.delete(kept, place) for place in range(len(kept))]
                fits = [_convex_fit(table[:, k], table @ self.weights) for k in rests]
                best = int(np.argmin([error for _, error in fits]))
                used = fits[best][0] > 0
                kept, shares = rests[best][used], fits[best][0][used]
            offset = offset + means @ self.weights - means[:, kept] @ shares
        members, floors = [self.members[k] for k in kept], self.floors[kept]
        return replace(
            self, members=members, weights=shares, floors=floors, offset=offset
        )


def _convex_fit(table: Array, target: Array) -> tuple[Array, float]:
    """Fit ``target`` by weights of 0 or more that sum to 1, and give the error too."""
    gaps = table - target[:, None]
    gaps = np.vstack([gaps / (abs(gaps).max() or 1.0), np.ones(table.shape[1])])
    shares = nnls(gaps, np.eye(len(gaps))[-1])[0]
    shares /= shares.sum()
    return shares, float(np.linalg.norm(table @ shares - target))


def outputs_of(model: Any, X: Any, classes: Array | None, name: str) -> Array:
    """Return one column of values, or a column of probabilities for each class."""
    view = ModelView(model, X, name)
    try:
        known, outputs = (
            (None, view.predict()) if classes is None else view.probabilities()
        )
    except Exception as error:  # each library has its own kind
        if (rows := _without_new_categories(view)) is not X:
            return outputs_of(model, rows, classes, name)
        if lost := _lost_columns(view):
            raise ValueError(
                f"{name} needs the columns {lost}, which X lacks. Put them back, as "
                "missing values if it takes those, or start anew with previous=None."
            ) from error
        raise
    outputs = np.asarray(outputs, np.float64).reshape(len(outputs), -1)
    if not np.isfinite(outputs).all() or (classes is None and outputs.shape[1] > 1):
        raise ValueError(
            f"{name} must predict one finite number for each row, and gave NaN, "
            "infinity or several. Check that it handles the missing values of X."
        )
    if classes is None or known is None:
        return outputs
    table = np.zeros((len(outputs), len(classes)))
    places = [classes.tolist().index(label) for label in known.tolist()]
    table[:, places] = outputs[:, : len(places)]  # boosters give one class two columns
    return table


def predictions_of(model: Any, X: Any) -> Array:
    """Return a model's own labels or values, also for categories that it lacks."""
    rows = _without_new_categories(ModelView(model, X))
    return ModelView(tolerant(model), rows).predict().ravel()


def _lost_columns(view: ModelView) -> list[str]:
    if (given := column_names(view.X)) is None:
        return []
    first = view.parts.steps[0][1] if view.parts.steps else view.parts.core
    fitted = (find_reader(first) or Reader()).fitted_names(first, given) or ()
    return [str(name) for name in fitted if name not in given]


def _without_new_categories(view: ModelView) -> Any:
    """Return the rows with missing values for the categories that XGBoost refuses."""
    X = view.X
    for name, _, known in new_categories(view.parts.core, X):
        frame = nw.from_native(X, eager_only=True)
        if frame.implementation.is_pandas():
            X = X.assign(**{name: X[name].astype("category").cat.set_categories(known)})
        else:
            text = nw.col(name).cast(nw.String)
            kept = nw.when(text.is_in(known)).then(text).cast(nw.Enum(known))
            X = frame.with_columns(kept.alias(name)).to_native()
    return X


def is_blend(model: Any) -> bool:
    """Say whether a model is an anchored classifier or regressor."""
    return hasattr(type(model), "_treestab_blend")


def peel(model: Any) -> Any:
    """Take off the outer wrappers that leave a fitted model's probabilities alone."""
    while isinstance(model, (FrozenEstimator, *THRESHOLD_WRAPPERS)) or is_search(model):
        parts = unwrap(model, name="previous")
        model = [*parts.wrappers, parts.core][1]
    return model


def threshold_of(
    model: Any, classes: Array, *, fitted: bool = True
) -> Threshold | None:
    """Return the decision threshold of a classifier of these sorted classes.

    Of an unfitted one, only a threshold that is fixed beforehand is known.
    """
    parts = unwrap(model, fitted=fitted)
    for wrapper in parts.wrappers:
        if not isinstance(wrapper, THRESHOLD_WRAPPERS):
            continue
        if wrapper.response_method == "decision_function":
            raise ValueError(
                f"{type(wrapper).__name__} has a threshold on decision_function, but a "
                "blend has only probabilities. Use response_method='predict_proba'."
            )
        if fitted or isinstance(wrapper, FixedThresholdClassifier):
            probe = copy(wrapper)
            probe.estimator_ = _Echo(classes[:2])
            # Scores that no threshold exceeds show which class is the positive one.
            positive = plain(probe.predict(np.full((1, 2), np.inf))[0])
            value = getattr(wrapper, "best_threshold_", None)
            value = wrapper.threshold if value is None else value
            return positive, 0.5 if value == "auto" else float(value)
    if not fitted:
        return None
    core = parts.core
    tree = core._treestab_tree() if hasattr(core, "_treestab_tree") else core
    if isinstance(tree, Tree) and tree._nodes.decision_threshold:
        place, value = tree._nodes.decision_threshold
        return plain(np.asarray(tree.classes)[place]), value
    return core._treestab_blend().threshold if is_blend(core) else None


def tolerant(model: Any) -> Any:
    """Return a fitted model, or a copy whose encoders accept unknown categories.

    Otherwise a blend would refuse every category that one of its members has missed.
    """
    if any(map(_is_strict, unwrap(model)._pieces)):
        accept_unknown(unwrap(model := deepcopy(model))._pieces)
    return model


def accept_unknown(parts: Iterable[Any]) -> None:
    """Make the encoders among ``parts`` take the categories that they would refuse."""
    for encoder in filter(_is_strict, parts):
        if isinstance(encoder, OneHotEncoder):
            encoder.set_params(handle_unknown="ignore")
        else:
            encoder.set_params(handle_unknown="use_encoded_value", unknown_value=-1)


def _is_strict(part: Any) -> bool:
    is_encoder = isinstance(part, (OneHotEncoder, OrdinalEncoder))
    return is_encoder and part.handle_unknown == "error"
