# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Kernel: the one loop that sends rows down a tree; the ``.pxd`` file holds the types.

A split owns a stretch of ``targets``: first where a missing value goes, and then where
each side of its threshold and its sentinel do, or each category code. A target is the
next split, or a negative number that ends the walk. ``Router`` builds the tables, so
no index is checked here.
"""

from typing import Any

import numpy as np

#: So many rows take each step together. Their steps do not wait for each other, which
#: hides the time that the processor needs to fetch a node.
BLOCK = 48
#: Up to this many columns, fetching a block's rows in order beats fetching at random.
NARROW = 48


def descend(
    values: Any, rows: Any, at: Any, layout: Any, limits: Any, targets: Any, plain: bool
) -> None:
    """Move each of ``rows`` from its node in ``at`` to its end, in place.

    Each node has two entries in ``layout``, its column of ``values`` and its start in
    ``targets``, and three in ``limits``: its bound (NaN for categories) and the two
    ends of its sentinel's range. A ``plain`` tree has no categories or sentinels.
    """
    active, lowest = np.empty(BLOCK + 1, np.intp), 0
    # A read brings 64 bytes of memory along, so one value in each such line will do.
    down = across = 1
    if values.strides[0] < values.strides[1]:
        down = 64 // values.itemsize
    else:
        across = 64 // values.itemsize
    width = (values.shape[1] + across - 1) // across * (values.shape[1] <= NARROW)
    for block in range((len(rows) + BLOCK - 1) // BLOCK):
        first, count = block * BLOCK, min(BLOCK, len(rows) - block * BLOCK)
        for walk in range((count + down - 1) // down):
            row = rows[first + walk * down]
            for place in range(width):
                lowest += values[row, place * across] > 0
        active[BLOCK] = lowest  # or the compiler would drop those reads
        count = 0
        for walk in range(first, min(first + BLOCK, len(rows))):
            active[count] = walk
            count += at[walk] >= 0
        while count:
            lowest = 0
            for place in range(count):
                walk = active[place]
                node = at[walk]
                value, bound = values[rows[walk], layout[2 * node]], limits[3 * node]
                if plain:
                    step = (value <= bound) + 2 * (value > bound)
                elif value != value:
                    step = 0
                elif value >= limits[3 * node + 1] and value <= limits[3 * node + 2]:
                    step = 3
                elif bound != bound:
                    step = int(value)
                    step += 1
                else:
                    step = 1 + (value > bound)
                at[walk] = node = targets[layout[2 * node + 1] + step]
                lowest = min(lowest, node)
            # In the loop above, each store would have to wait for the step before it.
            if lowest < 0:
                remaining = 0
                for place in range(count):
                    active[remaining] = walk = active[place]
                    remaining += at[walk] >= 0
                count = remaining
