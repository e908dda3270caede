"""Small trees and Hypothesis strategies that several test modules share."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st

COLORS = ["blue", "green", "red", "white"]


def leaf(label, weight=1.0):
    return {"label": label, "weight": weight}


def cut(feature, threshold, low, high):
    return {"feature": feature, "threshold": threshold, "children": [low, high]}


def chain(depth, feature="x0"):
    """A tree whose tests all lie on one path."""
    spec = leaf("last")
    for level in range(depth, 0, -1):
        spec = cut(feature, float(level), leaf("odd" if level % 2 else "even"), spec)
    return spec


@st.composite
def _categorical(draw, children):
    colors = draw(st.permutations(COLORS))
    ends = sorted(draw(st.sets(st.integers(1, 3), min_size=1)))
    branches = [colors[a:b] for a, b in zip([0, *ends], [*ends, 4], strict=True)]
    below = [draw(children) for _ in branches]
    return {"feature": "color", "branches": branches, "children": below}


def specs(max_leaves=12, categorical=True):
    """Nested trees on the columns of :func:`grid`."""
    leaves = st.builds(leaf, st.sampled_from("abc"), st.integers(0, 9).map(float))

    def grow(children):
        thresholds = st.integers(0, 8).map(lambda half: half / 2)
        numeric = st.builds(cut, st.sampled_from("uv"), thresholds, children, children)
        return numeric | _categorical(children) if categorical else numeric

    return st.recursive(leaves, grow, max_leaves=max_leaves)


def grid(missing=True):
    """Rows on both sides of every cut of :func:`specs`, and on the cuts."""
    numbers = [*np.arange(-0.5, 5, 0.5), *([np.nan] if missing else [])]
    colors = [*COLORS, *([None, "unseen"] if missing else [])]
    index = pd.MultiIndex.from_product([numbers, numbers, colors])
    return pd.DataFrame(list(index), columns=["u", "v", "color"])


def mixed_frame(n_rows=400, seed=0, gaps=False):
    """A frame of numbers, categories and booleans, with a target that uses them."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 90, n_rows).astype(float),
            "color": rng.choice(COLORS, n_rows, p=[0.45, 0.3, 0.22, 0.03]),
            "income": rng.lognormal(10, 1, n_rows),
            "size": pd.Categorical(rng.choice(["S", "M", "L"], n_rows)),
            "member": rng.random(n_rows) < 0.4,
        }
    )
    signal = (X.age > 50) * 1.0 + (X.color == "red") + (X["size"] == "L") - X.member
    signal += (X.income > 30_000) + rng.normal(0, 0.4, n_rows)
    if gaps:
        for name in ("age", "color", "income"):
            lost = rng.random(n_rows) < 0.15
            X[name] = X[name].mask(lost)
            signal += lost * 0.8
    return X, np.where(signal > 1.2, "yes", "no")


def same_partition(a, b):
    pairs = set(zip(np.asarray(a).tolist(), np.asarray(b).tolist(), strict=True))
    return len(pairs) == len({x for x, _ in pairs}) == len({y for _, y in pairs})
