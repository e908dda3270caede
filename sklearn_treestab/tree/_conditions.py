"""What a path through a tree asks of one feature, and how to say it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from sklearn_treestab.tree._nodes import Nodes


def shortest_cut(bound: float, resolution: float) -> tuple[str, bool]:
    """Write a cut briefly, and say whether the number written takes branch 0.

    The text is the shortest one that lies within the model's own rounding of the
    cut, and that sends every integer the same way as the model does.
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


def format_number(value: float) -> str:
    """Write a prediction or a weight with about six significant digits."""
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"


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
        cut = float(nodes.bound[node]), float(nodes.resolution[node])
        sentinel = float(nodes.sentinel[node])
        return Interval(
            max(self.low, cut) if branch else self.low,
            self.high if branch else min(self.high, cut),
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
        low, low_is_out = shortest_cut(*self.low)
        high, high_is_in = shortest_cut(*self.high)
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
    """Return the condition that demands nothing, of the kind that ``node`` tests."""
    return Subset() if node in nodes.branches else Interval()


def _membership(name: str, categories: tuple[Any, ...], one: str, many: str) -> str:
    if len(categories) == 1:
        return f"{name} {one} {categories[0]}"
    return f"{name} {many} {{{', '.join(map(str, categories))}}}"


def _or_missing(text: str, name: str, wanted: bool) -> str:
    return f"({text} or {name} is missing)" if wanted else text
