"""Put one comparison's fits to the other test, to save fitting them twice."""

from sklearn_treestab.metrics._registry import get_measure
from sklearn_treestab.model_selection._compare import _conclude


def retested(comparison, test):
    measure = get_measure(comparison.measure)
    return _conclude(comparison.evaluations, measure, test, comparison.alpha)
