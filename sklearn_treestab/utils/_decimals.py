"""Short decimals, for thresholds that people read."""

from __future__ import annotations

from collections.abc import Iterator
from decimal import ROUND_FLOOR, Context, Decimal


def roundings(number: float, most: int = 17) -> Iterator[float]:
    """Yield a number with no significant digit, then one, and so on up to ``most``."""
    yield 0.0
    for digits in range(most):
        yield float(f"{number:.{digits}e}")


def rounded_down(number: float, digits: int) -> float:
    """Drop all but some significant digits, towards minus infinity."""
    return float(Context(digits, ROUND_FLOOR).plus(Decimal(repr(number))))


def short_number_between(low: float, high: float) -> float:
    """Return the number of the fewest digits in the middle half of an interval."""
    middle, reach = low / 2 + high / 2, high / 4 - low / 4
    fits = (x for x in roundings(middle) if abs(x - middle) <= reach and x < high)
    return next(fits, low)
