"""The rows and the observed rate of each node, as table columns and as text."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._rates import leaf_intervals
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._text import format_number

#: An interval that is wider than this says nothing about a rate.
_NO_KNOWLEDGE = 0.9


def rate_columns(
    nodes: Nodes, positions: Any, *, fresh: bool = False
) -> dict[str, Array]:
    """Tabulate the observed rate or mean of some nodes, with its 95% interval.

    The rate is that of the rarer of two classes, and of the node's label among more.
    It is NaN where it is unknown. ``fresh`` rows are not those that the tree grew on.
    """
    positions = np.asarray(positions, dtype=np.intp)
    classes = rated_classes(nodes, positions)
    table = {} if nodes.classes is None else {"rate_of": nodes.classes[classes]}
    numbers = list(np.full((3, len(positions)), np.nan))
    if nodes.observed is not None and nodes.n_effective is not None:
        arrays = nodes.observed, *leaf_intervals(nodes, fresh=fresh)
        numbers = [array[positions, classes] for array in arrays]
    return table | dict(zip(("rate", "rate_low", "rate_high"), numbers, strict=True))


def rated_classes(nodes: Nodes, positions: Array) -> Array:
    """Choose the column of ``nodes.observed`` to show for each of some nodes."""
    if nodes.classes is None:
        return np.zeros_like(positions)
    if len(nodes.classes) != 2:
        return nodes.value[positions]
    return np.full(len(positions), int(not _first_is_rarer(nodes)))


def _first_is_rarer(nodes: Nodes) -> bool:
    """Compare two classes, and see through weights that even them out."""
    shares = nodes.probabilities if nodes.observed is None else nodes.observed
    if shares is None:
        return False
    first, second = shares[0]
    factors = nodes.learner.get("class_weight")
    is_raw_output = nodes.observed is None and "calibration" not in nodes.learner
    if is_raw_output and isinstance(factors, list) and len(factors) == 2:
        first, second = first * factors[1], second * factors[0]
    if math.isclose(first, second) and nodes.n_rows is not None:
        # The leaves of the rarer class reach their weight with fewer rows.
        first, second = nodes.n_rows[nodes.leaves] @ np.nan_to_num(shares[nodes.leaves])
    return bool(first < second and not math.isclose(first, second))


def share_text(share: float) -> str:
    """Write a rate, with as many decimals as tell it from none and from all."""
    distance = 100 * min(share, 1 - share)
    if distance < 1e-9:
        return f"{share:.0%}"
    return f"{share:.{max(1, 1 - math.floor(math.log10(distance)))}%}"


def class_text(label: Any) -> str:
    """Write a label so that it can follow a rate."""
    return label if isinstance(label, str) else f"class {label}"


def rate_texts(nodes: Nodes, positions: Any, *, fresh: bool = False) -> list[str]:
    """Write :func:`rate_columns` as "9.1% bad [6.2%, 13.0%]", and "" where unknown."""
    return write_rates(rate_columns(nodes, positions, fresh=fresh))


def write_rates(table: Mapping[str, Any]) -> list[str]:
    """Write the columns of :func:`rate_columns`, from any table that has them."""
    texts = []
    ends = zip(table["rate"], table["rate_low"], table["rate_high"], strict=True)
    for place, (rate, low, high) in enumerate(ends):
        if np.isnan(rate):
            texts.append("")
        elif "rate_of" not in table:
            mean, *limits = _to_the_digits_that_matter(rate, low, high)
            texts.append(f"mean {mean} [{', '.join(limits)}]")
        else:
            label = class_text(table["rate_of"][place])
            # An end that is next to 0 or 1 has no digit that matters.
            near = (high - low) / 1000
            limits = [share_text(low * (low > near)), share_text(high)]
            limits[1] = "100%" if 1 - high < near else limits[1]
            limits = ["too few rows"] if high - low > _NO_KNOWLEDGE else limits
            texts.append(f"{share_text(rate)} {label} [{', '.join(limits)}]")
    return texts


def _to_the_digits_that_matter(mean: float, low: float, high: float) -> list[str]:
    """Write a mean and its interval so that the interval's width has two digits."""
    if not 1e-6 < high - low < 1e15:
        return [format_number(one) for one in (mean, low, high)]
    decimals = max(0, 1 - math.floor(math.log10(high - low)))
    return [f"{round(one, decimals) + 0.0:.{decimals}f}" for one in (mean, low, high)]


def leaf_notes(nodes: Nodes) -> list[str]:
    """Say of each leaf how many rows or how much weight it has, and their rate."""
    notes, rates = [], rate_texts(nodes, nodes.leaves)
    # Where rows were counted without the weights, those may be of other rows.
    is_unweighted = (
        "class_weight" not in nodes.learner
        and nodes.n_rows is not None
        and nodes.n_effective is not None
        and np.array_equal(nodes.n_effective, nodes.n_rows)
    )
    for leaf, rate in zip(nodes.leaves.tolist(), rates, strict=True):
        weight = _amount(nodes.weight[leaf])
        sizes = [f"{'training ' * is_unweighted}weight {weight}"]
        if nodes.n_rows is not None:
            rows = _amount(nodes.n_rows[leaf])
            sizes *= rows != weight
            rows = _amount(round(nodes.n_rows[leaf]))  # updates count old rows in part
            sizes = [f"{rows} row{'s' * (rows != '1')}", *sizes]
        notes.append("; ".join(filter(None, [", ".join(sizes), rate])))
    return notes


def _amount(number: float) -> str:
    return format_number(round(number, 2) or number)
