"""What a path asks of one feature, and the words that select just those values.

A comparison is never true of a missing value, so a condition takes one only by saying
``or x is missing``.
"""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._routes import NO_ROUTE
from sklearn_treestab.tree._schema import IN_UTC
from sklearn_treestab.utils._dataframes import as_category
from sklearn_treestab.utils._decimals import rounded_down, roundings

#: "uniform" writes ``<=`` and ``>`` alone. "names" spells the transformers' columns,
#: which fitted pipelines hold: it writes ``<`` and ``>=`` to get a round number.
Style: TypeAlias = Literal["uniform", "names"]

#: No two decimals of this many digits round to the same float32.
_ROUND_DIGITS = 6
#: This many digits tell any float32 from its neighbours, and 17 any float64.
_FLOAT32_DIGITS, _FLOAT64_DIGITS = 9, 17
#: Rounding reaches no further, relative to a threshold. More is the width of a bin.
_MOST_ROUNDING = 1e-4
#: A date counts its units in 64 bits.
_MOST_TICKS = 2.0**63


class Limit(NamedTuple):
    """The largest number that takes branch 0, and how far rounding reaches."""

    bound: float
    resolution: float = 0.0


class Notation(NamedTuple):
    """How to write the thresholds of one feature."""

    style: Style = "uniform"
    #: Its NumPy type, if it holds dates or durations.
    time_type: str | None = None
    #: Whether to write whole numbers.
    whole: bool = False
    #: As ``Column.codes``.
    codes: tuple[tuple[float, float], ...] = ()


_BOTTOM, _TOP = Limit(-math.inf), Limit(math.inf)


def number_text(number: float) -> str:
    """Write a float so that it reads back as itself."""
    return repr(number + 0.0).removesuffix(".0")


@lru_cache(maxsize=4096)
def written_threshold(limit: Limit, style: Style) -> tuple[float, bool]:
    """Choose the number to write, and say whether it takes branch 0 itself.

    The model cannot tell that number from its threshold, and both send every integer
    the same way. A model that does not round gets all the digits of its threshold.
    """
    bound, slack = limit
    if not math.isfinite(bound):
        return bound, True
    if slack > _MOST_ROUNDING * max(abs(bound), 1.0):
        slack = 2 * math.ulp(bound) if style == "names" else 0.0

    def stands_in(number: float, reach: float) -> bool:
        if abs(number - bound) > reach:
            return False
        last_integer = math.floor(number) if number <= bound else math.ceil(number) - 1
        # Below a power of two, the float32 numbers lie twice as close.
        is_float32 = slack == float(np.spacing(np.float32(min(abs(bound), 1e38))))
        return last_integer == math.floor(bound) and not (
            is_float32 and number < bound and np.float32(number) != np.float32(bound)
        )

    most = _FLOAT64_DIGITS if style == "names" else _ROUND_DIGITS
    for number in roundings(bound, most):
        if (number <= bound or style == "names") and stands_in(number, slack):
            return number, number <= bound
    for digits in range(_FLOAT32_DIGITS, _FLOAT64_DIGITS):
        # Half a step down lies the last float32 that takes branch 0.
        if stands_in(number := rounded_down(bound, digits), slack / 2):
            return number, True
    return bound, True


def _marker_text(marker: float) -> str:
    """Write the -999.9 of a model in float32 as the user did."""
    short = float(f"{marker:.{_ROUND_DIGITS}g}")
    with np.errstate(over="ignore"):
        return number_text(short if float(np.float32(short)) == marker else marker)


_KEYWORD = re.compile(r"(^| )(and|or|then)( |$)")
_NOT_IN_NAMES = re.compile(r"(^| )(if|is|in|not|always|[<>=!]=?)( |$)|`|^[-+.\d]+$")
_NOT_IN_LISTS = re.compile(r"[,{}|]|: |^(missing|other|yes|no)$")
_BRACKETS = re.compile(r"\([^()]*\)")


def _breaks_a_rule(text: str) -> bool:
    return (
        not text
        or text != text.strip()
        or not text.isprintable()
        or bool(_KEYWORD.search(text))
        or bool({"(", ")"} & set(_BRACKETS.sub("", text)))
    )


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def name_text(name: str, style: Style) -> str:
    """Write a feature's name, between backticks if it could be read as more."""
    if style == "names" or not (_breaks_a_rule(name) or _NOT_IN_NAMES.search(name)):
        return name
    return "`" + quoted(name)[1:-1].replace("`", "\\u0060") + "`"


def category_texts(
    shown: Sequence[Any], known: Sequence[Any], listed: bool
) -> list[str]:
    """Write categories, in double quotes where bare text could be misread.

    ``known`` are all that the reader must tell apart, such as 1 and "1".
    """
    spellings = Counter(map(str, known))

    def write(category: Any) -> str:
        text = str(category)
        awkward = _breaks_a_rule(text) or text.startswith('"') or spellings[text] > 1
        awkward = awkward or (listed and bool(_NOT_IN_LISTS.search(text)))
        return quoted(text) if awkward and isinstance(category, str) else text

    return list(map(write, shown))


@dataclass(frozen=True)
class Interval:
    """The numbers that reach a node."""

    #: Each range holds the numbers above its first limit, and up to its second.
    ranges: tuple[tuple[Limit, Limit], ...] = ((_BOTTOM, _TOP),)
    #: Numbers that mark missing values, each with whether it is in.
    markers: tuple[tuple[float, bool], ...] = ()
    takes_missing: bool = True
    #: Whether a step fills in missing values from the row's other columns.
    is_imputed: bool = False

    def narrowed(self, nodes: Nodes, node: int, branch: int) -> Interval:
        """Add the demand that a row takes ``branch`` at ``node``."""
        other = Interval.of_branch(nodes, node, branch)
        overlaps = (
            (max(low, other_low), min(high, other_high))
            for low, high in self.ranges
            for other_low, other_high in other.ranges
        )
        markers = dict(self.markers + other.markers)
        return Interval(
            tuple((low, high) for low, high in overlaps if low.bound < high.bound),
            tuple((one, self._holds(one) and other._holds(one)) for one in markers),
            self.takes_missing and other.takes_missing,
            self.is_imputed or other.is_imputed,
        )

    @staticmethod
    def of_branch(nodes: Nodes, node: int, branch: int) -> Interval:
        """Return the numbers that take one branch of one split."""
        limit = Limit(float(nodes.bound[node]), float(nodes.resolution[node]))
        missing, marker = int(nodes.missing[node]), float(nodes.sentinel[node])
        is_marked = bool(nodes.sentinel_branch[node] == branch)
        return Interval(
            ((limit, _TOP) if branch else (_BOTTOM, limit),),
            () if math.isnan(marker) else ((marker, is_marked),),
            missing == branch,
            missing == NO_ROUTE,
        )

    def _in_ranges(self, number: float) -> bool:
        return any(low.bound < number <= high.bound for low, high in self.ranges)

    def _holds(self, number: float) -> bool:
        return dict(self.markers).get(number, self._in_ranges(number))

    def describe(self, name: str, show_missing: bool, notation: Notation) -> str:
        """Put the interval in words."""
        if self.is_imputed and show_missing:
            name = f"imputed({name})"
        odd = [(m, is_in) for m, is_in in self.markers if is_in != self._in_ranges(m)]
        added = [f"{name} = {_marker_text(m)}" for m, is_in in odd if is_in]
        unless = [f"{name} != {_marker_text(m)}" for m, is_in in odd if not is_in]
        if self.ranges == ((_BOTTOM, _TOP),):
            return _all_but(name, unless, self.takes_missing, show_missing)
        options = [_inequality(name, *one, notation) for one in self.ranges]
        options += added
        if self.takes_missing and (show_missing or not options):
            options.append(f"{name} is missing")
        if unless and self.takes_missing and show_missing:
            return _either(
                name, [_both(_either(name, options[:-1]), unless), options[-1]]
            )
        return " and ".join([_either(name, options), *unless])


def _inequality(name: str, low: Limit, high: Limit, notation: Notation) -> str:
    style, time_type, whole, codes = notation

    def write(limit: Limit) -> tuple[str, bool]:
        if time_type is not None and abs(limit.bound) < _MOST_TICKS:
            count = np.array(math.floor(limit.bound), np.int64)
            text = as_category(count.view(time_type.removesuffix(IN_UTC))[()])
            if time_type.endswith(IN_UTC):
                text += " 00:00:00" * (" " not in text) + IN_UTC
            return text, True
        if whole and math.isfinite(limit.bound):
            return number_text(float(math.floor(limit.bound))), True
        number, is_below = written_threshold(limit, style)
        return number_text(number), is_below

    (start, start_is_out), (end, end_is_in) = write(low), write(high)
    upper = f"{name} {'<=' if end_is_in else '<'} {end}"
    if low.bound == -math.inf:
        text = upper
    elif high.bound == math.inf:
        text = f"{name} {'>' if start_is_out else '>='} {start}"
    else:
        text = f"{start} {'<' if start_is_out else '<='} {upper}"
    for code, bound in codes:
        if low.bound < code <= high.bound and bound in (low.bound, high.bound):
            return f"{text} (only {_marker_text(code)} in these rows)"
    return text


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
        return Subset(
            tuple(category for category in is_in if is_in[category]),
            tuple(category for category in is_in if not is_in[category]),
            self.takes_unseen and unseen == branch,
            self.takes_missing and nodes.missing[node] == branch,
        )

    def describe(
        self, name: str, show_missing: bool, style: Style, closed: bool = False
    ) -> str:
        """Put the subset in words: by what it excludes, if unseen categories are in.

        If it is ``closed``, no row has any, and the shorter list will do.
        """
        is_short = closed and 0 < len(self.inside) <= len(self.outside)
        if self.takes_unseen and not is_short:
            unless = self._membership(name, self.outside, "!=", "not in", style)
            return _all_but(name, unless, self.takes_missing, show_missing)
        options = self._membership(name, self.inside, "=", "in", style)
        if self.takes_missing and (show_missing or not options):
            options.append(f"{name} is missing")
        return _either(name, options)

    def _membership(
        self, name: str, shown: tuple[Any, ...], one: str, many: str, style: Style
    ) -> list[str]:
        listed = len(shown) > 1 or style != "names"
        texts = category_texts(shown, self.inside + self.outside, listed)
        if len(texts) > 1:
            return [f"{name} {many} {{{', '.join(texts)}}}"]
        return [f"{name} {one} {text}" for text in texts]


def _either(name: str, options: list[str]) -> str:
    if len(options) > 1:
        return f"({' or '.join(options)})"
    return options[0] if options else f"{name} has no possible value"


def _both(first: str, others: list[str]) -> str:
    return f"({' and '.join([first, *others])})" if others else first


def _all_but(name: str, unless: list[str], takes_missing: bool, show: bool) -> str:
    """Describe every value but a few. Readers differ on ``!=`` for a missing one."""
    if not unless:
        return f"{name} {'has any value' if takes_missing else 'is not missing'}"
    if show and takes_missing:
        return _either(name, [_both(unless[0], unless[1:]), f"{name} is missing"])
    return " and ".join([*unless, f"{name} is not missing"] if show else unless)
