"""Names, values and tests of one column, spelled so that an engine reads them exactly.

A test is true for the rows that it describes, and false or NULL for all others.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._predict import category_codes
from sklearn_treestab.tree._schema import IN_UTC

try:
    from sqlglot import exp
except ImportError as error:
    raise ImportError(
        "to_sql needs sqlglot, which is the 'sql' extra of sklearn-treestab. Install "
        "it with: pip install sqlglot."
    ) from error

#: By dialect, a column's exact text, whatever its collation, padding or enum type.
_AS_TEXT = {
    "sqlite": "CAST({0} AS TEXT) COLLATE BINARY",
    "duckdb": 'CAST({0} AS TEXT) COLLATE "binary"',
    "postgres": 'CASE WHEN {0} IS NOT NULL THEN CONCAT({0}) END COLLATE "C"',
    "spark": "CAST({0} AS STRING)",
}
DIALECTS = tuple(_AS_TEXT)
#: SQLite's dates are text in several spellings, and its functions round to
#: milliseconds. This is the time in UTC, with nine decimals.
_SQLITE_TIME = (
    "(DATETIME(SUBSTR({0}, 1, 19) || LTRIM(SUBSTR({0}, 20), '.0123456789')) "
    "|| SUBSTR(PRINTF('%.9f', CAST('0' || SUBSTR({0}, 20) AS REAL)), 2))"
)
_NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}
#: How a tree stores dates and durations that are categories.
_DATE = re.compile(r"(\d{4}-\d\d-\d\d(?: \d\d:\d\d:\d\d)?)(?:\.(\d{1,9}))?(\+00:00)?")
_DURATION = re.compile(r"-?(\d+ days?|(\d+ days? )?\d\d?:\d\d:\d\d(\.\d+)?)")
_EPOCH = datetime(1970, 1, 1)
_READ_WITH_ROWS = "Read the tree with rows, as in as_tree(model, X)."


def quoted(name: str, dialect: str) -> str:
    """Write the name of a column."""
    if not name or "\0" in name or (dialect == "spark" and "${" in name):
        raise ValueError(
            f"{name!r} cannot be a column's name in {dialect}. Give that feature "
            "another name through columns."
        )
    # SQLite takes an unknown name in double quotes for text, and one in backticks not.
    quotes = "mysql" if dialect == "sqlite" else dialect
    return exp.to_identifier(name, quoted=True).sql(quotes)


def literal(value: Any, dialect: str) -> str:
    """Write a text, a boolean, an integer or a double."""
    if isinstance(value, float):
        return _double(value, dialect)
    if not isinstance(value, str):
        return str(value).upper()
    if "\0" in value:
        raise ValueError(
            f"SQL cannot hold the NUL character in {value!r}. Remove it, and fit again."
        )
    # Spark replaces ${name} with a setting, even in quotes.
    parts = re.split(r"(?<=\$)(?=\{)", value) if dialect == "spark" else [value]
    return " || ".join(exp.Literal.string(part).sql(dialect) for part in parts)


def _double(number: float, dialect: str) -> str:
    if math.isnan(number):
        return "NULL"
    if math.isinf(number):
        sign = "-" * (number < 0)
        if dialect == "sqlite":
            return f"{sign}9e999"
        return _cast(f"{sign}Infinity", "DOUBLE", dialect)
    digits = repr(number)
    if dialect == "sqlite" and Decimal(digits) != number:
        # Its parser can miss by one bit: on the shortest digits, and on tiny numbers.
        if abs(number) < 1e-250:
            return f"({_double(number * 2.0**500, dialect)} / {2.0**500:.18g})"
        digits = f"{number:.18g}"
    if dialect == "postgres":
        return _cast(digits, "DOUBLE", dialect)
    return digits if "e" in digits else f"{digits}e0"  # or it would be a decimal


def _cast(text: str, kind: str, dialect: str) -> str:
    return exp.cast(exp.Literal.string(text), exp.DataType.Type[kind]).sql(dialect)


class NumberColumn:
    """Writes tests of a column of numbers, and is the base of the other kinds."""

    def __init__(self, name: str, dialect: str, dtype: str) -> None:
        self.name, self.dialect, self.dtype = name, dialect, dtype
        #: What is compared with thresholds, and is NULL where a value is missing.
        self.value = name
        #: What is compared with categories.
        self.key = name
        #: The test for a value of another type, which only SQLite lets in.
        self.mistyped = f"TYPEOF({name}) IN ('text', 'blob')"
        if dialect != "sqlite" and dtype == "boolean":
            self.value = self.key = f"CAST({name} AS INTEGER)"
        elif dialect != "sqlite":  # NaN is greater than all numbers there
            # The cast lets booleans in. Spark's would turn a date into seconds.
            number = f"CAST({name} AS DOUBLE)" if dialect == "duckdb" else name
            self.value = f"NULLIF({number}, {_cast('NaN', 'DOUBLE', dialect)})"

    @property
    def missing(self) -> str:
        return f"{self.value} IS NULL"

    def compare(self, sign: str, number: float) -> str:
        """Test the value, as a float64, against a number."""
        is_long = self.dialect == "sqlite" and 2**53 <= abs(number) < math.inf
        value = f"CAST({self.value} AS REAL)" if is_long else self.value
        return f"{value} {sign} {literal(number, self.dialect)}"

    def among(self, literals: list[str]) -> str:
        """Test for some categories."""
        return f"{self.key} IN ({', '.join(literals)})"

    def outside(self, literals: list[str]) -> str:
        """Test for any value but some categories."""
        tests = [f"{self.key} NOT IN ({', '.join(literals)})"] * bool(literals)
        if not literals or self.key != self.value:
            tests.append(f"{self.value} IS NOT NULL")
        return " AND ".join(tests)

    def spell(self, categories: list[Any]) -> dict[str, Any]:
        """Map each value of this column that finds a category, as SQL, to it."""
        numbers: list[Any] = [False, True] * (self.dtype == "boolean")
        for one in categories * (not numbers):
            with suppress(ValueError):  # the number 2 also finds the category "2"
                is_whole = isinstance(one, int) or str(one).lstrip("-").isdigit()
                number = int(one) if is_whole else float(one)
                is_float = self.dtype.startswith("float") or number % 1 != 0
                numbers.append(float(number) if is_float else int(number))
        codes = {one: code for code, one in enumerate(categories)}
        found = category_codes(np.array(numbers, object), codes)
        return {
            literal(number + 0, self.dialect): categories[int(code)]
            for number, code in zip(numbers, found, strict=True)
            if code < len(categories)
        }


class TextColumn(NumberColumn):
    def __init__(self, name: str, dialect: str, dtype: str) -> None:
        super().__init__(name, dialect, dtype)
        self.value = self.key = _AS_TEXT[dialect].format(name)
        self.mistyped = ""

    @property
    def missing(self) -> str:
        return f"{self.name} IS NULL"

    def spell(self, categories: list[Any]) -> dict[str, Any]:
        return {literal(one, self.dialect): one for one in categories}


class TimeColumn(NumberColumn):
    """A model reads a date as the count of its unit since 1970, in UTC."""

    def __init__(self, name: str, dialect: str, dtype: str) -> None:
        super().__init__(name, dialect, dtype)
        self.value = self.key = (
            _SQLITE_TIME.format(name) if dialect == "sqlite" else name
        )
        self.mistyped = (
            f"TYPEOF({name}) NOT IN ('text', 'null') "
            f"OR {name} IS NOT NULL AND DATETIME({name}) IS NULL"
        )
        self.unit = _NANOSECONDS[re.split(r"[][]", dtype)[1]]
        self.is_zoned = dtype.endswith(IN_UTC)
        has_nanoseconds = dialect == "sqlite" or (
            dialect == "duckdb" and not self.is_zoned
        )
        #: The engine's finest step, in nanoseconds.
        self.step = 1 if has_nanoseconds else 1000

    @property
    def missing(self) -> str:
        return f"{self.name} IS NULL"

    def compare(self, sign: str, number: float) -> str:
        is_below = sign.startswith("<")
        last = number if sign in ("<=", ">") else math.nextafter(number, -math.inf)
        with suppress(OverflowError):
            # The first count that is greater as a float, which may skip integers.
            count = math.floor(last) + 1
            if abs(last) >= 2**53:
                count = (int(last) + int(math.nextafter(last, math.inf))) // 2
                count += float(count) <= last
            if abs(count) < 2**63:
                first = self._time(-(-count * self.unit // self.step) * self.step)
                return f"{self.value} {'<' if is_below else '>='} {first}"
        return f"{self.name} IS NOT NULL" if is_below == (last > 0) else "1 = 0"

    def spell(self, categories: list[Any]) -> dict[str, Any]:
        found = {}
        for one in categories:
            if not isinstance(one, str):  # it reached an encoder as a count
                found[int(one) * self.unit] = one
            elif match := _DATE.fullmatch(one):
                since = datetime.fromisoformat(match[1]) - _EPOCH
                rest = int((match[2] or "").ljust(9, "0"))
                found[since // timedelta(seconds=1) * 10**9 + rest] = one
        return {self._time(at): found[at] for at in found if not at % self.step}

    def _time(self, nanoseconds: int) -> str:
        seconds, rest = divmod(nanoseconds, 10**9)
        text = f"{(_EPOCH + timedelta(seconds=seconds)).isoformat(' ')}.{rest:09}"
        if self.dialect == "sqlite":
            return literal(text, self.dialect)
        if rest % 1000:
            return _cast(text, "TIMESTAMP_NS", self.dialect)
        text = text[:-3].removesuffix(".000000")
        if self.is_zoned:
            return _cast(text + IN_UTC, "TIMESTAMPTZ", self.dialect)
        naive = "TIMESTAMPNTZ" if self.dialect == "spark" else "TIMESTAMP"
        return _cast(text, naive, self.dialect)


def column_for(
    nodes: Nodes, feature: int, listed: list[Any], name: str, dialect: str
) -> NumberColumn:
    """Return the writer of a feature's tests, given its ``listed`` categories."""

    def refusal(cause: str) -> ValueError:
        return ValueError(
            f"Column {nodes.feature_names[feature]!r} cannot be read exactly in SQL: "
            f"{cause}"
        )

    column = nodes.schema.columns[feature]
    dtype, known = column.dtype, [*listed, *column.categories]
    has_threshold = not np.isnan(nodes.threshold[nodes.feature == feature]).all()
    if dtype is None and column.rivals:
        raise refusal(f"it may hold categories or their codes. {_READ_WITH_ROWS}")
    if dtype in (None, "other"):
        dtype = _implied_type(known, dtype, has_threshold or column.kind == "number")
    if dtype is None:
        raise refusal(f"the model does not show its type. {_READ_WITH_ROWS}")
    name = quoted(name, dialect)
    if re.match(rf"datetime64\[({'|'.join(_NANOSECONDS)})\]", dtype):
        return TimeColumn(name, dialect, dtype)
    if dtype == "other" or "[" in dtype:
        raise refusal(
            "engines have no common type for values like its own, such as durations. "
            "Fit on numbers, text or timestamps."
        )
    if dtype == "text":
        if has_threshold or not all(isinstance(one, str) for one in listed):
            raise refusal("it holds both text and numbers. Fit on one of them.")
        return TextColumn(name, dialect, dtype)
    if any(_is_rounded(one, dtype) for one in listed):
        raise refusal("its codes are too long for a float. Fit on them as text.")
    return NumberColumn(name, dialect, dtype)


def _implied_type(known: Iterable[Any], dtype: Any, is_number: bool) -> str | None:
    """Tell a column's type from its categories, where rows have not named it."""
    kinds = set(map(type, known))
    if kinds == {bool}:
        return "boolean"
    if is_number or (kinds and str not in kinds):
        return "float64" if float in kinds else "integer"
    texts = [one for one in known if isinstance(one, str)]
    dates = [match for one in texts if (match := _DATE.fullmatch(one))]
    if dtype == "other":
        zone = IN_UTC * any(match[3] for match in dates)
        return f"datetime64[us]{zone}" if dates else "other"
    # Dates and durations are stored as text, so such text may stand for either.
    is_unclear = dates or any(map(_DURATION.fullmatch, texts))
    return "text" if kinds == {str} and not is_unclear else None


def _is_rounded(category: Any, dtype: str) -> bool:
    """Say whether a category could be taken for its neighbour."""
    is_exact = isinstance(category, int) and dtype == "integer"
    limit = 2**63 if is_exact else 2**53
    return not isinstance(category, str) and limit <= abs(category) < math.inf
