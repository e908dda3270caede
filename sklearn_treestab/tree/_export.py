"""Trees as text: what a path asks of each feature, and how to say it."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.utils._text import format_number

_MAX_INDENT = 32


def shortest_threshold(bound: float, resolution: float) -> tuple[str, bool]:
    """Write a threshold briefly, and say whether the number written takes branch 0.

    The text is the shortest one that lies within the model's own rounding of the
    threshold, and that sends every integer the same way as the model does.
    """
    if not math.isfinite(bound):
        return str(bound), True
    slack = max(resolution, 2 * math.ulp(bound))
    for short in (0.0, *(float(f"{bound:.{digits}e}") for digits in range(17))):
        inclusive = short <= bound
        last_integer = math.floor(short) if inclusive else math.ceil(short) - 1
        if abs(short - bound) <= slack and last_integer == math.floor(bound):
            break
    return repr(short).removesuffix(".0"), inclusive


def format_prediction(nodes: Nodes, node: int) -> str:
    """Write what a node predicts."""
    prediction: Any = nodes.predictions(node)
    return format_number(prediction) if nodes.classes is None else str(prediction)


@dataclass(frozen=True)
class Interval:
    """The numbers above ``low`` and up to ``high``, each a (bound, resolution)."""

    low: tuple[float, float] = (-math.inf, 0.0)
    high: tuple[float, float] = (math.inf, 0.0)
    takes_missing: bool = True
    sentinel: float = math.nan

    def narrowed(self, nodes: Nodes, node: int, branch: int) -> Interval:
        """Add the demand that a row takes ``branch`` at ``node``."""
        threshold = float(nodes.bound[node]), float(nodes.resolution[node])
        sentinel = float(nodes.sentinel[node])
        return Interval(
            max(self.low, threshold) if branch else self.low,
            self.high if branch else min(self.high, threshold),
            self.takes_missing and nodes.missing[node] == branch,
            self.sentinel if math.isnan(sentinel) else sentinel,
        )

    def describe(self, name: str, show_missing: bool) -> str:
        """Put the interval in words."""
        low, high = self.low[0], self.high[0]
        marked = not math.isnan(self.sentinel)
        marker = repr(self.sentinel).removesuffix(".0")
        if low >= high:
            if not self.takes_missing:
                return f"{name} has no possible value"
            return f"{name} = {marker}" if marked else f"{name} is missing"
        text = self._inequality(name)
        if text is None:
            if self.takes_missing:
                return f"{name} has any value"
            return f"{name} != {marker}" if marked else f"{name} is not missing"
        if not marked:
            return _or_missing(text, name, self.takes_missing and show_missing)
        if self.takes_missing == (low < self.sentinel <= high):
            return text
        if self.takes_missing:
            return f"({text} or {name} = {marker})"
        return f"{text} and {name} != {marker}"

    def _inequality(self, name: str) -> str | None:
        low, low_is_out = shortest_threshold(*self.low)
        high, high_is_in = shortest_threshold(*self.high)
        upper = f"{name} {'<=' if high_is_in else '<'} {high}"
        if self.low[0] == -math.inf:
            return None if self.high[0] == math.inf else upper
        if self.high[0] == math.inf:
            return f"{name} {'>' if low_is_out else '>='} {low}"
        return f"{low} {'<' if low_is_out else '<='} {upper}"


@dataclass(frozen=True)
class Subset:
    """Known categories that are in or out, and whether all others are in."""

    inside: tuple[Any, ...] = ()
    outside: tuple[Any, ...] = ()
    takes_unseen: bool = True
    takes_missing: bool = True

    def narrowed(self, nodes: Nodes, node: int, branch: int) -> Subset:
        """Add the demand that a row takes ``branch`` at ``node``."""
        goes = {
            category: position
            for position, group in enumerate(nodes.branches[node])
            for category in group
        }
        unseen = nodes.unseen[node]
        was_in = dict.fromkeys(self.inside, True) | dict.fromkeys(self.outside, False)
        is_in = {
            category: was_in.get(category, self.takes_unseen)
            and goes.get(category, unseen) == branch
            for category in (*was_in, *goes)
        }
        return replace(
            self,
            inside=tuple(category for category in is_in if is_in[category]),
            outside=tuple(category for category in is_in if not is_in[category]),
            takes_unseen=self.takes_unseen and unseen == branch,
            takes_missing=self.takes_missing and nodes.missing[node] == branch,
        )

    def describe(self, name: str, show_missing: bool) -> str:
        """Put the subset in words, by what it excludes where that is shorter."""
        if self.takes_unseen and not 0 < len(self.inside) <= len(self.outside):
            if not self.outside:
                state = "has any value" if self.takes_missing else "is not missing"
                return f"{name} {state}"
            text = _membership(name, self.outside, "!=", "not in")
            if show_missing and not self.takes_missing:
                return f"{text} and {name} is not missing"
        elif self.inside:
            text = _membership(name, self.inside, "=", "in")
        else:
            state = "is missing" if self.takes_missing else "has no possible value"
            return f"{name} {state}"
        return _or_missing(text, name, self.takes_missing and show_missing)


def any_value(nodes: Nodes, node: int) -> Interval | Subset:
    """Return the condition that demands nothing, of the kind that ``node`` splits."""
    return Subset() if node in nodes.branches else Interval()


def _membership(name: str, categories: tuple[Any, ...], one: str, many: str) -> str:
    if len(categories) == 1:
        return f"{name} {one} {categories[0]}"
    return f"{name} {many} {{{', '.join(map(str, categories))}}}"


def _or_missing(text: str, name: str, wanted: bool) -> str:
    return f"({text} or {name} is missing)" if wanted else text


#: One condition per (feature, whether it is split as a category).
Box: TypeAlias = dict[tuple[int, bool], Interval | Subset]


def leaf_boxes(nodes: Nodes) -> Iterator[Box]:
    """Yield each leaf's merged conditions, from left to right."""
    stack: list[tuple[int, Box]] = [(0, {})]
    while stack:
        node, box = stack.pop()
        if nodes.feature[node] == LEAF:
            yield box
            continue
        key = int(nodes.feature[node]), node in nodes.branches
        before = box.get(key) or any_value(nodes, node)
        for branch, child in reversed(list(enumerate(nodes.children(node).tolist()))):
            stack.append((child, box | {key: before.narrowed(nodes, node, branch)}))


def leaf_conditions(
    nodes: Nodes, features_with_missing: Collection[int] | None = None
) -> list[str]:
    """Describe each leaf's region, with the given features' missing values."""
    features_with_missing = (
        nodes.features_with_missing
        if features_with_missing is None
        else features_with_missing
    )
    # Leaves share most of their conditions with their neighbours.
    written: dict[tuple[int, Interval | Subset], str] = {}

    def write(feature: int, condition: Interval | Subset) -> str:
        if (feature, condition) not in written:
            name = nodes.feature_names[feature]
            written[feature, condition] = condition.describe(
                name, feature in features_with_missing
            )
        return written[feature, condition]

    return [
        " and ".join(write(key[0], condition) for key, condition in box.items())
        or "always"
        for box in leaf_boxes(nodes)
    ]


def branch_text(nodes: Nodes, node: int, branch: int) -> str:
    """Describe the rows that take one branch of one split."""
    feature = nodes.feature[node]
    condition = any_value(nodes, node).narrowed(nodes, node, branch)
    return condition.describe(
        nodes.feature_names[feature], feature in nodes.features_with_missing
    )


def indent(depth: int) -> str:
    """Indent a line. Very deep lines state their depth, so text stays linear."""
    if depth <= _MAX_INDENT:
        return "|   " * depth
    return "|   " * _MAX_INDENT + f"[{depth}] "


def outline(nodes: Nodes) -> str:
    """Write the tree with one line per branch."""

    def leaf(node: int) -> str:
        weight = format_number(round(nodes.weight[node], 2) or nodes.weight[node])
        return f": {format_prediction(nodes, node)} ({weight})"

    if len(nodes) == 1:
        return "always" + leaf(0)
    return "\n".join(
        indent(nodes.depths[node] - 1)
        + branch_text(nodes, int(nodes.parent[node]), nodes.branch[node])
        + (leaf(node) if nodes.feature[node] == LEAF else "")
        for node in range(1, len(nodes))
    )
