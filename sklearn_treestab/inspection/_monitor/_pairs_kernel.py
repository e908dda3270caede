# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Kernel: sums of products over the pairs of rows that share a group."""

from __future__ import annotations

from typing import Any


def order_by_group(rows: Any, groups: Any, starts: Any, order: Any) -> None:
    """Fill ``order`` with ``rows`` by group, and otherwise in the order that they have.

    ``starts`` is where each group begins there, and is used up.
    """
    for at in range(rows.shape[0]):
        row = rows[at]
        order[starts[groups[row]]] = row
        starts[groups[row]] += 1


def add_pairs(
    groups: Any,
    times: Any,
    segments: Any,
    columns: Any,
    last: Any,
    running: Any,
    sums: Any,
) -> None:
    """Add each row's products with itself and with the earlier rows of its group.

    The rows go by group, then by time. The axes of ``sums`` are period, segment,
    column and kind of pair, and one more segment holds all rows. For each segment,
    ``last`` has the group and the time of its latest row, at first -1, and ``running``
    that group's sums in that period and in all.
    """
    whole = sums.shape[1] - 1
    for row in range(groups.shape[0]):
        group, time = groups[row], times[row]
        for turn in range(2):
            segment = whole if turn else segments[row]
            same_group = last[segment, 0] == group
            same_time = same_group and last[segment, 1] == time
            last[segment, 0], last[segment, 1] = group, time
            for column in range(columns.shape[0]):
                value = columns[column, row]
                within = running[segment, column, 0] if same_time else 0.0
                across = running[segment, column, 1] if same_group else 0.0
                running[segment, column, 0] = within + value
                running[segment, column, 1] = across + value
                sums[time, segment, column, 0] += value * value
                sums[time, segment, column, 1] += value * (value + 2 * within)
                sums[time, segment, column, 2] += value * (value + 2 * across)
