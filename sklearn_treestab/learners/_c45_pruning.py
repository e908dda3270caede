"""Kernel: prune a C4.5 tree on pessimistic estimates of its errors."""

from __future__ import annotations

import math
from statistics import NormalDist

from sklearn_treestab.learners._c45_nodes import TOLERANCE, Test, allow_interrupt
from sklearn_treestab.learners._rows import Part, Rows

#: The simpler form wins unless it is worse by more than this many errors.
MARGIN = 0.1 + TOLERANCE


class Pruner:
    """Replaces subtrees, from the bottom up, by a leaf or by their heaviest branch."""

    def __init__(
        self, rows: Rows, tests: list[Test | None], confidence: float, raising: bool
    ) -> None:
        self.rows = rows
        self.tests = tests
        self.confidence = confidence
        self.z = -NormalDist().inv_cdf(confidence)
        self.raising = raising

    def upper_bound(self, total: float, errors: float) -> float:
        """Return the upper confidence bound on a leaf's number of errors."""
        if total < TOLERANCE:
            return 0.0
        if errors < 1:
            flawless = total * (1 - math.pow(self.confidence, 1 / total))
            if errors == 0:
                return flawless
            # What the bound adds to the errors is interpolated between 0 and 1.
            added = max(self.upper_bound(total, 1.0) - 1, 0.0)
            return errors + flawless + errors * (added - flawless)
        if errors + 0.5 >= total:
            return total
        rate, z = (errors + 0.5) / total, self.z
        spread = math.sqrt(rate * (1 - rate) / total + z * z / (4 * total * total))
        return total * (rate + z * z / (2 * total) + z * spread) / (1 + z * z / total)

    def leaf_errors(self, part: Part) -> float:
        """Estimate the errors of one leaf for these rows."""
        self.rows.count(part)
        return self.upper_bound(self.rows.total, self.rows.errors)

    def subtree_errors(self, node: int, part: Part, limit: float) -> float:
        """Estimate a subtree's errors on other rows. Give up once past ``limit``."""
        errors = 0.0
        stack = [(node, part)]
        while stack and errors <= limit:
            node, part = stack.pop()
            part = self.rows.gather(part)
            test = self.tests[node]
            if test is None:
                errors += self.leaf_errors(part)
                continue
            allow_interrupt()
            parts = self.rows.split(part, test.feature, test.cut)
            for child in reversed(test.children):
                stack.append((child, parts.pop()))
        return errors

    def prune(self) -> None:
        """Prune ``tests`` in place."""
        estimates = [0.0] * len(self.tests)
        # A node comes up twice: the second time, with its heaviest child named.
        stack: list[tuple[int, Part, int | None]] = [(0, self.rows.everything(), None)]
        while stack:
            node, part, heaviest = stack.pop()
            part = self.rows.gather(part)
            test = self.tests[node]
            if test is None:
                estimates[node] = self.leaf_errors(part)
            elif heaviest is None:
                allow_interrupt()
                parts = self.rows.split(part, test.feature, test.cut)
                stack.append((node, part, test.children[heaviest_branch(parts)]))
                for child in reversed(test.children):
                    stack.append((child, parts.pop(), None))
            else:
                as_leaf, as_tree, raised = self.leaf_errors(part), 0.0, float("inf")
                for child in test.children:
                    as_tree += estimates[child]
                if self.raising:
                    raised = self.subtree_errors(heaviest, part, as_tree + MARGIN)
                if as_leaf < min(as_tree, raised) + MARGIN:
                    self.tests[node], estimates[node] = None, as_leaf
                elif raised < as_tree + MARGIN:
                    self.tests[node] = self.tests[heaviest]
                    stack.append((node, part, None))
                else:
                    estimates[node] = as_tree


def heaviest_branch(parts: list[Part]) -> int:
    """Return the heaviest branch. The last one wins a tie."""
    best, most = 0, 0.0
    for branch, part in enumerate(parts):
        if most - part.weight < TOLERANCE:
            best, most = branch, part.weight
    return best
