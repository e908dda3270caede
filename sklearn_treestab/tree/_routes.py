"""Routes that depend on the type of the rows.

The same number takes another side in float32 arithmetic than in float64, an imputer
fills NaN but not None, and XGBoost tells a 0 from an entry that a sparse matrix leaves
out. Such a split holds a table with one :class:`Route` for each form of rows that
differs, and the door picks one.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

#: Stand where a branch would: no branch at all; every branch in part, as in C4.5; and,
#: for a sentinel, whichever branch missing values take.
NO_ROUTE, BLEND, AS_MISSING = -1, -2, -3


class Form(NamedTuple):
    """How rows are held, as far as that changes what a model makes of them."""

    #: "float64", "float32", "integer" or "widened".
    dtype: str = "float64"
    is_sparse: bool = False

    @property
    def key(self) -> str:
        """The form's name in JSON."""
        return f"sparse {self.dtype}" if self.is_sparse else self.dtype

    @property
    def is_single(self) -> bool:
        """Whether the numbers are float32 at this point."""
        return self.dtype in ("float32", "widened")

    def pooled(self) -> Form:
        """Return the form once a step has put the columns into one array."""
        return PLAIN if self == WIDENED else self


#: The form that a tree's own arrays describe unless it was read with rows.
PLAIN = Form()
SINGLE, INTEGER, SPARSE = Form("float32"), Form("integer"), Form("float64", True)
#: A float32 column of a pandas frame. Functions take it alone and so in float32, and
#: the first step that puts it beside wider columns makes it float64.
WIDENED = Form("widened")
OTHER_FORMS = (SINGLE, WIDENED, INTEGER, SPARSE, Form("float32", True))
FORMS = {form.key: form for form in (PLAIN, *OTHER_FORMS)}


class Route(NamedTuple):
    """Where one split sends rows of one form.

    The first fields mean what they do in ``Nodes``, but a branch may be ``BLEND``.
    """

    bound: float
    sentinel: float
    sentinel_low: float
    sentinel_high: float
    floor: float
    marked: int
    #: The branch of the kind of missing value that the model was fitted on.
    missing: int
    #: The branches of NaN and of None, which not every step takes for the same.
    nan: int
    none: int
    #: Why such rows cannot be routed, if they cannot.
    refused: str = ""

    def differences(self, other: Route) -> dict[str, Any]:
        """Return the fields in which this route is not ``other``."""
        return {
            name: mine
            for name, mine, theirs in zip(self._fields, self, other, strict=True)
            if mine != theirs and (mine == mine or theirs == theirs)
        }


class Routes(NamedTuple):
    """The routes of one split, and what decides among them."""

    #: It holds ``PLAIN``, which also serves the forms that it does not hold.
    table: Mapping[Form, Route]
    #: The features whose types decide a dataframe's form; none stands for all.
    pool: tuple[int, ...] = ()
    #: Whether the first step takes those columns without making floats of them.
    keeps_type: bool = False
    #: Whether it takes a pandas frame column by column.
    apart: bool = False
    #: Whether rows have shown where missing dates or durations go.
    knows_times: bool = False

    def of(self, form: Form) -> Route:
        """Return the route of rows of one form."""
        return self.table.get(form, self.table[PLAIN])

    def edited(self, **changes: Any) -> Routes:
        """Set some fields of every route."""
        table = {form: one._replace(**changes) for form, one in self.table.items()}
        return self._replace(table=table)


class NoRouteError(ValueError):
    """A split cannot say where some rows go."""

    def __init__(self, message: str, node: int | None = None) -> None:
        super().__init__(message)
        self.node = node
