"""Run the edit distance kernel: within the limit, on threads, and interruptibly."""

from __future__ import annotations

from threading import Event
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed

from sklearn_treestab._compiled import warn_if_uncompiled
from sklearn_treestab._data import Array
from sklearn_treestab.metrics import _edit_kernel
from sklearn_treestab.metrics._comparison import Comparison
from sklearn_treestab.metrics._shapes import Shape

#: The kernel returns to the interpreter, which sees Ctrl-C, after this many steps.
_STEPS_AT_ONCE = 2**24
#: A pair of nodes counts as this many steps, so that the limit bounds memory too.
_STEPS_PER_PAIR = 100
#: Below this many steps in all, starting threads takes longer than the work.
_STEPS_FOR_THREADS = 1e8


def plan(comparison: Comparison, a: Shape, b: Shape) -> tuple[int, int]:
    """Return the cheaper layout and its steps, and refuse too many of those."""
    left = a.layouts[0].work * b.layouts[0].work
    mirrored = a.layouts[1].work * b.layouts[1].work
    sizes = len(a.order), len(b.order)
    work = min(left, mirrored) + _STEPS_PER_PAIR * sizes[0] * sizes[1]
    comparison.options.check_work(work, "edit distance", sizes)
    return int(mirrored < left), work


def search(costs: Any, stop: Event | None = None) -> Any:
    """Run the kernel to its end, or until another thread sets ``stop``."""
    alignment = _edit_kernel.Alignment(costs)
    while not alignment.advance(_STEPS_AT_ONCE):
        if stop is not None and stop.is_set():
            break
    return alignment


def align_two(comparison: Comparison) -> tuple[Any, Any]:
    """Return the first two trees' costs, and their finished alignment."""
    a, b = comparison.pair(0, 1)
    costs = comparison.costs(a, b, plan(comparison, a, b)[0])
    warn_if_uncompiled(_edit_kernel)
    return costs, search(costs)


def distances(comparison: Comparison, pairs: Array, n_jobs: int | None) -> Array:
    """Return the distance of each pair. Every pair is checked before any is run."""
    jobs, total = [], 0
    for place, (first, second) in enumerate(pairs.tolist()):
        if first != second:
            a, b = comparison.pair(first, second)
            side, work = plan(comparison, a, b)
            jobs.append((place, a, b, side))
            total += work
    comparison.spans()  # an unknown range is refused here, and not in a thread
    warn_if_uncompiled(_edit_kernel)
    values, stop, waiting = np.zeros(len(pairs)), Event(), iter(jobs)

    def work_off() -> None:
        for place, a, b, side in waiting:
            values[place] = search(comparison.costs(a, b, side), stop).distance()
            if stop.is_set():
                return

    threads = min(effective_n_jobs(n_jobs), len(jobs))
    if threads < 2 or total < _STEPS_FOR_THREADS:
        work_off()
        return values
    try:
        Parallel(threads, require="sharedmem")(
            delayed(work_off)() for _ in range(threads)
        )
    finally:
        stop.set()  # only the main thread sees Ctrl-C
    return values
