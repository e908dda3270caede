"""A tree as one SQL expression.

sqlglot writes all that comes from the user: names, text and casts. The rest is CASE
and arithmetic, in which each subtree stands once, so the size is linear in the tree's.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sklearn_treestab.tree._export._sql_columns import (
    DIALECTS,
    NumberColumn,
    TimeColumn,
    column_for,
    literal,
)
from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.tree._predict import TIE
from sklearn_treestab.tree._routes import AS_MISSING, BLEND, NO_ROUTE, Form, Route
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import as_category
from sklearn_treestab.utils._validation import ParameterError, check_choice

#: SQLite's parser holds 100 open symbols before version 3.46, and a query needs some.
_SQLITE_STACK = 78
#: The most arguments of a function in SQLite before version 3.48.
_SQLITE_ARGUMENTS = 127
#: Mixes nest as the tree does, and the parsers of the other engines recurse.
_DEEPEST_MIX = 100
#: By dialect: how to name some sums and use them in a body, how to write one, and how
#: the body calls it. The fields of the last two are its place from 0 and from 1.
_WITH_SUMS = {
    "sqlite": ("(SELECT {body} FROM (SELECT {sums}) AS mix)", " AS p{0}", "mix.p{0}"),
    "postgres": (
        "(SELECT {body} FROM (SELECT {sums} OFFSET 0) AS mix)",
        *(" AS p{0}", "mix.p{0}"),
    ),
    "duckdb": ("([{body} FOR mix IN [[{sums}]]])[1]", "", "mix[{1}]"),
    "spark": ("TRANSFORM(ARRAY(ARRAY({sums})), mix -> {body})[0]", "", "mix[{0}]"),
}


def write_sql(nodes: Nodes, dialect: str, output: str, label: Any, columns: Any) -> str:
    """Do the work of :meth:`Tree.to_sql`."""
    if not isinstance(dialect, str) or dialect not in DIALECTS:
        raise ParameterError(
            f"dialect must be one of {list(DIALECTS)}; got {dialect!r}. Other engines "
            "are not verified: MySQL and SQL Server, for instance, ignore letter case "
            "or trailing spaces in categories."
        )
    check_choice(output, "output", "leaf", "prediction", "probability", "rate")
    position = _position_of(nodes, output, label)
    values = _outputs(nodes, output, position)
    mixes = (
        output in ("prediction", "probability")
        and nodes.probabilities is not None
        and nodes.blends is not None
    )
    writer = _Writer(nodes, dialect, _names(nodes, columns, dialect), mixes)
    sql = writer.walk(values)
    # A calibrated mix is refused by predict, and so stays NULL.
    if mixes and "calibration" not in nodes.learner:
        mixed = writer.mix(position if output == "probability" else None)
        sql = f"COALESCE({sql}, {mixed})"
    mistyped = [one.mistyped for one in writer.columns.values() if one.mistyped]
    if dialect == "sqlite" and mistyped:
        refusals = "".join(f"\n  WHEN {test} THEN NULL" for test in mistyped)
        rest = f"\n  ELSE {sql}\nEND" if sql[:4] != "CASE" else sql[4:]
        sql = f"CASE{refusals}{rest}"
    return sql


def _position_of(nodes: Nodes, output: str, label: Any) -> int:
    """Return the column of the probabilities or the rates that is asked for."""
    if nodes.classes is None and output == "probability":
        raise ValueError(
            "A regression tree has no probabilities. Use output='prediction'."
        )
    if nodes.classes is None or output in ("leaf", "prediction"):
        if label is not None:
            raise ValueError(
                "label picks the class of output='probability' or 'rate' in a "
                "classification tree. Leave it out here."
            )
        return 0
    classes = list(map(as_category, nodes.classes))
    if label is None and len(classes) == 2:
        return 1
    if label is None or as_category(label) not in classes:
        raise ParameterError.of("label", f"one of the classes {classes[:20]}", label)
    return classes.index(as_category(label))


def _outputs(nodes: Nodes, output: str, position: int) -> Array:
    """Return what each node gives as a leaf."""
    if output == "leaf":
        return nodes.ids
    if output == "prediction":
        return nodes.predictions(slice(None))
    table = nodes.observed if output == "rate" else nodes.probabilities
    if table is None:
        what = "observed rates" if output == "rate" else "probabilities"
        raise ValueError(
            f"output={output!r} needs {what}, and this tree holds none. Read it from "
            "its model with the training rows, as in as_tree(model, X, y)."
        )
    return table[:, position]


def _names(nodes: Nodes, columns: Any, dialect: str) -> list[str]:
    """Return the table's name for each feature."""
    columns = {} if columns is None else columns
    if not isinstance(columns, Mapping) or not all(
        isinstance(name, str) for name in columns.values()
    ):
        raise ParameterError.of("columns", "a dict from features to names", columns)
    if unknown := [key for key in columns if key not in nodes.feature_names]:
        raise ValueError(
            f"columns has the key {unknown[0]!r}, which is no feature of the tree. "
            f"Its features begin with {list(nodes.feature_names[:10])}."
        )
    names = [columns.get(name, name) for name in nodes.feature_names]
    spellings = defaultdict(set)
    for name in names:
        spellings[name if dialect == "postgres" else name.lower()].add(name)
    for feature in nodes.features_used:
        if len(alike := spellings.get(names[feature].lower(), ())) > 1:
            raise ValueError(
                f"The names {sorted(alike)} differ only in letter case, so {dialect} "
                "takes them for one column. Give one another name through columns."
            )
    return names


def _dense_route(nodes: Nodes, node: int) -> Route:
    """Return a split's own route, unless that is only for sparse rows."""
    own, routes = nodes.route_at(node), nodes.routes_at(node)
    forms = [
        form
        for form, one in routes.table.items()
        if own.differences(one).keys() <= {"missing", "nan", "none"}
    ]
    if forms and all(form.is_sparse for form in forms):
        return routes.of(Form(forms[0].dtype))
    return own


class _Writer:
    """Writes a tree for one engine. With ``mixes``, a row can take several branches."""

    def __init__(
        self, nodes: Nodes, dialect: str, names: list[str], mixes: bool
    ) -> None:
        self.nodes, self.dialect = nodes, dialect
        listed = {at: list(own) for at, own in nodes.listed_categories.items()}
        self.columns = {
            at: column_for(nodes, at, listed.get(at, []), names[at], dialect)
            for at in nodes.features_used
        }
        self._spelled = {at: self.columns[at].spell(listed[at]) for at in listed}
        heaviest = nodes.heaviest_branches()
        #: For each split, the test of each branch, of ``NO_ROUTE`` and of ``BLEND``.
        #: Refused rows may pass another test too.
        self.tests: dict[int, dict[int, str]] = {}
        for node in nodes.splits.tolist():
            cases = defaultdict(list)
            for test, branch in self._cases(node):
                is_heaviest = branch == BLEND and not mixes
                cases[int(heaviest[node]) if is_heaviest else branch].append(test)
            self.tests[node] = {key: " OR ".join(one) for key, one in cases.items()}

    def _cases(self, node: int) -> Iterator[tuple[str, int]]:
        """List tests that together cover all rows, each with its branch."""
        nodes, route = self.nodes, _dense_route(self.nodes, node)
        column, missing = self.columns[int(nodes.feature[node])], route.missing
        if node in nodes.branches:
            yield from self._category_cases(node, column)
        else:
            yield from _number_cases(column, route)
            if isinstance(column, TimeColumn) and not nodes.routes_at(node).knows_times:
                # As at the door: it may be the lowest count to the model, or NaN.
                is_known = nodes.missing[node] == int(route.bound < -(2.0**63))
                missing = missing if is_known else NO_ROUTE
        yield column.missing, missing

    def _category_cases(
        self, node: int, column: NumberColumn
    ) -> Iterator[tuple[str, int]]:
        nodes, unseen = self.nodes, self.nodes.branch_at("unseen", node)
        groups = enumerate(nodes.branches[node])
        branch_of = {one: branch for branch, group in groups for one in group}
        listed = defaultdict(list)
        for text, category in self._spelled[int(nodes.feature[node])].items():
            if (branch := branch_of.get(category, unseen)) != unseen:
                listed[branch].append(text)
        for branch, literals in listed.items():
            yield column.among(literals), branch
        yield column.outside([one for row in listed.values() for one in row]), unseen

    def _literal(self, value: Any) -> str:
        return literal(as_category(value), self.dialect)

    def _require_room(self, symbols: int) -> None:
        if self.dialect == "sqlite" and symbols > _SQLITE_STACK:
            raise ValueError(
                "This tree nests too deeply for SQLite, whose parser has a stack of "
                "100 symbols. Fit a smaller tree, or use another dialect."
            )

    def walk(self, values: Array) -> str:
        """Write the value of the one leaf that a row reaches, and else NULL.

        The branch that nests most comes last and continues its parent's CASE, so the
        nesting is at most the logarithm of the number of leaves, whatever the depth.
        """
        nodes = self.nodes
        if len(nodes) == 1:  # GROUP BY would take a bare number for a position
            return f"COALESCE({self._literal(values[0])}, NULL)"
        nesting = np.zeros(len(nodes), np.intp)
        for node in nodes.splits[::-1].tolist():
            second, first = np.sort(np.append(nesting[nodes.children(node)], 0))[-2:]
            nesting[node] = max(first, second + 1)
        self._require_room(6 * nesting[0])

        def case(node: int, indent: str) -> str:
            if nodes.feature[node] == LEAF:
                return self._literal(values[node])
            lines, inner = ["CASE"], indent + "  "
            while nodes.feature[node] != LEAF:
                tests, children = self.tests[node], nodes.children(node).tolist()
                last = max(children[::-1], key=nesting.__getitem__)
                for branch in sorted(tests):
                    if branch < 0:
                        lines.append(f"WHEN {tests[branch]} THEN NULL")
                    elif (child := children[branch]) != last:
                        lines.append(f"WHEN {tests[branch]} THEN {case(child, inner)}")
                node = last
            if len(lines) == 1:  # every row takes the last branches
                lines.append("WHEN 1 = 0 THEN NULL")
            lines.append(f"ELSE {self._literal(values[node])}")
            return f"\n{inner}".join(lines) + f"\n{indent}END"

        return case(0, "")

    def mix(self, position: int | None) -> str:
        """Write the probability of one class among a row's leaves, or their label."""
        nodes, dialect = self.nodes, self.dialect
        assert nodes.probabilities is not None
        assert nodes.classes is not None
        count = len(nodes.classes)
        if nodes.depths.max() > _DEEPEST_MIX:
            raise ValueError(
                f"SQL parsers cannot follow a mix of leaves through more than "
                f"{_DEEPEST_MIX} levels. Fit a smaller tree, or use output='leaf'."
            )
        if dialect == "sqlite" and count > _SQLITE_ARGUMENTS:
            raise ValueError(
                f"SQLite cannot compare the mixes of more than {_SQLITE_ARGUMENTS} "
                "classes. Use output='leaf', or another dialect."
            )
        whole, alias, call = _WITH_SUMS[dialect]
        sums = [self._sum(one) for one in (*nodes.probabilities.T, None)]
        *parts, refused = (call.format(at, at + 1) for at in range(count + 1))
        total = f"({' + '.join(parts)})"
        greatest = "MAX" if dialect == "sqlite" else "GREATEST"
        top = f"{greatest}({', '.join(parts)})" if count > 1 else parts[0]

        def by_winner(results: list[str]) -> str:
            """As ``settle_ties``: the first class near the top wins."""
            least = f"{top} - {self._literal(TIE)} * {total}"
            order = nodes.learner.get("class_order", range(count))
            cases = (f"WHEN {parts[at]} >= {least} THEN {results[at]}" for at in order)
            return f"CASE {' '.join(cases)} END"

        def probability(at: int) -> str:
            """The winner trades places with the class at the top."""
            own = parts[at]
            results = [
                f"CASE WHEN {own} = {top} THEN {p} ELSE {own} END" for p in parts
            ]
            results[at] = top
            return f"{by_winner(results)} / {total}"

        labels = [self._literal(one) for one in nodes.classes]
        if position is not None:
            body = probability(position)
        elif nodes.decision_threshold is None or count != 2:
            body = by_winner(labels)
        else:
            positive, least = nodes.decision_threshold
            body = (
                f"CASE WHEN {probability(positive)} >= {self._literal(float(least))} "
                f"THEN {labels[positive]} ELSE {labels[1 - positive]} END"
            )
        return whole.format(
            body=f"CASE WHEN {refused} = 0 AND {total} > 0 THEN {body} END",
            sums=",\n".join(one + alias.format(at) for at, one in enumerate(sums)),
        )

    def _sum(self, values: Array | None) -> str:
        """Add up the ``values`` of a row's leaves, each times its share of the row.

        Without values, the sum is of the shares that a split refuses.
        """
        nodes, zero = self.nodes, self._literal(0.0)
        #: The sum from each node down, unless it is 0, and the symbols that it opens.
        sums: dict[int, tuple[int, str]] = {}
        for leaf in nodes.leaves.tolist():
            if values is not None and values[leaf]:
                sums[leaf] = 0, self._literal(values[leaf])
        for node in nodes.splits[::-1].tolist():
            tests, terms = self.tests[node], []
            if values is None and NO_ROUTE in tests:
                terms.append((0, f"CASE WHEN {tests[NO_ROUTE]} THEN 1 ELSE {zero} END"))
            for branch, child in enumerate(nodes.children(node).tolist()):
                cases = [f"WHEN {tests[branch]} THEN 1"] if branch in tests else []
                if BLEND in tests and nodes.weight[child] > 0:
                    share = self._literal(nodes.weight[child] / nodes.weight[node])
                    cases.append(f"WHEN {tests[BLEND]} THEN {share}")
                if cases and child in sums:
                    symbols, below = sums.pop(child)
                    factor = f"CASE {' '.join(cases)} ELSE {zero} END"
                    terms.append((symbols, f"{below} * {factor}"))
            terms.sort(key=lambda term: -term[0])
            while terms and node not in sums:
                # Long sums go in groups, since engines limit an expression's height.
                terms = [_added(terms[at : at + 8]) for at in range(0, len(terms), 8)]
                if len(terms) == 1:
                    sums[node] = terms[0]
        symbols, text = sums.get(0, (0, zero))
        self._require_room(symbols + 20)
        return text


def _added(terms: list[tuple[int, str]]) -> tuple[int, str]:
    """Add terms, and count the symbols that are open where they nest most."""
    symbols = max(count + (3 if at else 1) for at, (count, _) in enumerate(terms))
    return symbols, "(" + "\n+ ".join(text for _, text in terms) + ")"


def _number_cases(column: NumberColumn, route: Route) -> Iterator[tuple[str, int]]:
    """List the tests of a threshold for values that are there, with their branches."""
    bound, _, low, high, floor = map(float, route[:5])
    unmarked = ""
    marked = route.missing if route.marked == AS_MISSING else route.marked
    if low <= high:
        inside = f"{column.compare('>=', low)} AND {column.compare('<=', high)}"
        unmarked = f" AND NOT ({inside})"
        yield inside, marked
    if floor > -math.inf:
        yield column.compare("<", floor) + unmarked, NO_ROUTE
    yield column.compare("<=", bound) + unmarked * (low <= bound), 0
    yield column.compare(">", bound) + unmarked * (high > bound), 1
