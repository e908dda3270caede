"""What all estimators with a ``previous`` version share: it is not theirs to change."""

from __future__ import annotations

from typing import Any, ClassVar, TypeVar

from sklearn.base import BaseEstimator

from sklearn_treestab.utils._estimators import clonable

Self = TypeVar("Self", bound="Anchor")


class Anchor(BaseEstimator):
    """An estimator that updates the fitted ``previous`` with fits of ``estimator``."""

    previous: Any
    estimator: Any
    #: The private attributes that ``fit`` sets.
    _FITTED: ClassVar[tuple[str, ...]]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters. Those inside ``previous`` are not this estimator's.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include the parameters of ``estimator``.

        Returns
        -------
        params : dict
            The values by name.
        """
        params = super().get_params(deep=False)
        if (
            deep
            and hasattr(self.estimator, "get_params")
            and not isinstance(self.estimator, type)
        ):
            params |= {
                f"estimator__{k}": v for k, v in self.estimator.get_params().items()
            }
        return params

    def set_params(self: Self, **params: Any) -> Self:
        """Set parameters, but none inside ``previous``.

        Parameters
        ----------
        **params : dict
            The values by name.

        Returns
        -------
        self : object
            The estimator.
        """
        if inside := [name for name in params if name.startswith("previous__")]:
            raise ValueError(
                f"{inside[0]} cannot be set, because it would change the fitted model "
                "that is passed as previous. Pass an estimator, and set "
                f"{inside[0].replace('previous', 'estimator', 1)}."
            )
        nested = [name for name in params if name.startswith("estimator__")]
        if nested and params.get("estimator", self.estimator) is None:
            params["estimator"] = self._treestab_grower(
                params.get("previous", self.previous)
            )
        return super().set_params(**params)

    def _treestab_grower(self, previous: Any) -> Any:
        """Return the learner that stands in for ``estimator=None``."""
        raise NotImplementedError

    def __sklearn_clone__(self: Self) -> Self:
        params: dict[str, Any] = self.get_params(deep=False) | {
            "previous": None,
            "estimator": clonable(self.estimator),
        }
        bare: Any = type(self)(**params)
        # The default keeps requests for metadata too, and would unfit ``previous``.
        vars(bare).update(
            {
                k: v
                for k, v in vars(self).items()
                if k.startswith("_") and k not in self._FITTED
            }
        )
        copy = super(Anchor, bare).__sklearn_clone__()
        copy.previous = self.previous
        return copy
