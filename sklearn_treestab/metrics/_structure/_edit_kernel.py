# cython: boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
"""Zhang and Shasha's ordered tree edit distance; the ``.pxd`` file holds the types.

Insertions and deletions cost 1, so the distance is n + m − the greatest *gain* of
a mapping, where a mapped pair of nodes gains 2 − its relabelling cost. The table
holds the gain of two subtrees *whose roots are mapped to each other*. Where one is
a single leaf, that is just the gain of the two roots, so only pairs of inner nodes
need a forest table. Of such a table only the rows that will be read again are kept.

Indices are not checked in the loops: the constructors derive or check them all.
"""

from __future__ import annotations

from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:  # the compiler reads this, and the interpreter does not
    from cython import nogil
globals()["nogil"] = nullcontext()


class Postorder:
    """A tree in postorder, below one extra root, from arrays in preorder.

    A negative ``code`` marks a leaf: -1 for regression, with its value in
    ``number``, and a lower one for each class. A numeric split has its feature's
    even code, and its threshold in ``number``. A categorical split has its feature's
    odd code, and its place in the table of categorical costs in ``number``.
    """

    def __init__(self, parent: Any, code: Any, number: Any, mirrored: bool) -> None:
        n = len(parent)
        if n == 0 or len(code) != n or len(number) != n:
            raise ValueError("A tree needs nodes, with a code and a number for each.")
        self._allocate(n, np.zeros((10, n + 1), np.intp))
        self._walk(parent, mirrored)
        self._rank_keyroots()
        self._label(code, number)

    def _allocate(self, n: int, block: Any) -> None:
        #: Each node's place in preorder, and the reverse.
        self.node, self.place = block[0], block[1]
        #: Each node's first leaf, and its first child (-1 at a leaf).
        self.first, self.below = block[2], block[3]
        #: How many finished subtrees wait for their parent once a node is finished.
        self.height = block[4]
        #: Each node's row in the table of gains. Leaves of one class share a row.
        self.row = block[5]
        #: The inner nodes that are not a first child, from the smallest subtree up.
        self.keyroots, self.code = block[6], block[7]
        self.scratch, self.starts = block[8], block[9]
        self.number = np.zeros(n + 1)
        self.size = n

    def _walk(self, parent: Any, mirrored: bool) -> None:
        n, sizes = self.size, self.scratch
        finished, current = 0, -1
        for node in range(n + 1):
            above = parent[node] if node < n else -1
            while current != above and current >= 0:
                self.place[current] = n - 1 - current if mirrored else finished
                sizes[current] = node - current
                finished, current = finished + 1, parent[current]
            if current != above or (0 < node < n and above < 0):
                raise ValueError("The nodes are not one tree in preorder.")
            current = node
        self.place[n], sizes[n] = n, n + 1
        for node in range(n + 1):
            self.node[self.place[node]] = node

        last = sizes  # by first leaf: the highest node so far that starts there
        for x in range(n + 1):
            self.first[x] = x + 1 - sizes[self.node[x]]
        for x in range(n + 1):
            start = self.first[x]
            self.below[x] = -1 if start == x else last[start]
            last[start] = x
            self.height[x] = self.height[start - 1] + 1 if start else 1

    def _rank_keyroots(self) -> None:
        """Sort by counting. Loops of equal length in a row are easy to predict."""
        last, starts = self.scratch, self.starts
        self.n_keyroots = self.work = self.max_height = 0
        for x in range(self.size + 1):
            self.max_height = max(self.max_height, self.height[x])
            if self.below[x] >= 0 and last[self.first[x]] == x:
                starts[x - self.first[x]] += 1
                self.work += x - self.first[x]
        for size in range(self.size + 1):
            count, starts[size] = starts[size], self.n_keyroots
            self.n_keyroots += count
        for x in range(self.size + 1):
            if self.below[x] >= 0 and last[self.first[x]] == x:
                self.keyroots[starts[x - self.first[x]]] = x
                starts[x - self.first[x]] += 1

    def _label(self, code: Any, number: Any) -> None:
        shared: dict[int, int] = {}
        self.n_rows = 0
        self.max_code, self.max_entry = -1, -1.0
        for x in range(self.size):
            kind, value = code[self.node[x]], number[self.node[x]]
            if value != value or (kind > 0 and kind & 1 and value < 0):
                raise ValueError("A node's number is NaN, or not a place in a table.")
            self.code[x], self.number[x] = kind, value
            self.max_code = max(self.max_code, kind)
            if kind > 0 and kind & 1:
                self.max_entry = max(self.max_entry, value)
            self.row[x] = self.n_rows
            if kind < -1 and self.below[x] < 0:
                self.row[x] = shared.setdefault(kind, self.n_rows)
            if self.row[x] == self.n_rows:
                self.n_rows += 1
        self.row[self.size] = self.n_rows
        self.n_rows += 1


class Costs:
    """The costs of relabelling the nodes of ``a`` as those of ``b``.

    ``spans`` holds the features' ranges by half their codes, and ``table`` the
    costs of categorical splits.
    """

    def __init__(
        self, a: Any, b: Any, spans: Any, target_span: float, table: Any, unit: bool
    ) -> None:
        if a is None or b is None or a.size == 0 or b.size == 0:
            raise TypeError("a and b must be trees in postorder.")
        self.a, self.b, self.target_span, self.unit = a, b, target_span, unit
        self.spans, self.table = spans, table
        if (
            max(self.a.max_code, self.b.max_code) >= 2 * len(spans)
            or self.a.max_entry >= len(table)
            or self.b.max_entry >= self.table.shape[1]
        ):
            raise ValueError("A node refers to a range or a cost that is not given.")

    def between(self, node_a: int, node_b: int) -> float:
        """Return the cost for two nodes, by their places in preorder."""
        if not (0 <= node_a < self.a.size and 0 <= node_b < self.b.size):
            raise IndexError("There is no such node.")
        return self._cost(self.a.place[node_a], self.b.place[node_b])

    def _cost(self, x: int, y: int) -> float:
        code, other = self.a.code[x], self.b.code[y]
        if code != other:
            return 2.0 if code < 0 and other < 0 and not self.unit else 1.0
        if code < -1:
            return 0.0
        one, two = self.a.number[x], self.b.number[y]
        if code > 0 and code & 1:
            row, column = int(one), int(two)
            share = self.table[row, column]
            return 1.0 if self.unit and share > 0 else share
        if one == two:
            return 0.0
        if self.unit:
            return 1.0
        gap = one - two if one > two else two - one
        span = self.target_span if code < 0 else self.spans[code >> 1]
        if span > 0:
            share = gap / span if gap < span else 1.0
        else:
            share = 1.0 if gap > 1.7976931348623157e308 else 0.0
        return 2 * share if code < 0 else share


class Alignment:
    """The search for the best mapping, in steps short enough to interrupt."""

    def __init__(self, costs: Any) -> None:
        if costs is None:
            raise TypeError("costs must be the costs of two trees.")
        self.costs = costs
        self.a, self.b = self.costs.a, self.costs.b
        self.width = self.b.size + 1
        self.rows = np.zeros((self.a.n_rows + self.a.max_height + 1) * self.width)
        self.gains = self.rows[: self.a.n_rows * self.width]
        #: Forest rows by height. Those of several keyroots of b lie side by side.
        self.rows = self.rows[self.a.n_rows * self.width :]
        self.next_node = self.next_row = self.next_a = self.next_b = 0

    def advance(self, budget: int) -> bool:
        """Fill about ``budget`` cells, and say whether the search has ended."""
        with nogil:
            self._advance(budget)
        return self.next_b == self.b.n_keyroots

    def distance(self) -> float:
        """Return the distance, once the search has ended."""
        gain = self.gains[self.a.n_rows * self.width - 1]
        return float(self.a.size + self.b.size - gain)

    def _advance(self, budget: int) -> None:
        while budget > 0 and self.next_node <= self.a.size:
            if self.a.row[self.next_node] == self.next_row:
                self._start_row(self.next_node)
                self.next_row += 1
                budget -= 4 * self.width
            self.next_node += 1
        while budget > 0 and self.next_b < self.b.n_keyroots:
            stop, columns = self.next_b, 0
            while stop < self.b.n_keyroots:
                j = self.b.keyroots[stop]
                columns += j - self.b.first[j] + 1
                if columns > self.width:
                    break
                stop += 1
            while budget > 0 and self.next_a < self.a.n_keyroots:
                i = self.a.keyroots[self.next_a]
                self._forests(i, self.next_b, stop)
                self.next_a += 1
                budget -= (i - self.a.first[i]) * self.width
            if self.next_a == self.a.n_keyroots:
                self.next_a, self.next_b = 0, stop

    def _start_row(self, x: int) -> None:
        """Enter the gains of the nodes themselves. The extra roots gain nothing."""
        at = self.a.row[x] * self.width
        for y in range(self.b.size):
            self.gains[at + y] = 2 - self.costs._cost(x, y) if x < self.a.size else 0.0
        self.gains[at + self.b.size] = 0.0

    def _forests(self, i: int, begin: int, stop: int) -> None:
        """Compare the forest below keyroot ``i`` with those below some of b's."""
        x = start = self.a.first[i]
        floor, previous = self.a.height[start] - 1, 0
        while True:
            if x > start and self.a.first[x] == start:
                self._add_children(x, previous, begin, stop)
                if x == i:
                    return
            current = (self.a.height[x] - floor) * self.width
            if self.a.below[x + 1] < 0:
                self._two_rows(x, previous, current, begin, stop)
                x, previous = x + 2, current + self.width
            else:
                self._one_row(x, previous, current, begin, stop)
                x, previous = x + 1, current

    def _add_children(self, x: int, previous: int, begin: int, stop: int) -> None:
        """Complete x's gains from the previous row, which is that of its children."""
        at, column = self.a.row[x] * self.width, previous
        for k in range(begin, stop):
            y = self.b.keyroots[k]
            shift = column - self.b.first[y]
            column = shift + y + 1
            while self.b.below[y] >= 0:
                self.gains[at + y] += self.rows[shift + y]
                y = self.b.below[y]

    def _one_row(
        self, x: int, previous: int, current: int, begin: int, stop: int
    ) -> None:
        """Extend the forests by x. The row below ``current`` precedes x's subtree."""
        at, column = self.a.row[x] * self.width, 0
        for k in range(begin, stop):
            j = self.b.keyroots[k]
            shift = column - self.b.first[j]
            before = current - self.width + shift
            up, out = previous + shift + 1, current + shift + 1
            self.rows[current + column] = best = 0.0
            for y in range(self.b.first[j], j):
                gain = self.rows[before + self.b.first[y]] + self.gains[at + y]
                best = max(max(self.rows[up + y], gain), best)
                self.rows[out + y] = best
            column = shift + j + 1

    def _two_rows(
        self, x: int, previous: int, current: int, begin: int, stop: int
    ) -> None:
        """Extend them by x and by the leaf after it, in one pass."""
        at, leaf_at = self.a.row[x] * self.width, self.a.row[x + 1] * self.width
        column = 0
        for k in range(begin, stop):
            j = self.b.keyroots[k]
            shift = column - self.b.first[j]
            here, up = current + shift, previous + shift + 1
            before, after = here - self.width, here + self.width + 1
            self.rows[current + column] = best = 0.0
            self.rows[current + self.width + column] = leaf_best = 0.0
            for y in range(self.b.first[j], j):
                start = self.b.first[y]
                gain = self.rows[before + start] + self.gains[at + y]
                leaf_gain = self.rows[here + start] + self.gains[leaf_at + y]
                best = max(max(self.rows[up + y], gain), best)
                leaf_best = max(max(best, leaf_gain), leaf_best)
                self.rows[here + 1 + y], self.rows[after + y] = best, leaf_best
            column = shift + j + 1

    def trace(self, node_a: int, node_b: int) -> list[tuple[int, int, bool]]:
        """Map the nodes below two mapped ones, once the search has ended.

        Nodes are places in preorder, and a tree's size stands for its extra root.
        With each pair comes whether the nodes below it are still to be traced.
        """
        if not (0 <= node_a <= self.a.size and 0 <= node_b <= self.b.size):
            raise IndexError("There is no such node.")
        i, j = self.a.place[node_a], self.b.place[node_b]
        top, left = self.a.first[i], self.b.first[j]
        moves = np.empty((i - top, j - left), np.uint8)
        with nogil:
            self._choose(i, j, moves)
        pairs = []
        x, y = i - 1, j - 1
        while x >= top and y >= left:
            move = moves[x - top, y - left]
            if move == 0:
                # Where both start the forests, this table serves their children too.
                apart = self.a.first[x] > top or self.b.first[y] > left
                pairs.append((self.a.node[x], self.b.node[y], apart))
                if apart:
                    x, y = self.a.first[x], self.b.first[y]
            if move != 2:
                x -= 1
            if move != 1:
                y -= 1
        return pairs

    def _choose(self, i: int, j: int, moves: Any) -> None:
        """Mark each cell of one forest table: 0 to map, 1 to delete, 2 to insert."""
        top, left = self.a.first[i], self.b.first[j]
        previous = 0
        for x in range(top, i):
            at = self.a.row[x] * self.width
            current = (self.a.height[x] - self.a.height[top] + 1) * self.width
            self.rows[current] = best = 0.0
            for y in range(left, j):
                gain = self.rows[current - self.width + self.b.first[y] - left]
                gain += self.gains[at + y]
                skip = self.rows[previous + y - left + 1]
                if gain >= skip and gain >= best:
                    moves[x - top, y - left], best = 0, gain
                elif skip >= best:
                    moves[x - top, y - left], best = 1, skip
                else:
                    moves[x - top, y - left] = 2
                self.rows[current + y - left + 1] = best
            previous = current
