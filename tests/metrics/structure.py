"""The structural measures from their definitions, on nested dicts, and trees to try."""

import itertools
import math

import numpy as np
from apted import APTED, Config
from hypothesis import strategies as st

from tests.trees import COLORS, cut, leaf

RANGES = {"u": (0.0, 4.0), "v": (1.0, 3.0)}
SHAPES = ["disc", "ring", "star"]


def split(feature, branches, children, **routes):
    return {"feature": feature, "branches": branches, "children": children, **routes}


@st.composite
def specs(draw, max_leaves=12, regression=False):
    """Trees with cuts on u and v, subsets of color, and a branch for each shape."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))

    def grow(n_leaves):
        if n_leaves == 1:
            rows = float(rng.choice([0, 1, 2, 5, 9]))
            if regression:
                return {"value": int(rng.integers(10)), "weight": rows}
            return leaf("abc"[rng.integers(3)], rows)
        kind = rng.integers(4 if n_leaves > 2 else 3)
        ends = rng.choice(range(1, n_leaves), 2 if kind == 3 else 1, replace=False)
        below = [grow(n) for n in np.diff([0, *sorted(ends), n_leaves])]
        if kind == 3:
            return split(
                "shape", [[s] for s in rng.permutation(SHAPES).tolist()], below
            )
        if kind == 2:
            colors, k = rng.permutation(COLORS).tolist(), rng.integers(1, 4)
            return split("color", [colors[:k], colors[k:]], below)
        at = rng.choice([0.0, 0.5, 1.3, 2.0, 2.1, 3.5, 7.0, math.inf])
        return cut("uv"[kind], float(at), *below)

    return grow(draw(st.integers(1, max_leaves)))


def random_spec(rng, n_tests, lean=0.5):
    """A binary tree of a given size; ``lean`` is the share of tests on the left."""
    if n_tests == 0:
        return leaf("abc"[rng.integers(3)])
    left = rng.binomial(n_tests - 1, lean)
    below = (random_spec(rng, n, lean) for n in (left, n_tests - 1 - left))
    return cut("uv"[rng.integers(2)], float(rng.uniform(0, 4)), *below)


def is_multiway(node):
    return "branches" in node and all(len(group) == 1 for group in node["branches"])


def ordering(a, b):
    """List children as written, or by category if the trees disagree on that order."""
    orders, stack = set(), [a, b]
    while stack:
        node = stack.pop()
        stack += node.get("children", [])
        if node.get("feature") == "shape":
            orders.add(str(node["branches"]))

    def children(node):
        below = node.get("children", [])
        if node.get("feature") != "shape" or len(orders) == 1:
            return below
        return [below[node["branches"].index([shape])] for shape in sorted(SHAPES)]

    return children


def weight(node):
    return node["weight"] if "weight" in node else sum(map(weight, node["children"]))


def relabel(a, b, ranges=RANGES, target=1.0):
    if a.get("feature") != b.get("feature"):
        return 1
    if "label" in a:
        return 2 * (a["label"] != b["label"])
    if "value" in a:
        return 2 * min(1, abs(a["value"] - b["value"]) / target)
    if "threshold" in a:
        if a["threshold"] == b["threshold"]:
            return 0
        low, high = ranges[a["feature"]]
        return min(1, abs(a["threshold"] - b["threshold"]) / (high - low))
    if is_multiway(a) and is_multiway(b):
        return 0
    p, q = ({c: k for k, g in enumerate(n["branches"]) for c in g} for n in (a, b))
    return sum(p[category] != q[category] for category in p) / len(p)


class MendedAPTED(APTED):
    """apted 1.0.3, without a slip that makes a few of its distances too large.

    For a single node against a subtree it stores the whole distance, in the table
    that must hold the distance without the two roots.
    """

    def gted(self, data=None):
        if data is None or min(info.size for info in data) > 1:
            return super().gted(data)
        row, column = self.delta[data[0].pre_ltr], data[1].pre_ltr
        kept = row[column]
        result, row[column] = super().gted(data), kept
        return result


def apted_distance(a, b, unit=False, ignore_empty=False, **scales):
    below = ordering(a, b)

    class Costs(Config):
        valuecls = float

        def rename(self, p, q):
            cost = relabel(p, q, **scales)
            return float(cost > 0) if unit else cost

        def children(self, node):
            return [c for c in below(node) if weight(c) > 0 or not ignore_empty]

    return MendedAPTED(a, b, Costs()).compute_edit_distance()


def split_similarity(a, b):
    children = ordering(a, b)

    def positions(node, total, path=()):
        found = {path: (node, weight(node) / total)}
        for k, child in enumerate(children(node)):
            found |= positions(child, total, (*path, k))
        return found

    p, q = positions(a, weight(a)), positions(b, weight(b))
    alike = total = 0
    for path in p.keys() | q.keys():
        (x, share_x), (y, share_y) = p.get(path, ({}, 0)), q.get(path, ({}, 0))
        if "feature" in x or "feature" in y:
            total += (share_x + share_y) / 2
            if x.get("feature") == y.get("feature"):
                alike += (share_x + share_y) / 2 * (1 - relabel(x, y))
    return alike / total if total else 0


def path_distance(a, b, target=1.0):
    whole = RANGES | {"color": set(COLORS), "shape": set(SHAPES)}

    def boxes(node, box):
        if "feature" not in node:
            return [(box, node)]
        name = node["feature"]
        if "branches" in node:
            sides = [box[name] & set(group) for group in node["branches"]]
        else:
            at = min(max(node["threshold"], RANGES[name][0]), RANGES[name][1])
            low, high = box[name]
            sides = [(low, min(high, at)), (max(low, at), high)]
        below = zip(node["children"], sides, strict=True)
        return [one for c, side in below for one in boxes(c, box | {name: side})]

    def length(name, side):
        if name not in RANGES:
            return len(side) / len(whole[name])
        return max(side[1] - side[0], 0) / (whole[name][1] - whole[name][0])

    def gap(name, p, q):
        if name not in RANGES:
            return length(name, p ^ q)
        return length(name, (0, abs(p[0] - q[0]) + abs(p[1] - q[1]))) / 2

    def cost(p, q):
        if p is None or q is None:
            return (
                sum(length(*side) for side in (p or q)[0].items()) / 4 if p or q else 0
            )
        sides = sum(gap(name, p[0][name], q[0][name]) for name in whole) / 4
        return sides + relabel(p[1], q[1], target=target) / 2

    first, second = boxes(a, whole), boxes(b, whole)
    best = math.inf
    for choice in itertools.product([None, *range(len(second))], repeat=len(first)):
        taken = [k for k in choice if k is not None]
        if len(set(taken)) == len(taken):
            partners = [None if k is None else second[k] for k in choice]
            rest = [cost(None, q) for k, q in enumerate(second) if k not in taken]
            best = min(best, sum(map(cost, first, partners)) + sum(rest))
    return best
