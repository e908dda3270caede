"""The edit distance of fitted trees, beside edist, x-ted, apted and zss.

Install the peers with ``pip install edist x-ted apted zss``. Each is given the trees
ready in its own form. All run with unit costs, their fastest mode and the only one
that x-ted's integers allow; edist also runs with the decision costs. Our times are
for the public function, with its checks. A Tree keeps its prepared form, so the time
of a first call on two new trees is given as well.

The peers in plain Python take many minutes on the largest trees, and are stopped
after a minute unless the argument ``--patient`` is given.
"""

import copy
import importlib
import itertools
import signal
import sys
import time
import tracemalloc
from functools import partial

import numpy as np
from sklearn.datasets import make_classification
from sklearn.tree import DecisionTreeClassifier

from benchmarks.timing import best_times, verdict
from sklearn_treestab import as_tree
from sklearn_treestab.metrics import pairwise_stability, tree_edit_distance

X, Y = make_classification(20_000, 10, n_informative=6, flip_y=0.1, random_state=0)
RANGES = {f"x{i}": float(width) for i, width in enumerate(np.ptp(X, axis=0))}
N_TREES, PATIENCE = 10, 60
#: Nodes per tree, and how many of the pairs the compiled and the Python peers get.
SIZES = ((35, 45, 10), (199, 20, 2), (999, 3, 1))


def grow(n_nodes):
    rng = np.random.default_rng(0)
    trees = []
    for _ in range(N_TREES):
        rows = rng.choice(len(Y), len(Y) // 2, replace=False)
        model = DecisionTreeClassifier(max_leaf_nodes=n_nodes // 2 + 1, random_state=0)
        trees.append(as_tree(model.fit(X[rows], Y[rows])))
        assert trees[-1].n_nodes == n_nodes
    return trees


class Flat:
    """A tree in preorder. Equal nodes of any two trees have equal ``labels``."""

    def __init__(self, tree, vocabulary):
        self.nodes, self.parents, self.children = [], [], []
        stack = [(tree.to_nested(), -1)]
        while stack:
            spec, parent = stack.pop()
            here = len(self.nodes)
            self.nodes.append(
                (spec.get("feature"), spec.get("threshold", spec.get("label")))
            )
            self.parents.append(parent)
            self.children.append([])
            if parent >= 0:
                self.children[parent].append(here)
            stack += [(child, here) for child in reversed(spec.get("children", ()))]
        self.labels = [
            vocabulary.setdefault(node, str(len(vocabulary))) for node in self.nodes
        ]

    def linked(self, make):
        """Build a peer's own node objects, and return the root."""
        made = {}
        for node in reversed(range(len(self.nodes))):
            made[node] = make(self.labels[node], [made[c] for c in self.children[node]])
        return made[0]


def decision_cost(a, b):
    if a is None or b is None or a[0] != b[0]:
        return 1.0
    if a[0] is None:
        return 2.0 * (a[1] != b[1])
    return min(1.0, abs(a[1] - b[1]) / RANGES[a[0]])


def edist_unit(ted, a, b):
    return partial(ted.standard_ted, a.labels, a.children, b.labels, b.children)


def edist_decision(ted, a, b):
    return partial(ted.ted, a.nodes, a.children, b.nodes, b.children, decision_cost)


def x_ted(xted, a, b):
    return partial(xted.x_ted_compute, a.parents, a.labels, b.parents, b.labels)


def apted(module, a, b):
    node = importlib.import_module("apted.helpers").Tree
    roots = [flat.linked(lambda name, below: node(name, *below)) for flat in (a, b)]
    return lambda: module.APTED(*roots).compute_edit_distance()


def zss(module, a, b):
    roots = [flat.linked(module.Node) for flat in (a, b)]
    return partial(module.simple_distance, *roots, label_dist=lambda p, q: int(p != q))


#: The module, the maker of a job, the costs, the speed-up aimed at, whether compiled.
PEERS = {
    "edist, decision costs": ("edist.ted", edist_decision, "decision", 5, True),
    "edist": ("edist.ted", edist_unit, "unit", 5, True),
    "x-ted": ("xted", x_ted, "unit", 1, True),
    "apted": ("apted", apted, "unit", 1, False),
    "zss": ("zss", zss, "unit", 1, False),
}


def ours(a, b, cost):
    ranges = RANGES if cost == "decision" else None
    return partial(tree_edit_distance, a, b, cost=cost, feature_ranges=ranges)


def give_up(*_):
    raise TimeoutError


def set_alarm(seconds):
    """Raise TimeoutError after this many seconds; 0 turns the alarm off."""
    if hasattr(signal, "setitimer") and "--patient" not in sys.argv:
        signal.signal(signal.SIGALRM, give_up)
        signal.setitimer(signal.ITIMER_REAL, seconds)


def milliseconds(groups, repeats):
    """Return the best CPU time per job of each named list of jobs."""
    jobs = {name: lambda g=g: [job() for job in g] for name, g in groups.items()}
    times = best_times(jobs, repeats, time.process_time)
    return [times[name] * 1e3 / len(groups[name]) for name in groups]


def report(n_nodes, n_compiled, n_python):
    trees, vocabulary = grow(n_nodes), {}
    flats = [Flat(tree, vocabulary) for tree in trees]
    pairs = list(itertools.combinations(range(N_TREES), 2))
    print(f"{n_nodes} nodes; ms per pair: peer, tree_edit_distance on the same pairs")
    for name, (module, make, cost, target, is_compiled) in PEERS.items():
        try:
            module = importlib.import_module(module)
        except ImportError as error:
            print(f"  {name:22} skipped: {error}")
            continue
        chosen = pairs[: n_compiled if is_compiled else n_python]
        theirs = [make(module, flats[i], flats[j]) for i, j in chosen]
        mine, results = [ours(trees[i], trees[j], cost) for i, j in chosen], []
        recording = [lambda job=job, out=results: out.append(job()) for job in theirs]
        repeats = (30 if n_nodes < 100 else 3) if is_compiled else 1
        for job in mine:
            job()
        set_alarm(PATIENCE * len(theirs) * repeats)
        try:
            peer, own = milliseconds({"peer": recording, "ours": mine}, repeats)
        except TimeoutError:
            print(f"  {name:22} stopped after {PATIENCE} s per pair", flush=True)
            continue
        finally:
            set_alarm(0)
        np.testing.assert_allclose([job() for job in mine], results[: len(mine)])
        print(
            f"  {name:22} {peer:10.3f} {own:8.3f} {peer / own:8.1f} times faster "
            f"(target {target}: {verdict(peer / own >= target)})",
            flush=True,
        )
    fresh = [
        [ours(*copy.deepcopy(trees[k : k + 2]), "decision") for k in range(5)]
        for _ in range(3)
    ]
    first = min(milliseconds({"first": jobs}, 1)[0] for jobs in fresh)
    print(f"  first call on two new trees: {first:.3f}")
    every = partial(
        pairwise_stability, trees, X, measure="edit_distance", feature_ranges=RANGES
    )
    (together,) = milliseconds({"all": [every]}, 5)
    print(f"  pairwise_stability, per pair: {together / len(pairs):.3f}")
    tracemalloc.start()
    ours(trees[0], trees[1], "decision")()
    peak, limit = tracemalloc.get_traced_memory()[1], 2 * 8 * n_nodes**2
    tracemalloc.stop()
    print(
        f"  peak memory {peak / 1e3:.0f} kB; two n x m tables take "
        f"{limit / 1e3:.0f} kB ({verdict(peak <= limit)})"
    )


def main():
    for size in SIZES:
        report(*size)


if __name__ == "__main__":
    main()
