"""The scale on which models are averaged, and the loss by which they are judged.

Outputs and margins have one column a class, or one column for regression. So has the
truth, in which a class is a row of zeros with a one.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.linear_model import (
    GammaRegressor,
    PoissonRegressor,
    QuantileRegressor,
    TweedieRegressor,
)

from sklearn_treestab.tree._read._wrappers import unwrap
from sklearn_treestab.utils import Array

#: Bounds on the least probability of a member. The upper one is half a vote of 100.
_FLOORS = 1e-7, 5e-3
#: The logarithms that a ``TransformedTargetRegressor`` may apply, as links.
_LOG_TARGETS = {np.log: "log", np.log2: "log", np.log10: "log", np.log1p: "log1p"}
#: What the libraries call their loss, and its power or its quantile.
_LOSS_KEYS = "objective", "loss_function", "loss", "criterion"
_POWER_KEYS = "tweedie_variance_power", "variance_power"
_QUANTILE_KEYS = "quantile", "quantile_alpha", "alpha"


@dataclass(frozen=True)
class Scale:
    """A link from outputs to margins, and a loss."""

    #: "logit", "identity", "log" or "log1p".
    link: str
    #: The power of a Tweedie deviance: 1 is Poisson's, and 2 is the gamma's.
    power: float | None = None
    #: The quantile of a pinball loss. Without either, the margin's error is squared.
    quantile: float | None = None

    @classmethod
    def of(cls, estimator: Any, classify: bool) -> Scale:
        """Read the loss that an unfitted estimator minimises."""
        if classify:
            return cls("logit")
        parts = unwrap(estimator, fitted=False)
        power, quantile = _loss_of(parts.core)
        for wrapper in parts.wrappers:
            if hasattr(wrapper, "regressor"):
                func = getattr(wrapper.transformer, "func", wrapper.func)
                return cls(_LOG_TARGETS.get(func, "identity"), None, quantile)
        return cls("identity" if power is None else "log", power, quantile)

    def floor(self, outputs: Array) -> float:
        """Return what stands for 0 among a model's outputs, which a link cannot take.

        It is half the least that the model gives otherwise, so ranks are kept.
        """
        if self.link in ("identity", "log1p"):
            return -np.inf if self.link == "identity" else _FLOORS[0] - 1
        least = outputs.min(where=outputs > 0, initial=1.0) / 2
        if self.link == "logit":
            return float(np.clip(least, *_FLOORS))
        return float(least if outputs.min() <= 0 else least * _FLOORS[0])

    def margins(self, outputs: Array, floor: float | None = None) -> Array:
        """Apply the link. A class's margin is its log-probability, less the mean."""
        outputs = np.maximum(outputs, self.floor(outputs) if floor is None else floor)
        if self.link == "identity":
            return outputs
        logs = np.log1p(outputs) if self.link == "log1p" else np.log(outputs)
        return logs - logs.mean(axis=1, keepdims=True) if self.link == "logit" else logs

    def outputs(self, margins: Array) -> Array:
        """Undo the link."""
        if self.link == "logit":
            return softmax(margins, axis=1)
        inverse: Any = {"identity": np.asarray, "log": np.exp, "log1p": np.expm1}
        return inverse[self.link](margins)

    def losses(self, margins: Array, truth: Array) -> Array:
        """Return each row's loss, which is 0 for a perfect prediction."""
        if self.link == "logit":
            return -(truth * log_softmax(margins, axis=1)).sum(axis=1)
        margin, y = margins[:, 0], truth[:, 0]
        if self.power is not None:
            # Half the deviance: two integrals from the truth to the prediction.
            logs = np.log(y, out=np.full(len(y), -np.inf), where=y > 0)
            gaps = np.where(y > 0, margin - logs, 0)
            a, b = (
                np.expm1(k * gaps) / k if k else gaps
                for k in (1 - self.power, 2 - self.power)
            )
            rest = 2 - self.power
            at_zero = np.exp(rest * margin) / (rest or 1)
            return np.where(y > 0, np.where(y > 0, y, 1) ** rest * (b - a), at_zero)
        errors = self.margins(truth)[:, 0] - margin
        if self.quantile is None:
            return errors**2
        return errors * (self.quantile - (errors < 0))

    def level(self, margins: Array, truth: Array, weights: Array) -> Array:
        """Return the constant which, added to the margins, gives the least loss."""
        if self.link == "logit":
            return _class_level(margins, weights @ truth, weights)
        if self.power is not None:
            tilted = weights * np.exp((1 - self.power) * margins[:, 0])
            ratio = tilted @ truth / (tilted @ np.exp(margins))
            return np.log(np.maximum(ratio, _FLOORS[0]))
        errors = self.margins(truth) - margins
        if self.quantile is None:
            return weights @ errors
        order = np.argsort(errors[:, 0])
        return errors[
            order[np.searchsorted(weights[order].cumsum()[:-1], self.quantile)]
        ]

    def residuals(self, margins: Array, truth: Array) -> tuple[Array, Array]:
        """Return how far the truth lies above the margins, and its slope in them."""
        if self.link != "logit" and self.power is None:
            return self.margins(truth) - margins, np.ones_like(margins)
        outputs = self.outputs(margins)
        return truth - outputs, outputs * (1 - outputs * (self.link == "logit"))


def _class_level(margins: Array, shares: Array, weights: Array) -> Array:
    """Return the shift of the margins that gives the classes these mean probabilities.

    A slight ridge keeps it finite where a class has no rows.
    """
    ridge = 0.01 * weights @ weights

    def objective(shift: Array) -> tuple[float, Array]:
        logs = log_softmax(margins + shift, axis=1)
        value = weights @ (shift[0] - logs[:, 0]) - shares @ shift
        slope = weights @ np.exp(logs) - shares
        return value + ridge * shift @ shift / 2, slope + ridge * shift

    return minimize(objective, np.zeros(len(shares)), jac=True, tol=1e-7).x


def _loss_of(core: Any) -> tuple[float | None, float | None]:
    """Return the Tweedie power and the quantile of a bare regressor's loss."""
    if isinstance(core, (PoissonRegressor, GammaRegressor)):
        return (1.0 if isinstance(core, PoissonRegressor) else 2.0), None
    if isinstance(core, TweedieRegressor):
        is_log = core.link == "log" or (core.link == "auto" and core.power > 0)
        return (core.power if is_log else None), None
    if isinstance(core, QuantileRegressor):
        return None, core.quantile
    params = core.get_params() if hasattr(core, "get_params") else {}
    name = next((params[k] for k in _LOSS_KEYS if isinstance(params.get(k), str)), "")
    # CatBoost writes a loss's settings into its name.
    params |= dict(re.findall(r"(\w+)=([\d.]+)", name := name.lower()))

    def setting(keys: tuple[str, ...], default: float) -> float:
        given = (params[key] for key in keys if params.get(key) is not None)
        return float(np.ravel(next(given, default))[0])  # XGBoost takes an array

    if "poisson" in name or "gamma" in name:
        return (1.0 if "poisson" in name else 2.0), None
    if "tweedie" in name:
        return setting(_POWER_KEYS, 1.5), None
    if "quantile" in name:
        is_lightgbm = "num_leaves" in params
        return None, setting(_QUANTILE_KEYS, 0.9 if is_lightgbm else 0.5)
    return None, 0.5 if re.search("absolute|mae|l1|huber|fair", name) else None
