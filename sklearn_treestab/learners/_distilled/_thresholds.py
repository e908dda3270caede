"""Choose a steady threshold on one column, without moving it off a real step."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sklearn_treestab.utils import Array

#: A smooth teacher gains much the same at many thresholds. Samples disagree on the best
#: one, and agree on the middle of those that reach this share of its gain.
PLATEAU = 0.5
#: Values jump at a threshold if the nearest fifth of the smaller side, and as many rows
#: of the other, show this share of the difference between the sides.
JUMP, NEAR = 0.75, 0.2
#: The 5% point of the likelihood ratio of a step's place: -2 ln(1 - √0.95).
REJECTED = 7.35


@dataclass(frozen=True)
class Cuts:
    """The thresholds of one column in one node, in order."""

    #: The weight of each one's first branch, and its sum of centred values.
    sizes: Array
    sums: Array
    #: The node's weight and squared error.
    weight: float
    error: float

    def gains(self) -> Array:
        """Return the fall in squared error at each threshold."""
        even = self.sizes * (self.weight - self.sizes) / self.weight
        return np.square(self.sums).sum(axis=1) / np.where(even > 0, even, np.inf)

    def jumps_at(self, place: int) -> bool:
        """Say whether the values step at a threshold, rather than slope through it."""
        size, heights = self.sizes[place], self.sums @ self.sums[place]
        rest = self.weight - size
        near = NEAR * min(size, rest)
        around = np.interp(
            [size - near, size + near], np.append(0, self.sizes), np.append(0, heights)
        )
        step = (2 * heights[place] - around.sum()) / near
        return bool(step > JUMP * heights[place] * self.weight / (size * rest))


def settle(taught: Cuts, allowed: Array, observed: Cuts | None) -> int:
    """Return the place of the threshold to use.

    ``observed`` is the real target at the same thresholds, for a teacher that blurs its
    steps. Only the last threshold can put missing values against all others.
    """
    gains = taught.gains() * allowed
    best = int(np.argmax(gains))
    if best == len(gains) - 1:
        return best
    votes = np.maximum(gains / gains[best] - PLATEAU, 0)
    votes[-1] = 0
    chosen = best
    if not taught.jumps_at(best):
        steps = np.diff(taught.sizes, prepend=0)
        middle = np.average(taught.sizes, weights=votes * steps)
        chosen = int(np.argmin(np.where(votes, np.abs(taught.sizes - middle), np.inf)))
    if observed is not None:
        gains = observed.gains() * (votes > 0)
        best = int(np.argmax(gains))
        noise = max(observed.error - gains[best], 0) / observed.weight
        if gains[best] - gains[chosen] > REJECTED * noise and observed.jumps_at(best):
            return best
    return chosen
