"""Timing that holds up on a busy machine."""

import time


def best_times(jobs, repeats=5, clock=time.perf_counter):
    """Run named jobs in turn, several times over, and return each one's best time."""
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(repeats):
        for name, job in jobs.items():
            start = clock()
            job()
            best[name] = min(best[name], clock() - start)
    return best


def verdict(met):
    return "met" if met else "MISSED"
