"""A cheapest mapping of two trees' nodes, chosen to read well among equal ones."""

from __future__ import annotations

from collections.abc import Callable

from sklearn_treestab.metrics._alignment import align_two
from sklearn_treestab.metrics._comparison import Comparison
from sklearn_treestab.metrics._shapes import Shape


def best_mapping(comparison: Comparison) -> tuple[float, list[tuple[int, int, float]]]:
    """Return the first two trees' distance, and the nodes it maps with their costs."""
    a, b = comparison.pair(0, 1)
    costs, alignment = align_two(comparison)
    pairs, pending = [], [(len(a), len(b))]
    while pending:
        for x, y, is_pending in alignment.trace(*pending.pop()):
            pairs.append((x, y))
            if is_pending:
                pending.append((x, y))
    xs, ys = sorted(x for x, _ in pairs), sorted(y for _, y in pairs)
    _keep_leaves_in_place(a, b, xs, ys, costs.between)
    _keep_leaves_in_place(b, a, ys, xs, lambda y, x: costs.between(x, y))
    return alignment.distance(), [
        (int(a.order[x]), int(b.order[y]), float(costs.between(x, y)))
        for x, y in zip(xs, ys, strict=True)
    ]


def _keep_leaves_in_place(
    a: Shape, b: Shape, xs: list[int], ys: list[int], cost: Callable[[int, int], float]
) -> None:
    """Map a leaf to the same branch of its parent's partner, where that costs the same.

    ``xs`` and ``ys`` are the mapped places, which both ascend. ``ys`` is changed.
    """
    partner, parents = dict(zip(xs, ys, strict=True)), a.parent.tolist()
    below_a, below_b = a.children, b.children
    branch = {child: k for children in below_a for k, child in enumerate(children)}
    # A leaf that gives way can free its neighbour, on either side.
    for k in (*range(len(xs)), *reversed(range(len(xs)))):
        x, y = xs[k], ys[k]
        if below_a[x] or below_b[y] or parents[x] not in partner:
            continue
        siblings = below_b[partner[parents[x]]]
        if branch[x] < len(siblings) and not below_b[home := siblings[branch[x]]]:
            fits = ys[k - 1] < home and (k + 1 == len(ys) or home < ys[k + 1])
            if fits and cost(x, home) == cost(x, y):
                ys[k] = home
