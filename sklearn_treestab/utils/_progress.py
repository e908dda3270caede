"""Run tasks in parallel, and show how far they are."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sklearn.utils.parallel import Parallel

_MAX_LINES = 20


def run_tasks(
    tasks: Sequence[Any], *, n_jobs: int | None, verbose: int, pre_dispatch: Any
) -> list[Any]:
    """Return the results of delayed calls, in order."""
    options = {"n_jobs": n_jobs, "pre_dispatch": pre_dispatch}
    if not verbose:
        return Parallel(**options)(tasks)
    try:
        parallel = Parallel(return_as="generator", **options)
    except ValueError:  # this backend hands over results only at the end
        return Parallel(verbose=verbose, **options)(tasks)
    try:
        from tqdm import tqdm
    except ImportError:
        return list(_with_lines(parallel(tasks), len(tasks)))
    return list(tqdm(parallel(tasks), total=len(tasks), desc="Fitting", unit="fit"))


def _with_lines(results: Iterable[Any], total: int) -> Iterator[Any]:
    start, step = time.perf_counter(), -(-total // _MAX_LINES)
    for done, result in enumerate(results, start=1):
        if done % step == 0 or done == total:
            spent = time.perf_counter() - start
            left = spent * (total - done) / done
            print(
                f"Fitting: {done}/{total}, {spent:.1f} s, about {left:.0f} s left",
                flush=True,
            )
        yield result
