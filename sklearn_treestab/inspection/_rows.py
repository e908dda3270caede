"""How much each row's prediction depends on the training rows."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from sklearn_treestab.inspection._resamples import Resamples
from sklearn_treestab.metrics._contingency import majority
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._labels import align, check_ids, encode
from sklearn_treestab.utils._validation import check_flag, n_rows


def row_instability(evaluation: Any, *, held_out: bool = False) -> dict[str, Array]:
    """Say how often each row's prediction flips, or how far it spreads.

    Parameters
    ----------
    evaluation : StabilityCV
        Fitted, with any classifier or regressor of one target as its estimator.
    held_out : bool, default=False
        Use, for each row, only the models that did not train on it. A deep tree
        memorises its training rows, so this is what a new row like it would meet.
        It changes nothing if the evaluation was given ``X_eval``.

    Returns
    -------
    table : dict of columns
        One row per evaluation row, in their order, whatever their weights.

        - ``row``, ``n_models``: its position, and the number of models used. With
          fewer than two there is a warning, and its statistics are NaN or None.
        - ``prediction``: that of the full-data model, unless that fit failed.
        - ``majority``, ``flip_rate``, for classification: its commonest label (the
          smallest in a tie), and the share of models that give another.
        - ``probability_of``, for a classifier with probabilities: the rarer of two
          classes in the training rows, and of more the row's ``majority``.
        - ``probability``: the full-data model's probability of that class, and
          ``probability_mean``, ``probability_std``, ``probability_min`` and
          ``probability_max`` those of the resampled models. They can spread widely
          where no label ever flips.
        - ``mean``, ``std``, ``min``, ``max``, for regression: of its predictions.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import StabilityCV
    >>> from sklearn_treestab.inspection import row_instability
    >>> tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    >>> X, y = load_iris(return_X_y=True)
    >>> rows = row_instability(StabilityCV(tree).fit(X, y), held_out=True)
    >>> int(rows["n_models"][0]), float(rows["flip_rate"][0])
    (22, 0.0)
    """
    table = row_table(Resamples(evaluation), check_flag(held_out, "held_out"))
    if unknown := np.count_nonzero(table["n_models"] < 2):
        warnings.warn(
            f"{unknown} of the {len(table['row'])} rows were held out from fewer than "
            "two models, so their instability is NaN. Use more splits.",
            UserWarning,
            stacklevel=2,
        )
    return table


def row_table(resamples: Resamples, held_out: bool = False) -> dict[str, Array]:
    """Return the result of :func:`row_instability`, without its warning."""
    resamples.require_predictions()
    count = n_rows(resamples.data.X_eval)
    used = np.ones((len(resamples.alive), count), dtype=bool)
    if held_out and not resamples.data.fresh:
        used = ~np.array(
            [resamples.data.trained_on(split) for split in resamples.alive]
        )
    n_models = used.sum(axis=0)
    known = n_models >= 2
    if not known.any():
        raise ValueError(
            "held_out=True needs rows that two or more models did not train on, and "
            "this cv has none. Use cv=None, a repeated splitter, or X_eval."
        )
    table = {"row": np.arange(count), "n_models": n_models}
    if resamples.has_full:
        table["prediction"] = resamples.full.predict().ravel()
    predictions = [view.predict().ravel()[known] for view in resamples.views]
    describe = _votes if resamples.traits.task == "classification" else _spread
    columns = describe(predictions, used[:, known])
    if "majority" in columns and resamples.traits.has_probabilities:
        columns |= _probabilities(resamples, columns["majority"], known, used[:, known])
    for name, values in columns.items():
        table[name] = values
        if not known.all():
            is_label = name in ("majority", "probability_of")
            table[name] = np.full(count, None if is_label else np.nan)
            table[name][known] = values
    return table


def _probabilities(
    resamples: Resamples, majority: Array, known: Array, used: Array
) -> dict[str, Array]:
    """Describe each row's probability of one class, which a model may not know."""
    classes, codes = encode(check_ids(resamples.data.y, "y"))
    shown = majority
    if len(classes) == 2:
        first, second = np.bincount(codes, resamples.data.weights)
        if np.isclose(first / (first + second), 0.5):  # weights that balance them
            first, second = np.bincount(codes)
        shown = np.repeat(classes[[int(second <= first)]], len(majority))
    labels, wanted = encode(shown)

    def of(view: ModelView) -> Array:
        own, probabilities = view.probabilities()
        places = {label: place for place, label in enumerate(own.tolist())}
        column = np.array([places.get(label, -1) for label in labels.tolist()])[wanted]
        return np.where(column < 0, 0.0, probabilities[np.flatnonzero(known), column])

    table = {"probability_of": shown}
    if resamples.has_full:
        table["probability"] = of(resamples.full)
    spread = _spread(list(map(of, resamples.views)), used)
    return table | {f"probability_{name}": one for name, one in spread.items()}


def _votes(predictions: list[Array], used: Array) -> dict[str, Array]:
    vocabularies, own = zip(*map(encode, predictions), strict=True)
    labels, places = align(vocabularies)
    codes = np.array([new[old] for new, old in zip(places, own, strict=True)])
    winners = majority(np.nonzero(used)[1], codes[used], None)
    kind = np.result_type(*{one.dtype for one in predictions})
    return {
        "majority": labels.astype(kind)[winners],
        "flip_rate": np.mean(codes != winners, axis=0, where=used),
    }


def _spread(predictions: list[Array], used: Array) -> dict[str, Array]:
    values = np.array(predictions, dtype=np.float64)
    return {
        "mean": values.mean(axis=0, where=used),
        "std": values.std(axis=0, ddof=1, where=used),
        "min": values.min(axis=0, where=used, initial=np.inf),
        "max": values.max(axis=0, where=used, initial=-np.inf),
    }
